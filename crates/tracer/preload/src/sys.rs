//! Raw system calls. They leave `errno` alone, are not cancellation points and never re-enter the tracer.

use core::ffi::{CStr, c_int, c_long};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Errno(pub c_int);

pub type Result<T> = core::result::Result<T, Errno>;

/// Makes a system call.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize> {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inlateout("rax") number as isize => result, in("rdi") args[0], in("rsi") args[1],
            in("rdx") args[2], in("r10") args[3], in("r8") args[4], in("r9") args[5], lateout("rcx") _,
            lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") number, inlateout("x0") args[0] as isize => result, in("x1") args[1],
            in("x2") args[2], in("x3") args[3], in("x4") args[4], in("x5") args[5], options(nostack));
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as c_int)) } else { Ok(result as usize) }
}

/// Declares safe wrappers, each of which passes only numbers and memory that its parameters borrow.
macro_rules! wrappers {
    ($($name:ident($($param:ident: $kind:ty),*) = $number:ident($($arg:expr),*);)*) => {$(
        pub fn $name($($param: $kind),*) -> Result<usize> {
            // SAFETY: every pointer comes from a reference that covers what the kernel reads or writes.
            unsafe { call(libc::$number, [$($arg as usize),*]) }
        }
    )*};
}

const CWD: c_int = libc::AT_FDCWD;

wrappers! {
    read(fd: c_int, buffer: &mut [u8]) = SYS_read(fd, buffer.as_mut_ptr(), buffer.len());
    write(fd: c_int, bytes: &[u8]) = SYS_write(fd, bytes.as_ptr(), bytes.len());
    seek(fd: c_int, offset: i64, whence: c_int) = SYS_lseek(fd, offset, whence);
    truncate(fd: c_int, len: usize) = SYS_ftruncate(fd, len);
    close(fd: c_int) = SYS_close(fd);
    duplicate_above(fd: c_int, lowest: c_int) = SYS_fcntl(fd, libc::F_DUPFD_CLOEXEC, lowest);
    mkdir(path: &CStr) = SYS_mkdirat(CWD, path.as_ptr(), 0o777);
    unlink(path: &CStr) = SYS_unlinkat(CWD, path.as_ptr(), 0);
    link(old: &CStr, new: &CStr) = SYS_linkat(CWD, old.as_ptr(), CWD, new.as_ptr(), 0);
    readlink(path: &CStr, into: &mut [MaybeUninit<u8>]) =
        SYS_readlinkat(CWD, path.as_ptr(), into.as_mut_ptr(), into.len());
    getcwd(into: &mut [MaybeUninit<u8>]) = SYS_getcwd(into.as_mut_ptr(), into.len());
    nanosleep(time: &libc::timespec) = SYS_nanosleep(&raw const *time, 0);
    swap_signal_mask(mask: &mut u64) = SYS_rt_sigprocmask(libc::SIG_SETMASK, &raw const *mask, &raw mut *mask, 8);
}

/// Makes a call that takes no arguments and cannot fail, such as `getpid`.
pub fn identity(number: c_long) -> c_int {
    // SAFETY: only calls without arguments are passed here.
    unsafe { call(number, []) }.unwrap_or(0) as c_int
}

pub fn pid() -> c_int {
    identity(libc::SYS_getpid)
}

/// Makes a call that fills a plain C structure, whose address `args` places.
fn filled<T, const N: usize>(number: c_long, args: impl FnOnce(usize) -> [usize; N]) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the callers below name the structure that their call fills, and all zeros is a valid value of each.
    unsafe { call(number, args(value.as_mut_ptr() as usize)).map(|_| value.assume_init()) }
}

pub fn fstat(fd: c_int) -> Result<libc::stat> {
    filled(libc::SYS_fstat, |status| [fd as usize, status])
}

pub fn stat(path: &CStr) -> Result<libc::stat> {
    filled(libc::SYS_newfstatat, |status| [CWD as usize, path.as_ptr() as usize, status, 0])
}

pub fn is_kind(status: &libc::stat, kind: libc::mode_t) -> bool {
    status.st_mode & libc::S_IFMT == kind
}

pub fn uname() -> Result<libc::utsname> {
    filled(libc::SYS_uname, |names| [names])
}

