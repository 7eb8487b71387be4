//! `stanchion etcd`

mod backup;
mod backups;
mod follow;
mod legacy_args;
mod operator;
mod recover;
mod restore;
mod restore_keys;
mod restore_request;
mod run;
mod side_cluster;
mod status;
mod store;
mod target;

use std::process::ExitCode;

use anyhow::{Context, Result};

pub use legacy_args::as_the_old_operator;
pub use run::{Job, OWN_NAMESPACE};
pub use target::list;

/// Where the kubelet takes a container's termination message from.
const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(clap::Subcommand)]
pub enum Etcd {
    /// Run the operator
    Run(run::Arguments),
    /// Show members, leader, lag, database size, alarms and the last backup
    Status(status::Arguments),
    /// Save a verified snapshot to a file or a bucket, or keep saving every revision
    Backup(backup::Arguments),
    /// List the times and revisions that can be restored
    Backups(backups::Arguments),
    /// Put deleted or changed keys back, and leave the rest alone
    RestoreKeys(restore_keys::Arguments),
    /// Replace a cluster's data with a snapshot, or take it back to a moment
    Restore(restore::Arguments),
    /// Bring back a cluster that has lost its quorum
    Recover(recover::Arguments),
    /// What this program does in the pod of a restored member
    #[command(hide = true)]
    Seed { command: String },
}

impl Etcd {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(arguments) => run::run(arguments).await,
            Self::Status(arguments) => status::run(arguments).await,
            Self::Backup(arguments) => backup::run(arguments).await,
            Self::Backups(arguments) => backups::run(arguments).await,
            Self::RestoreKeys(arguments) => restore_keys::run(arguments).await,
            Self::Restore(arguments) => restore::run(arguments).await,
            Self::Recover(arguments) => recover::run(arguments).await,
            Self::Seed { command } => seed(&command).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

async fn seed(command: &str) -> Result<()> {
    let command = serde_json::from_str(command).context("this image is of another release than the operator")?;
    let Some(report) = stanchion_etcd::restore_helper::run(command).await? else { return Ok(()) };
    std::fs::write(TERMINATION_LOG, serde_json::to_vec(&report)?).context("cannot report to the kubelet")
}

fn mebibytes(bytes: impl TryInto<u64>) -> String {
    format!("{:.1} MiB", bytes.try_into().unwrap_or(0) as f64 / f64::from(1 << 20))
}

/// A silent member costs its whole deadline, so this says what is being waited for.
async fn with_progress<T>(asking: impl Future<Output = T>) -> T {
    let mut asking = std::pin::pin!(asking);
    if let Ok(result) = tokio::time::timeout(std::time::Duration::from_secs(2), &mut asking).await {
        return result;
    }
    crate::terminal::note("Waiting for members that have not answered yet.");
    asking.await
}
