//! Time by region: flat, by process, or as a tree of call paths.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dft_model::{Interner, Kind, Layer, Map, Result, Text, named_enum, table};

use super::{Call, Stacks};
use crate::{Answer, Job, units};

named_enum! {
    pub enum ProfileView {
        Flat = "name",
        Process = "process",
        Tree = "tree",
        Gpu = "gpu",
    }
}

table! {
    /// All calls of one name, the most self time first. `profile('process')`, `profile('tree')` and `profile('gpu')`
    /// give `process_profile`, `call_tree` and `gpu_time`.
    pub struct ProfileRow in "profile" {
        /// The region or call.
        name: Text,
        /// Its category; several are joined by `+`.
        cat: Text,
        /// The number of calls.
        calls: Option<i64>,
        /// Their time with that of the calls within them. A recursive call counts at each level.
        inclusive_ns: Option<i64>,
        /// Their time without that of the calls within them.
        self_ns: Option<i64>,
        /// Their part of all self time.
        self_share: Option<f64>,
        /// The longest call.
        max_ns: Option<i64>,
        /// How many processes made such calls.
        processes: Option<i64>,
        /// The largest self time of one of those processes over their mean: 1 is even.
        imbalance: Option<f64>,
        /// The rank of the process with the most self time, where there are several.
        slowest_rank: Option<i64>,
    }
}

table! {
    /// One process's calls of one name.
    pub struct ProcessProfileRow in "process_profile" {
        /// The process; null for what the input gives only as a sum over all ranks.
        process: Option<i64>,
        /// Its rank.
        rank: Option<i64>,
        /// The region or call.
        name: Text,
        /// Its category; several are joined by `+`.
        cat: Text,
        /// The number of calls.
        calls: Option<i64>,
        /// Their time with that of the calls within them.
        inclusive_ns: Option<i64>,
        /// Their time without that of the calls within them.
        self_ns: Option<i64>,
        /// The longest call.
        max_ns: Option<i64>,
    }
}

table! {
    /// One path of calls, over all processes. A row follows its parent, and the longer sibling comes first.
    pub struct TreeRow in "call_tree" {
        /// The row's number.
        node: i64,
        /// The calling row's number.
        parent: Option<i64>,
        /// 0 for an outermost call.
        depth: i64,
        /// The region or call.
        name: Text,
        /// Its category; several are joined by `+`.
        cat: Text,
        /// The number of calls.
        calls: Option<i64>,
        /// Their time with that of the calls within them.
        inclusive_ns: Option<i64>,
        /// Their time without that of the calls within them.
        self_ns: Option<i64>,
        /// The largest self time of a process with such calls over their mean: 1 is even.
        imbalance: Option<f64>,
    }
}

pub fn profile(job: &Job, view: ProfileView) -> Result<Answer> {
    let rows: fn(&Profile) -> Answer = match view {
        ProfileView::Flat => |profile| Answer::of(&profile.flat()),
        ProfileView::Process => |profile| Answer::of(&profile.by_process()),
        ProfileView::Tree => |profile| Answer::of(&profile.tree()),
        ProfileView::Gpu => return super::gpu_time(job).map(|rows| Answer::of(&rows)),
    };
    let profile = Profile::of(job, view == ProfileView::Tree);
    Ok(rows(&profile).with_notes(profile.notes()))
}

/// A figure is unknown once any part of it is.
#[derive(Clone, Copy)]
struct Sums {
    calls: Option<i64>,
    inclusive_ns: Option<i64>,
    self_ns: Option<i64>,
    max_ns: Option<i64>,
}

impl Sums {
    const ZERO: Self = Self { calls: Some(0), inclusive_ns: Some(0), self_ns: Some(0), max_ns: Some(0) };

    /// Calls that the input gives only as a total. Those that go straight to the system have no calls within them.
    fn of_total(calls: Option<i64>, dur_ns: Option<i64>, layer: Option<Layer>) -> Self {
        Self {
            calls,
            inclusive_ns: dur_ns,
            self_ns: dur_ns.filter(|_| layer.is_some_and(Layer::counts_for_job)),
            max_ns: None,
        }
    }

    fn plus(self, other: Self) -> Self {
        let add = |a: Option<i64>, b: Option<i64>| a?.checked_add(b?);
        Self {
            calls: add(self.calls, other.calls),
            inclusive_ns: add(self.inclusive_ns, other.inclusive_ns),
            self_ns: add(self.self_ns, other.self_ns),
            max_ns: self.max_ns.zip(other.max_ns).map(|(a, b)| a.max(b)),
        }
    }
}

/// A name, or in a tree a name under one parent.
struct Node {
    parent: Option<u32>,
    label: u32,
    /// By process, in order.
    shares: Vec<(u32, Sums)>,
}

/// What a profile tells apart. Regions of one name go together, but not the I/O calls of different layers.
type Label = (Text, Option<Layer>);

pub struct Profile<'a> {
    job: &'a Job,
    labels: Interner<Label>,
    cats: Map<u32, BTreeSet<Text>>,
    nodes: Vec<Node>,
    node_ids: Map<(Option<u32>, u32), u32>,
}

