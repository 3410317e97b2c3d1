//! I/O by file, directory or name pattern.

use std::cmp::Reverse;
use std::ops::Range;

use dft_model::{Set, table};
use rayon::prelude::*;

use super::{AccessStats, FileGroups, FileSums, FilesBy, IoTotals, access_stats};
use crate::Answer;
use crate::grouping::map_runs;
use crate::job::Job;
use crate::units::ratio;

table! {
    /// The job's I/O on one file, most bytes first. `files('dir')` and `files('pattern')` sum over several files,
    /// and so does `files('mount')` where the trace lists its mounts, as Darshan logs do. A second argument
    /// keeps only so many rows, which is quicker than `limit`.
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

/// The first `most` rows.
pub fn files(job: &Job, by: FilesBy, most: usize) -> Answer {
    let (rows, all) = FileTotals::of(job, &access_stats(job)).first(&FileGroups::of(job, by), most);
    Answer { further_rows: all - rows.len(), ..Answer::of(&rows) }
}

/// Stands for totals that the input gives over all ranks.
const ALL_RANKS: u32 = u32::MAX;

struct OneFile {
    file: Option<u32>,
    io: IoTotals,
    /// Where the numbers of the ranks that used it are listed.
    teams: Range<u32>,
}

/// A file, and the ranks that used it.
type Used<'a> = (&'a OneFile, &'a [u32]);

/// Sorts the most bytes first, then the most time, and then by name.
type Standing<'a> = (Reverse<(i64, Option<i64>)>, Option<&'a str>);

fn standing<'a>(io: &IoTotals, name: Option<&'a str>) -> Standing<'a> {
    (Reverse((io.read.bytes.or_zero().saturating_add(io.write.bytes.or_zero()), io.all().ns.get())), name)
}

/// What every grouping of files is made from.
pub struct FileTotals<'a> {
    job: &'a Job,
    stats: &'a [AccessStats],
    /// Some files each, and the list of their ranks.
    parts: Vec<(Vec<OneFile>, Vec<u32>)>,
    rank_count: i64,
}

impl<'a> FileTotals<'a> {
    pub fn of(job: &'a Job, stats: &'a [AccessStats]) -> Self {
        let (ranks, team_of_thread) = job.group_threads(|thread| job.rank(thread));
        let teams = job
            .per_thread(|thread| if job.process(thread).shared { ALL_RANKS } else { team_of_thread[thread as usize] });
        let sums = FileSums::by_file(job, |calls| calls.counts_for_job(job).then(|| teams[calls.thread as usize]));
        let parts = sums.map(|sums| {
            let (runs, mut end) = (|| sums.chunk_by(|a, b| a.file == b.file), 0);
            let mut files = dft_memory::bulk(|| Vec::with_capacity(runs().count()));
            for same in runs() {
                let (mut io, start) = (IoTotals::default(), end);
                same.iter().for_each(|sum| io.merge(&sum.io));
                end += same.len() as u32;
                files.push(OneFile { file: same[0].file, io, teams: start..end });
            }
            (files, sums.iter().map(|sum| sum.part).collect())
        });
        Self { job, stats, parts, rank_count: ranks.iter().flatten().count() as i64 }
    }

    fn used(&self) -> impl Iterator<Item = Used<'_>> {
        self.parts.iter().flat_map(|(files, teams)| {
            files.iter().map(|file| (file, &teams[file.teams.start as usize..file.teams.end as usize]))
        })
    }

    /// Each file that has a path.
    pub fn each(&self) -> impl Iterator<Item = (u32, &IoTotals, &AccessStats)> {
        self.used().filter_map(|(one, _)| Some((one.file?, &one.io, &self.stats[one.file? as usize])))
    }

    /// The paths of the first `most` files that are `wanted`, in the order of the table, but only one of each group.
    pub fn leaders(&self, groups: &FileGroups, wanted: impl Fn(&IoTotals) -> bool, most: usize) -> Vec<&'a str> {
        let mut leaders: Vec<Option<Standing>> = vec![None; groups.count() as usize];
        for (file, io, _) in self.each().filter(|(_, io, _)| wanted(io)) {
            let (leader, own) =
                (&mut leaders[groups.group(Some(file)) as usize], standing(io, Some(self.job.files.get(file))));
            *leader = Some(leader.map_or(own, |leader| leader.min(own)));
        }
        let mut leaders: Vec<Standing> = leaders.into_iter().flatten().collect();
        leaders.par_sort_unstable();
        leaders.into_iter().filter_map(|(_, path)| path).take(most).collect()
    }

    /// The first `most` rows of the table, and how many it has.
    pub fn first(&self, groups: &FileGroups, most: usize) -> (Vec<FileGroup>, usize) {
        let Self { job, stats, rank_count, .. } = *self;
        let mut used: Vec<(u32, Used)> = Vec::with_capacity(self.parts.iter().map(|(files, _)| files.len()).sum());
        used.extend(self.used().map(|used| (groups.group(used.0.file), used)));
        used.par_sort_by_key(|&(group, _)| group);
        let total = |files: &[(u32, Used)]| {
            let mut io = IoTotals::default();
            files.iter().for_each(|(_, (one, _))| io.merge(&one.io));
            io
        };
        let row = |used: &[(u32, Used)]| {
            let (io, mut access, mut shared_files) = (total(used), AccessStats::default(), 0);
            for (_, (one, teams)) in used {
                one.file.into_iter().for_each(|file| access.merge(&stats[file as usize]));
                shared_files += i64::from(teams.len() > 1 || *teams == [ALL_RANKS] && rank_count > 1);
            }
            let teams = || used.iter().flat_map(|(_, (_, teams))| *teams);
            let team_count = if used.len() == 1 { teams().count() } else { teams().collect::<Set<_>>().len() };
            let (path, files) = (groups.name(job, used[0].0), used.len() as i64);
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
                ranks: Some(if teams().any(|&team| team == ALL_RANKS) { rank_count } else { team_count as i64 }),
                shared_files: path.map(|_| shared_files),
                access: placed(0).map(|_| access.label()),
                sequential_share: ratio(Some(access.calls - access.jumps), Some(access.calls)),
            }
        };
        // Rows are large, so they are made in their final order and never moved.
        let mut ranked =
            map_runs(&used, |a, b| a.0 == b.0, |used| (standing(&total(used), groups.name(job, used[0].0)), used));
        let all = ranked.len();
        if most < all {
            ranked.select_nth_unstable_by(most, |a, b| a.0.cmp(&b.0));
            ranked.truncate(most);
        }
        ranked.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (ranked.into_par_iter().map(|(_, used)| row(used)).collect(), all)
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
