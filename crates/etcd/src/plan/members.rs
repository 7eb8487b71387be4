//! What the planner knows of each member, from the record, Kubernetes and etcd, and how it edits a member's record.

use stanchion_etcd_client::Member;

use super::{Planner, Step, majority};
use crate::api::{Storage, names};
use crate::picture::{Node, Pod, Probe, State};
use crate::record::{DataLocation, MemberRecord, Stage, Volume};
use crate::version::Version;

/// The errors with which etcd exits when it starts without data, under the name of a member that has run before.
const NO_DATA_ERRORS: [&str; 2] = ["cannot fetch cluster info from peer urls", "has already been bootstrapped"];

impl<'a> Planner<'a> {
    pub(super) fn members(&self) -> impl Iterator<Item = (&str, &MemberRecord)> {
        self.record.members.iter().map(|(name, recorded)| (name.as_str(), recorded))
    }

    pub(super) fn members_where(&self, wanted: impl Fn(&str, &MemberRecord) -> bool) -> Vec<String> {
        self.members().filter(|(name, recorded)| wanted(name, recorded)).map(|(name, _)| name.to_owned()).collect()
    }

    pub(super) fn member_where(&self, wanted: impl Fn(&str, &MemberRecord) -> bool) -> Option<(String, MemberRecord)> {
        self.members()
            .find(|(name, recorded)| wanted(name, recorded))
            .map(|(name, recorded)| (name.to_owned(), recorded.clone()))
    }

    pub(super) fn edit(&mut self, name: &str, change: impl FnOnce(&mut MemberRecord)) {
        self.record.members.get_mut(name).map(change);
    }

    /// A change that is recorded only if the steps so far succeed.
    pub(super) fn record_afterwards(&mut self, name: &str, change: impl FnOnce(&mut MemberRecord)) {
        let mut after = self.record.clone();
        after.members.get_mut(name).map(change);
        self.steps.push(Step::Record(Box::new(after)));
    }

    pub(super) fn set_stage(&mut self, name: &str, stage: Stage) {
        let now = self.picture.now;
        let never_started = self.listed(name).is_none_or(|member| member.name.is_empty());
        self.edit(name, |recorded| {
            // A seed has only a copy of its source, which is still there.
            let is_unused = match recorded.stage {
                Stage::Founding | Stage::Seeding => true,
                Stage::Joining => never_started,
                Stage::Member | Stage::Leaving(_) | Stage::Gone(_) => false,
            };
            recorded.since = now;
            recorded.stage = match stage {
                Stage::Leaving(Volume::Delete) if is_unused => Stage::Leaving(Volume::Unused),
                Stage::Gone(Volume::Delete) if is_unused => Stage::Gone(Volume::Unused),
                other => other,
            };
        });
    }

    pub(super) fn version(&self) -> Version {
        self.record.version.clone().unwrap_or_else(|| self.picture.spec.version.clone())
    }

    pub(super) fn new_member_record(
        &self,
        stage: Stage,
        data_location: DataLocation,
        peer_url: Option<String>,
    ) -> MemberRecord {
        MemberRecord {
            stage,
            since: self.picture.now,
            data_location,
            peer_url,
            version: self.version(),
            storage: self.picture.storage.clone(),
            node: None,
            may_run_on: [].into(),
            spreads: false,
            down_since: None,
            defragmented: None,
            release: None,
            stopped_for_replacement: None,
            saved_tls: None,
        }
    }

    /// Records a member that does not exist yet, where the spec wants its data.
    pub(super) fn add_member_record(&mut self, stage: Stage) -> (String, MemberRecord) {
        let picture = self.picture;
        let name = names::member(&picture.key.name, picture.nonce.wrapping_add(self.record.members.len() as u64));
        let data_location = match picture.new_member_storage {
            Storage::Host => DataLocation::on_host(&picture.key.namespace, &name),
            Storage::Claim => DataLocation::Claim,
            Storage::EmptyDir => DataLocation::Pod,
        };
        let recorded = self.new_member_record(
            stage,
            data_location,
            (!picture.peers_by_address()).then(|| picture.peer_url(&picture.dns_name(&name))),
        );
        self.record.members.insert(name.clone(), recorded.clone());
        (name, recorded)
    }

