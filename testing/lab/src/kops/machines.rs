//! Lab nodes behind the stand-in's instances, and the part that AWS's cloud controller and kops-controller play.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::master::{Attachment, Masters};
use super::{ClusterSpec, Role};
use crate::aws::{Address, Launch, Machines, NoMachines};
use crate::{Cluster, Node, NodeSpec, wait};

/// From an instance's power going off to its Node object being deleted.
pub const NODE_DELETION_DELAY: Duration = Duration::from_secs(2);

pub(super) struct LabMachines {
    cluster: Cluster,
    spec: ClusterSpec,
    masters: Masters,
    bastions: NoMachines,
    running: Mutex<BTreeMap<String, Machine>>,
    starting_api_servers: Arc<Mutex<BTreeSet<IpAddr>>>,
}

struct Machine {
    node: Node,
    volume: Option<Attachment>,
    /// Dropping them stops them.
    tasks: JoinSet<()>,
}

impl LabMachines {
    pub fn new(cluster: Cluster, spec: ClusterSpec, masters: Masters) -> Self {
        let (bastions, running, starting_api_servers) = Default::default();
        Self { cluster, spec, masters, bastions, running, starting_api_servers }
    }

    fn nodes(&self) -> Api<core::Node> {
        Api::all(self.cluster.client())
    }
}

#[async_trait]
impl Machines for LabMachines {
    async fn power_on(&self, launch: &Launch) -> Result<Address> {
        let group = self.spec.groups.iter().find(|group| self.spec.cloud_name(group) == launch.group);
        let group = group.with_context(|| format!("{} is not a group of this cluster", launch.group))?;
        let name = launch.instance_id.clone();
        let provider_id = Some(format!("aws:///{}/{name}", launch.zone));
        let mut spec =
            NodeSpec { name: name.clone(), provider_id, images: self.spec.images.clone(), ..NodeSpec::default() };
        let volume = match group.role {
            Role::Bastion => return self.bastions.power_on(launch).await,
            Role::ControlPlane => Some(self.masters.equip(&group.name, &mut spec).await?),
            Role::Node => None,
        };
        let node = Node::power_on(&self.cluster, spec).await?;
        let address = Address::in_zone(node.address(), &launch.zone);

        let mut tasks = JoinSet::new();
        tasks.spawn(log_failure(label(self.nodes(), name.clone(), self.spec.node_labels(group, launch))));
        if group.role == Role::ControlPlane {
            let (cluster, starting, ip) = (self.cluster.clone(), self.starting_api_servers.clone(), address.ip);
            starting.lock().await.insert(ip);
            tasks.spawn(log_failure(async move {
                cluster.wait_for_api_server(ip).await?;
                starting.lock().await.remove(&ip);
                Ok(())
            }));
        }
        self.running.lock().await.insert(name, Machine { node, volume, tasks });
        Ok(address)
    }

    async fn power_off(&self, instance_id: &str) -> Result<()> {
        let Some(Machine { node, volume, tasks }) = self.running.lock().await.remove(instance_id) else {
            return self.bastions.power_off(instance_id).await;
        };
        drop(tasks);
        node.power_off().await?;
        drop(volume);
        tokio::spawn(log_failure(delete_later(self.nodes(), instance_id.to_owned())));
        Ok(())
    }

    /// An API server listens long before it answers. AWS's health checks are slow enough to hide that; the
    /// stand-in's are not, so to the balancer the port stays shut until `/readyz` has passed.
    async fn connect(&self, target: SocketAddr) -> io::Result<TcpStream> {
        if target.port() == 443 && self.starting_api_servers.lock().await.contains(&target.ip()) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        TcpStream::connect(target).await
    }
}

/// A kubelet may not give itself these labels.
async fn label(nodes: Api<core::Node>, name: String, labels: BTreeMap<&str, String>) -> Result<()> {
    let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"metadata": {"labels": labels}})));
    let what = format!("node {name} to register");
    wait::until(&what, || async { Ok(nodes.patch_metadata(&name, &params, &patch).await?) }).await.map(drop)
}

async fn delete_later(nodes: Api<core::Node>, name: String) -> Result<()> {
    tokio::time::sleep(NODE_DELETION_DELAY).await;
    wait::until(&format!("the API to delete node {name}"), || async {
        match nodes.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    })
    .await
}

/// Nothing awaits background work, and whatever depends on it will time out; this says why.
pub(super) async fn log_failure(work: impl Future<Output = Result<()>>) {
    if let Err(error) = work.await {
        let _ = writeln!(io::stderr(), "lab: {error:#}");
    }
}
