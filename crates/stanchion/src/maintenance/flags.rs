//! The flags of `maintenance run` and `maintenance agent`: all of kured's, and ours.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser, ValueEnum};
use kube::core::Selector;
use stanchion_control::selector;
use stanchion_input::given;
use stanchion_input::go::parse_duration;
use stanchion_roll::api::object::parse_url;
use stanchion_roll::api::options::{Intervals, Options};
use stanchion_roll::api::policy::AlertFilter;
use stanchion_roll::api::window::{Window, WindowText};
use stanchion_roll::maintenance::agent::host::{Host, RebootMethod, Sentinel, Words};
use stanchion_roll::maintenance::api::keys::PLAN_NAMESPACE;
use stanchion_roll::maintenance::api::settings::{IMAGE_PULL_POLICY, RebootSettings, Settings, Templates};
use stanchion_roll::maintenance::api::webhook::{Slack, Webhook};
use stanchion_roll::picture::{DrainRules, Eviction, Labels};

use crate::controller::{is_in_pod, parse_listen_address};
use crate::go_bool::GoBool;
use crate::roll::drain_flags::{ControlPlaneFlags, OverrideFlags};
use crate::{fed, logging};

/// So that a sentinel which an upgrade leaves is seen while the node is still drained.
const FILE_PERIOD: Duration = Duration::from_secs(1);
const COMMAND_PERIOD: Duration = Duration::from_hours(1);
const METRICS_PORT: u16 = 8080;

#[derive(Parser)]
#[group(id = "maintenance")]
pub struct Flags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub agent: AgentFlags,
    #[command(flatten)]
    when: WhenFlags,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    pub control_plane: ControlPlaneFlags,
    #[command(flatten)]
    notices: NoticeFlags,
}

#[derive(Args)]
pub struct ProcessFlags {
    /// The host of --metrics-port
    #[arg(long, env = "KURED_METRICS_HOST", value_name = "HOST")]
    metrics_host: Option<String>,
    /// Where to listen without --listen-addr
    #[arg(long, env = "KURED_METRICS_PORT", value_name = "PORT")]
    metrics_port: Option<u16>,
    #[arg(id = "kured_log_format", long = "kured-log-format", env = "KURED_LOG_FORMAT", hide = true)]
    pub log_format: Option<logging::Format>,
}

#[derive(Args)]
#[command(next_help_heading = "For the agent")]
pub struct AgentFlags {
    /// The name of the node that the agent runs on
    #[arg(long, env = "KURED_NODE_ID", value_name = "NODE")]
    pub node_id: Option<String>,
    /// The file that asks for a reboot
    #[arg(long, env = "KURED_REBOOT_SENTINEL", default_value = "/var/run/reboot-required", value_name = "FILE")]
    reboot_sentinel: PathBuf,
    /// In place of the file, a command that succeeds if a reboot is needed
    #[arg(long, env = "KURED_REBOOT_SENTINEL_COMMAND", value_name = "COMMAND")]
    reboot_sentinel_command: Option<String>,
    /// How often to look [default: 1s for the file, 1h for the command]
    #[arg(long, env = "KURED_PERIOD", value_name = "DURATION", value_parser = parse_duration)]
    period: Option<Duration>,
    #[arg(long, env = "KURED_REBOOT_METHOD", default_value = "command", value_name = "METHOD")]
    reboot_method: Method,
    /// In a pod, it runs on the host
    #[arg(long, env = "KURED_REBOOT_COMMAND", default_value = "/bin/systemctl reboot", value_name = "COMMAND")]
    reboot_command: Words,
    /// For the host's first process. The default makes systemd reboot
    #[arg(long, env = "KURED_REBOOT_SIGNAL", default_value_t = 39, value_name = "NUMBER")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=64))]
    reboot_signal: i32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    Command,
    Signal,
}

