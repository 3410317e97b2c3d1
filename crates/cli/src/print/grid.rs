//! Text in aligned columns.

use std::io::{self, Write};

use dft_model::TextColumn;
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
    cells: TextColumn,
    /// For each cell, its column and its width.
    places: Vec<(usize, usize)>,
}

fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

impl Grid {
    /// Each column's title, and whether it is aligned right.
    pub fn with_header(columns: impl IntoIterator<Item = (String, bool)>) -> Self {
        let (titles, right_aligned): (Vec<String>, _) = columns.into_iter().unzip();
        let mut grid = Self { right_aligned, ..Self::default() };
        grid.push(titles.iter().cloned());
        Self { header: Some(titles), ..grid.without_rows() }
    }

    /// A grid for more rows of the same columns.
    pub fn without_rows(&self) -> Self {
        Self { right_aligned: self.right_aligned.clone(), widths: self.widths.clone(), ..Self::default() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        cells.into_iter().enumerate().for_each(|(column, cell)| self.push_cell(column, &cell));
    }

    /// A cell of column 0 begins a row.
    pub fn push_cell(&mut self, column: usize, cell: &str) {
        let cell = printable(cell);
        let width = width_of(&cell);
        self.widths.resize(self.widths.len().max(column + 1), 0);
        self.widths[column] = self.widths[column].max(width);
        self.cells.push(&cell);
        self.places.push((column, width));
    }

    /// Makes each column at least as wide as that of another grid.
    pub fn widen_to(&mut self, other: &Self) {
        self.widths.iter_mut().zip(&other.widths).for_each(|(own, other)| *own = (*own).max(*other));
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Cuts the start off the cells of the widest text column, as far as it takes to fit a terminal.
    pub fn fit(&mut self, indent: usize) {
        const NARROWEST: usize = 28;
        let total = indent + self.widths.iter().map(|width| width + 2).sum::<usize>();
        let excess = total.saturating_sub(terminal_width().map_or(usize::MAX, |width| width + 2));
        let text_columns = (0..self.widths.len()).filter(|&column| self.right_aligned.get(column) != Some(&true));
        let Some(column) = text_columns.max_by_key(|&column| self.widths[column]) else { return };
        let width = self.widths[column].saturating_sub(excess).max(NARROWEST).min(self.widths[column]);
        let mut fitted = self.without_rows();
        fitted.widths[column] = width;
        for (cell, &(at, own_width)) in self.cells.iter().zip(&self.places) {
            if at == column && own_width > width {
                let starts = cell.char_indices().rev().map(|(at, _)| at);
                let start = starts.take_while(|&at| cell[at..].width() < width).last().unwrap_or(cell.len());
                fitted.push_cell(at, &format!("…{}", &cell[start..]));
            } else {
                fitted.push_cell(at, cell);
            }
        }
        *self = Self { header: self.header.take(), ..fitted };
    }

    /// The header, if there is one, and the rows.
    pub fn text(&self, indent: &str) -> String {
        let mut text = self.header.as_ref().map_or_else(String::new, |titles| {
            let mut header = self.without_rows();
            header.push(titles.iter().cloned());
            header.push(self.widths.iter().map(|&width| "─".repeat(width)));
            header.widths.clone_from(&self.widths);
            header.text(indent)
        });
        let (spaces, mut line_start) = (" ".repeat(self.widths.iter().max().unwrap_or(&0) + 2), 0);
        for (index, (cell, &(column, width))) in self.cells.iter().zip(&self.places).enumerate() {
            if column == 0 {
                text.push_str(indent);
                line_start = text.len();
            }
            let padding = self.widths[column].saturating_sub(width);
            let before = if self.right_aligned.get(column) == Some(&true) { padding } else { 0 };
            text.extend([&spaces[..before], cell]);
            if self.places.get(index + 1).is_none_or(|&(next, _)| next == 0) {
                text.truncate(line_start + text[line_start..].trim_end().len());
                text.push('\n');
            } else {
                text.push_str(&spaces[..padding - before + 2]);
            }
        }
        text
    }

    pub fn write(&self, indent: &str, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.text(indent).as_bytes())
    }
}
