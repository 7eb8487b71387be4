//! Turns news into the log, Events, metrics, readiness and traces.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use stanchion_control::event::Events;
use stanchion_control::telemetry::{Labels, Telemetry};
use stanchion_control::write::Writer;
use tokio::sync::{Mutex, mpsc};

use crate::picture::Node;
use crate::plan::Move;
use crate::record::{Health, Record, Standing, left_alone};
use crate::traces::Traces;
use crate::world::{Failure, News};

/// Those of Prometheus's Go client, which existing dashboards assume.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const EVENTS_QUEUED: usize = 64;

/// One line for the log, and an Event too if it is about a node.
pub struct Notice {
    pub node: Option<String>,
    is_warning: bool,
    reason: String,
    message: String,
}

impl Notice {
    fn warning(node: Option<&String>, reason: &str, message: String) -> Self {
        Self { node: node.cloned(), is_warning: true, reason: reason.to_owned(), message }
    }
}

pub struct Report {
    telemetry: Telemetry,
    traces: Option<Traces>,
    reconciliations: Family<Labels, Counter>,
    durations: Histogram,
    reassignments: Counter,
    moves: Family<Labels, Counter>,
    managed: Gauge,
    leader: Gauge,
    is_denied: Cell<bool>,
    reaches_cloud: Cell<bool>,
    /// The lasting troubles that this process has logged.
    logged: RefCell<BTreeSet<String>>,
}

impl Report {
    pub fn new(telemetry: Telemetry, traces: Option<Traces>) -> Self {
        let report = Self {
            telemetry: telemetry.clone(),
            traces,
            reconciliations: Family::default(),
            durations: Histogram::new(BUCKETS),
            reassignments: Counter::default(),
            moves: Family::default(),
            managed: Gauge::default(),
            leader: Gauge::default(),
            is_denied: Cell::new(false),
            reaches_cloud: Cell::new(false),
            logged: RefCell::default(),
        };
        let old = |name| format!("fip_controller_{name}");
        telemetry.register(&old("reconciliations"), "Readings of the cloud and moves", report.reconciliations.clone());
        telemetry.register(&old("reconcile_duration_seconds"), "Time that each took", report.durations.clone());
        telemetry.register(&old("floating_ip_reassignments"), "Addresses moved", report.reassignments.clone());
        telemetry.register(&old("managed_floating_ips"), "Addresses that the leader guards", report.managed.clone());
        telemetry.register(&old("leader"), "1 in the replica that acts", report.leader.clone());
        telemetry.register("stanchion_fip_moves", "Addresses moved, by reason", report.moves.clone());
        for result in ["success", "error"] {
            report.reconciliations.get_or_create(&vec![("result", result.to_owned())]).inc_by(0);
        }
        report.set_leading(false);
        telemetry.set_starting("fip", true);
        report
    }

    pub fn set_leading(&self, is_leading: bool) {
        self.leader.set(is_leading.into());
        self.telemetry.set_leading("fip", is_leading);
        if !is_leading {
            self.show(&Record::default());
            self.telemetry.set_starting("fip", false);
            self.telemetry.set_not_ready("cluster", None);
            if !self.is_denied.get() {
                self.telemetry.set_not_ready("cloud", None);
            }
        }
    }

    /// Notes how a reading of the cloud went. A spent quota is no fault of this replica's.
    pub fn set_cloud_fault(&self, failure: Option<&Failure>) {
        let fault = failure.filter(|failure| !matches!(failure, Failure::RateLimited(_)));
        self.is_denied.set(matches!(fault, Some(Failure::Denied(_))));
        self.reaches_cloud.set(fault.is_none());
        self.set_not_ready("cloud", fault.map(Failure::to_string));
        self.telemetry.set_starting("fip", false);
    }

    /// Fails `/readyz`, which logs the cause. [`Self::show`] will not log it again.
    pub fn set_not_ready(&self, part: &'static str, obstacle: Option<String>) {
        self.logged.borrow_mut().extend(obstacle.clone());
        self.telemetry.set_not_ready(part, obstacle);
    }

    /// Whether this replica's latest call to the cloud was answered and not denied.
    pub fn reaches_cloud(&self) -> bool {
        self.reaches_cloud.get() && !self.is_denied.get()
    }

    /// Brings the gauges up to date, and logs each lasting trouble once.
    pub fn show(&self, record: &Record) {
        let series = record.addresses.iter().map(|Standing { address, node, health, .. }| {
            (
                vec![
                    ("address", address.clone()),
                    ("node", node.clone().unwrap_or_default()),
                    ("health", health.word()),
                ],
                1,
            )
        });
        self.telemetry.set_gauge("fip_address", "1 for each address, with its node and health", series);
        let managed = record.addresses.iter().filter(|it| it.health != Health::NotFound).count();
        self.managed.set(i64::try_from(managed).unwrap_or(i64::MAX));
        let foreign = record.foreign.iter().map(|(address, server)| left_alone(address, server));
        let skipped = record.skipped.iter().map(|(node, why)| format!("node {node} is skipped: {why}"));
        let troubles: BTreeSet<_> = record.problems.iter().cloned().chain(skipped).chain(foreign).collect();
        troubles.difference(&self.logged.borrow()).for_each(|trouble| tracing::warn!("{trouble}"));
        self.logged.replace(troubles);
    }

