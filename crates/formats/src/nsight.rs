//! Nsight Systems' SQLite export.
//!
//! The file embeds the job's environment and output, so only the named columns of the named tables are ever read.

use std::path::{Path, PathBuf};

use dft_model::{Candidate, Error, Event, Format, GpuStream, Map, Process, Recording, Request, Result, Set, Text};
use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, OpenFlags, Row};

use crate::builder::Builder;
use crate::cursor::{Cursor, text};
use crate::inputs::{read_parts, read_up_to};

const NAME: &str = "nsight";

/// A table of activities, and the SQL for what is taken from it.
struct Activities {
    table: &'static str,
    cat: &'static str,
    /// Text, or a string's id.
    name: &'static str,
    filter: &'static str,
    /// The global id, and on a GPU the device and the stream.
    place: &'static str,
    correlation: &'static str,
    bytes: &'static str,
}

const fn on_cpu(table: &'static str, cat: &'static str, name: &'static str) -> Activities {
    Activities { table, cat, name, filter: "1", place: "globalTid, null, null", correlation: "null", bytes: "null" }
}

const fn on_gpu(table: &'static str, cat: &'static str, name: &'static str) -> Activities {
    Activities { place: "globalPid, deviceId, streamId", correlation: "correlationId", ..on_cpu(table, cat, name) }
}

const MEMCPY_NAME: &str = "'Memcpy ' || case copyKind when 1 then 'HtoD' when 2 then 'DtoH' when 8 then 'DtoD' \
                           when 9 then 'HtoH' when 10 then 'PtoP' else 'other' end";
const ACTIVITIES: [Activities; 13] = [
    Activities { filter: "eventType in (59, 60)", ..on_cpu("NVTX_EVENTS", "nvtx", "coalesce(text, textId)") },
    Activities { correlation: "correlationId", ..on_cpu("CUPTI_ACTIVITY_KIND_RUNTIME", "cuda_runtime", "nameId") },
    on_cpu("CUBLAS_EVENTS", "cublas", "nameId"),
    on_cpu("CUDNN_EVENTS", "cudnn", "nameId"),
    on_cpu("OSRT_API", "os_runtime", "nameId"),
    on_cpu("MPI_P2P_EVENTS", "mpi", "textId"),
    on_cpu("MPI_COLLECTIVES_EVENTS", "mpi", "textId"),
    on_cpu("MPI_OTHER_EVENTS", "mpi", "textId"),
    on_gpu("CUPTI_ACTIVITY_KIND_KERNEL", "kernel", "shortName"),
    on_gpu("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "kernel", "'CUDA graph'"),
    Activities { bytes: "bytes", ..on_gpu("CUPTI_ACTIVITY_KIND_MEMCPY", "gpu_memcpy", MEMCPY_NAME) },
    Activities { bytes: "bytes", ..on_gpu("CUPTI_ACTIVITY_KIND_MEMSET", "gpu_memset", "'Memset'") },
    on_gpu("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "cuda_sync", "'Synchronization'"),
];

/// Each has a call stack of its own: libraries are traced apart, and their calls need not nest in NVTX ranges.
#[derive(Hash, PartialEq, Eq)]
enum Lane {
    Thread(i64, &'static str),
    Stream(i64, i64),
}

pub struct Nsight;

impl Format for Nsight {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        let has_strings = || connect(candidate.path).is_ok_and(|(_, tables)| tables.contains("StringIds"));
        candidate.head.starts_with(b"SQLite format 3\0")
            && (memchr::memmem::find(candidate.head, b"StringIds").is_some() || has_strings())
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_parts(paths, request, |path| read_export(path, request))
    }
}

/// Also lists the real tables. Views are never read, since they can compute anything.
fn connect(path: &Path) -> rusqlite::Result<(Connection, Set<String>)> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Without this, SQLite refuses the whole of a file that is cut off. Nothing can be written all the same.
    connection.pragma_update(None, "writable_schema", true)?;
    let query = "select name from sqlite_master where type = 'table' and rootpage > 0";
    let tables = connection.prepare(query)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    Ok((connection, tables))
}

/// The file's length, if its header states a greater one.
fn cut_off_at(path: &Path) -> Result<Option<u64>> {
    let (header, length) = (read_up_to(path, 32)?, path.metadata().map_err(Error::io(path))?.len());
    let mut fields = Cursor::new(header.get(16..).unwrap_or_default(), true);
    let (page_bytes, _, pages) = (fields.u16().unwrap_or(0), fields.take(10), fields.u32().unwrap_or(0));
    let page_bytes = if page_bytes == 1 { 1 << 16 } else { u64::from(page_bytes) };
    Ok((length < page_bytes * u64::from(pages) || pages == 0).then_some(length))
}

/// Bits 24 to 47 of a global id are the pid, and the bits below the tid.
fn split_id(global: i64) -> (i64, i64) {
    (global >> 24 & 0xff_ffff, global & 0xff_ffff)
}

struct Export {
    connection: Connection,
    tables: Set<String>,
}

impl Export {
    /// The pairs that a query gives; none if the table is not there or not as expected.
    fn pairs<A: FromSql, B: FromSql>(&self, columns: &str, table: &str, filter: &str) -> Vec<(A, B)> {
        let read = || {
            let mut statement =
                self.connection.prepare(&format!("select {columns} from {table} where {filter}")).ok()?;
            let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).ok()?;
            Some(rows.map_while(|row| row.ok()).collect())
        };
        self.tables.contains(table).then(read).flatten().unwrap_or_default()
    }

    fn string(&self, id: i64) -> Option<String> {
        let found = self.pairs::<Vec<u8>, i64>("cast(value as blob), id", "StringIds", &format!("id = {id}"));
        found.first().map(|(value, _)| text(value).into())
    }
}

