//! The tracer's shared library and its C header, which are built into this crate.

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, path};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libdft_tracer.so"));
const HEADER: &[u8] = include_bytes!("../include/dft_tracer.h");

/// Puts `libdft_tracer.so`, with `dft_tracer.h` beside it, where programs can load it, and returns its path.
///
/// The user's cache folder comes first, since a cluster's nodes share it. Then come `shared`, which should be a
/// folder that they share too, and the folder for temporary files.
pub fn unpack(shared: Option<&Path>) -> io::Result<PathBuf> {
    if LIBRARY.is_empty() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "tracing needs Linux with glibc on x86-64 or AArch64"));
    }
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let candidates = [
        cache.map(|cache| cache.join("dft-analyze")),
        shared.map(Path::to_path_buf),
        Some(env::temp_dir().join(format!("dft-analyze-{}", user_id()))),
    ];
    let mut refusals = Vec::new();
    for parent in candidates.into_iter().flatten() {
        match unpack_under(&parent) {
            Ok(library) => return Ok(library),
            Err(error) => refusals.push(format!("{}: {error}", parent.display())),
        }
    }
    Err(io::Error::other(format!("found no place for the tracer's library ({})", refusals.join("; "))))
}

fn unpack_under(parent: &Path) -> io::Result<PathBuf> {
    let mut version = DefaultHasher::new();
    version.write(LIBRARY);
    version.write(HEADER);
    let folder = path::absolute(parent)?.join(format!("tracer-{:016x}", version.finish()));
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a path with a space or a colon"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    // Whoever owns one of these could swap in code of their own.
    for checked in [parent, &folder] {
        if ![0, user_id()].contains(&fs::symlink_metadata(checked)?.uid()) {
            return Err(io::Error::other("it belongs to another user"));
        }
    }
    if forbids_programs(&folder)? {
        return Err(io::Error::other("it is mounted noexec"));
    }
    install(&folder, "dft_tracer.h", HEADER)?;
    install(&folder, "libdft_tracer.so", LIBRARY)
}

/// Other ranks may be doing the same, or running the file already, so it appears whole and is then left alone.
fn install(folder: &Path, name: &str, contents: &[u8]) -> io::Result<PathBuf> {
    let path = folder.join(name);
    let is_installed = || fs::read(&path).is_ok_and(|found| found == contents);
    if !is_installed() {
        let mut draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(folder)?;
        draft.write_all(contents)?;
        if let Err(refusal) = draft.persist_noclobber(&path)
            && !is_installed()
        {
            refusal.file.persist(&path)?;
        }
    }
    Ok(path)
}

fn user_id() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

fn forbids_programs(folder: &Path) -> io::Result<bool> {
    const NO_EXEC: libc::c_ulong = 8;
    let name = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: the name is a C string, and all zeros is a valid value of the structure that the call fills.
    unsafe {
        let mut status = std::mem::zeroed::<libc::statvfs>();
        Ok(libc::statvfs(name.as_ptr(), &mut status) == 0 && status.f_flag & NO_EXEC != 0)
    }
}
