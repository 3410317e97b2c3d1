//! Two tables of text: Nsight Systems' NVTX report with a row for each range, and Pipit's with a row for each edge.

mod attributes;
mod header;
mod numbers;

use std::io::Read;
use std::path::{Path, PathBuf};

use csv::ByteRecord;
use dft_model::{Candidate, Error, Event, Format, Instant, InstantRole, Message, Process, Recording, Request, Result};
use header::{Header, Layout, Numeric, dialect};
use serde_json::Value;

use crate::builder::{Builder, ranked};
use crate::cursor::text;
use crate::inputs::{open, read_parts};
use crate::nesting::Edge;

const NAME: &str = "csv";
const HEAD_BYTES: u64 = 64 << 10;
const BLOCK_ROWS: usize = 4096;

pub struct Csv;

impl Format for Csv {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        Header::find(candidate.head).is_some()
    }

    /// `nsys stats` leaves `NAME.sqlite` beside the reports that it makes from it, such as `NAME_nvtx_pushpop_trace.csv`.
    fn is_export(&self, candidate: &Candidate) -> bool {
        let name = candidate.path.file_name().and_then(|name| name.to_str()?.rsplit_once("_nvtx"));
        name.is_some_and(|(stem, _)| candidate.path.with_file_name(format!("{stem}.sqlite")).exists())
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_parts(paths, request, |path| read_table(path, request))
    }
}

/// Notes when it has run out, which shows that the row being read has no line end.
struct Input<R> {
    inner: R,
    has_ended: bool,
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.inner.read(buffer).inspect(|&read| self.has_ended = read == 0)
    }
}

fn read_table(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let mut head = Vec::new();
    // A failure shows again below, once the rows before it are taken.
    let _ = open(path)?.take(HEAD_BYTES).read_to_end(&mut head);
    let header = Header::find(&head).ok_or_else(|| Error::input(path, "no header with the needed columns"))?;
    let layout = header.layout.as_ref().map_err(|column| {
        Error::input(path, format!("the header in line {} lacks the column {column}", header.lines_above + 1))
    })?;
    let decimal_mark = decimal_mark(&head, &header, layout);
    let mut inner = open(path)?;
    inner.read_exact(&mut head[..header.offset]).map_err(Error::io(path))?;
    let mut reader = dialect(header.delimiter).from_reader(Input { inner, has_ended: false });
    let mut builder = Builder::new(path, NAME, request.columns);
    let (mut block, mut next) = (Block::default(), Block::default());
    block.fill(&mut reader);
    while block.end.is_none() {
        request.progress.advance(0)?;
        rayon::join(|| block.add(&header, layout, decimal_mark, &mut builder), || next.fill(&mut reader));
        std::mem::swap(&mut block, &mut next);
    }
    block.add(&header, layout, decimal_mark, &mut builder);
    if let Some(Err((error, line))) = block.end {
        builder.tally.read_failed(&error, format_args!("line {}", header.lines_above + line));
    }
    Ok(builder.finish())
}

/// Rows that one thread cuts into cells while another takes in those before them.
#[derive(Default)]
struct Block {
    /// Each row, and whether it lacks a line end. Those from `len` on are only kept for their memory.
    rows: Vec<(ByteRecord, bool)>,
    len: usize,
    /// Set in the last block: why and in which line reading failed, if it did.
    end: Option<Result<(), (std::io::Error, u64)>>,
}

impl Block {
    fn fill(&mut self, reader: &mut csv::Reader<Input<impl Read>>) {
        self.len = 0;
        while self.len < BLOCK_ROWS && self.end.is_none() {
            self.rows.resize_with(self.rows.len().max(self.len + 1), Default::default);
            let (record, is_unterminated) = &mut self.rows[self.len];
            match reader.read_byte_record(record).map_err(csv::Error::into_kind) {
                Ok(true) => (*is_unterminated, self.len) = (reader.get_ref().has_ended, self.len + 1),
                Err(csv::ErrorKind::Io(error)) => self.end = Some(Err((error, reader.position().line()))),
                Ok(false) | Err(_) => self.end = Some(Ok(())),
            }
        }
    }

    fn add(&self, header: &Header, layout: &Layout, decimal_mark: Option<char>, builder: &mut Builder<Option<i64>>) {
        for (record, is_unterminated) in &self.rows[..self.len] {
            let row = Row { record, header, decimal_mark };
            if let Err(fault) = row.check_width(*is_unterminated).and_then(|()| row.add(layout, builder))
                && !row.is_filler()
            {
                let line = header.lines_above + record.position().map_or(0, csv::Position::line);
                builder.tally.damage("malformed", || format!("line {line} is left out: {fault}"));
            }
        }
    }
}

/// As the first rows show it. Failing that, a file that is separated by commas has decimal points.
fn decimal_mark(head: &[u8], header: &Header, layout: &Layout) -> Option<char> {
    let whole_lines = &head[header.offset..memchr::memrchr2(b'\n', b'\r', head).unwrap_or(0).max(header.offset)];
    let (rows, columns) = (dialect(header.delimiter).from_reader(whole_lines).into_byte_records(), layout.numeric());
    let shown = rows.flatten().find_map(|row| {
        let cells = columns.iter().filter_map(|column| str::from_utf8(row.get(column.index)?.trim_ascii()).ok());
        cells.filter(|cell| numbers::parse(cell.as_bytes(), 0, None).is_ok()).find_map(numbers::decimal_mark)
    });
    shown.or((header.delimiter == b',').then_some('.'))
}

