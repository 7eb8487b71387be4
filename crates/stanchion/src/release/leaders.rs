//! Checks that no controller is running. One would put everything back, and act without its safeguards meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use stanchion_control::lease::{KubernetesLease, Owner, Store, watch_owner_or_standby};
use stanchion_control::write::{DEADLINE, with_timeout};
use stanchion_etcd::run::EndpointsLock;
use stanchion_federation::api::KUBEFED;

use crate::job::Job;
use crate::status;

/// Longer than any of the jobs' locks lasts by default.
const TIMEOUT: Duration = Duration::from_mins(2);

pub async fn require_none(client: &Client, jobs: &BTreeSet<Job>) -> Result<()> {
    if jobs.contains(&Job::Fed) {
        require_no_kubefed(client).await?;
    }
    let leases = status::leases(client).await.context("cannot list Leases")?;
    let leases = leases.iter().filter_map(|lease| {
        let job = match status::Job::of(lease)? {
            status::Job::Etcd => Job::Etcd,
            status::Job::Fip => Job::Fip,
            status::Job::Fed => Job::Fed,
            status::Job::Maintenance => Job::Maintenance,
            status::Job::Roll => return None,
        };
        let (namespace, name) = (lease.namespace()?, lease.name_any());
        let store = KubernetesLease::new(client.clone(), &namespace, &name);
        jobs.contains(&job).then(|| require_free(job, format!("Lease {namespace}/{name}"), store))
    });
    try_join_all(leases).await?;

    if jobs.contains(&Job::Etcd) {
        // With the old operator's role, Stanchion uses this lock. The old operator holds it under its pod's name,
        // which has no underscore.
        let locks = EndpointsLock::all(client).await.context("cannot list Endpoints")?;
        let ours = locks.into_iter().filter(|(_, record)| record.holder.contains('_'));
        try_join_all(ours.map(|(store, _)| require_free(Job::Etcd, "the old operator's lock".into(), store))).await?;
    }
    Ok(())
}

/// Our finalizers are KubeFed's, and it needs them to delete its copies.
async fn require_no_kubefed(client: &Client) -> Result<()> {
    let (deployments, named) = (Api::<Deployment>::all(client.clone()), format!("metadata.name={KUBEFED}"));
    let found = with_timeout(DEADLINE, deployments.list(&ListParams::default().fields(&named))).await;
    let is_running = |it: &Deployment| it.status.as_ref().and_then(|status| status.replicas).is_some_and(|it| it > 0);
    if let Some(running) = found.context("cannot list Deployments")?.into_iter().find(is_running) {
        let namespace = running.namespace().unwrap_or_default();
        bail!("KubeFed is running, as Deployment {namespace}/{KUBEFED}, and needs these finalizers");
    }
    Ok(())
}

async fn require_free(job: Job, lock: String, store: impl Store) -> Result<()> {
    match watch_owner_or_standby(&store, TIMEOUT).await {
        Owner::Nobody | Owner::Dead(_) => Ok(()),
        Owner::Alive(holder) => bail!("{} is still running: {holder} renews {lock}; uninstall it first", job.name()),
        Owner::Unknown(why) => bail!("cannot tell from {lock} whether {} is still running: {why}", job.name()),
    }
}
