//! Members that are down: waiting for them, and replacing those that do not return.
//!
//! etcd adds no member while a voter is down, so the failed member has to be removed first. If it may still have its
//! data, that is done only once the replacement's pod has a node and its image. A member is never given up for a
//! replacement that does not fit.

use std::time::Duration;

use super::membership::READINESS_TIMEOUT;
use super::{Planner, Quorum, delete};
use crate::picture::{Pod, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{MemberRecord, Stage, Volume};

/// How long a failed member stays stopped, for its replacement to be scheduled in its place.
const STOPPED_FOR: Duration = Duration::from_mins(1);

impl<'a> Planner<'a> {
    /// Removes a member that has nothing left to return with, or a silent one that the operator does not run.
    pub(super) fn remove_lost_member(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (name, _) = self.member_where(|name, recorded| {
            let is_lost = self.is_lost(name, recorded) || (!recorded.is_ours() && self.is_overdue(name, recorded));
            recorded.stage == Stage::Member
                && recorded.down_since.is_some()
                && is_lost
                && !self.is_kept_boot_member(recorded)
                && self.can_remove(name)
        })?;
        self.remove_failed_member(quorum, &name)
    }

    pub(super) fn remove_failed_member(&mut self, quorum: Quorum<'a>, name: &str) -> Option<Reason> {
        self.events.push(("Replacing Dead Member", format!("member {name} is down: {}", self.unhealthy_reason(name))));
        self.remove_member(quorum, name, Volume::Delete)
    }

    /// Whether it has been down for too long, or has no node to return on.
    fn is_overdue(&self, name: &str, recorded: &MemberRecord) -> bool {
        let is_deleted = |node| self.picture.nodes.as_ref().is_some_and(|nodes| !nodes.contains_key(node));
        let is_stranded = recorded.node.as_ref().is_some_and(is_deleted)
            && self.pod(name).is_some_and(|pod| matches!(pod.state, State::Unschedulable(_)));
        recorded.down_since.is_some_and(|since| {
            let has_waited = self.has_passed(since, self.picture.spec.replace_after) && !self.stalls_rollout(name);
            has_waited || is_stranded || self.is_on_fenced_node(name)
        })
    }

    /// A member to replace. There is none while another is down and may yet return, since no member could be added.
    pub(super) fn failed_member(&self) -> Option<String> {
        let has_failed = |name: &String| {
            let recorded = self.record.members.get(name).filter(|it| it.is_ours() && it.stage == Stage::Member);
            recorded.is_some_and(|recorded| self.is_overdue(name, recorded)) && self.can_remove(name)
        };
        let unhealthy: Vec<_> = self.voters().into_iter().filter(|name| !self.is_healthy(name)).collect();
        unhealthy.first().filter(|_| unhealthy.iter().all(has_failed)).cloned()
    }

    pub(super) fn begin_replacing_failed_member(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let is_joining = self.member_where(|_, recorded| recorded.stage == Stage::Joining).is_some();
        let name =
            self.failed_member().filter(|_| !is_joining && self.own_members().len() <= self.picture.spec.size)?;
        self.edit(&name, |recorded| recorded.stopped_for_replacement = None);
        Some(self.begin_joining(quorum, None))
    }

    /// A member that keeps failing on a working node may itself be what leaves no room for its replacement.
    pub(super) fn stop_failed_member(&mut self, name: &str) {
        // A pod that has just got its node back is not failing: it is returning.
        let had_time = |since| self.has_passed(since, self.picture.spec.start_timeout);
        let is_on_working_node = self
            .node_of(name)
            .is_none_or(|node| node.is_ready && !node.is_leaving && node.ready_changed.is_none_or(had_time));
        let keeps_failing =
            self.pod(name).is_some_and(|pod| pod.node.is_some() && pod.is_live() && had_time(pod.created));
        let is_first_try = self.record.members.get(name).is_some_and(|it| it.stopped_for_replacement.is_none());
        if is_first_try && is_on_working_node && keeps_failing {
            let now = self.picture.now;
            self.edit(name, |recorded| recorded.stopped_for_replacement = Some(now));
        }
        if self.record.members.get(name).is_some_and(|recorded| self.is_kept_stopped(recorded)) {
            self.steps.extend(self.pod(name).filter(|pod| pod.is_live()).map(delete));
        }
    }

    pub(super) fn is_kept_stopped(&self, recorded: &MemberRecord) -> bool {
        recorded.stopped_for_replacement.is_some_and(|since| !self.has_passed(since, STOPPED_FOR))
    }

    pub(super) fn wait_for_unhealthy_member(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (name, recorded) = self.member_where(|name, _| self.is_voter(name) && !self.is_healthy(name))?;
        let why = self.unhealthy_reason(&name);
        if self.is_unreachable(&name) {
            return Some(ReasonCode::MemberUnreachable.because(format!(
                "{name} does not answer the operator, but its pod is Ready, so it is not replaced: {why}"
            )));
        }
        if recorded.is_ours() && self.own_members().len() > self.picture.spec.size {
            let removal = self.remove_member(quorum, &name, Volume::Delete);
            return removal.or(Some(ReasonCode::MemberDown.because(format!("{name} is down"))));
        }
        Some(if recorded.is_released() {
            let node = recorded.node.unwrap_or_default();
            ReasonCode::WaitingForNode.because(format!("{name} keeps its data, and returns when node {node} does"))
        } else if self.stalls_rollout(&name) {
            ReasonCode::RolloutStalled.because(format!("{name} does not start after the change to the spec: {why}"))
        } else if self.is_restarting(&name) {
            ReasonCode::RestartingMember.because(format!("waiting for {name} to return"))
        } else {
            let seconds = self.picture.spec.replace_after.as_secs();
            ReasonCode::MemberDown
                .because(format!("{name} is down, and is replaced after {seconds}s if a replacement fits: {why}"))
        })
    }

    fn is_restarting(&self, name: &str) -> bool {
        let is_stopping = |pod: &Pod| pod.deletion.is_some_and(|deletion| self.picture.now < deletion.due);
        self.pod(name).is_none_or(|pod| {
            is_stopping(pod) || (pod.failure().is_none() && !self.has_passed(pod.created, READINESS_TIMEOUT))
        })
    }
}
