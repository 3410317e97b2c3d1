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

/// Column widths are taken from this many rows, so that a long result starts at once and needs no memory.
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

/// Turns pieces of the rows, none of them empty, into text on all threads, and writes those in order.
fn write_in_parallel(
    batches: impl Batches,
    text_of: impl Fn(&RecordBatch) -> Result<String, Failure> + Sync,
    mut write: impl FnMut(&str) -> io::Result<()>,
) -> Result<(), Failure> {
    let mut flush = |pieces: Vec<RecordBatch>| -> Result<(), Failure> {
        let texts = pieces.par_iter().map(&text_of).collect::<Result<Vec<_>, _>>()?;
        Ok(texts.iter().try_for_each(|text| write(text))?)
    };
    let mut pieces = Vec::new();
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(PIECE_ROWS) {
            pieces.push(batch.slice(start, PIECE_ROWS.min(batch.num_rows() - start)));
            if pieces.len() == 4 * rayon::current_num_threads() {
                flush(std::mem::take(&mut pieces))?;
            }
        }
    }
    flush(pieces)
}

fn table(schema: &Schema, batches: impl Batches, out: &mut dyn Write) -> Result<(), Failure> {
    if schema.fields().is_empty() {
        return Ok(());
    }
    let mut grid =
        Grid::with_header(schema.fields().iter().map(|field| (field.name().clone(), field.data_type().is_numeric())));
    // A query plan is the one value that is meant to span lines.
    let is_plan = schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]);
    for batch in batches {
        let batch = batch?;
        let columns = formatters(&batch, "null")?;
        for row in 0..batch.num_rows() {
            let cells: Vec<String> = columns.iter().map(|column| column.value(row).to_string()).collect();
            if is_plan {
                cells[1]
                    .lines()
                    .enumerate()
                    .for_each(|(nth, line)| grid.push([if nth == 0 { &cells[0] } else { "" }.into(), line.into()]));
            } else {
                grid.push(cells);
            }
        }
        if grid.len() >= MEASURED_ROWS {
            grid.write("", out)?;
        }
    }
    Ok(grid.write("", out)?)
}
