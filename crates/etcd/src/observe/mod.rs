//! Takes the [`Picture`] of one cluster. Everything but the nodes is read afresh, so no step rests on a stale cache.

mod addresses;
mod backups;
mod claims;
mod connection;
mod endpoints;
mod follow_up;
mod network_policy;
mod objects;
mod probe;
mod stores;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use stanchion_control::hold::LeaseName;
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};

pub use addresses::*;
pub use backups::*;
pub use connection::*;
pub use endpoints::*;
pub(crate) use objects::{Outcome, fatal_line, outcome_of};
pub use objects::{node, pod};
pub use probe::*;
pub use stores::*;

use crate::api::names::{self, CLUSTER_LABEL, HELPER_LABEL};
use crate::api::{Grants, Key, Spec, Storage};
use crate::picture::{Claim, Fit, NetworkPolicy, Node, OperatorPeer, Picture, Request};
use crate::record::Record;
use crate::saved_tls::certificates_fingerprint;
use crate::tls::Credentials;
use crate::{Context, Result, fingerprint};

/// What the operator knows beyond the cluster's own objects. The command line does without.
#[derive(Clone, Default)]
pub struct ObserveContext {
    pub nodes: Option<Arc<BTreeMap<String, Node>>>,
    pub reads_budgets: bool,
    pub reads_network_policies: bool,
    /// Set if the operator runs in a pod with a network of its own.
    pub operator_pod: Option<OperatorPeer>,
    pub allows_self_hosted: bool,
    /// Those of EtcdBackups.
    pub backups: Backups,
    pub requests: Vec<Request>,
    pub lease: Option<LeaseName>,
    pub can_restore: bool,
    pub grants: Grants,
}

pub struct Observation {
    pub picture: Picture,
    /// By the key of their probe.
    pub connections: BTreeMap<String, Connection>,
    pub credentials: Credentials,
}

impl AsRef<Picture> for Observation {
    fn as_ref(&self) -> &Picture {
        &self.picture
    }
}

