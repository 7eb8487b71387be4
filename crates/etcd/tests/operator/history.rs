//! Continuous backups of a real etcd to a folder, and what is restored from them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use age::secrecy::ExposeSecret;
use anyhow::{Result, ensure};
use jiff::Timestamp;
use stanchion_etcd::api::{Cadence, Moment, Retention};
use stanchion_etcd::history::restore_keys::{self, Difference, Keys, keys_in_cluster, keys_in_state};
use stanchion_etcd::history::{Access, Archive, Depth, Follower, Options, PrivateEtcd, Programs, load, replay};
use stanchion_etcd::observe::Connection;
use stanchion_etcd::snapshot::{Database, Identities, Recipients};
use stanchion_etcd::tls::ClientCredentials;
use stanchion_etcd_client::{Client, Login, Operation};
use stanchion_lab::etcd_fixture::VERSIONS;
use stanchion_lab::tools::Tool;
use stanchion_lab::{requirements, wait};
use tempfile::TempDir;

use crate::local_etcd::LocalEtcd;

struct Local {
    url: String,
    archive: Archive,
}

impl Access for Local {
    async fn members(&self) -> stanchion_etcd::Result<Vec<Connection>> {
        let credentials = ClientCredentials { tls: None, login: Some(Login::new("root", "hunter2")) };
        Ok(vec![Connection::to_url(&self.url, &credentials)?])
    }

    async fn archive(&self) -> stanchion_etcd::Result<Archive> {
        Ok(self.archive.clone())
    }
}

struct Fixture {
    program: PathBuf,
    folder: TempDir,
    archive: Archive,
    identities: Identities,
}

impl Fixture {
    fn new(tool: Tool) -> Result<Option<Self>> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (Some(program), folder) = (requirements::tool(tool)?, tempfile::tempdir()?) else { return Ok(None) };
        let archive = Archive::on_disk(&folder.path().join("my backups #1"))?;
        Ok(Some(Self { program, folder, archive, identities: Identities::default() }))
    }

    /// Every one has the same cluster ID.
    async fn etcd(&self, name: &str) -> Result<LocalEtcd> {
        LocalEtcd::start(&self.program, &self.folder.path().join(name), &[]).await
    }

    fn follower(&self, etcd: &LocalEtcd, options: Options) -> Follower<Local> {
        Follower::new("test".into(), Local { url: etcd.url.clone(), archive: self.archive.clone() }, options)
    }

    /// Runs `work` while a backup that has caught up is following, and lets it catch up again.
    async fn following<T>(
        &self,
        etcd: &LocalEtcd,
        options: Options,
        work: impl AsyncFnOnce(&Follower<Local>) -> Result<T>,
    ) -> Result<T> {
        let follower = self.follower(etcd, options);
        let working = async {
            caught_up(&follower).await?;
            let result = work(&follower).await?;
            caught_up(&follower).await.map(|()| result)
        };
        tokio::select! {
            never = follower.run() => match never {},
            result = working => result,
        }
    }

    async fn keys_at(&self, moment: Moment) -> stanchion_etcd::Result<Vec<String>> {
        let state = load(&self.archive, moment, &self.identities, b"", self.folder.path()).await?;
        Ok(keys_in_state(&state, b"")?.into_keys().map(|key| String::from_utf8(key).unwrap()).collect())
    }

    async fn restored(&self, moment: Moment) -> Result<(PrivateEtcd, Keys)> {
        let programs = Programs::in_folders(&[self.program.with_file_name("")]).unwrap();
        let (state, file) = (
            load(&self.archive, moment, &self.identities, b"", self.folder.path()).await?,
            self.folder.path().join("restored.db"),
        );
        replay(&state, &programs, 0, &file).await?;
        let (revision, etcd) = (Database::open(&file)?.revision()?, PrivateEtcd::start(&programs, &file).await?);
        assert!(revision > 1_000_000_000 && !etcd.client.has_revision(revision - 1).await?);
        let keys = keys_in_cluster(&etcd.client, b"", revision).await?;
        Ok((etcd, keys))
    }

    /// In order.
    fn files(&self, kind: &str) -> Vec<PathBuf> {
        let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
        let mut files: Vec<_> =
            entries(&self.folder.path().join("my backups #1")).flat_map(|it| entries(&it.join(kind))).collect();
        files.sort();
        files
    }
}

async fn caught_up(follower: &Follower<Local>) -> Result<()> {
    let now = Timestamp::now();
    wait::until("the backup to catch up", || async {
        let progress = follower.progress();
        ensure!(progress.complete_until > Some(now), "{progress:?}");
        Ok(())
    })
    .await
}

