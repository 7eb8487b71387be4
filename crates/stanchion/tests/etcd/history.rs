//! Continuous backups without Kubernetes: three real members, a real S3 server, and the commands as users type them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use serde_json::Value;
use stanchion_etcd::history::restore_keys::keys_in_cluster;
use stanchion_etcd::history::{PrivateEtcd, Programs};
use stanchion_etcd::snapshot::Database;
use stanchion_etcd_client::{Client, Operation, Tls};
use stanchion_lab::etcd::Etcd;
use stanchion_lab::fault_proxy::FaultProxy;
use stanchion_lab::pki::Authority;
use stanchion_lab::program::{self, Ended, Program};
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{manual, wait};
use tempfile::TempDir;
use tokio::process::Command;

use crate::fixture::STANCHION;

const BUCKET: &str = "s3://backups/etcd/prod";

type Contents = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

struct Fixture {
    etcd: Etcd,
    clients: Vec<Client>,
    home: TempDir,
    /// The flags that reach the cluster.
    endpoints: String,
    variables: Vec<(&'static str, String)>,
    etcd_folder: PathBuf,
}

impl Fixture {
    async fn start(size: u8) -> Result<Option<Self>> {
        let (authority, home) = (Authority::new("etcd")?, tempfile::tempdir()?);
        let Some(etcd) = Etcd::start(size, &authority, &[]).await? else { return Ok(None) };
        let identity = authority.issue("client", None, &[])?;
        identity.write(home.path(), "client")?;
        std::fs::write(home.path().join("ca.crt"), &authority.identity.certificate)?;
        let tls = Tls {
            ca: authority.identity.certificate.clone(),
            certificate: identity.certificate,
            key: identity.key,
            server_name: Some(Etcd::SERVER_NAME.into()),
        };
        let urls: Vec<_> = (0..size).map(|member| etcd.url(member)).collect();
        let clients = urls
            .iter()
            .map(|url| Client::new(url, Some(&tls), Duration::from_secs(10)))
            .collect::<Result<Vec<_>, _>>()?;
        wait::until("a leader", || async { Ok(clients[0].check_health().await?) }).await?;
        let endpoints = format!(
            "--endpoints {} --cacert ca.crt --cert client.crt --key client.key --server-name {}",
            urls.join(","),
            Etcd::SERVER_NAME
        );
        let etcd_folder = tools::path(Tool::Etcd)?.with_file_name("");
        Ok(Some(Self { etcd, clients, home, endpoints, variables: Vec::new(), etcd_folder }))
    }

