//! The steps of the maintenance, and the kills between them.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use stanchion_lab::aws::{Instance, Replacements, State};
use stanchion_lab::etcd_fixture::WriteChecker;
use stanchion_lab::load::Load;
use stanchion_lab::wait;
use tokio::time::{sleep, timeout};

use crate::fixture::{SOLO_PORT, WEB_PORT, ready_workers};
use crate::programs::{Running, last_lines};
use crate::results::Requests;
use crate::{ADDRESS, Fixture, InvariantChecker, Measurements, NAME};

const TIME_LIMIT: Duration = Duration::from_mins(20);
const REQUESTS_A_SECOND: u32 = 20;
const WRITES_A_SECOND: u32 = 20;
/// A Lease takes up to 15 seconds to lapse, so that much of each is spent waiting.
const SECONDS_BETWEEN_KILLS: Range<u64> = 10..70;

/// Replaces every node of east, while faults are injected. It can be repeated on the same fixture.
pub struct Maintenance<'a> {
    fixture: &'a Fixture,
    print: fn(&str),
    spares_controllers: bool,
    random_kills: Option<u64>,
    kills: Cell<u32>,
}

impl<'a> Maintenance<'a> {
    pub fn new(fixture: &'a Fixture, print: fn(&str)) -> Self {
        Self { fixture, print, spares_controllers: false, random_kills: None, kills: Cell::new(0) }
    }

    /// Adds kills at random times to the two that it always has.
    pub fn with_random_kills(self, seed: u64) -> Self {
        Self { random_kills: Some(seed), ..self }
    }

    /// Only the roller is killed, so that the controllers' memory can be followed.
    pub fn sparing_controllers(self, spares_controllers: bool) -> Self {
        Self { spares_controllers, ..self }
    }

    /// Fails if a step does. Whether it did harm is for [`Measurements::require_clean`] to say.
    pub async fn perform(self) -> Result<Measurements> {
        let (fixture, cloud, started) = (self.fixture, self.fixture.east.cloud(), Instant::now());
        let before = cloud.instances();
        let old: Vec<_> = before.iter().filter(|instance| instance.state == State::Running).cloned().collect();
        let load = |port| Load::start((ADDRESS, port).into(), "/", REQUESTS_A_SECOND, TIME_LIMIT);
        let (web, solo) = (load(WEB_PORT)?, load(SOLO_PORT)?);
        let write_checker = WriteChecker::start(&fixture.etcd, WRITES_A_SECOND).await?;

        let steps = async { timeout(TIME_LIMIT, self.steps(&old)).await.context("the maintenance did not end")? };
        let ((), violations) = fixture.with_controllers_log(InvariantChecker::new(fixture, 3).during(steps)).await?;
        let (web, solo, writes) = (web.stop().await?, solo.stop().await?, write_checker.audit().await?);
        let reroutes = fixture.address.reroutes().await;
        let requests = [("three replicas", web), ("a single replica", solo)].map(|(service, report)| Requests {
            service,
            resets: report.reset_by(&reroutes),
            report,
        });
        let (nodes, kills, took) = (Replacements::of(cloud, &before), self.kills.get(), started.elapsed());
        Ok(Measurements { nodes, requests, writes, kills, violations, took })
    }

    async fn steps(&self, old: &[Instance]) -> Result<()> {
        self.diff().await?;
        self.drain().await?;
        self.say(format!("$ stanchion rolling-update cluster {NAME} --yes"));
        self.fixture.east.outdate_all()?;
        self.roll(old).await?;
        self.fixture.until_bad_objects_are_dealt_with().await?;
        self.show("fed undrain east").await?;
        self.fixture.until_workers([2, 2]).await?;
        self.fixture.etcd.until_healthy().await?;
        self.say("  Each cluster has two workers again.");
        Ok(())
    }

    fn say(&self, line: impl AsRef<str>) {
        (self.print)(line.as_ref());
    }

    fn quote(&self, text: &str) {
        text.lines().filter(|line| !line.is_empty()).for_each(|line| self.say(format!("  {line}")));
    }

    async fn show(&self, words: &str) -> Result<()> {
        self.say(format!("$ stanchion {words}"));
        self.fixture.run(words).await.map(|text| self.quote(&text))
    }