async fn put(client: &Client, key: &str, value: &[u8], lease: i64) -> Result<i64> {
    Ok(client.transact(vec![], vec![Operation::Put { key: key.into(), value: value.into(), lease }]).await?.unwrap())
}

fn contents(keys: &Keys) -> Vec<(&[u8], &[u8], i64)> {
    keys.values().map(|entry| (entry.key.as_slice(), entry.value.as_slice(), entry.lease)).collect()
}

#[tokio::test]
async fn every_version_is_replayed_with_its_leases_and_the_order_of_its_keys() -> Result<()> {
    let of_version = async |tool| {
        let Some(fixture) = Fixture::new(tool)? else { return Ok(()) };
        let etcd = fixture.etcd("etcd").await?;
        let client = &etcd.client;
        client.grant_lease(7, 500).await?;
        put(client, "old-lease", b"1", 7).await?;
        put(client, "created-again", b"1", 0).await?;
        put(client, "deleted", b"1", 0).await?;
        let write = async |_: &_| {
            client.grant_lease(8, 300).await?;
            for key in ["lock/z", "lock/a", "lock/m"] {
                put(client, key, b"", 8).await?;
            }
            put(client, "lock/z", b"still first", 8).await?;
            let delete = |key: &str| Operation::Delete { key: key.into() };
            client.transact(vec![], vec![delete("created-again"), delete("deleted")]).await?;
            put(client, "created-again", b"2", 0).await?;
            // More than one message of a watch, one segment and one transaction hold.
            for number in 0..3 {
                put(client, &format!("large-{number}"), &vec![number; 1_200_000], 0).await?;
            }
            Ok(client.revision().await?)
        };
        let revision = fixture.following(&etcd, Options::default(), write).await?;

        let (restored, keys) = fixture.restored(Moment::Latest).await?;
        assert!(contents(&keys) == contents(&keys_in_cluster(client, b"", revision).await?), "{tool:?}");
        assert_eq!((restored.client.lease_ttl(7).await?, restored.client.lease_ttl(8).await?), (Some(500), Some(300)));
        let created = ["lock/z", "lock/a", "lock/m"].map(|key| keys[key.as_bytes()].create_revision);
        assert!(created.is_sorted_by(|a, b| a < b), "{created:?}");
        assert_eq!(keys[b"created-again".as_slice()].version, 1);
        anyhow::Ok(())
    };
    futures::future::try_join_all(VERSIONS.map(of_version)).await.map(drop)
}

