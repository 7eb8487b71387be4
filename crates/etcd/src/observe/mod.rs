//! Takes the [`Picture`] of one cluster. Everything but the nodes is read afresh, so no step rests on a stale cache.

mod endpoints;
mod objects;
mod probe;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use stanchion_control::hold::LeaseName;
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

pub use endpoints::{Asked, ask_endpoints};
pub use objects::{node, pod};
pub(crate) use probe::ask;
pub use probe::{Connection, Reach, most_advanced};

use crate::api::names::{self, CLUSTER_LABEL, HELPER_LABEL};
use crate::api::{Key, Location, Schedule, Spec};
use crate::picture::{BOOT, Backup, Node, Picture, Request, Role, State};
use crate::record::{Home, Record};
use crate::snapshot::Store;
use crate::tls::{Credentials, require_secret};
use crate::{Context, Result, fingerprint};

/// What the operator knows beyond the cluster's own objects. The command line does without.
#[derive(Clone, Default)]
pub struct Setting {
    pub nodes: Option<Arc<BTreeMap<String, Node>>>,
    pub reads_budgets: bool,
    /// Those of EtcdBackups.
    pub backups: Vec<Schedule>,
    pub requests: Vec<Request>,
    pub lease: Option<LeaseName>,
    pub can_restore: bool,
}

pub struct Seen {
    pub picture: Picture,
    /// By the key of their probe.
    pub connections: BTreeMap<String, Connection>,
    pub credentials: Credentials,
}

pub async fn observe(
    client: &Client,
    reach: Reach,
    key: &Key,
    object: &DynamicObject,
    spec: Spec,
    setting: Setting,
) -> Result<Seen> {
    let Key { namespace, name, .. } = key;
    let (record, now) = (Record::of(object), Timestamp::now());
    let (own, helping) = (format!("app=etcd,{CLUSTER_LABEL}={name}"), format!("{HELPER_LABEL}={name}"));
    let (pods, secrets) =
        (Api::<core::Pod>::namespaced(client.clone(), namespace), Api::namespaced(client.clone(), namespace));
    let service = async |name: &str| {
        let found = with_timeout(DEADLINE, Api::<Service>::namespaced(client.clone(), namespace).get_opt(name)).await;
        found.context(format_args!("cannot read Service {name}"))
    };
    let budgets = async {
        let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), namespace);
        if setting.reads_budgets {
            list(&budgets, "").await.context("cannot list disruption budgets").map(Some)
        } else {
            Ok(None)
        }
    };
    // A seed changes its labels, and in this order cannot slip between the two lists.
    let all_pods = async { Ok::<_, RequestError>([list(&pods, &helping).await?, list(&pods, &own).await?].concat()) };
    let (claims, clients) =
        (Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace), names::client_service(name));
    let (all_pods, claims, peer_service, client_service, budgets, credentials) = tokio::join!(
        all_pods,
        list(&claims, &own),
        service(name),
        service(&clients),
        budgets,
        Credentials::fetch(&secrets, &spec.tls)
    );
    let (all_pods, claims, credentials) =
        (all_pods.context("cannot list pods")?, claims.context("cannot list claims")?, credentials?);

    // Before 3.2, etcd reads its certificates only when it starts.
    let fixed = credentials.peer.iter().chain(&credentials.server).filter(|_| !spec.version.reloads_certificates());
    let certificates: String = fixed.map(|keys| fingerprint(&keys.tls.certificate)).collect();
    let listed = |list| object.data.pointer(&format!("/status/members/{list}")).and_then(|names| names.as_array());
    let listed = ["ready", "unready"].into_iter().filter_map(listed).flatten().filter_map(|name| name.as_str());
    let mut picture = Picture {
        now,
        nonce: fastrand::u64(..),
        key: key.clone(),
        template: spec.pod_fingerprint() + &certificates,
        storage: spec.storage_fingerprint(),
        domain: Some(spec.pod.cluster_domain.clone())
            .filter(|it| !it.is_empty())
            .or_else(|| credentials.domain(key))
            .unwrap_or_default(),
        once_listed: listed.filter(|member| names::is_member(name, member)).map(str::to_owned).collect(),
        pods: all_pods.iter().filter_map(|pod| objects::pod(pod, &record.uid, now)).collect(),
        claims: BTreeMap::new(),
        probes: BTreeMap::new(),
        peer_service: objects::service(peer_service?.as_ref(), name, false),
        client_service: objects::service(client_service?.as_ref(), name, true),
        budget: budgets?.map(|budgets| objects::budget(&budgets, name, &spec)),
        backups: spec.backup.iter().cloned().chain(setting.backups).collect(),
        newest_backup: None,
        nodes: setting.nodes,
        requests: setting.requests,
        lease: setting.lease,
        can_restore: setting.can_restore,
        spec,
        record,
    };
    for claim in claims.iter().filter(|claim| names::is_member(name, &claim.name_any())) {
        let node = picture
            .record
            .seats
            .get(&claim.name_any())
            .and_then(|seat| picture.nodes.as_ref()?.get(seat.node.as_ref()?));
        let can_move = node.is_some_and(|node| node.is_leaving) && can_move(client, claim).await;
        picture.claims.insert(claim.name_any(), objects::claim(claim, &picture.record.uid, can_move));
    }
    if picture.record.restore.as_ref().is_some_and(|restore| restore.source.is_none()) {
        picture.newest_backup = Some(newest_backup(&secrets, &picture.backups).await);
    }
    let connections = probe_members(client, reach, &mut picture, &credentials).await;
    Ok(Seen { picture, connections, credentials })
}

