//! Writes Darshan logs for tests. It shares no code with the reader.

use std::io::Write;

pub const START_NS: i64 = 1_700_000_000_000_000_000;

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Int(i64),
    Float(f64),
    /// Text, and the width to which NULs pad it.
    Text(&'a str, usize),
}
use Field::{Float, Int, Text};

#[derive(Clone)]
pub struct LogWriter {
    pub version: &'static str,
    pub big_endian: bool,
    /// 0 zlib, 1 bzip2, 2 none.
    pub compression: u8,
    pub uid: i64,
    pub jobid: i64,
    pub nprocs: i64,
    /// Seconds from `START_NS`.
    pub start: i64,
    pub end: Option<i64>,
    pub metadata: &'static str,
    pub partial_slots: u64,
    pub names: Vec<(i64, &'static str)>,
    /// Slot, version and content. Each becomes a stream of its own, as each rank's records do.
    pub records: Vec<(usize, u32, Vec<u8>)>,
}

impl Default for LogWriter {
    fn default() -> Self {
        Self {
            version: "3.41",
            big_endian: false,
            compression: 0,
            uid: 1000,
            jobid: 77,
            nprocs: 2,
            start: 0,
            end: Some(10),
            metadata: "lib_ver=3.4.7\n",
            partial_slots: 0,
            names: vec![(1, "/data/a"), (2, "/data/b"), (9, "heatmap:POSIX")],
            records: Vec::new(),
        }
    }
}

impl LogWriter {
    fn ordered<const N: usize>(&self, mut little: [u8; N]) -> [u8; N] {
        if self.big_endian {
            little.reverse();
        }
        little
    }

    fn encode(&self, fields: &[Field]) -> Vec<u8> {
        let encode = |field: &Field| match *field {
            Int(value) => self.ordered(value.to_le_bytes()).to_vec(),
            Float(value) => self.ordered(value.to_le_bytes()).to_vec(),
            Text(text, width) => text.bytes().chain(std::iter::repeat(0)).take(width).collect(),
        };
        fields.iter().flat_map(encode).collect()
    }

    /// The slot of a module, given its slot in log version 3.41.
    fn slot(&self, newest: usize) -> usize {
        newest - usize::from(newest > 6 && self.version < "3.41") - usize::from(newest > 4 && self.version < "3.20")
    }

    pub fn record(mut self, slot: usize, version: u32, fields: &[Field]) -> Self {
        self.records.push((self.slot(slot), version, self.encode(fields)));
        self
    }

    /// A record of `words` counters, which are zero but for those given by index.
    pub fn counters(
        self,
        (slot, version, words): (usize, u32, usize),
        owner: [i64; 2],
        set: &[(usize, Field)],
    ) -> Self {
        let mut fields = vec![Int(0); words];
        set.iter().for_each(|&(index, field)| fields[index] = field);
        self.record(slot, version, &[&owner.map(Int)[..], &fields].concat())
    }

    /// A POSIX 4 record of one open and some reads.
    pub fn posix_reads(self, id: i64, rank: i64, reads: i64, bytes: i64, seconds: f64) -> Self {
        let set = [(0, Int(1)), (3, Int(reads)), (14, Int(bytes)), (77, Float(seconds)), (83, Float(seconds / 2.0))];
        self.counters((1, 4, 86), [id, rank], &set)
    }

    /// A DXT_POSIX 1 record. A segment is an offset, a length, a start and an end.
    pub fn dxt(self, id: i64, rank: i64, writes: &[(i64, i64, f64, f64)], reads: &[(i64, i64, f64, f64)]) -> Self {
        let mut fields =
            vec![Int(id), Int(rank), Int(0), Text("n1", 64), Int(writes.len() as i64), Int(reads.len() as i64)];
        fields.extend(writes.iter().chain(reads).flat_map(|s| [Int(s.0), Int(s.1), Float(s.2), Float(s.3)]));
        self.record(10, 1, &fields)
    }

    /// A POSIX heatmap of reads.
    pub fn heatmap(self, rank: i64, bin_seconds: f64, read: &[i64]) -> Self {
        let mut fields = vec![Int(9), Int(rank), Float(bin_seconds), Int(read.len() as i64), Int(0), Int(0)];
        fields.extend(read.iter().map(|_| Int(0)).chain(read.iter().copied().map(Int)));
        self.record(15, 1, &fields)
    }

    fn compress(&self, content: &[u8]) -> Vec<u8> {
        let mut stored = Vec::new();
        match self.compression {
            0 => flate2::write::ZlibEncoder::new(&mut stored, Default::default()).write_all(content),
            1 => bzip2::write::BzEncoder::new(&mut stored, bzip2::Compression::fast()).write_all(content),
            _ => stored.write_all(content),
        }
        .unwrap();
        stored
    }

    pub fn bytes(&self) -> Vec<u8> {
        let is_new = self.version == "3.41";
        let (header_bytes, slots) = if is_new { (1328, 64) } else { (360, 16) };
        let time = |seconds: Option<i64>| {
            let whole = Int(seconds.map_or(0, |seconds| START_NS / 1_000_000_000 + seconds));
            if is_new { vec![whole, Int(0)] } else { vec![whole] }
        };
        let rest =
            vec![Int(self.nprocs), Int(self.jobid), Text(self.metadata, 1024), Text("app -n\nlustre\t/data", 20)];
        let mut body =
            self.compress(&self.encode(&[vec![Int(self.uid)], time(Some(self.start)), time(self.end), rest].concat()));
        let mut append = |stored: Vec<u8>| {
            body.extend(&stored);
            self.encode(&[Int((header_bytes + body.len() - stored.len()) as i64), Int(stored.len() as i64)])
        };
        let mut header = self.encode(&[Text(self.version, 8), Int(6_567_223)]);
        header.extend([self.compression, 0, 0, 0]);
        match is_new {
            true => header.extend([0; 4].into_iter().chain(self.ordered(self.partial_slots.to_le_bytes()))),
            false => header.extend(self.ordered((self.partial_slots as u32).to_le_bytes())),
        }
        let name = |&(id, name): &(i64, &str)| match self.version {
            "3.00" => [&self.encode(&[Int(id)])[..], &self.ordered((name.len() as u32).to_le_bytes()), name.as_bytes()]
                .concat(),
            _ => self.encode(&[Int(id), Text(name, name.len() + 1)]),
        };
        header.extend(append(self.compress(&self.names.iter().flat_map(name).collect::<Vec<_>>())));
        let of = |slot| self.records.iter().filter(move |record| record.0 == slot);
        for slot in 0..slots {
            header.extend(append(of(slot).flat_map(|record| self.compress(&record.2)).collect()));
        }
        for slot in 0..slots {
            header.extend(self.ordered(of(slot).next().map_or(0, |record| record.1).to_le_bytes()));
        }
        [header, body].concat()
    }
}
