//! Inputs as another process sees them, which has another working folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dft_model::{Error, Recording, Result};

use super::Inputs;

impl Inputs {
    pub(crate) fn for_elsewhere(&self) -> Result<Self> {
        if self.files.iter().all(|input| input.path.is_absolute()) {
            return Ok(self.clone());
        }
        let here = std::env::current_dir().map_err(Error::io(Path::new(".")))?;
        let base = here.to_str().ok_or_else(|| Error::input(&here, "the name is not UTF-8; give absolute paths"))?;
        Ok(Self { base: Some(format!("{base}/./")), ..self.clone() })
    }

    /// Names inputs as the user did.
    pub(crate) fn as_named(&self, error: Error) -> Error {
        match (error, &self.base) {
            (Error::Input(message), Some(base)) => Error::Input(message.replace(base, "")),
            (Error::Io { path, cause }, Some(base)) => Error::Io { path: without_base(path, base), cause },
            (error, _) => error,
        }
    }

    pub(super) fn rename_sources(&self, recording: &mut Recording) {
        let Some(base) = &self.base else { return };
        recording.sources.iter_mut().for_each(|it| it.path = without_base(std::mem::take(&mut it.path), base));
        recording.problems.iter_mut().for_each(|problem| problem.detail = problem.detail.replace(base, ""));
        let names = (recording.problems.iter_mut().flat_map(|problem| &mut problem.source))
            .chain(recording.darshan.logs.iter_mut().map(|log| &mut log.source))
            .chain(recording.darshan.modules.iter_mut().map(|module| &mut module.source))
            .chain(recording.darshan.mounts.iter_mut().map(|mount| &mut mount.source));
        names.for_each(|name| *name = name.replace(base, "").into());
    }
}

fn without_base(path: PathBuf, base: &str) -> PathBuf {
    let rest = path.as_os_str().as_bytes().strip_prefix(base.as_bytes()).map(OsStr::from_bytes).map(PathBuf::from);
    rest.unwrap_or(path)
}
