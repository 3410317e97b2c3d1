//! What a split learns besides its event columns.

use dft_model::{Aggregate, Interner, Kind, Map, Metadata, Severity, Text, TextColumn, wire};
use serde::{Deserialize, Serialize};

use super::MpiNote;
use crate::fields::Key;
use crate::text::Damage;

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    pub(crate) lines: u64,
    pub(crate) rows: u64,
    pub(crate) kinds: Interner<Kind>,
    pub(crate) threads: Vec<ThreadNote>,
    /// Each with the number of `threads` that came before it.
    pub(crate) declarations: Vec<(usize, Declared)>,
    pub(crate) names: Names,
    /// Arguments that hold a hash: the row, the argument and its local name.
    pub(crate) references: Vec<(u64, Reference, u32)>,
    /// Billionths of a time unit, for the rare rows that have them: the row, its start's and its duration's.
    pub(crate) fractions: Vec<(u64, i64, i64)>,
    pub(crate) id_pages: Vec<IdPage>,
    pub(crate) life: Vec<LifeEvent>,
    /// With local ids, and times in the trace's unit.
    pub(crate) aggregates: Vec<Aggregate>,
    pub(crate) samples: Vec<SampleNote>,
    pub(crate) metadata: Vec<Metadata>,
    pub(crate) mpi: Vec<MpiNote>,
    /// For each local kind and `source` argument: that text, and the regions' summed time.
    #[serde(with = "wire::pairs")]
    pub(crate) places: Map<(u32, Key), (Text, i64)>,
    pub(crate) doubts: Vec<Doubt>,
    pub(crate) damage: Vec<Damage>,
    /// A plain file turned out to have gzip data appended.
    pub(crate) holds_gzip: bool,
}

impl Notes {
    /// By local id.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    pub(crate) fn doubt(&mut self, kind: &'static str, severity: Severity, detail: &'static str) {
        match self.doubts.iter_mut().find(|doubt| doubt.kind == kind) {
            Some(doubt) => doubt.count += 1,
            None => self.doubts.push(Doubt { kind, severity, detail, line: self.lines, count: 1 }),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Doubt {
    #[serde(with = "wire::label")]
    pub kind: wire::Label,
    pub severity: Severity,
    #[serde(with = "wire::label")]
    pub detail: wire::Label,
    /// The first, counted from the split's start.
    pub line: u64,
    pub count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum HostRef {
    Name(Text),
    Hash(Key),
    Unknown,
}

/// A stretch of one thread's records. A new one begins wherever its host, time unit or process could change.
#[derive(Serialize, Deserialize)]
pub(crate) struct ThreadNote {
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub host: HostRef,
    /// The first time of any record, whose magnitude hints at the unit.
    pub first_ts: Option<i64>,
    /// The ids of its latest events, not yet in [`Notes::id_pages`].
    pub open_page: IdPage,
}

/// Which of 64 consecutive ids a thread used, and when: enough to prove that no event is repeated.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct IdPage {
    pub thread: u32,
    /// [`IdPage::NO_ID`] for events without one.
    pub number: i64,
    pub used: u64,
    pub first_start: i64,
    pub last_start: i64,
}

impl IdPage {
    pub const NO_ID: i64 = i64::MIN;

    pub fn empty(thread: u32, number: i64) -> Self {
        Self { thread, number, used: 0, first_start: i64::MAX, last_start: i64::MIN }
    }
}

/// A record that changes how later ones are read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Declared {
    /// A `[`, where one file was appended to another.
    NewFile,
    Host {
        pid: Option<i64>,
        key: Key,
        name: Text,
    },
    Unit {
        pid: Option<i64>,
        nanoseconds: i64,
    },
}

/// The paths and strings of a split. A local name is an index into `text`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Names {
    pub text: TextColumn,
    /// The last local name that the split gives each hash.
    pub defined: Vec<(Key, u32)>,
    /// Names whose hash was used before this split defined it, in order. Their text is the hash.
    pub foreign: Vec<(u32, Key)>,
}

/// An argument that holds a hash, and the argument that replaces it once the hash is resolved.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reference {
    #[serde(with = "wire::label")]
    pub written: wire::Label,
    #[serde(with = "wire::label")]
    pub resolved: wire::Label,
    /// Defined by an `SH` record, not an `FH` record.
    pub is_string: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LifeEvent {
    pub thread: u32,
    pub ts: i64,
    pub stage: Stage,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Stage {
    Start { ppid: Option<i64>, command: Option<u32> },
    Exec,
    End { missed_bytes: i64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SampleNote {
    pub thread: u32,
    pub time: (i64, i64),
    pub cat: Text,
    pub name: Text,
    pub value: f64,
}
