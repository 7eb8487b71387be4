//! Snapshots: raising the revision of real ones, and keeping them in GCS and Azure.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use stanchion_etcd::api::{Cloud, Location};
use stanchion_etcd::record::ClusterId;
use stanchion_etcd::snapshot::data_dir::DataDir;
use stanchion_etcd::snapshot::{self, Database, Provenance, Store};
use stanchion_lab::etcd_fixture::VERSIONS;
use stanchion_lab::requirements;

use crate::local_etcd::LocalEtcd;
use crate::stand_ins;

async fn bump_and_restore(program: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [first, second, saved, copied] =
        ["first", "second", "saved.db", "copied.db"].map(|name| folder.path().join(name));
    let mut etcd = LocalEtcd::start(program, &first, &[]).await?;
    let client = etcd.client.clone();
    // Enough for a tree of more than one level.
    for number in 0..60 {
        client.put(&format!("key-{number}"), &[7; 2000]).await?;
    }
    client.compact(20).await?;
    snapshot::save(snapshot::from_member(&client).await?, &saved).await?;
    let status = client.status().await?;
    etcd.kill().await?;

    let data = DataDir::find(&first)?;
    let contents = data.read()?;
    assert_eq!((contents.cluster_id.0, contents.member_id, contents.revision), (status.cluster_id, status.member, 61));
    assert_eq!(contents.members[0].name, "default");
    snapshot::save(data.snapshot()?, &copied).await?;
    assert_eq!(Database::open(&copied)?.revision()?, 61);

    let report = snapshot::bump(&saved, 500, String::new())?;
    assert_eq!((report.revision, report.bumped_to), (61, 1_000_000_500));
    let tool = Some(program.with_file_name("etcdutl"))
        .filter(|tool| tool.exists())
        .unwrap_or(program.with_file_name("etcdctl"));
    let run = |words: &[&str]| {
        stanchion_lab::process::output(
            std::process::Command::new(&tool).env("ETCDCTL_API", "3").args(words).arg(&saved),
        )
    };
    // From 3.3 this checks every page.
    run(&["snapshot", "status"])?;
    run(&["snapshot", "restore", "--skip-hash-check", "--data-dir", second.to_str().unwrap()])?;

    let etcd = LocalEtcd::start(program, &second, &[]).await?;
    let client = &etcd.client;
    assert!(!client.has_revision(61).await?, "a watch from before the restore would go on");
    client.put("key-new", b"").await?;
    client.defragment().await?;
    assert_eq!((client.status().await?.revision, client.keys("key-", "key.").await?.len()), (1_000_000_501, 61));

    // No damage to the start of a database makes the reader panic or hang.
    let whole = fs::read(&copied)?;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut damaged = whole.clone();
        for page in 2..whole.len() / 4096 {
            damaged[page * 4096 + random.usize(..48)] ^= random.u8(..) * u8::from(random.u8(..4) == 0);
        }
        fs::write(&copied, damaged)?;
        let _ = Database::open(&copied).and_then(|database| database.revision());
    }
    Ok(())
}

#[tokio::test]
async fn every_version_of_etcd_resumes_at_the_raised_revision() -> Result<()> {
    for tool in VERSIONS {
        let Some(program) = requirements::tool(tool)? else { return Ok(()) };
        bump_and_restore(&program).await.map_err(|error| error.context(tool.version()))?;
    }
    Ok(())
}

/// A file that passes for a snapshot, less its last `missing` bytes.
pub fn snapshot_of(bytes: usize, missing: usize) -> File {
    let (file, mut content) = (tempfile::NamedTempFile::new().unwrap(), vec![1; bytes]);
    content.extend(Sha256::digest(&content));
    fs::write(&file, &content[..content.len() - missing]).unwrap();
    file.reopen().unwrap()
}

#[tokio::test]
async fn a_snapshot_that_is_cut_short_leaves_the_old_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    snapshot::save(snapshot_of(4096, 0), file.path()).await.unwrap();
    for (missing, words) in [(1, "cut short"), (512, "does not match its checksum")] {
        assert!(snapshot::save(snapshot_of(8192, missing), file.path()).await.unwrap_err().to_string().contains(words));
    }
    assert_eq!(fs::metadata(&file).unwrap().len(), 4096 + 32);
}

