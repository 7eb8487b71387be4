//! Reads the cloud and the cluster into a [`Picture`].

mod access;
mod aws;
mod balancers;
mod cache;
mod connection;
pub mod decode;
mod drift;
mod error;
mod gates;
mod karpenter;
mod kubernetes;
#[cfg(test)]
mod mutation_tests;
pub mod policies;
pub mod polled;
mod probes;
pub mod web;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use access::{Access, current_context};
pub use aws::{Catalog, Cloud};
pub use balancers::aws_balancer;
pub use cache::Cache;
pub use connection::Connection;
pub use decode::Decode;
pub use error::{ApiError, ConnectError, Error};
pub use kubernetes::{Kubernetes, api_version};
pub use probes::{ProbeSettings, Prober};

use crate::api::Role;
use crate::picture::{
    Cause, Cluster, Group, Instance, InstanceId, InstanceState, Launcher, Node, Outdated, Picture, Source,
};
use crate::record::{Record, Stage};

pub struct Observer {
    /// `None` when the user's command replaces the nodes.
    pub cloud: Option<Cloud>,
    /// `None` under `--cloudonly`.
    pub kubernetes: Option<Kubernetes>,
}

impl Observer {
    pub async fn picture(&mut self, record: &Record) -> Result<Picture, Error> {
        // The cloud comes first: an instance seen without its node looks like one with nothing to drain.
        let (mut picture, hostnames) = match &self.cloud {
            Some(cloud) => cloud.read(record).await?,
            None => (Picture { source: Source::Nodes, ..Picture::default() }, HashMap::new()),
        };
        let Some(kubernetes) = &mut self.kubernetes else { return Ok(picture) };
        let mut cluster = kubernetes.cached().await?;

        // What we are about to terminate is read afresh, since a cache can lag behind a pod that has just arrived.
        let started: BTreeSet<&str> =
            record.targets().filter(|(_, target)| target.stage != Stage::Queued).map(|(id, _)| id.as_str()).collect();
        let fresh: Vec<String> = match picture.source {
            Source::Nodes => started.into_iter().map(str::to_owned).collect(),
            Source::Kops | Source::Tags => {
                let nodes = NodeIndex::new(&cluster, &hostnames);
                started.into_iter().filter_map(|id| nodes.of(id)).map(|node| node.name.clone()).collect()
            }
        };
        kubernetes.refresh(&mut cluster, &fresh, record).await?;

        if picture.source == Source::Nodes {
            picture.groups = node_groups(&cluster, kubernetes.selected_nodes(), kubernetes.selector(), record);
        } else {
            join(&mut picture, &NodeIndex::new(&cluster, &hostnames), record);
        }
        if let Some(cloud) = self.cloud.as_ref().filter(|_| !fresh.is_empty()) {
            kubernetes.node_balancers.add_to(&mut picture, &cluster, &cloud.client).await?;
        }
        picture.cluster = Some(cluster);
        Ok(picture)
    }

    pub async fn changed(&mut self, at_most: Duration) {
        match &mut self.kubernetes {
            Some(kubernetes) => drop(tokio::time::timeout(at_most, kubernetes.changed()).await),
            None => tokio::time::sleep(at_most).await,
        }
    }
}

/// Finds an instance's node by provider ID. A node has none until the cloud controller has seen it; then by name.
struct NodeIndex<'a> {
    by_instance: HashMap<&'a str, &'a Arc<Node>>,
    cluster: &'a Cluster,
    hostnames: &'a HashMap<String, String>,
}

impl<'a> NodeIndex<'a> {
    fn new(cluster: &'a Cluster, hostnames: &'a HashMap<String, String>) -> Self {
        let by_instance = cluster.nodes.values().filter_map(|node| Some((node.instance_id()?, node))).collect();
        Self { by_instance, cluster, hostnames }
    }

