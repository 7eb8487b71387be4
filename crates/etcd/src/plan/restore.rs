//! Replaces a cluster's data: from a backup, an upload, or the most advanced survivor.
//!
//! A seed member fetches the data, checks it and starts a cluster of one under a new ID, beside the old members and in
//! no Service. Until it answers, dropping it undoes everything. Then one write to the record makes it the cluster and
//! retires the old members, whose claims are kept. The rest is ordinary growth.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Planner, Purpose, delete};
use crate::api::Source;
use crate::api::names;
use crate::picture::{Pod, Request, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Restore, Restored, Stage, Volume};

/// The IDs of the requests that no EtcdRestore stands behind.
const AUTOMATIC: &str = "automatic";
const IN_SPEC: &str = "spec.restore";
/// What a confirmation must say when no member has ever answered.
const UNKNOWN_ID: &str = "unknown";

/// For a volume to be read, and for a chosen survivor to hand over its data.
const SURVIVOR_TIMEOUT: Duration = Duration::from_mins(2);
/// Past its grace period, a pod that is still there is on a node that does not answer.
const DELETION_TIMEOUT: Duration = Duration::from_secs(5);

enum Unread {
    Pending,
    /// No node can mount it.
    OutOfReach,
}

impl Planner<'_> {
    /// Returns a reason when nothing else is to be done for the cluster.
    pub(super) fn restore(&mut self) -> Option<Reason> {
        let is_open = |id: &String| self.picture.requests.iter().any(|request| request.id == *id);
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
        // While the seed is on its way, or failing, a cluster that works is looked after as ever.
        (self.quorum.is_none() || self.record.restore.is_none()).then_some(reason)
    }

    fn drop_seed(&mut self) {
        self.record.restore = None;
        for name in self.members_where(|_, recorded| recorded.stage == Stage::Seeding) {
            self.set_stage(&name, Stage::Gone(Volume::Delete));
        }
    }

    fn is_new_cluster(&self) -> bool {
        self.record.cluster_id.is_none() && !self.members().any(|(_, recorded)| recorded.stage == Stage::Member)
    }

    fn choose_request(&mut self) -> Option<Request> {
        let unfinished = self.record.restored.clone().filter(|restored| !restored.is_complete);
        let has_data =
            self.members().any(|(name, recorded)| recorded.stage == Stage::Member && !self.is_lost(name, recorded));
        // A seed without a volume may be lost before any other member has its data.
        let interrupted = unfinished.as_ref().filter(|_| !has_data).map(|restored| restored.request.as_str());

        let mut chosen = None;
        for request in &self.picture.requests {
            let is_interrupted = interrupted == Some(request.id.as_str());
            if self.record.fulfilled.contains(&request.id) && !is_interrupted {
                continue;
            }
            match self.refusal(request).filter(|_| !is_interrupted) {
                Some(refusal) => drop(self.restores.insert(request.id.clone(), refusal)),
                None => chosen = chosen.or(Some(request.clone())),
            }
        }
        let own = |id: &str, source| Request { id: id.to_owned(), source, confirmation: None };
        let in_spec =
            self.picture.spec.restore.clone().filter(|_| self.is_new_cluster() || interrupted == Some(IN_SPEC));
        chosen
            .or_else(|| in_spec.map(|series| own(IN_SPEC, Some(Source::Newest(series)))))
            .or_else(|| self.may_recover().then(|| own(AUTOMATIC, None)))
    }

    fn refusal(&mut self, request: &Request) -> Option<Reason> {
        if self.picture.spec.self_hosted.is_some() {
            let remedy = "run `stanchion etcd recover` on one of its nodes";
            return Some(
                ReasonCode::RestoreRefused.because(format!("a self-hosted cluster holds this very object: {remedy}")),
            );
        }
        let id = self.record.cluster_id.map_or_else(|| UNKNOWN_ID.to_owned(), |id| id.to_string());
        let is_confirmed = request.confirmation.as_ref() == Some(&id);
        let is_in_use = self.quorum.is_some_and(|quorum| quorum.probe.status.revision > 1 || request.source.is_none());
        if is_in_use {
            self.record.refused.insert(request.id.clone());
        }
        let was_refused = self.record.refused.contains(&request.id);
        if request.source.is_none() && (was_refused || self.is_new_cluster()) {
            return Some(ReasonCode::RestoreRefused.because("the cluster had not lost its quorum: delete this object"));
        }
        let has_data =
            |name: &str, recorded: &MemberRecord| !self.is_lost(name, recorded) && !self.is_on_fenced_node(name);
        let could_return = self.quorum.is_none() && self.could_form_quorum(has_data);
        let risk = match request.confirmation {
            _ if is_confirmed || self.is_new_cluster() => return None,
            Some(_) => "the confirmation names another cluster",
            None if was_refused || could_return => "a quorum of members had their data when this was asked for",
            None => return None,
        };
        self.record.refused.extend(request.source.as_ref().map(|_| request.id.clone()));
        Some(
            ReasonCode::ConfirmationRequired
                .because(format!("{risk}: to replace its data, set spec.confirmClusterID to \"{id}\"")),
        )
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
        if let Some(reason) = self.switch_over(&name, pod, &restore) {
            return reason;
        }
        let is_stale = recorded.version != version || pod.metadata.template != Some(self.seed_template());
        let has_given_up =
            request.source.is_none() && pod.failure().is_some() && self.has_passed(recorded.since, SURVIVOR_TIMEOUT);
        if is_stale || has_given_up || (!pod.is_live() && self.has_passed(recorded.since, DELETION_TIMEOUT)) {
            self.drop_seed();
            return progress;
        }
        let failing = |why| {
            ReasonCode::RestoreFailing
                .because(format!("cannot start from {source}, so no member has been touched: {why}"))
        };
        pod.failure().map_or(progress, failing)
    }

    fn seed_template(&self) -> String {
        names::seed_template(&self.picture.template)
    }

    fn choose_survivor(&mut self, restore: &Restore) -> Result<Source, Reason> {
        // At one revision, the last of these wins: a live member, then a volume, then a backup.
        let mut found = Vec::new();
        let listing = match &self.picture.newest_backup {
            None => return Err(ReasonCode::Restoring.because("looking for the most advanced copy of the data")),
            Some(listing) => listing.as_ref(),
        };
        let backup = listing.ok().and_then(Option::as_ref).filter(|backup| Some(backup.taken) >= self.record.founded);
        found.extend(backup.map(|backup| ((backup.revision, 0), Source::Object(backup.location.clone()))));

        // Only a person may decide to go on without a copy that could be the best.
        let is_asked_for = restore.request != AUTOMATIC;
        let mut unread = listing.err().map(ToString::to_string).filter(|_| !is_asked_for);
        for (name, recorded) in
            self.record.members.clone().into_iter().filter(|(_, recorded)| recorded.is_active() && recorded.is_ours())
        {
            let address = self.pod(&name).and_then(|pod| pod.ip.as_ref());
            if let Some((probe, ip)) = self.probe(&name).zip(address) {
                let (url, server_name) = (self.picture.client_url(ip), Some(self.picture.dns_name(&name)));
                found.push(((probe.status.revision, 2), Source::Member { name, url, server_name }));
            } else if recorded.data_location == DataLocation::Claim && !self.is_lost(&name, &recorded) {
                let node = self.pod(&name).filter(|pod| pod.is_live()).and_then(|pod| pod.node.clone());
                match self.survey(&name, MemberRecord { node: node.clone(), ..recorded }) {
                    // At revision 1, nothing has been written.
                    Ok(revision) => {
                        found.extend((revision > 1).then_some(((revision, 1), Source::Claim { name, node })))
                    }
                    Err(Unread::OutOfReach) if is_asked_for || self.is_on_fenced_node(&name) => {}
                    Err(_) if is_asked_for && self.has_passed(restore.since, SURVIVOR_TIMEOUT) => {}
                    Err(_) => unread = Some(format!("the volume of {name} has not been read")),
                }
            }
        }
        if let Some(unread) = unread {
            return Err(
                ReasonCode::Restoring.because(format!("looking for the most advanced copy of the data: {unread}"))
            );
        }
        let best = found.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, source)| source);
        best.ok_or_else(|| {
            let backups = listing.err().map_or_else(|| "there is no backup".to_owned(), ToString::to_string);
            ReasonCode::DataLost.because(format!("no member's data can be read, and {backups}"))
        })
    }

    /// The revision on a member's volume. One that restarts without a quorum serves nobody, so it cannot be asked.
    fn survey(&mut self, name: &str, recorded: MemberRecord) -> Result<i64, Unread> {
        match self.pod(&names::survey(name)) {
            Some(Pod { report: Some(report), .. }) => return Ok(report.revision),
            Some(pod) if !self.has_passed(pod.created, DELETION_TIMEOUT) || pod.deletion.is_some() => {}
            Some(Pod { state: State::Unschedulable(_), .. }) => return Err(Unread::OutOfReach),
            Some(pod) => self.independent_steps.extend((pod.state == State::Ended).then(|| delete(pod))),
            None => self.independent_steps.push(self.create_pod(name, &recorded, Purpose::Survey)),
        }
        Err(Unread::Pending)
    }

    fn switch_over(&mut self, name: &str, pod: &Pod, restore: &Restore) -> Option<Reason> {
        let probe = self.picture.probes.get(name)?.as_ref().ok().filter(|it| it.is_healthy && it.is_named(name))?;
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
    pub(super) fn restore_reasons(&self, state: &Reason) -> BTreeMap<String, Reason> {
        let verdict = |id: &String| match &self.record.restored {
            _ if !self.record.fulfilled.contains(id) => {
                ReasonCode::Restoring.because(format!("waiting for its turn: {state}"))
            }
            Some(restored) if restored.request != *id => {
                ReasonCode::RestoreRefused.because("a later restore has replaced it")
            }
            Some(restored) if restored.is_complete => ReasonCode::Succeeded.because(restored),
            _ => ReasonCode::Restoring.because(format!("the data is restored; {}", state.message)),
        };
        let ids = self.picture.requests.iter().map(|request| &request.id);
        ids.map(|id| (id.clone(), self.restores.get(id).cloned().unwrap_or_else(|| verdict(id)))).collect()
    }
}

fn stopping_old_members() -> Reason {
    ReasonCode::Restoring.because("the restored member runs; stopping the old ones")
}
