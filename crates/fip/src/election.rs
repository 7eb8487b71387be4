//! The Lease, as the replicas share it: the leader's record rides on it, and a better-placed standby asks for it.
//!
//! When a node dies with both an address and the leader, the address waits for the Lease to lapse. So a standby on a
//! node without an address that finds the leader on a node with one writes its name in an annotation. The leader then
//! releases the Lease, and the others leave it to the volunteer for a moment. A lone leader never lets go. A
//! leader that is cut off from the cloud gives way in the same manner, to a standby that is not.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use stanchion_control::lease::{self, Error, KubernetesLease, Lock, Store, StoreError, Stored, Timing};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::record::{self, Record};
use crate::replica::Replica;

const VOLUNTEER: &str = "fip.stanchion.dev/volunteer";
/// With jitter, a standby reads the Lease every 0.5 to 1.1 s.
const POLL: Duration = Duration::from_millis(500);
const HEAD_START: Duration = Duration::from_millis(1500);
/// While the cloud is down for all, each standby reads it ever more seldom: there may be one on every node.
const FIRST_RELIEF_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RELIEF_PAUSE: Duration = Duration::from_mins(30);

type Annotations = BTreeMap<String, String>;

/// The Lease, with what a standby does on reading it.
#[derive(Clone)]
pub struct Seat {
    lease: KubernetesLease,
    identity: String,
    timing: Timing,
    seen: watch::Sender<Record>,
}

impl Store for Seat {
    type Payload = Annotations;
    type Version = Lease;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let mut stored = self.lease.read().await?;
        let is_promised = |stored: &Stored<KubernetesLease>| {
            stored.record.holder.is_empty() && stored.payload.get(VOLUNTEER).is_some_and(|it| *it != self.identity)
        };
        if stored.as_ref().is_some_and(is_promised) {
            // Well within the time that a read may take, in case the volunteer has died.
            sleep(HEAD_START.min(self.timing.renew_deadline() / 4)).await;
            stored = self.lease.read().await?;
        }
        let Some(Stored { record, payload, version }) = stored else { return Ok(None) };
        if let Some(published) = Record::from_annotations(&payload) {
            self.seen.send_replace(published);
        }
        Ok(Some(Stored { record, payload, version }))
    }

    async fn create(&self, record: &lease::Record, payload: &Annotations) -> Result<Lease, StoreError> {
        self.lease.create(record, payload).await
    }

    async fn replace(&self, record: &lease::Record, payload: &Annotations, old: &Lease) -> Result<Lease, StoreError> {
        self.lease.replace(record, payload, old).await
    }
}

impl Seat {
    pub fn new(replica: &Replica) -> Self {
        let name = &replica.rules.lease;
        Self {
            lease: KubernetesLease::new(replica.client.clone(), &name.namespace, &name.name),
            identity: replica.rules.identity.clone(),
            timing: replica.config.timing.polling_every(POLL),
            seen: watch::Sender::default(),
        }
    }

    /// Returns as the leader. Until then the replica probes what the leader's record says.
    pub async fn stand_by(&self, replica: &Replica) -> Office {
        // What was seen before a term of our own is long out of date.
        self.seen.send_replace(Record::default());
        let mut seen = self.seen.subscribe();
        let follow = async {
            while seen.changed().await.is_ok() {
                let record = seen.borrow_and_update().clone();
                replica.prober.aim_at(record.probed.iter().copied().collect());
                replica.note(&record);
            }
            std::future::pending().await
        };
        let lock = tokio::select! {
            lock = self.acquire(replica) => lock,
            never = follow => never,
            never = self.offer_relief(replica) => match never {},
        };
        let office = Office { lock, patience: self.timing.renew_deadline() };
        // A request to the previous leader is not one to us.
        office.store(None).await;
        office
    }

