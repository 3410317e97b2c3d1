//! The life of a trace: starting it, and following the process through `fork`, `exec` and its end.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use crate::config::{self, Config};
use crate::environment::{Environment, HANDOVER};
use crate::journal::{self, Journal};
use crate::output::{self, Output};
use crate::recorder::{self, Recorder};
use crate::sys::{self, Fd, Pages};
use crate::text::{CText, Text, parse_number, split_once};
use crate::thread::Thread;
use crate::{coverage, descriptors, path};

const COMMAND_LIMIT: usize = 64 << 10;

const FRESH: u8 = 0;
const CHANGING: u8 = 1;
const SETTLED: u8 = 2;

/// What belongs to this very process. A forked child finds zeros here, even if its `fork` ran no handlers.
struct Own {
    recorder: AtomicPtr<Recorder>,
    stage: AtomicU8,
    has_ended: AtomicBool,
}

static OWN: AtomicPtr<Own> = AtomicPtr::new(null_mut());
static HAS_READ_CONFIG: AtomicBool = AtomicBool::new(false);
static CONFIG: AtomicPtr<Config> = AtomicPtr::new(null_mut());
/// The latest recorder in this memory, which after a `fork` is the parent's.
static LATEST: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());

#[inline]
fn load<T>(pointer: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: the pointers of this module are null or point to memory that is never freed.
    unsafe { pointer.load(Acquire).as_ref() }
}

fn store<T>(pointer: &AtomicPtr<T>, value: Option<&'static T>) {
    pointer.store(value.map_or(null_mut(), |value| core::ptr::from_ref(value).cast_mut()), Release);
}

/// The process's recorder, which is started on first use. `None` while the process is not traced.
#[inline]
pub fn current() -> Option<&'static Recorder> {
    let own = load(&OWN).or_else(map_own)?;
    load(&own.recorder).or_else(|| if own.stage.load(Acquire) == SETTLED { load(&own.recorder) } else { begin(own) })
}

/// The settings, which apply to descendants even if this process could not write its own trace.
pub fn config() -> Option<&'static Config> {
    current();
    load(&CONFIG)
}

#[cold]
fn map_own() -> Option<&'static Own> {
    Pages::map_once(&OWN, Pages::wipe_on_fork);
    load(&OWN)
}

/// Runs `change` alone. With signals blocked, whoever waits here is another thread.
fn exclusively(own: &Own, change: impl FnOnce(u8)) {
    sys::without_signals(|| {
        let stage = loop {
            match own.stage.swap(CHANGING, Acquire) {
                CHANGING => sys::pause(),
                stage => break stage,
            }
        };
        sys::keeping_errno(|| change(stage));
        own.stage.store(SETTLED, Release);
    });
}

#[cold]
fn begin(own: &Own) -> Option<&'static Recorder> {
    if !HAS_READ_CONFIG.load(Relaxed) && !Environment::current().exists() {
        return None;
    }
    exclusively(own, |stage| {
        if stage != FRESH {
            return;
        }
        if let Some(parent) = load(&LATEST) {
            parent.journal.abandon();
            store(&LATEST, None);
            descriptors::share_all();
            // `daemon` and `forkpty` replace these inside the C library.
            descriptors::forget_range(0, 2);
        }
        if !HAS_READ_CONFIG.swap(true, Relaxed) {
            store(&CONFIG, Config::at_load());
        }
        start(own);
    });
    load(&own.recorder)
}

pub extern "C" fn after_fork() {
    if let Some(own) = load(&OWN) {
        store(&own.recorder, None);
        own.has_ended.store(false, Relaxed);
        own.stage.store(FRESH, Release);
    }
    current();
}

fn start(own: &Own) {
    let Some(config) = load(&CONFIG) else { return };
    match open_recorder(config) {
        Ok(recorder) => {
            coverage::begin();
            write_start(recorder);
            if config.verbose {
                recorder::say(&[b"tracing into ", &recorder.journal.output.path]);
            }
            store(&LATEST, Some(recorder));
            store(&own.recorder, Some(recorder));
        }
        Err(error) => recorder::warn(config, &Text::from_parts(&[&config.prefix, b"-*"]), error),
    }
}

