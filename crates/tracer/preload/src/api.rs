//! The functions behind `dft_tracer.h`, the Rust crate and the Python package.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::line::Line;
use crate::recorder::{self, Span};
use crate::text::CText;
use crate::{config, interpose, process, rebind, sys};

static HAS_REBOUND: AtomicBool = AtomicBool::new(false);

/// `dft_text` in the header.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    start: *const u8,
    len: usize,
}

impl Slice {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the header asks for a null pointer or one to `len` bytes.
        if self.start.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(self.start, self.len) } }
    }
}

/// `dft_arg` in the header.
#[repr(C)]
pub struct Arg {
    key: Slice,
    kind: c_int,
    integer: i64,
    real: f64,
    text: Slice,
}

const INTEGER: c_int = 0;
const REAL: c_int = 1;

/// Starts tracing, unless the process is traced already. Returns 1 if it is traced afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dft_tracer_init(log_file: CText, data_dirs: CText, rank: c_int) -> c_int {
    let is_given = |text: &&[u8]| !text.is_empty();
    let has_started = process::start_by_api(log_file.get().filter(is_given), data_dirs.get().filter(is_given));
    let Some(recorder) = process::current() else { return 0 };
    let must_rebind = has_started && !config::is_preloaded() && !HAS_REBOUND.swap(true, Relaxed);
    if must_rebind && !rebind::redirect(interpose::all_hooks(), &rebind::is_c_library) {
        let reason = b"the calls of loaded libraries could not be redirected";
        recorder.record(|records| records.metadata("CM", b"incomplete", reason));
        recorder::say(&[reason, b", so file I/O is missing. Run the program under `dft-analyze record`."]);
    }
    if rank >= 0 {
        recorder.record(|records| records.metadata("PR", b"rank", itoa::Buffer::new().format(rank).as_bytes()));
    }
    1
}

#[unsafe(no_mangle)]
pub extern "C" fn dft_tracer_finalize() {
    process::stop_by_api();
}

#[unsafe(no_mangle)]
pub extern "C" fn dft_tracer_is_active() -> c_int {
    process::current().is_some().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn dft_tracer_now() -> u64 {
    sys::now()
}

/// Records a region that began at `start` and ends now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dft_tracer_region(cat: Slice, name: Slice, start: u64, args: *const Arg, count: usize) {
    let Some(recorder) = process::current() else { return };
    // SAFETY: the header asks for a null pointer or one to `count` arguments.
    let args = if args.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(args, count) } };
    let head =
        |line: &mut Line| _ = line.key("name").string(name.bytes()).key("cat").string(cat.bytes()).raw(r#","type":2"#);
    let span = Span { start, end: sys::now() };
    recorder.record(|records| {
        records.event(span, head, |line| {
            for arg in args {
                line.raw(",").string(arg.key.bytes()).raw(":");
                match arg.kind {
                    INTEGER => line.number(arg.integer),
                    REAL => line.float(arg.real),
                    _ => line.string(arg.text.bytes()),
                };
            }
        });
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dft_tracer_metadata(key: CText, value: CText) {
    process::current()
        .inspect(|recorder| recorder.record(|records| records.metadata("CM", key.bytes(), value.bytes())));
}
