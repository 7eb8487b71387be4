//! `helm upgrade` to another image, while clients write to etcd and call the address.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use stanchion_lab::etcd_fixture::WriteChecker;
use stanchion_lab::load::Load;
use stanchion_lab::wait;

use crate::fixture::{ADDRESS, Fixture, JOBS, NEXT_IMAGE};
use crate::jobs::{Running, propagate, replicas};

pub async fn under_load(fixture: &Fixture, running: &Running) -> Result<()> {
    let (containers, moves) = (running.containers().await?, fixture.cloud.moves().len());
    let write_checker = WriteChecker::start(&running.etcd, 10).await?;
    let load = Load::start((ADDRESS, 80).into(), "/", 10, wait::DEFAULT_TIMEOUT * 2)?;

    try_join_all(JOBS.map(|(job, namespace)| upgrade(fixture, job, namespace))).await?;
    propagate(fixture, "upgraded").await?;
    // An edit that touches no pod shows that the new leader has reconciled the cluster.
    running.etcd.change(serde_json::json!({"recovery": {"replaceAfterInSecond": 600}})).await?;
    running.etcd.until_healthy().await?;
    let status = wait::until("`status` to pass", || fixture.run("stanchion status")).await?;
    assert!(["etcd", "fip", "fed"].iter().all(|job| status.contains(&format!("stanchion-{job}-"))), "{status}");

    let (writes, requests) = (write_checker.verify().await?, load.stop().await?);
    eprintln!("{writes:?}; {requests}");
    assert!(requests.served > 0 && requests.failed == 0, "{requests}");
    assert_eq!((running.containers().await?, fixture.cloud.moves().len()), (containers, moves));
    Ok(())
}

/// Requires that each leader gives its Lease up: one that lapses passes from holder to holder with no blank between.
async fn upgrade(fixture: &Fixture, job: &str, namespace: &str) -> Result<()> {
    let leases = watcher(Api::<Lease>::namespaced(fixture.cluster.client(), namespace), watcher::Config::default());
    let mut watched = leases.applied_objects().map_ok(|it| it.spec.and_then(|spec| spec.holder_identity)).boxed();
    let mut next = async || {
        let holder = tokio::time::timeout(wait::DEFAULT_TIMEOUT, watched.try_next()).await??;
        anyhow::Ok(holder.context("the watch ended")?.unwrap_or_default())
    };
    let mut holders = vec![next().await?];

    let values = format!("--reuse-values --set image={NEXT_IMAGE}");
    fixture.run(&format!("helm upgrade stanchion-{job} deploy/chart --namespace {namespace} {values}")).await?;
    let pods = replicas(fixture, namespace, NEXT_IMAGE).await?;
    while !pods.iter().any(|pod| holders.last().unwrap().starts_with(&pod.name_any())) {
        holders.push(next().await?);
    }
    holders.dedup();
    let is_handed_over = holders.array_windows().all(|[one, next]| one.is_empty() || next.is_empty());
    assert!(holders.len() >= 3 && is_handed_over, "{job}: {holders:?}");
    Ok(())
}
