//! Finds the traces among files, folders and globs, and tells their formats from their content.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dft_model::{Candidate, Error, Format, Problem, Result, Set, Severity};
use dft_pfw_reader::has_trace_name;
use flate2::bufread::MultiGzDecoder;
use rayon::prelude::*;
use walkdir::WalkDir;

use super::{Input, Inputs, STORE, formats};
use crate::output::UNFINISHED;
use crate::store::Store;

const HEAD_BYTES: u64 = 16 << 10;
const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];

impl Inputs {
    /// With no paths, searches the current folder.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let here = [PathBuf::from(".")];
        let paths = if paths.is_empty() { &here } else { paths };
        let mut inputs = Self::default();
        let mut candidates = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let named = path.is_file();
            candidates.extend(inputs.expand(path)?.into_iter().map(|file| (file, named, index)));
        }
        candidates.sort();
        let mut fruitful = vec![false; paths.len()];
        let mut seen = Set::new();
        let probe = |path: &PathBuf, is_store| if is_store { Ok(Ok(Ok(probe_store(path)?))) } else { Ok(probe(path)) };
        let probes = candidates.par_iter().map(|((path, is_store), ..)| probe(path, *is_store));
        let probes: Vec<_> = probes.collect::<Result<_>>()?;
        for (((path, _), named, index), probe) in candidates.iter().zip(probes) {
            match probe {
                Ok(Ok(input)) => {
                    fruitful[*index] = true;
                    inputs.files.extend(seen.insert(input.identity).then_some(input));
                }
                Ok(Err(cause)) if *named => return Err(Error::input(path, cause)),
                Ok(Err(cause)) if has_trace_name(path) => {
                    inputs.problems.push(Problem::new(path, "not_a_trace", Severity::Warning, 1, cause));
                }
                Err(cause) if *named || has_trace_name(path) => return Err(Error::io(path)(cause)),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        let barren = paths.iter().zip(fruitful).filter(|(_, fruitful)| !fruitful).map(|(path, _)| path);
        if inputs.files.is_empty() {
            let places: Vec<_> = barren.map(|path| absolute(path).display().to_string()).collect();
            let passed = inputs.problems.first().map(|problem| format!("; {}", crate::describe_problem(problem)));
            return Err(Error::Input(format!("no trace found in {}{}", places.join(", "), passed.unwrap_or_default())));
        }
        let no_trace =
            |path: &PathBuf| Problem::new(path, "no_trace", Severity::Warning, 1, "no trace found here".into());
        inputs.problems.extend(barren.map(no_trace));
        inputs.leave_out_exports();
        Ok(inputs)
    }

    /// The files that one argument stands for, and whether each is a store's folder.
    fn expand(&mut self, path: &Path) -> Result<Vec<(PathBuf, bool)>> {
        let roots = match (path.metadata(), path.to_str().filter(|text| text.contains(GLOB_CHARACTERS))) {
            (Ok(metadata), _) if metadata.is_dir() || metadata.is_file() => vec![path.to_owned()],
            (Ok(_), _) => return Err(Error::input(path, "not a regular file; save the trace to a file first")),
            (Err(_), Some(pattern)) => matching(pattern).map_err(|cause| Error::input(path, cause))?,
            (Err(cause), None) => return Err(Error::io(path)(cause)),
        };
        let mut files = Vec::new();
        for root in roots {
            let entries = WalkDir::new(&root).follow_links(true).into_iter();
            let mut entries = entries.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry.file_name()));
            while let Some(entry) = entries.next() {
                let plainly =
                    |path: &Path| path.strip_prefix(".").ok().filter(|rest| *rest != "").unwrap_or(path).to_owned();
                match &entry {
                    Ok(entry) if entry.file_type().is_file() => files.push((plainly(entry.path()), false)),
                    Ok(entry) if Store::is_at(entry.path()) => {
                        files.push((plainly(entry.path()), true));
                        if entry.file_type().is_dir() {
                            entries.skip_current_dir();
                        }
                    }
                    Err(error)
                        if let (Some(path), Some(cause)) = (error.path(), error.io_error())
                            && (path.is_dir() || has_trace_name(path)) =>
                    {
                        self.problems.push(Problem::new(path, "unreadable", Severity::Damage, 1, cause.to_string()));
                    }
                    _ => {}
                }
            }
        }
        Ok(files)
    }

    fn leave_out_exports(&mut self) {
        let present: Set<u32> = self.files.iter().map(|input| input.checksum).collect();
        let is_present = |source: &u32| present.contains(source);
        let repeats = |input: &mut Input| input.is_store() && input.converted_from.iter().all(is_present);
        for store in self.files.extract_if(.., repeats) {
            let detail = "skipped, as the inputs that this store was made from are read too".into();
            self.problems.push(Problem::new(&store.path, "duplicate_input", Severity::Note, 1, detail));
        }
        let stored = self.files.iter().filter(|input| input.is_store()).flat_map(|store| &store.converted_from);
        let stored: Set<u32> = stored.copied().collect();
        let is_read = |source: &u32| is_present(source) || stored.contains(source);
        let repeats = |input: &mut Input| !input.is_store() && input.converted_from.iter().any(is_read);
        for converted in self.files.extract_if(.., repeats) {
            let detail = "skipped, as inputs that it was merged from are read too".into();
            self.problems.push(Problem::new(&converted.path, "duplicate_input", Severity::Note, 1, detail));
        }
        if self.files.iter().any(|input| !input.is_export) {
            for export in self.files.extract_if(.., |input| input.is_export) {
                let detail = "an export of a trace was skipped beside other inputs".into();
                self.problems.push(Problem::new(&export.path, "duplicate_input", Severity::Note, 1, detail));
            }
        }
    }
}

