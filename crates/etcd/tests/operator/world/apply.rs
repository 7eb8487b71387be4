//! What each step does to the world, and what must hold when it is taken.

use stanchion_etcd::api::names;
use stanchion_etcd::api::names::seed_template;
use stanchion_etcd::picture::{self, Deletion, PodMetadata, ResourceState, Role, State};
use stanchion_etcd::plan::{Call, PodRequest, Purpose, Step};
use stanchion_etcd::record::Stage;
use stanchion_etcd_client::{Member, MemberId};

use super::{Claim, Pod, World};

impl World {
    /// Returns whether the write was accepted.
    pub(super) fn apply(&mut self, step: &Step) -> bool {
        let has_quorum =
            |world: &Self| world.record.cluster_id.is_some() && world.quorum(world.current(), true).is_some();
        let (had_quorum, is_restore) = (has_quorum(self), self.record.restore.is_some());
        let is_accepted = self.perform(step);
        let is_second_voter =
            matches!(step, Step::Etcd { call: Call::Add { is_learner: false, .. }, .. }) && self.members().len() == 2;
        assert!(
            !had_quorum || has_quorum(self) || is_second_voter || is_restore || self.allows_outage,
            "the quorum is lost by: {step}"
        );
        is_accepted
    }

    fn perform(&mut self, step: &Step) -> bool {
        match step.clone() {
            Step::Record(record) => self.record = *record,
            Step::Service { for_clients, .. } => self.services[usize::from(for_clients)] = ResourceState::Current,
            Step::Budget { min_available, .. } => self.budget.ours = Some((String::new(), min_available)),
            Step::DeleteBudget { .. } => self.budget.ours = None,
            Step::Hold { node, hold, .. } => {
                let node = &mut self.nodes.get_mut(&node).unwrap().seen;
                assert!(!(node.is_leaving && node.holds.is_empty()), "a node is held after it began to leave");
                node.holds = hold.into_iter().collect();
            }
            Step::CreateClaim { member, metadata } => {
                self.claims.entry(member).or_insert(Claim { metadata, node: None });
            }
            Step::PatchClaim { member, metadata, .. } => self.claims.get_mut(&member).unwrap().metadata = metadata,
            Step::DeleteClaim { member, .. } => {
                assert!(
                    self.record.cluster_id.is_none() || !self.members().contains(&member),
                    "the claim of member {member} is deleted"
                );
                self.claims.remove(&member);
                self.disks.remove(&member);
            }
            Step::CreatePod(request) => return self.create_pod(*request),
            Step::PatchPod { pod, metadata, .. } => self.pods.get_mut(&pod).unwrap().seen.metadata = metadata,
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
            serving: false,
            owned: self.spec.self_hosted.is_none(),
            finalizer: self.spec.recover_after.is_some() && !is_survey,
            founding: request.recorded.stage == Stage::Founding,
            peers: Some(request.peers.clone()),
            template: Some(if is_seed { seed_template(&self.template.0) } else { self.template.0.clone() }),
        };
        let seen = picture::Pod {
            name: name.clone(),
            uid: self.next_serial().to_string(),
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
            report: None,
        };
        let has_bad_settings = self.spec.pod.variable("BAD").is_some();
        let pod = Pod {
            seen,
            request: Some(request),
            runs: false,
            is_ghost: false,
            has_bad_settings,
            next_attempt: self.now,
        };
        // A ghost's name is free as far as the API server knows, but its volume is not.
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
            Call::Compact { .. } => {}
            Call::Disarm(alarm) => raft.alarms.retain(|other| *other != alarm),
        }
        true
    }
}
