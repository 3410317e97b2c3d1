//! Records MPI calls, with one build for MPICH, its relatives and Open MPI, and no MPI needed to build it.
//!
//! Only `MPI_Init` and `MPI_Init_thread` are exported. They find the MPI library, however privately it was loaded,
//! and redirect its other functions ([`rebind`]) if they know its ABI. So a program without MPI sees none, and an
//! unknown MPI is left untouched. The tracer asks MPI only local questions, and never communicates.
//!
//! MPI is never called from a signal handler, so this module alone may allocate and take locks.

mod call;
mod collective;
mod file;
mod library;
mod message;
mod support;

use core::ffi::{CStr, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::interpose::section;
use crate::recorder::{self, Recorder, Span};
use crate::symbol::find_function;
use crate::{process, rebind, sys};
use library::Mpi;

static MPI: AtomicPtr<Mpi> = AtomicPtr::new(null_mut());

type Memory = *mut c_void;

fn mpi() -> Option<&'static Mpi> {
    // SAFETY: the pointer is null, or to memory that is never freed.
    unsafe { MPI.load(Acquire).as_ref() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Init(argc: Memory, argv: Memory) -> c_int {
    initialize(c"MPI_Init", |original| original(argc, argv, 0, null_mut()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Init_thread(argc: Memory, argv: Memory, required: c_int, provided: Memory) -> c_int {
    initialize(c"MPI_Init_thread", |original| original(argc, argv, required, provided))
}

/// `MPI_Init` ignores the last two arguments.
type Init = extern "C" fn(Memory, Memory, c_int, Memory) -> c_int;

fn initialize(name: &CStr, init: impl FnOnce(Init) -> c_int) -> c_int {
    const MPI_ERR_OTHER: c_int = 15;
    // SAFETY: both functions fit the type.
    let find = |scope| unsafe { find_function::<Init>(scope, name) };
    let is_own = |found: &Init| [MPI_Init as *const (), MPI_Init_thread as _].contains(&(*found as *const ()));
    let mut scopes = core::iter::once(libc::RTLD_NEXT).chain(library::private_scopes());
    let Some((scope, original)) = scopes.find_map(|scope| Some((scope, find(scope).filter(|it| !is_own(it))?))) else {
        return MPI_ERR_OTHER;
    };
    let start = sys::now();
    let result = init(original);
    if let Some(recorder) = process::current().filter(|recorder| recorder.config.mpi && result == 0 && mpi().is_none())
    {
        begin_tracing(recorder, scope, name, Span { start, end: sys::now() });
    }
    // SAFETY: `dlerror` has no preconditions. The program must not find the messages of failed look-ups.
    unsafe { libc::dlerror() };
    result
}

fn begin_tracing(recorder: &Recorder, scope: *mut c_void, name: &CStr, span: Span) {
    let Some(Ok(mpi)) = Mpi::recognize(scope).map(sys::leak) else {
        recorder.record(|records| records.metadata("CM", b"mpi", b"unknown"));
        if crate::config::rank().unwrap_or(0) == 0 {
            recorder::say(&[b"this MPI is neither Open MPI nor of the MPICH family, so its calls are not traced."]);
        }
        return;
    };
    MPI.store(mpi, Release);
    let hooks = section!(__start_dft_mpi_hooks, __stop_dft_mpi_hooks);
    hooks.iter().for_each(|hook| hook.resolve_in(scope));
    let is_complete = rebind::redirect(hooks, &|object| object.contains(mpi.address));
    recorder.record(|records| {
        records.metadata("PR", b"rank", itoa::Buffer::new().format(mpi.world_rank).as_bytes());
        records.metadata("CM", b"mpi", mpi.family.name().as_bytes());
        if !is_complete {
            records.metadata("CM", b"incomplete", b"MPI's calls could not be redirected");
        }
        records.event(span, |line| call::head(line, name.to_bytes(), "MPI"), |_| {});
    });
}
