//! Pipit's own table: a row for each entry, exit and instant, in order of time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Float64Array, Int64Array, ListArray, StringViewArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, SchemaRef};
use dft_model::table::{ArrayRef, RecordBatch};
use dft_model::{CHUNK_ROWS, InstantRole, Interner, Map, NULL, Result, Text, named_enum};
use dft_sql::{Batches, Pieces};
use rayon::prelude::*;

use super::counters::{Counter, Metric};
use super::{Column, Lanes, TIMESTAMP, batch};
use crate::Job;
use crate::calls::{Call, Profile, Stacks, TreeRow};
use crate::tables::events::{integers, look_up};

named_enum! {
    /// Which of Pipit's derived columns the table has. Each adds to those before it.
    pub enum Detail {
        Plain = "plain",
        /// `_matching_event` and `_matching_timestamp`.
        Matched = "matched",
        /// `METRIC.inc`.
        Inclusive = "inclusive",
        /// `_depth`, `_parent` and `_children`, but no metrics.
        Nested = "nested",
        /// All of the above, and `METRIC.exc`.
        Exclusive = "exclusive",
        /// `Graph_Node`, the row of `call_tree`, but no metrics.
        Tree = "tree",
    }
}

const TYPES: [&str; 3] = ["Enter", "Leave", "Instant"];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Enter,
    Leave,
    Instant,
}

#[derive(Clone, Copy)]
struct Edge {
    timestamp: i64,
    /// An index into its lane's calls, or into the job's instants.
    item: u32,
    /// The index of its [`Lane`] and its [`Role`], in four bytes, as sorting moves each edge several times.
    tag: u32,
}

impl Edge {
    fn new(timestamp: i64, lane: usize, role: Role, item: usize) -> Self {
        Self { timestamp, item: item as u32, tag: (lane as u32) << 2 | role as u32 }
    }

    fn lane(self) -> usize {
        (self.tag >> 2) as usize
    }

    fn role(self) -> Role {
        [Role::Enter, Role::Leave, Role::Instant, Role::Instant][self.tag as usize & 3]
    }
}

/// One thread. Each list but `calls` is empty unless a column needs it, and otherwise has an entry for each call.
#[derive(Default)]
struct Lane {
    calls: Vec<Call>,
    /// The rows of the entry and the exit.
    rows: Vec<[u32; 2]>,
    depths: Vec<u32>,
    /// The first child and the next sibling; 0 for none, as the first call is nobody's child.
    links: Vec<[u32; 2]>,
    nodes: Vec<i64>,
    /// One list for each of [`Edges::metrics`] that is a counter.
    rises: Vec<Vec<Option<f64>>>,
}

struct Edges {
    job: Arc<Job>,
    detail: Detail,
    numbers: Lanes,
    lanes: Vec<Lane>,
    edges: Vec<Edge>,
    counters: Vec<Counter>,
    /// Each one's name, whether it is a counter, and whether it is exclusive.
    metrics: Vec<(String, bool, bool)>,
    /// The name of each kind, and then the names of instants, which `instant_names` indexes.
    names: StringViewArray,
    instant_names: Vec<u32>,
}

