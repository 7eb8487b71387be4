//! Growing from one member to three with no operator: the same safe steps and the same pods, and nothing else.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PostParams;
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::pod_is_ready;

use super::poll;

/// Returns the seconds until three voters have Ready pods.
pub async fn grow(etcd: &EtcdCluster) -> Result<f64> {
    let (first, leader) = etcd.pods().await?.pop().zip(etcd.members().await?.pop()).context("no member")?;
    let first_url =
        leader.members().await?.pop().and_then(|mut member| member.peer_urls.pop()).context("no peer URL")?;
    let (mut peers, started) = (format!("{}={first_url},", first.name_any()), Instant::now());
    for name in [1, 2].map(|number| format!("{}-{number:04}", etcd.name)) {
        let url = first_url.replace(&first.name_any(), &name);
        poll("etcd to take a learner", async || Ok(leader.add_member(&url, true).await?)).await?;

        let mut pod: Pod = serde_json::from_str(&serde_json::to_string(&first)?.replace(&first.name_any(), &name))?;
        (pod.metadata.uid, pod.metadata.resource_version, pod.metadata.managed_fields) = (None, None, None);
        pod.spec.iter_mut().for_each(|spec| spec.node_name = None);
        pod.annotations_mut().insert("etcd.stanchion.dev/initial-peers".to_owned(), peers.clone());
        etcd.pod_api().create(&PostParams::default(), &pod).await?;

        let learner = leader.members().await?.into_iter().find(|member| member.is_learner).context("no learner")?;
        poll("the learner to catch up", async || Ok(leader.promote_member(learner.id).await?)).await?;
        peers += &format!("{name}={url},");
    }
    poll("three Ready pods", async || {
        ensure!(etcd.pods().await?.iter().filter(|pod| pod_is_ready(pod)).count() == 3);
        Ok(())
    })
    .await?;
    Ok(started.elapsed().as_secs_f64())
}
