//! Proves that the old quorum is dead, ahead of an automatic recovery.
//!
//! A member is fenced when every node that it was started on has reported that it ended, or is tainted out-of-service.
//! A timeout and a deleted Pod prove nothing: the member may be serving on the other side of a partition.

use std::time::Duration;

use super::{Planner, delete, majority};
use crate::picture::State;
use crate::record::{MemberRecord, Stage};

/// If no seed is on its way by then, the members are started again and the wait begins anew.
const FENCING_TIMEOUT: Duration = Duration::from_mins(2);

impl Planner<'_> {
    /// Whether these members could be a quorum of any member list that etcd may have: a promotion or a removal may
    /// have gone through unseen.
    pub(super) fn could_form_quorum(&self, is_counted: impl Fn(&str, &MemberRecord) -> bool) -> bool {
        [(false, false), (false, true), (true, false), (true, true)].into_iter().any(|(has_joined, has_left)| {
            let votes = |recorded: &MemberRecord| match recorded.stage {
                Stage::Member => true,
                Stage::Joining => has_joined,
                Stage::Leaving(_) => !has_left,
                Stage::Founding | Stage::Seeding | Stage::Gone(_) => false,
            };
            let voters = self.members().filter(|(_, recorded)| votes(recorded));
            let counted: Vec<bool> = voters.map(|(name, recorded)| is_counted(name, recorded)).collect();
            counted.iter().filter(|&&counts| counts).count() >= majority(counted.len())
        })
    }

    pub(super) fn is_fenced(&self, name: &str, recorded: &MemberRecord) -> bool {
        let is_off = |node: &String| {
            self.picture.nodes.as_ref().and_then(|nodes| nodes.get(node)).is_some_and(|node| node.is_out_of_service())
        };
        // A pod that has no node yet could get one at any moment.
        let may_start = self.pod(name).is_some_and(|pod| pod.node.is_none() && pod.deletion.is_none());
        recorded.is_ours()
            && self.probe(name).is_none()
            && self.denial_by(name).is_none()
            && !may_start
            && recorded.may_run_on.iter().all(is_off)
    }

    /// Whether the member runs or is on its way, going by what Kubernetes says.
    pub(super) fn may_return(&self, name: &str, recorded: &MemberRecord) -> bool {
        let is_failing = self.pod(name).is_some_and(|pod| pod.failure().is_some() || self.is_on_fenced_node(name));
        self.probe(name).is_some() || !(self.is_lost(name, recorded) || is_failing)
    }

    /// Once restarting members has had its time, stops those that keep failing, so that their kubelets report the end.
    pub(super) fn fence(&mut self) {
        let (Some(after), Some(lost)) = (self.picture.spec.recover_after, self.record.quorum_lost) else {
            self.record.fencing = None;
            return;
        };
        let is_fenceable = |name: &str, recorded: &MemberRecord| match self.pod(name) {
            Some(pod) if pod.is_live() => !self.may_return(name, recorded),
            _ => self.is_fenced(name, recorded) && self.is_lost(name, recorded),
        };
        let is_coming = |name: &str, recorded: &MemberRecord| {
            recorded.stage == Stage::Seeding
                && self.pod(name).is_some_and(|pod| pod.is_live() && pod.failure().is_none())
        };
        match self.record.fencing {
            None if !self.picture.can_restore => {}
            None if self.has_passed(lost, after)
                && !self.could_form_quorum(|name, recorded| !is_fenceable(name, recorded)) =>
            {
                self.record.fencing = Some(self.picture.now);
            }
            Some(since) if self.has_passed(since, FENCING_TIMEOUT) && self.member_where(is_coming).is_none() => {
                (self.record.fencing, self.record.quorum_lost) = (None, Some(self.picture.now));
            }
            _ => {}
        }
        if self.record.fencing.is_some() {
            let failing = self.members_where(|_, recorded| recorded.is_active());
            let failing = failing.iter().filter_map(|name| self.picture.pods.get(name));
            let failing =
                failing.filter(|pod| pod.is_live() && matches!(pod.state, State::Stuck(_) | State::Unschedulable(_)));
            self.independent_steps.extend(failing.map(delete));
        }
    }

    pub(super) fn may_recover(&self) -> bool {
        self.record.fencing.is_some() && !self.could_form_quorum(|name, recorded| !self.is_fenced(name, recorded))
    }
}
