//! The one change to make next while there is a quorum: repairs first, then size, then nodes, versions and maintenance.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Call, Planner, Quorum, delete};
use crate::picture::{Role, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Stage, Volume};
use crate::version::Version;

/// From leaving the client Service to leaving the cluster, so that no new connection is sent to a closed port.
const SERVICE_LAG: Duration = Duration::from_secs(1);
/// How long a healthy member's pod gets to turn Ready. The old operator's probes may never pass.
pub(super) const READINESS_TIMEOUT: Duration = Duration::from_secs(30);

impl<'a> Planner<'a> {
    pub(super) fn with_quorum(&mut self, quorum: Quorum<'a>) -> Reason {
        if let Some(denied) = self.access_denied() {
            return denied;
        }
        let repair = self
            .continue_leaving(quorum)
            .or_else(|| self.remove_lost_member(quorum))
            .or_else(|| self.repair_corruption(quorum))
            .or_else(|| self.move_leader_off_leaving_node())
            .or_else(|| self.continue_joining(quorum))
            .or_else(|| self.begin_replacing_failed_member(quorum))
            .or_else(|| self.wait_for_unhealthy_member(quorum));
        // A joiner may wait for a node for days, and the database must not fill up meanwhile.
        let is_idle = self.steps.is_empty() && self.all_voters_are_healthy();
        let full = if is_idle { self.make_space(quorum) } else { None };
        if is_idle && full.is_none() && repair.as_ref().is_some_and(|reason| reason.code == ReasonCode::NoRoom) {
            self.maintain(quorum);
        }
        if let Some(reason) = full.clone().filter(|_| repair.is_some() || !self.steps.is_empty()).or(repair) {
            return reason;
        }
        // From here on every voter is healthy.
        let (members, size) = (self.own_members().len(), self.picture.spec.size);
        if members < size {
            return self.begin_joining(quorum, None);
        }
        let change = self
            .wait_for_readiness()
            .or_else(|| self.remove_surplus_member(quorum))
            .or_else(|| self.vacate_leaving_node(quorum))
            .or_else(|| self.back_up_before_upgrade(quorum))
            .or_else(|| self.roll_next_member(quorum))
            .or(full.clone())
            .or_else(|| self.spread(quorum));
        let is_waiting = |reason: &Reason| matches!(reason.code, ReasonCode::NoRoom | ReasonCode::WaitingForNode);
        if change.as_ref().is_none_or(is_waiting) && self.steps.is_empty() {
            if let Some(full) = full {
                return full;
            }
            self.maintain(quorum);
        }
        change.unwrap_or_else(|| match &self.upgrade_blocker {
            Some(blocker) => ReasonCode::UpgradeBlocked.because(blocker),
            None => ReasonCode::Healthy.because(format!("{members} of {size} members are healthy")),
        })
    }

    /// Records that a member leaves, and takes the first step.
    pub(super) fn remove_member(&mut self, quorum: Quorum<'a>, name: &str, volume: Volume) -> Option<Reason> {
        if !self.can_remove(name) {
            return None;
        }
        self.set_stage(name, Stage::Leaving(volume));
        self.continue_leaving(quorum)
    }

    fn continue_leaving(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (name, recorded) = self.member_where(|_, recorded| matches!(recorded.stage, Stage::Leaving(_)))?;
        let reason = Some(ReasonCode::RemovingMember.because(format!("removing {name}")));
        let Some(member) = self.listed(&name) else { return reason };
        if !self.can_remove(&name) {
            // Another member has failed since, and needs this one's vote to be replaced.
            self.set_stage(&name, Stage::Member);
            return None;
        }
        if self.transfer_leadership(&name).is_some()
            || (self.is_healthy(&name) && !self.has_passed(recorded.since, SERVICE_LAG))
        {
            return reason;
        }
        // Before 3.3, the one way to make a leader hand over is to stop it.
        let pod = self.pod(&name).filter(|pod| pod.role == Role::Member && self.leader().as_ref() == Some(&name));
        match pod.filter(|_| self.is_healthy(&name) && self.can_stop(&name)) {
            Some(pod) => self.steps.push(delete(pod)),
            None => {
                let mut others = self.voters().into_iter().filter(|other| *other != name && self.is_healthy(other));
                let via = others.find_map(|other| self.probe_entry(&other)).map_or(quorum.via, |(via, _)| via);
                self.call(via, Call::Remove { member: name, id: member.id });
            }
        }
        reason
    }

