//! The allocator and the lock that `std` would provide.

use core::cell::UnsafeCell;

#[cfg(panic = "abort")]
#[global_allocator]
static MALLOC: Malloc = Malloc;

#[cfg(panic = "abort")]
struct Malloc;

#[cfg(panic = "abort")]
// SAFETY: `malloc` aligns to 16 bytes, and stricter requests are refused.
unsafe impl core::alloc::GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: core::alloc::Layout) -> *mut u8 {
        // SAFETY: `malloc` has no preconditions.
        if layout.align() > 16 { core::ptr::null_mut() } else { unsafe { libc::malloc(layout.size()).cast() } }
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: core::alloc::Layout) {
        // SAFETY: the memory came from `alloc`.
        unsafe { libc::free(memory.cast()) }
    }
}

pub struct Mutex<T> {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the lock.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&'static self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: a static lock never moves, and holding it makes this the only reference to the value.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            let result = work(&mut *self.value.get());
            libc::pthread_mutex_unlock(self.lock.get());
            result
        }
    }
}
