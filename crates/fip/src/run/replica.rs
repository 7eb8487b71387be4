//! One process. It stands by or leads, and in both roles it probes nodes and keeps the addresses on its own node.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use stanchion_control::hold::LeaseName;
use stanchion_control::leader;
use stanchion_control::nodes::Nodes;
use stanchion_control::task::Task;
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::Writer;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::election::{Candidate, Leadership};
use super::live::LiveEnvironment;
use super::otlp::{self, SpanExporter};
use super::reconciler::{Predecessor, reconcile};
use super::report::Report;
use crate::act::interface;
use crate::act::kubernetes::create_namespace_if_missing;
use crate::api::config::{Config, Scope};
use crate::cloud::{Cloud, CloudError, ErrorKind};
use crate::observe::access::{self, Access};
use crate::observe::cluster;
use crate::observe::probe::Prober;
use crate::plan::PlanConfig;

/// How often the leader looks whether it has lost the Lease, has a record to store, or is asked to hand over.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// For the last Events and the last record.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const CREDENTIALS_RECHECK: Duration = Duration::from_mins(1);
const CLOUD_RECHECK: Duration = Duration::from_mins(5);

/// Settings that turn out to be unusable.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Cloud(#[from] CloudError),
    #[error("otel_exporter_otlp_endpoint: {0}")]
    Collector(otlp::Error),
}

pub struct Replica {
    context: Context,
    _access: Task,
}

impl Replica {
    /// `namespace` is that of the Lease and the pods.
    pub async fn new(
        config: Config,
        namespace: String,
        client: kube::Client,
        nodes: Nodes,
        telemetry: Telemetry,
    ) -> Result<Self, SetupError> {
        let cloud = Cloud::new(&config.provider).await?;
        let traces = config.otlp_endpoint.as_deref().map(SpanExporter::start).transpose();
        let traces = traces.map_err(SetupError::Collector)?;
        let (changed, (allowed, access)) = (Arc::new(Notify::new()), watch::channel(Access::ASSUMED));
        let own_node = match &config.node_name {
            Some(name) => Some(name.clone()),
            None => cluster::own_node(&client, &namespace, config.pod_name.as_deref()).await,
        };
        let _access = Task::spawn(access::follow(client.clone(), namespace.clone(), allowed));
        let context = Context {
            plan_config: PlanConfig {
                lease: LeaseName { namespace, name: config.lease_name.clone() },
                identity: config.pod_name.clone().unwrap_or_else(leader::identity),
                own_node,
                node_selector: config.node_selector.clone(),
                probe_port: config.probe.port,
                probe_failures: config.probe.failures,
                configures_interface: config.interface.is_some(),
                service_addresses: config.service_addresses.clone(),
                service_namespaces: config.service_namespaces.clone(),
            },
            report: Report::new(telemetry.clone(), traces),
            prober: Prober::start(config.probe.clone(), Arc::clone(&changed)),
            record: watch::Sender::default(),
            config,
            client,
            nodes,
            telemetry,
            access,
            changed,
            cloud,
        };
        Ok(Self { context, _access })
    }

