//! The real cluster and cloud, for one term as the leader.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use stanchion_control::task::supervise;
use stanchion_control::write::{RequestError, Writer, with_timeout};

use super::context::Context;
use super::environment::{Environment, Event};
use crate::act;
use crate::act::events::{EventQueue, LogEvent};
use crate::cloud::{Cloud, CloudError, ErrorKind};
use crate::observe::cluster::{self, Cluster, ClusterState};
use crate::picture::{Address, Inventory, Node, Probes, Server, ServerId};
use crate::plan::NodePatch;
use crate::record::Record;

/// Short, since a failover waits for it.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

pub struct LiveEnvironment<'a> {
    context: &'a Context,
    cloud: Cloud,
    writer: Writer,
    cluster: Cluster,
    nodes: Api<core::Node>,
    pub events: EventQueue,
}

impl<'a> LiveEnvironment<'a> {
    pub fn new(context: &'a Context, cloud: Cloud, writer: Writer) -> Self {
        let Context { client, nodes, plan_config, config, access, changed, .. } = context;
        Self {
            cluster: Cluster::follow(client, nodes, &plan_config.lease.namespace, config, access, changed),
            nodes: Api::all(client.clone()),
            events: EventQueue::new(client.clone(), writer.clone()),
            context,
            cloud,
            writer,
        }
    }

    async fn supervised<T>(&self, call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
        let outcome = supervise("fip", &self.context.telemetry, call).await;
        outcome.unwrap_or_else(|| Err(CloudError::new(ErrorKind::Failed, "the cloud's client panicked")))
    }

    fn post(&self, event: LogEvent) {
        let nodes = self.cluster.state().and_then(Result::ok).map(|(nodes, _)| nodes).unwrap_or_default();
        let node = nodes.iter().find(|node| Some(&node.name) == event.node.as_ref());
        self.events.post(event, node.filter(|_| self.context.access.borrow().create_events));
    }
}

impl Environment for LiveEnvironment<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn cluster(&self) -> Option<ClusterState> {
        let state = self.cluster.state()?;
        self.context.report.set_not_ready("cluster", state.as_ref().err().map(ToString::to_string));
        Some(state)
    }

    fn probes(&self) -> Probes {
        self.context.prober.results()
    }

    async fn changed(&self) {
        self.context.changed.notified().await;
    }

    async fn node(&self, name: &str) -> Result<Node, RequestError> {
        Ok(cluster::node(&with_timeout(READ_TIMEOUT, self.nodes.get(name)).await?))
    }

    async fn inventory(&self) -> Result<Inventory, CloudError> {
        self.supervised(self.cloud.inventory(&self.context.config.scope)).await
    }

    async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError> {
        self.supervised(self.cloud.holder(address)).await
    }

    fn is_short_of_requests(&self) -> bool {
        self.cloud.is_short_of_requests()
    }

    async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError> {
        let what = format!("{} to server {} ({})", address.name(), server.name.as_deref().unwrap_or("?"), server.id);
        let mut failure = None;
        let call = async {
            let outcome = self.supervised(self.cloud.assign(address, server)).await;
            outcome.map_err(|cause| RequestError::Failed(failure.insert(cause).to_string()))
        };
        let written = self.writer.write(self.cloud.name(), "assign", what, call).await;
        written.map(drop).map_err(|error| failure.unwrap_or_else(|| CloudError::new(ErrorKind::Failed, error)))
    }

    async fn patch_node(&self, patch: &NodePatch) -> Result<(), RequestError> {
        if !self.context.access.borrow().patch_nodes {
            return Ok(());
        }
        act::kubernetes::patch_node(&self.nodes, &self.writer, patch).await
    }

    fn probe(&self, targets: BTreeSet<SocketAddr>) {
        self.context.prober.set_targets(targets);
    }

    fn publish(&self, record: &Record) {
        self.context.set_record(record);
        self.context.report.show(record);
    }

    fn emit(&self, event: Event<'_>) {
        let is_simulated_move = self.writer.is_dry_run() && matches!(event, Event::Moved { .. });
        if !is_simulated_move {
            self.context.report.emit(event).into_iter().for_each(|event| self.post(event));
        }
    }
}
