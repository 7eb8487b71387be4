//! A continuous backup beside a steady load, and restores of what one client wrote. The store is a real S3 server.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use stanchion_etcd_client::Client;
use stanchion_lab::federation::{LinkState, Relay};
use stanchion_lab::program::{self, Program};
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{Lab, wait};
use tokio::process::{Child, Command};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::bench::{Scorecard, median, peak_memory};

const URL: &str = "http://127.0.0.1:2379";
const WRITES_A_SECOND: u32 = 1000;
const KEYS: u64 = 20_000;
const VALUE_BYTES: usize = 256;
/// With and without the backup in turn, so that a drift of the machine falls on both.
const ROUNDS: usize = 4;
const ROUND: Duration = Duration::from_secs(10);
const OUTAGE: Duration = Duration::from_mins(1);
const REVISIONS: u64 = 100_000;
/// Only for the nine times as many that follow, which are not timed.
const WRITERS: usize = 128;
const METRICS: &str = "127.0.0.1:9379";

struct Fixture<'a> {
    lab: &'a Lab,
    binary: &'a Path,
    server: S3Server,
    relay: Relay,
    client: Client,
    etcd: PathBuf,
}

pub async fn measure(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    let server = S3Server::start().await?;
    server.create_bucket("backups").await?;
    let (relay, client) = (
        Relay::to(server.endpoint().replace("http://", "").parse()?).await?,
        Client::new(URL, None, Duration::from_mins(1))?,
    );
    let fixture = Fixture { lab, binary, server, relay, client, etcd: tools::path(Tool::NewEtcd)? };
    let mut etcd = fixture.start_etcd("load").await?;
    fixture.under_load(scorecard).await?;
    etcd.kill().await?;
    let mut etcd = fixture.start_etcd("restores").await?;
    fixture.restores(scorecard).await?;
    Ok(etcd.kill().await?)
}

