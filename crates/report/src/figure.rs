//! One chart as an SVG picture of its own.

use dft_analyzer::calls::{Profile, Stacks};
use dft_analyzer::pipit::Measure;
use dft_analyzer::{Job, comm, io, pipit, training};
use dft_model::{Error, Layer, Result, named_enum};
use minijinja::context;

use crate::chart::Chart;
use crate::plots::{self, TIME_BINS};
use crate::templates;

const MAX_BINS: usize = 10_000;

named_enum! {
    pub enum Plot {
        Timeline = "timeline",
        Bandwidth = "bandwidth",
        Epochs = "epochs",
        Heatmap = "heatmap",
        FlatProfile = "flat_profile",
        TimeProfile = "time_profile",
        CommMatrix = "comm_matrix",
        MessageHistogram = "message_histogram",
        CommOverTime = "comm_over_time",
        CommByProcess = "comm_by_process",
    }
}

/// Each plot heeds those that make sense for it.
pub struct PlotOptions {
    /// The width of a bin of time; chosen to fit if none.
    pub bin_ns: Option<i64>,
    /// A layer to show in place of job bytes.
    pub layer: Option<Layer>,
    pub output: Measure,
    /// The names of a flat profile, or the bins of a time profile.
    pub count: usize,
}

fn too_many_bins() -> Error {
    Error::Usage(format!("a plot has at most {MAX_BINS} bins; choose wider ones"))
}

pub fn plot(job: &Job, plot: Plot, options: &PlotOptions) -> Result<String> {
    if options.bin_ns.is_some() && io::choose_bins(job, options.bin_ns, TIME_BINS)?.count > MAX_BINS {
        return Err(too_many_bins());
    }
    let (title, needs, chart) = chart(job, plot, options)?;
    let chart = chart.ok_or_else(|| Error::Missing(format!("this plot needs {needs}, and the trace has none")))?;
    Ok(templates::render("figure.svg", context! { title, chart => chart.draw() }).trim().into())
}

/// A plot's title, what it needs, and its chart if the trace has that.
fn chart(job: &Job, plot: Plot, options: &PlotOptions) -> Result<(&'static str, &'static str, Option<Chart>)> {
    let PlotOptions { bin_ns, layer, output, count } = *options;
    let (calls, transfers, messages) = ("timed calls", "timed reads or writes", "point-to-point messages");
    Ok(match plot {
        Plot::Timeline => {
            let (timeline, stride) = plots::calls::fitted_timeline(job, &Stacks::new(job), bin_ns)?;
            let title = if stride > 1 { "Timeline of an even sample of the processes" } else { "Timeline" };
            (title, calls, plots::calls::timeline(job, &timeline))
        }
        Plot::Bandwidth => {
            let bins = io::choose_bins(job, bin_ns, TIME_BINS)?;
            ("Bandwidth", transfers, plots::io::bandwidth(job, bins, &io::timeline(job, bins)?.rows))
        }
        Plot::Epochs => {
            let mut epochs = training::epochs_of(&training::rank_epochs(job));
            epochs.retain(|epoch| epoch.epoch.is_some());
            ("Where each epoch went", "epochs", plots::training::epochs(&epochs))
        }
        Plot::Heatmap => {
            ("Bytes by rank", transfers, plots::io::heatmap(job, &plots::io::fitted_heatmap(job, bin_ns, layer)?.0))
        }
        Plot::FlatProfile => {
            let rows = Profile::of(job, false).flat();
            ("Top regions", calls, plots::calls::flat_profile(&rows[..rows.len().min(count)]))
        }
        Plot::TimeProfile if count > MAX_BINS => return Err(too_many_bins()),
        Plot::TimeProfile => {
            ("Regions over time", calls, plots::calls::time_profile(job, &pipit::time_profile(job, count, false)?.rows))
        }
        Plot::CommMatrix => ("Who sent to whom", messages, plots::comm::matrix(job, &comm::matrix(job), output)),
        Plot::MessageHistogram => ("Message sizes", messages, plots::comm::sizes(&comm::by_size(job))),
        Plot::CommOverTime => {
            ("Messages over time", messages, plots::comm::over_time(job, &comm::over_time(job, bin_ns)?, output))
        }
        Plot::CommByProcess => ("Messages by rank", messages, plots::comm::by_rank(&comm::by_rank(job), output)),
    })
}
