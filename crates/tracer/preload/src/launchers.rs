//! The variables through which launchers tell a process its rank. `dft-tracer` compiles this file too.

#[allow(dead_code, reason = "the library needs only the rank, and `record` the rest")]
pub struct Launcher {
    pub rank: &'static str,
    /// The rank counts only beside this: `RANK` is a common word, and Slurm gives its batch script a rank too.
    pub witness: &'static str,
    /// The number of ranks is the first of these that is set.
    pub size: &'static [&'static str],
    /// Those of these that are set are the same in all ranks of a launch, and tell launches apart.
    pub job: &'static [&'static str],
}

const SCHEDULED_SIZE: &[&str] = &["PMI_SIZE", "SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE"];
const SCHEDULED_JOB: &[&str] = &["SLURM_JOB_ID", "SLURM_STEP_ID", "PALS_APID", "FLUX_JOB_ID", "PMIX_NAMESPACE"];

const fn scheduled(rank: &'static str, witness: &'static str) -> Launcher {
    Launcher { rank, witness, size: SCHEDULED_SIZE, job: SCHEDULED_JOB }
}

/// In order of precedence: `torchrun` inside `srun` knows better than `srun`.
pub const LAUNCHERS: [Launcher; 8] = [
    Launcher {
        rank: "RANK",
        witness: "WORLD_SIZE",
        size: &["WORLD_SIZE"],
        job: &["TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID"],
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        witness: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Launcher {
        rank: "MV2_COMM_WORLD_RANK",
        witness: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        job: &["MPIRUN_ID", "SLURM_JOB_ID"],
    },
    scheduled("PMI_RANK", "PMI_RANK"),
    scheduled("PMIX_RANK", "PMIX_RANK"),
    scheduled("PALS_RANKID", "PALS_RANKID"),
    scheduled("FLUX_TASK_RANK", "FLUX_TASK_RANK"),
    scheduled("SLURM_PROCID", "SLURM_STEP_ID"),
];
