//! Reconciles an EtcdBackup, or a cluster's own `spec.backup`.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_control::condition;
use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

pub use crate::observe::{BACKUP_SECTION as SECTION, last_backup};

use super::Reconcile;
use super::status::{self, ConditionUpdate, LAST_BACKUP};
use crate::act::backup::{Saved, UNVERIFIED, back_up, prune};
use crate::api::{BackupSpec, Cadence, Key, Kind, Location, Retention, Schedule, Source, Spec, Subject};
use crate::error::fail;
use crate::manifest::merged;
use crate::observe::{Connection, Dialer, last_success, open_store};
use crate::reason::condition::{CAUGHT_UP, PRUNED, VERIFIED};
use crate::reason::{Reason, ReasonCode};
use crate::record::{ClusterId, Record};
use crate::snapshot::{Pruned, V2_KEYS_ARE_LEFT_OUT};
use crate::{Context, Result};

/// When a backup was saved that does not count as a success.
const LAST_INCOMPLETE: &str = "lastIncompleteDate";
/// The old operator put this on periodic backups, and only it would take it off.
const OLD_FINALIZER: &str = "backup-operator-periodic";
const AFTER_FAILURE: Action = Action::backoff(Duration::from_secs(2), Duration::from_mins(5));
/// Where there is no interval. Each attempt saves a whole snapshot.
const AFTER_INCOMPLETE: Cadence = Cadence::Every(Duration::from_mins(30));
/// How often to look at the pod of a verification.
pub(super) const WHILE_VERIFYING: Duration = Duration::from_secs(2);

/// What to write to the status, and when to look again.
struct Outcome {
    fields: Value,
    reason: Reason,
    pruned: Option<Reason>,
    next: Action,
}

