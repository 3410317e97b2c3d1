//! Two tables of text: Nsight Systems' NVTX report with a row for each range, and Pipit's with a row for each edge.

use std::path::{Path, PathBuf};

use csv::{ByteRecord, ReaderBuilder, Trim};
use dft_model::{Candidate, Error, Event, Format, Instant, InstantRole, Message, Process, Recording, Request, Result};
use serde_json::Value;

use crate::builder::{Builder, ranked};
use crate::cursor::text;
use crate::decimal::nanoseconds;
use crate::inputs::{join, open, read_each};
use crate::nesting::Edge;

const NAME: &str = "csv";

pub struct Csv;

/// The positions of the columns.
enum Layout {
    Ranges { start: usize, end: usize, name: usize, pid: usize, tid: usize },
    Edges { time: usize, unit: i32, role: usize, name: usize, optional: [Option<usize>; 3] },
}

fn dialect(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).flexible(true).trim(Trim::Headers);
    builder
}

/// The delimiter under which the header has the columns of either table; spreadsheets differ in theirs.
fn layout(head: &[u8]) -> Option<(u8, Layout, usize)> {
    // Every file of a folder comes by here, and making a parser is slow.
    ["Start (ns)", "Event Type"].iter().find(|column| memchr::memmem::find(head, column.as_bytes()).is_some())?;
    [b',', b';', b'\t'].into_iter().find_map(|delimiter| {
        let mut reader = dialect(delimiter).from_reader(head);
        let header = reader.byte_headers().ok()?;
        let find = |name: &str| header.iter().position(|column| column == name.as_bytes());
        let name = find("Name")?;
        let layout = match find("Event Type") {
            Some(role) => {
                let (time, unit) = find("Timestamp (ns)").zip(Some(0)).or(find("Timestamp (s)").zip(Some(9)))?;
                Layout::Edges { time, unit, role, name, optional: ["Process", "Thread", "Attributes"].map(find) }
            }
            None => Layout::Ranges {
                start: find("Start (ns)")?,
                end: find("End (ns)")?,
                name,
                pid: find("PID")?,
                tid: find("TID")?,
            },
        };
        Some((delimiter, layout, header.len()))
    })
}

impl Format for Csv {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        layout(candidate.head).is_some()
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_each(paths, request, |path| read_table(path, request)).map(|(tables, problems)| join(tables, problems))
    }
}

fn read_table(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let mut head = Vec::new();
    std::io::copy(&mut std::io::Read::take(open(path)?, 4096), &mut head).map_err(Error::io(path))?;
    let (delimiter, layout, width) =
        layout(&head).ok_or_else(|| Error::input(path, "line 1 lacks the needed columns"))?;
    let mut reader = dialect(delimiter).from_reader(open(path)?);
    let (mut builder, mut record) = (Builder::new(path, NAME, request.columns), ByteRecord::new());
    loop {
        match reader.read_byte_record(&mut record) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => {
                builder.tally.damage("truncated", || format!("line {}: {error}", reader.position().line()));
                break;
            }
        }
        let line = record.position().map_or(0, |position| position.line());
        if line % 4096 == 0 {
            request.progress.advance(0)?;
        }
        let row = Row { record: &record, decimal_comma: delimiter == b';' };
        let is_blank = record.iter().all(|cell| cell.trim_ascii().is_empty());
        if !is_blank && (record.len() != width || row.add(&layout, &mut builder).is_none()) {
            builder
                .tally
                .damage("malformed", || format!("line {line} lacks a value, or has a rounded or unreadable one"));
        }
    }
    Ok(builder.finish())
}

struct Row<'a> {
    record: &'a ByteRecord,
    decimal_comma: bool,
}

impl Row<'_> {
    fn cell(&self, column: usize) -> &[u8] {
        self.record[column].trim_ascii()
    }

    fn number(&self, column: usize, unit: i32) -> Option<i64> {
        let cell = std::str::from_utf8(self.cell(column)).ok()?;
        match cell.parse() {
            Ok(whole @ 0..0x4000_0000_0000_0000) if unit == 0 => Some(whole),
            // A spreadsheet writes long numbers as 1.98794E+12, and their digits are then lost.
            _ if cell.contains("E+") => None,
            _ if self.decimal_comma => nanoseconds(cell.replace(',', ".").as_bytes(), unit),
            _ => nanoseconds(cell.as_bytes(), unit),
        }
    }

    fn add(&self, layout: &Layout, builder: &mut Builder<Option<i64>>) -> Option<()> {
        match *layout {
            Layout::Ranges { start, end, name, pid, tid } => {
                let [start_ns, end_ns, pid, tid] = [start, end, pid, tid].map(|column| self.number(column, 0));
                let (start_ns, dur_ns) = (start_ns?, Some(end_ns? - start_ns?).filter(|&dur| dur >= 0)?);
                let (pid, tid) = (Some(pid?), Some(tid?));
                let process = builder.process(pid, || Process { pid, origin_ns: Some(0), ..Process::default() });
                let (thread, kind) = (builder.thread(process, tid, tid), builder.kind(&text(self.cell(name)), "nvtx"));
                builder.events.push(Event { thread, kind, start_ns, dur_ns, ..Event::default() }, "{}");
            }
            Layout::Edges { time, unit, role, name, optional: [rank, tid, attributes] } => {
                let (start_ns, name) = (self.number(time, unit)?, text(self.cell(name)));
                let rank = rank.map_or(Some(0), |column| self.number(column, 0))?;
                let tid = tid.and_then(|column| self.number(column, 0));
                let process = builder.process(Some(rank), || ranked(rank, NAME));
                let thread = builder.thread(process, tid, tid);
                let wanted = builder.columns.args || name.starts_with("Mpi");
                let args = attributes.filter(|_| wanted).and_then(|column| dictionary(self.cell(column)));
                let json = || args.as_ref().map_or_else(|| "{}".into(), Value::to_string);
                match self.cell(role) {
                    role @ (b"Enter" | b"Leave") => {
                        let event = Event { thread, kind: builder.kind(&name, "region"), start_ns, ..Event::default() };
                        let args = if builder.columns.args { json() } else { String::new() };
                        builder.edges.push(Edge::new(role == b"Enter", event, args));
                    }
                    b"Instant" | b"Loop Enter" | b"Loop Leave" => {
                        if let ("MpiSend" | "MpiIsend", Some(args)) = (&*name, &args) {
                            builder.out.messages.extend(message(args, thread, rank, start_ns));
                        }
                        if builder.columns.args {
                            let (role, name, args) = (InstantRole::Point, name.into(), json());
                            builder.out.instants.push(Instant { thread, time_ns: start_ns, role, name, args });
                        }
                    }
                    _ => return None,
                }
            }
        }
        Some(())
    }
}

/// A JSON object, or a Python dictionary of plain values.
fn dictionary(cell: &[u8]) -> Option<Value> {
    let as_json = || text(cell).replace('\'', "\"").replace(": None", ": null").parse().ok();
    serde_json::from_slice(cell).ok().or_else(as_json).filter(Value::is_object)
}

fn message(args: &Value, send_thread: u32, rank: i64, send_ns: i64) -> Option<Message> {
    let number = |key: &str| args[key].as_u64()?.try_into().ok();
    let (sender, receiver, tag) = (rank.try_into().ok(), number("receiver"), number("msg_tag"));
    let bytes = args["msg_length"].as_i64()?;
    Some(Message { send_thread, recv_thread: None, sender, receiver, comm: None, tag, bytes, send_ns, recv_ns: None })
}
