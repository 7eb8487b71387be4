//! `stanchion release`: removes what a stopped controller left on objects that outlive it.
//!
//! Everything is read before anything is written, and the first failure stops the rest, since order matters: a label
//! may go only after the selector that asks for it. Running it again goes on from there.

mod leaders;
mod read;
mod removal;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use stanchion_control::telemetry::Telemetry;

use crate::controller::{self, KubeFlags};
use crate::job::Job;
use crate::{maintenance, terminal};

#[derive(clap::Args)]
pub struct Release {
    /// The controllers that have been uninstalled, from the whole cluster
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<Job>,
    #[command(flatten)]
    cluster: KubeFlags,
    /// Change nothing: print each write that would be made
    #[arg(long)]
    dry_run: bool,
}

impl Release {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, jobs) = (self.cluster.client().await?, BTreeSet::from_iter(self.jobs));
        match leaders::require_none(&client, &jobs).await {
            Err(refusal) if self.dry_run => {
                terminal::note(format_args!("Without --dry-run this would stop: {refusal:#}"))
            }
            outcome => outcome?,
        }
        let mut plans = Vec::new();
        for &job in jobs.iter().filter(|job| **job != Job::Maintenance) {
            plans.push((job.name(), read::removals(&client, job).await?));
        }
        let writer = controller::writer(self.dry_run, &Telemetry::default());
        for (job, removals) in plans {
            if removals.is_empty() {
                terminal::result(format_args!("{job}: nothing is left to release"));
            }
            for removal in removals {
                match writer.write(job, "remove", &removal, removal.send(&client)).await {
                    Ok(Some(())) => terminal::result(format_args!("{job}: removed {removal}")),
                    Ok(None) => {}
                    Err(error) if error.code() == Some(404) => {}
                    Err(error) => return Err(error).context(format!("cannot remove {removal}; run this again")),
                }
            }
        }
        if jobs.contains(&Job::Maintenance) {
            maintenance::release(&self.cluster, self.dry_run).await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