/// `columns` are the metrics to derive; None stands for time and every counter. The job must have all its columns.
pub fn enter_leave(job: Arc<Job>, detail: Detail, columns: Option<&[String]>) -> Result<(SchemaRef, Pieces)> {
    let counters = Counter::all(&job);
    let every = || ["time".into()].into_iter().chain(counters.iter().map(|counter| counter.name.to_string())).collect();
    let columns: Vec<String> = columns.map_or_else(every, <[_]>::to_vec);
    let sides: &[bool] = match detail {
        Detail::Inclusive => &[false],
        Detail::Exclusive => &[false, true],
        _ => &[],
    };
    let metrics = sides.iter().flat_map(|&side| columns.iter().map(move |column| (column, side)));
    let metrics =
        metrics.map(|(column, side)| Metric::of_column(column, side, &counters)).collect::<Result<Vec<_>>>()?;

    let numbers = Lanes::of(&job);
    let (mut lanes, mut edges) = lanes_and_edges(&job, &numbers, detail, &metrics);
    // Stable, so that the edges of one thread and one moment keep their order.
    edges.par_sort_by_key(|edge| edge.timestamp);
    if detail >= Detail::Matched {
        lanes.iter_mut().for_each(|lane| lane.rows = vec![[0; 2]; lane.calls.len()]);
        for (edge, row) in edges.iter().zip(0..).filter(|(edge, _)| edge.role() != Role::Instant) {
            lanes[edge.lane()].rows[edge.item as usize][edge.role() as usize] = row;
        }
    }
    let mut others = Interner::default();
    let instant_names =
        job.instants.iter().map(|instant| job.kinds.len() as u32 + others.intern(&instant.name)).collect();
    let names = StringViewArray::from_iter_values(job.kinds.iter().map(|kind| &kind.name).chain(others.iter()));
    let metrics = metrics.iter().map(|metric| (metric.name(), metric.counter.is_some(), metric.exclusive)).collect();
    let table = Edges { job, detail, numbers, lanes, edges, counters, metrics, names, instant_names };

    let (schema, length) = (table.batch(0..0).schema(), table.edges.len());
    let open = move |index: usize| {
        let rows = index * CHUNK_ROWS..length.min((index + 1) * CHUNK_ROWS);
        Ok(Box::new(std::iter::once(Ok(table.batch(rows)))) as Batches)
    };
    Ok((schema, Pieces { count: length.div_ceil(CHUNK_ROWS), open: Arc::new(open) }))
}

/// A lane for each thread, and the edges of one after those of the other.
fn lanes_and_edges(job: &Job, numbers: &Lanes, detail: Detail, metrics: &[Metric]) -> (Vec<Lane>, Vec<Edge>) {
    let mut instants = vec![Vec::new(); job.threads.len()];
    job.instants.iter().enumerate().for_each(|(index, instant)| instants[instant.thread as usize].push(index));
    let tree = if detail == Detail::Tree { Profile::of(job, true).tree() } else { Vec::new() };
    let mut nodes = Map::<_, Vec<&TreeRow>>::default();
    tree.iter().for_each(|row| nodes.entry((row.parent, &row.name)).or_default().push(row));
    let stacks = Stacks::new(job);
    let lane = |(index, instants): (usize, Vec<usize>)| {
        let (thread, mut lane) = (index as u32, Lane::default());
        stacks.fill(thread, &mut lane.calls);
        if detail >= Detail::Nested {
            lane.link();
        }
        if detail == Detail::Tree {
            lane.nodes = find_nodes(job, &lane.calls, &nodes);
        }
        let counted = metrics.iter().filter(|metric| metric.counter.is_some());
        lane.rises = counted.map(|metric| metric.values(thread, &lane.calls)).collect();
        let moment = |item: usize| (numbers.timestamp(thread, job.instants[item].time_ns), item);
        let edges = in_order(index, &lane.calls, instants.into_iter().map(moment).collect(), numbers);
        (lane, edges)
    };
    let (lanes, edges): (Vec<Lane>, Vec<Vec<Edge>>) = instants.into_par_iter().enumerate().map(lane).unzip();
    (lanes, edges.concat())
}

/// One thread's edges. An instant comes after the entries of its moment and before the exits.
fn in_order(lane: usize, calls: &[Call], mut instants: Vec<(i64, usize)>, numbers: &Lanes) -> Vec<Edge> {
    instants.sort_unstable();
    let mut edges = Vec::with_capacity(2 * calls.len() + instants.len());
    let mut instants = instants.into_iter().map(|(time, item)| Edge::new(time, lane, Role::Instant, item)).peekable();
    let mut push = |role, index: usize| {
        let time =
            numbers.timestamp(lane as u32, if role == Role::Enter { calls[index].start } else { calls[index].end() });
        while let Some(instant) = instants.next_if(|next| next.timestamp < time + i64::from(role == Role::Leave)) {
            edges.push(instant);
        }
        edges.push(Edge::new(time, lane, role, index));
    };
    let mut open = None;
    for next in (0..calls.len()).map(Some).chain([None]) {
        while let Some(ended) = open.filter(|_| open != next.and_then(|next| calls[next].parent())) {
            push(Role::Leave, ended);
            open = calls[ended].parent();
        }
        next.into_iter().for_each(|next| push(Role::Enter, next));
        open = next;
    }
    edges.extend(instants);
    edges
}

