//! The counters of the whole host, from `/proc`.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::time::Instant;

use super::gpu::Gpus;
use super::{field, percent};
use crate::notes::{Notes, Values};

const SECTOR_BYTES: u64 = 512;

type Reader = fn(&str, &mut Tick);

const SOURCES: [(&str, &str, Reader); 7] = [
    ("/proc/stat", "CPU", cpu),
    ("/proc/meminfo", "memory", memory),
    ("/proc/diskstats", "disks", disks),
    ("/proc/net/dev", "network", network),
    ("/proc/pressure/cpu", "pressure stalls", |text, tick| pressure("pressure.cpu", text, tick)),
    ("/proc/pressure/io", "pressure stalls", |text, tick| pressure("pressure.io", text, tick)),
    ("/proc/pressure/memory", "pressure stalls", |text, tick| pressure("pressure.memory", text, tick)),
];

pub struct Host {
    files: [Option<ProcFile>; SOURCES.len()],
    /// Loaded at the first sample, since the driver can take a second to start and the program should not wait.
    gpus: OnceCell<Option<Gpus>>,
    totals: Totals,
    sampled_at: Instant,
}

/// The last reading of each group of counters that only grow.
type Totals = HashMap<String, Vec<u64>>;

/// One sampling of the host.
struct Tick<'a> {
    /// `None` for the first, which only sets the totals.
    out: Option<(&'a mut Notes, u64)>,
    totals: &'a mut Totals,
    elapsed_us: u64,
}

/// A file of the kernel's that is read again and again.
struct ProcFile {
    file: File,
    text: String,
}

impl ProcFile {
    fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, text: String::new() })
    }

    fn read(&mut self) -> Option<&str> {
        self.text.clear();
        self.file.rewind().and_then(|()| (&self.file).take(u64::MAX).read_to_string(&mut self.text)).ok()?;
        Some(&self.text)
    }
}

impl Host {
    pub fn new() -> Self {
        let readable = |path| ProcFile::open(path).ok().and_then(|mut file| file.read().is_some().then_some(file));
        let files = SOURCES.map(|(path, ..)| readable(path));
        let mut host = Self { files, gpus: OnceCell::new(), totals: Totals::new(), sampled_at: Instant::now() };
        host.read(None);
        host
    }

    pub fn missing(&self) -> Vec<&'static str> {
        let absent = SOURCES.iter().zip(&self.files).filter(|(_, file)| file.is_none()).map(|((_, name, _), _)| *name);
        let mut missing: Vec<_> = absent.chain(self.gpus().is_none().then_some("GPU")).collect();
        missing.dedup();
        missing
    }

    pub fn sample(&mut self, notes: &mut Notes, time: u64) {
        self.read(Some((notes, time)));
        self.gpus().inspect(|gpus| gpus.sample(notes, time));
    }

    fn gpus(&self) -> Option<&Gpus> {
        self.gpus.get_or_init(Gpus::load).as_ref()
    }

    fn read(&mut self, out: Option<(&mut Notes, u64)>) {
        let elapsed_us = std::mem::replace(&mut self.sampled_at, Instant::now()).elapsed().as_micros() as u64;
        let mut tick = Tick { out, totals: &mut self.totals, elapsed_us };
        for ((.., reader), file) in SOURCES.iter().zip(&mut self.files) {
            file.as_mut().and_then(ProcFile::read).inspect(|text| reader(text, &mut tick));
        }
    }
}

impl Tick<'_> {
    /// How much each of a group's counters has grown. `None` when the group is new.
    fn growth<const N: usize>(&mut self, group: &str, now: [u64; N]) -> Option<[u64; N]> {
        let Some(before) = self.totals.get_mut(group) else {
            self.totals.insert(group.to_owned(), now.to_vec());
            return None;
        };
        Some(std::array::from_fn(|index| now[index].saturating_sub(std::mem::replace(&mut before[index], now[index]))))
    }

    fn write(&mut self, cat: &str, name: &str, values: Values) {
        if let Some((notes, time)) = &mut self.out {
            notes.counters(cat, name, None, *time, values);
        }
    }
}

