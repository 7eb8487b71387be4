//! Nodes that can run etcd's images, for the tests and benchmarks of the etcd operator.

mod cluster;
mod write_checker;

use std::path::{Path, PathBuf};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::process::{Child, Command};

pub use cluster::EtcdCluster;
pub use write_checker::{WriteChecker, Writes};

use crate::tools::{self, Tool};
use crate::volumes::LocalVolumes;
use crate::{Cluster, Lab, Node, image};

/// The product's image.
pub const HELPER_IMAGE: &str = "lab.local/stanchion:1";
/// 3.1.16, 3.4.16 and 3.5.16.
pub const VERSIONS: [Tool; 3] = [Tool::OldEtcd, Tool::Etcd, Tool::NewEtcd];

/// Call it before entering the lab, which has no network.
pub fn install() -> Result<()> {
    if crate::unavailable().is_some() {
        return Ok(());
    }
    VERSIONS.into_iter().chain([Tool::Kubectl, Tool::SeaweedFs]).try_for_each(|tool| tools::path(tool).map(drop))
}

/// Writes etcd's image under the name that it has in its registry. Like the current ones there, it has no shell.
pub fn etcd_image(lab: &Lab, tool: Tool) -> Result<PathBuf> {
    let (etcd, archive) = (tools::path(tool)?, lab.folder("images")?.join(format!("{tool:?}.tar")));
    let restore_tool = Some(etcd.with_file_name("etcdutl")).filter(|path| path.exists());
    let mut names = vec![format!("quay.io/coreos/etcd:v{}", tool.version())];
    // The version that the old operator's first manifests ask for, and conda-forge lacks.
    names.extend((tool == Tool::OldEtcd).then(|| "quay.io/coreos/etcd:v3.1.0".to_owned()));
    let programs = [etcd.clone(), restore_tool.unwrap_or_else(|| etcd.with_file_name("etcdctl"))];
    image::of_programs(&archive, &names.iter().map(String::as_str).collect::<Vec<_>>(), &programs)?;
    Ok(archive)
}

pub fn helper_image(lab: &Lab, binary: &Path) -> Result<PathBuf> {
    let archive = lab.folder("images")?.join("stanchion.tar");
    image::of_programs(&archive, &[HELPER_IMAGE], &[binary.to_owned()])?;
    Ok(archive)
}

/// A cluster with a storage class, and nodes named `node-1` and so on.
pub struct EtcdFixture {
    pub lab: Lab,
    pub cluster: Cluster,
    pub nodes: Vec<Node>,
    binary: PathBuf,
    _volumes: LocalVolumes,
}

impl EtcdFixture {
    pub async fn start(lab: &Lab, cluster: Cluster, binary: &Path, nodes: usize, images: &[PathBuf]) -> Result<Self> {
        let mut fixture = Self {
            _volumes: LocalVolumes::start(&cluster).await?,
            lab: lab.clone(),
            cluster,
            nodes: Vec::new(),
            binary: binary.to_owned(),
        };
        let add = async |number| fixture.add_node(&format!("node-{number}"), images).await;
        let nodes = try_join_all((1..=nodes).map(add)).await?;
        fixture.nodes = nodes;
        Ok(fixture)
    }

    pub async fn add_node(&self, name: &str, images: &[PathBuf]) -> Result<Node> {
        let node = self.cluster.add_node(name).await?;
        for image in images {
            node.load_image(image).await?;
        }
        Ok(node)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    /// `stanchion etcd` with these words, as an administrator, and with no way to any cloud.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("etcd").args(words.split_whitespace()).env_clear().kill_on_drop(true);
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// It logs to `NAME.log` among the lab's logs, and is killed when it is dropped.
    pub fn operator(&self, name: &str, flags: &str) -> Result<Child> {
        self.lab.spawn(name, &mut self.command(&format!("run -v 2 --helper-image {HELPER_IMAGE} {flags}")))
    }

    /// What a server that the lab started has logged so far.
    pub fn log(&self, name: &str) -> String {
        self.lab.log(name)
    }
}
