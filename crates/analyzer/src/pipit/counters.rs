//! Metrics: time, and counters that were read at each entry and exit, such as PAPI's.

use std::collections::BTreeMap;

use dft_model::{Error, Result, Set, Text};

use super::TIMESTAMP;
use crate::Job;
use crate::calls::Call;

/// One counter's readings, in order of time for each thread.
pub(super) struct Counter {
    pub name: Text,
    readings: Vec<Vec<(i64, f64)>>,
}

impl Counter {
    /// The counters of the threads that have events, by name.
    pub fn all(job: &Job) -> Vec<Self> {
        let mut counters = BTreeMap::new();
        let mut with_events = None;
        for sample in job.samples.iter().filter(|sample| &*sample.cat == "metric") {
            let threads = || job.events.iter().flat_map(|chunk| chunk.thread.runs()).map(|(thread, _)| thread);
            if with_events.get_or_insert_with(|| threads().collect::<Set<u32>>()).contains(&sample.thread) {
                let readings = counters.entry(&sample.name).or_insert_with(|| vec![Vec::new(); job.threads.len()]);
                readings[sample.thread as usize].push((sample.time_ns, sample.value));
            }
        }
        let counter = |(name, mut readings): (&Text, Vec<Vec<(i64, f64)>>)| {
            readings.iter_mut().for_each(|readings| readings.sort_by_key(|reading| reading.0));
            Self { name: name.clone(), readings }
        };
        counters.into_iter().map(counter).collect()
    }

    /// The reading that was taken at that very moment.
    pub fn at(&self, thread: u32, time_ns: i64) -> Option<f64> {
        let readings = &self.readings[thread as usize];
        let reading = readings.get(readings.partition_point(|reading| reading.0 < time_ns))?;
        (reading.0 == time_ns).then_some(reading.1)
    }

    /// For each call of a thread, how much the counter rose during it, with or without its children's part.
    pub fn rises(&self, thread: u32, calls: &[Call], exclusive: bool) -> Vec<Option<f64>> {
        let rise = |call: &Call| Some(self.at(thread, call.end())? - self.at(thread, call.start)?);
        let mut rises: Vec<_> = calls.iter().map(rise).collect();
        for (child, parent) in calls.iter().enumerate().filter_map(|(index, call)| Some((index, call.parent()?))) {
            // A child comes before its own children, so its value is still inclusive here.
            if exclusive {
                rises[parent] = rises[parent].zip(rises[child]).map(|(whole, part)| whole - part);
            }
        }
        rises
    }
}

/// Such as `time.exc` or `PAPI_TOT_CYC.inc`.
#[derive(Clone, Copy)]
pub(super) struct Metric<'a> {
    /// None for time.
    pub counter: Option<&'a Counter>,
    pub exclusive: bool,
}

impl<'a> Metric<'a> {
    pub fn parse(name: &str, counters: &'a [Counter]) -> Result<Self> {
        match name.rsplit_once('.') {
            Some((column, suffix @ ("inc" | "exc"))) => Self::of_column(column, suffix == "exc", counters),
            _ => Err(Error::Usage(format!("'{name}' is not a metric; those end in .inc or .exc, as time.exc does"))),
        }
    }

    pub fn of_column(column: &str, exclusive: bool, counters: &'a [Counter]) -> Result<Self> {
        let counter = counters.iter().find(|counter| &*counter.name == column);
        if counter.is_none() && column != "time" && column != TIMESTAMP {
            let known: Vec<&str> = ["time"].into_iter().chain(counters.iter().map(|counter| &*counter.name)).collect();
            return Err(Error::Missing(format!("the trace has no metric {column}, only {}", known.join(", "))));
        }
        Ok(Self { counter, exclusive })
    }

    pub fn name(self) -> String {
        let column = self.counter.map_or("time", |counter| &counter.name);
        format!("{column}.{}", if self.exclusive { "exc" } else { "inc" })
    }

    /// For each call of a thread.
    pub fn values(self, thread: u32, calls: &[Call]) -> Vec<Option<f64>> {
        match self.counter {
            Some(counter) => counter.rises(thread, calls, self.exclusive),
            None => {
                calls.iter().map(|call| Some(if self.exclusive { call.self_ns } else { call.dur } as f64)).collect()
            }
        }
    }
}
