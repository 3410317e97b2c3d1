//! Time units, each given as the nanoseconds in it.

use dft_model::EventChunk;

const NANOSECOND: i64 = 1;
const MICROSECOND: i64 = 1_000;
/// Times are clamped to this, about 146 years, so that a start and a duration always add up.
const MAX_NS: i64 = i64::MAX / 2;

/// Whether `ts` in this unit falls between 2001 and 2115. It does so in one unit at most.
fn is_date(ts: i64, unit: i64) -> bool {
    (10_i64.pow(18)..MAX_NS).contains(&ts.saturating_mul(unit))
}

/// The unit of a process that declares none itself.
///
/// The format's default is microseconds, but pieces of a trace lose their declaration, and files appended to one
/// another inherit a wrong one. `nearest` is the latest earlier declaration in the file.
pub(super) fn undeclared_unit(first_ts: Option<i64>, nearest: Option<i64>, elsewhere: &[i64]) -> i64 {
    let mut candidates = elsewhere.iter().copied().chain([MICROSECOND, NANOSECOND]);
    candidates.find(|&unit| first_ts.is_some_and(|ts| is_date(ts, unit))).or(nearest).unwrap_or(MICROSECOND)
}

pub(crate) fn guess_unit(first_ts: Option<i64>) -> i64 {
    undeclared_unit(first_ts, None, &[])
}

#[inline]
pub(super) fn scale(time: i64, unit: i64) -> i64 {
    time.saturating_mul(unit).clamp(-MAX_NS, MAX_NS)
}

/// The nanoseconds in some billionths of a unit.
pub(super) fn scale_fraction(billionths: i64, unit: i64) -> i64 {
    (billionths * unit + billionths.signum() * 500_000_000) / 1_000_000_000
}

/// Converts a chunk whose first row is `first_row` of its split. `units` is indexed by local thread.
pub(crate) fn to_nanoseconds(chunk: &mut EventChunk, first_row: u64, units: &[i64], fractions: &[(u64, i64, i64)]) {
    let unit_at = |row: usize| units[chunk.thread.at(row) as usize];
    let rows = first_row..first_row + chunk.thread.len() as u64;
    let [from, to] = [rows.start, rows.end].map(|end| fractions.partition_point(|&(row, ..)| row < end));
    let fractions = &fractions[from..to];
    if fractions.is_empty() && units.iter().all(|&unit| unit == units[0]) {
        let unit = units.first().copied().unwrap_or(NANOSECOND);
        return [&mut chunk.start, &mut chunk.dur].into_iter().for_each(|times| times.scale(unit, MAX_NS));
    }
    for (side, column) in [&mut chunk.start, &mut chunk.dur].into_iter().enumerate() {
        column.edit(|times| {
            times.iter_mut().enumerate().for_each(|(row, time)| *time = scale(*time, unit_at(row)));
            for &(row, start, dur) in fractions {
                let row = (row - first_row) as usize;
                times[row] += scale_fraction([start, dur][side], unit_at(row));
            }
        });
    }
}
