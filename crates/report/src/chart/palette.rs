//! Okabe and Ito's colours, which stay distinct under each common colour blindness, and what each one means.

use dft_analyzer::calls::Activity;
use plotters::style::RGBColor;

pub type Colour = RGBColor;

pub const READ: Colour = RGBColor(0x00, 0x72, 0xb2);
pub const WRITE: Colour = RGBColor(0xd5, 0x5e, 0x00);
pub const METADATA: Colour = RGBColor(0xcc, 0x79, 0xa7);
pub const COMPUTE: Colour = RGBColor(0x00, 0x9e, 0x73);
pub const STALL: Colour = RGBColor(0xe6, 0x9f, 0x00);
pub const COMM: Colour = RGBColor(0x56, 0xb4, 0xe9);
pub const CHECKPOINT: Colour = RGBColor(0xf0, 0xe4, 0x42);
pub const OTHER: Colour = RGBColor(0x99, 0x9f, 0xa8);

/// For things without a colour of their own, in the order in which they are given out.
pub const SERIES: [Colour; 7] = [COMPUTE, READ, STALL, METADATA, COMM, WRITE, CHECKPOINT];

/// The same for categories of calls, which leaves those that [`of_category`] gives out for last.
pub const FLAME: [Colour; 7] = [METADATA, CHECKPOINT, WRITE, STALL, COMM, COMPUTE, READ];

pub fn of_category(cat: &str) -> Option<Colour> {
    Some(match &*cat.to_lowercase() {
        "posix" => READ,
        "compute" | "kernel" => COMPUTE,
        "mpi" | "comm" => COMM,
        "dataloader" => STALL,
        _ => return None,
    })
}

pub fn of_activity(activity: &Activity) -> Option<Colour> {
    Some(match activity {
        Activity::Read => READ,
        Activity::Write => WRITE,
        Activity::Metadata => METADATA,
        Activity::Compute => COMPUTE,
        Activity::Stall => STALL,
        Activity::Checkpoint => CHECKPOINT,
        Activity::Comm => COMM,
        Activity::Region(_) => return None,
    })
}

pub fn hex((red, green, blue): (u8, u8, u8)) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}
