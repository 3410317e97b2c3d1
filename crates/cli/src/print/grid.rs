//! Text in aligned columns.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::printable;

/// None if the output is not a terminal.
pub fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0))
}

#[derive(Default)]
pub struct Grid {
    header: Option<Vec<String>>,
    right_aligned: Vec<bool>,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    /// Each column's title, and whether it is aligned right.
    pub fn with_header(columns: impl IntoIterator<Item = (String, bool)>) -> Self {
        let (titles, right_aligned): (Vec<String>, _) = columns.into_iter().unzip();
        let mut grid = Self { right_aligned, ..Self::default() };
        grid.push(titles);
        grid.header = grid.rows.pop();
        grid
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let escaped = |cell: String| if let Cow::Owned(escaped) = printable(&cell) { escaped } else { cell };
        let cells: Vec<String> = cells.into_iter().map(escaped).collect();
        self.widths.resize(self.widths.len().max(cells.len()), 0);
        self.widths.iter_mut().zip(&cells).for_each(|(width, cell)| *width = cell.width().max(*width));
        self.rows.push(cells);
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Cuts the start off the cells of the widest text column, as far as it takes to fit a terminal.
    pub fn fit(&mut self, indent: usize) {
        const NARROWEST: usize = 28;
        let total = indent + self.widths.iter().map(|width| width + 2).sum::<usize>();
        let excess = total.saturating_sub(terminal_width().map_or(usize::MAX, |width| width + 2));
        let text_columns = (0..self.widths.len()).filter(|&column| self.right_aligned.get(column) != Some(&true));
        let Some(column) = text_columns.max_by_key(|&column| self.widths[column]) else { return };
        let width = self.widths[column].saturating_sub(excess).max(NARROWEST).min(self.widths[column]);
        for cell in self.rows.iter_mut().filter_map(|row| row.get_mut(column)).filter(|cell| cell.width() > width) {
            let starts = cell.char_indices().rev().map(|(at, _)| at);
            let start = starts.take_while(|&at| cell[at..].width() < width).last().unwrap_or(cell.len());
            cell.replace_range(..start, "…");
        }
        self.widths[column] = width;
    }

    /// Writes the rows so far, and the header if it has not been written.
    pub fn write(&mut self, indent: &str, out: &mut dyn Write) -> io::Result<()> {
        let header =
            self.header.take().map(|titles| [titles, self.widths.iter().map(|&width| "─".repeat(width)).collect()]);
        let (mut line, spaces) = (String::new(), " ".repeat(self.widths.iter().copied().max().unwrap_or(0)));
        for cells in header.into_iter().flatten().chain(self.rows.drain(..)) {
            line.clear();
            for (column, cell) in cells.iter().enumerate() {
                let padding = &spaces[..self.widths[column].saturating_sub(cell.width())];
                let right = self.right_aligned.get(column) == Some(&true);
                let after = if column + 1 < cells.len() { padding } else { "" };
                line.extend(if right { [padding, cell, "  "] } else { [cell, after, "  "] });
            }
            writeln!(out, "{indent}{}", line.trim_end())?;
        }
        Ok(())
    }
}
