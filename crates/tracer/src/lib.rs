//! Marks regions, epochs and steps in a trace.
//!
//! ```
//! dft_tracer::metadata("model", "resnet");
//! for number in 0..3 {
//!     let _epoch = dft_tracer::epoch(number);
//!     let _load = dft_tracer::region("app", "load").arg("rows", 100).arg("table", "users");
//! }
//! ```
//!
//! The marks are recorded under `dft-analyze record`, or after [`init`] when `DFTRACER_ENABLE=1`. Otherwise they do
//! nothing. The recording itself is done by a shared library, which this crate carries: see [`library`].
#![warn(missing_docs)]

#[doc(hidden)]
#[path = "../preload/src/launchers.rs"]
pub mod launchers;
pub mod library;
mod native;
#[doc(hidden)]
#[path = "../preload/src/symbol.rs"]
pub mod symbol;

use std::borrow::Cow;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::Path;

use native::{Native, RawArg};

/// Traces this process and its descendants from now on, if `DFTRACER_ENABLE` is 1, and returns whether it is traced.
///
/// `log_file` is what the trace files' paths start with, and `data_dirs` lists the folders to trace, with colons
/// between them. `None` leaves them to `DFTRACER_LOG_FILE` and `DFTRACER_DATA_DIR`. A process that is traced already
/// keeps its settings.
pub fn init(log_file: Option<&Path>, data_dirs: Option<&str>) -> io::Result<bool> {
    let native = match Native::current() {
        Some(native) => native,
        None if std::env::var_os("DFTRACER_ENABLE").is_none_or(|value| value != "1") => return Ok(false),
        None => Native::load(&library::unpack(None)?)?,
    };
    let log_file = CString::new(log_file.map_or(&[][..], |path| path.as_os_str().as_bytes()))?;
    Ok(native.init(&log_file, &CString::new(data_dirs.unwrap_or_default())?))
}

/// Ends a trace that [`init`] began. Nothing is lost without this call.
pub fn finalize() {
    Native::current().inspect(|native| native.finalize());
}

/// Records a fact about the whole process.
pub fn metadata(key: &str, value: &str) {
    let c_string = |text: &str| CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default();
    Native::current().inspect(|native| native.metadata(&c_string(key), &c_string(value)));
}

/// Begins a region, which ends when it is dropped.
#[track_caller]
pub fn region<'a>(cat: &'a str, name: &'a str) -> Region<'a> {
    let begun = Native::current().map(|native| (native, native.now()));
    Region { cat, name, begun, args: Vec::new(), source: Location::caller() }
}

/// Begins an epoch, which ends when it is dropped.
#[track_caller]
pub fn epoch(number: i64) -> Region<'static> {
    region("pipeline", "epoch").arg("epoch", number)
}

/// Begins a step, which ends when it is dropped.
#[track_caller]
pub fn step(number: i64) -> Region<'static> {
    region("pipeline", "step").arg("step", number)
}

/// A stretch of time that is recorded when this value is dropped.
#[must_use = "a region ends when it is dropped"]
pub struct Region<'a> {
    cat: &'a str,
    name: &'a str,
    begun: Option<(&'static Native, u64)>,
    args: Vec<(&'a str, Value<'a>)>,
    source: &'static Location<'static>,
}

impl<'a> Region<'a> {
    /// Adds an argument.
    pub fn arg(mut self, key: &'a str, value: impl Into<Value<'a>>) -> Self {
        self.set(key, value);
        self
    }

    /// Adds or changes an argument of a region that is under way.
    pub fn set(&mut self, key: &'a str, value: impl Into<Value<'a>>) {
        if self.begun.is_some() {
            self.args.retain(|(earlier, _)| *earlier != key);
            self.args.push((key, value.into()));
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        if let Some((native, start)) = self.begun {
            self.set("source", format!("{}:{}", self.source.file(), self.source.line()));
            let args: Vec<_> = self.args.iter().map(|(key, value)| RawArg::new(key, value)).collect();
            native.region(self.cat, self.name, start, &args);
        }
    }
}

/// The value of a region's argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// A whole number.
    Integer(i64),
    /// A floating-point number. One that is not finite is recorded as null.
    Real(f64),
    /// A string.
    Text(Cow<'a, str>),
}

macro_rules! values {
    ($($kind:ty => |$value:ident| $result:expr),* $(,)?) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from($value: $kind) -> Self {
                $result
            }
        }
    )*};
}

values! {
    i32 => |number| Self::Integer(number.into()),
    u32 => |number| Self::Integer(number.into()),
    i64 => |number| Self::Integer(number),
    u64 => |number| number.try_into().map_or(Self::Real(number as f64), Self::Integer),
    usize => |number| Self::from(number as u64),
    f64 => |number| Self::Real(number),
    &'a str => |text| Self::Text(text.into()),
    String => |text| Self::Text(text.into()),
}
