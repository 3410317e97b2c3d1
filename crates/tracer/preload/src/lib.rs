//! The tracer: a shared library that stands between a program and the C library and records its file I/O.
//!
//! Its code runs inside other people's programs: in signal handlers, in the child of a `fork` among threads, in the
//! child of a `vfork`, and while the program's allocator starts. Hence the rules that every module keeps:
//!
//! - No `malloc` (except in [`mpi`]), and no `std`, which would load the system's `libgcc_s` ahead of the program's.
//! - The tracer's own I/O uses raw system calls ([`sys`]), which leave `errno` alone and are never intercepted.
//! - Recording never waits for another thread ([`journal`]).
#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod api;
mod call;
mod config;
mod coverage;
mod descriptors;
mod environment;
mod gzip;
mod hooks;
mod interpose;
mod journal;
mod launchers;
mod line;
mod mpi;
mod output;
mod path;
mod process;
mod program;
mod python;
mod rebind;
mod recorder;
mod scope;
mod symbol;
mod sys;
mod text;
mod thread;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = process::finish;

/// Does the set-up that may allocate. Recording can start earlier, when another library's constructor does I/O.
extern "C" fn on_load() {
    sys::keeping_errno(|| {
        interpose::resolve_all();
        python::detect();
        // SAFETY: the handlers are plain functions of this library, which is never unloaded. Failed look-ups above
        // left a message that the program's own `dlerror` must not find.
        unsafe {
            libc::pthread_atfork(Some(descriptors::share_all), Some(descriptors::share_all), Some(process::after_fork));
            libc::dlerror();
        }
        process::current();
    });
}

/// Without this, a program built with AddressSanitizer refuses to start behind any preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    let _ = sys::write(libc::STDERR_FILENO, b"dft-analyze: the tracer hit a bug of its own\n");
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
