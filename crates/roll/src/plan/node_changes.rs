//! Makes the nodes' taints, cordons and scale-down annotations agree with the record, whichever run left them.

use std::collections::HashSet;

use super::Planner;
use super::postponed::Postponed;
use super::view::{GroupView, InstanceView};
use crate::api::Role;
use crate::api::keys::{NO_SCHEDULE_TAINT, UPDATE_TAINT};
use crate::api::options::Action;
use crate::picture::{InstanceState, Launcher, Node};
use crate::record::Stage;
use crate::step::{NodeChange, Step};

impl Planner<'_, '_> {
    /// Of the `postponed` nodes, only `kept_clear` is to take no new pods.
    pub(super) fn reconcile_nodes(&mut self, postponed: &[Postponed<'_, '_>], kept_clear: Option<&Node>) {
        let cluster_view = self.cluster_view;
        for view in cluster_view.selected().filter(|view| view.entry.is_some()) {
            for member in view.members.iter().filter(|member| !member.is(InstanceState::Terminating)) {
                let Some(node) = member.node.filter(|node| self.may_change(view, node)) else { continue };
                changes(view, *member, node, cluster_view.options.action)
                    .for_each(|change| self.change_node(view, node, change));
                if !member.is_in_progress() {
                    self.return_surged_pods(view, node);
                }
                let is_kept_clear = kept_clear.is_some_and(|kept| kept.name == node.name);
                // Once its work has finished a node keeps the taint, so that no more arrives before its cordon.
                let is_leaving = || {
                    let is_next = member.is_at(Stage::Queued) && postponed.iter().all(|it| it.member.id != member.id);
                    is_next || member.is_in_progress()
                };
                match (node.has_taint(NO_SCHEDULE_TAINT), is_kept_clear) {
                    (false, true) => self.change_node(view, node, NodeChange::TaintNoSchedule),
                    (true, false) if !is_leaving() => self.change_node(view, node, NodeChange::UntaintNoSchedule),
                    _ => {}
                }
            }
            self.delete_nodes_of_gone_targets(view);
        }
    }

    /// The maintenance controller leaves a roll's nodes alone. It knows them by the taint, which it never sets.
    pub(super) fn may_change(&self, view: &GroupView<'_>, node: &Node) -> bool {
        self.cluster_view.options.action != Action::Maintain
            || !node.has_taint(UPDATE_TAINT)
            || view.entry.is_some_and(|entry| entry.targets.contains_key(node.name.as_str()))
    }

    pub(super) fn return_surged_pods(&mut self, view: &GroupView<'_>, node: &Node) {
        for pod in self.cluster_view.pods_on(node).filter(|pod| pod.surged && pod.deleting.is_none()) {
            self.step(view, Step::return_pod(pod));
        }
    }

    /// Marks the nodes that the cluster has just recovered with, and returns whether any lacked the mark.
    pub(super) fn mark_revision(&mut self, view: &GroupView<'_>) -> bool {
        let Some(revision) = view.revision else { return false };
        let was_done = |id| view.gone.get(id).is_some_and(|target| target.incarnation.is_some());
        // A replacement under another name is known only by being selected, and no target.
        let was_replaced = view.gone.keys().any(|id| was_done(*id) && view.members.iter().all(|it| it.id != *id));
        let done = view.retained().filter(|it| was_done(it.id) || was_replaced && it.instance.drift.is_some());
        let unmarked: Vec<_> = done.filter(|member| !member.has_revision).filter_map(|member| member.node).collect();
        for node in &unmarked {
            let (node, uid) = (node.name.clone(), node.uid.clone());
            self.step(view, Step::MarkRevision { node, uid, revision: revision.to_owned() });
        }
        !unmarked.is_empty()
    }

    pub(super) fn change_node(&mut self, view: &GroupView<'_>, node: &Node, change: NodeChange) {
        self.step(view, Step::ChangeNode { node: node.name.clone(), uid: node.uid.clone(), change });
    }

    /// Until its Node is deleted, a terminated instance looks Ready for most of a minute, and keeps its endpoints.
    pub(super) fn delete_nodes_of_gone_targets(&mut self, view: &GroupView<'_>) {
        let has_terminated = view.group.launcher != Launcher::Unknown && !view.gone.is_empty();
        let Some(cluster) = self.cluster_view.picture.cluster.as_ref().filter(|_| has_terminated) else { return };
        // Only of instances that we terminated: about one that vanished by itself we know too little.
        let ended: HashSet<&str> =
            view.gone.iter().filter(|(_, target)| target.is_in_progress()).map(|(id, _)| id.as_str()).collect();
        for node in cluster.nodes.values().filter(|node| node.instance_id().is_some_and(|id| ended.contains(id))) {
            self.step(view, Step::DeleteNode { node: node.name.clone(), uid: node.uid.clone() });
        }
    }
}

/// The changes that would remove all of a roll's marks from the node.
pub fn unmarking(node: &Node) -> impl Iterator<Item = NodeChange> {
    let marks = [
        (uncordon(node), node.draining),
        (NodeChange::UntaintNoSchedule, node.has_taint(NO_SCHEDULE_TAINT)),
        (NodeChange::Untaint, node.has_taint(UPDATE_TAINT)),
        (NodeChange::Unshield, node.shielded),
    ];
    marks.into_iter().filter_map(|(change, present)| present.then_some(change))
}

fn uncordon(node: &Node) -> NodeChange {
    if node.cordoned_by_others { NodeChange::Unmark } else { NodeChange::Uncordon }
}

/// The maintenance controller writes only to the nodes that it takes out, however many are due.
fn changes(
    view: &GroupView<'_>,
    member: InstanceView<'_>,
    node: &Node,
    action: Action,
) -> impl Iterator<Item = NodeChange> {
    let is_target = member.target.is_some();
    let tainted = node.has_taint(UPDATE_TAINT);
    let shield = view.is_under_way() && view.role == Role::Node && view.limits.drain_and_terminate && !is_target;
    [
        (NodeChange::Taint, is_target && view.has_begun() && !tainted),
        (NodeChange::Untaint, !is_target && tainted),
        (uncordon(node), node.draining && !member.is_in_progress()),
        (NodeChange::Shield, shield && !node.scale_down_disabled),
        (NodeChange::Unshield, !shield && node.shielded),
    ]
    .into_iter()
    .filter_map(|(change, needed)| needed.then_some(change))
    .filter(move |change| action != Action::Maintain || matches!(change, NodeChange::Uncordon | NodeChange::Unmark))
}
