//! The turn of an EtcdBackup, or of a cluster's own `spec.backup`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use stanchion_control::queue::Action;
use stanchion_control::write::{DEADLINE, with_timeout};

use super::Reconcile;
use super::status::{self, LAST_BACKUP};
use crate::act::backup::{Taken, take};
use crate::api::{BackupSpec, Key, Kind, Schedule, Spec, Subject, names};
use crate::observe::{Connection, DialMode, ObserveContext, list, most_advanced, observe, open_store, probe_member};
use crate::reason::{Reason, ReasonCode};
use crate::record::Record;
use crate::tls::{Keys, Use};
use crate::{Context, Result};

/// Where a cluster's status tells of its `spec.backup`.
pub const SECTION: &str = "backupServiceStatus";
/// The old operator put this on periodic backups, and only it would take it off.
const OLD_FINALIZER: &str = "backup-operator-periodic";
const AFTER_FAILURE: Action = Action::backoff(Duration::from_secs(2), Duration::from_mins(5));

async fn backups_of(client: &Client, cluster: &Key) -> Result<Vec<(BackupSpec, DynamicObject)>> {
    let objects = match list(&Kind::EtcdBackup.api(client, Some(&cluster.namespace)), "").await {
        Err(error) if error.code() == Some(404) => Vec::new(),
        listed => listed.context("cannot list EtcdBackups")?,
    };
    let read = |object: DynamicObject| {
        Some((BackupSpec::read(&Key::of(Kind::EtcdBackup, &object), &object.data).ok()?, object))
    };
    let mut backups: Vec<_> = objects.into_iter().filter_map(read).collect();
    let addresses = |spec: &BackupSpec| match &spec.subject {
        Subject::Endpoints { urls, .. } => urls.iter().filter_map(|url| names::host_of(url)?.parse().ok()).collect(),
        Subject::Cluster(_) => Vec::<IpAddr>::new(),
    };
    let mut address = None;
    if backups.iter().any(|(spec, _)| !addresses(spec).is_empty()) {
        let (services, name) =
            (Api::namespaced(client.clone(), &cluster.namespace), names::client_service(&cluster.name));
        let service: Option<Service> =
            with_timeout(DEADLINE, services.get_opt(&name)).await.context("cannot read the client Service")?;
        address = service.and_then(|service| service.spec?.cluster_ip?.parse().ok());
    }
    backups.retain(|(spec, _)| {
        spec.clusters(&cluster.namespace).contains(&cluster.name)
            || address.is_some_and(|it| addresses(spec).contains(&it))
    });
    Ok(backups)
}

/// The periodic EtcdBackups of a cluster.
pub async fn schedules_of(client: &Client, cluster: &Key) -> Result<Vec<Schedule>> {
    let schedules = backups_of(client, cluster).await?.into_iter().map(|(spec, _)| spec.schedule);
    Ok(schedules.filter(|schedule| schedule.interval.is_some()).collect())
}

/// The status of the backup that succeeded last, whether an EtcdBackup's or the cluster's own.
pub async fn last_backup(client: &Client, cluster: &Key, object: &DynamicObject) -> Result<Option<Value>> {
    let backups = backups_of(client, cluster).await?;
    let statuses = backups.iter().filter_map(|(_, backup)| backup.data.get("status"));
    let statuses = statuses.chain(object.data.get("status").and_then(|status| status.get(SECTION)));
    Ok(statuses.filter(|status| last_success(status).is_some()).max_by_key(|status| last_success(status)).cloned())
}

fn last_success(status: &Value) -> Option<Timestamp> {
    status.get("lastSuccessDate")?.as_str()?.parse().ok()
}

