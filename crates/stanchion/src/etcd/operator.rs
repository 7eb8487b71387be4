//! Whether an operator runs for a cluster. Without one, its status is stale and no restore is carried out.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use stanchion_control::lease::{Record, Store, record_of};
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd::api::names::SCOPE_ANNOTATION;
use stanchion_etcd::run::{CLUSTER_WIDE_LEASE, EndpointsLock, LEASE};

use super::target::Found;

pub const NO_OPERATOR: &str = "no operator runs for this cluster";
pub const HOW_TO_START_ONE: &str = "get its pod running on a node that works, or run `stanchion etcd run --helper-image \
                                    IMAGE` on a machine with a route to the pods";
/// A live holder renews its lock within this time, and a standby takes a lapsed one.
const RENEWAL_TIME: Duration = Duration::from_secs(4);

/// `None` if the caller's role does not allow telling.
pub async fn is_running(cluster: &Found) -> Option<bool> {
    let is_recent = |lock: &Record| {
        let age = lock.renewed.map(|renewed| Timestamp::now().duration_since(renewed).unsigned_abs());
        !lock.holder.is_empty() && age.is_some_and(|age| age <= lock.duration())
    };
    let before = locks(cluster).await?;
    if before.iter().any(is_recent) {
        return Some(true);
    }
    // Our clock may differ from the holder's, so any renewal counts.
    tokio::time::sleep(RENEWAL_TIME).await;
    Some(locks(cluster).await?.iter().any(|lock| !lock.holder.is_empty() && !before.contains(lock)))
}

/// The locks whose holder would be this cluster's operator.
async fn locks(Found { client, key, object }: &Found) -> Option<Vec<Record>> {
    let is_cluster_wide = object.annotations().get(SCOPE_ANNOTATION).is_some_and(|scope| scope == "clusterwide");
    let leases = async |name: &str| {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        with_timeout(DEADLINE, Api::<Lease>::all(client.clone()).list(&named)).await.ok().map(|list| list.items)
    };
    if is_cluster_wide {
        let leases = [leases(LEASE).await?, leases(CLUSTER_WIDE_LEASE).await?].concat();
        let old_locks = if leases.is_empty() { EndpointsLock::all(client).await.ok()? } else { Vec::new() };
        return Some(leases.iter().map(record_of).chain(old_locks.into_iter().map(|(_, lock)| lock)).collect());
    }
    // Whoever serves a namespace holds the old operator's lock there, under the name of its own Lease if it has one.
    let old_lock = EndpointsLock::new(client.clone(), &key.namespace);
    let (old_lock, leases) = tokio::join!(tokio::time::timeout(DEADLINE, old_lock.read()), leases(LEASE));
    let Some(old_lock) = old_lock.ok().and_then(Result::ok).flatten().map(|stored| stored.record) else {
        return Some(leases?.iter().map(record_of).collect());
    };
    let is_holder = |lease: &&Lease| old_lock.holder == format!("{}/{LEASE}", lease.namespace().unwrap_or_default());
    Some(vec![leases.iter().flatten().find(is_holder).map(record_of).unwrap_or_else(|| old_lock.clone())])
}
