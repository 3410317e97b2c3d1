//! An intercepted MPI call.
//!
//! Every argument of these functions is an integer, a handle or a pointer, and takes one word in both architectures'
//! calling conventions. So each hook takes twelve words, the most that any has, and passes all twelve on.

use alloc::vec;
use alloc::vec::Vec;
use core::ffi::c_int;

use super::library::{Family, Handle, Mpi, Status};
use crate::descriptors::File;
use crate::interpose::Hook;
use crate::line::Line;
use crate::recorder::{Recorder, Span};
use crate::thread::Thread;
use crate::{process, sys};

pub type Words = [usize; 12];
pub type Numbers<'a> = &'a [(&'static str, Option<i64>)];

/// Hooks each `MPI_Name`, and `MPI_Name_c` with its 64-bit counts. The handler makes the call and records it.
macro_rules! hooks {
    ($($($name:ident)|+ => $handler:expr;)*) => {$($(
        $crate::mpi::call::hooks!(@one $name, "", $handler);
        $crate::mpi::call::hooks!(@one $name, "_c", $handler);
    )+)*};
    (@one $name:ident, $suffix:literal, $handler:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = "dft_mpi_hooks")]
            static HOOK: $crate::interpose::Hook = $crate::interpose::Hook::new(SYMBOL, replacement as *const _);
            const SYMBOL: &str = concat!("MPI_", stringify!($name), $suffix, "\0");

            type W = usize;
            extern "C" fn replacement(a: W, b: W, c: W, d: W, e: W, f: W, g: W, h: W, i: W, j: W, k: W, l: W) -> i32 {
                let name = concat!("MPI_", stringify!($name));
                $crate::mpi::call::intercept(&HOOK, name, [a, b, c, d, e, f, g, h, i, j, k, l], $handler)
            }
        };
    };
}
pub(super) use hooks;

pub struct Call {
    pub mpi: &'static Mpi,
    pub span: Span,
    recorder: &'static Recorder,
    hook: &'static Hook,
    name: &'static str,
    words: Words,
    result: c_int,
    /// Stands in for statuses that the program ignores, as only they tell what was received.
    own_statuses: Vec<u64>,
}

pub fn intercept(hook: &'static Hook, name: &'static str, words: Words, handler: fn(&mut Call)) -> c_int {
    // MPI may use its own functions, which are not the program's calls.
    let (Some(mpi), Some(recorder), false) = (super::mpi(), process::current(), Thread::current().is_in_mpi()) else {
        return call_original(hook, &words);
    };
    let span = Span { start: 0, end: 0 };
    let mut call = Call { mpi, span, recorder, hook, name, words, result: 0, own_statuses: Vec::new() };
    Thread::current().set_in_mpi(true);
    handler(&mut call);
    Thread::current().set_in_mpi(false);
    call.result
}

fn call_original(hook: &Hook, &[a, b, c, d, e, f, g, h, i, j, k, l]: &Words) -> c_int {
    type W = usize;
    type Function = extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
    // SAFETY: see the module's comment. A function was redirected only if it exists.
    hook.original().map_or(
        -1,
        |address| unsafe { core::mem::transmute::<W, Function>(address) }(a, b, c, d, e, f, g, h, i, j, k, l),
    )
}

pub fn head(line: &mut Line, name: &[u8], cat: &str) {
    line.raw(r#","name":""#).raw(name).raw(r#"","cat":""#).raw(cat).raw(r#"","type":10"#);
}

impl Call {
    /// Makes the call, and returns whether it succeeded.
    pub fn run(&mut self) -> bool {
        let start = sys::now();
        self.result = call_original(self.hook, &self.words);
        self.span = Span { start, end: sys::now() };
        self.result == 0
    }

    /// Makes the call, and records it at once if it fails. Its arguments may be examined only if it succeeds.
    pub fn succeeds(&mut self) -> bool {
        let has_succeeded = self.run();
        if !has_succeeded {
            self.record(&[]);
        }
        has_succeeded
    }

    pub fn word(&self, index: usize) -> usize {
        self.words[index]
    }

    pub fn int(&self, index: usize) -> c_int {
        self.words[index] as c_int
    }

    fn has_large_counts(&self) -> bool {
        self.hook.name.to_bytes().ends_with(b"_c")
    }

    pub fn count(&self, index: usize) -> i64 {
        if self.has_large_counts() { self.words[index] as i64 } else { self.int(index).into() }
    }

    pub fn handle(&self, index: usize) -> Handle {
        self.mpi.family.choose(self.words[index] as u32 as usize, self.words[index])
    }

    /// The bytes that a count and the datatype after it describe.
    pub fn bytes(&self, count: usize) -> i64 {
        self.mpi.bytes(self.count(count), self.handle(count + 1))
    }

    /// An item of the array that an argument points to, or 0 for a null pointer, which MPI itself will refuse.
    pub fn item<T: Default>(&self, index: usize, item: usize) -> T {
        let array = self.words[index] as *const T;
        // SAFETY: handlers name the type and the length that the standard gives the argument.
        if array.is_null() { T::default() } else { unsafe { array.add(item).read_unaligned() } }
    }

    pub fn handle_item(&self, index: usize, item: usize) -> Handle {
        if self.mpi.family == Family::Mpich { self.item::<u32>(index, item) as usize } else { self.item(index, item) }
    }

    pub fn count_item(&self, index: usize, item: usize) -> i64 {
        if self.has_large_counts() { self.item(index, item) } else { self.item::<c_int>(index, item).into() }
    }

    /// Makes sure that the call will fill `count` statuses.
    pub fn want_statuses(&mut self, index: usize, count: usize) {
        if self.words[index] == self.mpi.family.ignored_status() {
            self.own_statuses = vec![0; (count.max(1) * self.mpi.family.status_len()).div_ceil(2)];
            self.words[index] = self.own_statuses.as_mut_ptr() as usize;
        }
    }

    pub fn status(&self, index: usize, item: usize) -> Status {
        self.mpi.family.status(|field| self.item(index, item * self.mpi.family.status_len() + field))
    }

    pub fn record(&self, numbers: Numbers) {
        self.record_as(self.name, self.span, None, numbers);
    }

    pub fn record_on(&self, file: Option<&[u8]>, numbers: Numbers) {
        self.record_as(self.name, self.span, file, numbers);
    }

    pub fn record_as(&self, name: &str, span: Span, file: Option<&[u8]>, numbers: Numbers) {
        let cat = if name.starts_with("MPI_File") { "MPIIO" } else { "MPI" };
        self.recorder.record(|records| {
            let hash = file.map(|path| records.announce_file(&File::Named(path)));
            let args = |line: &mut Line| {
                hash.inspect(|hash| _ = line.key("fhash").hash(*hash));
                for (key, number) in numbers {
                    number.inspect(|number| _ = line.key(key).number(*number));
                }
                if self.result != 0 {
                    line.key("ret").number(-1).key("error").number(self.result);
                } else if file.is_some() {
                    line.key("ret").number(0);
                }
            };
            records.event(span, |line| head(line, name.as_bytes(), cat), args);
        });
    }

    pub fn is_traced(&self, path: &[u8]) -> bool {
        self.recorder.config.scope.includes(path)
    }
}
