//! Operations on each process's sum of a metric: flat profiles, load imbalance, idle time and many runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ListArray;
use arrow::datatypes::Int64Type;
use dft_model::{Error, Map, Result, Text, named_enum};

use super::counters::{Counter, Metric};
use super::{Column, Lanes, answer, column};
use crate::calls::{Call, Profile, Stacks};
use crate::{Answer, Job};

named_enum! {
    /// What calls can be grouped by.
    pub enum Key {
        Name = "Name",
        Process = "Process",
        Thread = "Thread",
        Cat = "cat",
        Layer = "layer",
        Op = "op",
        File = "file",
        Host = "host",
    }
}

/// One call's value of a key: a number or a text.
type Value = (Option<i64>, Option<Text>);
/// For each `Process`, the sum of each metric. A sum is unknown once any part of it is.
type Shares = BTreeMap<Option<i64>, Vec<Option<f64>>>;

struct Sums {
    groups: BTreeMap<Vec<Value>, Shares>,
    notes: Vec<String>,
}

fn add(sums: &mut [Option<f64>], parts: impl IntoIterator<Item = Option<f64>>) {
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.zip(part).map(|(sum, part)| sum + part));
}

impl Sums {
    fn of(job: &Job, keys: &[Key], metrics: &[Metric]) -> Result<Self> {
        let (lanes, mut groups) = (Lanes::of(job), BTreeMap::<_, Shares>::new());
        let mut put = |group, process, parts: Vec<Option<f64>>| {
            add(groups.entry(group).or_default().entry(process).or_insert(vec![Some(0.0); metrics.len()]), parts);
        };
        // The profile also covers calls that the input gives only as totals.
        if keys == [Key::Name] && metrics.iter().all(|metric| metric.counter.is_none()) {
            let profile = Profile::of(job, false);
            for row in profile.by_process() {
                let time =
                    |metric: &Metric| Some(if metric.exclusive { row.self_ns } else { row.inclusive_ns }? as f64);
                let process = row.process.and_then(|process| lanes.of_process(process as usize));
                put(vec![(None, Some(row.name.clone()))], process, metrics.iter().map(time).collect());
            }
            return Ok(Self { groups, notes: profile.notes() });
        }
        if !(job.aggregates.is_empty() && job.counters.is_empty()) {
            return Err(Error::Missing("some calls are known only as totals, which give only time by Name".into()));
        }
        let by_file = keys.contains(&Key::File);
        for (thread, tallies) in
            Stacks::new(job).map(|thread, calls| (thread, tally(job, thread, calls, metrics, by_file)))
        {
            for ((kind, file), parts) in tallies {
                let (kind, process) = (&job.kinds[kind as usize], lanes.process[thread as usize]);
                let value = |key: &Key| match key {
                    Key::Name => (None, Some(kind.name.clone())),
                    Key::Process => (process, None),
                    Key::Thread => (Some(lanes.thread[thread as usize]), None),
                    Key::Cat => (None, Some(kind.cat.clone())),
                    Key::Layer => (None, kind.layer().map(|layer| layer.name().into())),
                    Key::Op => (None, kind.op().map(|op| op.name().into())),
                    Key::File => (None, file.map(|file| job.files.get(file).into())),
                    Key::Host => (None, job.process(thread).host.clone()),
                };
                if !kind.is_lifecycle() {
                    put(keys.iter().map(value).collect(), process, parts);
                }
            }
        }
        Ok(Self { groups, notes: Vec::new() })
    }
}

/// One thread's sums for each kind and file.
type Tallies = Map<(u32, Option<u32>), Vec<Option<f64>>>;

fn tally(job: &Job, thread: u32, calls: &[Call], metrics: &[Metric], by_file: bool) -> Tallies {
    let values: Vec<_> = metrics.iter().map(|metric| metric.values(thread, calls)).collect();
    let mut tallies = Tallies::default();
    for (index, call) in calls.iter().enumerate() {
        let file = by_file.then(|| job.events[call.chunk as usize].file.get(call.row as usize)).flatten();
        let sums = tallies.entry((call.kind, file)).or_insert_with(|| vec![Some(0.0); metrics.len()]);
        add(sums, values.iter().map(|values| values[index]));
    }
    tallies
}

/// Over the processes that have the group. A sum over all ranks does not say how many those are.
fn mean(shares: &Shares, metric: usize) -> Option<f64> {
    let sum: Option<f64> = shares.iter().map(|(process, sums)| process.and(sums[metric])).sum();
    Some(sum? / shares.len() as f64)
}

fn key_columns<'a>(keys: &[Key], groups: impl Iterator<Item = &'a Vec<Value>> + Clone) -> Vec<Column> {
    let key_column = |(index, key): (usize, &Key)| match key {
        Key::Process | Key::Thread => column(key.name(), groups.clone().map(|group| group[index].0)),
        _ => column(key.name(), groups.clone().map(|group| group[index].1.clone())),
    };
    keys.iter().enumerate().map(key_column).collect()
}

