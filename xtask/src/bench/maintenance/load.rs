//! What an idle agent and a busy controller ask of a real API server. The nodes are only objects.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use stanchion_lab::fault_proxy::FaultProxy;
use stanchion_lab::federation::Rest;
use stanchion_lab::maintenance::fake_nodes;
use stanchion_lab::program::{self, Program};
use stanchion_lab::{Cluster, Lab, wait};
use stanchion_roll::maintenance::agent::state::{Action, AgentState};
use stanchion_roll::maintenance::api::reboot::{self, NodeReboot};

use super::TIME_LIMIT;
use crate::bench::{Scorecard, peak_memory};

const SIZES: [usize; 2] = [250, 1000];
const MAX_UNAVAILABLE: usize = 25;
/// Some requests are polls, whose number depends on how busy the machine is.
const MOST_GROWTH: f64 = 1.1;
const IDLE_TIME: Duration = Duration::from_mins(3);

pub async fn measure(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    let cluster = start(lab, "idle", 1).await?;
    let proxy = FaultProxy::to_cluster(&cluster).await?;
    let controller = spawn(lab, binary, &proxy, "run")?;
    let rest = Rest::new(&cluster);
    wait::until("the controller", || rest.get("nodereboots//node-0")).await?;
    controller.terminate().await?;
    // The idle agent is watched while the controllers work, on other API servers.
    let (agent, requests) = tokio::try_join!(idle_agent(lab, binary, &cluster), controllers(lab, binary))?;

    let (memory, paths) = agent;
    scorecard.check("Idle agent: peak memory", format_args!("{memory:.0} MiB"), "under 40", memory < 40.0);
    let rate = paths.len() as f64 * 60.0 / IDLE_TIME.as_secs_f64();
    scorecard.check("Idle agent: requests a minute", format_args!("{rate:.1}"), "at most 2", rate <= 2.0);
    let others = paths.iter().filter(|path| !path.ends_with(reboot::PLURAL)).count();
    scorecard.check("Idle agent: requests for other objects", others, "0", others == 0);
    let mut per_node = Vec::new();
    for (nodes, (requests, memory, time)) in SIZES.into_iter().zip(requests) {
        let figure = format!("{requests} requests, {memory:.0} MiB, {time:.0?}");
        scorecard.note(&format!("Controller, rebooting {nodes} nodes"), figure);
        per_node.push(requests as f64 / nodes as f64);
    }
    let growth = per_node.last().zip(per_node.first()).map_or(f64::NAN, |(large, small)| large / small);
    let target = format!("at most {MOST_GROWTH}×");
    scorecard.check("Requests a node, large over small", format_args!("{growth:.2}×"), &target, growth <= MOST_GROWTH);
    Ok(())
}

async fn start(lab: &Lab, name: &str, nodes: usize) -> Result<Cluster> {
    let mut cluster = Cluster::start(lab, name).await?;
    cluster.stop_controllers()?;
    let rest = &Rest::new(&cluster);
    let create = |number| async move { fake_nodes::create(rest, &format!("node-{number}")).await };
    stream::iter(0..nodes).map(Ok).try_for_each_concurrent(16, create).await?;
    Ok(cluster)
}

fn spawn(lab: &Lab, binary: &Path, proxy: &FaultProxy, words: &str) -> Result<Program> {
    let home = lab.folder(&format!("home-{}", fastrand::u32(..)))?;
    let context = json!({"name": "it", "context": {"cluster": "it"}});
    let cluster = json!({"name": "it", "cluster": {"server": proxy.url()}});
    fs::write(
        home.join("config"),
        json!({"current-context": "it", "contexts": [context], "clusters": [cluster]}).to_string(),
    )?;
    Program::spawn(&mut program::command(binary, &format!("maintenance {words} --kubeconfig config"), &home))
}

