//! The world as the operator sees it.

use std::sync::Arc;

use stanchion_etcd::Error;
use stanchion_etcd::picture::{Backup, Claim, Picture, Probe, Role};
use stanchion_etcd_client::{Hash, Status};

use super::{Pod, World, key};

const LIVE_BYTES: i64 = 1 << 20;

impl World {
    pub fn observe(&mut self) -> Picture {
        let is_collected = |pod: &&mut Pod| {
            pod.seen.deletion.is_some_and(|deletion| deletion.is_final) && !pod.seen.metadata.finalizer
        };
        self.pods.values_mut().filter(is_collected).for_each(|pod| pod.is_ghost = true);
        self.pods.retain(|_, pod| pod.runs || !pod.is_ghost);

        let listed = self.pods.iter().filter(|(_, pod)| !pod.is_ghost);
        let probed = listed.clone().filter(|(_, pod)| pod.seen.ip.is_some() && pod.seen.role == Role::Member);
        let claim = |claim: &super::Claim| Claim {
            uid: String::new(),
            is_deleting: false,
            can_move: false,
            metadata: claim.metadata,
        };
        let backup = |revision| Backup { location: "s3://backups/newest".parse().unwrap(), revision, taken: self.now };
        Picture {
            now: self.now,
            nonce: self.now.as_second() as u64 * 100,
            key: key(),
            spec: self.spec.clone(),
            record: self.record.clone(),
            template: self.template.0.clone(),
            storage: self.template.1.clone(),
            domain: String::new(),
            members_in_status: Vec::new(),
            pods: listed.map(|(name, pod)| (name.clone(), pod.seen.clone())).collect(),
            claims: self.claims.iter().map(|(name, it)| (name.clone(), claim(it))).collect(),
            probes: probed
                .map(|(name, pod)| (name.clone(), self.ask(name, pod).ok_or(Error::new("no answer"))))
                .collect(),
            nodes: Some(Arc::new(self.nodes.iter().map(|(name, node)| (name.clone(), node.seen.clone())).collect())),
            peer_service: self.services[0],
            client_service: self.services[1],
            budget: Some(self.budget.clone()),
            backups: self.spec.backup.iter().cloned().collect(),
            newest_backup: self.record.restore.as_ref().map(|_| Ok(self.backup.map(backup))),
            requests: self.requests.clone(),
            lease: None,
            can_restore: true,
        }
    }

    fn ask(&self, name: &str, pod: &Pod) -> Option<Probe> {
        // etcd serves no client until it has been in a quorum.
        let data = self.disks.get(name).filter(|_| pod.runs && pod.seen.is_ready && !self.side_of(pod))?;
        let raft = &self.clusters[data.cluster];
        let is_learner = raft.members.iter().find(|member| member.id == data.id)?.is_learner;
        let is_healthy = self.quorum(data.cluster, false).is_some_and(|quorum| quorum.iter().any(|it| it == name));
        let status = Status {
            cluster_id: data.cluster as u64,
            member: data.id,
            leader: raft.leader.filter(|_| is_healthy),
            version: pod.seen.version.as_ref()?.to_string(),
            revision: data.revision,
            database_bytes: LIVE_BYTES + data.garbage,
            database_bytes_in_use: Some(LIVE_BYTES),
            raft_term: 1,
            raft_index: data.revision as u64,
            raft_applied_index: None,
            errors: Vec::new(),
            is_learner,
            storage_version: None,
        };
        Some(Probe {
            hash: Some(Hash { revision: data.revision, compact_revision: 0, hash: data.is_corrupt.into() }),
            members: if is_learner { Vec::new() } else { raft.members.clone() },
            alarms: raft.alarms.clone(),
            has_authentication: Some(false),
            is_healthy,
            ..Probe::new(status)
        })
    }
}
