//! The rarer records: metadata, aggregates, counters, and events that need more than their columns.

use dft_model::{Aggregate, Metadata, Op, Severity};

use super::{Builder, Declared, LifeEvent, Meaning, Reference, SampleNote, Stage, kind_of};
use crate::calls::Returns;
use crate::fields::{Fields, Key, Role};
use crate::json::{Members, Phase, Record};

const COMMAND: Reference = Reference { written: "cmd_hash", resolved: "cmd", is_string: true };
const REFERENCES: [Reference; 4] = [
    COMMAND,
    Reference { written: "exec_hash", resolved: "exec", is_string: true },
    Reference { written: "cwd", resolved: "cwd", is_string: false },
    Reference { written: "newpath_hash", resolved: "newpath", is_string: false },
];

/// Keeps the hashes of strings apart from those of files, with which they may collide.
fn string_key(Key([a, b, c, d]): Key) -> Key {
    Key([a, b, !c, !d])
}

impl Builder {
    /// Takes any record, and returns its meaning if later ones of its shape need no more than the fast path.
    pub(super) fn any_record(&mut self, record: &Record) -> Option<Meaning> {
        if let Some(meaning) = Meaning::of(record) {
            let is_life = record.cat == "dftracer" && matches!(&*record.name, "start" | "end");
            let is_exec = record.cat == "POSIX" && record.name.starts_with("exec");
            if is_life && record.name == "start" {
                self.renew_threads(record.int(Role::Pid));
            }
            let thread = self.common_record(&meaning, None, record);
            let mut plain = matches!(meaning, Meaning::FileName) || thread.is_some();
            if let Some(thread) = thread {
                plain = !self.note_references(record) && !is_life && !is_exec;
                self.note_fractions(record);
                if is_life || is_exec {
                    self.life_event(thread, record);
                }
            }
            return plain.then_some(meaning);
        }
        match (record.phase, record.time(Role::Ts)) {
            (Phase::Metadata, _) => self.metadata(record),
            (Phase::Aggregate, Some((start, _))) => self.aggregate(record, start),
            (Phase::Counter, Some(time)) => self.counters(record, time),
            (Phase::Aggregate | Phase::Counter, None) => {
                self.notes.doubt("bad_record", Severity::Damage, "a record without a valid ts was skipped");
            }
            _ => self.notes.doubt("unknown_phase", Severity::Damage, "a record with an unknown ph was skipped"),
        }
        None
    }

    fn referenced(&mut self, reference: Reference, args: &Members) -> Option<u32> {
        let hash = args.text(reference.written)?;
        let key = Key::of(hash.as_bytes());
        Some(self.hashed(if reference.is_string { string_key(key) } else { key }, hash.as_bytes()))
    }

    fn note_references(&mut self, record: &Record) -> bool {
        let before = self.notes.references.len();
        for reference in REFERENCES {
            if let Some(name) = self.referenced(reference, &record.args) {
                self.notes.references.push((self.notes.rows - 1, reference, name));
            }
        }
        self.notes.references.len() > before
    }

    fn note_fractions(&mut self, record: &Record) {
        let [start, dur] = [Role::Ts, Role::Dur].map(|role| record.time(role).map_or(0, |(_, fraction)| fraction));
        if start != 0 || dur > 0 {
            self.notes.fractions.push((self.notes.rows - 1, start, dur.max(0)));
        }
    }

    fn life_event(&mut self, thread: u32, record: &Record) {
        let args = &record.args;
        let stage = match &*record.name {
            "start" => {
                let spelled = args.text(COMMAND.resolved).map(|command| self.spelled(command.as_bytes()));
                Stage::Start { ppid: args.int("ppid"), command: spelled.or_else(|| self.referenced(COMMAND, args)) }
            }
            "end" => {
                let missed = ["missed_read_bytes", "missed_write_bytes"].iter().filter_map(|key| args.int(key));
                Stage::End { missed_bytes: missed.fold(0, i64::saturating_add) }
            }
            _ => Stage::Exec,
        };
        self.notes.life.push(LifeEvent { thread, ts: record.int(Role::Ts).unwrap_or_default(), stage });
    }

