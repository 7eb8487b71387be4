//! Three real nodes that are rebooted in place, under the workloads that people really run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use stanchion_lab::everyday::{Placement, Workloads};
use stanchion_lab::program::command;
use stanchion_lab::{Cluster, Lab, RemoteControl, node_is_ready, wait};
use tokio::process::Command;

use crate::support::*;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const ALL: &str = "-l pool=metal";
const ACCEPTING: &str = "--allow-data-loss=everyday/bare --keeps-disks";
/// Every Service but that of `db`, whose one pod must not run twice.
const KEPT_UP: [&str; 6] = ["edge", "nodisrupt", "pair", "scratch", "solo", "web"];

stanchion_lab::scenarios! {
    mod main_lane;
    async |lab| {
        let metal = Metal::start(&lab).await?;
        in_turn [
            a_command_that_restarts_only_the_kubelet_finishes(&metal),
            a_command_that_loses_its_connection_to_the_reboot_finishes(&metal),
        ];
        let placement = Placement { pair: "node-1", db: Some("node-2"), solo: "node-3" };
        let workloads = Workloads::deploy(&metal.cluster, placement).await?;
        in_turn [
            everyday_workloads_fail_no_request_but_those_that_the_preview_names(&metal, &workloads),
            an_abort_after_a_kill_in_mid_surge_leaves_nothing_behind(&metal, &workloads),
            the_same_reboots_without_a_roll_fail_requests(&metal, &workloads),
        ];
    }
}

struct Metal {
    lab: Lab,
    cluster: Cluster,
    remote: RemoteControl,
}

impl Metal {
    async fn start(lab: &Lab) -> Result<Self> {
        let cluster = Cluster::start(lab, NAME).await?;
        let nodes = futures::future::try_join_all(NODES.map(|name| cluster.add_node(name))).await?;
        let metal = Self { lab: lab.clone(), cluster, remote: RemoteControl::of(nodes).await? };
        let label = Patch::Merge(json!({"metadata": {"labels": {"pool": "metal"}}}));
        for name in NODES {
            metal.nodes().patch(name, &PatchParams::default(), &label).await?;
        }
        Ok(metal)
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.cluster.client())
    }

    fn roll(&self, flags: &str, line: &str) -> Result<Command> {
        let mut command = rolling_update(command(STANCHION, "", &self.lab.folder("operator")?), flags);
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.args(["--replace-with", line]);
        Ok(command)
    }

    /// Of a node that is Ready.
    async fn boot_id(&self, name: &str) -> Result<String> {
        let node = self.nodes().get(name).await?;
        ensure!(node_is_ready(&node), "{name} is not Ready");
        Ok(node.status.and_then(|status| status.node_info).context("it has no nodeInfo")?.boot_id)
    }

    async fn boot_ids(&self) -> Result<BTreeSet<String>> {
        Ok(futures::future::try_join_all(NODES.map(|name| self.boot_id(name))).await?.into_iter().collect())
    }
}

fn only(node: &str) -> String {
    format!("-l kubernetes.io/hostname={node}")
}

async fn a_command_that_restarts_only_the_kubelet_finishes(metal: &Metal) -> Result<()> {
    let before = metal.boot_id("node-1").await?;
    // By default the roll would also wait a minute to see that no reboot follows.
    let flags = format!("{} --done-when kubelet", only("node-1"));
    let roll = metal.roll(&flags, &metal.remote.restart_kubelet_command())?;
    Roll::start(roll)?.ends("done").await?;
    assert_eq!(metal.lab.log("node-1/kubelet").matches("\"Started kubelet\"").count(), 2);
    assert_eq!(metal.boot_id("node-1").await?, before);
    assert_eq!(marks_left(&metal.cluster).await?, [""; 0]);
    Ok(())
}

