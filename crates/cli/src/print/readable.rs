//! Prints values in readable units.

use std::io::{self, Write};

pub use dft_analyzer::cells::Cells;
use dft_analyzer::cells::shown_columns;
use dft_model::table::RecordBatch;

use super::Grid;

/// `columns` are as in [`shown_columns`].
pub fn readable_grid(batch: &RecordBatch, columns: &[&str]) -> Grid {
    let shown = shown_columns(batch, columns);
    // A star asks the page for bars.
    let titles = shown.iter().map(|(_, title, numeric)| (title.trim_end_matches('*').into(), *numeric));
    let mut grid = Grid::with_header(titles);
    for row in 0..batch.num_rows() {
        grid.push(shown.iter().map(|(name, ..)| Cells(batch).shown(name, row)));
    }
    grid
}

/// Writes [`readable_grid`], or nothing if there are no rows.
pub fn readable(batch: &RecordBatch, columns: &[&str], out: &mut dyn Write) -> io::Result<()> {
    let mut grid = readable_grid(batch, columns);
    grid.fit(0);
    if grid.is_empty() { Ok(()) } else { grid.write("", out) }
}
