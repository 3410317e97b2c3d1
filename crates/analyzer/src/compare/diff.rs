//! What changed between two runs.

use std::collections::BTreeMap;

use dft_model::{named_enum, table};

use crate::io::{Breakdown, FileGroups, FilesBy, IoTotals, Tally, totals_by};
use crate::job::Job;
use crate::training::{Epoch, epochs_of, rank_epochs};
use crate::units::ratio;

named_enum! {
    pub enum Scope {
        Job = "job",
        Epoch = "epoch",
        Region = "region",
        Operation = "operation",
        Pattern = "pattern",
    }
}

table! {
    /// One thing's time, bytes and calls in two runs: `diff('base/', 'new/')`. The job's rows come first, then the
    /// largest changes in time. What a run lacks counts as 0 there.
    pub struct Change in "diff" {
        /// `job`, `epoch`, `region`, `operation` or `pattern` (of file names).
        scope: Scope,
        /// Which one. The job has `wall`, `read`, `write`, `meta`, `compute`, `stall` and `exposed_io`.
        name: String,
        /// Its time in the first run: wall time for the job and epochs, and otherwise summed over calls.
        base_ns: Option<i64>,
        /// In the second.
        new_ns: Option<i64>,
        /// The second minus the first.
        change_ns: Option<i64>,
        /// That over the first.
        change_share: Option<f64>,
        /// Its bytes in the first run.
        base_bytes: Option<i64>,
        /// In the second.
        new_bytes: Option<i64>,
        /// The second minus the first.
        change_bytes: Option<i64>,
        /// Its calls in the first run.
        base_calls: Option<i64>,
        /// In the second.
        new_calls: Option<i64>,
        /// The second minus the first.
        change_calls: Option<i64>,
    }
}

fn tally(calls: Option<i64>, bytes: Option<i64>, ns: Option<i64>) -> Tally {
    let mut tally = Tally::default();
    tally.add(calls, bytes, ns);
    tally
}

/// Everything in one run that can change. The job's own rows are in the order in which they are shown.
fn items(job: &Job) -> Vec<(Scope, String, Tally)> {
    let patterns = FileGroups::of(job, FilesBy::Pattern);
    let by_pattern = totals_by(job, |calls| calls.counts_for_job(job).then(|| patterns.group(calls.file)));
    let (epochs, breakdown) = (epochs_of(&rank_epochs(job)), Breakdown::of(job));
    let mut io = IoTotals::default();
    by_pattern.iter().for_each(|(_, totals)| io.merge(totals));
    let time =
        |time: fn(&Epoch) -> Option<i64>| tally(None, None, epochs.iter().filter_map(time).reduce(i64::saturating_add));
    let whole = [
        ("wall", tally(io.all().calls.get(), io.all().bytes.get(), job.wall_ns())),
        ("read", io.read),
        ("write", io.write),
        ("meta", io.meta),
        ("compute", time(|epoch| epoch.compute_ns)),
        ("stall", time(|epoch| epoch.stall_ns)),
        ("exposed_io", time(|epoch| epoch.exposed_io_ns)),
    ];
    let mut items: Vec<_> = whole.into_iter().map(|(name, tally)| (Scope::Job, name.into(), tally)).collect();
    for epoch in &epochs {
        let bytes = epoch.bytes_read.zip(epoch.bytes_written).map(|(read, written)| read + written);
        items.extend(
            epoch
                .epoch
                .map(|number| (Scope::Epoch, number.to_string(), tally(Some(epoch.events), bytes, epoch.wall_ns))),
        );
    }
    for (kind, totals) in
        job.kinds.iter().zip(breakdown.kinds).filter(|(kind, totals)| !kind.is_lifecycle() && !totals.all.is_empty())
    {
        let scope = if kind.io.is_some() { Scope::Operation } else { Scope::Region };
        items.push((scope, format!("{}/{}", kind.cat, kind.name), totals.all));
    }
    for (group, totals) in by_pattern {
        items.extend(patterns.name(job, group).map(|pattern| (Scope::Pattern, pattern.into(), totals.all())));
    }
    items
}

/// An item's place in its run's list, and its totals in each run that has it.
type Sides = (usize, [Option<Tally>; 2]);

pub fn diff(base: &Job, new: &Job) -> Vec<Change> {
    let mut sides: BTreeMap<(Scope, String), Sides> = BTreeMap::new();
    for (side, job) in [base, new].into_iter().enumerate() {
        for (order, (scope, name, tally)) in items(job).into_iter().enumerate() {
            sides.entry((scope, name)).or_insert((order, [None; 2])).1[side].get_or_insert_default().merge(&tally);
        }
    }
    let change = |((scope, name), (order, sides)): ((Scope, String), Sides)| {
        let compare = |value: fn(&Tally) -> Option<i64>| {
            let [base, new] = sides.map(|side| side.as_ref().map(value));
            // An absent side has 0 of whatever the other side knows.
            let (base, new) = (base.unwrap_or(new.flatten().and(Some(0))), new.unwrap_or(base.flatten().and(Some(0))));
            (base, new, base.zip(new).map(|(base, new)| new - base))
        };
        let (base_ns, new_ns, change_ns) = compare(|tally| tally.ns.get());
        let (base_bytes, new_bytes, change_bytes) = compare(|tally| tally.bytes.get());
        let (base_calls, new_calls, change_calls) = compare(|tally| tally.calls.get());
        let change_share = ratio(change_ns, base_ns);
        let change = Change {
            scope,
            name,
            base_ns,
            new_ns,
            change_ns,
            change_share,
            base_bytes,
            new_bytes,
            change_bytes,
            base_calls,
            new_calls,
            change_calls,
        };
        (if scope == Scope::Job { order } else { usize::MAX }, change)
    };
    let mut changes: Vec<(usize, Change)> = sides.into_iter().map(change).collect();
    changes.retain(|(_, change)| change.base_ns.or(change.new_ns).or(change.base_calls).or(change.new_calls).is_some());
    changes.sort_by_key(|(order, change)| {
        (*order, std::cmp::Reverse([change.change_ns, change.change_bytes].map(|by| by.map(i64::abs))))
    });
    changes.into_iter().map(|(_, change)| change).collect()
}
