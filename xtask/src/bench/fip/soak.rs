//! Nothing happens but restarts of kubelets, on a busy machine: false moves, requests to the cloud, and memory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use stanchion_lab::hetzner::{Server, boot_web_node};

use super::deployment::Deployment;
use super::{Fixture, Scorecard};
use crate::bench::peak_memory;

const SERVERS: u8 = 50;
/// The nodes take turns, the leader's too.
const KUBELET_RESTARTS_EVERY: Duration = Duration::from_secs(20);

pub async fn measure(fixture: &Fixture, length: Duration, burners: usize, scorecard: &mut Scorecard) -> Result<()> {
    let ([a, b], c) = (&fixture.nodes, boot_web_node(&fixture.cluster, "c").await?);
    let mut deployment = Deployment::new(fixture, 202, &[a, b, &c], 2).await?;
    (4..=SERVERS).for_each(|number| _ = deployment.cloud.add_server(Server::new(&format!("other-{number}"), number)));
    deployment.start(&[&c, a, b]).await?;

    println!("Idling for {length:?} beside {burners} busy loops");
    let (calls_before, ticks_before, burning) = (deployment.cloud.calls().len(), processor_ticks()?, Arc::new(()));
    for _ in 0..burners {
        let burning = Arc::downgrade(&burning);
        std::thread::spawn(move || while std::hint::black_box(&burning).strong_count() > 0 {});
    }
    let restarts = length.as_secs() / KUBELET_RESTARTS_EVERY.as_secs();
    for (node, _) in [a, b, &c].into_iter().cycle().zip(0..restarts) {
        tokio::try_join!(node.restart_kubelet(), tokio::time::sleep(KUBELET_RESTARTS_EVERY).map(Ok))?;
    }
    drop(burning);

    let (calls, ticks) = (deployment.cloud.calls(), processor_ticks()?);
    let busy = 100.0 * (1.0 - (ticks.idle - ticks_before.idle) / (ticks.all - ticks_before.all));
    let moves = calls.iter().filter(|call| call.is_assignment()).count();
    let hourly = (calls.len() - calls_before) as f64 * 3600.0 / length.as_secs_f64();
    let peaks = deployment.process_ids().into_iter().map(peak_memory).collect::<Result<Vec<_>>>()?;
    ensure!(peaks.len() == 3, "a replica has ended");
    let peak = peaks.into_iter().fold(0.0, f64::max);
    scorecard.check("Processors busy", format_args!("{busy:.0}%"), "at least 90%", busy >= 90.0);
    scorecard.note("Kubelet restarts", restarts);
    scorecard.check("False moves", moves, "0", moves == 0);
    scorecard.check("Requests to the cloud an hour", format_args!("{hourly:.0}"), "under 200", hourly < 200.0);
    scorecard.check("Most memory of a replica", format_args!("{peak:.1} MiB"), "under 40 MiB", peak < 40.0);
    deployment.stop().await
}

struct Ticks {
    all: f64,
    idle: f64,
}

/// Of the whole machine, since it started.
fn processor_ticks() -> Result<Ticks> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(str::parse).collect::<Result<_, _>>()?;
    Ok(Ticks { all: fields.iter().sum(), idle: fields.get(3..5).context("/proc/stat is cut short")?.iter().sum() })
}
