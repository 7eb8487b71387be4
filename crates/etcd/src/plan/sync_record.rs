//! Brings the record in line with what is observed: finds the quorum, and records every pod, claim and member.

use std::collections::BTreeSet;

use stanchion_etcd_client::Member;

use super::{Planner, Quorum};
use crate::api::names;
use crate::picture::{BOOT, Pod, Probe, Role, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, Stage, Volume};

/// Stands in `may_run_on` for a member that ran before we kept count.
pub(super) const UNKNOWN_NODE: &str = "?";

impl<'a> Planner<'a> {
    pub(super) fn sync_record(&mut self) -> Result<(), Reason> {
        self.record_what_exists();
        self.follow_static_pod()?;
        self.quorum = self.find_quorum()?;
        match self.quorum {
            Some(quorum) => self.follow_member_list(quorum),
            None => self.note_outage(),
        }
        self.follow_pods();
        Ok(())
    }

    fn record_what_exists(&mut self) {
        let picture = self.picture;
        let is_new = self.record.members.is_empty() && self.record.cluster_id.is_none();
        let runs =
            !picture.pods.is_empty() || !picture.members_in_status.is_empty() || picture.spec.boot_endpoint().is_some();
        self.record.has_new_defaults |= is_new && !runs;
        for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role == Role::Member && pod.metadata.in_cluster) {
            if !self.record.members.contains_key(name) && (is_new || pod.deletion.is_none()) {
                let mut recorded =
                    self.new_member_record(Stage::Member, pod.data_location.clone(), pod.peer_url.clone());
                recorded.version = pod.version.clone().unwrap_or(recorded.version);
                self.record.adopted |= pod.metadata.template.is_none();
                self.record.members.insert(name.clone(), recorded);
            }
        }
        let claims = picture.claims.iter().filter(|(_, claim)| !claim.metadata.spare && !claim.is_deleting);
        let vanished = picture.members_in_status.iter().filter(|_| is_new).map(|name| (name, DataLocation::Pod));
        for (name, data_location) in claims.map(|(name, _)| (name, DataLocation::Claim)).chain(vanished) {
            let mut recorded =
                self.new_member_record(Stage::Member, data_location, Some(picture.peer_url(&picture.dns_name(name))));
            recorded.may_run_on.insert(UNKNOWN_NODE.to_owned());
            self.record.members.entry(name.clone()).or_insert(recorded);
        }
    }

    /// After `stanchion etcd recover` on a node, the API server holds a record of the cluster that was lost.
    fn follow_static_pod(&mut self) -> Result<(), Reason> {
        let is_static = |via: &str| self.pod(via).is_some_and(|pod| pod.role == Role::Static);
        let is_ours = |probe: &Probe| Some(probe.cluster_id()) == self.record.cluster_id;
        let mut healthy = self.probes().filter(|(_, probe)| probe.is_healthy);
        let found = healthy.find(|(via, probe)| is_static(via) && probe.is_named(via) && !is_ours(probe));
        let Some((name, recovered)) = found.filter(|_| self.picture.spec.self_hosted.is_some()) else { return Ok(()) };
        if self.probes().any(|(_, probe)| probe.is_healthy && is_ours(probe)) {
            let why = format!("static pod {name} runs a recovered cluster, but the old one has a quorum too: stop one");
            return Err(ReasonCode::Obstructed.because(why));
        }
        for name in self.members_where(|_, _| true) {
            self.set_stage(&name, Stage::Gone(Volume::Keep));
        }
        self.record.cluster_id = Some(recovered.cluster_id());
        self.events
            .push(("Recovered", format!("continuing from static pod {name}, as cluster {}", recovered.cluster_id())));
        Ok(())
    }

    fn find_quorum(&mut self) -> Result<Option<Quorum<'a>>, Reason> {
        if self.record.cluster_id.is_none() {
            let is_recorded = |via: &str| self.record.members.get(via).is_some_and(|recorded| recorded.is_active());
            let own = self.probes().filter(|(via, probe)| is_recorded(via) && probe.is_named(via));
            let ids: BTreeSet<_> = own.map(|(_, probe)| probe.cluster_id()).collect();
            if ids.len() > 1 {
                let why = "the pods belong to several etcd clusters: delete the pods and claims of all but one";
                return Err(ReasonCode::Obstructed.because(why));
            }
            // A boot member that was removed, and started afresh, is a cluster of its own.
            let runs = |pod: &Pod| matches!(pod.state, State::Running { .. });
            let may_have_data = !self.picture.members_in_status.is_empty() || self.picture.pods.values().any(runs);
            let is_first = |probe: &Probe| !may_have_data || probe.members.len() > 1;
            let boot = self.probes().find(|(via, probe)| *via == BOOT && probe.is_healthy && is_first(probe));
            self.record.cluster_id = ids.first().copied().or(boot.map(|(_, probe)| probe.cluster_id()));
        }
        let cluster = self.record.cluster_id;
        let healthy = self.probes().filter(|(_, probe)| probe.is_healthy && Some(probe.cluster_id()) == cluster);
        let best = healthy.max_by_key(|(_, probe)| (probe.status.raft_term, probe.status.is_leader()));
        Ok(best.map(|(via, probe)| Quorum { via, probe }))
    }

    fn follow_member_list(&mut self, quorum: Quorum<'a>) {
        (self.record.quorum_lost, self.record.fencing) = (None, None);
        for member in &quorum.probe.members {
            if !self.members().any(|(name, _)| self.listed(name).is_some_and(|listed| listed.id == member.id)) {
                self.record_unknown_member(member);
            }
        }
        for (name, recorded) in self.record.members.clone() {
            let listed = self.listed(&name);
            match (recorded.stage, listed) {
                (Stage::Leaving(volume), None) => {
                    self.set_stage(&name, Stage::Gone(volume));
                    self.events.push(("Member Removed", format!("member {name} is out of the cluster")));
                }
                (Stage::Member, None) => self.set_stage(&name, Stage::Gone(Volume::Keep)),
                (Stage::Member, Some(member)) if member.is_learner && recorded.is_ours() => {
                    self.set_stage(&name, Stage::Joining);
                }
                (Stage::Founding | Stage::Joining, Some(member)) if !member.is_learner && self.is_healthy(&name) => {
                    self.set_stage(&name, Stage::Member);
                    self.record.failed_joins = 0;
                    self.events.push(("New Member Added", format!("member {name} is in the cluster")));
                }
                _ => {}
            }
            // Somebody else's learner never counts as healthy, and is left alone once it has started.
            let should_answer = listed.is_some_and(|member| !member.is_learner || member.name.is_empty());
            let is_down = recorded.stage == Stage::Member
                && should_answer
                && !self.is_healthy(&name)
                && !self.is_unreachable(&name)
                && self.denial_by(&name).is_none();
            let down_since = is_down.then(|| recorded.down_since.unwrap_or(self.picture.now));
            let peer_url = listed.and_then(|member| member.peer_urls.first().cloned()).or(recorded.peer_url);
            self.edit(&name, |recorded| {
                (recorded.down_since, recorded.peer_url) = (down_since, peer_url);
                recorded.stopped_for_replacement = recorded.stopped_for_replacement.filter(|_| is_down);
            });
        }

        // A member that is down may be so because of its version, which says nothing about the cluster's.
        let running = |name: &String| {
            let probe = self.probe(name)?;
            self.pod(name).and_then(|pod| pod.version.clone()).or_else(|| probe.version())
        };
        let versions: Vec<_> = self.voters().iter().map(running).collect();
        let known = self.record.oldest.clone().filter(|_| versions.contains(&None));
        self.record.oldest = versions.into_iter().chain([known]).flatten().min();
        if self.record.version.is_none() {
            self.record.version.clone_from(&self.record.oldest);
        }
    }

    /// A member that is in the list without a pod or claim of ours.
    fn record_unknown_member(&mut self, member: &Member) {
        let boot = self.picture.probes.get(BOOT).and_then(|probe| probe.as_ref().ok());
        let is_boot = boot.is_some_and(|probe| probe.status.member == member.id);
        let is_static = self.pod(&member.name).is_some_and(|pod| pod.role == Role::Static);
        let is_free = !member.name.is_empty() && !self.record.members.contains_key(&member.name);
        let data_location = match self.picture.spec.boot_endpoint() {
            Some(endpoint) if is_boot => DataLocation::Elsewhere { client_url: Some(endpoint.to_owned()) },
            _ if is_free && !is_static && names::is_member(&self.picture.key.name, &member.name) => DataLocation::Pod,
            _ => DataLocation::Elsewhere { client_url: member.client_urls.first().cloned() },
        };
        let mut recorded = self.new_member_record(Stage::Member, data_location, member.peer_urls.first().cloned());
        recorded.may_run_on.insert(UNKNOWN_NODE.to_owned());
        self.record
            .members
            .insert(if is_free { member.name.clone() } else { format!("member-{}", member.id) }, recorded);
    }

    /// Time without a quorum is not held against any one member.
    fn note_outage(&mut self) {
        for recorded in self.record.members.values_mut() {
            (recorded.down_since, recorded.stopped_for_replacement) = (None, None);
        }
        if self.may_have_quorum_that_denies_us() {
            self.record.quorum_lost = None;
        } else if self.record.cluster_id.is_some()
            || self.members().any(|(_, recorded)| recorded.stage == Stage::Member)
        {
            self.record.quorum_lost.get_or_insert(self.picture.now);
        }
    }

    fn follow_pods(&mut self) {
        for (name, pod) in &self.picture.pods {
            let Some(node) = &pod.node else { continue };
            let is_healthy = self.is_healthy(name);
            let address =
                pod.ip.as_ref().filter(|_| self.picture.peers_by_address()).map(|ip| self.picture.peer_url(ip));
            let now = self.picture.now;
            self.edit(name, |recorded| {
                if recorded.stage == Stage::Joining && recorded.may_run_on.is_empty() && pod.is_live() {
                    // Its time to start counts from when it has a node.
                    recorded.since = now;
                }
                recorded.node = Some(node.clone());
                recorded.peer_url = recorded.peer_url.take().or(address);
                recorded.may_run_on.retain(|other| !is_healthy && other != node && other != UNKNOWN_NODE);
                recorded.may_run_on.extend((!pod.has_ended_for_good).then(|| node.clone()));
            });
        }
    }
}
