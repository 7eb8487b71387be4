//! The three commands of coreos/etcd-operator, from our image and under the old role.

use anyhow::{Result, ensure};
use serde_json::json;
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::program::contains;
use stanchion_lab::wait;

use crate::fixture::{Fixture, IMAGE};
use crate::rollback::is_refused;

pub async fn needs_only_our_image(fixture: &Fixture) -> Result<()> {
    fixture.cluster.apply(&include_str!("old-deployment.yaml").replace("OLD_IMAGE", IMAGE)).await?;
    let etcd = EtcdCluster::new(fixture.cluster.client(), "old", "example");
    etcd.create(json!({"size": 1, "version": "3.5.16"})).await?;
    // The old role may not create the NetworkPolicy that a new cluster without TLS needs.
    etcd.until_reason("Obstructed", "spec.networkPolicy.enabled").await?;
    etcd.change(json!({"networkPolicy": {"enabled": false}})).await?;
    etcd.until_healthy().await?;

    // It gets as far as it can without a bucket: it reaches the member, and looks for the credentials.
    let backup = etcd.sibling("EtcdBackup", "nightly");
    let s3 = json!({"path": "bucket/key", "awsSecret": "absent", "endpoint": "http://127.0.0.1:1"});
    backup.create(json!({"clusterName": "example", "storageType": "S3", "s3": s3})).await?;
    backup.until("to miss its Secret", |status| status.to_string().contains("Secret absent")).await?;
    // The line is logged after the status is written.
    let log = wait::until("the failure to be logged", || async {
        let log = fixture.run("kubectl -n old logs deployment/etcd-operator -c backup").await?;
        contains(&log, "EtcdBackup old/nightly").map(|()| log)
    })
    .await?;
    assert!(!log.contains("EtcdCluster"), "{log}");

    wait::until("the kubelets to report every container", || async {
        let pods = fixture.pods("old").await?;
        let statuses = pods.iter().filter_map(|pod| pod.status.as_ref()?.container_statuses.as_ref()).flatten();
        let states: Vec<_> = statuses.map(|it| (it.ready, it.restart_count)).collect();
        ensure!(states == [(true, 0); 4], "{states:?}");
        Ok(())
    })
    .await?;
    // Here it has no Lease, and leads by the old lock.
    is_refused(fixture, "etcd").await
}
