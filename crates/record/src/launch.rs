//! Finds out whether this process is one rank of a launcher's job.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, fs};

use dft_tracer::launchers::LAUNCHERS;

use crate::procfs::{Field, Status};

/// How many wrapper scripts may stand between a launcher's daemon and this process.
const ANCESTORS: usize = 8;

#[derive(Clone)]
pub struct Launch {
    pub rank: u64,
    pub size: Option<u64>,
    /// The same in every rank, with no communication.
    pub identity: u32,
}

impl Launch {
    /// `None` for a process that is alone.
    pub fn current() -> Option<Self> {
        let number = |name: &str| env::var(name).ok()?.trim().parse::<u64>().ok();
        let mut launchers = LAUNCHERS.iter().filter(|launcher| env::var_os(launcher.witness).is_some());
        let (launcher, rank) = launchers.find_map(|launcher| Some((launcher, number(launcher.rank)?)))?;
        let size = launcher.size.iter().find_map(|name| number(name));
        let mut identity = DefaultHasher::new();
        size.hash(&mut identity);
        match hydra_port().filter(|_| launcher.rank == "PMI_RANK") {
            Some(port) => port.hash(&mut identity),
            None => launcher.job.iter().for_each(|name| env::var_os(name).hash(&mut identity)),
        }
        (size != Some(1)).then_some(Self { rank, size, identity: identity.finish() as u32 })
    }
}

/// MPICH's `mpiexec` sets no variable that names the job, but gives its daemons on all nodes one port to report to.
fn hydra_port() -> Option<String> {
    let parent = |pid: &u32| Some(Status::of(*pid)?.number(Field::Parent) as u32).filter(|&parent| parent > 1);
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent).take(ANCESTORS).find_map(|pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = command.split('\0');
        words.next().filter(|program| program.contains("hydra"))?;
        let address = words.skip_while(|word| *word != "--control-port").nth(1)?;
        Some(address.rsplit(':').next()?.to_owned())
    })
}
