//! How much memory the machine allows this process, and where it has disk.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::LEAST_LIMIT;
use crate::residence::page_bytes;

/// Three quarters of the machine's memory, or of what a cgroup allows if that is less.
pub fn default_limit() -> usize {
    // SAFETY: the call takes no pointers.
    let installed = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize * page_bytes();
    let allowed = cgroup_limit(&read_to_string("/proc/self/cgroup").unwrap_or_default(), Path::new("/sys/fs/cgroup"));
    (allowed.unwrap_or(installed).min(installed) / 4 * 3).max(LEAST_LIMIT)
}

/// The lowest limit of the process's cgroup and those above it: Slurm and systemd set theirs some levels up.
fn cgroup_limit(memberships: &str, root: &Path) -> Option<usize> {
    let mut files = Vec::new();
    for line in memberships.lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(":/")) else {
            continue;
        };
        let (mount, names): (_, &[&str]) = match controllers {
            "" => ("", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => (controllers, &["memory.limit_in_bytes"]),
            _ => continue,
        };
        for group in Path::new(group).ancestors() {
            files.extend(names.iter().map(|name| root.join(mount).join(group).join(name)));
        }
    }
    files.iter().filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// `TMPDIR`, or else `/var/tmp` where `/tmp` is itself memory and spilling to it would free none.
pub fn spill_folder() -> PathBuf {
    let mut status = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path ends in a zero, and the status is read only once the call has filled it.
    let is_memory = unsafe {
        libc::statfs(c"/tmp".as_ptr(), status.as_mut_ptr()) == 0 && status.assume_init().f_type == libc::TMPFS_MAGIC
    };
    let usual = if is_memory && Path::new("/var/tmp").is_dir() { "/var/tmp" } else { "/tmp" };
    std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or_else(|| usual.into()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_applies() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("slurm/job_7/step_0/memory.max", "max\n"),
            ("slurm/job_7/memory.max", "4000\n"),
            ("slurm/memory.high", "5000\n"),
            ("slurm/job_8/memory.max", "1\n"),
            ("memory/user/memory.limit_in_bytes", "3000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        for (name, limit) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/slurm/job_7/step_0\n", root.path()), Some(4000));
        assert_eq!(cgroup_limit("5:cpu:/slurm/job_8\n4:memory:/user/session\n0::/\n", root.path()), Some(3000));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }
}
