//! The sections on files and on how often their bytes were read.

use dft_analyzer::cells::Cells;
use dft_analyzer::io::{self, FileGroup, FileGroups, FileTotals, FilesBy, OffsetMap};
use dft_analyzer::units;
use dft_model::{Result, table};

use super::{Block, Facts};
use crate::chart::shortened;
use crate::table::{MAX_ROWS, Table};
use crate::{columns, plots};

const OFFSET_CHARTS: usize = 4;
/// Fewer reads and writes than this make no pattern.
const PATTERN_CALLS: i64 = 4;

table! {
    /// The rows of `files` that were used alike.
    pub struct FileUse in "file_uses" {
        /// Whether they were read, written or both.
        used: &'static str,
        /// How many there are.
        files: i64,
        /// The mean of the sizes that are known.
        mean_bytes: Option<i64>,
        /// The largest.
        max_bytes: Option<i64>,
    }
}

pub(super) fn files(Facts { job, evidence, .. }: &Facts) -> Result<Vec<Block>> {
    let totals = FileTotals::of(job, &evidence.access);
    let (files, patterns) =
        (totals.first(&FileGroups::of(job, FilesBy::File), MAX_ROWS), FileGroups::of(job, FilesBy::Pattern));
    let first = |by| totals.first(&FileGroups::of(job, by), MAX_ROWS);
    let mut blocks = vec![uses(&totals)];
    if !job.darshan.mounts.is_empty() {
        blocks.push(group_table("Mounts", &first(FilesBy::Mount), FilesBy::Mount));
    }
    let coarser = [
        ("Name patterns", totals.first(&patterns, MAX_ROWS), FilesBy::Pattern),
        ("Directories", first(FilesBy::Dir), FilesBy::Dir),
    ];
    // A grouping that joins nothing would repeat the table of files.
    for (title, groups, by) in coarser.iter().filter(|(_, groups, _)| groups.1 < files.1) {
        blocks.push(group_table(title, groups, *by));
    }
    blocks.push(group_table("Files", &files, FilesBy::File));

    // Files whose names differ only in numbers are mostly used alike, so one of them stands for all.
    let top = totals.leaders(&patterns, |io| io.data().calls.or_zero() >= PATTERN_CALLS, OFFSET_CHARTS);
    for (path, map) in top.iter().zip(OffsetMap::of(job, &top)) {
        let sql = format!("select * from offsets({})", units::sql_string(path));
        let block = Block::chart("Offset against time", map.as_ref().and_then(plots::io::offsets), sql);
        blocks.push(block.says(shortened(path, 120)).narrow());
    }
    Ok(blocks)
}

fn uses(totals: &FileTotals) -> Block {
    let row = |(used, how): (&'static str, [bool; 2])| {
        let (mut files, mut sized, mut sum, mut max_bytes) = (0, 0, 0_i64, None);
        for (_, _, access) in totals.each().filter(|(_, io, _)| io.directions() == how) {
            files += 1;
            if access.extent > 0 {
                (sized, sum, max_bytes) =
                    (sized + 1, sum.saturating_add(access.extent), max_bytes.max(Some(access.extent)));
            }
        }
        FileUse { used, files, mean_bytes: sum.checked_div(sized), max_bytes }
    };
    let classes = [("only read", [true, false]), ("only written", [false, true]), ("both", [true, true])];
    let rows: Vec<_> = classes.into_iter().map(row).filter(|row| row.files > 0).collect();
    let table = Table::of(&rows, rows.len(), &["used", "files=files*", "mean_bytes=mean size", "max_bytes=largest"]);
    let sql = "select reads > 0 as is_read, writes > 0 as is_written, count(*), avg(size_bytes), max(size_bytes) \
               from files where path is not null and (reads > 0 or writes > 0) group by 1, 2";
    Block { table, ..Block::chart("Files by use", None, sql) }
}

fn group_table(title: &str, (groups, all): &(Vec<FileGroup>, usize), by: FilesBy) -> Block {
    let path = format!("path={}", if by == FilesBy::Dir { "directory" } else { by.name() });
    let columns = columns::files(&path, by != FilesBy::File);
    let named = if groups.iter().any(|group| group.path.is_some()) { &groups[..] } else { &[] };
    Block::first_rows(title, named, *all, &columns, &format!("files('{}')", by.name()))
}

pub(super) fn caching(Facts { job, evidence, .. }: &Facts) -> Result<Vec<Block>> {
    // Without a byte that is read twice, no cache serves any.
    if evidence.access.iter().all(|file| file.reread == 0) {
        return Ok(Vec::new());
    }
    let reuse = io::reuse(job)?;
    let [all, host] = ["footprint_bytes", "host_footprint_bytes"].map(|column| Cells(&reuse.rows).shown(column, 0));
    let caption = format!(
        "The share of the bytes read that a least-recently-used cache would serve. \
         The job reads {all} of distinct data, and one host at most {host}."
    );
    let block = Block::chart("What a cache would serve", plots::io::cache_curve(&reuse.rows), "select * from reuse");
    Ok(vec![block.says(caption).notes(&reuse.notes)])
}
