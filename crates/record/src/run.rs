//! A run's name and folder, on which a launcher's ranks agree through the folder alone.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;

use crate::Args;
use crate::launch::Launch;

#[derive(Clone)]
pub struct Run {
    pub id: String,
    pub folder: PathBuf,
    pub launch: Option<Launch>,
    has_made_folder: bool,
}

/// A run's name becomes part of file names.
pub fn parse_id(id: &str) -> Result<String, &'static str> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_valid = is_plain && (1..=100).contains(&id.len()) && !id.starts_with('.') && id != "all";
    is_valid
        .then(|| id.to_owned())
        .ok_or("use up to 100 letters, digits, dashes, underscores and inner dots, but not `all`")
}

impl Run {
    pub fn begin(args: &Args) -> Result<Self> {
        let mut launch = Launch::current().filter(|_| !args.print_env);
        for attempt in 1_u64.. {
            let id = args.run_id.clone().unwrap_or_else(|| match &launch {
                Some(launch) => format!("{:08x}-{attempt}", launch.identity),
                None => format!("{}-{:04x}", chrono::Local::now().format("%Y%m%d-%H%M%S"), fastrand::u16(..)),
            });
            let folder = args.output.clone().unwrap_or_else(|| format!("dft-trace-{id}").into());
            let run = Self { has_made_folder: !folder.exists(), id, folder, launch };
            match run.claim() {
                // A rank's n-th recording under one identity belongs with every other rank's n-th.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && run.ranks_folder().is_dir() => {
                    if args.run_id.is_some() {
                        return Ok(run);
                    }
                    launch = run.launch;
                }
                result => {
                    result.with_context(|| format!("cannot write a trace into {}", run.folder.display()))?;
                    return Ok(run);
                }
            }
        }
        unreachable!("the attempts are endless")
    }

    fn claim(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let Some(launch) = &self.launch else {
            let probe = self.folder.join(format!(".probe-{}-{}", self.id, std::process::id()));
            return File::create(&probe).and_then(|_| fs::remove_file(probe));
        };
        fs::create_dir_all(self.ranks_folder())?;
        File::create_new(self.ranks_folder().join(launch.rank.to_string())).map(drop)
    }

    /// For what is not a trace.
    pub fn private_folder(&self) -> PathBuf {
        self.folder.join(".dft-analyze")
    }

    pub fn ranks_folder(&self) -> PathBuf {
        self.private_folder().join(&self.id)
    }

    /// Counts this rank as done, and returns whether it is the one to present the trace.
    pub fn end(&self) -> bool {
        let Some(launch) = &self.launch else { return true };
        let count_self = || {
            let mut tally = File::options().append(true).create(true).open(self.ranks_folder().join("done"))?;
            tally.write_all(b"\n")?;
            tally.stream_position()
        };
        let is_last = count_self().is_ok_and(|done| launch.size.is_some_and(|size| done % size.max(1) == 0));
        // If some ranks are not recorded, none is the last.
        if !is_last && launch.rank == 0 {
            let folder = self.folder.display();
            crate::notice(format_args!(
                "rank 0 has ended; `dft-analyze summary {folder}` shows all ranks once they have."
            ));
        }
        is_last
    }

    pub fn file_names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name()).filter_map(|name: OsString| name.into_string().ok())
    }

    /// Whether a trace file or a tail has this run's id among its first records.
    pub fn owns(&self, path: &Path) -> bool {
        const START_BYTES: u64 = 1024;
        let Ok(file) = File::open(path) else { return false };
        let is_gzip = path.extension().is_some_and(|extension| extension == "gz");
        let text: Box<dyn Read> = if is_gzip { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
        let stamp = format!(r#""name":"run_id","value":"{}""#, self.id);
        BufReader::new(text.take(START_BYTES)).lines().map_while(Result::ok).any(|line| line.contains(&stamp))
    }

    pub fn has_trace_of(&self, pid: u32) -> bool {
        let part = format!("-{pid}.");
        self.file_names().any(|name| name.contains(&part))
    }

    pub fn remove_if_unused(&self) {
        if self.has_made_folder {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
