//! Sorts records by their start. They are written as calls end, so most are only a few places from where they belong.

use rayon::prelude::*;

/// The mean number of places that an item may have been moved before a general sort takes over.
const CHEAP_MOVES: usize = 6;

/// A stable sort, in linear time for such records.
pub(crate) fn sort_nearly_sorted<T: Copy + Send, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K + Sync) {
    let mut moves = 0;
    for from in 1..items.len() {
        let (item, mut to) = (items[from], from);
        let own = key(&item);
        while to > 0 && key(&items[to - 1]) > own {
            items[to] = items[to - 1];
            to -= 1;
        }
        items[to] = item;
        moves += from - to;
        if moves > CHEAP_MOVES * from + 1024 {
            return items.par_sort_by_key(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_a_stable_sort_however_far_the_items_are_from_their_places() {
        let mut random = fastrand::Rng::with_seed(6);
        for scatter in [1, 4, 20, 5000] {
            let mut items: Vec<(u32, u32)> =
                (0..3000).map(|place| (place / 2 + random.u32(..scatter), place)).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            sort_nearly_sorted(&mut items, |&(key, _)| key);
            assert_eq!(items, expected);
        }
    }
}
