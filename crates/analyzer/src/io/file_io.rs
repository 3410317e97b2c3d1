use dft_model::{Layer, Text, table};

use super::totals_by;
use crate::Answer;
use crate::job::Job;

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

pub fn file_io(job: &Job) -> Answer {
    let totals = totals_by(job, |calls, _| Some((job.process_of(calls.thread) as u32, calls.file, calls.layer)));
    let row = |&((index, file, layer), ref totals): &((u32, Option<u32>, Layer), super::IoTotals)| {
        let process = &job.processes[index as usize];
        FileIo {
            process: (!process.shared).then_some(index.into()),
            host: process.host.clone(),
            rank: process.rank.as_ref().map(|&(rank, _)| rank),
            file: file.map(|file| job.files.get(file).into()),
            layer,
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
    Answer::of_each(&totals, row)
}
