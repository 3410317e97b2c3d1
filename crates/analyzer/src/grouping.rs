//! Sorts items into numbered groups, in parallel, for work that needs a whole group at once.

use rayon::prelude::*;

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

impl<T: Copy> Bucket<T> {
    pub fn with_capacity(items: usize) -> Self {
        Self { items: Vec::with_capacity(items), stretches: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, group: u32, item: T) {
        if self.stretches.last().is_none_or(|&(last, _)| last != group) {
            self.stretches.push((group, self.items.len() as u32));
        }
        self.items.push(item);
    }

    /// In the order in which they were pushed.
    pub fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    fn stretches(&self) -> impl Iterator<Item = (u32, &[T])> {
        let ends = self.stretches.iter().skip(1).map(|&(_, start)| start as usize).chain([self.items.len()]);
        self.stretches.iter().zip(ends).map(|(&(group, start), end)| (group, &self.items[start as usize..end]))
    }

    /// Brings each group's items together where a few groups alternate, as in a time-ordered trace.
    fn gather(&mut self, groups: usize) {
        if self.stretches.len() <= 4 * groups {
            return;
        }
        let mut lists = vec![Vec::new(); groups];
        self.stretches().for_each(|(group, items)| lists[group as usize].extend_from_slice(items));
        self.items.clear();
        self.stretches = Vec::new();
        for (group, items) in lists.iter().enumerate().filter(|(_, items)| !items.is_empty()) {
            self.stretches.push((group as u32, self.items.len() as u32));
            self.items.extend_from_slice(items);
        }
    }
}

/// Works on each run of items that are the `same`. Counting the runs first lets results be written in place.
pub(crate) fn map_runs<T: Sync, R: Send>(
    items: &[T],
    same: impl Fn(&T, &T) -> bool,
    work: impl Fn(&[T]) -> R + Sync + Send,
) -> Vec<R> {
    items.chunk_by(same).collect::<Vec<_>>().into_par_iter().map(work).collect()
}

/// Gives each of `groups` groups its items, in their order in `buckets`, and returns the results in group order.
pub(crate) fn map_groups<T: Copy + Send + Sync, R: Send>(
    mut buckets: Vec<Bucket<T>>,
    groups: usize,
    work: impl Fn(usize, Vec<T>) -> R + Sync,
) -> Vec<R> {
    buckets.par_iter_mut().for_each(|bucket| bucket.gather(groups));
    let mut ends = vec![0; groups + 1];
    buckets.iter().flat_map(|bucket| &bucket.stretches).for_each(|&(group, _)| ends[group as usize + 1] += 1);
    (0..groups).for_each(|group| ends[group + 1] += ends[group]);
    let mut sorted: Vec<&[T]> = vec![&[]; ends[groups]];
    for (group, items) in buckets.iter().flat_map(Bucket::stretches) {
        sorted[ends[group as usize]] = items;
        ends[group as usize] += 1;
    }
    let start = |group: usize| group.checked_sub(1).map_or(0, |before| ends[before]);
    (0..groups).into_par_iter().map(|group| work(group, sorted[start(group)..ends[group]].concat())).collect()
}
