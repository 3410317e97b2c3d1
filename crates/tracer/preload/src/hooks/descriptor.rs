//! POSIX calls on descriptors.

use core::ffi::{c_int, c_long, c_uint, c_void};

use crate::call::Direction::{self, Read, Write};
use crate::call::{Call, Kind, Layer, args};
use crate::interpose::{record, replace, replace_variadic};
use crate::text::CText;
use crate::{coverage, descriptors, process, sys};

type Memory = *mut c_void;

record! { Layer::Posix;
    fn read(fd: c_int, buffer: Memory, count: usize) -> isize = |call| call.transfer(Read, fd, None, args!(count));
    fn __read_chk as read(fd: c_int, buffer: Memory, count: usize, room: usize) -> isize =
        |call| call.transfer(Read, fd, None, args!(count));
    fn write(fd: c_int, buffer: Memory, count: usize) -> isize = |call| call.transfer(Write, fd, None, args!(count));
    fn pread | pread64(fd: c_int, buffer: Memory, count: usize, offset: i64) -> isize =
        |call| call.transfer(Read, fd, Some(offset), args!(count));
    fn __pread_chk | __pread64_chk as pread(
        fd: c_int, buffer: Memory, count: usize, offset: i64, room: usize
    ) -> isize =
        |call| call.transfer(Read, fd, Some(offset), args!(count));
    fn pwrite | pwrite64(fd: c_int, buffer: Memory, count: usize, offset: i64) -> isize =
        |call| call.transfer(Write, fd, Some(offset), args!(count));
    fn readv(fd: c_int, parts: Memory, iovcnt: c_int) -> isize = |call| call.transfer(Read, fd, None, args!(iovcnt));
    fn writev(fd: c_int, parts: Memory, iovcnt: c_int) -> isize = |call| call.transfer(Write, fd, None, args!(iovcnt));
    fn preadv | preadv64(fd: c_int, parts: Memory, iovcnt: c_int, offset: i64) -> isize =
        |call| call.transfer(Read, fd, Some(offset), args!(iovcnt));
    fn pwritev | pwritev64(fd: c_int, parts: Memory, iovcnt: c_int, offset: i64) -> isize =
        |call| call.transfer(Write, fd, Some(offset), args!(iovcnt));
    fn preadv2 | preadv64v2 as preadv(fd: c_int, parts: Memory, iovcnt: c_int, offset: i64, flags: c_int) -> isize =
        |call| call.transfer(Read, fd, (offset != -1).then_some(offset), args!(iovcnt));
    fn pwritev2 | pwritev64v2 as pwritev(
        fd: c_int, parts: Memory, iovcnt: c_int, offset: i64, flags: c_int
    ) -> isize = |call| {
        if flags & libc::RWF_APPEND != 0 {
            descriptors::share(fd);
        }
        call.transfer(Write, fd, (offset != -1).then_some(offset), args!(iovcnt))
    };
    fn vdprintf as dprintf(fd: c_int, format: CText, rest: Memory) -> c_int =
        |call| call.transfer(Write, fd, None, &[]);
    fn __vdprintf_chk as dprintf(fd: c_int, flag: c_int, format: CText, rest: Memory) -> c_int =
        |call| call.transfer(Write, fd, None, &[]);

    fn sendfile | sendfile64(to: c_int, from: c_int, offset: *mut i64, count: usize) -> isize =
        |call| copy(call, ["sendfile.read", "sendfile.write"], [(from, offset), (to, core::ptr::null_mut())], count);
    fn copy_file_range(
        from: c_int, source: *mut i64, to: c_int, target: *mut i64, count: usize, flags: c_uint
    ) -> isize =
        |call| copy(call, ["copy_file_range.read", "copy_file_range.write"], [(from, source), (to, target)], count);
    fn splice(from: c_int, source: *mut i64, to: c_int, target: *mut i64, count: usize, flags: c_uint) -> isize =
        |call| copy(call, ["splice.read", "splice.write"], [(from, source), (to, target)], count);

    fn lseek | lseek64(fd: c_int, offset: i64, whence: c_int) -> i64 = |call| {
        let file = descriptors::lookup(fd);
        let position = call.on_file(file, args!(offset, whence));
        file.filter(|_| position >= 0).inspect(|file| file.set_position(position));
        position
    };
    fn close(fd: c_int) -> c_int = |call| {
        // Untraced, the program would have found this number closed.
        if process::current().is_some_and(|recorder| recorder.journal.output.is_descriptor(fd)) {
            sys::set_errno(libc::EBADF);
            return -1;
        }
        call.close(fd)
    };
    fn mmap | mmap64(
        address: Memory, length: usize, prot: c_int, flags: c_int, fd: c_int, offset: i64
    ) -> Memory = |call| {
        let file = if flags & libc::MAP_ANONYMOUS == 0 { descriptors::lookup(fd) } else { None };
        if file.is_some() {
            coverage::allow_hidden(Read, length as u64);
            if prot & libc::PROT_WRITE != 0 && flags & libc::MAP_SHARED != 0 {
                coverage::allow_hidden(Write, length as u64);
            }
        }
        call.on_file(file, args!(length, prot, flags, offset))
    };

