//! What the kernel says about another process.

use std::fs::File;
use std::io::Read;

/// The fields of `/proc/PID/stat`, counted from the one after the program's name.
#[derive(Clone, Copy)]
pub enum Field {
    Parent = 1,
    UserTicks = 11,
    SystemTicks = 12,
    Threads = 17,
    ResidentPages = 21,
}

/// Reads a file of a few lines with one call. `fs::read` makes six, since `/proc` gives no sizes.
pub fn read_short(path: &str) -> Option<String> {
    let mut buffer = [0; 2048];
    let len = File::open(path).and_then(|mut file| file.read(&mut buffer)).ok()?;
    Some(String::from_utf8_lossy(&buffer[..len]).into_owned())
}

pub struct Status(String);

impl Status {
    /// `None` if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        let text = read_short(&format!("/proc/{pid}/stat"))?;
        Some(Self(text.rsplit(')').next()?.trim_start().to_owned()))
    }

    pub fn number(&self, field: Field) -> u64 {
        self.0.split(' ').nth(field as usize).and_then(|word| word.parse().ok()).unwrap_or(0)
    }

    /// A process whose first thread has ended looks like a zombie, but has other threads.
    pub fn is_alive(&self) -> bool {
        !self.0.starts_with('Z') || self.number(Field::Threads) > 1
    }
}
