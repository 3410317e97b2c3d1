//! What the tracer keeps for each thread.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use crate::sys;

unsafe extern "C" {
    safe fn dft_thread_state() -> *const c_void;
}

/// Starts as zeros. The fields are atomic because a signal handler may use them in the middle of an update.
#[repr(C)]
pub struct Thread {
    /// The process in which `tid` was read, since a forked child inherits this whole structure.
    pid: AtomicI32,
    tid: AtomicI32,
    pub last_id: AtomicU64,
    /// The journal lane to try first.
    pub lane: AtomicUsize,
    called_vfork: AtomicBool,
    is_in_mpi: AtomicBool,
}

const _: () = assert!(size_of::<Thread>() <= 32, "shim.c reserves 32 bytes");

impl Thread {
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: the storage is large enough, aligned and zeroed, and the reference is never sent to another thread.
        unsafe { &*dft_thread_state().cast() }
    }

    #[inline]
    pub fn tid(&self, pid: c_int) -> c_int {
        if self.pid.load(Relaxed) != pid {
            self.tid.store(sys::identity(libc::SYS_gettid), Relaxed);
            self.last_id.store(0, Relaxed);
            self.lane.store(0, Relaxed);
            self.called_vfork.store(false, Relaxed);
            self.pid.store(pid, Relaxed);
        }
        self.tid.load(Relaxed)
    }

    #[inline]
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub fn is_in_mpi(&self) -> bool {
        self.is_in_mpi.load(Relaxed)
    }

    pub fn set_in_mpi(&self, is_in_mpi: bool) {
        self.is_in_mpi.store(is_in_mpi, Relaxed);
    }

    pub fn before_vfork(&self, pid: c_int) {
        self.tid(pid);
        self.called_vfork.store(true, Relaxed);
    }

    /// Whether this is the child of a `vfork`, which has its parent's memory but descriptors of its own.
    #[inline]
    pub fn is_vfork_child(&self) -> bool {
        self.called_vfork.load(Relaxed) && {
            let is_child = sys::pid() != self.pid.load(Relaxed);
            self.called_vfork.store(is_child, Relaxed);
            is_child
        }
    }
}