pub(crate) async fn list<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    labels: &str,
) -> std::result::Result<Vec<K>, RequestError> {
    Ok(with_timeout(DEADLINE, api.list(&ListParams::default().labels(labels))).await?.items)
}

/// If that cannot be told, the member is replaced, which is always safe.
async fn can_move(client: &Client, claim: &PersistentVolumeClaim) -> bool {
    let Some(name) = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()) else { return false };
    with_timeout(DEADLINE, Api::<PersistentVolume>::all(client.clone()).get(name))
        .await
        .is_ok_and(|volume| objects::can_move(&volume))
}

pub async fn open_store(secrets: &Api<Secret>, location: &Location) -> Result<Store> {
    match &location.secret {
        Some(name) => Store::open(location, Some(&require_secret(secrets, name).await?)).await,
        None => Store::open(location, None).await,
    }
}

pub async fn newest_backup(secrets: &Api<Secret>, schedules: &[Schedule]) -> Result<Option<Backup>> {
    let newest = async |schedule: &Schedule| {
        let listing = async { open_store(secrets, &schedule.location).await?.series(true).await };
        let listed = tokio::time::timeout(DEADLINE, listing).await;
        Ok(listed.context(format_args!("cannot list {}*", schedule.location))??.pop())
    };
    let found: Vec<_> = join_all(schedules.iter().map(newest)).await.into_iter().collect::<Result<_>>()?;
    Ok(found.into_iter().flatten().max_by_key(|backup| backup.taken))
}

async fn probe_members(
    client: &Client,
    reach: Reach,
    picture: &mut Picture,
    credentials: &Credentials,
) -> BTreeMap<String, Connection> {
    let tls = credentials.operator.as_ref().map(|keys| &keys.tls);
    let mut connections = BTreeMap::new();
    for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role != Role::Survey && pod.state != State::Ended) {
        if let Some(ip) = &pod.ip {
            let (namespace, host) = (&picture.key.namespace, picture.dns_name(name));
            connections
                .insert(name.clone(), Connection::to_pod(client, reach, namespace, &pod.name, ip, tls, host).await);
        }
    }
    let elsewhere =
        picture.record.seats.iter().filter(|(name, seat)| seat.is_active() && !picture.pods.contains_key(*name));
    let elsewhere = elsewhere.filter_map(|(name, seat)| match &seat.home {
        Home::Elsewhere { client_url } => Some((name.as_str(), client_url.as_deref()?)),
        _ => None,
    });
    let boot = picture.spec.boot_endpoint().filter(|_| picture.record.oldest.is_none()).map(|url| (BOOT, url));
    connections.extend(elsewhere.chain(boot).map(|(name, url)| (name.to_owned(), Connection::to_url(url, tls))));

    let asking = connections.iter().map(async |(name, connection)| {
        let answer = match connection {
            Ok(connection) => ask(connection).await,
            Err(error) => Err(error.clone()),
        };
        (name.clone(), answer)
    });
    picture.probes = join_all(asking).await.into_iter().collect();
    let connections = connections.into_iter().filter_map(|(name, connection)| Some((name, connection.ok()?))).collect();
    probe::follow_up(picture, &connections).await;
    connections
}
