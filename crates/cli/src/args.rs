//! The command line.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use dft_analyzer::compare::Limit;
use dft_analyzer::io::{FilesBy, GroupBy};
use dft_analyzer::training::Role;
use dft_analyzer::{Filter, Options, RunChoice, units};
use dft_model::{Error, Layer};

use crate::print::Format;

/// Where did a job's time and bytes go? Reads DFTracer, Darshan, OTF2 and PyTorch traces, all processes at once.
#[derive(Parser)]
#[command(
    name = "dft-analyze",
    bin_name = "dft-analyze",
    version,
    after_help = "\
Examples:
  dft-analyze record -- python train.py
  dft-analyze summary traces/
  dft-analyze epochs traces/
  dft-analyze sql \"select name, count(*), sum(bytes) from events group by 1\" traces/
  dft-analyze merge *.pfw

Exit status: 0 done, 1 failed, 2 wrong usage, 3 a requested check failed."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub general: General,
}

#[derive(Args)]
#[command(next_help_heading = "General")]
pub struct General {
    /// How to print rows
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Format,
    /// Threads to use [default: one for each available core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Keep to this much memory, such as 8G, and spill the rest to TMPDIR [default: 3/4 of what the machine or its
    /// cgroup allows]
    #[arg(long, global = true, value_name = "SIZE", value_parser = units::parse_memory_limit)]
    pub memory_limit: Option<usize>,
    /// Have the cluster with this scheduler do the work, such as node1:50050
    #[arg(long, global = true, value_name = "URL")]
    pub cluster: Option<String>,
    /// Exit with status 3 if any input is damaged
    #[arg(long, global = true)]
    pub strict: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// The whole job on one screen, findings last
    #[command(
        after_help = "Examples:\n  dft-analyze summary traces/\n  dft-analyze summary 'run/*.pfw.gz' --format json"
    )]
    Summary(Source),
    /// Run a SQL query over the trace's tables
    #[command(after_help = "Examples:
  dft-analyze sql \"select cat, name, count(*), sum(dur_ns), sum(bytes) from events group by 1, 2\" traces/
  dft-analyze sql \"select file, args->>'flags' from events where op = 'open' and failed\" traces/
  dft-analyze sql \"select * from bandwidth('host')\" traces/ --format csv

`dft-analyze tables` lists the tables and their columns.")]
    Sql {
        /// One SQL statement
        query: String,
        #[command(flatten)]
        source: Source,
    },
    /// Run SQL interactively; the trace is read once
    #[command(after_help = "Example:\n  dft-analyze shell traces/")]
    Shell(Source),
    /// Write one time-ordered trace of the whole job
    #[command(
        after_help = "Examples:\n  dft-analyze merge *.pfw\n  dft-analyze merge traces/ --rank 0-3 -o first-node.pfw"
    )]
    Merge {
        /// The file to write; compressed if its name ends in .gz
        #[arg(short, long, default_value = "merged.pfw.gz", value_name = "OUT", value_hint = ValueHint::FilePath)]
        output: PathBuf,
        #[command(flatten)]
        source: Source,
    },
    /// Bytes, busy time, bandwidth and latency of reads and writes
    #[command(
        after_help = "Examples:\n  dft-analyze bandwidth traces/ --by rank\n  dft-analyze bandwidth traces/ --by dir --path /p/lustre1"
    )]
    Bandwidth {
        /// What each row stands for
        #[arg(long, default_value = "job", value_parser = one_of(GroupBy::ALL, GroupBy::name))]
        by: GroupBy,
        /// Count this layer in place of the job's own bytes
        #[arg(long, value_parser = one_of(Layer::ALL, Layer::name))]
        layer: Option<Layer>,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        source: Source,
    },
    /// Bandwidth, call rates and concurrency over time
    #[command(
        after_help = "Examples:\n  dft-analyze timeline traces/\n  dft-analyze timeline traces/ --from 60s --to 70s --bin 100ms --format csv"
    )]
    Timeline {
        /// The width of a bin, such as 100ms [default: chosen to fit]
        #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
        bin: Option<i64>,
        #[command(flatten)]
        source: Source,
    },
    /// Each epoch's time as compute, stall, I/O, checkpoints and communication
    #[command(after_help = "Examples:
  dft-analyze epochs traces/
  dft-analyze epochs traces/ --by rank
  dft-analyze epochs traces/ --compute 'model-*' --wait IO/load_batch")]
    Epochs {
        /// What each row stands for
        #[arg(long, default_value = "epoch", value_parser = ["epoch", "rank", "step"])]
        by: String,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        source: Source,
    },
    /// The job's repeating phase, found without marks: each repeat's time and I/O, and the outliers
    #[command(
        after_help = "Examples:\n  dft-analyze iterations traces/\n  dft-analyze iterations traces/ --each MPI_Allreduce"
    )]
    Iterations {
        /// Begin a repeat at each call or region of this name [default: find the outermost loop]
        #[arg(long, value_name = "NAME")]
        each: Option<String>,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        source: Source,
    },
    /// What limited each stretch of the job: CPU, disk, page cache, network or GPU
    #[command(after_help = "Example:\n  dft-analyze phases traces/")]
    Phases {
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        source: Source,
    },
    /// Sizes, sharing, access patterns and repeated reads, by file
    #[command(after_help = "Examples:\n  dft-analyze files traces/\n  dft-analyze files traces/ --by pattern")]
    Files {
        /// What each row stands for; a pattern is a path with # for its numbers
        #[arg(long, default_value = "file", value_parser = one_of(FilesBy::ALL, FilesBy::name))]
        by: FilesBy,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        source: Source,
    },
    /// How much of the reading a cache of each size would serve
    #[command(after_help = "Example:\n  dft-analyze reuse traces/ --path /p/lustre1/data")]
    Reuse(Source),
    /// What held the job up, with evidence and advice
    #[command(after_help = "Example:\n  dft-analyze findings traces/ --format json")]
    Findings(Source),
    /// Time by region: flat, by process, as a call tree, or by GPU
    Profile(crate::calls::ProfileArgs),
    /// Messages between ranks: the matrix, sizes, and over time
    Comm(crate::calls::CommArgs),
    /// Write the job as a Parquet store, for Perfetto, or as a flame graph
    Export(crate::calls::ExportArgs),
    /// Write one self-contained HTML page about the job
    #[command(
        after_help = "Examples:\n  dft-analyze report traces/\n  dft-analyze report traces/ --from 60s --to 70s -o slow-part.html"
    )]
    Report {
        /// The page to write
        #[arg(short, long, default_value = "report.html", value_name = "OUT", value_hint = ValueHint::FilePath)]
        output: PathBuf,
        #[command(flatten)]
        source: Source,
    },
    /// What changed between two runs, largest first
    #[command(
        after_help = "Examples:\n  dft-analyze diff before/ after/\n  dft-analyze diff before/ after/ --fail-on 'wall>10%' --fail-on 'bytes_read>1GiB'"
    )]
    Diff {
        /// The first run: a file, folder or quoted glob
        #[arg(value_hint = ValueHint::AnyPath)]
        base: PathBuf,
        /// The second run
        #[arg(value_hint = ValueHint::AnyPath)]
        new: PathBuf,
        /// Exit with status 3 if a change passes this limit, such as 'wall>10%'
        #[arg(long, value_name = "LIMIT")]
        fail_on: Vec<Limit>,
        /// Also write an HTML page that sets the runs side by side
        #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
        output: Option<PathBuf>,
        #[command(flatten)]
        top: Top,
        #[command(flatten)]
        selection: Selection,
    },
    /// A row for each run, with scaling efficiency
    #[command(after_help = "Example:\n  dft-analyze compare runs/4-nodes runs/8-nodes runs/16-nodes")]
    Compare {
        /// Each is a file, folder or quoted glob [default: the current folder]
        #[arg(value_name = "RUN", value_hint = ValueHint::AnyPath)]
        runs: Vec<PathBuf>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Trace a program and all that it starts, then print its summary
    Record(crate::record::Args),
    /// Run a cluster's scheduler, or one of its executors
    #[command(subcommand)]
    Cluster(crate::cluster::Service),
    /// Describe every table and column
    Tables,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(dft-analyze completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Parses one of an enum's names, and lists them in the help and in completions.
pub fn one_of<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Copy + FromStr<Err = Error> + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().map(|&value| name(value))).try_map(|text| text.parse())
}

