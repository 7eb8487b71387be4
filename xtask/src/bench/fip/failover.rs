//! A holder's power is cut, with the leader elsewhere, with the leader on it, and under the baseline.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use stanchion_lab::hetzner::boot_web_node;
use stanchion_lab::load::Load;
use stanchion_lab::wait;
use tokio::time::sleep;

use super::baseline::Baseline;
use super::deployment::{Deployment, assigned_since};
use super::{Fixture, Scorecard, Times};

/// So many trials of each kind share one power cut.
const SIDE_BY_SIDE: usize = 5;
/// Their starts are this far apart, which spreads the cut evenly over the periods of probes and renewals.
const STAGGER: Duration = Duration::from_millis(400);
const REQUESTS_A_SECOND: u32 = 10;

#[derive(Default)]
struct Results {
    holder: Times,
    leader_too: Times,
    baseline: Times,
    failed_requests: u64,
}

pub async fn measure(fixture: &Fixture, trials: u8, scorecard: &mut Scorecard) -> Result<()> {
    let mut results = Results::default();
    for (numbers, cut) in (0..trials).collect::<Vec<_>>().chunks(SIDE_BY_SIDE).zip(1..) {
        println!("Power cut {cut}");
        cut_power(fixture, &format!("victim-{cut}"), numbers, &mut results).await?;
    }
    let Results { holder, leader_too, baseline, failed_requests } = results;
    scorecard.note("Power cut to assignment: baseline", &baseline);
    scorecard.note("  holder dies", &holder);
    scorecard.note("  holder and leader die", &leader_too);
    let (gain, share) = (baseline.median() / holder.median(), leader_too.median() / baseline.median());
    scorecard.check("Holder dies: sooner than baseline by", format_args!("{gain:.1}×"), "at least 5×", gain >= 5.0);
    scorecard.check("Both die: time over baseline", format_args!("{share:.2}×"), "at most 1×", share <= 1.0);
    scorecard.note("Holder dies: requests failed", format_args!("{failed_requests}, at {REQUESTS_A_SECOND} a second"));
    Ok(())
}

async fn cut_power(fixture: &Fixture, name: &str, numbers: &[u8], results: &mut Results) -> Result<()> {
    let ([a, b], victim) = (&fixture.nodes, boot_web_node(&fixture.cluster, name).await?);
    let nodes = [&victim, a, b];
    let start = async |(&number, place): (&u8, u32)| {
        sleep(STAGGER * place).await;
        let (mut holder, mut leader_too) = (
            Deployment::new(fixture, number, &nodes, 1).await?,
            Deployment::new(fixture, 100 + number, &nodes, 2).await?,
        );
        // In the second, both replicas' nodes have an address, so the leader has nobody to hand over to.
        let (leader_elsewhere, leader_first) = ([a, b, &victim], [&victim, a]);
        let (baseline, ..) = tokio::try_join!(
            Baseline::start(&fixture.cluster, number),
            holder.start(&leader_elsewhere),
            leader_too.start(&leader_first)
        )?;
        Ok::<_, anyhow::Error>((holder, leader_too, baseline))
    };
    let mut trials = try_join_all(numbers.iter().zip(0..).map(start)).await?;
    sleep(Duration::from_secs(5)).await;
    let mut loads = Vec::new();
    for (holder, leader_too, _) in &trials {
        ensure!(holder.leader().await? != name && leader_too.leader().await? == name, "a leader is out of place");
        loads.push(Load::start(holder.address, "/", REQUESTS_A_SECOND, wait::DEFAULT_TIMEOUT)?);
    }

    let cut = Timestamp::now();
    trials.iter_mut().for_each(|(.., baseline)| baseline.kill_leader());
    victim.power_off().await?;
    for (holder, leader_too, baseline) in &trials {
        results.holder.add(cut, holder.assigned_since(cut).await?);
        results.leader_too.add(cut, leader_too.assigned_since(cut).await?);
        results.baseline.add(cut, assigned_since(&baseline.cloud, cut).await?);
    }
    for (load, (holder, leader_too, _)) in loads.into_iter().zip(trials) {
        results.failed_requests += load.stop().await?.failed;
        tokio::try_join!(holder.stop(), leader_too.stop())?;
    }
    Ok(())
}
