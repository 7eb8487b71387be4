//! Takes a lock, keeps it renewed, and knows at any instant whether it may still act.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::election::{Moment, Observer, Verdict};
use super::store::with_timeout;
use super::{Record, Store, StoreError, Stored, Timing};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Its record changed while we watched.
    #[error("the lock is held by {holder}, which is still running")]
    Held { holder: String, since: Option<Timestamp> },
    #[error("the lock is held by {holder}, and lapses in {}s if that holder is dead", lapses_in.as_secs())]
    NotLapsed { holder: String, lapses_in: Duration },
    #[error("the lock was taken over or removed")]
    Lost,
    #[error("cannot read or write the lock: {0}")]
    Store(#[from] StoreError),
    #[error("a lock's holder needs a name")]
    EmptyIdentity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Continuity {
    /// Nobody else has had the lock since we took it or last asked.
    Unbroken,
    /// Somebody else held or removed it in between. Read the payload and the world again.
    Interrupted,
}

/// A lock that a background task renews. Dropping it ends the renewals and lets it lapse.
pub struct Lock<S: Store> {
    candidate: Arc<Candidate<S>>,
    renewals: JoinHandle<()>,
}

impl<S: Store> Lock<S> {
    /// Takes a lock that is free, or whose holder shows no life for the record's duration, and refuses as soon as a
    /// holder does. Transient errors are retried. `time_limit` bounds it all, so allow more than the duration.
    pub async fn acquire(store: S, identity: &str, timing: Timing, time_limit: Duration) -> Result<Self, Error> {
        if identity.is_empty() {
            return Err(Error::EmptyIdentity);
        }
        let candidate = Arc::new(Candidate {
            store,
            identity: identity.to_owned(),
            timing,
            term: Mutex::new(None),
            renewed: watch::Sender::new(None),
            payload: watch::Sender::new(S::Payload::default()),
        });
        *candidate.term.lock().await = Some(candidate.take(time_limit, OnPermanentError::Fail).await?);
        Ok(Self { renewals: tokio::spawn(Arc::clone(&candidate).keep_renewing()), candidate })
    }

    /// Whether it is safe to act now. Makes no request, and needs no task to have run since a pause.
    ///
    /// After an outage it turns true again by itself only if nobody else had the lock in between.
    pub fn is_held(&self) -> bool {
        self.is_renewed_within(self.candidate.timing.renew_deadline())
    }

    /// Whether our last successful write was sent less than `period` ago, and nobody is known to have taken over.
    pub fn is_renewed_within(&self, period: Duration) -> bool {
        let renewed = *self.candidate.renewed.borrow();
        renewed.is_some_and(|renewed| now().since(renewed) < period)
    }

    /// Returns at once while the lock is held. Otherwise takes it again, as [`acquire`](Self::acquire) does.
    pub async fn ensure(&self, time_limit: Duration) -> Result<Continuity, Error> {
        if self.is_held() {
            return Ok(Continuity::Unbroken);
        }
        let started = Instant::now();
        match self.candidate.write_with_retries(Write::Renew, time_limit).await {
            Err(Error::Lost) => {}
            result => return result.map(|()| Continuity::Unbroken),
        }
        let mut term = self.candidate.term.lock().await;
        *term = Some(self.candidate.take(time_limit.saturating_sub(started.elapsed()), OnPermanentError::Retry).await?);
        Ok(Continuity::Interrupted)
    }

    /// The payload as of our last successful write: at first, what the previous holder left.
    pub fn payload(&self) -> S::Payload {
        self.candidate.payload.borrow().clone()
    }

    /// Stores `payload`, unless somebody else has had the lock. After [`Error::Store`] it may or may not be stored.
    pub async fn save(&self, payload: &S::Payload, time_limit: Duration) -> Result<(), Error> {
        self.candidate.write_with_retries(Write::Save(payload), time_limit).await
    }

    /// One attempt to [`save`](Self::save). Success proves that the lock was still ours when the store took the write.
    pub async fn save_once(&self, payload: &S::Payload) -> Result<(), Error> {
        self.candidate.write_as_holder(&Write::Save(payload)).await
    }

    /// Frees the lock for the next candidate at once, and leaves the payload. Call it only after all work has stopped.
    pub async fn release(self) -> Result<(), Error> {
        self.renewals.abort();
        match self.candidate.write_with_retries(Write::Release, self.candidate.timing.renew_deadline()).await {
            Err(Error::Lost) => Ok(()),
            result => result,
        }
    }
}

impl<S: Store> Drop for Lock<S> {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

struct Candidate<S: Store> {
    store: S,
    identity: String,
    timing: Timing,
    /// Our record, or `None` once we have seen it replaced. Locked for the length of each write.
    term: Mutex<Option<Stored<S>>>,
    /// When our last successful write was sent. Kept apart from `term`, so that a hung request cannot block a check.
    renewed: watch::Sender<Option<Moment>>,
    payload: watch::Sender<S::Payload>,
}

enum Write<'a, P> {
    Renew,
    Save(&'a P),
    Release,
}

/// At the start a refusal is a mistake to report. Later it is more likely a server that is starting or a stale token.
#[derive(Clone, Copy, PartialEq)]
enum OnPermanentError {
    Fail,
    Retry,
}

impl<S: Store> Candidate<S> {
    async fn take(&self, time_limit: Duration, on_permanent: OnPermanentError) -> Result<Stored<S>, Error> {
        let mut observer = Observer::default();
        let mut last_error = no_answer();
        let attempts = async {
            loop {
                let pause = match self.try_take(&mut observer).await {
                    Ok(stored) => return Ok(stored),
                    Err(error @ Error::Held { .. }) => return Err(error),
                    Err(error @ Error::Store(StoreError::Permanent(_))) if on_permanent == OnPermanentError::Fail => {
                        return Err(error);
                    }
                    Err(error) => {
                        last_error = error;
                        match last_error {
                            Error::NotLapsed { lapses_in, .. } => lapses_in.min(self.jittered_retry()),
                            _ => self.jittered_retry(),
                        }
                    }
                };
                sleep(pause).await;
            }
        };
        timeout(time_limit, attempts).await.unwrap_or(Err(last_error))
    }

    async fn try_take(&self, observer: &mut Observer) -> Result<Stored<S>, Error> {
        let current = self.read().await?;
        let record = current.as_ref().map(|stored| &stored.record);
        let early_lapse = current.as_ref().and_then(|stored| self.store.early_lapse(&stored.record, &stored.payload));
        let verdict = observer.observe_within(record, early_lapse, Instant::now().into_std());
        // A record in our own name comes from a write whose reply was lost.
        if let Some(Record { holder, acquired, .. }) = record.filter(|record| record.holder != self.identity) {
            match verdict {
                Verdict::Free | Verdict::Lapsed => {}
                Verdict::Alive => return Err(Error::Held { holder: holder.clone(), since: *acquired }),
                Verdict::Undecided { lapses_in } => return Err(Error::NotLapsed { holder: holder.clone(), lapses_in }),
            }
        }
        Ok(self.write_over(current.as_ref(), &Write::Renew).await?)
    }

    async fn keep_renewing(self: Arc<Self>) {
        let mut ticks = tokio::time::interval_at(Instant::now() + self.timing.retry(), self.timing.retry());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if let Err(Error::Store(error)) = self.write_as_holder(&Write::Renew).await {
                tracing::debug!(%error, "cannot renew the lock");
            }
        }
    }

    async fn write_with_retries(&self, write: Write<'_, S::Payload>, time_limit: Duration) -> Result<(), Error> {
        let mut last_error = no_answer();
        let attempts = async {
            loop {
                match self.write_as_holder(&write).await {
                    Err(error @ Error::Store(_)) => last_error = error,
                    result => return result,
                }
                sleep(self.timing.retry()).await;
            }
        };
        timeout(time_limit, attempts).await.unwrap_or(Err(last_error))
    }

    /// Writes only over our own record, so success proves that nobody else has had the lock, however long it took.
    async fn write_as_holder(&self, write: &Write<'_, S::Payload>) -> Result<(), Error> {
        let mut term = self.term.lock().await;
        let mut written = self.write_over(Some(term.as_ref().ok_or(Error::Lost)?), write).await;
        if matches!(written, Err(StoreError::Conflict)) {
            // The other writer may be ourselves, in a request whose reply was lost.
            *term = self.read().await?.filter(|stored| stored.record.holder == self.identity);
            if term.is_none() {
                self.renewed.send_replace(None);
                return Err(Error::Lost);
            }
            written = self.write_over(term.as_ref(), write).await;
        }
        *term = Some(written?);
        Ok(())
    }

    async fn write_over(
        &self,
        current: Option<&Stored<S>>,
        write: &Write<'_, S::Payload>,
    ) -> Result<Stored<S>, StoreError> {
        let sent = now();
        let previous = current.map(|stored| &stored.record);
        let record = match (write, previous) {
            (Write::Release, Some(ours)) => ours.released(sent.wall),
            _ => Record::claimed(previous, &self.identity, self.timing.duration(), sent.wall),
        };
        let payload = match write {
            Write::Save(payload) => (*payload).clone(),
            Write::Renew | Write::Release => current.map(|stored| stored.payload.clone()).unwrap_or_default(),
        };
        let limit = self.timing.request_timeout();
        let version = match current {
            Some(current) => with_timeout(limit, self.store.replace(&record, &payload, &current.version)).await?,
            None => with_timeout(limit, self.store.create(&record, &payload)).await?,
        };
        self.payload.send_replace(payload.clone());
        self.renewed.send_replace((record.holder == self.identity).then_some(sent));
        Ok(Stored { record, payload, version })
    }

    async fn read(&self) -> Result<Option<Stored<S>>, StoreError> {
        with_timeout(self.timing.request_timeout(), self.store.read()).await
    }

    /// Spreads out candidates that started together.
    fn jittered_retry(&self) -> Duration {
        self.timing.poll().mul_f64(1.0 + 1.2 * fastrand::f64())
    }
}

fn now() -> Moment {
    Moment { monotonic: Instant::now().into_std(), wall: Timestamp::now() }
}

fn no_answer() -> Error {
    Error::Store(StoreError::Transient("no answer in time".to_owned()))
}
