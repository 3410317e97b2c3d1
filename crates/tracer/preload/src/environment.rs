//! Puts the tracer's variables back into the environment of each program that is started.

use core::ffi::{c_char, c_void};

use crate::config;
use crate::text::{CText, Text};

/// Names the trace file that the program before an `exec` was writing.
pub const HANDOVER: &[u8] = b"DFTRACER_HANDOVER";
/// Set once a failure has been reported, so that descendants do not repeat it.
pub const WARNED: &[u8] = b"DFTRACER_WARNED";

const PRELOAD: &[u8] = b"LD_PRELOAD";
const PASSED_ON: [&[u8]; 10] = [
    b"DFTRACER_ENABLE",
    b"DFTRACER_RUN_ID",
    b"DFTRACER_TRACE_COMPRESSION",
    b"DFTRACER_LOG_LEVEL",
    b"DFTRACER_DISABLE_IO",
    b"DFTRACER_DISABLE_POSIX",
    b"DFTRACER_DISABLE_STDIO",
    b"DFTRACER_DISABLE_MPI",
    b"DFTRACER_DISABLE_TIDS",
    b"DFTRACER_DISABLE_TORCH",
];

unsafe extern "C" {
    static environ: Environment;
    fn dft_with_stack_words(count: usize, run: unsafe extern "C" fn(*mut c_void, *mut *const u8), context: *mut c_void);
}

/// An array of `NAME=value` strings that ends with a null pointer, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Environment(*const CText);

impl Environment {
    pub fn current() -> Self {
        // SAFETY: a plain read of the C library's variable.
        unsafe { environ }
    }

    /// Whether the C library has set the environment up, which it has not when a sanitizer starts.
    pub fn exists(self) -> bool {
        !self.0.is_null()
    }

    fn entries(self) -> impl Iterator<Item = CText> {
        (0..).map_while(move |at| {
            // SAFETY: the array is read only up to the null pointer that ends it.
            self.exists().then(|| unsafe { *self.0.add(at) }).filter(|it| it.get().is_some())
        })
    }

    pub fn get(self, name: &[u8]) -> Option<CText> {
        self.entries().find_map(|entry| {
            let value = value_of(entry.bytes(), name)?;
            // SAFETY: the value is the end of the entry, which is a C string.
            Some(unsafe { CText::from_ptr(value.as_ptr().cast::<c_char>()) })
        })
    }
}

fn value_of<'a>(entry: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    entry.strip_prefix(name)?.strip_prefix(b"=")
}

fn name_of(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
}

/// What a descendant needs in order to join this trace.
pub struct Inheritance {
    library: Text,
    /// `NAME=value` items, with paths made absolute.
    settings: Text,
    /// The same variables as this process found them. A child that is given another value keeps it.
    found: Text,
}

impl Inheritance {
    pub fn new(prefix: &[u8], included: &[u8], excluded: &[u8]) -> Self {
        let (mut settings, mut found) = (Text::new(), Text::new());
        let mut add = |name: &[u8], resolved: &[u8]| {
            let given = config::variable(name).unwrap_or(CText::NULL);
            let value = if resolved.is_empty() { given.bytes() } else { resolved };
            if !value.is_empty() {
                settings.extend(&[name, b"=", value, b"\0"]);
                found.extend(&[name, b"=", given.bytes(), b"\0"]);
            }
        };
        add(b"DFTRACER_INIT", b"PRELOAD");
        add(b"DFTRACER_LOG_FILE", prefix);
        add(b"DFTRACER_DATA_DIR", included);
        add(b"DFTRACER_EXCLUDE_DIR", excluded);
        PASSED_ON.iter().for_each(|name| add(name, b""));
        Self { library: config::library_path(), settings, found }
    }

