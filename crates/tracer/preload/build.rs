//! Compiles the few functions that must be C, and links libdeflate.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    cc::Build::new().file("src/shim.c").flag("-fno-builtin").compile("shim");
    let libdeflate = std::env::var("DEP_LIBDEFLATE_ROOT").expect("libdeflate-sys says where it was built");
    println!("cargo::rustc-link-search=native={libdeflate}/lib");
    println!("cargo::rustc-link-lib=static=deflate");
}
