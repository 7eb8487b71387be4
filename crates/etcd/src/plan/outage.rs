//! Says why no quorum answers. Recovery is advised only when the members neither serve nor are about to.

use std::time::Duration;

use super::Planner;
use crate::picture::State;
use crate::reason::{Reason, ReasonCode};
use crate::record::{MemberRecord, Stage};

/// How long members that are being started may take to form a quorum before that counts as an outage.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(2);
/// From the start of a container to an election, or from the creation of a pod to its node.
const SETTLING: Duration = Duration::from_secs(15);
const SECOND_VOTER_TIMEOUT: Duration = Duration::from_secs(20);

impl Planner<'_> {
    pub(super) fn without_quorum(&mut self) -> Reason {
        if let Some(denied) = self.access_denied().filter(|_| self.may_have_quorum_that_denies_us()) {
            return denied;
        }
        let is_founding = self.members().any(|(_, recorded)| recorded.stage == Stage::Founding);
        if self.record.quorum_lost.is_some() && !is_founding { self.describe_outage() } else { self.create_cluster() }
    }

    pub(super) fn access_denied(&self) -> Option<Reason> {
        let mut members = self.members().filter(|(name, recorded)| {
            // Somebody else's learner needs nothing from us.
            recorded.is_active() && self.listed(name).is_none_or(|member| recorded.is_ours() || !member.is_learner)
        });
        let why = members.find_map(|(name, _)| self.denial_by(name))?;
        Some(ReasonCode::AccessDenied.because(format!(
            "etcd runs, but refuses the operator ({why}), so no member is changed and no backup can be taken: if \
             authentication is on, name a Secret with the username and password of a root user in \
             spec.authentication.secret; otherwise check the certificates"
        )))
    }

    pub(super) fn may_have_quorum_that_denies_us(&self) -> bool {
        self.access_denied().is_some()
            && self.could_form_quorum(|name, _| self.denial_by(name).is_some() || self.is_unreachable(name))
    }

    fn describe_outage(&self) -> Reason {
        let voters = self.members_where(|_, recorded| recorded.is_active());
        let has_data = |name: &String| self.record.members.get(name).is_some_and(|it| !self.is_lost(name, it));
        let cluster = &self.picture.key.name;
        if !voters.iter().any(has_data) {
            return ReasonCode::DataLost.because(format!(
                "no member's data is left, and the cluster is not started empty: run `stanchion etcd restore {cluster}`, \
                 or delete it and create it again"
            ));
        }
        let has_lasted = |span| self.record.quorum_lost.is_some_and(|lost| self.has_passed(lost, span));
        let is_awaited =
            |name: &str, recorded: &MemberRecord| self.is_awaited(recorded) && self.may_return(name, recorded);
        if let Some((name, _)) =
            self.member_where(is_awaited).filter(|_| !has_lasted(SECOND_VOTER_TIMEOUT) && voters.len() == 2)
        {
            return ReasonCode::AddingMember.because(format!("adding {name}; writes wait until it runs"));
        }
        if !has_lasted(STARTUP_TIMEOUT) && self.is_quorum_starting() {
            return ReasonCode::WaitingForMember.because("waiting for a quorum of members to start on their data");
        }
        let silent = voters.iter().filter(|name| self.probe(name).is_none());
        let silent: String = silent.map(|name| format!("{name}: {}; ", self.unhealthy_reason(name))).collect();
        if self.could_form_quorum(|name, _| self.is_unreachable(name)) && self.probes().next().is_none() {
            return ReasonCode::MemberUnreachable.because(format!(
                "{silent}the pods of a quorum are Ready, so check the network between the operator and them"
            ));
        }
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

    /// Whether a member is being started, and the members that show no failure are enough for a quorum.
    fn is_quorum_starting(&self) -> bool {
        let is_starting = |name: &str, recorded: &MemberRecord| {
            let is_on_its_way = self.pod(name).is_none_or(|pod| match (pod.deletion, &pod.state) {
                (Some(deletion), _) => !deletion.is_final && self.picture.now < deletion.due || pod.has_ended_for_good,
                (None, State::Starting) => true,
                (None, State::Running { since }) => !self.has_passed(*since, SETTLING),
                (None, State::Unschedulable(_)) => !self.has_passed(pod.created, SETTLING),
                (None, State::Stuck(_) | State::Ended) => false,
            });
            recorded.is_ours() && recorded.is_active() && is_on_its_way && !self.is_lost(name, recorded)
        };
        let runs =
            |name: &str| self.pod(name).is_some_and(|pod| pod.is_live() && matches!(pod.state, State::Running { .. }));
        self.member_where(is_starting).is_some()
            && self.could_form_quorum(|name, recorded| {
                (runs(name) || is_starting(name, recorded)) && self.node_of(name).is_none_or(|node| node.is_ready)
            })
    }
}
