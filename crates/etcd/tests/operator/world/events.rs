//! What users, drains and machines do to the world.

use stanchion_etcd::picture::NetworkPolicy;
use stanchion_etcd::record::Record;

use super::World;

impl World {
    pub fn cordon(&mut self, node: &str, on: bool) {
        self.nodes.get_mut(node).unwrap().seen.is_leaving = on;
    }

    pub fn node_name(&self, member: &str) -> String {
        self.pods[member].seen.node.clone().unwrap()
    }

    /// The eviction API: it deletes the pod only if the budget allows.
    pub fn evict(&mut self, name: &str) -> bool {
        let is_healthy = |pod: &&super::Pod| pod.runs && pod.seen.is_ready && pod.seen.deletion.is_none();
        let is_allowed = self.pods.values().filter(is_healthy).count() > self.budget.ours.as_ref().unwrap().1;
        if is_allowed {
            self.delete_pod(name);
        }
        is_allowed
    }

    /// The machine is replaced: its Node, pods and disks are gone, and the claims stay bound to it.
    pub fn delete_node(&mut self, node: &str) {
        self.nodes.remove(node);
        self.pods.retain(|_, pod| pod.seen.node.as_deref() != Some(node));
        self.disks.retain(|name, _| self.claims[name].node.as_deref() != Some(node));
    }

    /// The object is deleted and created again. Its claims are kept.
    pub fn recreate_object(&mut self) {
        (self.record, self.pods, self.network_policy) = (Record::default(), [].into(), NetworkPolicy::Missing);
    }

    /// Makes it a cluster that the old operator runs: no record, and none of our labels, annotations and objects.
    pub fn forget_operator(&mut self) {
        (self.record, self.budget, self.network_policy) =
            (Record::default(), Default::default(), NetworkPolicy::Missing);
        self.services = [stanchion_etcd::picture::ResourceState::Outdated; 2];
        self.nodes.values_mut().for_each(|node| node.seen.holds.clear());
        self.claims.values_mut().for_each(|claim| claim.metadata.version = None);
        for pod in self.pods.values_mut() {
            pod.seen.metadata =
                stanchion_etcd::picture::PodMetadata { in_cluster: true, owned: true, ..Default::default() };
        }
    }
}
