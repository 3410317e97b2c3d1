//! One log as a recording.

use std::path::Path;

use dft_model::{
    Columns, DarshanLog, DarshanModule, DarshanMount, Map, Process, Recording, Result, Severity, Text, Thread,
};

use super::container::{Container, Job, Module};
use super::dxt::segment_bytes;
use super::layout::Layout;
use crate::cursor::Cursor;
use crate::inputs::{Tally, recording_of};

pub struct Log {
    pub job: Job,
    /// From the file name, which has it since Darshan 3.3.1.
    pub pid: Option<i64>,
    /// What each process of the log has in common.
    pub template: Process,
    pub recording: Recording,
}

pub struct LogReader<'a> {
    pub job: &'a Job,
    pub names: Map<u64, String>,
    pub columns: Columns,
    pub out: Recording,
    pub tally: Tally,
    /// By rank and pthread id.
    pub threads: Map<(i64, Option<i64>), u32>,
    /// Whether the file ends within the module that is being read.
    pub module_is_cut_off: bool,
    modules: &'a [Module],
    template: &'a Process,
}

pub fn read(path: &Path, bytes: &[u8], columns: Columns) -> Result<Log> {
    let container = Container::parse(path, bytes)?;
    let mut tally = Tally::default();
    let job = container.job(path, &mut tally)?;
    let names = container.names(&mut tally);
    // Times in whole seconds are cut, so the job may have run for up to a second more.
    let end_ns = job.end_ns.map(|end| if container.number < 341 { end + 1_000_000_000 } else { end });
    let template = Process {
        command: Some(job.command.clone()).filter(|command| !command.is_empty()),
        start_ns: Some(job.start_ns),
        end_ns,
        complete: Some(end_ns.is_some()),
        counted: true,
        origin_ns: Some(job.start_ns),
        ..Process::default()
    };
    let mut reader = LogReader {
        job: &job,
        names,
        columns,
        out: recording_of(path, super::NAME),
        tally,
        threads: Map::default(),
        module_is_cut_off: false,
        modules: &container.modules,
        template: &template,
    };
    let source: Text = path.to_string_lossy().into();
    for module in &container.modules {
        reader.module_is_cut_off = module.region.ends_after(bytes.len());
        reader.read_module(&source, &container, module);
    }
    reader.describe(&source, &container);
    let LogReader { out: mut recording, tally, .. } = reader;
    tally.report(&mut recording);
    let pid = pid_in_name(path, job.id);
    Ok(Log { job, pid, template, recording })
}

/// The name holds `_id<jobid>-<pid>_`.
fn pid_in_name(path: &Path, jobid: i64) -> Option<i64> {
    let name = path.file_name()?.to_string_lossy();
    name.rsplit_once(&format!("_id{jobid}-"))?.1.split_once('_')?.0.parse().ok()
}

pub fn process_of_rank(template: &Process, rank: i64) -> Process {
    Process { rank: (rank >= 0).then(|| (rank, super::NAME.into())), shared: rank < 0, ..template.clone() }
}