fn numbers<'a, const N: usize>(words: impl Iterator<Item = &'a str>) -> [u64; N] {
    let mut numbers = words.map(|word| word.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

fn cpu(text: &str, tick: &mut Tick) {
    for (core, rest) in text.lines().map_while(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        let name = if core.is_empty() { "cpu".to_owned() } else { format!("cpu.{core}") };
        let Some(ticks) = tick.growth::<8>(&name, numbers(rest.split_whitespace())) else { continue };
        let [user, nice, system, _idle, iowait, irq, softirq, _steal] = ticks;
        let share = |part| percent(part, ticks.iter().sum());
        let shares = [("user_pct", user + nice), ("system_pct", system + irq + softirq), ("iowait_pct", iowait)];
        tick.write("sys", &name, &shares.map(|(key, part)| (key, share(part))));
    }
    if let Some([switches]) = field(text, "ctxt ").and_then(|total| tick.growth("ctxt", [total])) {
        tick.write("sys", "context_switches", &[("value", Some(switches as f64))]);
    }
}

fn memory(text: &str, tick: &mut Tick) {
    let bytes = |key| field(text, key).map(|kibibytes| (kibibytes * 1024) as f64);
    let available = bytes("MemAvailable:");
    let values = [
        ("used_bytes", bytes("MemTotal:").zip(available).map(|(total, available)| total - available)),
        ("available_bytes", available),
        ("cached_bytes", bytes("Cached:")),
        ("dirty_bytes", bytes("Dirty:")),
        ("writeback_bytes", bytes("Writeback:")),
    ];
    tick.write("sys", "memory", &values);
}

fn disks(text: &str, tick: &mut Tick) {
    for line in text.lines() {
        let mut words = line.split_whitespace().skip(2);
        let device = words.next().unwrap_or_default();
        let [_, _, read, _, _, _, written, _, _, busy_ms] = numbers(words);
        if read + written == 0 || ["loop", "ram", "zram"].iter().any(|kind| device.starts_with(kind)) {
            continue;
        }
        // A partition would count its disk's bytes again.
        let name = format!("disk.{device}");
        if !tick.totals.contains_key(&name) && !Path::new("/sys/block").join(device.replace('/', "!")).exists() {
            continue;
        }
        if let Some([read, written, busy_ms]) = tick.growth(&name, [read, written, busy_ms]) {
            let [read, written] = [read, written].map(|sectors| Some((sectors * SECTOR_BYTES) as f64));
            let busy = percent((busy_ms * 1000).min(tick.elapsed_us), tick.elapsed_us);
            tick.write("io", &name, &[("read_bytes", read), ("write_bytes", written), ("busy_pct", busy)]);
        }
    }
}

fn network(text: &str, tick: &mut Tick) {
    for (interface, rest) in text.lines().filter_map(|line| line.rsplit_once(':')) {
        let (name, totals) = (format!("net.{}", interface.trim()), numbers::<9>(rest.split_whitespace()));
        if let Some([received, sent]) = tick.growth(&name, [totals[0], totals[8]]).filter(|_| totals[0] + totals[8] > 0)
        {
            tick.write("net", &name, &[("received_bytes", Some(received as f64)), ("sent_bytes", Some(sent as f64))]);
        }
    }
}

/// The share of time in which some task, and in which every task, waited for the resource.
fn pressure(name: &str, text: &str, tick: &mut Tick) {
    let totals = numbers::<2>(text.lines().filter_map(|line| Some(line.rsplit_once("total=")?.1)));
    if let Some(stalls) = tick.growth(name, totals) {
        let [some, full] = stalls.map(|stall_us| percent(stall_us.min(tick.elapsed_us), tick.elapsed_us));
        tick.write("sys", name, &[("some_pct", some), ("full_pct", full.filter(|_| text.contains("full")))]);
    }
}
