//! Which regions count as an epoch, as compute, as waiting for data, and so on.

use dft_model::{Error, Kind, Recording, Result, named_enum};
use glob::Pattern;
use serde::{Deserialize, Serialize};

named_enum! {
    pub enum Role {
        Epoch = "epoch",
        Step = "step",
        Compute = "compute",
        /// The body of a loop over batches. It stands in for compute where nothing else marks that.
        Body = "loop body",
        Wait = "wait",
        Checkpoint = "checkpoint",
        Comm = "comm",
        /// Loading one sample.
        Sample = "sample",
    }
}

/// Globs on a region's name, category or `category/name`. Those given for a role replace its defaults.
pub type RolePatterns = Vec<(Role, String)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roles {
    of_kind: Vec<Option<Role>>,
    barriers: Vec<bool>,
}

impl Roles {
    pub fn of(recording: &Recording, patterns: &RolePatterns) -> Result<Self> {
        let kinds = &recording.kinds;
        let is_set = |role: &Role| patterns.iter().any(|(set, _)| set == role);
        let mut of_kind: Vec<_> = kinds.iter().map(|kind| default_role(kind).filter(|role| !is_set(role))).collect();
        if !is_set(&Role::Wait) && !of_kind.contains(&Some(Role::Wait)) {
            let unassigned = of_kind.iter_mut().zip(kinds.iter()).filter(|(role, _)| role.is_none());
            unassigned.filter(|(_, kind)| is_free_text_io(kind)).for_each(|(role, _)| *role = Some(Role::Wait));
        }
        for (role, text) in patterns {
            let pattern =
                Pattern::new(text).unwrap_or_else(|_| Pattern::new(&Pattern::escape(text)).unwrap_or_default());
            let matches = |kind: &Kind| {
                let spellings = [&*kind.name, &*kind.cat, &format!("{}/{}", kind.cat, kind.name)];
                kind.io.is_none() && spellings.iter().any(|spelling| spelling == text || pattern.matches(spelling))
            };
            if !kinds.iter().any(matches) {
                return Err(Error::Missing(format!("no region matches '{text}', given for {}", role.name())));
            }
            of_kind
                .iter_mut()
                .zip(kinds.iter())
                .filter(|(_, kind)| matches(kind))
                .for_each(|(of, _)| *of = Some(*role));
        }
        Ok(Self { of_kind, barriers: kinds.iter().map(is_barrier).collect() })
    }

    #[inline]
    pub fn get(&self, kind: u32) -> Option<Role> {
        self.of_kind[kind as usize]
    }

    pub fn has(&self, role: Role) -> bool {
        self.of_kind.contains(&Some(role))
    }

    /// Whether events of this kind help to find epochs, steps or clock offsets.
    pub(crate) fn is_mark(&self, kind: u32) -> bool {
        self.is_barrier(kind) || self.get(kind).is_some_and(Role::gives_structure)
    }

    pub(crate) fn is_barrier(&self, kind: u32) -> bool {
        self.barriers[kind as usize]
    }

    /// The regions of a role as `category/name`, sorted, with numbered ones shown once.
    pub fn names(&self, recording: &Recording, role: Role) -> Vec<String> {
        let kinds = recording.kinds.iter().zip(&self.of_kind).filter(|(_, of)| **of == Some(role));
        let spelling = |kind: &Kind| match split_number(&kind.name) {
            (stem, Some(_)) => format!("{}/{stem}*", kind.cat),
            _ => format!("{}/{}", kind.cat, kind.name),
        };
        let mut names: Vec<String> = kinds.map(|(kind, _)| spelling(kind)).collect();
        names.sort();
        names.dedup();
        names
    }
}

impl Role {
    fn gives_structure(self) -> bool {
        !matches!(self, Self::Sample | Self::Comm)
    }
}

fn is_barrier(kind: &Kind) -> bool {
    matches!((&*kind.cat, &*kind.name), ("comm", "barrier") | ("MPI", "MPI_Barrier"))
}

/// Whether [`Roles::is_mark`] can hold for this kind without patterns, whatever other kinds the job has.
pub(crate) fn may_mark(kind: &Kind) -> bool {
    is_barrier(kind) || is_free_text_io(kind) || default_role(kind).is_some_and(Role::gives_structure)
}

/// Splits `epoch_3` or `ProfilerStep#3` into its stem and its number.
pub(super) fn split_number(name: &str) -> (&str, Option<i64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name[stem.len()..].parse() {
        Ok(number) => (stem.trim_end_matches([' ', '_', '-', '#', '.', ':']), Some(number)),
        Err(_) => (name, None),
    }
}

fn default_role(kind: &Kind) -> Option<Role> {
    if kind.io.is_some() || kind.is_lifecycle() {
        return None;
    }
    let (cat, name) = (kind.cat.to_lowercase(), kind.name.to_lowercase());
    let (stem, method) = (split_number(&name).0, name.rsplit('.').next().unwrap_or_default());
    Some(match (&*cat, stem, method) {
        (_, "epoch" | "epoch.block" | "epoch.yield" | "dliobenchmark._train", _) => Role::Epoch,
        (_, "profilerstep", _) | ("pipeline", "step", _) => Role::Step,
        (_, "epoch.iter", _) | (_, _, "__init__" | "init" | "finalize") | ("pipeline" | "generator", ..) => {
            return None;
        }
        ("compute", ..) | ("ai_framework", _, "compute") => Role::Compute,
        ("checkpoint", ..) | (_, _, "checkpoint" | "_checkpoint" | "save_checkpoint") => Role::Checkpoint,
        ("comm" | "mpi" | "nccl", ..) => Role::Comm,
        (cat, ..) if cat.starts_with("communication") => Role::Comm,
        ("data", "item", _) | (_, _, "__getitem__") => Role::Sample,
        ("reader" | "data", ..) => return None,
        (_, _, "iter") | ("dataloader", "fetch", _) => Role::Wait,
        (_, stem, "__next__") if stem.contains("dataloader") => Role::Wait,
        (_, _, "block" | "yield") => Role::Body,
        _ => return None,
    })
}

/// Programs that use no loop helper mark their waits for data by hand, in a category of this kind.
fn is_free_text_io(kind: &Kind) -> bool {
    ["io", "i/o"].iter().any(|cat| kind.cat.eq_ignore_ascii_case(cat))
}