#[derive(Args)]
#[command(next_help_heading = "When nodes go")]
struct WhenFlags {
    /// Serve the Plans of this namespace only. Whoever may write one there is root on every node
    #[arg(long, env = "STANCHION_PLAN_NAMESPACE", default_value = PLAN_NAMESPACE, value_name = "NAME")]
    #[arg(value_parser = fed::parse_namespace)]
    plan_namespace: String,
    /// The most nodes that may be unavailable, whatever a policy allows [default: 1 where no policy says]
    #[arg(long, env = "KURED_CONCURRENCY", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Begin reboots on these days only
    #[arg(long, env = "KURED_REBOOT_DAYS", value_name = "DAY", value_delimiter = ',')]
    reboot_days: Vec<String>,
    /// Begin reboots from this time of day
    #[arg(long, env = "KURED_START_TIME", value_name = "TIME")]
    start_time: Option<String>,
    /// Begin reboots until this time of day
    #[arg(long, env = "KURED_END_TIME", value_name = "TIME")]
    end_time: Option<String>,
    /// Of those times [default: UTC]
    #[arg(long, env = "KURED_TIME_ZONE", value_name = "ZONE")]
    time_zone: Option<String>,
    /// Begin no reboot of a node that runs such a pod. May be repeated
    #[arg(long, env = "KURED_BLOCKING_POD_SELECTOR", value_name = "SELECTOR")]
    blocking_pod_selector: Vec<String>,
    /// Begin no node while this Prometheus has an alert
    #[arg(long, env = "KURED_PROMETHEUS_URL", hide_env_values = true, value_name = "URL")]
    prometheus_url: Option<String>,
    /// Ignore the alerts whose names match
    #[arg(long, env = "KURED_ALERT_FILTER_REGEXP", value_name = "REGEXP")]
    alert_filter_regexp: Option<String>,
    /// Ignore all other alerts instead
    #[arg(long, env = "KURED_ALERT_FILTER_MATCH_ONLY", go_bool = false)]
    alert_filter_match_only: bool,
    /// Ignore alerts that are pending
    #[arg(long, env = "KURED_ALERT_FIRING_ONLY", go_bool = false)]
    alert_firing_only: bool,
    /// The least time from one node's return to the next node
    #[arg(long, env = "KURED_LOCK_RELEASE_DELAY", default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    lock_release_delay: Duration,
    /// Where kured's DaemonSet is. Nothing is done while it runs
    #[arg(long, env = "KURED_DS_NAMESPACE", default_value = "kube-system", value_name = "NAME")]
    ds_namespace: String,
    /// Its name
    #[arg(long, env = "KURED_DS_NAME", default_value = "kured", value_name = "NAME")]
    ds_name: String,
    #[arg(long, env = "KURED_LOCK_ANNOTATION", hide = true)]
    lock_annotation: Option<String>,
    #[arg(long, env = "KURED_LOCK_TTL", hide = true, default_value = "0s", value_parser = parse_duration)]
    lock_ttl: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "How nodes go")]
struct DrainFlags {
    /// When the images of a Plan's Jobs are pulled
    #[arg(long, env = "SYSTEM_UPGRADE_JOB_IMAGE_PULL_POLICY", default_value = IMAGE_PULL_POLICY, value_name = "POLICY")]
    #[arg(value_parser = [IMAGE_PULL_POLICY, "Always", "Never"])]
    job_image_pull_policy: String,
    /// How long to wait for a node's holds, and then for its next pod to leave; 0 waits for ever
    #[arg(long, env = "KURED_DRAIN_TIMEOUT", default_value = "15m", value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// How long a node may be away, and the cluster may take to recover, before that is trouble
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_duration)]
    validation_timeout: Duration,
    /// How long a pod's successor may be without a node, before the pod is evicted without one
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    surge_timeout: Duration,
    /// How long a worker outlasts its cordon for a Service's or Ingress's load balancer
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    service_balancer_delay: Duration,
    /// A pause between a node's cordon and its drain
    #[arg(long, env = "KURED_DRAIN_DELAY", default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    drain_delay: Duration,
    /// A pause between a node's drain and its reboot or upgrade
    #[arg(long, env = "KURED_REBOOT_DELAY", default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    reboot_delay: Duration,
    /// For a reboot, the time that each pod gets to stop; below 0, its own
    #[arg(long, env = "KURED_DRAIN_GRACE_PERIOD", default_value_t = -1, value_name = "SECONDS", allow_negative_numbers = true)]
    drain_grace_period: i64,
    /// For a reboot, evict only these pods
    #[arg(long, env = "KURED_DRAIN_POD_SELECTOR", value_name = "SELECTOR")]
    drain_pod_selector: Option<String>,
    /// For a reboot, do not wait for a pod that has been stopping for this long; 0 always waits
    #[arg(long, env = "KURED_SKIP_WAIT_FOR_DELETE_TIMEOUT", default_value_t = 0, value_name = "SECONDS")]
    skip_wait_for_delete_timeout: u64,
    /// Reboot a node whose pods outlast --drain-timeout
    #[arg(long, env = "KURED_FORCE_REBOOT", go_bool = false)]
    force_reboot: bool,
    /// Set kured's annotations on a node that is being rebooted
    #[arg(long, env = "KURED_ANNOTATE_NODES", go_bool = false)]
    annotate_nodes: bool,
    /// Labels for a node that is about to be rebooted
    #[arg(long, env = "KURED_PRE_REBOOT_NODE_LABELS", value_name = "KEY=VALUE", value_delimiter = ',')]
    pre_reboot_node_labels: Vec<String>,
    /// Labels for when it is back
    #[arg(long, env = "KURED_POST_REBOOT_NODE_LABELS", value_name = "KEY=VALUE", value_delimiter = ',')]
    post_reboot_node_labels: Vec<String>,
    /// A PreferNoSchedule taint for the nodes that wait for a reboot
    #[arg(long, env = "KURED_PREFER_NO_SCHEDULE_TAINT", value_name = "KEY")]
    prefer_no_schedule_taint: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Notices")]