async fn a_command_that_loses_its_connection_to_the_reboot_finishes(metal: &Metal) -> Result<()> {
    let before = metal.boot_id("node-2").await?;
    let line = format!("{}; exit 255", metal.remote.reboot_command());
    let events = Roll::start(metal.roll(&only("node-2"), &line)?)?.ends("done").await?;
    assert_eq!(events.iter().filter(|event| event["action"] == "run-command").count(), 1);
    assert_ne!(metal.boot_id("node-2").await?, before);
    assert_eq!(marks_left(&metal.cluster).await?, [""; 0]);
    Ok(())
}

/// The entries of one of the preview's lists, for all nodes.
fn listed<'a>(preview: &'a Value, list: &str) -> Vec<&'a Value> {
    let instances = preview["instances"].as_array().unwrap().iter();
    instances.flat_map(|instance| instance[list].as_array().into_iter().flatten()).collect()
}

/// Their codes, each with the workload that its pod or claim is named after.
fn reasons(preview: &Value, list: &str) -> BTreeSet<String> {
    let describe = |reason: &Value| {
        let name = reason["pod"].as_str().or(reason["claim"].as_str()).unwrap_or_default();
        let workload = name.trim_start_matches("everyday/").trim_start_matches("data-").split('-').next().unwrap();
        format!("{} {workload}", reason["code"].as_str().unwrap())
    };
    listed(preview, list).into_iter().map(describe).collect()
}

fn set<const N: usize>(items: [&str; N]) -> BTreeSet<String> {
    items.map(String::from).into()
}

async fn everyday_workloads_fail_no_request_but_those_that_the_preview_names(
    metal: &Metal,
    workloads: &Workloads,
) -> Result<()> {
    let reboot = metal.remote.reboot_command();
    let by_default = json_of(run(&mut metal.roll(&format!("{ALL} -o json"), &reboot)?).await?)?;
    assert_eq!(reasons(&by_default, "blockers"), set(["bare-pod bare", "local-volume db", "unready-budget crash"]));

    let (before, load) = (metal.boot_ids().await?, workloads.start_load(TIMEOUT)?);
    let mut roll = Roll::start(metal.roll(&format!("{ALL} {ACCEPTING}"), &reboot)?)?;
    let preview = roll.until("preview").await?;
    let mut lifted = BTreeSet::from_iter(workloads.unblock(&roll.until("unready-budget").await?).await?);
    while roll.events.iter().filter(|event| event["event"] == "replaced").count() < 2 {
        roll.until("replaced").await?;
    }
    // Only the node with unfinished work is left. A roll that did not wait would cordon it at once.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_ne!(metal.nodes().get("node-3").await?.spec.unwrap().unschedulable, Some(true));
    for event in &roll.events {
        lifted.extend(workloads.unblock(event).await?);
    }
    roll.ends("done").await?;
    let requests = load.stop().await?;
    requests.iter().for_each(|(service, report)| eprintln!("{service}: {report}"));

    for service in KEPT_UP {
        let report = &requests[service];
        assert!(report.failed == 0 && report.served > 100 && !report.ran_out, "{service}: {report}");
    }
    assert!(workloads.job_has_succeeded().await?);
    assert_eq!(Vec::from_iter(lifted), ["crash", "migrate", "nodisrupt"]);
    let after = metal.boot_ids().await?;
    assert!(after.len() == 3 && after.is_disjoint(&before), "{before:?} became {after:?}");
    assert_eq!(marks_left(&metal.cluster).await?, [""; 0]);
    assert_eq!(surged(workloads).await?, [""; 0]);

    let name = |workload: &Value| workload["name"].as_str().unwrap().to_owned();
    let down: BTreeSet<_> = listed(&preview, "downtime").iter().map(|reason| name(&reason["workload"])).collect();
    assert_eq!(down, set(["db"]));
    let surges: BTreeSet<_> = listed(&preview, "surges").into_iter().map(name).collect();
    assert_eq!(surges, set(["nodisrupt", "pair", "scratch", "solo", "web"]));
    assert_eq!(reasons(&preview, "waitsFor"), set(["work migrate", "work nodisrupt"]));
    assert_eq!(reasons(&preview, "losses"), set(["pod-lost bare", "temporary-files-lost scratch"]));
    assert_eq!(reasons(&preview, "blockers"), set(["unready-budget crash"]));
    Ok(())
}

