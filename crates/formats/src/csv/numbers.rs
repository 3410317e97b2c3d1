//! Numbers as spreadsheets write them: with either decimal mark, in groups of digits, or with an exponent.

use crate::decimal::nanoseconds;

const GROUP_MARKS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’'];
/// Spreadsheets cut a long number to this many digits, as in 1.98794E+12.
const ROUNDED_DIGITS: usize = 6;

/// The decimal mark that a number shows its file to use. `1,234` and `1.234` show none.
pub fn decimal_mark(number: &str) -> Option<char> {
    let at = number.rfind(['.', ','])?;
    let (before, mark, after) = (&number[..at], char::from(number.as_bytes()[at]), &number[at + 1..]);
    if before.contains(mark) {
        return Some(if mark == '.' { ',' } else { '.' });
    }
    let could_group = after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
    (!could_group).then_some(mark)
}

/// The nanoseconds in a number of units of 10^`unit`, or what is wrong with it.
#[inline]
pub fn parse(number: &[u8], unit: i32, known_mark: Option<char>) -> Result<i64, &'static str> {
    let is_plain = number.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.' && known_mark == Some('.'));
    match is_plain.then(|| nanoseconds(number, unit)).flatten() {
        Some(plain) => Ok(plain),
        None => parse_formatted(&String::from_utf8_lossy(number), unit, known_mark),
    }
}

fn parse_formatted(number: &str, unit: i32, known_mark: Option<char>) -> Result<i64, &'static str> {
    const UNREADABLE: &str = "is not a number";
    let mark = match known_mark.or_else(|| decimal_mark(number)) {
        None if number.contains(['.', ',']) => return Err("could be a fraction or thousands; save it ungrouped"),
        mark => mark.unwrap_or('.'),
    };
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let lacks_digits = exponent.parse().is_ok_and(|exponent: usize| exponent > fraction.len());
    if number.contains('E') && lacks_digits && fraction.len() < ROUNDED_DIGITS {
        return Err("was rounded by a spreadsheet; format the column as a plain number");
    }
    if whole.split(GROUP_MARKS).skip(1).any(|group| group.len() != 3) {
        return Err(UNREADABLE);
    }
    nanoseconds(format!("{}.{fraction}e{exponent}", whole.replace(GROUP_MARKS, "")).as_bytes(), unit).ok_or(UNREADABLE)
}
