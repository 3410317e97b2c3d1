//! Rows of an analysis, as the page shows them.

use dft_analyzer::cells::{Cells, shown_columns};
use dft_analyzer::units;
use dft_model::table::Row;
use serde::Serialize;

use crate::chart::shortened;

/// Limits that keep a page small, however large the job.
pub const MAX_ROWS: usize = 100;
const MAX_TEXT: usize = 400;
/// Longer names show in full only under the pointer.
const SHOWN_TEXT: usize = 80;

#[derive(Serialize)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    /// Says how many rows are left out.
    cut: Option<String>,
}

#[derive(Serialize)]
struct Column {
    title: String,
    numeric: bool,
    /// Its texts are long, and may wrap.
    wide: bool,
    /// The symbol of its exact values.
    unit: &'static str,
}

#[derive(Serialize)]
struct Cell {
    text: String,
    /// The text, if it is longer than what is shown.
    whole: Option<String>,
    /// The exact number.
    value: Option<String>,
    /// The length of a bar behind it, in percent.
    bar: Option<i64>,
}

impl Table {
    /// `columns` are as in [`shown_columns`]; a title that ends in `*` gives its column bars. None without rows.
    ///
    /// `rows` may be only the first of `all`.
    pub fn of<R: Row>(rows: &[R], all: usize, columns: &[&str]) -> Option<Self> {
        let batch = R::batch(&rows[..rows.len().min(MAX_ROWS)]);
        let (cells, count) = (Cells(&batch), batch.num_rows());
        let mut table = Self { columns: Vec::new(), rows: (0..count).map(|_| Vec::new()).collect(), cut: None };
        for (name, title, numeric) in shown_columns(&batch, columns) {
            let number = |row| cells.float(name, row).or(cells.int(name, row).map(|value| value as f64));
            let longest = (0..count).filter_map(number).map(f64::abs).fold(0.0, f64::max);
            let mut wide = false;
            for (row, line) in table.rows.iter_mut().enumerate() {
                let value =
                    cells.int(name, row).map(|value| value.to_string()).or(number(row).map(|value| value.to_string()));
                let bar = number(row).filter(|_| title.ends_with('*') && longest > 0.0);
                let whole = shortened(&cells.shown(name, row), MAX_TEXT);
                let text = shortened(&whole, if name == "detail" { MAX_TEXT } else { SHOWN_TEXT });
                let whole = Some(whole).filter(|whole| *whole != text);
                wide |= text.chars().count() > 28;
                line.push(Cell {
                    text,
                    whole,
                    value,
                    bar: bar.map(|value| (100.0 * value.abs() / longest).round() as i64),
                });
            }
            let unit = match name {
                _ if name.ends_with("_ns") => "ns",
                _ if name.contains("bytes") => "B",
                _ if name.ends_with("bandwidth") || name == "sustained" => "B/s",
                _ => "",
            };
            table.columns.push(Column { title: title.trim_end_matches('*').into(), numeric, wide, unit });
        }
        table.cut = (count < all).then(|| format!("The first {count} of {} rows.", units::count(all as i64)));
        (count > 0).then_some(table)
    }
}

/// The query that gives those of these `columns` that the table has.
pub fn select<R: Row>(columns: &[&str], from: &str) -> String {
    let schema = R::batch(&[]).schema();
    let names = columns.iter().filter_map(|column| column.split('=').next());
    let names: Vec<&str> = names.filter(|name| schema.column_with_name(name).is_some()).collect();
    format!("select {} from {from}", names.join(", "))
}
