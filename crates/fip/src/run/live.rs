//! The real cluster and cloud, for one term as the leader.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use stanchion_control::task::supervise;
use stanchion_control::write::{RequestError, Writer, with_timeout};

use super::context::Context;
use super::election::Leadership;
use super::environment::{Environment, Event};
use crate::act;
use crate::act::events::{EventQueue, LogEvent};
use crate::cloud::{Cloud, CloudError, ErrorKind, Permit};
use crate::observe::cluster::{self, Cluster, ClusterState};
use crate::observe::probe::Prober;
use crate::observe::services::{ServiceState, Services};
use crate::picture::{Address, Answers, Inventory, Node, PortProbe, Probes, Server, ServerId};
use crate::plan::{NodePatch, ServiceUpdate};
use crate::record::Record;

/// Short, since a failover waits for it.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

pub struct LiveEnvironment<'a> {
    context: &'a Context,
    /// `None` in a dry run.
    leadership: Option<&'a Leadership>,
    /// For reads.
    cloud: Cloud,
    /// For moves. It begins none once a standby may have taken over.
    assigner: Cloud,
    writer: Writer,
    cluster: Cluster,
    services: Services,
    port_prober: Prober<PortProbe>,
    nodes: Api<core::Node>,
    pub events: EventQueue,
}

impl<'a> LiveEnvironment<'a> {
    pub fn leading(context: &'a Context, leadership: &'a Arc<Leadership>) -> Self {
        let permit = |check: fn(&Leadership) -> bool| -> Permit {
            let held = Arc::downgrade(leadership);
            Arc::new(move || held.upgrade().is_some_and(|leadership| check(&leadership)))
        };
        let writer = |permit: Permit| Writer::live(context.telemetry.clone(), move || permit());
        let (is_held, may_write) = (permit(Leadership::is_held), permit(Leadership::may_write));
        Self {
            leadership: Some(leadership),
            cloud: context.cloud.permitted_while(Arc::clone(&is_held)),
            assigner: context.cloud.permitted_while(Arc::clone(&is_held)).moving_while(Arc::clone(&may_write)),
            events: EventQueue::new(context.client.clone(), writer(is_held)),
            ..Self::without_lease(context, writer(may_write))
        }
    }

    pub fn without_lease(context: &'a Context, writer: Writer) -> Self {
        let Context { client, nodes, plan_config, config, access, changed, cloud, .. } = context;
        Self {
            cluster: Cluster::follow(client, nodes, &plan_config.lease.namespace, config, access, changed),
            services: Services::follow(client, changed),
            port_prober: Prober::start(config.probe.clone(), Arc::clone(changed)),
            nodes: Api::all(client.clone()),
            events: EventQueue::new(client.clone(), writer.clone()),
            leadership: None,
            cloud: cloud.clone(),
            assigner: cloud.clone(),
            context,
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

    fn services(&self) -> ServiceState {
        self.services.state()
    }

    fn answers(&self) -> Answers {
        self.port_prober.results()
    }

    async fn changed(&self) {
        self.context.changed.notified().await;
    }

    async fn node(&self, name: &str) -> Result<Node, RequestError> {
        Ok(cluster::node(&with_timeout(READ_TIMEOUT, self.nodes.get(name)).await?))
    }

    async fn inventory(&self) -> Result<Inventory, CloudError> {
        self.supervised(self.context.read_cloud(&self.cloud)).await
    }

    async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError> {
        self.supervised(self.cloud.holder(address)).await
    }

    fn is_short_of_requests(&self) -> bool {
        self.cloud.is_short_of_requests()
    }

    async fn confirm_lease(&self) -> Result<(), RequestError> {
        let Some(leadership) = self.leadership else { return Ok(()) };
        let record = self.context.record.borrow().clone();
        leadership.confirm(&record).await.map_err(|error| RequestError::Failed(error.to_string()))
    }

    async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError> {
        let what = format!("{} to server {} ({})", address.name(), server.name.as_deref().unwrap_or("?"), server.id);
        let mut failure = None;
        let call = async {
            let outcome = self.supervised(self.assigner.assign(address, server)).await;
            outcome.map_err(|cause| RequestError::Failed(failure.insert(cause).to_string()))
        };
        let written = self.writer.write(self.cloud.name(), "assign", what, call).await;
        let may_write = self.leadership.is_none_or(Leadership::may_write);
        let kind = if may_write { ErrorKind::Failed } else { ErrorKind::NotPermitted };
        written.map(drop).map_err(|error| failure.unwrap_or_else(|| CloudError::new(kind, error)))
    }

    async fn patch_node(&self, patch: &NodePatch) -> Result<(), RequestError> {
        if !self.context.access.borrow().patch_nodes {
            return Ok(());
        }
        act::kubernetes::patch_node(&self.nodes, &self.writer, patch).await
    }

    async fn update_service(&self, update: &ServiceUpdate) -> Result<(), RequestError> {
        act::kubernetes::update_service(&self.context.client, &self.writer, update).await?;
        if !self.writer.is_dry_run() {
            self.events.post_on_service(update);
        }
        Ok(())
    }

    fn probe(&self, nodes: BTreeSet<SocketAddr>, ports: BTreeSet<PortProbe>) {
        self.context.prober.set_targets(nodes);
        self.port_prober.set_targets(ports);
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