    fn metadata(&mut self, record: &Record) {
        let (name, value) = (record.args.text("name"), record.args.text("value"));
        let pid = record.int(Role::Pid);
        match (&*record.name, name.as_deref(), value.as_deref()) {
            ("HH", Some(name), Some(hash)) => {
                self.declare(Declared::Host { pid, key: Key::of(hash.as_bytes()), name: name.into() });
            }
            ("SH", Some(text), Some(hash)) => drop(self.define(string_key(Key::of(hash.as_bytes())), text.as_bytes())),
            ("CM", Some("time_metric"), unit) => match unit.map(str::to_ascii_uppercase).as_deref() {
                Some("NS") => self.declare(Declared::Unit { pid, nanoseconds: 1 }),
                Some("US") => self.declare(Declared::Unit { pid, nanoseconds: 1_000 }),
                Some("MS") => self.declare(Declared::Unit { pid, nanoseconds: 1_000_000 }),
                Some("SEC") => self.declare(Declared::Unit { pid, nanoseconds: 1_000_000_000 }),
                _ => self.notes.doubt("unknown_time_unit", Severity::Damage, "time_metric is not NS, US, MS or SEC"),
            },
            (_, name, value) => {
                let marker = value.filter(|_| name.is_some_and(crate::is_epoch_marker));
                let thread = self.thread(record, marker.and_then(|time| time.parse().ok()));
                self.notes.metadata.push(Metadata {
                    thread,
                    record: (*record.name).into(),
                    name: name.map(Into::into),
                    value: value.or(record.args.get("value")).map(Into::into),
                    args: record.args_text(),
                });
            }
        }
    }

    fn aggregate(&mut self, record: &Record, start: i64) {
        let (kind, returns) = kind_of(record);
        let args = &record.args;
        let moves_data = kind.op().is_some_and(Op::moves_data);
        let (bytes, lower_bound) = summed_bytes(args, returns).filter(|_| moves_data).unzip();
        if moves_data && bytes.is_none() {
            self.note_missing_size(returns);
        }
        let aggregate = Aggregate {
            thread: self.thread(record, Some(start)),
            kind: self.notes.kinds.intern(&kind),
            file: self.file(record),
            start_ns: start,
            calls: args.int("dft_cnt").unwrap_or(1).max(0),
            dur_ns: summed(args, "dur", "sum"),
            bytes,
            lower_bound: lower_bound.unwrap_or(false),
            args: record.args_text(),
        };
        self.notes.aggregates.push(aggregate);
    }

    fn counters(&mut self, record: &Record, time: (i64, i64)) {
        let thread = self.thread(record, Some(time.0));
        for (key, json) in record.args.kept() {
            if let Some(value) = json.trim_matches('"').parse().ok().filter(|value: &f64| value.is_finite()) {
                let name = if key == "value" { (*record.name).into() } else { format!("{}.{key}", record.name).into() };
                self.notes.samples.push(SampleNote { thread, time, cat: (*record.cat).into(), name, value });
            }
        }
    }
}

/// `key_sum`, `key_min` or `key_max`; a single call has the plain key instead.
fn summed(args: &Members, key: &str, statistic: &str) -> Option<i64> {
    args.int(&format!("{key}_{statistic}")).or_else(|| args.int(key))
}

/// The bytes of aggregated reads or writes, and whether that is only a lower bound.
fn summed_bytes(args: &Members, returns: Returns) -> Option<(i64, bool)> {
    if let Some(bytes) = summed(args, "bytes", "sum") {
        return Some((bytes.max(0), false));
    }
    let sum = summed(args, "ret", "sum")?;
    if summed(args, "ret", "max").is_some_and(|most| most < 0) {
        return Some((0, false));
    }
    // Each failure took 1 off the sum, and the record shows only that there was at least one.
    let failures = sum < 0 || summed(args, "ret", "min").is_some_and(|least| least < 0);
    let sum = sum.saturating_add(failures.into()).max(summed(args, "ret", "max").filter(|_| failures).unwrap_or(0));
    match returns {
        Returns::Bytes => Some((sum, failures)),
        Returns::Items => {
            let smallest = summed(args, "size", "min")?;
            Some((sum.saturating_mul(smallest), failures || summed(args, "size", "max") != Some(smallest)))
        }
        Returns::Position | Returns::Status => None,
    }
}
