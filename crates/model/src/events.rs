//! Events as compact columns.

use serde::{Deserialize, Serialize};

use crate::Column;

/// Stands for unknown in an integer column; [`known`] reads it.
pub const NULL: i64 = i64::MIN;
/// Stands for unknown in a list of files.
pub const NO_FILE: u32 = u32::MAX;
/// Readers aim for chunks of about this many rows: the unit of parallel work.
pub const CHUNK_ROWS: usize = 64 * 1024;

#[inline]
pub fn known(value: i64) -> Option<i64> {
    (value != NULL).then_some(value)
}

/// The costly columns that a request needs. A reader may leave the others empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columns {
    pub file: bool,
    pub offset: bool,
    pub args: bool,
}

impl Columns {
    pub const ALL: Self = Self { file: true, offset: true, args: true };
    /// What the built-in analyses use.
    pub const ANALYSIS: Self = Self { args: false, ..Self::ALL };

    pub fn union(self, other: Self) -> Self {
        Self { file: self.file || other.file, offset: self.offset || other.offset, args: self.args || other.args }
    }
}

/// The `epoch` and `step` arguments of one row, where they are whole numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tags {
    pub row: u32,
    pub epoch: Option<i64>,
    pub step: Option<i64>,
}

/// One event, as a reader hands it to [`EventChunk::push`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    /// Index into [`Recording::threads`](crate::Recording::threads).
    pub thread: u32,
    /// Index into [`Recording::kinds`](crate::Recording::kinds).
    pub kind: u32,
    pub start_ns: i64,
    pub dur_ns: i64,
    pub id: Option<i64>,
    pub bytes: Option<i64>,
    pub failed: Option<bool>,
    /// Index into [`Recording::files`](crate::Recording::files).
    pub file: Option<u32>,
    /// Where a read or write began, or where a seek left the position.
    pub offset: Option<i64>,
    pub epoch: Option<i64>,
    pub step: Option<i64>,
}

/// A run of events. A column that was not asked for is empty; the others have a value in every row.
///
/// Taken in order, chunks hold each thread's I/O calls in the order in which it made them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventChunk {
    pub thread: Column<u32>,
    pub kind: Column<u32>,
    pub start: Column<i64>,
    pub dur: Column<i64>,
    pub id: Column<Option<i64>, true>,
    pub bytes: Column<Option<i64>>,
    pub failed: Vec<Option<bool>>,
    pub file: Column<Option<u32>>,
    pub offset: Column<Option<i64>>,
    /// One JSON object a row. [`push`](Self::push) leaves this to the reader, which writes the text in place.
    pub args: TextColumn,
    /// Only the rows that have a tag, in row order.
    pub tags: Vec<Tags>,
}

