//! Gives aggregates, samples and metadata their global ids and times, and counts each once.

use std::hash::Hash;

use dft_model::{Aggregate, Map, Metadata, Process, Recording, Sample, Severity, Text};
use rayon::prelude::*;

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
    decoded.par_iter_mut().zip(&facts.splits).for_each(|(Decoded { notes, .. }, facts)| {
        let mut scaled = String::new();
        for aggregate in notes.aggregates.iter_mut().filter(|aggregate| !aggregate.args.is_empty()) {
            durations_in_nanoseconds(&aggregate.args, facts.units[aggregate.thread as usize], &mut scaled);
            aggregate.args.clone_from(&scaled);
        }
    });
    let mut aggregates = Vec::with_capacity(decoded.iter().map(|split| split.notes.aggregates.len()).sum());
    let mut samples = Vec::with_capacity(decoded.iter().map(|split| split.notes.samples.len()).sum());
    let mut metadata = Vec::new();
    for ((split, Decoded { notes, .. }), facts) in splits.iter().zip(decoded).zip(&facts.splits) {
        let global = |thread: u32| (facts.threads[thread as usize], facts.units[thread as usize]);
        for local in std::mem::take(&mut notes.aggregates) {
            let (thread, unit) = global(local.thread);
            let aggregate = Aggregate {
                thread,
                kind: facts.kinds[local.kind as usize],
                file: local.file.and_then(|file| facts.file(file)),
                start_ns: scale(local.start_ns, unit),
                dur_ns: local.dur_ns.map(|dur| scale(dur, unit)),
                ..local
            };
            aggregates.push((split.input, aggregate));
        }
        for local in std::mem::take(&mut notes.samples) {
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
    let sample_key = |s: &Sample| (s.time_ns, s.name.clone(), s.value.to_bits());
    let samples = count_once(samples, |s| s.thread, sample_key, writers, &mut report);
    let aggregates = count_once(aggregates, |a| a.thread, Aggregate::clone, writers, &mut report);
    let metadata = count_once(metadata, |m| m.thread, Metadata::clone, writers, &mut |_, _| {});
    recording.samples = samples.into_iter().map(|(_, sample)| sample).collect();
    recording.metadata = metadata.into_iter().map(|(_, metadata)| metadata).collect();
    describe_processes(recording);

    let aggregates = without_forked(aggregates, recording, problems);
    for &(input, ref aggregate) in &aggregates {
        if aggregate.lower_bound {
            let name = &recording.kinds[aggregate.kind as usize].name;
            problems.add(input, "lower_bound", Severity::Warning, 1, || {
                format!(
                    "an aggregate of {name} sums failed calls or items of mixed sizes, so its bytes are a lower bound"
                )
            });
        }
    }
    recording.aggregates = aggregates.into_iter().map(|(_, aggregate)| aggregate).collect();
}

fn nanoseconds((whole, billionths): (i64, i64), unit: i64) -> i64 {
    scale(whole, unit) + scale_fraction(billionths, unit)
}

/// `args` is compact JSON, so where nothing is nested, a key can be told by the separator and the quote before it.
fn durations_in_nanoseconds(args: &str, unit: i64, out: &mut String) {
    let scaled = |json: &str| exact_time(json).map(|time| nanoseconds(time, unit));
    out.clear();
    if args.bytes().skip(1).any(|byte| matches!(byte, b'{' | b'[')) {
        return out.push_str(&edit_args(args, |args| {
            for (_, json) in args.iter_mut().filter(|(key, _)| crate::DURATION_ARGS.contains(&key.as_str())) {
                *json = scaled(json).map_or(json.clone(), |time| time.to_string());
            }
        }));
    }
    for piece in args.split_inclusive(['{', ',', '}']) {
        let (member, separator) = piece.split_at(piece.len() - 1);
        let duration = member.strip_prefix('"').filter(|rest| rest.starts_with("dur")).and_then(|rest| {
            let (key, json) = rest.split_once("\":")?;
            let is_whole = !json.starts_with('"') || json.len() > 1 && json.ends_with('"');
            Some((key, scaled(Some(json).filter(|_| is_whole && crate::DURATION_ARGS.contains(&key))?)?))
        });
        match duration {
            Some((key, time)) => out.extend(["\"", key, "\":", itoa::Buffer::new().format(time), separator]),
            None => out.push_str(piece),
        }
    }
}

/// For each thread, whether `pairs` give it more than one value.
fn has_several<T: PartialEq + Copy>(pairs: impl Iterator<Item = (u32, T)>) -> Vec<bool> {
    let mut seen: Vec<(Option<T>, bool)> = Vec::new();
    for (thread, value) in pairs {
        seen.resize(seen.len().max(thread as usize + 1), (None, false));
        let (first, several) = &mut seen[thread as usize];
        *several |= *first.get_or_insert(value) != value;
    }
    seen.into_iter().map(|(_, several)| several).collect()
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
    thread: impl Fn(&T) -> u32,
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
    let is_shared = has_several(records.iter().map(|(input, record)| (thread(record), *input)));
    if !is_shared.contains(&true) {
        return records;
    }
    records.sort_by_key(|&(input, _)| writers.preference[input as usize]);
    let mut seen = Map::default();
    records.retain(|&(input, ref record)| {
        if !is_shared[thread(record) as usize] {
            return true;
        }
        let first = Seen { first_input: input, kept: 0, input, in_input: 0 };
        let seen = seen.entry((thread(record), key(record))).or_insert(first);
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
    mut aggregates: Vec<Held<Aggregate>>,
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
    let name = |thread: &dft_model::Thread| (&recording.processes[thread.process as usize].host, thread.tid);
    let mut namesakes = Map::<_, usize>::default();
    recording.threads.iter().for_each(|thread| *namesakes.entry(name(thread)).or_default() += 1);
    let is_contested: Vec<bool> = recording.threads.iter().map(|thread| namesakes[&name(thread)] > 1).collect();
    let mut claims: Map<_, Map<usize, i64>> = Map::default();
    for (_, aggregate) in aggregates.iter().filter(|(_, aggregate)| is_contested[aggregate.thread as usize]) {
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
    aggregates.retain(|&(input, ref aggregate)| {
        if !is_contested[aggregate.thread as usize] {
            return true;
        }
        let (key, index) = (key(aggregate), recording.process_of(aggregate.thread));
        let (process, tid) = (&recording.processes[index], key.1.filter(|&tid| tid != 0));
        let owner = owners[&key].filter(|&owner| owner != index && tid.is_some() && process.pid != tid);
        let owner = owner.map(|owner| recording.processes[owner].pid);
        let is_inherited =
            owner.is_some_and(|owner| owner == tid || descends_from(process, owner) || descends_from(process, tid));
        if is_inherited {
            let detail = "aggregates that a forked child repeats from its parent were counted once";
            problems.add(input, "repeated_aggregates", Severity::Note, 1, || detail.into());
        }
        !is_inherited
    });
    aggregates
}
