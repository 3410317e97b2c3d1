use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::wire;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed. Each message is complete enough to show as it is.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io {
        #[serde(with = "wire::path")]
        path: PathBuf,
        #[serde(with = "wire::io_error")]
        cause: std::io::Error,
    },
    /// One input cannot be read, or the inputs cannot be taken together.
    #[error("{0}")]
    Input(String),
    /// The trace does not hold what an analysis needs.
    #[error("{0}")]
    Missing(String),
    /// An option has a value that makes no sense.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Query(String),
    #[error("interrupted")]
    Cancelled,
}

impl Error {
    /// For `map_err`: names the file that an I/O error is about.
    pub fn io(path: &Path) -> impl Fn(std::io::Error) -> Self + '_ {
        move |cause| Self::Io { path: path.into(), cause }
    }

    /// Fails if the memory limit could not be kept since the last call.
    pub fn check_spill() -> Result<()> {
        let Some(cause) = dft_memory::take_failure() else { return Ok(()) };
        let cause = format!("cannot spill here: {cause}; set TMPDIR to a folder with room, or raise the memory limit");
        Err(Self::Io { path: dft_memory::spill_folder(), cause: std::io::Error::other(cause) })
    }

    /// The same error, for when only a reference to it is at hand.
    pub fn duplicate(&self) -> Self {
        match self {
            Self::Io { path, cause } => Self::io(path)(std::io::Error::new(cause.kind(), cause.to_string())),
            Self::Input(message) => Self::Input(message.clone()),
            Self::Missing(message) => Self::Missing(message.clone()),
            Self::Usage(message) => Self::Usage(message.clone()),
            Self::Query(message) => Self::Query(message.clone()),
            Self::Cancelled => Self::Cancelled,
        }
    }

    pub fn input(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }
}
