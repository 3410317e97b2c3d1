//! Calls on stdio streams. Their events count the bytes that the program moved, not those of the stream's buffer.

use core::ffi::{c_char, c_int, c_long, c_void};

use crate::call::Direction::{self, Read, Write};
use crate::call::{Args, At, Call, Finished, Layer, Value, args};
use crate::interpose::{Returned, record, replace, replace_variadic};
use crate::recorder::Recorder;
use crate::text::CText;
use crate::{coverage, descriptors, sys};

type Memory = *mut c_void;

/// An open stream, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Stream(*mut libc::FILE);

unsafe extern "C" {
    static stdin: Stream;
    static stdout: Stream;
    fn fileno_unlocked(stream: Stream) -> c_int;
    fn ferror_unlocked(stream: Stream) -> c_int;
    fn __fbufsize(stream: Stream) -> usize;
}

impl Returned for Stream {
    const FAILURE: Self = Self(core::ptr::null_mut());

    fn number(self) -> i64 {
        self.0.number()
    }
}

impl Stream {
    fn input() -> Self {
        // SAFETY: a plain read of the C library's variable.
        unsafe { stdin }
    }

    fn output() -> Self {
        // SAFETY: a plain read of the C library's variable.
        unsafe { stdout }
    }

    /// Negative for a stream that has no descriptor.
    #[inline]
    pub fn fd(self) -> c_int {
        // SAFETY: the type's contract.
        if self.0.is_null() { -1 } else { sys::keeping_errno(|| unsafe { fileno_unlocked(self) }) }
    }

    fn position(self) -> Option<i64> {
        // SAFETY: the address is that of the original `ftello`, and the stream is open.
        let position = sys::keeping_errno(|| unsafe {
            Some(core::mem::transmute::<usize, unsafe extern "C" fn(Self) -> i64>(ftello::HOOK.original()?)(self))
        });
        position.filter(|position| *position >= 0)
    }

    fn has_failed(self) -> bool {
        // SAFETY: only called on a stream that has a descriptor, and so is not null.
        unsafe { ferror_unlocked(self) != 0 }
    }

    /// The kernel counts what the stream read ahead and now throws away, and that is not missed I/O.
    fn drop_read_ahead(self) {
        if !self.0.is_null() {
            // SAFETY: the type's contract.
            coverage::account(Read, unsafe { __fbufsize(self) } as u64);
        }
    }
}

/// What a call's result says about the bytes that it moved.
#[derive(Clone, Copy)]
enum Moved {
    All(usize),
    /// The call met the end of the file or an error, after at least this many bytes.
    Short(usize),
    /// Only the stream's position can tell.
    Unsaid,
}

impl Moved {
    fn items(done: usize, size: usize, count: usize) -> Self {
        if done == count { Self::All(done.wrapping_mul(size)) } else { Self::Short(done.wrapping_mul(size)) }
    }

    /// From a result that is negative on failure.
    fn unless_negative(result: impl Returned, bytes: impl FnOnce() -> usize) -> Self {
        if result.number() < 0 { Self::Short(0) } else { Self::All(bytes()) }
    }

    fn counted(result: impl Returned) -> Self {
        Self::unless_negative(result, || result.number() as usize)
    }

    fn character(result: c_int) -> Self {
        Self::unless_negative(result, || 1)
    }

    fn line(line: *mut c_char) -> Self {
        // SAFETY: `fgets` returns null, or the C string that it has just stored.
        Self::unless_negative(line, || unsafe { CText::from_ptr(line) }.bytes().len())
    }

    fn at_least(self) -> usize {
        match self {
            Self::All(bytes) | Self::Short(bytes) => bytes,
            Self::Unsaid => 0,
        }
    }
}

/// A read or write. With `items`, the `size` and `count` of `fread` or `fwrite`, `ret` counts items. Otherwise it
/// counts bytes: the real results would be the file's own characters, or make its end look like a failure.
#[inline(always)]
fn transfer<R: Returned>(
    call: Call<impl FnOnce() -> R>,
    direction: Direction,
    stream: Stream,
    items: Option<(usize, usize)>,
    moved: impl FnOnce(R) -> Moved,
) -> R {
    let (Some(file), kind) = (descriptors::lookup(stream.fd()), call.kind) else {
        let result = call.untraced();
        coverage::account(direction, moved(result).at_least() as u64);
        return result;
    };
    let offset = stream.position();
    let (result, mut outcome) = call.timed();
    let moved = moved(result);
    let mut bytes = moved.at_least() as i64;
    outcome.errno = 0;
    if !matches!(moved, Moved::All(_)) {
        if stream.has_failed() {
            outcome.errno = sys::errno();
        } else if let (Some(start), Some(end)) = (offset, stream.position()) {
            // A last item that the end of the file cut short was read too.
            bytes = bytes.max(end - start);
        }
    }
    if items.is_none() {
        outcome.ret = if outcome.errno == 0 { bytes } else { -1 };
    }
    let (size, count) = items.map(|(size, count)| (size as i64, count as i64)).unzip();
    let args =
        [("size", size.into()), ("count", count.into()), ("bytes", Some(bytes).into()), ("offset", offset.into())];
    kind.record(&outcome, &file, &args);
    coverage::account(direction, bytes as u64);
    result
}

fn opened(recorder: &Recorder, stream: Stream, mut finished: Finished, name: CText, mode: CText) {
    finished.ret = stream.fd().into();
    finished.opened(recorder, At::cwd(name), 0, None, &[("mode", Value::Text(mode.bytes()))]);
}

