//! `fed rollout`

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use stanchion_control::retry_transient;
use stanchion_federation::admin::{Error, Federation};
use stanchion_federation::api::rollout::{ClusterProgress, Command, HistoryEntry, Phase, RolloutPolicy};
use stanchion_input::go::{format_duration, parse_duration};
use stanchion_input::is_plain_name;
use tokio::time::{Instant, sleep};

use super::{HostFlags, parse_namespace};
use crate::go_bool::GoBool;
use crate::terminal;

const POLL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub enum Rollout {
    /// Follow the latest revision through its stages. Exits with 0 only when it is rolled out
    Status(Status),
    /// List the revisions that are kept
    History(PolicyArgs),
    /// Let the stage begin that waits for approval
    Approve {
        #[command(flatten)]
        policy: PolicyArgs,
        /// Instead, go on without these clusters. They get the revision when it is complete
        #[arg(long, value_name = "CLUSTERS", value_delimiter = ',')]
        skip: Vec<String>,
    },
    /// Give revisions to no further cluster
    Pause(PolicyArgs),
    /// Go on after a pause
    Resume(PolicyArgs),
    /// Start a failed revision again at the first stage
    Retry(PolicyArgs),
    /// Return every cluster to an earlier revision at once. The objects on the host stay as they are
    Undo {
        #[command(flatten)]
        policy: PolicyArgs,
        /// Default: the last complete one before the latest
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<u64>,
        /// Bring its Secrets back too
        #[arg(long, go_bool = false)]
        secrets: bool,
    },
}

#[derive(Args)]
pub struct PolicyArgs {
    /// A RolloutPolicy [default: the namespace's only one]
    #[arg(value_parser = parse_policy)]
    name: Option<String>,
    /// The policy's namespace [default: the context's]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
}

/// kubectl's users write the type too.
fn parse_policy(text: &str) -> Result<String> {
    let typed = text.split_once('/').filter(|(kind, _)| kind.to_lowercase().starts_with("rolloutpolic"));
    let name = typed.map_or(text, |(_, name)| name);
    ensure!(is_plain_name(name), "write the name of a RolloutPolicy; `kubectl get rolloutpolicies` lists them");
    Ok(name.to_owned())
}

impl PolicyArgs {
    async fn read(&self, federation: &Federation) -> Result<RolloutPolicy, Error> {
        let namespace = self.namespace.as_deref().unwrap_or(federation.host.client().default_namespace());
        retry_transient(async || federation.rollout_policy(namespace, self.name.as_deref()).await, Error::is_transient)
            .await
    }
}

impl Rollout {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (Self::Status(Status { policy: args, .. })
        | Self::History(args)
        | Self::Approve { policy: args, .. }
        | Self::Pause(args)
        | Self::Resume(args)
        | Self::Retry(args)
        | Self::Undo { policy: args, .. }) = &self;
        let federation = host.federation().await?;
        let policy = args.read(&federation).await?;
        let command = match &self {
            Self::Status(status) => return status.follow(&federation, policy).await,
            Self::History(_) => {
                terminal::result(history(&policy));
                return Ok(());
            }
            Self::Pause(_) | Self::Resume(_) => {
                let pauses = matches!(self, Self::Pause(_));
                federation.set_paused(&policy, pauses).await?;
                host.done(format_args!(
                    "RolloutPolicy {} is {}",
                    policy.meta.key(),
                    if pauses { "paused" } else { "resumed" }
                ));
                return Ok(());
            }
            Self::Approve { skip, .. } if skip.is_empty() => policy.approval()?,
            Self::Approve { skip, .. } => policy.skip(skip)?,
            Self::Retry(_) => policy.retry()?,
            // As for kubectl, 0 is the default.
            Self::Undo { to_revision, secrets, .. } => policy.undo(to_revision.filter(|to| *to != 0), *secrets)?,
        };
        federation.request(&policy, command.clone()).await?;
        host.done(outcome(&command, policy.status.revision));
        Ok(())
    }
}

