//! Where each counter lies in the fixed-size records of each module version.

use std::sync::LazyLock;

use dft_model::Map;

use crate::cursor::Cursor;

pub struct Layout {
    pub module: &'static str,
    pub version: u32,
    pub first_counter: usize,
    pub record_bytes: usize,
    pub counters: Vec<&'static str>,
    offsets: Map<&'static str, Vec<usize>>,
}

/// A module's versions are in rising order.
pub static LAYOUTS: LazyLock<Vec<Layout>> = LazyLock::new(|| {
    let mut layouts = Vec::new();
    for block in include_str!("counters.txt").split("\n\n").skip(1) {
        let (headings, names) = block.rsplit_once(']').expect("a block begins with headings");
        let counters: Vec<_> = names.split_whitespace().collect();
        for heading in headings.lines() {
            let fields: Vec<_> = heading.trim_matches(['[', ']']).split(' ').collect();
            let number = |index: usize| fields[index].parse::<usize>().expect("a heading holds three numbers");
            let mut offsets: Map<_, Vec<_>> = Map::default();
            for (index, &name) in counters.iter().enumerate() {
                offsets.entry(name).or_default().push(number(2) + index * 8);
            }
            layouts.push(Layout {
                module: fields[0],
                version: number(1) as u32,
                first_counter: number(2),
                record_bytes: number(3),
                counters: counters.clone(),
                offsets,
            });
        }
    }
    layouts
});

impl Layout {
    pub fn find(module: &str, version: u32) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.module == module && layout.version == version)
    }

    /// The sum of those of the named counters that this version has.
    pub fn field(&self, names: &[&str]) -> Field {
        Field(names.iter().filter_map(|name| self.offsets.get(*name)).flatten().copied().collect())
    }
}

/// Offsets into a record.
#[derive(Default)]
pub struct Field(Vec<usize>);

/// One whole record.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub Cursor<'a>);

impl Record<'_> {
    pub fn word(&self, offset: usize) -> u64 {
        Cursor::new(&self.0.rest[offset..], self.0.big_endian).u64().expect("a layout lies within its record")
    }

    pub fn id(&self) -> u64 {
        self.word(0)
    }

    pub fn rank(&self) -> i64 {
        self.word(8) as i64
    }

    pub fn bits(&self, field: &Field) -> Option<u64> {
        field.0.first().map(|&offset| self.word(offset))
    }

    /// Negative counters were not monitored.
    pub fn count(&self, field: &Field) -> Option<i64> {
        field.0.iter().map(|&offset| self.word(offset) as i64).filter(|&count| count >= 0).reduce(i64::saturating_add)
    }

    pub fn seconds(&self, field: &Field) -> Option<f64> {
        field.0.iter().map(|&offset| f64::from_bits(self.word(offset))).reduce(|sum, seconds| sum + seconds)
    }

    pub fn nanoseconds(&self, field: &Field) -> Option<i64> {
        self.seconds(field).and_then(nanoseconds)
    }
}

/// `None` for what no timer can truly hold: a negative time, or one of decades.
#[inline]
pub fn nanoseconds(seconds: f64) -> Option<i64> {
    (0.0..1e9).contains(&seconds).then_some((seconds * 1e9 + 0.5) as i64)
}
