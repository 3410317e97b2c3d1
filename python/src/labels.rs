//! Turns a column of text, batch by batch, into keys and one sorted list of labels.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, Int8Array, Int16Array, Int32Array, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use dft_model::{Map, Strings};
use rayon::prelude::*;

/// The most rows that [`Labels::add`] takes at once.
pub const MOST_ROWS: usize = 1 << 16;
const NO_KEY: u32 = u32::MAX;

/// The distinct values seen so far.
#[derive(Default)]
pub struct Labels(Mutex<Strings>);

/// One batch of a column, before the order of the labels is known.
pub struct Draft {
    /// For each row, an index into `ids`.
    rows: Vec<u16>,
    ids: Vec<u32>,
    nulls: Option<NullBuffer>,
}

pub struct SortedLabels {
    pub values: ArrayRef,
    key_of_id: Vec<u32>,
}

impl Labels {
    pub fn add(&self, texts: &StringViewArray) -> Draft {
        // Equal views are equal texts, and most columns repeat a few views, so the text itself is seldom touched.
        let (mut seen, mut firsts) = (Map::<u128, u16>::default(), Vec::new());
        let (mut rows, mut last) = (vec![0; texts.len()], None);
        let views = texts.views();
        let mut visit = |row: usize| {
            let view = views[row];
            rows[row] = match last {
                Some((last_view, index)) if last_view == view => index,
                _ => *seen.entry(view).or_insert_with(|| {
                    firsts.push(row);
                    (firsts.len() - 1) as u16
                }),
            };
            last = Some((view, rows[row]));
        };
        match texts.nulls() {
            Some(nulls) => nulls.valid_slices().for_each(|(start, end)| (start..end).for_each(&mut visit)),
            None => (0..texts.len()).for_each(visit),
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let ids = firsts.into_iter().map(|row| known.intern(texts.value(row))).collect();
        Draft { rows, ids, nulls: texts.nulls().cloned() }
    }

    pub fn sort(self) -> SortedLabels {
        SortedLabels::new(self.0.into_inner().unwrap_or_else(PoisonError::into_inner).iter().map(Some))
    }
}

impl SortedLabels {
    /// Takes the text of each id, if it has one. Several ids can have the same.
    pub fn new<'a>(texts: impl ExactSizeIterator<Item = Option<&'a str>>) -> Self {
        let mut key_of_id = vec![NO_KEY; texts.len()];
        let mut order: Vec<(&str, usize)> = texts.enumerate().filter_map(|(id, text)| Some((text?, id))).collect();
        order.par_sort_unstable();
        let distinct = order.chunk_by(|a, b| a.0 == b.0).zip(0..).map(|(same, key)| {
            same.iter().for_each(|&(_, id)| key_of_id[id] = key);
            same[0].0
        });
        Self { values: Arc::new(StringViewArray::from_iter_values(distinct)), key_of_id }
    }

    pub fn keys(&self, draft: Draft) -> ArrayRef {
        let keys: Vec<u32> = draft.ids.iter().map(|&id| self.key_of_id[id as usize]).collect();
        self.array(draft.rows.iter().map(|&index| keys.get(usize::from(index)).copied().unwrap_or(0)), draft.nulls)
    }

    /// An id without a text, or past the last, gives null.
    pub fn keys_of_ids(&self, ids: &[u32]) -> ArrayRef {
        let keys: Vec<u32> = ids.iter().map(|&id| self.key_of_id.get(id as usize).copied().unwrap_or(NO_KEY)).collect();
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(keys.len(), |row| keys[row] != NO_KEY));
        let keys = keys.iter().map(|&key| if key == NO_KEY { 0 } else { key });
        self.array(keys, Some(nulls).filter(|nulls| nulls.null_count() > 0))
    }

    /// In the narrowest integers that hold every key.
    fn array(&self, keys: impl Iterator<Item = u32>, nulls: Option<NullBuffer>) -> ArrayRef {
        match self.values.len() {
            ..0x7f => Arc::new(Int8Array::new(keys.map(|key| key as i8).collect(), nulls)),
            0x7f..0x7fff => Arc::new(Int16Array::new(keys.map(|key| key as i16).collect(), nulls)),
            _ => Arc::new(Int32Array::new(keys.map(|key| key as i32).collect(), nulls)),
        }
    }
}
