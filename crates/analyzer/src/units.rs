//! Quantities as people read and type them.

use dft_model::{Error, Result};

pub const SECOND: i64 = 1_000_000_000;

/// Three significant digits, or all of the whole part.
pub fn significant(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.09995 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as i64),
    }
}

pub fn count(value: i64) -> String {
    let digits = value.unsigned_abs().to_string();
    let mut text = String::from(if value < 0 { "-" } else { "" });
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A count and its noun, such as "1 file" or "2 processes".
pub fn counted(value: i64, noun: &str) -> String {
    let ending = match value {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(value))
}

pub fn bytes(value: i64) -> String {
    let step = (value.unsigned_abs().max(1).ilog2() / 10) as usize;
    match step {
        0 => format!("{value} B"),
        _ => format!(
            "{} {}",
            significant(value as f64 / (1u64 << (10 * step)) as f64),
            ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step - 1]
        ),
    }
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", bytes(bytes_per_second.round() as i64))
}

pub fn duration(ns: i64) -> String {
    let (divisor, unit) = match ns.unsigned_abs() {
        0 => return "0 s".into(),
        1..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (1e3, "µs"),
        999_500..999_500_000 => (1e6, "ms"),
        999_500_000..600_000_000_000 => (1e9, "s"),
        600_000_000_000..7_200_000_000_000 => (6e10, "min"),
        _ => (3.6e12, "h"),
    };
    format!("{} {unit}", significant(ns as f64 / divisor))
}

pub fn percent(share: f64) -> String {
    if share != 0.0 && share.abs() < 0.0995 {
        format!("{:.1}%", 100.0 * share)
    } else {
        format!("{:.0}%", 100.0 * share)
    }
}

/// A moment in UTC, or an offset for traces that do not count from the Unix epoch.
pub fn moment(ns: i64) -> String {
    const YEAR_1990: i64 = 631_152_000 * SECOND;
    if ns < YEAR_1990 {
        return format!("+{}", duration(ns));
    }
    chrono::DateTime::from_timestamp_nanos(ns).format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// `amount` a second, if both are known and time passed.
pub fn per_second(amount: Option<i64>, ns: Option<i64>) -> Option<f64> {
    ratio(amount, ns).map(|per_ns| per_ns * SECOND as f64)
}

pub fn ratio(part: Option<i64>, whole: Option<i64>) -> Option<f64> {
    Some(part? as f64 / whole.filter(|&whole| whole > 0)? as f64)
}

/// A number followed by one of `units`, each given with its size.
fn parse_quantity(text: &str, units: &[(&str, i64)]) -> Option<i64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let size = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1;
    let number = number.trim();
    let inexact = || Some(number.parse::<f64>().ok()? * size as f64).filter(|value| value.abs() < 9e18);
    number.parse::<i64>().map_or_else(|_| inexact().map(|value| value.round() as i64), |whole| whole.checked_mul(size))
}

/// Such as `100ms` or `1.5s`, in nanoseconds. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<i64> {
    let units = [
        ("ns", 1),
        ("us", 1_000),
        ("µs", 1_000),
        ("ms", 1_000_000),
        ("s", SECOND),
        ("", SECOND),
        ("m", 60 * SECOND),
        ("min", 60 * SECOND),
        ("h", 3600 * SECOND),
    ];
    parse_quantity(text, &units)
        .ok_or_else(|| Error::Usage(format!("'{text}' is not a time, such as 250ms, 1.5s or 10min")))
}

/// Such as `512MiB` or `2G`, in bytes. `KB`, `MB` and so on are powers of ten.
pub fn parse_bytes(text: &str) -> Result<i64> {
    let mut units = vec![("", 1), ("B", 1)];
    let names = [["K", "KiB", "KB"], ["M", "MiB", "MB"], ["G", "GiB", "GB"], ["T", "TiB", "TB"]];
    for (power, [short, binary, decimal]) in (1..).zip(names) {
        units.extend([(short, 1024_i64.pow(power)), (binary, 1024_i64.pow(power)), (decimal, 1000_i64.pow(power))]);
    }
    parse_quantity(text, &units)
        .ok_or_else(|| Error::Usage(format!("'{text}' is not a size, such as 4096, 64KiB or 2G")))
}

pub fn parse_memory_limit(text: &str) -> Result<usize> {
    let limit = usize::try_from(parse_bytes(text)?).ok().filter(|&limit| limit >= dft_memory::LEAST_LIMIT);
    let least = bytes(dft_memory::LEAST_LIMIT as i64);
    limit.ok_or_else(|| Error::Usage(format!("a memory limit of {text} is too small; the least is {least}")))
}

/// Text as a SQL string, so that it stays text.
pub fn sql_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
