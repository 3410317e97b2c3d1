//! Finds functions at run time. `dft-tracer` compiles this file too.

use core::ffi::{CStr, c_void};

/// Looks a function up with `dlsym`.
///
/// # Safety
/// `F` must be the type of a pointer to that function.
pub unsafe fn find_function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        Some(libc::dlsym(library, name.as_ptr())).filter(|it| !it.is_null()).map(|it| core::mem::transmute_copy(&it))
    }
}
