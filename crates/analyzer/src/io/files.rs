//! I/O by file, directory or name pattern.

use std::cmp::Reverse;
use std::path::Path;

use dft_model::{Set, Strings, named_enum, table};
use rayon::prelude::*;

use super::{AccessStats, IoTotals, access_stats, totals_by};
use crate::grouping::map_runs;
use crate::job::Job;
use crate::units::ratio;

named_enum! {
    pub enum FilesBy {
        File = "file",
        Dir = "dir",
        Pattern = "pattern",
        Mount = "mount",
    }
}

table! {
    /// The job's I/O on one file, most bytes first. `files('dir')` and `files('pattern')` sum over several files,
    /// and so does `files('mount')` where the trace lists its mounts, as Darshan logs do.
    pub struct FileGroup in "files" {
        /// The file, directory, pattern or mount; null for calls where that is unknown.
        path: Option<String>,
        /// Files that it stands for.
        files: Option<i64>,
        /// The end of the furthest read or write: the least size that the files can have.
        size_bytes: Option<i64>,
        /// Bytes read.
        bytes_read: Option<i64>,
        /// Bytes read that the job had read before.
        bytes_reread: Option<i64>,
        /// Bytes written.
        bytes_written: Option<i64>,
        /// Read calls.
        reads: Option<i64>,
        /// Write calls.
        writes: Option<i64>,
        /// Calls that open it.
        opens: Option<i64>,
        /// The summed time of all calls on it.
        io_ns: Option<i64>,
        /// Ranks that used it.
        ranks: Option<i64>,
        /// Its files that more than one rank used.
        shared_files: Option<i64>,
        /// `sequential`, `strided` (it jumps, but forwards) or `random`.
        access: Option<&'static str>,
        /// The share of reads and writes that began where the thread's previous one ended.
        sequential_share: Option<f64>,
    }
}

