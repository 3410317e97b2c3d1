//! The spill file. It has no name, so it is gone when the process ends, however that happens.

use std::alloc::Layout;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};

use crate::{limit, residence, spill_folder};

/// The addresses to set aside, which cost nothing until they are used.
const MOST_BYTES: usize = 1 << 44;
const GROWTH_BYTES: usize = 4 << 20;
/// An empty file that is larger than this gives its disk space back.
const KEPT_BYTES: usize = 256 << 20;

/// The file is mapped at `START`, with room to grow to `ROOM` bytes, and is `LENGTH` long.
static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static ROOM: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
/// A forked child may still read the blocks in this many bytes, so they are never used again.
static INHERITED: AtomicUsize = AtomicUsize::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);
/// Whether [`Spill::failure`] is set.
static FAILED: AtomicBool = AtomicBool::new(false);
/// Held while [`LENGTH`] changes. Whoever needs both locks takes [`SPILL`] first.
static FILE: Mutex<Option<File>> = Mutex::new(None);
static SPILL: Mutex<Spill> = Mutex::new(Spill { blocks: rlsf::Tlsf::new(), pool_bytes: 0, live: 0, failure: None });

struct Spill {
    blocks: rlsf::Tlsf<'static, u64, u32, 40, 32>,
    /// How much of the file `blocks` has taken.
    pool_bytes: usize,
    live: usize,
    failure: Option<io::Error>,
}

fn lock() -> MutexGuard<'static, Spill> {
    SPILL.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn holds(block: *mut u8) -> bool {
    let room = ROOM.load(Acquire);
    block.addr().wrapping_sub(START.load(Relaxed).addr()) < room
}

/// Why the file could not grow, if that has happened since the last call. An allocator cannot report errors, so the
/// heap serves in the meantime.
pub fn take_failure() -> Option<io::Error> {
    (FAILED.load(Relaxed) && !is_inherited() && FAILED.swap(false, Relaxed)).then(|| lock().failure.take())?
}

#[cold]
pub(crate) fn allocate(layout: Layout) -> Option<*mut u8> {
    if FAILED.load(Relaxed) || is_inherited() {
        return None;
    }
    residence::scattered();
    let (mut spill, mut has_grown) = (lock(), false);
    let block = spill.blocks.allocate(layout).or_else(|| {
        match spill.grow(layout) {
            Ok(()) => has_grown = true,
            Err(cause) => {
                spill.failure = Some(cause);
                FAILED.store(true, Relaxed);
            }
        }
        spill.blocks.allocate(layout)
    })?;
    spill.live += 1;
    let next = spill.pool_bytes + GROWTH_BYTES;
    drop(spill);
    // Other threads go on while this one prepares the next growth. A failure counts only when that is needed.
    let _ = has_grown.then(|| lengthen(next));
    Some(block.as_ptr())
}

/// # Safety
///
/// The block must be from [`allocate`], with this layout.
#[cold]
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    if block.addr() - START.load(Relaxed).addr() < INHERITED.load(Relaxed) {
        return;
    }
    residence::scattered();
    let mut spill = lock();
    // SAFETY: by the caller's promise, the block is from `blocks`, and so is not null.
    unsafe { spill.blocks.deallocate(NonNull::new_unchecked(block), layout.align()) };
    spill.live -= 1;
    if spill.live == 0 && spill.pool_bytes > KEPT_BYTES {
        (spill.blocks, spill.pool_bytes) = (rlsf::Tlsf::new(), 0);
        let file = FILE.lock().unwrap_or_else(PoisonError::into_inner);
        LENGTH.store(0, Relaxed);
        let _ = file.as_ref().map(|file| file.set_len(0));
    }
}

impl Spill {
    fn grow(&mut self, layout: Layout) -> io::Result<()> {
        // Free blocks are listed by size class, and a request is rounded up to the next.
        let end = self.pool_bytes + layout.size() + layout.size() / 16 + layout.align() + 1024;
        if end > LENGTH.load(Acquire) {
            lengthen(end)?;
        }
        // SAFETY: these bytes are mapped, backed by the file, and in no other use. They begin where the pool ends.
        self.pool_bytes += unsafe {
            let start = NonNull::new_unchecked(START.load(Relaxed).add(self.pool_bytes));
            let bytes = NonNull::slice_from_raw_parts(start, LENGTH.load(Acquire) - self.pool_bytes);
            match self.pool_bytes {
                0 => self.blocks.insert_free_block_ptr(bytes).map_or(0, usize::from),
                _ => self.blocks.append_free_block_ptr(bytes),
            }
        };
        Ok(())
    }
}

