//! The top of the page: the verdict, the headline figures, the findings, and what is in doubt.

use dft_analyzer::findings::{Finding, Verdict};
use dft_analyzer::units::{self, counted};
use dft_analyzer::{Problem, Severity, problem_messages};
use serde::Serialize;

use super::inputs::without_secrets;
use super::{Facts, sentence};
use crate::chart::shortened;

#[derive(Serialize)]
pub struct Top {
    pub name: String,
    /// When it ran, and what it was read from.
    origin: Vec<String>,
    command: Option<String>,
    /// Milliseconds since the Unix epoch, where the trace counts from that.
    pub start_ms: Option<f64>,
    verdict: String,
    /// `yes`, `partly`, `no` or `unknown`.
    held_up: &'static str,
    figures: Vec<Figure>,
    findings: Vec<ShownFinding>,
    doubts: Vec<Doubt>,
}

#[derive(Serialize)]
struct Figure {
    label: &'static str,
    value: Number,
    details: Vec<Number>,
}

/// A column of `summary`, exact and as it reads.
#[derive(Serialize)]
struct Number {
    column: &'static str,
    exact: Option<String>,
    text: String,
}

#[derive(Serialize)]
struct ShownFinding {
    title: String,
    cost: String,
    share: String,
    evidence: String,
    advice: String,
    sql: String,
}

#[derive(Serialize)]
struct Doubt {
    severity: &'static str,
    text: String,
}

fn number<T: ToString + Copy>(column: &'static str, value: Option<T>, show: impl Fn(T) -> String) -> Number {
    Number { column, exact: value.map(|value| value.to_string()), text: value.map_or("unknown".into(), show) }
}

impl Top {
    pub(super) fn of(facts: &Facts, name: &str) -> Self {
        let Facts { job, evidence, summary } = facts;
        let start = summary.headline.start_ns.filter(|&start| !units::moment(start).starts_with('+'));
        let mut formats: Vec<&str> = job.sources.iter().map(|source| source.format).collect();
        formats.sort_unstable();
        formats.dedup();
        let inputs = counted(job.sources.len() as i64, &format!("{} input", formats.join(" and ")));
        let roots = job.members().filter(|&(index, _)| job.parents[index].is_none());
        let command = roots.filter_map(|(_, process)| process.command.as_deref()).next();
        let verdict = Verdict::of(evidence, &summary.findings);
        Self {
            name: name.into(),
            origin: start.map(units::moment).into_iter().chain([inputs]).collect(),
            command: command.map(|command| shortened(&without_secrets(command), 200)),
            start_ms: start.map(|start| start as f64 / 1e6),
            verdict: verdict.sentence,
            held_up: verdict.held_up.name(),
            figures: figures(facts),
            findings: summary.findings.iter().map(finding).collect(),
            doubts: doubts(facts),
        }
    }
}

fn figures(Facts { summary, evidence, .. }: &Facts) -> Vec<Figure> {
    let job = &summary.headline;
    let figure = |label, value, details: Vec<Number>| Figure {
        label,
        value,
        details: details.into_iter().filter(|detail| detail.exact.is_some()).collect(),
    };
    let some =
        |column, count: i64, noun| number(column, Some(count).filter(|&count| count > 0), |count| counted(count, noun));
    let moved = |label, column, bytes: Option<i64>, rate_column, rate: Option<f64>| {
        let rate =
            number(rate_column, rate.filter(|_| bytes > Some(0)), |rate| format!("{} while busy", units::rate(rate)));
        figure(label, number(column, bytes, units::bytes), vec![rate])
    };
    let mut figures = vec![figure(
        "Wall time",
        number("wall_ns", job.wall_ns, units::duration),
        vec![some("epochs", job.epochs, "epoch")],
    )];
    if !evidence.io.is_empty() {
        let mut read = moved("Read", "bytes_read", job.bytes_read, "read_bandwidth", job.read_bandwidth);
        let cached = number("cached_share", job.cached_share, |share| format!("{} cached", units::percent(share)));
        read.details.extend(job.cached_share.and(Some(cached)));
        figures.push(read);
        figures.push(moved("Written", "bytes_written", job.bytes_written, "write_bandwidth", job.write_bandwidth));
        figures.push(figure("Files", number("files", job.files, units::count), Vec::new()));
    }
    let places = vec![some("ranks", job.ranks, "rank"), some("hosts", job.hosts.unwrap_or(0), "host")];
    figures.push(figure("Processes", number("processes", Some(job.processes), units::count), places));
    if job.events > 0 || job.aggregated_calls > 0 {
        let summed = some("aggregated_calls", job.aggregated_calls, "summed call");
        figures.push(figure("Events", number("events", Some(job.events), units::count), vec![summed]));
    }
    figures
}

fn finding(finding: &Finding) -> ShownFinding {
    ShownFinding {
        title: finding.title.clone(),
        cost: units::duration(finding.cost_ns),
        share: units::percent(finding.cost_share.unwrap_or(0.0)),
        evidence: sentence(&shortened(&finding.evidence, 2000)),
        advice: finding.advice.clone(),
        sql: finding.sql.clone(),
    }
}

fn doubts(Facts { job, summary, evidence }: &Facts) -> Vec<Doubt> {
    let headline = &summary.headline;
    let timed = |bytes: Option<i64>, rate: Option<f64>| bytes.unwrap_or(0) == 0 || rate.is_some();
    let unknowns = [
        (
            headline.bytes_read.and(headline.bytes_written).is_none(),
            "The trace does not say how many bytes its calls moved.",
        ),
        (!evidence.io.is_empty() && headline.files.is_none(), "The trace does not name its files."),
        (
            !(timed(headline.bytes_read, headline.read_bandwidth)
                && timed(headline.bytes_written, headline.write_bandwidth)),
            "Bandwidth while busy needs each call's times, which this trace does not have.",
        ),
    ];
    // The table of problems has the whole paths.
    let brief = |problem: &Problem| Problem {
        source: problem.source.as_deref().and_then(|path| path.rsplit('/').next()).map(Into::into),
        ..problem.clone()
    };
    let problems = problem_messages(&job.problems.iter().map(brief).collect::<Vec<_>>()).into_iter();
    let problems = problems.map(|(severity, text)| Doubt { severity: severity.name(), text: shortened(&text, 600) });
    let unknowns = unknowns.into_iter().filter(|&(applies, _)| applies);
    let unknowns = unknowns.map(|(_, text)| Doubt { severity: "unknown", text: text.into() });
    let notes = job.notes.iter().map(|note| Doubt { severity: Severity::Note.name(), text: sentence(note) });
    problems.chain(unknowns).chain(notes).collect()
}
