//! Which backups of a real etcd count, and which are pruned. The store is a stand-in.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use stanchion_etcd::act::backup::{Saved, back_up, prune};
use stanchion_etcd::api::{Cloud, Defaults, Key, Kind, Location, Schedule, Source, Spec};
use stanchion_etcd::record::ClusterId;
use stanchion_etcd::restore_helper::fetch;
use stanchion_etcd::snapshot::data_dir::DataDir;
use stanchion_etcd::snapshot::{self, Database, Provenance, Pruned, Store};
use stanchion_lab::etcd_fixture::VERSIONS;
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::local_etcd::LocalEtcd;
use crate::snapshots::{keeping, snapshot_of};
use crate::stand_ins::{self, Bucket};

struct Series {
    store: Store,
    schedule: Schedule,
    bucket: Arc<Mutex<Bucket>>,
}

impl Series {
    async fn new() -> Result<Self> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (endpoint, bucket) = stand_ins::start(Cloud::Gcs, "Bearer token").await;
        let location = Location { endpoint: Some(endpoint), .."gs://backups/etcd/b".parse()? };
        let store = Store::open(&location, Some(&[("access-token".into(), "token".into())].into())).await?;
        let schedule = Schedule { is_series: true, ..Schedule::once(location) };
        Ok(Self { store, schedule, bucket })
    }

    /// Writes a key first, so that each backup has a name of its own.
    async fn save(&self, etcd: &LocalEtcd) -> Result<Saved> {
        etcd.client.put("key", b"").await?;
        Ok(back_up(&etcd.client, &self.store, &self.schedule).await?)
    }

    async fn save_and_keep_two(&self, etcd: &LocalEtcd) -> Result<Pruned> {
        Ok(prune(&etcd.client, &self.store, &self.save(etcd).await?, &keeping(2)).await?)
    }

    async fn revisions(&self) -> Result<Vec<i64>> {
        Ok(self.store.series(false).await?.iter().map(|backup| backup.revision).collect())
    }
}

/// The names of backups have whole seconds.
async fn next_second() {
    tokio::time::sleep(Duration::from_millis(1001 - Timestamp::now().subsec_millisecond() as u64)).await;
}