impl EventChunk {
    pub fn with_capacity(rows: usize, columns: Columns) -> Self {
        Self {
            thread: Column::with_capacity(rows),
            kind: Column::with_capacity(rows),
            start: Column::with_capacity(rows),
            dur: Column::with_capacity(rows),
            bytes: Column::with_capacity(rows),
            failed: Vec::with_capacity(rows),
            file: Column::with_capacity(if columns.file { rows } else { 0 }),
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.kind.len()
    }

    pub fn is_empty(&self) -> bool {
        self.kind.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event, columns: Columns) {
        if event.epoch.is_some() || event.step.is_some() {
            self.tags.push(Tags { row: self.len() as u32, epoch: event.epoch, step: event.step });
        }
        self.thread.push(event.thread);
        self.kind.push(event.kind);
        self.start.push(event.start_ns);
        self.dur.push(event.dur_ns);
        self.id.push(event.id);
        self.bytes.push(event.bytes);
        self.failed.push(event.failed);
        if columns.file {
            self.file.push(event.file);
        }
        if columns.offset {
            self.offset.push(event.offset);
        }
    }

    #[inline(always)]
    pub fn end(&self, row: usize) -> i64 {
        self.start.at(row).saturating_add(self.dur.at(row))
    }

    /// A copy in no more memory than its rows need, to be kept.
    pub fn compacted(&self) -> Self {
        dft_memory::bulk(|| Self {
            thread: self.thread.packed(),
            kind: self.kind.packed(),
            start: self.start.packed(),
            dur: self.dur.packed(),
            id: self.id.packed(),
            bytes: self.bytes.packed(),
            failed: self.failed.clone(),
            file: self.file.packed(),
            offset: self.offset.packed(),
            args: self.args.clone(),
            tags: self.tags.clone(),
        })
    }

    /// A copy of these rows, in this order, without their tags.
    pub fn take(&self, rows: &[u32]) -> Self {
        let args = rows.iter().filter(|_| !self.args.is_empty()).map(|&row| self.args.get(row as usize));
        Self {
            thread: self.thread.take(rows),
            kind: self.kind.take(rows),
            start: self.start.take(rows),
            dur: self.dur.take(rows),
            id: self.id.take(rows),
            bytes: self.bytes.take(rows),
            failed: rows.iter().map(|&row| self.failed[row as usize]).collect(),
            file: self.file.take(rows),
            offset: self.offset.take(rows),
            args: args.collect(),
            tags: Vec::new(),
        }
    }

    /// Removes the rows and keeps the memory.
    pub fn clear(&mut self) {
        [&mut self.thread, &mut self.kind].into_iter().for_each(Column::clear);
        [&mut self.start, &mut self.dur].into_iter().for_each(Column::clear);
        [&mut self.bytes, &mut self.offset].into_iter().for_each(Column::clear);
        self.id.clear();
        self.file.clear();
        self.failed.clear();
        self.args.clear();
        self.tags.clear();
    }

    /// Keeps the rows whose flag is set.
    pub fn retain(&mut self, keep: &[bool]) {
        fn filter<T>(column: &mut Vec<T>, keep: &[bool]) {
            let mut flags = keep.iter();
            column.retain(|_| flags.next() == Some(&true));
        }
        if !keep.contains(&false) {
            return;
        }
        for column in [&mut self.thread, &mut self.kind] {
            column.edit(|ids| filter(ids, keep));
        }
        for column in [&mut self.start, &mut self.dur] {
            column.edit(|times| filter(times, keep));
        }
        for column in [&mut self.bytes, &mut self.offset] {
            column.edit(|values| filter(values, keep));
        }
        self.id.edit(|ids| filter(ids, keep));
        self.file.edit(|files| filter(files, keep));
        filter(&mut self.failed, keep);
        self.args = self.args.iter().zip(keep).filter(|(_, keep)| **keep).map(|(text, _)| text).collect();
        let (mut seen, mut kept) = (0, 0);
        self.tags.retain_mut(|tags| {
            let row = tags.row as usize;
            kept += keep[seen..row].iter().filter(|keep| **keep).count() as u32;
            (seen, tags.row) = (row, kept);
            keep[row]
        });
    }
}

/// Strings stored back to back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextColumn {
    text: String,
    ends: Vec<usize>,
}

impl TextColumn {
    pub fn push(&mut self, value: &str) {
        self.push_with(|text| text.push_str(value));
    }

    /// Adds one string, which `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) {
        write(&mut self.text);
        self.ends.push(self.text.len());
    }

    #[inline]
    pub fn get(&self, index: usize) -> &str {
        &self.text[self.range(index)]
    }

    /// As [`get`](Self::get), without reading the text to check for character boundaries.
    #[inline]
    pub fn bytes(&self, index: usize) -> &[u8] {
        &self.text.as_bytes()[self.range(index)]
    }

    #[inline]
    fn range(&self, index: usize) -> std::ops::Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    /// Some consecutive strings as one, and where in it each of them ends.
    pub fn joined(&self, rows: std::ops::Range<usize>) -> (&str, impl Iterator<Item = usize>) {
        let [first, last] = [rows.start, rows.end].map(|row| row.checked_sub(1).map_or(0, |before| self.ends[before]));
        (&self.text[first..last], self.ends[rows].iter().map(move |end| end - first))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<S: AsRef<str>> FromIterator<S> for TextColumn {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut column = Self::default();
        values.into_iter().for_each(|value| column.push(value.as_ref()));
        column
    }
}
