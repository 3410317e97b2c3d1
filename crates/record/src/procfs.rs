//! What the kernel says about another process.

use std::fs;

/// The fields of `/proc/PID/stat`, counted from the one after the program's name.
#[derive(Clone, Copy)]
pub enum Field {
    Parent = 1,
    UserTicks = 11,
    SystemTicks = 12,
    Threads = 17,
    ResidentPages = 21,
}

pub struct Status(String);

impl Status {
    /// `None` if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        Some(Self(String::from_utf8_lossy(after_name).trim_start().to_owned()))
    }

    pub fn number(&self, field: Field) -> u64 {
        self.0.split(' ').nth(field as usize).and_then(|word| word.parse().ok()).unwrap_or(0)
    }

    /// A process whose first thread has ended looks like a zombie, but has other threads.
    pub fn is_alive(&self) -> bool {
        !self.0.starts_with('Z') || self.number(Field::Threads) > 1
    }
}
