//! Moves the records that killed processes left in their tails into their trace files.
//!
//! Readers take a tail as it is. This only leaves one well-formed file for each process, which any tool can read.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use crate::procfs::Status;
use crate::run::Run;

/// Helpers such as Python's resource tracker end a moment after the program. A daemon does not.
const PATIENCE: Duration = Duration::from_secs(1);

/// Folds the tails of this run's dead processes on this host. Returns whether any of its processes is still alive.
pub fn fold(run: &Run) -> bool {
    let host = crate::notes::host_name();
    let mut has_living = false;
    for name in run.file_names() {
        let Some(stem) = name.strip_suffix(".tail.pfw").map(|stem| stem.trim_end_matches('+')) else { continue };
        let Some((before, Ok(pid))) = stem.rsplit_once('-').map(|(before, pid)| (before, pid.parse())) else {
            continue;
        };
        let tail = run.folder.join(&name);
        if !before.strip_suffix(&host).is_some_and(|before| before.ends_with('-')) || !run.owns(&tail) {
            continue;
        }
        if Status::of(pid).is_some_and(|status| status.is_alive()) {
            has_living = true;
            continue;
        }
        // Renaming settles which rank on this host does it. On failure the tail stays a readable trace.
        let claimed = run.folder.join(format!("{stem}.folding.pfw"));
        if !claimed.exists() && fs::rename(&tail, &claimed).is_ok() {
            let plain = run.folder.join(format!("{stem}.pfw"));
            let trace = if plain.exists() { plain } else { run.folder.join(format!("{stem}.pfw.gz")) };
            let _ = fold_one(&claimed, &trace)
                .and_then(|()| fs::remove_file(&claimed))
                .or_else(|_| fs::rename(&claimed, &tail));
        }
    }
    has_living
}

pub fn wait_for_stragglers(run: &Run) {
    let deadline = Instant::now() + PATIENCE;
    while fold(run) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn fold_one(tail: &Path, trace: &Path) -> io::Result<()> {
    let text = fs::read(tail)?;
    let is_record = |line: &&[u8]| line.starts_with(b"{") && line.ends_with(b"}\n");
    let records: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').filter(is_record).collect();
    let mut file = File::options().read(true).append(true).create(true).open(trace)?;
    let is_gzip = trace.extension().is_some_and(|extension| extension == "gz");

    // The process may have died while it drained these very records, or just after.
    let mut missing: HashSet<_> = records.iter().copied().collect();
    let whole_len = read_whole_part(&file, is_gzip, |line| _ = missing.remove(line))?;
    let mut rest = records.into_iter().filter(|line| missing.contains(line)).collect::<Vec<_>>().concat();
    if is_gzip && !rest.is_empty() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&rest)?;
        rest = encoder.finish()?;
    }
    file.set_len(whole_len)?;
    file.write_all(&rest).or_else(|error| file.set_len(whole_len).and(Err(error)))
}

/// Visits the lines of a trace up to its last whole member or line, and returns that part's length.
fn read_whole_part(file: &File, is_gzip: bool, mut visit: impl FnMut(&[u8])) -> io::Result<u64> {
    let (mut reader, mut text, mut whole_len) = (BufReader::new(file), Vec::new(), 0);
    while !reader.fill_buf()?.is_empty() {
        text.clear();
        let is_whole = if is_gzip {
            match io::Read::read_to_end(&mut GzDecoder::new(&mut reader), &mut text) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => false,
                result => result.map(|_| true)?,
            }
        } else {
            reader.read_until(b'\n', &mut text).map(|_| text.ends_with(b"\n"))?
        };
        if !is_whole {
            break;
        }
        text.split_inclusive(|&byte| byte == b'\n').for_each(&mut visit);
        whole_len = if is_gzip { reader.stream_position()? } else { whole_len + text.len() as u64 };
    }
    Ok(whole_len)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_record_is_kept_once_wherever_the_drain_was_cut() {
        let folder = tempfile::tempdir().unwrap();
        let (tail, trace) = (folder.path().join("a.tail.pfw"), folder.path().join("a.pfw.gz"));
        fs::write(&tail, "\n{\"id\":2}\n{\"id\":3}\n\0\"id\":4\0\0\0\n{\"id\":5}\n\0\0").unwrap();
        let last = gzip("{\"id\":2}\n{\"id\":3}\n");
        for cut in 0..=last.len() {
            fs::write(&trace, [&gzip("{\"id\":1}\n"), &last[..cut]].concat()).unwrap();
            fold_one(&tail, &trace).unwrap();
            let mut text = String::new();
            flate2::read::MultiGzDecoder::new(File::open(&trace).unwrap()).read_to_string(&mut text).unwrap();
            assert_eq!(text, "{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n{\"id\":5}\n", "cut at {cut}");
        }
    }
}
