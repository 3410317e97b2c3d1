//! The CPU, memory and device traffic of the program and of its descendants.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Instant;

use super::{field, percent};
use crate::notes::Notes;
use crate::procfs::{self, Field};

pub struct Processes {
    root: u32,
    followed: HashMap<u32, Followed>,
    /// Every process that has been looked at, so that only new ones are.
    seen: HashSet<u32>,
    newest_pid: String,
    /// The bytes read and written that have been put in samples.
    reported: [u64; 2],
    sampled_at: Instant,
    tick_us: u64,
    page_bytes: u64,
}

#[derive(Default)]
struct Followed {
    parent: u32,
    cpu_ticks: u64,
    /// The kernel's counts at the last sample, with those of the children that have ended since.
    accounted: [u64; 2],
}

impl Processes {
    pub fn new(root: u32) -> Self {
        // SAFETY: `sysconf` has no preconditions.
        let [ticks, page_bytes] =
            [libc::_SC_CLK_TCK, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as u64);
        Self {
            root,
            followed: HashMap::from([(root, Followed::default())]),
            seen: HashSet::new(),
            newest_pid: String::new(),
            // What this process's earlier children did is not the program's.
            reported: bytes_of_ended_children(),
            sampled_at: Instant::now(),
            tick_us: 1_000_000 / ticks.max(1),
            page_bytes,
        }
    }

    /// After the program has ended, the last sample gives it the bytes that no earlier one has.
    pub fn sample(&mut self, notes: &mut Notes, time: u64, has_ended: bool) {
        if has_ended {
            let totals = bytes_of_ended_children();
            let [read, written] = [0, 1].map(|side| Some(totals[side].saturating_sub(self.reported[side]) as f64));
            return notes.counters(
                "io",
                "process",
                Some(self.root),
                time,
                &[("read_bytes", read), ("write_bytes", written)],
            );
        }
        self.find_new();
        let elapsed_us = std::mem::replace(&mut self.sampled_at, Instant::now()).elapsed().as_micros() as u64;
        let statuses: Vec<_> = self.followed.keys().map(|&pid| (pid, procfs::Status::of(pid))).collect();
        statuses.iter().filter(|(_, status)| status.is_none()).for_each(|&(pid, _)| self.forget(pid));
        for (pid, status) in statuses {
            let (Some(status), Some(process)) = (status, self.followed.get_mut(&pid)) else { continue };
            let ticks = status.number(Field::UserTicks) + status.number(Field::SystemTicks);
            let busy_us = ticks.saturating_sub(std::mem::replace(&mut process.cpu_ticks, ticks)) * self.tick_us;
            let io = procfs::read_short(&format!("/proc/{pid}/io"));
            let [read, written] = [(0, "read_bytes:"), (1, "write_bytes:")].map(|(side, key)| {
                let growth = field(io.as_deref()?, key)?.saturating_sub(process.accounted[side]);
                process.accounted[side] += growth;
                self.reported[side] += growth;
                Some(growth as f64)
            });
            let resident = (status.number(Field::ResidentPages) * self.page_bytes) as f64;
            let usage = [("cpu_pct", percent(busy_us, elapsed_us)), ("resident_bytes", Some(resident))];
            notes.counters("sys", "process", Some(pid), time, &usage);
            notes.counters("io", "process", Some(pid), time, &[("read_bytes", read), ("write_bytes", written)]);
        }
    }

    /// The kernel adds a child's counts to those of the parent that waits for it, which must not report them again.
    fn forget(&mut self, pid: u32) {
        let Some(ended) = self.followed.remove(&pid) else { return };
        self.followed.values_mut().filter(|child| child.parent == pid).for_each(|child| child.parent = ended.parent);
        if let Some(parent) = self.followed.get_mut(&ended.parent) {
            parent.accounted = [0, 1].map(|side| parent.accounted[side] + ended.accounted[side]);
        }
    }

    fn find_new(&mut self) {
        let load = procfs::read_short("/proc/loadavg").unwrap_or_default();
        let newest_pid = load.split_whitespace().last().unwrap_or_default();
        if std::mem::replace(&mut self.newest_pid, newest_pid.to_owned()) == newest_pid && !newest_pid.is_empty() {
            return;
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let alive: HashSet<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let with_parent = |&pid| Some((pid, procfs::Status::of(pid)?.number(Field::Parent) as u32));
        let mut new: Vec<_> = alive.difference(&self.seen).filter_map(with_parent).collect();
        // Ids wrap round, so a child may come before its parent.
        while let Some(index) = new.iter().position(|(_, parent)| self.followed.contains_key(parent)) {
            let (pid, parent) = new.swap_remove(index);
            self.followed.entry(pid).or_insert(Followed { parent, ..Followed::default() });
        }
        self.seen = alive;
    }
}

fn bytes_of_ended_children() -> [u64; 2] {
    const BLOCK_BYTES: u64 = 512;
    // SAFETY: all zeros is a valid value of the structure that the call fills.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_inblock, usage.ru_oublock].map(|blocks| blocks as u64 * BLOCK_BYTES)
}
