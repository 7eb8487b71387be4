//! What would be lost with a node: pods that nothing creates again, and data on its disks.

use super::eviction;
use super::view::ClusterView;
use crate::api::options::Action;
use crate::picture::{Claim, Node, Pod};
use crate::reason::Reason;

#[derive(Default)]
pub struct AtRisk {
    /// What nobody has given up. It keeps the node from going.
    pub blockers: Vec<Reason>,
    /// What the owner of a hold has yet to be asked for.
    pub held: Vec<Reason>,
    /// What its owner or the user has given up.
    pub losses: Vec<Reason>,
}

pub fn at_risk(cluster_view: &ClusterView<'_>, node: &Node) -> AtRisk {
    let (options, mut at_risk) = (cluster_view.options, AtRisk::default());
    let rules = cluster_view.drain_rules(&node.name);
    let is_leaving = |pod: &&Pod| pod.is_active() && eviction::must_leave(cluster_view, pod);
    if rules.keeps_empty_dirs {
        let blocker = |pod: &Pod| Reason::EmptyDir { node: node.name.clone(), pod: pod.path() };
        at_risk
            .blockers
            .extend(cluster_view.pods_on(node).filter(|pod| pod.has_empty_dir).filter(is_leaving).map(blocker));
    }
    for pod in cluster_view.pods_on(node).filter(|pod| pod.controller.is_none()).filter(is_leaving) {
        let path = pod.path();
        if pod.disposable || rules.deletes_bare_pods || options.allowed_losses.includes(&path) {
            at_risk.losses.push(Reason::PodLost { pod: path });
        } else {
            at_risk.blockers.push(Reason::BarePod { node: node.name.clone(), pod: path });
        }
    }

    let terminated = options.action == Action::Terminate;
    if !terminated && options.keeps_disks {
        return at_risk;
    }
    for path in cluster_view.index().local_claims(node, cluster_view.pods_on(node)) {
        let claim = claim(cluster_view, path);
        if claim.is_some_and(|claim| claim.ephemeral) {
            continue;
        }
        if claim.is_some_and(|claim| claim.disposable) || options.allowed_losses.includes(path) {
            at_risk.losses.push(Reason::VolumeLost { claim: path.to_owned() });
        } else {
            at_risk.blockers.push(Reason::LocalVolume { node: node.name.clone(), claim: path.to_owned(), terminated });
        }
    }
    at_risk
}

/// Before a node's cordon, to which the owner of a hold may answer by moving its data or giving it up.
pub fn before_cordon(cluster_view: &ClusterView<'_>, node: &Node) -> AtRisk {
    let owner_may_answer = eviction::holds(cluster_view, node).iter().any(eviction::is_answered_by_cordon);
    let mut at_risk = at_risk(cluster_view, node);
    for blocker in std::mem::take(&mut at_risk.blockers) {
        match blocker {
            Reason::LocalVolume { claim, .. } if owner_may_answer && has_operator(cluster_view, node, &claim) => {
                at_risk.held.push(Reason::HeldVolume { node: node.name.clone(), claim });
            }
            blocker => at_risk.blockers.push(blocker),
        }
    }
    at_risk
}

/// Whether a pod that uses the claim belongs to a custom resource. Kubernetes' own controllers set no holds.
fn has_operator(cluster_view: &ClusterView<'_>, node: &Node, claim: &str) -> bool {
    let pods = cluster_view.pods_on(node);
    let mut controllers =
        pods.filter(|pod| pod.claim_paths().any(|path| path == claim)).filter_map(|pod| pod.controller.as_ref());
    controllers.any(|controller| controller.api_version.contains('.'))
}

/// Kubernetes deletes these with their pods, so no eviction can keep them.
pub fn temporary_files(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let is_ephemeral = |path: String| claim(cluster_view, &path).is_some_and(|claim| claim.ephemeral);
    let has_some = |pod: &&Pod| pod.has_empty_dir || pod.claim_paths().any(is_ephemeral);
    let leaving = cluster_view.pods_on(node).filter(|pod| pod.is_active() && eviction::must_leave(cluster_view, pod));
    leaving.filter(has_some).map(|pod| Reason::TemporaryFilesLost { pod: pod.path() }).collect()
}

fn claim<'a>(cluster_view: &ClusterView<'a>, path: &str) -> Option<&'a Claim> {
    cluster_view.picture.cluster.as_ref()?.claims.get(path).map(AsRef::as_ref)
}
