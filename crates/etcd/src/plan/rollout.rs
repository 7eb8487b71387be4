//! Rolls a new version or pod spec through the members.

use super::{Planner, Quorum, Step, delete};
use crate::picture::{Probe, State, V2Keys};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Stage};
use crate::version::Change;

impl<'a> Planner<'a> {
    /// Takes the spec's version at once where that needs no snapshot, or notes why it cannot be taken at all.
    pub(super) fn choose_version(&mut self) {
        let spec = &self.picture.spec;
        let (Some(chosen), Some(oldest)) = (&self.record.version, &self.record.oldest) else { return };
        if *chosen == spec.version {
            return;
        }
        let rewritten = format!("3.{}.", spec.version.minor);
        let is_rewritten = |name: &String| {
            let storage = self.probe(name).and_then(|probe| probe.status.storage_version.as_ref());
            storage.is_some_and(|storage| storage.starts_with(&rewritten))
        };
        let change = Change {
            from: oldest,
            to: &spec.version,
            env: &spec.pod.etcd_env,
            has_authentication: self.probes().find_map(|(_, probe)| probe.has_authentication),
            has_v2_keys: self.probes().find_map(|(_, probe)| match probe.v2_keys {
                V2Keys::Present => Some(true),
                V2Keys::Absent if probe.is_healthy => Some(false),
                V2Keys::Absent | V2Keys::NotAsked | V2Keys::Unknown => None,
            }),
            downgrade_enabled: self.quorum.is_some() && self.voters().iter().all(is_rewritten),
        };
        let is_reverted = *oldest == spec.version;
        let blocker = change.blocker().filter(|_| !is_reverted);
        self.upgrade_blocker =
            blocker.map(|why| format!("staying on {chosen}, and not going to {}: {why}", spec.version));
        let runs = |name: &String| self.pod(name).is_some_and(|pod| pod.failure().is_none());
        let is_down = self.quorum.is_none() && !self.own_members().iter().any(runs);
        let has_nothing_to_save = is_reverted || chosen != oldest || is_down || self.own_members().is_empty();
        if self.upgrade_blocker.is_none() && has_nothing_to_save {
            self.record.version = Some(spec.version.clone());
        }
    }

    /// Begins an upgrade of a healthy cluster.
    pub(super) fn back_up_before_upgrade(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let target = &self.picture.spec.version;
        if self.version() == *target || self.upgrade_blocker.is_some() {
            return None;
        }
        let snapshot = |schedule: &_| Step::Snapshot { via: quorum.via.to_owned(), schedule: Clone::clone(schedule) };
        self.steps.extend(self.picture.backups.first().map(snapshot));
        let mut after = self.record.clone();
        after.version = Some(target.clone());
        self.steps.push(Step::Record(Box::new(after)));
        Some(ReasonCode::BackingUp.because(format!("preparing the upgrade to {target}")))
    }

    pub(super) fn is_outdated(&self, name: &str) -> bool {
        let Some(recorded) = self.record.members.get(name).filter(|recorded| recorded.is_ours()) else { return false };
        recorded.version != self.version() || !self.has_wanted_storage(name, recorded) || self.has_outdated_pod(name)
    }

    /// The fingerprint is the same for default claims and for emptyDir, so a change between those is checked apart. Members
    /// that were adopted on emptyDir under a spec that asks for claims count as up to date, like any adopted member.
    fn has_wanted_storage(&self, name: &str, recorded: &MemberRecord) -> bool {
        let spec = &self.picture.spec;
        let is_decided_by_fingerprint = spec.pod.persistent_volume_claim_spec.is_some() || spec.self_hosted.is_some();
        let can_keep_claim = self.picture.claims.get(name).is_some_and(|claim| claim.fit != crate::picture::Fit::Other);
        (recorded.storage == self.picture.storage || can_keep_claim)
            && (is_decided_by_fingerprint || recorded.data_location.storage() == Some(self.picture.new_member_storage))
    }

