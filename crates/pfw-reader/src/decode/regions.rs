//! What events other than I/O calls say besides their times: MPI's messages, and regions' places in the source.

use dft_model::{Event, Text};
use serde::{Deserialize, Serialize};

use super::Builder;
use crate::fields::{Fields, Key, Role};

/// An MPI call that sent, received or took part in a collective, with local ids and times in the trace's unit.
#[derive(Serialize, Deserialize)]
pub(crate) struct MpiNote {
    pub row: u64,
    pub thread: u32,
    pub kind: u32,
    pub start: i64,
    pub dur: i64,
    pub comm: u32,
    pub part: Part,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Part {
    Send { to: u32, tag: u32, bytes: i64 },
    Receive { from: u32, tag: u32, bytes: i64, posted_ns_ago: i64 },
    Collective { root: Option<u32>, sent: Option<i64>, received: Option<i64> },
}

impl Builder {
    /// Only the analyses need these notes, so a query that streams a few columns does not gather them.
    #[inline(always)]
    pub(super) fn describe_region(&mut self, event: &mut Event, fields: &impl Fields) {
        if let Some(comm) = fields.int(Role::Comm).filter(|_| *self.notes.kinds[event.kind as usize].cat == *"MPI") {
            event.bytes = fields.int(Role::Bytes).filter(|bytes| *bytes >= 0);
            if self.columns.offset {
                self.note_mpi(event, comm as u32, fields);
            }
        } else if self.columns.offset
            && let Some(source) = fields.text(Role::Source)
        {
            let place = self.notes.places.entry((event.kind, Key::of(source)));
            let (_, time) = place.or_insert_with(|| (Text::from(String::from_utf8_lossy(source)), 0));
            *time = time.saturating_add(event.dur_ns);
        }
    }

    fn note_mpi(&mut self, event: &Event, comm: u32, fields: &impl Fields) {
        let small = |role| u32::try_from(fields.int(role)?).ok();
        let part = match (small(Role::To), small(Role::From), small(Role::Tag), event.bytes) {
            (Some(to), _, Some(tag), Some(bytes)) => Part::Send { to, tag, bytes },
            (_, Some(from), Some(tag), Some(bytes)) => {
                Part::Receive { from, tag, bytes, posted_ns_ago: fields.int(Role::PostedAgo).unwrap_or(0) }
            }
            _ => Part::Collective {
                root: small(Role::Root),
                sent: fields.int(Role::Sent),
                received: fields.int(Role::Received),
            },
        };
        let Event { thread, kind, start_ns: start, dur_ns: dur, .. } = *event;
        self.notes.mpi.push(MpiNote { row: self.notes.rows, thread, kind, start, dur, comm, part });
    }
}
