//! Which pods must leave a node, and what stands in their way.

use std::collections::{BTreeMap, BTreeSet};

use super::view::ClusterView;
use crate::picture::{Budget, Node, Phase, Pod};
use crate::reason::Reason;

/// Everything but static pods and the pods of a DaemonSet that still exists, which would come straight back.
pub fn must_leave(cluster_view: &ClusterView<'_>, pod: &Pod) -> bool {
    let mut daemon_sets = cluster_view.picture.cluster.iter().flat_map(|cluster| &cluster.daemon_sets);
    let of_live_daemon_set = pod.controller.as_ref().is_some_and(|owner| {
        owner.kind == "DaemonSet" && daemon_sets.any(|set| set.namespace == owner.namespace && set.name == owner.name)
    });
    !pod.mirror && (!of_live_daemon_set || pod.is_finished())
}

/// Shares out the budgets' headroom, so that the API is asked only for evictions that it can grant.
#[derive(Default)]
pub struct Headroom<'a> {
    used: BTreeMap<(&'a str, &'a str), usize>,
}

impl<'a> Headroom<'a> {
    pub fn claim(&mut self, cluster_view: &ClusterView<'a>, pod: &Pod) -> Result<(), Reason> {
        if pod.phase == Phase::Pending || pod.is_finished() || pod.deleting.is_some() {
            return Ok(());
        }
        let budgets = cluster_view.picture.cluster.iter().flat_map(|cluster| &cluster.budgets);
        let covering: Vec<&'a Budget> = budgets.map(AsRef::as_ref).filter(|budget| budget.covers(pod)).collect();
        let path = |budget: &Budget| format!("{}/{}", budget.namespace, budget.name);
        match covering.as_slice() {
            [] => Ok(()),
            // Whether an unready pod may go depends on the budget's policy, which the API knows best.
            [_] if !pod.ready => Ok(()),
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

/// The budgets that would refuse even the first eviction from this node.
pub fn budgets_without_headroom(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let pods = cluster_view.pods_on(node).filter(|pod| must_leave(cluster_view, pod));
    pods.filter_map(|pod| Headroom::default().claim(cluster_view, pod).err()).collect()
}

pub fn holds(cluster_view: &ClusterView<'_>, node: &Node) -> Vec<Reason> {
    let holds = node.holds.iter().filter(|hold| !cluster_view.options.ignored_holds.contains(&hold.name));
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
    let claims = cluster_view
        .pods_on(node)
        .flat_map(|pod| pod.claims.iter().map(move |claim| format!("{}/{claim}", pod.namespace)));
    let in_use: BTreeSet<&String> = claims.filter_map(|claim| cluster.claims.get(&claim)).collect();
    let lingering = cluster
        .attachments
        .iter()
        .filter(|attachment| attachment.node == node.name && !in_use.contains(&attachment.volume));
    // These cannot be traced to a pod, so a mounted one is left alone if any pod that stays has a claim.
    let some_stay = cluster_view.pods_on(node).any(|pod| !pod.claims.is_empty());
    let in_tree = node.in_tree_volumes.iter().filter(|(_, mounted)| !(*mounted && some_stay)).map(|(volume, _)| volume);
    let volumes = lingering.map(|attachment| &attachment.volume).chain(in_tree);
    volumes.map(|volume| Reason::VolumeAttached { node: node.name.clone(), volume: volume.clone() }).collect()
}
