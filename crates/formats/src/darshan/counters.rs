//! Modules with fixed-size records: totals per file, access counters and Darshan's performance estimate.

use dft_model::{AccessCounters, DarshanModule, FileCounters, Layer, Map, RankShare, Set, Severity, Transfers};

use super::layout::{Field, Layout, Record};
use super::log::LogReader;
use super::raw;
use crate::cursor::Cursor;

const OPENS: &[&str] = &["opens", "indep_opens", "coll_opens", "creates", "obj_opens", "array_opens", "kv_opens"];
#[rustfmt::skip]
const OTHER_CALLS: &[&str] = &[
    "seeks", "fseeks", "stats", "mmaps", "fsyncs", "fdsyncs", "rename_sources", "flushes", "syncs", "views", "redefs",
    "indep_waits", "coll_waits", "lookups", "get_sizes", "punches", "removes", "obj_punches", "obj_dkey_punches",
    "obj_akey_punches", "obj_dkey_lists", "obj_akey_lists", "obj_recx_lists", "array_get_sizes", "array_set_sizes",
    "array_stats", "array_punches", "array_destroys", "kv_removes", "kv_lists", "kv_destroys",
];
const SIZE_BINS: [&str; 10] =
    ["0_100", "100_1k", "1k_10k", "10k_100k", "100k_1m", "1m_4m", "4m_10m", "10m_100m", "100m_1g", "1g_plus"];

/// The counters of reads, or of writes.
struct Direction {
    calls: Field,
    bytes: Field,
    time: Field,
    sizes: [Field; 10],
    sequential: Field,
    consecutive: Field,
    collective: Field,
    nonblocking: Field,
    max_byte: Field,
    first: Field,
    last: Field,
    slowest: Field,
}

impl Direction {
    fn new(layout: &Layout, verb: &str, participle: &str, daos_calls: &str) -> Self {
        let field = |pattern: &str| {
            let names = pattern.replace('*', verb).replace('%', participle);
            layout.field(&names.split(' ').collect::<Vec<_>>())
        };
        // DFS counts its non-blocking calls among the others too.
        let nonblocking = if layout.module == "DFS" { "" } else { "nb_*s" };
        Self {
            calls: field(&format!("*s f*s *xs indep_*s coll_*s split_*s array_*s {nonblocking} {daos_calls}")),
            bytes: field("bytes_%"),
            time: field("f_*_time"),
            sizes: SIZE_BINS.map(|bin| field(&format!("size_*_{bin} size_*_agg_{bin}"))),
            sequential: field("seq_*s"),
            consecutive: field("consec_*s"),
            collective: field("coll_*s split_*s"),
            nonblocking: field("nb_*s"),
            max_byte: field("max_byte_%"),
            first: field("f_*_start_timestamp"),
            last: field("f_*_end_timestamp"),
            slowest: field("f_max_*_time"),
        }
    }

    fn transfers(&self, record: Record, start_ns: i64) -> Transfers {
        let happened = record.count(&self.calls) > Some(0);
        let stamp = |field| record.nanoseconds(field).filter(|_| happened).map(|stamp| start_ns + stamp);
        let sizes = self.sizes.each_ref().map(|bin| record.count(bin));
        Transfers {
            sizes: sizes.iter().all(Option::is_some).then(|| sizes.map(Option::unwrap_or_default)),
            sequential: record.count(&self.sequential),
            consecutive: record.count(&self.consecutive),
            collective: record.count(&self.collective),
            nonblocking: record.count(&self.nonblocking),
            extent: record
                .count(&self.max_byte)
                .filter(|_| record.count(&self.bytes) > Some(0))
                .map(|last| last.saturating_add(1)),
            span_ns: stamp(&self.first).zip(stamp(&self.last)).filter(|(first, last)| first <= last),
            slowest_ns: record.nanoseconds(&self.slowest).filter(|_| happened),
        }
    }
}

/// The counters that analyses use, whatever a module calls them.
struct Fields {
    read: Direction,
    write: Direction,
    opens: Field,
    others: Field,
    meta_time: Field,
    stream_opens: Field,
    seeks: Field,
    stats: Field,
    syncs: Field,
    misaligned: Field,
    misaligned_in_memory: Field,
    /// The rank, bytes and time of the fastest rank, and of the slowest.
    extremes: [[Field; 3]; 2],
}

