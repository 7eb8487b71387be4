//! The Lease, on a real API server. [`crate::api_server`] runs these.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use kube::api::{Patch, PatchParams};
use nix::sys::signal::Signal;
use serde_json::{Map, Value, json};
use stanchion_lab::hetzner::Fault;

use crate::fixture::{ELECT, Fixture, READ_NODES};
use crate::support::*;

async fn write_lease(fixture: &Fixture, name: &str, spec: Value) -> Result<()> {
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
    let (api, options) = (leases(&fixture.cluster.client()), PatchParams::apply("test").force());
    Ok(api.patch(name, &options, &Patch::Apply(lease)).await.map(drop)?)
}

async fn spec(fixture: &Fixture, name: &str) -> LeaseSpec {
    leases(&fixture.cluster.client()).get(name).await.unwrap().spec.unwrap_or_default()
}

async fn leads(fixture: &Fixture, identity: &str) -> Result<()> {
    let what = format!("{identity} to lead and plan");
    let has_planned =
        |record: &stanchion_fip::record::Record| record.leader == identity && !record.addresses.is_empty();
    record_where(&fixture.cluster.client(), fixture.name, &what, has_planned).await.map(drop)
}

/// All 32 combinations of the five fields, and no spec at all.
pub async fn any_sparse_lease_is_taken(fixture: Fixture) -> Result<()> {
    let fields = [
        ("holderIdentity", json!("dead")),
        ("leaseDurationSeconds", json!(1)),
        ("acquireTime", json!("2020-01-01T00:00:00.000000Z")),
        ("renewTime", json!("2020-01-01T00:00:05.000000Z")),
        ("leaseTransitions", json!(7)),
    ];
    fixture.add_address(10, None).await?;
    let take = async |present: usize| {
        let kept = fields.iter().enumerate().filter(|(bit, _)| present >> bit & 1 == 1);
        let sparse: Map<_, _> = kept.map(|(_, (name, value))| ((*name).to_owned(), value.clone())).collect();
        let (name, transitions) =
            (format!("sparse-{present}"), if sparse.contains_key("leaseTransitions") { 8 } else { 1 });
        write_lease(&fixture, &name, if present == 32 { Value::Null } else { sparse.into() }).await?;
        let replica = fixture
            .run(&format!("--lease-name {name} --pod-name new --hcloud-floating-ip 192.0.2.1 --log-level error"))?;
        record_where(&fixture.cluster.client(), &name, &name, |record| record.leader == "new").await?;
        let whole = spec(&fixture, &name).await;
        ensure!(whole.acquire_time.is_some() && whole.renew_time.is_some(), "{whole:?}");
        ensure!((whole.lease_duration_seconds, whole.lease_transitions) == (Some(15), Some(transitions)), "{whole:?}");
        replica.terminate().await
    };
    stream::iter(0..=32).map(take).buffer_unordered(6).try_collect().await
}

pub async fn sigterm_releases_the_lease_and_the_successor_moves_nothing(fixture: Fixture) -> Result<()> {
    fixture.add_address(10, Some(1)).await?;
    fixture.add_address(11, Some(1)).await?;
    // So long that only a release explains a successor.
    let run = |name| fixture.run(&format!("--pod-name {name} --lease-duration 3600"));
    let first = run("first")?;
    leads(&fixture, "first").await?;
    let second = run("second")?;
    second.serves("/readyz", "200 OK").await?;
    second.serves("/metrics", "fip_controller_leader 0").await?;
    first.terminate().await?;
    leads(&fixture, "second").await?;
    second.terminate().await?;

    let free = spec(&fixture, fixture.name).await;
    assert!(free.acquire_time.is_some() && free.renew_time.is_some(), "old replicas crash without them");
    let fields = (free.holder_identity.as_deref(), free.lease_duration_seconds, free.lease_transitions);
    assert_eq!((fields, fixture.assignments()), ((Some(""), Some(1), Some(1)), 0));
    Ok(())
}

pub async fn a_skewed_clock_neither_shortens_nor_lengthens_a_lease(fixture: Fixture) -> Result<()> {
    fixture.add_address(10, Some(0)).await?;
    let held = |year: u32, seconds: u32| {
        let time = format!("{year}-01-01T00:00:00.000000Z");
        json!({"holderIdentity": "other", "leaseDurationSeconds": seconds, "renewTime": time})
    };
    write_lease(&fixture, fixture.name, held(2001, 3600)).await?;
    let replica = fixture.run("--pod-name new --lease-duration 3")?;
    replica.says("standing by: other leads").await?;
    assert_eq!(spec(&fixture, fixture.name).await.holder_identity.unwrap(), "other");
    // It outlasts twice our own duration, too.
    write_lease(&fixture, fixture.name, held(2999, 7)).await?;
    leads(&fixture, "new").await
}

