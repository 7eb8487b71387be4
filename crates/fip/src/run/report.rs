//! Turns the loop's events into log lines, Kubernetes Events, metrics, readiness and traces.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use stanchion_control::telemetry::{Labels, Telemetry};

use super::environment::Event;
use super::otlp::SpanExporter;
use crate::act::events::LogEvent;
use crate::api::event_reasons;
use crate::cloud::{CloudError, ErrorKind};
use crate::plan::Move;
use crate::record::{AddressStatus, Health, Record, left_alone};

/// Those of Prometheus's Go client, which existing dashboards assume.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub struct Report {
    telemetry: Telemetry,
    traces: Option<SpanExporter>,
    reconciliations: Family<Labels, Counter>,
    durations: Histogram,
    reassignments: Counter,
    moves: Family<Labels, Counter>,
    managed: Gauge,
    leader: Gauge,
    is_denied: Cell<bool>,
    reaches_cloud: Cell<bool>,
    /// The lasting problems that this process has logged.
    logged: RefCell<BTreeSet<String>>,
}

impl Report {
    pub fn new(telemetry: Telemetry, traces: Option<SpanExporter>) -> Self {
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
    pub fn set_cloud_error(&self, failure: Option<&CloudError>) {
        let fault = failure.filter(|failure| failure.kind != ErrorKind::RateLimited);
        self.is_denied.set(fault.is_some_and(|error| error.kind == ErrorKind::Denied));
        self.reaches_cloud.set(fault.is_none());
        self.set_not_ready("cloud", fault.map(CloudError::to_string));
        self.telemetry.set_starting("fip", false);
    }

    /// Fails `/readyz`, which logs the cause. [`Self::show`] will not log it again.
    pub fn set_not_ready(&self, part: &'static str, error_text: Option<String>) {
        self.logged.borrow_mut().extend(error_text.clone());
        self.telemetry.set_not_ready(part, error_text);
    }

    /// Whether this replica's latest call to the cloud was answered and not denied.
    pub fn reaches_cloud(&self) -> bool {
        self.reaches_cloud.get() && !self.is_denied.get()
    }

    /// Brings the gauges up to date, and logs each lasting problem once.
    pub fn show(&self, record: &Record) {
        let series = record.addresses.iter().map(|AddressStatus { address, node, health, .. }| {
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
        let problems: BTreeSet<_> = record.problems.iter().cloned().chain(skipped).chain(foreign).collect();
        problems.difference(&self.logged.borrow()).for_each(|problem| tracing::warn!("{problem}"));
        self.logged.replace(problems);
    }

    pub fn emit(&self, event: Event<'_>) -> Vec<LogEvent> {
        match event {
            Event::Listed { took, outcome } => {
                self.set_cloud_error(outcome.err());
                self.count(took, None, outcome.err());
                Vec::new()
            }
            Event::Moved { planned, took, failure } => {
                self.count(took, Some(planned), failure);
                if failure.is_none_or(|error| error.kind == ErrorKind::Denied) {
                    // A read-only token cannot be detected before the first assignment.
                    self.telemetry.set_not_ready("assignment", failure.map(CloudError::to_string));
                }
                failure.is_none().then(|| self.moved(planned, took)).into_iter().collect()
            }
            Event::Changed { before, after } => changes(before, after),
        }
    }

    fn count(&self, took: Duration, planned: Option<&Move>, failure: Option<&CloudError>) {
        let result = if failure.is_none() { "success" } else { "error" };
        self.reconciliations.get_or_create(&vec![("result", result.to_owned())]).inc();
        self.durations.observe(took.as_secs_f64());
        if let Some(traces) = &self.traces {
            traces.add(took, self.managed.get(), planned, failure);
        }
    }

    fn moved(&self, Move { address, from, to, reason, .. }: &Move, took: Duration) -> LogEvent {
        self.reassignments.inc();
        self.moves.get_or_create(&vec![("reason", format!("{reason:?}"))]).inc();
        let from = from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
        LogEvent {
            node: Some(to.clone()),
            is_warning: false,
            reason: event_reasons::MOVED.into(),
            message: format!("moved {}{from} to {to} in {took:.1?} because {reason} ({reason:?})", address.name()),
        }
    }
}

/// What is new since `before`, which may be a previous leader's record, so that a restart repeats no Event.
fn changes(before: &Record, after: &Record) -> Vec<LogEvent> {
    let mut events = Vec::new();
    for now @ AddressStatus { address, node, health, .. } in &after.addresses {
        let earlier = before.status_of(address);
        let is_new = |why: &&String| earlier.is_none_or(|earlier| earlier.waiting.as_ref() != Some(why));
        if let (Some(why), Health::ShouldMove(reason)) = (now.waiting.as_ref().filter(is_new), health) {
            let message = format!("{address} should move because {reason}, but {why}");
            events.push(LogEvent::warning(node.as_ref(), event_reasons::STUCK, message));
        }
        let is_new_health = earlier.is_none_or(|earlier| earlier.health != *health);
        if let (Health::Unanswered, Some(why), true) = (health, &now.detail, is_new_health) {
            let message = format!("{address} does not answer: {why}");
            events.push(LogEvent::warning(node.as_ref(), event_reasons::UNANSWERED, message));
        }
        if *health == Health::Blocked && is_new_health {
            let message = format!("{address} is blocked by the cloud's operator, and no move will help");
            events.push(LogEvent::warning(node.as_ref(), event_reasons::BLOCKED, message));
        }
    }
    let skipped = after.skipped.iter().filter(|(node, _)| !before.skipped.contains_key(*node));
    let unmatched = |(node, why)| {
        LogEvent::warning(Some(node), event_reasons::NO_SERVER, format!("can take no floating IP: {why}"))
    };
    events.extend(skipped.map(unmatched));
    events
}