    async fn acquire(&self, replica: &Replica) -> Lock<Self> {
        let mut leader = None;
        loop {
            // An older controller's Lease may last longer than ours.
            let patience = (self.timing.duration() * 2).max(leader.as_ref().map_or(Duration::ZERO, |(_, left)| *left));
            let attempt = Lock::acquire(self.clone(), &self.identity, self.timing, patience).await;
            let obstacle = attempt.as_ref().err().filter(|error| matches!(error, Error::Store(_)));
            replica.telemetry.set_not_ready("lease", obstacle.map(Error::to_string));
            let (holder, needed) = match attempt {
                Ok(lock) => return lock,
                Err(Error::Held { holder, .. }) => (holder, Duration::ZERO),
                Err(Error::NotLapsed { holder, lapses_in }) => (holder, (patience + lapses_in) * 2),
                Err(_) => {
                    sleep(self.timing.retry()).await;
                    continue;
                }
            };
            if leader.as_ref().is_none_or(|(known, _)| *known != holder) {
                tracing::info!("standing by: {holder} leads");
            }
            if self.is_better_placed(replica, &holder) {
                let _ = timeout(self.timing.retry(), self.volunteer()).await;
            }
            leader = Some((holder, needed));
        }
    }

    /// Only after a whole listing: the leader has an old one to fail over by, and a successor starts with none.
    async fn offer_relief(&self, replica: &Replica) -> Infallible {
        let is_wanted = || {
            let record = self.seen.borrow();
            record.cut_off && record.leader != self.identity
        };
        let (mut pause, mut due, mut can_relieve) = (FIRST_RELIEF_PAUSE, Instant::now(), false);
        loop {
            sleep(POLL).await;
            if !is_wanted() {
                (pause, due) = (FIRST_RELIEF_PAUSE, Instant::now());
            } else if Instant::now() >= due {
                can_relieve = replica.can_read_cloud().await;
                (due, pause) = (Instant::now() + pause, LONGEST_RELIEF_PAUSE.min(pause * 2));
            } else if can_relieve {
                let _ = timeout(self.timing.retry(), self.volunteer()).await;
            }
        }
    }

    fn is_better_placed(&self, replica: &Replica, leader: &str) -> bool {
        let record = self.seen.borrow();
        record.leader == leader
            && !record.cut_off
            && record.is_holder(record.leader_node.as_deref())
            && !record.is_holder(replica.rules.own_node.as_deref())
            && replica.report.reaches_cloud()
    }

    /// Leaves the election's fields as they are, so it neither renews nor takes the Lease.
    async fn volunteer(&self) -> Result<(), StoreError> {
        let Some(Stored { record, mut payload, version }) = self.lease.read().await? else { return Ok(()) };
        let is_same_leader = self.seen.borrow().leader == record.holder;
        if is_same_leader && payload.insert(VOLUNTEER.to_owned(), self.identity.clone()).is_none() {
            self.lease.replace(&record, &payload, &version).await?;
        }
        Ok(())
    }
}

/// The Lease, held.
pub struct Office {
    lock: Lock<Seat>,
    patience: Duration,
}

impl Office {
    pub fn is_held(&self) -> bool {
        self.lock.is_held()
    }

    /// At first, the previous leader's.
    pub fn record(&self) -> Record {
        Record::from_annotations(&self.lock.payload()).unwrap_or_default()
    }

    pub fn volunteer(&self) -> Option<String> {
        self.lock.payload().remove(VOLUNTEER)
    }

    /// Stores the record, and drops a volunteer, who asks again if the record still gives cause.
    pub async fn store(&self, record: Option<&Record>) {
        let mut annotations = self.lock.payload();
        annotations.remove(VOLUNTEER);
        let text = record.and_then(|record| serde_json::to_string(record).ok());
        annotations.extend(text.map(|text| (record::ANNOTATION.to_owned(), text)));
        if annotations != self.lock.payload()
            && let Err(error) = self.lock.save(&annotations, self.patience).await
        {
            tracing::debug!("cannot store the status: {error}");
        }
    }

    pub async fn release(self) {
        if let Err(error) = self.lock.release().await {
            tracing::warn!("the Lease is left to lapse: {error}");
        }
    }
}
