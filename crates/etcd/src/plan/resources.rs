//! Keeps the Kubernetes objects around the members as the record says: labels, Services, holds, the disruption budget,
//! and the pods of members that have their data. None of it changes the member list.

use std::collections::BTreeMap;
use std::time::Duration;

use stanchion_control::hold::Hold;

use super::{Planner, Purpose, Step, delete, majority};
use crate::api::names;
use crate::picture::{ClaimMetadata, Pod, PodMetadata, ResourceState, Role, State};
use crate::record::{DataLocation, MemberRecord, Stage, Volume};

/// A kubelet that refuses a pod does so at once, and again for the next.
const BETWEEN_PODS: Duration = Duration::from_secs(10);
/// After a forced deletion, how long a kubelet gets to report that the container ended.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(30);

impl Planner<'_> {
    pub(super) fn plan_resources(&mut self) {
        let unlabelled = self.patch_pods();
        self.patch_claims();
        self.sync_services(unlabelled);
        self.clean_up_removed_members();
        self.sync_budget();
        self.sync_holds();
        if self.record.fencing.is_none() {
            self.recreate_pods();
            self.restart_stuck_member();
        }
    }

    /// Returns whether any voter has yet to get the label that the client Service selects by.
    fn patch_pods(&mut self) -> bool {
        let mut unlabelled = false;
        for (name, pod) in self.picture.pods.iter().filter(|(_, pod)| pod.role == Role::Member) {
            let metadata = self.pod_metadata(name, pod);
            unlabelled |= metadata.serving && !pod.metadata.serving;
            if metadata != pod.metadata {
                self.independent_steps.push(Step::PatchPod { pod: pod.name.clone(), uid: pod.uid.clone(), metadata });
            }
        }
        unlabelled
    }

    fn pod_metadata(&self, name: &str, pod: &Pod) -> PodMetadata {
        let (was, spec) = (&pod.metadata, &self.picture.spec);
        let Some(recorded) = self.record.members.get(name).filter(|recorded| recorded.is_active()) else {
            return PodMetadata { serving: false, finalizer: false, ..was.clone() };
        };
        let has_reported_exit = pod.has_ended_for_good || pod.node.is_none() || self.is_on_fenced_node(name);
        let finalizer = spec.recover_after.is_some()
            && pod.deletion.is_none_or(|deletion| {
                was.finalizer
                    && !has_reported_exit
                    && !(deletion.is_final && self.has_passed(deletion.due, EVIDENCE_TIMEOUT))
            });
        let may_serve = was.serving || (self.is_voter(name) && self.wait_for_old_members().is_none());
        let is_told = recorded.stage == Stage::Joining && self.quorum.is_some();
        PodMetadata {
            in_cluster: true,
            serving: recorded.stage == Stage::Member && may_serve,
            // Deleting the object must not delete the pods that hold all objects.
            owned: spec.self_hosted.is_none() && (was.owned || pod.deletion.is_none()),
            finalizer,
            founding: was.founding && (recorded.stage == Stage::Founding || self.record.cluster_id.is_none()),
            peers: match &was.peers {
                Some(_) if is_told => Some(self.peers_of(name)),
                Some(_) if recorded.stage == Stage::Member && self.is_healthy(name) => Some(String::new()),
                peers => peers.clone(),
            },
            template: was.template.clone().or_else(|| Some(self.picture.template.clone())),
        }
    }

    pub(super) fn claim_metadata(&self, name: &str) -> ClaimMetadata {
        ClaimMetadata {
            spare: !self.record.members.get(name).is_some_and(MemberRecord::is_active),
            owned: self.picture.spec.deletes_volumes,
        }
    }

    fn patch_claims(&mut self) {
        for (name, claim) in self.picture.claims.iter().filter(|(_, claim)| !claim.is_deleting) {
            let is_being_deleted =
                self.record.members.get(name).is_some_and(|recorded| recorded.stage == Stage::Gone(Volume::Delete));
            let metadata = self.claim_metadata(name);
            if metadata != claim.metadata && !is_being_deleted {
                self.independent_steps.push(Step::PatchClaim {
                    member: name.clone(),
                    uid: claim.uid.clone(),
                    metadata,
                });
            }
        }
    }

    fn sync_services(&mut self, unlabelled: bool) {
        // An adopted Service keeps its selector until that would lose it no endpoint.
        let may_narrow = self.quorum.is_some() && !unlabelled;
        for (for_clients, state) in [(false, self.picture.peer_service), (true, self.picture.client_service)] {
            if state == ResourceState::Missing || (state == ResourceState::Outdated && (may_narrow || !for_clients)) {
                self.independent_steps.push(Step::Service { for_clients, exists: state == ResourceState::Outdated });
            }
        }
    }

    /// Removes the pods and claims of members that are gone, and then their seats.
    fn clean_up_removed_members(&mut self) {
        let is_surveying = self.record.restore.as_ref().is_some_and(|restore| restore.source.is_none());
        for (name, pod) in self.picture.pods.iter().filter(|(_, pod)| pod.deletion.is_none()) {
            let is_unwanted = match (pod.role, self.record.members.get(name)) {
                (Role::Member, recorded) => recorded.is_none_or(|recorded| matches!(recorded.stage, Stage::Gone(_))),
                (Role::Survey, _) => !is_surveying,
                (Role::Static, _) => false,
            };
            self.independent_steps.extend(is_unwanted.then(|| delete(pod)));
        }
        for (name, recorded) in self.record.members.clone() {
            let Stage::Gone(volume) = recorded.stage else { continue };
            let has_pod = self.pod(&name).is_some_and(|pod| pod.role == Role::Member && pod.deletion.is_none());
            match self.picture.claims.get(&name).filter(|claim| !claim.is_deleting) {
                Some(claim) if volume == Volume::Delete && !has_pod => {
                    self.independent_steps.push(Step::DeleteClaim { member: name, uid: claim.uid.clone() });
                }
                claim if !has_pod && claim.is_none_or(|claim| claim.metadata.spare) => {
                    drop(self.record.members.remove(&name))
                }
                _ => {}
            }
        }
    }

    /// Starts members again on their own data. A member that has none is never started under its old name.
    fn recreate_pods(&mut self) {
        for (name, recorded) in self.record.members.clone() {
            let is_needed = recorded.stage == Stage::Member || (self.quorum.is_none() && recorded.is_active());
            let is_starting = matches!(recorded.stage, Stage::Founding | Stage::Joining);
            let can_start =
                self.is_awaited(&recorded) || (recorded.outlives_its_pod() && !self.is_lost(&name, &recorded));
            match self.pod(&name) {
                Some(pod) if pod.state == State::Ended && pod.deletion.is_none() => {
                    let can_return = is_starting || (is_needed && recorded.outlives_its_pod());
                    self.independent_steps
                        .extend((can_return && self.has_passed(pod.created, BETWEEN_PODS)).then(|| delete(pod)));
                }
                None if is_needed && recorded.stage != Stage::Founding && can_start => {
                    self.independent_steps.push(self.create_pod(&name, &recorded, Purpose::Member));
                }
                _ => {}
            }
        }
    }

    /// No eviction is ever allowed: a member that may go is removed by the operator, pod and all.
    fn sync_budget(&mut self) {
        let Some(budget) = &self.picture.budget else { return };
        let min_available = self.members_where(|_, recorded| recorded.is_ours() && recorded.is_active()).len().max(1);
        self.independent_steps.extend(match (&budget.ours, &budget.other) {
            (Some((uid, _)), Some(_)) => Some(Step::DeleteBudget { uid: uid.clone() }),
            (Some((_, present)), None) => {
                (*present != min_available).then_some(Step::Budget { min_available, exists: true })
            }
            (None, None) => Some(Step::Budget { min_available, exists: false }),
            (None, Some(_)) => None,
        });
    }

    fn sync_holds(&mut self) {
        let (Some(nodes), key) = (&self.picture.nodes, &self.picture.key) else { return };
        let hold_name = names::hold(&key.namespace, &key.name);
        let members = self.own_members();
        let has_room = self
            .members()
            .all(|(name, _)| !matches!(self.pod(name).map(|pod| &pod.state), Some(State::Unschedulable(_))));
        for (name, node) in nodes.iter() {
            let is_here = |_: &str, recorded: &MemberRecord| {
                recorded.is_ours() && recorded.is_active() && recorded.node.as_ref() == Some(name)
            };
            let here = self.members_where(is_here);
            let present = node.holds.iter().find(|hold| hold.name == hold_name);
            let has_other_node = nodes.iter().any(|(other, node)| other != name && node.is_ready && !node.is_leaving);
            let permanent = members.len() == 1 && here == members && !(has_room && has_other_node);
            let what = if permanent { "the last copy of the data, with nowhere to go," } else { "a member" };
            let reason = format!("{what} of etcd cluster {}/{}: {}", key.namespace, key.name, here.join(", "));
            let hold = Hold { name: hold_name.clone(), reason, lease: self.picture.lease.clone(), permanent };
            let wanted = (!here.is_empty() && (present.is_some() || !node.is_leaving)).then_some(hold);
            if wanted.as_ref() != present {
                let resource_version = node.resource_version.clone();
                self.independent_steps.push(Step::Hold { node: name.clone(), resource_version, hold: wanted });
            }
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let (picture, members) = (self.picture, self.own_members());
        let mut warnings = Vec::new();
        if self
            .members()
            .any(|(_, recorded)| recorded.stage == Stage::Member && recorded.data_location == DataLocation::Pod)
        {
            let remedy = if picture.spec.self_hosted.is_some() {
                "delete their pods one at a time"
            } else {
                "set spec.pod.persistentVolumeClaimSpec"
            };
            warnings.push(format!("members keep their data in emptyDir, and lose it with their pods: {remedy}"));
        }
        if members.iter().any(|name| self.pod(name).is_some_and(|pod| pod.never_restarts)) {
            warnings.push("the old operator's pods never restart: any change to spec.pod renews them".to_owned());
        }
        let mut members_by_node = BTreeMap::<_, usize>::new();
        for node in members.iter().filter_map(|name| self.record.members.get(name)?.node.as_ref()) {
            *members_by_node.entry(node).or_default() += 1;
        }
        let is_fatal = |count: usize| {
            members.len() == picture.spec.size && count > 1 && members.len() - count < majority(members.len())
        };
        warnings.extend(
            members_by_node
                .iter()
                .filter(|(_, count)| is_fatal(**count))
                .map(|(node, _)| format!("losing node {node} would lose the quorum")),
        );
        if self.version().can_lose_writes() {
            warnings.push(format!("etcd {} can lose writes: go to a later 3.5", self.version()));
        }
        for (service, state) in [
            (picture.key.name.clone(), picture.peer_service),
            (names::client_service(&picture.key.name), picture.client_service),
        ] {
            warnings.extend(
                (state == ResourceState::Taken)
                    .then(|| format!("Service {service} selects other pods, and is left alone")),
            );
        }
        if let Some(other) = picture.budget.as_ref().and_then(|budget| budget.other.as_ref()) {
            warnings
                .push(format!("PodDisruptionBudget {other} covers the members, so it alone decides about evictions"));
        }
        for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role == Role::Static) {
            if self.quorum.is_some() && !self.is_voter(name) {
                let node = pod.node.as_deref().unwrap_or_default();
                warnings.push(format!("static pod {name} is no longer a member: remove its manifest from node {node}"));
            }
        }
        warnings
    }
}
