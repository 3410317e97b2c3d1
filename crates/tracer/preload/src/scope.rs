//! Decides which paths are traced.

use crate::text::{CText, Text, contains};
use crate::{path, python, sys};

const INTERPRETER_PARTS: [&[u8]; 6] = [b"/bin", b"/lib", b"/lib64", b"/include", b"/share", b"/ssl"];

pub struct Scope {
    everything: bool,
    /// Everything but the system's and the interpreter's own files.
    default: bool,
    included: Prefixes,
    excluded: Prefixes,
    interpreter: Prefixes,
}

impl Scope {
    /// Takes colon-separated lists. `included` may also hold the words `all` and `default`.
    pub fn new(included: &[u8], excluded: &[u8]) -> Self {
        let has = |word: &[u8]| entries(included).any(|entry| entry == word);
        let mut scope = Self {
            everything: has(b"all"),
            default: has(b"default") || entries(included).next().is_none(),
            included: Prefixes::new(entries(included).filter(|entry| !is_word(entry))),
            excluded: Prefixes::new(entries(excluded)),
            interpreter: Prefixes(Text::new()),
        };
        scope.add_interpreter();
        scope
    }

    /// Adds the installation that the running Python belongs to, and its virtual environment.
    fn add_interpreter(&mut self) {
        let mut installed = Text::new();
        let _ = installed.fill(|buffer| sys::readlink(c"/proc/self/exe", buffer));
        if !path::file_name(&installed).starts_with(b"python") {
            return;
        }
        // SAFETY: the C library points this at `argv[0]` before any constructor runs.
        let invoked = path::absolute(unsafe { crate::config::program_invocation_name }.bytes());
        let activated = crate::config::variable(b"VIRTUAL_ENV").unwrap_or(CText::NULL);
        let roots = [&installed, &invoked].map(|program| path::parent(program).strip_suffix(b"/bin"));
        for root in roots.into_iter().flatten().chain(activated.get()) {
            INTERPRETER_PARTS.iter().for_each(|part| self.interpreter.0.extend(&[root, part, b"/\0"]));
        }
    }

    #[inline]
    pub fn includes(&self, path: &[u8]) -> bool {
        let by_default = || self.default && !is_system(path) && !(python::is_present() && self.is_python_code(path));
        (self.everything || by_default() || self.included.cover(path)) && !self.excluded.cover(path)
    }

    /// Whether `path` is a folder on the way to the interpreter's own, and traced only by default.
    pub fn leads_to_interpreter(&self, path: &[u8]) -> bool {
        let is_below = |folder: &[u8]| folder.strip_prefix(path).is_some_and(|rest| rest.starts_with(b"/"));
        self.interpreter.0.items().any(is_below) && !self.everything && !self.included.cover(path)
    }

    fn is_python_code(&self, path: &[u8]) -> bool {
        let is_package_folder = |part: &[u8]| matches!(part, b"site-packages" | b"dist-packages" | b"__pycache__");
        path.ends_with(b".py")
            || path.ends_with(b".pyc")
            || path.ends_with(b"/pyvenv.cfg")
            || self.interpreter.cover(path)
            || path.split(|&byte| byte == b'/').any(is_package_folder)
            || contains(path, b"/lib/python3")
    }
}

/// Rewrites a list with absolute paths, so that it means the same in a child with another working directory.
pub fn absolute_list(list: &[u8]) -> Text {
    let mut text = Text::new();
    for entry in entries(list) {
        let resolved = path::absolute(entry);
        text.extend(&[if text.is_empty() { b"" } else { b":" }, if is_word(entry) { entry } else { &resolved }]);
        if entry.ends_with(b"/") {
            text.push(b"/");
        }
    }
    text
}

fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b':').filter(|entry| !entry.is_empty())
}

fn is_word(entry: &[u8]) -> bool {
    matches!(entry, b"all" | b"default")
}

