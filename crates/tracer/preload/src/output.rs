//! A process's trace file: its name, and appending to it whatever the program does to its descriptors.

use core::ffi::c_int;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use crate::call::Direction;
use crate::config::{self, Config};
use crate::sys::{self, Errno, Fd};
use crate::text::Text;
use crate::{coverage, path};

const APPEND: c_int = libc::O_WRONLY | libc::O_APPEND;

pub struct Output {
    /// The path without its extension: `PREFIX-PROGRAM-HOST-PID`.
    pub stem: Text,
    pub path: Text,
    fd: AtomicI32,
    identity: (u64, u64),
    pid: c_int,
}

impl Output {
    /// Creates the file, or takes over the one whose stem is `before_exec` and gives it the new program's name.
    pub fn open(config: &Config, pid: c_int, before_exec: Option<&[u8]>) -> sys::Result<Self> {
        let extension: &[u8] = if config.compress { b".pfw.gz" } else { b".pfw" };
        let old = before_exec.map(|stem| (stem, Text::from_parts(&[stem, extension])));
        let old = old.and_then(|(stem, path)| Some((stem, Fd::open(path.as_c_str(), APPEND).ok()?, path)));
        // Process ids recur, and an earlier trace must never be overwritten or extended.
        for attempt in 0.. {
            let stem = stem(config, pid, attempt);
            let path = Text::from_parts(&[&stem, extension]);
            let opened = match &old {
                None => create(&path),
                Some((_, _, old_path)) if **old_path == *path => Fd::open(path.as_c_str(), APPEND),
                Some((_, _, old_path)) => sys::link(old_path.as_c_str(), path.as_c_str())
                    .and_then(|_| sys::unlink(old_path.as_c_str()))
                    .and_then(|_| Fd::open(path.as_c_str(), APPEND)),
            };
            match (opened, &old) {
                (Ok(file), _) => return Self::new(stem, path, file, pid),
                (Err(Errno(libc::EEXIST)), _) => {}
                (Err(error), None) => return Err(error),
                (Err(_), Some(_)) => break,
            }
        }
        // Without hard links the file keeps its old name.
        let (stem, file, path) = old.ok_or(Errno(libc::EEXIST))?;
        Self::new(Text::from_parts(&[stem]), path, file, pid)
    }

    fn new(stem: Text, path: Text, file: Fd, pid: c_int) -> sys::Result<Self> {
        let status = sys::fstat(file.0)?;
        Ok(Self { stem, path, fd: AtomicI32::new(move_aside(file)), identity: (status.st_dev, status.st_ino), pid })
    }

    /// The file's length, if `fd` is still this file.
    fn len_through(&self, fd: c_int) -> Option<usize> {
        sys::fstat(fd).ok().filter(|it| (it.st_dev, it.st_ino) == self.identity).map(|it| it.st_size as usize)
    }

    #[inline]
    pub fn is_descriptor(&self, fd: c_int) -> bool {
        fd == self.fd.load(Relaxed) && self.len_through(fd).is_some()
    }

    /// Appends all of `bytes` or nothing.
    pub fn append(&self, bytes: &[u8]) -> sys::Result<()> {
        let fd = self.fd.load(Relaxed);
        if let Some(len) = self.len_through(fd) {
            return write_whole(fd, len, bytes);
        }
        // The program has closed the descriptor, and the number may now be one of its own files.
        let reopened = move_aside(Fd::open(self.path.as_c_str(), APPEND)?);
        let _spare = self.fd.compare_exchange(fd, reopened, Relaxed, Relaxed).map_err(|_| Fd(reopened));
        write_whole(reopened, self.len_through(reopened).ok_or(Errno(libc::ESTALE))?, bytes)
    }

    /// Whether the caller is a forked copy of the process that this file belongs to.
    pub fn is_foreign(&self) -> bool {
        sys::pid() != self.pid
    }

    pub fn close(&self) {
        let fd = self.fd.swap(-1, Relaxed);
        if self.len_through(fd).is_some() {
            let _ = sys::close(fd);
        }
    }
}

/// The end of every stem of this process.
pub fn stem_suffix(config: &Config, pid: c_int) -> Text {
    let mut suffix = Text::from_parts(&[b"-"]);
    push_name(&mut suffix, &config.host);
    suffix.push(b"-");
    suffix.push_number(pid);
    suffix
}

fn stem(config: &Config, pid: c_int, attempt: u32) -> Text {
    let mut stem = Text::from_parts(&[&config.prefix, b"-"]);
    // SAFETY: the C library points this at `argv[0]` before any constructor runs.
    push_name(&mut stem, path::file_name(unsafe { config::program_invocation_name }.bytes()));
    if attempt > 0 {
        stem.push(b".");
        stem.push_number(attempt);
    }
    stem.push(&stem_suffix(config, pid));
    stem
}

fn push_name(stem: &mut Text, name: &[u8]) {
    for &byte in name.iter().take(64) {
        stem.push(&[if byte.is_ascii_alphanumeric() || b"._-+".contains(&byte) { byte } else { b'_' }]);
    }
}

fn create(path: &Text) -> sys::Result<Fd> {
    let create = || Fd::open(path.as_c_str(), APPEND | libc::O_CREAT | libc::O_EXCL);
    create().or_else(|error| {
        if error != Errno(libc::ENOENT) {
            return Err(error);
        }
        let mut refusal = None;
        for end in (1..path.len()).filter(|&end| path[end] == b'/') {
            let made = sys::mkdir(Text::from_parts(&[&path[..end]]).as_c_str());
            refusal = refusal.or(made.err().filter(|error| error.0 != libc::EEXIST));
        }
        create().map_err(|error| refusal.unwrap_or(error))
    })
}

/// Moves a descriptor to a high number, so that the program's files get the numbers they would get untraced.
fn move_aside(file: Fd) -> c_int {
    let high = sys::soft_limit(libc::RLIMIT_NOFILE).min(1024) as c_int - 8;
    match sys::duplicate_above(file.0, high.max(3)) {
        Ok(moved) => moved as c_int,
        Err(_) => core::mem::ManuallyDrop::new(file).0,
    }
}

/// Appends to a file of `len` bytes, and takes back a write that was cut short.
fn write_whole(fd: c_int, len: usize, bytes: &[u8]) -> sys::Result<()> {
    // Going past this limit would kill the program with SIGXFSZ.
    if (len + bytes.len()) as u64 > sys::soft_limit(libc::RLIMIT_FSIZE) {
        return Err(Errno(libc::EFBIG));
    }
    let written = loop {
        match sys::write(fd, bytes) {
            Err(Errno(libc::EINTR)) => {}
            result => break result?,
        }
    };
    coverage::account(Direction::Write, written as u64);
    if written < bytes.len() {
        sys::truncate(fd, sys::seek(fd, 0, libc::SEEK_CUR)?.saturating_sub(written))?;
        return Err(Errno(libc::ENOSPC));
    }
    Ok(())
}
