//! Builds the shared library in `preload/`, which Cargo cannot depend on, so that this crate can embed it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    let library = out.join("libdft_tracer.so");
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=../../python/pydft_analyzer/tracer/_torch.py");
    // Dependents' build scripts read this as DEP_DFT_TRACER_LIBRARY.
    println!("cargo::metadata=library={}", library.display());

    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        return fs::write(library, []).expect("OUT_DIR is writable");
    }
    let status = Command::new(variable("CARGO"))
        .args(["rustc", "--manifest-path=preload/Cargo.toml", "--profile=preload", "--crate-type=cdylib"])
        .args(["--target", &target, "--target-dir"])
        .arg(out.join("build"))
        // The hooks must call one another even when the C library comes first in the search order, the library must
        // stay once calls point into it, and no call may reach the lazy binder from a signal handler.
        .args(["--", "-Clink-arg=-Wl,-Bsymbolic-functions,-z,nodelete,-z,now,-z,defs,-soname,libdft_tracer.so"])
        // Flags for the outer build, such as a linter's or a sanitizer's, do not suit a library without `std`.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", out.join("build"))
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the tracer's shared library did not build");
    fs::copy(out.join("build").join(target).join("preload/libdft_preload.so"), library).expect("the library was built");
}
