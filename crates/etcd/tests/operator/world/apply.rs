//! What each step does to the world, and what must hold when it is taken.

use stanchion_etcd::api::names;
use stanchion_etcd::api::names::seed_template;
use stanchion_etcd::picture::{self, Deletion, Fit, NetworkPolicy, PodMetadata, ResourceState, Role, State};
use stanchion_etcd::plan::{Call, PodRequest, Purpose, Step};
use stanchion_etcd::record::{DataLocation, Release, Stage, Volume};
use stanchion_etcd_client::{Member, MemberId};

use super::{Claim, Pod, World};

impl World {
    /// Returns whether the write was accepted.
    pub(super) fn apply(&mut self, step: &Step) -> bool {
        let has_quorum =
            |world: &Self| world.record.cluster_id.is_some() && world.quorum(world.current(), true).is_some();
        let (had_quorum, is_restore) = (has_quorum(self), self.record.restore.is_some());
        let had_copy = self.acknowledged.is_some_and(|(cluster, revision)| self.has_copy(cluster, revision));
        let is_accepted = self.perform(step);
        let is_second_voter =
            matches!(step, Step::Etcd { call: Call::Add { is_learner: false, .. }, .. }) && self.members().len() == 2;
        assert!(
            !had_quorum || has_quorum(self) || is_second_voter || is_restore || self.allows_outage,
            "the quorum is lost by: {step}"
        );
        if let Some((cluster, revision)) = self.acknowledged.filter(|_| had_copy) {
            assert!(self.has_copy(cluster, revision), "the last copy of the data is lost by: {step}");
        }
        is_accepted
    }

    /// Whether a disk that is not about to go has this revision.
    fn has_copy(&self, cluster: usize, revision: i64) -> bool {
        self.disks.iter().any(|(name, data)| {
            let lasts = self
                .pods
                .get(name)
                .is_none_or(|pod| pod.seen.deletion.is_none() || pod.seen.data_location != DataLocation::Pod);
            // A restore replaces the data on request.
            lasts && (data.cluster > cluster || (data.cluster == cluster && data.revision >= revision))
        })
    }

    fn perform(&mut self, step: &Step) -> bool {
        match step.clone() {
            Step::Record(record) => self.record = *record,
            Step::Service { for_clients, .. } => self.services[usize::from(for_clients)] = ResourceState::Current,
            Step::Budget { min_available, .. } => self.budget.ours = Some((Default::default(), min_available)),
            Step::DeleteBudget { .. } => self.budget.ours = None,
            Step::Hold { node, hold, .. } => {
                let is_withdrawn = self.record.members.values().any(|member| {
                    member.node.as_ref() == Some(&node) && matches!(member.release, Some(Release::Withdrawn(_)))
                });
                let node = &mut self.nodes.get_mut(&node).unwrap().seen;
                assert!(
                    !(node.is_leaving && node.holds.is_empty()) || is_withdrawn,
                    "a node is held after it began to leave"
                );
                node.holds = hold.into_iter().collect();
            }
            Step::PublishUnready(publish) => self.publishes_unready = publish,
            Step::NetworkPolicy { .. } => {
                self.network_policy = NetworkPolicy::Ours { uid: Default::default(), is_current: true }
            }
            Step::DeleteNetworkPolicy { .. } => {
                assert!(matches!(self.network_policy, NetworkPolicy::Ours { .. }), "somebody else's policy is deleted");
                self.network_policy = NetworkPolicy::Missing;
            }
            Step::CreateClaim { member, metadata } => {
                self.claims.entry(member).or_insert(Claim { metadata, node: None, fit: Fit::Other });
            }
            Step::PatchClaim { member, metadata, .. } => self.claims.get_mut(&member).unwrap().metadata = metadata,
            Step::GrowClaim { member, .. } => self.claims.get_mut(&member).unwrap().fit = Fit::Same,
            Step::DeleteClaim { member, .. } => {
                assert!(
                    self.record.cluster_id.is_none() || !self.members().contains(&member),
                    "the claim of member {member} is deleted"
                );
                assert!(self.record.members.contains_key(&member), "claim {member} is deleted, and is not ours");
                if self
                    .disks
                    .get(&member)
                    .is_some_and(|data| Some(data.cluster as u64) == self.record.cluster_id.map(|id| id.0))
                {
                    let healthy = self.quorum(self.current(), true).unwrap_or_default().len();
                    let is_whole = healthy >= self.spec.size && self.members().len() >= self.spec.size;
                    // A learner that started between the look and the removal has only a copy of the voters' data.
                    let was_joining =
                        self.record.members[&member].stage == Stage::Gone(Volume::Unused) && !self.has_served(&member);
                    assert!(
                        is_whole || was_joining,
                        "claim {member} is deleted while only {healthy} members are healthy"
                    );
                }
                self.claims.remove(&member);
                self.disks.remove(&member);
            }
            Step::CreatePod(request) => return self.create_pod(*request),
            Step::PatchPod { pod, metadata, .. } => {
                self.served.extend(metadata.serving.then(|| pod.clone()));
                self.pods.get_mut(&pod).unwrap().seen.metadata = metadata;
            }
            Step::DeletePod { pod, .. } => {
                let leads = self.record.cluster_id.is_some()
                    && self.members()[0] == pod
                    && self.quorum(self.current(), true).is_some_and(|it| it.len() > 1 && it.contains(&pod));
                assert!(
                    !(leads && self.pods[&pod].seen.version.as_ref().unwrap().can_move_leader()),
                    "the leader is stopped"
                );
                self.delete_pod(&pod);
            }
            Step::Snapshot { via, .. } => self.backup = Some(self.disks[&via].revision),
            Step::Etcd { via, call } => return self.call(&via, call),
        }
        true
    }

