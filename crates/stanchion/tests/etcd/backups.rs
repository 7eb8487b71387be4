//! EtcdBackup and EtcdRestore, on a real S3 server.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use object_store::ObjectStoreExt;
use serde_json::json;
use stanchion_lab::wait;

use crate::fixture::*;

pub async fn a_restore_touches_nothing_until_it_is_verified_and_confirmed(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.create(json!({"size": 1, "version": "3.5.16", "pod": on_volumes()})).await?;
    let id = etcd.until_healthy().await?["clusterID"].clone();
    etcd.put("before", b"").await?;
    let backup = etcd.sibling("EtcdBackup", "once");
    backup
        .create(json!({"etcdEndpoints": ["http://example-client:2379"], "storageType": "S3", "s3": fixture.s3("once")}))
        .await?;
    let taken = backup.until_reason("Succeeded", "").await?;
    assert_eq!(
        (&taken["succeeded"], &taken["etcdRevision"], &taken["etcdVersion"]),
        (&json!(true), &json!(2), &json!("3.5.16"))
    );
    fixture.cli("status example").await?.says("revision 2, s3://backups/")?;
    etcd.put("after", b"").await?;
    backup.change(json!({"backupPolicy": {"verifySchedule": "@daily"}})).await?;
    backup
        .until("to be verified", |now| message(now, "Verified").contains("revision 2 was restored, and equals"))
        .await?;
    let store = format!("--secret aws --store-endpoint {}", fixture.bucket.unwrap().endpoint);
    let by_hand = format!("s3://{BUCKET}/{}/by-hand {store}", fixture.namespace);
    fixture.cli(&format!("backup example {by_hand}")).await?.says("Saved revision 3")?;
    let listed = &fixture.cli(&format!("backups {by_hand} -o json")).await?.json()?["snapshots"][0];
    assert_eq!((&listed["revision"], &listed["clusterID"]), (&json!(3), &id));

    let objects = &fixture.bucket.unwrap().objects;
    let mut damaged = objects.get(&format!("{}/once", fixture.namespace).into()).await?.bytes().await?.to_vec();
    damaged[9000] ^= 1;
    objects.put(&format!("{}/damaged", fixture.namespace).into(), damaged.into()).await?;

    // Its name need not be its cluster's.
    let (pods, restore) = (etcd.pods().await?, etcd.sibling("EtcdRestore", "go-back"));
    restore
        .create(json!({"etcdCluster": {"name": "example"}, "backupStorageType": "S3", "s3": fixture.s3("missing")}))
        .await?;
    restore.until_reason("ConfirmationRequired", id.as_str().unwrap()).await?;
    restore.change(json!({"confirmClusterID": id})).await?;
    assert_eq!(restore.until_reason("RestoreFailing", "missing does not exist").await?["succeeded"], false);
    restore.change(json!({"s3": fixture.s3("damaged")})).await?;
    restore.until_reason("RestoreFailing", "does not match its checksum").await?;
    assert_eq!(uids(&etcd.pods().await?), uids(&pods));
    assert_eq!(etcd.keys().await?, ["after", "before"]);

    restore.change(json!({"s3": fixture.s3("once")})).await?;
    assert_eq!(restore.until_reason("Succeeded", "revisions 3 to 3 are lost").await?["succeeded"], true);
    assert_ne!(etcd.until_healthy().await?["clusterID"], id);
    assert_eq!(etcd.keys().await?, ["before"]);
    let member = &etcd.members().await?[0];
    assert!(member.status().await?.revision > 1_000_000_000 && !member.has_revision(2).await?);
    wait::until("the old member's claim to be the only spare", || async {
        let mut claims = etcd.claims().await?;
        claims.retain(|claim| claim.labels().contains_key("etcd.stanchion.dev/spare"));
        ensure!(names(&claims) == names(&pods), "they are {:?}", names(&claims));
        Ok(())
    })
    .await?;

    // As a GitOps tool would.
    let spec = restore.api().get("go-back").await?.data["spec"].clone();
    restore.delete().await?;
    restore.create(spec).await?;
    restore.until_reason("ConfirmationRequired", "names another cluster").await?;

    let copy = etcd.sibling("EtcdRestore", "copy");
    copy.create(json!({"clusterSpec": {"size": 1, "version": "3.5.16"}, "s3": fixture.s3("once")})).await?;
    copy.until_reason("Succeeded", "").await?;
    assert_eq!(fixture.etcd("copy").keys().await?, ["before"]);

    let small = fixture.etcd("small");
    let quota = json!([{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "1000000"}]);
    small.create(json!({"size": 1, "version": "3.5.16", "pod": {"etcdEnv": quota}})).await?;
    etcd.put("large", &[7; 1_200_000]).await?;
    let file = fixture.shared.lab.folder(&fixture.namespace)?.join("large.db").display().to_string();
    fixture.cli(&format!("backup example {file}")).await?.says("verified")?;
    let id = small.until_healthy().await?["clusterID"].clone();
    fixture.cli(&format!("restore small {file}")).await?.fails_with("raise ETCD_QUOTA_BACKEND_BYTES")?;
    small.put("still", b"").await?;
    assert_eq!(small.until_healthy().await?["clusterID"], id);
    Ok(())
}