    pub fn tell(&self, news: News<'_>) -> Vec<Notice> {
        match news {
            News::Listed { took, outcome } => {
                self.set_cloud_fault(outcome.err());
                self.count(took, None, outcome.err());
                Vec::new()
            }
            News::Moved { planned, took, failure } => {
                self.count(took, Some(planned), failure);
                if matches!(failure, None | Some(Failure::Denied(_))) {
                    // A token that may only read shows no sooner than this.
                    self.telemetry.set_not_ready("assignment", failure.map(Failure::to_string));
                }
                failure.is_none().then(|| self.moved(planned, took)).into_iter().collect()
            }
            News::Changed { before, after } => changes(before, after),
        }
    }

    fn count(&self, took: Duration, planned: Option<&Move>, failure: Option<&Failure>) {
        let result = if failure.is_none() { "success" } else { "error" };
        self.reconciliations.get_or_create(&vec![("result", result.to_owned())]).inc();
        self.durations.observe(took.as_secs_f64());
        if let Some(traces) = &self.traces {
            traces.add(took, self.managed.get(), planned, failure);
        }
    }

    fn moved(&self, Move { address, from, to, reason, .. }: &Move, took: Duration) -> Notice {
        self.reassignments.inc();
        self.moves.get_or_create(&vec![("reason", format!("{reason:?}"))]).inc();
        let from = from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
        Notice {
            node: Some(to.clone()),
            is_warning: false,
            reason: "FloatingIPMoved".to_owned(),
            message: format!("moved {}{from} to {to} in {took:.1?} because {reason} ({reason:?})", address.name()),
        }
    }
}

/// What is new since `before`, which may be a previous leader's record, so that a restart repeats no Event.
fn changes(before: &Record, after: &Record) -> Vec<Notice> {
    let mut notices = Vec::new();
    for now @ Standing { address, node, health, .. } in &after.addresses {
        let earlier = before.standing(address);
        let is_news = |why: &&String| earlier.is_none_or(|earlier| earlier.waiting.as_ref() != Some(why));
        if let (Some(why), Health::Troubled(reason)) = (now.waiting.as_ref().filter(is_news), health) {
            let message = format!("{address} should move because {reason}, but {why}");
            notices.push(Notice::warning(node.as_ref(), "FloatingIPStuck", message));
        }
        if *health == Health::Blocked && earlier.is_none_or(|earlier| earlier.health != Health::Blocked) {
            let message = format!("{address} is blocked by the cloud's operator, and no move will help");
            notices.push(Notice::warning(node.as_ref(), "FloatingIPBlocked", message));
        }
    }
    let skipped = after.skipped.iter().filter(|(node, _)| !before.skipped.contains_key(*node));
    let unmatched = |(node, why)| Notice::warning(Some(node), "NoServer", format!("can take no floating IP: {why}"));
    notices.extend(skipped.map(unmatched));
    notices
}

/// Events on their way out. Nothing waits for them.
pub struct Outbox {
    events: Events,
    sender: mpsc::Sender<(ObjectReference, Notice)>,
    queue: Mutex<mpsc::Receiver<(ObjectReference, Notice)>>,
}

impl Outbox {
    pub fn new(client: kube::Client, writer: Writer) -> Self {
        let (sender, queue) = mpsc::channel(EVENTS_QUEUED);
        Self { events: Events::new(client, "stanchion-fip", writer), sender, queue: Mutex::new(queue) }
    }

    /// Without a node to put an Event on, the notice is only logged.
    pub fn post(&self, notice: Notice, node: Option<&Node>) {
        match node.zip(self.sender.try_reserve().ok()) {
            Some((node, slot)) => {
                let [api_version, kind, name, uid] =
                    ["v1", "Node", &node.name, &node.uid].map(|it| Some(it.to_owned()));
                slot.send((ObjectReference { api_version, kind, name, uid, ..ObjectReference::default() }, notice));
            }
            // `Report::show` has logged it.
            None if notice.reason == "NoServer" => {}
            None if notice.is_warning => tracing::warn!("{}", notice.message),
            None => tracing::info!("{}", notice.message),
        }
    }

    /// Sends Events until `end` resolves and none is left.
    pub async fn deliver(&self, end: impl Future<Output = ()>) {
        let (mut queue, mut end) = (self.queue.lock().await, std::pin::pin!(end));
        loop {
            let (node, notice) = tokio::select! {
                biased;
                Some(next) = queue.recv() => next,
                () = &mut end => return,
            };
            if notice.is_warning {
                self.events.warn(&node, &notice.reason, &notice.message).await;
            } else {
                self.events.inform(&node, &notice.reason, &notice.message).await;
            }
        }
    }
}