    pub(super) fn pod(&self, name: &str) -> Option<&'a Pod> {
        self.picture.pods.get(name)
    }

    pub(super) fn node_of(&self, name: &str) -> Option<&'a Node> {
        self.picture.nodes.as_ref()?.get(self.record.members.get(name)?.node.as_ref()?)
    }

    pub(super) fn is_on_leaving_node(&self, name: &str) -> bool {
        self.node_of(name).is_some_and(|node| node.is_leaving)
    }

    /// Its entry in etcd's member list. A member that has never started has no name there.
    pub(super) fn listed(&self, name: &str) -> Option<&'a Member> {
        let recorded = self.record.members.get(name).filter(|recorded| recorded.is_active())?;
        self.quorum?.probe.members.iter().find(|member| match &recorded.peer_url {
            _ if recorded.is_ours() && !member.name.is_empty() => member.name == name,
            Some(url) => member.peer_urls.contains(url),
            None => false,
        })
    }

    /// The probe that this member answered, and its key.
    pub(super) fn probe_entry(&self, name: &str) -> Option<(&'a str, &'a Probe)> {
        let id = self.listed(name).map(|member| member.id);
        self.probes().find(|(_, probe)| {
            self.record.cluster_id.is_none_or(|cluster| cluster == probe.cluster_id())
                && id.map_or_else(|| self.quorum.is_none() && probe.is_named(name), |id| id == probe.status.member)
        })
    }

    pub(super) fn probes(&self) -> impl Iterator<Item = (&'a str, &'a Probe)> + use<'a> {
        self.picture.probes.iter().filter_map(|(via, probe)| Some((via.as_str(), probe.as_ref().ok()?)))
    }

    pub(super) fn probe(&self, name: &str) -> Option<&'a Probe> {
        self.probe_entry(name).map(|(_, probe)| probe)
    }

    /// A member whose pod is being deleted cannot be counted on.
    pub(super) fn is_healthy(&self, name: &str) -> bool {
        self.probe(name).is_some_and(|probe| probe.is_healthy)
            && self.pod(name).is_none_or(|pod| pod.deletion.is_none())
    }

    pub(super) fn is_voter(&self, name: &str) -> bool {
        self.listed(name).is_some_and(|member| !member.is_learner)
    }

    pub(super) fn voters(&self) -> Vec<String> {
        self.members_where(|name, _| self.is_voter(name))
    }

    pub(super) fn leader(&self) -> Option<String> {
        let leader = self.quorum?.probe.status.leader?;
        self.voters().into_iter().find(|name| self.listed(name).is_some_and(|member| member.id == leader))
    }

    pub(super) fn healthy_besides(&self, name: &str) -> usize {
        self.voters().iter().filter(|voter| *voter != name && self.is_healthy(voter)).count()
    }

    /// Whether the others keep the quorum while this member is stopped.
    pub(super) fn can_stop(&self, name: &str) -> bool {
        self.healthy_besides(name) >= majority(self.voters().len())
    }

    /// Whether the others are a quorum of the cluster without this member.
    pub(super) fn can_remove(&self, name: &str) -> bool {
        !self.is_voter(name) || self.healthy_besides(name) >= majority(self.voters().len().saturating_sub(1))
    }

    /// Whether every voter runs an etcd that can do something.
    pub(super) fn all_voters(&self, can: fn(&Version) -> bool) -> bool {
        self.voters().iter().all(|name| {
            let reported = self.probe(name).and_then(Probe::version);
            reported.as_ref().or(self.record.members.get(name).map(|recorded| &recorded.version)).is_some_and(can)
        })
    }

    /// Why a member is not healthy, by the best source that has a reason.
    pub(super) fn unhealthy_reason(&self, name: &str) -> String {
        let probe_failure = match self.picture.probes.get(name) {
            Some(Ok(_)) if self.probe(name).is_none() => "another member answers at its address".to_owned(),
            Some(Ok(_)) => "it answers, but is not in a quorum".to_owned(),
            Some(Err(error)) => error.to_string(),
            None => "it has no pod".to_owned(),
        };
        let Some(pod) = self.pod(name) else { return probe_failure };
        match &pod.state {
            _ if pod.deletion.is_some() => "its pod is being deleted".to_owned(),
            State::Unschedulable(why) | State::Stuck(why) => why.clone(),
            State::Starting => "its pod is starting".to_owned(),
            State::Ended => "its pod has ended".to_owned(),
            State::Running { .. } => probe_failure,
        }
    }

    pub(super) fn own_members(&self) -> Vec<String> {
        self.members_where(|_, recorded| recorded.is_ours() && recorded.stage == Stage::Member)
    }

    pub(super) fn all_voters_are_healthy(&self) -> bool {
        self.quorum.is_some() && self.voters().iter().all(|voter| self.is_healthy(voter))
    }

    /// Whether the member's data is known to be gone, or out of reach for good.
    pub(super) fn is_lost(&self, name: &str, recorded: &MemberRecord) -> bool {
        let starts_empty = |why: &str| NO_DATA_ERRORS.iter().any(|error| why.contains(error));
        let is_wiped =
            recorded.stage == Stage::Member && self.pod(name).and_then(Pod::failure).is_some_and(starts_empty);
        match &recorded.data_location {
            DataLocation::Elsewhere { .. } => false,
            _ if is_wiped => true,
            DataLocation::Pod => self.pod(name).is_none_or(|pod| !pod.is_live()) || self.is_on_fenced_node(name),
            DataLocation::Claim => self.picture.claims.get(name).is_none_or(|claim| claim.is_deleting),
            DataLocation::Host { .. } => self.is_on_fenced_node(name),
        }
    }

    pub(super) fn is_on_fenced_node(&self, name: &str) -> bool {
        self.node_of(name).is_some_and(Node::is_out_of_service)
    }

    /// Whether the member does not answer us although its kubelet finds it Ready. The readiness probe passes only while
    /// the member is in a quorum with its peers, so the fault may be on our side.
    pub(super) fn is_unreachable(&self, name: &str) -> bool {
        let is_ready = |pod: &Pod| pod.is_live() && pod.is_ready && matches!(pod.state, State::Running { .. });
        self.probe(name).is_none()
            && self.pod(name).is_some_and(is_ready)
            && self.node_of(name).is_none_or(|node| node.is_ready && !node.is_out_of_service())
    }

    /// etcd's message, if the member runs and refuses our credentials.
    pub(super) fn denial_by(&self, name: &str) -> Option<String> {
        match self.picture.probes.get(name)? {
            Ok(probe) => probe.access_denied.clone(),
            Err(error) => error.is_access_denied().then(|| error.to_string()),
        }
    }
}
