//! Knows which file each descriptor stands for.
//!
//! A descriptor is named when the program opens it. One that came about unseen (inherited, or opened inside the C
//! library) is named by the kernel on first use. So the table only has to forget a descriptor when it is closed.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicPtr, AtomicU64, AtomicUsize};

use crate::recorder::Recorder;
use crate::sys::{self, Pages};
use crate::text::{self, Text};
use crate::thread::Thread;
use crate::{path, process};

const BLOCK_SLOTS: usize = 1024;
const PATH_WORDS: usize = 59;
const LONG_PATH_WORDS: usize = 8 << 10;

/// Values of `Slot::hash` that no path has.
const UNKNOWN: u64 = 0;
const IGNORED: u64 = u64::MAX;

type Block = [Slot; BLOCK_SLOTS];

/// Blocks are mapped on first use. Descriptors beyond the last are named anew at each call.
static BLOCKS: [AtomicPtr<Block>; 2048] = [const { AtomicPtr::new(null_mut()) }; 2048];
static BLOCKS_IN_USE: AtomicUsize = AtomicUsize::new(0);
/// Advances whenever another process may have gained this one's descriptors.
static GENERATION: AtomicU64 = AtomicU64::new(1);

/// Valid as all zeros.
pub struct Slot {
    hash: AtomicU64,
    /// While this equals `GENERATION`, only calls on this descriptor move its position.
    sole_user_in: AtomicU64,
    position: AtomicI64,
    path_len: AtomicUsize,
    path: [AtomicU64; PATH_WORDS],
    /// Mapped when the first path comes that is too long for `path`.
    long_path: AtomicPtr<[AtomicU64; LONG_PATH_WORDS]>,
}

/// A traced file.
#[derive(Clone, Copy)]
pub enum File<'a> {
    Named(&'a [u8]),
    Open { hash: u64, slot: Option<&'static Slot> },
}

#[inline]
fn existing_slot(fd: c_int) -> Option<&'static Slot> {
    let fd = usize::try_from(fd).ok()?;
    // SAFETY: a block is null, or zeroed memory that is never unmapped.
    unsafe { BLOCKS.get(fd / BLOCK_SLOTS)?.load(Acquire).as_ref() }.map(|block| &block[fd % BLOCK_SLOTS])
}

/// The slot to change for `fd`. The child of a `vfork` must leave its parent's table alone.
fn own_slot(fd: c_int) -> Option<&'static Slot> {
    if Thread::current().is_vfork_child() {
        return None;
    }
    existing_slot(fd).or_else(|| {
        let index = usize::try_from(fd).ok()? / BLOCK_SLOTS;
        let block = BLOCKS.get(index)?;
        BLOCKS_IN_USE.fetch_max(index + 1, Relaxed);
        Pages::map_once(block, |_| ());
        existing_slot(fd)
    })
}

/// The file behind `fd`, if it is traced.
#[inline(always)]
pub fn lookup(fd: c_int) -> Option<File<'static>> {
    let slot = existing_slot(fd);
    match slot.map_or(UNKNOWN, |slot| slot.hash.load(Acquire)) {
        IGNORED => None,
        hash if hash != UNKNOWN && !Thread::current().is_vfork_child() => Some(File::Open { hash, slot }),
        _ if fd < 0 => None,
        _ => identify(process::current()?, fd),
    }
}

/// Asks the kernel what `fd` is.
#[cold]
pub fn identify(recorder: &Recorder, fd: c_int) -> Option<File<'static>> {
    let status = sys::fstat(fd).ok()?;
    let mut path = Text::new();
    if is_file_or_folder(&status) && path::of_descriptor(fd, &mut path).is_ok() {
        if let Some(name) = path.strip_suffix(b" (deleted)").filter(|_| status.st_nlink == 0) {
            path.truncate(name.len());
        }
        if path.starts_with(b"/") && !path.starts_with(b"/memfd:") && recorder.config.scope.includes(&path) {
            recorder.record(|records| _ = records.announce("FH", &path));
            return Some(remember(fd, &path, None));
        }
    }
    ignore(fd);
    None
}

pub fn is_file_or_folder(status: &libc::stat) -> bool {
    sys::is_kind(status, libc::S_IFREG) || sys::is_kind(status, libc::S_IFDIR)
}

