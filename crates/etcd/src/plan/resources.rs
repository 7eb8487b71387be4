//! Keeps the Kubernetes objects around the members as the record says: labels, claims, Services, the NetworkPolicy, and
//! the pods of members that have their data. None of it changes the member list.

use std::time::Duration;

use super::{Planner, Purpose, Step, delete};
use crate::api::names::SAFE_TO_EVICT_ANNOTATION;
use crate::picture::{ClaimMetadata, Fit, NetworkPolicy, Pod, PodMetadata, ResourceState, Role, State};
use crate::record::{Stage, Volume};

/// A kubelet that refuses a pod does so at once, and again for the next.
const BETWEEN_PODS: Duration = Duration::from_secs(10);
/// After a forced deletion, how long a kubelet gets to report that the container ended.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(30);

impl Planner<'_> {
    pub(super) fn plan_resources(&mut self) {
        self.sync_releases();
        let unlabelled = self.patch_pods();
        self.patch_claims();
        self.grow_claims();
        self.sync_services(unlabelled);
        self.sync_network_policy();
        self.keep_clients_connected_when_full();
        self.clean_up_removed_members();
        self.sync_budget();
        self.sync_holds();
        self.save_certificates_on_nodes();
        if self.record.fencing.is_none() {
            self.renew_pending_pods();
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
        let is_users_choice = spec.pod.annotations.contains_key(SAFE_TO_EVICT_ANNOTATION);
        let has_our_budget = self.picture.budget.as_ref().is_some_and(|it| it.ours.is_some() && it.other.is_none());
        let is_protected =
            has_our_budget && (self.picture.nodes.is_some() || was.safe_to_evict) && spec.self_hosted.is_none();
        let is_joining = recorded.stage == Stage::Joining && self.quorum.is_some();
        PodMetadata {
            in_cluster: true,
            member_of: true,
            safe_to_evict: if is_users_choice { was.safe_to_evict } else { is_protected },
            serving: recorded.stage == Stage::Member && may_serve,
            // Deleting the object must not delete the pods that hold all objects.
            owned: spec.self_hosted.is_none() && (was.owned || pod.deletion.is_none()),
            finalizer,
            founding: was.founding && (recorded.stage == Stage::Founding || self.record.cluster_id.is_none()),
            peers: match &was.peers {
                Some(_) if is_joining => Some(self.peers_of(name)),
                Some(_) if recorded.stage == Stage::Member && self.is_healthy(name) => Some(String::new()),
                peers => peers.clone(),
            },
            template: was.template.clone().or_else(|| Some(self.picture.template.clone())),
        }
    }

    pub(super) fn claim_metadata(&self, name: &str) -> ClaimMetadata {
        let recorded = self.record.members.get(name);
        let present = || self.picture.claims.get(name)?.metadata.version.clone();
        ClaimMetadata {
            version: recorded.filter(|it| it.is_active()).map(|it| it.version.clone()).or_else(present),
            spare: !recorded.is_some_and(|it| it.is_active()),
            owned: self.picture.spec.deletes_volumes,
            disposable: self.is_disposable(name),
        }
    }

    fn patch_claims(&mut self) {
        for (name, claim) in self.picture.claims.iter().filter(|(_, claim)| !claim.is_deleting) {
            let is_being_deleted =
                self.record.members.get(name).is_some_and(|recorded| self.may_delete_claim(recorded.stage));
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

    /// A member whose claim is, or can be made, what the spec asks for is not replaced.
    fn grow_claims(&mut self) {
        let picture = self.picture;
        for (name, claim) in picture.claims.iter().filter(|(_, claim)| !claim.is_deleting) {
            let Some(recorded) = self.record.members.get_mut(name).filter(|it| it.is_active()) else { continue };
            match claim.fit {
                Fit::Same => recorded.storage.clone_from(&picture.storage),
                Fit::Smaller => {
                    self.independent_steps.push(Step::GrowClaim { member: name.clone(), uid: claim.uid.clone() })
                }
                Fit::Other => {}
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

    fn may_delete_claim(&self, stage: Stage) -> bool {
        let is_whole =
            self.own_members().len() >= self.picture.spec.size && self.all_voters_are_healthy() && !self.is_corrupt();
        stage == Stage::Gone(Volume::Unused) || (stage == Stage::Gone(Volume::Delete) && is_whole)
    }

    /// Removes the pods and claims of members that are gone, and then their records.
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
                Some(claim) if self.may_delete_claim(recorded.stage) && !has_pod => {
                    self.independent_steps.push(Step::DeleteClaim { member: name, uid: claim.uid.clone() });
                }
                claim if !has_pod && claim.is_none_or(|claim| claim.metadata.spare && volume == Volume::Keep) => {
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
                None if is_needed
                    && recorded.stage != Stage::Founding
                    && can_start
                    && !self.is_kept_stopped(&recorded) =>
                {
                    self.independent_steps.push(self.create_pod(&name, &recorded, Purpose::Member));
                }
                _ => {}
            }
        }
    }

    fn sync_network_policy(&mut self) {
        let is_wanted = self.picture.wants_network_policy(&self.record);
        self.independent_steps.extend(match &self.picture.network_policy {
            NetworkPolicy::Missing if is_wanted => Some(Step::NetworkPolicy { exists: false }),
            NetworkPolicy::Ours { uid, .. } if !is_wanted => Some(Step::DeleteNetworkPolicy { uid: uid.clone() }),
            NetworkPolicy::Ours { is_current: false, .. } => Some(Step::NetworkPolicy { exists: true }),
            _ => None,
        });
    }

    /// A pod's affinity cannot change, so a pod that is still waiting for a node is made again.
    fn renew_pending_pods(&mut self) {
        for name in
            self.members_where(|_, recorded| recorded.is_ours() && recorded.is_active() && self.picture.nodes.is_some())
        {
            let pending = self.pod(&name).filter(|pod| pod.is_live() && matches!(pod.state, State::Unschedulable(_)));
            self.independent_steps.extend(pending.filter(|pod| pod.avoids != self.nodes_to_avoid(&name)).map(delete));
        }
    }
}
