//! `stanchion fed`

mod clusters;
mod objects;
mod rollout;
mod run;
mod status;
mod types;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::Value;
use stanchion_control::telemetry::Telemetry;
use stanchion_federation::ApiClient;
use stanchion_federation::admin::Federation;
pub use stanchion_federation::api::DEFAULT_NAMESPACE;
use stanchion_input::{Document, MAX_BYTES, is_plain_name};

use crate::controller::{self, KubeFlags};
use crate::go_bool::GoBool;
use crate::{logging, terminal};
pub use run::{Job, MAX_REMOVALS, serve};

#[derive(Args)]
pub struct Fed {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(run::Run),
    /// Show each object in each cluster, and why it is not there
    Status(status::Status),
    /// Follow, approve, pause or take back a staged rollout
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// Register a member cluster, and make an account for the host in it
    Join(clusters::Join),
    /// Remove a member cluster and the host's account in it. Its copies stay
    Unjoin(clusters::Unjoin),
    /// Give the host a new token for a member, and revoke the old one
    RotateToken(clusters::RotateToken),
    /// Move scheduled replicas and DNS away from a cluster
    Drain(clusters::Drain),
    /// Let replicas and DNS return to a cluster
    Undrain(clusters::Undrain),
    /// Propagate another type
    Enable(types::Enable),
    /// Stop propagating a type. Its copies stay
    Disable(types::Disable),
    /// Make a federated object of an ordinary one
    Federate(objects::Federate),
    /// Choose whether an object's copies outlive it
    #[command(subcommand, alias = "orphaning")]
    OrphaningDeletion(objects::Orphaning),
    /// Let deletions finish without a cluster that cannot be reached. Its copies stay
    Abandon(objects::Abandon),
    /// Let a paused removal go ahead: of many copies, or of claims and volumes
    Confirm(objects::Confirm),
}

/// kubefedctl takes these before or after the command.
#[derive(Args)]
#[command(next_help_heading = "Host cluster")]
struct HostFlags {
    /// Default: KUBECONFIG, then ~/.kube/config, then the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The host's context in the kubeconfig, if not the current one
    #[arg(long = "host-cluster-context", visible_alias = "context", global = true, value_name = "NAME")]
    context: Option<String>,
    /// Where the KubeFedClusters, FederatedTypeConfigs and KubeFedConfig are
    #[arg(long, global = true, default_value = DEFAULT_NAMESPACE, value_name = "NAME", value_parser = parse_namespace)]
    kubefed_namespace: String,
    /// Change nothing: print each write that would be made
    #[arg(long, global = true, go_bool = false)]
    dry_run: bool,
    /// How much to log; 2 adds every write
    #[arg(short = 'v', long = "v", global = true, default_value_t = 0, value_name = "LEVEL")]
    verbosity: u8,
}

impl HostFlags {
    fn kube(&self) -> KubeFlags {
        KubeFlags { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }

    fn server(&self, name: &str, client: kube::Client) -> ApiClient {
        ApiClient::new(name, client, controller::writer(self.dry_run, &Telemetry::default()))
    }

    async fn federation(&self) -> Result<Federation> {
        Ok(Federation {
            host: self.server("host", self.kube().client().await?),
            namespace: self.kubefed_namespace.clone(),
        })
    }

    /// Prints what was done. A dry run has already printed the writes that it would make.
    fn done(&self, what: impl std::fmt::Display) {
        if !self.dry_run {
            terminal::result(what);
        }
    }
}

impl Fed {
    pub async fn run(self) -> Result<ExitCode> {
        let host = &self.host;
        if let Command::Run(command) = &self.command {
            command.log.apply();
        }
        logging::init(host.verbosity);
        match self.command {
            Command::Run(command) => command.run(host).await,
            Command::Status(command) => command.run(host).await,
            Command::Rollout(command) => command.run(host).await,
            Command::RotateToken(command) => command.run(host).await,
            Command::Join(command) => command.run(host).await,
            Command::Unjoin(command) => command.run(host).await,
            Command::Drain(command) => command.run(host).await,
            Command::Undrain(command) => command.run(host).await,
            Command::Enable(command) => command.run(host).await,
            Command::Disable(command) => command.run(host).await,
            Command::Federate(command) => command.run(host).await,
            Command::OrphaningDeletion(command) => command.run(host).await,
            Command::Abandon(command) => command.run(host).await,
            Command::Confirm(command) => command.run(host).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn parse_namespace(text: &str) -> Result<String> {
    ensure!(
        is_plain_name(text) && !text.contains('.'),
        "a namespace's name has lower-case letters, digits and hyphens"
    );
    Ok(text.to_owned())
}

fn read_files(paths: &[PathBuf]) -> Result<Vec<Document>> {
    Ok(paths.iter().map(|path| read_documents(path)).collect::<Result<Vec<_>>>()?.concat())
}

/// `-` is stdin.
fn read_documents(path: &Path) -> Result<Vec<Document>> {
    let documents = if path == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
        stanchion_input::parse("stdin", &bytes)?
    } else {
        stanchion_input::read_file(path)?
    };
    ensure!(!documents.is_empty(), "{} holds no object", path.display());
    Ok(documents)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Manifests {
    Yaml,
}

fn print_yaml<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Result<()> {
    for object in objects {
        terminal::result(format_args!(
            "---\n{}",
            serde_saphyr::to_string(object)?.strip_suffix('\n').unwrap_or_default()
        ));
    }
    Ok(())
}