    fn command(&self, words: &str) -> Command {
        let mut command = program::command(STANCHION, &format!("etcd {words}"), self.home.path());
        command.envs(self.variables.clone()).env("PATH", &self.etcd_folder).env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    async fn run(&self, words: &str) -> Result<Ended> {
        program::run(&mut self.command(words)).await
    }

    async fn follow(&self, destination: &str) -> Result<Program> {
        let backup = Program::spawn(&mut self.command(&format!("backup --follow {} {destination}", self.endpoints)))?;
        backup.says("saving every revision after").await.map(|()| backup)
    }

    /// The first and last revision of each range, once the last has reached the cluster's present revision.
    async fn until_saved(&self, source: &str, client: &Client) -> Result<Vec<(i64, i64)>> {
        let revision = wait::until("a leader", || async { Ok(client.revision().await?) }).await?;
        wait::until("the backup to catch up", || async {
            let ranges = ranges(&self.run(&format!("backups {source} -o json")).await?.json()?);
            ensure!(ranges.last().is_some_and(|(_, last)| *last >= revision), "it has {ranges:?}, and not {revision}");
            Ok(ranges)
        })
        .await
    }

    /// What a real etcd holds that starts from the restored file.
    async fn restored(&self, source: &str, revision: i64) -> Result<Contents> {
        let file = self.home.path().join(format!("{revision}.db"));
        self.run(&format!("restore {source} --to-revision {revision} --to-file {revision}.db"))
            .await?
            .says("Wrote revision")?;
        let programs = Programs::in_folders(std::slice::from_ref(&self.etcd_folder)).context("no etcd")?;
        let contents =
            contents(&PrivateEtcd::start(&programs, &file).await?.client, Database::open(&file)?.revision()?).await;
        std::fs::remove_file(file)?;
        contents
    }
}

fn ranges(listing: &Value) -> Vec<(i64, i64)> {
    let ranges = listing["histories"][0]["ranges"].as_array().into_iter().flatten();
    ranges.map(|it| (it["firstRevision"].as_i64().unwrap(), it["lastRevision"].as_i64().unwrap())).collect()
}

async fn contents(client: &Client, revision: i64) -> Result<Contents> {
    Ok(keys_in_cluster(client, b"", revision).await?.into_iter().map(|(key, it)| (key, (it.value, it.lease))).collect())
}

fn put(key: &str, value: &str, lease: i64) -> Operation {
    Operation::Put { key: key.into(), value: value.into(), lease }
}

/// Puts, range deletes, transactions, and leases that are revoked or run out. Any of them may fail.
async fn write_at_random(client: &Client, rng: &mut fastrand::Rng) {
    let mut key = || format!("{}/{}", rng.char('a'..='e'), rng.u8(..12));
    let (one, other, value, lease) = (key(), format!("txn/{}", key()), rng.u64(..).to_string(), rng.i64(1..12));
    let operations = match rng.u8(..20) {
        0 => vec![Operation::DeletePrefix { prefix: format!("{}/", rng.char('a'..='e')).into() }],
        1 => return drop(client.revoke_lease(lease).await),
        2..6 => vec![put(&other, &value, 0), Operation::Delete { key: one.into() }],
        6..11 => {
            let _ = client.grant_lease(lease, if lease % 2 == 0 { 2 } else { 600 }).await;
            vec![put(&one, &value, lease)]
        }
        _ => vec![put(&one, &value, 0)],
    };
    let _ = client.transact(Vec::new(), operations).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn random_revisions_are_restored_exactly_through_kills_elections_compaction_an_outage_and_damage() -> Result<()> {
    let Some(mut fixture) = Fixture::start(3).await? else { return Ok(()) };
    let server = S3Server::start().await?;
    let (objects, proxy) = (server.create_bucket("backups").await?, FaultProxy::to_cloud(&server.endpoint()).await?);
    fixture.variables = server.env();
    fixture.variables.push(("S3_ENDPOINT", proxy.url()));

    let (mut rng, is_writing) = (stanchion_fault_injection::seed::rng(), AtomicBool::new(true));
    let (mut writer_rng, clients) = (rng.fork(), fixture.clients.clone());
    let (steady, pause) = (&clients[0], async |millis| tokio::time::sleep(Duration::from_millis(millis)).await);
    let writing = async {
        while is_writing.load(Ordering::Relaxed) {
            write_at_random(steady, &mut writer_rng).await;
            pause(10).await;
        }
    };
    let mut expected = BTreeMap::new();
    let disturbing = async {
        let mut backup = fixture.follow(BUCKET).await?;
        for _ in 0..2 {
            pause(rng.u64(500..2600)).await;
            backup.kill().await?;
            backup = fixture.follow(BUCKET).await?;
        }
        proxy.set_down(true);
        backup.says("the backup is behind").await?;
        proxy.set_down(false);
        let [(first, last)] = fixture.until_saved(BUCKET, steady).await?[..] else {
            panic!("the outage has left a gap")
        };
        for revision in [first, rng.i64(first..=last), rng.i64(first..=last), last] {
            expected.insert(revision, contents(steady, revision).await?);
        }

        backup.kill().await?;
        pause(500).await;
        let compacted = steady.revision().await?;
        steady.compact(compacted).await?;
        // Without the member that stays, so that the backup is on one that is about to lead or to die.
        fixture.endpoints = fixture.endpoints.replace(&format!("{},", fixture.etcd.url(0)), "");
        let backup = fixture.follow(BUCKET).await?;
        fixture.until_saved(BUCKET, steady).await?;
        let doomed = rng.u8(1..3);
        wait::until("the doomed member to lead", || async {
            let id = clients[usize::from(doomed)].status().await?.member;
            futures::future::join_all(clients.iter().map(|client| client.move_leader(id))).await;
            ensure!(steady.status().await?.leader == Some(id));
            Ok(())
        })
        .await?;
        fixture.etcd.kill(doomed);
        fixture.until_saved(BUCKET, steady).await?;
        pause(2500).await;
        let ranges = fixture.until_saved(BUCKET, steady).await?;
        backup.terminate().await?.says("The backup has every revision up to")?;
        anyhow::Ok((ranges, compacted))
    };
    let (disturbed, ()) = tokio::join!(
        async {
            let result = disturbing.await;
            is_writing.store(false, Ordering::Relaxed);
            result
        },
        writing
    );
    let (ranges, compacted) = disturbed?;
    let [(_, before_gap), (first, last)] = ranges[..] else { panic!("{ranges:?}") };
    for revision in [rng.i64(first..=last), last] {
        expected.insert(revision, contents(steady, revision).await?);
    }
    for (revision, expected) in &expected {
        assert_eq!(&fixture.restored(BUCKET, *revision).await?, expected, "at revision {revision}");
    }

    let refusal =
        async |revision| fixture.run(&format!("restore {BUCKET} --to-revision {revision} --to-file refused.db")).await;
    refusal(compacted - 1)
        .await?
        .fails_with(&format!("the nearest that can be restored are revision {before_gap} ("))?;
    fixture.run(&format!("backups {BUCKET}")).await?.says("a gap: etcd compacted them")?;

    let mut segments: Vec<_> = objects.list(None).map_ok(|object| object.location).try_collect().await?;
    segments.retain(|path| path.as_ref().contains("/segments/"));
    segments.sort();
    let damaged = &segments[segments.len() - 2];
    let damaged_from: i64 = damaged.filename().unwrap().split('-').next().unwrap().parse()?;
    let mut bytes = objects.get(damaged).await?.bytes().await?.to_vec();
    *bytes.iter_mut().nth_back(40).unwrap() ^= 1;
    objects.put(damaged, bytes.into()).await?;
    let (_, last) = self::ranges(&fixture.run(&format!("backups {BUCKET} -o json")).await?.json()?)[1];
    refusal(last).await?.fails_with(&format!("the nearest that can be restored is revision {} (", damaged_from - 1))?;
    fixture.run(&format!("backups {BUCKET} --check")).await?.says("a gap: a segment is damaged")?;
    assert_eq!(fixture.restored(BUCKET, damaged_from - 1).await?, contents(steady, damaged_from - 1).await?);
    assert!(!fixture.home.path().join("refused.db").exists());
    Ok(())
}

#[tokio::test]
async fn deleted_keys_come_back_and_nothing_else_changes() -> Result<()> {
    let Some(fixture) = Fixture::start(1).await? else { return Ok(()) };
    let (client, endpoints) = (&fixture.clients[0], &fixture.endpoints);
    let write = async |operations| anyhow::Ok(client.transact(Vec::new(), operations).await?.unwrap());
    let backup = fixture.follow("history").await?;
    client.grant_lease(1, 600).await?;
    client.grant_lease(2, 600).await?;
    let many = (0..100).map(|number| put(&format!("/app/{number}"), "then", 0));
    let special = [put("/app/live", "then", 1), put("/app/ended", "then", 2), put("/app/\u{1b}[2J", "then", 0)];
    let revision =
        write(many.chain(special).chain([put("/apple", "then", 0), put("/registry/pods/a", "then", 0)]).collect())
            .await?;
    let then = contents(client, revision).await?;
    let key = age::pq::Identity::generate();
    std::fs::write(fixture.home.path().join("key.txt"), age::secrecy::ExposeSecret::expose_secret(&key.to_string()))?;
    fixture.run(&format!("backup {endpoints} then.db --recipient {}", key.to_public())).await?.says("Saved")?;
    write(vec![Operation::DeletePrefix { prefix: "/".into() }]).await?;
    client.revoke_lease(2).await?;
    let later = write(vec![put("/app/7", "now", 0), put("/app/new", "now", 0), put("/other", "now", 0)]).await?;

    let restore = async |words: &str| fixture.run(&format!("restore-keys {endpoints} {words}")).await;
    let from_cluster = format!("--prefix /app/ --to-revision {revision}");
    let preview = restore(&from_cluster).await?.says("Nothing was changed. Add --yes")?;
    for words in [
        "missing: 101",
        "without --overwrite, since they have changed: 1",
        "leases have ended: 1\n  /app/ended",
        "\\u{1b}[2J",
    ] {
        program::contains(&preview, words)?;
    }
    assert_eq!(client.revision().await?, later);
    restore(&format!("{from_cluster} --yes")).await?.says("Wrote 101 of 101 keys")?;
    let mut expected = then.clone();
    expected.retain(|key, _| key.starts_with(b"/app/") && key != b"/app/ended");
    expected.extend(contents(client, later).await?);
    assert_eq!(contents(client, client.revision().await?).await?, expected);

    fixture.until_saved("history", client).await?;
    client.compact(client.revision().await?).await?;
    restore(&from_cluster).await?.fails_with("has compacted revision")?;
    restore("--prefix /app/ --to-time latest").await?.fails_with("etcd keeps no times")?;
    restore(&format!("history/ {from_cluster} --overwrite --delete --yes")).await?.says("Wrote 2 of 2 keys")?;
    restore("then.db --prefix /").await?.fails_with("it is encrypted")?;
    restore("then.db --identity key.txt --prefix / --yes").await?.fails_with("need --allow-kubernetes")?;
    restore("then.db --identity key.txt --prefix /").await?.says("the garbage collector")?;
    restore("then.db --identity key.txt --prefix / --yes --allow-kubernetes").await?.says("Wrote 2 of 2 keys")?;
    let mut expected = then;
    expected.remove(b"/app/ended".as_slice());
    expected.insert("/other".into(), ("now".into(), 0));
    assert_eq!(contents(client, client.revision().await?).await?, expected);
    backup.terminate().await?.succeeded()?;

    // The manual's lines, with this cluster's flags.
    let lines = manual::lines("etcd-recovery", "Without Kubernetes")?;
    for line in lines.iter().map(|line| line.replace("--endpoints $ENDPOINTS", endpoints)) {
        let words =
            line.replace("$SOURCE", "history").replace("$PREFIX", "/app/").replace("$REVISION", &revision.to_string());
        fixture.run(words.trim_start_matches("stanchion etcd ")).await?.succeeded()?;
    }
    fixture.run("restore history --to-file snapshot.db").await?.fails_with("snapshot.db exists")?;
    fixture.run("restore history --to-file other.db").await?.fails_with("add --to-revision")
}
