//! A set of inputs, read when a question first needs them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use dft_formats::darshan::Darshan;
use dft_model::{Columns, Error, Format, Map, Problem, Progress, Recording, Request, Result};

use crate::Inputs;
use crate::job::{Job, Options, RunChoice, runs_of};

/// Sets how many threads all work uses. It must be called before any work, and at most once.
pub fn set_threads(threads: usize) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    pool.map_err(|cause| Error::Usage(format!("cannot use {threads} threads: {cause}")))
}

pub struct Trace {
    inputs: Inputs,
    options: Options,
    progress: Arc<Progress>,
    /// The job, and which columns it was read with.
    loaded: Mutex<Option<(Columns, Arc<Job>)>>,
    /// From the latest query that streamed its input.
    streamed_problems: Mutex<Vec<Problem>>,
}

impl Trace {
    /// Finds the inputs; nothing is read yet. With no paths, the current folder is searched.
    pub fn open(paths: &[PathBuf], options: Options, progress: Arc<Progress>) -> Result<Self> {
        let inputs = Inputs::find(paths)?;
        let streamed_problems = Mutex::new(inputs.problems.clone());
        Ok(Self { inputs, options, progress, loaded: Mutex::default(), streamed_problems })
    }

    /// A trace of the same inputs that holds `job`, which must have all columns.
    pub fn derive(&self, mut job: Job) -> Self {
        // Removing rows frees nothing.
        for chunk in job.recording_mut().events.iter_mut().filter(|chunk| chunk.start.capacity() > 2 * chunk.len()) {
            *chunk = chunk.compacted();
        }
        Self {
            inputs: self.inputs.clone(),
            options: self.options.clone(),
            progress: Arc::clone(&self.progress),
            loaded: Mutex::new(Some((Columns::ALL, Arc::new(job)))),
            streamed_problems: Mutex::default(),
        }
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
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((held, job)) = &*loaded
            && held.union(columns) == *held
        {
            return Ok(Arc::clone(job));
        }
        let columns = loaded.take().map_or(Columns::ANALYSIS, |(held, _)| held).union(columns);
        let job = Arc::new(Job::new(self.read(columns)?, &self.options)?);
        *loaded = Some((columns, Arc::clone(&job)));
        Ok(job)
    }

    /// Visits each run among the inputs, with its id where there are several.
    pub fn map_runs<T>(&self, mut visit: impl FnMut(Option<&str>, &Job) -> Result<T>) -> Result<Vec<T>> {
        if self.options.run != RunChoice::Single || self.loaded().is_some() {
            return Ok(vec![visit(None, &*self.job()?)?]);
        }
        let recording = self.read(Columns::ANALYSIS)?;
        self.set_streamed_problems(recording.problems.clone());
        let runs = runs_of(&recording);
        if runs.len() < 2 {
            return Ok(vec![visit(None, &Job::new(recording, &self.options)?)?]);
        }
        let options = |run: &str| Options { run: RunChoice::Named(run.into()), ..self.options.clone() };
        if recording.darshan.logs.len() == recording.sources.len() {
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

    fn read(&self, columns: Columns) -> Result<Recording> {
        let recording = self.inputs.read(&Request { columns, progress: Arc::clone(&self.progress) });
        self.progress.begin(0);
        recording
    }

    /// The job, if it has been read.
    pub fn loaded(&self) -> Option<Arc<Job>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|(_, job)| Arc::clone(job))
    }

    /// The problems met in what has been read so far.
    pub fn problems(&self) -> Vec<Problem> {
        let streamed = || self.streamed_problems.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.loaded().map_or_else(streamed, |job| job.problems.clone())
    }

    pub(crate) fn set_streamed_problems(&self, problems: Vec<Problem>) {
        *self.streamed_problems.lock().unwrap_or_else(PoisonError::into_inner) = problems;
    }
}
