//! POSIX calls that name a file or walk a folder.

use core::ffi::{c_int, c_uint, c_void};

use libc::DIR;

use crate::call::{At, Layer, Value, args};
use crate::interpose::record;
use crate::text::CText;
use crate::{descriptors, sys};

type Memory = *mut c_void;

const CREATE: c_int = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;

record! { Layer::Posix;
    fn open | open64(name: CText, flags: c_int, mode: c_uint) -> c_int =
        |call| call.open(At::cwd(name), flags, &open_args(flags, mode));
    fn __open_2 | __open64_2 as open(name: CText, flags: c_int) -> c_int =
        |call| call.open(At::cwd(name), flags, args!(flags));
    fn openat | openat64(folder: c_int, name: CText, flags: c_int, mode: c_uint) -> c_int =
        |call| call.open(At(folder, name), flags, &open_args(flags, mode));
    fn __openat_2 | __openat64_2 as openat(folder: c_int, name: CText, flags: c_int) -> c_int =
        |call| call.open(At(folder, name), flags, args!(flags));
    fn creat | creat64(name: CText, mode: c_uint) -> c_int = |call| call.open(At::cwd(name), CREATE, args!(mode));
    fn mkstemp | mkstemp64(name: CText) -> c_int = |call| call.open(At::cwd(name), CREATE, &[]);
    fn mkostemp | mkostemp64 as mkstemp(name: CText, flags: c_int) -> c_int =
        |call| call.open(At::cwd(name), flags, &[]);
    fn mkstemps | mkstemps64 as mkstemp(name: CText, suffix: c_int) -> c_int =
        |call| call.open(At::cwd(name), CREATE, &[]);
    fn mkostemps | mkostemps64 as mkstemp(name: CText, suffix: c_int, flags: c_int) -> c_int =
        |call| call.open(At::cwd(name), flags, &[]);

    fn stat | stat64(name: CText, status: Memory) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn lstat | lstat64(name: CText, status: Memory) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn fstatat | fstatat64(folder: c_int, name: CText, status: Memory, flags: c_int) -> c_int =
        |call| call.on_path(At(folder, name), &[]);
    fn statx(folder: c_int, name: CText, flags: c_int, mask: c_uint, status: Memory) -> c_int =
        |call| call.on_path(At(folder, name), &[]);
    fn __xstat | __xstat64 as stat(version: c_int, name: CText, status: Memory) -> c_int =
        |call| call.on_path(At::cwd(name), &[]);
    fn __lxstat | __lxstat64 as lstat(version: c_int, name: CText, status: Memory) -> c_int =
        |call| call.on_path(At::cwd(name), &[]);
    fn __fxstatat | __fxstatat64 as fstatat(
        version: c_int, folder: c_int, name: CText, status: Memory, flags: c_int
    ) -> c_int =
        |call| call.on_path(At(folder, name), &[]);
    fn access(name: CText, mode: c_int) -> c_int = |call| call.on_path(At::cwd(name), args!(mode));
    fn faccessat(folder: c_int, name: CText, mode: c_int, flags: c_int) -> c_int =
        |call| call.on_path(At(folder, name), args!(mode));

    fn truncate | truncate64(name: CText, length: i64) -> c_int = |call| call.on_path(At::cwd(name), args!(length));
    fn unlink(name: CText) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn unlinkat(folder: c_int, name: CText, flags: c_int) -> c_int =
        |call| call.on_path(At(folder, name), args!(flags));
    fn remove(name: CText) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn rename(old: CText, new: CText) -> c_int = |call| call.on_paths(At::cwd(old), At::cwd(new));
    fn renameat(from: c_int, old: CText, to: c_int, new: CText) -> c_int =
        |call| call.on_paths(At(from, old), At(to, new));
    fn renameat2 as renameat(from: c_int, old: CText, to: c_int, new: CText, flags: c_uint) -> c_int =
        |call| call.on_paths(At(from, old), At(to, new));
    fn link(old: CText, new: CText) -> c_int = |call| call.on_paths(At::cwd(old), At::cwd(new));
    fn linkat(from: c_int, old: CText, to: c_int, new: CText, flags: c_int) -> c_int =
        |call| call.on_paths(At(from, old), At(to, new));
    fn symlink(target: CText, name: CText) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn symlinkat(target: CText, folder: c_int, name: CText) -> c_int = |call| call.on_path(At(folder, name), &[]);

    fn mkdir(name: CText, mode: c_uint) -> c_int = |call| call.on_path(At::cwd(name), args!(mode));
    fn mkdirat(folder: c_int, name: CText, mode: c_uint) -> c_int = |call| call.on_path(At(folder, name), args!(mode));
    fn rmdir(name: CText) -> c_int = |call| call.on_path(At::cwd(name), &[]);
    fn opendir(name: CText) -> *mut DIR = |call| call.then(|recorder, folder, mut finished| {
        finished.ret = fd_of(folder).into();
        finished.opened(recorder, At::cwd(name), 0, None, &[]);
    });
    fn readdir | readdir64(folder: *mut DIR) -> Memory = |call| {
        let (Some(file), kind) = (descriptors::lookup(fd_of(folder)), call.kind) else { return call.untraced() };
        // Only `errno` tells a failure from the end of the folder.
        let before = sys::errno();
        sys::set_errno(0);
        let (entry, mut outcome) = call.timed();
        if sys::errno() == 0 {
            sys::set_errno(before);
        }
        outcome.ret = if outcome.errno != 0 { -1 } else { i64::from(!entry.is_null()) };
        kind.record(&outcome, &file, &[]);
        entry
    };
    fn closedir(folder: *mut DIR) -> c_int = |call| call.close(fd_of(folder));
}

/// Without a flag that creates a file, the mode is whatever a register held.
fn open_args(flags: c_int, mode: c_uint) -> [(&'static str, Value<'static>); 2] {
    let creates = flags & libc::O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
    [("flags", Value::Number(flags.into())), ("mode", creates.then_some(mode.into()).into())]
}

fn fd_of(folder: *mut DIR) -> c_int {
    // SAFETY: the program passed the stream to a function that needs it open, or has just been given it.
    if folder.is_null() { -1 } else { unsafe { libc::dirfd(folder) } }
}
