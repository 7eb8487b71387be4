//! Finds a cluster's EtcdBackups, and the member to take a backup from.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde_json::Value;
use stanchion_control::write::{DEADLINE, with_timeout};

use super::{Connection, DialMode, Dialer, ObserveContext, ProbedEndpoints, list, most_advanced, observe};
use crate::api::{BackupSpec, Key, Kind, Schedule, Spec, Subject, names};
use crate::error::fail;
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

/// The periodic EtcdBackups of a cluster.
pub async fn schedules_of(client: &Client, cluster: &Key) -> Result<Vec<Schedule>> {
    let schedules = backups_of(client, cluster).await?.into_iter().map(|(spec, _)| spec.schedule);
    Ok(schedules.filter(|schedule| schedule.interval.is_some()).collect())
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
    pub(crate) async fn member_of_cluster(&self, key: &Key, object: &DynamicObject, spec: Spec) -> Result<Connection> {
        let context = ObserveContext { grants: self.grants.clone(), ..ObserveContext::default() };
        let observation = observe(self.client, DialMode::Direct, key, object, spec, context).await?;
        let (id, mut probes) = (observation.picture.record.cluster_id, observation.picture.probes);
        probes.retain(|_, probe| probe.as_ref().map_or(true, |probe| Some(probe.cluster_id()) == id));
        let member = member_in_quorum(ProbedEndpoints { connections: observation.connections, probes })?;
        self.check_member(&member).await?;
        Ok(member)
    }

    pub(crate) async fn member_at_endpoints(
        &self,
        urls: &[String],
        tls_secret: Option<&str>,
        login_secret: Option<&str>,
    ) -> Result<Connection> {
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
        member_in_quorum(probed)
    }
}

/// Only a member in a quorum will do: backups of a stale one would push the good ones out.
fn member_in_quorum(ProbedEndpoints { mut connections, probes }: ProbedEndpoints) -> Result<Connection> {
    const REMEDY: &str = "name a Secret with the username and password of a root user in spec.authentication.secret";
    let mut failures = probes.iter().filter_map(|(name, probe)| Some((name, probe.as_ref().err()?)));
    match most_advanced(&probes).filter(|(_, probe)| probe.is_healthy) {
        Some((name, probe)) => match &probe.access_denied {
            Some(denial) => fail!("{denial}: {REMEDY}"),
            None => connections.remove(name).context(format_args!("{name} is out of reach")),
        },
        None => match (failures.clone().find(|(_, error)| error.is_access_denied()), failures.next()) {
            (Some((name, denial)), _) => Err(denial.clone())
                .context(format_args!("{name} refuses the operator's certificate or spec.authentication")),
            (None, Some((name, error))) => Err(error.clone()).context(format_args!("no member is in a quorum: {name}")),
            (None, None) => fail!("no member is in a quorum"),
        },
    }
}
