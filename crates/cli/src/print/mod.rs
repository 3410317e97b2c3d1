//! Prints rows: exactly, as a table, CSV or JSON, or in readable units.

mod csv;
mod escape;
mod grid;
mod json;
mod readable;

use std::io::{self, Write};

use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use dft_model::Error;
use dft_model::table::RecordBatch;
pub use escape::printable;
pub use grid::{Grid, terminal_width};
pub use json::summary_json;
use rayon::prelude::*;
pub use readable::{Cells, readable, readable_grid};

use crate::Failure;

/// Column widths are taken from at least this many rows, so that a long result starts at once and needs no memory.
const MEASURED_ROWS: usize = 10_000;
/// The rows that one thread turns into text at a time.
const PIECE_ROWS: usize = 2048;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

trait Batches: Iterator<Item = dft_model::Result<RecordBatch>> {}

impl<T: Iterator<Item = dft_model::Result<RecordBatch>>> Batches for T {}

/// A join can give two columns one name, and neither frames nor JSON can. The second `rank` becomes `rank_1`.
pub fn distinct_names(schema: &Schema) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for field in schema.fields() {
        let numbered = (1..).map(|number| format!("{}_{number}", field.name()));
        let others = numbered.filter(|name| schema.column_with_name(name).is_none());
        names.extend([field.name().clone()].into_iter().chain(others).find(|name| !names.contains(name)));
    }
    names
}

fn unprintable(error: ArrowError) -> Failure {
    match error {
        ArrowError::IoError(_, error) => Failure::Output(error),
        other => Error::Query(format!("cannot print the result: {other}")).into(),
    }
}

fn formatters<'a>(batch: &'a RecordBatch, null: &'a str) -> Result<Vec<ArrayFormatter<'a>>, Failure> {
    let options = FormatOptions::new().with_null(null);
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).map_err(unprintable)).collect()
}

/// Prints every value exactly.
pub fn rows(
    format: Format,
    schema: &Schema,
    batches: impl Iterator<Item = dft_model::Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    // Nothing is printed for a query that fails at once.
    let mut batches = batches.peekable();
    if let Some(Err(error)) = batches.next_if(Result::is_err) {
        return Err(error.into());
    }
    match format {
        Format::Table => table(schema, batches, out),
        Format::Csv => csv::write(schema, batches, out),
        Format::Json => json::write(batches, out),
    }
}

/// Hands on the rows in waves of pieces, none of them empty, with enough in a wave for all threads.
fn in_waves(batches: impl Batches, mut take: impl FnMut(&[RecordBatch]) -> Result<(), Failure>) -> Result<(), Failure> {
    let (mut pieces, mut rows) = (Vec::new(), 0);
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(PIECE_ROWS) {
            let length = PIECE_ROWS.min(batch.num_rows() - start);
            pieces.push(batch.slice(start, length));
            rows += length;
            if rows >= MEASURED_ROWS.max(4 * rayon::current_num_threads() * PIECE_ROWS) {
                take(&std::mem::take(&mut pieces))?;
                rows = 0;
            }
        }
    }
    take(&pieces)
}

/// Turns pieces of the rows into text on all threads, and writes those in order.
fn write_in_parallel(
    batches: impl Batches,
    text_of: impl Fn(&RecordBatch) -> Result<String, Failure> + Sync,
    mut write: impl FnMut(&str) -> io::Result<()>,
) -> Result<(), Failure> {
    in_waves(batches, |pieces| {
        let texts = pieces.par_iter().map(&text_of).collect::<Result<Vec<_>, _>>()?;
        Ok(texts.iter().try_for_each(|text| write(text))?)
    })
}

fn table(schema: &Schema, batches: impl Batches, out: &mut dyn Write) -> Result<(), Failure> {
    if schema.fields().is_empty() {
        return Ok(());
    }
    let mut frame =
        Grid::with_header(schema.fields().iter().map(|field| (field.name().clone(), field.data_type().is_numeric())));
    // A query plan is the one value that is meant to span lines.
    let is_plan = schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]);
    in_waves(batches, |pieces| {
        let grids = pieces.par_iter().map(|piece| filled(frame.without_rows(), piece, is_plan));
        let mut grids = grids.collect::<Result<Vec<_>, _>>()?;
        grids.iter().for_each(|grid| frame.widen_to(grid));
        grids.iter_mut().for_each(|grid| grid.widen_to(&frame));
        frame.write("", out)?;
        frame = frame.without_rows();
        let texts: Vec<String> = grids.into_par_iter().map(|grid| grid.text("")).collect();
        Ok(texts.iter().try_for_each(|text| out.write_all(text.as_bytes()))?)
    })
}

fn filled(mut grid: Grid, rows: &RecordBatch, is_plan: bool) -> Result<Grid, Failure> {
    let (columns, mut cell) = (formatters(rows, "null")?, String::new());
    for row in 0..rows.num_rows() {
        for (column, values) in columns.iter().enumerate() {
            cell.clear();
            values.value(row).write(&mut cell).map_err(unprintable)?;
            if is_plan && column == 1 {
                let mut lines = cell.lines();
                grid.push_cell(column, lines.next().unwrap_or_default());
                lines.for_each(|line| grid.push([String::new(), line.into()]));
            } else {
                grid.push_cell(column, &cell);
            }
        }
    }
    Ok(grid)
}
