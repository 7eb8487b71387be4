//! One process: it stands by, leads when its turn comes, and all the while probes and keeps its node's interface.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, ObjectMeta, PostParams};
use stanchion_control::hold::LeaseName;
use stanchion_control::leader;
use stanchion_control::nodes::Nodes;
use stanchion_control::task::Task;
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::{Writer, with_timeout};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::cloud::{Cloud, Permit};
use crate::config::{Config, Scope};
use crate::election::{Office, Seat};
use crate::guard::guard;
use crate::interface;
use crate::live::Live;
use crate::observe::access::{self, Access};
use crate::observe::cluster;
use crate::observe::probe::Prober;
use crate::plan::Rules;
use crate::record::Record;
use crate::report::Report;
use crate::traces::Traces;
use crate::world::Failure;

const GLANCE: Duration = Duration::from_millis(100);
/// For the last Events and the last record.
const FAREWELL: Duration = Duration::from_secs(2);
const CREDENTIALS_RECHECK: Duration = Duration::from_mins(1);
const REGAIN_PAUSE: Duration = Duration::from_mins(5);

/// Settings that turn out to be unusable.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

pub struct Replica {
    pub(crate) config: Config,
    pub(crate) rules: Rules,
    pub(crate) client: kube::Client,
    pub(crate) nodes: Nodes,
    pub(crate) telemetry: Telemetry,
    pub(crate) report: Report,
    pub(crate) prober: Prober,
    pub(crate) access: watch::Receiver<Access>,
    /// Rung by the probes and the cluster's followers.
    pub(crate) changed: Arc<Notify>,
    cloud: Cloud,
    /// The leader's latest, whoever that is.
    record: watch::Sender<Record>,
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
    ) -> Result<Self, Unusable> {
        let cloud = Cloud::new(&config.provider).await.map_err(|failure| Unusable(failure.to_string()))?;
        let traces = config.otlp_endpoint.as_deref().map(Traces::start).transpose();
        let traces = traces.map_err(|why| Unusable(format!("otel_exporter_otlp_endpoint: {why}")))?;
        let (changed, (allowed, access)) = (Arc::new(Notify::new()), watch::channel(Access::ASSUMED));
        let own_node = match &config.node_name {
            Some(name) => Some(name.clone()),
            None => cluster::own_node(&client, &namespace, config.pod_name.as_deref()).await,
        };
        Ok(Self {
            _access: Task::spawn(access::follow(client.clone(), namespace.clone(), allowed)),
            rules: Rules {
                lease: LeaseName { namespace, name: config.lease_name.clone() },
                identity: config.pod_name.clone().unwrap_or_else(leader::identity),
                own_node,
                node_selector: config.node_selector.clone(),
                probe_port: config.probe.port,
                probe_failures: config.probe.failures,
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
        })
    }

    /// Runs until `stop` resolves. `writer` is for what needs no Lease; if it is a dry run's, no Lease is taken.
    pub async fn run(&self, writer: Writer, stop: impl Future<Output = ()>) {
        match &self.config.scope {
            Scope::Listed(addresses) => tracing::info!("guarding {addresses:?}"),
            Scope::Selected(selector) => tracing::info!("guarding the addresses that match {selector}"),
            Scope::WholeProject => {
                tracing::warn!(
                    "no address is listed or selected: guarding the floating IPs that are unassigned or on a node"
                )
            }
        }
        let keep_interface = async {
            if let Some(name) = &self.config.interface {
                interface::keep(name, self.record.subscribe(), &writer, &self.telemetry).await;
            }
            pending().await
        };
        let work = async {
            self.create_namespace(&writer).await;
            if writer.is_dry_run() {
                self.work(self.cloud.clone(), writer.clone(), Record::default(), stop).await;
            } else {
                self.take_turns(stop).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = keep_interface => {}
        }
    }

    pub(crate) fn note(&self, record: &Record) {
        if *self.record.borrow() != *record {
            self.record.send_replace(record.clone());
        }
    }

    /// For a first run with an administrator's kubeconfig. Any failure shows when the Lease is created.
    async fn create_namespace(&self, writer: &Writer) {
        let (namespaces, name) = (Api::<Namespace>::all(self.client.clone()), &self.rules.lease.namespace);
        if let Ok(None) = with_timeout(FAREWELL, namespaces.get_metadata_opt(name)).await {
            let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
            let (namespace, options) = (Namespace { metadata, ..Namespace::default() }, PostParams::default());
            let create = namespaces.create(&options, &namespace);
            let _ = writer.write("kubernetes", "create", format!("namespace {name}"), create).await;
        }
    }

    async fn take_turns(&self, stop: impl Future<Output = ()>) {
        let (seat, stop) = (Seat::new(self), stop.shared());
        let mut next_check = Some(self.check_credentials().boxed_local());
        while stop.peek().is_none() {
            let check = async {
                if let Some(check) = next_check.take() {
                    check.await;
                }
                pending().await
            };
            let office = tokio::select! {
                office = seat.stand_by(self) => Arc::new(office),
                () = stop.clone() => return,
                never = check => never,
            };
            tracing::info!("leading as {}", self.rules.identity);
            self.report.set_leading(true);
            let is_still_held = self.lead(&office, stop.clone()).await;
            self.report.set_leading(false);
            match Arc::into_inner(office).filter(|_| is_still_held) {
                Some(office) => {
                    office.release().await;
                    next_check = (!self.report.reaches_cloud()).then(|| self.regain_cloud().boxed_local());
                }
                None => tracing::warn!("could not renew the Lease in time: stopped, and standing by"),
            }
        }
    }

    /// A standby does this once, so that a rollout with a bad token stops at its first pod.
    async fn check_credentials(&self) {
        loop {
            let failure = self.cloud.check_credentials().await.err();
            self.report.set_cloud_fault(failure.as_ref());
            match failure {
                None | Some(Failure::RateLimited(_)) => return,
                Some(Failure::Denied(_)) => sleep(CREDENTIALS_RECHECK).await,
                Some(_) => sleep(CREDENTIALS_RECHECK / 6).await,
            }
        }
    }

    /// A leader that gave way for want of the cloud is fit to lead again after a whole listing.
    async fn regain_cloud(&self) {
        while !self.report.reaches_cloud() {
            sleep(REGAIN_PAUSE).await;
            self.report.set_cloud_fault(self.cloud.inventory(&self.config.scope).await.err().as_ref());
        }
    }

    /// The last of the quota is left to the leader's moves.
    pub(crate) async fn can_read_cloud(&self) -> bool {
        !self.cloud.is_short_of_requests() && self.cloud.inventory(&self.config.scope).await.is_ok()
    }

    /// One term. Returns whether it ended with the Lease still held.
    async fn lead(&self, office: &Arc<Office>, stop: impl Future<Output = ()>) -> bool {
        let held = Arc::downgrade(office);
        let is_held = move || held.upgrade().is_some_and(|office| office.is_held());
        let (writer, permit) = (Writer::live(self.telemetry.clone(), is_held.clone()), Arc::new(is_held) as Permit);
        let end = async {
            tokio::select! {
                () = stop => {}
                () = self.relieved(office) => {}
            }
        };
        let lost = async {
            while office.is_held() {
                sleep(GLANCE).await;
            }
        };
        let store_if_changed = async || {
            let record = self.record.borrow().clone();
            if record.leader == self.rules.identity && record != office.record() {
                office.store(Some(&record)).await;
            }
        };
        let keep_storing = async {
            loop {
                sleep(GLANCE).await;
                store_if_changed().await;
            }
        };
        tokio::select! {
            biased;
            () = lost => return false,
            () = self.work(self.cloud.permitted_while(permit), writer, office.record(), end) => {}
            () = keep_storing => {}
        }
        let _ = timeout(FAREWELL, store_if_changed()).await;
        true
    }

    /// Resolves when a better-placed standby has asked for the Lease, and no address is on its way that we could move.
    async fn relieved(&self, office: &Office) {
        loop {
            sleep(GLANCE).await;
            let Some(volunteer) = office.volunteer() else { continue };
            // Storing this has dropped whoever volunteered for another reason, and without a listing.
            let (stored, record) = (office.record(), self.record.borrow());
            if stored.cut_off && stored.leader == self.rules.identity {
                return tracing::warn!("handing over to {volunteer}, since this replica cannot read the cloud");
            }
            if record.is_holder(self.rules.own_node.as_deref())
                && record.addresses.iter().all(|standing| standing.moving.is_none())
            {
                return tracing::info!("handing over to {volunteer}, whose node has no address");
            }
        }
    }

    async fn work(&self, cloud: Cloud, writer: Writer, record: Record, stop: impl Future<Output = ()>) {
        let (world, done) = (Live::new(self, cloud, writer), Notify::new());
        let mut events = pin!(world.outbox.deliver(done.notified()));
        tokio::select! {
            () = guard(&world, &self.rules, record, stop) => done.notify_one(),
            () = &mut events => return,
        }
        let _ = timeout(FAREWELL, events).await;
    }
}
