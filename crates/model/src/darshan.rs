//! What a Darshan log says about itself.

use serde::{Deserialize, Serialize};

use crate::{Text, table, wire};

table! {
    /// One Darshan log.
    pub struct DarshanLog in "darshan_logs" {
        /// The log file.
        source: Text,
        /// The scheduler's job id, or without a scheduler a pid.
        jobid: i64,
        /// The user's id.
        uid: i64,
        /// The number of processes that the log covers.
        nprocs: i64,
        /// When the first process began; whole seconds before log version 3.41.
        start_ns: i64,
        /// When the last process ended; null if the job did not finish.
        end_ns: Option<i64>,
        /// Darshan's run time: end minus start, and a second more where these are whole seconds.
        run_ns: Option<i64>,
        /// The command line, which Darshan may have cut short.
        command: Text,
        /// The version of the file format.
        log_version: Text,
        /// The release of Darshan that wrote the log.
        lib_version: Option<Text>,
        /// `little` or `big`.
        byte_order: &'static str,
        /// `zlib`, `bzip2` or `none`.
        compression: &'static str,
        /// The number of distinct names.
        name_records: i64,
    }
}

table! {
    /// One module of one Darshan log, with Darshan's own performance estimate.
    pub struct DarshanModule in "darshan_modules" {
        /// The log file.
        source: Text,
        /// The module's present-day name, such as `POSIX` or `DXT_MPIIO`.
        module: Text,
        /// The version of its records.
        version: i64,
        /// Whether the module ran out of memory, so that its totals are lower bounds.
        partial: bool,
        /// What it takes in the log, as compressed there.
        stored_bytes: Option<i64>,
        /// The number of records.
        records: Option<i64>,
        /// Records that sum a file over all ranks.
        shared_records: Option<i64>,
        /// Distinct record ids.
        files: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Darshan's estimate of the slowest rank's time inside I/O calls, in seconds.
        agg_time_by_slowest: Option<f64>,
        /// Darshan's performance estimate: all bytes over that time, in MiB/s.
        agg_perf_by_slowest: Option<f64>,
    }
}

table! {
    /// One file system that a Darshan log lists.
    pub struct DarshanMount in "darshan_mounts" {
        /// The log file.
        source: Text,
        /// Where it is mounted. A file lies on the longest mount that is a prefix of its path.
        mount: Text,
        /// Its type, such as `lustre`.
        fs_type: Text,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DarshanFacts {
    #[serde(with = "wire::rows")]
    pub logs: Vec<DarshanLog>,
    #[serde(with = "wire::rows")]
    pub modules: Vec<DarshanModule>,
    #[serde(with = "wire::rows")]
    pub mounts: Vec<DarshanMount>,
}