impl Reconcile<'_> {
    pub(super) async fn back_up(&mut self) -> Action {
        let section = (self.key.kind != Kind::EtcdBackup).then_some(SECTION);
        let spec = if section.is_some() {
            let spec = Spec::read(&self.key, &self.object.data, &self.operator.settings.defaults);
            let Some(schedule) = spec.ok().and_then(|spec| spec.backup) else { return Action::AwaitChange };
            if Record::of(&self.object).oldest.is_none() {
                return Action::Requeue(Duration::from_secs(5));
            }
            BackupSpec { subject: Subject::Cluster(self.key.name.clone()), schedule, unsupported: Vec::new() }
        } else {
            match (self.drop_old_finalizer().await, BackupSpec::read(&self.key, &self.object.data)) {
                (Err(_), _) => return Action::RETRY,
                _ if self.object.metadata.deletion_timestamp.is_some() => return Action::AwaitChange,
                (Ok(()), Ok(spec)) => spec,
                (Ok(()), Err(error)) => {
                    let reason = ReasonCode::InvalidSpec.because(error);
                    let reported =
                        self.report(None, json!({"Reason": reason.message}), vec![status::ready(&reason)]).await;
                    return if reported.is_ok() { Action::AwaitChange } else { Action::RETRY };
                }
            }
        };

        let before = section.map_or(self.status(), |section| self.status().get(section).cloned().unwrap_or_default());
        let has_succeeded = before.get("succeeded") == Some(&json!(true));
        let pause = |since: Option<Timestamp>| match (spec.schedule.interval, since) {
            (None, _) => Action::AwaitChange,
            (Some(interval), since) => {
                let age = since.map_or(Ok(interval), |since| Timestamp::now().duration_since(since).try_into());
                Action::Requeue(interval.saturating_sub(age.unwrap_or_default()))
            }
        };
        let mut updates = vec![status::supported(&spec.unsupported)];
        let (fields, reason, next) = if has_succeeded && pause(last_success(&before)) != Action::Requeue(Duration::ZERO)
        {
            let pruned = status::conditions(&before).into_iter().find(|it| it.kind == "Pruned");
            updates.extend(pruned.map(|it| {
                (
                    "Pruned",
                    it.is_true(),
                    if it.is_true() { ReasonCode::Succeeded } else { ReasonCode::PruningFailed }.because(it.message),
                )
            }));
            (json!({"Reason": null}), succeeded(), pause(last_success(&before)))
        } else {
            match self.back_up_now(&spec).await {
                Ok(None) => return Action::AwaitChange,
                Ok(Some((Taken { location, status, at, bytes }, pruned))) => {
                    updates.extend(pruned.map(|reason| ("Pruned", reason.is_good(), reason)));
                    let fields = json!({
                        "succeeded": true,
                        "Reason": null,
                        "etcdVersion": status.version,
                        "etcdRevision": status.revision,
                        "lastSuccessDate": at,
                        "location": location.to_string(),
                        "bytes": bytes,
                        "recentBackup": section.map(|_| {
                            let size = bytes as f64 / f64::from(1 << 20);
                            json!({"creationTime": at, "size": size, "version": status.version, "revision": status.revision})
                        }),
                    });
                    (fields, succeeded(), pause(Some(at)))
                }
                Err(error) => (
                    json!({"succeeded": false, "Reason": error.to_string()}),
                    ReasonCode::BackupFailed.because(error),
                    AFTER_FAILURE,
                ),
            }
        };
        if let Some(at) = last_success(&fields).or(last_success(&before)) {
            self.operator.set_gauge(LAST_BACKUP, &self.key, None, at.as_second().try_into().unwrap_or(0));
        }
        updates.insert(0, status::ready(&reason));
        // Where the status is written with the object, a long backup has outlasted the version that was read.
        if let Ok(fresh) = with_timeout(DEADLINE, self.key.api(&self.operator.client).get(&self.key.name)).await
            && fresh.uid() == self.object.uid()
            && !self.operator.permissions.status
        {
            self.object = fresh;
        }
        if self.report(section, fields, updates).await.is_ok() { next } else { AFTER_FAILURE }
    }

    /// With how pruning went, which is no part of whether the backup counts. `None` in a dry run.
    async fn back_up_now(&self, spec: &BackupSpec) -> Result<Option<(Taken, Option<Reason>)>> {
        let schedule = &spec.schedule;
        let member = self.connect(spec).await?;
        if !self
            .executor()
            .may_begin("save", format!("a snapshot to {}", schedule.location))
            .await
            .context("cannot begin")?
        {
            return Ok(None);
        }
        let store =
            open_store(&self.operator.client, &self.key.namespace, &self.operator.settings.grants, &schedule.location)
                .await?;
        let taken = take(&member.client, &store, schedule).await?;
        tracing::info!("{}: saved revision {} to {}", self.key, taken.status.revision, taken.location);
        let pruned = match schedule.keep.filter(|_| schedule.is_series) {
            Some(keep) => Some(match store.prune(keep, &taken.location).await {
                Ok(left) => ReasonCode::Succeeded.because(format!("{left} of at most {keep} backups are kept")),
                Err(error) => ReasonCode::PruningFailed.because(error),
            }),
            None => None,
        };
        Ok(Some((taken, pruned)))
    }

    /// Only a member in a quorum will do: backups of a stale one would push the good ones out.
    async fn connect(&self, spec: &BackupSpec) -> Result<Connection> {
        let (mut connections, probes) =
            match (self.find_cluster(&spec.clusters(&self.key.namespace)).await?, &spec.subject) {
                // By its pods, since its Services' names mean nothing outside the cluster.
                (Some((key, object)), _) => {
                    let spec = Spec::read(&key, &object.data, &self.operator.settings.defaults).context(&key)?;
                    let mut seen = observe(
                        &self.operator.client,
                        DialMode::Direct,
                        &key,
                        &object,
                        spec,
                        ObserveContext::default(),
                    )
                    .await?;
                    let id = seen.picture.record.cluster_id;
                    seen.picture
                        .probes
                        .retain(|_, probe| probe.as_ref().map_or(true, |probe| Some(probe.cluster_id()) == id));
                    (seen.connections, seen.picture.probes)
                }
                (None, Subject::Cluster(name)) => crate::error::fail!("there is no cluster {name} in this namespace"),
                (None, Subject::Endpoints { urls, tls_secret }) => {
                    let tls = match tls_secret {
                        Some(name) => Some(Keys::fetch(&self.executor().api(), name, Use::Client).await?.tls),
                        None => None,
                    };
                    let connections = urls.iter().map(|url| Ok((url.clone(), Connection::to_url(url, tls.as_ref())?)));
                    let connections: BTreeMap<_, _> = connections.collect::<Result<_>>()?;
                    let probes = join_all(connections.values().map(probe_member)).await;
                    let probes = connections.keys().cloned().zip(probes).collect();
                    (connections, probes)
                }
            };
        let best = most_advanced(&probes).filter(|(_, probe)| probe.is_healthy);
        let why = probes.iter().find_map(|(name, probe)| Some(format!(": {name}: {}", probe.as_ref().err()?)));
        best.and_then(|(name, _)| connections.remove(name))
            .context(format_args!("no member is in a quorum{}", why.unwrap_or_default()))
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

fn succeeded() -> Reason {
    ReasonCode::Succeeded.because("the last backup was read back and matches its checksum")
}
