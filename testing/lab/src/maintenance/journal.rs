//! What happens to a cluster's nodes and pods, as its watches show it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Cluster, RemoteControl, node_is_ready, pod_is_ready};

const SAMPLE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default)]
pub struct Entries {
    /// The nodes in the order of their cordons.
    pub cordons: Vec<String>,
    /// Of nodes that were cordoned, booting or not Ready at once.
    pub most_out: usize,
    /// The time in which a node was booting, or a pod was starting or stopping.
    pub busy: Duration,
    pub first_cordon: Option<Instant>,
    /// When a node was last out, or anything was last busy.
    pub last_activity: Option<Instant>,
}

pub struct Journal {
    entries: watch::Receiver<Entries>,
    _tasks: JoinSet<()>,
}

impl Journal {
    pub async fn start(cluster: &Cluster, remote: &RemoteControl) -> Result<Self> {
        let (mut tasks, (sender, entries)) = (JoinSet::new(), watch::channel(Entries::default()));
        let ((nodes, node_writer), (pods, pod_writer)) = (reflector::store::<Node>(), reflector::store::<Pod>());
        let config = watcher::Config::default;
        tasks.spawn(
            watcher(Api::all(cluster.client()), config()).default_backoff().reflect(node_writer).for_each(async |_| ()),
        );
        tasks.spawn(
            watcher(Api::all(cluster.client()), config()).default_backoff().reflect(pod_writer).for_each(async |_| ()),
        );
        tokio::try_join!(nodes.wait_until_ready(), pods.wait_until_ready())?;
        let reboots = remote.reboots();
        tasks.spawn(async move {
            let (mut sampler, mut last) = (Sampler::default(), Instant::now());
            loop {
                tokio::time::sleep(SAMPLE).await;
                let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
                sender.send_modify(|entries| {
                    sampler.sample(entries, &nodes.state(), &pods.state(), &reboots.borrow(), elapsed)
                });
            }
        });
        Ok(Self { entries, _tasks: tasks })
    }

    pub fn entries(&self) -> Entries {
        self.entries.borrow().clone()
    }
}

#[derive(Default)]
struct Sampler {
    cordoned: Vec<String>,
    /// Each node's boot IDs so far.
    boots: BTreeMap<String, Vec<String>>,
}

impl Sampler {
    fn sample(
        &mut self,
        entries: &mut Entries,
        nodes: &[Arc<Node>],
        pods: &[Arc<Pod>],
        reboots: &[String],
        elapsed: Duration,
    ) {
        let (was_cordoned, mut out, mut is_busy) = (std::mem::take(&mut self.cordoned), 0, false);
        for node in nodes {
            let (name, boot) = (node.name_any(), node.status.as_ref().and_then(|it| it.node_info.as_ref()));
            let boots = self.boots.entry(name.clone()).or_default();
            boots.extend(boot.map(|info| info.boot_id.clone()).filter(|boot| boots.last() != Some(boot)));
            let is_booting = !node_is_ready(node) || boots.len() <= reboots.iter().filter(|it| **it == name).count();
            let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
            if is_cordoned && !was_cordoned.contains(&name) {
                entries.cordons.push(name.clone());
                entries.first_cordon.get_or_insert_with(Instant::now);
            }
            self.cordoned.extend(is_cordoned.then_some(name));
            (out, is_busy) = (out + usize::from(is_booting || is_cordoned), is_busy || is_booting);
        }
        let has_ended =
            |pod: &Pod| matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
        is_busy |=
            pods.iter().any(|pod| pod.metadata.deletion_timestamp.is_some() || !pod_is_ready(pod) && !has_ended(pod));
        entries.most_out = entries.most_out.max(out);
        if entries.first_cordon.is_some() && (is_busy || out > 0) {
            entries.busy += if is_busy { elapsed } else { Duration::ZERO };
            entries.last_activity = Some(Instant::now());
        }
    }
}
