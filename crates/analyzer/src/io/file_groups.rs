//! Sorts files into directories, name patterns or mounts.

use std::borrow::Cow;
use std::path::Path;

use dft_model::{Set, Strings, named_enum};
use rayon::prelude::*;

use crate::job::Job;

/// The paths that one thread names at a time.
const SHARE_FILES: usize = 16 << 10;

named_enum! {
    pub enum FilesBy {
        File = "file",
        Dir = "dir",
        Pattern = "pattern",
        Mount = "mount",
    }
}

/// A path with each number replaced by `#`. An extension such as `.h5` keeps its digits.
fn name_pattern(path: &str) -> String {
    let is_extension = |after: &str| after.starts_with(char::is_alphabetic) && after.len() <= 5 && !after.contains('/');
    let (stem, extension) =
        path.split_at(path.rfind('.').filter(|&dot| is_extension(&path[dot + 1..])).unwrap_or(path.len()));
    let (mut pattern, mut rest) = (String::with_capacity(path.len()), stem);
    while let Some(at) = rest.bytes().position(|byte| byte.is_ascii_digit()) {
        pattern.extend([&rest[..at], "#"]);
        rest = &rest[at + rest[at..].bytes().take_while(u8::is_ascii_digit).count()..];
    }
    pattern + rest + extension
}

fn directory(path: &str) -> &str {
    match path.trim_end_matches('/').rfind('/') {
        Some(0) => "/",
        Some(slash) => &path[..slash],
        None if path.starts_with('/') => "/",
        None => ".",
    }
}

/// Numbers the files, directories or patterns. One more group holds calls without a file.
pub struct FileGroups {
    /// None where each file is its own group.
    coarser: Option<(Strings, Vec<u32>)>,
    unknown: u32,
}

impl FileGroups {
    pub fn of(job: &Job, by: FilesBy) -> Self {
        match by {
            FilesBy::File => Self { coarser: None, unknown: job.files.len() as u32 },
            FilesBy::Dir => Self::named(job, |path| Some(directory(path).into())),
            FilesBy::Pattern => Self::named(job, |path| Some(name_pattern(path).into())),
            FilesBy::Mount => {
                let mounts: Set<&str> = job.darshan.mounts.iter().map(|mount| &*mount.mount).collect();
                Self::named(job, |path| {
                    let mut above = Path::new(path).ancestors().filter_map(Path::to_str);
                    above.find(|folder| mounts.contains(folder)).map(Cow::from)
                })
            }
        }
    }

    fn named(job: &Job, name: impl Fn(&str) -> Option<Cow<str>> + Sync) -> Self {
        let of_share = |first: usize| {
            let (mut names, files) = (Strings::default(), first..job.files.len().min(first + SHARE_FILES));
            let groups: Vec<_> = files.map(|file| Some(names.intern(&name(job.files.get(file as u32))?))).collect();
            (names, groups)
        };
        let shares: Vec<_> = (0..job.files.len()).into_par_iter().step_by(SHARE_FILES).map(of_share).collect();
        let mut names = Strings::default();
        let ids: Vec<Vec<u32>> =
            shares.iter().map(|(own, _)| own.iter().map(|it| names.intern(it)).collect()).collect();
        let unknown = names.len() as u32;
        let of_file = shares.iter().zip(&ids).flat_map(|((_, groups), ids)| {
            groups.iter().map(move |group| group.map_or(unknown, |group| ids[group as usize]))
        });
        Self { unknown, coarser: Some((names, of_file.collect())) }
    }

    pub fn count(&self) -> u32 {
        self.unknown + 1
    }

    #[inline]
    pub fn group(&self, file: Option<u32>) -> u32 {
        file.map_or(self.unknown, |file| self.coarser.as_ref().map_or(file, |(_, of_file)| of_file[file as usize]))
    }

    pub fn name<'a>(&'a self, job: &'a Job, group: u32) -> Option<&'a str> {
        (group != self.unknown).then(|| self.coarser.as_ref().map_or(&job.files, |(names, _)| names).get(group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_hide_numbers_but_not_extensions() {
        assert_eq!(name_pattern("/d/n0012/img_345.jpg"), "/d/n#/img_#.jpg");
        assert_eq!(name_pattern("part-7-of-8.h5"), "part-#-of-#.h5");
        assert_eq!(name_pattern("/run.v2/out.0042"), "/run.v#/out.#");
    }

    #[test]
    fn directories() {
        assert_eq!(["/a/b/c", "/a", "a", "a/b/", "/"].map(directory), ["/a/b", "/", ".", "a", "/"]);
    }
}
