//! Adds one member.
//!
//! A learner costs the voters nothing, so it is added first and its pod follows. Before 3.4 there are no learners, and
//! a second voter stops all writes until it runs: there the pod comes first, and the member is added when the kubelet
//! needs nothing more to start it. Members that are known by their node's address take that order too, and so does the
//! replacement of a failed member, which must be shown to fit before that member is removed.

use std::time::Duration;

use stanchion_etcd_client::Member;

use super::{Call, Planner, Purpose, Quorum, delete};
use crate::picture::{Pod, State, is_public};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Stage, Volume};
use crate::version::Version;

/// etcd adds no member until all voters have been connected for 5 s. Start times are rounded down to seconds.
const SETTLING: Duration = Duration::from_secs(6);
/// How long a pod may be unschedulable before we conclude that there is no room. Claims take a moment to bind.
const ROOM_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ATTEMPT: Duration = Duration::from_mins(15);

impl<'a> Planner<'a> {
    /// `toward` is a node that it must go to.
    pub(super) fn begin_joining(&mut self, quorum: Quorum<'a>, toward: Option<String>) -> Reason {
        let (name, _) = self.add_member_record(Stage::Joining);
        self.edit(&name, |recorded| (recorded.spreads, recorded.node) = (toward.is_some(), toward));
        self.continue_joining(quorum).unwrap_or_else(|| adding(&name))
    }

    pub(super) fn continue_joining(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (name, recorded) = self.member_where(|_, recorded| recorded.stage == Stage::Joining)?;
        let (member, pod) = (self.listed(&name), self.pod(&name));
        if !self.is_wanted(&name, &recorded) {
            return self.remove_member(quorum, &name, Volume::Delete);
        }
        if let Some(failure) = self.failure_of(&name, &recorded) {
            self.record.failed_joins = self.record.failed_joins.saturating_add(1);
            self.events.push(("Join Failed", format!("giving up on {name}, and trying another: {failure}")));
            return self.remove_member(quorum, &name, Volume::Delete);
        }
        let failed = self.failed_member();
        if let Some(failed) = failed.as_ref().filter(|_| pod.is_some_and(|pod| pod.is_live() && pod.is_prepared)) {
            return self.remove_failed_member(quorum, failed);
        }
        match (member, pod) {
            (_, Some(pod @ Pod { state: State::Unschedulable(why), .. })) => {
                let is_early = !self.has_passed(recorded.since.max(pod.created), ROOM_TIMEOUT);
                let progress = if is_early { Some(adding(&name)) } else { self.make_room(quorum, &name, &recorded) };
                progress.or_else(|| {
                    let down =
                        failed.map(|failed| format!("{failed} is down, and stays a member, because its replacement "));
                    let (down, hint) = (down.unwrap_or_default(), self.scheduling_hint());
                    Some(ReasonCode::NoRoom.because(format!("{down}{name} fits on no node: {why}{hint}")))
                })
            }
            (None, None) if failed.is_some() => {
                self.steps.extend(self.create_claim_and_pod(&name, &recorded, Purpose::EarlyJoiner));
                Some(adding(&name))
            }
            (None, _) if failed.is_some() => Some(self.progress_of(&name)),
            (None, _) => self.add_to_member_list(quorum, name, &recorded),
            (Some(member), _) => Some(self.start_and_promote(quorum, name, &recorded, member)),
        }
    }

    fn is_wanted(&self, name: &str, recorded: &MemberRecord) -> bool {
        let (members, size) = (self.own_members().len(), self.picture.spec.size);
        let replaces = recorded.spreads || self.next_to_replace().is_some() || self.failed_member().is_some();
        let is_needed = members < size || (members == size && replaces);
        is_needed && !self.is_outdated(name) && !self.is_on_leaving_node(name)
    }

    fn failure_of(&self, name: &str, recorded: &MemberRecord) -> Option<String> {
        let (member, pod) = (self.listed(name), self.pod(name));
        let has_started = member.is_some_and(|member| !member.name.is_empty());
        let attempt = self.picture.spec.start_timeout.saturating_mul(1 << self.record.failed_joins.min(8));
        let is_overdue =
            self.has_passed(recorded.since, attempt.min(LONGEST_ATTEMPT.max(self.picture.spec.start_timeout)));
        let has_failed = match pod {
            _ if self.probe(name).is_some() => false,
            None => has_started && (recorded.data_location == DataLocation::Pod || self.is_lost(name, recorded)),
            Some(Pod { state: State::Unschedulable(_), .. }) => false,
            // The kubelet would now wait long before it starts etcd again, and a new voter would be missed that long.
            Some(pod) if member.is_none() && pod.restarts > 1 => true,
            Some(pod) => is_overdue || (has_started && !pod.is_live() && recorded.data_location == DataLocation::Pod),
        };
        has_failed.then(|| self.unhealthy_reason(name))
    }