    /// If this member leads and can hand over, has it do so.
    pub(super) fn transfer_leadership(&mut self, name: &str) -> Option<Reason> {
        let (via, _) = self.probe_entry(name).filter(|(_, probe)| probe.status.is_leader())?;
        let successors = self.voters().into_iter().filter(|other| other != name && self.is_healthy(other));
        let successor = successors
            .min_by_key(|other| self.removal_rank(other))
            .filter(|_| self.all_voters(Version::can_move_leader))?;
        let reason = ReasonCode::MovingLeader.because(format!("moving leadership from {name} to {successor}"));
        self.call(via, Call::MoveLeader { id: self.listed(&successor)?.id, member: successor });
        Some(reason)
    }

    fn move_leader_off_leaving_node(&mut self) -> Option<Reason> {
        let leader = self.leader().filter(|leader| self.is_on_leaving_node(leader))?;
        let stays = |name: &String| self.is_healthy(name) && !self.is_on_leaving_node(name);
        let has_better_place = self.is_released(&leader) || self.own_members().iter().any(stays);
        has_better_place.then(|| self.transfer_leadership(&leader)).flatten()
    }

    pub(super) fn is_kept_boot_member(&self, recorded: &MemberRecord) -> bool {
        let keeps = self.picture.spec.self_hosted.as_ref().is_some_and(|hosted| hosted.skip_boot_member_removal);
        keeps
            && matches!(&recorded.data_location, DataLocation::Elsewhere { client_url } if client_url.as_deref() == self.picture.spec.boot_endpoint())
    }

    /// The member that a self-hosted cluster started from, if it is meant to go.
    pub(super) fn boot_member(&self) -> Option<String> {
        let is_boot = |name: &str, recorded: &MemberRecord| {
            !recorded.is_ours() && self.is_voter(name) && !self.is_kept_boot_member(recorded)
        };
        self.picture.spec.self_hosted.as_ref().and(self.member_where(is_boot)).map(|(name, _)| name)
    }

    /// Clients reach a member through the Service only once its pod is Ready.
    fn wait_for_readiness(&self) -> Option<Reason> {
        let is_pending = |name: &String| {
            self.pod(name).is_some_and(|pod| {
                let is_young =
                    matches!(pod.state, State::Running { since } if !self.has_passed(since, READINESS_TIMEOUT));
                !pod.metadata.serving || (is_young && !pod.is_ready)
            })
        };
        let name = self.own_members().into_iter().find(is_pending)?;
        Some(ReasonCode::WaitingForMember.because(format!("waiting for pod {name} to be Ready")))
    }

    /// The boot member goes only now, when all of ours have served a read that needs the whole log.
    fn remove_surplus_member(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let has_surplus = self.own_members().len() > self.picture.spec.size;
        let name = self.boot_member().or_else(|| has_surplus.then(|| self.first_to_remove()).flatten())?;
        self.note_upgrade(&name);
        self.remove_member(quorum, &name, Volume::Delete)
    }

    /// Members that hold a leaving node rank highest, then released ones, then those that are not ours, then outdated ones.
    fn removal_rank(&self, name: &str) -> (bool, bool, bool, bool) {
        let is_ours = self.record.members.get(name).is_some_and(MemberRecord::is_ours);
        let is_leaving = self.is_on_leaving_node(name);
        (is_leaving && !self.is_released(name), is_leaving, !is_ours, self.is_outdated(name))
    }

    fn first_to_remove(&self) -> Option<String> {
        let leader = self.leader();
        self.own_members().into_iter().max_by_key(|name| {
            let since = self.record.members.get(name).map(|recorded| recorded.since);
            (self.removal_rank(name), self.colocation(name), leader.as_ref() != Some(name), Reverse(since))
        })
    }

    /// The member that has a reason to go, and goes first. While a member is released, no other is updated.
    pub(super) fn next_to_replace(&self) -> Option<String> {
        let must_go = |name: &String| self.is_on_leaving_node(name) || self.is_outdated(name);
        self.first_to_remove().filter(|name| must_go(name) && !self.is_released(name))
    }
}