    async fn diff(&self) -> Result<()> {
        let words = "diff stack:east desired.yaml";
        self.fixture.change_the_stack()?;
        self.say("! The desired stack has a new image, and renames a resource.");
        self.say(format!("$ stanchion {words}"));
        let output = self.fixture.output(words).await?;
        let (text, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        let verdict = text.lines().last().unwrap_or_default();
        let is_right = verdict.contains("(1 renamed)") && verdict.ends_with("Instances roll in 1 group.");
        ensure!(output.status.code() == Some(2) && is_right, "the diff says:\n{text}{stderr}");
        self.quote(verdict);
        Ok(())
    }

    /// East gives a worker up only when west has one more.
    async fn drain(&self) -> Result<()> {
        let Fixture { east_api, west_api, .. } = self.fixture;
        let shortage = async {
            loop {
                // In this order, since east's number only falls and west's only rises.
                let workers = ready_workers(east_api).await? + ready_workers(west_api).await?;
                ensure!(workers >= 4, "the drain left {workers} of 4 workers ready");
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            drained = self.show("fed drain east") => drained?,
            shortage = shortage => return shortage,
        }
        self.fixture.until_workers([0, 4]).await
    }

    async fn roll(&self, old: &[Instance]) -> Result<()> {
        let mut roller = self.fixture.start_roller()?;
        self.disrupt_the_controllers(&mut roller).await?;
        self.disrupt_the_roller(&mut roller, old).await?;
        let mut rng = self.random_kills.map(fastrand::Rng::with_seed);
        loop {
            let until_next_kill =
                rng.as_mut().map_or(TIME_LIMIT, |rng| Duration::from_secs(rng.u64(SECONDS_BETWEEN_KILLS)));
            if let Ok(status) = timeout(until_next_kill, roller.child.wait()).await {
                ensure!(status?.success(), "the roll failed:\n{}", self.log_tail(&roller));
                self.say(format!("  Every node is new. The address is on {}.", self.holder()));
                return Ok(());
            }
            if self.spares_controllers || rng.as_mut().is_some_and(fastrand::Rng::bool) {
                self.restart(&mut roller, "at random").await?;
            } else {
                self.kill_controllers("at random").await?;
                self.fixture.start_controllers().await?;
            }
        }
    }

    async fn disrupt_the_controllers(&self, roller: &mut Running) -> Result<()> {
        let etcd = &self.fixture.etcd;
        self.until_during_roll(roller, "a fourth etcd member", async || Ok(etcd.pods().await?.len() > 3)).await?;
        self.say("  The first node is cordoned and held, while an etcd member joins on its successor.");
        if !self.spares_controllers {
            self.kill_controllers("as that member joins").await?;
        }
        self.fixture.store_bad_objects().await?;
        self.say("! The etcd cluster is marked Failed, and then edited.");
        self.say("! The floating IP's Lease loses its acquireTime.");
        self.say("! A FederatedConfigMap without a spec is stored.");
        self.fixture.start_controllers().await
    }

    async fn disrupt_the_roller(&self, roller: &mut Running, old: &[Instance]) -> Result<()> {
        let fixture = self.fixture;
        let is_gone = |instance: &Instance| {
            fixture.east.cloud().instance(&instance.launch.instance_id).is_ok_and(|now| now.state != State::Running)
        };
        self.until_during_roll(roller, "the first node to end", async || Ok(old.iter().any(is_gone))).await?;
        self.say(format!("  The first node is gone. The address is on {}.", self.holder()));
        fixture.break_the_kubeconfig(&roller.log_name).await.with_context(|| self.log_tail(roller))?;
        self.say("! The roller's kubeconfig fails to load.");
        self.until_during_roll(roller, "the second drain", async || Ok(!fixture.draining_nodes().is_empty())).await?;
        fixture.write_kubeconfigs()?;
        self.restart(roller, "in the middle of the second drain").await
    }

    /// Waits for a moment of the roll, and fails if the roller ends first.
    async fn until_during_roll(
        &self,
        roller: &mut Running,
        what: &str,
        condition: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        let moment = wait::until(what, || async { condition().await?.then_some(()).context("not yet") });
        let outcome = tokio::select! {
            outcome = moment => outcome,
            status = roller.child.wait() => Err(anyhow::anyhow!("the roller ended ({}) before {what}", status?)),
        };
        let Err(error) = outcome else { return Ok(()) };
        bail!("{error:#}\n\nThe roller:\n{}", self.log_tail(roller))
    }

    async fn kill_controllers(&self, when: &str) -> Result<()> {
        self.fixture.kill_controllers().await?;
        self.count_kill("controllers are", when);
        Ok(())
    }

    async fn restart(&self, roller: &mut Running, when: &str) -> Result<()> {
        roller.child.kill().await?;
        self.count_kill("roller is", when);
        *roller = self.fixture.start_roller()?;
        Ok(())
    }

    fn count_kill(&self, who: &str, when: &str) {
        self.kills.update(|kills| kills + 1);
        self.say(format!("! The {who} killed {when}, and started again."));
    }

    fn holder(&self) -> String {
        self.fixture.east.cloud().address_holder(ADDRESS).unwrap_or_else(|| "no node".into())
    }

    fn log_tail(&self, roller: &Running) -> String {
        last_lines(&self.fixture.lab.log(&roller.log_name))
    }
}
