//! The world as the operator sees it.

use std::sync::Arc;

use stanchion_etcd::Error;
use stanchion_etcd::api::{Source, Storage};
use stanchion_etcd::picture::{self, Backup, Claim, Picture, Probe, Role};
use stanchion_etcd_client::{AlarmKind, Hash, Status};

use super::{Pod, World, key};

const LIVE_BYTES: i64 = 1 << 20;

impl World {
    pub fn observe(&mut self) -> Picture {
        let is_collected = |pod: &&mut Pod| {
            pod.seen.deletion.is_some_and(|deletion| deletion.is_final) && !pod.seen.metadata.finalizer
        };
        self.pods.values_mut().filter(is_collected).for_each(|pod| pod.is_force_deleted = true);
        self.pods.retain(|_, pod| pod.runs || !pod.is_force_deleted);

        let listed = self.pods.iter().filter(|(_, pod)| !pod.is_force_deleted);
        let probed = listed.clone().filter(|(_, pod)| pod.seen.ip.is_some() && pod.seen.role == Role::Member);
        let claim = |claim: &super::Claim| Claim {
            uid: Default::default(),
            is_deleting: false,
            can_move: false,
            fit: claim.fit,
            awaits_restart: false,
            metadata: claim.metadata.clone(),
        };
        let backup = |revision| Backup { source: Source::Object("s3://backups/newest".parse().unwrap()), revision };
        let as_reported = |pod: &Pod| {
            let is_node_ready = pod.seen.node.as_ref().is_some_and(|node| self.nodes[node].seen.is_ready);
            let fails_probe = self.disks.get(&pod.seen.name).is_some_and(|data| {
                let version = pod.seen.version.as_ref().unwrap();
                !self.clusters[data.cluster].alarms.is_empty() && (version.minor, version.patch) < (4, 16)
            });
            picture::Pod { is_ready: pod.seen.is_ready && is_node_ready && !fails_probe, ..pod.seen.clone() }
        };
        let probe = |name: &String, pod| match &self.probe_error {
            Some(error) => Err(error.clone().into()),
            None => self.probe(name, pod).filter(|_| !self.unreachable.contains(name)).ok_or(Error::new("no answer")),
        };
        let mut picture = Picture {
            new_member_storage: Storage::Claim,
            has_default_storage_class: self.has_default_storage_class,
            client_service_publishes_unready: self.publishes_unready,
            network_policy: self.network_policy.clone(),
            operator: None,
            allows_self_hosted: self.allows_self_hosted,
            certificates: None,
            tls_copies: [].into(),
            now: self.now,
            nonce: self.now.as_second() as u64 * 100,
            key: key(),
            spec: self.spec.clone(),
            record: self.record.clone(),
            template: self.template.0.clone(),
            storage: self.template.1.clone(),
            domain: String::new(),
            members_in_status: Vec::new(),
            pods: listed.map(|(name, pod)| (name.clone(), as_reported(pod))).collect(),
            claims: self.claims.iter().map(|(name, it)| (name.clone(), claim(it))).collect(),
            probes: probed.map(|(name, pod)| (name.clone(), probe(name, pod))).collect(),
            nodes: Some(Arc::new(self.nodes.iter().map(|(name, node)| (name.clone(), node.seen.clone())).collect())),
            peer_service: self.services[0],
            client_service: self.services[1],
            budget: Some(self.budget.clone()),
            backups: self.spec.backup.iter().cloned().collect(),
            saved_revision: self.saved_revision,
            newest_backup: self.record.restore.as_ref().map(|_| Ok(self.backup.map(backup))),
            requests: self.requests.clone(),
            lease: None,
            can_restore: true,
        };
        picture.resolve_defaults(None);
        picture
    }

    fn probe(&self, name: &str, pod: &Pod) -> Option<Probe> {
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
            database_bytes: LIVE_BYTES + data.history + data.garbage,
            database_bytes_in_use: Some(LIVE_BYTES + data.history),
            raft_term: 1,
            raft_index: data.revision as u64,
            raft_applied_index: None,
            errors: Vec::new(),
            is_learner,
            storage_version: None,
        };
        let is_full = raft.alarms.iter().any(|alarm| alarm.kind == AlarmKind::NoSpace);
        Some(Probe {
            hash: Some(Hash { revision: data.revision, compact_revision: 0, hash: data.is_corrupt.into() }),
            members: if is_learner { Vec::new() } else { raft.members.clone() },
            alarms: raft.alarms.clone(),
            has_authentication: Some(false),
            compact_to: (is_full && data.history > 0 && self.record.has_new_defaults).then_some(data.revision),
            is_healthy,
            ..Probe::new(status)
        })
    }
}
