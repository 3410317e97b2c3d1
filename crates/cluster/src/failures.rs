//! Carries a task's error to the client. Ballista passes on only a debug print of it, within its own wording.

use std::error::Error as _;

use ballista_core::error::BallistaError;
use datafusion::common::DataFusionError;
use dft_model::{Error, wire};
use dft_sql::errors::from_engine;

use crate::failure;

const MARK: &str = "dft-analyze-error:";

/// Ballista's own errors stay as they are, since the scheduler acts on them.
pub(crate) fn packed(error: DataFusionError) -> DataFusionError {
    let mut causes = std::iter::successors(error.source(), |cause| cause.source());
    if causes.any(|cause| cause.is::<BallistaError>()) {
        return error;
    }
    let digits: String = wire::encode(&from_engine(&error, &[])).iter().map(|byte| format!("{byte:02x}")).collect();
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
