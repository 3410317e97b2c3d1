//! The values of a record that have a meaning to the reader, however the line was parsed.

use std::hash::BuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Id,
    Pid,
    Tid,
    Ts,
    Dur,
    Ret,
    Size,
    Bytes,
    Errno,
    Offset,
    Whence,
    Epoch,
    Step,
    Comm,
    To,
    From,
    Tag,
    PostedAgo,
    Root,
    Sent,
    Received,
    Calls,
    /// The duration of an aggregate's single call.
    DurArgument,
    DurSum,
    RetSum,
    RetMin,
    RetMax,
    SizeMin,
    SizeMax,
    BytesSum,
    HostHash,
    HostName,
    FileHash,
    FileName,
    Source,
    /// The record's own name, in a shape that takes any.
    Region,
    /// The text from one of them to the other, in a shape where they are close. Equal text means equal values.
    PidAndTid,
    Name,
    Value,
}

impl Role {
    pub const COUNT: usize = Self::Value as usize + 1;

    pub fn of_top_level(key: &str) -> Option<Self> {
        Some(match key {
            "id" => Self::Id,
            "pid" => Self::Pid,
            "tid" => Self::Tid,
            "ts" => Self::Ts,
            "dur" => Self::Dur,
            _ => return None,
        })
    }

    pub fn of_argument(key: &str) -> Option<Self> {
        Some(match key {
            "ret" => Self::Ret,
            "size" => Self::Size,
            "bytes" => Self::Bytes,
            "errno" => Self::Errno,
            "offset" => Self::Offset,
            "whence" => Self::Whence,
            "epoch" => Self::Epoch,
            "step" => Self::Step,
            "comm" => Self::Comm,
            "to" => Self::To,
            "from" => Self::From,
            "tag" => Self::Tag,
            "posted_ns_ago" => Self::PostedAgo,
            "root" => Self::Root,
            "sent" => Self::Sent,
            "received" => Self::Received,
            "dft_cnt" => Self::Calls,
            "dur" => Self::DurArgument,
            "dur_sum" => Self::DurSum,
            "ret_sum" => Self::RetSum,
            "ret_min" => Self::RetMin,
            "ret_max" => Self::RetMax,
            "size_min" => Self::SizeMin,
            "size_max" => Self::SizeMax,
            "bytes_sum" => Self::BytesSum,
            "source" => Self::Source,
            "hhash" => Self::HostHash,
            "hostname" => Self::HostName,
            "fhash" => Self::FileHash,
            "fname" => Self::FileName,
            "name" => Self::Name,
            "value" => Self::Value,
            _ => return None,
        })
    }

    pub fn is_integer(self) -> bool {
        (self as usize) < Self::HostHash as usize
    }

    /// Whether a column replaces this argument, so that `args` leaves it out.
    pub fn is_lifted(self) -> bool {
        matches!(self, Self::HostHash | Self::HostName | Self::FileHash | Self::FileName)
    }
}

pub(crate) trait Fields {
    /// A string's content, or a number's spelling.
    fn text(&self, role: Role) -> Option<&[u8]>;

    fn has(&self, role: Role) -> bool {
        self.text(role).is_some()
    }

    /// A whole number, quoted or not.
    fn int(&self, role: Role) -> Option<i64> {
        whole_number(self.text(role)?)
    }

    /// Whole units, and billionths of one.
    fn time(&self, role: Role) -> Option<(i64, i64)> {
        split_time(self.text(role)?)
    }

    #[inline]
    fn key(&self, role: Role) -> Option<Key> {
        self.text(role).map(Key::of)
    }

    /// The JSON of each argument that no column replaces, in the order of their keys.
    fn arguments(&self) -> impl Iterator<Item = &[u8]>;

    /// Appends those arguments as a compact JSON object.
    fn write_args(&self, out: &mut String);

    fn args_text(&self) -> String {
        let mut text = String::with_capacity(128);
        self.write_args(&mut text);
        text
    }
}

/// A hash or host name as a fixed-size value: the text itself, unless it is very long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Key(pub [u64; 4]);

impl Key {
    pub const BYTES: usize = 32;

    pub fn of(text: &[u8]) -> Self {
        if text.len() > Self::BYTES {
            let digest = |seed| foldhash::quality::FixedState::with_seed(seed).hash_one(text);
            return Self([digest(1), digest(2), u64::MAX, u64::MAX]);
        }
        let mut padded = [0; Self::BYTES];
        padded[..text.len()].copy_from_slice(text);
        Self::of_prefix(&padded, text.len())
    }

    /// The key of `window[..len]`.
    #[inline(always)]
    pub fn of_prefix(window: &[u8; Self::BYTES], len: usize) -> Self {
        const MASKS: [u8; 2 * Key::BYTES] = {
            let mut masks = [0; 2 * Key::BYTES];
            masks.split_at_mut(Key::BYTES).0.copy_from_slice(&[0xff; Key::BYTES]);
            masks
        };
        let (words, masks) = (window.as_chunks().0, MASKS[Self::BYTES - len..][..Self::BYTES].as_chunks().0);
        let word = |at: usize| u64::from_le_bytes(words[at]) & u64::from_le_bytes(masks[at]);
        Self([word(0), word(1), word(2), word(3)])
    }

    /// As `==`, but in registers: comparing a key that was just built in memory stalls the processor.
    #[inline(always)]
    pub fn same(self, other: Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
    }
}

/// Parses `-?[0-9]+`. Values past `i64::MAX` wrap, as tracers print a `size_t` of -1 unsigned.
fn parse_int(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if digits.is_empty() {
        return None;
    }
    let step = |sum: u64, &byte: &u8| sum.checked_mul(10)?.checked_add(u64::from(char::from(byte).to_digit(10)?));
    let value = digits.iter().try_fold(0, step)? as i64;
    Some(if digits.len() < text.len() { value.wrapping_neg() } else { value })
}

pub(crate) fn parse_float(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}

#[inline(never)]
pub(crate) fn whole_number(text: &[u8]) -> Option<i64> {
    let whole_float = || parse_float(text).filter(|value| value.fract() == 0.0 && value.abs() < 9e18);
    parse_int(text).or_else(|| whole_float().map(|value| value as i64))
}

/// A time as whole units and billionths of one. Decimals are read as text, since an `f64` would lose nanoseconds.
#[inline(never)]
pub(crate) fn split_time(text: &[u8]) -> Option<(i64, i64)> {
    let decimal = |text: &[u8]| {
        let Some(point) = text.iter().rposition(|&byte| byte == b'.') else { return Some((parse_int(text)?, 0)) };
        let digits = Some(&text[point + 1..]).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
        let billionths = (0..9).fold(0, |sum, at| sum * 10 + digits.get(at).map_or(0, |digit| i64::from(digit - b'0')));
        Some((parse_int(&text[..point])?, if text[0] == b'-' { -billionths } else { billionths }))
    };
    decimal(text).or_else(|| decimal(parse_float(text)?.to_string().as_bytes()))
}
