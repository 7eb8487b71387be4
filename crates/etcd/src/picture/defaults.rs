//! The defaults that depend on the cluster: one that has data keeps its version and its storage.

use stanchion_etcd_client::AlarmKind;

use super::{NetworkPolicy, Picture, Pod, Probe, Role};
use crate::api::{Kind, Storage};
use crate::record::{MemberRecord, Record, Stage};
use crate::version::Version;

impl Picture {
    /// Call it once the pods and claims are in. `version_in_status` is what the status says that the members run.
    pub fn resolve_defaults(&mut self, version_in_status: Option<Version>) {
        if !self.spec.is_version_stated {
            self.spec.version = self.version_in_use(version_in_status).unwrap_or(Version::DEFAULT);
        }
        self.new_member_storage = self.spec.stated_storage().unwrap_or_else(|| self.storage_in_use());
    }

    /// A first member that has never answered may still be thrown away, so it decides nothing.
    fn is_discardable(&self, member: &MemberRecord) -> bool {
        matches!(member.stage, Stage::Founding | Stage::Seeding | Stage::Gone(_)) && self.record.cluster_id.is_none()
    }

    fn has_data(&self, name: &str) -> bool {
        self.record.members.get(name).is_none_or(|member| !self.is_discardable(member))
    }

    fn members_with_data(&self) -> impl Iterator<Item = &MemberRecord> {
        self.record.members.values().filter(|member| member.is_active() && !self.is_discardable(member))
    }

    fn pods_with_data(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|(name, pod)| pod.role == Role::Member && self.has_data(name)).map(|(_, pod)| pod)
    }

    fn version_in_use(&self, in_status: Option<Version>) -> Option<Version> {
        let claims =
            self.claims.iter().filter(|(name, it)| !it.metadata.spare && !it.is_deleting && self.has_data(name));
        let has_run = claims.clone().next().is_some() || !self.members_in_status.is_empty();
        // Data that says nothing of its version was written by the old operator's default.
        let old_default = if self.key.kind == Kind::Cluster { Version::new(1, 0) } else { Version::new(2, 13) };
        (self.record.version.clone())
            .or_else(|| self.members_with_data().map(|member| member.version.clone()).max())
            .or_else(|| self.pods_with_data().filter_map(|pod| pod.version.clone()).max())
            .or_else(|| claims.filter_map(|(_, claim)| claim.metadata.version.clone()).max())
            .or_else(|| has_run.then(|| in_status.unwrap_or(old_default)))
    }

    /// Claims, unless the members have none and keep their data in their pods.
    fn storage_in_use(&self) -> Storage {
        let recorded = self.members_with_data().map(|member| &member.data_location);
        let locations = recorded.chain(self.pods_with_data().map(|pod| &pod.data_location));
        let in_use: Vec<_> = locations.filter_map(|location| location.storage()).collect();
        let has_claim = in_use.contains(&Storage::Claim) || self.claims.values().any(|claim| !claim.metadata.spare);
        let is_on_empty_dir = in_use.contains(&Storage::EmptyDir) || !self.members_in_status.is_empty();
        if is_on_empty_dir && !has_claim { Storage::EmptyDir } else { Storage::Claim }
    }

    /// Whether the operator compacts the history. Whoever has set etcd's own retention has chosen what to keep.
    pub fn compacts(&self, record: &Record) -> bool {
        let has_own_retention = self.spec.pod.variable("ETCD_AUTO_COMPACTION_RETENTION").is_some();
        self.spec.compact.unwrap_or(record.has_new_defaults && !has_own_retention)
    }

    /// How far the history may be compacted. That waits for continuous backups, unless the quota is nearly reached.
    pub fn compaction_limit(&self) -> i64 {
        let is_nearly_full = |probe: &Probe| {
            let in_use = probe.status.database_bytes_in_use.unwrap_or(probe.status.database_bytes);
            in_use > self.spec.quota_bytes() / 10 * 8 || probe.alarms.iter().any(|it| it.kind == AlarmKind::NoSpace)
        };
        self.saved_revision.filter(|_| !self.probes.values().flatten().any(is_nearly_full)).unwrap_or(i64::MAX)
    }

    pub fn wants_network_policy(&self, record: &Record) -> bool {
        let is_default = record.has_new_defaults || matches!(self.network_policy, NetworkPolicy::Ours { .. });
        self.spec.self_hosted.is_none()
            && self.spec.network_policy.enabled.unwrap_or(is_default && self.spec.has_plain_text())
    }
}
