//! Pipit's operations. `_pipit.py` gives them Pipit's parameters, indexes and arrays.

use dft_analyzer::pipit;
use dft_model::Columns;
use pyo3::prelude::*;

use crate::frame::Frame;
use crate::trace::Trace;

#[pyclass(frozen)]
pub struct Pipit(Py<Trace>);

#[pymethods]
impl Pipit {
    #[new]
    fn new(trace: Py<Trace>) -> Self {
        Self(trace)
    }

    fn enter_leave(&self, py: Python, detail: &str, columns: Option<Vec<String>>) -> PyResult<Frame> {
        self.0.get().run(py, |trace| {
            let job = trace.job_with(Columns::ALL)?;
            let (schema, pieces) = pipit::enter_leave(job, detail.parse()?, columns.as_deref())?;
            Frame::of_pieces(&schema, &pieces, 0..pieces.count, trace.progress())
        })
    }

    fn flat_profile(&self, py: Python, metrics: Vec<String>, keys: Vec<String>, per_process: bool) -> PyResult<Frame> {
        self.0.get().answer(py, |job| pipit::flat_profile(job, &metrics, &keys, per_process))
    }

    fn time_profile(&self, py: Python, bins: i64, normalized: bool) -> PyResult<Frame> {
        self.0.get().run(py, |trace| {
            Frame::of_answer(pipit::time_profile(&*trace.job_with(Columns::ALL)?, bins.max(0) as usize, normalized)?)
        })
    }

    fn load_imbalance(&self, py: Python, metric: &str, top: usize) -> PyResult<Frame> {
        self.0.get().answer(py, |job| pipit::load_imbalance(job, metric, top))
    }

    fn idle_time(&self, py: Python, names: Vec<String>) -> PyResult<Frame> {
        self.0.get().answer(py, |job| pipit::idle_time(job, &names))
    }

    fn multirun_analysis(&self, py: Python, traces: Vec<PyRef<Trace>>, metric: &str, key: &str) -> PyResult<Frame> {
        let jobs = traces.iter().map(|trace| trace.run(py, |trace| trace.job())).collect::<PyResult<Vec<_>>>()?;
        self.0.get().run(py, |_| Frame::of_answer(pipit::multirun_analysis(&jobs, metric, key)?))
    }

    fn comm_matrix(&self, py: Python, output: &str) -> PyResult<(i64, Frame)> {
        self.0.get().run(py, |trace| {
            let (ranks, cells) = pipit::comm_matrix(&*trace.job()?, output.parse()?);
            Ok((ranks, Frame::of_answer(cells)?))
        })
    }

    fn comm_by_process(&self, py: Python, output: &str) -> PyResult<Frame> {
        self.0.get().answer(py, |job| Ok(pipit::comm_by_process(job, output.parse()?)))
    }

    fn message_sizes(&self, py: Python) -> PyResult<Frame> {
        self.0.get().answer(py, |job| Ok(pipit::message_sizes(job)))
    }

    fn message_times(&self, py: Python, output: &str, sends: bool) -> PyResult<((i64, i64), Frame)> {
        self.0.get().run(py, |trace| {
            let (extent, times) = pipit::message_times(&*trace.job_with(Columns::ALL)?, output.parse()?, sends)?;
            Ok((extent, Frame::of_answer(times)?))
        })
    }

    fn critical_path(&self, py: Python) -> PyResult<(Frame, Vec<usize>)> {
        self.0.get().run(py, |trace| {
            let (rows, lengths) = pipit::critical_path(&*trace.job()?)?;
            Ok((Frame::of_answer(rows)?, lengths))
        })
    }

    /// The name of every kind of event.
    fn names(&self, py: Python) -> PyResult<Vec<String>> {
        self.0.get().run(py, |trace| Ok(trace.job()?.kinds.iter().map(|kind| kind.name.to_string()).collect()))
    }

    fn time_breakdown(&self, py: Python, kept: Option<Vec<String>>, depth: Option<i64>) -> PyResult<Frame> {
        self.0.get().answer(py, |job| pipit::time_breakdown(job, kept.as_deref(), depth))
    }

    fn comm_comp_breakdown(&self, py: Python) -> PyResult<Frame> {
        self.0.get().answer(py, pipit::comm_comp_breakdown)
    }

    fn filter(&self, py: Python, condition: &str) -> PyResult<Trace> {
        self.0.get().derive(py, |trace| pipit::filter(trace, condition))
    }

    fn filter_by_label(&self, py: Python, label: &str) -> PyResult<Trace> {
        self.0.get().derive(py, |trace| pipit::filter_by_label(&*trace.job_with(Columns::ALL)?, label))
    }

    fn slice(&self, py: Python, start: i64, end: i64, clip: bool) -> PyResult<Trace> {
        self.0.get().derive(py, |trace| pipit::slice(&*trace.job_with(Columns::ALL)?, (start, end), clip))
    }

    /// The time, as in `events`, of timestamp 0.
    fn origin(&self, py: Python) -> PyResult<i64> {
        self.0.get().run(py, |trace| Ok(pipit::Lanes::of(&*trace.job()?).origin_ns))
    }
}