pub fn usage_of_children() -> Result<libc::rusage> {
    filled(libc::SYS_getrusage, |usage| [libc::RUSAGE_CHILDREN as usize, usage])
}

pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    filled::<libc::rlimit, 4>(libc::SYS_prlimit64, |limit| [0, resource as usize, 0, limit])
        .map_or(u64::MAX, |limit| limit.rlim_cur)
}

/// A descriptor of the tracer's own, closed when dropped.
pub struct Fd(pub c_int);

impl Fd {
    pub fn open(path: &CStr, flags: c_int) -> Result<Self> {
        let args = [CWD as usize, path.as_ptr() as usize, (flags | libc::O_CLOEXEC) as usize, 0o666];
        // SAFETY: the path is a C string.
        unsafe { call(libc::SYS_openat, args) }.map(|fd| Self(fd as c_int))
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        let _ = close(self.0);
    }
}

/// Reads the start of a file.
pub fn read_start<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let len = read(Fd::open(path, libc::O_RDONLY)?.0, buffer)?;
    Ok(&buffer[..len])
}

/// Mapped memory, unmapped when dropped.
pub struct Pages {
    start: *mut u8,
    len: usize,
}

impl Pages {
    const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

    /// Points `place` at zeros for good, unless another thread has done so or memory has run out.
    pub fn map_once<T>(place: &AtomicPtr<T>, prepare: impl FnOnce(&Self)) {
        if place.load(Acquire).is_null()
            && let Ok(pages) = Self::zeroed(size_of::<T>()).inspect(prepare)
            && place.compare_exchange(core::ptr::null_mut(), pages.start().cast(), AcqRel, Acquire).is_ok()
        {
            pages.leak::<T>();
        }
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        Self::map(0, len, Self::PRIVATE, -1, 0)
    }

    pub fn of_file(fd: &Fd, offset: usize, len: usize) -> Result<Self> {
        Self::map(0, len, libc::MAP_SHARED, fd.0, offset)
    }

    /// Puts private zeros in place of a file's pages, so that later stores no longer reach the file.
    pub fn detach(&self) {
        core::mem::forget(Self::map(self.start as usize, self.len, Self::PRIVATE | libc::MAP_FIXED, -1, 0));
    }

    fn map(at: usize, len: usize, flags: c_int, fd: c_int, offset: usize) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the only fixed address ever passed is that of pages which the caller owns.
        let start = unsafe { call(libc::SYS_mmap, [at, len, access as usize, flags as usize, fd as usize, offset]) }?;
        Ok(Self { start: start as *mut u8, len })
    }

    /// Makes the kernel hand zeros to the child of any kind of fork. Kernels before 4.14 refuse.
    pub fn wipe_on_fork(&self) {
        // SAFETY: the range is ours, and its owner expects the zeros.
        let _ = unsafe { call(libc::SYS_madvise, [self.start as usize, self.len, libc::MADV_WIPEONFORK as usize]) };
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is readable, writable and ours alone.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub fn leak<T>(self) -> *mut T {
        core::mem::ManuallyDrop::new(self).start.cast()
    }

    /// # Safety
    /// The range must have come from [`Pages::leak`] and be out of use.
    pub unsafe fn reclaim(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives `self`.
        let _ = unsafe { call(libc::SYS_munmap, [self.start as usize, self.len]) };
    }
}

/// Moves a value to memory that is never freed.
pub fn leak<T>(value: T) -> Result<&'static mut T> {
    let place = Pages::zeroed(size_of::<T>())?.leak::<T>();
    // SAFETY: the fresh mapping is large enough, aligned to a page and never unmapped.
    unsafe {
        place.write(value);
        Ok(&mut *place)
    }
}

/// Nanoseconds since the Unix epoch.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid. This goes through the C library to reach the vDSO, and cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn pause() {
    let _ = nanosleep(&libc::timespec { tv_sec: 0, tv_nsec: 100_000 });
}

pub fn errno() -> c_int {
    // SAFETY: the location is valid for the life of the thread.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: the location is valid for the life of the thread.
    unsafe { *libc::__errno_location() = value }
}

/// Runs code that calls the C library, without letting it change the program's `errno`.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}

pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let mut mask = u64::MAX;
    let _ = swap_signal_mask(&mut mask);
    let result = work();
    let _ = swap_signal_mask(&mut mask);
    result
}
