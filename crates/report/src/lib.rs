//! Charts and self-contained HTML pages about traces.
//!
//! Every figure comes from `dft-analyzer`. `plots` turns its rows into charts, `page` and `diff` arrange those,
//! and the templates, which escape all text, write them out.

mod chart;
pub mod columns;
mod diff;
mod figure;
mod page;
mod plots;
mod table;
mod templates;

use std::io::Write;
use std::path::Path;

use dft_analyzer::Trace;
use dft_analyzer::compare::Change;
use dft_analyzer::output::write_whole;
use dft_model::{Error, Result};
pub use figure::{Plot, PlotOptions, plot};
pub use templates::is_unprintable;

/// The page about one job.
pub fn report(trace: &Trace) -> Result<String> {
    Ok(templates::render("report.html", page::Page::of(trace, &name_of(trace))?))
}

/// The page that sets two runs side by side, given what changed between them.
pub fn diff(base: &Trace, new: &Trace, changes: &[Change]) -> Result<String> {
    let pages = [page::Page::of(base, &name_of(base))?, page::Page::of(new, &name_of(new))?];
    Ok(templates::render("diff.html", diff::Comparison::of(pages, changes)))
}

/// Writes a page or a picture whole or not at all, and never over an input of `trace`.
pub fn save(text: &str, path: &Path, trace: &Trace) -> Result<()> {
    write_whole(path, trace.inputs(), |file| file.write_all(text.as_bytes()).map_err(Error::io(path)))
}

/// The name of the only input, or of the deepest folder that holds them all.
fn name_of(trace: &Trace) -> String {
    let paths: Vec<_> = trace.inputs().files.iter().filter_map(|input| std::path::absolute(&input.path).ok()).collect();
    let holds_all = |place: &&Path| paths.iter().all(|path| path.starts_with(place));
    let place = paths.first().and_then(|first| first.ancestors().find(holds_all));
    // An OTF2 archive's anchor file is nearly always named so.
    let name = place.and_then(|place| place.iter().rfind(|name| *name != "traces.otf2"));
    name.map_or("trace".into(), |name| name.to_string_lossy().into())
}
