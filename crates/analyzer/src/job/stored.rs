//! A job on its way into a store or to an executor, and back.

use dft_model::{Recording, Result};

use super::{Job, Options, RunChoice, Sieve, clocks, family};

/// A value that has been computed, or will be when it is needed.
pub(super) mod once {
    use std::sync::OnceLock;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer, T: Serialize>(value: &OnceLock<T>, serializer: S) -> Result<S::Ok, S::Error> {
        value.get().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        deserializer: D,
    ) -> Result<OnceLock<T>, D::Error> {
        Ok(Option::<T>::deserialize(deserializer)?.map_or_else(OnceLock::new, OnceLock::from))
    }
}

impl Job {
    pub(crate) fn is_whole(&self) -> bool {
        self.whole
    }

    /// Applies a reader's options to a job from a store. Its facts stay, unless the options would change them.
    pub(crate) fn with_options(mut self, options: &Options) -> Result<Self> {
        if options.roles.is_empty() && !matches!(options.run, RunChoice::Named(_)) {
            return self.apply(&options.filter).map(|()| self);
        }
        Self::new(self.into_recording(), options)
    }

    /// Takes out what [`Job::new`] worked out, so that it can do so anew with other inputs or options.
    pub(crate) fn into_recording(self) -> Recording {
        let Self { mut recording, selected, timed, clock_offsets, span, whole, .. } = self;
        recording.problems.retain(|problem| problem.kind != clocks::PROBLEM);
        for (thread, offset) in recording.threads.iter().zip(clock_offsets).filter(|_| !whole) {
            let process = &mut recording.processes[thread.process as usize];
            for (time, (from, to)) in
                [&mut process.start_ns, &mut process.end_ns].into_iter().flatten().zip(span.iter().cycle())
            {
                *time = (*time).clamp(from + offset, to + offset);
            }
        }
        for ((process, selected), timed) in recording.processes.iter_mut().zip(selected).zip(timed) {
            process.left_out = !selected;
            if !timed {
                (process.start_ns, process.end_ns) = (None, None);
            }
            // What is left after a filter would be numbered differently.
            process.rank.take_if(|(_, source)| whole && family::INFERRED.contains(&&**source));
        }
        recording
    }

    /// Which of the inputs' events the job has.
    pub(crate) fn sieve(&self) -> Sieve {
        self.sieve.clone().unwrap_or_else(|| Sieve::of_threads(self.per_thread(|thread| self.is_selected(thread))))
    }

    /// Only what it takes to make rows of `events` of chunks that are read elsewhere.
    pub(crate) fn without_records(&self, with_files: bool, with_steps: bool) -> Self {
        let recording = Recording {
            kinds: self.kinds.clone(),
            files: if with_files { self.files.clone() } else { Default::default() },
            processes: self.processes.clone(),
            threads: self.threads.clone(),
            ..Recording::default()
        };
        Self {
            recording,
            selected: self.selected.clone(),
            timed: self.timed.clone(),
            parents: self.parents.clone(),
            clock_offsets: self.clock_offsets.clone(),
            roles: self.roles.clone(),
            epochs: self.epochs.clone(),
            steps: if with_steps { self.steps().clone().into() } else { Default::default() },
            sieve: None,
            notes: Vec::new(),
            ..*self
        }
    }
}
