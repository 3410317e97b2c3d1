//! Readers for every format but `.pfw`, a module each.

use dft_model::Format;

/// In the order in which they are asked to recognise a file.
pub static FORMATS: &[&dyn Format] = &[];
