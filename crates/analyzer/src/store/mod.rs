//! A job as a folder of Parquet tables, which other tools read directly and this one reads back to the same job.

mod encoding;
mod events;
mod overlap;
mod write;

use std::path::{Path, PathBuf};

use dft_model::table::Row;
use dft_model::{Columns, Error, EventChunk, Problem, Request, Result, wire};
pub(crate) use events::EventFile;
pub(crate) use overlap::add_once;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
pub(crate) use write::{export, write};

use crate::Job;

/// The newest that this release reads, and the one that it writes.
const VERSION: u64 = 1;
/// Spark passes over names that begin with an underscore.
const MANIFEST: &str = "_dft-analyze.json";
/// The job without its events, as MessagePack in a Zstandard frame.
const JOB: &str = "_job.msgpack.zst";
const EVENTS: &str = "events";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u64,
    written_by: String,
    /// The checksums of the inputs that it was made from.
    sources: Vec<u32>,
    /// Whether no filter left anything out.
    whole: bool,
    notes: Vec<String>,
    /// The folders that are tables.
    tables: Vec<String>,
    events: Vec<EventFile>,
}

pub(crate) struct Store {
    folder: PathBuf,
    manifest: Manifest,
    /// Of the manifest, which has those of the events.
    pub checksum: u32,
}

fn part_name(index: usize) -> String {
    format!("part-{index:05}.parquet")
}

fn checksum(bytes: &[u8]) -> u32 {
    libdeflater::crc32(bytes)
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input(path, format_args!("the store is damaged ({cause}); export it again"))
}

impl Store {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(MANIFEST).is_file()
    }

    pub fn open(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let path = folder.join(MANIFEST);
        let text = std::fs::read(&path).map_err(Error::io(&path))?;
        let Versioned { version } = serde_json::from_slice(&text).map_err(|cause| damaged(&path, cause))?;
        if version > VERSION {
            let cause = format!("this store has format version {version}, and this release reads up to {VERSION}");
            return Err(Error::input(folder, cause + "; upgrade dft-analyze"));
        }
        let manifest = serde_json::from_slice(&text).map_err(|cause| damaged(&path, cause))?;
        Ok(Self { folder: folder.into(), manifest, checksum: checksum(&text) })
    }

    pub fn sources(&self) -> &[u32] {
        &self.manifest.sources
    }

    pub fn notes(&self) -> &[String] {
        &self.manifest.notes
    }

    pub fn bytes(&self) -> u64 {
        self.manifest.events.iter().map(|file| file.bytes).sum()
    }

    /// In the order of their events.
    pub fn event_files(&self) -> impl Iterator<Item = (PathBuf, EventFile)> {
        let path = |index| self.folder.join(EVENTS).join(part_name(index));
        self.manifest.events.iter().enumerate().map(move |(index, &file)| (path(index), file))
    }

    /// The absolute path and the size of each file of events, for a query to read. None if one has a name that
    /// DataFusion cannot take.
    pub fn parquet(&self) -> Result<Option<Vec<(PathBuf, u64)>>> {
        let folder = self.folder.canonicalize().map_err(Error::io(&self.folder))?;
        let checked = |(index, (path, file)): (usize, (PathBuf, EventFile))| match path
            .metadata()
            .map_err(|cause| damaged(&path, cause))?
            .len()
            == file.bytes
        {
            true => Ok((folder.join(EVENTS).join(part_name(index)), file.bytes)),
            false => Err(damaged(&path, "its size has changed")),
        };
        let is_plain = folder.to_str().is_some_and(|text| !text.contains(char::is_control));
        is_plain.then(|| self.event_files().enumerate().map(checked).collect()).transpose()
    }

    pub fn problems(&self) -> Result<Vec<Problem>> {
        let path = self.folder.join(Problem::TABLE.name).join(part_name(0));
        let bytes = std::fs::read(&path).map_err(|cause| damaged(&path, cause))?;
        encoding::rows_in(bytes.into()).ok_or_else(|| damaged(&path, "not a table of problems"))
    }

    /// The job as it was exported. `events` are given if they have been read elsewhere.
    pub fn job(&self, request: &Request, events: Option<Vec<EventChunk>>) -> Result<Job> {
        let (job, events) =
            rayon::join(|| self.job_without_events(), || events.map_or_else(|| self.events(request), Ok));
        let mut job = job?;
        job.recording_mut().events = events?;
        Ok(job)
    }

    fn job_without_events(&self) -> Result<Job> {
        let path = self.folder.join(JOB);
        let bytes = std::fs::File::open(&path).and_then(zstd::decode_all).map_err(|cause| damaged(&path, cause))?;
        wire::decode(&bytes).map_err(|cause| damaged(&path, cause))
    }

    fn events(&self, request: &Request) -> Result<Vec<EventChunk>> {
        let read = |(path, file): (PathBuf, EventFile)| {
            request.progress.advance(file.bytes)?;
            file.read(&path, request.columns.union(Columns::ANALYSIS))
        };
        let files = self.event_files().collect::<Vec<_>>().into_par_iter().with_max_len(1);
        Ok(files.map(read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}
