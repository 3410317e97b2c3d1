//! The HTML report, and single charts as SVG.

use std::path::PathBuf;

use dft_analyzer::units::parse_duration;
use dft_report::PlotOptions;
use pyo3::prelude::*;

use crate::trace::Trace;

#[pyfunction]
pub fn report(py: Python, trace: &Trace, output: PathBuf) -> PyResult<()> {
    trace.run(py, |trace| dft_report::save(&dft_report::report(trace)?, &output, trace))
}

/// Writes a plot's text, whole or not at all.
#[pyfunction]
pub fn save_plot(py: Python, trace: &Trace, svg: &str, output: PathBuf) -> PyResult<()> {
    trace.run(py, |trace| dft_report::save(svg, &output, trace))
}

#[pyfunction]
pub fn plot(
    py: Python,
    trace: &Trace,
    name: &str,
    bin: Option<&str>,
    layer: Option<&str>,
    output: &str,
    count: usize,
) -> PyResult<String> {
    trace.run(py, |trace| {
        let (bin_ns, layer) = (bin.map(parse_duration).transpose()?, layer.map(str::parse).transpose()?);
        dft_report::plot(&*trace.job()?, name.parse()?, &PlotOptions { bin_ns, layer, output: output.parse()?, count })
    })
}
