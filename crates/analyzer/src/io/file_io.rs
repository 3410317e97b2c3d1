use std::sync::Arc;

use dft_model::table::Row;
use dft_model::{Layer, Result, Text, table};
use dft_sql::{BATCH_ROWS, Batches, Pieces};

use super::{FileSum, FileSums, IoCalls};
use crate::Trace;
use crate::tables::PIECE_ROWS;

table! {
    /// The I/O of one process on one file through one layer, from events, aggregates or counters.
    pub struct FileIo in "file_io" {
        /// As in `processes`; null for totals over all ranks.
        process: Option<i64>,
        /// The process's host.
        host: Option<Text>,
        /// The process's rank.
        rank: Option<i64>,
        /// The path as the program gave it; null for calls whose file is unknown.
        file: Option<Text>,
        /// As in `events`.
        layer: Layer,
        /// Calls that open the file, failed ones included.
        opens: Option<i64>,
        /// Read calls.
        reads: Option<i64>,
        /// Write calls.
        writes: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// The summed time of the reads.
        read_ns: Option<i64>,
        /// The summed time of the writes.
        write_ns: Option<i64>,
        /// The summed time of all other calls.
        meta_ns: Option<i64>,
    }
}

/// Some columns, in order of process, file and layer.
pub(crate) fn pieces(trace: &Trace, columns: Vec<usize>) -> Result<Pieces> {
    let job = trace.job()?;
    let place = |calls: &IoCalls| Some((job.process_of(calls.thread) as u32, calls.layer as u32));
    let sums = FileSums::of(&job, job.processes.len(), place);
    let runs = sums.runs(PIECE_ROWS);
    let row = move |index: usize, &FileSum { file, part, io: totals }: &FileSum| {
        let process = &job.processes[index];
        FileIo {
            process: (!process.shared).then_some(index as i64),
            host: process.host.clone(),
            rank: process.rank.as_ref().map(|&(rank, _)| rank),
            file: file.map(|file| job.files.get(file).into()),
            layer: Layer::ALL[part as usize],
            opens: totals.opens.get(),
            reads: totals.read.calls.get(),
            writes: totals.write.calls.get(),
            bytes_read: totals.read.bytes.get(),
            bytes_written: totals.write.bytes.get(),
            read_ns: totals.read.ns.get(),
            write_ns: totals.write.ns.get(),
            meta_ns: totals.meta.ns.get(),
        }
    };
    let (count, shared) = (runs.len(), Arc::new((row, columns)));
    let open = move |index: usize| {
        let (shared, groups) = (Arc::clone(&shared), sums.read(&runs[index]).into_iter());
        let mut sums = groups.flat_map(|(process, sums)| sums.into_iter().map(move |sum| (process, sum)));
        let batches = std::iter::from_fn(move || {
            let (row, columns) = &*shared;
            let rows: Vec<FileIo> = sums.by_ref().take(BATCH_ROWS).map(|(process, sum)| row(process, &sum)).collect();
            (!rows.is_empty()).then(|| Ok(FileIo::batch(&rows).project(columns).expect("columns of the table")))
        });
        Ok(Box::new(batches) as Batches)
    };
    Ok(Pieces { count, open: Arc::new(open) })
}
