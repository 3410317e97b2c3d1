//! Keeps the process within a memory limit, whatever it computes.
//!
//! Once the heap holds its share of the limit, [`Limited`] places new blocks in a nameless temporary file that is
//! mapped into memory, and that file's pages are given back to the kernel whenever too many are resident. So no reader
//! or analysis needs a second form for large inputs; each only has to go through its data in order.

mod machine;
mod residence;
mod spill;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

pub use machine::{default_limit, spill_folder};
pub use residence::scattered;
pub use spill::take_failure;

/// About what the program's own code takes.
const PROGRAM_BYTES: usize = 64 << 20;
pub const LEAST_LIMIT: usize = 2 * PROGRAM_BYTES;
/// From this size a block leaves the heap before the many small ones do, which would all wait for the file's lock.
const LARGE_BYTES: usize = 64 << 10;
/// A thread adds its part to [`HEAP_BYTES`] in steps of this size.
const COUNTED_BYTES: isize = 256 << 10;

static LIMIT: AtomicUsize = AtomicUsize::new(isize::MAX as usize);
static HEAP_BYTES: AtomicIsize = AtomicIsize::new(0);

#[derive(Clone, Copy)]
enum Purpose {
    Work,
    Bulk,
    /// The spill file's own bookkeeping, which must not need the spill file.
    Spilling,
}

thread_local! {
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::Work) };
    static UNCOUNTED: Cell<isize> = const { Cell::new(0) };
}

/// Applies to what is allocated from now on, if [`Limited`] is the global allocator.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes.min(isize::MAX as usize), Relaxed);
}

pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Marks what `make` allocates on this thread as the first to spill: data that is written once and read in order.
pub fn bulk<T>(make: impl FnOnce() -> T) -> T {
    with_purpose(Purpose::Bulk, make)
}

fn with_purpose<T>(purpose: Purpose, work: impl FnOnce() -> T) -> T {
    struct Restore(Purpose);
    impl Drop for Restore {
        fn drop(&mut self) {
            PURPOSE.set(self.0);
        }
    }
    let _restore = Restore(PURPOSE.replace(purpose));
    work()
}

#[inline]
fn count(bytes: isize) {
    let uncounted = UNCOUNTED.get() + bytes;
    UNCOUNTED.set(uncounted);
    if uncounted.abs() >= COUNTED_BYTES {
        HEAP_BYTES.fetch_add(UNCOUNTED.take(), Relaxed);
    }
}

/// A block of the spill file, if the heap has no room for one. The rest of the limit is for the heap's own waste and
/// the file's pages in use.
#[inline]
fn spilled(layout: Layout) -> Option<*mut u8> {
    let (wanted, tenth) =
        (HEAP_BYTES.load(Relaxed).max(0) as usize + layout.size(), limit().saturating_sub(PROGRAM_BYTES) / 10);
    if wanted <= 2 * tenth {
        return None;
    }
    let tenths = match PURPOSE.get() {
        Purpose::Spilling => return None,
        Purpose::Bulk => 2,
        Purpose::Work if layout.size() >= LARGE_BYTES => 6,
        Purpose::Work => 7,
    };
    (wanted > tenths * tenth).then(|| with_purpose(Purpose::Spilling, || spill::allocate(layout)))?
}

/// A global allocator that uses `Heap` for as much as the limit allows.
pub struct Limited<Heap>(pub Heap);

// SAFETY: a block comes from the heap or from the spill file, which never hands out the same bytes twice, and goes back
// to where its address says that it came from. Nothing here unwinds.
unsafe impl<Heap: GlobalAlloc> GlobalAlloc for Limited<Heap> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        spilled(layout).unwrap_or_else(|| {
            count(layout.size() as isize);
            // SAFETY: the caller's promises are those that the heap asks for.
            unsafe { self.0.alloc(layout) }
        })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if let Some(block) = spilled(layout) {
            // SAFETY: the block has this many bytes.
            unsafe { block.write_bytes(0, layout.size()) };
            return block;
        }
        count(layout.size() as isize);
        // SAFETY: as in `alloc`.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if spill::holds(block) {
            // SAFETY: the caller got the block from us, with this layout, and it lies in the spill file.
            return unsafe { spill::free(block, layout) };
        }
        count(-(layout.size() as isize));
        // SAFETY: every other block is the heap's.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a layout with the old alignment.
        let resized = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        let moved = match spill::holds(block) {
            // SAFETY: the size is not 0, as the caller promises.
            true => Some(unsafe { self.alloc(resized) }),
            false => spilled(resized),
        };
        let Some(moved) = moved else {
            count(size as isize - layout.size() as isize);
            // SAFETY: the block is the heap's.
            return unsafe { self.0.realloc(block, layout, size) };
        };
        if !moved.is_null() {
            // SAFETY: the two blocks are distinct, and both hold the smaller size.
            unsafe {
                block.copy_to_nonoverlapping(moved, size.min(layout.size()));
                self.dealloc(block, layout);
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: Limited<std::alloc::System> = Limited(std::alloc::System);

    #[test]
    fn blocks_keep_their_bytes_as_they_move_between_heap_and_file() {
        set_limit(PROGRAM_BYTES + (4 << 20));
        let work = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut blocks: Vec<(u8, Vec<u8>)> = vec![Default::default(); 40];
            let mut places = [false; 2];
            for _ in 0..1500 {
                let (fill, block) = &mut blocks[random.usize(..40)];
                assert!(block.iter().all(|byte| byte == fill));
                let bits = random.u32(..19);
                let size = random.usize(..1 << bits);
                match random.u8(..4) {
                    0 => (*fill, *block) = (0, vec![0; size]),
                    1 => (*fill, *block) = (size as u8, bulk(|| vec![size as u8; size])),
                    _ => block.resize(size, *fill),
                }
                block.shrink_to(random.usize(..1 << 19));
                places[usize::from(spill::holds(block.as_mut_ptr()))] = true;
            }
            places
        };
        std::thread::scope(|scope| {
            for thread in [1, 2, 3].map(|seed| scope.spawn(move || work(seed))) {
                assert_eq!(thread.join().unwrap(), [true; 2]);
            }
        });
        assert!(take_failure().is_none());
    }
}
