//! Times an intercepted call and records it, if its file is traced.

use core::ffi::c_int;

use crate::descriptors::{self, File};
use crate::interpose::Returned;
use crate::line::Line;
use crate::recorder::{Recorder, Span};
use crate::text::{self, CText, Text};
use crate::{coverage, path, process, python, sys};

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Posix,
    Stdio,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(i64),
    Text(&'a [u8]),
    /// Left out of the record.
    Unknown,
}

impl From<Option<i64>> for Value<'_> {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Unknown, Self::Number)
    }
}

pub type Args<'a> = &'a [(&'static str, Value<'a>)];

/// Makes [`Args`] from integer variables, under their own names.
macro_rules! args {
    ($($name:ident),*) => { &[$((stringify!($name), $crate::call::Value::Number($name as i64))),*] };
}
pub(crate) use args;

/// A name that a program passed, with the descriptor of the folder that it is relative to.
#[derive(Clone, Copy)]
pub struct At(pub c_int, pub CText);

impl At {
    pub fn cwd(name: CText) -> Self {
        Self(libc::AT_FDCWD, name)
    }

    /// Writes the absolute path. A name that is empty stands for the descriptor itself.
    fn locate(&self, path: &mut Text) -> Option<()> {
        let name = self.1.bytes();
        if !name.starts_with(b"/") {
            if self.0 == libc::AT_FDCWD {
                path::working_directory(path).ok().filter(|()| !name.is_empty())?;
            } else if !descriptors::known_path(self.0, path) {
                path::of_descriptor(self.0, path).ok().filter(|()| path.starts_with(b"/"))?;
            }
        }
        path::join(path, name);
        Some(())
    }

    /// Whether only the kernel can say which file was opened: `..` may follow a link, and `/dev/fd/3` is an alias.
    fn is_indirect(&self, flags: c_int) -> bool {
        let name = self.1.bytes();
        flags & libc::O_TMPFILE == libc::O_TMPFILE
            || !path::is_tidy(name) && text::contains(name, b"/..")
            || name.starts_with(b"..") && self.0 != libc::AT_FDCWD
            || name.starts_with(b"/dev/fd/")
            || name.starts_with(b"/dev/std")
            || name.starts_with(b"/proc/self/fd/")
    }
}

#[derive(Clone, Copy)]
pub struct Kind {
    pub layer: Layer,
    pub name: &'static str,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub span: Span,
    pub ret: i64,
    /// 0 unless the call failed.
    pub errno: c_int,
}

impl Kind {
    #[inline]
    fn is_wanted(self, recorder: &Recorder) -> bool {
        if self.layer == Layer::Posix { recorder.config.posix } else { recorder.config.stdio }
    }

    pub fn record(self, outcome: &Outcome, file: &File, args: Args) {
        self.record_with_target(outcome, file, None, args);
    }