pub async fn observe(
    client: &Client,
    dial_mode: DialMode,
    key: &Key,
    object: &DynamicObject,
    spec: Spec,
    context: ObserveContext,
) -> Result<Observation> {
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
        if context.reads_budgets {
            list(&budgets, "").await.context("cannot list disruption budgets").map(Some)
        } else {
            Ok(None)
        }
    };
    let policies = async {
        let may_have_one =
            spec.self_hosted.is_none() && (spec.has_plain_text() || spec.network_policy.enabled.is_some());
        if context.reads_network_policies && may_have_one {
            list(&Api::namespaced(client.clone(), namespace), "").await.context("cannot list NetworkPolicies").map(Some)
        } else {
            Ok(None)
        }
    };
    // A seed changes its labels, and in this order cannot slip between the two lists.
    let all_pods = async { Ok::<_, RequestError>([list(&pods, &helping).await?, list(&pods, &own).await?].concat()) };
    let (claims, clients) =
        (Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace), names::client_service(name));
    let (all_pods, claims, peer_service, client_service, budgets, policies, credentials) = tokio::join!(
        all_pods,
        list(&claims, &own),
        service(name),
        service(&clients),
        budgets,
        policies,
        Credentials::fetch(&secrets, &spec)
    );
    let (all_pods, claims, credentials) =
        (all_pods.context("cannot list pods")?, claims.context("cannot list claims")?, credentials?);

    let client_service = client_service?;
    let keys = [&credentials.peer, &credentials.server, &credentials.operator];
    let certificates: Vec<_> = keys.into_iter().flatten().map(|keys| keys.tls.certificate.as_str()).collect();
    let listed = |list| object.data.pointer(&format!("/status/members/{list}")).and_then(|names| names.as_array());
    let listed = ["ready", "unready"].into_iter().filter_map(listed).flatten().filter_map(|name| name.as_str());
    let mut picture = Picture {
        now,
        nonce: fastrand::u64(..),
        key: key.clone(),
        template: spec.pod_fingerprint(),
        storage: spec.storage_fingerprint(),
        new_member_storage: Storage::Claim,
        has_default_storage_class: true,
        domain: Some(spec.pod.cluster_domain.clone())
            .filter(|it| !it.is_empty())
            .or_else(|| credentials.domain(key))
            .unwrap_or_default(),
        members_in_status: listed.filter(|member| names::is_member(name, member)).map(str::to_owned).collect(),
        pods: all_pods.iter().filter_map(|pod| objects::pod(pod, &record.uid, now)).collect(),
        claims: BTreeMap::new(),
        probes: BTreeMap::new(),
        peer_service: objects::service(peer_service?.as_ref(), name, false),
        client_service: objects::service(client_service.as_ref(), name, true),
        client_service_publishes_unready: client_service.and_then(|it| it.spec?.publish_not_ready_addresses)
            == Some(true),
        network_policy: NetworkPolicy::Unread,
        operator: context.operator_pod,
        allows_self_hosted: context.allows_self_hosted,
        certificates: (!certificates.is_empty()).then(|| certificates_fingerprint(certificates)),
        tls_copies: all_pods.iter().filter_map(objects::tls_copy).collect(),
        budget: budgets?.map(|budgets| objects::budget(&budgets, name, &spec)),
        backups: spec.backup.iter().cloned().chain(context.backups.schedules).collect(),
        saved_revision: record.cluster_id.and_then(|id| context.backups.saved_revisions.get(&id).copied()),
        newest_backup: None,
        nodes: context.nodes,
        requests: context.requests,
        lease: context.lease,
        can_restore: context.can_restore,
        spec,
        record,
    };
    let is_changed =
        |name: &str| picture.record.members.get(name).is_some_and(|it| it.is_active() && it.storage != picture.storage);
    let wanted = picture.spec.pod.persistent_volume_claim_spec.as_ref().filter(|_| picture.spec.self_hosted.is_none());
    let classes = match wanted.filter(|_| claims.iter().any(|claim| is_changed(&claim.name_any()))) {
        Some(_) => storage_classes(client).await?,
        None => Vec::new(),
    };
    for claim in claims.iter().filter(|claim| names::is_member(name, &claim.name_any())) {
        let node = picture
            .record
            .members
            .get(&claim.name_any())
            .and_then(|recorded| picture.nodes.as_ref()?.get(recorded.node.as_ref()?));
        let can_move = node.is_some_and(|node| node.is_leaving) && can_move(client, claim).await;
        let fit =
            wanted.filter(|_| is_changed(&claim.name_any())).map_or(Fit::Other, |it| claims::fit(claim, it, &classes));
        picture.claims.insert(claim.name_any(), Claim { fit, ..objects::claim(claim, &picture.record.uid, can_move) });
    }
    let in_status = object.data.pointer("/status/currentVersion").and_then(|it| it.as_str()?.parse().ok());
    picture.resolve_defaults(in_status);
    // Before 3.2, etcd reads its certificates only when it starts.
    if !picture.spec.version.reloads_certificates() {
        let mounted = credentials.peer.iter().chain(&credentials.server);
        picture.template.extend(mounted.map(|keys| fingerprint(&keys.tls.certificate)));
    }
    if picture.spec.stated_storage().is_none() && picture.record.members.is_empty() {
        picture.has_default_storage_class = may_have_default_storage_class(client).await;
    }
    if let Some(policies) = policies? {
        picture.operator = picture.operator.take().or_else(|| network_policy::own_address(&picture));
        picture.network_policy = network_policy::state(&policies, &picture);
    }
    if picture.record.restore.as_ref().is_some_and(|restore| restore.source.is_none()) {
        picture.newest_backup = Some(newest_backup(client, &context.grants, &picture).await);
    }
    check_restore_sources(&context.grants, &mut picture)?;
    let connections = probe_members(client, dial_mode, &mut picture, &credentials, &context.grants).await;
    follow_up::follow_up(&mut picture, &connections).await;
    Ok(Observation { picture, connections, credentials })
}

pub(crate) async fn list<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    labels: &str,
) -> std::result::Result<Vec<K>, RequestError> {
    Ok(with_timeout(DEADLINE, api.list(&ListParams::default().labels(labels))).await?.items)
}

/// True if the classes cannot be listed. The first claim then shows whether there is one.
async fn may_have_default_storage_class(client: &Client) -> bool {
    list(&Api::all(client.clone()), "").await.map_or(true, |classes| classes.iter().any(claims::is_default))
}

/// Empty if the role may not list them. Any other failure must not pass for a class that cannot grow.
async fn storage_classes(client: &Client) -> Result<Vec<StorageClass>> {
    match list(&Api::all(client.clone()), "").await {
        Err(error) if error.code() == Some(403) => Ok(Vec::new()),
        listed => listed.context("cannot list storage classes"),
    }
}

/// False if that cannot be told. The member is then replaced or released, which is always safe.
async fn can_move(client: &Client, claim: &PersistentVolumeClaim) -> bool {
    let Some(name) = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()) else { return false };
    with_timeout(DEADLINE, Api::<PersistentVolume>::all(client.clone()).get(name))
        .await
        .is_ok_and(|volume| objects::can_move(&volume))
}
