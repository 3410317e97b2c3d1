//! Writes a whole job as one time-ordered trace.

use std::io::Write;
use std::path::Path;

use dft_model::{Columns, Error, Result};
use dft_pfw_reader::{SideLine, Writer};
use libdeflater::{CompressionLvl, Compressor};
use rayon::prelude::*;

use crate::conversion::to_pfw;
use crate::output::write_whole;
use crate::{Job, Trace};

/// Each block becomes a gzip member, so that the result is written and read in parallel.
const BLOCK_LINES: usize = 16 * 1024;
/// The header stands apart from the blocks, and is cut to about their size.
const BLOCK_BYTES: usize = 4 << 20;
const SIDE_LINE: u32 = 0;

pub struct Merged {
    pub events: usize,
    pub processes: usize,
    pub bytes: u64,
    /// What the inputs have and `.pfw` cannot hold.
    pub notes: Vec<String>,
}

/// Ties keep their order, and with it the order of each thread's calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    time: i64,
    /// One more than the chunk's index, or [`SIDE_LINE`].
    source: u32,
    row: u32,
}

/// The output is compressed if its name ends in `.gz`.
pub fn merge(trace: &Trace, output: &Path) -> Result<Merged> {
    write_whole(output, trace.inputs(), |file| {
        let job = trace.job_with(Columns::ALL)?;
        let (job, notes) = to_pfw(&job)?.map_or((job, Vec::new()), |(job, notes)| (job.into(), notes));
        let (writer, mut lines) = rayon::join(|| Writer::new(&job), || event_lines(&job));
        let side_lines = writer.side_lines();
        lines.extend(side_lines.iter().zip(0..).map(|(line, row)| Line { time: line.time_ns, source: SIDE_LINE, row }));
        lines.par_sort();

        let compress = output.extension().is_some_and(|extension| extension == "gz");
        let mut bytes = 0;
        let mut put = |blocks: Vec<Vec<u8>>| {
            bytes += blocks.iter().map(|block| block.len() as u64).sum::<u64>();
            blocks.iter().try_for_each(|block| file.write_all(block)).map_err(Error::io(output))
        };
        put(whole_lines(&writer.header()).into_par_iter().map(|text| encode(text, compress)).collect())?;
        trace.progress().begin(lines.len() as u64);
        // One batch is written while the next is made.
        let mut pending = Vec::new();
        for batch in lines.chunks(BLOCK_LINES * 4 * rayon::current_num_threads()) {
            let block =
                |text: &mut String, lines: &[Line]| encode(spell(&job, &writer, &side_lines, lines, text), compress);
            let make = || batch.par_chunks(BLOCK_LINES).map_init(String::new, block).collect();
            let (made, written) = rayon::join(make, || put(pending));
            pending = written.map(|()| made)?;
            trace.progress().advance(batch.len() as u64)?;
        }
        put(pending)?;
        trace.progress().begin(0);
        Ok(Merged { events: job.event_count(), processes: job.members().count(), bytes, notes })
    })
}

fn event_lines(job: &Job) -> Vec<Line> {
    let mut lines = Vec::with_capacity(job.event_count() + job.metadata.len() + 2 * job.processes.len());
    for (chunk, source) in job.events.iter().zip(SIDE_LINE + 1..) {
        lines.extend(chunk.start.iter().zip(0..).map(|(&time, row)| Line { time, source, row }));
    }
    lines
}

fn spell<'a>(job: &Job, writer: &Writer, side_lines: &[SideLine], lines: &[Line], text: &'a mut String) -> &'a str {
    text.clear();
    for line in lines {
        match line.source {
            SIDE_LINE => text.push_str(&side_lines[line.row as usize].text),
            source => writer.event(&job.events[source as usize - 1], line.row as usize, text),
        }
    }
    text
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

fn encode(text: &str, compress: bool) -> Vec<u8> {
    if !compress {
        return text.as_bytes().to_vec();
    }
    let mut compressor = Compressor::new(CompressionLvl::new(1).expect("a valid level"));
    let mut member = vec![0; compressor.gzip_compress_bound(text.len())];
    let len = compressor.gzip_compress(text.as_bytes(), &mut member).expect("room for the bound");
    member[..len].to_vec()
}
