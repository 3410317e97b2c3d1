//! Gives aggregates, samples and metadata their global ids and times, and counts each once.

use std::hash::Hash;

use dft_model::{Aggregate, Map, Metadata, NO_FILE, Process, Recording, Sample, Severity, Text};

use super::processes::NO_THREAD;
use super::units::{scale, scale_fraction};
use super::writers::Writers;
use super::{Problems, RunFacts};
use crate::json::{edit_args, exact_time, quoted};
use crate::scan::{Decoded, Split};

/// A record, and the input that holds it.
type Held<T> = (u32, T);

pub(super) fn gather(
    splits: &[Split],
    decoded: &mut [Decoded],
    facts: &RunFacts,
    writers: &Writers,
    recording: &mut Recording,
    problems: &mut Problems,
) {
    let (mut aggregates, mut samples, mut metadata) = (Vec::new(), Vec::new(), Vec::new());
    for ((split, Decoded { notes, .. }), facts) in splits.iter().zip(decoded).zip(&facts.splits) {
        let global = |thread: u32| (facts.threads[thread as usize], facts.units[thread as usize]);
        for local in notes.aggregates.drain(..) {
            let (thread, unit) = global(local.thread);
            let aggregate = Aggregate {
                thread,
                kind: facts.kinds[local.kind as usize],
                file: local.file.map(|file| facts.file(file)).filter(|&file| file != NO_FILE),
                start_ns: scale(local.start_ns, unit),
                dur_ns: local.dur_ns.map(|dur| scale(dur, unit)),
                args: durations_in_nanoseconds(&local.args, unit),
                ..local
            };
            aggregates.push((split.input, aggregate));
        }
        for local in notes.samples.drain(..) {
            let (thread, unit) = global(local.thread);
            let time_ns = nanoseconds(local.time, unit);
            samples
                .push((split.input, Sample { thread, time_ns, cat: local.cat, name: local.name, value: local.value }));
        }
        for local in notes.metadata.drain(..) {
            let (thread, unit) = global(local.thread);
            metadata.extend(
                (thread != NO_THREAD).then(|| (split.input, marker_in_nanoseconds(Metadata { thread, ..local }, unit))),
            );
        }
    }
    let mut report = |input, original| problems.add_repeats(input, original, 1);
    let samples =
        count_once(samples, |s| (s.thread, s.time_ns, s.name.clone(), s.value.to_bits()), writers, &mut report);
    let aggregates = count_once(aggregates, Aggregate::clone, writers, &mut report);
    let metadata = count_once(metadata, Metadata::clone, writers, &mut |_, _| {});
    recording.samples = samples.into_iter().map(|(_, sample)| sample).collect();
    recording.metadata = metadata.into_iter().map(|(_, metadata)| metadata).collect();
    describe_processes(recording);

    for (input, aggregate) in without_forked(aggregates, recording, problems) {
        if aggregate.lower_bound {
            let name = &recording.kinds[aggregate.kind as usize].name;
            problems.add(input, "lower_bound", Severity::Warning, 1, || {
                format!(
                    "an aggregate of {name} sums failed calls or items of mixed sizes, so its bytes are a lower bound"
                )
            });
        }
        recording.aggregates.push(aggregate);
    }
}

fn nanoseconds((whole, billionths): (i64, i64), unit: i64) -> i64 {
    scale(whole, unit) + scale_fraction(billionths, unit)
}

fn durations_in_nanoseconds(args: &str, unit: i64) -> String {
    edit_args(args, |args| {
        for key in crate::DURATION_ARGS {
            if let Some(time) = args.get(key).and_then(|json| exact_time(json)) {
                args.insert(key.into(), nanoseconds(time, unit).to_string());
            }
        }
    })
}

fn marker_in_nanoseconds(metadata: Metadata, unit: i64) -> Metadata {
    let marker = metadata.value.as_deref().filter(|_| metadata.name.as_deref().is_some_and(crate::is_epoch_marker));
    let Some(time) = marker.and_then(exact_time) else { return metadata };
    let value = nanoseconds(time, unit).to_string();
    let args = edit_args(&metadata.args, |args| drop(args.insert("value".into(), quoted(&value))));
    Metadata { value: Some(value.into()), args, ..metadata }
}