    /// Runs until `stop` resolves. `writer` is for what needs no Lease; if it is a dry run's, no Lease is taken.
    pub async fn run(&self, writer: Writer, stop: impl Future<Output = ()>) {
        let Config { scope, aliases, .. } = &self.context.config;
        if !aliases.ips.is_empty() {
            tracing::info!("guarding the alias IPs {:?}", aliases.ips);
        }
        match scope {
            Scope::Listed(addresses) if addresses.is_empty() => {}
            Scope::Listed(addresses) => tracing::info!("guarding {addresses:?}"),
            Scope::Selected(selector) => tracing::info!("guarding the addresses that match {selector}"),
            Scope::WholeProject => {
                tracing::warn!(
                    "no address is listed or selected: guarding the floating IPs that are unassigned or on a node"
                )
            }
        }
        let keep_interface = async {
            if let Some(name) = &self.context.config.interface {
                interface::maintain(name, self.context.record.subscribe(), &writer, &self.context.telemetry).await;
            }
            pending().await
        };
        let work = async {
            create_namespace_if_missing(&self.context.client, &writer, &self.context.plan_config.lease.namespace).await;
            if writer.is_dry_run() {
                self.work(LiveEnvironment::without_lease(&self.context, writer.clone()), Predecessor::default(), stop)
                    .await;
            } else {
                self.run_elections(stop).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = keep_interface => {}
        }
    }

    async fn run_elections(&self, stop: impl Future<Output = ()>) {
        let (candidate, stop) = (Candidate::new(&self.context), stop.shared());
        let mut next_check = Some(self.check_credentials().boxed_local());
        while stop.peek().is_none() {
            let check = async {
                if let Some(check) = next_check.take() {
                    check.await;
                }
                pending().await
            };
            let leadership = tokio::select! {
                leadership = candidate.stand_by(&self.context) => Arc::new(leadership),
                () = stop.clone() => return,
                never = check => never,
            };
            tracing::info!("leading as {}", self.context.plan_config.identity);
            self.context.report.set_leading(true);
            let is_still_held = self.lead(&leadership, stop.clone()).await;
            self.context.report.set_leading(false);
            match Arc::into_inner(leadership).filter(|_| is_still_held) {
                Some(leadership) => {
                    leadership.release().await;
                    next_check = (!self.context.report.reaches_cloud()).then(|| self.wait_for_cloud().boxed_local());
                }
                None => tracing::warn!("could not renew the Lease in time: stopped, and standing by"),
            }
        }
    }

    /// A standby does this once, so that a rollout with a bad token stops at its first pod.
    async fn check_credentials(&self) {
        loop {
            let failure = self.context.cloud.check_credentials().await.err();
            self.context.report.set_cloud_error(failure.as_ref());
            match failure.map(|error| error.kind) {
                None | Some(ErrorKind::RateLimited) => return,
                Some(ErrorKind::Denied) => sleep(CREDENTIALS_RECHECK).await,
                Some(_) => sleep(CREDENTIALS_RECHECK / 6).await,
            }
        }
    }

    /// A leader that handed over because it could not reach the cloud may ask to lead again after a whole listing.
    async fn wait_for_cloud(&self) {
        while !self.context.report.reaches_cloud() {
            sleep(CLOUD_RECHECK).await;
            self.context.report.set_cloud_error(self.context.read_cloud(&self.context.cloud).await.err().as_ref());
        }
    }

    /// One term. Returns whether it ended with the Lease still held.
    async fn lead(&self, leadership: &Arc<Leadership>, stop: impl Future<Output = ()>) -> bool {
        let end = async {
            tokio::select! {
                () = stop => {}
                () = self.handover_requested(leadership) => {}
            }
        };
        let lost = async {
            while leadership.is_held() {
                sleep(CHECK_INTERVAL).await;
            }
        };
        let store_if_changed = async || {
            let record = self.context.record.borrow().clone();
            let is_due = record.leader == self.context.plan_config.identity && record != leadership.record();
            !is_due || leadership.store(Some(&record)).await
        };
        let keep_storing = async {
            loop {
                sleep(CHECK_INTERVAL).await;
                if !store_if_changed().await {
                    sleep(self.context.config.timing.retry()).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = lost => return false,
            () = self.work(LiveEnvironment::leading(&self.context, leadership), leadership.predecessor(), end) => {}
            () = keep_storing => {}
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, store_if_changed()).await;
        true
    }

    /// Resolves when a better-placed standby has asked for the Lease, and no move is in progress that we could finish.
    async fn handover_requested(&self, leadership: &Leadership) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(successor) = leadership.handover_to() else { continue };
            // Storing `is_cut_off` dropped any earlier request, so this one is from a standby that can read the cloud.
            let (stored, record) = (leadership.record(), self.context.record.borrow());
            if stored.is_cut_off && stored.leader == self.context.plan_config.identity {
                return tracing::warn!("handing over to {successor}, since this replica cannot read the cloud");
            }
            if record.is_holder(self.context.plan_config.own_node.as_deref())
                && record.addresses.iter().all(|status| status.moving.is_none())
            {
                return tracing::info!("handing over to {successor}, whose node has no address");
            }
        }
    }

    async fn work(&self, environment: LiveEnvironment<'_>, predecessor: Predecessor, stop: impl Future<Output = ()>) {
        let done = Notify::new();
        let mut events = pin!(environment.events.deliver(done.notified()));
        tokio::select! {
            () = reconcile(&environment, &self.context.plan_config, predecessor, stop) => done.notify_one(),
            () = &mut events => return,
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, events).await;
    }
}
