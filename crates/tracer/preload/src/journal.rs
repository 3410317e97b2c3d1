//! Holds records where they outlive the process, until there are enough to compress.
//!
//! Records go, as text, into *lanes*: pieces of a small file (the *tail*) that is mapped into memory, so that the
//! kernel has them even after SIGKILL. A full lane is drained into the trace file as one gzip member and reused.
//! A clean end drains every lane and removes the tail; a tail that is left behind is a valid trace with NUL padding.
//!
//! A writer takes any free lane and never waits for a busy one. So a signal handler cannot deadlock with the code
//! that it interrupted, and threads do not contend. With no lane free, it drains a lane of its own at once.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, compiler_fence};

use crate::gzip::Compressor;
use crate::line::Line;
use crate::output::Output;
use crate::sys::{self, Errno, Fd, Pages};
use crate::text::Text;
use crate::thread::Thread;

const LANES: usize = 128;
const LANE_BYTES: usize = 256 << 10;
/// Kept free in each lane for the record that says why tracing stopped.
const NOTE_BYTES: usize = 1024;
const ANNOUNCED_SLOTS: usize = 16 << 10;
/// How long, in pauses, the end of a process waits for another thread's record.
const PATIENCE: u32 = 5000;

const FREE: c_int = 0;
const SEALED: c_int = -1;

pub struct Journal {
    pub output: Output,
    compress: bool,
    /// Empty if the tail could not be made. Lanes are then ordinary memory.
    tail: Text,
    places: &'static [Place; LANES],
    /// The error that stopped the journal, or 0.
    failure: AtomicI32,
    has_several_lanes: AtomicBool,
}

/// Valid as all zeros.
#[repr(align(128))]
struct Place {
    /// `FREE`, `SEALED` or the id of the thread that is using the lane.
    owner: AtomicI32,
    lane: UnsafeCell<Option<&'static mut Lane>>,
}

struct Lane {
    text: Pages,
    /// Text before this index stays in the tail when the lane is drained.
    floor: usize,
    len: usize,
    /// A direct-mapped set of the hashes whose names this lane has written.
    announced: Pages,
    compressor: Option<Compressor>,
}

/// A lane, held by one thread.
pub struct Writer<'a> {
    journal: &'a Journal,
    lane: &'a mut Lane,
}

impl Journal {
    pub fn new(output: Output, compress: bool) -> sys::Result<Self> {
        // SAFETY: the zeroed mapping is a valid array of places, and is never unmapped.
        let places = unsafe { &*Pages::zeroed(size_of::<[Place; LANES]>())?.leak() };
        let (tail, failure) = (create_tail(&output.stem), AtomicI32::new(0));
        Ok(Self { tail, output, compress, places, failure, has_several_lanes: AtomicBool::new(false) })
    }

    /// Lends `write` a lane, unless the journal has failed.
    #[inline(always)]
    pub fn write(&self, thread: &Thread, tid: c_int, write: impl FnOnce(&mut Writer)) {
        if self.failure().is_some() {
            return;
        }
        let mut spare = None;
        let place = self.take_place(thread, tid);
        let lane = match place {
            // SAFETY: this thread owns the place until it stores `FREE` below.
            Some(index) => unsafe { self.lane_at(index) },
            None => self.private_lane(LANE_BYTES).map(|lane| spare.insert(lane)),
        };
        if let Some(lane) = lane {
            let mut writer = Writer { journal: self, lane };
            write(&mut writer);
            if place.is_none() {
                writer.drain();
            }
        }
        if let Some(index) = place {
            self.places[index].owner.store(FREE, Release);
        }
    }

    #[inline]
    fn take_place(&self, thread: &Thread, tid: c_int) -> Option<usize> {
        let take = |index: &usize| self.places[*index].owner.compare_exchange(FREE, tid, Acquire, Relaxed).is_ok();
        let index = core::iter::once(thread.lane.load(Relaxed) % LANES).chain(0..LANES).find(take)?;
        thread.lane.store(index, Relaxed);
        Some(index)
    }

