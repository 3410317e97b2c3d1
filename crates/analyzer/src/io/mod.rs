//! What the job read and wrote: totals, bandwidth, timelines, files and reuse.

mod access;
mod bandwidth;
mod breakdown;
mod counted;
mod file_groups;
mod file_io;
mod file_sums;
mod files;
mod grids;
mod heatmaps;
mod latency;
mod layers;
mod reuse;
mod timeline;
mod totals;

pub use access::{AccessStats, access_stats};
pub use bandwidth::{Bandwidth, GroupBy, bandwidth, bandwidth_rows};
pub use breakdown::{Breakdown, KindTotals, RequestSize, SIZE_LIMITS};
pub use counted::{counted_request_sizes, is_all_counted, job_counters};
pub use file_groups::{FileGroups, FilesBy};
pub use file_io::FileIo;
pub(crate) use file_io::pieces as file_io_pieces;
pub(crate) use file_sums::{FileSum, FileSums};
pub use files::{FileGroup, FileTotals, files};
pub use grids::{ByteGrid, HeatCell, OffsetCell, OffsetMap, RankHeatmap, offsets};
pub use heatmaps::Heatmaps;
pub use latency::{LATENCY_LIMITS, Latency, latencies};
pub use layers::{CommonSize, LayerIo, common_sizes, layer_io, layer_request_sizes};
pub use reuse::{CachePoint, reuse};
pub use timeline::{TimeBin, choose_bins, timeline};
pub use totals::{IoCalls, IoTotals, Sum, Tally, for_each_untimed, job_ops, job_totals, totals_by};
