//! A holder's power is cut, with the leader elsewhere, with the leader on it, and under the baseline.
//! The cluster has two nodes, and then five.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, DeleteParams};
use stanchion_lab::hetzner::boot_web_node;
use stanchion_lab::load::Load;
use stanchion_lab::{Node, wait};
use tokio::time::sleep;

use super::baseline::Baseline;
use super::deployment::{Deployment, assigned_since};
use super::{Fixture, MOST_TRIALS, Scorecard, Times};

/// Trials share a power cut until they have this many replicas of each kind. More would queue at the one API server, and
/// fail each other's writes to the same Nodes.
const REPLICAS_SIDE_BY_SIDE: usize = 10;
/// Their starts are this far apart, and each cut comes a little later than the one before. That spreads the cuts evenly
/// over the periods of probes and renewals.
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
    let [a, b] = &fixture.nodes;
    // Any other node has no server in a deployment's cloud, but would still be probed as a peer.
    b.set_connected(false).await?;
    forget(fixture, b.name()).await?;
    measure_beside(fixture, &[a], 0, trials, scorecard).await?;

    b.set_connected(true).await?;
    b.restart_kubelet().await?;
    fixture.cluster.wait_for_node(b.name()).await?;
    let (d, e) = tokio::try_join!(boot_web_node(&fixture.cluster, "d"), boot_web_node(&fixture.cluster, "e"))?;
    measure_beside(fixture, &[a, b, &d, &e], MOST_TRIALS, trials, scorecard).await?;
    for node in [d, e] {
        let name = node.name().to_owned();
        node.power_off().await?;
        forget(fixture, &name).await?;
    }
    Ok(())
}

async fn forget(fixture: &Fixture, node: &str) -> Result<()> {
    Ok(Api::<core::Node>::all(fixture.cluster.client()).delete(node, &DeleteParams::default()).await.map(drop)?)
}

/// The trials are numbered from `first`.
async fn measure_beside(
    fixture: &Fixture,
    survivors: &[&Node],
    first: u8,
    trials: u8,
    scorecard: &mut Scorecard,
) -> Result<()> {
    let (mut results, size) = (Results::default(), survivors.len() + 1);
    for (numbers, cut) in (first..first + trials).collect::<Vec<_>>().chunks(REPLICAS_SIDE_BY_SIDE / size).zip(1..) {
        println!("Power cut {cut} among {size} nodes");
        cut_power(fixture, &format!("victim-{size}-{cut}"), survivors, numbers, &mut results).await?;
    }
    let Results { holder, leader_too, baseline, failed_requests } = results;
    scorecard.note(&format!("Power cut to assignment, {size} nodes: baseline"), &baseline);
    for (name, times, limit) in [("  holder dies", &holder, 2.5), ("  holder and leader die", &leader_too, 5.0)] {
        let median = times.median();
        scorecard.note(name, times);
        scorecard.check("    median", format_args!("{median:.2} s"), &format!("at most {limit} s"), median <= limit);
    }
    let gain = baseline.median() / holder.median();
    scorecard.check("  holder dies: sooner than baseline by", format_args!("{gain:.1}×"), "at least 5×", gain >= 5.0);
    scorecard
        .note("  holder dies: requests failed", format_args!("{failed_requests}, at {REQUESTS_A_SECOND} a second"));
    Ok(())
}

async fn cut_power(
    fixture: &Fixture,
    name: &str,
    survivors: &[&Node],
    numbers: &[u8],
    results: &mut Results,
) -> Result<()> {
    let victim = boot_web_node(&fixture.cluster, name).await?;
    let (victim_first, victim_last) = ([&[&victim], survivors].concat(), [survivors, &[&victim]].concat());
    let start = async |(&number, place): (&u8, u32)| {
        sleep(STAGGER * place).await;
        // In the second every node has an address, so the leader has nobody to hand over to.
        let (mut holder, mut leader_too) = (
            Deployment::new(fixture, number, &victim_first, 1).await?,
            Deployment::new(fixture, 2 * MOST_TRIALS + number, &victim_first, u8::MAX).await?,
        );
        let (baseline, ..) = tokio::try_join!(
            Baseline::start(&fixture.cluster, number),
            holder.start(&victim_last),
            leader_too.start(&victim_first)
        )?;
        Ok::<_, anyhow::Error>((holder, leader_too, baseline))
    };
    let mut trials = try_join_all(numbers.iter().zip(0..).map(start)).await?;
    let place = numbers.first().map_or(0, |number| number % MOST_TRIALS);
    sleep(Duration::from_secs(5) + STAGGER / 4 * place.into()).await;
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
    forget(fixture, name).await
}
