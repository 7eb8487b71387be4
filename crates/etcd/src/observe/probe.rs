//! Asks members how they are.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use stanchion_control::tunnel::{PodPort, Tunnel};
use stanchion_etcd_client::{Client, Tls};

use crate::api::names::{self, CLIENT_PORT};
use crate::picture::{BOOT, Picture, Probe, Role, State};
use crate::record::DataLocation;
use crate::tls::Credentials;
use crate::{Context, Error, Result};

const DIRECT_DEADLINE: Duration = Duration::from_secs(3);
const TUNNEL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialMode {
    /// By the pod's address, so that the operator needs no cluster DNS.
    Direct,
    PortForward,
}

pub struct Connection {
    pub client: Client,
    tunnel: Option<Tunnel>,
}

impl Connection {
    /// `tls` is used if the URL asks for it.
    pub fn to_url(url: &str, tls: Option<&Tls>) -> Result<Self> {
        let client = Client::new(url, tls.filter(|_| url.starts_with("https:")), DIRECT_DEADLINE)?;
        Ok(Self { client, tunnel: None })
    }

    /// Members' certificates have names and no addresses, so `host` is what is verified.
    pub(super) async fn to_pod(
        kube: &kube::Client,
        dial_mode: DialMode,
        namespace: &str,
        pod: &str,
        ip: &str,
        tls: Option<&Tls>,
        host: String,
    ) -> Result<Self> {
        let tls = tls.map(|tls| Tls { server_name: Some(host), ..tls.clone() });
        if dial_mode == DialMode::Direct {
            return Self::to_url(&names::url(tls.is_some(), ip, CLIENT_PORT), tls.as_ref());
        }
        let target = PodPort { namespace: namespace.to_owned(), pod: pod.to_owned(), port: CLIENT_PORT };
        let tunnel = Tunnel::open(kube.clone(), &target).await.context("cannot listen on loopback")?;
        let Self { client, .. } =
            Self::to_url(&names::url(tls.is_some(), "127.0.0.1", tunnel.address().port()), tls.as_ref())?;
        Ok(Self { client: client.with_deadline(TUNNEL_DEADLINE), tunnel: Some(tunnel) })
    }
}

pub async fn probe_member(Connection { client, tunnel }: &Connection) -> Result<Probe> {
    let explain = |error: stanchion_etcd_client::Error| {
        tunnel.as_ref().and_then(Tunnel::failure).map_or_else(|| Error::from(error), Error::new)
    };
    let status = client.status().await.map_err(explain)?;
    let mut probe = Probe::new(status);
    // A learner answers nothing else.
    if probe.status.is_learner {
        return Ok(probe);
    }
    // In this order, the list is at least as new as the read.
    probe.is_healthy = client.check_health().await.map_or_else(|error| error.follows_consensus(), |()| true);
    probe.members = client.members().await.map_err(explain)?;
    // Asking for alarms writes to the log. From 3.4 the status tells whether there are any.
    let may_have_alarms = !probe.status.errors.is_empty() || probe.status.raft_applied_index.is_none();
    if probe.is_healthy && probe.status.is_leader() && may_have_alarms {
        probe.alarms = client.alarms().await.unwrap_or_default();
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
) -> BTreeMap<String, Connection> {
    let tls = credentials.operator.as_ref().map(|keys| &keys.tls);
    let mut connections = BTreeMap::new();
    for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role != Role::Survey && pod.state != State::Ended) {
        if let Some(ip) = &pod.ip {
            let (namespace, host) = (&picture.key.namespace, picture.dns_name(name));
            connections
                .insert(name.clone(), Connection::to_pod(client, dial_mode, namespace, &pod.name, ip, tls, host).await);
        }
    }
    let elsewhere = picture
        .record
        .members
        .iter()
        .filter(|(name, recorded)| recorded.is_active() && !picture.pods.contains_key(*name));
    let elsewhere = elsewhere.filter_map(|(name, recorded)| match &recorded.data_location {
        DataLocation::Elsewhere { client_url } => Some((name.as_str(), client_url.as_deref()?)),
        _ => None,
    });
    let boot = picture.spec.boot_endpoint().filter(|_| picture.record.oldest.is_none()).map(|url| (BOOT, url));
    connections.extend(elsewhere.chain(boot).map(|(name, url)| (name.to_owned(), Connection::to_url(url, tls))));

    let asking = connections.iter().map(async |(name, connection)| {
        let probe = match connection {
            Ok(connection) => probe_member(connection).await,
            Err(error) => Err(error.clone()),
        };
        (name.clone(), probe)
    });
    picture.probes = join_all(asking).await.into_iter().collect();
    connections.into_iter().filter_map(|(name, connection)| Some((name, connection.ok()?))).collect()
}
