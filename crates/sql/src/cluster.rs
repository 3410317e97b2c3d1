//! What passes between the analyzer and a cluster. The analyzer alone gives the bytes their meaning.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::SessionStateBuilder;
use dft_model::{Progress, Result};

pub type Messages<'a> = Box<dyn Iterator<Item = Result<Bytes>> + Send + 'a>;

/// How another process can make some pieces.
#[derive(Clone, Default)]
pub struct Recipes {
    pub common: Bytes,
    pub each: Vec<Bytes>,
}

/// A client's side.
pub trait Cluster: Send + Sync {
    /// Makes a session send its queries to the cluster.
    fn attach(&self, session: SessionStateBuilder, progress: Arc<Progress>) -> SessionStateBuilder;

    /// Has the executors [`decode`](Worker::decode) each part, and one of them [`conclude`](Worker::conclude).
    fn gather(&self, parts: Vec<Bytes>, request: Bytes, progress: Arc<Progress>) -> Result<Messages<'static>>;
}

/// An executor's side.
pub trait Worker: Send + Sync {
    /// The pieces of a table.
    fn pieces(&self, recipes: Recipes) -> Result<crate::Pieces>;

    fn decode(&self, part: &[u8]) -> Messages<'static>;

    /// `decoded` has each part's messages, in any order.
    fn conclude(&self, request: &[u8], decoded: Messages, reply: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<()>;
}
