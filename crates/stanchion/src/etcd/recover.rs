//! `stanchion etcd recover`: through the operator, or on a node when the API server is down too.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::EnvVar;
use serde_json::json;
use stanchion_etcd::api::{Key, Kind};
use stanchion_etcd::offline::{self, DataSources, Recovery, StaticPodConfig};
use stanchion_etcd::record::DataLocation;
use stanchion_etcd::saved_tls::SavedTls;
use stanchion_etcd::snapshot::data_dir::{Contents, DataDir};
use stanchion_etcd::version::Version;
use stanchion_input::go::parse_duration;

use super::operator::{self, HOW_TO_START_ONE, NO_OPERATOR};
use super::target::{ApiFlags, DirectFlags, REFUSED};
use super::{restore_request, with_progress};
use crate::terminal;

const ON_A_NODE: &str = "Without an API server";

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster
    name: String,
    /// Do it. Otherwise only say what would be done
    #[arg(short, long)]
    yes: bool,
    /// Go on although keys of etcd's v2 store, which no snapshot holds, would be lost
    #[arg(long)]
    ignore_v2_keys: bool,
    /// How long to wait for the cluster
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    direct: DirectFlags,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = ON_A_NODE)]
struct NodeFlags {
    /// Start the member in --data-dir as it was, which loses nothing. Do that on a majority of the nodes
    #[arg(long, requires = "data_dir", conflicts_with_all = ["stop", "snapshot", "endpoints"])]
    restart: bool,
    /// Only stop the member in --data-dir, and set its data aside
    #[arg(long, requires = "data_dir", conflicts_with_all = ["snapshot", "endpoints"])]
    stop: bool,
    /// Recover from this backup, and not from the most advanced survivor
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// etcd's image, as `crictl images` lists it
    #[arg(long)]
    image: Option<String>,
    /// This node's address. Default: that of the member in --data-dir
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Where the kubelet looks for static pods
    #[arg(long, value_name = "DIR", default_value = "/etc/kubernetes/manifests")]
    manifest_dir: PathBuf,
    /// A folder with the files of the cluster's peer, server and operator Secrets. Default: the copy in --data-dir
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// A variable for etcd, as in spec.pod.etcdEnv
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    env: Vec<(String, String)>,
    /// A peer's DNS name and its node's address, for --restart with peer TLS. Default: those saved in --data-dir
    #[arg(long, value_name = "NAME=IP", value_parser = parse_pair)]
    host: Vec<(String, String)>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("it has no `=`")
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if arguments.direct.is_given() || arguments.node.snapshot.is_some() {
        on_this_node(&arguments).await
    } else {
        through_operator(&arguments).await
    }
}

impl Arguments {
    /// Prints what is about to be done, and returns whether to do it.
    fn announce(&self, plan: impl std::fmt::Display) -> bool {
        if self.yes {
            terminal::note(plan);
        } else {
            terminal::result(format_args!("{plan}\nNothing was changed. Add --yes to go ahead."));
        }
        self.yes
    }

    fn static_pod_config(&self, contents: Option<&Contents>) -> Result<StaticPodConfig> {
        let node = &self.node;
        let image =
            node.image.clone().context("give --image: etcd's image on this node, as `crictl images` lists it")?;
        let tag = image.split('@').next().and_then(|image| image.rsplit_once(':')).map_or("", |(_, tag)| tag);
        let version: Version =
            tag.parse().map_err(|why| anyhow::anyhow!("the tag of --image must be etcd's version: {why}"))?;
        if let Some(stored) = contents.and_then(|contents| contents.cluster_version.as_ref()?.parse::<Version>().ok()) {
            ensure!(
                (stored.minor..=stored.minor + 1).contains(&version.minor),
                "the data is of etcd 3.{}, and --image is {version}",
                stored.minor
            );
        }
        ensure!(
            node.manifest_dir.is_dir(),
            "{} is not a folder: give the kubelet's staticPodPath as --manifest-dir",
            node.manifest_dir.display()
        );
        let variable = |(name, value): &(String, String)| EnvVar {
            name: name.clone(),
            value: Some(value.clone()),
            value_from: None,
        };
        let saved = self.direct.data_dir.as_deref().and_then(SavedTls::find);
        let (saved_folder, mut hosts) = saved.map(|saved| (Some(saved.folder), saved.hosts)).unwrap_or_default();
        hosts.extend(node.host.clone());
        Ok(StaticPodConfig {
            cluster: Key::new(Kind::EtcdCluster, self.api.namespace.as_deref().unwrap_or("kube-system"), &self.name),
            image,
            version,
            manifests: node.manifest_dir.clone(),
            tls_dir: node.tls_dir.clone().or(saved_folder),
            env: node.env.iter().map(variable).collect(),
            hosts: hosts.into_iter().collect(),
        })
    }
}

const CONSEQUENCES: &str = "Later revisions, which only the other members had, are lost. The cluster gets a new ID, and \
                            its revision jumps so that watchers start afresh.\nMake sure that the other members are off, \
                            and not merely out of reach.";