    fn record_with_target(self, outcome: &Outcome, file: &File, target: Option<&[u8]>, args: Args) {
        let Some(recorder) = process::current().filter(|recorder| self.is_wanted(recorder)) else { return };
        recorder.record(|records| {
            let hash = records.announce_file(file);
            let target = target.map(|path| records.announce("FH", path));
            let head = |line: &mut Line| {
                line.raw(r#","name":""#).raw(self.name).raw(r#"","cat":""#);
                line.raw(if self.layer == Layer::Posix { b"POSIX" } else { b"STDIO" }).raw(r#"","type":3"#);
            };
            records.event(outcome.span, head, |line| {
                line.key("fhash").hash(hash).key("ret").number(outcome.ret);
                for (key, value) in args {
                    match *value {
                        Value::Number(number) => _ = line.key(key).number(number),
                        Value::Text(text) => _ = line.key(key).string(text),
                        Value::Unknown => {}
                    }
                }
                if let Some(target) = target {
                    line.key("newpath_hash").hash(target);
                }
                if outcome.errno != 0 {
                    line.key("errno").number(outcome.errno);
                }
            });
        });
    }
}

/// An intercepted call that has not been made yet.
pub struct Call<F> {
    pub kind: Kind,
    pub original: F,
}

impl<R: Returned, F: FnOnce() -> R> Call<F> {
    #[inline(always)]
    pub fn untraced(self) -> R {
        (self.original)()
    }

    #[inline(always)]
    pub fn timed(self) -> (R, Outcome) {
        let start = sys::now();
        let result = (self.original)();
        let (span, ret) = (Span { start, end: sys::now() }, result.number());
        (result, Outcome { span, ret, errno: if ret < 0 { sys::errno() } else { 0 } })
    }

    #[inline(always)]
    pub fn on_file(self, file: Option<File>, args: Args) -> R {
        let (Some(file), kind) = (file, self.kind) else { return self.untraced() };
        let (result, outcome) = self.timed();
        kind.record(&outcome, &file, args);
        result
    }

    #[inline(always)]
    pub fn on_descriptor(self, fd: c_int, args: Args) -> R {
        self.on_file(descriptors::lookup(fd), args)
    }

    /// Takes the file's name first: once the descriptor is closed, another thread may put a new one in its slot.
    #[inline(always)]
    pub fn close(self, fd: c_int) -> R {
        let Some(file) = descriptors::forget(fd) else { return self.untraced() };
        let mut path = Text::new();
        let is_named = matches!(file, File::Open { hash, slot: Some(slot) } if slot.copy_path(hash, &mut path));
        self.on_file(Some(if is_named { File::Named(&path) } else { file }), &[])
    }

    /// A read or write at `offset`, or at the descriptor's position. `size` is the argument that says how much.
    #[inline(always)]
    pub fn transfer(self, direction: Direction, fd: c_int, offset: Option<i64>, size: Args) -> R {
        let kind = self.kind;
        let result = match descriptors::lookup(fd) {
            None => self.untraced(),
            Some(file) => {
                let (result, outcome) = self.timed();
                let offset = offset.or_else(|| file.advance(fd, outcome.ret.max(0)));
                let size = size.first().copied().unwrap_or(("", Value::Unknown));
                kind.record(&outcome, &file, &[size, ("offset", offset.into())]);
                result
            }
        };
        coverage::account(direction, result.number().max(0) as u64);
        result
    }

    /// Makes the call, and then runs `after` if the process is traced.
    ///
    /// A name is read only after the kernel has accepted its address, so that a bad one still gives `EFAULT`.
    #[inline(always)]
    pub fn then(self, after: impl FnOnce(&Recorder, R, Finished)) -> R {
        let (Some(recorder), kind) = (process::current(), self.kind) else { return self.untraced() };
        let start = sys::now();
        let result = self.untraced();
        let errno = if result.number() < 0 { sys::errno() } else { 0 };
        if errno != libc::EFAULT {
            after(recorder, result, Finished { kind, start, ret: result.number(), errno });
        }
        result
    }

    #[inline(always)]
    pub fn on_path(self, at: At, args: Args) -> R {
        self.then(|recorder, _, finished| finished.on_path(recorder, at, args))
    }

    /// A call with an old and a new name, which is recorded if either is traced.
    #[inline(always)]
    pub fn on_paths(self, old: At, new: At) -> R {
        self.then(|recorder, _, finished| finished.on_paths(recorder, old, new))
    }

    /// A call that returns a new descriptor.
    #[inline(always)]
    pub fn open(self, at: At, flags: c_int, args: Args) -> R {
        let generation = (flags & libc::O_APPEND == 0).then(descriptors::generation);
        self.then(|recorder, _, finished| finished.opened(recorder, at, flags, generation, args))
    }
}

/// A call that names a file, and has just returned.
#[derive(Clone, Copy)]
pub struct Finished {
    kind: Kind,
    start: u64,
    pub ret: i64,
    errno: c_int,
}

impl Finished {
    /// Reads the clock only now, which spares most calls on files that are not traced.
    fn outcome(&self) -> Outcome {
        Outcome { span: Span { start: self.start, end: sys::now() }, ret: self.ret, errno: self.errno }
    }

    pub fn on_path(self, recorder: &Recorder, at: At, args: Args) {
        let name = at.1.bytes();
        python::notice(recorder, name);
        if name.is_empty() {
            let outcome = self.outcome();
            descriptors::lookup(at.0).inspect(|file| self.kind.record(&outcome, file, args));
        } else if !is_plainly_untraced(recorder, name) {
            // Python resolves its modules' paths one folder at a time, tens of thousands of times for PyTorch.
            if self.kind.name == "lstat" && recorder.config.scope.leads_to_interpreter(name) {
                return;
            }
            let (outcome, mut path) = (self.outcome(), Text::new());
            if at.locate(&mut path).is_some() && recorder.config.scope.includes(&path) {
                self.kind.record(&outcome, &File::Named(&path), args);
            }
        }
    }

    fn on_paths(self, recorder: &Recorder, old: At, new: At) {
        let (outcome, mut old_path, mut new_path) = (self.outcome(), Text::new(), Text::new());
        if old.locate(&mut old_path).and(new.locate(&mut new_path)).is_some()
            && (recorder.config.scope.includes(&old_path) || recorder.config.scope.includes(&new_path))
        {
            self.kind.record_with_target(&outcome, &File::Named(&old_path), Some(&new_path), &[]);
        }
    }

    /// Names the descriptor in `ret`. `generation` is as for [`descriptors::remember`].
    pub fn opened(self, recorder: &Recorder, at: At, flags: c_int, generation: Option<u64>, args: Args) {
        let fd = self.ret as c_int;
        if fd < 0 {
            return self.on_path(recorder, at, args);
        }
        let is_indirect = at.is_indirect(flags);
        if !is_indirect && is_plainly_untraced(recorder, at.1.bytes()) {
            return descriptors::ignore(fd);
        }
        let (outcome, mut path) = (self.outcome(), Text::new());
        if is_indirect || at.locate(&mut path).is_none() {
            descriptors::identify(recorder, fd).inspect(|file| self.kind.record(&outcome, file, args));
        } else if recorder.config.scope.includes(&path)
            && sys::fstat(fd).is_ok_and(|it| descriptors::is_file_or_folder(&it))
        {
            descriptors::remember(fd, &path, generation);
            self.kind.record(&outcome, &File::Named(&path), args);
        } else {
            descriptors::ignore(fd);
        }
    }
}

/// Settles the commonest untraced case, an absolute path into the system's folders, without copying it.
#[inline]
fn is_plainly_untraced(recorder: &Recorder, name: &[u8]) -> bool {
    name.starts_with(b"/") && !recorder.config.scope.includes(name) && path::is_tidy(name)
}