impl Fixture<'_> {
    async fn start_etcd(&self, name: &str) -> Result<Child> {
        let mut etcd = Command::new(&self.etcd);
        etcd.arg("--data-dir").arg(self.lab.folder(name)?);
        let etcd = self.lab.spawn(name, etcd.args(["--listen-client-urls", URL, "--advertise-client-urls", URL]))?;
        wait::until("etcd", || async { Ok(self.client.check_health().await?) }).await.map(|()| etcd)
    }

    fn command(&self, words: &str) -> Result<Command> {
        let mut command = program::command(self.binary, &format!("etcd {words}"), &self.lab.folder("history")?);
        command
            .envs(self.server.env())
            .env("S3_ENDPOINT", format!("http://{}", self.relay.address))
            .env("PATH", self.etcd.with_file_name(""));
        Ok(command)
    }

    async fn follow(&self, name: &str) -> Result<Program> {
        let words = format!("backup --follow --endpoints {URL} s3://backups/{name} --listen-addr {METRICS}");
        let backup = Program::spawn(&mut self.command(&words)?)?;
        backup.says("saving every revision after").await.map(|()| backup)
    }

    /// The last revision that a listing of the store shows to be restorable.
    async fn saved_revision(&self, name: &str) -> Result<i64> {
        let listing =
            program::run(&mut self.command(&format!("backups s3://backups/{name} -o json"))?).await?.json()?;
        ensure!(listing.pointer("/histories/0/gaps/0").is_none(), "the history has a gap: {listing}");
        listing.pointer("/histories/0/ranges/0/lastRevision").and_then(Value::as_i64).context("it lists no revision")
    }

    /// Returns how long it took, in milliseconds. Values do not compress.
    async fn write(&self) -> Result<f64> {
        let (key, value) =
            (format!("/key/{}", fastrand::u64(..KEYS)), Vec::from_iter((0..VALUE_BYTES).map(|_| fastrand::u8(..))));
        let started = Instant::now();
        self.client.put(&key, &value).await?;
        Ok(started.elapsed().as_secs_f64() * 1000.0)
    }

    /// At a fixed rate, however slow the replies are. Returns their latencies.
    async fn write_for(&self, span: Duration) -> Result<Vec<f64>> {
        let (mut ticks, mut writes) = (interval(Duration::from_secs(1) / WRITES_A_SECOND), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        let (count, mut latencies) = (usize::try_from(span.as_secs() * u64::from(WRITES_A_SECOND))?, Vec::new());
        while latencies.len() < count {
            tokio::select! {
                _ = ticks.tick(), if latencies.len() + writes.len() < count => writes.push(self.write()),
                Some(latency) = writes.next() => latencies.push(latency?),
            }
        }
        Ok(latencies)
    }

    /// The longest that a revision of the cluster stays out of the store, while `load` runs. It does not ask the backup.
    async fn longest_lag<T>(&self, name: &str, load: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        let mut longest = Duration::ZERO;
        let sample = async {
            loop {
                let (started, revision) = (Instant::now(), self.client.revision().await?);
                while self.saved_revision(name).await? < revision {
                    ensure!(started.elapsed() < wait::DEFAULT_TIMEOUT, "revision {revision} is never saved");
                    sleep(Duration::from_millis(200)).await;
                }
                longest = longest.max(started.elapsed());
            }
        };
        let result = tokio::select! {
            result = load => result?,
            failed = sample => return failed,
        };
        Ok((result, longest))
    }

    async fn under_load(&self, scorecard: &mut Scorecard) -> Result<()> {
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            without.extend(self.write_for(ROUND).await?);
            let backup = self.follow(&format!("round-{round}")).await?;
            with.extend(self.write_for(ROUND).await?);
            backup.kill().await?;
        }
        let (without, with) = (median(without), median(with));
        let rise = 100.0 * (with / without - 1.0);
        scorecard.note(
            "Median write latency at 1,000 a second",
            format_args!("{without:.3} ms, and {with:.3} ms beside the backup"),
        );
        scorecard.check("  its rise", format_args!("{rise:+.1}%"), "+10%", rise <= 10.0);

        let backup = self.follow("lag").await?;
        let (_, lag) = self.longest_lag("lag", self.write_for(3 * ROUND)).await?;
        scorecard.check("  the longest lag", format_args!("{lag:.2?}"), "5 s", lag < Duration::from_secs(5));
        let memory = peak_memory(backup.id()?)?;
        scorecard.check("  the backup's peak memory", format_args!("{memory:.1} MiB"), "64 MiB", memory < 64.0);

        self.relay.set(LinkState::Cut);
        self.write_for(OUTAGE).await?;
        self.relay.set(LinkState::Open);
        let (_, lag) = self.longest_lag("lag", self.write_for(2 * ROUND)).await?;
        self.until_saved("lag").await?;
        let memory = peak_memory(backup.id()?)?;
        scorecard.note("After a minute without the store", format_args!("no gap, and caught up in {lag:.2?}"));
        scorecard.check("  the backup's peak memory", format_args!("{memory:.1} MiB"), "64 MiB", memory < 64.0);
        backup.kill().await
    }

    async fn until_saved(&self, name: &str) -> Result<i64> {
        let revision = self.client.revision().await?;
        wait::until("the backup to catch up", || async {
            ensure!(self.saved_revision(name).await? >= revision);
            Ok(revision)
        })
        .await
    }

    async fn restores(&self, scorecard: &mut Scorecard) -> Result<()> {
        let (backup, started) = (self.follow("restores").await?, Instant::now());
        for _ in 0..REVISIONS {
            self.write().await?;
        }
        let (writing, short) = (started.elapsed(), self.until_saved("restores").await?);
        let mut more = futures::stream::iter(0..9 * REVISIONS).map(|_| self.write()).buffer_unordered(WRITERS);
        while more.next().await.transpose()?.is_some() {}
        let long = self.until_saved("restores").await?;
        backup.kill().await?;

        let (time, memory) = self.restore(short).await?;
        scorecard.note("100,000 revisions", format_args!("written in {writing:.1?}, restored in {time:.1?}"));
        scorecard.check(
            "  against the writing",
            format_args!("{:.3}x", time.div_duration_f64(writing)),
            "1/3",
            time * 3 <= writing,
        );
        let (long_time, long_memory) = self.restore(long).await?;
        scorecard.note("1,000,000 revisions", format_args!("restored in {long_time:.1?}"));
        scorecard.note(
            "Peak memory of a restore, and of its etcd",
            format_args!("{memory:.1?} MiB, then {long_memory:.1?} MiB"),
        );
        let growth = long_memory.iter().sum::<f64>() / memory.iter().sum::<f64>();
        scorecard.check(
            "  for ten times the history",
            format_args!("{growth:.2}x"),
            "no more, within 10%",
            growth <= 1.1,
        );
        Ok(())
    }

    /// How long it took, and the peak memory of the command and of the programs that it ran.
    async fn restore(&self, revision: i64) -> Result<(Duration, [f64; 2])> {
        let words = format!("restore s3://backups/restores --to-revision {revision} --to-file {revision}.db");
        let (started, restore, mut peaks) = (Instant::now(), Program::spawn(&mut self.command(&words)?)?, [0.0_f64; 2]);
        let id = restore.id()?;
        // A process that has ended has no memory to read.
        while let Ok(own) = peak_memory(id) {
            ensure!(started.elapsed() < Duration::from_mins(30), "the restore does not end");
            let tasks = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
            let children: String =
                tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
            let of_children = children.split_whitespace().filter_map(|child| peak_memory(child.parse().ok()?).ok());
            peaks = [own, of_children.fold(peaks[1], f64::max)];
            sleep(Duration::from_millis(20)).await;
        }
        let time = started.elapsed();
        restore.end().await?.says(&format!("Wrote revision {revision} "))?;
        ensure!(peaks.iter().all(|peak| *peak > 0.0), "the memory of the restore or of its etcd was never read");
        Ok((time, peaks))
    }
}