struct Reader<'a> {
    export: &'a Export,
    builder: Builder<Lane>,
    origin_ns: i64,
    /// By category and string id.
    kinds: Map<(&'static str, i64), u32>,
}

fn read_export(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let (connection, tables) = connect(path).map_err(|error| match path.extension() {
        Some(extension) if extension == "gz" => Error::input(path, "SQLite cannot read a gzip file; decompress it"),
        _ => Error::input(path, error),
    })?;
    let export = Export { connection, tables };
    let started = export.pairs::<i64, i64>("utcEpochNs, 0", "TARGET_INFO_SESSION_START_TIME", "1");
    let origin_ns = started.first().map_or(0, |&(time, _)| time.clamp(0, 1 << 62));
    let builder = Builder::new(path, NAME, request.columns);
    let mut reader = Reader { export: &export, builder, origin_ns, kinds: Map::default() };
    for activities in ACTIVITIES.iter().filter(|activities| export.tables.contains(activities.table)) {
        let Activities { table, cat, name, filter, place, correlation, bytes } = activities;
        let query = format!("select start, end, {place}, {name}, {correlation}, {bytes} from {table} where {filter}");
        let read = export.connection.prepare(&query).and_then(|mut statement| {
            let rows = statement.query_map([], |row| reader.add(row, cat))?.enumerate();
            let mut rows = rows.take_while(|(count, _)| count % 4096 > 0 || request.progress.advance(0).is_ok());
            rows.try_for_each(|(_, added)| added)
        });
        request.progress.advance(0)?;
        if let Err(error) = read {
            reader.builder.tally.damage("corrupt", || format!("table {table}: {error}"));
        }
    }
    describe_processes(&export, &mut reader.builder.out.processes);
    if let Some(length) = cut_off_at(path)? {
        let detail = format!("the file is cut off at offset {length}");
        if reader.builder.out.threads.is_empty() {
            return Err(Error::input(path, detail));
        }
        reader.builder.tally.damage("truncated", || detail);
    }
    Ok(reader.builder.finish())
}

impl Reader<'_> {
    fn add(&mut self, row: &Row, cat: &'static str) -> rusqlite::Result<()> {
        let Self { export, builder, origin_ns, kinds } = self;
        let time = |column| {
            Ok::<_, rusqlite::Error>(row.get::<_, Option<i64>>(column)?.filter(|t| t.unsigned_abs() < 1 << 61))
        };
        let (Some(start), Some(end), Some(global)) = (time(0)?, time(1)?, row.get(2)?) else {
            builder.tally.warn("unmatched_enter", || format!("a {cat} range never ends, and is left out"));
            return Ok(());
        };
        let (pid, tid) = split_id(global);
        let process = builder.process(Some(pid), || Process {
            pid: Some(pid),
            origin_ns: Some(*origin_ns),
            ..Process::default()
        });
        let known_threads = builder.out.threads.len() as u32;
        let thread = match (row.get(3)?, row.get(4)?) {
            (Some(device), Some(stream)) => {
                let thread = builder.thread(process, Lane::Stream(device, stream), Some(stream));
                builder
                    .out
                    .gpu_streams
                    .extend((thread == known_threads).then_some(GpuStream { thread, device: Some(device) }));
                thread
            }
            _ => builder.thread(process, Lane::Thread(tid, cat), Some(tid)),
        };
        let kind = match row.get_ref(5)? {
            ValueRef::Integer(id) => *kinds.entry((cat, id)).or_insert_with(|| {
                let name = export.string(id).unwrap_or_else(|| {
                    builder
                        .tally
                        .damage("undefined_region", || format!("string {id} is missing, so a name is unknown"));
                    format!("#{id}")
                });
                builder.kind(&name, cat)
            }),
            name => builder.kind(&text(name.as_bytes().unwrap_or_default()), cat),
        };
        let (start_ns, dur_ns) = (*origin_ns + start, (end - start).max(0));
        let bytes = row.get::<_, Option<i64>>(7)?.filter(|_| builder.columns.args);
        let args = bytes.map(|bytes| format!(r#"{{"bytes":{bytes}}}"#));
        let event = Event { thread, kind, start_ns, dur_ns, id: row.get(6)?, ..Event::default() };
        builder.events.push(event, args.as_deref().unwrap_or("{}"));
        Ok(())
    }
}

fn describe_processes(export: &Export, processes: &mut [Process]) {
    let hosts = export.pairs::<String, i64>("value, 0", "TARGET_INFO_SYSTEM_ENV", "name = 'Hostname'");
    let host: Option<Text> = hosts.first().filter(|_| hosts.len() == 1).map(|(host, _)| host.as_str().into());
    let programs: Map<i64, String> = export.pairs("pid, name", "PROCESSES", "name is not null").into_iter().collect();
    let named = "eventType = 39 and text like 'MPI Rank %'";
    let ranks = [
        export.pairs("globalTid, cast(substr(text, 10) as integer)", "NVTX_EVENTS", named),
        export.pairs("globalTid, rank", "MPI_RANKS", "1"),
    ];
    let ranks: Map<i64, i64> = ranks.concat().into_iter().map(|(global, rank)| (split_id(global).0, rank)).collect();
    for process in processes {
        let pid = process.pid.unwrap_or_default();
        process.host.clone_from(&host);
        process.command = programs.get(&pid).map(|program| program.as_str().into());
        process.rank = ranks.get(&pid).map(|&rank| (rank, NAME.into()));
    }
}
