//! The columns of an analysis that people see, on the page and in a terminal alike.
//!
//! Each is as for `shown_columns`, which leaves out those that a table lacks.

/// Serves epochs, ranks' epochs and steps.
pub const EPOCHS: &[&str] = &[
    "epoch",
    "step",
    "rank",
    "host",
    "wall_ns",
    "compute_ns",
    "stall_ns",
    "exposed_io_ns=exposed I/O",
    "checkpoint_ns",
    "comm_ns",
    "bytes_read=read",
    "bytes_written=written",
    "samples_per_s=samples/s",
    "workers",
    "slowest_rank",
];

pub const PHASES: &[&str] = &[
    "elapsed_ns=from",
    "dur_ns=for*",
    "limited_by",
    "io_share=in I/O",
    "cores",
    "cpu_share=host CPU",
    "disk_share=disk busy",
    "disk_bandwidth=disk",
    "network_bandwidth=network",
    "dirty_bytes=dirty",
    "gpu_share=GPU busy",
];

/// `path` is the first column; `several` says whether a row can stand for more than one file.
pub fn files(path: &str, several: bool) -> Vec<&str> {
    let mut columns = vec![
        path,
        "files",
        "size_bytes=size",
        "bytes_read=read",
        "bytes_reread=read again",
        "bytes_written=written",
        "opens",
        "io_ns=time*",
        "ranks",
        "shared_files=shared",
        "access",
    ];
    columns.retain(|column| several || !matches!(*column, "files" | "shared_files=shared"));
    columns
}