    /// An adopted pod counts as up to date with the spec that it was adopted under.
    pub(super) fn has_outdated_pod(&self, name: &str) -> bool {
        self.pod(name).is_some_and(|pod| {
            pod.metadata.template.as_ref().is_some_and(|template| *template != self.picture.template)
                || pod.version.as_ref().is_some_and(|version| *version != self.version())
        })
    }

    /// Whether what the spec now asks for has yet to work in any member.
    pub(super) fn is_rolling_out(&self) -> bool {
        let members = self.own_members();
        !members.is_empty() && members.iter().all(|name| self.is_outdated(name) || !self.is_healthy(name))
    }

    /// A replacement would get the same spec, and fail the same way.
    pub(super) fn stalls_rollout(&self, name: &str) -> bool {
        let is_stuck = self.pod(name).is_some_and(|pod| matches!(pod.state, State::Stuck(_)));
        is_stuck
            && !self.is_outdated(name)
            && self.is_rolling_out()
            && self.node_of(name).is_none_or(|node| node.is_ready)
    }

    pub(super) fn roll_next_member(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let name = self.next_to_replace()?;
        if self.can_restart_in_place(&name) && self.can_stop(&name) {
            return self.transfer_leadership(&name).or_else(|| self.restart(&name));
        }
        Some(self.begin_joining(quorum, None))
    }

    pub(super) fn can_restart_in_place(&self, name: &str) -> bool {
        let can_follow = self.picture.claims.get(name).is_some_and(|claim| claim.can_move);
        self.record.members.get(name).is_some_and(|recorded| {
            let keeps_storage = recorded.outlives_its_pod() && self.has_wanted_storage(name, recorded);
            keeps_storage
                && (!self.is_on_leaving_node(name) || (recorded.data_location == DataLocation::Claim && can_follow))
        })
    }

    /// Stops a member that will return on its own data, as the spec now is.
    pub(super) fn restart(&mut self, name: &str) -> Option<Reason> {
        self.note_upgrade(name);
        let version = self.version();
        // If it was down, its time to return begins anew.
        self.edit(name, |recorded| (recorded.version, recorded.down_since) = (version, None));
        self.steps.push(delete(self.pod(name)?));
        Some(ReasonCode::RestartingMember.because(format!("waiting for {name} to return")))
    }

    /// Lets a fix to the spec reach a member that is down, unless another is down on the spec as it now is.
    pub(super) fn restart_stuck_member(&mut self) {
        let is_down = |name: &str| match self.pod(name).map(|pod| &pod.state) {
            Some(State::Running { .. }) => self.quorum.is_some() && !self.is_healthy(name) && self.can_stop(name),
            _ => self.probe(name).is_none_or(|probe: &Probe| !probe.is_healthy),
        };
        let down = self.members_where(|name, recorded| {
            let is_voting =
                recorded.stage == Stage::Member || (recorded.stage == Stage::Joining && self.quorum.is_none());
            let can_return =
                self.is_awaited(recorded) || (recorded.outlives_its_pod() && !self.is_lost(name, recorded));
            is_voting && can_return && is_down(name) && self.denial_by(name).is_none() && !self.is_unreachable(name)
        });
        let is_fixable = |name: &String| self.has_outdated_pod(name) && self.pod(name).is_some_and(|pod| pod.is_live());
        if let Some(name) = down.first().filter(|_| down.iter().all(is_fixable) && self.steps.is_empty()) {
            self.restart(name);
        }
    }

    /// Before 3.4, a voter that has yet to start may be what the quorum is waiting for.
    pub(super) fn is_awaited(&self, recorded: &MemberRecord) -> bool {
        self.quorum.is_none() && recorded.stage == Stage::Joining && !recorded.version.has_learners()
    }

    pub(super) fn note_upgrade(&mut self, name: &str) {
        let (from, to) = (
            self.record.members.get(name).filter(|recorded| recorded.is_ours()).map(|recorded| &recorded.version),
            self.version(),
        );
        if let Some(from) = from.filter(|from| **from != to) {
            self.events.push(("Member Upgraded", format!("member {name} goes from {from} to {to}")));
        }
    }
}
