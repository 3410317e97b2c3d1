//! Shows values in readable units. A column's name says what it holds.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{Float64Type, Int64Type};
use dft_model::table::RecordBatch;

use crate::units;

/// Integers that name something, and get no thousands separators.
const IDENTIFIERS: &[&str] = &[
    "iteration",
    "epoch",
    "step",
    "rank",
    "slowest_rank",
    "process",
    "parent",
    "pid",
    "tid",
    "sender",
    "receiver",
    "tag",
    "device",
    "jobid",
    "uid",
];

/// Looks up the cells of a table by column name.
#[derive(Clone, Copy)]
pub struct Cells<'a>(pub &'a RecordBatch);

impl<'a> Cells<'a> {
    fn valid(self, column: &str, row: usize) -> Option<&'a dyn Array> {
        self.0.column_by_name(column).map(|array| &**array).filter(|array| array.is_valid(row))
    }

    pub fn int(self, column: &str, row: usize) -> Option<i64> {
        Some(self.valid(column, row)?.as_primitive_opt::<Int64Type>()?.value(row))
    }

    pub fn float(self, column: &str, row: usize) -> Option<f64> {
        Some(self.valid(column, row)?.as_primitive_opt::<Float64Type>()?.value(row))
    }

    pub fn text(self, column: &str, row: usize) -> Option<&'a str> {
        Some(self.valid(column, row)?.as_string_view_opt()?.value(row))
    }

    /// The cell in the unit that its column's name implies; `-` if it is unknown.
    pub fn shown(self, column: &str, row: usize) -> String {
        let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| column.ends_with(suffix));
        let text = match (self.int(column, row), self.float(column, row)) {
            (Some(value), _) if IDENTIFIERS.contains(&column) => value.to_string(),
            (Some(value), _) if matches!(column, "start_ns" | "end_ns" | "time_ns") => units::moment(value),
            (Some(value), _) if column.ends_with("_ns") => units::duration(value),
            (Some(value), _) if column.contains("bytes") => units::bytes(value),
            (Some(value), _) => units::count(value),
            (_, Some(value)) if ends(&["bandwidth", "sustained"]) => units::rate(value),
            (_, Some(value)) if ends(&["share", "_rate", "efficiency"]) => units::percent(value),
            (_, Some(value)) => units::significant(value),
            (None, None) => match self.valid(column, row) {
                Some(array) if let Some(flags) = array.as_boolean_opt() => {
                    if flags.value(row) { "yes" } else { "no" }.into()
                }
                _ => return self.text(column, row).unwrap_or("-").into(),
            },
        };
        let gains = column.starts_with("change")
            && self.float(column, row).or(self.int(column, row).map(|value| value as f64)) > Some(0.0);
        if gains { format!("+{text}") } else { text }
    }
}

/// Each of `columns` is a name, or a name and a title joined by `=`; none means all. Those that the table lacks,
/// or that are wholly unknown, are left out, except the first. Gives each name and title, and whether it holds numbers.
pub fn shown_columns<'a>(batch: &'a RecordBatch, columns: &[&'a str]) -> Vec<(&'a str, String, bool)> {
    let all: Vec<&str> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    let wanted = if columns.is_empty() { &all } else { columns };
    let mut shown: Vec<(&str, String, bool)> = Vec::new();
    for column in wanted {
        let (name, title) = column.split_once('=').unwrap_or((column, column.trim_end_matches("_ns")));
        if let Some(array) =
            batch.column_by_name(name).filter(|array| shown.is_empty() || array.null_count() < array.len())
        {
            shown.push((name, title.replace('_', " "), array.data_type().is_numeric()));
        }
    }
    shown
}
