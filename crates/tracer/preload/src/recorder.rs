//! Writes a process's events and metadata as `.pfw` records.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::config::{self, Config};
use crate::descriptors::File;
use crate::environment::WARNED;
use crate::journal::{Journal, Writer};
use crate::line::{Line, hash_digits};
use crate::sys::{self, Errno, Fd};
use crate::text::{self, CText, Text};
use crate::thread::Thread;

static HAS_WARNED: AtomicBool = AtomicBool::new(false);

/// When something began and ended, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn instant() -> Self {
        let now = sys::now();
        Self { start: now, end: now }
    }
}

pub struct Recorder {
    pub config: &'static Config,
    pub journal: Journal,
    pub pid: c_int,
    host: [u8; 16],
    has_noted_failure: AtomicBool,
}

/// Writes records for one thread.
pub struct Records<'a, 'b> {
    pub writer: &'a mut Writer<'b>,
    origin: Origin<'a>,
    thread: &'a Thread,
}

#[derive(Clone, Copy)]
struct Origin<'a> {
    pid: c_int,
    tid: c_int,
    host: &'a [u8; 16],
}

impl Recorder {
    pub fn new(config: &'static Config, journal: Journal, pid: c_int) -> Self {
        let host = hash_digits(text::hash(&config.host));
        Self { config, journal, pid, host, has_noted_failure: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub fn record(&self, write: impl FnOnce(&mut Records)) {
        let thread = Thread::current();
        let tid = thread.tid(self.pid);
        let origin = Origin { pid: self.pid, tid: if self.config.tids { tid } else { 0 }, host: &self.host };
        self.journal.write(thread, tid, |writer| write(&mut Records { writer, origin, thread }));
        self.check();
    }

    /// Marks the trace as incomplete and says so, once, if the journal has failed.
    #[inline]
    pub fn check(&self) {
        if let Some(error) = self.journal.failure()
            && !self.has_noted_failure.swap(true, Relaxed)
        {
            self.note_failure(error);
        }
    }

    #[cold]
    fn note_failure(&self, error: Errno) {
        let origin = Origin { pid: self.pid, tid: self.pid, host: &self.host };
        let reason = Text::from_parts(&[b"the trace could not be written: ", &describe(error)]);
        self.journal.note_failure(Thread::current().tid(self.pid), |line| {
            origin.metadata(line, "CM", b"incomplete").string(&reason).raw("}}\n");
        });
        warn(self.config, &self.journal.output.path, error);
    }
}

impl Origin<'_> {
    #[inline(always)]
    fn ids<'a, 'b>(&self, line: &'a mut Line<'b>) -> &'a mut Line<'b> {
        line.key("pid").number(self.pid).key("tid").number(self.tid)
    }

    /// Writes a metadata record up to its value.
    fn metadata<'a, 'b>(&self, line: &'a mut Line<'b>, kind: &str, name: &[u8]) -> &'a mut Line<'b> {
        self.ids(line.raw(r#""name":""#).raw(kind).raw(r#"","cat":"dftracer","type":1"#));
        line.raw(r#","ph":4,"args":{"hhash":""#).raw(self.host).raw(r#"","name":"#).string(name).key("value")
    }
}

impl Records<'_, '_> {
    /// Writes an event. `head` writes its name, category and type, and `args` its arguments, each after a comma.
    #[inline(always)]
    pub fn event(&mut self, span: Span, head: impl Fn(&mut Line), args: impl Fn(&mut Line)) {
        let (id, origin) = (self.thread.next_id(), self.origin);
        self.writer.append(|line| {
            head(line.raw(r#""id":"#).number(id));
            origin.ids(line).key("ts").number(span.start).key("dur").number(span.end.saturating_sub(span.start));
            args(line.raw(r#","ph":1,"args":{"hhash":""#).raw(origin.host).raw("\""));
            line.raw("}}\n");
        });
    }

    /// Writes the tracer's own `start` or `end`.
    pub fn lifecycle(&mut self, name: &str, args: &dyn Fn(&mut Line)) {
        let head = |line: &mut Line| _ = line.key("name").string(name.as_bytes()).raw(r#","cat":"dftracer","type":1"#);
        self.event(Span::instant(), head, args);
    }

    /// Writes a `CM` or `PR` record.
    pub fn metadata(&mut self, kind: &str, name: &[u8], value: &[u8]) {
        let origin = self.origin;
        self.writer.append(|line| _ = origin.metadata(line, kind, name).string(value).raw("}}\n"));
    }

    /// Writes the `FH`, `SH` or `HH` record for `name` unless that has been done, and returns its hash.
    pub fn announce(&mut self, kind: &str, name: &[u8]) -> u64 {
        let hash = text::hash(name);
        if self.writer.is_unannounced(hash ^ u64::from(kind != "FH")) {
            self.name(kind, name, hash);
        }
        hash
    }

    #[inline]
    pub fn announce_file(&mut self, file: &File) -> u64 {
        match *file {
            File::Named(path) => self.announce("FH", path),
            File::Open { hash, slot } => {
                if self.writer.is_unannounced(hash) {
                    self.announce_open(hash, slot);
                }
                hash
            }
        }
    }

    /// A slot has lost the name if another thread closed the descriptor during the call. The lane of the call that
    /// opened the file then has it, and this one must write it at its next chance.
    #[cold]
    fn announce_open(&mut self, hash: u64, slot: Option<&crate::descriptors::Slot>) {
        let mut path = Text::new();
        if slot.is_some_and(|slot| slot.copy_path(hash, &mut path)) {
            self.name("FH", &path, hash);
        } else {
            self.writer.forget_announcement(hash);
        }
    }

    fn name(&mut self, kind: &str, name: &[u8], hash: u64) {
        let origin = self.origin;
        self.writer.append(|line| {
            origin.metadata(line, kind, name).hash(hash);
            // The text `\xNN` could also be the name's own.
            if core::str::from_utf8(name).is_err() {
                line.key("hex").raw("\"").hex(name).raw("\"");
            }
            line.raw("}}\n");
        });
    }
}

/// `strerror` may allocate, and these are the errors that a trace's folder gives.
fn describe(error: Errno) -> Text {
    let mut text = Text::new();
    match error.0 {
        libc::ENOSPC => text.push(b"no space left on device"),
        libc::EDQUOT => text.push(b"disk quota exceeded"),
        libc::EFBIG => text.push(b"file size limit reached"),
        libc::EACCES | libc::EPERM => text.push(b"permission denied"),
        libc::EROFS => text.push(b"read-only file system"),
        libc::ENOENT | libc::ENOTDIR => text.push(b"no such folder"),
        libc::EMFILE | libc::ENFILE => text.push(b"too many open files"),
        libc::ENOMEM => text.push(b"out of memory"),
        number => {
            text.push(b"system error ");
            text.push_number(number);
        }
    }
    text
}

pub fn has_warned() -> bool {
    HAS_WARNED.load(Relaxed)
}

/// Says that a trace cannot be written, unless an ancestor or another process of the run has said so.
pub fn warn(config: &Config, path: &[u8], error: Errno) {
    if HAS_WARNED.swap(true, Relaxed) || config::variable(WARNED).is_some_and(|flag: CText| flag.bytes() == b"1") {
        return;
    }
    if !config.run_id.is_empty() {
        // An empty file needs no space, so this works on a full disk.
        let digits = hash_digits(text::hash(&config.run_id));
        let marker = Text::from_parts(&[crate::path::parent(&config.prefix), b"/.incomplete-", &digits]);
        let created = Fd::open(marker.as_c_str(), libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL);
        if created.is_err_and(|error| error.0 == libc::EEXIST) {
            return;
        }
    }
    say(&[b"cannot write ", path, b": ", &describe(error), b". The program goes on; its trace is incomplete."]);
}

pub fn say(parts: &[&[u8]]) {
    let mut message = Text::from_parts(&[b"dft-analyze: "]);
    message.extend(parts);
    message.push(b"\n");
    let _ = sys::write(libc::STDERR_FILENO, &message);
}
