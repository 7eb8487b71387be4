//! Whether a pod's successor can start while the pod still serves.

use super::view::{ClusterView, GroupView};
use crate::api::keys::POD_TEMPLATE_HASH;
use crate::picture::{Deployment, Launcher, Minor, Node, Pod, Strategy, Workload};

/// Before this version, a pod without a controller made its budget refuse every eviction.
const BUDGETS_IGNORE_ORPHANS: Minor = Minor(1, 22);
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Debug, thiserror::Error)]
pub enum NoSurge {
    #[error("only a Deployment can run an extra pod")]
    Kind,
    #[error("its strategy is Recreate")]
    Recreate,
    #[error("its maxSurge is 0")]
    MaxSurge,
    #[error("its claim {0} is not ReadWriteMany")]
    Claim(String),
    #[error("Service {0} selects its pods by {POD_TEMPLATE_HASH}")]
    Service(String),
    #[error("before Kubernetes {BUDGETS_IGNORE_ORPHANS}, its PodDisruptionBudget cannot count an extra pod")]
    OldBudget,
    #[error("no other node takes its pods")]
    NoRoom,
}

/// The pod's Deployment, and how many extra pods that allows.
pub fn allowance<'a>(cluster_view: &ClusterView<'a>, pod: &'a Pod) -> Result<(&'a Deployment, usize), NoSurge> {
    let (cluster, index) = (cluster_view.picture.cluster.as_ref().ok_or(NoSurge::Kind)?, cluster_view.index());
    let deployment = index.deployment_of(pod).ok_or(NoSurge::Kind)?;
    let max_surge = match deployment.strategy {
        Strategy::Recreate => return Err(NoSurge::Recreate),
        Strategy::RollingUpdate { max_surge: 0 } => return Err(NoSurge::MaxSurge),
        Strategy::RollingUpdate { max_surge } => max_surge,
    };
    let is_exclusive = |path: &String| !cluster.claims.get(path).is_some_and(|claim| claim.shared || claim.ephemeral);
    if let Some(claim) = pod.claim_paths().find(is_exclusive) {
        return Err(NoSurge::Claim(claim));
    }
    if let Some(service) = index.services_of(pod).find(|service| service.selector.contains_key(POD_TEMPLATE_HASH)) {
        return Err(NoSurge::Service(service.path()));
    }
    let is_old = cluster.version.is_some_and(|version| version < BUDGETS_IGNORE_ORPHANS);
    if is_old && cluster.budgets.iter().any(|budget| budget.covers(pod)) {
        return Err(NoSurge::OldBudget);
    }
    Ok((deployment, max_surge))
}

/// What a drain that has yet to begin can expect.
pub fn forecast<'a>(
    cluster_view: &ClusterView<'a>,
    view: &GroupView<'_>,
    node: &Node,
    pod: &'a Pod,
) -> Result<(), NoSurge> {
    let (deployment, _) = allowance(cluster_view, pod)?;
    if expects_room(cluster_view, view, node, pod, deployment) { Ok(()) } else { Err(NoSurge::NoRoom) }
}

/// Whether another node will take a pod of the Deployment. A surge, or Karpenter, will add a node like this one.
pub fn expects_room(
    cluster_view: &ClusterView<'_>,
    view: &GroupView<'_>,
    node: &Node,
    pod: &Pod,
    deployment: &Deployment,
) -> bool {
    let fits_a_replacement = || {
        let mut replacement = Node { name: String::new(), ..node.clone() };
        replacement.labels.insert(HOSTNAME.to_owned(), String::new());
        (view.limits.surge > 0 || view.group.launcher == Launcher::Karpenter)
            && deployment.placement.allows(&replacement)
    };
    cluster_view.index().has_other_node_for(pod, deployment) || fits_a_replacement()
}

/// The workload as its owner knows it: the Deployment, and not its ReplicaSet.
pub fn workload_of<'a>(cluster_view: &ClusterView<'a>, pod: &'a Pod) -> Option<Workload> {
    let controller = pod.controller.as_deref()?.clone();
    Some(match cluster_view.index().deployment_of(pod) {
        Some(deployment) => Workload { kind: "Deployment".to_owned(), name: deployment.name.clone(), ..controller },
        None => controller,
    })
}
