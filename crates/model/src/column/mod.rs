//! A column of numbers that is filled as a plain list, and kept in as few bytes a value as its range allows.

mod packed;
mod value;

use std::borrow::Cow;
use std::ops::Range;

use packed::Packed;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use value::Value;

/// The values of a column that `CLIMBS`, such as ids, are mostly their row's number plus something small.
#[derive(Clone, Debug)]
pub struct Column<T: Value, const CLIMBS: bool = false> {
    /// The first rows.
    packed: Packed,
    rest: Vec<T::Plain>,
}

impl<T: Value, const CLIMBS: bool> Column<T, CLIMBS> {
    pub fn with_capacity(rows: usize) -> Self {
        Self { packed: Packed::default(), rest: Vec::with_capacity(rows) }
    }

    /// A packed column of these values.
    pub fn packing(values: &[T::Plain]) -> Self {
        Self { packed: Packed::of::<T, CLIMBS>(values), rest: Vec::new() }
    }

    /// A copy in the fewest bytes.
    pub fn packed(&self) -> Self {
        if self.rest.is_empty() { self.clone() } else { Self::packing(&self.all()) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.packed.rows() + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    fn plain_at(&self, row: usize) -> Option<T::Plain> {
        match row.checked_sub(self.packed.rows()) {
            // SAFETY: the row is among the packed ones.
            None => Some(unsafe { self.packed.at::<T, CLIMBS>(row) }),
            Some(later) => self.rest.get(later).copied(),
        }
    }

    #[inline(always)]
    pub fn at(&self, row: usize) -> T {
        T::from_plain(self.plain_at(row).expect("a row of the column"))
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> + Clone {
        (0..self.len()).map(|row| self.at(row))
    }

    pub fn slice(&self, rows: Range<usize>) -> Cow<'_, [T::Plain]> {
        if self.packed.rows() == 0 {
            return Cow::Borrowed(&self.rest[rows]);
        }
        let [from, to] = [rows.start, rows.end].map(|row| row.saturating_sub(self.packed.rows()));
        let packed = rows.start..rows.end.min(self.packed.rows());
        // SAFETY: these rows are among the packed ones.
        let packed = packed.map(|row| unsafe { self.packed.at::<T, CLIMBS>(row) });
        let mut values: Vec<T::Plain> = packed.collect();
        values.extend_from_slice(&self.rest[from..to]);
        Cow::Owned(values)
    }

    pub fn all(&self) -> Cow<'_, [T::Plain]> {
        self.slice(0..self.len())
    }

    fn is_constant(&self) -> bool {
        self.rest.is_empty() && self.packed.is_constant()
    }

    /// Each run of equal values, with its rows.
    pub fn runs(&self) -> impl Iterator<Item = (T, Range<usize>)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let value = T::from_plain(self.plain_at(start)?);
            let others = if self.is_constant() { 0..0 } else { start + 1..self.len() };
            let end = others.into_iter().find(|&row| self.at(row) != value).unwrap_or(self.len());
            Some((value, std::mem::replace(&mut start, end)..end))
        })
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) {
        self.rest.push(value.to_plain());
    }

    /// Unpacks the column, to be changed.
    #[inline]
    pub fn all_mut(&mut self) -> &mut Vec<T::Plain> {
        if self.packed.rows() > 0 {
            *self = Self { packed: Packed::default(), rest: self.all().into_owned() };
        }
        &mut self.rest
    }

    #[inline]
    pub fn set(&mut self, row: usize, value: T) {
        self.all_mut()[row] = value.to_plain();
    }

    /// A column that was packed is packed again afterwards.
    pub fn edit(&mut self, change: impl FnOnce(&mut Vec<T::Plain>)) {
        let was_packed = self.packed.rows() > 0;
        change(self.all_mut());
        if was_packed {
            *self = dft_memory::bulk(|| self.packed());
        }
    }

    pub fn replace_each(&mut self, replace: impl Fn(T) -> T) {
        let replace = |plain| replace(T::from_plain(plain)).to_plain();
        if self.is_constant() {
            self.packed = Packed::repeating::<T>(replace(self.at(0).to_plain()), self.len());
        } else {
            self.edit(|values| values.iter_mut().for_each(|value| *value = replace(*value)));
        }
    }

    /// These rows, in this order; or none of a column that is empty.
    pub fn take(&self, rows: &[u32]) -> Self {
        let rows = if self.is_empty() { &[] } else { rows };
        rows.iter().map(|&row| self.at(row as usize)).collect()
    }

    /// Keeps the memory of a column that is not packed.
    pub fn clear(&mut self) {
        self.packed = Packed::default();
        self.rest.clear();
    }
}

