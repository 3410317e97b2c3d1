//! Writes a whole job as one time-ordered trace.

mod order;

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use dft_model::{Column, Columns, Error, EventChunk, Result};
use dft_pfw_reader::Writer;
use libdeflater::{CompressionLvl, Compressor};
use order::TimeOrder;
use rayon::prelude::*;

use crate::Trace;
use crate::conversion::{to_pfw, with_sources};
use crate::output::write_whole;

/// Each block becomes a gzip member, so that the result is written and read in parallel.
const BLOCK_LINES: usize = 4096;
/// The header stands apart from the blocks, and is cut to about their size.
const BLOCK_BYTES: usize = 1 << 20;

pub struct Merged {
    pub events: usize,
    pub processes: usize,
    pub bytes: u64,
    /// What the inputs have and `.pfw` cannot hold.
    pub notes: Vec<String>,
}

/// The output is compressed if its name ends in `.gz`.
pub fn merge(trace: &Trace, output: &Path) -> Result<Merged> {
    write_whole(output, trace.inputs(), |file| {
        let job = trace.job_with(Columns::ALL)?;
        let converted = to_pfw(&job)?;
        let is_converted = converted.is_some();
        let (job, notes) = converted.map_or((job, Vec::new()), |(job, notes)| (job.into(), notes));
        let writer = Writer::new(&job);
        let side_lines = writer.side_lines();
        let side_times: Column<i64> = side_lines.iter().map(|line| line.time_ns).collect();
        let lists = [&side_times].into_iter().chain(job.events.iter().map(|chunk| &chunk.start));
        let (header, order) = rayon::join(|| writer.header(), || TimeOrder::new(lists.collect(), BLOCK_LINES));
        let header = if is_converted { with_sources(header, trace.inputs()) } else { header };
        let compress = output.extension().is_some_and(|extension| extension == "gz");
        let encoder = || Encoder::new(compress);
        let mut bytes = 0;
        let mut put = |blocks: Vec<Vec<u8>>| {
            bytes += blocks.iter().map(|block| block.len() as u64).sum::<u64>();
            blocks.iter().try_for_each(|block| file.write_all(block)).map_err(Error::io(output))
        };
        let part = |encoder: &mut Encoder, part| encoder.encode(|text| text.push_str(part));
        let mut pending = whole_lines(&header).into_par_iter().map_init(encoder, part).collect();
        trace.progress().begin(order.blocks() as u64);
        // A batch's events are copied together first, so that each chunk is visited once a batch and not once a block.
        let make = |batch: Range<usize>| {
            let mut rows = order.rows_in(batch.clone());
            let side = if rows.first().is_some_and(|&(list, _)| list == 0) { rows.remove(0).1 } else { &[] };
            let side_times = side_times.take(side);
            let copies = rows.par_iter().inspect(|_| dft_memory::scattered());
            let chunks: Vec<EventChunk> = copies.map(|&(list, rows)| job.events[list - 1].take(rows)).collect();
            let lists: Vec<_> =
                [&side_times].into_iter().chain(chunks.iter().map(|it| &it.start)).map(Column::all).collect();
            let block = |encoder: &mut Encoder, index| {
                encoder.encode(|text| {
                    for line in order.block(index, &lists) {
                        match (line.list as usize).checked_sub(1) {
                            None => text.push_str(&side_lines[side[line.row as usize] as usize].text),
                            Some(chunk) => writer.event(&chunks[chunk], line.row as usize, text),
                        }
                    }
                })
            };
            batch.into_par_iter().map_init(encoder, block).collect()
        };
        // One batch is written while the next is made. Many chunks may all be in use at once, and need a larger one.
        let batch_blocks = (32 * rayon::current_num_threads()).max(job.events.len() / 32);
        for first in (0..order.blocks()).step_by(batch_blocks) {
            let batch = first..order.blocks().min(first + batch_blocks);
            let (made, written) = rayon::join(|| make(batch.clone()), || put(pending));
            pending = written.map(|()| made)?;
            trace.progress().advance(batch.len() as u64)?;
        }
        put(pending)?;
        trace.progress().begin(0);
        Ok(Merged { events: job.event_count(), processes: job.members().count(), bytes, notes })
    })
}

/// Cuts text at line ends into parts of about [`BLOCK_BYTES`]; there is always at least one.
fn whole_lines(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while let Some(newline) = text.bytes().skip(BLOCK_BYTES).position(|byte| byte == b'\n') {
        let part;
        (part, text) = text.split_at(BLOCK_BYTES + newline + 1);
        parts.push(part);
    }
    parts.push(text);
    parts
}

/// Turns one block's text into the bytes for the file, reusing its memory.
struct Encoder {
    compressor: Option<Compressor>,
    text: String,
    member: Vec<u8>,
}

impl Encoder {
    fn new(compress: bool) -> Self {
        let compressor = compress.then(|| Compressor::new(CompressionLvl::new(1).expect("a valid level")));
        Self { compressor, text: String::with_capacity(BLOCK_BYTES), member: Vec::new() }
    }

    fn encode(&mut self, write: impl FnOnce(&mut String)) -> Vec<u8> {
        self.text.clear();
        write(&mut self.text);
        let Some(compressor) = &mut self.compressor else { return self.text.as_bytes().to_vec() };
        self.member.resize(compressor.gzip_compress_bound(self.text.len()).max(self.member.len()), 0);
        let len = compressor.gzip_compress(self.text.as_bytes(), &mut self.member).expect("room for the bound");
        self.member[..len].to_vec()
    }
}
