//! `--abort`: gives every surviving instance back to service, and only then forgets the roll.

use super::Planner;
use super::node_changes::unmarking;
use super::view::{GroupView, InstanceView};
use crate::picture::InstanceState;
use crate::reason::Reason;
use crate::record::Stage;
use crate::step::Step;

impl<'a> Planner<'_, 'a> {
    pub(super) fn abort(&mut self) {
        let cluster_view = self.cluster_view;
        for view in cluster_view.selected() {
            let mut room = view.group.max.saturating_sub(view.desired);
            for &member in view.members.iter().filter(|member| !member.is(InstanceState::Terminating)) {
                self.unmark_node(view, member);
                self.return_to_group(view, member, &mut room);
            }
            self.delete_nodes_of_gone_targets(view);
        }
        if self.plan.steps.is_empty() {
            if cluster_view.options.selection.is_everything() {
                self.plan.record.groups.clear();
            }
            self.finish();
        }
    }

    fn unmark_node(&mut self, view: &GroupView<'a>, member: InstanceView<'a>) {
        let Some(node) = member.node.filter(|node| self.may_change(view, node)) else { return };
        self.return_surged_pods(view, node);
        unmarking(node).for_each(|change| self.change_node(view, node, change));
    }

    /// A detached instance is found only by its tag, so the tag stays unless the group has room to take it back.
    fn return_to_group(&mut self, view: &GroupView<'a>, member: InstanceView<'a>, room: &mut usize) {
        let instance = member.id.clone();
        if member.is(InstanceState::Detached) {
            match room.checked_sub(member.instance.weight) {
                Some(left) => {
                    *room = left;
                    self.step(view, Step::Attach { cloud_group: view.group.cloud_name.clone(), instance });
                }
                None => self.warn(view, Reason::StaysDetached { instance }),
            }
            return;
        }
        if member.instance.detach_tag {
            self.step(view, Step::RemoveDetachTag { instance });
        }
        if member.target.is_some_and(|target| target.stage != Stage::Queued) {
            self.register(view, member);
        }
    }
}
