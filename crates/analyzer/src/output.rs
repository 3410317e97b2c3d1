//! Writes a file whole or not at all, and never over an input.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dft_model::{Error, Result};

use crate::Inputs;

/// How the name of an output begins until it is whole.
pub(crate) const UNFINISHED: &str = ".dft-analyze-unfinished-";

pub(crate) fn unfinished() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(UNFINISHED);
    builder
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn check_not_input(path: &Path, inputs: &Inputs) -> Result<()> {
    match inputs.holds(path) {
        Some(_) => {
            Err(Error::input(path, "this is one of the inputs; choose another output with -o, or remove it first"))
        }
        None => Ok(()),
    }
}

/// Refuses an output that would replace an input, or anything but a regular file.
pub fn check_output(path: &Path, inputs: &Inputs) -> Result<()> {
    check_not_input(path, inputs)?;
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::input(path, "the output exists and is not a regular file"));
    }
    Ok(())
}

/// Lets `write` fill a temporary file beside `path`, and renames it once that has succeeded.
pub fn write_whole<T>(path: &Path, inputs: &Inputs, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    check_output(path, inputs)?;
    // As for any new file, the umask narrows this.
    let permissions = Permissions::from_mode(0o666);
    let temporary = unfinished().permissions(permissions).tempfile_in(folder_of(path));
    let mut temporary = temporary.map_err(|cause| Error::io(path)(cause.kind().into()))?;
    let result = write(temporary.as_file_mut())?;
    Error::check_spill()?;
    temporary.as_file().sync_data().map_err(Error::io(path))?;
    temporary.persist(path).map_err(|failure| Error::io(path)(failure.error))?;
    Ok(result)
}
