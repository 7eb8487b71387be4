//! Running the binary, and reading what it leaves in a cluster.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams, Patch, PatchParams};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stanchion_lab::Cluster;
use stanchion_lab::aws::{Event, FakeAws};
pub use stanchion_lab::program::run;
use stanchion_lab::program::{Ended, Program};
use tokio::process::Command;

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");
pub const NAME: &str = "lab.example.com";
pub const TIMEOUT: Duration = Duration::from_mins(10);

/// Requires success, and returns stdout as JSON.
pub fn json_of(ended: Ended) -> Result<Value> {
    ended.succeeded()?;
    ended.json()
}

/// Adds `rolling-update cluster NAME` and `flags`, which are split at spaces.
pub fn rolling_update(mut command: Command, flags: &str) -> Command {
    command.args(["rolling-update", "cluster", NAME]).args(flags.split_whitespace());
    command
}

/// A roll under way, seen through its JSON events.
pub struct Roll {
    program: Program,
    pub events: Vec<Value>,
}

impl Roll {
    pub fn start(mut command: Command) -> Result<Self> {
        Ok(Self { program: Program::spawn(command.args(["--yes", "-o", "json"]))?, events: Vec::new() })
    }

    async fn next(&mut self) -> Result<Option<&Value>> {
        let Some(line) = self.program.next_line().await? else { return Ok(None) };
        let event: Value = serde_json::from_str(&line)?;
        eprintln!("{} {} {}", event["time"], event["event"], event.get("message").unwrap_or(&event));
        self.events.push(event);
        Ok(self.events.last())
    }

    /// The next event whose `action`, `code` or kind is `name`.
    pub async fn until(&mut self, name: &str) -> Result<Value> {
        while let Some(event) = self.next().await? {
            if ["event", "action", "code"].iter().any(|field| event[field] == name) {
                return Ok(event.clone());
            }
        }
        bail!("the roll ended before {name}")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.program.signal(signal)
    }

    pub async fn kill(self) -> Result<()> {
        self.program.kill().await
    }

    /// Waits for the end, and requires this outcome and its exit code.
    pub async fn ends(mut self, outcome: &str) -> Result<Vec<Value>> {
        let finished = self.until("finished").await?;
        ensure!(finished["outcome"] == outcome, "{finished}");
        self.program.end().await?.with(i32::from(!matches!(outcome, "done" | "aborted")))?;
        Ok(self.events)
    }
}

/// Sorted, each once.
pub fn terminated(cloud: &FakeAws) -> Vec<String> {
    let requests = cloud.journal().into_iter().filter(|entry| entry.event == Event::TerminationRequested);
    requests.map(|entry| entry.instance_id).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Sorted.
pub fn all_instances(cloud: &FakeAws) -> Vec<String> {
    let mut ids: Vec<_> = cloud.instances().into_iter().map(|instance| instance.launch.instance_id).collect();
    ids.sort();
    ids
}

/// The roll's tags on live instances.
pub fn tags_left(cloud: &FakeAws) -> Vec<String> {
    let live = cloud.instances().into_iter().filter(|instance| instance.state == stanchion_lab::aws::State::Running);
    live.flat_map(|instance| instance.tags.into_keys())
        .filter(|key| key.contains("stanchion") || key.contains("detached"))
        .collect()
}

/// The roll's marks on workers.
pub async fn marks_left(cluster: &Cluster) -> Result<Vec<&'static str>> {
    let workers = ListParams::default().labels("!node-role.kubernetes.io/control-plane");
    let mut nodes = Api::<Node>::all(cluster.client()).list(&workers).await?.items;
    nodes.iter_mut().for_each(|node| (node.metadata.managed_fields, node.status) = (None, None));
    let text = serde_json::to_string(&nodes)?;
    let marks = ["roll.stanchion.dev", "scheduled-for-update", "unschedulable\":true", "scale-down", "exclude-from"];
    Ok(marks.into_iter().filter(|mark| text.contains(mark)).collect())
}

pub async fn annotate(cluster: &Cluster, node: &str, key: &str, value: Option<&str>) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    Ok(Api::<Node>::all(cluster.client()).patch(node, &PatchParams::default(), &patch).await.map(drop)?)
}