#[inline(always)]
fn reposition<R: Returned>(call: Call<impl FnOnce() -> R>, stream: Stream, args: Args) -> R {
    stream.drop_read_ahead();
    call.on_descriptor(stream.fd(), args)
}

record! { Layer::Stdio;
    fn fopen | fopen64(name: CText, mode: CText) -> Stream =
        |call| call.then(|recorder, stream, finished| opened(recorder, stream, finished, name, mode));
    fn freopen | freopen64(name: CText, mode: CText, stream: Stream) -> Stream = |call| {
        descriptors::forget(stream.fd());
        call.then(|recorder, stream, finished| opened(recorder, stream, finished, name, mode))
    };
    fn tmpfile | tmpfile64() -> Stream =
        |call| call.then(|recorder, stream, finished| opened(recorder, stream, finished, CText::NULL, CText::NULL));
    fn fclose(stream: Stream) -> c_int = |call| {
        stream.drop_read_ahead();
        call.close(stream.fd())
    };
    fn fflush | fflush_unlocked(stream: Stream) -> c_int = |call| call.on_descriptor(stream.fd(), &[]);

    fn fread | fread_unlocked(buffer: Memory, size: usize, count: usize, stream: Stream) -> usize =
        |call| transfer(call, Read, stream, Some((size, count)), |done| Moved::items(done, size, count));
    fn __fread_chk | __fread_unlocked_chk as fread(
        buffer: Memory, room: usize, size: usize, count: usize, stream: Stream
    ) -> usize =
        |call| transfer(call, Read, stream, Some((size, count)), |done| Moved::items(done, size, count));
    fn fgets | fgets_unlocked(buffer: Memory, len: c_int, stream: Stream) -> *mut c_char =
        |call| transfer(call, Read, stream, None, Moved::line);
    fn __fgets_chk | __fgets_unlocked_chk as fgets(
        buffer: Memory, room: usize, len: c_int, stream: Stream
    ) -> *mut c_char =
        |call| transfer(call, Read, stream, None, Moved::line);
    fn getline(line: Memory, room: Memory, stream: Stream) -> isize =
        |call| transfer(call, Read, stream, None, Moved::counted);
    fn getdelim | __getdelim(line: Memory, room: Memory, end: c_int, stream: Stream) -> isize =
        |call| transfer(call, Read, stream, None, Moved::counted);
    fn fgetc | getc | _IO_getc | fgetc_unlocked | getc_unlocked(stream: Stream) -> c_int =
        |call| transfer(call, Read, stream, None, Moved::character);
    fn getchar | getchar_unlocked as fgetc() -> c_int =
        |call| transfer(call, Read, Stream::input(), None, Moved::character);
    fn vfscanf | __isoc99_vfscanf | __isoc23_vfscanf as fscanf(stream: Stream, format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Read, stream, None, |_| Moved::Unsaid);
    fn vscanf | __isoc99_vscanf | __isoc23_vscanf as fscanf(format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Read, Stream::input(), None, |_| Moved::Unsaid);

    fn fwrite | fwrite_unlocked(buffer: Memory, size: usize, count: usize, stream: Stream) -> usize =
        |call| transfer(call, Write, stream, Some((size, count)), |done| Moved::items(done, size, count));
    fn fputs | fputs_unlocked(text: CText, stream: Stream) -> c_int =
        |call| transfer(call, Write, stream, None, |result| Moved::unless_negative(result, || text.bytes().len()));
    fn puts as fputs(text: CText) -> c_int =
        |call| {
            let with_newline = || text.bytes().len() + 1;
            transfer(call, Write, Stream::output(), None, |result| Moved::unless_negative(result, with_newline))
        };
    fn fputc | putc | _IO_putc | fputc_unlocked | putc_unlocked(character: c_int, stream: Stream) -> c_int =
        |call| transfer(call, Write, stream, None, Moved::character);
    fn putchar | putchar_unlocked as fputc(character: c_int) -> c_int =
        |call| transfer(call, Write, Stream::output(), None, Moved::character);
    fn vfprintf as fprintf(stream: Stream, format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Write, stream, None, Moved::counted);
    fn __vfprintf_chk as fprintf(stream: Stream, flag: c_int, format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Write, stream, None, Moved::counted);
    fn vprintf as fprintf(format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Write, Stream::output(), None, Moved::counted);
    fn __vprintf_chk as fprintf(flag: c_int, format: CText, rest: Memory) -> c_int =
        |call| transfer(call, Write, Stream::output(), None, Moved::counted);

    fn fseek | fseeko | fseeko64(stream: Stream, offset: c_long, whence: c_int) -> c_int =
        |call| reposition(call, stream, args!(offset, whence));
    fn fsetpos | fsetpos64(stream: Stream, position: Memory) -> c_int = |call| reposition(call, stream, &[]);
    fn rewind(stream: Stream) -> () = |call| reposition(call, stream, &[]);
    fn ftell | ftello | ftello64(stream: Stream) -> c_long = |call| call.on_descriptor(stream.fd(), &[]);
    fn fgetpos | fgetpos64(stream: Stream, position: Memory) -> c_int = |call| call.on_descriptor(stream.fd(), &[]);
}

replace_variadic!(printf, fprintf, __printf_chk, __fprintf_chk);
replace_variadic!(scanf, fscanf, __isoc99_scanf, __isoc99_fscanf, __isoc23_scanf, __isoc23_fscanf);

replace! {
    // Not an event: the file's opening has been counted already.
    fn fdopen(fd: c_int, mode: CText) -> Stream = |original| {
        descriptors::share(fd);
        original(fd, mode)
    };
    fn pclose | endmntent(stream: Stream) -> c_int = |original| {
        descriptors::forget(stream.fd());
        original(stream)
    };
}
