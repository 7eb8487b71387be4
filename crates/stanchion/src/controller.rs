//! What the commands of all controllers share: finding the cluster, and the flags and set-up of `run` and `JOB run`.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use stanchion_control::leader;
use stanchion_control::lease::{Store, Timing};
use stanchion_control::nodes::Nodes;
use stanchion_control::task::{Task, termination};
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::Writer;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::{logging, terminal};

const IN_POD_PORT: u16 = 8080;

#[derive(Clone, clap::Args)]
pub struct KubeFlags {
    /// Default: KUBECONFIG, then ~/.kube/config, then the pod's service account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl KubeFlags {
    pub fn config(&self) -> Result<Config> {
        let file = self.kubeconfig.as_deref().filter(|file| !file.as_os_str().is_empty());
        let context = self.context.clone().filter(|context| !context.is_empty());
        let named = file.is_some() || context.is_some() || is_set("KUBECONFIG");
        let kubeconfig = read_kubeconfig(file);
        // A kubeconfig that was asked for and is broken must not lead to another cluster.
        if !named && is_in_pod() && !kubeconfig.as_ref().is_ok_and(|it| it.current_context.is_some()) {
            return Config::incluster().context("cannot use the pod's service account");
        }
        context_config(&kubeconfig?, context.as_deref())
    }

    pub async fn client(&self) -> Result<Client> {
        connect(self.config()?)
    }
}

pub fn read_kubeconfig(file: Option<&Path>) -> Result<Kubeconfig> {
    let remedy = "name one with --kubeconfig or KUBECONFIG";
    stanchion_control::read_kubeconfig(file).map_err(|why| anyhow!("{why}; {remedy}"))
}

pub fn context_config(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Config> {
    stanchion_control::context_config(kubeconfig, context).context("cannot use the kubeconfig")
}

pub fn connect(config: Config) -> Result<Client> {
    let url = config.cluster_url.to_string();
    stanchion_control::connect(config).map_err(|why| anyhow!("cannot make a client for {url}: {why}"))
}

#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub cluster: KubeFlags,
    /// Where to serve /healthz, /readyz and /metrics. Default: :8080 in a pod, and otherwise nowhere
    #[arg(long, value_name = "[HOST]:PORT", value_parser = parse_listen_address)]
    pub listen_addr: Option<SocketAddr>,
    /// Take no lock and change nothing: print each write that would be made
    #[arg(long)]
    pub dry_run: bool,
    /// How much to log; 2 adds every write
    #[arg(short = 'v', long = "v", default_value_t = 0, value_name = "LEVEL")]
    pub verbosity: u8,
    #[command(flatten)]
    pub log: logging::Flags,
}

impl RunFlags {
    /// Starts the log and the listener.
    pub async fn start(&self) -> Result<Process> {
        let process = self.process()?;
        self.listen(&process).await?;
        Ok(process)
    }

    /// Starts the log, and takes over the signals.
    pub fn process(&self) -> Result<Process> {
        logging::init(self.verbosity);
        Ok(Process {
            telemetry: Telemetry::default(),
            dry_run: self.dry_run,
            has_listen_flag: self.listen_addr.is_some(),
            stop: termination().context("cannot listen for signals")?.boxed().shared(),
            listeners: Arc::default(),
        })
    }

    pub async fn listen(&self, process: &Process) -> Result<()> {
        let in_pod = is_in_pod().then(|| SocketAddr::from((Ipv4Addr::UNSPECIFIED, IN_POD_PORT)));
        match self.listen_addr.or(in_pod) {
            Some(address) => process.listen(address).await,
            None => Ok(()),
        }
    }
}

/// The client and the caches that the jobs of a process share.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub nodes: Nodes,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self { nodes: Nodes::new(client.clone()), client }
    }
}

/// A running controller process.
#[derive(Clone)]
pub struct Process {
    pub telemetry: Telemetry,
    /// Whether `--listen-addr` was given, which overrides a job's own setting.
    pub has_listen_flag: bool,
    dry_run: bool,
    stop: Shared<BoxFuture<'static, ()>>,
    listeners: Arc<Mutex<BTreeMap<SocketAddr, Task>>>,
}

impl Process {
    /// The same process, as one of several jobs in it sees it.
    pub fn for_job(&self, job: &'static str) -> Self {
        Self { telemetry: self.telemetry.for_job(job), ..self.clone() }
    }

    /// Does nothing if it listens there already.
    pub async fn listen(&self, address: SocketAddr) -> Result<()> {
        if let Entry::Vacant(entry) = self.listeners.lock().await.entry(address) {
            let failed = || format!("cannot listen on {address}; choose another address with --listen-addr");
            let listener = TcpListener::bind(address).await.with_context(failed)?;
            tracing::info!("serving /healthz, /readyz and /metrics on {}", listener.local_addr()?);
            entry.insert(Task::spawn(self.telemetry.clone().serve(listener)));
        }
        Ok(())
    }

    /// Resolves on SIGTERM or Ctrl-C, and at once if one has come already.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        self.stop.clone()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop().now_or_never().is_some()
    }

    /// For work that holds no Lease, and so can be dropped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            () = self.stop() => None,
        }
    }

    /// For what must exist before there can be a Lease, such as its namespace.
    pub fn writer_without_lease(&self) -> Writer {
        writer(self.dry_run, &self.telemetry)
    }

    /// Runs `work` whenever this replica holds the Lease, or at once in a dry run, until SIGTERM or Ctrl-C.
    pub async fn lead<F: Future<Output = ()>>(
        &self,
        job: &str,
        lease: impl Store + Clone,
        timing: Timing,
        work: impl Fn(Writer) -> F,
    ) {
        if self.dry_run {
            self.unless_stopped(work(self.writer_without_lease())).await;
        } else {
            leader::lead(job, lease, timing, &self.telemetry, self.stop(), work).await;
        }
    }
}

/// A writer that needs no Lease. In a dry run it prints to stdout.
pub fn writer(dry_run: bool, telemetry: &Telemetry) -> Writer {
    if dry_run { Writer::dry_run(|line| terminal::result(line)) } else { Writer::live(telemetry.clone(), || true) }
}

/// Go's form, in which `:8080` means every interface.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr> {
    let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let remedy = "write HOST:PORT or :PORT, such as 127.0.0.1:8080";
    whole.to_socket_addrs().context(remedy)?.next().context(remedy)
}

pub fn is_in_pod() -> bool {
    is_set("KUBERNETES_SERVICE_HOST")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listen_address_may_leave_out_its_host_but_not_its_port() {
        assert_eq!(parse_listen_address(":9090").unwrap().to_string(), "0.0.0.0:9090");
        assert_eq!(parse_listen_address("[::1]:80").unwrap().to_string(), "[::1]:80");
        assert!(parse_listen_address("127.0.0.1").is_err());
    }

    #[test]
    fn a_malformed_kubeconfig_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "users:\n- user: {token: hunter2\n").unwrap();
        let message = format!("{:#}", read_kubeconfig(Some(file.path())).unwrap_err());
        assert!(message.contains("malformed") && !message.contains("hunter2"), "{message}");
    }
}
