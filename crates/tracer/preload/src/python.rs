//! The tracer's side of Python: a built-in function that records regions, and the loading of PyTorch's marks.
//!
//! The cue for those is the importer's own `stat` of one of PyTorch's files. So nothing is added to `PYTHONPATH` or
//! put in the place of `sitecustomize`, `python -I` is covered, and a program without PyTorch runs no extra code.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::line::Line;
use crate::recorder::{self, Recorder, Span};
use crate::symbol::find_function;
use crate::text::CText;
use crate::{process, sys};

/// One of the first modules that `import torch` loads.
const CUE: &[u8] = b"/torch/_utils.py";
const SOURCE: &str = concat!(include_str!("../../../../python/pydft_analyzer/tracer/_torch.py"), "\0");
const PY_FILE_INPUT: c_int = 257;
const METH_FASTCALL: c_int = 0x80;

type Object = *mut c_void;

/// The part of Python's stable API that is used. All but the first two need the interpreter's lock.
struct Python {
    is_initialized: extern "C" fn() -> c_int,
    add_pending_call: extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int,
    compile: extern "C" fn(*const u8, *const c_char, c_int) -> Object,
    run_as_module: extern "C" fn(*const c_char, Object) -> Object,
    release: extern "C" fn(Object),
    error: extern "C" fn() -> Object,
    clear_error: extern "C" fn(),
    new_function: extern "C" fn(&'static MethodDef, Object, Object) -> Object,
    new_integer: extern "C" fn(i64) -> Object,
    as_integer: extern "C" fn(Object) -> i64,
    as_bytes: extern "C" fn(Object) -> CText,
}

#[repr(C)]
struct MethodDef {
    name: *const c_char,
    function: unsafe extern "C" fn(Object, *const Object, isize) -> Object,
    flags: c_int,
    doc: *const c_char,
}

// SAFETY: the pointers are to constant strings.
unsafe impl Sync for MethodDef {}

static WRITE_REGION: MethodDef =
    MethodDef { name: c"write_region".as_ptr(), function: write_region, flags: METH_FASTCALL, doc: core::ptr::null() };
static PYTHON: AtomicPtr<Python> = AtomicPtr::new(null_mut());
static HAS_ASKED: AtomicBool = AtomicBool::new(false);

impl Python {
    fn find() -> Option<Self> {
        /// # Safety
        /// As for [`find_function`].
        unsafe fn find<F>(name: &CStr) -> Option<F> {
            // SAFETY: the caller's promise.
            unsafe { find_function(libc::RTLD_DEFAULT, name) }
        }
        // SAFETY: the fields have the types that Python's stable API gives these functions.
        unsafe {
            Some(Self {
                is_initialized: find(c"Py_IsInitialized")?,
                add_pending_call: find(c"Py_AddPendingCall")?,
                compile: find(c"Py_CompileString")?,
                run_as_module: find(c"PyImport_ExecCodeModule")?,
                release: find(c"Py_DecRef")?,
                error: find(c"PyErr_Occurred")?,
                clear_error: find(c"PyErr_Clear")?,
                new_function: find(c"PyCFunction_NewEx")?,
                new_integer: find(c"PyLong_FromLongLong")?,
                as_integer: find(c"PyLong_AsLongLong")?,
                as_bytes: find(c"PyBytes_AsString")?,
            })
        }
    }

    #[inline]
    fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to memory that is never freed.
        unsafe { PYTHON.load(Acquire).as_ref() }
    }
}

pub fn detect() {
    if let Some(Ok(python)) = Python::find().map(sys::leak) {
        PYTHON.store(python, Release);
    }
}

#[inline]
pub fn is_present() -> bool {
    Python::get().is_some()
}

/// Returns the Python function `write_region(head, args, start, end)`, which costs a tenth of a call through ctypes.
/// `head` has the region's name and category and `args` its arguments, as JSON members that each follow a comma.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dft_tracer_python_writer() -> Object {
    if !is_present() {
        detect();
    }
    Python::get().map_or(null_mut(), |python| (python.new_function)(&WRITE_REGION, null_mut(), null_mut()))
}

unsafe extern "C" fn write_region(_: Object, arguments: *const Object, count: isize) -> Object {
    // SAFETY: Python passes `count` objects, which live until the call returns.
    let arguments = unsafe { core::slice::from_raw_parts(arguments, count as usize) };
    let (Some(python), &[head, args, start, end]) = (Python::get(), arguments) else { return null_mut() };
    let (head, args) = ((python.as_bytes)(head), (python.as_bytes)(args));
    let span = Span { start: (python.as_integer)(start).max(0) as u64, end: (python.as_integer)(end).max(0) as u64 };
    if !(python.error)().is_null() {
        return null_mut();
    }
    if let Some(recorder) = process::current() {
        let head = |line: &mut Line| _ = line.raw(head.bytes()).raw(r#","type":6"#);
        recorder.record(|records| records.event(span, head, |line| _ = line.raw(args.bytes())));
    }
    (python.new_integer)(0)
}

/// Looks at a name that the program has just used.
#[inline]
pub fn notice(recorder: &Recorder, name: &[u8]) {
    if name.ends_with(CUE)
        && recorder.config.torch
        && let Some(python) = Python::get().filter(|python| (python.is_initialized)() != 0)
        && !HAS_ASKED.swap(true, Relaxed)
    {
        sys::keeping_errno(|| (python.add_pending_call)(load_marks, null_mut()));
    }
}

/// A failure only costs the marks, so it never reaches the program as an exception.
extern "C" fn load_marks(_: *mut c_void) -> c_int {
    let Some(python) = Python::get() else { return 0 };
    let code = (python.compile)(SOURCE.as_ptr(), c"<dft-analyze>".as_ptr(), PY_FILE_INPUT);
    let module = if code.is_null() { code } else { (python.run_as_module)(c"_dft_analyze_torch".as_ptr(), code) };
    if module.is_null() {
        (python.clear_error)();
        recorder::say(&[b"cannot mark PyTorch's epochs in this Python; its file I/O is still traced."]);
    }
    (python.release)(module);
    (python.release)(code);
    0
}
