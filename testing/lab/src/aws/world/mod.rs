//! The account's state. Nothing here waits: what takes time is put on the agenda as a [`Step`].

mod balancers;
mod catalog;
mod groups;
mod instances;
mod scaling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;

pub use balancers::TargetState;
pub(super) use balancers::{Route, Target};
pub(super) use catalog::Catalog;
pub(super) use groups::Group;
pub use instances::{Instance, Lifecycle, State};

use super::{Delays, ElasticIp, Launch, Options, StackSpec};

pub(super) const ACCOUNT: &str = "123456789012";

pub(super) struct World {
    pub region: String,
    pub page_limit: usize,
    pub delays: Delays,
    pub catalog: Catalog,
    pub groups: BTreeMap<String, Group>,
    pub instances: BTreeMap<String, Instance>,
    /// The instances as EC2's reads show them.
    pub published: BTreeMap<String, Instance>,
    pub stacks: BTreeMap<String, StackSpec>,
    pub elastic_ips: Vec<ElasticIp>,
    pub journal: Vec<Entry>,
    /// Rung when the agenda has a new first step.
    pub alarm: Arc<Notify>,
    pub balancers: BTreeMap<String, balancers::Balancer>,
    stuck_draining: BTreeSet<String>,
    agenda: BTreeMap<(Instant, u64), Step>,
    steps_scheduled: u64,
}

/// A line of the journal.
#[derive(Clone, Debug)]
pub struct Entry {
    pub at: Timestamp,
    pub instance_id: String,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Launched,
    PoweredOn,
    /// [`Machines`](super::Machines) returned this error.
    MachineFailed(String),
    InService,
    Detaching,
    Detached,
    Attached,
    /// Through EC2's `TerminateInstances`.
    TerminationRequested,
    /// Its group chose it, or [`scale_down`](super::FakeAws::scale_down) named it.
    ScaledIn,
    Reclaimed,
    PoweredOff,
    Terminated,
    /// These name the balancer.
    Registered(String),
    Healthy(String),
    Unhealthy(String),
    Deregistered(String),
    Drained(String),
}

/// An error as AWS would answer it.
#[derive(Debug)]
pub(super) struct Refusal {
    pub code: String,
    pub message: String,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("ValidationError", message)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

#[derive(Debug)]
enum Step {
    Scale { group: String },
    Boot(String),
    EnterService(String),
    Halt(String),
    FinishTermination(String),
    NoticeLoss(String),
    FinishLeaving(String),
    Publish(Box<Instance>),
    FinishDraining { balancer: String, id: String },
}

/// Work for the machines, which the driver does outside the lock.
pub(super) enum Switch {
    On(Launch),
    Off(String),
}

impl World {
    pub fn new(options: Options) -> Self {
        Self {
            region: options.region,
            page_limit: options.page_limit,
            delays: options.delays,
            catalog: Catalog::default(),
            groups: BTreeMap::new(),
            instances: BTreeMap::new(),
            published: BTreeMap::new(),
            stacks: BTreeMap::new(),
            elastic_ips: Vec::new(),
            journal: Vec::new(),
            alarm: Arc::default(),
            balancers: BTreeMap::new(),
            stuck_draining: BTreeSet::new(),
            agenda: BTreeMap::new(),
            steps_scheduled: 0,
        }
    }

    pub fn next_step_at(&self) -> Option<Instant> {
        self.agenda.first_key_value().map(|((at, _), _)| *at)
    }

    /// Takes the steps that are due, in order.
    pub fn advance(&mut self, now: Instant) -> Vec<Switch> {
        let mut switches = Vec::new();
        while let Some(step) = self.agenda.first_entry().filter(|step| step.key().0 <= now).map(|step| step.remove()) {
            match step {
                Step::Scale { group } => self.scale(&group),
                Step::Boot(id) => switches.extend(self.boot(&id)),
                Step::EnterService(id) => self.enter_service(&id),
                Step::Halt(id) => switches.extend(self.halt(&id)),
                Step::FinishTermination(id) => self.finish_termination(&id),
                Step::NoticeLoss(id) => self.notice_loss(&id),
                Step::FinishLeaving(id) => self.finish_leaving(&id),
                Step::Publish(instance) => drop(self.published.insert(instance.id().to_owned(), *instance)),
                Step::FinishDraining { balancer, id } => self.finish_draining(&balancer, &id),
            }
        }
        switches
    }

    /// Something that is still in transition, if there is any.
    pub fn unsettled(&self) -> Option<String> {
        if let Some((_, step)) = self.agenda.first_key_value() {
            return Some(format!("{step:?} is still to come"));
        }
        let switching = self.instances.values().find(|it| matches!(it.state, State::Pending | State::ShuttingDown));
        switching.map(|instance| format!("{} is {}", instance.id(), instance.state.name()))
    }

    fn after(&mut self, delay: Duration, step: Step) {
        let at = Instant::now() + delay;
        if self.next_step_at().is_none_or(|next| at < next) {
            self.alarm.notify_one();
        }
        self.steps_scheduled += 1;
        self.agenda.insert((at, self.steps_scheduled), step);
    }

    fn record(&mut self, id: &str, event: Event) {
        self.journal.push(Entry { at: Timestamp::now(), instance_id: id.to_owned(), event });
    }
}

/// The `serial`th id with this prefix. Like AWS's, ids say nothing about age.
fn resource_id(prefix: &str, serial: usize) -> String {
    format!("{prefix}-0{:016x}", (serial as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
