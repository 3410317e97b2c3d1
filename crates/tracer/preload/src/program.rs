//! Tells whether a program that is about to start will load the tracer.

use crate::config;
use crate::sys::{self, Fd};
use crate::text::{CText, Text};

/// Whether the program that `name` stands for is static, setuid or built for another architecture.
pub fn is_untraceable(name: &[u8], search_path: bool) -> bool {
    if !search_path || name.contains(&b'/') {
        return inspect(&Text::from_parts(&[name]), true) == Some(true);
    }
    let folders = config::variable(b"PATH").unwrap_or(CText::NULL);
    let mut folders = folders.get().unwrap_or(b"/bin:/usr/bin").split(|&byte| byte == b':');
    let candidate = |folder: &[u8]| Text::from_parts(&[if folder.is_empty() { b"." } else { folder }, b"/", name]);
    folders.find_map(|folder| inspect(&candidate(folder), true)) == Some(true)
}

/// `None` if there is no program at `path`.
fn inspect(path: &Text, may_be_script: bool) -> Option<bool> {
    let status = sys::stat(path.as_c_str()).ok()?;
    if !sys::is_kind(&status, libc::S_IFREG) || status.st_mode & 0o111 == 0 {
        return None;
    }
    let differs = |bit, owner, own| status.st_mode & bit != 0 && owner != sys::identity(own) as u32;
    if differs(libc::S_ISUID, status.st_uid, libc::SYS_getuid)
        || differs(libc::S_ISGID, status.st_gid, libc::SYS_getgid)
    {
        return Some(true);
    }
    let mut buffer = [0; 1024];
    let len = Fd::open(path.as_c_str(), libc::O_RDONLY).and_then(|file| sys::read(file.0, &mut buffer)).unwrap_or(0);
    crate::coverage::account(crate::call::Direction::Read, len as u64);
    Some(match &buffer[..len] {
        [b'#', b'!', line @ ..] if may_be_script => {
            let interpreter = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default();
            inspect(&Text::from_parts(&[interpreter]), false) == Some(true)
        }
        [0x7f, b'E', b'L', b'F', class, ..] => {
            let is_dynamic_linker = crate::path::file_name(path).starts_with(b"ld-");
            *class != libc::ELFCLASS64 || !is_dynamic_linker && has_interpreter(&buffer[..len]) == Some(false)
        }
        _ => false,
    })
}

/// Looks for `PT_INTERP` in the start of a 64-bit ELF file. `None` if its program headers lie further on.
fn has_interpreter(elf: &[u8]) -> Option<bool> {
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let first = u64::from_ne_bytes(field(elf, core::mem::offset_of!(libc::Elf64_Ehdr, e_phoff))?) as usize;
    let count = u16::from_ne_bytes(field(elf, core::mem::offset_of!(libc::Elf64_Ehdr, e_phnum))?) as usize;
    for index in 0..count {
        if u32::from_ne_bytes(field(elf, first.checked_add(index * size_of::<libc::Elf64_Phdr>())?)?) == libc::PT_INTERP
        {
            return Some(true);
        }
    }
    Some(false)
}
