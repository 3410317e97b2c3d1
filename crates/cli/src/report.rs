//! The `report` command, and the page of `diff`.

use std::path::Path;

use dft_analyzer::compare::Change;
use dft_analyzer::output::check_output;
use dft_analyzer::{Trace, units};
use dft_model::Result;

use crate::Failure;
use crate::args::Source;
use crate::console::{Console, say};

pub fn report(console: &Console, source: &Source, output: &Path) -> Result<(), Failure> {
    let trace = console.open(source)?;
    check_output(output, trace.inputs())?;
    save(console, &console.work(&trace, || dft_report::report(&trace))?, output, &trace)
}

pub fn diff(console: &Console, [base, new]: [&Trace; 2], changes: &[Change], output: &Path) -> Result<(), Failure> {
    check_output(output, base.inputs())?;
    save(console, &console.with_progress(|| dft_report::diff(base, new, changes))?, output, new)
}

fn save(console: &Console, page: &str, output: &Path, trace: &Trace) -> Result<(), Failure> {
    console.cancel_on_termination()?;
    dft_report::save(page, output, trace)?;
    say("wrote", &format!("{} ({})", output.display(), units::bytes(page.len() as i64)));
    Ok(())
}
