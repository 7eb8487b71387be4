//! The cluster's objects, found by what they belong to. A plan asks this for every pod, so nothing here searches.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::api::keys::POD_TEMPLATE_HASH;
use crate::picture::{Cluster, Deployment, Node, Pod, Service, Volume, Workload};

#[derive(Default)]
pub struct Index<'a> {
    cluster: Option<&'a Cluster>,
    workloads: HashMap<&'a Workload, WorkloadPods<'a>>,
    /// By namespace and name.
    deployments: HashMap<&'a str, HashMap<&'a str, &'a Deployment>>,
    /// By namespace.
    services: HashMap<&'a str, Vec<&'a Service>>,
    /// By each value in their node affinity, or by their claim if they have none.
    local_volumes: HashMap<&'a str, Vec<&'a Volume>>,
}

#[derive(Default)]
struct WorkloadPods<'a> {
    counts: PodCounts,
    hosts: HashSet<&'a str>,
    /// Two nodes that its pods fit on are enough to know one besides any given node.
    free_nodes: OnceCell<Vec<String>>,
}

/// A workload's pods, without those left behind on a node that no longer exists.
#[derive(Clone, Copy, Default)]
pub struct PodCounts {
    /// Neither finished nor being deleted.
    pub active: usize,
    /// Of the active ones: those that are ready, those that are surged, and the others that have a node.
    pub available: usize,
    pub surged: usize,
    pub placed: usize,
    /// Being deleted by a kubelet that runs.
    pub stopping: usize,
}

impl<'a> Index<'a> {
    pub fn new(cluster: Option<&'a Cluster>) -> Self {
        let mut index = Self { cluster, ..Self::default() };
        let Some(cluster) = cluster else { return index };
        for pod in cluster.pods.iter().filter(|pod| !pod.mirror && !pod.is_finished()) {
            let node = cluster.nodes.get(&pod.node);
            let Some(workload) = pod.controller.as_deref().filter(|_| node.is_some() || pod.node.is_empty()) else {
                continue;
            };
            let WorkloadPods { counts, hosts, .. } = index.workloads.entry(workload).or_default();
            if pod.deleting.is_some() {
                counts.stopping += usize::from(node.is_some_and(|node| node.is_ready()));
                continue;
            }
            hosts.insert(&pod.node);
            counts.active += 1;
            counts.available += usize::from(pod.ready);
            counts.surged += usize::from(pod.surged);
            counts.placed += usize::from(node.is_some() && !pod.surged);
        }
        for deployment in &cluster.deployments {
            index.deployments.entry(&deployment.namespace).or_default().insert(&deployment.name, deployment);
        }
        for service in &cluster.services {
            index.services.entry(&service.namespace).or_default().push(service);
        }
        for volume in &cluster.volumes {
            let requirements = volume.affinity.iter().flat_map(|term| term.labels.iter().chain(&term.names));
            let values = requirements.flat_map(|requirement| &requirement.values);
            for key in values.chain(volume.local_claim.as_ref().filter(|_| volume.affinity.is_empty())) {
                index.local_volumes.entry(key).or_default().push(volume);
            }
        }
        index
    }

    pub fn counts(&self, workload: &Workload) -> PodCounts {
        self.workloads.get(workload).map(|pods| pods.counts).unwrap_or_default()
    }

    /// A Deployment names each ReplicaSet after itself and the hash that its pods carry.
    pub fn deployment_of(&self, pod: &Pod) -> Option<&'a Deployment> {
        let (name, hash) = pod.controller_of_kind("ReplicaSet")?.name.rsplit_once('-')?;
        let is_deployments = pod.surged || pod.labels.get(POD_TEMPLATE_HASH).is_some_and(|label| label == hash);
        self.deployments.get(pod.namespace.as_str())?.get(name).copied().filter(|_| is_deployments)
    }

    pub fn services_of(&self, pod: &Pod) -> impl Iterator<Item = &'a Service> {
        let services = self.services.get(pod.namespace.as_str()).into_iter().flatten().copied();
        services.filter(|service| service.selects(pod))
    }

    /// The claims, as `NAMESPACE/NAME`, that have their data on the node. `pods` are the node's.
    pub fn local_claims(&self, node: &Node, pods: impl Iterator<Item = &'a Pod>) -> Vec<&'a str> {
        let volumes = |key: &str| self.local_volumes.get(key).into_iter().flatten().copied();
        let tied = node.labels.values().chain([&node.name]).flat_map(|value| volumes(value));
        let mut found: Vec<_> = tied.filter(|volume| volume.affinity.iter().any(|term| term.matches(node))).collect();
        pods.flat_map(Pod::claim_paths).for_each(|claim| found.extend(volumes(&claim)));
        let mut claims: Vec<_> = found.into_iter().filter_map(|volume| volume.local_claim.as_deref()).collect();
        claims.sort_unstable();
        claims.dedup();
        claims
    }

    /// Whether another node would take a pod of the Deployment, as far as that shows without counting resources.
    pub fn has_other_node_for(&self, pod: &Pod, deployment: &Deployment) -> bool {
        let Some(pods) = pod.controller.as_deref().and_then(|workload| self.workloads.get(workload)) else {
            return false;
        };
        let fits = |node: &&Arc<Node>| {
            let is_taken = deployment.one_per_node && pods.hosts.contains(node.name.as_str());
            node.is_ready() && !node.cordoned && !is_taken && deployment.placement.allows(node)
        };
        let nodes = || self.cluster.into_iter().flat_map(|cluster| cluster.nodes.values());
        let free = pods.free_nodes.get_or_init(|| nodes().filter(fits).take(2).map(|node| node.name.clone()).collect());
        free.iter().any(|node| *node != pod.node)
    }
}
