//! Keeps a job from being counted twice when its store is read beside a copy, a merge or another store of it.

use dft_model::{Error, Map, Problem, Recording, Request, Result, Severity, Text};

use super::Store;
use crate::intervals::Interval;
use crate::job::lifetimes;

/// When the processes of each host and pid ran.
type Lives = Map<(Option<Text>, Option<i64>), Vec<Interval>>;

fn lives(recording: &Recording) -> Lives {
    let mut lives = Lives::default();
    for (process, life) in recording.processes.iter().zip(lifetimes(recording)).filter(|(it, _)| !it.left_out) {
        lives.entry((process.host.clone(), process.pid)).or_default().extend(life);
    }
    lives.values_mut().for_each(|lives| lives.sort_unstable());
    lives
}

/// Whether any of these processes is among the others, and whether each lies wholly within one of them.
fn among(own: &Lives, others: &Lives) -> (bool, bool) {
    let (mut any, mut all) = (false, true);
    for (key, lives) in own {
        let others = others.get(key).map_or(&[][..], Vec::as_slice);
        for life in lives {
            // Without a host and a pid, two runs whose clocks both start at zero overlap by chance.
            let (same, within) = match key {
                (Some(_), Some(_)) => (
                    others.iter().any(|other| other.0 <= life.1 && life.0 <= other.1),
                    others.iter().any(|other| other.0 <= life.0 && life.1 <= other.1),
                ),
                _ => [others.binary_search(life).is_ok(); 2].into(),
            };
            (any, all) = (any || same, all && within);
        }
    }
    (any, any && all)
}

/// Adds a store to what was read before it. `is_related` if some of that is known to be among the store's sources.
pub(crate) fn add_once(mut others: Recording, store: &Store, is_related: bool, request: &Request) -> Result<Recording> {
    let mut stored = store.job(request, None)?.into_recording();
    let (own, theirs) = (lives(&stored), lives(&others));
    let ((overlaps, is_repeat), (_, holds_others)) = (among(&own, &theirs), among(&theirs, &own));
    let note = |detail: &str| Problem::new(&store.folder, "duplicate_input", Severity::Note, 1, detail.into());
    // A filter can leave out calls and no process, so the side that is kept must not have fewer.
    let counts = [&stored, &others].map(Recording::event_count);
    if holds_others && store.manifest.whole && counts[0] >= counts[1] {
        stored.problems.push(note("other inputs were skipped, as this store holds their processes"));
        Ok(stored)
    } else if is_repeat && counts[0] <= counts[1] {
        others.problems.push(note("skipped, as other inputs hold this store's processes"));
        Ok(others)
    } else if overlaps || is_related {
        let cause = "this store and the other inputs hold some of the same processes; name only the one to be read";
        Err(Error::input(&store.folder, cause))
    } else {
        others.absorb(stored);
        Ok(others)
    }
}
