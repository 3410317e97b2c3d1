//! Rows as CSV that a spreadsheet can open safely.

use std::fmt::Write as _;
use std::io::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type, Schema};
use dft_model::table::RecordBatch;

use super::escape::{is_watched, printable};
use super::{Batches, formatters, write_in_parallel};
use crate::Failure;

/// A spreadsheet runs a cell that starts with one of these.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'];

pub(super) fn write(schema: &Schema, batches: impl Batches, out: &mut dyn Write) -> Result<(), Failure> {
    let (mut header, escapes) = (String::new(), is_watched());
    for (index, field) in schema.fields().iter().enumerate() {
        header.extend((index > 0).then_some(','));
        push_text(&mut header, field.name(), escapes);
    }
    writeln!(out, "{header}")?;
    write_in_parallel(batches, |batch| lines(batch, escapes), |text| out.write_all(text.as_bytes()))
}

fn lines(batch: &RecordBatch, escapes: bool) -> Result<String, Failure> {
    let columns = batch.columns().iter().zip(formatters(batch, "")?).map(|(array, formatter)| {
        let is_text = !(array.data_type().is_primitive() || *array.data_type() == DataType::Boolean);
        (array.logical_nulls(), array.as_primitive_opt::<Int64Type>(), array.as_string_view_opt(), is_text, formatter)
    });
    let columns: Vec<_> = columns.collect();
    let (mut text, mut value, mut digits) = (String::new(), String::new(), itoa::Buffer::new());
    for row in 0..batch.num_rows() {
        let start = text.len();
        for (index, (nulls, integers, texts, is_text, formatter)) in columns.iter().enumerate() {
            text.extend((index > 0).then_some(','));
            match (integers, texts) {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {}
                (Some(integers), _) => text.push_str(digits.format(integers.value(row))),
                (_, Some(texts)) => push_text(&mut text, texts.value(row), escapes),
                _ if *is_text => {
                    value.clear();
                    let _ = write!(value, "{}", formatter.value(row));
                    push_text(&mut text, &value, escapes);
                }
                _ => _ = write!(text, "{}", formatter.value(row)),
            }
        }
        // A lone null would otherwise be a blank line, which readers skip.
        text.push_str(if text.len() == start { "\"\"\n" } else { "\n" });
    }
    Ok(text)
}

fn push_text(line: &mut String, value: &str, escapes: bool) {
    let value = if escapes { printable(value) } else { value.into() };
    let is_formula =
        value.trim_start_matches(' ').starts_with(FORMULA_STARTS) && !value.parse().is_ok_and(f64::is_finite);
    let is_special = |byte| matches!(byte, b',' | b';' | b'"' | b'\n' | b'\r' | b'\t');
    let is_quoted = value.bytes().fold(value.is_empty(), |any, byte| any | is_special(byte));
    line.extend(is_quoted.then_some('"'));
    line.extend(is_formula.then_some('\''));
    if is_quoted {
        for piece in value.split_inclusive('"') {
            line.push_str(piece);
            line.extend(piece.ends_with('"').then_some('"'));
        }
        line.push('"');
    } else {
        line.push_str(&value);
    }
}