/// The pods that are out of their ReplicaSets.
async fn surged(workloads: &Workloads) -> Result<Vec<String>> {
    let pods = workloads.pods().list(&ListParams::default()).await?;
    let marked = pods.iter().filter(|pod| pod.annotations().keys().any(|key| key.starts_with("roll.stanchion.dev/")));
    Ok(marked.map(ResourceExt::name_any).collect())
}

async fn pods_of(workloads: &Workloads, app: &str) -> Result<Vec<Pod>> {
    Ok(workloads.pods().list(&ListParams::default().labels(&format!("app={app}"))).await?.items)
}

async fn an_abort_after_a_kill_in_mid_surge_leaves_nothing_behind(metal: &Metal, workloads: &Workloads) -> Result<()> {
    let node =
        pods_of(workloads, "solo").await?.pop().and_then(|pod| pod.spec?.node_name).context("solo has no node")?;
    let (flags, load) = (format!("{} {ACCEPTING}", only(&node)), workloads.start_load(TIMEOUT)?);
    let mut roll = Roll::start(metal.roll(&flags, "false")?)?;
    let surges_solo = |event: &Value| event["code"] == "successor" && event["message"].to_string().contains("/solo-");
    while !roll.events.last().is_some_and(surges_solo) {
        workloads.unblock(&roll.until("waiting").await?).await?;
    }
    roll.kill().await?;
    assert!(surged(workloads).await?.iter().any(|pod| pod.starts_with("solo-")));

    Roll::start(metal.roll(&format!("{flags} --abort"), "false")?)?.ends("aborted").await?;
    assert_eq!(marks_left(&metal.cluster).await?, [""; 0]);
    assert_eq!(surged(workloads).await?, [""; 0]);
    wait::until("each Deployment to have its own pods and no more", || async {
        for (app, replicas) in [("solo", 1), ("pair", 2), ("web", 3), ("scratch", 1), ("nodisrupt", 1)] {
            let pods = pods_of(workloads, app).await?;
            let owned = pods.iter().filter(|pod| !pod.owner_references().is_empty()).count();
            ensure!((pods.len(), owned) == (replicas, replicas), "{app} has {} pods, and owns {owned}", pods.len());
        }
        Ok(())
    })
    .await?;
    let requests = load.stop().await?;
    assert!(KEPT_UP.iter().all(|service| requests[service].failed == 0), "{requests:#?}");
    Ok(())
}

/// The control: a loop that reboots each node and waits for it to be Ready. It ends as soon as it has shown the harm.
async fn the_same_reboots_without_a_roll_fail_requests(metal: &Metal, workloads: &Workloads) -> Result<()> {
    workloads.until_serving().await?;
    let load = workloads.start_load(TIMEOUT)?;
    let reboots = async {
        for node in NODES {
            let before = metal.boot_id(node).await?;
            metal.remote.reboot(node).await?;
            wait::until("the node to be back", || async {
                ensure!(metal.boot_id(node).await? != before, "it has its old boot ID");
                Ok(())
            })
            .await?;
        }
        anyhow::Ok(())
    };
    let harm = wait::until("every Service to fail a request", || async {
        let failed: BTreeMap<_, _> = load.so_far().into_iter().map(|(name, report)| (name, report.failed)).collect();
        ensure!(KEPT_UP.iter().all(|service| failed[service] > 0), "{failed:?}");
        eprintln!("failed requests: {failed:?}");
        Ok(())
    });
    tokio::select! {
        harm = harm => harm,
        Err(error) = reboots => Err(error),
    }
}
