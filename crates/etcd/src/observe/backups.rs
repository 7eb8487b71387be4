//! Finds a cluster's EtcdBackups, and the members to take a backup from.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use stanchion_control::write::{DEADLINE, with_timeout};

use super::{Connection, DialMode, Dialer, ObserveContext, ProbedEndpoints, list, most_advanced, observe};
use crate::api::{BackupSpec, Key, Kind, Location, Schedule, Spec, Subject, names};
use crate::error::fail;
use crate::history::HistoryId;
use crate::record::ClusterId;
use crate::tls::{ClientCredentials, Keys, Use, fetch_login};
use crate::{Context, Result};

/// Where a cluster's status reports on its `spec.backup`.
pub const BACKUP_SECTION: &str = "backupServiceStatus";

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

/// What a cluster's periodic and continuous EtcdBackups mean for it.
#[derive(Clone, Default)]
pub struct Backups {
    pub schedules: Vec<Schedule>,
    /// The last revision that all of the continuous ones have.
    pub saved_revisions: BTreeMap<ClusterId, i64>,
    /// The folder of each continuous one, and the history that it last reported.
    pub histories: Vec<(Location, Option<HistoryId>)>,
}

pub async fn regular_backups_of(client: &Client, cluster: &Key) -> Result<Backups> {
    let mut backups = Backups::default();
    for (BackupSpec { schedule, .. }, object) in backups_of(client, cluster).await? {
        let field = |name| object.data.get("status")?.get(name);
        let id = field("clusterID").and_then(|id| ClusterId::deserialize(id).ok());
        if let Some((id, revision)) =
            id.zip(field("etcdRevision").and_then(Value::as_i64)).filter(|_| schedule.is_continuous)
        {
            backups.saved_revisions.entry(id).and_modify(|least| *least = revision.min(*least)).or_insert(revision);
        }
        let history = field("location").and_then(|location| HistoryId::parse(location.as_str()?.rsplit('/').next()?));
        backups.histories.extend(schedule.is_continuous.then(|| (schedule.location.clone(), history)));
        backups.schedules.extend((schedule.is_continuous || schedule.cadence.is_some()).then_some(schedule));
    }
    Ok(backups)
}

/// The status of the backup that succeeded last, whether an EtcdBackup's or the cluster's own.
pub async fn last_backup(client: &Client, cluster: &Key, object: &DynamicObject) -> Result<Option<Value>> {
    let backups = backups_of(client, cluster).await?;
    let statuses = backups.iter().filter_map(|(_, backup)| backup.data.get("status"));
    let statuses = statuses.chain(object.data.get("status").and_then(|status| status.get(BACKUP_SECTION)));
    Ok(statuses.filter(|status| last_success(status).is_some()).max_by_key(|status| last_success(status)).cloned())
}

pub(crate) fn last_success(status: &Value) -> Option<Timestamp> {
    status.get("lastSuccessDate")?.as_str()?.parse().ok()
}

impl Dialer<'_> {
    /// By the cluster's pods, since its Services' names mean nothing outside Kubernetes.
    pub(crate) async fn members_of_cluster(
        &self,
        key: &Key,
        object: &DynamicObject,
        spec: Spec,
    ) -> Result<Vec<Connection>> {
        let context = ObserveContext { grants: self.grants.clone(), ..ObserveContext::default() };
        let observation = observe(self.client, DialMode::Direct, key, object, spec, context).await?;
        let (id, mut probes) = (observation.picture.record.cluster_id, observation.picture.probes);
        probes.retain(|_, probe| probe.as_ref().map_or(true, |probe| Some(probe.cluster_id()) == id));
        let members = members_in_quorum(ProbedEndpoints { connections: observation.connections, probes })?;
        for member in &members {
            self.check_member(member).await?;
        }
        Ok(members)
    }

    pub(crate) async fn members_at_endpoints(
        &self,
        urls: &[String],
        tls_secret: Option<&str>,
        login_secret: Option<&str>,
    ) -> Result<Vec<Connection>> {
        let secrets = Api::namespaced(self.client.clone(), self.namespace);
        let tls = match tls_secret {
            Some(name) => Some(Keys::fetch(&secrets, name, Use::Client).await?.tls),
            None => None,
        };
        let credentials = ClientCredentials { tls, login: fetch_login(&secrets, login_secret).await? };
        // A member that is down leads to no running pod, and must not stop the backup of the others.
        let (mut connections, mut failure) = (BTreeMap::new(), None);
        for result in join_all(urls.iter().map(|url| self.connect(url, &credentials))).await {
            match result {
                Ok(found) => connections.extend(found.into_iter().map(|it| (it.url.clone(), it))),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if let Some(error) = failure.filter(|_| connections.is_empty()) {
            return Err(error);
        }
        let probed = ProbedEndpoints::probe(connections).await;
        probed.ensure_one_cluster()?;
        members_in_quorum(probed)
    }
}

/// Only a member in a quorum will do: backups of a stale one would push the good ones out. The best comes first.
pub fn members_in_quorum(ProbedEndpoints { mut connections, probes }: ProbedEndpoints) -> Result<Vec<Connection>> {
    const REMEDY: &str = "name a Secret with the username and password of a root user in spec.authentication.secret";
    let mut failures = probes.iter().filter_map(|(name, probe)| Some((name, probe.as_ref().err()?)));
    match most_advanced(&probes).filter(|(_, probe)| probe.is_healthy) {
        Some((name, probe)) => match &probe.access_denied {
            Some(denial) => fail!("{denial}: {REMEDY}"),
            None => {
                let best = connections.remove(name).context(format_args!("{name} is out of reach"))?;
                connections
                    .retain(|name, _| probes.get(name).is_some_and(|it| it.as_ref().is_ok_and(|it| it.is_healthy)));
                Ok([best].into_iter().chain(connections.into_values()).collect())
            }
        },
        None => match (failures.clone().find(|(_, error)| error.is_access_denied()), failures.next()) {
            (Some((name, denial)), _) => Err(denial.clone())
                .context(format_args!("{name} refuses the operator's certificate or spec.authentication")),
            (None, Some((name, error))) => Err(error.clone()).context(format_args!("no member is in a quorum: {name}")),
            (None, None) => fail!("no member is in a quorum"),
        },
    }
}