/// Makes the file at least this long.
fn lengthen(least: usize) -> io::Result<()> {
    let mut file = FILE.lock().unwrap_or_else(PoisonError::into_inner);
    let file = match &mut *file {
        Some(file) => file,
        none => none.insert(map_new_file()?),
    };
    let (from, to) = (LENGTH.load(Relaxed), least.next_multiple_of(GROWTH_BYTES));
    if to <= from {
        return Ok(());
    }
    if to > ROOM.load(Relaxed) {
        return Err(io::Error::other("the limit on address space (ulimit -v) is reached"));
    }
    // The disk space is claimed now, since a full disk would otherwise show as SIGBUS at some later write.
    // SAFETY: the call takes no pointers.
    if let code @ 1.. = unsafe { libc::posix_fallocate(file.as_raw_fd(), from as i64, (to - from) as i64) } {
        return Err(io::Error::from_raw_os_error(code));
    }
    // The kernel caches and maps a file in the pieces in which it was written. Large ones are faster, and small ones
    // leave room for more places to be in use at once.
    let zeros = vec![0; (limit() / 2048).clamp(64 << 10, 512 << 10).next_power_of_two()];
    (from..to).step_by(zeros.len()).try_for_each(|at| file.write_all_at(&zeros, at as u64))?;
    LENGTH.store(to, Release);
    Ok(())
}

fn map_new_file() -> io::Result<File> {
    let file = tempfile::tempfile_in(spill_folder())?;
    residence::watch()?;
    let map = |room| {
        // SAFETY: a new mapping, at addresses that the kernel chooses, changes no memory in use.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), room, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
        (start != MAP_FAILED).then_some((start, room))
    };
    // Address space can be limited.
    let (start, room) =
        (0..18).find_map(|halvings| map(MOST_BYTES >> halvings)).ok_or_else(io::Error::last_os_error)?;
    DESCRIPTOR.store(file.as_raw_fd(), Relaxed);
    START.store(start.cast(), Relaxed);
    ROOM.store(room, Release);
    // SAFETY: the advice changes no contents. The handlers use only atomics and mmap, which are safe around a fork.
    unsafe {
        libc::madvise(start, room, libc::MADV_DONTDUMP);
        // One access would map 2 MiB, and a loop that jumps about would pass the limit before anyone could notice.
        libc::madvise(start, room, libc::MADV_NOHUGEPAGE);
        libc::pthread_atfork(Some(bequeath), Some(bequeath), Some(inherit));
    }
    Ok(file)
}

extern "C" fn bequeath() {
    INHERITED.fetch_max(LENGTH.load(Relaxed), Relaxed);
}

/// A forked child's writes must not reach its parent, and the lock may be held by a thread that it lacks.
extern "C" fn inherit() {
    if !IS_CHILD.swap(true, Relaxed) {
        INHERITED.store(usize::MAX, Relaxed);
        let (start, flags) = (START.load(Relaxed).cast(), MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE);
        // SAFETY: the new mapping has the same contents at the same addresses.
        unsafe { libc::mmap(start, LENGTH.load(Relaxed), PROT_READ | PROT_WRITE, flags, DESCRIPTOR.load(Relaxed), 0) };
    }
}

/// Unmaps the file's pages. The kernel keeps them cached while it has room, writes them out when it has not, and maps
/// each again when it is next used.
pub(crate) fn unmap_pages() {
    assert!(!is_inherited());
    // SAFETY: on a shared mapping of a file, this advice changes no contents. Only an inherited mapping is private.
    unsafe { libc::madvise(START.load(Relaxed).cast(), LENGTH.load(Relaxed), libc::MADV_DONTNEED) };
}

/// Whether this is a forked child, which can read its parent's blocks and cannot spill.
pub(crate) fn is_inherited() -> bool {
    IS_CHILD.load(Relaxed)
}
