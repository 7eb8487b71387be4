//! Replaces a cluster's data: from a backup, an upload, or the most advanced survivor.
//!
//! A seed member fetches the data, checks it and starts a cluster of one under a new ID, beside the old members and in
//! no Service. Until it is known to take writes, dropping it undoes everything. Then one write to the record makes it the cluster and
//! retires the old members, whose claims are kept. The rest is ordinary growth.

mod request;
mod survivor;

use std::collections::BTreeMap;
use std::time::Duration;

use stanchion_etcd_client::AlarmKind;

use super::{Call, Planner, Purpose, Step};
use crate::api::names;
use crate::picture::{Pod, Probe, Request, RequestId, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{Restore, Restored, Stage, Volume};
use crate::snapshot::fits_quota;

/// For a volume to be read, and for a chosen survivor to hand over its data.
const SURVIVOR_TIMEOUT: Duration = Duration::from_mins(2);
/// Past its grace period, a pod that is still there is on a node that does not answer.
const DELETION_TIMEOUT: Duration = Duration::from_secs(5);

impl Planner<'_> {
    /// Returns a reason when nothing else is to be done for the cluster.
    pub(super) fn restore(&mut self) -> Option<Reason> {
        let is_open = |id: &RequestId| self.picture.requests.iter().any(|request| request.id == *id);
        self.record.refused = self.record.refused.iter().filter(|id| is_open(id)).cloned().collect();
        self.record.fulfilled = self.record.fulfilled.iter().filter(|id| is_open(id)).cloned().collect();
        if let Some(reason) = self.wait_for_old_members() {
            return Some(reason);
        }

        let request = self.choose_request();
        let continues = |restore: &Restore, request: &Request| {
            restore.request == request.id && (request.source.is_none() || request.source == restore.source)
        };
        if !self.record.restore.as_ref().zip(request.as_ref()).is_some_and(|(it, request)| continues(it, request)) {
            self.drop_seed();
        }
        let request = request?;
        let reason = self.prepare(&request);
        self.restores.insert(request.id, reason.clone());
        // While the seed is on its way, or failing, a cluster that works is reconciled as usual.
        (self.quorum.is_none() || self.record.restore.is_none()).then_some(reason)
    }

    fn drop_seed(&mut self) {
        self.record.restore = None;
        for name in self.members_where(|_, recorded| recorded.stage == Stage::Seeding) {
            self.set_stage(&name, Stage::Gone(Volume::Delete));
        }
    }

    fn prepare(&mut self, request: &Request) -> Reason {
        if !self.picture.can_restore {
            return ReasonCode::RestoreFailing
                .because("the operator knows no image of itself: start it with --helper-image");
        }
        let restore = self.record.restore.clone().unwrap_or_else(|| {
            let revisions = self.members().filter_map(|(name, _)| Some(self.probe(name)?.status.revision));
            let seen = revisions.chain(self.record.restored.as_ref().map(|it| it.bumped_to)).max().unwrap_or(0);
            Restore { request: request.id.clone(), since: self.picture.now, source: request.source.clone(), seen }
        });
        self.record.restore = Some(restore.clone());
        let source = match restore.source.clone().map_or_else(|| self.choose_survivor(&restore), Ok) {
            Ok(source) => source,
            Err(reason) => return reason,
        };
        self.record.restore = Some(Restore { source: Some(source.clone()), ..restore.clone() });

        // A restore is also the way to a version that members cannot be rolled to.
        let version = if request.source.is_some() { self.picture.spec.version.clone() } else { self.version() };
        let (name, recorded) = self.member_where(|_, recorded| recorded.stage == Stage::Seeding).unwrap_or_else(|| {
            let (name, mut recorded) = self.add_member_record(Stage::Seeding);
            recorded.version = version.clone();
            (name, recorded)
        });
        self.record.members.insert(name.clone(), recorded.clone());
        let progress =
            ReasonCode::Restoring.because(format!("starting {name} from {source}; no member has been touched"));
        let Some(pod) = self.pod(&name) else {
            self.steps.extend(self.create_claim_and_pod(
                &name,
                &recorded,
                Purpose::Seed { source, seen: restore.seen },
            ));
            return progress;
        };
        let is_stale = recorded.version != version || pod.metadata.template != Some(self.seed_template());
        let probe = self.picture.probes.get(&name);
        let obstacle = probe.filter(|_| pod.is_live()).and_then(|probe| self.obstacle_to_writes(&name, probe));
        if obstacle.is_none()
            && !is_stale
            && let Some(reason) = self.switch_over(&name, pod, &restore)
        {
            return reason;
        }
        let has_timed_out =
            request.source.is_none() && pod.failure().is_some() && self.has_passed(recorded.since, SURVIVOR_TIMEOUT);
        if is_stale || has_timed_out || (!pod.is_live() && self.has_passed(recorded.since, DELETION_TIMEOUT)) {
            self.drop_seed();
            return progress;
        }
        let failing = |why| {
            ReasonCode::RestoreFailing
                .because(format!("cannot start from {source}, so no member has been touched: {why}"))
        };
        pod.failure().or(obstacle.as_deref()).map_or(progress, failing)
    }

    /// Why the cluster would be of no use if the seed took over. A seed that has not answered yet has no obstacle.
    fn obstacle_to_writes(&mut self, seed: &str, probe: &crate::Result<Probe>) -> Option<String> {
        let refused = |denial: &dyn std::fmt::Display| {
            format!(
                "the restored data refuses the operator ({denial}): give spec.authentication.secret the root user and \
                 password that held when the snapshot was taken"
            )
        };
        let probe = match probe {
            Ok(probe) => Some(probe).filter(|probe| probe.is_named(seed))?,
            Err(error) => return error.is_access_denied().then(|| refused(error)),
        };
        let (bytes, quota) = (probe.status.database_bytes, self.picture.spec.quota_bytes());
        if let Some(denial) = &probe.access_denied {
            return Some(refused(denial));
        }
        if !fits_quota(bytes, quota) {
            return Some(format!(
                "its {bytes} bytes leave no room for writes under the quota of {quota}: raise ETCD_QUOTA_BACKEND_BYTES \
                 in spec.pod.etcdEnv"
            ));
        }
        // A snapshot carries the alarms of its cluster. NOSPACE no longer holds, since the data fits.
        if let Some(alarm) = probe.alarms.iter().find(|alarm| alarm.kind != AlarmKind::NoSpace) {
            return Some(format!(
                "it has the alarm {}: choose an earlier backup, or run `etcdctl alarm disarm` on pod {seed} if you trust \
                 this data",
                alarm.kind
            ));
        }
        let disarm = |alarm: &_| Step::Etcd { via: seed.to_owned(), call: Call::Disarm(*alarm) };
        self.independent_steps.extend(probe.alarms.iter().map(disarm));
        None
    }

    fn seed_template(&self) -> String {
        names::seed_template(&self.picture.template)
    }

    fn switch_over(&mut self, name: &str, pod: &Pod, restore: &Restore) -> Option<Reason> {
        let probe = self.picture.probes.get(name)?.as_ref().ok().filter(|it| it.is_healthy && it.is_named(name))?;
        // Only a leader is asked for its alarms.
        (probe.status.is_leader() && probe.alarms.is_empty() && !probe.has_unread_alarms).then_some(())?;
        let report = pod.report.as_ref().filter(|_| pod.is_live())?;
        let seen = self.members().filter_map(|(name, _)| Some(self.probe(name)?.status.revision));
        let seen = seen.filter(|&revision| revision < report.bumped_to).fold(restore.seen, i64::max);
        for old in self.members_where(|_, recorded| recorded.is_active()) {
            self.set_stage(&old, Stage::Gone(Volume::Keep));
        }
        self.set_stage(name, Stage::Member);
        let restored = Restored {
            request: restore.request.clone(),
            origin: report.origin.clone(),
            revision: report.revision,
            seen,
            bumped_to: report.bumped_to,
            is_complete: false,
        };
        self.events.push(("Restored", format!("cluster {} was {restored}", probe.cluster_id())));
        let record = &mut self.record;
        record.fulfilled.insert(restore.request.clone());
        (record.cluster_id, record.restore, record.restored) = (Some(probe.cluster_id()), None, Some(restored));
        (record.version, record.oldest) = (pod.version.clone(), pod.version.clone());
        (record.quorum_lost, record.fencing, record.adopted) = (None, None, false);
        self.quorum = None;
        Some(stopping_old_members())
    }

    /// Two clusters must not take writes under one name.
    pub(super) fn wait_for_old_members(&self) -> Option<Reason> {
        self.record.restored.as_ref().filter(|restored| !restored.is_complete)?;
        let is_old = |name: &str| {
            self.record.members.get(name).is_none_or(|recorded| recorded.stage == Stage::Gone(Volume::Keep))
        };
        let is_stopping =
            |pod: &Pod| pod.deletion.is_none_or(|deletion| !self.has_passed(deletion.due, DELETION_TIMEOUT));
        let runs = |pod: &Pod| pod.metadata.in_cluster && pod.state != State::Ended && is_stopping(pod);
        let is_serving = self.own_members().iter().any(|name| self.pod(name).is_some_and(|pod| pod.metadata.serving));
        (!is_serving && self.picture.pods.iter().any(|(name, pod)| is_old(name) && runs(pod)))
            .then(stopping_old_members)
    }

    pub(super) fn finish_restore(&mut self, state: &Reason) {
        if let Some(restored) = self.record.restored.as_mut().filter(|_| state.code == ReasonCode::Healthy) {
            restored.is_complete = true;
        }
    }

    /// What each request's object should say. Success is reported only for a healthy cluster.
    pub(super) fn restore_reasons(&self, state: &Reason) -> BTreeMap<RequestId, Reason> {
        let reason = |id: &RequestId| match &self.record.restored {
            _ if !self.record.fulfilled.contains(id) => ReasonCode::Restoring.because(format!("queued: {state}")),
            Some(restored) if restored.request != *id => {
                ReasonCode::RestoreRefused.because("a later restore has replaced it")
            }
            Some(restored) if restored.is_complete => ReasonCode::Succeeded.because(restored),
            _ => ReasonCode::Restoring.because(format!("the data is restored; {}", state.message)),
        };
        let ids = self.picture.requests.iter().map(|request| &request.id);
        ids.map(|id| (id.clone(), self.restores.get(id).cloned().unwrap_or_else(|| reason(id)))).collect()
    }
}

fn stopping_old_members() -> Reason {
    ReasonCode::Restoring.because("the restored member runs; stopping the old ones")
}