impl Reconcile<'_> {
    pub(super) async fn back_up(&mut self) -> Action {
        let section = (self.key.kind != Kind::EtcdBackup).then_some(SECTION);
        let spec = match self.read_backup_spec().await {
            Ok(spec) => spec,
            Err(next) => return next,
        };
        if spec.schedule.is_continuous {
            self.operator.followers.push(self.key.clone(), Priority::Edited);
            return Action::AwaitChange;
        }
        let before = section.map_or(self.status(), |section| self.status().get(section).cloned().unwrap_or_default());
        let Outcome { fields, reason, pruned, next } = match not_due(&spec.schedule, &before, Timestamp::now()) {
            Some(outcome) => outcome,
            None => match self.back_up_now(&spec).await {
                Ok(None) => return Action::AwaitChange,
                Ok(Some((saved, pruned))) => {
                    Outcome { pruned, ..after_saving(&spec.schedule, &saved, section.is_some()) }
                }
                Err(error) => Outcome {
                    fields: json!({"succeeded": false, LAST_INCOMPLETE: null}),
                    reason: ReasonCode::BackupFailed.because(error),
                    pruned: None,
                    next: AFTER_FAILURE,
                },
            },
        };
        if let Some(at) = last_success(&fields).or(last_success(&before)) {
            self.operator.set_gauge(LAST_BACKUP, &self.key, None, at.as_second().try_into().unwrap_or(0));
        }
        let updates = Vec::from_iter(pruned.map(|reason| (PRUNED, reason.is_good(), reason)));
        let saved =
            fields.get("location").or(before.get("location")).and_then(|it| it.as_str()?.parse::<Location>().ok());
        let newest = saved.filter(|_| reason.is_good());
        let newest = newest.map(|saved| Source::Object(Location { key: saved.key, ..spec.schedule.location.clone() }));
        match (self.report_backup(&spec, newest, fields, reason, updates).await, next) {
            (Err(_), _) => AFTER_FAILURE,
            (Ok(Some(left)), Action::AwaitChange) => Action::Requeue(left.max(WHILE_VERIFYING)),
            (Ok(Some(left)), Action::Requeue(due)) => Action::Requeue(left.max(WHILE_VERIFYING).min(due)),
            (Ok(_), next) => next,
        }
    }

    /// Takes the verification of `newest` a step further, and writes the status. Returns how long until its next step.
    pub(super) async fn report_backup(
        &mut self,
        spec: &BackupSpec,
        newest: Option<Source>,
        mut fields: Value,
        mut ready: Reason,
        more: Vec<ConditionUpdate>,
    ) -> std::result::Result<Option<Duration>, RequestError> {
        let verdict = self.verify(spec, newest, &merged(self.status(), fields.clone())).await;
        let mut updates = vec![status::supported(&spec.unsupported)];
        updates.extend(more);
        if let Some(verdict) = &verdict {
            if ready.is_good() && verdict.reason.code == ReasonCode::VerificationFailed {
                ready = verdict.reason.clone();
            }
            fields = merged(fields, verdict.fields.clone());
            updates.push((VERIFIED, verdict.reason.is_good(), verdict.reason.clone()));
        }
        if let Some(fields) = fields.as_object_mut() {
            fields.insert("Reason".into(), json!(ready.code.is_trouble().then_some(&ready.message)));
        }
        updates.insert(0, status::ready(&ready));
        // Where the status is written with the object, a long backup has outlasted the version that was read.
        if !self.operator.permissions.status
            && let Ok(fresh) = with_timeout(DEADLINE, self.key.api(&self.operator.client).get(&self.key.name)).await
            && fresh.uid() == self.object.uid()
        {
            self.object = fresh;
        }
        self.report((self.key.kind != Kind::EtcdBackup).then_some(SECTION), fields, updates).await?;
        Ok(verdict.and_then(|verdict| verdict.time_left))
    }

    /// If there is nothing to back up, the error says when to look again.
    async fn read_backup_spec(&mut self) -> std::result::Result<BackupSpec, Action> {
        if self.key.kind != Kind::EtcdBackup {
            let spec = Spec::read(&self.key, &self.object.data, &self.operator.settings.defaults);
            let schedule = spec.ok().and_then(|spec| spec.backup).ok_or(Action::AwaitChange)?;
            if Record::of(&self.object).oldest.is_none() {
                return Err(Action::Requeue(Duration::from_secs(5)));
            }
            return Ok(BackupSpec {
                subject: Subject::Cluster(self.key.name.clone()),
                schedule,
                unsupported: Vec::new(),
            });
        }
        self.drop_old_finalizer().await.map_err(|_| Action::RETRY)?;
        match BackupSpec::read(&self.key, &self.object.data) {
            _ if self.object.metadata.deletion_timestamp.is_some() => Err(Action::AwaitChange),
            Ok(spec) => Ok(spec),
            Err(error) => {
                let reason = ReasonCode::InvalidSpec.because(error);
                let verified = self.last_verdict().map(|verdict| (VERIFIED, verdict.is_good(), verdict));
                let updates = [status::ready(&reason)].into_iter().chain(verified).collect();
                let reported = self.report(None, json!({"Reason": reason.message}), updates).await;
                Err(if reported.is_ok() { Action::AwaitChange } else { Action::RETRY })
            }
        }
    }

    /// With how pruning went, which is no part of whether the backup counts. `None` in a dry run.
    async fn back_up_now(&self, spec: &BackupSpec) -> Result<Option<(Saved, Option<Reason>)>> {
        let (schedule, namespace, grants) = (&spec.schedule, &self.key.namespace, &self.operator.settings.grants);
        grants.check_store(namespace, &schedule.location)?;
        let member = self.connect(spec).await?;
        let what = format!("a snapshot to {}", schedule.location);
        if !self.executor().may_begin("save", what).await.context("cannot begin")? {
            return Ok(None);
        }
        let store = open_store(&self.operator.client, namespace, grants, &schedule.location).await?;
        let saved = back_up(&member.client, &store, schedule).await?;
        tracing::info!("{}: saved revision {} to {}", self.key, saved.status.revision, saved.location);
        let Some(retention) = schedule.retention.filter(|_| schedule.is_series) else { return Ok(Some((saved, None))) };
        // Its pod may be about to read what would be pruned.
        if self.is_verifying() {
            return Ok(Some((saved, last_pruning(&self.status()))));
        }
        let pruned = match self.has_failed_verification() {
            true => Err(crate::Error::new(UNVERIFIED)),
            false => prune(&member.client, &store, &saved, &retention).await,
        };
        let pruned = pruned.map_or_else(|error| ReasonCode::PruningFailed.because(error), |it| kept(&retention, &it));
        Ok(Some((saved, Some(pruned))))
    }

    pub(super) async fn connect(&self, spec: &BackupSpec) -> Result<Connection> {
        self.members(spec).await?.into_iter().next().context("no member is in a quorum")
    }

    /// Those in a quorum, the best for a snapshot first.
    pub(super) async fn members(&self, spec: &BackupSpec) -> Result<Vec<Connection>> {
        let (namespace, settings) = (&self.key.namespace, &self.operator.settings);
        let dialer = Dialer { client: &self.operator.client, namespace, grants: &settings.grants };
        match (self.find_cluster(&spec.clusters(namespace)).await?, &spec.subject) {
            (Some((key, object)), subject) => {
                let mut cluster = Spec::read(&key, &object.data, &settings.defaults).context(&key)?;
                if let Subject::Endpoints { login_secret: Some(secret), .. } = subject {
                    cluster.login_secret = Some(secret.clone());
                }
                dialer.members_of_cluster(&key, &object, cluster).await
            }
            (None, Subject::Cluster(name)) => fail!("there is no cluster {name} in this namespace"),
            (None, Subject::Endpoints { urls, tls_secret, login_secret }) => {
                dialer.members_at_endpoints(urls, tls_secret.as_deref(), login_secret.as_deref()).await
            }
        }
    }

    pub(super) async fn find_cluster(&self, names: &[String]) -> Result<Option<(Key, DynamicObject)>> {
        for name in names {
            for kind in Kind::CLUSTERS.into_iter().filter(|kind| self.operator.permissions.kinds.contains(kind)) {
                let key = Key::new(kind, &self.key.namespace, name);
                let found = with_timeout(DEADLINE, key.api(&self.operator.client).get_opt(name)).await;
                if let Some(object) = found.context(format_args!("cannot read {key}"))? {
                    return Ok(Some((key, object)));
                }
            }
        }
        Ok(None)
    }

    async fn drop_old_finalizer(&mut self) -> Result<()> {
        let others: Vec<_> = self.object.finalizers().iter().filter(|it| *it != OLD_FINALIZER).collect();
        if others.len() < self.object.finalizers().len() {
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": self.object.resource_version(), "finalizers": others}}),
            );
            let (api, options) = (self.key.api(&self.operator.client), PatchParams::default());
            let written = self
                .executor()
                .write("remove", "the old operator's finalizer", api.patch(&self.key.name, &options, &patch))
                .await;
            if let Some(object) = written.context("cannot remove the old operator's finalizer")? {
                self.object = object;
            }
        }
        Ok(())
    }
}