struct NoticeFlags {
    /// A webhook that takes JSON, or Slack's: https://, generic:// or slack://
    #[arg(long, env = "KURED_NOTIFY_URL", hide_env_values = true, value_name = "URL")]
    notify_url: Option<String>,
    /// The notice as a node is begun; %s is its name
    #[arg(long, env = "KURED_MESSAGE_TEMPLATE_DRAIN", value_name = "TEXT")]
    message_template_drain: Option<String>,
    /// The notice as it is rebooted
    #[arg(long, env = "KURED_MESSAGE_TEMPLATE_REBOOT", value_name = "TEXT")]
    message_template_reboot: Option<String>,
    /// The notice when it is back in service
    #[arg(long, env = "KURED_MESSAGE_TEMPLATE_UNCORDON", value_name = "TEXT")]
    message_template_uncordon: Option<String>,
    #[arg(long, env = "KURED_SLACK_HOOK_URL", hide = true)]
    slack_hook_url: Option<String>,
    #[arg(long, env = "KURED_SLACK_USERNAME", hide = true)]
    slack_username: Option<String>,
    #[arg(long, env = "KURED_SLACK_CHANNEL", hide = true)]
    slack_channel: Option<String>,
}

impl ProcessFlags {
    pub fn metrics_address(&self) -> Result<Option<SocketAddr>> {
        let host = given(self.metrics_host.as_deref());
        if host.is_none() && self.metrics_port.is_none() {
            return Ok(None);
        }
        let host =
            host.map(|host| if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host });
        let address = format!("{}:{}", host.unwrap_or_default(), self.metrics_port.unwrap_or(METRICS_PORT));
        parse_listen_address(&address).map(Some).context("--metrics-host")
    }
}

impl AgentFlags {
    /// With how often to look for its sentinel.
    pub fn host(&self) -> Result<(Host, Duration)> {
        let command = given(self.reboot_sentinel_command.as_deref()).map(|line| line.parse::<Words>()).transpose();
        let (sentinel, period) = match command.map_err(|remedy| anyhow!("--reboot-sentinel-command: {remedy}"))? {
            Some(words) => (Sentinel::Command(words), COMMAND_PERIOD),
            None => (Sentinel::File(self.reboot_sentinel.clone()), FILE_PERIOD),
        };
        let method = match self.reboot_method {
            Method::Command => RebootMethod::Command(self.reboot_command.clone()),
            Method::Signal => RebootMethod::Signal(self.reboot_signal),
        };
        let period = self.period.unwrap_or(period);
        ensure!(!period.is_zero(), "--period must be above 0");
        Ok((Host { sentinel, method, is_in_pod: is_in_pod() }, period))
    }
}

impl Flags {
    /// For commands that have none of these flags.
    pub fn from_variables() -> Result<Self> {
        Ok(Self::try_parse_from(["maintenance"])?)
    }

