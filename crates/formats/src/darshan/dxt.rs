//! DXT segments, which are single reads and writes, and heatmaps, which sum them over time.

use std::collections::BTreeMap;

use dft_model::{
    CHUNK_ROWS, Columns, DarshanModule, Event, EventChunk, FileCounters, Heatmap, Kind, Layer, Map, Op, Set, Severity,
};
use rayon::prelude::*;

use super::layout::nanoseconds;
use super::log::LogReader;
use super::streams::Streams;
use crate::cursor::{Cursor, padded_text};

/// Segments are decoded in batches of about this size, while the next batch is inflated.
const BATCH_BYTES: usize = 4 << 20;

/// The reads, or the writes, of one rank on one file.
struct Run<'a> {
    file: u32,
    op: Op,
    segments: Cursor<'a>,
}

/// What all segments of a module have in common.
struct Segments<'a> {
    size: usize,
    has_offsets: bool,
    start_ns: i64,
    read_kind: u32,
    write_kind: u32,
    threads: &'a Map<(i64, Option<i64>), u32>,
    columns: Columns,
}

#[derive(Clone, Copy)]
struct Segment {
    start_ns: i64,
    dur_ns: i64,
    offset: i64,
    length: i64,
    thread: u32,
    run: u32,
}

/// The size of a segment in the versions that are known.
pub fn segment_bytes(module: &str, version: u32) -> Option<usize> {
    match (module, version) {
        ("DXT_POSIX", 1) | ("DXT_MPIIO", 1 | 2) => Some(32),
        ("DXT_POSIX", 2) | ("DXT_MPIIO", 3) => Some(40),
        _ => None,
    }
}

fn pthread_of(mut segment: Cursor) -> Option<i64> {
    segment.take(32)?;
    segment.i64()
}

fn split(mut segments: Cursor, size: usize) -> impl Iterator<Item = Cursor> {
    std::iter::from_fn(move || segments.take(size))
}

impl LogReader<'_> {
    pub fn read_dxt(&mut self, size: usize, big_endian: bool, streams: &mut Streams, summary: &mut DarshanModule) {
        let (mut ids, mut content) = (Vec::new(), streams.next(BATCH_BYTES));
        loop {
            let is_last = streams.is_done();
            let mut rest = Cursor::new(&content, big_endian);
            let decode = || {
                let ranks = self.index_records(size, &mut rest, is_last, &mut ids);
                self.add_segments(size, &ranks, summary);
            };
            let (mut next, ()) = rayon::join(|| streams.next(BATCH_BYTES), decode);
            if is_last {
                if !rest.is_empty() {
                    self.bad_record(summary, ids.len());
                }
                break;
            }
            // A record can go on in the next stream.
            content.drain(..content.len() - rest.rest.len());
            if content.is_empty() { content = next } else { content.append(&mut next) }
        }
        (summary.records, summary.files) = (Some(ids.len() as i64), Some(ids.iter().collect::<Set<_>>().len() as i64));
    }

    /// Takes whole records from `content`, adds their ids to `ids`, and returns their runs by rank.
    fn index_records<'a>(
        &mut self,
        size: usize,
        content: &mut Cursor<'a>,
        is_last: bool,
        ids: &mut Vec<u64>,
    ) -> BTreeMap<i64, Vec<Run<'a>>> {
        // Unless the file is cut off, a count that exceeds the rest is wrong, and what follows need not be segments.
        let may_end_early = is_last && self.module_is_cut_off;
        let record = |content: &mut Cursor<'a>| {
            let (id, rank, _shared, host) = (content.u64()?, content.i64()?, content.i64()?, content.take(64)?);
            let [writes, reads] = [content.i64()?, content.i64()?].map(|count| {
                content
                    .take_items(count, size)
                    .or_else(|| (may_end_early && count > 0).then(|| std::mem::take(content)))
            });
            Some((id, rank, padded_text(host.rest), [(Op::Write, writes?), (Op::Read, reads?)]))
        };
        let (mut ranks, mut ahead) = (BTreeMap::<i64, Vec<Run>>::new(), *content);
        while let Some((id, rank, host, runs)) = record(&mut ahead) {
            *content = ahead;
            let (thread, file) = (self.thread(rank, None), self.file(id));
            let process = self.out.process_of(thread);
            if rank >= 0 && !host.is_empty() {
                self.out.processes[process].host.get_or_insert_with(|| host.into());
            }
            for (op, segments) in runs {
                for pthread in split(segments, size).map_while(pthread_of) {
                    self.thread(rank, Some(pthread));
                }
                ranks.entry(rank.max(-1)).or_default().push(Run { file, op, segments });
            }
            ids.push(id);
        }
        ranks
    }

    fn add_segments(&mut self, size: usize, ranks: &BTreeMap<i64, Vec<Run>>, summary: &mut DarshanModule) {
        let is_posix = &*summary.module == "DXT_POSIX";
        let (layer, cat, counted_by) =
            if is_posix { (Layer::Posix, "POSIX", "POSIX") } else { (Layer::Mpiio, "MPIIO", "MPI-IO") };
        let mut kind =
            |op: Op| self.out.kinds.intern(&Kind { name: op.name().into(), cat: cat.into(), io: Some((layer, op)) });
        let common = Segments {
            size,
            has_offsets: is_posix || summary.version > 1,
            start_ns: self.job.start_ns,
            read_kind: kind(Op::Read),
            write_kind: kind(Op::Write),
            threads: &self.threads,
            columns: self.columns,
        };
        let decoded: Vec<_> = ranks.par_iter().map(|(&rank, runs)| common.decode(rank, runs, layer)).collect();
        for (chunks, totals, untimed) in decoded {
            self.out.events.extend(chunks);
            self.tally.add("bad_segment", Severity::Damage, untimed, || {
                format!("{} segments with impossible times are left out", summary.module)
            });
            for total in &totals {
                let add = |sum: Option<i64>, bytes: Option<i64>| sum.unwrap_or(0).checked_add(bytes.unwrap_or(0));
                summary.bytes_read = add(summary.bytes_read, total.bytes_read);
                summary.bytes_written = add(summary.bytes_written, total.bytes_written);
            }
            if !self.has_module(counted_by) {
                self.out.counters.extend(totals);
            }
        }
    }

    pub fn read_heatmaps(&mut self, mut content: Cursor, summary: &mut DarshanModule) {
        let mut records = 0;
        while !content.is_empty() {
            let record = (|| {
                let (id, rank, width, bins) = (content.u64()?, content.i64()?, content.f64()?, content.i64()?);
                content.take(16)?;
                let bin_ns = nanoseconds(width).filter(|&ns| ns > 0 && ns.saturating_mul(bins) < 1 << 60)?;
                Some((id, rank, bin_ns, content.take_items(bins, 8)?, content.take_items(bins, 8)?))
            })();
            let Some((id, rank, bin_ns, written, read)) = record else {
                self.bad_record(summary, records);
                break;
            };
            records += 1;
            let name = self.names.get(&id).map_or("an unnamed heatmap", String::as_str);
            let Ok(layer) = name.trim_start_matches("heatmap:").to_lowercase().parse::<Layer>() else {
                self.tally.warn("unknown_heatmap", || format!("{name} is of no known layer, and is left out"));
                continue;
            };
            let [read, written] = [read, written].map(|bins| bins.i64s().map(|bytes| bytes.max(0)).collect());
            let thread = self.thread(rank, None);
            self.out.heatmaps.push(Heatmap { thread, layer, start_ns: self.job.start_ns, bin_ns, read, written });
        }
        summary.records = Some(records as i64);
    }
}

