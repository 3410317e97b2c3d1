//! Pipit's operations, with its column names and result shapes, for any job.

mod comm;
mod counters;
mod critical_path;
mod edges;
mod lanes;
mod profiles;
mod ranges;
mod select;
mod slice;
mod time_profile;

pub use comm::{Measure, comm_by_process, comm_matrix, message_sizes, message_times};
pub use critical_path::critical_path;
use dft_model::table::{ArrayRef, Cell, RecordBatch};
pub use edges::{Detail, enter_leave};
pub use lanes::Lanes;
pub use profiles::{flat_profile, idle_time, load_imbalance, multirun_analysis};
pub use ranges::{comm_comp_breakdown, filter_by_label, time_breakdown};
pub use select::filter;
pub use slice::slice;
pub use time_profile::time_profile;

use crate::Answer;

const TIMESTAMP: &str = "Timestamp (ns)";

/// Pipit's column names are no identifiers and often come from the trace, so `table!` cannot declare them.
type Column = (String, ArrayRef);

fn column<T: Cell>(name: &str, cells: impl IntoIterator<Item = T>) -> Column {
    (name.into(), T::array(cells.into_iter().collect::<Vec<T>>().iter().map(Some)))
}

fn batch(columns: impl IntoIterator<Item = Column>) -> RecordBatch {
    let nullable = columns.into_iter().map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(nullable).expect("columns of one length")
}

fn answer(columns: impl IntoIterator<Item = Column>) -> Answer {
    batch(columns).into()
}
