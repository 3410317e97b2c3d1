//! Runs side by side.

mod diff;
mod limits;
mod runs;

pub use diff::{Change, Scope, diff};
pub use limits::Limit;
pub use runs::{Run, runs, with_scaling};