#[tokio::test]
async fn only_backups_of_the_same_cluster_and_history_are_pruned_or_recovered_from() -> Result<()> {
    let Some(program) = requirements::tool(Tool::Etcd)? else { return Ok(()) };
    let (series, folder) = (Series::new().await?, tempfile::tempdir()?);
    let start = async |name, flags| LocalEtcd::start(&program, &folder.path().join(name), flags).await;
    // As 0.1.0 or the old operator wrote it.
    let unmarked = series.store.next_in_series(900, Timestamp::UNIX_EPOCH);
    series
        .store
        .upload(snapshot_of(4096, 0), &unmarked, &Provenance::default(), &Default::default(), Duration::from_mins(1))
        .await?;

    let first = start("first", &[]).await?;
    for _ in 0..4 {
        series.save_and_keep_two(&first).await?;
    }
    assert_eq!(series.revisions().await?, [900, 4, 5]);

    // With the same flags, a cluster that is created again has the same ID. In time it overtakes the first.
    next_second().await;
    let again = start("again", &[]).await?;
    let id = again.client.status().await?.cluster_id;
    assert_eq!(id, first.client.status().await?.cluster_id);
    series.save_and_keep_two(&again).await?;
    next_second().await;
    for _ in 0..6 {
        series.save_and_keep_two(&again).await?;
    }
    assert_eq!(series.revisions().await?, [900, 4, 5, 7, 8]);

    next_second().await;
    let other = start("other", &["--initial-cluster-token=other"]).await?;
    for _ in 0..3 {
        series.save_and_keep_two(&other).await?;
    }
    assert_eq!(series.revisions().await?, [900, 4, 5, 7, 8, 3, 4]);
    let newest = async |id, from| series.store.newest_of(ClusterId(id), from).await.unwrap().map(|it| it.revision);
    let origin = unmarked.to_string();
    assert_eq!(
        (newest(id, None).await, newest(1, None).await, newest(1, Some(&origin)).await),
        (Some(8), None, Some(900))
    );

    // A listing that fails costs neither the backup nor the pruning of the earlier ones.
    series.bucket.lock().unwrap().refuses_lists = true;
    series.save(&again).await?;
    series.bucket.lock().unwrap().refuses_lists = false;
    assert_eq!(series.save_and_keep_two(&again).await?, Pruned { own: 2, others: 6 });
    assert_eq!(series.revisions().await?, [900, 4, 5, 8, 3, 4, 9, 10]);

    let single = Schedule { is_series: false, ..series.schedule.clone() };
    for _ in 0..2 {
        back_up(&again.client, &series.store, &single).await?;
    }
    for stranger in [&first, &other] {
        let refusal = back_up(&stranger.client, &series.store, &single).await.err().unwrap();
        assert!(refusal.to_string().contains("not known to be an earlier backup of this cluster"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn under_a_corrupt_alarm_nothing_is_saved_or_pruned() -> Result<()> {
    let Some(program) = requirements::tool(Tool::Etcd)? else { return Ok(()) };
    let (series, folder) = (Series::new().await?, tempfile::tempdir()?);
    let etcd = LocalEtcd::start(&program, &folder.path().join("data"), &[]).await?;
    series.save(&etcd).await?;
    let saved = series.save(&etcd).await?;
    let file = folder.path().join("saved.db");
    let carries_alarm = async || {
        snapshot::save(snapshot::from_member(&etcd.client).await?, &file).await?;
        anyhow::Ok(Database::open(&file)?.has_corrupt_alarm())
    };
    assert!(!carries_alarm().await?);

    let alarm =
        json!({"action": "ACTIVATE", "alarm": "CORRUPT", "memberID": saved.status.member.0.to_string()}).to_string();
    let request = format!("POST /v3/maintenance/alarm HTTP/1.0\r\nContent-Length: {}\r\n\r\n{alarm}", alarm.len());
    let (mut socket, mut reply) =
        (tokio::net::TcpStream::connect(etcd.url.trim_start_matches("http://")).await?, String::new());
    socket.write_all(request.as_bytes()).await?;
    tokio::time::timeout(Duration::from_secs(30), socket.read_to_string(&mut reply)).await??;
    assert!(reply.contains("CORRUPT"), "{reply}");

    let not_saved = back_up(&etcd.client, &series.store, &series.schedule).await.err().unwrap();
    let not_pruned = prune(&etcd.client, &series.store, &saved, &keeping(1)).await.unwrap_err();
    assert!([not_saved, not_pruned].iter().all(|error| error.to_string().contains("CORRUPT")));
    assert_eq!(series.revisions().await?, [2, 3]);
    assert!(carries_alarm().await?);
    Ok(())
}

#[tokio::test]
async fn keys_of_the_v2_store_are_found_on_a_member_and_in_its_data() -> Result<()> {
    for tool in VERSIONS {
        let Some(program) = requirements::tool(tool)? else { return Ok(()) };
        let (mut series, folder) = (Series::new().await?, tempfile::tempdir()?);
        let flags = ["--snapshot-count=20", "--enable-v2"];
        let etcd =
            LocalEtcd::start(&program, folder.path(), &flags[..if tool == Tool::OldEtcd { 1 } else { 2 }]).await?;
        let has_keys = async |series: &Series| {
            let saved = series.save(&etcd).await?;
            let stored = series.store.provenance(&saved.location).await?.unwrap();
            anyhow::Ok([saved.lacks_v2_keys, stored.lacks_v2_keys, DataDir::find(folder.path())?.has_v2_keys()?])
        };
        assert_eq!(has_keys(&series).await?, [false; 3], "{tool:?}");
        etcd.etcdctl(2, "set /network/config value")?;
        assert_eq!(has_keys(&series).await?, [true; 3], "{tool:?}");

        // Now the key is in one of raft's snapshots, and its entry in the log no longer counts.
        for _ in 0..45 {
            etcd.client.put("key", b"").await?;
        }
        series.schedule.ignores_v2_keys = true;
        assert_eq!(has_keys(&series).await?, [false, false, true], "{tool:?}");
        series.schedule.ignores_v2_keys = false;
        etcd.etcdctl(2, "rm --recursive /network")?;
        assert_eq!(has_keys(&series).await?, [false; 3], "{tool:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_restores_pod_fetches_nothing_that_lacks_v2_keys_unless_it_is_told_to() -> Result<()> {
    let Some(program) = requirements::tool(Tool::Etcd)? else { return Ok(()) };
    let (series, folder) = (Series::new().await?, tempfile::tempdir()?);
    // One folder stands for both the claim and the Secret.
    let (mounted, fetched) = (folder.path(), folder.path().join("fetched.db"));
    std::fs::write(mounted.join("access-token"), "token")?;
    let mut etcd = LocalEtcd::start(&program, &mounted.join("data"), &["--enable-v2"]).await?;
    let save = async || anyhow::Ok(Location { secret: Some("gcs".into()), ..series.save(&etcd).await?.location });
    let member = Source::Member { name: "a".into(), url: etcd.url.clone(), server_name: None };
    let whole = save().await?;
    fetch(&member, mounted, false, &fetched).await?;

    etcd.etcdctl(2, "set /network/config value")?;
    let incomplete = save().await?;
    fetch(&Source::Object(whole), mounted, false, &fetched).await?;
    let needs_consent = async |source: Source| {
        std::fs::remove_file(&fetched)?;
        let refusal = fetch(&source, mounted, false, &fetched).await.unwrap_err().to_string();
        assert!(refusal.contains("--ignore-v2-keys") && !fetched.exists(), "{source}: {refusal}");
        fetch(&source, mounted, true, &fetched).await?;
        assert_eq!(Database::open(&fetched)?.revision()?, 3, "{source}");
        anyhow::Ok(())
    };
    needs_consent(Source::Object(incomplete)).await?;
    needs_consent(member).await?;
    etcd.kill().await?;
    needs_consent(Source::Claim { name: "a".into(), node: None }).await
}

#[test]
fn the_operators_default_secret_goes_only_to_its_default_bucket() {
    let defaults = Defaults { s3_bucket: Some("shared".into()), aws_secret: Some("lent".into()) };
    let secret = |s3| {
        let data = json!({"spec": {"size": 1, "backup": {"storageType": "S3", "s3": s3}}});
        Spec::read(&Key::new(Kind::EtcdCluster, "team", "a"), &data, &defaults).unwrap().backup.unwrap().location.secret
    };
    assert_eq!(secret(json!({})).as_deref(), Some("lent"));
    assert_eq!(secret(json!({"s3Bucket": "own", "awsSecret": "own"})).as_deref(), Some("own"));
    for s3 in [json!({"endpoint": "127.0.0.1:1"}), json!({"s3Bucket": "own"}), json!({"path": "shared/v1/other/a"})] {
        assert_eq!(secret(s3), None);
    }
}
