//! Turns the names that a program uses into absolute paths.

use core::ffi::c_int;

use crate::sys::{self, Fd};
use crate::text::Text;

/// Appends `name` to an absolute path, or starts anew if `name` is absolute. Symbolic links stay as they are.
pub fn join(path: &mut Text, name: &[u8]) {
    if name.starts_with(b"/") {
        path.truncate(0);
        if is_tidy(name) {
            return path.push(name);
        }
    } else if **path == *b"/" {
        path.truncate(0);
    }
    for part in name.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => path.truncate(parent(path).len()),
            _ => path.extend(&[b"/", part]),
        }
    }
    if path.is_empty() {
        path.push(b"/");
    }
}

/// Whether no part of an absolute path is empty or starts with a dot. It has no early exit, so that it vectorises.
#[inline]
pub fn is_tidy(path: &[u8]) -> bool {
    let pairs = path.iter().zip(path.get(1..).unwrap_or_default());
    !pairs.fold(path.ends_with(b"/"), |found, (&first, &next)| found | (first == b'/') & (next | 1 == b'/'))
}

/// Makes `name` absolute against the working directory.
pub fn absolute(name: &[u8]) -> Text {
    let mut path = Text::new();
    if !name.starts_with(b"/") {
        let _ = working_directory(&mut path);
    }
    join(&mut path, name);
    path
}

/// Asks the kernel each time: a remembered value would go stale under `vfork` and raw system calls.
pub fn working_directory(path: &mut Text) -> sys::Result<()> {
    path.fill(|buffer| sys::getcwd(buffer).map(|with_nul| with_nul - 1))
}

/// The kernel's name for an open descriptor, with symbolic links resolved.
pub fn of_descriptor(fd: c_int, path: &mut Text) -> sys::Result<()> {
    let mut link = Text::from_parts(&[b"/proc/self/fd/"]);
    link.push_number(fd);
    path.fill(|buffer| sys::readlink(link.as_c_str(), buffer))
}

/// The path with symbolic links resolved, if it exists.
pub fn canonical(path: &Text) -> sys::Result<Text> {
    let mut resolved = Text::new();
    of_descriptor(Fd::open(path.as_c_str(), libc::O_PATH)?.0, &mut resolved)?;
    Ok(resolved)
}

/// Everything before the last slash.
pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_like_a_shell() {
        for (base, name, expected) in [
            ("/a/b", "c", "/a/b/c"),
            ("/a/b", "./c//d/", "/a/b/c/d"),
            ("/a/b", "../../../c", "/c"),
            ("/a/b", "/x/.hidden", "/x/.hidden"),
            ("/a/b", "/x/./y/..", "/x"),
            ("/a/b", "", "/a/b"),
            ("/", "c", "/c"),
            ("/a", "..", "/"),
            ("/a", "/", "/"),
        ] {
            let mut path = Text::from_parts(&[base.as_bytes()]);
            join(&mut path, name.as_bytes());
            assert_eq!(&*path, expected.as_bytes(), "{base} + {name}");
        }
    }
}
