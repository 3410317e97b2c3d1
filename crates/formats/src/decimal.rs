//! Numbers that are written as text.

/// As many as a `u128` holds. Further decimals are passed over.
const MAX_DIGITS: usize = 38;

/// A decimal number of units of 10^`unit` nanoseconds, rounded without a detour through floating point.
#[inline]
pub fn nanoseconds(text: &[u8], unit: i32) -> Option<i64> {
    (unit == 0).then(|| digits(text)).flatten().or_else(|| any_decimal(text, unit))
}

/// A number that is nothing but digits, and too few of them to overflow.
#[inline]
pub fn digits(text: &[u8]) -> Option<i64> {
    let append = |sum: i64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    (1..=18).contains(&text.len()).then(|| text.iter().try_fold(0, append))?
}

fn any_decimal(text: &[u8], unit: i32) -> Option<i64> {
    let (is_negative, mut rest) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    };
    let (mut digits, mut count, mut shift, mut is_fraction) = (0_u128, 0, unit, false);
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'0'..=b'9' if count < MAX_DIGITS => {
                (digits, count) = (digits * 10 + u128::from(byte - b'0'), count + 1);
                shift -= i32::from(is_fraction);
            }
            b'0'..=b'9' if is_fraction => {}
            b'.' if !is_fraction => is_fraction = true,
            b'e' | b'E' => shift += i32::from(str::from_utf8(std::mem::take(&mut rest)).ok()?.parse::<i16>().ok()?),
            _ => return None,
        }
    }
    let magnitude = match 10u128.checked_pow(shift.unsigned_abs()) {
        scale if shift >= 0 => digits.checked_mul(scale?)?,
        Some(scale) => digits.checked_add(scale / 2)? / scale,
        None => 0,
    };
    (count > 0 && magnitude < 1 << 62).then(|| magnitude as i64 * if is_negative { -1 } else { 1 })
}

/// A whole number, also where a program that knows only floats has written it as `5.0` or `1.7e18`.
pub fn whole(text: &[u8]) -> Option<i64> {
    let spelled = str::from_utf8(text).ok()?;
    let is_whole = || spelled.parse::<f64>().is_ok_and(|value| value.fract() == 0.0);
    spelled.parse().ok().or_else(|| nanoseconds(text, 0).filter(|_| is_whole()))
}
