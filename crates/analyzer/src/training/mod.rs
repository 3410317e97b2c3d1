//! The structure of a training job: what its regions mean, its epochs and steps, and where their time went.

mod epoch_windows;
mod marks;
mod measure;
mod roles;
mod step_windows;
mod tables;
mod windows;

pub use epoch_windows::EpochWindows;
pub(crate) use marks::Marks;
pub(crate) use roles::may_mark;
pub use roles::{Role, RolePatterns, Roles};
pub use step_windows::StepWindows;
pub use tables::{Epoch, RankEpoch, Step, epochs, epochs_of, notes, rank_epochs, steps};
pub use windows::{Place, Window};
