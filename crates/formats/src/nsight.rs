//! Nsight Systems' SQLite export.
//!
//! The file embeds the job's environment and output, so only the named columns of the named tables are ever read.

use std::path::{Path, PathBuf};

use dft_model::{Candidate, Error, Event, Format, GpuStream, Map, Process, Recording, Request, Result, Set, Text};
use rusqlite::{Connection, OpenFlags, Row};

use crate::builder::Builder;
use crate::cursor::text;
use crate::inputs::{join, read_each};

const NAME: &str = "nsight";

/// A table of activities: its name, their category, what selects them, their name as text or as a string id, their
/// correlation id and their bytes.
struct Activities(&'static str, &'static str, &'static str, [&'static str; 3]);

const MEMCPY_NAME: &str = "'Memcpy ' || case copyKind when 1 then 'HtoD' when 2 then 'DtoH' when 8 then 'DtoD' \
                           when 9 then 'HtoH' when 10 then 'PtoP' else 'other' end";
const ON_CPU: [Activities; 8] = [
    Activities("NVTX_EVENTS", "nvtx", "eventType in (59, 60)", ["coalesce(text, textId)", "null", "null"]),
    Activities("CUPTI_ACTIVITY_KIND_RUNTIME", "cuda_runtime", "1", ["nameId", "correlationId", "null"]),
    Activities("CUBLAS_EVENTS", "cublas", "1", ["nameId", "null", "null"]),
    Activities("CUDNN_EVENTS", "cudnn", "1", ["nameId", "null", "null"]),
    Activities("OSRT_API", "os_runtime", "1", ["nameId", "null", "null"]),
    Activities("MPI_P2P_EVENTS", "mpi", "1", ["textId", "null", "null"]),
    Activities("MPI_COLLECTIVES_EVENTS", "mpi", "1", ["textId", "null", "null"]),
    Activities("MPI_OTHER_EVENTS", "mpi", "1", ["textId", "null", "null"]),
];
const ON_GPU: [Activities; 5] = [
    Activities("CUPTI_ACTIVITY_KIND_KERNEL", "kernel", "1", ["shortName", "correlationId", "null"]),
    Activities("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "kernel", "1", ["'CUDA graph'", "correlationId", "null"]),
    Activities("CUPTI_ACTIVITY_KIND_MEMCPY", "gpu_memcpy", "1", [MEMCPY_NAME, "correlationId", "bytes"]),
    Activities("CUPTI_ACTIVITY_KIND_MEMSET", "gpu_memset", "1", ["'Memset'", "correlationId", "bytes"]),
    Activities("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "cuda_sync", "1", ["'Synchronization'", "correlationId", "null"]),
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
        read_each(paths, request, |path| read_export(path, request)).map(|(exports, problems)| join(exports, problems))
    }
}

/// Also lists the real tables. Views are never read, since they can compute anything.
fn connect(path: &Path) -> rusqlite::Result<(Connection, Set<String>)> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    let query = "select name from sqlite_master where type = 'table' and rootpage > 0";
    let tables = connection.prepare(query)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    Ok((connection, tables))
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
    fn pairs<A: rusqlite::types::FromSql, B: rusqlite::types::FromSql>(
        &self,
        columns: &str,
        from: &str,
    ) -> Vec<(A, B)> {
        let exists = from.split(' ').next().is_some_and(|table| self.tables.contains(table));
        let statement =
            exists.then(|| self.connection.prepare(&format!("select {columns} from {from}")).ok()).flatten();
        let rows = statement.and_then(|mut statement| {
            Some(
                statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).ok()?.map_while(|row| row.ok()).collect(),
            )
        });
        rows.unwrap_or_default()
    }

    fn string(&self, id: i64) -> Option<String> {
        let found = self.pairs::<Vec<u8>, i64>("cast(value as blob), id", &format!("StringIds where id = {id}"));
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
    let (connection, tables) = connect(path).map_err(|error| Error::input(path, error))?;
    let export = Export { connection, tables };
    let started = export.pairs::<i64, i64>("utcEpochNs, 0", "TARGET_INFO_SESSION_START_TIME");
    let origin_ns = started.first().map_or(0, |&(time, _)| time.clamp(0, 1 << 62));
    let builder = Builder::new(path, NAME, request.columns);
    let mut reader = Reader { export: &export, builder, origin_ns, kinds: Map::default() };
    let sources = ON_CPU.iter().map(|table| (table, "globalTid, null, null"));
    let sources = sources.chain(ON_GPU.iter().map(|table| (table, "globalPid, deviceId, streamId")));
    for (Activities(table, cat, filter, columns), place) in sources.filter(|(table, _)| export.tables.contains(table.0))
    {
        request.progress.advance(0)?;
        let query = format!("select start, end, {place}, {} from {table} where {filter}", columns.join(", "));
        let read = export
            .connection
            .prepare(&query)
            .and_then(|mut statement| statement.query_map([], |row| reader.add(row, cat))?.try_for_each(|row| row));
        if let Err(error) = read {
            reader.builder.tally.damage("corrupt", || format!("table {table}: {error}"));
        }
    }
    describe_processes(&export, &mut reader.builder.out.processes);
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
            rusqlite::types::ValueRef::Integer(id) => *kinds
                .entry((cat, id))
                .or_insert_with(|| builder.kind(&export.string(id).unwrap_or_else(|| format!("#{id}")), cat)),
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
    let hosts = export.pairs::<String, i64>("value, 0", "TARGET_INFO_SYSTEM_ENV where name = 'Hostname'");
    let host: Option<Text> = hosts.first().filter(|_| hosts.len() == 1).map(|(host, _)| host.as_str().into());
    let programs: Map<i64, String> =
        export.pairs("pid, name", "PROCESSES where name is not null").into_iter().collect();
    let named = "NVTX_EVENTS where eventType = 39 and text like 'MPI Rank %'";
    let ranks = [
        export.pairs("globalTid, cast(substr(text, 10) as integer)", named),
        export.pairs("globalTid, rank", "MPI_RANKS"),
    ];
    let ranks: Map<i64, i64> = ranks.concat().into_iter().map(|(global, rank)| (split_id(global).0, rank)).collect();
    for process in processes {
        let pid = process.pid.unwrap_or_default();
        process.host.clone_from(&host);
        process.command = programs.get(&pid).map(|program| program.as_str().into());
        process.rank = ranks.get(&pid).map(|&rank| (rank, NAME.into()));
    }
}
