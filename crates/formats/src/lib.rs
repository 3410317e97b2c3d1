//! Readers for every format but `.pfw`, a module each.
//!
//! Each keeps cutting bytes into records apart from interpreting them, and trusts no length that it reads.

mod builder;
pub mod chrome;
pub mod csv;
mod cursor;
pub mod darshan;
mod decimal;
pub mod hpctoolkit;
mod inputs;
mod nesting;
pub mod nsight;
pub mod otf2;
pub mod projections;

use dft_model::Format;

/// In the order in which they are asked to recognise a file.
pub static FORMATS: &[&dyn Format] = &[
    &darshan::Darshan,
    &otf2::Otf2,
    &chrome::Chrome,
    &hpctoolkit::HpcToolkit,
    &projections::Projections,
    &nsight::Nsight,
    &csv::Csv,
];