fn outcome(command: &Command, revision: u64) -> String {
    match command {
        Command::Approve { stage } => format!("Stage {stage} of revision {revision} is approved"),
        Command::Skip { clusters } => format!("Revision {revision} goes on without {}", clusters.join(", ")),
        Command::Retry => format!("Revision {revision} starts again at the first stage"),
        Command::Undo { to, secrets } => {
            let kept = if *secrets { "Jobs and claims" } else { "Jobs, claims and Secrets" };
            format!("Every cluster returns to revision {to}. {kept} stay as they are")
        }
    }
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Wait until the revision is rolled out or has failed
    #[arg(short, long, go_bool = true)]
    watch: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

impl Status {
    /// A terminal shows the table as it changes. Any other reader gets each new message, and the table at the end.
    async fn follow(&self, federation: &Federation, mut policy: RolloutPolicy) -> Result<()> {
        let (started, key, mut shown) = (Instant::now(), policy.meta.key(), String::new());
        let is_live = self.watch && std::io::stdout().is_terminal() && terminal::allows_colour();
        loop {
            let (phase, message) = current_phase(federation, &policy).await?;
            let has_ended = has_ended(phase);
            let is_late = !self.timeout.is_zero() && started.elapsed() >= self.timeout;
            let is_last = has_ended || is_late || !self.watch;
            let view = if is_live { format!("{}\n\n{message}", stages(&policy)) } else { message.clone() };
            if is_last {
                let table = stages(&policy);
                let _ = if is_live { terminal::screen(table) } else { terminal::try_result(table) };
            } else if std::mem::replace(&mut shown, view) != shown {
                if is_live { _ = terminal::screen(&shown) } else { terminal::note(&shown) }
            }
            match phase {
                Phase::Complete => {
                    terminal::result(format_args!("\nRolloutPolicy {key}: {message}"));
                    return Ok(());
                }
                _ if is_late && !has_ended => {
                    bail!("not rolled out after {}: {message}", format_duration(self.timeout))
                }
                _ if is_last => bail!("{message}"),
                _ => sleep(POLL).await,
            }
            match federation.rollout_policy(key.namespace(), Some(key.name())).await {
                Err(error) if error.is_transient() => {}
                read => policy = read?,
            }
        }
    }
}

fn has_ended(phase: Phase) -> bool {
    matches!(phase, Phase::Complete | Phase::Halted | Phase::RolledBack | Phase::InvalidSpec)
}

/// Right after `kubectl apply`, the status may still be that of the revision before.
async fn current_phase(federation: &Federation, policy: &RolloutPolicy) -> Result<(Phase, String)> {
    let unseen = (Phase::Progressing, "the controller has not seen the latest change".to_owned());
    let Some((phase, message)) = policy.phase() else { return Ok(unseen) };
    let is_current = !has_ended(phase)
        || match federation.covers_latest_edits(policy).await {
            Err(error) if error.is_transient() => false,
            covers => covers?,
        };
    Ok(if is_current { (phase, message.to_owned()) } else { unseen })
}

fn stages(policy: &RolloutPolicy) -> String {
    let row = |ClusterProgress { name, stage, revision, state, message }: &ClusterProgress| {
        vec![stage.to_string(), name.clone(), revision.to_string(), format!("{state:?}"), message.clone()]
    };
    terminal::table(
        &["STAGE", "CLUSTER", "REVISION", "STATE", "MESSAGE"],
        &Vec::from_iter(policy.status.clusters.iter().map(row)),
    )
}

fn history(policy: &RolloutPolicy) -> String {
    let entries = &policy.status.history;
    let row = |HistoryEntry { revision, time, outcome, changes, .. }: &HistoryEntry| {
        vec![revision.to_string(), format!("{time:.0}"), format!("{outcome:?}"), changes.clone()]
    };
    let table =
        terminal::table(&["REVISION", "CREATED", "OUTCOME", "CHANGES"], &Vec::from_iter(entries.iter().map(row)));
    let failed = entries.iter().filter(|entry| !entry.message.is_empty());
    let failures: String = failed.map(|entry| format!("\nRevision {}: {}", entry.revision, entry.message)).collect();
    if failures.is_empty() { table } else { format!("{table}\n{failures}") }
}
