//! What only some formats record beside calls.

use serde::{Deserialize, Serialize};

use crate::table::RecordBatch;
use crate::{Layer, Text, wire};

/// Something that happened at one moment. Read only with [`Columns::args`](crate::Columns::args).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instant {
    pub thread: u32,
    pub time_ns: i64,
    pub role: InstantRole,
    /// The kind of record, such as `MpiSend`, or the region's name.
    pub name: Text,
    /// A JSON object.
    pub args: String,
}

crate::named_enum! {
    pub enum InstantRole {
        Point = "instant",
        /// A region began and never ended, so it is not an event.
        UnmatchedEnter = "enter",
        UnmatchedLeave = "leave",
    }
}

/// Marks a thread as a queue of work on a GPU. Where known, a launch and its work share their event `id`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuStream {
    pub thread: u32,
    pub device: Option<i64>,
}

/// The bytes that one process moved through one layer, in equal bins of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heatmap {
    pub thread: u32,
    pub layer: Layer,
    pub start_ns: i64,
    pub bin_ns: i64,
    /// Both have one entry a bin.
    pub read: Vec<i64>,
    pub written: Vec<i64>,
}

/// The largest request, in bytes, that each bin of [`Transfers::sizes`] counts.
pub const SIZE_BINS: [i64; 10] =
    [100, 1 << 10, 10 << 10, 100 << 10, 1 << 20, 4 << 20, 10 << 20, 100 << 20, 1 << 30, i64::MAX];

/// How a file was accessed, where the input gives counters in place of calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessCounters {
    /// The totals that these belong to, with the thread, file and layer.
    pub totals: crate::FileCounters,
    pub read: Transfers,
    pub write: Transfers,
    pub seeks: Option<i64>,
    pub stats: Option<i64>,
    pub syncs: Option<i64>,
    /// Requests that did not begin on a block boundary of the file.
    pub misaligned: Option<i64>,
    /// Requests whose buffer was not aligned.
    pub misaligned_in_memory: Option<i64>,
    /// For totals over all ranks: the rank that spent the least time on the file, and the most.
    pub extremes: Option<[RankShare; 2]>,
}

/// The reads, or the writes, of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfers {
    /// Requests by size; see [`SIZE_BINS`].
    pub sizes: Option<[i64; 10]>,
    /// Requests that began past the last byte of the one before; includes `consecutive`.
    pub sequential: Option<i64>,
    /// Requests that began just where the one before ended.
    pub consecutive: Option<i64>,
    pub collective: Option<i64>,
    pub nonblocking: Option<i64>,
    /// One past the highest offset touched.
    pub extent: Option<i64>,
    /// From the start of the first request to the end of the last.
    pub span_ns: Option<(i64, i64)>,
    pub slowest_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankShare {
    pub rank: i64,
    pub bytes: i64,
    pub time_ns: i64,
}

/// Rows of a table that is particular to one format. Read only with [`Columns::args`](crate::Columns::args).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawRecords {
    #[serde(with = "wire::label")]
    pub table: wire::Label,
    /// The thread and the file of each row.
    pub owners: Vec<(u32, Option<u32>)>,
    #[serde(with = "wire::batch")]
    pub batch: RecordBatch,
}