/// The keys, `Process` if `per_process`, and each metric: a process's sum, or the mean of those.
pub fn flat_profile(job: &Job, metrics: &[String], keys: &[String], per_process: bool) -> Result<Answer> {
    if metrics.is_empty() || keys.is_empty() {
        return Err(Error::Usage("a flat profile needs a metric and a column to group by".into()));
    }
    let counters = Counter::all(job);
    let metrics = metrics.iter().map(|name| Metric::parse(name, &counters)).collect::<Result<Vec<_>>>()?;
    let keys = keys.iter().map(|key| key.parse()).collect::<Result<Vec<Key>>>()?;
    let Sums { groups, notes } = Sums::of(job, &keys, &metrics)?;
    let mut rows = Vec::new();
    for (group, shares) in &groups {
        match per_process {
            true => rows.extend(shares.iter().map(|(&process, sums)| (group, process, sums.clone()))),
            false => rows.push((group, None, (0..metrics.len()).map(|metric| mean(shares, metric)).collect())),
        }
    }
    let mut columns = key_columns(&keys, rows.iter().map(|row| row.0));
    if per_process && !keys.contains(&Key::Process) {
        columns.push(column("Process", rows.iter().map(|row| row.1)));
    }
    for (index, metric) in metrics.iter().enumerate() {
        columns.push(column(&metric.name(), rows.iter().map(|row| row.2[index])));
    }
    Ok(answer(columns).with_notes(notes))
}

/// For each name, the largest sum of a process over their mean, and the `top` processes; the largest mean first.
pub fn load_imbalance(job: &Job, metric: &str, top: usize) -> Result<Answer> {
    let counters = Counter::all(job);
    let Sums { groups, notes } = Sums::of(job, &[Key::Name], &[Metric::parse(metric, &counters)?])?;
    let mut rows: Vec<_> = groups.iter().map(|(group, shares)| (group, mean(shares, 0), ranking(shares))).collect();
    rows.sort_by(|a, b| b.1.unwrap_or(f64::MIN).total_cmp(&a.1.unwrap_or(f64::MIN)));
    let imbalance = rows.iter().map(|(_, mean, ranked)| Some(ranked.first()?.1 / mean.filter(|&mean| mean != 0.0)?));
    let tops = rows.iter().map(|(_, mean, ranked)| mean.map(|_| ranked.iter().take(top).map(|share| share.0)));
    let mut columns = key_columns(&[Key::Name], rows.iter().map(|row| row.0));
    columns.extend([
        column(&format!("{metric}.imbalance"), imbalance),
        ("Top processes".into(), Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(tops))),
        column(&format!("{metric}.mean"), rows.iter().map(|row| row.1)),
    ]);
    Ok(answer(columns).with_notes(notes))
}

/// The processes with their sums, the largest first.
fn ranking(shares: &Shares) -> Vec<(Option<i64>, f64)> {
    let mut ranked: Vec<_> = shares.iter().filter_map(|(&process, sums)| Some((process, sums[0]?))).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked
}

/// Each process's inclusive time in the calls of these names.
pub fn idle_time(job: &Job, names: &[String]) -> Result<Answer> {
    let Sums { groups, notes } = Sums::of(job, &[Key::Name], &[Metric { counter: None, exclusive: false }])?;
    let is_idle = |group: &[Value]| names.iter().any(|name| group[0].1.as_deref() == Some(name));
    let idle: Vec<&Shares> = groups.iter().filter(|(group, _)| is_idle(group)).map(|(_, shares)| shares).collect();
    let share = |shares: &Shares, process| match shares.contains_key(&None) {
        true => None,
        false => shares.get(&Some(process)).map_or(Some(0.0), |sums| sums[0]),
    };
    let processes = Lanes::of(job).processes(job);
    let time = |&process: &i64| idle.iter().try_fold(0.0, |sum, shares| Some(sum + share(shares, process)?));
    let times = column("Idle Time", processes.iter().map(time));
    Ok(answer([column("Process", processes), times]).with_notes(notes))
}

/// A row for each job, with its number of processes and its exclusive flat profile; the largest column first.
pub fn multirun_analysis(jobs: &[Arc<Job>], metric: &str, key: &str) -> Result<Answer> {
    let (key, mut means) = (key.parse()?, BTreeMap::<String, Vec<Option<f64>>>::new());
    for (run, job) in jobs.iter().enumerate() {
        let counters = Counter::all(job);
        for (group, shares) in Sums::of(job, &[key], &[Metric::of_column(metric, true, &counters)?])?.groups {
            let (number, text) = &group[0];
            if let Some(name) = text.as_deref().map(String::from).or(number.map(|number| number.to_string())) {
                means.entry(name).or_insert_with(|| vec![None; jobs.len()])[run] = mean(&shares, 0);
            }
        }
    }
    let mut means: Vec<_> = means.into_iter().collect();
    let total = |means: &[Option<f64>]| means.iter().flatten().sum::<f64>();
    means.sort_by(|a, b| total(&b.1).total_cmp(&total(&a.1)));
    let processes = column("Processes", jobs.iter().map(|job| job.members().count() as i64));
    Ok(answer([processes].into_iter().chain(means.into_iter().map(|(name, means)| column(&name, means)))))
}