/// Names a descriptor. `opened_in` is the [`generation`] before it was opened, if its position is known to be 0.
pub fn remember(fd: c_int, path: &[u8], opened_in: Option<u64>) -> File<'static> {
    let (hash, slot) = (text::hash(path), own_slot(fd));
    if let Some(slot) = slot {
        if path.len() > PATH_WORDS * 8 {
            Pages::map_once(&slot.long_path, |_| ());
        }
        for (word, bytes) in slot.words(path.len()).unwrap_or_default().iter().zip(path.chunks(8)) {
            let value = bytes.first_chunk().map_or_else(
                || bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
                |whole| u64::from_le_bytes(*whole),
            );
            word.store(value, Relaxed);
        }
        slot.path_len.store(path.len(), Relaxed);
        slot.position.store(0, Relaxed);
        slot.sole_user_in.store(opened_in.unwrap_or(0), Relaxed);
        slot.hash.store(hash, Release);
    }
    File::Open { hash, slot }
}

pub fn ignore(fd: c_int) {
    own_slot(fd).inspect(|slot| slot.hash.store(IGNORED, Release));
}

/// Must come before the descriptor is closed: from then on another thread may get its number.
/// Returns the file that it was known to be.
#[inline]
pub fn forget(fd: c_int) -> Option<File<'static>> {
    let slot = existing_slot(fd)?;
    let hash = slot.hash.load(Acquire);
    if hash == UNKNOWN || Thread::current().is_vfork_child() {
        return None;
    }
    slot.hash.store(UNKNOWN, Release);
    (hash != IGNORED).then_some(File::Open { hash, slot: Some(slot) })
}

pub fn forget_range(first: c_int, last: c_int) {
    if !Thread::current().is_vfork_child() {
        let end = (BLOCKS_IN_USE.load(Relaxed) * BLOCK_SLOTS) as c_int;
        (first.max(0)..=last.min(end)).for_each(|fd| _ = forget(fd));
    }
}

/// Notes that `copy` has just been made a duplicate of `original`.
pub fn duplicate(original: c_int, copy: c_int) {
    if copy < 0 || copy == original {
        return;
    }
    share(original);
    let mut path = Text::new();
    if known_path(original, &mut path) {
        remember(copy, &path, None);
    } else {
        forget(copy);
    }
}

/// Copies the name under which a traced descriptor was opened, if the table has it.
pub fn known_path(fd: c_int, path: &mut Text) -> bool {
    let slot = existing_slot(fd).filter(|_| !Thread::current().is_vfork_child());
    slot.is_some_and(|slot| slot.copy_path(slot.hash.load(Acquire), path))
}

pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Notes that something other than calls on `fd` may move its position from now on.
pub fn share(fd: c_int) {
    existing_slot(fd).inspect(|slot| slot.sole_user_in.store(0, Relaxed));
}

pub extern "C" fn share_all() {
    GENERATION.fetch_add(1, Relaxed);
}

impl Slot {
    /// Where a path of `len` bytes is kept.
    fn words(&self, len: usize) -> Option<&[AtomicU64]> {
        let count = len.div_ceil(8);
        // SAFETY: the pointer is null, or zeroed memory that is never unmapped.
        self.path.get(..count).or_else(|| unsafe { self.long_path.load(Acquire).as_ref() }?.get(..count))
    }

    /// Copies the path, if the slot holds all of it and has not been reused.
    pub fn copy_path(&self, hash: u64, path: &mut Text) -> bool {
        let len = self.path_len.load(Relaxed);
        let Some(words) = self.words(len).filter(|_| hash != UNKNOWN && hash != IGNORED) else {
            return false;
        };
        path.truncate(0);
        words.iter().for_each(|word| path.push(&word.load(Relaxed).to_le_bytes()));
        path.truncate(len);
        text::hash(path) == hash
    }
}

impl File<'_> {
    fn unshared_slot(&self) -> Option<&'static Slot> {
        let Self::Open { slot, .. } = self else { return None };
        slot.filter(|slot| slot.sole_user_in.load(Relaxed) == generation())
    }

    /// Where a call that has just moved the position of `fd` by `bytes` began.
    #[inline]
    pub fn advance(&self, fd: c_int, bytes: i64) -> Option<i64> {
        match self.unshared_slot() {
            Some(slot) => Some(slot.position.fetch_add(bytes, Relaxed)),
            None => sys::seek(fd, 0, libc::SEEK_CUR).ok().map(|end| end as i64 - bytes).filter(|start| *start >= 0),
        }
    }

    pub fn set_position(&self, position: i64) {
        self.unshared_slot().inspect(|slot| slot.position.store(position, Relaxed));
    }
}
