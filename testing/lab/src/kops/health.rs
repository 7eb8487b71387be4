//! The lab's own judgement of a healthy cluster, independent of the product's validation.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::{API_BALANCER, KopsCluster, MASTER_PODS, Role};
use crate::aws::{State, TargetState};
use crate::{node_is_ready, pod_is_ready, wait};

impl KopsCluster {
    /// Waits until each group has its desired capacity, each member is a Ready and labelled node with its static and
    /// DaemonSet pods ready, no terminated instance has a Node, and every master is behind the API's balancer.
    pub async fn wait_until_healthy(&self) -> Result<()> {
        wait::until("the cluster to be healthy", || self.check_healthy()).await?;
        match self.spec.masters().next() {
            Some(_) => self.wait_for_healthy_targets(API_BALANCER).await,
            None => Ok(()),
        }
    }

    pub async fn wait_for_healthy_targets(&self, balancer: &str) -> Result<()> {
        wait::until(&format!("the targets of {balancer} to be healthy"), || async {
            let targets = self.cloud.targets(balancer)?;
            ensure!(targets.values().all(|state| *state == TargetState::Healthy), "they are {targets:?}");
            Ok(())
        })
        .await
    }

    async fn check_healthy(&self) -> Result<()> {
        let (client, all) = (self.cluster.client(), ListParams::default());
        let nodes = Api::<Node>::all(client.clone()).list(&all).await?;
        let mut members = Vec::new();
        for group in &self.spec.groups {
            let (ids, desired) =
                (self.instance_ids(&group.name)?, self.cloud.group(&self.spec.cloud_name(group))?.desired);
            ensure!(
                ids.len() == desired as usize,
                "{} has {} of {desired} instances in service",
                group.name,
                ids.len()
            );
            members.extend(ids.into_iter().filter(|_| group.role != Role::Bastion).map(|id| (id, group.role)));
        }
        for (id, _) in &members {
            let node = nodes.iter().find(|node| node.name_any() == *id).with_context(|| format!("{id} has no Node"))?;
            ensure!(node_is_ready(node), "node {id} is not Ready");
            let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            ensure!(taints.all(|taint| taint.key != "node.kubernetes.io/not-ready"), "node {id} takes no pods yet");
            ensure!(node.labels().contains_key("topology.kubernetes.io/zone"), "node {id} is not labelled");
        }
        for name in nodes.iter().map(ResourceExt::name_any) {
            let is_stale = self.cloud.instance(&name).is_ok_and(|instance| instance.state != State::Running);
            ensure!(!is_stale, "node {name} has outlived its instance");
        }

        let daemon_sets = Api::<DaemonSet>::namespaced(client.clone(), "kube-system").list(&all).await?;
        let daemon_sets: Vec<_> = daemon_sets.iter().map(ResourceExt::name_any).collect();
        let pods = Api::<Pod>::namespaced(client, "kube-system").list(&all).await?;
        let ready: BTreeSet<_> = pods.iter().filter(|pod| pod_is_ready(pod)).filter_map(node_and_app).collect();
        for (id, role) in &members {
            let static_pods = MASTER_PODS.into_iter().filter(|_| *role == Role::ControlPlane);
            for app in static_pods.chain(daemon_sets.iter().map(String::as_str)) {
                ensure!(ready.contains(&(id.as_str(), app)), "{app} is not ready on {id}");
            }
        }
        Ok(())
    }
}

fn node_and_app(pod: &Pod) -> Option<(&str, &str)> {
    let daemon_set = pod.owner_references().iter().find(|owner| owner.kind == "DaemonSet").map(|owner| &owner.name);
    Some((pod.spec.as_ref()?.node_name.as_deref()?, daemon_set.or(pod.labels().get("k8s-app"))?))
}
