//! What every reader produces and every analysis consumes.
//!
//! A reader implements [`Format`] and fills a [`Recording`]: events as compact columns of small ids and integers,
//! and the dictionaries that those ids point into. Tables that users see are declared with [`table!`].

mod column;
mod communication;
mod darshan;
mod details;
mod error;
mod events;
mod format;
mod intern;
mod kind;
mod problem;
mod recording;
mod shares;
pub mod table;
pub mod wire;

pub use column::{Column, Value};
pub use communication::{COLLECTIVES, Channel, Collective, Endpoint, Inbox, Message};
pub use darshan::{DarshanFacts, DarshanLog, DarshanModule, DarshanMount};
pub use details::{
    AccessCounters, GpuStream, Heatmap, Instant, InstantRole, RankShare, RawRecords, SIZE_BINS, Transfers,
};
pub use error::{Error, Result};
pub use events::{CHUNK_ROWS, Columns, Event, EventChunk, NO_FILE, NULL, Tags, TextColumn, known};
pub use format::{Candidate, Format, Progress, Request};
pub use intern::{Interner, Strings, escape_invalid_utf8};
pub use kind::{Kind, Layer, Op};
pub use problem::{Problem, Severity};
pub use recording::{Aggregate, FileCounters, Metadata, Place, Process, Recording, Sample, Source, Thread};
pub use shares::in_shares;

#[doc(hidden)]
pub use serde;

/// A shared, immutable string.
pub type Text = std::sync::Arc<str>;
pub type Map<K, V> = hashbrown::HashMap<K, V>;
pub type Set<K> = hashbrown::HashSet<K>;
