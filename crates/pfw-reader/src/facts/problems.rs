//! Gathers one row for each kind of problem in each input.

use std::collections::BTreeMap;
use std::path::Path;

use dft_model::{Problem, Severity};

use crate::decode::{Notes, Stage};
use crate::scan::Split;
use crate::text::Damage;

pub(super) struct Problems<'a> {
    splits: &'a [Split],
    rows: BTreeMap<(u32, &'static str), Problem>,
}

impl<'a> Problems<'a> {
    /// What the splits met while decoding.
    pub fn of_decoding(splits: &'a [Split], notes: &[&Notes]) -> Self {
        let mut problems = Self { splits, rows: BTreeMap::new() };
        let mut first_line = 1;
        for (Split { input, range, .. }, notes) in splits.iter().zip(notes) {
            if range.start == 0 {
                first_line = 1;
            }
            for damage in &notes.damage {
                match damage {
                    Damage::Truncated(offset) => problems.add(*input, "truncated", Severity::Damage, 1, || {
                        format!("the gzip stream at offset {offset} is cut off; everything before the cut was read")
                    }),
                    Damage::Corrupt(offset, cause) => problems.add(*input, "corrupt", Severity::Damage, 1, || {
                        format!("the gzip member at offset {offset} was skipped: {cause}")
                    }),
                }
            }
            for doubt in &notes.doubts {
                let detail = || format!("{} (first at line {})", doubt.detail, first_line + doubt.line);
                problems.add(*input, doubt.kind, doubt.severity, doubt.count, detail);
            }
            problems.add_tracer_reports(*input, notes);
            first_line += notes.lines;
        }
        problems
    }

    /// What the tracer itself says that it missed.
    fn add_tracer_reports(&mut self, input: u32, notes: &Notes) {
        for metadata in notes.metadata.iter().filter(|metadata| &*metadata.record == "CM") {
            let value = metadata.value.as_deref().unwrap_or_default();
            match metadata.name.as_deref() {
                Some("incomplete") => self.add(input, "incomplete", Severity::Damage, 1, || {
                    format!("the tracer could not write everything: {value}")
                }),
                Some("untraced") => self.add(input, "untraced", Severity::Warning, 1, || {
                    format!("a program that was started could not be traced: {value}")
                }),
                _ => {}
            }
        }
        for event in &notes.life {
            if let Stage::End { missed_bytes: bytes @ 1.. } = event.stage {
                self.add(input, "missed_io", Severity::Warning, 1, || {
                    format!("the kernel counted {bytes} bytes more than the traced calls moved")
                });
            }
        }
    }

    pub fn input_of(&self, split: usize) -> u32 {
        self.splits[split].input
    }

    pub fn path(&self, input: u32) -> &'a Path {
        &self.splits[self.splits.partition_point(|split| split.input < input)].path
    }

    /// `detail` describes the first occurrence.
    pub fn add(
        &mut self,
        input: u32,
        kind: &'static str,
        severity: Severity,
        count: usize,
        detail: impl FnOnce() -> String,
    ) {
        let path = self.path(input);
        let row = self.rows.entry((input, kind)).or_insert_with(|| Problem::new(path, kind, severity, 0, detail()));
        row.count += count as i64;
    }

    /// Notes records of `input` that count only where they are in `original`.
    pub fn add_repeats(&mut self, input: u32, original: u32, count: usize) {
        if input == original {
            let detail = "records that the file repeats, as forked children do, were counted once";
            self.add(input, "repeated_records", Severity::Note, count, || detail.into());
        } else {
            let original = self.path(original).display();
            self.add(input, "duplicate_input", Severity::Note, count, || {
                format!("records that are also in other inputs, such as {original}, were skipped")
            });
        }
    }

    pub fn finish(self) -> Vec<Problem> {
        self.rows.into_values().collect()
    }
}
