//! A set of inputs, read when a question first needs them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use dft_formats::darshan::Darshan;
use dft_model::{Columns, Error, Format, Map, Problem, Progress, Request, Result, wire};
use dft_sql::Cluster;
use serde::{Deserialize, Serialize};

use crate::inputs::Ready;
use crate::job::{Job, Options, RunChoice, runs_of};
use crate::summary::Summary;
use crate::{Inputs, remote};

/// Sets how many threads all work uses. It must be called before any work, and at most once.
pub fn set_threads(threads: usize) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    pool.map_err(|cause| Error::Usage(format!("cannot use {threads} threads: {cause}")))
}

pub fn threads() -> usize {
    rayon::current_num_threads()
}

pub struct Trace {
    inputs: Inputs,
    options: Options,
    progress: Arc<Progress>,
    /// The job, and which columns it was read with.
    loaded: Mutex<Option<(Columns, Arc<Job>)>>,
    /// From the latest question that was answered without keeping the job.
    remarks: Mutex<Remarks>,
    cluster: Option<Arc<dyn Cluster>>,
}

/// What reading the inputs brought up.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Remarks {
    #[serde(with = "wire::rows")]
    pub problems: Vec<Problem>,
    /// What was left out or adjusted.
    pub notes: Vec<String>,
}

impl Trace {
    /// Finds the inputs; nothing is read yet. With no paths, the current folder is searched.
    pub fn open(paths: &[PathBuf], options: Options, progress: Arc<Progress>) -> Result<Self> {
        Ok(Self::of(Inputs::find(paths)?, options, progress))
    }

    pub(crate) fn of(inputs: Inputs, options: Options, progress: Arc<Progress>) -> Self {
        let remarks = Mutex::new(Remarks { problems: inputs.problems.clone(), notes: Vec::new() });
        Self { inputs, options, progress, loaded: Mutex::default(), remarks, cluster: None }
    }

    /// Has a cluster answer SQL, tables and the summary, and write stores. [`job`](Self::job) still reads here.
    pub fn on_cluster(self, cluster: Option<Arc<dyn Cluster>>) -> Self {
        Self { cluster, ..self }
    }

    pub fn cluster(&self) -> Option<&dyn Cluster> {
        self.cluster.as_deref()
    }

    /// A trace of the same inputs that holds `job`, which must have all columns.
    pub fn derive(&self, mut job: Job) -> Self {
        // Removing rows frees nothing.
        for chunk in job.recording_mut().events.iter_mut().filter(|chunk| chunk.failed.capacity() > 2 * chunk.len()) {
            *chunk = chunk.compacted();
        }
        let loaded = Mutex::new(Some((Columns::ALL, Arc::new(job))));
        Self { loaded, ..Self::of(self.inputs.clone(), self.options.clone(), Arc::clone(&self.progress)) }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    /// The job with the columns that analyses use.
    pub fn job(&self) -> Result<Arc<Job>> {
        self.job_with(Columns::ANALYSIS)
    }

    /// The job with at least these columns. The inputs are read again only if one is missing.
    pub fn job_with(&self, columns: Columns) -> Result<Arc<Job>> {
        self.job_from(columns, Ready::Nothing)
    }

    pub(crate) fn job_from(&self, columns: Columns, ready: Ready) -> Result<Arc<Job>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((held, job)) = &*loaded
            && held.union(columns) == *held
        {
            return Ok(Arc::clone(job));
        }
        let columns = loaded.take().map_or(Columns::ANALYSIS, |(held, _)| held).union(columns);
        let (pfw, stored) = match ready {
            Ready::Nothing => (None, None),
            Ready::Pfw(recording) => (Some(*recording), None),
            Ready::Stored(events) => (None, Some(events)),
        };
        let job = Arc::new(match self.inputs.sole_store()? {
            Some(store) => {
                let mut job = self.reading(columns, |request| store.job(request, stored))?;
                job.recording_mut().problems.splice(0..0, self.inputs.problems.clone());
                job.with_options(&self.options)?
            }
            None => Job::new(self.reading(columns, |request| self.inputs.read(request, pfw))?, &self.options)?,
        });
        *loaded = Some((columns, Arc::clone(&job)));
        Ok(job)
    }

    pub fn summary(&self) -> Result<Summary> {
        if self.cluster.is_some() { remote::summary(self) } else { Ok(Summary::of(&*self.job()?)) }
    }

    /// Visits each run among the inputs, with its id where there are several.
    pub fn map_runs<T>(&self, mut visit: impl FnMut(Option<&str>, &Job) -> Result<T>) -> Result<Vec<T>> {
        if self.options.run != RunChoice::Single || self.loaded().is_some() {
            return Ok(vec![visit(None, &*self.job()?)?]);
        }
        if self.inputs.sole_store()?.is_some() && runs_of(&*self.job()?).len() < 2 {
            return Ok(vec![visit(None, &*self.job()?)?]);
        }
        let recording = self.reading(Columns::ANALYSIS, |request| self.inputs.read(request, None))?;
        self.set_remarks(Remarks { problems: recording.problems.clone(), notes: Vec::new() });
        let runs = runs_of(&recording);
        if runs.len() < 2 {
            return Ok(vec![visit(None, &Job::new(recording, &self.options)?)?]);
        }
        let options = |run: &str| Options { run: RunChoice::Named(run.into()), ..self.options.clone() };
        if self.inputs.paths_of(&Darshan).len() == self.inputs.files.len() {
            // A site's folder holds thousands of jobs. Reading each one's logs again costs less than copying them all.
            let mut logs: Map<&str, std::collections::BTreeSet<&PathBuf>> = Map::default();
            for process in &recording.processes {
                let run = process.run.as_deref().unwrap_or_default();
                logs.entry(run).or_default().insert(&recording.sources[process.source as usize].path);
            }
            let request = Request { columns: Columns::ANALYSIS, progress: Arc::clone(&self.progress) };
            let read = |run: &str| Darshan.read(&logs[run].iter().copied().cloned().collect::<Vec<_>>(), &request);
            return runs.iter().map(|run| visit(Some(run), &Job::new(read(run)?, &self.options)?)).collect();
        }
        runs.iter().map(|run| visit(Some(run), &Job::new(recording.clone(), &options(run))?)).collect()
    }

    fn reading<T>(&self, columns: Columns, read: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
        self.progress.begin(self.inputs.bytes());
        let result = read(&Request { columns, progress: Arc::clone(&self.progress) });
        self.progress.begin(0);
        result
    }

    /// The job, if it has been read.
    pub fn loaded(&self) -> Option<Arc<Job>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|(_, job)| Arc::clone(job))
    }

    /// Of what has been read so far.
    pub fn remarks(&self) -> Remarks {
        let unkept = || self.remarks.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.loaded().map_or_else(unkept, |job| Remarks { problems: job.problems.clone(), notes: job.notes.clone() })
    }

    pub(crate) fn set_remarks(&self, remarks: Remarks) {
        *self.remarks.lock().unwrap_or_else(PoisonError::into_inner) = remarks;
    }
}