#[tokio::test]
async fn a_saved_snapshot_is_private_whatever_lay_at_its_draft() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [saved, draft, other] = ["saved.db", "saved.db.part", "other"].map(|name| folder.path().join(name));
    fs::write(&other, "somebody else's")?;
    fs::set_permissions(&other, fs::Permissions::from_mode(0o666))?;
    std::os::unix::fs::symlink(&other, draft)?;
    snapshot::save(snapshot_of(4096, 0), &saved).await?;
    assert_eq!(fs::metadata(&saved)?.permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(&other)?, "somebody else's");
    Ok(())
}

#[tokio::test]
async fn neither_a_spec_nor_a_secret_chooses_where_credentials_go() {
    let refusal = async |url: &str, endpoint: Option<&str>, secret: Option<&[(&str, &str)]>| {
        let location = Location { endpoint: endpoint.map(str::to_owned), ..url.parse().unwrap() };
        let secret = secret.map(|fields| fields.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        Store::open(&location, secret.as_ref()).await.err().unwrap().to_string()
    };
    for url in ["s3://backups/a", "gs://backups/a", "az://backups/a"] {
        assert!(refusal(url, Some("http://127.0.0.1:1"), None).await.contains("an endpoint needs a Secret"), "{url}");
    }
    let redirecting =
        r#"{"private_key": "", "private_key_id": "", "client_email": "", "gcs_base_url": "http://127.0.0.1:1"}"#;
    let reading = r#"{"type": "external_account", "credential_source": {"file": "token"}}"#;
    for (url, secret, words) in [
        ("gs://backups/a", &[("credentials.json", redirecting)][..], "gcs_base_url"),
        ("gs://backups/a", &[("credentials.json", reading)], "the key of a service account"),
        ("az://backups/a", &[("storage-account", "127.0.0.1:1/"), ("storage-key", "a2V5")], "only letters and digits"),
    ] {
        let refusal = refusal(url, None, Some(secret)).await;
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn gcs_and_azure_keep_verified_backups_and_are_pruned_by_time() -> Result<()> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let secrets = [
        (Cloud::Gcs, "Bearer token", vec![("access-token", "token\n")]),
        (Cloud::Azure, "SharedKey account:", vec![("storage-account", "account"), ("storage-key", "a2V5")]),
    ];
    for (cloud, authorization, secret) in secrets {
        let (endpoint, bucket) = stand_ins::start(cloud, authorization).await;
        let location = Location {
            cloud,
            bucket: "backups".into(),
            key: "etcd/b".into(),
            secret: None,
            endpoint: Some(endpoint),
            identity_secret: None,
        };
        let store = Store::open(
            &location,
            Some(&secret.into_iter().map(|(name, value)| (name.into(), value.into())).collect()),
        )
        .await?;
        let own = Provenance {
            cluster_id: Some(ClusterId(1)),
            history: Some(Timestamp::UNIX_EPOCH),
            ..Provenance::default()
        };
        let plain = Default::default();
        let upload = async |file, at: &Location| store.upload(file, at, &own, &plain, Duration::from_mins(1)).await;

        // Neither as text nor as numbers do the revisions sort as the times do.
        let mut latest = location.clone();
        for (second, revision) in [(1, 98), (2, 99), (3, 100), (4, 101), (5, 7), (6, 8)] {
            latest = store.next_in_series(revision, Timestamp::from_second(second)?);
            upload(snapshot_of(if second == 1 { 9 << 20 } else { 4096 }, 0), &latest).await?;
            store.prune(&keeping(4), &latest).await?;
        }
        let revisions =
            async || store.series(false).await.unwrap().iter().map(|backup| backup.revision).collect::<Vec<_>>();
        assert_eq!(revisions().await, [100, 101, 7, 8]);

        let next = store.next_in_series(9, Timestamp::from_second(7)?);
        assert!(upload(snapshot_of(4096, 1), &next).await.is_err());
        bucket.lock().unwrap().damages_objects = true;
        assert!(upload(snapshot_of(4096, 0), &next).await.unwrap_err().to_string().starts_with("cannot verify"));
        bucket.lock().unwrap().refuses_deletes = true;
        assert!(store.prune(&keeping(1), &latest).await.unwrap_err().to_string().starts_with("cannot delete"));
        assert_eq!(revisions().await, [100, 101, 7, 8]);
    }
    Ok(())
}

pub fn keeping(last: usize) -> stanchion_etcd::api::Retention {
    stanchion_etcd::api::Retention { last, ..Default::default() }
}
