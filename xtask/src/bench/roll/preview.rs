//! A preview of 100 groups on a real API server, with 500 nodes and then with 5,000. The nodes are only objects.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use stanchion_lab::aws::{FakeAws, GroupSpec, NoMachines, Options, Source};
use stanchion_lab::{Cluster, Lab};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

use super::TIME_LIMIT;
use crate::bench::{Scorecard, peak_memory};

const NAME: &str = "large";
const GROUPS: u32 = 100;
const PODS_A_NODE: usize = 4;
const PODS: &str = "/api/v1/namespaces/default/pods";
const HASH: &str = "5d8f7c9b64";
/// Of `DescribeInstances`.
const PAGE: u32 = 1000;

pub async fn measure(lab: &Lab, binary: &Path, scorecard: &mut Scorecard) -> Result<()> {
    let mut cluster = Cluster::start(lab, NAME).await?;
    cluster.stop_controllers()?;
    let cloud = FakeAws::start(Arc::new(NoMachines::default()), Options::default())?;
    let groups: Vec<_> = (0..GROUPS).map(|number| format!("group-{number}")).collect();
    for name in &groups {
        cloud.create_template(name, "")?;
        let group = GroupSpec { max: 100, ..GroupSpec::new(name, 0, Source::latest(name)) };
        cloud.create_group(group.tagged(&format!("kubernetes.io/cluster/{NAME}"), "owned"))?;
        for number in 0..PODS_A_NODE {
            create(&cluster, "/apis/apps/v1/namespaces/default/deployments", deployment(&app(name, number))).await?;
        }
    }

    let mut calls = Vec::new();
    for nodes in [500, 5000] {
        println!("Growing to {nodes} nodes with {PODS_A_NODE} pods each");
        let before = cloud.instances().len();
        groups.iter().try_for_each(|name| cloud.update_group(name, |group| group.desired = nodes / GROUPS))?;
        cloud.settle(TIME_LIMIT).await?;
        let new = cloud.instances().into_iter().skip(before).map(|instance| instance.launch);
        let objects = new.flat_map(|launch| objects_of(&launch.instance_id, &launch.group));
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(16, |(path, object)| create(&cluster, path, object))
            .await?;
        groups.iter().try_for_each(|name| cloud.create_template_version(name, "").map(drop))?;

        let count_calls = || cloud.calls().values().sum::<u64>();
        let (before, started) = (count_calls(), Instant::now());
        let (listed, memory) = tokio::time::timeout(TIME_LIMIT, preview(binary, &cluster, &cloud)).await??;
        ensure!(listed == nodes as usize, "the preview lists {listed} instances");
        calls.push(count_calls() - before);
        scorecard.note(&format!("Preview of {nodes}: time"), format_args!("{:.1?}", started.elapsed()));
        scorecard.note(&format!("Preview of {nodes}: cloud calls"), count_calls() - before);
        scorecard.check(
            &format!("Preview of {nodes}: peak memory"),
            format_args!("{memory:.0} MiB"),
            "under 100",
            memory < 100.0,
        );
    }
    let more = calls.last().zip(calls.first()).map_or(0, |(large, small)| large.saturating_sub(*small));
    let pages = 4500_u32.div_ceil(PAGE);
    scorecard.check(
        "More calls for 4,500 more instances",
        more,
        &format!("at most their {pages} pages"),
        more <= pages.into(),
    );
    Ok(())
}

/// How many instances it lists, and its peak memory.
async fn preview(binary: &Path, cluster: &Cluster, cloud: &FakeAws) -> Result<(usize, f64)> {
    let mut command = Command::new(binary);
    command.env_clear().envs(cloud.env()).env("KUBECONFIG", cluster.kubeconfig()).kill_on_drop(true);
    let mut child = command.args(["rolling-update", "cluster", NAME, "-o", "json"]).stdout(Stdio::piped()).spawn()?;
    // The preview is printed last and is more than a pipe holds, so the process is at its end and still there.
    let mut stdout = BufReader::new(child.stdout.take().context("no stdout")?);
    stdout.fill_buf().await?;
    let memory = peak_memory(child.id().context("no process")?)?;
    let mut text = String::new();
    stdout.read_to_string(&mut text).await?;
    ensure!(child.wait().await?.success(), "the preview failed");
    let preview: Value = serde_json::from_str(&text)?;
    Ok((preview.get("instances").and_then(Value::as_array).map_or(0, Vec::len), memory))
}

async fn create(cluster: &Cluster, path: &str, object: Value) -> Result<()> {
    let request =
        http::Request::post(path).header("content-type", "application/json").body(object.to_string().into_bytes())?;
    cluster.client().request_text(request).await?;
    // A pod is created without its status.
    if let (PODS, Some(name)) = (path, object.pointer("/metadata/name").and_then(Value::as_str)) {
        let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        let patch = http::Request::patch(format!("{PODS}/{name}/status"));
        let patch =
            patch.header("content-type", "application/merge-patch+json").body(ready.to_string().into_bytes())?;
        cluster.client().request_text(patch).await?;
    }
    Ok(())
}

fn app(group: &str, number: usize) -> String {
    format!("{group}-{number}")
}

fn deployment(app: &str) -> Value {
    let labels = json!({"app": app});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    json!({"metadata": {"name": app}, "spec": {"replicas": 50, "selector": {"matchLabels": labels}, "template": template}})
}

/// A Node as large as a kubelet makes it, with 50 images, and its pods, each of which a roll would surge.
fn objects_of(id: &str, group: &str) -> Vec<(&'static str, Value)> {
    let image =
        |number| json!({"names": [format!("registry.example.com/app-{number}@sha256:{number:064}")], "sizeBytes": 1});
    let node = json!({
        "metadata": {"name": id, "labels": {
            "kubernetes.io/hostname": id, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "pool": group,
            "node.kubernetes.io/instance-type": "t3.medium", "topology.kubernetes.io/zone": "us-east-1a",
        }},
        "spec": {"providerID": format!("aws:///us-east-1a/{id}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "images": Vec::from_iter((0..50).map(image))},
    });
    let pod = |number| {
        let app = app(group, number);
        let (set, labels) = (format!("{app}-{HASH}"), json!({"app": app, "pod-template-hash": HASH}));
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": set, "controller": true});
        json!({
            "metadata": {"name": format!("{set}-{id}"), "labels": labels, "ownerReferences": [owner]},
            "spec": {"nodeName": id, "containers": [{"name": "app", "image": "app"}]},
        })
    };
    let pods = (0..PODS_A_NODE).map(|number| (PODS, pod(number)));
    [("/api/v1/nodes", node)].into_iter().chain(pods).collect()
}