#[derive(Args)]
pub struct Top {
    /// Print only the first N rows; 0 prints all [default: 40 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
}

#[derive(Args)]
pub struct Source {
    /// Files, folders (searched recursively) or quoted globs [default: the current folder]
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    regions: Regions,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
struct Filters {
    /// Keep what starts this long after the job's start, or later
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    from: Option<i64>,
    /// Keep what starts before this
    #[arg(long, alias = "until", value_name = "TIME", value_parser = units::parse_duration)]
    to: Option<i64>,
    /// Keep these ranks and their workers, such as 0,4-7
    #[arg(long, value_delimiter = ',', value_parser = Filter::parse_ranks)]
    rank: Vec<RangeInclusive<i64>>,
    /// Keep these hosts
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// Of the I/O, keep that on paths which start with this; may be repeated
    #[arg(long = "path", value_name = "PREFIX")]
    prefixes: Vec<String>,
    /// Of several runs in the inputs, the one to read, or `all` to take them as one workflow
    #[arg(long, value_name = "ID")]
    run: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Regions (a glob on the name, the category or category/name; may be repeated)")]
struct Regions {
    /// Regions that are one epoch each
    #[arg(long, value_name = "GLOB")]
    epoch_region: Vec<String>,
    /// Regions that are one step each
    #[arg(long, value_name = "GLOB")]
    step_region: Vec<String>,
    /// Regions that count as compute
    #[arg(long, value_name = "GLOB")]
    compute: Vec<String>,
    /// Regions that wait for the next batch
    #[arg(long, value_name = "GLOB", alias = "stall")]
    wait: Vec<String>,
    /// Regions that write a checkpoint
    #[arg(long, value_name = "GLOB")]
    checkpoint: Vec<String>,
    /// Regions that count as communication
    #[arg(long, value_name = "GLOB")]
    comm: Vec<String>,
    /// Regions that load one sample each
    #[arg(long, value_name = "GLOB")]
    sample: Vec<String>,
}

impl Selection {
    pub fn options(&self) -> Options {
        let (filters, regions) = (&self.filters, &self.regions);
        let patterns = [
            (Role::Epoch, &regions.epoch_region),
            (Role::Step, &regions.step_region),
            (Role::Compute, &regions.compute),
            (Role::Wait, &regions.wait),
            (Role::Checkpoint, &regions.checkpoint),
            (Role::Comm, &regions.comm),
            (Role::Sample, &regions.sample),
        ];
        Options {
            run: filters.run.as_deref().map(RunChoice::from).unwrap_or_default(),
            filter: Filter {
                from_ns: filters.from,
                to_ns: filters.to,
                ranks: filters.rank.clone(),
                hosts: filters.host.clone(),
                paths: filters.prefixes.clone(),
            },
            roles: patterns
                .iter()
                .flat_map(|&(role, globs)| globs.iter().map(move |glob| (role, glob.clone())))
                .collect(),
        }
    }
}
