//! The controller on a real cluster.

use std::time::Duration;

use kube::Client;
use stanchion_control::lease::{Owner, Store};
use stanchion_control::telemetry::Telemetry;
use stanchion_control::write::{DEADLINE, RequestError, Writer};
use tokio::time::Instant;

use super::Environment;
use super::publish::Publisher;
use crate::Error;
use crate::api::keys::{INSTANCE_NOTES, NODE_NOTES};
use crate::maintenance::act::apply;
pub use crate::maintenance::act::install::install;
pub use crate::maintenance::act::notify::Notifier;
use crate::maintenance::api::settings::Settings;
use crate::maintenance::change::Change;
use crate::maintenance::inventory::{Inventory, Rolls};
use crate::maintenance::observe::InventoryReader;
use crate::maintenance::report::{Notice, Report};
use crate::observe::Connection;
use crate::observe::policies::BUSY_INTERVAL;
use crate::picture::Picture;
use crate::record::Record;
use crate::run;
use crate::run::live::{Access, GroupSource, LiveEnvironment, ProbeSettings, Setup, SetupError};
use crate::step::Step;
use crate::store::{RollLease, is_own_identity, maintenance_record};

pub const JOB: &str = "maintenance";
/// How often the gates are evaluated while no node is about to go, for the policies' statuses.
const IDLE_INTERVAL: Duration = Duration::from_mins(1);

pub struct Live<'a> {
    pub(super) roll: LiveEnvironment,
    connection: std::sync::Arc<Connection>,
    inventory: InventoryReader,
    publisher: Publisher,
    telemetry: Telemetry,
    writer: Writer,
    notifier: Option<&'a Notifier>,
    /// The lock as it was last read, and when it was last seen to be renewed by somebody else.
    lock: (stanchion_control::lease::Record, Option<Instant>),
    /// When to look again, although nothing has changed.
    wake_at: Option<Instant>,
    has_failed: bool,
}

/// How to reach the cluster.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub access: Access,
    pub probes: ProbeSettings,
}

impl<'a> Live<'a> {
    pub async fn open(
        Target { access, probes }: Target,
        settings: &Settings,
        telemetry: Telemetry,
        writer: Writer,
        notifier: Option<&'a Notifier>,
    ) -> Result<Self, SetupError> {
        let group_source = GroupSource::Maintenance { policies: settings.policies() };
        let roll = LiveEnvironment::open(Setup { group_source, access, cloud_only: false, probes }).await?;
        let kubernetes = roll.observer.kubernetes.as_ref();
        let kubernetes = kubernetes.ok_or(SetupError::Kubernetes(crate::observe::ConnectError::NoContext))?;
        Ok(Self {
            connection: kubernetes.connection.clone(),
            inventory: InventoryReader::new(settings.plan_namespace.clone(), kubernetes.changed.clone()),
            publisher: Publisher::new(telemetry.clone(), writer.clone()),
            roll,
            telemetry,
            writer,
            notifier,
            lock: Default::default(),
            wake_at: None,
            has_failed: false,
        })
    }

    fn client(&self) -> Client {
        self.connection.client()
    }

    fn roll_holder(&self) -> Option<String> {
        let (lock, renewed) = &self.lock;
        let is_alive = renewed.is_some_and(|renewed| renewed.elapsed() < lock.duration());
        (is_alive && !lock.holder.is_empty() && !is_own_identity(&lock.holder)).then(|| lock.holder.clone())
    }
}

impl Environment for Live<'_> {
    async fn peek(&mut self) -> Result<(Record, Rolls), Error> {
        let lease = RollLease(self.connection.clone());
        let read = tokio::time::timeout(DEADLINE, lease.read()).await.map_err(Error::transient)?;
        let (lock, annotations) = read.map_err(Error::transient)?.map(|it| (it.record, it.payload)).unwrap_or_default();
        // Clocks differ, so only a renewal that we have seen shows that a holder is alive.
        let (before, renewed) = &self.lock;
        let renewed = if lock == *before { *renewed } else { (lock.holder == before.holder).then(Instant::now) };
        self.lock = (lock, renewed);
        let has_targets =
            |text: &String| Record::decode(Some(text)).is_ok_and(|notes| notes.targets().next().is_some());
        let has_notes = [NODE_NOTES, INSTANCE_NOTES].iter().filter_map(|key| annotations.get(*key)).any(has_targets);
        Ok((maintenance_record(&annotations)?, Rolls { holder: self.roll_holder(), has_notes }))
    }

    async fn inventory(&mut self, record: &Record) -> Result<Inventory, Error> {
        Ok(self.inventory.read(&self.connection, record).await?)
    }

    async fn apply(&self, change: &Change) -> Result<(), Error> {
        let request =
            async { apply(&self.connection, change).await.map_err(|it| RequestError::Failed(it.to_string())) };
        self.writer.write(JOB, "apply", change, request).await.map_err(Error::transient)?;
        if !matches!(change, Change::CreateNodeReboot { .. } | Change::ExpireJob { .. }) {
            tracing::info!("{change}");
        }
        Ok(())
    }

    async fn publish(&mut self, report: &Report, needs_gates: bool) {
        self.roll.policies.interval = if needs_gates { BUSY_INTERVAL } else { IDLE_INTERVAL };
        for (name, status) in self.roll.policies.changed_statuses(self.roll_holder().is_some()) {
            self.publisher.policy_status(self.client(), &name, &status).await;
        }
        let held_back = self.publisher.report(self.client(), report).await;
        self.wake_at = held_back.into_iter().chain(needs_gates.then(|| Instant::now() + BUSY_INTERVAL)).min();
    }

    async fn notify(&self, notice: Notice) {
        self.notifier.into_iter().for_each(|notifier| notifier.send(notice.clone()));
        self.publisher.event(self.client(), &notice).await;
    }

    /// Somebody may have deleted a CRD, so they are installed again after a failure.
    async fn set_failure(&mut self, failure: Option<&Error>) {
        self.telemetry.set_not_ready(JOB, failure.map(|error| format!("cannot read the cluster: {error}")));
        if std::mem::replace(&mut self.has_failed, failure.is_some()) && failure.is_some() {
            self.connection.renew().await;
            let _ = install(&self.client(), &self.writer).await;
        }
    }
}

impl run::Environment for Live<'_> {
    async fn lock(&mut self) -> Result<Record, Error> {
        self.roll.lock().await
    }

    async fn observe(&mut self, record: &Record, probes: bool) -> Result<Picture, Error> {
        self.roll.observe(record, probes).await
    }

    async fn save(&mut self, record: &Record) -> Result<(), Error> {
        self.roll.save(record).await
    }

    async fn act(&self, step: &Step) -> Result<(), Error> {
        self.roll.act(step).await
    }

    async fn idle(&mut self, at_most: Duration) {
        let until_wake = self.wake_at.map(|at| at.saturating_duration_since(Instant::now()));
        self.roll.idle(until_wake.map_or(at_most, |time| time.min(at_most))).await;
    }

    async fn owner(&self, lease: &str) -> Owner {
        self.roll.owner(lease).await
    }

    async fn unlock(&mut self) {
        self.roll.unlock().await;
    }
}
