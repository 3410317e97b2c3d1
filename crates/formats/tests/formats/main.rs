mod chrome;
mod corpus;
mod csv;
mod damage;
mod darshan;
mod darshan_writer;
mod hpctoolkit;
mod nsight;
mod otf2;
mod projections;

use std::path::{Path, PathBuf};

use dft_model::{Columns, Format, Recording, Request, Result};

fn request(columns: Columns) -> Request {
    Request { columns, ..Request::default() }
}

fn read(format: &dyn Format, paths: &[PathBuf]) -> Result<Recording> {
    format.read(paths, &request(Columns::ALL))
}

/// Reads files with the given names and contents.
fn read_files(format: &dyn Format, files: &[(&str, &[u8])]) -> Result<Recording> {
    let folder = tempfile::tempdir().unwrap();
    let write = |(name, content): &(&str, &[u8])| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name)
    };
    read(format, &files.iter().map(write).collect::<Vec<_>>())
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, content).unwrap();
    encoder.finish().unwrap()
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Each event as `thread name start+duration`, then its file, bytes and offset, with times from `origin_ns`.
fn events(recording: &Recording, origin_ns: i64) -> Vec<String> {
    let rows = recording.events.iter().flat_map(|chunk| (0..chunk.len()).map(move |row| (chunk, row)));
    let describe = rows.map(|(chunk, row)| {
        let name = &recording.kinds[chunk.kind.at(row) as usize].name;
        let mut text =
            format!("{} {name} {}+{}", chunk.thread.at(row), chunk.start.at(row) - origin_ns, chunk.dur.at(row));
        text.extend(chunk.file.get(row).map(|file| format!(" {}", recording.files.get(file))));
        text.extend(chunk.bytes.at(row).map(|bytes| format!(" {bytes}B")));
        text.extend(chunk.offset.get(row).map(|offset| format!(" @{offset}")));
        text
    });
    describe.collect()
}

fn problems(recording: &Recording) -> Vec<(&'static str, i64)> {
    recording.problems.iter().map(|problem| (problem.kind, problem.count)).collect()
}
