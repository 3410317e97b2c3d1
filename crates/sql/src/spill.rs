//! Makes sorts and groupings work in runs once they are large, and keeps those runs with the rest of the spilled data.

use std::fmt;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use datafusion::common::{Result, resources_err};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;

pub(crate) fn runtime(threads: usize) -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Shares { threads }))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(Arc::new(Runs))))
        .build_arc()
}

/// Refuses only an operator that can spill and already holds its share, so no query fails for want of memory.
#[derive(Debug)]
struct Shares {
    threads: usize,
}

impl fmt::Display for Shares {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        "shares"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, reservation: &MemoryReservation, _: usize) -> Result<()> {
        const LEAST_SHARE: usize = 32 << 20;
        let share = (dft_memory::limit() / 6 / self.threads).max(LEAST_SHARE);
        if reservation.consumer().can_spill() && reservation.size() > share {
            return resources_err!("{} holds its share of the memory limit", reservation.consumer().name());
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        0
    }
}

struct Runs;

impl TempFileFactory for Runs {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Run::default()))
    }
}

/// Unlike a file of its own, it takes no descriptor and leaves nothing behind.
#[derive(Clone, Default)]
struct Run(Arc<Mutex<Vec<Bytes>>>);

impl Run {
    fn parts(&self) -> MutexGuard<'_, Vec<Bytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SpillFile for Run {
    fn size(&self) -> Option<u64> {
        None
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        // A run can be read while it is still being written.
        let run = self.clone();
        Ok(Box::pin(futures::stream::iter((0..).map_while(move |index| run.parts().get(index).cloned().map(Ok)))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Run {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = dft_memory::bulk(|| Bytes::copy_from_slice(bytes));
        self.parts().push(part);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Run {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
