//! Times that are written as text.

/// A decimal number of units of 10^`unit` nanoseconds, rounded without a detour through floating point.
pub fn nanoseconds(text: &[u8], unit: i32) -> Option<i64> {
    let text = std::str::from_utf8(text).ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.get(..fraction.len().min(20))?;
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i32::from(exponent.parse::<i16>().ok()?) + unit - fraction.len() as i32;
    let nanoseconds = match 10i128.checked_pow(shift.unsigned_abs()) {
        scale if shift >= 0 => digits.checked_mul(scale?)?,
        Some(scale) => digits.checked_add(digits.signum() * scale / 2)? / scale,
        None => 0,
    };
    (nanoseconds.unsigned_abs() < 1 << 62).then_some(nanoseconds as i64)
}
