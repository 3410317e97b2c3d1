//! `pydft_analyzer._core`: carries calls to `dft-analyzer`, and its rows back as Arrow. `_core.pyi` has the types.

mod events;
mod frame;
mod labels;
mod pipit;
mod report;
mod session;
mod trace;
mod work;

#[pyo3::pymodule]
mod _core {
    use std::ffi::OsString;

    use dft_analyzer::tables::TABLES;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::frame::Frame;
    #[pymodule_export]
    use crate::pipit::Pipit;
    #[pymodule_export]
    use crate::report::{plot, report, save_plot};
    #[pymodule_export]
    use crate::trace::{Scan, Trace};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command, and returns its exit status.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| dft_analyze::run(arguments))
    }

    /// Sets the limit for the whole process, or with None the default one.
    #[pyfunction]
    fn set_memory_limit(size: Option<&str>) -> PyResult<()> {
        let limit = size.map(dft_analyzer::units::parse_memory_limit).transpose().map_err(crate::work::raise)?;
        dft_memory::set_limit(limit.unwrap_or_else(dft_memory::default_limit));
        Ok(())
    }

    #[pyfunction]
    fn memory_limit() -> usize {
        dft_memory::limit()
    }

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        set_memory_limit(None)
    }

    /// The tables that need no arguments.
    #[pyfunction]
    fn table_names() -> Vec<&'static str> {
        let raw = dft_analyzer::darshan::RawTable::all().map(|table| table.name());
        let mut names: Vec<_> = dft_analyzer::tables::docs().map(|table| table.name).chain(raw).collect();
        names.retain(|&name| !TABLES.iter().any(|table| table.doc.name == name && !table.arguments.contains(&0)));
        names.sort_unstable();
        names.dedup();
        names
    }
}
