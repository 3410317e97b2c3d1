//! Readers for every format but `.pfw`, a module each.
//!
//! Each keeps cutting bytes into records apart from interpreting them, and trusts no length that it reads.

pub mod chrome;
mod cursor;
pub mod darshan;
mod inputs;
mod nesting;
pub mod otf2;

use dft_model::Format;

/// In the order in which they are asked to recognise a file.
pub static FORMATS: &[&dyn Format] = &[&darshan::Darshan, &otf2::Otf2, &chrome::Chrome];
