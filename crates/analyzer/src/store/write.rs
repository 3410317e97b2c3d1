//! Writes a store beside its place, and moves it there once it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use dft_model::{Columns, Error, Result, wire};
use rayon::prelude::*;

use super::encoding::{events_file, table_file};
use super::events::{BLOCK_ROWS, StoredRows};
use super::{EVENTS, EventFile, JOB, MANIFEST, Manifest, Store, VERSION, checksum, part_name};
use crate::darshan::RawTable;
use crate::output::{check_not_input, folder_of, unfinished};
use crate::{Trace, remote, tables};

const FILE_ROWS: usize = 4 * BLOCK_ROWS;
/// The tables of records, and those that a whole job is needed for. Other analyses are quick to make of a store.
const TABLES: [&str; 11] = [
    "file_io",
    "aggregates",
    "processes",
    "epochs",
    "rank_epochs",
    "steps",
    "messages",
    "collectives",
    "samples",
    "metadata",
    "problems",
];
const DARSHAN_TABLES: [&str; 3] = ["darshan_logs", "darshan_modules", "darshan_mounts"];
/// The events' files have the columns of this table too.
const CALLS: &str = "calls";

pub(crate) fn export(trace: &Trace, output: &Path) -> Result<()> {
    check_not_input(output, trace.inputs())?;
    check_replaceable(output)?;
    let staging = unfinished().tempdir_in(folder_of(output)).map_err(|cause| Error::io(output)(cause.kind().into()))?;
    let written = match trace.cluster() {
        Some(_) => remote::store(trace, staging.path()),
        None => write(trace, staging.path()),
    };
    let written = written.map_err(|error| match error {
        Error::Io { path, cause } if path.starts_with(staging.path()) => Error::io(output)(cause),
        error => error,
    })?;
    trace.progress().advance(0)?;
    check_replaceable(output)?;
    // A folder cannot be renamed over another.
    let earlier = staging.path().join("earlier");
    let replace = || {
        let had_one = output.symlink_metadata().is_ok();
        had_one.then(|| fs::rename(output, &earlier)).transpose()?;
        fs::rename(&written, output).inspect_err(|_| drop(had_one.then(|| fs::rename(&earlier, output))))
    };
    replace().map_err(Error::io(output))
}

/// Only a store is replaced, and only if nobody has put files of their own into it.
fn check_replaceable(output: &Path) -> Result<()> {
    if output.symlink_metadata().is_err() {
        return Ok(());
    }
    let tables = if Store::is_at(output) { Store::open(output)?.manifest.tables } else { Vec::new() };
    let is_ours = |entry: walkdir::Result<walkdir::DirEntry>| {
        let Ok(entry) = entry else { return false };
        match (entry.depth(), &*entry.file_name().to_string_lossy()) {
            (0, _) => entry.path().is_dir(),
            (1, name) => [MANIFEST, JOB].contains(&name) || tables.iter().any(|table| table == name),
            (_, name) => name.starts_with("part-") && name.ends_with(".parquet"),
        }
    };
    match walkdir::WalkDir::new(output).into_iter().all(is_ours) {
        true => Ok(()),
        false => Err(Error::input(output, "the output exists and holds more than a store; choose another with -o")),
    }
}

/// Writes a store into a new folder within `staging`: on a cluster, an earlier attempt may still be running.
pub(crate) fn write(trace: &Trace, staging: &Path) -> Result<PathBuf> {
    let job = trace.job_with(Columns::ALL)?;
    let folder = tempfile::tempdir_in(staging).map_err(|cause| Error::io(staging)(cause.kind().into()))?.keep();
    let table_folder = |name| fs::create_dir(folder.join(name)).map(|()| folder.join(name)).map_err(Error::io(&folder));

    let mut names = TABLES.to_vec();
    if !job.darshan.logs.is_empty() {
        names.extend(DARSHAN_TABLES.into_iter().chain(RawTable::all().map(RawTable::name)));
    }
    // One after another, each in parallel, so that they use the same memory in turn.
    for &name in &names {
        let ((schema, pieces), folder) = (tables::pieces(trace, name)?, table_folder(name)?);
        // The problems are read back as one file. A table without rows has one too, for its columns.
        let file_pieces = if name == "problems" { pieces.count.max(1) } else { 1 };
        let write = |(index, first): (usize, usize)| {
            trace.progress().advance(0)?;
            let opened = (first..pieces.count.min(first + file_pieces)).map(|piece| (pieces.open)(piece));
            let batches = opened.collect::<Result<Vec<_>>>()?.into_iter().flatten();
            save(&folder.join(part_name(index)), &table_file(schema.clone(), batches)?)
        };
        (0..pieces.count.max(1)).into_par_iter().step_by(file_pieces).enumerate().try_for_each(write)?;
    }

    let (rows, count, events_folder) = (StoredRows::of(&job), job.event_count(), table_folder(EVENTS)?);
    trace.progress().begin(count as u64);
    let write_events = |(index, first): (usize, usize)| {
        let ids = first..count.min(first + FILE_ROWS);
        trace.progress().advance(ids.len() as u64)?;
        let blocks = ids.clone().step_by(BLOCK_ROWS).map(|first| first..ids.end.min(first + BLOCK_ROWS));
        let bytes = events_file(rows.schema.clone(), blocks.flat_map(|block| rows.row_groups(block)))?;
        save(&events_folder.join(part_name(index)), &bytes)?;
        Ok(EventFile {
            first,
            rows: ids.len(),
            block_rows: BLOCK_ROWS,
            bytes: bytes.len() as u64,
            crc32: checksum(&bytes),
        })
    };
    let files = (0..count.max(1)).into_par_iter().step_by(FILE_ROWS).enumerate().with_max_len(1);
    let (events, saved) = rayon::join(
        || files.map(write_events).collect::<Result<_>>(),
        || save(&folder.join(JOB), &compressed(&wire::encode_named(&*job)).map_err(Error::io(&folder))?),
    );
    trace.progress().begin(0);
    saved?;
    // Without links on this file system, the same columns are still in `events`.
    let _ = std::os::unix::fs::symlink(EVENTS, folder.join(CALLS));

    let manifest = Manifest {
        version: VERSION,
        written_by: concat!("dft-analyze ", env!("CARGO_PKG_VERSION")).into(),
        sources: trace.inputs().files.iter().map(|input| input.checksum).collect(),
        whole: job.is_whole(),
        notes: job.notes.clone(),
        tables: [EVENTS, CALLS].iter().chain(&names).map(|&name| name.into()).collect(),
        events: events?,
    };
    save(&folder.join(MANIFEST), &serde_json::to_vec_pretty(&manifest).expect("plain data"))?;
    Ok(folder)
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    File::create_new(path).and_then(|mut file| file.write_all(bytes).and(file.sync_data())).map_err(Error::io(path))
}

fn compressed(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    compressor.compress(bytes)
}