async fn through_operator(arguments: &Arguments) -> Result<()> {
    let cluster = arguments.api.cluster(&arguments.name).await?;
    let (observation, has_operator) = tokio::join!(with_progress(cluster.observe()), operator::is_running(&cluster));
    let picture = observation?.picture;
    ensure!(
        !picture.probes.values().flatten().any(|probe| probe.is_healthy),
        "{} has a quorum, so there is nothing to recover",
        cluster.key
    );
    ensure!(
        picture.spec.self_hosted.is_none(),
        "{} is self-hosted: run this on one of its nodes, with --data-dir",
        cluster.key
    );
    let members: Vec<_> = picture.record.members.iter().filter(|(_, member)| member.is_active()).collect();
    let probes = members.iter().filter_map(|(name, _)| picture.probes.get(*name));
    let refusals: Vec<_> =
        probes.clone().filter_map(|it| it.as_ref().err()).filter(|it| it.is_access_denied()).collect();
    if let Some(refusal) = refusals.first().filter(|_| 2 * (refusals.len() + probes.flatten().count()) > members.len())
    {
        bail!("{} may have a quorum, so it is not recovered: {REFUSED}\n  {refusal}", cluster.key);
    }
    if has_operator == Some(false) {
        ensure!(!arguments.yes, "{NO_OPERATOR}: {HOW_TO_START_ONE}");
        terminal::note(format_args!("Warning: {NO_OPERATOR}, and a recovery needs one: {HOW_TO_START_ONE}."));
    }

    let mut plan = format!("{} has no quorum.\n", cluster.key);
    for (name, member) in members {
        let has_volume = member.data_location == DataLocation::Claim && picture.claims.contains_key(name);
        let volume = if has_volume { "; its volume is read if it can be" } else { ", and has no volume to read" };
        plan += &match picture.probes.get(name) {
            Some(Ok(probe)) if !probe.withholds_snapshot => {
                format!("  {name} answers, at revision {}\n", probe.status.revision)
            }
            Some(Ok(_)) => format!("  {name} gives its data only after a login, which needs a quorum{volume}\n"),
            Some(Err(error)) if error.is_access_denied() => {
                format!("  {name} refuses the operator's credentials{volume}\n")
            }
            _ => format!("  {name} is silent{volume}\n"),
        };
    }
    plan +=
        "Recovery starts from the most advanced of these, or from this cluster's backups if they are further ahead.\n";
    if arguments.announce(plan + CONSEQUENCES) {
        let id = picture.record.cluster_id.map_or_else(|| "unknown".to_owned(), |id| id.to_string());
        let spec = json!({"recover": true, "confirmClusterID": id});
        restore_request::request(&cluster, spec, arguments.ignore_v2_keys, None, arguments.timeout).await?;
    }
    Ok(())
}

async fn on_this_node(arguments: &Arguments) -> Result<()> {
    let Arguments { node, direct, .. } = arguments;
    let data = direct.data_dir.as_deref().map(DataDir::find).transpose()?;
    if let Some(data) = data.as_ref().filter(|_| node.stop) {
        if arguments
            .announce(format_args!("Stop the member in {}, for good, and keep its data.", data.member.display()))
        {
            terminal::result(format_args!("Stopped it. Its data is in {}.", offline::set_aside(data).await?.display()));
        }
        return Ok(());
    }
    // A backup also replaces a data directory that cannot be read.
    let contents = match data.as_ref().map(DataDir::read).transpose() {
        Err(_) if node.snapshot.is_some() => None,
        contents => contents?,
    };
    let own = contents.as_ref().and_then(Contents::own_member);
    let config = arguments.static_pod_config(contents.as_ref())?;
    own.map(|own| config.check(own)).transpose()?;
    if let Some(data) = data.as_ref().filter(|_| node.restart) {
        let own = own.context("the member in this directory was removed from its cluster")?;
        if arguments.announce("Start the member in this directory on its data, as a static pod.") {
            config.restart(data, own)?;
            terminal::result(format_args!(
                "Wrote {}. Remove it when the API server is back.",
                config.manifest().display()
            ));
        }
        return Ok(());
    }

    let sources = DataSources {
        data: data.as_ref(),
        contents: contents.as_ref(),
        snapshot: node.snapshot.as_deref(),
        address: node.address,
        endpoints: &direct.endpoints,
        credentials: direct.credentials()?,
        ignores_v2_keys: arguments.ignore_v2_keys,
    };
    let recovery = Recovery::plan(&config, sources).await?;
    if arguments.announce(format_args!("{recovery}\n{CONSEQUENCES}")) {
        let (name, restored) = (&arguments.name, recovery.run(arguments.timeout, terminal::note).await?);
        terminal::result(format_args!(
            "{name} was {restored}.\nRestart the API servers, so that their caches start afresh."
        ));
    }
    Ok(())
}
