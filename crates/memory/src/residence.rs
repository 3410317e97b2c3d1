//! Keeps the resident part of the spill file small enough for the process to stay within its limit.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::{Purpose, limit, spill, with_purpose};

/// Often enough for code that goes through its data in order.
const WATCH_INTERVAL: Duration = Duration::from_millis(2);
const SCATTERED_INTERVAL: Duration = Duration::from_micros(100);

/// Open once something has spilled.
static USAGE: OnceLock<File> = OnceLock::new();

pub(crate) fn watch() -> io::Result<()> {
    if USAGE.set(File::open("/proc/self/statm")?).is_ok() {
        let watch = || loop {
            std::thread::sleep(WATCH_INTERVAL);
            check();
        };
        std::thread::Builder::new().name("spill".into()).spawn(move || with_purpose(Purpose::Spilling, watch))?;
    }
    Ok(())
}

/// To be called for each step of a loop that skims or jumps about in data that may have spilled. One access can map
/// half a megabyte, so such a loop would pass the limit sooner than a watching thread could notice.
#[inline]
pub fn scattered() {
    thread_local! {
        static CHECKED: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    if USAGE.get().is_some() && CHECKED.get().is_none_or(|checked| checked.elapsed() > SCATTERED_INTERVAL) {
        check();
        CHECKED.set(Some(Instant::now()));
    }
}

fn check() {
    /// What files other than ours have resident, as far as is known.
    static LEAST: AtomicUsize = AtomicUsize::new(usize::MAX);
    let is_over = || {
        let Some([resident, of_files]) = USAGE.get().and_then(resident_bytes) else { return false };
        let ours = of_files.saturating_sub(LEAST.fetch_min(of_files, Relaxed));
        // Some pages must stay even if other code in the process, such as Python's, has taken all of the limit.
        resident > limit() / 20 * 17 && ours > limit() / 6
    };
    // Threads that find it so wait here, and map no more in the meantime.
    static UNMAPPING: Mutex<()> = Mutex::new(());
    if !spill::is_inherited() && is_over() {
        let _turn = UNMAPPING.lock();
        is_over().then(spill::unmap_pages);
    }
}

/// All that is resident, and the part of it that files back.
fn resident_bytes(statm: &File) -> Option<[usize; 2]> {
    let mut text = [0; 128];
    let length = statm.read_at(&mut text, 0).ok()?;
    let mut pages = std::str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).flat_map(str::parse::<usize>);
    Some([pages.next()? * page_bytes(), pages.next()? * page_bytes()])
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
