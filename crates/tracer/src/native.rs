//! The shared library's functions, found at run time so that a preloaded copy and this API write one trace.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::Value;
use crate::symbol::find_function;

static PRELOADED: OnceLock<Option<Native>> = OnceLock::new();
static LOADED: OnceLock<Native> = OnceLock::new();

/// `dft_text` in `dft_tracer.h`.
#[repr(C)]
struct RawText<'a>(*const u8, usize, PhantomData<&'a str>);

impl<'a> From<&'a str> for RawText<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.as_ptr(), text.len(), PhantomData)
    }
}

/// `dft_arg` in `dft_tracer.h`.
#[repr(C)]
pub struct RawArg<'a> {
    key: RawText<'a>,
    kind: c_int,
    integer: i64,
    real: f64,
    text: RawText<'a>,
}

impl<'a> RawArg<'a> {
    pub fn new(key: &'a str, value: &'a Value) -> Self {
        let (kind, integer, real, text) = match value {
            Value::Integer(number) => (0, *number, 0.0, ""),
            Value::Real(number) => (1, 0, *number, ""),
            Value::Text(text) => (2, 0, 0.0, &**text),
        };
        Self { key: key.into(), kind, integer, real, text: text.into() }
    }
}

/// Each function only reads what its arguments point to, and only during the call.
pub struct Native {
    init: extern "C" fn(*const c_char, *const c_char, c_int) -> c_int,
    finalize: extern "C" fn(),
    now: extern "C" fn() -> u64,
    region: extern "C" fn(RawText, RawText, u64, *const RawArg, usize),
    metadata: extern "C" fn(*const c_char, *const c_char),
}

impl Native {
    pub fn current() -> Option<&'static Self> {
        PRELOADED.get_or_init(Self::find).as_ref().or_else(|| LOADED.get())
    }

    pub fn load(path: &Path) -> io::Result<&'static Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the name is a C string, and the library does nothing on loading until it is started.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        let native = Self::find().ok_or_else(|| io::Error::other(format!("cannot load {}", path.display())))?;
        Ok(LOADED.get_or_init(|| native))
    }

    fn find() -> Option<Self> {
        // SAFETY: the fields have the types that the library's `api` module gives these functions.
        unsafe {
            Some(Self {
                init: find_function(libc::RTLD_DEFAULT, c"dft_tracer_init")?,
                finalize: find_function(libc::RTLD_DEFAULT, c"dft_tracer_finalize")?,
                now: find_function(libc::RTLD_DEFAULT, c"dft_tracer_now")?,
                region: find_function(libc::RTLD_DEFAULT, c"dft_tracer_region")?,
                metadata: find_function(libc::RTLD_DEFAULT, c"dft_tracer_metadata")?,
            })
        }
    }

    pub fn init(&self, log_file: &CStr, data_dirs: &CStr) -> bool {
        (self.init)(log_file.as_ptr(), data_dirs.as_ptr(), -1) != 0
    }

    pub fn finalize(&self) {
        (self.finalize)();
    }

    pub fn now(&self) -> u64 {
        (self.now)()
    }

    pub fn region(&self, cat: &str, name: &str, start: u64, args: &[RawArg]) {
        (self.region)(cat.into(), name.into(), start, args.as_ptr(), args.len());
    }

    pub fn metadata(&self, key: &CStr, value: &CStr) {
        (self.metadata)(key.as_ptr(), value.as_ptr());
    }
}
