//! Darshan 3.x logs.
//!
//! Counters give the totals, DXT segments become events, and heatmaps are kept as they are. Each log counts time from
//! its own start, which puts the logs of one job on one clock.

mod container;
mod counters;
mod dxt;
mod jobs;
mod layout;
mod log;
mod lustre;
mod raw;
mod streams;

use std::path::PathBuf;

use dft_model::{Candidate, Format, Recording, Request, Result};
pub use raw::empty_tables;

use crate::inputs::{fingerprint, has_suffix, join, read_all, read_each};

const NAME: &str = "darshan";

pub struct Darshan;

impl Format for Darshan {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        // A log that was cut short can have a blank header; it is then reported, not passed over.
        let blank = candidate.head.iter().take(16).all(|&byte| byte == 0);
        container::byte_order(candidate.head).is_some()
            || blank && has_suffix(candidate.path, &[".darshan", ".darshan_partial"])
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        let (mut logs, problems) = read_each(paths, request, |path| {
            let bytes = read_all(path)?;
            let log = log::read(path, &bytes, request.columns)?;
            Ok((fingerprint(&bytes), log))
        })?;
        jobs::assemble(&mut logs);
        Ok(join(logs.into_iter().map(|log| log.recording).collect(), problems))
    }
}
