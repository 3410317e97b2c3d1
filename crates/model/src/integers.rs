//! A column of integers that most analyses never read, and that therefore takes as little memory as it can.

use serde::{Deserialize, Serialize};

use crate::{NULL, known};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Integers(Storage);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Storage {
    /// With [`NULL`] for unknown.
    Plain(Vec<i64>),
    /// A value is `base + slope * row + code`, in `width` bytes. The highest code stands for unknown.
    Packed {
        base: i64,
        slope: i64,
        width: usize,
        #[serde(with = "serde_bytes")]
        codes: Vec<u8>,
    },
}

impl Default for Integers {
    fn default() -> Self {
        Self(Storage::Plain(Vec::new()))
    }
}

impl FromIterator<Option<i64>> for Integers {
    fn from_iter<I: IntoIterator<Item = Option<i64>>>(values: I) -> Self {
        Self(Storage::Plain(values.into_iter().map(|value| value.unwrap_or(NULL)).collect()))
    }
}

impl Integers {
    pub fn len(&self) -> usize {
        match &self.0 {
            Storage::Plain(values) => values.len(),
            Storage::Packed { width, codes, .. } => codes.len() / width,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// None if the value is unknown, or the column was not read.
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        match &self.0 {
            Storage::Plain(values) => known(*values.get(row)?),
            Storage::Packed { base, slope, width, codes } => {
                let code = match *codes.get(row * width..(row + 1) * width)? {
                    [a] => Some(u32::from(a)).filter(|_| a != u8::MAX),
                    [a, b] => Some(u16::from_le_bytes([a, b])).filter(|&code| code != u16::MAX).map(u32::from),
                    [a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])).filter(|&code| code != u32::MAX),
                    _ => None,
                };
                Some(base.wrapping_add(slope * row as i64).wrapping_add(code?.into()))
            }
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<i64>> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    fn plain(&mut self) -> &mut Vec<i64> {
        match self.0 {
            Storage::Plain(ref mut values) => values,
            Storage::Packed { .. } => self.unpack(),
        }
    }

    #[cold]
    fn unpack(&mut self) -> &mut Vec<i64> {
        *self = self.iter().collect();
        self.plain()
    }

    #[inline]
    pub fn push(&mut self, value: Option<i64>) {
        self.plain().push(value.unwrap_or(NULL));
    }

    pub fn set(&mut self, row: usize, value: Option<i64>) {
        self.plain()[row] = value.unwrap_or(NULL);
    }

    pub fn clear(&mut self) {
        self.plain().clear();
    }

    /// A copy in the fewest bytes a value. Ids count up with the rows, so that slope is tried too.
    pub fn packed(&self) -> Self {
        let Storage::Plain(values) = &self.0 else { return self.clone() };
        let mut bounds = [(i64::MAX, i64::MIN); 2];
        for (&value, row) in values.iter().zip(0..).filter(|&(&value, _)| value != NULL) {
            for ((low, high), value) in bounds.iter_mut().zip([value, value.wrapping_sub(row)]) {
                (*low, *high) = (value.min(*low), value.max(*high));
            }
        }
        let spread = |(low, high): (i64, i64)| high.max(low).abs_diff(low);
        let slope = i64::from(spread(bounds[1]) < spread(bounds[0]));
        let base = bounds[slope as usize].0;
        fn codes<const WIDTH: usize>(values: &[i64], base: i64, slope: i64) -> Vec<u8> {
            let code = |(&value, row): (&i64, i64)| {
                let code = if value == NULL { -1 } else { value.wrapping_sub(base).wrapping_sub(slope * row) };
                std::array::from_fn(|byte| (code >> (8 * byte)) as u8)
            };
            values.iter().zip(0..values.len() as i64).map(code).collect::<Vec<[u8; WIDTH]>>().into_flattened()
        }
        let (width, codes) = match spread(bounds[slope as usize]) {
            ..0xff => (1, codes::<1>(values, base, slope)),
            0xff..0xffff => (2, codes::<2>(values, base, slope)),
            0xffff..0xffff_ffff => (4, codes::<4>(values, base, slope)),
            _ => return self.clone(),
        };
        Self(Storage::Packed { base, slope, width, codes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_changes_no_value() {
        for spread in [0, 254, 255, 65_534, 65_535, (1 << 32) - 2, (1 << 32) - 1, i64::MAX] {
            for base in [i64::MIN + 1, -7, 0] {
                for slope in [0, 1] {
                    let value = |row: i64| {
                        (row % 3 > 0).then(|| base.saturating_add(slope * row).saturating_add(spread * (row % 2)))
                    };
                    let column: Integers = (0..300).map(value).collect();
                    let mut packed = column.packed();
                    assert!(packed.iter().eq((0..300).map(value)), "{spread} {base} {slope}");
                    packed.set(0, None);
                    assert_eq!(packed, column);
                }
            }
        }
    }
}
