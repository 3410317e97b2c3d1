//! The rarer records: metadata, aggregates, counters, and events that need more than their columns.

use dft_model::{Aggregate, Kind, Metadata, Op, Severity, Text};

use super::{Builder, Declared, LifeEvent, Meaning, Reference, SampleNote, Stage};
use crate::calls::Returns;
use crate::fields::{Fields, Key, Role, parse_float};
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
        let Some(meaning) = Meaning::of(record) else {
            match record.phase {
                Phase::Metadata => self.metadata(record),
                _ => self.notes.doubt("unknown_phase", Severity::Damage, "a record with an unknown ph was skipped"),
            }
            return None;
        };
        let is_event = record.phase == Phase::Complete;
        let is_life = is_event && record.cat == "dftracer" && matches!(&*record.name, "start" | "end");
        let is_exec = is_event && record.cat == "POSIX" && record.name.starts_with("exec");
        if is_life && record.name == "start" {
            self.renew_threads(record.int(Role::Pid));
        }
        if let Some(thread) = self.common_record(&meaning, None, record) {
            self.note_references(record);
            if is_life || is_exec {
                self.life_event(thread, record);
            }
        }
        let refers = is_event && REFERENCES.iter().any(|reference| record.args.get(reference.written).is_some());
        (!is_life && !is_exec && !refers).then_some(meaning)
    }

    fn referenced(&mut self, reference: Reference, args: &Members) -> Option<u32> {
        let hash = args.text(reference.written)?;
        let key = Key::of(hash.as_bytes());
        Some(self.hashed(if reference.is_string { string_key(key) } else { key }, hash.as_bytes()))
    }

    fn note_references(&mut self, record: &Record) {
        for reference in REFERENCES {
            if let Some(name) = self.referenced(reference, &record.args) {
                self.notes.references.push((self.notes.rows - 1, reference, name));
            }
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
        self.notes.life.push(LifeEvent { thread, ts: record.time(Role::Ts).unwrap_or_default().0, stage });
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

    fn required_time(&mut self, fields: &impl Fields) -> Option<(i64, i64)> {
        let time = fields.time(Role::Ts);
        if time.is_none() {
            self.notes.doubt("bad_record", Severity::Damage, "a record without a valid ts was skipped");
        }
        time
    }

    #[inline(never)]
    pub(super) fn aggregate(
        &mut self,
        kind: &Kind,
        shape: Option<usize>,
        returns: Returns,
        fields: &impl Fields,
    ) -> Option<()> {
        let (start, _) = self.required_time(fields)?;
        let moves_data = kind.op().is_some_and(Op::moves_data);
        let (bytes, lower_bound) = summed_bytes(fields, returns).filter(|_| moves_data).unzip();
        if moves_data && bytes.is_none() {
            self.note_missing_size(returns);
        }
        let aggregate = Aggregate {
            thread: self.thread(fields, Some(start)),
            kind: self.kind(kind, shape),
            file: self.file(fields),
            start_ns: start,
            calls: fields.int(Role::Calls).unwrap_or(1).max(0),
            dur_ns: statistic(fields, Role::DurSum, Role::DurArgument),
            bytes,
            lower_bound: lower_bound.unwrap_or(false),
            args: if self.columns.args { fields.args_text() } else { String::new() },
        };
        self.notes.aggregates.push(aggregate);
        Some(())
    }

    #[inline(never)]
    pub(super) fn counters(&mut self, cat: &Text, names: &[Text], fields: &impl Fields) -> Option<()> {
        let time = self.required_time(fields)?;
        let thread = self.thread(fields, Some(time.0));
        for (name, json) in names.iter().zip(fields.arguments()) {
            let ([b'"', number @ .., b'"'] | number) = json;
            if let Some(value) = parse_float(number) {
                self.notes.samples.push(SampleNote { thread, time, cat: cat.clone(), name: name.clone(), value });
            }
        }
        Some(())
    }
}

/// A sum, minimum or maximum; a single call has the plain argument instead.
fn statistic(fields: &impl Fields, of_many: Role, of_one: Role) -> Option<i64> {
    fields.int(of_many).or_else(|| fields.int(of_one))
}

/// The bytes of aggregated reads or writes, and whether that is only a lower bound.
fn summed_bytes(fields: &impl Fields, returns: Returns) -> Option<(i64, bool)> {
    if let Some(bytes) = statistic(fields, Role::BytesSum, Role::Bytes) {
        return Some((bytes.max(0), false));
    }
    let [sum, least, most] = [Role::RetSum, Role::RetMin, Role::RetMax].map(|role| statistic(fields, role, Role::Ret));
    let sum = sum?;
    if most.is_some_and(|most| most < 0) {
        return Some((0, false));
    }
    // Each failure took 1 off the sum, and the record shows only that there was at least one.
    let failures = sum < 0 || least.is_some_and(|least| least < 0);
    let sum = sum.saturating_add(failures.into()).max(most.filter(|_| failures).unwrap_or(0));
    match returns {
        Returns::Bytes => Some((sum, failures)),
        Returns::Items => {
            let smallest = statistic(fields, Role::SizeMin, Role::Size)?;
            Some((
                sum.saturating_mul(smallest),
                failures || statistic(fields, Role::SizeMax, Role::Size) != Some(smallest),
            ))
        }
        Returns::Position | Returns::Status => None,
    }
}
