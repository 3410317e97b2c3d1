//! Numbers in as few whole bytes each as their range allows, any of which can be read at once.

use serde::{Deserialize, Serialize};

use super::Value;

/// A value is `base + step * code + slope * row`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packed {
    rows: usize,
    base: i64,
    step: i64,
    slope: i64,
    highest_code: u64,
    /// The code that stands for unknown, or one that no row has.
    unknown_code: u64,
    width: usize,
    mask: u64,
    /// `width` bytes a row, and then enough to read a whole word at any row.
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
}

/// The range of a list's known values, each less `slope` times its row.
#[derive(Clone, Copy)]
struct Extent {
    /// None without a known value.
    spread: Option<u64>,
    base: i64,
    slope: i64,
    has_unknown: bool,
}

impl Extent {
    #[inline(always)]
    fn of<T: Value>(values: &[T::Plain], slope: i64) -> Self {
        let (mut low, mut high, mut unknown) = (i64::MAX, i64::MIN, 0_u64);
        for (row, &value) in values.iter().enumerate() {
            let is_unknown = Some(value.into()) == T::UNKNOWN;
            let number = value.into().wrapping_sub(slope * row as i64);
            low = low.min(if is_unknown { i64::MAX } else { number });
            high = high.max(if is_unknown { i64::MIN } else { number });
            unknown += u64::from(is_unknown);
        }
        Self { spread: (low <= high).then(|| high.abs_diff(low)), base: low, slope, has_unknown: unknown > 0 }
    }
}

/// For widths that the processor can write many of at once.
#[inline(always)]
fn write_codes<const WIDTH: usize, P: Copy + Into<i64>>(
    codes: &mut [u8],
    values: &[P],
    code: impl Fn(usize, i64) -> u64,
) {
    for (row, (place, &value)) in codes.as_chunks_mut::<WIDTH>().0.iter_mut().zip(values).enumerate() {
        place.copy_from_slice(&code(row, value.into()).to_le_bytes()[..WIDTH]);
    }
}

impl Packed {
    pub fn of<T: Value, const CLIMBS: bool>(values: &[T::Plain]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has just been found to have the feature that this is compiled for.
            return unsafe { Self::pack_with_avx2::<T, CLIMBS>(values) };
        }
        Self::pack::<T, CLIMBS>(values)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn pack_with_avx2<T: Value, const CLIMBS: bool>(values: &[T::Plain]) -> Self {
        Self::pack::<T, CLIMBS>(values)
    }

    #[inline(always)]
    fn pack<T: Value, const CLIMBS: bool>(values: &[T::Plain]) -> Self {
        let level = Extent::of::<T>(values, 0);
        let climbing = if CLIMBS { Some(Extent::of::<T>(values, 1)) } else { None };
        let extent = climbing.filter(|climbing| climbing.spread < level.spread).unwrap_or(level);
        let Extent { spread, base, slope, has_unknown } = extent;
        let highest_code = spread.unwrap_or(0);
        let unknown_code = if has_unknown { spread.map_or(0, |spread| spread + 1) } else { u64::MAX };
        let bits = u64::BITS - if has_unknown { unknown_code } else { highest_code }.leading_zeros();
        let width = bits.div_ceil(8) as usize;
        let mut codes = vec![0; values.len() * width + 8];
        let code = |row: usize, number: i64| {
            let climbed = if CLIMBS { slope * row as i64 } else { 0 };
            let code = number.wrapping_sub(climbed).wrapping_sub(base) as u64;
            if Some(number) == T::UNKNOWN { unknown_code } else { code }
        };
        match width {
            0 => {}
            1 => write_codes::<1, _>(&mut codes, values, code),
            2 => write_codes::<2, _>(&mut codes, values, code),
            4 => write_codes::<4, _>(&mut codes, values, code),
            _ => {
                for (row, &value) in values.iter().enumerate() {
                    codes[row * width..row * width + 8].copy_from_slice(&code(row, value.into()).to_le_bytes());
                }
            }
        }
        let mask = u64::MAX.unbounded_shr(64 - bits);
        Self { rows: values.len(), base, step: 1, slope, highest_code, unknown_code, width, mask, codes }
    }

    pub fn repeating<T: Value>(value: T::Plain, rows: usize) -> Self {
        Self { rows, ..Self::of::<T, false>(&[value]) }
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether every row is known to have the same value, without looking at any.
    pub fn is_constant(&self) -> bool {
        self.rows > 0 && self.width == 0 && self.slope == 0
    }

    /// Multiplies values that have no slope by a positive factor without touching them, unless a product could pass `limit`.
    pub fn try_scale(&mut self, factor: i64, limit: i64) -> bool {
        let ends = [0, self.highest_code].map(|code| i128::from(self.base) + i128::from(self.step) * i128::from(code));
        let fits = ends.iter().all(|end| end.abs() <= (limit / factor).into());
        if fits {
            (self.base, self.step) = (self.base * factor, self.step.wrapping_mul(factor));
        }
        fits
    }

    /// What is deserialized must pass this before a row is read.
    pub fn is_whole(&self) -> bool {
        let bytes = self.rows.checked_mul(self.width).and_then(|bytes| bytes.checked_add(8));
        self.rows == 0 || bytes == Some(self.codes.len())
    }

    /// # Safety
    /// `row` must be below [`rows`](Self::rows).
    #[inline(always)]
    pub unsafe fn at<T: Value, const CLIMBS: bool>(&self, row: usize) -> T::Plain {
        // SAFETY: `codes` has 8 bytes more than its rows take, as `is_whole` says.
        let word = unsafe { self.codes.as_ptr().add(row * self.width).cast::<u64>().read_unaligned() };
        let code = u64::from_le(word) & self.mask;
        let climbed = if CLIMBS { self.slope.wrapping_mul(row as i64) } else { 0 };
        let number = self.base.wrapping_add(self.step.wrapping_mul(code as i64)).wrapping_add(climbed);
        T::narrow(T::UNKNOWN.filter(|_| code == self.unknown_code).unwrap_or(number))
    }
}
