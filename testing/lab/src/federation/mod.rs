//! A host cluster and its members, for the federation's tests and benchmark.

mod relay;
mod rest;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;
pub use relay::{LinkState, Relay};
pub use rest::Rest;
use tokio::process::{Child, Command};

use crate::{Cluster, Lab, wait};

/// Clusters, and one kubeconfig with a context for each. The host's is the current one.
pub struct Federation {
    pub lab: Lab,
    binary: PathBuf,
    pub kubeconfig: PathBuf,
}

/// A `stanchion fed run`, which is killed when this is dropped.
pub struct Controller {
    pub child: Child,
    log: PathBuf,
    address: String,
}

impl Federation {
    /// `members` are the texts of their kubeconfigs.
    pub fn new(lab: &Lab, binary: &Path, host: &Cluster, members: &[String]) -> Result<Self> {
        let mut merged = Kubeconfig::read_from(host.kubeconfig())?;
        for member in members {
            merged = merged.merge(Kubeconfig::from_yaml(member)?)?;
        }
        let kubeconfig = lab.folder("federation")?.join("kubeconfig");
        fs::write(&kubeconfig, serde_json::to_string(&merged)?)?;
        Ok(Self { lab: lab.clone(), binary: binary.to_owned(), kubeconfig })
    }

    /// `stanchion fed` with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("fed").args(arguments.split_whitespace()).env("KUBECONFIG", &self.kubeconfig).kill_on_drop(true);
        command
    }

    /// Runs a command that must succeed, and returns its stdout.
    pub async fn run(&self, arguments: &str) -> Result<String> {
        let output = tokio::time::timeout(wait::DEFAULT_TIMEOUT, self.command(arguments).output()).await??;
        ensure!(output.status.success(), "`fed {arguments}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// `name` is that of its log.
    pub fn start(&self, name: &str, flags: &str) -> Result<Controller> {
        // Below the range from which the kernel picks ports for connections.
        static PORT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(18080);
        let address = format!("127.0.0.1:{}", PORT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let child = self.lab.spawn(name, &mut self.command(&format!("run --listen-addr {address} {flags}")))?;
        Ok(Controller { child, log: Path::new(crate::lab::LOGS).join(format!("{name}.log")), address })
    }
}

impl Controller {
    /// Its stdout and stderr so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The body of `/healthz`, `/readyz` or `/metrics`.
    pub async fn page(&self, path: &str) -> Result<String> {
        let request = crate::service::plain_http(wait::DEFAULT_TIMEOUT)?.get(format!("http://{}{path}", self.address));
        Ok(request.send().await?.text().await?)
    }

    /// The sum of the series whose lines start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        Ok(sum(self.page("/metrics").await?.lines().filter(|line| line.starts_with(prefix))))
    }

    pub async fn ready(&self) -> Result<()> {
        let ready = || async {
            let page = self.page("/readyz").await?;
            ensure!(page == "ok\n", "{page}");
            Ok(())
        };
        wait::until("the controller to be ready", ready).await.with_context(|| self.log())
    }

    /// Asks it to stop, which frees its Lease, and waits until it has.
    #[cfg(unix)]
    pub async fn stop(&mut self) -> Result<()> {
        let pid = nix::unistd::Pid::from_raw(self.child.id().context("it has ended")?.try_into()?);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM)?;
        let status = tokio::time::timeout(wait::DEFAULT_TIMEOUT, self.child.wait()).await??;
        ensure!(status.success(), "the controller ended with {status}: {}", self.log());
        Ok(())
    }
}

fn sum<'a>(series: impl Iterator<Item = &'a str>) -> f64 {
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() + 0.0
}