impl Fields {
    fn new(layout: &Layout) -> Self {
        let extreme = |which| {
            [format!("{which}_rank"), format!("{which}_rank_bytes"), format!("f_{which}_rank_time")]
                .map(|name| layout.field(&[&name]))
        };
        // Opening a dataset or a variable does not open a file.
        let is_part = is_part_of_file(layout);
        Self {
            read: Direction::new(layout, "read", "read", "obj_fetches kv_gets"),
            write: Direction::new(layout, "write", "written", "obj_updates kv_puts"),
            opens: layout.field(if is_part { &[] } else { OPENS }),
            others: layout.field(&[OTHER_CALLS, if is_part { OPENS } else { &[] }].concat()),
            meta_time: layout.field(&["f_meta_time"]),
            stream_opens: layout.field(&["fopens"]),
            seeks: layout.field(&["seeks", "fseeks"]),
            stats: layout.field(&["stats", "array_stats"]),
            syncs: layout.field(&["fsyncs", "fdsyncs", "syncs", "flushes"]),
            misaligned: layout.field(&["file_not_aligned"]),
            misaligned_in_memory: layout.field(&["mem_not_aligned"]),
            extremes: ["fastest", "slowest"].map(extreme),
        }
    }
}

fn is_part_of_file(layout: &Layout) -> bool {
    matches!(layout.module, "H5D" | "PNETCDF_VAR")
}

fn layer_of(module: &str) -> Option<Layer> {
    Some(match module {
        "POSIX" => Layer::Posix,
        "MPI-IO" => Layer::Mpiio,
        "STDIO" => Layer::Stdio,
        "H5F" | "H5D" => Layer::Hdf5,
        "PNETCDF_FILE" | "PNETCDF_VAR" => Layer::Pnetcdf,
        "DFS" => Layer::Dfs,
        "DAOS" => Layer::Daos,
        _ => return None,
    })
}

