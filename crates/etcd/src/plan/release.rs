//! Members on leaving nodes, and the holds and the disruption budget that protect all members.
//!
//! Where there is room, a member is moved or replaced before its node is freed. Where there is none, one member at a
//! time is released: its node loses the hold and the budget allows one eviction. The member stays in the member list,
//! keeps its claim, and returns with its node.

use std::time::Duration;

use stanchion_control::hold::Hold;

use super::{Planner, Quorum, Step};
use crate::api::names;
use crate::picture::State;
use crate::reason::{Reason, ReasonCode};
use crate::record::{MemberRecord, Release, Stage};

/// A released member that is not evicted within this time lets another go first. Its node may only be cordoned.
const RELEASE_UNUSED_AFTER: Duration = Duration::from_mins(5);

impl<'a> Planner<'a> {
    pub(super) fn is_released(&self, name: &str) -> bool {
        self.record.members.get(name).is_some_and(MemberRecord::is_released)
    }

    pub(super) fn released_member(&self) -> Option<String> {
        self.member_where(|_, recorded| recorded.is_released()).map(|(name, _)| name)
    }

    /// The next step for members on leaving nodes, while every voter is healthy and no member is joining.
    pub(super) fn vacate_leaving_node(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let released = self.released_member();
        let Some(name) = self.next_to_replace().filter(|name| self.is_on_leaving_node(name)) else {
            let is_outdated = self.own_members().iter().any(|name| self.is_outdated(name));
            let is_upgrading = self.version() != self.picture.spec.version && self.upgrade_blocker.is_none();
            let why = |name| format!("the change to the spec waits while {name} is released for its node's drain");
            return released
                .filter(|_| is_outdated || is_upgrading)
                .map(|name| ReasonCode::WaitingForNode.because(why(name)));
        };
        let has_room = self.has_room();
        if has_room && released.is_none() && self.can_restart_in_place(&name) && self.can_stop(&name) {
            // Its volume follows it. Being released frees the old node, even if its pod then has to wait.
            return self.transfer_leadership(&name).or_else(|| {
                self.record_release(&name);
                self.restart(&name)
            });
        }
        // For a member that cannot be released, a pending pod lets an autoscaler add a node.
        if has_room || !self.may_release(&name) {
            return Some(self.begin_joining(quorum, None));
        }
        self.release_next_member().or_else(|| {
            let other = released.unwrap_or_default();
            Some(
                ReasonCode::NoRoom
                    .because(format!("{name} has no other node to go to, and is held while {other} is released")),
            )
        })
    }

    /// Releases a healthy member that has no replacement, if none is released or another's release has gone unused.
    pub(super) fn release_next_member(&mut self) -> Option<Reason> {
        let is_waiting =
            |name: &String| self.is_on_leaving_node(name) && !self.is_released(name) && self.may_release(name);
        let withdrawn = |name: &String| match self.record.members.get(name)?.release? {
            Release::Granted(since) | Release::Withdrawn(since) => Some(since),
        };
        let name = self.own_members().into_iter().filter(is_waiting).min_by_key(withdrawn)?;
        let other = self.released_member();
        if other.as_ref().and_then(withdrawn).is_some_and(|since| !self.has_passed(since, RELEASE_UNUSED_AFTER)) {
            return None;
        }
        if let Some(other) = other {
            self.withdraw_release(&other, &format!("it has not been evicted, and {name} is waiting"));
        }
        self.transfer_leadership(&name).or_else(|| {
            self.grant_release(&name);
            Some(ReasonCode::WaitingForNode.because(format!("{name} is released, and returns with its node")))
        })
    }

    /// Whether the cluster can do without this member for as long as its node is away.
    fn may_release(&self, name: &str) -> bool {
        let others_are_healthy = self.voters().iter().all(|voter| voter == name || self.is_healthy(voter));
        let is_removing = self.member_where(|other, it| matches!(it.stage, Stage::Leaving(_)) && self.is_voter(other));
        let is_down = self.record.members.get(name).is_some_and(|recorded| recorded.down_since.is_some());
        self.quorum.is_some()
            && self.can_stop(name)
            && (is_down || (others_are_healthy && is_removing.is_none() && self.colocation(name).0 <= 1))
            && !self.is_corrupt()
    }

    /// Whether the cluster would lose nothing if this member's volume went with its node.
    pub(super) fn is_disposable(&self, name: &str) -> bool {
        let others_are_healthy = || self.voters().iter().all(|voter| voter == name || self.is_healthy(voter));
        self.is_released(name) && self.may_release(name) && others_are_healthy()
    }

    fn record_release(&mut self, name: &str) {
        let now = self.picture.now;
        self.edit(name, |recorded| recorded.release = Some(Release::Granted(now)));
    }

