//! Numbers that are written as text.

/// A decimal number of units of 10^`unit` nanoseconds, rounded without a detour through floating point.
pub fn nanoseconds(text: &[u8], unit: i32) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let fraction = fraction.get(..fraction.len().min(20)).filter(|fraction| whole.len() + fraction.len() > 0)?;
    let append = |sum: u128, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let digits = whole.chars().chain(fraction.chars()).try_fold(0, append)?;
    let shift = i32::from(exponent.parse::<i16>().ok()?) + unit - fraction.len() as i32;
    let magnitude = match 10u128.checked_pow(shift.unsigned_abs()) {
        scale if shift >= 0 => digits.checked_mul(scale?)?,
        Some(scale) => digits.checked_add(scale / 2)? / scale,
        None => 0,
    };
    (magnitude < 1 << 62).then(|| magnitude as i64 * if mantissa.starts_with('-') { -1 } else { 1 })
}

/// A whole number, also where a program that knows only floats has written it as `5.0` or `1.7e18`.
pub fn whole(text: &[u8]) -> Option<i64> {
    let spelled = str::from_utf8(text).ok()?;
    let is_whole = || spelled.parse::<f64>().is_ok_and(|value| value.fract() == 0.0);
    spelled.parse().ok().or_else(|| nanoseconds(text, 0).filter(|_| is_whole()))
}
