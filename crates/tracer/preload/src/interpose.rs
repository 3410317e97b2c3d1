//! Defines functions that take the place of the C library's, and finds the originals.

use core::ffi::{CStr, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::symbol::find_function;
use crate::sys;

const UNRESOLVED: usize = 0;
const ABSENT: usize = 1;

/// The versions under which glibc keeps functions that only older programs call, such as `__xstat`.
const OLD_VERSIONS: [&CStr; 3] = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"];

/// A replaced function. The linker gathers all of these into one array.
#[repr(C)]
pub struct Hook {
    pub name: &'static CStr,
    pub replacement: *const c_void,
    original: AtomicUsize,
}

// SAFETY: the raw pointer is a function's address, and is never written.
unsafe impl Sync for Hook {}

impl Hook {
    pub const fn new(name_with_nul: &'static str, replacement: *const c_void) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!("a name ends with NUL") };
        Self { name, replacement, original: AtomicUsize::new(UNRESOLVED) }
    }

    /// The address of the function that this one replaces, if the C library has it.
    #[inline(always)]
    pub fn original(&self) -> Option<usize> {
        match self.original.load(Relaxed) {
            UNRESOLVED | ABSENT => self.resolve(),
            address => Some(address),
        }
    }

    /// Takes the original from the libraries in `scope`.
    pub fn resolve_in(&self, scope: *mut c_void) {
        // SAFETY: only the address is taken.
        self.original.store(unsafe { find_function(scope, self.name) }.unwrap_or(ABSENT), Relaxed);
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        if self.original.load(Relaxed) == UNRESOLVED {
            let name = self.name.as_ptr();
            // SAFETY: the name and the versions are C strings.
            let address = sys::keeping_errno(|| unsafe {
                let versions = OLD_VERSIONS.iter().filter(|_| crate::text::contains(self.name.to_bytes(), b"xstat"));
                core::iter::once(libc::dlsym(libc::RTLD_NEXT, name))
                    .chain(versions.map(|version| libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr())))
                    .find(|address| !address.is_null())
            });
            self.original.store(address.map_or(ABSENT, |address| address as usize), Relaxed);
        }
        Some(self.original.load(Relaxed)).filter(|&address| address != ABSENT)
    }
}

/// The hooks in a linker section, given the symbols that the linker puts round it.
macro_rules! section {
    ($start:ident, $stop:ident) => {{
        unsafe extern "C" {
            static $start: [usize; 0];
            static $stop: [usize; 0];
        }
        let (start, stop) = (&raw const $start, &raw const $stop);
        let len = (stop as usize - start as usize) / size_of::<$crate::interpose::Hook>();
        // SAFETY: the section holds nothing but hooks.
        unsafe { core::slice::from_raw_parts(start.cast::<$crate::interpose::Hook>(), len) }
    }};
}

/// The hooks on the C library.
pub fn all_hooks() -> &'static [Hook] {
    section!(__start_dft_hooks, __stop_dft_hooks)
}

/// Finds every original now, since `dlsym` is not safe in a signal handler and would clear the program's `dlerror`.
pub fn resolve_all() {
    all_hooks().iter().for_each(|hook| _ = hook.original());
}

/// What a function returns.
pub trait Returned: Copy {
    const FAILURE: Self;

    /// The result as a number that is negative for a failure.
    fn number(self) -> i64;
}

impl Returned for () {
    const FAILURE: Self = ();

    fn number(self) -> i64 {
        0
    }
}

macro_rules! numbers {
    ($($kind:ty = $failure:expr),*) => {$(
        impl Returned for $kind {
            const FAILURE: Self = $failure;

            fn number(self) -> i64 {
                self as i64
            }
        }
    )*};
}
numbers!(i32 = -1, i64 = -1, isize = -1, usize = 0);

impl<T> Returned for *mut T {
    const FAILURE: Self = core::ptr::null_mut();

    fn number(self) -> i64 {
        if self.is_null() || self.cast() == libc::MAP_FAILED { -1 } else { 0 }
    }
}

/// Enters a function into the array of hooks, as `NAME::HOOK`.
macro_rules! register {
    ($name:ident) => {
        #[allow(non_snake_case)]
        pub mod $name {
            #[used]
            #[unsafe(link_section = "dft_hooks")]
            pub static HOOK: $crate::interpose::Hook =
                $crate::interpose::Hook::new(concat!(stringify!($name), "\0"), super::$name as *const _);
        }
    };
}

/// Replaces functions. Each body gets the original as a closure with the same parameters.
///
/// `fn a | b (x: T) -> R = |original| body;` defines both `a` and `b`.
macro_rules! replace {
    ($(fn $($name:ident)|+ ($($params:tt)*) -> $result:ty = |$original:ident| $body:expr;)*) => {
        $($crate::interpose::replace!(@group [$($name)+] ($($params)*) $result, $original, $body);)*
    };
    (@group [$($name:ident)+] $params:tt $result:ty, $original:ident, $body:expr) => {
        $($crate::interpose::replace!(@one $name $params $result, $original, $body);)+
    };
    (@one $name:ident ($($param:ident: $kind:ty),*) $result:ty, $original:ident, $body:expr) => {
        $crate::interpose::register!($name);

        #[unsafe(no_mangle)]
        #[allow(non_snake_case, clippy::unused_unit)]
        pub unsafe extern "C" fn $name($($param: $kind),*) -> $result {
            let $original = |$($param: $kind),*| -> $result {
                let Some(address) = $name::HOOK.original() else {
                    $crate::sys::set_errno(libc::ENOSYS);
                    return $crate::interpose::Returned::FAILURE;
                };
                // SAFETY: the original has this function's signature, and gets arguments that are valid for it.
                unsafe {
                    let original: unsafe extern "C" fn($($kind),*) -> $result = core::mem::transmute(address);
                    original($($param),*)
                }
            };
            $body
        }
    };
}

/// Replaces functions that are recorded. Each body gets a [`Call`](crate::call::Call) with the program's arguments.
///
/// Events carry the first name of their group, so that `__read_chk` is a `read` and `open64` an `open`.
macro_rules! record {
    ($layer:expr; $(
        fn $($name:ident)|+ $(as $event:ident)? ($($params:tt)*) -> $result:ty = |$call:ident| $body:expr;
    )*) => {
        $($crate::interpose::record!(
            @group $layer, [$($event)? $($name)+], [$($name)+], ($($params)*), $result, $call, $body
        );)*
    };
    (@group $layer:expr, [$event:ident $($other:ident)*], [$($name:ident)+], $params:tt, $result:ty,
        $call:ident, $body:expr) => {
        $($crate::interpose::record!(@one $layer, $event, $name, $params, $result, $call, $body);)+
    };
    (@one $layer:expr, $event:ident, $name:ident, ($($param:ident: $kind:ty),*), $result:ty,
        $call:ident, $body:expr) => {
        $crate::interpose::replace!(@one $name ($($param: $kind),*) $result, original, {
            let kind = $crate::call::Kind { layer: $layer, name: stringify!($event) };
            let $call = $crate::call::Call { kind, original: || original($($param),*) };
            $body
        });
    };
}

/// Replaces variadic functions by jumping, with every register intact, to their namesakes in `shim.c`.
macro_rules! replace_variadic {
    ($($name:ident),*) => {$(
        $crate::interpose::register!($name);

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(concat!("jmp dft_shim_", stringify!($name)));
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(concat!("b dft_shim_", stringify!($name)));
        }
    )*};
}

pub(crate) use {record, register, replace, replace_variadic, section};
