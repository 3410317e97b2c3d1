//! Compresses text into gzip members with libdeflate, in memory that does not come from `malloc`.

use core::ffi::{c_int, c_void};

use crate::sys::{self, Errno, Pages};

const FASTEST: c_int = 1;
/// Room before each of libdeflate's blocks for the block's length.
const HEADER: usize = 64;

#[repr(C)]
struct Options {
    size: usize,
    allocate: extern "C" fn(usize) -> *mut u8,
    free: unsafe extern "C" fn(*mut u8),
}

unsafe extern "C" {
    fn libdeflate_alloc_compressor_ex(level: c_int, options: *const Options) -> *mut c_void;
    fn libdeflate_gzip_compress_bound(compressor: *mut c_void, len: usize) -> usize;
    fn libdeflate_gzip_compress(
        compressor: *mut c_void,
        text: *const u8,
        len: usize,
        out: *mut u8,
        room: usize,
    ) -> usize;
    fn libdeflate_free_compressor(compressor: *mut c_void);
}

pub struct Compressor {
    state: *mut c_void,
    member: Pages,
}

impl Compressor {
    /// Makes a compressor for texts of at most `longest` bytes.
    pub fn new(longest: usize) -> sys::Result<Self> {
        let options = Options { size: size_of::<Options>(), allocate, free };
        // SAFETY: libdeflate takes a null compressor to ask for a bound that holds for all, and copies the options.
        let (member, state) = unsafe {
            let member = Pages::zeroed(libdeflate_gzip_compress_bound(core::ptr::null_mut(), longest))?;
            (member, libdeflate_alloc_compressor_ex(FASTEST, &options))
        };
        if state.is_null() { Err(Errno(libc::ENOMEM)) } else { Ok(Self { state, member }) }
    }

    pub fn compress(&mut self, text: &[u8]) -> &[u8] {
        let member = self.member.bytes();
        // SAFETY: the compressor is live, and each pointer comes with its slice's length.
        let len = unsafe {
            libdeflate_gzip_compress(self.state, text.as_ptr(), text.len(), member.as_mut_ptr(), member.len())
        };
        &member[..len]
    }
}

impl Drop for Compressor {
    fn drop(&mut self) {
        // SAFETY: the compressor is live and not used again.
        unsafe { libdeflate_free_compressor(self.state) }
    }
}

extern "C" fn allocate(len: usize) -> *mut u8 {
    let Ok(pages) = Pages::zeroed(HEADER + len) else { return core::ptr::null_mut() };
    let block = pages.leak::<u8>();
    // SAFETY: the mapping is aligned to a page and longer than the header.
    unsafe {
        block.cast::<usize>().write(HEADER + len);
        block.add(HEADER)
    }
}

unsafe extern "C" fn free(memory: *mut u8) {
    // SAFETY: libdeflate frees only what `allocate` gave it, once.
    unsafe {
        let block = memory.sub(HEADER);
        drop(Pages::reclaim(block, block.cast::<usize>().read()));
    }
}