/// Returns its memory, and the paths of its requests once it has reported.
async fn idle_agent(lab: &Lab, binary: &Path, cluster: &Cluster) -> Result<(f64, Vec<String>)> {
    let (proxy, rest) = (FaultProxy::to_cluster(cluster).await?, Rest::new(cluster));
    let agent = spawn(lab, binary, &proxy, "agent --node-id node-0 --reboot-sentinel absent --reboot-command false")?;
    wait::until("the agent", || async {
        rest.get("nodereboots//node-0").await?.get("status").map(drop).context("no status")
    })
    .await?;
    let before = proxy.requests().len();
    tokio::time::sleep(IDLE_TIME).await;
    Ok((peak_memory(agent.id()?)?, proxy.requests().split_off(before)))
}

/// For each size: the controller's requests, its memory, and its time.
async fn controllers(lab: &Lab, binary: &Path) -> Result<Vec<(usize, f64, Duration)>> {
    let mut figures = Vec::new();
    for nodes in SIZES {
        println!("Rebooting {nodes} nodes, {MAX_UNAVAILABLE} at a time");
        let cluster = start(lab, &format!("of-{nodes}"), nodes).await?;
        let (proxy, rest, started) = (FaultProxy::to_cluster(&cluster).await?, Rest::new(&cluster), Instant::now());
        let controller = spawn(lab, binary, &proxy, &format!("run --concurrency {MAX_UNAVAILABLE}"))?;
        wait::until("the controller", || rest.get("nodereboots//node-0")).await?;
        tokio::time::timeout(TIME_LIMIT, act_as_agents(&cluster, nodes)).await??;
        wait::until("the last nodes", || async {
            let lease = rest.get("leases/kube-system/stanchion-roll").await?;
            ensure!(!lease.to_string().contains("finished") && !lease.to_string().contains("leaving"), "{lease}");
            Ok(())
        })
        .await?;
        figures.push((proxy.requests().len(), peak_memory(controller.id()?)?, started.elapsed()));
        // Otherwise its log is printed, with several lines a node.
        fs::remove_file(controller.folder.path().join("stderr"))?;
    }
    Ok(figures)
}

/// Makes the real agent's decisions for every node, until each has been rebooted once.
async fn act_as_agents(cluster: &Cluster, nodes: usize) -> Result<()> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("stanchion.dev", "v1alpha1", reboot::KIND));
    let objects = watcher(Api::<DynamicObject>::all_with(cluster.client(), &kind), watcher::Config::default());
    let mut objects = pin!(objects.default_backoff().applied_objects());
    let (rest, started, mut rebooted) = (Rest::new(cluster), Instant::now(), 0);
    // Each with whether its node has been rebooted.
    let mut agents: BTreeMap<String, (AgentState, bool)> = BTreeMap::new();
    while rebooted < nodes {
        let reboot = NodeReboot::read(&json!(objects.try_next().await?.context("the watch ended")?));
        let (agent, is_new) =
            agents.entry(reboot.node.clone()).or_insert_with(|| (AgentState::new("1".into(), "1".into()), false));
        let mut action = agent.next(&reboot, (!*is_new).then_some(""), started.elapsed());
        if action == Action::Reboot {
            ensure!(!*is_new, "{} is rebooted again", reboot.node);
            fake_nodes::reboot(&rest, &reboot.node).await?;
            (*agent, *is_new, rebooted) = (AgentState::new("2".into(), "2".into()), true, rebooted + 1);
            action = agent.next(&reboot, None, started.elapsed());
        }
        let Action::Write(status) = action else { continue };
        let patch: Value = json!({"metadata": {"resourceVersion": reboot.version}, "status": status});
        match rest.merge(&format!("nodereboots//{}/status", reboot.node), &patch).await {
            Err(error) if !matches!(error.downcast_ref(), Some(kube::Error::Api(it)) if it.code == 409) => bail!(error),
            _ => {}
        }
    }
    Ok(())
}
