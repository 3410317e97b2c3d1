//! Sorts items into numbered groups, in parallel, for work that needs a whole group at once.
//!
//! Items are sorted into bands of groups first, so that each step works within the processor's cache.

use std::ops::Range;

use rayon::prelude::*;

const BANDS: usize = 128;

/// The items that one chunk of events yields.
pub(crate) struct Bucket<T> {
    items: Vec<T>,
    /// Each stretch of items of one group: the group, and where it starts.
    stretches: Vec<(u32, u32)>,
    is_sealed: bool,
}

impl<T> Default for Bucket<T> {
    fn default() -> Self {
        Self { items: Vec::new(), stretches: Vec::new(), is_sealed: false }
    }
}

impl<T: Copy> Bucket<T> {
    pub fn with_capacity(items: usize) -> Self {
        Self { items: Vec::with_capacity(items), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, group: u32, item: T) {
        self.begin(group);
        self.items.push(item);
    }

    #[inline]
    fn begin(&mut self, group: u32) {
        if self.stretches.last().is_none_or(|&(last, _)| last != group) {
            self.stretches.push((group, self.items.len() as u32));
        }
    }

    /// In the order in which they were pushed.
    pub fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    fn stretch(&self, index: usize) -> (u32, &[T]) {
        let ((group, start), next) = (self.stretches[index], self.stretches.get(index + 1));
        (group, &self.items[start as usize..next.map_or(self.items.len(), |&(_, end)| end as usize)])
    }

    /// Brings the items of each band together, in no more memory than they need. [`map_groups`] would do this, but
    /// it is cheaper while they are still in the cache.
    pub fn sealed(self, groups: usize) -> Self {
        if self.is_sealed {
            return self;
        }
        let band = |index: &u32| (self.stretches[*index as usize].0 >> band_bits(groups)) as usize;
        let mut places = [0; BANDS + 1];
        (0..self.stretches.len() as u32).for_each(|index| places[band(&index) + 1] += 1);
        (0..BANDS).for_each(|band| places[band + 1] += places[band]);
        let mut order = vec![0; self.stretches.len()];
        for index in 0..self.stretches.len() as u32 {
            order[places[band(&index)]] = index;
            places[band(&index)] += 1;
        }
        let mut sealed = dft_memory::bulk(|| Self::with_capacity(self.items.len()));
        for (group, items) in order.into_iter().map(|index| self.stretch(index as usize)) {
            sealed.begin(group);
            sealed.items.extend_from_slice(items);
        }
        Self { stretches: dft_memory::bulk(|| sealed.stretches.clone()), is_sealed: true, ..sealed }
    }

    /// The stretches of these groups, which must be one band.
    fn of_band(&self, groups: &Range<usize>) -> impl Iterator<Item = (usize, &[T])> {
        dft_memory::scattered();
        let [from, to] =
            [groups.start, groups.end].map(|end| self.stretches.partition_point(|&(group, _)| (group as usize) < end));
        (from..to).map(|index| self.stretch(index)).map(|(group, items)| (group as usize, items))
    }
}

/// A band is the groups that agree in all but this many of their lowest bits.
fn band_bits(groups: usize) -> u32 {
    groups.div_ceil(BANDS).next_power_of_two().ilog2()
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
pub(crate) fn map_groups<T: Copy + Send + Sync, R: Send>(
    buckets: Vec<Bucket<T>>,
    groups: usize,
    work: impl Fn(usize, Vec<T>) -> R + Sync,
) -> Vec<R> {
    let buckets: Vec<_> = buckets.into_par_iter().map(|bucket| bucket.sealed(groups)).collect();
    let width = 1 << band_bits(groups);
    let of_band = |first: usize| {
        let band = first..groups.min(first + width);
        let mut sizes = vec![0; band.len()];
        let stretches = || buckets.iter().flat_map(|bucket| bucket.of_band(&band));
        stretches().for_each(|(group, items)| sizes[group - first] += items.len());
        let mut lists: Vec<Vec<T>> = sizes.into_iter().map(Vec::with_capacity).collect();
        stretches().for_each(|(group, items)| lists[group - first].extend_from_slice(items));
        lists.into_par_iter().zip(band).map(|(items, group)| work(group, items)).collect::<Vec<R>>()
    };
    let bands: Vec<Vec<R>> = (0..groups).into_par_iter().step_by(width).with_max_len(1).map(of_band).collect();
    drop(buckets);
    let mut results = Vec::with_capacity(groups);
    bands.into_iter().for_each(|band| results.extend(band));
    results
}