    fn grant_release(&mut self, name: &str) {
        self.record_release(name);
        self.events
            .push(("Member Released", format!("member {name} may be evicted; it keeps its membership and its claim")));
    }

    fn withdraw_release(&mut self, name: &str, why: &str) {
        let now = self.picture.now;
        self.edit(name, |recorded| recorded.release = Some(Release::Withdrawn(now)));
        self.events.push(("Release Withdrawn", format!("member {name} is held again: {why}")));
    }

    /// Ends the releases that are over or no longer safe. A member that is down already needs no room to be released.
    pub(super) fn sync_releases(&mut self) {
        for name in self.members_where(|_, recorded| recorded.release.is_some()) {
            // Without the list of nodes, as just after a restart, nothing is known to have changed.
            let has_stayed = self.picture.nodes.is_some() && !self.is_on_leaving_node(&name);
            if has_stayed || !self.own_members().contains(&name) {
                self.edit(&name, |recorded| recorded.release = None);
            } else if self.is_released(&name) && !self.may_release(&name) {
                self.withdraw_release(&name, "the other members cannot do without it now");
            }
        }
        let down = self.member_where(|name, recorded| {
            recorded.is_ours()
                && recorded.stage == Stage::Member
                && recorded.down_since.is_some()
                && self.is_on_leaving_node(name)
                && self.may_release(name)
        });
        if let Some((name, _)) = down.filter(|_| self.released_member().is_none()) {
            self.grant_release(&name);
        }
    }

    /// The budget counts Ready pods, so it refuses the eviction by itself as soon as another member fails.
    pub(super) fn sync_budget(&mut self) {
        let Some(budget) = &self.picture.budget else { return };
        let has_release = self.released_member().is_some();
        let is_pending = |name: &str, recorded: &MemberRecord| {
            recorded.stage == Stage::Joining && self.pod(name).is_none_or(|pod| pod.node.is_none())
        };
        let counted = self.members_where(|name, recorded| {
            recorded.is_ours()
                && recorded.is_active()
                && !recorded.is_released()
                && !(has_release && is_pending(name, recorded))
        });
        let min_available = counted.len().max(1);
        self.independent_steps.extend(match (&budget.ours, &budget.other) {
            (Some((uid, _)), Some(_)) => Some(Step::DeleteBudget { uid: uid.clone() }),
            (Some((_, present)), None) => {
                (*present != min_available).then_some(Step::Budget { min_available, exists: true })
            }
            (None, None) => Some(Step::Budget { min_available, exists: false }),
            (None, Some(_)) => None,
        });
    }

    pub(super) fn sync_holds(&mut self) {
        let (Some(nodes), key) = (&self.picture.nodes, &self.picture.key) else { return };
        let hold_name = names::hold(&key.namespace, &key.name);
        let members = self.own_members();
        let is_unschedulable = |name| self.pod(name).is_some_and(|pod| matches!(pod.state, State::Unschedulable(_)));
        let has_no_room = self.members().any(|(name, it)| it.stage == Stage::Joining && is_unschedulable(name));
        for (name, node) in nodes.iter() {
            let here = self.members_where(|_, recorded| {
                recorded.is_ours()
                    && recorded.is_active()
                    && !recorded.is_released()
                    && recorded.node.as_ref() == Some(name)
            });
            let present = node.holds.iter().find(|hold| hold.name == hold_name);
            // A drain that has begun may not look at holds again, so a late one is set only to undo a release.
            let was_released = |member: &String| self.record.members.get(member).is_some_and(|it| it.release.is_some());
            let is_wanted =
                !here.is_empty() && (present.is_some() || !node.is_leaving || here.iter().any(was_released));
            let wanted = is_wanted.then(|| {
                let voting = here.iter().filter(|member| members.contains(member)).count();
                let cannot_be_released = voting > 1 || (voting == 1 && members.len() <= 2);
                let is_joining_elsewhere = self
                    .members()
                    .any(|(_, it)| it.stage == Stage::Joining && it.node.as_ref().is_some_and(|other| other != name));
                let has_room =
                    !has_no_room && (is_joining_elsewhere || self.free_nodes().any(|(other, _)| other != name));
                let permanent = cannot_be_released && !has_room && members.len() <= self.picture.spec.size;
                let what = match members.len() {
                    _ if !permanent => "a member",
                    1 => "the last copy of the data, with nowhere to go,",
                    _ => "a member that the quorum needs, with nowhere to go,",
                };
                let reason = format!("{what} of etcd cluster {}/{}: {}", key.namespace, key.name, here.join(", "));
                Hold { name: hold_name.clone(), reason, lease: self.picture.lease.clone(), permanent }
            });
            if wanted.as_ref() != present {
                let resource_version = node.resource_version.clone();
                self.independent_steps.push(Step::Hold { node: name.clone(), resource_version, hold: wanted });
            }
        }
    }
}