/// As `glob::glob`, which silently leaves out names that are not UTF-8.
fn matching(pattern: &str) -> Result<Vec<PathBuf>, glob::PatternError> {
    let mut found = vec![PathBuf::new()];
    for part in Path::new(pattern) {
        let text = part.to_string_lossy();
        if !text.contains(GLOB_CHARACTERS) {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let name = glob::Pattern::new(&text)?;
        let (least, most) = if text == "**" { (0, usize::MAX) } else { (1, 1) };
        let within = |folder: &PathBuf| WalkDir::new(Path::new(".").join(folder)).min_depth(least).max_depth(most);
        let entries = found.iter().flat_map(within).flatten();
        found = entries
            .filter(|entry| name.matches(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.into_path())
            .collect();
    }
    found.retain(|path| path.exists());
    Ok(found)
}

/// Folders that hold many files and never a trace, and our own unfinished outputs.
fn is_skipped(name: &OsStr) -> bool {
    name == ".git"
        || name == ".dftindex"
        || name == ".dft-analyze"
        || name.as_encoded_bytes().starts_with(UNFINISHED.as_bytes())
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// The input that a file is, or why it is none.
fn probe(path: &Path) -> std::io::Result<Result<Input, String>> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut file = BufReader::new(file);
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    if matches!(file.fill_buf()?, [0x1f] | [0x1f, 0x8b, ..]) {
        // Damage is for the reader to report; what came before it is enough here.
        let _ = MultiGzDecoder::new(file).take(HEAD_BYTES).read_to_end(&mut head);
    } else {
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
    }
    let candidate = Candidate { path, head: &head };
    let Some(format) = formats().find(|format| format.recognises(&candidate)) else {
        let names: Vec<_> = formats().map(Format::name).collect();
        return Ok(Err(match head[..] {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the file is UTF-16 text; save it as UTF-8".into(),
            _ => format!("not a trace in a known format ({})", names.join(", ")),
        }));
    };
    let (identity, is_export) = ((metadata.dev(), metadata.ino()), format.is_export(&candidate));
    let (mut crc, converted_from) = (flate2::Crc::new(), crate::conversion::sources_of(&head));
    crc.update(&head);
    crc.update(&metadata.len().to_le_bytes());
    Ok(Ok(Input {
        path: path.into(),
        format: format.name(),
        bytes: metadata.len(),
        identity,
        is_export,
        checksum: crc.sum(),
        converted_from,
    }))
}

fn probe_store(folder: &Path) -> Result<Input> {
    let (store, metadata) = (Store::open(folder)?, folder.metadata().map_err(Error::io(folder))?);
    Ok(Input {
        path: folder.into(),
        format: STORE,
        bytes: store.bytes(),
        identity: (metadata.dev(), metadata.ino()),
        is_export: false,
        checksum: store.checksum,
        converted_from: store.sources().into(),
    })
}
