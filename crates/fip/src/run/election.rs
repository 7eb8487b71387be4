//! The election. The Lease also carries the leader's record, and a standby's request for a handover.
//!
//! When a node dies with both an address and the leader, the address waits for a [takeover](super::takeover). So if the
//! leader's node has an address, a standby whose node has none writes its own name in an annotation. The leader then
//! releases the Lease, and the other standbys give that one a head start. A leader without a standby never releases it.
//!
//! A leader that cannot reach the cloud hands over in the same way, to a standby that can.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use stanchion_control::Backoff;
use stanchion_control::lease::{self, Error, KubernetesLease, Lock, Store, StoreError, Stored, Timing};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::context::Context;
use super::reconciler::Predecessor;
use super::takeover::{Annotations, EarlyTakeover, grace_period};
use crate::api::keys::{HANDOVER_ANNOTATION, STATUS_ANNOTATION};
use crate::record::Record;

/// With jitter, a standby reads the Lease every 0.5 to 1.1 s.
const POLL: Duration = Duration::from_millis(500);
const HEAD_START: Duration = Duration::from_millis(1500);
/// While the cloud is down for all, each standby reads it less and less often: there may be one on every node.
const CLOUD_CHECK_BACKOFF: Backoff = Backoff::new(Duration::from_secs(30), Duration::from_mins(30));

/// This replica's part in the election. As a `Store`, it is the Lease, with what a standby does on each read.
#[derive(Clone)]
pub struct Candidate {
    lease: KubernetesLease,
    identity: String,
    timing: Timing,
    seen: watch::Sender<Record>,
}

impl Store for Candidate {
    type Payload = Annotations;
    type Version = Lease;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let mut stored = self.lease.read().await?;
        let is_promised = |stored: &Stored<KubernetesLease>| {
            stored.record.holder.is_empty()
                && stored.payload.get(HANDOVER_ANNOTATION).is_some_and(|it| *it != self.identity)
        };
        if stored.as_ref().is_some_and(is_promised) {
            // Well within the time that a read may take, in case that standby has died.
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

impl Candidate {
    pub fn new(context: &Context) -> Self {
        let name = &context.plan_config.lease;
        Self {
            lease: KubernetesLease::new(context.client.clone(), &name.namespace, &name.name),
            identity: context.plan_config.identity.clone(),
            timing: context.config.timing.polling_every(POLL),
            seen: watch::Sender::default(),
        }
    }

    /// Returns as the leader. Until then the replica probes what the leader's record says.
    pub async fn stand_by(&self, context: &Context) -> Leadership {
        // What was seen before a term of our own is long out of date.
        self.seen.send_replace(Record::default());
        let mut seen = self.seen.subscribe();
        let follow = async {
            while seen.changed().await.is_ok() {
                let record = seen.borrow_and_update().clone();
                context.prober.set_targets(record.probed.iter().copied().collect());
                context.set_record(&record);
            }
            std::future::pending().await
        };
        let (probes, failures) = (context.prober.subscribe(), context.config.probe.failures);
        let lease = EarlyTakeover::new(self.clone(), &self.identity, self.timing, probes, failures);
        let lock = tokio::select! {
            lock = self.acquire(&lease, context) => lock,
            never = follow => never,
            never = self.request_handover_if_cut_off(context) => match never {},
        };
        let leadership =
            Leadership { lock, grace: grace_period(self.timing), has_replaced_a_holder: lease.has_replaced_a_holder() };
        // A request to the previous leader is not one to us.
        leadership.store(None).await;
        leadership
    }

    async fn acquire(&self, lease: &EarlyTakeover<Self>, context: &Context) -> Lock<EarlyTakeover<Self>> {
        let mut leader = None;
        loop {
            // An older controller's Lease may last longer than ours.
            let wait_limit =
                (self.timing.duration() * 2).max(leader.as_ref().map_or(Duration::ZERO, |(_, left)| *left));
            let attempt = Lock::acquire(lease.clone(), &self.identity, self.timing, wait_limit).await;
            let error_text = attempt.as_ref().err().filter(|error| matches!(error, Error::Store(_)));
            context.telemetry.set_not_ready("lease", error_text.map(Error::to_string));
            let (holder, needed) = match attempt {
                Ok(lock) => return lock,
                Err(Error::Held { holder, .. }) => (holder, Duration::ZERO),
                Err(Error::NotLapsed { holder, lapses_in }) => (holder, (wait_limit + lapses_in) * 2),
                Err(_) => {
                    sleep(self.timing.retry()).await;
                    continue;
                }
            };
            if leader.as_ref().is_none_or(|(known, _)| *known != holder) {
                tracing::info!("standing by: {holder} leads");
            }
            if self.is_better_placed(context, &holder) {
                let _ = timeout(self.timing.retry(), self.request_handover()).await;
            }
            leader = Some((holder, needed));
        }
    }

    /// Asks only after this replica has listed the whole inventory. The leader can still fail over with its old one,
    /// while a new leader starts with none.
    async fn request_handover_if_cut_off(&self, context: &Context) -> Infallible {
        let is_wanted = || {
            let record = self.seen.borrow();
            record.is_cut_off && record.leader != self.identity
        };
        let (mut checks, mut due, mut can_read_cloud) = (0, Instant::now(), false);
        loop {
            sleep(POLL).await;
            if !is_wanted() {
                (checks, due) = (0, Instant::now());
            } else if Instant::now() >= due {
                can_read_cloud = context.can_read_cloud().await;
                (due, checks) = (Instant::now() + CLOUD_CHECK_BACKOFF.pause(checks), checks.saturating_add(1));
            } else if can_read_cloud {
                let _ = timeout(self.timing.retry(), self.request_handover()).await;
            }
        }
    }

    fn is_better_placed(&self, context: &Context, leader: &str) -> bool {
        let record = self.seen.borrow();
        record.leader == leader
            && !record.is_cut_off
            && record.is_holder(record.leader_node.as_deref())
            && !record.is_holder(context.plan_config.own_node.as_deref())
            && context.report.reaches_cloud()
    }

    /// Leaves the election's fields as they are, so it neither renews nor takes the Lease.
    async fn request_handover(&self) -> Result<(), StoreError> {
        let Some(Stored { record, mut payload, version }) = self.lease.read().await? else { return Ok(()) };
        let is_same_leader = self.seen.borrow().leader == record.holder;
        if is_same_leader && payload.insert(HANDOVER_ANNOTATION.to_owned(), self.identity.clone()).is_none() {
            self.lease.replace(&record, &payload, &version).await?;
        }
        Ok(())
    }
}

/// The Lease while this replica holds it.
pub struct Leadership {
    lock: Lock<EarlyTakeover<Candidate>>,
    grace: Duration,
    has_replaced_a_holder: bool,
}

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.lock.is_held()
    }

