//! What the readers share: opening files, counting problems, and taking many inputs together.

use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use dft_model::{Error, Map, Problem, Recording, Request, Result, Severity, Source};
use rayon::prelude::*;

const MAX_OPEN_INPUTS: usize = 64;

/// A file's content, inflated if it is gzip.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path).map_err(Error::io(path))?);
    Ok(if file.fill_buf().map_err(Error::io(path))?.starts_with(&[0x1f, 0x8b]) {
        Box::new(flate2::bufread::MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    })
}

pub fn read_all(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, u64::MAX)
}

pub fn read_up_to(path: &Path, most_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(path.metadata().map_err(Error::io(path))?.len().min(most_bytes) as usize);
    open(path)?.take(most_bytes).read_to_end(&mut bytes).map_err(Error::io(path))?;
    Ok(bytes)
}

pub fn has_suffix(path: &Path, suffixes: &[&str]) -> bool {
    let name = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
    suffixes.iter().any(|suffix| name.strip_suffix(b".gz").unwrap_or(&name).ends_with(suffix.as_bytes()))
}

/// A recording with nothing in it but its source.
pub fn recording_of(path: &Path, format: &'static str) -> Recording {
    Recording { sources: vec![Source { path: path.into(), format }], ..Recording::default() }
}

/// Tells copies of an input apart from other inputs.
pub fn fingerprint(content: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(content)
}

/// The problems of one input: a row for each kind, described by its first occurrence.
#[derive(Debug, Default)]
pub struct Tally(Vec<(&'static str, Severity, usize, String)>);

impl Tally {
    #[cold]
    pub fn add(&mut self, kind: &'static str, severity: Severity, count: usize, detail: impl FnOnce() -> String) {
        match self.0.iter_mut().find(|row| row.0 == kind) {
            Some(row) => row.2 += count,
            None if count > 0 => self.0.push((kind, severity, count, detail())),
            None => {}
        }
    }

    pub fn damage(&mut self, kind: &'static str, detail: impl FnOnce() -> String) {
        self.add(kind, Severity::Damage, 1, detail);
    }

    pub fn warn(&mut self, kind: &'static str, detail: impl FnOnce() -> String) {
        self.add(kind, Severity::Warning, 1, detail);
    }

    /// Notes why a text could not be read to its end.
    pub fn read_failed(&mut self, error: &std::io::Error, place: impl std::fmt::Display) {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => self.damage("truncated", || format!("the text is cut off at {place}")),
            _ => self.damage("corrupt", || format!("reading failed at {place}: {error}")),
        }
    }

    pub fn merge(&mut self, other: Tally) {
        other.0.into_iter().for_each(|(kind, severity, count, detail)| self.add(kind, severity, count, || detail));
    }

    /// Lists the problems as those of the recording's first source.
    pub fn report(self, out: &mut Recording) {
        let problem =
            |(kind, severity, count, detail)| Problem::new(&out.sources[0].path, kind, severity, count, detail);
        out.problems.extend(self.0.into_iter().map(problem));
    }
}

/// Reads inputs in parallel; `read` returns a [`fingerprint`] beside each result.
///
/// Copies are left out. So are inputs that cannot be read, unless that is all of them. Both are listed as problems.
pub fn read_each<T: Send>(
    paths: &[PathBuf],
    request: &Request,
    read: impl Fn(&Path) -> Result<(u64, T)> + Sync,
) -> Result<(Vec<T>, Vec<Problem>)> {
    let read_one = |path: &PathBuf| {
        request.progress.advance(0)?;
        let result = read(path);
        request.progress.advance(path.metadata().map_or(0, |file| file.len()))?;
        result
    };
    // A thread that waits within one input takes up other work. With a fixed number of workers, that cannot go on
    // opening more and more files.
    let next = AtomicUsize::new(0);
    let work = |_| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, read_one(paths.get(index)?))))
    };
    let workers = (0..rayon::current_num_threads().min(MAX_OPEN_INPUTS)).into_par_iter().with_max_len(1);
    let mut results: Vec<_> = workers.flat_map_iter(work).collect();
    results.sort_by_cached_key(|&(index, _)| index);
    let (mut inputs, mut problems, mut first_error) = (Vec::new(), Vec::new(), None);
    let mut originals: Map<u64, &PathBuf> = Map::default();
    for (path, (_, result)) in paths.iter().zip(results) {
        match result {
            Ok((print, input)) => match originals.get(&print) {
                Some(original) => {
                    let detail = format!("left out as a copy of {}", original.display());
                    problems.push(Problem::new(path, "duplicate", Severity::Note, 1, detail));
                }
                None => {
                    originals.insert(print, path);
                    inputs.push(input);
                }
            },
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => {
                problems.push(Problem::new(path, "unreadable", Severity::Damage, 1, error.to_string()));
                first_error.get_or_insert(error);
            }
        }
    }
    match first_error {
        Some(error) if inputs.is_empty() => Err(error),
        _ => Ok((inputs, problems)),
    }
}

pub fn join(recordings: Vec<Recording>, problems: Vec<Problem>) -> Recording {
    let mut all = Recording { problems, ..Recording::default() };
    let counters: usize = recordings.iter().map(|recording| recording.access.len()).sum();
    for recording in recordings {
        all.absorb(recording);
        // These rows are large, and growing by doubling would touch their memory three times.
        all.counters.reserve_exact(counters.saturating_sub(all.counters.len()));
        all.access.reserve_exact(counters - all.access.len());
    }
    all
}

/// Reads inputs that are parts of one run.
pub fn read_parts(
    paths: &[PathBuf],
    request: &Request,
    read: impl Fn(&Path) -> Result<(u64, Recording)> + Sync,
) -> Result<Recording> {
    read_each(paths, request, read).map(|(parts, problems)| join(parts, problems))
}

/// Reads inputs that are each a whole run, and so are never summed unasked.
pub fn read_runs(
    paths: &[PathBuf],
    request: &Request,
    read: impl Fn(&Path) -> Result<(u64, Recording)> + Sync,
) -> Result<Recording> {
    let (mut runs, problems) = read_each(paths, request, read)?;
    if runs.len() > 1 {
        for run in &mut runs {
            let label = Some(run.sources[0].path.to_string_lossy().into());
            run.processes.iter_mut().for_each(|process| process.run.clone_from(&label));
        }
    }
    Ok(join(runs, problems))
}