    pub fn settings(&self) -> Result<Settings> {
        let (when, drain, notices) = (&self.when, &self.drain, &self.notices);
        ensure!(!drain.validation_timeout.is_zero(), "--validation-timeout must be above 0");
        when.refuse_lock_flags()?;
        let interval = when.lock_release_delay;
        let defaults = Settings::default();
        Ok(Settings {
            options: Options {
                intervals: Intervals { bastion: interval, control_plane: interval, node: interval },
                pre_drain_delay: drain.drain_delay,
                post_drain_delay: drain.reboot_delay,
                drain_timeout: drain.drain_timeout,
                validation_timeout: drain.validation_timeout,
                surge_timeout: drain.surge_timeout,
                service_balancer_delay: drain.service_balancer_delay,
                allowed_losses: self.overrides.allowed_losses(),
                ignored_holds: self.overrides.ignored_holds(),
                ..defaults.options
            },
            plan_namespace: when.plan_namespace.clone(),
            image_pull_policy: drain.job_image_pull_policy.clone(),
            own_pod: None,
            kured: (when.ds_namespace.clone(), when.ds_name.clone()),
            max_unavailable: when.concurrency.map(usize::from),
            alerts: match given(when.prometheus_url.as_deref()) {
                Some(url) => {
                    Some((parse_url(&url).map_err(|it| anyhow!("--prometheus-url: {it}"))?, when.alert_filter()?))
                }
                None => None,
            },
            reboots: self.reboot_settings()?,
            templates: Templates {
                started: given(notices.message_template_drain.as_deref()),
                rebooting: given(notices.message_template_reboot.as_deref()),
                finished: given(notices.message_template_uncordon.as_deref()),
            },
        })
    }

    fn reboot_settings(&self) -> Result<RebootSettings> {
        let (when, drain) = (&self.when, &self.drain);
        let days = non_empty(&when.reboot_days);
        let (start, end, zone) = (when.start_time.as_deref(), when.end_time.as_deref(), when.time_zone.as_deref());
        let blocking = non_empty(&when.blocking_pod_selector);
        let pod_selector = given(drain.drain_pod_selector.as_deref()).map(|text| selector::parse(&text)).transpose();
        Ok(RebootSettings {
            windows: Window::parse_as_kured(WindowText { days: &days, start, end, zone })
                .context("--reboot-days, --start-time, --end-time and --time-zone")?,
            blocking_pods: blocking
                .iter()
                .map(|text| selector::parse(text))
                .collect::<Result<Vec<Selector>, _>>()
                .context("--blocking-pod-selector")?,
            drain: DrainRules {
                pod_selector: pod_selector.context("--drain-pod-selector")?.unwrap_or_default(),
                ignores_timeout: drain.force_reboot,
                skips_stopping_after: Some(Duration::from_secs(drain.skip_wait_for_delete_timeout))
                    .filter(|it| !it.is_zero()),
                eviction: Eviction {
                    grace_period: u64::try_from(drain.drain_grace_period).ok().map(Duration::from_secs),
                    ignores_budgets: false,
                },
                ..DrainRules::default()
            },
            annotates: drain.annotate_nodes,
            labels_before: labels(&drain.pre_reboot_node_labels).context("--pre-reboot-node-labels")?,
            labels_after: labels(&drain.post_reboot_node_labels).context("--post-reboot-node-labels")?,
            taint: given(drain.prefer_no_schedule_taint.as_deref()),
        })
    }

    pub fn webhook(&self) -> Result<Option<Webhook>> {
        let NoticeFlags { notify_url, slack_hook_url, slack_username, slack_channel, .. } = &self.notices;
        if let Some(url) = given(notify_url.as_deref()) {
            return Webhook::parse(&url).map(Some).context("--notify-url");
        }
        let hook =
            given(slack_hook_url.as_deref()).map(|url| Webhook::parse(&url)).transpose().context("--slack-hook-url")?;
        let slack =
            Slack { channel: given(slack_channel.as_deref()), username: given(slack_username.as_deref()), token: None };
        Ok(hook.map(|hook| Webhook { slack: Some(slack), ..hook }))
    }
}

impl WhenFlags {
    fn refuse_lock_flags(&self) -> Result<()> {
        ensure!(
            self.lock_ttl.is_zero(),
            "remove --lock-ttl: the lock is a Lease that lapses by itself, and a deleted node holds nothing up. \
             Use --validation-timeout to say when a node that stays away is trouble"
        );
        ensure!(
            given(self.lock_annotation.as_deref()).is_none_or(|name| name == "weave.works/kured-node-lock"),
            "remove --lock-annotation: the lock is a Lease. To stop maintenance, set `paused: true` in a MaintenancePolicy"
        );
        Ok(())
    }

