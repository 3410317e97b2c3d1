//! Carries our errors through DataFusion, and words its own for users.

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use dft_model::Error;

pub fn into_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_arrow(error: ArrowError) -> Error {
    Error::Query(error.to_string())
}

/// `tables` are the names to suggest from.
pub fn from_engine(error: &DataFusionError, tables: &[String]) -> Error {
    let root = error.find_root();
    Error::Query(match root {
        DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => return ours.duplicate(),
        DataFusionError::SchemaError(cause, _) if let SchemaError::FieldNotFound { field, valid_fields } = &**cause => {
            let mut columns: Vec<&str> = Vec::new();
            for column in valid_fields {
                columns.extend((!columns.contains(&column.name())).then_some(column.name()));
            }
            not_found("column", &field.name, &columns)
        }
        DataFusionError::Plan(message) if let Some(table) = missing_table(message) => {
            not_found("table", table, &tables.iter().map(String::as_str).collect::<Vec<_>>())
        }
        DataFusionError::SQL(cause, _) => cause.to_string(),
        _ => root.message().into_owned(),
    })
}

fn missing_table(message: &str) -> Option<&str> {
    message.strip_prefix("table '")?.strip_suffix("' not found")?.rsplit('.').next()
}

fn not_found(what: &str, name: &str, known: &[&str]) -> String {
    // The names that DFTracer's own records use, which spelling alone would not lead from.
    let name_here = match name {
        "ts" | "start" | "time" | "timestamp" => "start_ns",
        "duration" => "dur_ns",
        "fname" | "fhash" | "path" | "filename" => "file",
        "hhash" => "host",
        "ret" | "size" => "bytes",
        "offset" => "file_offset",
        _ => name,
    };
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&name_here.to_lowercase(), known), known));
    let best = scored.filter(|&(score, _)| score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    let suggestion = best.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default();
    let listing = if known.is_empty() { String::new() } else { format!(" The {what}s are: {}", known.join(", ")) };
    format!("there is no {what} named {name}.{suggestion}{listing}")
}