    /// Returns `None` while a voter is unhealthy, since etcd would refuse.
    fn add_to_member_list(&mut self, quorum: Quorum<'a>, name: String, recorded: &MemberRecord) -> Option<Reason> {
        let voters = self.voters();
        if !self.all_voters_are_healthy() {
            return None;
        }
        let address = self.pod(&name).and_then(|pod| pod.ip.as_ref()?.parse().ok());
        if self.refuses_public_addresses() && address.is_some_and(is_public) {
            return Some(ReasonCode::MemberStuck.because(format!(
                "{name} would serve plain text on a public address: set spec.selfHosted.allowPublicPlainText, or keep \
                 the members off such nodes"
            )));
        }
        let is_learner = recorded.version.has_learners() && self.all_voters(Version::has_learners);
        let add = |peer_url: &String| Call::Add { member: name.clone(), peer_url: peer_url.clone(), is_learner };
        match (self.pod(&name), &recorded.peer_url) {
            (None, Some(peer_url)) if is_learner => {
                self.call(quorum.via, add(peer_url));
                self.steps.extend(self.create_claim_and_pod(&name, recorded, Purpose::Member));
            }
            (None, _) => {
                // The kubelet may report a start only after the member has answered.
                let is_fresh = |voter: &String| match self.pod(voter).map(|pod| &pod.state) {
                    Some(State::Running { since }) => !self.has_passed(*since, SETTLING),
                    state => state == Some(&State::Starting),
                };
                if voters.len() == 1 || !voters.iter().any(is_fresh) {
                    self.steps.extend(self.create_claim_and_pod(&name, recorded, Purpose::EarlyJoiner));
                }
            }
            (Some(pod), Some(peer_url)) if pod.is_live() && pod.is_prepared => {
                // A second voter that cannot start stops the cluster for good. So on a spec that has never run, etcd
                // must first get as far as failing because it is not in the member list, although the kubelet's pause then lengthens the outage.
                let is_untried = self.is_rolling_out()
                    || (self.own_members().is_empty() && !self.picture.spec.pod.etcd_env.is_empty());
                if voters.len() == 1 && !is_learner && is_untried && !pod.failure().is_some_and(is_not_in_member_list) {
                    return Some(self.progress_of(&name));
                }
                if pod.metadata.peers == Some(self.peers_of(&name)) {
                    self.call(quorum.via, add(peer_url));
                }
            }
            (Some(_), _) => return Some(self.progress_of(&name)),
        }
        Some(adding(&name))
    }

    /// Gets a listed member running, and then voting.
    fn start_and_promote(
        &mut self,
        quorum: Quorum<'a>,
        name: String,
        recorded: &MemberRecord,
        member: &Member,
    ) -> Reason {
        if self.pod(&name).is_none() {
            self.steps.extend(self.create_claim_and_pod(&name, recorded, Purpose::Member));
        }
        let leader_index = quorum.probe.status.raft_index;
        // etcd's own rule, which it checks again.
        let has_caught_up = self.probe(&name).is_some_and(|probe| probe.status.raft_index >= leader_index / 10 * 9);
        if member.is_learner && has_caught_up && self.pod(&name).is_some_and(Pod::is_live) {
            self.call(quorum.via, Call::Promote { member: name.clone(), id: member.id });
        }
        self.progress_of(&name)
    }

    fn progress_of(&self, name: &str) -> Reason {
        match self.pod(name).and_then(Pod::failure).filter(|why| !is_not_in_member_list(why)) {
            Some(why) if self.is_rolling_out() => {
                ReasonCode::RolloutStalled.because(format!("{name} does not start after the change to the spec: {why}"))
            }
            Some(why) => ReasonCode::MemberStuck.because(format!("{name} cannot join: {why}")),
            None => adding(name),
        }
    }

    /// A new member has nowhere to go, perhaps because of the member that it replaces.
    fn make_room(&mut self, quorum: Quorum<'a>, joiner: &str, recorded: &MemberRecord) -> Option<Reason> {
        if recorded.spreads {
            self.record.full_nodes.extend(recorded.node.clone());
            return self.remove_member(quorum, joiner, Volume::Delete);
        }
        if let Some(failed) = self.failed_member() {
            self.stop_failed_member(&failed);
        }
        let members = self.own_members();
        if !self.all_voters_are_healthy() {
            return None;
        }
        if members.iter().any(|name| self.is_on_leaving_node(name)) {
            return self.release_next_member();
        }
        // A change to the spec may take the cluster below its size by one member, whose claim is kept meanwhile.
        let boot = self.boot_member().filter(|_| !members.is_empty());
        let name =
            boot.clone().or_else(|| self.next_to_replace().filter(|_| members.len() >= self.picture.spec.size))?;
        if members.len() > 1 || boot.is_some() {
            self.set_stage(joiner, Stage::Joining);
            self.note_upgrade(&name);
            return self.remove_member(quorum, &name, Volume::Delete);
        }
        // The only member can still restart on its claim, at the price of a short outage.
        let on_claim =
            self.record.members.get(&name).is_some_and(|recorded| recorded.data_location == DataLocation::Claim);
        let pod = self.pod(joiner).filter(|_| on_claim && self.can_restart_in_place(&name))?;
        // The joiner goes first, or it could take the place that the member needs in order to return.
        let reason = self.restart(&name);
        let restart = std::mem::take(&mut self.steps);
        self.remove_member(quorum, joiner, Volume::Delete);
        self.record_afterwards(joiner, |recorded| recorded.stage = Stage::Gone(Volume::Unused));
        self.steps.extend([delete(pod)].into_iter().chain(restart));
        reason
    }
}

/// Whether etcd exited because it is not in the member list yet.
fn is_not_in_member_list(failure: &str) -> bool {
    failure.contains("error validating peerURLs")
}

fn adding(name: &str) -> Reason {
    ReasonCode::AddingMember.because(format!("adding {name}"))
}