struct Row<'a> {
    record: &'a ByteRecord,
    header: &'a Header,
    decimal_mark: Option<char>,
}

impl Row<'_> {
    /// Spreadsheets leave out a row's last cells if they are empty, or add empty ones.
    fn check_width(&self, is_unterminated: bool) -> Result<(), String> {
        let (cells, width) = (self.record.len(), self.header.titles.len());
        if (cells < width && is_unterminated) || (width..cells).any(|index| !self.cell(index).is_empty()) {
            return Err(format!("it has {cells} cells, and the header {width}"));
        }
        Ok(())
    }

    /// Whether it is blank, or the header again, where tables were joined.
    fn is_filler(&self) -> bool {
        let repeats = |(cell, title): (&[u8], &[u8])| cell.ends_with(title);
        self.record.iter().all(|cell| cell.trim_ascii().is_empty())
            || self.record.len() == self.header.titles.len() && self.record.iter().zip(&self.header.titles).all(repeats)
    }

    fn cell(&self, index: usize) -> &[u8] {
        self.record.get(index).unwrap_or_default().trim_ascii()
    }

    fn fault(&self, index: usize, fault: &str) -> String {
        let shown: String = text(self.cell(index)).chars().take(40).collect();
        format!("'{shown}' under {} {fault}", text(self.header.titles[index].trim_ascii()))
    }

    fn number(&self, Numeric { index, unit }: Numeric) -> Result<i64, String> {
        numbers::parse(self.cell(index), unit, self.decimal_mark).map_err(|fault| self.fault(index, fault))
    }

    fn add(&self, layout: &Layout, builder: &mut Builder<Option<i64>>) -> Result<(), String> {
        match *layout {
            Layout::Ranges { start, end, name, pid, tid } => {
                let (start_ns, end_ns) = (self.number(start)?, self.number(end)?);
                let (pid, tid) = (Some(self.number(pid)?), Some(self.number(tid)?));
                if end_ns < start_ns {
                    return Err(self.fault(end.index, "is before the start"));
                }
                let process = builder.process(pid, || Process { pid, origin_ns: Some(0), ..Process::default() });
                let (thread, kind) = (builder.thread(process, tid, tid), builder.kind(&text(self.cell(name)), "nvtx"));
                builder
                    .events
                    .push(Event { thread, kind, start_ns, dur_ns: end_ns - start_ns, ..Event::default() }, "{}");
            }
            Layout::Edges { time, role, name, rank, tid, args } => {
                let (start_ns, name, role_text) = (self.number(time)?, text(self.cell(name)), self.cell(role));
                let is = |word: &str| role_text.eq_ignore_ascii_case(word.as_bytes());
                let (enters, leaves) = (is("Enter"), is("Leave"));
                if !(enters || leaves || ["Instant", "Loop Enter", "Loop Leave"].into_iter().any(is)) {
                    return Err(self.fault(role, "is not Enter, Leave or Instant"));
                }
                let rank = rank.map_or(Ok(0), |column| self.number(column))?;
                let tid = tid.filter(|column| !matches!(self.cell(column.index), b"" | b"nan" | b"NaN"));
                let tid = tid.map(|column| self.number(column)).transpose()?;
                let process = builder.process(Some(rank), || ranked(rank, NAME));
                let thread = builder.thread(process, tid, tid);
                let values = || attributes::parse(&text(args.map_or(b"", |index| self.cell(index))));
                let json = if builder.columns.args { values().to_string() } else { String::new() };
                if enters || leaves {
                    let event = Event { thread, kind: builder.kind(&name, "region"), start_ns, ..Event::default() };
                    builder.edges.push(Edge::new(enters, event, json));
                    return Ok(());
                }
                if matches!(&*name, "MpiSend" | "MpiIsend") {
                    match message(&values(), thread, rank, start_ns) {
                        Some(message) => builder.out.messages.push(message),
                        None => builder.tally.warn("no_message_size", || {
                            "a send has no msg_length, and is not among the messages".into()
                        }),
                    }
                }
                if builder.columns.args {
                    let (role, name) = (InstantRole::Point, name.into());
                    builder.out.instants.push(Instant { thread, time_ns: start_ns, role, name, args: json });
                }
            }
        }
        Ok(())
    }
}

fn message(args: &Value, send_thread: u32, rank: i64, send_ns: i64) -> Option<Message> {
    let number = |key: &str| args[key].as_u64()?.try_into().ok();
    let (sender, receiver, tag) = (rank.try_into().ok(), number("receiver"), number("msg_tag"));
    let bytes = args["msg_length"].as_i64()?;
    Some(Message { send_thread, recv_thread: None, sender, receiver, comm: None, tag, bytes, send_ns, recv_ns: None })
}
