//! Compares the bytes that the tracer saw with the kernel's own counts, to notice I/O that went round it.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::call::Direction;
use crate::line::Line;
use crate::sys;
use crate::text::{parse_number, split_once};
use crate::thread::Thread;

/// Less than this is put down to the C library's own reads, of locales and the like.
const NOTEWORTHY_BYTES: u64 = 1 << 20;
const NOTEWORTHY_SHARE: u64 = 10;

/// One value for each [`Direction`].
type Pair<T> = [T; 2];

#[repr(align(128))]
struct Shard(Pair<AtomicU64>);

const fn zeros() -> Pair<AtomicU64> {
    [AtomicU64::new(0), AtomicU64::new(0)]
}

/// Bytes of every intercepted call, traced or not, spread out so that threads seldom share a cache line.
static SEEN: [Shard; 32] = [const { Shard(zeros()) }; 32];
/// How much could have moved without a read or write call: through mapped files or asynchronous queues.
static HIDDEN: Pair<AtomicU64> = zeros();
static CALLS_BEFORE: Pair<AtomicU64> = zeros();
static STORAGE_BEFORE: Pair<AtomicU64> = zeros();

#[inline]
pub fn account(direction: Direction, bytes: u64) {
    let shard = (core::ptr::from_ref(Thread::current()) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59;
    SEEN[shard as usize].0[direction as usize].fetch_add(bytes, Relaxed);
}

pub fn allow_hidden(direction: Direction, bytes: u64) {
    HIDDEN[direction as usize].update(Relaxed, Relaxed, |hidden| hidden.saturating_add(bytes));
}

pub fn begin() {
    let kernel = Kernel::read(c"/proc/self/io").unwrap_or_default();
    for side in 0..2 {
        SEEN.iter().for_each(|shard| shard.0[side].store(0, Relaxed));
        HIDDEN[side].store(0, Relaxed);
        CALLS_BEFORE[side].store(kernel.calls[side], Relaxed);
        STORAGE_BEFORE[side].store(kernel.storage[side], Relaxed);
    }
}

#[derive(Default)]
struct Kernel {
    /// Bytes that read and write calls moved, to or from anything.
    calls: Pair<u64>,
    /// Bytes fetched from storage, or dirtied on their way to it, by any means.
    storage: Pair<u64>,
}

impl Kernel {
    fn read(path: &CStr) -> Option<Self> {
        let mut buffer = [0; 256];
        let text = sys::read_start(path, &mut buffer).ok()?;
        let value = |name: &[u8]| {
            let mut fields = text.split(|&byte| byte == b'\n').filter_map(|line| split_once(line, b':'));
            parse_number(fields.find(|(key, _)| *key == name)?.1)
        };
        Some(Self {
            calls: [value(b"rchar")?, value(b"wchar")?],
            storage: [value(b"read_bytes")?, value(b"write_bytes")?],
        })
    }
}

/// The kernel's bytes for this program, and the part of them that the tracer cannot account for.
pub struct Counts {
    kernel: Pair<u64>,
    missed: Pair<u64>,
}

impl Counts {
    pub fn so_far() -> Option<Self> {
        // A process's counts take in those of the children it has waited for. A thread's do not, and are a lower bound.
        let has_children = sys::usage_of_children().map_or(true, |usage| usage.ru_minflt > 0);
        let now = Kernel::read(if has_children { c"/proc/thread-self/io" } else { c"/proc/self/io" })?;
        let mut counts = Self { kernel: [0; 2], missed: [0; 2] };
        for side in 0..2 {
            let seen: u64 = SEEN.iter().map(|shard| shard.0[side].load(Relaxed)).sum();
            let calls = now.calls[side].saturating_sub(CALLS_BEFORE[side].load(Relaxed));
            let storage = now.storage[side].saturating_sub(STORAGE_BEFORE[side].load(Relaxed));
            let hidden = storage.saturating_sub(calls).min(HIDDEN[side].load(Relaxed));
            counts.kernel[side] = calls + hidden;
            counts.missed[side] = calls.saturating_sub(seen) + hidden;
        }
        Some(counts)
    }

    pub fn write(&self, line: &mut Line) {
        let keys = [("kernel_read_bytes", "missed_read_bytes"), ("kernel_write_bytes", "missed_write_bytes")];
        for ((kernel_key, missed_key), (kernel, missed)) in
            keys.into_iter().zip(self.kernel.into_iter().zip(self.missed))
        {
            line.key(kernel_key).number(kernel);
            if missed >= NOTEWORTHY_BYTES.max(kernel / NOTEWORTHY_SHARE) {
                line.key(missed_key).number(missed);
            }
        }
    }
}