impl LogReader<'_> {
    fn read_module(&mut self, source: &Text, container: &Container, module: &Module) {
        let mut summary = DarshanModule {
            source: source.clone(),
            module: module.name.clone(),
            version: module.version.into(),
            partial: module.partial,
            stored_bytes: module.region.length.try_into().ok(),
            records: None,
            shared_records: None,
            files: None,
            bytes_read: None,
            bytes_written: None,
            agg_time_by_slowest: None,
            agg_perf_by_slowest: None,
        };
        if let Some(size) = segment_bytes(&module.name, module.version) {
            let mut streams = container.streams(module.region);
            self.read_dxt(size, container.big_endian, &mut streams, &mut summary);
            streams.report(&module.name, container.bytes.len(), &mut self.tally);
            return self.out.darshan.modules.push(summary);
        }
        let content = container.inflate(module.region, &module.name, &mut self.tally);
        let content = Cursor::new(&content, container.big_endian);
        if let Some(layout) = Layout::find(&module.name, module.version) {
            self.read_counters(layout, content, &mut summary);
        } else {
            // These two begin with a record about the job, and then have one for each rank or node.
            let count = |first: usize, each: usize| content.rest.len().checked_sub(first).map(|rest| 1 + rest / each);
            match (&*module.name, module.version) {
                ("LUSTRE", 1 | 2) => self.read_lustre(content, &mut summary),
                ("HEATMAP", 1) => self.read_heatmaps(content, &mut summary),
                ("APMPI", 1) => self.skip(count(48, 5232), &mut summary),
                ("APXC", 1) => self.skip(count(72, 3184), &mut summary),
                _ => self.skip(None, &mut summary),
            }
        }
        self.out.darshan.modules.push(summary);
    }

    fn skip(&mut self, records: Option<usize>, summary: &mut DarshanModule) {
        summary.records = records.map(|records| records as i64);
        let holds_io = !matches!(&*summary.module, "APMPI" | "APXC" | "MDHIM");
        let severity = if holds_io { Severity::Warning } else { Severity::Note };
        let detail = format!("the {} module (version {}) is not decoded", summary.module, summary.version);
        self.out.problems.push(dft_model::Problem::new(
            &self.out.sources[0].path,
            "module_skipped",
            severity,
            1,
            detail,
        ));
    }

    /// Adds the facts and doubts that concern the whole log.
    fn describe(&mut self, source: &Text, container: &Container) {
        let job = self.job;
        let partial: Vec<&str> = self.modules.iter().filter(|m| m.partial).map(|module| &*module.name).collect();
        self.tally.add("partial", Severity::Warning, partial.len(), || {
            format!("Darshan ran out of memory for {}: totals from there are lower bounds", partial.join(" and "))
        });
        if job.end_ns.is_none() {
            self.tally.warn("unfinished", || "the job did not finish: its totals are lower bounds".into());
        }
        if container.number == 320 {
            self.tally.warn("unreliable_counters", || {
                "Darshan 3.2.0 corrupted the common-access counters of POSIX, MPI-IO and H5D, and may have hit others"
                    .into()
            });
        }
        self.out.darshan.logs.push(DarshanLog {
            source: source.clone(),
            jobid: job.id,
            uid: job.uid,
            nprocs: job.nprocs,
            start_ns: job.start_ns,
            end_ns: job.end_ns,
            run_ns: self.template.end_ns.map(|end| end - job.start_ns),
            command: job.command.clone(),
            log_version: container.version.clone(),
            lib_version: job.lib_version.clone(),
            byte_order: if container.big_endian { "big" } else { "little" },
            compression: container.compression.name(),
            name_records: self.names.len() as i64,
        });
        let mount = |(fs_type, mount): (Text, Text)| DarshanMount { source: source.clone(), mount, fs_type };
        self.out.darshan.mounts.extend(job.mounts.iter().cloned().map(mount));
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.modules.iter().any(|module| &*module.name == name)
    }

    pub fn bad_record(&mut self, summary: &DarshanModule, index: usize) {
        if !self.module_is_cut_off {
            let module = self.modules.iter().find(|module| module.name == summary.module);
            let (name, offset) = (&summary.module, module.map_or(0, |module| module.region.offset));
            self.tally.damage("bad_record", || {
                format!("the {name} region at offset {offset} is inconsistent after {index} records")
            });
        }
    }

    pub fn thread(&mut self, rank: i64, pthread: Option<i64>) -> u32 {
        let rank = rank.max(-1);
        if let Some(&thread) = self.threads.get(&(rank, pthread)) {
            return thread;
        }
        let process = if pthread.is_some() {
            let main = self.thread(rank, None);
            self.out.process_of(main)
        } else {
            self.out.processes.push(process_of_rank(self.template, rank));
            self.out.processes.len() - 1
        };
        self.out.threads.push(Thread { process: process as u32, tid: pthread });
        self.threads.insert((rank, pthread), self.out.threads.len() as u32 - 1);
        self.out.threads.len() as u32 - 1
    }

    pub fn file(&mut self, id: u64) -> u32 {
        match self.names.get(&id).filter(|name| !name.is_empty()) {
            Some(name) => self.out.files.intern(name),
            None => self.out.files.intern(&format!("record:{id}")),
        }
    }
}