pub async fn periodic_backups_are_pruned_by_time_and_outlive_total_loss(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    // Nothing says which cluster these are of. One is the newest by any measure, so a recovery would prefer it.
    let others = ["series_v99_2020-01-01-00:00:00", "series_v99999_2100-01-02-00:00:00", "series-of-somebody-else"];
    for old in others {
        fixture.bucket.unwrap().objects.put(&format!("{}/{old}", fixture.namespace).into(), "old".into()).await?;
    }
    let (backup, policy) =
        (etcd.sibling("EtcdBackup", "periodic"), json!({"backupIntervalInSecond": 2, "maxBackups": 2}));
    backup.create(json!({"clusterName": "example", "backupPolicy": policy, "s3": fixture.s3("series")})).await?;
    backup.until_reason("BackupFailed", "there is no cluster example").await?;
    let recovery = json!({"automatic": true, "automaticAfterInSecond": 5});
    etcd.create(json!({"size": 1, "version": "3.4.16", "pod": {"ephemeral": true}, "recovery": recovery})).await?;
    let id = etcd.until_healthy().await?["clusterID"].clone();
    etcd.put("saved", b"").await?;
    wait::until("two backups of revision 2 beside the others", || async {
        let objects = fixture.objects().await?;
        ensure!(
            objects.len() == 5 && objects.iter().filter(|key| key.starts_with("series_v2_")).count() == 2,
            "{objects:?}"
        );
        Ok(())
    })
    .await?;
    // The status is written after the objects.
    backup
        .until("to report the pruning", |now| {
            now.get("Reason").is_none() && message(now, "Pruned").starts_with("2 of at most 2")
        })
        .await?;

    let pods = etcd.pods().await?;
    etcd.delete_pods(&pods).await?;
    let status = until_renewed(&etcd, &pods).await?;
    assert!(
        status["clusterID"] != id && message(&status, "Recovering").contains("any revisions after 2 are lost"),
        "{status}"
    );
    assert_eq!(etcd.keys().await?, ["saved"]);

    backup
        .until("to prune the new cluster's backups", |now| {
            now["clusterID"] == status["clusterID"]
                && message(now, "Pruned").starts_with("2 of at most 2 backups are kept, and")
        })
        .await?;
    let objects = fixture.objects().await?;
    assert!(others.iter().all(|other| objects.iter().any(|key| key == other)), "{objects:?}");
    // The old cluster has a third if it ended between a backup and its pruning.
    assert!((2..=3).contains(&objects.iter().filter(|key| key.starts_with("series_v2_")).count()), "{objects:?}");
    Ok(())
}
