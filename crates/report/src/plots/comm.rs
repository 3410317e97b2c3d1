//! Charts of point-to-point messages.

use dft_analyzer::comm::{PairRow, RankRow, SizeRow, TimeRow};
use dft_analyzer::intervals::Bins;
use dft_analyzer::pipit::Measure;
use dft_analyzer::{Job, units};

use super::{Class, histogram, job_time, origin, over_job, rank_range};
use crate::chart::palette::{READ, STALL};
use crate::chart::{Axis, Chart, Heat, Series, Unit, columns};

/// More ranks than this are summed with their neighbours.
const MAX_SIDE: usize = 64;

fn axis(measure: Measure) -> (&'static str, Unit) {
    if measure == Measure::Size { ("bytes", Unit::Bytes) } else { ("messages", Unit::Count) }
}

/// Puts ranks into few enough groups to draw.
struct Groups {
    ranks: Vec<i64>,
    size: usize,
}

impl Groups {
    fn of(ranks: impl Iterator<Item = i64>) -> Self {
        let mut ranks: Vec<i64> = ranks.collect();
        ranks.sort_unstable();
        ranks.dedup();
        Self { size: ranks.len().div_ceil(MAX_SIDE).max(1), ranks }
    }

    fn index(&self, rank: i64) -> usize {
        self.ranks.partition_point(|&other| other < rank) / self.size
    }

    fn names(&self, before: &str) -> Vec<String> {
        self.ranks
            .chunks(self.size)
            .map(|same| before.to_owned() + &rank_range(same[0], same[same.len() - 1]))
            .collect()
    }
}

pub fn matrix(job: &Job, pairs: &[PairRow], output: Measure) -> Option<Chart> {
    let groups = Groups::of(pairs.iter().flat_map(|pair| [pair.sender, pair.receiver]).flatten().chain(job.ranks()));
    let labels = groups.names("");
    let mut cells = vec![0_i64; labels.len().pow(2)];
    for pair in pairs {
        if let Some((sender, receiver)) = pair.sender.zip(pair.receiver) {
            let cell = &mut cells[groups.index(sender) * labels.len() + groups.index(receiver)];
            *cell = cell.saturating_add(output.of(pair.bytes, pair.messages));
        }
    }
    let heat = Heat {
        x: Axis::slots("receiver", &labels),
        y: Axis::rows("sender", &labels),
        height: (labels.len() as u32 * 60).clamp(170, 384),
        rows: groups.names("from rank "),
        columns: groups.names("to rank "),
        unit: axis(output).1,
        show: if output == Measure::Size { units::bytes } else { units::count },
    };
    heat.of([Series::whole(axis(output).0, READ, cells.into_iter().map(Some))])
}

pub fn by_rank(rows: &[RankRow], output: Measure) -> Option<Chart> {
    let groups = Groups::of(rows.iter().map(|row| row.rank));
    let sums = |amount: &dyn Fn(&RankRow) -> i64| -> Vec<_> {
        rows.chunks(groups.size).map(|same| same.iter().map(amount).reduce(i64::saturating_add)).collect()
    };
    let series = [
        Series::whole("sent", READ, sums(&|row| output.of(row.bytes_sent, row.messages_sent))),
        Series::whole("received", STALL, sums(&|row| output.of(row.bytes_received, row.messages_received))),
    ];
    columns(Axis::slots("rank", &groups.names("")), groups.names("rank "), axis(output), false, series)
}

pub fn sizes(rows: &[SizeRow]) -> Option<Chart> {
    let (least, most) = (rows.first()?.min_bytes / 2, rows.last()?.min_bytes.saturating_mul(2).max(4));
    let edges = [0].into_iter().chain((0..63).map(|power| 1 << power)).filter(|edge| (least..=most).contains(edge));
    let class = |row: &SizeRow| Class { from: row.min_bytes, to: Some(row.max_bytes), counts: [row.messages] };
    let (edges, classes): (Vec<_>, Vec<_>) = (edges.collect(), rows.iter().map(class).collect());
    histogram(("message size in bytes (K = 1,024)", Unit::Bytes), &edges, &classes, "messages", [("messages", READ)])
}

pub fn over_time(job: &Job, rows: &[TimeRow], output: Measure) -> Option<Chart> {
    let bins = Bins { start: origin(job), width: rows.first()?.dur_ns, count: rows.len() };
    let (name, unit) = axis(output);
    let sent = rows.iter().map(|row| Some(output.of(row.bytes, row.messages)));
    let title = format!("{name} in {}", Unit::Ns.round(bins.width as f64));
    let series = [Series::whole(&format!("{name} sent"), READ, sent)];
    Some(over_job(job, columns(job_time(bins), Vec::new(), (&title, unit), true, series)?))
}