    /// # Safety
    /// The caller must own the place for as long as it uses the lane.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    unsafe fn lane_at(&self, index: usize) -> Option<&mut Lane> {
        // SAFETY: ownership of the place makes this the only reference.
        let lane = unsafe { &mut *self.places[index].lane.get() };
        if lane.is_none() {
            *lane = self.open_lane(index);
        }
        lane.as_deref_mut()
    }

    #[cold]
    fn open_lane(&self, index: usize) -> Option<&'static mut Lane> {
        self.has_several_lanes.fetch_or(index > 0, Relaxed);
        let text = self.map_tail(index * LANE_BYTES).or_else(|_| Pages::zeroed(LANE_BYTES));
        self.checked(text.and_then(|text| Lane::new(text, self.compress)).and_then(sys::leak))
    }

    #[cold]
    fn private_lane(&self, bytes: usize) -> Option<Lane> {
        self.checked(Pages::zeroed(bytes).and_then(|text| Lane::new(text, self.compress)))
    }

    /// Writes the range first: a store to a mapped hole raises SIGBUS when the disk is full.
    fn map_tail(&self, offset: usize) -> sys::Result<Pages> {
        let file = Fd::open(self.tail.as_c_str(), libc::O_RDWR)?;
        let len = sys::fstat(file.0)?.st_size as usize;
        if (offset + LANE_BYTES) as u64 > sys::soft_limit(libc::RLIMIT_FSIZE) {
            return Err(Errno(libc::EFBIG));
        }
        sys::seek(file.0, offset as i64, libc::SEEK_SET)?;
        let mut zeros = Pages::zeroed(LANE_BYTES)?;
        let written = sys::write(file.0, zeros.bytes())?;
        crate::coverage::account(crate::call::Direction::Write, written as u64);
        if written < LANE_BYTES {
            // Only a tail with no lane in it can be cut, since another thread may be adding a later lane.
            if len == 0 {
                sys::truncate(file.0, 0)?;
            }
            return Err(Errno(libc::ENOSPC));
        }
        Pages::of_file(&file, offset, LANE_BYTES)
    }

    #[inline]
    pub fn failure(&self) -> Option<Errno> {
        Some(Errno(self.failure.load(Relaxed))).filter(|error| error.0 != 0)
    }

    fn checked<T>(&self, result: sys::Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.compare_exchange(0, error.0, Relaxed, Relaxed)).ok()
    }

    /// Writes the record that says why the journal failed, into space that the tail already has, and into the trace
    /// file if that has room for so little.
    pub fn note_failure(&self, tid: c_int, note: impl Fn(&mut Line)) {
        if let Some(mut lane) = self.private_lane(NOTE_BYTES) {
            let _ = lane.try_append(0, &note).map(|()| lane.copy_to(&self.output));
        }
        self.seal_each(tid, &mut |lane| {
            let _ = lane.try_append(0, &note);
        });
    }

    /// Drains every lane and keeps it from further use. Returns whether the tail has nothing more to give.
    pub fn seal(&self, tid: c_int) -> bool {
        self.seal_each(tid, &mut |lane| Writer { journal: self, lane }.drain()) && self.failure().is_none()
    }

    fn seal_each(&self, tid: c_int, last_use: &mut dyn FnMut(&mut Lane)) -> bool {
        let mut patience = PATIENCE;
        let mut all = true;
        for place in self.places {
            all &= loop {
                match place.owner.compare_exchange(FREE, SEALED, Acquire, Relaxed) {
                    Ok(_) => {
                        // SAFETY: sealing the place has made this thread its owner.
                        unsafe { &mut *place.lane.get() }.as_deref_mut().map(&mut *last_use);
                        break true;
                    }
                    // A signal handler must not wait for the code that it interrupted.
                    Err(owner) if owner == tid || owner == SEALED || patience == 0 => break false,
                    Err(_) => patience -= 1,
                }
                sys::pause();
            };
        }
        all
    }

    /// Undoes [`Journal::seal`], after an `exec` that failed.
    pub fn unseal(&self) {
        for place in self.places {
            let _ = place.owner.compare_exchange(SEALED, FREE, Release, Relaxed);
        }
    }

    pub fn has_several_lanes(&self) -> bool {
        self.has_several_lanes.load(Relaxed)
    }

    /// Whether the tail has the name that [`tail_path`] gives.
    pub fn has_plain_tail(&self) -> bool {
        *self.tail == *tail_path(&self.output.stem)
    }

    pub fn remove_tail(&self) {
        let _ = sys::unlink(self.tail.as_c_str());
    }

    /// Cuts a forked child off from its parent's files.
    pub fn abandon(&self) {
        self.output.close();
        for place in self.places {
            // SAFETY: the child has one thread. A lane that is busy may belong to code that a signal handler
            // interrupted, so it stays in memory; no one can reach the others again.
            unsafe {
                match (place.owner.load(Relaxed), &mut *place.lane.get()) {
                    (_, None) => {}
                    (FREE, lane) => lane.take().into_iter().for_each(|lane| core::ptr::drop_in_place(lane)),
                    (_, Some(lane)) => lane.text.detach(),
                }
            }
        }
    }
}

pub fn tail_path(stem: &[u8]) -> Text {
    Text::from_parts(&[stem, b".tail.pfw"])
}

