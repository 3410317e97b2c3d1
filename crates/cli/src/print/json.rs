//! Rows as JSON.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use dft_analyzer::summary::Summary;
use dft_model::Problem;
use dft_model::table::{RecordBatch, Row};

use super::escape::printable_json;
use super::{Batches, distinct_names, unprintable, write_in_parallel};
use crate::Failure;

/// One array of objects.
pub(super) fn write(batches: impl Batches, out: &mut dyn Write) -> Result<(), Failure> {
    let mut separator = "";
    write!(out, "[")?;
    write_in_parallel(batches, array, |text| {
        write!(out, "{}{}", std::mem::replace(&mut separator, ","), &text[1..text.len() - 1])
    })?;
    Ok(writeln!(out, "]")?)
}

fn array(batch: &RecordBatch) -> Result<String, Failure> {
    let renamed = |(field, name): (&FieldRef, String)| field.as_ref().clone().with_name(name);
    let fields = batch.schema_ref().fields().iter().zip(distinct_names(batch.schema_ref())).map(renamed);
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), batch.columns().to_vec());
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    batch.and_then(|batch| writer.write(&batch)).and_then(|()| writer.finish()).map_err(unprintable)?;
    Ok(printable_json(&String::from_utf8(writer.into_inner()).map_err(io::Error::other)?).into_owned())
}

/// One object: the headline's fields, and an array for each other part.
pub fn summary_json(summary: &Summary, problems: &[Problem], out: &mut dyn Write) -> Result<(), Failure> {
    let value = |batch: RecordBatch| -> Result<serde_json::Value, Failure> {
        Ok(serde_json::from_str(&array(&batch)?).map_err(io::Error::from)?)
    };
    let mut object = value(Row::batch(std::slice::from_ref(&summary.headline)))?[0].take();
    for (name, batch) in [("problems", Row::batch(problems))].into_iter().chain(summary.tables()) {
        object[name] = value(batch)?;
    }
    Ok(writeln!(out, "{}", printable_json(&format!("{object:#}")))?)
}
