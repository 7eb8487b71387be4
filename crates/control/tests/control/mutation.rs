//! Mutated Leases, through the real client and the election.

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::routing::get;
use serde_json::{Value, json};
use stanchion_control::lease::{Error, KubernetesLease, Lock, Timing};
use stanchion_fault_injection::mutation::{documents_in, every_field};
use stanchion_lab::requirements;

/// Against a server that always has this Lease, and accepts every update.
fn acquire(lease: &Value) -> Result<(), Error> {
    let stored = lease.to_string();
    stanchion_fault_injection::run("an election", async {
        let server = get(move || std::future::ready(stored.clone())).put(async |written: Bytes| written);
        let store = KubernetesLease::new(kube::Client::new(Router::new().fallback_service(server), "a"), "a", "a");
        let timing = Timing::new(Duration::from_secs(15), None, None).unwrap();
        let lock = Lock::acquire(store, "new", timing, Duration::from_secs(20)).await?;
        assert!(lock.is_held());
        lock.release().await
    })
}

fn damage(intact: &Value) {
    acquire(intact).unwrap();
    every_field(intact, |damaged| {
        let is_readable =
            serde_json::from_value::<k8s_openapi::api::coordination::v1::Lease>(damaged.value.clone()).is_ok();
        match acquire(&damaged.value) {
            Ok(()) => assert!(is_readable, "a Lease that cannot be read is not a free one"),
            Err(Error::NotLapsed { .. }) => assert!(damaged.touches("/spec/leaseDurationSeconds")),
            Err(error) => assert!(!is_readable && error.to_string().contains("Lease a/a"), "{error}"),
        }
    });
}

#[test]
fn a_lease_with_any_damage_is_taken_waited_for_or_named() {
    damage(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "a", "resourceVersion": "1", "annotations": {"a": "b"}},
        "spec": {
            "holderIdentity": "old", "leaseDurationSeconds": 2, "leaseTransitions": 7,
            "acquireTime": "2020-01-01T00:00:00.000000Z", "renewTime": "2020-01-01T00:00:05.000000Z",
        },
    }));
}

#[test]
fn so_is_the_sparse_lease_of_the_samples() {
    let Some(folder) = requirements::samples("fip") else { return };
    damage(documents_in(&folder).iter().find(|document| document["kind"] == "Lease").unwrap());
}