fn kept(retention: &Retention, Pruned { own, others }: &Pruned) -> Reason {
    let has_tiers = *retention != Retention { last: retention.last, ..Retention::default() };
    let limit = if has_tiers { String::new() } else { format!(" of at most {}", retention.last) };
    ReasonCode::Succeeded.because(match others {
        0 => format!("{own}{limit} backups are kept"),
        _ => format!(
            "{own}{limit} backups are kept, and {others} that may be of another cluster or from before a restore: delete \
             those when you no longer need them"
        ),
    })
}

pub(super) fn last_pruning(status: &Value) -> Option<Reason> {
    condition::find(&status::conditions(status), PRUNED).map(|pruned| {
        if pruned.is_true() { ReasonCode::Succeeded } else { ReasonCode::PruningFailed }.because(&pruned.message)
    })
}

/// The status as it stands, if no backup is due.
fn not_due(schedule: &Schedule, status: &Value, now: Timestamp) -> Option<Outcome> {
    let incomplete = status.get(LAST_INCOMPLETE).and_then(|time| time.as_str()?.parse().ok());
    let (since, reason, cadence) = match incomplete.filter(|_| !schedule.ignores_v2_keys) {
        Some(since) => (Some(since), lacks_v2_keys(), schedule.cadence.as_ref().or(Some(&AFTER_INCOMPLETE))),
        // It was continuous until now.
        None if condition::find(&status::conditions(status), CAUGHT_UP).is_some() => return None,
        None if status.get("succeeded") == Some(&json!(true)) => {
            (last_success(status), succeeded(), schedule.cadence.as_ref())
        }
        None => return None,
    };
    let next = match cadence {
        None => Action::AwaitChange,
        // Recovery uses only backups that name their cluster, so an earlier operator's last one is not waited on.
        Some(_) if status.get("clusterID").is_none() => return None,
        Some(cadence) => Action::Requeue(cadence.time_left(since?, now)?),
    };
    Some(Outcome { fields: json!({}), reason, pruned: last_pruning(status), next })
}