/// Names the folders under `/usr` one by one, since sites and containers keep data in others (`/usr/workspace`).
#[inline]
fn is_system(path: &[u8]) -> bool {
    let mut parts = path.split(|&byte| byte == b'/').skip(1);
    let mut next = || parts.next().unwrap_or_default();
    let is_software = |part: &[u8]| {
        matches!(part, b"bin" | b"sbin" | b"lib" | b"lib32" | b"lib64" | b"libexec" | b"include" | b"etc")
    };
    match next() {
        b"proc" | b"sys" | b"boot" | b"snap" => true,
        b"dev" => next() != b"shm" || is_channel(next()),
        b"tmp" => [next()].iter().all(|name| name.starts_with(b"ompi.") || name.starts_with(b"pymp-")),
        b"run" => !matches!(next(), b"media" | b"user" | b"shm"),
        b"usr" => match next() {
            b"local" => [next()].iter().all(|part| is_software(part) || *part == b"share" || part.starts_with(b"cuda")),
            part => is_software(part) || part == b"share",
        },
        b"nix" | b"gnu" => next() == b"store",
        // Version managers start Python through shell scripts that read their own files.
        b"root" => next() == b".pyenv",
        b"home" => [next(), next()][1] == b".pyenv",
        part => is_software(part),
    }
}

/// Whether a file in `/dev/shm` is one through which libraries pass messages between processes.
fn is_channel(name: &[u8]) -> bool {
    let channels = ["torch_", "sem.", "nccl-", "mpich_shm", "sm_segment.", "vader_segment.", "ucx_shm_", "psm2_shm."];
    name.starts_with(b"__KMP_") || channels.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Path prefixes. One that ends in a slash also covers the folder itself.
struct Prefixes(Text);

impl Prefixes {
    /// An entry that names a folder covers just that folder; any other covers all paths that start with it.
    fn new<'a>(entries: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut list = Text::new();
        for entry in entries {
            let given = path::absolute(entry);
            let is_folder = sys::stat(given.as_c_str()).is_ok_and(|status| sys::is_kind(&status, libc::S_IFDIR));
            let end: &[u8] = if (is_folder || entry.ends_with(b"/")) && *given != *b"/" { b"/\0" } else { b"\0" };
            list.extend(&[&given, end]);
            // Relative names and inherited descriptors come from the kernel, with links resolved.
            if let Some(resolved) = resolve_links(&given).filter(|resolved| **resolved != *given) {
                list.extend(&[&resolved, end]);
            }
        }
        Self(list)
    }

    #[inline]
    fn cover(&self, path: &[u8]) -> bool {
        !self.0.is_empty()
            && self.0.items().any(|prefix| path.starts_with(prefix) || prefix.strip_suffix(b"/") == Some(path))
    }
}

/// Resolves the links in the part of `path` that exists so far.
fn resolve_links(path: &[u8]) -> Option<Text> {
    let mut existing = path;
    while !existing.is_empty() {
        if let Ok(mut resolved) = path::canonical(&Text::from_parts(&[existing])) {
            resolved.push(&path[existing.len()..]);
            return Some(resolved);
        }
        existing = path::parent(existing);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_keeps_data_and_leaves_out_the_system() {
        let scope = Scope::new(b"", b"");
        for data in ["/tmp/x", "/dev/shm/x", "/usr/workspace/x", "/usr/local/data/x", "/opt/ml/x", "/library/x"] {
            assert!(scope.includes(data.as_bytes()), "{data}");
        }
        for system in ["/usr/lib/x", "/usr/local/share/x", "/etc/passwd", "/dev/null", "/proc/1/io", "/lib64"] {
            assert!(!scope.includes(system.as_bytes()), "{system}");
        }
    }

    #[test]
    fn the_default_leaves_out_channels_between_processes() {
        for channel in ["/dev/shm/torch_1_2", "/dev/shm/__KMP_REGISTERED_LIB_7_0", "/tmp/pymp-ab12/sock-3f"] {
            assert!(!Scope::new(b"", b"").includes(channel.as_bytes()), "{channel}");
        }
    }

    #[test]
    fn lists_widen_and_narrow() {
        let scope = Scope::new(b"/etc:/no/such/img_", b"/etc/ssl/");
        for (path, expected) in
            [("/etc", true), ("/etc/x", true), ("/etcetera", false), ("/no/such/img_1", true), ("/etc/ssl/x", false)]
        {
            assert_eq!(scope.includes(path.as_bytes()), expected, "{path}");
        }
        assert!(!scope.includes(b"/tmp/x"));
        assert!(Scope::new(b"default:/etc", b"").includes(b"/tmp/x"));
    }
}