/// One thread's calls of one kind under one parent, which is an index into the same list.
struct Tally {
    parent: Option<u32>,
    kind: u32,
    figures: [i64; 4],
}

fn tally(calls: &[Call], as_tree: bool) -> Vec<Tally> {
    let (mut tallies, mut ids) = (Vec::new(), Map::<(u32, u32), u32>::default());
    let mut id_of_call = Vec::with_capacity(if as_tree { calls.len() } else { 0 });
    for call in calls {
        let parent = call.parent().filter(|_| as_tree).map(|parent| id_of_call[parent]);
        let id = *ids.entry((parent.unwrap_or(u32::MAX), call.kind)).or_insert_with(|| {
            tallies.push(Tally { parent, kind: call.kind, figures: [0; 4] });
            tallies.len() as u32 - 1
        });
        let [count, inclusive, own, longest] = &mut tallies[id as usize].figures;
        (*count, *longest) = (*count + 1, call.dur.max(*longest));
        (*inclusive, *own) = (inclusive.saturating_add(call.dur), own.saturating_add(call.self_ns));
        if as_tree {
            id_of_call.push(id);
        }
    }
    tallies
}

impl<'a> Profile<'a> {
    /// [`tree`](Self::tree) needs a profile made `as_tree`, and the other views one that is not.
    pub fn of(job: &'a Job, as_tree: bool) -> Self {
        let (labels, cats, nodes, node_ids) = Default::default();
        let mut profile = Self { job, labels, cats, nodes, node_ids };
        let mut label_of_kind = vec![None; job.kinds.len()];
        let mut label_of = |profile: &mut Self, kind: u32| {
            *label_of_kind[kind as usize].get_or_insert_with(|| profile.label(&job.kinds[kind as usize]))
        };
        // The counters cover all calls, and the traced ones perhaps only some.
        let has_events = job.processes.iter().any(|process| !process.counted);
        let stacks = has_events.then(|| Stacks::new(job));
        let threads = stacks.iter().flat_map(|stacks| stacks.map(|thread, calls| (thread, tally(calls, as_tree))));
        for (thread, tallies) in threads.filter(|&(thread, _)| !job.process(thread).counted) {
            let mut ids: Vec<Option<u32>> = Vec::with_capacity(tallies.len());
            for Tally { parent, kind, figures } in tallies {
                let parent = parent.and_then(|parent| ids[parent as usize]);
                let [calls, inclusive_ns, self_ns, max_ns] = figures.map(Some);
                ids.push(if job.kinds[kind as usize].is_lifecycle() {
                    parent
                } else {
                    let label = label_of(&mut profile, kind);
                    Some(profile.add(parent, label, thread, Sums { calls, inclusive_ns, self_ns, max_ns }))
                });
            }
        }
        for total in &job.aggregates {
            let (label, layer) = (label_of(&mut profile, total.kind), job.kinds[total.kind as usize].layer());
            profile.add(None, label, total.thread, Sums::of_total(Some(total.calls), total.dur_ns, layer));
        }
        profile.add_counters();
        profile.join_shares();
        profile
    }

    /// Makes a profile that is not a tree of one that is, without another pass over the calls.
    pub fn flatten(&mut self) {
        self.nodes.sort_by_key(|node| node.label);
        self.nodes.dedup_by(|next, kept| {
            if next.label == kept.label {
                kept.shares.append(&mut next.shares);
            }
            next.label == kept.label
        });
        self.nodes.iter_mut().for_each(|node| node.parent = None);
        self.join_shares();
    }

    fn join_shares(&mut self) {
        for node in &mut self.nodes {
            node.shares.sort_by_key(|&(process, _)| process);
            let joined = |same: &[(u32, Sums)]| (same[0].0, total(same));
            node.shares = node.shares.chunk_by(|a, b| a.0 == b.0).map(joined).collect();
        }
    }

    fn label(&mut self, kind: &Kind) -> u32 {
        let label = self.labels.intern(&(kind.name.clone(), kind.layer()));
        self.cats.entry(label).or_default().insert(kind.cat.clone());
        label
    }

