//! The functions of the C library that the tracer replaces.
//!
//! Each gets the arguments that the original's manual page promises. Those that are variadic only for an optional
//! integer or pointer (`open`, `fcntl`) take it as a fixed parameter, which is the same on both architectures.

mod descriptor;
mod exec;
mod named;
mod stream;
