//! `fip run` and `fip status`.

mod flags;
mod status;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use stanchion_fip::api::config::{Config, Sources};
use stanchion_fip::run::Replica;

use crate::controller::{Cluster, Process, RunFlags, is_in_pod, parse_listen_address};
use crate::logging;
pub use flags::as_the_old_tool;

/// hcloud-fip-controller reads this, and its image starts in `/app`.
const CONFIG: &str = "config/config.json";
const CONFIG_IN_POD: &str = "/app/config/config.json";
/// That of its manifests, so that a replica outside the cluster competes for the same Lease as those inside.
pub const NAMESPACE: &str = "fip-controller";

#[derive(Subcommand)]
pub enum Fip {
    /// Run the controller
    ///
    /// Each setting is also a key in the config file, with underscores, and a variable, in capitals. A flag overrides
    /// a variable, and a variable the file.
    Run(Box<Run>),
    /// Show each address, its node, its health and why it last moved
    Status(status::Flags),
}

#[derive(clap::Args)]
pub struct Run {
    /// Default: config/config.json, if there is one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    controller: RunFlags,
    #[command(flatten)]
    settings: flags::Settings,
}

impl Fip {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(flags) => flags.run().await?,
            Self::Status(flags) => flags.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Run {
    async fn run(self) -> Result<()> {
        let Self { config: file, mut controller, settings } = self;
        controller.log.apply();
        let config = read_config(file.as_deref(), settings.0)?;
        if let Some(level) = config.log_level.filter(|_| controller.verbosity == 0) {
            logging::init_at(level);
        }
        if controller.listen_addr.is_none() {
            controller.listen_addr = health_check_address(&config)?;
        }
        let process = controller.start().await?;
        process.telemetry.set_starting("fip", true);
        serve(config, &process, &Cluster::new(controller.cluster.client().await?)).await
    }
}

/// Runs until the process is told to stop.
pub async fn serve(config: Config, process: &Process, Cluster { client, nodes }: &Cluster) -> Result<()> {
    if !process.has_listen_flag
        && let Some(address) = health_check_address(&config)?
    {
        process.listen(address).await?;
    }
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let own = if is_in_pod() { client.default_namespace() } else { NAMESPACE };
    let namespace = config.namespace.clone().unwrap_or_else(|| own.to_owned());
    let replica = Replica::new(config, namespace, client.clone(), nodes.clone(), process.telemetry.clone()).await?;
    replica.run(process.writer_without_lease(), process.stop()).await;
    Ok(())
}

fn health_check_address(config: &Config) -> Result<Option<SocketAddr>> {
    let address = config.health_check_address.as_deref().map(parse_listen_address).transpose();
    address.map_err(|remedy| anyhow!("health_check_address: {remedy}"))
}

/// From the file, the variables and `flags`, each with its key's name.
pub fn read_config(named: Option<&Path>, flags: Vec<(&'static str, String)>) -> Result<Config> {
    let mut usual = [Some(CONFIG), is_in_pod().then_some(CONFIG_IN_POD)].into_iter().flatten().map(Path::new);
    // A file that may be there and cannot be read is an error: without it the job could widen.
    let path = named.or_else(|| usual.find(|path| !is_absent(path)));
    let read = |path: &Path| stanchion_input::read_file(path).map(|documents| (path.display().to_string(), documents));
    let file = path.map(read).transpose()?;
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
    Ok(Config::read(Sources { file, variables, flags })?)
}

fn is_absent(path: &Path) -> bool {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    path.symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}
