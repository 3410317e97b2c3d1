//! The traces that a command is given, each with its format.

mod elsewhere;
mod finding;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dft_model::{EventChunk, Format, Problem, Recording, Request, Result, Set, wire};
use dft_pfw_reader::Pfw;
use serde::{Deserialize, Serialize};

use crate::store::{self, Store};

/// What stands for the format of an input that is a store.
const STORE: &str = "store";

/// In the order in which they are asked to recognise a file.
fn formats() -> impl Iterator<Item = &'static dyn Format> {
    dft_formats::FORMATS.iter().copied().chain([&Pfw as &dyn Format])
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    #[serde(with = "wire::path")]
    pub path: PathBuf,
    /// The name of a [`Format`], or `store`.
    #[serde(with = "wire::label")]
    pub format: wire::Label,
    pub bytes: u64,
    identity: (u64, u64),
    is_export: bool,
    /// Of its head and its length.
    pub(crate) checksum: u32,
    /// The checksums of the inputs from which `merge` converted it, or of which it is a store.
    converted_from: Vec<u32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// Sorted by path, each file once.
    pub files: Vec<Input>,
    /// What was passed over and may matter.
    #[serde(with = "wire::rows")]
    pub problems: Vec<Problem>,
    /// For another process: what to put before relative paths. It ends in `/./`, which tells it apart in messages.
    base: Option<String>,
}

/// What has been read of the inputs already, elsewhere.
#[derive(Default)]
pub(crate) enum Ready {
    #[default]
    Nothing,
    Pfw(Box<Recording>),
    /// The events of the sole store, if the input is one.
    Stored(Vec<EventChunk>),
}

impl Inputs {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|input| input.bytes).sum()
    }

    pub fn paths_of(&self, format: &dyn Format) -> Vec<PathBuf> {
        let of_format = self.files.iter().filter(|input| input.format == format.name());
        of_format.map(|input| self.locate(input)).collect()
    }

    fn locate(&self, input: &Input) -> PathBuf {
        self.base.as_ref().map_or_else(|| input.path.clone(), |base| Path::new(base).join(&input.path))
    }

    pub(crate) fn sole_store(&self) -> Result<Option<Store>> {
        match &self.files[..] {
            [input] if input.is_store() => Store::open(&self.locate(input)).map(Some),
            _ => Ok(None),
        }
    }

    /// The input that `path` names, by whatever spelling or link.
    pub fn holds(&self, path: &Path) -> Option<&Input> {
        let metadata = path.metadata().ok()?;
        self.files.iter().find(|input| input.identity == (metadata.dev(), metadata.ino()))
    }

    pub(crate) fn read(&self, request: &Request, mut pfw: Option<Recording>) -> Result<Recording> {
        let mut recording = Recording::default();
        for format in formats() {
            let paths = self.paths_of(format);
            if !paths.is_empty() {
                let ready = pfw.take_if(|_| format.name() == Pfw.name());
                recording.absorb(ready.map_or_else(|| format.read(&paths, request), Ok)?);
            }
        }
        let present: Set<u32> = self.files.iter().map(|input| input.checksum).collect();
        for input in self.files.iter().filter(|input| input.is_store()) {
            let is_related = input.converted_from.iter().any(|source| present.contains(source));
            recording = store::add_once(recording, &Store::open(&self.locate(input))?, is_related, request)?;
        }
        recording.problems.splice(0..0, self.problems.clone());
        self.rename_sources(&mut recording);
        Ok(recording)
    }
}

impl Input {
    fn is_store(&self) -> bool {
        self.format == STORE
    }
}
