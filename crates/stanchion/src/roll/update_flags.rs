//! The flags of `rolling-update cluster`: all of kops's, old and current, and ours.

use std::time::Duration;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use stanchion_input::go::parse_duration;
use stanchion_roll::api::options::{Action, DoneWhen, Intervals, Options};
use stanchion_roll::api::{Amount, RollingUpdate};
use stanchion_roll::run::live::{Command, GroupSource, Setup};

use super::cluster_flags::ClusterFlags;
use super::drain_flags::{ControlPlaneFlags, OverrideFlags};
use crate::go_bool::GoBool;
use crate::terminal::Format;

/// With no evidence to wait for, a roll should at least be no faster than kops's.
const KOPS_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct UpdateFlags {
    /// Replace the instances, instead of showing what would be done
    #[arg(short, long, go_bool = false)]
    pub yes: bool,
    /// Replace every instance, outdated or not
    #[arg(long, go_bool = false)]
    force: bool,
    /// Leave Kubernetes alone, and only terminate: no surge, drain, validation or etcd check
    #[arg(long, go_bool = false)]
    cloudonly: bool,
    /// Ask before going on after each instance
    #[arg(short, long, go_bool = false)]
    interactive: bool,
    /// Give up an unfinished roll: remove its cordons, taints and tags
    #[arg(long, go_bool = false)]
    abort: bool,
    /// Go ahead outside the windows of the cluster's MaintenancePolicies
    #[arg(long, go_bool = false)]
    now: bool,
    /// With json, the preview is one object and a roll is one event a line
    #[arg(short, long, value_enum, default_value_t = Format::Table, value_name = "FORMAT")]
    pub output: Format,

    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    safety: Safety,
    #[command(flatten)]
    replacement: Replacement,
}

#[derive(Args)]
#[command(next_help_heading = "Pace")]
struct Pace {
    /// Extra instances a group may run, as a number or a percentage [default: the group's rollingUpdate, or 1]
    #[arg(long, value_name = "AMOUNT")]
    max_surge: Option<Amount>,
    /// Instances a group may lack [default: the group's rollingUpdate, or 1 where it cannot surge]
    #[arg(long, value_name = "AMOUNT")]
    max_unavailable: Option<Amount>,
    /// The least time from the end of a control-plane instance to the next step [default: 0s; 15s with --cloudonly]
    #[arg(long, visible_alias = "master-interval", value_name = "DURATION", value_parser = parse_duration)]
    control_plane_interval: Option<Duration>,
    /// The same for workers
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    node_interval: Option<Duration>,
    /// The same for bastions
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    bastion_interval: Option<Duration>,
    /// A pause between a node's drain and its end
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    post_drain_delay: Duration,
    /// How long a worker outlasts its cordon for a Service's or Ingress's load balancer that cannot be asked
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    service_balancer_delay: Duration,
    /// How long to wait for the cluster to recover, and to retry any error
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_duration)]
    validation_timeout: Duration,
    /// How long to wait for a node's holds, and then for its next pod to leave; 0 waits for ever
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// How long to wait for an instance to leave its load balancers
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_duration)]
    deregister_timeout: Duration,
    /// How long a pod's successor may be without a node, before the pod is evicted without one
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    surge_timeout: Duration,
    /// How long to wait for Jobs and do-not-disrupt pods once only their nodes are left
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = parse_duration)]
    work_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Safety")]
struct Safety {
    /// Validations that must pass in a row, a second apart; 0 skips validation
    #[arg(long, default_value_t = 2, value_name = "COUNT")]
    validate_count: u32,
    /// With false, end an instance whose pods outlast --drain-timeout
    #[arg(long, go_bool = true)]
    fail_on_drain_error: bool,
    /// With false, go on after --validation-timeout, unless etcd is at risk
    #[arg(long, go_bool = true)]
    fail_on_validate_error: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    control_plane: ControlPlaneFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Without AWS")]
struct Replacement {
    /// A shell command that upgrades, reboots, rebuilds or replaces the drained node $STANCHION_NODE_NAME
    #[arg(long, value_name = "COMMAND", requires = "selector")]
    replace_with: Option<String>,
    /// The label selector of the nodes to replace; '' selects all
    #[arg(short = 'l', long, visible_alias = "node-selector", requires = "replace_with")]
    selector: Option<String>,
    /// How long the command may run
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = parse_duration)]
    replace_timeout: Duration,
    /// The command leaves a node's disks as they are, so local volumes survive it
    #[arg(long, go_bool = false, requires = "replace_with")]
    keeps_disks: bool,
    /// What shows that the command has done its work, besides a reboot or a rebuild
    #[arg(long, value_enum, default_value_t = Evidence::Auto, value_name = "EVIDENCE")]
    done_when: Evidence,
    /// A name for this change. Each node that is done is marked with it, and nodes that have it are skipped
    #[arg(long, value_name = "NAME", requires = "replace_with", value_parser = parse_revision)]
    revision: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Evidence {
    /// A restart of the kubelet that no reboot follows within 70 seconds
    Auto,
    /// Nothing else, and the command is never cut short after the reboot
    Reboot,
    /// A restart of the kubelet
    Kubelet,
    /// The command's success
    Command,
}

