//! A node: containerd, kube-proxy and a kubelet in namespaces of their own.

mod access;
mod remote;
mod settings;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Taint};
use tokio::process::{Child, Command};

use crate::lab::{IMAGES, LOGS, ip};
use crate::sandbox::cgroup::Cgroup;
use crate::tools::{self, Tool};
use crate::{Cluster, Lab, wait};
pub use remote::RemoteControl;

#[derive(Default)]
pub struct NodeSpec {
    pub name: String,
    pub provider_id: Option<String>,
    pub taints: Vec<Taint>,
    pub static_pods: Vec<Pod>,
    /// An address in 10.77.0.0/16 that it answers at besides its own.
    pub second_address: Option<Ipv4Addr>,
    /// Archives in a [`Lab::folder`] that it imports before its kubelet starts, beside the lab's own images.
    pub images: Vec<PathBuf>,
}

/// Dropping it kills its processes. [`Node::power_off`] does so as a power cut would.
pub struct Node {
    name: String,
    number: u8,
    cluster: Cluster,
    folder: PathBuf,
    cgroup: Cgroup,
    process: Child,
}

impl Node {
    /// Returns as the node starts to boot. [`Cluster::wait_for_node`] waits for the rest.
    pub async fn power_on(cluster: &Cluster, spec: NodeSpec) -> Result<Self> {
        let number = cluster.lab.take_node_number().await?;
        let folder = cluster.lab.folder(&format!("nodes/{}", link(number)))?;
        let cgroup = cluster.lab.cgroup().child(&link(number));
        settings::write(&folder, cluster, &spec, address(number), &pod_network(number))?;
        let cgroups: String = cgroup.folders.iter().map(|folder| format!("{}\n", folder.display())).collect();
        fs::write(folder.join("cgroups"), cgroups)?;
        fs::write(folder.join("network"), network_commands(address(number), spec.second_address))?;
        let images = [Path::new(IMAGES)].into_iter().chain(spec.images.iter().map(PathBuf::as_path));
        fs::write(folder.join("archives"), images.map(|image| format!("{}\n", image.display())).collect::<String>())?;
        fs::write(folder.join("boot.sh"), include_str!("boot.sh"))?;
        let process = boot(cluster, &spec.name, number, &folder, &cgroup).await?;
        Ok(Self { name: spec.name, number, cluster: cluster.clone(), folder, cgroup, process })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        address(self.number)
    }

    /// Returns when all its processes are dead. Its Node object stays.
    pub async fn power_off(mut self) -> Result<()> {
        self.cut_power().await?;
        tokio::fs::remove_dir_all(&self.folder).await?;
        self.cluster.lab.return_node_number(self.number).await;
        Ok(())
    }

    /// Cuts the power, and starts to boot again at the same address, with what was in `/var/lib` and a new boot ID.
    pub async fn power_cycle(&mut self) -> Result<()> {
        self.cut_power().await?;
        tokio::fs::remove_dir_all(self.folder.join("run")).await?;
        self.process = boot(&self.cluster, &self.name, self.number, &self.folder, &self.cgroup).await?;
        Ok(())
    }

    async fn cut_power(&mut self) -> Result<()> {
        let link = link(self.number);
        // A killed process closes its connections, where a dead machine is silent.
        self.set_connected(false).await?;
        self.process.kill().await?;
        wait::until(&format!("the processes of {} to die", self.name), || async { self.cgroup.remove() }).await?;
        ip(&[&format!("link delete {link}"), &format!("netns delete {link}")]).await
    }
}

async fn boot(cluster: &Cluster, name: &str, number: u8, folder: &Path, cgroup: &Cgroup) -> Result<Child> {
    let (link, address) = (link(number), address(number));
    ip(&[
        &format!("netns add {link}"),
        &format!("link add {link} type veth peer name eth0 netns {link}"),
        &format!("link set {link} master lab up"),
        &format!("route replace {} via {address}", pod_network(number)),
    ])
    .await?;
    cgroup.create()?;
    let logs = Path::new(LOGS).join(name);
    fs::create_dir_all(&logs)?;

    let mut boot = Command::new("nsenter");
    boot.arg(format!("--net=/run/netns/{link}"))
        .args(["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["sh", "boot.sh"])
        .current_dir(folder)
        .env("NODE_NAME", name)
        .env("NODE_ADDRESS", address.to_string())
        .env("NODE_LOGS", logs)
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("KUBELET", tools::path(Tool::Kubelet)?)
        .env("KUBE_PROXY", tools::path(Tool::KubeProxy)?);
    cluster.lab.spawn(&format!("{name}/boot"), &mut boot)
}

fn pod_network(number: u8) -> String {
    format!("10.78.{number}.0/24")
}

fn link(number: u8) -> String {
    format!("node{number}")
}

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 1, number)
}

fn network_commands(address: Ipv4Addr, second: Option<Ipv4Addr>) -> String {
    let addresses: String =
        [address].into_iter().chain(second).map(|address| format!("address add {address}/16 dev eth0\n")).collect();
    format!("{addresses}link set lo up\nlink set eth0 up\nroute add default via {}\n", Lab::ADDRESS)
}
