//! Limits on how much a run may change, such as `wall>10%`.

use std::str::FromStr;

use dft_model::{Error, Result};

use super::Change;
use super::diff::Scope;
use crate::units;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quantity {
    Time,
    Bytes,
    Calls,
}

/// Each metric's name, the job row of the diff that holds it, and which of that row's figures it is.
const METRICS: [(&str, &str, Quantity); 13] = [
    ("wall", "wall", Quantity::Time),
    ("bytes", "wall", Quantity::Bytes),
    ("calls", "wall", Quantity::Calls),
    ("bytes_read", "read", Quantity::Bytes),
    ("bytes_written", "write", Quantity::Bytes),
    ("reads", "read", Quantity::Calls),
    ("writes", "write", Quantity::Calls),
    ("read_time", "read", Quantity::Time),
    ("write_time", "write", Quantity::Time),
    ("meta_time", "meta", Quantity::Time),
    ("compute", "compute", Quantity::Time),
    ("stall", "stall", Quantity::Time),
    ("exposed_io", "exposed_io", Quantity::Time),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Percent(f64),
    Absolute(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    text: String,
    metric: (&'static str, &'static str, Quantity),
    above: bool,
    amount: Amount,
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = || {
            let metrics = METRICS.map(|(name, ..)| name).join(", ");
            Error::Usage(format!(
                "'{text}' is not a limit such as 'wall>10%', 'stall>2s' or 'bytes<-1GiB'; the metrics are {metrics}"
            ))
        };
        let (name, amount) = text.split_once(['>', '<']).ok_or_else(usage)?;
        let name = name.trim().trim_end_matches("_ns");
        let metric = *METRICS.iter().find(|metric| metric.0 == name).ok_or_else(usage)?;
        let amount = match (amount.trim().strip_suffix('%'), metric.2) {
            (Some(percent), _) => {
                Amount::Percent(percent.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(usage)?)
            }
            (None, Quantity::Time) => Amount::Absolute(units::parse_duration(amount)?),
            (None, Quantity::Bytes) => Amount::Absolute(units::parse_bytes(amount)?),
            (None, Quantity::Calls) => Amount::Absolute(amount.trim().parse().map_err(|_| usage())?),
        };
        Ok(Self { text: text.into(), metric, above: text.contains('>'), amount })
    }
}

impl Limit {
    /// Says how the change breaks the limit, if it does. A metric that either run lacks is an error, never a pass.
    pub fn breach(&self, changes: &[Change]) -> Result<Option<String>> {
        let (name, row, quantity) = self.metric;
        let row = changes.iter().find(|change| change.scope == Scope::Job && change.name == row);
        let (values, show): (_, fn(i64) -> String) = match quantity {
            Quantity::Time => (row.and_then(|row| row.base_ns.zip(row.new_ns)), units::duration),
            Quantity::Bytes => (row.and_then(|row| row.base_bytes.zip(row.new_bytes)), units::bytes),
            Quantity::Calls => (row.and_then(|row| row.base_calls.zip(row.new_calls)), units::count),
        };
        let (base, new) = values.ok_or_else(|| {
            Error::Missing(format!("cannot check '{}': {name} is unknown in one of the runs", self.text))
        })?;
        let (change, allowed) = match self.amount {
            Amount::Percent(percent) => (100.0 * (new - base) as f64, percent * base as f64),
            Amount::Absolute(amount) => ((new - base) as f64, amount as f64),
        };
        let broken = if self.above { change > allowed } else { change < allowed };
        Ok(broken.then(|| format!("{}: {name} went from {} to {}", self.text, show(base), show(new))))
    }
}