/// Starts a leader that is busy retrying an assignment, and a standby with a cloud of its own.
async fn busy_leader(fixture: &Fixture, user: Option<&str>) -> Result<(Replica, Replica, Fixture)> {
    fixture.add_address(10, None).await?;
    fixture.cloud.inject("/assign", 10_000, Fault::Refuse(423, "locked"));
    let flags = "--pod-name first --lease-duration 9 --backoff-duration 200ms --backoff-factor 1 --backoff-steps 10000";
    let leader = Replica::start(flags, &fixture.variables(user)?, None)?;
    eventually("the leader's retries", async || fixture.assignments() > 1).await?;
    let other = Fixture::beside(&fixture.cluster, fixture.name).await?;
    other.add_address(10, None).await?;
    Ok((leader, other.run("--pod-name second")?, other))
}

fn calls_since(fixture: &Fixture, since: Timestamp) -> usize {
    fixture.cloud.calls().iter().filter(|call| call.at > since).count()
}

pub async fn a_deposed_leader_makes_no_further_call(fixture: Fixture) -> Result<()> {
    fixture.allow("deposed", &[READ_NODES, ELECT]).await?;
    let (leader, _standby, other) = busy_leader(&fixture, Some("deposed")).await?;
    fixture.allow("deposed", &[READ_NODES]).await?;
    eventually("the successor's move", async || other.assignments() > 0).await?;
    leader.says("could not renew the Lease in time").await?;
    quiet_period().await;
    assert_eq!(calls_since(&fixture, spec(&fixture, fixture.name).await.acquire_time.unwrap().0), 0);
    leader.serves("/readyz", "cannot get Lease").await.map(drop)
}

pub async fn a_paused_leader_makes_no_further_call(fixture: Fixture) -> Result<()> {
    let (leader, _standby, other) = busy_leader(&fixture, None).await?;
    // Just after a reply, so that no request is half sent: nothing can take that back.
    let seen = fixture.assignments();
    while fixture.assignments() == seen {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    leader.signal(Signal::SIGSTOP)?;
    eventually("the successor's move", async || other.assignments() > 0).await?;
    let resumed = Timestamp::now();
    leader.signal(Signal::SIGCONT)?;
    leader.says("standing by: second leads").await?;
    assert_eq!(calls_since(&fixture, resumed), 0);
    Ok(())
}

pub async fn the_leader_hands_over_to_a_node_without_an_address(fixture: Fixture) -> Result<()> {
    fixture.add_address(10, Some(0)).await?;
    fixture.add_address(11, Some(1)).await?;
    fixture.allow("handover", &[READ_NODES, ELECT]).await?;
    let variables = fixture.variables(Some("handover"))?;
    let run =
        |number| Replica::start(&format!("--pod-name on-{number} --node-name handover-{number}"), &variables, None);
    let first = run(0)?;
    leads(&fixture, "on-0").await?;
    let second = run(1)?;
    second.says("standing by").await?;
    quiet_period().await;
    assert!(!first.log().contains("handing over"), "nobody is better placed yet");

    let _third = run(2)?;
    leads(&fixture, "on-2").await?;
    first.says("handing over to on-2").await?;
    assert_eq!(fixture.assignments(), 0);
    Ok(())
}

pub async fn the_leader_hands_over_to_a_replica_that_reaches_the_cloud(fixture: Fixture) -> Result<()> {
    fixture.add_address(10, Some(0)).await?;
    fixture.allow("relief", &[READ_NODES, ELECT]).await?;
    let variables = fixture.variables(Some("relief"))?;
    let is_cut_off = [variables.clone(), vec![("HCLOUD_ENDPOINT", "http://127.0.0.1:1".to_owned())]].concat();
    let first = Replica::start("--pod-name first", &is_cut_off, None)?;
    record_where(&fixture.cluster.client(), fixture.name, "the leader to give up", |record| record.is_cut_off).await?;
    let second = Replica::start("--pod-name second", &is_cut_off, None)?;
    second.says("standing by").await?;
    quiet_period().await;
    assert!(!first.log().contains("handing over"), "nobody would do better yet");

    let _third = Replica::start("--pod-name third", &variables, None)?;
    let has_taken_over = |record: &stanchion_fip::record::Record| record.leader == "third" && !record.is_cut_off;
    record_where(&fixture.cluster.client(), fixture.name, "the relief", has_taken_over).await?;
    first.says("handing over to third, since this replica cannot read the cloud").await
}
