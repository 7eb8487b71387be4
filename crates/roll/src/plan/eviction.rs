//! Which pods must leave a node, and what stands in their way.

use std::collections::{BTreeMap, BTreeSet};

use super::surge;
use super::view::{ClusterView, GroupView};
use crate::picture::{Budget, Depth, Node, Phase, Pod, Priority};
use crate::reason::Reason;

/// Everything that runs but static pods and the pods of a DaemonSet that still exists, which would come straight back.
pub fn must_leave(cluster_view: &ClusterView<'_>, pod: &Pod) -> bool {
    !pod.mirror && !pod.is_finished() && !is_daemon(cluster_view, pod) && !cluster_view.leaves_alone(pod)
}

fn is_daemon(cluster_view: &ClusterView<'_>, pod: &Pod) -> bool {
    let mut daemon_sets = cluster_view.picture.cluster.iter().flat_map(|cluster| &cluster.daemon_sets);
    pod.controller_of_kind("DaemonSet").is_some() && daemon_sets.any(|set| set.controls(pod))
}

/// A DaemonSet's pod behind a Service. It gets requests for most of a minute after its node has gone down.
pub fn is_serving_daemon(cluster_view: &ClusterView<'_>, pod: &Pod) -> bool {
    !pod.is_finished()
        && is_daemon(cluster_view, pod)
        && cluster_view.index().services_of(pod).next().is_some()
        && !cluster_view.leaves_alone(pod)
}

/// Why a static pod or a DaemonSet's cannot leave before its node goes down.
pub fn why_it_stays(pod: &Pod) -> Option<&'static str> {
    match pod.priority {
        _ if pod.mirror => Some("it is a static pod"),
        Priority::NodeCritical => Some("it is system-node-critical"),
        _ => pod.tolerates_no_schedule.then_some("its DaemonSet tolerates the roll's taint"),
    }
}

/// Shares out the budgets' headroom, so that the API is asked only for evictions that it can grant.
#[derive(Default)]
pub struct Headroom<'a> {
    used: BTreeMap<(&'a str, &'a str), usize>,
}

impl<'a> Headroom<'a> {
    pub fn claim(&mut self, cluster_view: &ClusterView<'a>, pod: &Pod) -> Result<(), Reason> {
        if pod.phase == Phase::Pending
            || !pod.is_active()
            || cluster_view.drain_rules(&pod.node).eviction.ignores_budgets
        {
            return Ok(());
        }
        let budgets = cluster_view.picture.cluster.iter().flat_map(|cluster| &cluster.budgets);
        let covering: Vec<&'a Budget> = budgets.map(AsRef::as_ref).filter(|budget| budget.covers(pod)).collect();
        let path = |budget: &Budget| format!("{}/{}", budget.namespace, budget.name);
        match covering.as_slice() {
            [] => Ok(()),
            [budget] if !pod.ready && (budget.allows_unready || budget.disruptions_allowed > 0) => Ok(()),
            [budget] if !pod.ready => Err(Reason::UnreadyBudget { pod: pod.path(), budget: path(budget) }),
            [budget] => {
                let used = self.used.entry((&budget.namespace, &budget.name)).or_default();
                *used += 1;
                if *used <= budget.disruptions_allowed {
                    Ok(())
                } else {
                    Err(Reason::Budget { pod: pod.path(), budget: path(budget) })
                }
            }
            several => Err(Reason::OverlappingBudgets {
                pod: pod.path(),
                budgets: several.iter().map(|budget| path(budget)).collect(),
            }),
        }
    }
}

/// The budgets that would refuse even the first eviction from this node. A successor makes room in its pod's budget.
pub fn budgets_without_headroom(cluster_view: &ClusterView<'_>, view: &GroupView<'_>, node: &Node) -> Vec<Reason> {
    let pods = cluster_view.pods_on(node).filter(|pod| must_leave(cluster_view, pod));
    let refusal = |pod| match Headroom::default().claim(cluster_view, pod).err()? {
        Reason::Budget { .. } if surge::forecast(cluster_view, view, node, pod).is_ok() => None,
        refusal => Some(refusal),
    };
    pods.filter_map(refusal).collect()
}

/// A controller's hold is normal, and goes soon after the cordon.
pub fn is_answered_by_cordon(obstacle: &Reason) -> bool {
    matches!(obstacle, Reason::Hold { lease: Some(_), permanent: false, .. })
}

pub fn holds(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let is_drained = cluster_view.drain_rules(&node.name).depth == Depth::Drained;
    let holds = node.holds.iter().filter(|hold| is_drained && !cluster_view.options.ignored_holds.contains(&hold.name));
    holds
        .map(|hold| Reason::Hold {
            node: node.name.clone(),
            hold: hold.name.clone(),
            reason: hold.reason.clone(),
            permanent: hold.permanent,
            lease: hold.lease.as_ref().map(ToString::to_string),
        })
        .collect()
}

/// The volumes that evicted pods have left attached. Those of pods that stay will never detach.
pub fn volumes_still_attached(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let Some(cluster) = &cluster_view.picture.cluster else { return Vec::new() };
    let staying = || cluster_view.pods_on(node).filter(|pod| !pod.is_finished());
    let claims = staying().flat_map(Pod::claim_paths).filter_map(|claim| cluster.claims.get(&claim));
    let in_use: BTreeSet<&String> = claims.map(|claim| &claim.volume).collect();
    let lingering = cluster
        .attachments
        .iter()
        .filter(|attachment| attachment.node == node.name && !in_use.contains(&attachment.volume));
    // These cannot be traced to a pod, so a mounted one is left alone if any pod that stays has a claim.
    let some_stay = staying().any(|pod| !pod.claims.is_empty());
    let in_tree = node.in_tree_volumes.iter().filter(|(_, mounted)| !(*mounted && some_stay)).map(|(volume, _)| volume);
    let volumes = lingering.map(|attachment| &attachment.volume).chain(in_tree);
    volumes.map(|volume| Reason::VolumeAttached { node: node.name.clone(), volume: volume.clone() }).collect()
}