    /// False from the moment at which a standby may take over early.
    pub fn may_write(&self) -> bool {
        self.lock.is_renewed_within(self.grace)
    }

    pub fn predecessor(&self) -> Predecessor {
        Predecessor { record: self.record(), fell_silent: self.has_replaced_a_holder }
    }

    /// At first, the previous leader's.
    pub fn record(&self) -> Record {
        Record::from_annotations(&self.lock.payload()).unwrap_or_default()
    }

    pub fn handover_to(&self) -> Option<String> {
        self.lock.payload().remove(HANDOVER_ANNOTATION)
    }

    /// Stores the record, and drops a request for a handover. The standby asks again if it still has a reason.
    /// Returns whether that worked.
    pub async fn store(&self, record: Option<&Record>) -> bool {
        let annotations = self.annotations_with(record);
        annotations == self.lock.payload()
            || (self.lock.save_once(&annotations).await)
                .inspect_err(|error| tracing::debug!("cannot store the status: {error}"))
                .is_ok()
    }

    /// Stores the record even if it is there already, to prove that the Lease is still ours.
    pub async fn confirm(&self, record: &Record) -> Result<(), Error> {
        self.lock.save_once(&self.annotations_with(Some(record))).await
    }

    fn annotations_with(&self, record: Option<&Record>) -> Annotations {
        let mut annotations = self.lock.payload();
        annotations.remove(HANDOVER_ANNOTATION);
        let text = record.and_then(|record| serde_json::to_string(record).ok());
        annotations.extend(text.map(|text| (STATUS_ANNOTATION.to_owned(), text)));
        annotations
    }

    pub async fn release(self) {
        if let Err(error) = self.lock.release().await {
            tracing::warn!("the Lease is left to lapse: {error}");
        }
    }
}
