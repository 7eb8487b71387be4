//! `fed run`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use stanchion_control::lease::KubernetesLease;
use stanchion_federation::ApiClient;
use stanchion_federation::api::config::Settings;
use stanchion_federation::api::{Meta, Scope, Spec};
use stanchion_federation::observe::connect;
use stanchion_federation::run::{self, JOB, LEASE, Options};

use super::{HostFlags, read_documents};
use crate::controller::{self, Cluster, Process, RunFlags, parse_listen_address};
use crate::go_bool::GoBool;
use crate::logging;

pub const MAX_REMOVALS: usize = 100;
/// What KubeFed's chart sets, for want of a KubeFedConfig.
const SCOPE_VARIABLE: &str = "DEFAULT_KUBEFED_SCOPE";

#[derive(clap::Args)]
pub struct Run {
    /// Where to serve /healthz, /readyz and /metrics. Default: :8080 in a pod, and otherwise nowhere
    #[arg(long, alias = "healthz-addr", value_name = "[HOST]:PORT", value_parser = parse_listen_address)]
    listen_addr: Option<SocketAddr>,
    /// A second address for the same
    #[arg(long, value_name = "[HOST]:PORT", value_parser = parse_listen_address)]
    metrics_addr: Option<SocketAddr>,
    /// The most copies that go from a namespace or a cluster within 10 minutes without `fed confirm`
    #[arg(long, default_value_t = MAX_REMOVALS, value_name = "COUNT")]
    max_removals: usize,
    /// A KubeFedConfig to go by instead of the one on the host
    #[arg(long, value_name = "FILE")]
    kubefed_config: Option<PathBuf>,
    /// The host's address, if not the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    #[command(flatten)]
    pub log: logging::Flags,
    /// The API servers' own priority and fairness limits us.
    #[arg(long = "rest-config-qps", alias = "rest-config-burst", hide = true)]
    _rate_limit: Option<f64>,
    #[arg(long = "logtostderr", hide = true, go_bool = true)]
    _log_to_stderr: bool,
}

impl Run {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let namespace = host.kubefed_namespace.clone();
        let options = Job { namespace, max_removals: self.max_removals, config: self.kubefed_config }.options()?;
        let flags = RunFlags {
            cluster: host.kube(),
            listen_addr: self.listen_addr,
            dry_run: host.dry_run,
            verbosity: host.verbosity,
            log: self.log,
        };
        let mut config = flags.cluster.config()?;
        if let Some(master) = self.master.filter(|master| !master.is_empty()) {
            config.cluster_url = master.parse().context("--master is not a URL")?;
        }
        let cluster = Cluster::new(controller::connect(config)?);
        let process = flags.start().await?;
        if let Some(address) = self.metrics_addr {
            process.listen(address).await?;
        }
        serve(&options, &process, &cluster).await;
        Ok(())
    }
}

/// What the flags say of the controller.
pub struct Job {
    pub namespace: String,
    pub max_removals: usize,
    pub config: Option<PathBuf>,
}

impl Job {
    pub fn options(self) -> Result<Options> {
        let scope = match std::env::var_os(SCOPE_VARIABLE).unwrap_or_default().to_str() {
            Some("Namespaced") => Scope::Namespaced,
            Some("Cluster" | "") => Scope::Cluster,
            _ => bail!("{SCOPE_VARIABLE}: write Cluster or Namespaced"),
        };
        Ok(Options {
            namespace: self.namespace,
            max_removals: self.max_removals,
            settings: self.config.as_deref().map_or_else(|| Ok(Settings::defaults(scope)?), read_settings)?,
            ignores_config: self.config.is_some(),
            clock: jiff::Timestamp::now,
        })
    }
}

/// Runs until the process is told to stop.
pub async fn serve(options: &Options, process: &Process, Cluster { client, .. }: &Cluster) {
    let (telemetry, host) = (&process.telemetry, |writer| ApiClient::new("host", client.clone(), writer));
    let unelected = host(process.writer_without_lease());
    let Some(timing) = process.unless_stopped(run::prepare(&unelected, options, telemetry)).await else { return };
    let lease = KubernetesLease::new(client.clone(), &options.namespace, LEASE);
    let work = |writer| run::run_on_own_threads(host(writer), Arc::new(connect), options, telemetry);
    process.lead(JOB, lease, timing, work).await;
}

fn read_settings(path: &Path) -> Result<Settings> {
    let documents = read_documents(path)?;
    let config = documents.iter().find(|document| document.kind() == Some("KubeFedConfig"));
    let config = config.with_context(|| format!("{} holds no KubeFedConfig", path.display()))?;
    let spec = config.decode::<Value>()?.get("spec").map(Value::to_string).unwrap_or_else(|| "{}".into());
    Ok(Settings::read(&spec, &Meta::default()).map_err(|invalid| config.error(&invalid.field, invalid.problem))?)
}
