//! What the page about two runs holds.

use dft_analyzer::compare::{Change, Scope};
use dft_analyzer::units::{duration, percent};
use serde::Serialize;

use crate::chart::palette::{OTHER, READ};
use crate::chart::{Series, Unit, bars};
use crate::page::{Block, Page, Top};

/// The blocks of a run's page whose charts are set side by side.
const PAIRED: [&str; 10] = [
    "Bandwidth",
    "Operation rate",
    "Bytes by rank",
    "Where each epoch went",
    "Request sizes",
    "Latency",
    "Time in I/O calls",
    "GPU time",
    "Messages over time",
    "Message sizes",
];
/// A change in wall time of less than this share is called none.
const NOISE: f64 = 0.02;

#[derive(Serialize)]
pub struct Comparison {
    verdict: String,
    /// As a run's: `no` is good news.
    held_up: &'static str,
    tops: [Top; 2],
    changes: Vec<Block>,
    pairs: Vec<Pair>,
}

#[derive(Serialize)]
struct Pair {
    title: &'static str,
    sides: [Option<Block>; 2],
}

impl Comparison {
    pub fn of(mut pages: [Page; 2], changes: &[Change]) -> Self {
        let pair = |title| {
            let mut sides = pages.each_mut().map(|page| page.take_chart(title));
            if let [Some(Block { chart: Some(base), .. }), Some(Block { chart: Some(new), .. })] = &mut sides {
                base.x.share_range(&mut new.x);
                base.y.share_range(&mut new.y);
            }
            sides.iter().any(Option::is_some).then_some(Pair { title, sides })
        };
        let pairs = PAIRED.into_iter().filter_map(pair).collect();
        let (held_up, verdict) = verdict(changes);
        Self { verdict, held_up, tops: pages.map(|page| page.top), changes: change_blocks(changes), pairs }
    }
}

/// The job's own rows, as they read in a sentence.
fn label(change: &Change) -> &str {
    match &*change.name {
        "wall" => "wall time",
        "read" => "reads",
        "write" => "writes",
        "meta" => "metadata",
        "exposed_io" => "exposed I/O",
        name => name,
    }
}

fn verdict(changes: &[Change]) -> (&'static str, String) {
    let of_job = || changes.iter().filter(|change| change.scope == Scope::Job);
    let wall = of_job().find(|change| change.name == "wall");
    let Some((base, new, share)) = wall.and_then(|wall| Some((wall.base_ns?, wall.new_ns?, wall.change_share?))) else {
        return ("unknown", "One of the runs has no wall time, so neither can be called faster.".into());
    };
    let times = format!("{} against {}", duration(new), duration(base));
    if share.abs() < NOISE {
        return ("unknown", format!("The new run took about as long as the base: {times}."));
    }
    let (held_up, word, verb) = if share < 0.0 { ("no", "less", "fell") } else { ("yes", "more", "grew") };
    // Only these are wall time; the others are summed over calls.
    let parts = of_job().filter(|change| matches!(&*change.name, "compute" | "stall" | "exposed_io"));
    let parts = parts.filter_map(|change| Some((change.change_ns? * (new - base).signum(), label(change))));
    let cause = parts.max().filter(|&(ns, _)| ns >= (new - base).abs() / 4);
    let cause = cause.map(|(ns, name)| format!("; {name} {verb} by {}", duration(ns))).unwrap_or_default();
    (held_up, format!("The new run took {} {word} time than the base: {times}{cause}.", percent(share.abs())))
}

fn change_blocks(changes: &[Change]) -> Vec<Block> {
    let columns = [
        "name",
        "base_ns=base",
        "new_ns=new",
        "change_ns=change*",
        "change_share=in %",
        "base_bytes=base bytes",
        "new_bytes=new bytes",
        "base_calls=base calls",
        "new_calls=new calls",
    ];
    let scopes = [
        ("The job", Scope::Job),
        ("Epochs", Scope::Epoch),
        ("Regions", Scope::Region),
        ("I/O calls", Scope::Operation),
        ("Name patterns", Scope::Pattern),
    ];
    let block = |(title, scope): (&str, Scope)| {
        let mut rows: Vec<Change> = changes.iter().filter(|change| change.scope == scope).cloned().collect();
        let from = format!("diff('BASE', 'NEW') where scope = '{}'", scope.name());
        if scope != Scope::Job {
            return Block::table(title, &rows, &columns, &from);
        }
        let walls: Vec<&Change> = rows.iter().filter(|row| !matches!(&*row.name, "read" | "write" | "meta")).collect();
        let names: Vec<String> = walls.iter().map(|row| label(row).into()).collect();
        let series = [
            Series::whole("base", OTHER, walls.iter().map(|row| row.base_ns)),
            Series::whole("new", READ, walls.iter().map(|row| row.new_ns)),
        ];
        let chart = bars(&names, ("time", Unit::Ns), false, series);
        rows.iter_mut().for_each(|row| row.name = label(row).into());
        let mut block = Block::table(title, &rows, &columns, &from);
        block.chart = chart;
        block.says("The time of reads, writes and metadata is summed over calls. The rest is a rank's wall time.")
    };
    scopes.into_iter().map(block).filter(|block| !block.is_empty()).collect()
}