#[tokio::test]
async fn two_writers_make_one_chain_and_an_idle_cluster_causes_no_writes() -> Result<()> {
    let Some(fixture) = Fixture::new(Tool::NewEtcd)? else { return Ok(()) };
    let etcd = fixture.etcd("etcd").await?;
    let every_second = Options { cadence: "* * * * * *".parse()?, ..Options::default() };
    let write = async |second: &Follower<Local>| {
        for number in 0..50 {
            put(&etcd.client, &format!("key-{number}"), b"", 0).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        caught_up(second).await
    };
    fixture
        .following(&etcd, Options::default(), async |_| fixture.following(&etcd, Options::default(), write).await)
        .await?;
    let [mut history] = fixture.archive.histories(Depth::All).await?.try_into().unwrap();
    fixture.archive.check_segments(&mut history).await?;
    assert!(
        history.segments.windows(2).all(|pair| pair[0].last + 1 == pair[1].name.first) && history.gaps().is_empty()
    );
    assert_eq!(fixture.keys_at(Moment::Revision(51)).await?.len(), 50);

    let rest = async |follower: &Follower<Local>| {
        wait::until("a snapshot of the last revision", || async {
            ensure!(follower.progress().snapshot.is_some_and(|snapshot| snapshot.least_revision == 51));
            Ok(())
        })
        .await?;
        let state = async || {
            anyhow::Ok((fixture.files("segments"), fixture.files("snapshots"), etcd.client.status().await?.raft_index))
        };
        let before = state().await?;
        tokio::time::sleep(Duration::from_secs(4)).await;
        assert_eq!(state().await?, before);
        Ok(())
    };
    fixture.following(&etcd, every_second, rest).await
}

#[tokio::test]
async fn a_cluster_that_has_gone_back_begins_a_new_history_even_when_it_has_overtaken_the_old() -> Result<()> {
    let Some(fixture) = Fixture::new(Tool::NewEtcd)? else { return Ok(()) };
    for (name, before, during) in [("first", 0, 5), ("behind", 1, 1), ("overtaken", 30, 1)] {
        let etcd = fixture.etcd(name).await?;
        let write = async |count| {
            for number in 0..count {
                put(&etcd.client, &format!("{name}-{number}"), b"", 0).await?;
            }
            anyhow::Ok(())
        };
        write(before).await?;
        fixture.following(&etcd, Options::default(), async |_| write(during).await).await?;
    }
    let ranges = |it: &stanchion_etcd::history::History| {
        Vec::from_iter(it.ranges().iter().map(|it| (it.first_revision, it.last_revision)))
    };
    let histories = fixture.archive.histories(Depth::All).await?;
    assert_eq!(Vec::from_iter(histories.iter().map(ranges)), [[(1, 6)], [(2, 3)], [(31, 32)]]);
    assert_eq!(fixture.keys_at(Moment::Revision(4)).await?, ["first-0", "first-1", "first-2"]);
    for moment in [Moment::Revision(2), Moment::Latest] {
        assert!(fixture.keys_at(moment).await.unwrap_err().to_string().starts_with("several histories"));
    }
    let archive = Archive::on_disk(fixture.archive.name_of(histories[1].id).as_ref())?;
    assert_eq!(Fixture { archive, ..fixture }.keys_at(Moment::Latest).await?, ["behind-0"]);
    Ok(())
}

#[tokio::test]
async fn a_time_is_restored_only_if_it_is_known_which_revision_was_current() -> Result<()> {
    let Some(fixture) = Fixture::new(Tool::NewEtcd)? else { return Ok(()) };
    let (etcd, pause) =
        (fixture.etcd("etcd").await?, async |millis| tokio::time::sleep(Duration::from_millis(millis)).await);
    let too_early = Timestamp::now();
    let write = async |follower: &Follower<Local>| {
        put(&etcd.client, "early", b"", 0).await?;
        caught_up(follower).await?;
        let between = Timestamp::now();
        caught_up(follower).await?;
        put(&etcd.client, "late", b"", 0).await.map(|_| between)
    };
    let between = fixture.following(&etcd, Options::default(), write).await?;
    put(&etcd.client, "unseen", b"", 0).await?;
    pause(2500).await;
    let unwatched = Timestamp::now();
    fixture.following(&etcd, Options::default(), async |_| Ok(())).await?;

    assert_eq!(fixture.keys_at(Moment::Time(between)).await?, ["early"]);
    let refusal = async |time| fixture.keys_at(Moment::Time(time)).await.unwrap_err().to_string();
    assert!(refusal(too_early).await.contains("the nearest that can be restored is revision 1 ("));
    assert!(refusal(unwatched).await.contains("no backup was running"));
    assert!(
        refusal(unwatched + Duration::from_mins(10)).await.contains("the nearest that can be restored is revision 4 (")
    );
    Ok(())
}

#[tokio::test]
#[allow(deprecated, reason = "most keys that people have are X25519")]
async fn a_change_to_the_users_is_saved_and_what_is_encrypted_needs_its_key() -> Result<()> {
    let of_version = async |tool, (public, secret): (String, String)| {
        let Some(mut fixture) = Fixture::new(tool)? else { return Ok(()) };
        let etcd = fixture.etcd("etcd").await?;
        let client = etcd.client.with_login(Some(Login::new("root", "hunter2")));
        put(&client, "in-snapshot", b"canary-canary", 0).await?;
        let options = Options { recipients: Recipients::parse(&[format!(" {public}\n")])?, ..Options::default() };
        let write = async |follower: &Follower<Local>| {
            let mut last = follower.progress().snapshot;
            for words in [
                "user add root:old",
                "user grant-role root root",
                "user passwd root --interactive=false",
                "auth enable",
            ] {
                let mut etcdctl = tokio::process::Command::new(fixture.program.with_file_name("etcdctl"));
                etcdctl.args(["--endpoints", &etcd.url, "--command-timeout=30s"]).args(words.split(' '));
                stanchion_lab::program::run_with_input(&mut etcdctl, b"hunter2\n").await?.succeeded()?;
                last = wait::until("a snapshot with the change", || async {
                    let snapshot = follower.progress().snapshot;
                    ensure!(snapshot.is_some() && snapshot != last);
                    Ok(snapshot)
                })
                .await?;
            }
            put(&client, "in-segment", b"canary-canary", 0).await
        };
        fixture.following(&etcd, options, write).await?;

        for file in [fixture.files("segments").split_off(1), fixture.files("snapshots")].concat() {
            let bytes = std::fs::read(file)?;
            assert!(
                bytes.windows(21).any(|it| it == b"age-encryption.org/v1")
                    && !bytes.windows(6).any(|it| it == b"canary")
            );
        }
        assert!(
            fixture.keys_at(Moment::Latest).await.unwrap_err().to_string().contains("it is encrypted: give the key")
        );
        let file =
            |key: &str| [("key.txt".to_owned(), format!("\u{feff}# created: today\r\n{key}\r\n").into_bytes())].into();
        fixture.identities = Identities::parse(&file(age::x25519::Identity::generate().to_string().expose_secret()))?;
        assert!(fixture.keys_at(Moment::Latest).await.unwrap_err().to_string().contains("other recipients"));
        fixture.identities = Identities::parse(&file(&secret))?;
        let (restored, keys) = fixture.restored(Moment::Latest).await?;
        assert!(keys.len() == 2 && restored.client.has_authentication().await?, "{tool:?}");
        anyhow::Ok(())
    };
    let (classic, hybrid) = (age::x25519::Identity::generate(), age::pq::Identity::generate());
    let classic = (classic.to_public().to_string(), classic.to_string().expose_secret().to_owned());
    let hybrid = (hybrid.to_public().to_string(), hybrid.to_string().expose_secret().to_owned());
    assert!(Recipients::parse(&[classic.0.clone(), hybrid.0.clone()]).is_err());
    assert!(!Recipients::parse(std::slice::from_ref(&classic.1)).unwrap_err().to_string().contains(&classic.1));
    tokio::try_join!(of_version(Tool::Etcd, classic), of_version(Tool::NewEtcd, hybrid)).map(drop)
}

#[tokio::test]
async fn pruning_leaves_what_is_kept_and_a_damaged_snapshot_gives_way_to_an_earlier_one() -> Result<()> {
    let Some(fixture) = Fixture::new(Tool::NewEtcd)? else { return Ok(()) };
    let etcd = fixture.etcd("etcd").await?;
    let often = Options { cadence: Cadence::Every(Duration::from_secs(1)), ..Options::default() };
    let write_twice = async |follower: &Follower<Local>| {
        for _ in 0..2 {
            let revision = put(&etcd.client, &format!("key-{}", etcd.client.revision().await?), b"", 0).await?;
            wait::until("its snapshot", || async {
                ensure!(follower.progress().snapshot.is_some_and(|snapshot| snapshot.revision == revision));
                Ok(())
            })
            .await?;
        }
        Ok(())
    };
    fixture.following(&etcd, often.clone(), write_twice).await?;
    let newest = fixture.files("snapshots").pop().unwrap();
    std::fs::File::options().write(true).open(newest)?.set_len(100)?;
    assert_eq!(fixture.keys_at(Moment::Latest).await?, ["key-1", "key-2"]);

    let retention = Some(Retention { every_revision_in_second: 1, ..Retention::default() });
    fixture.following(&etcd, Options { retention, ..often }, write_twice).await?;
    assert!(fixture.keys_at(Moment::Revision(2)).await.is_err() && fixture.files("segments").len() <= 2);
    assert_eq!(fixture.keys_at(Moment::Revision(5)).await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_key_that_changes_after_it_was_compared_is_not_written() -> Result<()> {
    let Some(fixture) = Fixture::new(Tool::NewEtcd)? else { return Ok(()) };
    let etcd = fixture.etcd("etcd").await?;
    let client = &etcd.client;
    client.grant_lease(1, 500).await?;
    for (key, lease) in [("a/taken", 0), ("a/free", 0), ("a/leased", 1)] {
        put(client, key, b"then", lease).await?;
    }
    let then = keys_in_cluster(client, b"a/", client.revision().await?).await?;
    client.transact(vec![], vec![Operation::DeletePrefix { prefix: b"a/".into() }]).await?;
    let items = restore_keys::compare(client, b"a/", then).await?.items;
    assert!(items.iter().all(|item| item.difference == Difference::Missing));

    put(client, "a/taken", b"now", 0).await?;
    client.revoke_lease(1).await?;
    let left = restore_keys::write(client, &Vec::from_iter(&items)).await?;
    assert_eq!(Vec::from_iter(left.iter().map(|item| item.entry.key.as_slice())), [b"a/taken".as_slice(), b"a/leased"]);
    let now = keys_in_cluster(client, b"", client.revision().await?).await?;
    assert_eq!(contents(&now), [(b"a/free".as_slice(), b"then".as_slice(), 0), (b"a/taken", b"now", 0)]);
    Ok(())
}
