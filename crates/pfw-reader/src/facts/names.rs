//! Resolves file and string hashes: by the latest earlier definition in the same file, or else by the last in
//! the first file that has one.

use dft_model::{Map, NO_FILE, Severity, Strings};
use rayon::prelude::*;

use super::Problems;
use crate::decode::{Names, Notes};
use crate::fields::Key;
use crate::scan::{Decoded, Split};

pub(super) struct Resolved {
    /// For each split, the global id of each local name.
    pub ids: Vec<Vec<u32>>,
    /// The split and local name of each hash that other files define in different ways.
    ambiguous: Vec<(usize, u32)>,
}

/// Gives names their global ids, in order of first appearance, one split after another.
#[derive(Default)]
pub(crate) struct Numbering {
    files: Strings,
    ids: Vec<Vec<u32>>,
}

impl Numbering {
    pub fn next_split(&self) -> usize {
        self.ids.len()
    }

    /// Numbers the next split's names and frees their text, as splits repeat one another's.
    pub fn take(&mut self, names: &mut Names) {
        self.add(names, self.files.find_all(&names.text));
        // Messages spell the hashes that nothing defines.
        let is_foreign = |local| names.foreign.binary_search_by_key(&local, |&(name, _)| name).is_ok();
        let kept = names.text.iter().zip(0..names.foreign.last().map_or(0, |&(last, _)| last + 1));
        names.text = kept.map(|(text, local)| if is_foreign(local) { text } else { "" }).collect();
    }

    fn add(&mut self, names: &Names, found: Vec<Option<u32>>) {
        let mut foreign = names.foreign.iter().peekable();
        let id = |(local, found): (usize, Option<u32>)| match foreign.next_if(|&&(name, _)| name as usize == local) {
            Some(_) => NO_FILE,
            None => found.unwrap_or_else(|| self.files.intern(names.text.get(local))),
        };
        self.ids.push(found.iter().copied().enumerate().map(id).collect());
    }
}

pub(super) fn resolve(splits: &[Split], notes: &[&Notes], mut numbering: Numbering, files: &mut Strings) -> Resolved {
    // Most names recur from earlier splits, and those are found in parallel.
    for wave in notes[numbering.next_split()..].chunks(4 * rayon::current_num_threads()) {
        let found: Vec<_> = wave.par_iter().map(|notes| numbering.files.find_all(&notes.names.text)).collect();
        wave.iter().zip(found).for_each(|(notes, found)| numbering.add(&notes.names, found));
    }
    let mut ids;
    Numbering { files: *files, ids } = numbering;

    // For each hash that some split lacks: the splits that define it, in order, and as what.
    let wanted = notes.iter().flat_map(|notes| &notes.names.foreign);
    let mut definitions: Map<Key, Vec<(usize, u32)>> = wanted.map(|&(_, key)| (key, Vec::new())).collect();
    let offers = notes
        .par_iter()
        .inspect(|_| dft_memory::scattered())
        .map(|notes| notes.names.defined.iter().filter(|(key, _)| definitions.contains_key(key)).collect());
    for (split, offers) in offers.collect::<Vec<Vec<_>>>().into_iter().enumerate() {
        for &(key, name) in offers {
            definitions.entry(key).or_default().push((split, ids[split][name as usize]));
        }
    }

    let resolve_split = |(index, ids): (usize, &mut Vec<u32>)| {
        let mut ambiguous = Vec::new();
        for (name, key) in &notes[index].names.foreign {
            let all = &definitions[key];
            let earlier = all[..all.partition_point(|&(split, _)| split < index)].last();
            let in_same_file = earlier.filter(|&&(split, _)| splits[split].input == splits[index].input);
            let of_first_file =
                || all.iter().take_while(|&&(split, _)| splits[split].input == splits[all[0].0].input).last();
            let Some(&(_, id)) = in_same_file.or_else(of_first_file) else { continue };
            ids[*name as usize] = id;
            if in_same_file.is_none() && all.iter().any(|&(_, other)| other != id) {
                ambiguous.push((index, *name));
            }
        }
        ambiguous
    };
    let ambiguous = ids.par_iter_mut().enumerate().flat_map_iter(resolve_split).collect();
    Resolved { ids, ambiguous }
}

impl Resolved {
    pub fn report(&self, decoded: &[Decoded], problems: &mut Problems) {
        for (split, (Decoded { notes, .. }, ids)) in decoded.iter().zip(&self.ids).enumerate() {
            // Arguments such as `cwd` stay as written when nothing defines them, so nothing is unknown there.
            let mut arguments: Vec<u32> = notes.references.iter().map(|&(.., name)| name).collect();
            arguments.sort_unstable();
            let lost = |name: &u32| ids[*name as usize] == NO_FILE && arguments.binary_search(name).is_err();
            for name in notes.names.foreign.iter().map(|&(name, _)| name).filter(lost) {
                let hash = notes.names.text.get(name as usize);
                problems.add(problems.input_of(split), "unresolved_hash", Severity::Warning, 1, || {
                    format!(
                        "no input defines file hash {hash}, so its file is unknown; the parent's trace may be missing"
                    )
                });
            }
        }
        for &(split, name) in &self.ambiguous {
            let hash = decoded[split].notes.names.text.get(name as usize);
            problems.add(problems.input_of(split), "ambiguous_hash", Severity::Warning, 1, || {
                format!("other inputs define hash {hash} as different names; the first input's was taken")
            });
        }
    }
}