fn parse_revision(text: &str) -> anyhow::Result<String> {
    const LONGEST: usize = 253;
    ensure!((1..=LONGEST).contains(&text.trim().len()), "give a name of 1 to {LONGEST} characters");
    Ok(text.trim().to_owned())
}

impl UpdateFlags {
    pub fn options(&self) -> anyhow::Result<Options> {
        let (pace, safety, replacement) = (&self.pace, &self.safety, &self.replacement);
        let is_zero = |amount| matches!(amount, Some(Amount::Count(0) | Amount::Percent(0)));
        ensure!(
            !(is_zero(pace.max_surge) && is_zero(pace.max_unavailable)),
            "--max-surge and --max-unavailable cannot both be 0"
        );
        ensure!(
            !pace.validation_timeout.is_zero(),
            "--validation-timeout must be above 0; --validate-count=0 skips validation"
        );
        let interval = if self.cloudonly { KOPS_INTERVAL } else { Duration::ZERO };
        Ok(Options {
            selection: self.cluster.selection(),
            rolling_update: RollingUpdate {
                max_surge: pace.max_surge,
                max_unavailable: pace.max_unavailable,
                drain_and_terminate: None,
            },
            action: if replacement.replace_with.is_some() { Action::RunCommand } else { Action::Terminate },
            done_when: match replacement.done_when {
                Evidence::Auto => DoneWhen::Auto,
                Evidence::Reboot => DoneWhen::Reboot,
                Evidence::Kubelet => DoneWhen::Kubelet,
                Evidence::Command => DoneWhen::Command,
            },
            revision: replacement.revision.clone(),
            force: self.force,
            interactive: self.interactive,
            abort: self.abort,
            intervals: Intervals {
                bastion: pace.bastion_interval.unwrap_or(interval),
                control_plane: pace.control_plane_interval.unwrap_or(interval),
                node: pace.node_interval.unwrap_or(interval),
            },
            ignores_windows: self.now,
            pre_drain_delay: Duration::ZERO,
            post_drain_delay: pace.post_drain_delay,
            service_balancer_delay: pace.service_balancer_delay,
            validation_timeout: pace.validation_timeout,
            validate_count: safety.validate_count,
            drain_timeout: pace.drain_timeout,
            deregister_timeout: pace.deregister_timeout,
            surge_timeout: pace.surge_timeout,
            work_timeout: pace.work_timeout,
            keeps_disks: replacement.keeps_disks,
            allowed_losses: safety.overrides.allowed_losses(),
            fail_on_drain_error: safety.fail_on_drain_error,
            fail_on_validate_error: safety.fail_on_validate_error,
            ignored_holds: safety.overrides.ignored_holds(),
        })
    }

    /// Where a roll of `--replace-with` would be, for an `--abort` that does not say which kind of roll it means.
    pub fn setup_for_plain_abort(&self) -> anyhow::Result<Option<Setup>> {
        if !self.abort || self.cloudonly || self.replacement.replace_with.is_some() {
            return Ok(None);
        }
        self.setup_of(GroupSource::Nodes { cluster: self.cluster.given_name()?, selector: None, command: None })
            .map(Some)
    }

    pub fn setup(&self) -> anyhow::Result<Setup> {
        let Replacement { replace_with, selector, replace_timeout, .. } = &self.replacement;
        let group_source = match replace_with {
            Some(line) => {
                ensure!(!self.cloudonly, "--replace-with finds its nodes in Kubernetes, so it cannot be --cloudonly");
                ensure!(!line.trim().is_empty(), "--replace-with needs a command");
                let command = Command { line: line.clone(), timeout: *replace_timeout };
                GroupSource::Nodes {
                    cluster: self.cluster.given_name()?,
                    selector: selector.clone(),
                    command: Some(command),
                }
            }
            None => self.cluster.cloud_group_source()?,
        };
        self.setup_of(group_source)
    }

    fn setup_of(&self, group_source: GroupSource) -> anyhow::Result<Setup> {
        let probes = self.safety.control_plane.probe_settings()?;
        Ok(Setup { group_source, access: self.cluster.access(), cloud_only: self.cloudonly, probes })
    }
}
