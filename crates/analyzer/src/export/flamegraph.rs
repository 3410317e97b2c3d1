//! Self time by call path: as folded stacks, which speedscope and flamegraph.pl read, or drawn as SVG.

use std::io::Write;
use std::path::Path;

use dft_model::{Error, Result};

use crate::Job;
use crate::calls::{Profile, TreeRow};

pub(super) fn write(job: &Job, as_svg: bool, output: &Path, out: &mut dyn Write) -> Result<Vec<String>> {
    let profile = Profile::of(job, true);
    let rows = profile.tree();
    if !rows.iter().any(|row| row.self_ns > Some(0)) {
        return Err(Error::Missing("a flame graph needs calls that took time, and the inputs have none".into()));
    }
    let written = if as_svg {
        let mut options = inferno::flamegraph::Options::default();
        (options.title, options.count_name) = ("Time by call path".into(), "ns".into());
        options.deterministic = true;
        let lines: Vec<String> = folded(&rows).collect();
        inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
    } else {
        folded(&rows).try_for_each(|line| writeln!(out, "{line}"))
    };
    written.map_err(Error::io(output))?;
    Ok(profile.notes())
}

/// A line for each path with self time: the frames joined by `;`, and the nanoseconds.
fn folded(rows: &[TreeRow]) -> impl Iterator<Item = String> {
    let mut frames: Vec<String> = Vec::new();
    rows.iter().filter_map(move |row| {
        frames.truncate(row.depth as usize);
        let name = row.name.replace(';', ",").replace(char::is_control, " ");
        // Readers of the format take a last word that is a number for a second count, and `# ` for a comment.
        let name = match name.trim().rsplit_once(' ') {
            Some((stem, last)) if last.parse::<f64>().is_ok() => format!("{stem}_{last}"),
            _ => name.trim().to_owned(),
        };
        frames.push(if name.is_empty() || name.starts_with("# ") { format!("_{name}") } else { name });
        Some(format!("{} {}", frames.join(";"), row.self_ns.filter(|&ns| ns > 0)?))
    })
}