    /// The value that `LD_PRELOAD` must take, in pieces, if `given` lacks this library.
    fn preload<'a>(&'a self, given: &'a CText) -> Option<[&'a [u8]; 5]> {
        let others = given.bytes();
        let separator: &[u8] = if others.is_empty() { b"" } else { b":" };
        (!config::names_library(others, &self.library)).then_some([PRELOAD, b"=", others, separator, &self.library])
    }

    /// The settings that `environment` lacks, or holds in a form that a child would misread.
    fn missing(&self, environment: Environment) -> impl Iterator<Item = &[u8]> {
        self.settings.items().zip(self.found.items()).filter_map(move |(setting, found)| {
            let name = name_of(setting);
            let is_kept = environment
                .get(name)
                .is_some_and(|given| value_of(setting, name) == given.get() || value_of(found, name) != given.get());
            (!is_kept).then_some(setting)
        })
    }

    /// Calls `start` with a copy of `environment` that has the tracer's variables and the `NAME=value` C strings
    /// of `extra`. The copy is on the stack: the child of a `vfork` would leak anything else into its parent.
    pub fn restore<R>(
        &self,
        environment: Environment,
        extra: &[Option<&[u8]>],
        start: impl FnOnce(Environment) -> R,
    ) -> R {
        let given_preload = environment.get(PRELOAD).unwrap_or(CText::NULL);
        let preload = self.preload(&given_preload).map(|parts| Text::from_parts(&parts));
        let added = || self.missing(environment).chain(preload.as_deref()).chain(extra.iter().flatten().copied());
        let is_replaced = |entry: &CText| {
            let name = name_of(entry.bytes());
            (name.starts_with(b"DFTRACER_") || name == PRELOAD)
                && (name == HANDOVER || added().any(|setting| name_of(setting) == name))
        };
        with_stack_words(environment.entries().count() + added().count() + 1, |words| {
            let kept = environment.entries().filter(|entry| !is_replaced(entry)).map(|entry| entry.bytes().as_ptr());
            let room = words.len() - 1;
            words[..room]
                .iter_mut()
                .zip(kept.chain(added().map(<[u8]>::as_ptr)))
                .for_each(|(word, entry)| *word = entry);
            start(Environment(words.as_ptr().cast()))
        })
    }

    /// `system` and `popen` take no environment, so a command is wrapped in one that sets what is missing.
    pub fn restore_for_shell(&self, command: &[u8]) -> Option<Text> {
        let environment = Environment::current();
        let given_preload = environment.get(PRELOAD).unwrap_or(CText::NULL);
        let preload = self.preload(&given_preload).map(|parts| Text::from_parts(&parts));
        let mut added = self.missing(environment).chain(preload.as_deref()).peekable();
        added.peek()?;
        let mut wrapped = Text::from_parts(&[b"export"]);
        added.for_each(|setting| push_quoted(&mut wrapped, setting));
        wrapped.push(b"; exec /bin/sh -c");
        push_quoted(&mut wrapped, command);
        wrapped.push(b" sh");
        Some(wrapped)
    }
}

fn push_quoted(command: &mut Text, word: &[u8]) {
    command.push(b" '");
    for (index, piece) in word.split(|&byte| byte == b'\'').enumerate() {
        command.extend(&[if index == 0 { b"" } else { br"'\''" }, piece]);
    }
    command.push(b"'");
}

/// Lends `work` an array of `count` null pointers on the stack.
fn with_stack_words<R, F: FnOnce(&mut [*const u8]) -> R>(count: usize, work: F) -> R {
    type Job<F, R> = (usize, Option<F>, Option<R>);

    unsafe extern "C" fn run<R, F: FnOnce(&mut [*const u8]) -> R>(job: *mut c_void, words: *mut *const u8) {
        // SAFETY: `job` is the value below, and the shim passes as many words as it was asked for.
        unsafe {
            let (count, work, result) = &mut *job.cast::<Job<F, R>>();
            *result = work.take().map(|work| work(core::slice::from_raw_parts_mut(words, *count)));
        }
    }

    let mut job: Job<F, R> = (count, Some(work), None);
    // SAFETY: the shim calls `run` once, with `job`, before it returns.
    unsafe { dft_with_stack_words(count, run::<R, F>, (&raw mut job).cast()) };
    job.2.expect("the shim calls back")
}
