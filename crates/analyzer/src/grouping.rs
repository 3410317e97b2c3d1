//! Sorts items into numbered groups, in parallel, for work that needs a whole group at once.
//!
//! Items are sorted into bands of groups first, so that each step works within the processor's cache.

use std::marker::PhantomData;
use std::ops::Range;

use dft_model::{Column, Value};
use rayon::prelude::*;

use crate::intervals::Interval;

const BANDS: usize = 128;

/// What can be sorted into groups. On the way it is kept as packed numbers, which should differ little within a chunk.
pub(crate) trait Item: Copy + Send + Sync {
    type Numbers: Default + AsRef<[i64]> + AsMut<[i64]>;

    fn to_numbers(self) -> Self::Numbers;
    fn from_numbers(numbers: Self::Numbers) -> Self;
}

impl Item for Interval {
    type Numbers = [i64; 2];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        [self.0, self.1.wrapping_sub(self.0)]
    }

    #[inline]
    fn from_numbers([start, length]: Self::Numbers) -> Self {
        (start, start.wrapping_add(length))
    }
}

/// The items that one chunk of events yields.
pub(crate) struct Bucket<T> {
    items: Vec<T>,
    /// Each stretch of items of one group: the group, and where it starts.
    stretches: Vec<(u32, u32)>,
}

impl<T> Default for Bucket<T> {
    fn default() -> Self {
        Self { items: Vec::new(), stretches: Vec::new() }
    }
}

impl<T: Item> Bucket<T> {
    pub fn with_capacity(items: usize) -> Self {
        Self { items: Vec::with_capacity(items), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, group: u32, item: T) {
        begin_stretch(&mut self.stretches, group, self.items.len());
        self.items.push(item);
    }

    /// In the order in which they were pushed.
    pub fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    /// Brings the items of each band together, and packs them.
    pub fn sealed(self, groups: usize) -> Sealed<T> {
        let band = |index: &u32| (self.stretches[*index as usize].0 >> band_bits(groups)) as usize;
        let mut places = [0; BANDS + 1];
        (0..self.stretches.len() as u32).for_each(|index| places[band(&index) + 1] += 1);
        (0..BANDS).for_each(|band| places[band + 1] += places[band]);
        let mut order = vec![0; self.stretches.len()];
        for index in 0..self.stretches.len() as u32 {
            order[places[band(&index)]] = index;
            places[band(&index)] += 1;
        }
        let (count, fields) = (self.items.len(), T::Numbers::default().as_ref().len());
        let (mut stretches, mut numbers, mut row) = (Vec::new(), vec![0; count * fields], 0);
        for (group, rows) in order.into_iter().map(|index| stretch(&self.stretches, index as usize, count)) {
            begin_stretch(&mut stretches, group, row);
            for item in &self.items[rows] {
                (0..)
                    .zip(item.to_numbers().as_ref())
                    .for_each(|(field, &number)| numbers[field * count + row] = number);
                row += 1;
            }
        }
        dft_memory::bulk(|| Sealed {
            columns: numbers.chunks(count.max(1)).map(Column::packing).collect(),
            stretches: stretches.clone(),
            count,
            item: PhantomData,
        })
    }
}

#[inline]
fn begin_stretch(stretches: &mut Vec<(u32, u32)>, group: u32, row: usize) {
    if stretches.last().is_none_or(|&(last, _)| last != group) {
        stretches.push((group, row as u32));
    }
}

/// The group and the rows of one of the stretches of `count` items.
#[inline]
fn stretch(stretches: &[(u32, u32)], index: usize, count: usize) -> (u32, Range<usize>) {
    let (group, start) = stretches[index];
    (group, start as usize..stretches.get(index + 1).map_or(count, |&(_, end)| end as usize))
}

/// A bucket that is full, with its stretches in order of their bands.
pub(crate) struct Sealed<T> {
    columns: Vec<Column<Option<i64>>>,
    stretches: Vec<(u32, u32)>,
    count: usize,
    item: PhantomData<T>,
}

impl<T: Item> Sealed<T> {
    /// The stretches of these groups, which must be one band.
    fn of_band(&self, groups: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        dft_memory::scattered();
        let [from, to] =
            [groups.start, groups.end].map(|end| self.stretches.partition_point(|&(group, _)| (group as usize) < end));
        (from..to).map(|index| stretch(&self.stretches, index, self.count)).map(|(group, rows)| (group as usize, rows))
    }

    #[inline]
    fn item(&self, row: usize) -> T {
        let mut numbers = T::Numbers::default();
        (0..).zip(numbers.as_mut()).for_each(|(field, number)| *number = self.columns[field].at(row).to_plain());
        T::from_numbers(numbers)
    }
}

/// A band is the groups that agree in all but this many of their lowest bits.
fn band_bits(groups: usize) -> u32 {
    groups.div_ceil(BANDS).next_power_of_two().ilog2()
}

/// The groups of each band.
pub(crate) fn bands(groups: usize) -> impl Iterator<Item = Range<usize>> {
    let width = 1 << band_bits(groups);
    (0..groups).step_by(width).map(move |first| first..groups.min(first + width))
}

pub(crate) fn count_in<T: Item>(buckets: &[Sealed<T>], band: &Range<usize>) -> usize {
    buckets.iter().flat_map(|bucket| bucket.of_band(band)).map(|(_, rows)| rows.len()).sum()
}

/// The items of each group of a band, in their order in `buckets`.
pub(crate) fn gather<T: Item>(buckets: &[Sealed<T>], band: &Range<usize>) -> Vec<Vec<T>> {
    let mut sizes = vec![0; band.len()];
    let stretches = || buckets.iter().flat_map(|bucket| bucket.of_band(band).map(move |stretch| (bucket, stretch)));
    stretches().for_each(|(_, (group, rows))| sizes[group - band.start] += rows.len());
    let mut lists: Vec<Vec<T>> = sizes.into_iter().map(Vec::with_capacity).collect();
    stretches().for_each(|(bucket, (group, rows))| lists[group - band.start].extend(rows.map(|row| bucket.item(row))));
    lists
}

/// Works on each run of items that are the `same`. Counting the runs first lets results be written in place.
pub(crate) fn map_runs<'a, T: Sync, R: Send>(
    items: &'a [T],
    same: impl Fn(&T, &T) -> bool,
    work: impl Fn(&'a [T]) -> R + Sync + Send,
) -> Vec<R> {
    items.chunk_by(same).collect::<Vec<_>>().into_par_iter().map(work).collect()
}

/// Gives each of `groups` groups its items, in their order in `buckets`, and returns the results in group order.
pub(crate) fn map_groups<T: Item, R: Send>(
    buckets: Vec<Sealed<T>>,
    groups: usize,
    work: impl Fn(usize, Vec<T>) -> R + Sync,
) -> Vec<R> {
    let of_band = |band: Range<usize>| {
        gather(&buckets, &band).into_par_iter().zip(band).map(|(items, group)| work(group, items)).collect::<Vec<R>>()
    };
    let bands: Vec<Vec<R>> = bands(groups).collect::<Vec<_>>().into_par_iter().with_max_len(1).map(of_band).collect();
    drop(buckets);
    let mut results = Vec::with_capacity(groups);
    bands.into_iter().for_each(|band| results.extend(band));
    results
}