    fn add(&mut self, parent: Option<u32>, label: u32, thread: u32, sums: Sums) -> u32 {
        let id = *self.node_ids.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node { parent, label, shares: Vec::new() });
            self.nodes.len() as u32 - 1
        });
        let (shares, process) = (&mut self.nodes[id as usize].shares, self.job.process_of(thread) as u32);
        match shares.last_mut().filter(|share| share.0 == process) {
            Some((_, share)) => *share = share.plus(sums),
            None => shares.push((process, sums)),
        }
        id
    }

    fn add_counters(&mut self) {
        let mut labels = Map::<_, u32>::default();
        for totals in &self.job.counters {
            let metadata_calls = [totals.opens, totals.others].into_iter().flatten().reduce(i64::saturating_add);
            let parts = [
                ("read", totals.reads, totals.read_ns),
                ("write", totals.writes, totals.write_ns),
                ("metadata", metadata_calls, totals.meta_ns),
            ];
            for (name, calls, dur_ns) in parts.into_iter().filter(|part| part.1 > Some(0) || part.2 > Some(0)) {
                let label = *labels.entry((name, totals.layer)).or_insert_with(|| {
                    let (cat, io) =
                        (totals.layer.name().to_uppercase().into(), Some((totals.layer, dft_model::Op::Meta)));
                    self.label(&Kind { name: name.into(), cat, io })
                });
                self.add(None, label, totals.thread, Sums::of_total(calls, dur_ns, Some(totals.layer)));
            }
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let summed = "some calls are known only as totals: these have no place in a call stack, \
                      and their time stays in the self time of any region around them";
        let notes = [(!self.job.aggregates.is_empty(), summed), (self.nodes.is_empty(), "the trace has no calls")];
        notes.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.into()).collect()
    }

    fn name_and_cat(&self, node: &Node) -> (Text, Text) {
        let cats: Vec<&str> = self.cats[&node.label].iter().map(|cat| &**cat).collect();
        (self.labels[node.label as usize].0.clone(), cats.join("+").into())
    }

    /// The number of processes, the imbalance, and the slowest one's rank. A sum over all ranks hides them.
    fn spread(&self, node: &Node) -> (Option<i64>, Option<f64>, Option<i64>) {
        let process = |share: &(u32, Sums)| &self.job.processes[share.0 as usize];
        if node.shares.iter().any(|share| process(share).shared) {
            return (None, None, None);
        }
        let count = node.shares.len() as i64;
        let slowest = node.shares.iter().rev().max_by_key(|share| share.1.self_ns).expect("a node has a share");
        let imbalance = units::ratio(slowest.1.self_ns, total(&node.shares).self_ns).map(|part| part * count as f64);
        let rank = process(slowest).rank.as_ref().filter(|_| count > 1 && imbalance.is_some());
        (Some(count), imbalance, rank.map(|&(rank, _)| rank))
    }

    pub fn flat(&self) -> Vec<ProfileRow> {
        let all = self.nodes.iter().filter_map(|node| total(&node.shares).self_ns).reduce(i64::saturating_add);
        let row = |node: &Node| {
            let (Sums { calls, inclusive_ns, self_ns, max_ns }, (name, cat)) =
                (total(&node.shares), self.name_and_cat(node));
            let (self_share, (processes, imbalance, slowest_rank)) = (units::ratio(self_ns, all), self.spread(node));
            ProfileRow {
                name,
                cat,
                calls,
                inclusive_ns,
                self_ns,
                self_share,
                max_ns,
                processes,
                imbalance,
                slowest_rank,
            }
        };
        let mut rows: Vec<_> = self.nodes.iter().map(row).collect();
        rows.sort_by_cached_key(|row| {
            (Reverse((row.self_ns.or(row.inclusive_ns), row.inclusive_ns)), row.name.clone())
        });
        rows
    }

    pub fn by_process(&self) -> Vec<ProcessProfileRow> {
        let mut rows = Vec::new();
        for node in &self.nodes {
            let (name, cat) = self.name_and_cat(node);
            rows.extend(node.shares.iter().map(|&(index, Sums { calls, inclusive_ns, self_ns, max_ns })| {
                let owner = &self.job.processes[index as usize];
                let (process, rank) =
                    ((!owner.shared).then_some(index.into()), owner.rank.as_ref().map(|&(rank, _)| rank));
                ProcessProfileRow {
                    process,
                    rank,
                    name: name.clone(),
                    cat: cat.clone(),
                    calls,
                    inclusive_ns,
                    self_ns,
                    max_ns,
                }
            }));
        }
        rows.sort_by_key(|row| (row.process, Reverse(row.self_ns.or(row.inclusive_ns))));
        rows
    }

    pub fn tree(&self) -> Vec<TreeRow> {
        let mut order: Vec<u32> = (0..self.nodes.len() as u32).collect();
        order.sort_by_cached_key(|&id| (total(&self.nodes[id as usize].shares).inclusive_ns, Reverse(id)));
        let mut children = Map::<Option<u32>, Vec<u32>>::default();
        order.into_iter().for_each(|id| children.entry(self.nodes[id as usize].parent).or_default().push(id));
        let mut rows: Vec<TreeRow> = Vec::with_capacity(self.nodes.len());
        let mut pending: Vec<_> = children.remove(&None).into_iter().flatten().map(|id| (id, None, 0)).collect();
        while let Some((id, parent, depth)) = pending.pop() {
            let (source, node) = (&self.nodes[id as usize], rows.len() as i64);
            let (Sums { calls, inclusive_ns, self_ns, .. }, (name, cat)) =
                (total(&source.shares), self.name_and_cat(source));
            rows.push(TreeRow {
                node,
                parent,
                depth,
                name,
                cat,
                calls,
                inclusive_ns,
                self_ns,
                imbalance: self.spread(source).1,
            });
            pending
                .extend(children.remove(&Some(id)).into_iter().flatten().map(|child| (child, Some(node), depth + 1)));
        }
        rows
    }
}

fn total(shares: &[(u32, Sums)]) -> Sums {
    shares.iter().fold(Sums::ZERO, |sum, share| sum.plus(share.1))
}
