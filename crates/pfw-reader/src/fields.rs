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
    HostHash,
    HostName,
    FileHash,
    FileName,
    Source,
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
    /// A whole number, quoted or not.
    fn int(&self, role: Role) -> Option<i64>;

    /// A string's content, or a number's spelling.
    fn text(&self, role: Role) -> Option<&[u8]>;

    #[inline]
    fn key(&self, role: Role) -> Option<Key> {
        self.text(role).map(Key::of)
    }

    /// Appends the arguments that no column replaces, as compact JSON with sorted keys.
    fn write_args(&self, out: &mut String);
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
        Self(std::array::from_fn(|at| u64::from_le_bytes(words[at]) & u64::from_le_bytes(masks[at])))
    }

    /// As `==`, but in registers: comparing a key that was just built in memory stalls the processor.
    #[inline(always)]
    pub fn same(self, other: Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
    }
}

/// Parses `-?[0-9]+`. Values past `i64::MAX` wrap, as tracers print a `size_t` of -1 unsigned.
pub(crate) fn parse_int(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if digits.is_empty() {
        return None;
    }
    let step = |sum: u64, &byte: &u8| sum.checked_mul(10)?.checked_add(u64::from(char::from(byte).to_digit(10)?));
    let value = digits.iter().try_fold(0, step)? as i64;
    Some(if digits.len() < text.len() { value.wrapping_neg() } else { value })
}
