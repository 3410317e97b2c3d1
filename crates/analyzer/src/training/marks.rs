//! Collects the few events that give a job its structure: regions with a role, and events with a tag.

use dft_model::{NULL, Recording, known};
use rayon::prelude::*;

use super::{Role, Roles};
use crate::grouping::{Bucket, Item, map_groups};

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub start: i64,
    pub end: i64,
    pub kind: u32,
    pub role: Option<Role>,
    pub epoch: Option<i64>,
    pub step: Option<i64>,
}

impl Item for Mark {
    type Numbers = [i64; 6];

    #[inline]
    fn to_numbers(self) -> Self::Numbers {
        let role = self.role.map(|role| role as i64);
        let [role, epoch, step] = [role, self.epoch, self.step].map(|number| number.unwrap_or(NULL));
        [self.start, self.end.wrapping_sub(self.start), self.kind.into(), role, epoch, step]
    }

    #[inline]
    fn from_numbers([start, dur, kind, role, epoch, step]: Self::Numbers) -> Self {
        let role = known(role).map(|role| Role::ALL[role as usize]);
        Self { start, end: start.wrapping_add(dur), kind: kind as u32, role, epoch: known(epoch), step: known(step) }
    }
}

/// For each process, sorted by start, the enclosing first.
pub(crate) struct Marks(Vec<Vec<Mark>>);

impl Marks {
    pub fn gather(recording: &Recording, roles: &Roles) -> Self {
        let wanted: Vec<bool> = (0..recording.kinds.len() as u32).map(|kind| roles.is_mark(kind)).collect();
        let on_gpu: dft_model::Set<u32> = recording.gpu_streams.iter().map(|stream| stream.thread).collect();
        let buckets = recording.events.par_iter().map(|chunk| {
            dft_memory::scattered();
            let mut bucket = Bucket::default();
            let mut tagged = chunk.tags.iter().peekable();
            for (row, kind) in chunk.kind.iter().enumerate() {
                let tags = tagged.next_if(|tags| tags.row as usize == row);
                // A GPU's annotations only repeat those of the thread that drives it.
                if (wanted[kind as usize] || tags.is_some()) && !on_gpu.contains(&chunk.thread.at(row)) {
                    // Negative tags stand for "none yet".
                    let valid = |tag: Option<i64>| tag.filter(|&tag| tag >= 0);
                    let (epoch, step) = tags.map_or((None, None), |tags| (valid(tags.epoch), valid(tags.step)));
                    let mark = Mark {
                        start: chunk.start.at(row),
                        end: chunk.end(row),
                        kind,
                        role: roles.get(kind),
                        epoch,
                        step,
                    };
                    bucket.push(recording.process_of(chunk.thread.at(row)) as u32, mark);
                }
            }
            bucket.sealed(recording.processes.len())
        });
        Self(map_groups(buckets.collect(), recording.processes.len(), |_, mut marks| {
            marks.sort_by_key(|mark| (mark.start, std::cmp::Reverse(mark.end)));
            marks
        }))
    }

    pub fn of(&self, process: usize) -> &[Mark] {
        &self.0[process]
    }

    pub fn with_role(&self, process: usize, role: Role) -> impl Iterator<Item = &Mark> {
        self.0[process].iter().filter(move |mark| mark.role == Some(role))
    }
}