/// A path with each number replaced by `#`. An extension such as `.h5` keeps its digits.
pub fn name_pattern(path: &str) -> String {
    let is_extension = |after: &str| after.starts_with(char::is_alphabetic) && after.len() <= 5 && !after.contains('/');
    let (stem, extension) =
        path.split_at(path.rfind('.').filter(|&dot| is_extension(&path[dot + 1..])).unwrap_or(path.len()));
    let mut pattern = String::with_capacity(path.len());
    let mut in_number = false;
    for character in stem.chars() {
        if !(in_number && character.is_ascii_digit()) {
            pattern.push(if character.is_ascii_digit() { '#' } else { character });
        }
        in_number = character.is_ascii_digit();
    }
    pattern + extension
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
pub(crate) struct FileGroups {
    /// None where each file is its own group.
    coarser: Option<(Strings, Vec<u32>)>,
    unknown: u32,
}

impl FileGroups {
    pub fn of(job: &Job, by: FilesBy) -> Self {
        let mut names = Strings::default();
        let of_file: Vec<u32> = match by {
            FilesBy::File => return Self { coarser: None, unknown: job.files.len() as u32 },
            FilesBy::Dir => job.files.iter().map(|path| names.intern(directory(path))).collect(),
            FilesBy::Pattern => job.files.iter().map(|path| names.intern(&name_pattern(path))).collect(),
            FilesBy::Mount => {
                let mounts: Set<&str> = job.darshan.mounts.iter().map(|mount| &*mount.mount).collect();
                let mount =
                    |path| Path::new(path).ancestors().filter_map(Path::to_str).find(|above| mounts.contains(above));
                let known: Vec<_> = job.files.iter().map(|path| Some(names.intern(mount(path)?))).collect();
                known.into_iter().map(|group| group.unwrap_or(names.len() as u32)).collect()
            }
        };
        Self { unknown: names.len() as u32, coarser: Some((names, of_file)) }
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

pub fn files(job: &Job, by: FilesBy) -> Vec<FileGroup> {
    FileTotals::of(job, &access_stats(job)).by(by)
}

/// Stands for totals that the input gives over all ranks.
const ALL_RANKS: u32 = u32::MAX;

/// A file and a rank's number, with their I/O.
type FileTeam = ((Option<u32>, u32), IoTotals);

/// What every grouping of files is made from.
pub struct FileTotals<'a> {
    job: &'a Job,
    stats: &'a [AccessStats],
    totals: Vec<FileTeam>,
    rank_count: i64,
}

impl<'a> FileTotals<'a> {
    pub fn of(job: &'a Job, stats: &'a [AccessStats]) -> Self {
        let (ranks, team_of_thread) = job.group_threads(|thread| job.rank(thread));
        let teams = job
            .per_thread(|thread| if job.process(thread).shared { ALL_RANKS } else { team_of_thread[thread as usize] });
        let totals =
            totals_by(job, |calls, _| calls.counts_for_job(job).then(|| (calls.file, teams[calls.thread as usize])));
        Self { job, stats, totals, rank_count: ranks.iter().flatten().count() as i64 }
    }

    pub fn by(&self, by: FilesBy) -> Vec<FileGroup> {
        let Self { job, stats, rank_count, .. } = *self;
        let groups = FileGroups::of(job, by);
        let mut totals: Vec<(u32, &FileTeam)> =
            self.totals.par_iter().map(|row| (groups.group(row.0.0), row)).collect();
        totals.par_sort_by_key(|&(group, _)| group);
        let row = |rows: &[(u32, &FileTeam)]| {
            let (mut io, mut access) = (IoTotals::default(), AccessStats::default());
            let (mut files, mut shared_files) = (0, 0);
            for of_file in rows.chunk_by(|a, b| a.1.0.0 == b.1.0.0) {
                let (file, team) = of_file[0].1.0;
                of_file.iter().for_each(|(_, (_, totals))| io.merge(totals));
                file.into_iter().for_each(|file| access.merge(&stats[file as usize]));
                files += 1;
                shared_files += i64::from(of_file.len() > 1 || team == ALL_RANKS && rank_count > 1);
            }
            let mut teams: Vec<u32> = rows.iter().map(|(_, ((_, team), _))| *team).collect();
            teams.sort_unstable();
            teams.dedup();
            let path = groups.name(job, rows[0].0);
            let placed = |value: i64| (access.calls > 0).then_some(value);
            FileGroup {
                path: path.map(Into::into),
                files: path.map(|_| files),
                size_bytes: Some(access.extent).filter(|&extent| extent > 0),
                bytes_read: io.read.bytes.get(),
                bytes_reread: placed(access.reread).filter(|_| !access.untraced).or(io
                    .read
                    .bytes
                    .get()
                    .filter(|&bytes| bytes == 0)),
                bytes_written: io.write.bytes.get(),
                reads: io.read.calls.get(),
                writes: io.write.calls.get(),
                opens: io.opens.get(),
                io_ns: io.all().ns.get(),
                ranks: Some(if teams.contains(&ALL_RANKS) { rank_count } else { teams.len() as i64 }),
                shared_files: path.map(|_| shared_files),
                access: placed(0).map(|_| access.label()),
                sequential_share: ratio(Some(access.calls - access.jumps), Some(access.calls)),
            }
        };
        // Rows are large, so they are made in their final order and never moved.
        let mut ranked = map_runs(
            &totals,
            |a, b| a.0 == b.0,
            |rows| {
                let mut io = IoTotals::default();
                rows.iter().for_each(|(_, (_, totals))| io.merge(totals));
                let weight = (io.read.bytes.or_zero() + io.write.bytes.or_zero(), io.all().ns.get());
                ((Reverse(weight), groups.name(job, rows[0].0)), rows)
            },
        );
        ranked.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
        ranked.into_par_iter().map(|(_, rows)| row(rows)).collect()
    }
}

impl AccessStats {
    /// Of requests in random order, half go backwards.
    pub fn label(&self) -> &'static str {
        match (5 * self.jumps > self.calls, 5 * self.backward > self.jumps) {
            (false, _) => "sequential",
            (true, false) => "strided",
            (true, true) => "random",
        }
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