fn open_recorder(config: &'static Config) -> sys::Result<&'static Recorder> {
    let pid = sys::pid();
    let variable = config::variable(HANDOVER).unwrap_or(CText::NULL);
    let handover = Handover::parse(variable.bytes(), config, pid);
    if let Some(handover) = &handover {
        let thread = Thread::current();
        thread.tid(pid);
        thread.last_id.store(handover.last_id, Relaxed);
        if handover.is_drained {
            let _ = sys::unlink(journal::tail_path(handover.stem).as_c_str());
        }
    }
    let output = Output::open(config, pid, handover.map(|handover| handover.stem))?;
    Ok(sys::leak(Recorder::new(config, Journal::new(output, config.compress)?, pid))?)
}

fn write_start(recorder: &Recorder) {
    let (command, directory) = (command_line(), path::absolute(b"."));
    let program = command.items().next().map(path::file_name).unwrap_or_default();
    let mut joined = Text::new();
    for (index, word) in command.strip_suffix(b"\0").unwrap_or(&command).split(|&byte| byte == 0).enumerate() {
        joined.extend(&[if index == 0 { b"" } else { b";" }, word]);
    }
    recorder.record(|records| {
        records.announce("HH", &recorder.config.host);
        records.metadata("CM", b"time_metric", b"NS");
        if !recorder.config.run_id.is_empty() {
            records.metadata("CM", b"run_id", &recorder.config.run_id);
        }
        let preamble = records.writer.len();
        records.writer.drain_keeping(preamble);
        if let Some(rank) = config::rank() {
            records.metadata("PR", b"rank", itoa::Buffer::new().format(rank).as_bytes());
        }
        let hashes = [
            ("cmd_hash", records.announce("SH", &joined)),
            ("exec_hash", records.announce("SH", program)),
            ("cwd", records.announce("FH", &directory)),
        ];
        let parent = sys::identity(libc::SYS_getppid);
        records.lifecycle("start", &|line| {
            hashes.iter().fold(line.key("ppid").number(parent), |line, (key, hash)| line.key(key).hash(*hash));
            line.key("version").string(concat!("dft-analyze ", env!("CARGO_PKG_VERSION")).as_bytes());
        });
        records.writer.drain();
    });
}

/// The program's arguments, each ended by a NUL.
fn command_line() -> Text {
    let (mut command, mut buffer) = (Text::new(), [0; 256]);
    if let Ok(file) = Fd::open(c"/proc/self/cmdline", libc::O_RDONLY) {
        while let (Ok(len @ 1..), ..COMMAND_LIMIT) = (sys::read(file.0, &mut buffer), command.len()) {
            command.push(&buffer[..len]);
        }
    }
    command
}

/// The recorder, unless the caller is a child that shares its parent's memory.
fn owned() -> Option<(&'static Own, &'static Recorder)> {
    let own = load(&OWN)?;
    Some((own, load(&own.recorder).filter(|recorder| recorder.pid == sys::pid())?))
}

/// Ends the trace. Calls that come later, from other threads or later destructors, are written one by one.
pub extern "C" fn finish() {
    let Some((_, recorder)) = owned().filter(|(own, _)| !own.has_ended.swap(true, Relaxed)) else { return };
    let counts = coverage::Counts::so_far();
    let tid = Thread::current().tid(recorder.pid);
    // The end goes last, after whatever other threads have left in their lanes.
    if recorder.journal.has_several_lanes() {
        recorder.journal.seal(tid);
        recorder.journal.unseal();
    }
    recorder.record(|records| records.lifecycle("end", &|line| counts.iter().for_each(|counts| counts.write(line))));
    if recorder.journal.seal(tid) {
        recorder.journal.remove_tail();
    } else if recorder.journal.failure().is_some() {
        recorder.journal.unseal();
        recorder.check();
    }
}

/// Starts tracing with the API's settings, unless the process is traced already. Returns whether it started.
pub fn start_by_api(log_file: Option<&[u8]>, data_dirs: Option<&[u8]>) -> bool {
    let mut has_started = false;
    if let (None, Some(own)) = (config(), load(&OWN)) {
        exclusively(own, |_| {
            if load(&CONFIG).is_none() {
                descriptors::forget_range(0, c_int::MAX);
                store(&CONFIG, Config::new(log_file, data_dirs, true));
                own.has_ended.store(false, Relaxed);
                start(own);
                has_started = load(&CONFIG).is_some();
            }
        });
    }
    has_started
}

/// Ends a trace that the API started. A preloaded tracer follows the process to its end.
pub fn stop_by_api() {
    if let (Some(Config { by_api: true, .. }), Some(own)) = (config(), load(&OWN)) {
        exclusively(own, |_| {
            finish();
            let ended = load(&own.recorder);
            store(&own.recorder, None);
            store(&CONFIG, None);
            ended.inspect(|recorder| recorder.journal.output.close());
        });
    }
}

/// Calls `exec` with everything drained. Its argument is the variable that lets the next program go on with the file.
pub fn hand_over<R>(exec: impl FnOnce(Option<&[u8]>) -> R) -> R {
    let Some((_, recorder)) = owned().filter(|(own, _)| !own.has_ended.load(Relaxed)) else { return exec(None) };
    let (thread, stem) = (Thread::current(), &recorder.journal.output.stem);
    let is_drained = recorder.journal.seal(thread.tid(recorder.pid)) && recorder.journal.has_plain_tail();
    if recorder.journal.failure().is_some() {
        recorder.journal.unseal();
        recorder.check();
        return exec(None);
    }
    let variable = Handover { last_id: thread.last_id.load(Relaxed), is_drained, stem }.variable();
    let result = exec(Some(&variable));
    recorder.journal.unseal();
    result
}

/// What a program tells the next one in the same process.
struct Handover<'a> {
    last_id: u64,
    is_drained: bool,
    stem: &'a [u8],
}

impl<'a> Handover<'a> {
    fn variable(&self) -> Text {
        let mut variable = Text::from_parts(&[HANDOVER, b"="]);
        variable.push_number(self.last_id);
        variable.extend(&[if self.is_drained { b":1:" } else { b":0:" }, self.stem]);
        variable
    }

    /// `None` if the value was meant for another process, or if the settings have changed the trace's place.
    fn parse(value: &'a [u8], config: &Config, pid: c_int) -> Option<Self> {
        let (last_id, rest) = split_once(value, b':')?;
        let (is_drained, stem) = split_once(rest, b':')?;
        let is_ours = stem.ends_with(&output::stem_suffix(config, pid)) && stem.starts_with(&config.prefix);
        is_ours.then_some(Self { last_id: parse_number(last_id)?, is_drained: is_drained == b"1", stem })
    }
}
