//! Events in their call stacks, and where the time went.

mod gpu;
mod lanes;
mod profile;
mod stacks;
mod table;

pub use gpu::{GpuRole, GpuTime, gpu_role, gpu_time};
pub use lanes::{Activity, Lane, LaneCell, Moment, Timeline, is_profiler_span, lanes};
pub use profile::{ProcessProfileRow, Profile, ProfileRow, ProfileView, TreeRow, profile};
pub use stacks::{Call, Stacks};
pub(crate) use table::Calls;
pub use table::{CallsTable, Placement};
