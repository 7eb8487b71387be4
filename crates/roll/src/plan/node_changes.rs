//! Makes the nodes' taints, cordons and scale-down annotations agree with the record, whichever run left them.

use std::collections::HashSet;

use super::Planner;
use super::view::{GroupView, InstanceView};
use crate::api::Role;
use crate::api::keys::UPDATE_TAINT;
use crate::picture::{InstanceState, Node, Source};
use crate::step::{NodeChange, Step};

impl Planner<'_, '_> {
    pub(super) fn reconcile_nodes(&mut self) {
        let cluster_view = self.cluster_view;
        for view in cluster_view.selected().filter(|view| view.entry.is_some()) {
            for member in view.members.iter().filter(|member| !member.is(InstanceState::Terminating)) {
                if let Some(node) = member.node {
                    changes(view, *member, node).for_each(|change| self.change_node(view, node, change));
                }
            }
            if cluster_view.picture.source != Source::Command {
                self.delete_nodes_of_gone_targets(view);
            }
        }
    }

    pub(super) fn change_node(&mut self, view: &GroupView<'_>, node: &Node, change: NodeChange) {
        self.step(view, Step::ChangeNode { node: node.name.clone(), uid: node.uid.clone(), change });
    }

    /// Until its Node is deleted, a terminated instance looks Ready for most of a minute, and keeps its endpoints.
    pub(super) fn delete_nodes_of_gone_targets(&mut self, view: &GroupView<'_>) {
        let Some(cluster) = self.cluster_view.picture.cluster.as_ref().filter(|_| !view.gone.is_empty()) else {
            return;
        };
        // Only of instances that we terminated: about one that vanished by itself we know too little.
        let ended: HashSet<&str> =
            view.gone.iter().filter(|(_, target)| target.is_in_progress()).map(|(id, _)| id.as_str()).collect();
        for node in cluster.nodes.values().filter(|node| node.instance_id().is_some_and(|id| ended.contains(id))) {
            self.step(view, Step::DeleteNode { node: node.name.clone(), uid: node.uid.clone() });
        }
    }
}

fn changes(view: &GroupView<'_>, member: InstanceView<'_>, node: &Node) -> impl Iterator<Item = NodeChange> {
    let is_target = member.target.is_some();
    let tainted = node.has_taint(UPDATE_TAINT);
    let shield = view.is_under_way() && view.role == Role::Node && view.limits.drain_and_terminate && !is_target;
    [
        (NodeChange::Taint, is_target && view.has_begun() && !tainted),
        (NodeChange::Untaint, !is_target && tainted),
        (NodeChange::Uncordon, node.draining && !member.is_in_progress()),
        (NodeChange::Shield, shield && !node.scale_down_disabled),
        (NodeChange::Unshield, !shield && node.shielded),
    ]
    .into_iter()
    .filter_map(|(change, needed)| needed.then_some(change))
}
