//! Asks members how they are.

use std::collections::BTreeMap;

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use stanchion_etcd_client::{Error as EtcdError, Tls};

use super::{Connection, DialMode, Dialer, list};
use crate::Result;
use crate::api::names::{self, CLIENT_PORT, CLUSTER_LABEL};
use crate::api::{Grants, Key};
use crate::picture::{BOOT, Picture, Probe, Role, State, V2Keys};
use crate::record::DataLocation;
use crate::snapshot::has_v2_keys;
use crate::tls::{ClientCredentials, Credentials};

pub async fn probe_member(connection: &Connection) -> Result<Probe> {
    let (client, explain) = (&connection.client, |error| connection.explain(error));
    let mut probe = Probe::new(client.status().await.map_err(explain)?);
    // A learner answers nothing else.
    if probe.status.is_learner {
        return Ok(probe);
    }
    // In this order, the list is at least as new as the read.
    let health = client.check_health().await;
    probe.is_healthy = health.as_ref().err().is_none_or(EtcdError::follows_consensus);
    probe.members = client.members().await.map_err(explain)?;
    let denial = |result: std::result::Result<(), EtcdError>| result.err().filter(EtcdError::is_access_denied);
    if !probe.is_healthy {
        probe.withholds_snapshot = denial(client.with_login(None).check_root_role().await).is_some();
        return Ok(probe);
    }
    let rights = if health.is_ok() && connection.has_identity { client.check_root_role().await } else { health };
    probe.access_denied = denial(rights).map(|denial| denial.to_string());

    // Asking for alarms writes to the log. From 3.4 the status tells whether there are any.
    let may_have_alarms = !probe.status.errors.is_empty() || probe.status.raft_applied_index.is_none();
    if probe.status.is_leader() && may_have_alarms {
        match client.alarms().await {
            Ok(alarms) => probe.alarms = alarms,
            Err(_) => probe.has_unread_alarms = true,
        }
    }
    Ok(probe)
}

/// The member to take a snapshot from: one in a quorum if there is one, and a follower among equals.
pub fn most_advanced<'a>(
    probes: impl IntoIterator<Item = (&'a String, &'a Result<Probe>)>,
) -> Option<(&'a String, &'a Probe)> {
    let voters = probes
        .into_iter()
        .filter_map(|(name, probe)| Some((name, probe.as_ref().ok().filter(|it| !it.status.is_learner)?)));
    voters.max_by_key(|(_, probe)| (probe.is_healthy, probe.status.revision, !probe.status.is_leader()))
}

/// Fills in the picture's probes, and returns the connections under the same keys.
pub(super) async fn probe_members(
    client: &kube::Client,
    dial_mode: DialMode,
    picture: &mut Picture,
    credentials: &Credentials,
    grants: &Grants,
) -> BTreeMap<String, Connection> {
    let (namespace, credentials) = (&picture.key.namespace, credentials.of_operator());
    let mut connections = BTreeMap::new();
    for (name, pod) in &picture.pods {
        if pod.role != Role::Survey && pod.state != State::Ended && pod.ip.is_some() {
            // Members' certificates have names and no addresses.
            let credentials = credentials.expecting(&picture.dns_name(name));
            connections.insert(name.clone(), Connection::to_pod(client, dial_mode, namespace, pod, &credentials).await);
        }
    }
    for (name, url) in members_without_pods(picture) {
        let connection = match dial_mode {
            DialMode::Direct => Dialer { client, namespace, grants }.connect_to_member(url, &credentials).await,
            // A command runs with its user's rights, and not the operator's.
            DialMode::PortForward => Connection::to_url(url, &credentials),
        };
        connections.insert(name.to_owned(), connection);
    }

    let leaves_3_3 = picture.record.oldest.as_ref().is_some_and(|it| it.minor == 3 && picture.spec.version.minor == 4);
    let asks_for_v2_keys = !picture.requests.is_empty() || leaves_3_3;
    let probing = connections.iter().map(async |(name, connection)| {
        let probing = async {
            let connection = connection.as_ref().map_err(Clone::clone)?;
            let mut probe = probe_member(connection).await?;
            if asks_for_v2_keys && !probe.status.is_learner {
                probe.v2_keys = match has_v2_keys(&connection.client, &probe.status).await {
                    Ok(true) => V2Keys::Present,
                    Ok(false) => V2Keys::Absent,
                    Err(_) => V2Keys::Unknown,
                };
            }
            Ok(probe)
        };
        (name.clone(), probing.await)
    });
    picture.probes = join_all(probing).await.into_iter().collect();
    connections.into_iter().filter_map(|(name, connection)| Some((name, connection.ok()?))).collect()
}

/// The keys of their probes, and their client URLs.
fn members_without_pods(picture: &Picture) -> Vec<(&str, &str)> {
    let members = picture.record.members.iter();
    let members = members.filter(|(name, member)| member.is_active() && !picture.pods.contains_key(*name));
    let elsewhere = members.filter_map(|(name, member)| match &member.data_location {
        DataLocation::Elsewhere { client_url } => Some((name.as_str(), client_url.as_deref()?)),
        _ => None,
    });
    let boot = picture.spec.boot_endpoint().filter(|_| picture.record.oldest.is_none()).map(|url| (BOOT, url));
    elsewhere.chain(boot).collect()
}

/// Whether a cluster has authentication on. `None` if no member tells.
pub async fn has_authentication(client: &kube::Client, key: &Key, tls: &Tls) -> Option<bool> {
    let pods = Api::<core::Pod>::namespaced(client.clone(), &key.namespace);
    let pods = list(&pods, &format!("app=etcd,{CLUSTER_LABEL}={}", key.name)).await.ok()?;
    let credentials = ClientCredentials { tls: Some(tls.clone()), login: None };
    let credentials = credentials.expecting(&format!("{}.{}.svc", names::client_service(&key.name), key.namespace));
    let asking = pods.iter().map(async |pod| {
        let url = names::url(true, pod.status.as_ref()?.pod_ip.as_ref()?, CLIENT_PORT);
        Connection::to_url(&url, &credentials).ok()?.client.has_authentication().await.ok()
    });
    join_all(asking).await.into_iter().flatten().max()
}
