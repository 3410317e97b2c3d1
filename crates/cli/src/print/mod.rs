//! Prints rows: exactly, as a table, CSV or JSON, or in readable units.

mod grid;
mod readable;

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use arrow::array::Array;
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use dft_analyzer::summary::Summary;
use dft_model::table::{RecordBatch, Row};
use dft_model::{Error, Problem};
pub use grid::{Grid, terminal_width};
pub use readable::{Cells, readable, readable_grid};

use crate::Failure;

/// Column widths are taken from this many rows, so that a long result starts at once and needs no memory.
const MEASURED_ROWS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// Text with its control characters escaped, so that a name cannot drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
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
        Format::Csv => csv(schema, batches, out),
        Format::Json => {
            json(batches, out)?;
            Ok(writeln!(out)?)
        }
    }
}

fn table(
    schema: &Schema,
    batches: impl Iterator<Item = dft_model::Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<(), Failure> {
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

fn csv(
    schema: &Schema,
    batches: impl Iterator<Item = dft_model::Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    for (index, field) in schema.fields().iter().enumerate() {
        csv_field(index, field.name(), true, out)?;
    }
    writeln!(out)?;
    let mut value = String::new();
    for batch in batches {
        let batch = batch?;
        let columns = formatters(&batch, "")?;
        let is_text =
            |column: &dyn Array| !(column.data_type().is_primitive() || *column.data_type() == DataType::Boolean);
        for row in 0..batch.num_rows() {
            for (index, (column, formatter)) in batch.columns().iter().zip(&columns).enumerate() {
                value.clear();
                let _ = write!(value, "{}", formatter.value(row));
                csv_field(index, &value, is_text(column) && column.is_valid(row), out)?;
            }
            // A lone null would otherwise be a blank line, which readers skip.
            out.write_all(if columns.len() == 1 && batch.column(0).is_null(row) { b"\"\"\n" } else { b"\n" })?;
        }
    }
    Ok(())
}

fn csv_field(index: usize, value: &str, is_text: bool, out: &mut dyn Write) -> io::Result<()> {
    if index > 0 {
        out.write_all(b",")?;
    }
    if !is_text {
        return out.write_all(value.as_bytes());
    }
    // A spreadsheet would run these as formulas; the apostrophe keeps them text.
    let is_formula =
        value.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) && value.parse::<f64>().is_err();
    let guard = if is_formula { "'" } else { "" };
    if value.is_empty() || value.contains([',', ';', '"', '\n', '\r', '\t']) {
        write!(out, "\"{guard}{}\"", value.replace('"', "\"\""))
    } else {
        write!(out, "{guard}{value}")
    }
}

fn json(batches: impl Iterator<Item = dft_model::Result<RecordBatch>>, out: &mut dyn Write) -> Result<(), Failure> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(out);
    for batch in batches {
        writer.write(&batch?).map_err(unprintable)?;
    }
    writer.finish().map_err(unprintable)
}

/// One object: the headline's fields, and an array for each other part.
pub fn summary_json(summary: &Summary, problems: &[Problem], out: &mut dyn Write) -> Result<(), Failure> {
    let value = |batch: RecordBatch| -> Result<serde_json::Value, Failure> {
        let mut text = Vec::new();
        json([Ok(batch)].into_iter(), &mut text)?;
        Ok(serde_json::from_slice(&text).map_err(io::Error::from)?)
    };
    let mut object = value(Row::batch(std::slice::from_ref(&summary.headline)))?[0].take();
    for (name, batch) in [("problems", Row::batch(problems))].into_iter().chain(summary.tables()) {
        object[name] = value(batch)?;
    }
    Ok(writeln!(out, "{object:#}")?)
}