fn after_saving(schedule: &Schedule, saved: &Saved, is_in_cluster_status: bool) -> Outcome {
    let Saved { location, status, at, bytes, .. } = saved;
    let left = |cadence: &Cadence| Action::Requeue(cadence.time_left(*at, Timestamp::now()).unwrap_or_default());
    let cluster = json!({"clusterID": ClusterId(status.cluster_id)});
    if saved.lacks_v2_keys {
        let reason = lacks_v2_keys();
        let fields = merged(json!({"succeeded": false, LAST_INCOMPLETE: at}), cluster);
        return Outcome {
            fields,
            reason,
            pruned: None,
            next: left(schedule.cadence.as_ref().unwrap_or(&AFTER_INCOMPLETE)),
        };
    }
    let fields = json!({
        "succeeded": true,
        LAST_INCOMPLETE: null,
        "etcdVersion": status.version,
        "etcdRevision": status.revision,
        "lastSuccessDate": at,
        "location": location.to_string(),
        "bytes": bytes,
        "recentBackup": is_in_cluster_status.then(|| {
            let size = *bytes as f64 / f64::from(1 << 20);
            json!({"creationTime": at, "size": size, "version": status.version, "revision": status.revision})
        }),
    });
    let next = schedule.cadence.as_ref().map_or(Action::AwaitChange, left);
    Outcome { fields: merged(fields, cluster), reason: succeeded(), pruned: None, next }
}

fn succeeded() -> Reason {
    ReasonCode::Succeeded.because("the last backup was read back and matches its checksum")
}

fn lacks_v2_keys() -> Reason {
    ReasonCode::BackupFailed.because(format!(
        "only the v3 keys were saved: {V2_KEYS_ARE_LEFT_OUT}; move them to v3, or set ignoreV2Keys to true"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_is_due_after_its_interval_a_failure_or_an_earlier_operator() {
        let hourly = json!({"spec": {"clusterName": "a", "s3": {"path": "b/c"}, "backupPolicy": {"backupIntervalInSecond": 3600}}});
        let hourly = BackupSpec::read(&Key::new(Kind::EtcdBackup, "default", "b"), &hourly).unwrap().schedule;
        let then = Timestamp::UNIX_EPOCH;
        let after = |schedule: &Schedule, status: &Value, minutes| {
            not_due(schedule, status, then + Duration::from_mins(minutes)).map(|it| (it.reason.code, it.next))
        };
        let in_ten = Action::Requeue(Duration::from_mins(10));

        let good = json!({"succeeded": true, "lastSuccessDate": then, "clusterID": "1"});
        assert_eq!(
            (after(&hourly, &good, 50), after(&hourly, &good, 60)),
            (Some((ReasonCode::Succeeded, in_ten)), None)
        );
        assert_eq!(after(&hourly, &merged(good, json!({"succeeded": false})), 1), None);

        let of_earlier_operator = json!({"succeeded": true, "lastSuccessDate": then});
        assert_eq!(after(&hourly, &of_earlier_operator, 1), None);
        let once = Schedule { cadence: None, ..hourly.clone() };
        assert_eq!(after(&once, &of_earlier_operator, 600), Some((ReasonCode::Succeeded, Action::AwaitChange)));

        let incomplete = json!({"succeeded": false, LAST_INCOMPLETE: then, "clusterID": "1"});
        assert_eq!(after(&hourly, &incomplete, 50), Some((ReasonCode::BackupFailed, in_ten)));
        assert_eq!(after(&Schedule { ignores_v2_keys: true, ..hourly }, &incomplete, 1), None);
    }
}
