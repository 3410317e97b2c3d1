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
        Parquet = "parquet",
        Perfetto = "perfetto",
        Flamegraph = "flamegraph",
    }
}

/// Returns what a reader of the output should know. A file is compressed if its name ends in `.gz`.
pub fn export(trace: &Trace, format: ExportFormat, output: &Path) -> Result<Vec<String>> {
    match format {
        ExportFormat::Parquet => crate::store::export(trace, output).map(|()| Vec::new()),
        ExportFormat::Perfetto => to_file(trace, output, |out| {
            perfetto::write(&*trace.job_with(Columns::ALL)?, trace.progress(), output, out)
        }),
        ExportFormat::Flamegraph => {
            let drawn = output.extension().is_some_and(|extension| extension == "svg");
            to_file(trace, output, |out| flamegraph::write(&*trace.job()?, drawn, output, out))
        }
    }
}

fn to_file<T>(trace: &Trace, output: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    write_whole(output, trace.inputs(), |file| {
        let mut file = BufWriter::with_capacity(1 << 20, file);
        let notes = if output.extension().is_some_and(|extension| extension == "gz") {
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