impl LogReader<'_> {
    pub fn read_counters(&mut self, layout: &'static Layout, mut content: Cursor, summary: &mut DarshanModule) {
        let mut records: Vec<Record> = std::iter::from_fn(|| content.take(layout.record_bytes).map(Record)).collect();
        if !content.is_empty() {
            self.bad_record(summary, records.len());
        }
        let fields = Fields::new(layout);
        let is_stream = |record: &Record| record.count(&fields.stream_opens) > Some(0);
        let mut owners = Vec::with_capacity(records.len());
        self.out.counters.reserve_exact(records.len());
        self.out.access.reserve_exact(records.len());
        for record in &records {
            let thread = self.thread(record.rank(), None);
            let Some(layer) = layer_of(layout.module) else {
                owners.push((thread, None));
                continue;
            };
            let file =
                if is_part_of_file(layout) { self.enclosing_file(layout, record) } else { self.file(record.id()) };
            if is_stream(record) {
                self.tally.add("old_stream_records", Severity::Note, 1, || {
                    "Darshan 3.0 kept streams among its POSIX records; they are counted as stdio".into()
                });
                self.add_totals(layout, &fields, *record, (thread, file, Layer::Stdio));
            } else {
                self.add_totals(layout, &fields, *record, (thread, file, layer));
                owners.push((thread, Some(file)));
            }
        }
        records.retain(|record| !is_stream(record));
        summarise(&fields, &records, summary);
        if self.columns.args {
            let names = records.iter().map(|record| self.names.get(&record.id()).map(String::as_str));
            self.out.raw_records.push(raw::counter_table(layout, &records, names, owners));
        }
    }

    /// The file of a dataset or a variable, which is named `FILE:PART`.
    fn enclosing_file(&mut self, layout: &Layout, record: &Record) -> u32 {
        let stated = (layout.first_counter > 16).then(|| record.word(16)).filter(|id| self.names.contains_key(id));
        let name = self.names.get(&record.id());
        match (stated, name.and_then(|name| name.split_once(":/").or_else(|| name.rsplit_once(':')))) {
            (None, Some((file, _))) => self.out.files.intern(file),
            _ => self.file(stated.unwrap_or(record.id())),
        }
    }

    fn add_totals(&mut self, layout: &Layout, fields: &Fields, record: Record, owner: (u32, u32, Layer)) {
        let (thread, file, layer) = owner;
        // A PnetCDF file's bytes repeat those of its variables.
        let repeated = layout.module == "PNETCDF_FILE" && self.has_module("PNETCDF_VAR");
        let mut timer = |field| {
            let time = record.nanoseconds(field);
            if let (None, Some(seconds)) = (time, record.seconds(field)) {
                let (module, name) = (layout.module, self.out.files.get(file));
                self.tally.warn("bad_timer", || format!("a {module} timer of {name} is {seconds} s; taken as unknown"));
            }
            time
        };
        let bytes = |direction: &Direction| record.count(&direction.bytes).filter(|_| !repeated);
        let opens =
            if layer == Layer::Stdio && layout.module == "POSIX" { &fields.stream_opens } else { &fields.opens };
        let totals = FileCounters {
            thread,
            file: Some(file),
            layer,
            opens: record.count(opens),
            reads: record.count(&fields.read.calls),
            writes: record.count(&fields.write.calls),
            others: record.count(&fields.others),
            bytes_read: bytes(&fields.read),
            bytes_written: bytes(&fields.write),
            read_ns: timer(&fields.read.time),
            write_ns: timer(&fields.write.time),
            meta_ns: timer(&fields.meta_time),
        };
        let share = |[rank, bytes, time]: &[Field; 3]| {
            Some(RankShare {
                rank: record.count(rank)?,
                bytes: record.count(bytes)?,
                time_ns: record.nanoseconds(time)?,
            })
        };
        let [fastest, slowest] = fields.extremes.each_ref().map(share);
        self.out.counters.push(totals.clone());
        self.out.access.push(AccessCounters {
            totals,
            read: fields.read.transfers(record, self.job.start_ns),
            write: fields.write.transfers(record, self.job.start_ns),
            seeks: record.count(&fields.seeks),
            stats: record.count(&fields.stats),
            syncs: record.count(&fields.syncs),
            misaligned: record.count(&fields.misaligned),
            misaligned_in_memory: record.count(&fields.misaligned_in_memory),
            extremes: fastest.zip(slowest).filter(|_| record.rank() < 0).map(Into::into),
        });
    }
}

fn summarise(fields: &Fields, records: &[Record], summary: &mut DarshanModule) {
    let total = |field| records.iter().filter_map(|record| record.count(field)).reduce(i64::saturating_add);
    summary.records = Some(records.len() as i64);
    summary.shared_records = Some(records.iter().filter(|record| record.rank() < 0).count() as i64);
    summary.files = Some(records.iter().map(Record::id).collect::<Set<_>>().len() as i64);
    (summary.bytes_read, summary.bytes_written) = (total(&fields.read.bytes), total(&fields.write.bytes));
    if !matches!(&*summary.module, "POSIX" | "MPI-IO" | "STDIO" | "DFS" | "DAOS") {
        return;
    }
    // As Darshan's tools compute it, negative timers included.
    let (mut by_rank, mut shared) = (Map::<i64, f64>::default(), 0.0);
    for record in records {
        let seconds = |field| record.seconds(field).unwrap_or(0.0);
        if record.rank() < 0 {
            shared += seconds(&fields.extremes[1][2]);
        } else {
            *by_rank.entry(record.rank()).or_default() +=
                seconds(&fields.meta_time) + seconds(&fields.read.time) + seconds(&fields.write.time);
        }
    }
    let time = by_rank.into_values().fold(0.0, f64::max) + shared;
    let bytes = summary.bytes_read.unwrap_or(0) as f64 + summary.bytes_written.unwrap_or(0) as f64;
    if time.is_finite() {
        summary.agg_time_by_slowest = Some(time);
        summary.agg_perf_by_slowest = Some(if time == 0.0 { 0.0 } else { bytes / 1_048_576.0 / time });
    }
}