fn create_tail(stem: &[u8]) -> Text {
    let mut stem = Text::from_parts(&[stem]);
    loop {
        let path = tail_path(&stem);
        match Fd::open(path.as_c_str(), libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL) {
            Ok(_) => return path,
            // The program before an `exec` left records there.
            Err(Errno(libc::EEXIST)) => stem.push(b"+"),
            Err(_) => return Text::new(),
        }
    }
}

impl Lane {
    fn new(mut text: Pages, compress: bool) -> sys::Result<Self> {
        // Ends the padding of the lane before this one.
        text.bytes()[0] = b'\n';
        let compressor = compress.then(|| Compressor::new(text.bytes().len())).transpose()?;
        Ok(Self { text, floor: 1, len: 1, announced: Pages::zeroed(ANNOUNCED_SLOTS * 8)?, compressor })
    }

    /// Appends a record if that leaves `spare` bytes. Otherwise returns the record's length.
    #[inline(always)]
    fn try_append(&mut self, spare: usize, record: &impl Fn(&mut Line)) -> Result<(), usize> {
        let text = self.text.bytes();
        let end = text.len() - spare;
        let room = text.get_mut(self.len..end).unwrap_or_default();
        let mut line = Line::new(room);
        record(&mut line);
        let len = line.len();
        if len > room.len() {
            room.fill(0);
            return Err(len);
        }
        // A reader ignores a line that starts with NUL, so a process killed before this store leaves no damage.
        compiler_fence(Release);
        // SAFETY: the record fitted, so `room` is not empty.
        unsafe { room.as_mut_ptr().write_volatile(b'{') };
        self.len += len;
        Ok(())
    }

    /// Goes strictly forwards, so that a process killed half-way leaves only whole lines and lines that start with NUL.
    fn clear(&mut self) {
        // SAFETY: any bytes are valid words, and each store is through a reference.
        unsafe {
            let (before, words, after) = self.text.bytes()[self.floor..self.len].align_to_mut::<u128>();
            before.iter_mut().for_each(|byte| (&raw mut *byte).write_volatile(0));
            words.iter_mut().for_each(|word| (&raw mut *word).write_volatile(0));
            after.iter_mut().for_each(|byte| (&raw mut *byte).write_volatile(0));
        }
        self.len = self.floor;
    }

    fn copy_to(&mut self, output: &Output) -> sys::Result<()> {
        let text = &self.text.bytes()[self.floor..self.len];
        if text.is_empty() || output.is_foreign() {
            return Ok(());
        }
        output.append(self.compressor.as_mut().map_or(text, |compressor| compressor.compress(text)))
    }
}

impl Writer<'_> {
    /// Whether the name behind `hash` still has to be written, which the caller must then do.
    ///
    /// Each lane keeps its own answer. Lanes drain in any order, and a name must precede its uses in the file.
    #[inline]
    pub fn is_unannounced(&mut self, hash: u64) -> bool {
        core::mem::replace(self.announcement(hash), hash.to_ne_bytes()) != hash.to_ne_bytes()
    }

    pub fn forget_announcement(&mut self, hash: u64) {
        *self.announcement(hash) = [0; 8];
    }

    #[inline]
    fn announcement(&mut self, hash: u64) -> &mut [u8; 8] {
        &mut self.lane.announced.bytes().as_chunks_mut().0[hash as usize % ANNOUNCED_SLOTS]
    }

    #[inline(always)]
    pub fn append(&mut self, record: impl Fn(&mut Line)) {
        if let Err(len) = self.lane.try_append(NOTE_BYTES, &record) {
            self.drain_and_append(len, &record);
        }
    }

    #[cold]
    fn drain_and_append(&mut self, len: usize, record: &dyn Fn(&mut Line)) {
        self.drain();
        if self.journal.failure().is_none()
            && self.lane.try_append(NOTE_BYTES, &record).is_err()
            && let Some(mut lane) = self.journal.private_lane(len + 1)
            && lane.try_append(0, &record).is_ok()
        {
            Writer { journal: self.journal, lane: &mut lane }.drain();
        }
    }

    /// After a failure the records stay in the tail, where a reader finds them.
    pub fn drain(&mut self) {
        if self.journal.failure().is_none() && self.journal.checked(self.lane.copy_to(&self.journal.output)).is_some() {
            self.lane.clear();
        }
    }

    /// Drains the lane but keeps its first `len` bytes in the tail for good, so that the tail can be read alone.
    pub fn drain_keeping(&mut self, len: usize) {
        if self.journal.checked(self.lane.copy_to(&self.journal.output)).is_some() {
            self.lane.floor = len;
            self.lane.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.lane.len
    }
}