/// Keeps each record as often as the input that has it most often does.
fn count_once<T, K: Hash + Eq>(
    mut records: Vec<Held<T>>,
    key: impl Fn(&T) -> K,
    writers: &Writers,
    report: &mut impl FnMut(u32, u32),
) -> Vec<Held<T>> {
    struct Seen {
        first_input: u32,
        kept: usize,
        input: u32,
        in_input: usize,
    }
    records.sort_by_key(|&(input, _)| writers.preference[input as usize]);
    if records.first().map(|held| held.0) == records.last().map(|held| held.0) {
        return records;
    }
    let mut seen = Map::default();
    records.retain(|&(input, ref record)| {
        let seen = seen.entry(key(record)).or_insert(Seen { first_input: input, kept: 0, input, in_input: 0 });
        seen.in_input = if seen.input == input { seen.in_input + 1 } else { 1 };
        seen.input = input;
        let new = seen.in_input > seen.kept;
        if new {
            seen.kept += 1
        } else {
            report(input, seen.first_input)
        }
        new
    });
    records
}

/// Applies the metadata that describes a whole process. A rank then lives in the process alone.
fn describe_processes(recording: &mut Recording) {
    recording.metadata.retain(|metadata| {
        let process = &mut recording.processes[recording.threads[metadata.thread as usize].process as usize];
        match (&*metadata.record, metadata.name.as_deref(), &metadata.value) {
            ("PR", Some("rank"), Some(value)) if let Ok(rank @ 0..) = value.parse() => {
                // A merged trace states every rank, and says how it was first found.
                let args = serde_json::from_str::<serde_json::Value>(&metadata.args).unwrap_or_default();
                process.rank = Some((rank, args["source"].as_str().unwrap_or("record").into()));
                return false;
            }
            ("CM", Some("run_id"), run) => process.run = run.clone(),
            ("CM", Some("incomplete"), _) => process.complete = Some(false),
            _ => {}
        }
        true
    });
}

/// Drops the pending aggregates that a forked child inherits, and writes under its own pid and its parent's tid.
fn without_forked(
    aggregates: Vec<Held<Aggregate>>,
    recording: &Recording,
    problems: &mut Problems,
) -> Vec<Held<Aggregate>> {
    let parents: Map<_, _> =
        recording.processes.iter().map(|process| ((&process.host, process.pid), process.ppid)).collect();
    let descends_from = |process: &Process, pid: Option<i64>| {
        let ancestors = std::iter::successors(process.ppid, |&pid| *parents.get(&(&process.host, Some(pid)))?);
        ancestors.take(parents.len()).any(|ancestor| Some(ancestor) == pid)
    };
    let key = |aggregate: &Aggregate| -> (Option<Text>, _, _, _, _) {
        let thread = recording.threads[aggregate.thread as usize];
        let host = recording.processes[thread.process as usize].host.clone();
        (host, thread.tid, aggregate.kind, aggregate.file, aggregate.start_ns)
    };
    let mut claims: Map<_, Map<usize, i64>> = Map::default();
    for (_, aggregate) in &aggregates {
        *claims.entry(key(aggregate)).or_default().entry(recording.process_of(aggregate.thread)).or_default() +=
            aggregate.calls;
    }
    // The thread's own process went on counting after the fork. Without its trace, the latest fork has the most.
    let owner = |tid, claims: &Map<usize, i64>| {
        let standing = |&(&index, &calls): &(&usize, &i64)| {
            let process = &recording.processes[index];
            (process.pid == tid, calls, std::cmp::Reverse(process.pid))
        };
        claims.iter().max_by_key(standing).map(|(&index, _)| index)
    };
    let owners: Map<_, _> = claims.iter().map(|(key, claims)| (key, owner(key.1, claims))).collect();
    let mut kept = Vec::new();
    for (input, aggregate) in aggregates {
        let (key, index) = (key(&aggregate), recording.process_of(aggregate.thread));
        let (process, tid) = (&recording.processes[index], key.1.filter(|&tid| tid != 0));
        let owner = owners[&key].filter(|&owner| owner != index && tid.is_some() && process.pid != tid);
        let owner = owner.map(|owner| recording.processes[owner].pid);
        if owner.is_some_and(|owner| owner == tid || descends_from(process, owner) || descends_from(process, tid)) {
            let detail = "aggregates that a forked child repeats from its parent were counted once";
            problems.add(input, "repeated_aggregates", Severity::Note, 1, || detail.into());
        } else {
            kept.push((input, aggregate));
        }
    }
    kept
}
