//! Writes a job for other tools.

mod flamegraph;
mod perfetto;

use std::io::{BufWriter, Write};
use std::path::Path;

use dft_model::{Columns, Error, Result, named_enum};

use crate::Trace;
use crate::output::write_whole;

named_enum! {
    pub enum ExportFormat {
        Perfetto = "perfetto",
        Flamegraph = "flamegraph",
    }
}

/// Returns what a reader of the output should know. The output is compressed if its name ends in `.gz`.
pub fn export(trace: &Trace, format: ExportFormat, output: &Path) -> Result<Vec<String>> {
    let extension = output.extension().unwrap_or_default();
    write_whole(output, trace.inputs(), |file| {
        let write = |out: &mut dyn Write| match format {
            ExportFormat::Perfetto => perfetto::write(&*trace.job_with(Columns::ALL)?, trace.progress(), output, out),
            ExportFormat::Flamegraph => flamegraph::write(&*trace.job()?, extension == "svg", output, out),
        };
        let mut file = BufWriter::with_capacity(1 << 20, file);
        let notes = if extension == "gz" {
            let mut encoder = flate2::write::GzEncoder::new(&mut file, flate2::Compression::fast());
            let notes = write(&mut encoder)?;
            encoder.finish().map_err(Error::io(output))?;
            notes
        } else {
            write(&mut file)?
        };
        file.flush().map_err(Error::io(output))?;
        Ok(notes)
    })
}