    fn has_served(&self, member: &str) -> bool {
        self.served.contains(member)
    }

    pub fn delete_pod(&mut self, name: &str) {
        let deletion = Deletion { due: self.after(15), is_final: false };
        self.pods.get_mut(name).unwrap().seen.deletion.get_or_insert(deletion);
    }

    /// As `kubectl delete --force`, or the garbage collector.
    pub fn force_delete_pod(&mut self, name: &str) {
        self.pods.get_mut(name).unwrap().seen.deletion = Some(Deletion { due: self.now, is_final: true });
    }

    fn create_pod(&mut self, request: PodRequest) -> bool {
        let (is_survey, is_seed) = (request.purpose == Purpose::Survey, request.recorded.stage == Stage::Seeding);
        let name = if is_survey { names::survey(&request.member) } else { request.member.clone() };
        let metadata = PodMetadata {
            in_cluster: !is_survey && !is_seed,
            member_of: !is_survey,
            safe_to_evict: false,
            serving: false,
            owned: self.spec.self_hosted.is_none(),
            finalizer: self.spec.recover_after.is_some() && !is_survey,
            founding: request.recorded.stage == Stage::Founding,
            peers: Some(request.peers.clone()),
            template: Some(if is_seed { seed_template(&self.template.0) } else { self.template.0.clone() }),
        };
        let seen = picture::Pod {
            name: name.clone(),
            uid: picture::Uid(self.next_serial().to_string()),
            role: if is_survey { Role::Survey } else { Role::Member },
            created: self.now,
            node: None,
            ip: None,
            state: State::Starting,
            is_ready: false,
            restarts: 0,
            is_prepared: false,
            has_ended_for_good: false,
            deletion: None,
            metadata,
            has_other_owner: false,
            version: Some(request.recorded.version.clone()),
            data_location: request.recorded.data_location.clone(),
            peer_url: request.recorded.peer_url.clone(),
            serves_tls: Some(false),
            never_restarts: false,
            listens_on_all_interfaces: false,
            avoids: request.avoids.clone(),
            report: None,
        };
        let has_bad_settings = self.spec.pod.variable("BAD").is_some();
        let pod = Pod {
            seen,
            request: Some(request),
            runs: false,
            is_force_deleted: false,
            has_bad_settings,
            next_attempt: self.now,
        };
        // A force-deleted pod's name is free as far as the API server knows, but its volume is not.
        !self.pods.contains_key(&name) && self.pods.insert(name, pod).is_none()
    }

    fn call(&mut self, via: &str, call: Call) -> bool {
        let (cluster, id) = (self.disks[via].cluster, MemberId(self.next_serial()));
        let Some(quorum) = self.quorum(cluster, false) else { return false };
        let settled = self.now - std::time::Duration::from_secs(5);
        let raft = &mut self.clusters[cluster];
        let voters = raft.members.iter().filter(|member| !member.is_learner).count();
        match call {
            Call::Add { .. } if quorum.len() < voters || (voters > 1 && raft.last_start > settled) => return false,
            Call::Add { member, peer_url, is_learner } => {
                assert!(
                    raft.members.iter().all(|it| !it.is_learner && !it.name.is_empty()),
                    "two members join at once"
                );
                assert!(is_learner || self.pods[&member].seen.is_prepared, "a voter is added before its pod can start");
                assert!(
                    !is_learner
                        || quorum.iter().all(|name| self.pods[name].seen.version.as_ref().unwrap().has_learners())
                );
                raft.members.push(Member {
                    id,
                    name: String::new(),
                    peer_urls: vec![peer_url],
                    client_urls: Vec::new(),
                    is_learner,
                });
            }
            Call::Promote { id, .. } => {
                raft.members.iter_mut().find(|member| member.id == id).unwrap().is_learner = false
            }
            Call::Remove { id, member } => {
                let could_hand_over = self.pods.get(&member).is_some_and(|pod| {
                    pod.seen.deletion.is_none() && pod.seen.version.as_ref().unwrap().can_move_leader()
                });
                assert!(raft.leader != Some(id) || !could_hand_over, "the leader is removed");
                raft.members.retain(|member| member.id != id);
            }
            Call::MoveLeader { id, .. } => raft.leader = Some(id),
            Call::Defragment => {
                assert!(voters == 1 || raft.leader != Some(self.disks[via].id), "the leader is defragmented");
                self.disks.get_mut(via).unwrap().garbage = 0;
            }
            Call::Compact { revision } => {
                self.compactions.push((self.now, revision));
                self.disks.values_mut().for_each(|data| data.garbage += std::mem::take(&mut data.history));
            }
            Call::Disarm(alarm) => raft.alarms.retain(|other| *other != alarm),
        }
        true
    }
}
