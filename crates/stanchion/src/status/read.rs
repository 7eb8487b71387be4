//! Reads the cluster with the jobs' own readers, concurrently. It writes nothing, and reads no Secret.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};
use stanchion_control::hold::holds;
use stanchion_control::lease::{KubernetesLease, Owner, Record, Store, record_of};
use stanchion_control::nodes::{Nodes, Snapshot};
use stanchion_control::write::{DEADLINE, RequestError, Writer, with_timeout};
use stanchion_etcd::api::Kind;
use stanchion_etcd::run::EndpointsLock;
use stanchion_federation::{ApiClient, admin};
use stanchion_roll::maintenance::report::Report;
use tokio::time::{sleep, timeout};

use super::picture::{Federation, Job, Lock, Picture, ReadError, Reading, name_of};
use crate::etcd;

const RENEWAL_POLL: Duration = Duration::from_millis(500);
const LONGEST_RENEWAL_WAIT: Duration = Duration::from_secs(10);

pub async fn read(client: &Client, kubefed_namespace: &str) -> Picture {
    let list_etcd = Kind::ALL
        .map(async |kind| (kind, etcd::list(client, kind, None).await.map_err(cannot(format!("list {kind} objects")))));
    let cache = Nodes::new(client.clone());
    let (leases, nodes, etcd, first) =
        tokio::join!(leases(client), cache.list(), join_all(list_etcd), federation(client, kubefed_namespace));
    let (leases, nodes) = (leases.map_err(cannot("list Leases")), nodes.map_err(cannot("list Nodes")));

    let of = |job| leases.iter().flatten().filter(move |lease| Job::of(lease) == Some(job));
    let namespaces: Vec<_> =
        of(Job::Fed).filter_map(ResourceExt::namespace).filter(|it| it != kubefed_namespace).collect();
    let others = join_all(namespaces.iter().map(|namespace| federation(client, namespace)));
    let has_etcd = etcd.iter().any(|(_, objects)| objects.as_ref().is_ok_and(|objects| !objects.is_empty()));
    let lacks_lease = has_etcd && leases.is_ok() && of(Job::Etcd).next().is_none();
    let old_lock = async { if lacks_lease { old_etcd_lock(client).await } else { Owner::Nobody } };
    let maintenance = match of(Job::Maintenance).next() {
        Some(_) => Report::read(client).await.map_err(cannot("read the maintenance controller's report")),
        None => Ok(None),
    };
    let (locks, others, old_etcd_lock) = tokio::join!(locks(client, leases, nodes.as_ref().ok()), others, old_lock);
    let federations = std::iter::once(first).chain(others).collect();
    Picture { now: Timestamp::now(), locks, nodes, etcd, old_etcd_lock, federations, maintenance }
}

fn cannot<E: Into<anyhow::Error>>(what: impl Display) -> impl FnOnce(E) -> ReadError {
    move |error| error.into().context(format!("cannot {what}")).into()
}

pub async fn leases(client: &Client) -> Result<Vec<Lease>, RequestError> {
    let query = ListParams::default().fields("metadata.namespace!=kube-node-lease");
    Ok(with_timeout(DEADLINE, Api::<Lease>::all(client.clone()).list(&query)).await?.items)
}

async fn locks(client: &Client, leases: Reading<Vec<Lease>>, nodes: Option<&Snapshot>) -> Reading<Vec<Lock>> {
    let holds = nodes.into_iter().flat_map(|nodes| nodes.values()).flat_map(|node| holds(node));
    let named: BTreeSet<_> = holds.filter_map(|hold| Some(hold.lease?.to_string())).collect();
    let is_wanted = |lease: &Lease| Job::of(lease).is_some() || named.contains(&name_of(lease).to_string());
    let lock = async |lease: Lease| {
        let name = name_of(&lease);
        let store = KubernetesLease::new(client.clone(), &name.namespace, &name.name);
        Lock { owner: owner(&store, record_of(&lease)).await, lease }
    };
    Ok(join_all(leases?.into_iter().filter(is_wanted).map(lock)).await)
}

async fn old_etcd_lock(client: &Client) -> Owner {
    let locks = match EndpointsLock::all(client).await {
        Ok(locks) => locks,
        Err(error) => return Owner::Unknown(format!("cannot list Endpoints: {error}")),
    };
    // The lock of a namespace that has no objects any more is left to lapse, so one live holder is enough.
    let owners = join_all(locks.iter().map(|(store, record)| owner(store, record.clone()))).await;
    let rank = |owner: &Owner| (matches!(owner, Owner::Alive(_)), matches!(owner, Owner::Unknown(_)));
    owners.into_iter().max_by_key(rank).unwrap_or(Owner::Nobody)
}

/// A holder whose last renewal is recent by our clock is alive. Clocks differ, so any other holder gets the time for
/// one more renewal before it counts as dead.
pub async fn owner(store: &impl Store, seen: Record) -> Owner {
    let age = seen.renewed.map(|renewed| Timestamp::now().duration_since(renewed).unsigned_abs());
    if seen.holder.is_empty() {
        return Owner::Nobody;
    } else if age.is_some_and(|age| age <= seen.duration()) {
        return Owner::Alive(seen.holder);
    }
    let mut last_seen = Owner::Unknown("the lock was not read again in time".to_owned());
    let watch = async {
        loop {
            match store.read().await.map(|stored| stored.map(|stored| stored.record).unwrap_or_default()) {
                Ok(now) if now.holder.is_empty() => return Owner::Nobody,
                Ok(now) if now != seen => return Owner::Alive(now.holder),
                Ok(now) => last_seen = Owner::Dead(now.holder),
                Err(error) => last_seen = Owner::Unknown(error.to_string()),
            }
            sleep(RENEWAL_POLL).await;
        }
    };
    let wait = (seen.duration() / 3 + RENEWAL_POLL * 2).min(LONGEST_RENEWAL_WAIT);
    timeout(wait, watch).await.unwrap_or(last_seen)
}

async fn federation(client: &Client, namespace: &str) -> Federation {
    let host = ApiClient::new("host", client.clone(), Writer::dry_run(|_| {}));
    let federation = admin::Federation { host, namespace: namespace.to_owned() };
    let overview = match federation.overview(None).await {
        Err(admin::Error::NotInstalled) => Ok(None),
        overview => overview.map(Some).map_err(ReadError::from),
    };
    let draining = overview.iter().flatten().flat_map(|it| &it.clusters).filter(|cluster| cluster.draining);
    let drains = draining.map(async |cluster| {
        (cluster.name.clone(), federation.remaining_in(&cluster.name).await.map_err(ReadError::from))
    });
    let drains = join_all(drains).await.into_iter().collect();
    Federation { namespace: namespace.to_owned(), overview, drains }
}