impl<P, const CLIMBS: bool> Column<Option<P>, CLIMBS>
where
    Option<P>: Value,
{
    /// None if the value is unknown, or the column was not read.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<P> {
        Value::from_plain(self.plain_at(row)?)
    }
}

impl Column<i64> {
    /// Multiplies by a positive factor, and keeps the products between `-limit` and `limit`.
    pub fn scale(&mut self, factor: i64, limit: i64) {
        if !(self.rest.is_empty() && self.packed.try_scale(factor, limit)) {
            self.replace_each(|value| value.saturating_mul(factor).clamp(-limit, limit));
        }
    }
}

impl<T: Value, const CLIMBS: bool> Default for Column<T, CLIMBS> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T: Value, const CLIMBS: bool> FromIterator<T> for Column<T, CLIMBS> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self { packed: Packed::default(), rest: values.into_iter().map(T::to_plain).collect() }
    }
}

impl<T: Value, const CLIMBS: bool> PartialEq for Column<T, CLIMBS> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Value, const CLIMBS: bool> Serialize for Column<T, CLIMBS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.packed().packed.serialize(serializer)
    }
}

impl<'de, T: Value, const CLIMBS: bool> Deserialize<'de> for Column<T, CLIMBS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let packed = Packed::deserialize(deserializer)?;
        match packed.is_whole() {
            true => Ok(Self { packed, rest: Vec::new() }),
            false => Err(serde::de::Error::custom("a column is not as long as its rows")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;
    use crate::wire;

    /// Lists of every width, at the edges of each, with and without slopes and unknown values.
    fn lists() -> impl Iterator<Item = Vec<Option<i64>>> {
        let mut random = fastrand::Rng::with_seed(4);
        (0..4000).map(move |_| {
            let spread = (1_i128 << (8 * random.u32(0..9))) + random.i128(-2..=0);
            let base = random.choice([i64::MIN, -7, 0, 1 << 60, i64::MAX]).unwrap();
            let [slope, unknown] = [[0, 0, 1], [0, 1, 3]].map(|of| random.choice(of).unwrap());
            let rows = random.i128(0..20);
            let value = |row: i128| {
                let code = random.choice([0, spread.max(0), spread.max(0) / 3]).unwrap();
                let number = (i128::from(base) + code + slope * row).clamp(-i128::from(i64::MAX), i64::MAX.into());
                (random.i128(0..3) >= unknown).then_some(number as i64)
            };
            (0..rows).map(value).collect()
        })
    }

    fn behaves_as_a_list<T: Value + Debug, const CLIMBS: bool>(mut list: Vec<T>, extra: T) {
        let mut column = list.iter().copied().collect::<Column<T, CLIMBS>>().packed();
        assert_eq!(column.iter().collect::<Vec<_>>(), list);
        assert_eq!(wire::decode::<Column<T, CLIMBS>>(&wire::encode(&column)).unwrap(), column);
        let runs = column.runs().map(|(value, rows)| (value, rows.len()));
        assert!(runs.eq(list.chunk_by(T::eq).map(|run| (run[0], run.len()))));

        let first = list.first().copied();
        let replace = |value| if Some(value) == first { extra } else { value };
        column.replace_each(replace);
        list = list.into_iter().map(replace).chain([extra]).collect();
        column.push(extra);
        for from in 0..list.len() {
            assert!(
                column.slice(from..list.len()).iter().map(|&it| T::from_plain(it)).eq(list[from..].iter().copied())
            );
        }
    }

    #[test]
    fn packing_changes_no_value() {
        for list in lists() {
            behaves_as_a_list::<_, false>(list.clone(), None);
            behaves_as_a_list::<_, true>(list.clone(), Some(3));
            behaves_as_a_list::<_, false>(list.iter().map(|value| value.unwrap_or(i64::MIN)).collect(), 0);
            behaves_as_a_list::<_, false>(list.iter().map(|value| value.map(|it| it as u32 / 2)).collect(), None);
            behaves_as_a_list::<_, false>(list.iter().map(|value| value.unwrap_or(-1) as u32).collect(), 9);
        }
    }

    #[test]
    fn scaling_is_exact_up_to_the_limit() {
        let limit = i64::MAX / 2;
        for list in lists().map(|list| list.into_iter().flatten().collect::<Vec<_>>()) {
            let mut column = Column::<i64>::packing(&list);
            let mut expected: Vec<i128> = list.into_iter().map(i128::from).collect();
            for factor in [1, 1000, 1_000_000_000] {
                column.scale(factor, limit);
                expected
                    .iter_mut()
                    .for_each(|it| *it = (*it * i128::from(factor)).clamp((-limit).into(), limit.into()));
                assert!(column.iter().map(i128::from).eq(expected.iter().copied()));
            }
        }
    }
}
