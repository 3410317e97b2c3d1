//! Turns a column of text, batch by batch, into keys and one sorted list of labels.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, PrimitiveArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, Int8Type, Int16Type, Int32Type};
use dft_model::{Map, Strings};
use rayon::prelude::*;

/// The most rows that [`Labels::add`] takes at once.
pub const MOST_ROWS: usize = 1 << 16;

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
        let known = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut order: Vec<(&str, u32)> = known.iter().zip(0..).collect();
        order.par_sort_unstable();
        let mut key_of_id = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&(_, id), key)| key_of_id[id as usize] = key);
        SortedLabels { values: Arc::new(StringViewArray::from_iter_values(order.iter().map(|pair| pair.0))), key_of_id }
    }
}

impl SortedLabels {
    /// In the narrowest integers that hold every key.
    pub fn keys(&self, draft: Draft) -> ArrayRef {
        match self.key_of_id.len() {
            ..0x7f => self.keys_as::<Int8Type>(draft),
            0x7f..0x7fff => self.keys_as::<Int16Type>(draft),
            _ => self.keys_as::<Int32Type>(draft),
        }
    }

    fn keys_as<T: ArrowPrimitiveType>(&self, draft: Draft) -> ArrayRef {
        let key = |&id: &u32| T::Native::usize_as(self.key_of_id[id as usize] as usize);
        let keys: Vec<T::Native> = draft.ids.iter().map(key).collect();
        let rows = draft.rows.iter().map(|&index| keys.get(usize::from(index)).copied().unwrap_or_default());
        Arc::new(PrimitiveArray::<T>::new(rows.collect(), draft.nulls))
    }
}