impl Segments<'_> {
    /// One rank's events in order of time, the totals of each run, and the number of segments without a time.
    fn decode(&self, rank: i64, runs: &[Run], layer: Layer) -> (Vec<EventChunk>, Vec<FileCounters>, usize) {
        let count = runs.iter().map(|run| run.segments.rest.len() / self.size).sum();
        let mut segments: Vec<Segment> = Vec::with_capacity(count);
        let mut totals = Vec::with_capacity(runs.len());
        let main_thread = self.threads[&(rank, None)];
        for (index, run) in runs.iter().enumerate() {
            let first = segments.len();
            segments.extend(split(run.segments, self.size).filter_map(|mut segment| {
                let thread = pthread_of(segment).map_or(main_thread, |pthread| self.threads[&(rank, Some(pthread))]);
                let (offset, length) = (segment.i64()?, segment.i64()?);
                // A call can begin just before its process's clock does.
                let signed = |seconds: f64| Some(nanoseconds(seconds.abs())? * seconds.signum() as i64);
                let (start, end) = (signed(segment.f64()?)?, signed(segment.f64()?)?);
                let (start_ns, dur_ns) = (self.start_ns + start, (end - start).max(0));
                Some(Segment { start_ns, dur_ns, offset, length, thread, run: index as u32 })
            }));
            totals.push(run_totals(run, &segments[first..], main_thread, layer));
        }
        segments.sort_by_key(|segment| segment.start_ns);
        let chunks = segments.par_chunks(CHUNK_ROWS).map(|segments| self.chunk(segments, runs)).collect();
        (chunks, totals, count - segments.len())
    }

    fn chunk(&self, segments: &[Segment], runs: &[Run]) -> EventChunk {
        let mut chunk = EventChunk::with_capacity(segments.len(), self.columns);
        for segment in segments {
            let run = &runs[segment.run as usize];
            let event = Event {
                thread: segment.thread,
                kind: if run.op == Op::Read { self.read_kind } else { self.write_kind },
                start_ns: segment.start_ns,
                dur_ns: segment.dur_ns,
                bytes: (segment.length >= 0).then_some(segment.length),
                failed: Some(false),
                file: Some(run.file),
                offset: (self.has_offsets && segment.offset >= 0).then_some(segment.offset),
                ..Event::default()
            };
            chunk.push(event, self.columns);
            if self.columns.args {
                chunk.args.push("{}");
            }
        }
        chunk
    }
}

fn run_totals(run: &Run, segments: &[Segment], thread: u32, layer: Layer) -> FileCounters {
    let sum = |value: fn(&Segment) -> i64| segments.iter().map(value).fold(0, i64::saturating_add);
    let figures = [segments.len() as i64, sum(|segment| segment.length.max(0)), sum(|segment| segment.dur_ns)];
    let of = |op| if run.op == op { figures.map(Some) } else { [Some(0); 3] };
    let ([reads, bytes_read, read_ns], [writes, bytes_written, write_ns]) = (of(Op::Read), of(Op::Write));
    let (file, opens, others, meta_ns) = (Some(run.file), None, None, None);
    FileCounters {
        thread,
        file,
        layer,
        opens,
        reads,
        writes,
        others,
        bytes_read,
        bytes_written,
        read_ns,
        write_ns,
        meta_ns,
    }
}
