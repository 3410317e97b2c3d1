//! A trace's SQL session, which lasts so that views do.

use std::sync::{Arc, Mutex, PoisonError};

use dft_analyzer::{Session, Trace};
use dft_model::{Error, Result};
use dft_sql::MemoryTable;

use crate::frame::Frame;

/// Started by the first query, with the id of the process that has its threads.
#[derive(Default)]
pub struct LazySession(Mutex<Option<(u32, Session)>>);

/// A forked child has none of the session's threads, so it can neither use the session nor wait for them to end.
fn disown_inherited(session: &mut Option<(u32, Session)>) {
    std::mem::forget(session.take_if(|(owner, _)| *owner != std::process::id()));
}

impl LazySession {
    /// `frames` are tables for this query only.
    pub fn query(&self, trace: &Arc<Trace>, sql: &str, frames: &[(String, Arc<MemoryTable>)]) -> Result<Frame> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        disown_inherited(&mut held);
        let (_, session) = match &mut *held {
            Some(started) => started,
            None => held.insert((std::process::id(), Session::streaming(Arc::clone(trace))?)),
        };
        let (engine, taken) = (session.engine(), session.engine().table_names());
        if let Some((name, _)) = frames.iter().find(|(name, _)| taken.contains(&name.to_lowercase())) {
            return Err(Error::Usage(format!("there is already a table named {name}; give the frame another name")));
        }
        let registered = frames.iter().try_for_each(|(name, table)| engine.register(name, table.clone()));
        let rows = registered.and_then(|()| session.query(sql));
        let frame = rows.and_then(|rows| Frame::of_batches(&rows.schema, rows.batches));
        frames.iter().try_for_each(|(name, _)| engine.remove(name))?;
        frame
    }
}

impl Drop for LazySession {
    fn drop(&mut self) {
        let session = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        disown_inherited(session);
        if let Some(session) = session.take() {
            // Its threads may still hold a caller's frame, which can need the interpreter to be freed.
            pyo3::Python::try_attach(|py| py.detach(|| drop(session)));
        }
    }
}