fn find_nodes(job: &Job, calls: &[Call], tree: &Map<(Option<i64>, &Text), Vec<&TreeRow>>) -> Vec<i64> {
    let (mut nodes, mut known) = (Vec::with_capacity(calls.len()), Map::default());
    for call in calls {
        let parent = call.parent().map(|parent| nodes[parent]).filter(|&node| node != NULL);
        nodes.push(*known.entry((parent, call.kind)).or_insert_with(|| {
            let kind = &job.kinds[call.kind as usize];
            // The tree keeps the I/O calls of different layers apart.
            let mut namesakes = tree.get(&(parent, &kind.name)).into_iter().flatten();
            let is_own = |row: &&&TreeRow| row.cat == kind.cat || row.cat.split('+').any(|cat| cat == &*kind.cat);
            namesakes.find(is_own).map_or(NULL, |row| row.node)
        }));
    }
    nodes
}

impl Lane {
    fn link(&mut self) {
        self.links = vec![[0; 2]; self.calls.len()];
        for (index, parent) in
            self.calls.iter().enumerate().rev().filter_map(|(index, call)| Some((index, call.parent()?)))
        {
            self.links[index][1] = std::mem::replace(&mut self.links[parent][0], index as u32);
        }
        for call in &self.calls {
            self.depths.push(call.parent().map_or(0, |parent| self.depths[parent] + 1));
        }
    }

    fn children(&self, call: usize) -> impl Iterator<Item = usize> {
        let follow = |link: u32| (link != 0).then_some(link as usize);
        std::iter::successors(follow(self.links[call][0]), move |&child| follow(self.links[child][1]))
    }
}

impl Edges {
    fn batch(&self, rows: Range<usize>) -> RecordBatch {
        let edges = &self.edges[rows];
        let each = |value: &dyn Fn(&Edge) -> i64| integers(edges.iter().map(value).collect::<Vec<_>>());
        let (types, names): (Vec<u32>, Vec<u32>) = edges.iter().map(|&edge| self.type_and_name(edge)).unzip();
        let mut columns: Vec<Column> = vec![
            (TIMESTAMP.into(), Arc::new(Int64Array::from_iter_values(edges.iter().map(|edge| edge.timestamp)))),
            ("Event Type".into(), look_up(&StringViewArray::from_iter_values(TYPES), types)),
            ("Name".into(), look_up(&self.names, names)),
            ("Process".into(), each(&|edge| self.numbers.process[edge.lane()].unwrap_or(NULL))),
            ("Thread".into(), each(&|edge| self.numbers.thread[edge.lane()])),
            (
                "Attributes".into(),
                Arc::new(edges.iter().map(|&edge| self.attributes(edge)).collect::<StringViewArray>()),
            ),
        ];
        for counter in &self.counters {
            let reading = |edge: &Edge| {
                let thread = edge.lane() as u32;
                counter.at(thread, edge.timestamp - self.numbers.timestamp(thread, 0))
            };
            columns.push((counter.name.to_string(), Arc::new(edges.iter().map(reading).collect::<Float64Array>())));
        }
        self.add_derived(edges, &mut columns);
        batch(columns)
    }

