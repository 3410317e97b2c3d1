//! Inflates a region: compressed streams that lie back to back, usually one for each rank.

use crate::inputs::Tally;

/// Deflate cannot expand by more than 1032 times; bzip2 can, and is held to this or to `INFLATED_FLOOR`.
const MAX_EXPANSION: usize = 1100;
const INFLATED_FLOOR: usize = 64 << 20;

dft_model::named_enum! {
    pub enum Compression { Zlib = "zlib", Bzip2 = "bzip2", None = "none" }
}

trait Decoder: Send {
    /// Returns the bytes consumed, the bytes produced, and whether the stream ended; `None` if it is corrupt.
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize, bool)>;
    fn restart(&mut self);
}

impl Decoder for flate2::Decompress {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize, bool)> {
        let before = (self.total_in(), self.total_out());
        let ended = self.decompress(input, output, flate2::FlushDecompress::None).ok()? == flate2::Status::StreamEnd;
        Some(((self.total_in() - before.0) as usize, (self.total_out() - before.1) as usize, ended))
    }

    fn restart(&mut self) {
        self.reset(true);
    }
}

impl Decoder for bzip2::Decompress {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize, bool)> {
        let before = (self.total_in(), self.total_out());
        let ended = self.decompress(input, output).ok()? == bzip2::Status::StreamEnd;
        Some(((self.total_in() - before.0) as usize, (self.total_out() - before.1) as usize, ended))
    }

    fn restart(&mut self) {
        *self = Self::new(false);
    }
}

pub struct Streams<'a> {
    rest: &'a [u8],
    /// That of `rest` in the file.
    offset: u64,
    /// Whether the file ends within the region.
    cut_off: bool,
    decoder: Option<Box<dyn Decoder>>,
    /// How much more may be inflated.
    allowance: usize,
    broken: bool,
}

impl<'a> Streams<'a> {
    pub fn new(stored: &'a [u8], offset: u64, cut_off: bool, compression: Compression) -> Self {
        let decoder: Option<Box<dyn Decoder>> = match compression {
            Compression::Zlib => Some(Box::new(flate2::Decompress::new(true))),
            Compression::Bzip2 => Some(Box::new(bzip2::Decompress::new(false))),
            Compression::None => None,
        };
        let allowance = (stored.len() * MAX_EXPANSION).max(INFLATED_FLOOR);
        Self { rest: stored, offset, cut_off, decoder, allowance, broken: false }
    }

    pub fn is_done(&self) -> bool {
        self.broken || self.rest.is_empty()
    }

    /// The content of as many whole streams as give `wanted` bytes.
    ///
    /// A stream that fails its checksum is dropped, with all after it. One that is cut off gives what it has.
    pub fn next(&mut self, wanted: usize) -> Vec<u8> {
        let Some(decoder) = &mut self.decoder else { return std::mem::take(&mut self.rest).to_vec() };
        let mut content = Vec::with_capacity((4 * self.rest.len()).min(wanted.saturating_mul(2)));
        let (mut consumed, mut filled, mut sound) = (0, 0, 0);
        while sound < wanted && !self.rest.is_empty() && !self.broken {
            if filled == content.len() {
                // Small steps keep the zeroed bytes in the cache until they are overwritten.
                content.resize(filled + filled.clamp(8 << 10, 256 << 10), 0);
            }
            match decoder.step(&self.rest[consumed..], &mut content[filled..]).filter(|_| filled <= self.allowance) {
                Some((read, written, true)) => {
                    (self.rest, self.offset) = (&self.rest[consumed + read..], self.offset + (consumed + read) as u64);
                    (consumed, filled, sound) = (0, filled + written, filled + written);
                    decoder.restart();
                }
                Some((0, 0, false)) if self.cut_off => (sound, self.broken) = (filled, true),
                Some((0, 0, false)) | None => self.broken = true,
                Some((read, written, false)) => (consumed, filled) = (consumed + read, filled + written),
            }
        }
        self.allowance = self.allowance.saturating_sub(sound);
        content.truncate(sound);
        content
    }

    pub fn report(&self, what: &str, file_length: usize, tally: &mut Tally) {
        if self.cut_off {
            tally.damage("truncated", || {
                format!("the file ends at offset {file_length}, before the end of the {what} region")
            });
        } else if self.broken {
            tally.damage("corrupt", || format!("the {what} region cannot be inflated from offset {}", self.offset));
        }
    }
}
