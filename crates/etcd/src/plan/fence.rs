//! Without a quorum: founding a cluster, saying what is missing, and proving that the old quorum is dead.
//!
//! A member is fenced when every node that it was started on has reported that it ended, or is tainted out-of-service.
//! Silence and a deleted Pod prove nothing: the member may be serving on the other side of a partition.

use std::time::Duration;

use super::{Planner, Purpose, delete, majority};
use crate::picture::{BOOT, Pod, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{MemberRecord, Stage, Volume};

/// If no seed is on its way by then, the members are started again and the wait begins anew.
const FENCING_TIMEOUT: Duration = Duration::from_mins(2);
const SECOND_VOTER_TIMEOUT: Duration = Duration::from_secs(20);

impl Planner<'_> {
    pub(super) fn without_quorum(&mut self) -> Reason {
        if self.record.quorum_lost.is_some() && !self.members().any(|(_, recorded)| recorded.stage == Stage::Founding) {
            return self.describe_outage();
        }
        let Some(endpoint) = self.picture.spec.boot_endpoint() else { return self.found() };
        let why = match self.picture.probes.get(BOOT) {
            Some(Err(error)) => error.to_string(),
            _ => "it is not in a quorum".to_owned(),
        };
        ReasonCode::BootMemberUnreachable.because(format!("waiting for the boot member at {endpoint}: {why}"))
    }

    /// The founder is in no Service until it has answered, so until then it can be thrown away.
    fn found(&mut self) -> Reason {
        let founder = self.member_where(|_, recorded| recorded.stage == Stage::Founding);
        let (name, recorded) = founder.unwrap_or_else(|| self.add_member_record(Stage::Founding));
        self.record.founded.get_or_insert(self.picture.now);
        let pod = self.pod(&name);
        if self.is_outdated(&name) && self.record.cluster_id.is_none() {
            let has_run = pod.is_some_and(|pod| pod.is_prepared);
            self.set_stage(&name, Stage::Gone(if has_run { Volume::Keep } else { Volume::Delete }));
        } else if pod.is_none() {
            self.steps.extend(self.create_claim_and_pod(&name, &recorded, Purpose::Member));
        }
        let is_overdue = self.has_passed(recorded.since, self.picture.spec.replace_after);
        match pod.and_then(Pod::failure) {
            None if !is_overdue => ReasonCode::Creating.because(format!("starting the first member, {name}")),
            _ => ReasonCode::MemberStuck
                .because(format!("the first member, {name}, is not up: {}", self.unhealthy_reason(&name))),
        }
    }

    fn describe_outage(&self) -> Reason {
        let voters = self.members_where(|_, recorded| recorded.is_active());
        let has_data =
            |name: &String| self.record.members.get(name).is_some_and(|recorded| !self.is_lost(name, recorded));
        let cluster = &self.picture.key.name;
        if !voters.iter().any(has_data) {
            return ReasonCode::DataLost.because(format!(
                "no member's data is left, and the cluster is not started empty: run `stanchion etcd restore {cluster}`, \
                 or delete it and create it again"
            ));
        }
        let is_awaited = |name: &str, recorded: &MemberRecord| {
            recorded.stage == Stage::Joining && !recorded.version.has_learners() && self.may_return(name, recorded)
        };
        let is_brief = self.record.quorum_lost.is_some_and(|lost| !self.has_passed(lost, SECOND_VOTER_TIMEOUT));
        if let Some((name, _)) = self.member_where(is_awaited).filter(|_| is_brief && voters.len() == 2) {
            return ReasonCode::AddingMember.because(format!("adding {name}; writes wait until it runs"));
        }
        let silent = voters.iter().filter(|name| self.probe(name).is_none());
        let silent: String = silent.map(|name| format!("{name}: {}; ", self.unhealthy_reason(name))).collect();
        let remedy = match self.picture.spec.recover_after {
            None => format!("if they are gone for good, run `stanchion etcd recover {cluster}`"),
            Some(_) if self.could_form_quorum(|name, recorded| !self.is_fenced(name, recorded)) => {
                "automatic recovery waits, because the members that are not fenced could be a quorum: taint the nodes \
                 that are off with node.kubernetes.io/out-of-service"
                    .to_owned()
            }
            Some(_) if !self.picture.can_restore => "automatic recovery needs the operator's --helper-image".to_owned(),
            Some(after) => format!("automatic recovery begins {}s after the loss", after.as_secs()),
        };
        ReasonCode::QuorumLost.because(format!("{silent}{remedy}"))
    }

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

    fn is_fenced(&self, name: &str, recorded: &MemberRecord) -> bool {
        let is_off = |node: &String| {
            self.picture.nodes.as_ref().and_then(|nodes| nodes.get(node)).is_some_and(|node| node.is_out_of_service())
        };
        // A pod that has no node yet could get one at any moment.
        let may_start = self.pod(name).is_some_and(|pod| pod.node.is_none() && pod.deletion.is_none());
        recorded.is_ours() && self.probe(name).is_none() && !may_start && recorded.may_run_on.iter().all(is_off)
    }

    /// Whether the member runs or is on its way, going by what Kubernetes says.
    pub(super) fn may_return(&self, name: &str, recorded: &MemberRecord) -> bool {
        let is_failing = self.pod(name).is_some_and(|pod| pod.failure().is_some() || self.is_on_fenced_node(name));
        self.probe(name).is_some() || !(self.is_lost(name, recorded) || is_failing)
    }

    /// Once restarting members has had its time, stops those that keep failing, so that their kubelets can vouch for it.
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