    fn fsync(fd: c_int) -> c_int = |call| call.on_descriptor(fd, &[]);
    fn fdatasync(fd: c_int) -> c_int = |call| call.on_descriptor(fd, &[]);
    fn syncfs(fd: c_int) -> c_int = |call| call.on_descriptor(fd, &[]);
    fn sync_file_range(fd: c_int, offset: i64, length: i64, flags: c_uint) -> c_int =
        |call| call.on_descriptor(fd, args!(offset, length, flags));
    fn ftruncate | ftruncate64(fd: c_int, length: i64) -> c_int = |call| call.on_descriptor(fd, args!(length));
    fn fallocate | fallocate64(fd: c_int, mode: c_int, offset: i64, length: i64) -> c_int =
        |call| call.on_descriptor(fd, args!(mode, offset, length));
    fn posix_fallocate | posix_fallocate64(fd: c_int, offset: i64, length: i64) -> c_int = |call| {
        let (Some(file), kind) = (descriptors::lookup(fd), call.kind) else { return call.untraced() };
        let (errno, mut outcome) = call.timed();
        outcome.errno = errno;
        kind.record(&outcome, &file, args!(offset, length));
        errno
    };
    fn fstat | fstat64(fd: c_int, status: Memory) -> c_int = |call| call.on_descriptor(fd, &[]);
    fn __fxstat | __fxstat64 as fstat(version: c_int, fd: c_int, status: Memory) -> c_int =
        |call| call.on_descriptor(fd, &[]);
}

replace_variadic!(dprintf, __dprintf_chk);

// These are not recorded, but change what a descriptor means.
replace! {
    fn dup(fd: c_int) -> c_int = |original| duplicated(fd, original(fd));
    fn dup2(fd: c_int, copy: c_int) -> c_int = |original| duplicated(fd, original(fd, copy));
    fn dup3(fd: c_int, copy: c_int, flags: c_int) -> c_int = |original| duplicated(fd, original(fd, copy, flags));
    fn fcntl | fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int = |original| {
        let result = original(fd, command, argument);
        match command {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => descriptors::duplicate(fd, result),
            libc::F_SETFL if argument as c_int & libc::O_APPEND != 0 => descriptors::share(fd),
            _ => {}
        }
        result
    };
    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int = |original| {
        closing_range(first as usize, last as usize, flags as usize);
        original(first, last, flags)
    };
    fn closefrom(first: c_int) -> () = |original| {
        descriptors::forget_range(first, c_int::MAX);
        original(first);
    };
    fn sendmsg(fd: c_int, message: *const libc::msghdr, flags: c_int) -> isize = |original| {
        let result = original(fd, message, flags);
        // SAFETY: the kernel has just read the message.
        if result >= 0 && unsafe { (*message).msg_controllen } > 0 {
            descriptors::share_all();
        }
        result
    };
    // Runtimes such as libuv close descriptors this way. Allocators call it while they start, when `dlsym` is unsafe.
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long = |_original| {
        before_raw_call(number, [a, b, c]);
        // SAFETY: this is the call that the program asked for.
        let result = unsafe { sys::call(number, [a, b, c, d, e, f]) };
        result.inspect_err(|error| sys::set_errno(error.0)).map_or(-1, |value| value as c_long)
    };
}

fn duplicated(original: c_int, copy: c_int) -> c_int {
    descriptors::duplicate(original, copy);
    copy
}

fn closing_range(first: usize, last: usize, flags: usize) {
    if flags as c_uint & libc::CLOSE_RANGE_CLOEXEC == 0 {
        let [first, last] = [first, last].map(|fd| c_int::try_from(fd as c_uint).unwrap_or(c_int::MAX));
        descriptors::forget_range(first, last);
    }
}

#[inline]
fn before_raw_call(number: c_long, [a, b, c]: [usize; 3]) {
    match number {
        libc::SYS_close => _ = descriptors::forget(a as c_int),
        libc::SYS_close_range => closing_range(a, b, c),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_dup2 => before_raw_call(libc::SYS_dup3, [a, b, c]),
        libc::SYS_dup3 => {
            descriptors::share(a as c_int);
            descriptors::forget(b as c_int);
        }
        libc::SYS_read | libc::SYS_write | libc::SYS_readv | libc::SYS_writev | libc::SYS_lseek | libc::SYS_dup => {
            descriptors::share(a as c_int);
        }
        libc::SYS_io_setup | libc::SYS_io_uring_setup => {
            [Read, Write].into_iter().for_each(|direction| coverage::allow_hidden(direction, u64::MAX));
        }
        _ => {}
    }
}

/// A copy inside the kernel, recorded as a read and a write. Each end has a descriptor and perhaps its own offset.
fn copy(
    call: Call<impl FnOnce() -> isize>,
    names: [&'static str; 2],
    ends: [(c_int, *mut i64); 2],
    count: usize,
) -> isize {
    let (files, kind) = (ends.map(|(fd, _)| descriptors::lookup(fd)), call.kind);
    let (result, outcome) = call.timed();
    let bytes = outcome.ret.max(0);
    for (side, direction) in [Direction::Read, Direction::Write].into_iter().enumerate() {
        coverage::account(direction, bytes as u64);
        let (Some(file), (fd, own_offset)) = (files[side], ends[side]) else { continue };
        let offset = if own_offset.is_null() {
            file.advance(fd, bytes)
        } else {
            // SAFETY: the call succeeded, so the kernel has just stored the offset after the copy there.
            (result >= 0).then(|| unsafe { own_offset.read_unaligned() } - bytes)
        };
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        Kind { name: names[side], ..kind }.record(
            &outcome,
            &file,
            &[("count", Some(count).into()), ("offset", offset.into())],
        );
    }
    result
}