    fn alert_filter(&self) -> Result<AlertFilter> {
        let names = given(self.alert_filter_regexp.as_deref());
        AlertFilter::new(names, self.alert_filter_match_only, self.alert_firing_only).context("--alert-filter-regexp")
    }
}

fn non_empty(texts: &[String]) -> Vec<String> {
    texts.iter().filter_map(|text| given(Some(text))).collect()
}

fn labels(pairs: &[String]) -> Result<Labels> {
    let label = |pair: &String| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        selector::is_valid_label(key, value).then(|| (key.to_owned(), value.to_owned()))
    };
    non_empty(pairs)
        .iter()
        .map(|pair| {
            label(pair).with_context(|| format!("{pair:?} is no label: write KEY=VALUE, of letters, digits and -_."))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Result<Flags> {
        Ok(Flags::try_parse_from(["maintenance"].into_iter().chain(line.split_whitespace()))?)
    }

    #[test]
    fn kureds_flags_keep_their_meanings() {
        let flags = flags(
            "--node-id a --force-reboot --metrics-port=9090 --metrics-host ::1 --drain-grace-period -1 \
             --drain-pod-selector=app!=csi --skip-wait-for-delete-timeout=60 --drain-delay=1m --drain-timeout=0 \
             --reboot-delay=90s --reboot-method=signal --period=10m --ds-namespace=kured --ds-name=it \
             --lock-annotation=weave.works/kured-node-lock --lock-ttl=0 --lock-release-delay=5m --prometheus-url=http://prometheus \
             --alert-filter-regexp=^Reboot --alert-filter-match-only=false --alert-firing-only=true \
             --reboot-sentinel=/sentinel/reboot-required --prefer-no-schedule-taint=a/b --reboot-sentinel-command= \
             --reboot-command=/sbin/reboot --concurrency=2 --reboot-signal=39 --slack-hook-url=https://example.com/a \
             --slack-username=bot --slack-channel=ops --notify-url= --message-template-uncordon=%s \
             --message-template-drain=%s --message-template-reboot=%s --blocking-pod-selector=a=b,c=d \
             --blocking-pod-selector=e --reboot-days=mo,tu --reboot-days=we --start-time=9am --end-time=5pm \
             --time-zone=America/Los_Angeles --annotate-nodes --pre-reboot-node-labels=kured=rebooting \
             --post-reboot-node-labels=kured=done",
        )
        .unwrap();
        let Settings { options, reboots, max_unavailable, .. } = flags.settings().unwrap();
        assert_eq!(
            (options.drain_timeout.as_secs(), options.post_drain_delay.as_secs(), max_unavailable),
            (0, 90, Some(2))
        );
        assert_eq!((reboots.blocking_pods.len(), reboots.drain.eviction.grace_period), (2, None));
        assert!(reboots.drain.ignores_timeout && reboots.labels_after["kured"] == "done");
        let opens =
            stanchion_roll::api::window::first_open(&[&reboots.windows], "2026-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(opens, "2026-01-01T00:00:00Z".parse().ok(), "it is Wednesday at 4pm in Los Angeles");
        assert_eq!(flags.process.metrics_address().unwrap().unwrap().to_string(), "[::1]:9090");
        assert_eq!(flags.webhook().unwrap().unwrap().slack.unwrap().channel.unwrap(), "ops");
        assert!(matches!(
            flags.agent.host().unwrap().0,
            Host { sentinel: Sentinel::File(_), method: RebootMethod::Signal(39), .. }
        ));
    }

    #[test]
    fn a_mistake_names_its_flag_and_no_credential() {
        for line in [
            "--notify-url=telegram://hunter2@telegram",
            "--prometheus-url=user:hunter2@prometheus",
            "--alert-filter-regexp=( --prometheus-url=http://a",
            "--time-zone=Berlin",
            "--time-zone=Local",
            "--pre-reboot-node-labels=a=b:c",
            "--blocking-pod-selector=a=b=c",
            "--pre-reboot-node-labels=a",
            "--concurrency=0",
            "--period=0",
            "--lock-ttl=30m",
            "--lock-annotation=a/b",
        ] {
            let use_all = |flags: Flags| flags.settings().and(flags.webhook()).and(flags.agent.host()).map(drop);
            let error = format!("{:#}", flags(line).and_then(use_all).unwrap_err());
            assert!(error.contains(line.split('=').next().unwrap()) && !error.contains("hunter2"), "{error}");
        }
    }
}
