//! Lets a standby take the Lease from a dead leader before it lapses.
//!
//! With each renewal the leader states a grace period. It promises to rewrite the Lease before each move, and to send
//! no write to the cloud once its last renewal is older than that period. A standby takes over when the Lease has not
//! changed for that long and the leader's node has stopped answering. The statement names the renewal that it came
//! with, so it says nothing about a later holder that keeps annotations, as hcloud-fip-controller does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stanchion_control::lease::{self, Store, StoreError, Stored, Timing};
use tokio::sync::watch;

use crate::api::keys::TAKEOVER_ANNOTATION;
use crate::picture::Probes;
use crate::record::Record;

pub type Annotations = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Promise {
    renewed: Timestamp,
    grace_milliseconds: u64,
}

/// One renewal period, and half of one for the renewal to arrive.
pub fn grace_period(timing: Timing) -> Duration {
    timing.retry() * 3 / 2
}

/// A Lease under these rules.
#[derive(Clone)]
pub struct EarlyTakeover<S> {
    lease: S,
    identity: String,
    grace: Duration,
    probes: watch::Receiver<Probes>,
    probe_failures: u32,
    was_held_by_another: Arc<AtomicBool>,
}

impl<S> EarlyTakeover<S> {
    pub fn new(lease: S, identity: &str, timing: Timing, probes: watch::Receiver<Probes>, probe_failures: u32) -> Self {
        let (identity, grace) = (identity.to_owned(), grace_period(timing));
        Self { lease, identity, grace, probes, probe_failures, was_held_by_another: Arc::default() }
    }

    /// Whether the Lease that was just won had a holder, who had stopped renewing it. Ask once for each term.
    pub fn has_replaced_a_holder(&self) -> bool {
        self.was_held_by_another.swap(false, Ordering::Relaxed)
    }

    fn with_promise(&self, record: &lease::Record, annotations: &Annotations) -> Annotations {
        let grace_milliseconds = u64::try_from(self.grace.as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
        let renewed = record.renewed.filter(|_| record.holder == self.identity);
        let text = renewed.and_then(|renewed| serde_json::to_string(&Promise { renewed, grace_milliseconds }).ok());
        let mut annotations = annotations.clone();
        annotations.remove(TAKEOVER_ANNOTATION);
        annotations.extend(text.map(|text| (TAKEOVER_ANNOTATION.to_owned(), text)));
        annotations
    }
}

impl<S: Store<Payload = Annotations>> Store for EarlyTakeover<S> {
    type Payload = Annotations;
    type Version = S::Version;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        let stored = self.lease.read().await?;
        let holder = stored.as_ref().map_or("", |stored| &stored.record.holder);
        if holder != self.identity {
            self.was_held_by_another.store(!holder.is_empty(), Ordering::Relaxed);
        }
        let Some(Stored { record, payload, version }) = stored else { return Ok(None) };
        Ok(Some(Stored { record, payload, version }))
    }

    async fn create(&self, record: &lease::Record, payload: &Annotations) -> Result<S::Version, StoreError> {
        self.lease.create(record, &self.with_promise(record, payload)).await
    }

    async fn replace(
        &self,
        record: &lease::Record,
        payload: &Annotations,
        old: &S::Version,
    ) -> Result<S::Version, StoreError> {
        self.lease.replace(record, &self.with_promise(record, payload), old).await
    }

    fn early_lapse(&self, record: &lease::Record, annotations: &Annotations) -> Option<Duration> {
        let promise: Promise = serde_json::from_str(annotations.get(TAKEOVER_ANNOTATION)?).ok()?;
        let published = Record::from_annotations(annotations).filter(|it| it.leader == record.holder)?;
        let streak = *self.probes.borrow().get(&published.leader_probe?)?;
        (Some(promise.renewed) == record.renewed && streak.is_down(self.probe_failures))
            .then_some(Duration::from_millis(promise.grace_milliseconds))
    }
}
