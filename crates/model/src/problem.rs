use std::path::Path;

use crate::{Text, named_enum, table};

named_enum! {
    pub enum Severity {
        /// Handled without loss.
        Note = "note",
        /// Some figures are unknown or are lower bounds.
        Warning = "warning",
        /// Part of the input could not be read. `--strict` fails on these.
        Damage = "damage",
    }
}

table! {
    /// One kind of damage or doubt in one input.
    pub struct Problem in "problems" {
        /// The input file; null for what concerns the whole run.
        source: Option<Text>,
        /// A fixed name for the kind of problem, such as `truncated`.
        kind: &'static str,
        /// `note` (handled without loss), `warning` (figures are unknown or lower bounds) or `damage` (input was lost).
        severity: Severity,
        /// How often it occurred.
        count: i64,
        /// What happened, with the first line or offset.
        detail: String,
    }
}

impl Problem {
    pub fn new(source: &Path, kind: &'static str, severity: Severity, count: usize, detail: String) -> Self {
        Self { source: Some(source.to_string_lossy().into()), kind, severity, count: count as i64, detail }
    }
}