    fn add_derived(&self, edges: &[Edge], columns: &mut Vec<Column>) {
        if self.detail >= Detail::Matched {
            let other_row = |edge: &Edge| {
                let rows = (edge.role() != Role::Instant).then(|| self.lanes[edge.lane()].rows[edge.item as usize]);
                rows.map_or(NULL, |rows| rows[1 - edge.role() as usize].into())
            };
            let rows: Vec<i64> = edges.iter().map(other_row).collect();
            let time = |&row: &i64| self.edges.get(row as usize).map_or(NULL, |edge| edge.timestamp);
            columns.push(("_matching_event".into(), integers(&rows[..])));
            columns.push(("_matching_timestamp".into(), integers(rows.iter().map(time).collect::<Vec<_>>())));
        }
        if self.detail >= Detail::Nested {
            let parent =
                |lane: &Lane, call: usize| lane.calls[call].parent().map_or(NULL, |up| lane.rows[up][0].into());
            columns.push(("_depth".into(), self.of_entries(edges, |lane, call| lane.depths[call].into())));
            columns.push(("_parent".into(), self.of_entries(edges, parent)));
            columns.push(("_children".into(), self.children(edges)));
        }
        let mut counted = 0;
        for (name, is_counter, exclusive) in &self.metrics {
            let rise = |edge| self.entry(edge).and_then(|(lane, call)| lane.rises[counted][call]);
            let array = match (is_counter, exclusive) {
                (true, _) => Arc::new(edges.iter().map(rise).collect::<Float64Array>()),
                (false, true) => self.of_entries(edges, |lane, call| lane.calls[call].self_ns),
                (false, false) => self.of_entries(edges, |lane, call| lane.calls[call].dur),
            };
            columns.push((name.clone(), array));
            counted += usize::from(*is_counter);
        }
        if self.detail == Detail::Tree {
            columns.push(("Graph_Node".into(), self.of_entries(edges, |lane, call| lane.nodes[call])));
        }
    }

    /// The call that an edge enters.
    fn entry(&self, edge: &Edge) -> Option<(&Lane, usize)> {
        (edge.role() == Role::Enter).then(|| (&self.lanes[edge.lane()], edge.item as usize))
    }

    fn of_entries(&self, edges: &[Edge], value: impl Fn(&Lane, usize) -> i64) -> ArrayRef {
        let values = edges.iter().map(|edge| self.entry(edge).map_or(NULL, |(lane, call)| value(lane, call)));
        integers(values.collect::<Vec<_>>())
    }

    fn children(&self, edges: &[Edge]) -> ArrayRef {
        let (mut rows, mut offsets) = (Vec::new(), Vec::with_capacity(edges.len() + 1));
        offsets.push(0);
        for edge in edges {
            if let Some((lane, call)) = self.entry(edge) {
                rows.extend(lane.children(call).map(|child| i64::from(lane.rows[child][0])));
            }
            offsets.push(rows.len() as i32);
        }
        let has_children = offsets.windows(2).map(|pair| pair[0] < pair[1]).collect();
        let (field, offsets) = (Field::new_list_field(DataType::Int64, true), OffsetBuffer::new(offsets.into()));
        Arc::new(ListArray::new(Arc::new(field), offsets, Arc::new(Int64Array::from(rows)), Some(has_children)))
    }

    /// Indexes into [`TYPES`] and [`Self::names`].
    fn type_and_name(&self, edge: Edge) -> (u32, u32) {
        let item = edge.item as usize;
        if edge.role() != Role::Instant {
            return (edge.role() as u32, self.lanes[edge.lane()].calls[item].kind);
        }
        let role = match self.job.instants[item].role {
            InstantRole::UnmatchedEnter => Role::Enter,
            InstantRole::UnmatchedLeave => Role::Leave,
            InstantRole::Point => Role::Instant,
        };
        (role as u32, self.instant_names[item])
    }

    fn attributes(&self, edge: Edge) -> Option<&str> {
        match edge.role() {
            Role::Enter => {
                let call = &self.lanes[edge.lane()].calls[edge.item as usize];
                Some(self.job.events[call.chunk as usize].args.get(call.row as usize))
            }
            Role::Leave => None,
            Role::Instant => Some(&self.job.instants[edge.item as usize].args),
        }
    }
}
