//! Puts the rows of many lists in order of time, one block at a time, without ever sorting them all.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use dft_model::Column;
use rayon::prelude::*;

use crate::sorting::sort_nearly_sorted;

/// One in this many rows is looked at to choose where blocks end.
const SAMPLED: usize = 64;

pub(super) struct TimeOrder<'a> {
    lists: Vec<List<'a>>,
    /// The first time of each block. Rows of equal time share one.
    starts: Vec<i64>,
}

struct List<'a> {
    times: &'a Column<i64>,
    /// In order of time.
    rows: Vec<u32>,
    span: (i64, i64),
}

#[derive(Clone, Copy)]
pub(super) struct Line {
    time: i64,
    pub list: u32,
    pub row: u32,
}

impl<'a> TimeOrder<'a> {
    pub fn new(lists: Vec<&'a Column<i64>>, block_lines: usize) -> Self {
        let sorted = |times: &'a Column<i64>| {
            let rows = rows_by_time(&times.all());
            let time = |row: Option<&u32>| row.map_or(i64::MIN, |&row| times.at(row as usize));
            List { times, span: (time(rows.first()), time(rows.last())), rows }
        };
        let lists: Vec<List> = lists.into_par_iter().map(sorted).collect();
        let mut samples: Vec<i64> = lists
            .iter()
            .inspect(|_| dft_memory::scattered())
            .flat_map(|list| (0..list.times.len()).map(move |row| (list, row)))
            .step_by(SAMPLED)
            .map(|(list, row)| list.times.at(row))
            .collect();
        samples.par_sort_unstable();
        let mut starts: Vec<i64> = samples.into_iter().step_by(block_lines / SAMPLED).collect();
        starts.dedup();
        starts.iter_mut().take(1).for_each(|first| *first = i64::MIN);
        Self { lists, starts }
    }

    pub fn blocks(&self) -> usize {
        self.starts.len()
    }

    fn times_of(&self, blocks: Range<usize>) -> RangeInclusive<i64> {
        self.starts[blocks.start]..=self.starts.get(blocks.end).map_or(i64::MAX, |next| next - 1)
    }

    /// Each list that has rows in these blocks, and those rows in order of time.
    pub fn rows_in(&self, blocks: Range<usize>) -> Vec<(usize, &[u32])> {
        let (from, to) = self.times_of(blocks).into_inner();
        let overlapping = self.lists.iter().enumerate().filter(|(_, list)| list.span.0 <= to && from <= list.span.1);
        let within = overlapping.map(|(index, List { times, rows, .. })| {
            dft_memory::scattered();
            let later = &rows[rows.partition_point(|&row| times.at(row as usize) < from)..];
            (index, &later[..later.partition_point(|&row| times.at(row as usize) <= to)])
        });
        within.collect()
    }

    /// One block of lists that are each in order of time. Ties keep the order of lists and rows, and with it the order
    /// of each thread's calls.
    pub fn block(&self, index: usize, lists: &[Cow<[i64]>]) -> Vec<Line> {
        let (from, to) = self.times_of(index..index + 1).into_inner();
        let mut lines = Vec::new();
        for (times, list) in lists.iter().zip(0..) {
            let later = (times.partition_point(|&time| time < from)..times.len()).take_while(|&row| times[row] <= to);
            lines.extend(later.map(|row| Line { time: times[row], list, row: row as u32 }));
        }
        lines.sort_by_key(|line| line.time);
        lines
    }
}

fn rows_by_time(times: &[i64]) -> Vec<u32> {
    let mut rows: Vec<u32> = dft_memory::bulk(|| (0..times.len() as u32).collect());
    sort_nearly_sorted(&mut rows, |&row| times[row as usize]);
    rows
}
