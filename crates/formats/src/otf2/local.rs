//! A location's own definitions: how its ids and its clock map to the global ones.

use std::path::Path;

use dft_model::{Error, Map, Result};

use super::definitions::Clock;
use super::encoding::ChunkedFile;
use crate::cursor::Cursor;

/// The kinds of mapping table.
pub mod table {
    pub const STRING: u8 = 0;
    pub const ATTRIBUTE: u8 = 1;
    pub const REGION: u8 = 3;
    pub const METRIC: u8 = 5;
    pub const COMM: u8 = 6;
    pub const CALLING_CONTEXT: u8 = 10;
    pub const FILE: u8 = 12;
    pub const HANDLE: u8 = 13;
}

pub struct Local {
    /// By kind of table and local id.
    ids: Map<(u8, u32), u32>,
    /// Ticks, and the clock's error then.
    offsets: Vec<(u64, i64)>,
    clock: Clock,
    /// Nanoseconds per tick: the whole part, and the fraction in units of 2^-64.
    scale: (u64, u64),
}

impl Local {
    pub fn new(clock: Clock) -> Self {
        let scale = (1_000_000_000u128 << 64).div_ceil(clock.ticks_per_second.into());
        Self { ids: Map::default(), offsets: Vec::new(), clock, scale: ((scale >> 64) as u64, scale as u64) }
    }

    /// Fails on any damage, since events would then be given wrong names or times.
    pub fn read(&mut self, path: &Path, chunk_bytes: u64) -> Result<()> {
        let mut file = ChunkedFile::open(path, chunk_bytes)?;
        file.definitions(|record, fields| self.define(record, fields))?;
        file.problems().next().map_or(Ok(()), |(_, detail)| Err(Error::Input(detail)))
    }

    fn define(&mut self, record: u8, mut fields: Cursor) -> Option<()> {
        match record {
            5 => {
                let (table, count, is_sparse) = (fields.u8()?, fields.c64()?, fields.u8()? == 1);
                for index in 0..count {
                    let local = if is_sparse { fields.c64()? } else { index };
                    self.ids.insert((table, local as u32), fields.c64()? as u32);
                }
            }
            6 => {
                let (time, offset) = (fields.u64()?, fields.c64()? as i64);
                if self.offsets.last().is_none_or(|last| last.0 < time) {
                    self.offsets.push((time, offset));
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn has_mappings(&self) -> bool {
        !self.ids.is_empty()
    }

    #[inline]
    pub fn global(&self, table: u8, local: u32) -> u32 {
        self.ids.get(&(table, local)).copied().unwrap_or(local)
    }

    #[inline(always)]
    pub fn nanoseconds(&self, ticks: u64) -> i64 {
        let corrected = if self.offsets.len() < 2 { ticks } else { self.corrected(ticks) };
        let elapsed = corrected.wrapping_sub(self.clock.first_tick) as i64;
        let fraction = (i128::from(elapsed) * i128::from(self.scale.1) + (1 << 63)) >> 64;
        let whole = elapsed.saturating_mul(self.scale.0 as i64);
        // Bounded, so that differences of times cannot overflow.
        self.clock.origin_ns + whole.saturating_add(fraction as i64).clamp(-1 << 61, 1 << 61)
    }

    /// Interpolates between the neighbouring offsets, and extrapolates beyond the first and the last.
    #[inline]
    fn corrected(&self, ticks: u64) -> u64 {
        let inner = &self.offsets[1..self.offsets.len() - 1];
        let index = inner.partition_point(|&(time, _)| time < ticks);
        let ((start, first), (end, second)) = (self.offsets[index], self.offsets[index + 1]);
        let slope = second.wrapping_sub(first) as f64 / (end - start) as f64;
        let drift = (slope * ticks.wrapping_sub(start) as i64 as f64).round_ties_even() as i64;
        ticks.wrapping_add_signed(first).wrapping_add_signed(drift)
    }
}
