//! `stanchion status`: what is unhealthy, in progress or held across the jobs, and why.
//!
//! ```text
//! read (I/O) ──> Picture ──> evaluate (pure) ──> Report ──> text, or JSON
//! ```

mod evaluate;
mod picture;
mod read;
mod report;
mod text;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use stanchion_control::task::termination;
use tokio::time::{Instant, sleep};

use crate::controller::KubeFlags;
use crate::{fed, terminal};
pub use picture::Job;
pub use read::{leases, owner};
use report::Report;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    cluster: KubeFlags,
    /// Keep reading, and show each change
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
    /// Where to look for a federation that has no Lease of ours
    #[arg(long, default_value = fed::DEFAULT_NAMESPACE, value_name = "NAME", value_parser = fed::parse_namespace)]
    kubefed_namespace: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

impl Status {
    pub async fn run(self) -> Result<ExitCode> {
        let client = self.cluster.client().await?;
        let report = if self.watch {
            self.watch_reports(&client).await?
        } else {
            let report = self.report(&client).await;
            terminal::result(match self.output {
                Format::Text => text::render(&report),
                Format::Json => serde_json::to_string_pretty(&report)?,
            });
            Some(report)
        };
        Ok(ExitCode::from(u8::from(report.is_none_or(|report| report.needs_attention))))
    }

    async fn report(&self, client: &Client) -> Report {
        evaluate::evaluate(&read::read(client, &self.kubefed_namespace).await)
    }

    /// Returns the last report, on a signal or when nobody reads the output any more.
    async fn watch_reports(&self, client: &Client) -> Result<Option<Report>> {
        let (mut stop, mut shown) = (pin!(termination().context("cannot listen for signals")?), None);
        loop {
            let started = Instant::now();
            let report = tokio::select! {
                report = self.report(client) => report,
                () = &mut stop => return Ok(shown),
            };
            if shown.as_ref() != Some(&report) {
                let is_read = match self.output {
                    Format::Json => terminal::try_result(serde_json::to_string(&report)?),
                    Format::Text => {
                        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ");
                        terminal::screen(format_args!("Since {now}\n{}\n", text::render(&report)))
                    }
                };
                shown = Some(report);
                if !is_read {
                    return Ok(shown);
                }
            }
            tokio::select! {
                // A large federation is slow to list, and should not be listed without a break.
                () = sleep(WATCH_INTERVAL.max(started.elapsed())) => {}
                () = &mut stop => return Ok(shown),
            }
        }
    }
}
