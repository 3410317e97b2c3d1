//! Carries a task's error to the client. Ballista passes on only a debug print of it, within its own wording.

use std::error::Error as _;

use ballista_core::error::BallistaError;
use datafusion::common::DataFusionError;
use datafusion::execution::TaskContext;
use dft_model::{Error, wire};
use dft_sql::errors::from_engine;

use crate::failure;

const MARK: &str = "dft-analyze-error:";

/// Asks the client to submit the job anew.
pub(crate) const START_OVER: &str = "dft-analyze-start-over";

/// When an executor is lost with shuffled data, Ballista runs the stages that it was part of again. But it keeps what
/// their finished tasks had passed on, and those rows then count twice. So no stage may run a second time.
pub(crate) fn check_first_attempt(task: &TaskContext) -> Result<(), DataFusionError> {
    // The id reads `TID job/stage.attempt/task.attempt`.
    match task.task_id().is_some_and(|id| id.rsplit('/').nth(1).is_some_and(|stage| stage.ends_with(".0"))) {
        true => Ok(()),
        false => Err(DataFusionError::Execution(START_OVER.into())),
    }
}

/// None for a lost peer or a failed write, on which the scheduler has to act.
fn own_cause(error: &DataFusionError) -> Option<Error> {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(wrapper) = cause.downcast_ref::<BallistaError>() => {
            match wrapper {
                BallistaError::DataFusionError(inner) => own_cause(inner),
                BallistaError::ArrowError(inner) => inner.source().is_none().then(|| failure(inner)),
                _ => None,
            }
        }
        DataFusionError::IoError(_) => None,
        root => Some(from_engine(root, &[])),
    }
}

pub(crate) fn packed(error: DataFusionError) -> DataFusionError {
    let Some(cause) = own_cause(&error) else { return error };
    let digits: String = wire::encode(&cause).iter().map(|byte| format!("{byte:02x}")).collect();
    DataFusionError::Execution(format!("{MARK}{digits}"))
}

/// Why a job failed, given the scheduler's account.
pub(crate) fn unpacked(account: &str) -> Error {
    let ours = account.split_once(MARK).and_then(|(_, digits)| {
        let byte = |index: usize| u8::from_str_radix(digits.get(2 * index..2 * index + 2)?, 16).ok();
        wire::decode(&(0..).map_while(byte).collect::<Vec<u8>>()).ok()
    });
    ours.unwrap_or_else(|| failure(format!("the job failed on the cluster: {}", account.trim())))
}