    fn of(&self, instance: &str) -> Option<&'a Arc<Node>> {
        let named = |name: &str| self.cluster.nodes.get(name).filter(|node| node.provider_id.is_empty());
        self.by_instance
            .get(instance)
            .copied()
            .or_else(|| named(instance))
            .or_else(|| named(self.hostnames.get(instance)?))
    }
}

fn join(picture: &mut Picture, nodes: &NodeIndex<'_>, record: &Record) {
    for group in &mut picture.groups {
        for instance in &mut group.instances {
            let node = nodes.of(instance.id.as_str());
            instance.node = node.map(|node| node.name.clone());
            let role = node.map(|node| node.role()).filter(|role| role.is_control_plane());
            if let Some(role) = role.filter(|_| picture.source == Source::Tags && group.role != Role::ControlPlane) {
                group.role = role;
            }
        }
    }

    // The cluster's tag is also put on machines that are not nodes, and that we could neither drain nor check.
    let has_nodes = |group: &Group| group.instances.iter().any(|instance| instance.node.is_some());
    if picture.source == Source::Tags && picture.groups.iter().any(has_nodes) {
        let foreign = |group: &mut Group| {
            // A stopped instance counts as pending, and its disks are as valuable as a running one's.
            let states = [InstanceState::InService, InstanceState::Standby, InstanceState::Pending];
            let has_machines = group.instances.iter().any(|instance| states.contains(&instance.state));
            has_machines && !has_nodes(group) && group.role == Role::Node && !record.groups.contains_key(&group.name)
        };
        let left_out = picture
            .groups
            .extract_if(.., foreign)
            .map(|group| (group.name, "none of its instances is a node".to_owned()));
        picture.left_out.extend(left_out);
    }
}

/// Without a cloud the groups are the nodes' roles. Unselected nodes are members too: a replacement need
/// not match the selector.
fn node_groups(cluster: &Cluster, selected: &BTreeSet<String>, selector: &str, record: &Record) -> Vec<Group> {
    let group = |(name, role): (&str, Role)| {
        let nodes = cluster.nodes.values().filter(|node| node.role() == role);
        let instances: Vec<_> = nodes
            .map(|node| Instance {
                id: InstanceId::new(&node.name),
                state: InstanceState::InService,
                weight: 1,
                drift: selected
                    .contains(&node.name)
                    .then(|| Outdated { cause: Cause::Selector, detail: "selected".to_owned() }),
                detach_tag: false,
                node: Some(node.name.clone()),
            })
            .collect();
        let size = instances.len();
        (size > 0 || record.groups.contains_key(name)).then(|| Group {
            launcher: Launcher::Unknown,
            min: size,
            desired: size,
            max: size,
            configuration: selector.to_owned(),
            instances,
            ..Group::new(name, role)
        })
    };
    [("etcd", Role::Etcd), ("control-plane", Role::ControlPlane), ("nodes", Role::Node)]
        .into_iter()
        .filter_map(group)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tagged_group_without_nodes_is_left_out_even_if_its_instances_are_stopped_or_in_standby() {
        for state in [InstanceState::InService, InstanceState::Standby, InstanceState::Pending] {
            let group = |name: &str, state| {
                let instance = Instance {
                    id: InstanceId::new(name),
                    state,
                    weight: 1,
                    drift: None,
                    detach_tag: false,
                    node: None,
                };
                Group { instances: vec![instance], ..Group::new(name, Role::Node) }
            };
            let groups = vec![group("database", state), group("worker", InstanceState::InService)];
            let mut picture = Picture { source: Source::Tags, groups, ..Picture::default() };
            let node = Arc::new(Node { name: "worker".into(), ..Node::default() });
            let cluster = Cluster { nodes: [("worker".to_owned(), node)].into(), ..Cluster::default() };
            join(&mut picture, &NodeIndex::new(&cluster, &HashMap::new()), &Record::default());
            assert_eq!((picture.groups.len(), picture.left_out.contains_key("database")), (1, true), "{state:?}");
        }
    }
}
