//! The tracer's settings, read from `DFTRACER_*` variables and from the API's arguments.

use core::ffi::{CStr, c_void};

use crate::environment::Inheritance;
use crate::launchers::LAUNCHERS;
use crate::path;
use crate::scope::{self, Scope};
use crate::sys;
use crate::text::{CText, Text, parse_number};

unsafe extern "C" {
    pub static program_invocation_name: CText;
}

pub struct Config {
    /// An absolute path that every trace file's name starts with.
    pub prefix: Text,
    pub scope: Scope,
    pub run_id: Text,
    pub host: Text,
    pub compress: bool,
    pub posix: bool,
    pub stdio: bool,
    pub mpi: bool,
    pub tids: bool,
    pub torch: bool,
    pub verbose: bool,
    /// Whether the API started the tracer, and so may also stop it.
    pub by_api: bool,
    pub inheritance: Inheritance,
}

impl Config {
    /// The settings for a library that was preloaded, unless they say not to start yet.
    pub fn at_load() -> Option<&'static Self> {
        let waits_for_api = variable(b"DFTRACER_INIT").is_some_and(|mode| mode.bytes() == b"FUNCTION");
        if waits_for_api || !is_preloaded() { None } else { Self::new(None, None, false) }
    }

    /// `None` if tracing is not enabled. Arguments take the place of their variables.
    pub fn new(log_file: Option<&[u8]>, data_dirs: Option<&[u8]>, by_api: bool) -> Option<&'static Self> {
        if !is_enabled() {
            return None;
        }
        let text = |name: &[u8]| variable(name).unwrap_or(CText::NULL);
        let prefix = trace_prefix(log_file.unwrap_or(text(b"DFTRACER_LOG_FILE").bytes()));
        let included = scope::absolute_list(data_dirs.unwrap_or(text(b"DFTRACER_DATA_DIR").bytes()));
        let excluded = scope::absolute_list(text(b"DFTRACER_EXCLUDE_DIR").bytes());
        let io = flag(b"DFTRACER_DISABLE_IO") != Some(true);
        let inheritance = Inheritance::new(&prefix, &included, &excluded);
        let config = Self {
            scope: Scope::new(&included, &excluded),
            run_id: Text::from_parts(&[text(b"DFTRACER_RUN_ID").bytes()]),
            host: host_name(),
            compress: flag(b"DFTRACER_TRACE_COMPRESSION") != Some(false),
            posix: io && flag(b"DFTRACER_DISABLE_POSIX") != Some(true),
            stdio: io && flag(b"DFTRACER_DISABLE_STDIO") != Some(true),
            mpi: flag(b"DFTRACER_DISABLE_MPI") != Some(true),
            tids: flag(b"DFTRACER_DISABLE_TIDS") != Some(true),
            torch: !by_api && flag(b"DFTRACER_DISABLE_TORCH") != Some(true),
            verbose: matches!(text(b"DFTRACER_LOG_LEVEL").bytes(), b"INFO" | b"DEBUG"),
            by_api,
            inheritance,
            prefix,
        };
        sys::leak(config).ok().map(|config| &*config)
    }
}

/// `record` sets only a run id, since `DFTRACER_ENABLE` would also wake a DFTracer that the program contains.
fn is_enabled() -> bool {
    flag(b"DFTRACER_ENABLE").unwrap_or_else(|| variable(b"DFTRACER_RUN_ID").is_some())
}

/// Looks a variable up without `getenv`, which shells replace with one of their own.
pub fn variable(name: &[u8]) -> Option<CText> {
    crate::environment::Environment::current().get(name)
}

fn flag(name: &[u8]) -> Option<bool> {
    let value = variable(name)?;
    let is_any = |words: [&[u8]; 4]| words.iter().any(|word| value.bytes().eq_ignore_ascii_case(word));
    if is_any([b"1", b"true", b"on", b"yes"]) {
        Some(true)
    } else {
        is_any([b"0", b"false", b"off", b"no"]).then_some(false)
    }
}

/// The rank that a launcher gave this process.
pub fn rank() -> Option<u64> {
    let launched = LAUNCHERS.iter().filter(|launcher| variable(launcher.witness.as_bytes()).is_some());
    launched.filter_map(|launcher| variable(launcher.rank.as_bytes())).find_map(|rank| parse_number(rank.bytes()))
}

/// This library's path, as the dynamic linker found it.
pub fn library_path() -> Text {
    // SAFETY: `dladdr` fills the structure, whose name is null or lives as long as the library.
    unsafe {
        let mut info = core::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(library_path as *const c_void, &mut info);
        path::absolute(CText::from_ptr(info.dli_fname).bytes())
    }
}

pub fn is_preloaded() -> bool {
    variable(b"LD_PRELOAD").is_some_and(|list| names_library(list.bytes(), &library_path()))
}

/// Whether a value of `LD_PRELOAD` holds `library`, or another copy of it.
pub fn names_library(list: &[u8], library: &[u8]) -> bool {
    list.split(|byte| b": ".contains(byte)).any(|entry| path::file_name(entry) == path::file_name(library))
}

fn trace_prefix(given: &[u8]) -> Text {
    let stem = given.strip_suffix(b".gz").unwrap_or(given);
    let mut prefix = path::absolute(stem.strip_suffix(b".pfw").unwrap_or(given));
    if matches!(path::file_name(given), b"" | b"." | b"..") {
        path::join(&mut prefix, b"trace");
    }
    prefix
}

fn host_name() -> Text {
    let Ok(names) = sys::uname() else { return Text::from_parts(&[b"localhost"]) };
    // SAFETY: the kernel ends the name with a NUL.
    Text::from_parts(&[unsafe { CStr::from_ptr(names.nodename.as_ptr()) }.to_bytes()])
}
