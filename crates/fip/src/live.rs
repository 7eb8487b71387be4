//! The real world, for one term as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use stanchion_control::hold::{ANNOTATION_PREFIX, Hold};
use stanchion_control::task::supervise;
use stanchion_control::write::{RequestError, Writer, with_timeout};

use crate::cloud::Cloud;
use crate::observe::cluster::{self, Cluster};
use crate::picture::{Address, Inventory, Node, Probes, Server};
use crate::plan::Marking;
use crate::record::Record;
use crate::replica::Replica;
use crate::report::{Notice, Outbox};
use crate::world::{ClusterView, Failure, News, World};

/// Short, since a failover waits for these.
const READ_PATIENCE: Duration = Duration::from_secs(1);
const WRITE_PATIENCE: Duration = Duration::from_millis(900);

pub struct Live<'a> {
    replica: &'a Replica,
    cloud: Cloud,
    writer: Writer,
    cluster: Cluster,
    nodes: Api<core::Node>,
    pub outbox: Outbox,
}

impl<'a> Live<'a> {
    pub fn new(replica: &'a Replica, cloud: Cloud, writer: Writer) -> Self {
        let Replica { client, nodes, rules, config, access, changed, .. } = replica;
        Self {
            cluster: Cluster::follow(client, nodes, &rules.lease.namespace, config, access, changed),
            nodes: Api::all(client.clone()),
            outbox: Outbox::new(client.clone(), writer.clone()),
            replica,
            cloud,
            writer,
        }
    }

    async fn supervised<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let outcome = supervise("fip", &self.replica.telemetry, call).await;
        outcome.unwrap_or_else(|| Err(Failure::Failed("the cloud's client panicked".to_owned())))
    }

    fn post(&self, notice: Notice) {
        let nodes = self.cluster.view().and_then(Result::ok).map(|(nodes, _)| nodes).unwrap_or_default();
        let node = nodes.iter().find(|node| Some(&node.name) == notice.node.as_ref());
        self.outbox.post(notice, node.filter(|_| self.replica.access.borrow().create_events));
    }
}

impl World for Live<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn cluster(&self) -> Option<ClusterView> {
        let view = self.cluster.view()?;
        self.replica.report.set_not_ready("cluster", view.as_ref().err().cloned());
        Some(view)
    }

    fn probes(&self) -> Probes {
        self.replica.prober.results()
    }

    async fn changed(&self) {
        self.replica.changed.notified().await;
    }

    async fn node(&self, name: &str) -> Result<Node, RequestError> {
        Ok(cluster::node(&with_timeout(READ_PATIENCE, self.nodes.get(name)).await?))
    }

    async fn inventory(&self) -> Result<Inventory, Failure> {
        self.supervised(self.cloud.inventory(&self.replica.config.scope)).await
    }

    async fn holder(&self, address: &Address) -> Result<Option<String>, Failure> {
        self.supervised(self.cloud.holder(address)).await
    }

    fn is_short_of_requests(&self) -> bool {
        self.cloud.is_short_of_requests()
    }

    async fn assign(&self, address: &Address, server: &Server) -> Result<(), Failure> {
        let what = format!("{} to server {} ({})", address.name(), server.name.as_deref().unwrap_or("?"), server.id);
        let mut failure = None;
        let call = async {
            let outcome = self.supervised(self.cloud.assign(address, server)).await;
            outcome.map_err(|cause| RequestError::Failed(failure.insert(cause).to_string()))
        };
        let written = self.writer.write(self.cloud.name(), "assign", what, call).await;
        written.map(drop).map_err(|error| failure.unwrap_or_else(|| Failure::Failed(error.to_string())))
    }

    async fn mark(&self, marking: &Marking) -> Result<(), RequestError> {
        if !self.replica.access.borrow().patch_nodes {
            return Ok(());
        }
        let holds = marking.holds.iter();
        let annotations: BTreeMap<_, _> = holds
            .map(|(name, hold)| (format!("{ANNOTATION_PREFIX}{name}"), hold.as_ref().map(Hold::annotation_value)))
            .collect();
        let labels: BTreeMap<_, _> =
            marking.labels.iter().map(|(key, is_set)| (key, is_set.then_some("true"))).collect();
        let metadata =
            json!({"resourceVersion": marking.resource_version, "annotations": annotations, "labels": labels});
        let (patch, options) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        let request = with_timeout(WRITE_PATIENCE, self.nodes.patch_metadata(&marking.node, &options, &patch));
        let written = self.writer.write("kubernetes", "patch", marking, request).await.map(drop);
        // A conflict is news of the node, and a refusal was explained with the role.
        written.inspect_err(|error| match error.code() {
            Some(403 | 404 | 409) => tracing::debug!("cannot patch {marking}: {error}"),
            _ => tracing::warn!("cannot patch {marking}: {error}"),
        })
    }

    fn probe(&self, targets: BTreeSet<SocketAddr>) {
        self.replica.prober.aim_at(targets);
    }

    fn publish(&self, record: &Record) {
        self.replica.note(record);
        self.replica.report.show(record);
    }

    fn tell(&self, news: News<'_>) {
        let is_pretence = self.writer.is_dry_run() && matches!(news, News::Moved { .. });
        if !is_pretence {
            self.replica.report.tell(news).into_iter().for_each(|notice| self.post(notice));
        }
    }
}
