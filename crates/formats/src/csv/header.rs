//! Finds a table's header, and the columns in it.

use csv::{ByteRecord, ReaderBuilder};

/// `nsys stats` prints its progress above the table, and people add titles.
const MAX_LINES_ABOVE: usize = 10;
const UNITS: [(&str, i32); 7] = [("ns", 0), ("us", 3), ("µs", 3), ("μs", 3), ("ms", 6), ("s", 9), ("sec", 9)];

/// A column of numbers, in units of 10^`unit` nanoseconds if they are times.
#[derive(Clone, Copy)]
pub struct Numeric {
    pub index: usize,
    pub unit: i32,
}

pub enum Layout {
    Ranges { start: Numeric, end: Numeric, name: usize, pid: Numeric, tid: Numeric },
    Edges { time: Numeric, role: usize, name: usize, rank: Option<Numeric>, tid: Option<Numeric>, args: Option<usize> },
}

pub struct Header {
    pub delimiter: u8,
    pub titles: ByteRecord,
    /// The bytes and the lines above it.
    pub offset: usize,
    pub lines_above: u64,
    /// Or the column that it lacks.
    pub layout: Result<Layout, &'static str>,
}

pub fn dialect(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).flexible(true);
    builder
}

impl Header {
    /// The first line that has the time columns of either table, under any delimiter that spreadsheets use.
    pub fn find(head: &[u8]) -> Option<Self> {
        let lines = head.split_inclusive(|byte| b"\r\n".contains(byte));
        let lines = lines.scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
        // Every file of a folder comes by here, and making a parser is slow.
        let lines = lines.take_while(|(_, line)| !line.starts_with(b"{"));
        let lines = lines.filter(|(_, line)| !line.trim_ascii().is_empty()).take(MAX_LINES_ABOVE + 1);
        lines
            .filter(|(_, line)| line.contains(&b'('))
            .flat_map(|line| [b',', b';', b'\t'].map(|delimiter| (line, delimiter)))
            .find_map(|((offset, line), delimiter)| {
                let titles = dialect(delimiter).from_reader(line).byte_headers().ok()?.clone();
                let lines_above = memchr::memchr_iter(b'\n', &head[..offset]).count() as u64;
                Some(Self { delimiter, offset, lines_above, layout: Layout::of(&titles)?, titles })
            })
    }
}

impl Layout {
    fn of(titles: &ByteRecord) -> Option<Result<Self, &'static str>> {
        let plain = |title: &[u8]| String::from_utf8_lossy(title).to_lowercase().replace(char::is_whitespace, "");
        let titles: Vec<String> = titles.iter().map(plain).collect();
        let find = |name: &str| titles.iter().position(|title| *title == plain(name.as_bytes()));
        let time = |word: &str| {
            UNITS.iter().find_map(|&(name, unit)| Some(Numeric { index: find(&format!("{word}({name})"))?, unit }))
        };
        let need = |name: &'static str| find(name).ok_or(name);
        let id = |index| Numeric { index, unit: 0 };
        if let Some((time, role)) = time("Timestamp").zip(find("Event Type")) {
            let (rank, tid, args) = (find("Process").map(id), find("Thread").map(id), find("Attributes"));
            return Some(need("Name").map(|name| Self::Edges { time, role, name, rank, tid, args }));
        }
        let (start, end) = time("Start").zip(time("End"))?;
        let ranges =
            || Ok(Self::Ranges { start, end, name: need("Name")?, pid: id(need("PID")?), tid: id(need("TID")?) });
        // Other reports have two times as well, and none of these columns.
        ["PID", "TID"].into_iter().find_map(find).map(|_| ranges())
    }

    pub fn numeric(&self) -> Vec<Numeric> {
        match *self {
            Self::Ranges { start, end, pid, tid, .. } => vec![start, end, pid, tid],
            Self::Edges { time, rank, tid, .. } => [time].into_iter().chain(rank).chain(tid).collect(),
        }
    }
}
