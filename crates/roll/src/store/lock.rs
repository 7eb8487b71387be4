//! A roll's lock. It is taken when first needed and again after it has lapsed, but never from a roll that still runs.

use std::sync::LazyLock;
use std::time::Duration;

use stanchion_control::lease::{self, Continuity, Lock, Owner, Store, StoreError, Timing, watch_owner};

use super::backends::RollLease;
use crate::Error;
use crate::reason::Reason;

/// Long enough to see a dead roll's lock lapse.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells a person whom to ask, and is short enough for a tag.
static IDENTITY: LazyLock<String> = LazyLock::new(|| {
    let user = std::env::var("USER").unwrap_or_else(|_| "stanchion".to_owned());
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{user:.20}@{:.40}/{}-{:04x}", host.to_string_lossy(), std::process::id(), fastrand::u16(..))
});

pub fn is_own_identity(holder: &str) -> bool {
    holder == *IDENTITY
}

pub struct LockHandle<S: Store> {
    store: S,
    lock: Option<Lock<S>>,
}

impl<S: Store + Clone> LockHandle<S> {
    pub fn new(store: S) -> Self {
        Self { store, lock: None }
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    pub async fn peek(&self) -> Result<S::Payload, Error> {
        let read = tokio::time::timeout(READ_TIMEOUT, self.store.read()).await;
        let stored = read.map_err(|_| Error::transient(format!("the lock was not read within {READ_TIMEOUT:?}")))?;
        Ok(stored.map_err(Error::transient)?.map(|stored| stored.payload).unwrap_or_default())
    }

    /// Returns whether somebody else may have written since we last held it.
    pub async fn ensure(&mut self) -> Result<bool, Error> {
        if let Some(lock) = &self.lock {
            return Ok(lock.ensure(LOCK_TIMEOUT).await.map_err(from_lease_error)? == Continuity::Interrupted);
        }
        let lock =
            Lock::acquire(self.store.clone(), &IDENTITY, Timing::TEN_SECONDS, LOCK_TIMEOUT).await.map_err(|error| {
                match error {
                    // Nothing has been touched yet, so there is no reason to wait out a missing permission.
                    lease::Error::Store(StoreError::Permanent(error)) => {
                        Error::Fatal(Reason::Failed { what: "take the lock".to_owned(), error })
                    }
                    error => from_lease_error(error),
                }
            })?;
        self.lock = Some(lock);
        Ok(true)
    }

    pub fn is_held(&self) -> bool {
        self.lock.as_ref().is_some_and(Lock::is_held)
    }

    pub fn payload(&self) -> S::Payload {
        self.lock.as_ref().map(Lock::payload).unwrap_or_default()
    }

    pub async fn save(&self, payload: &S::Payload) -> Result<(), Error> {
        self.lock.as_ref().ok_or_else(lock_lapsed)?.save(payload, LOCK_TIMEOUT).await.map_err(from_lease_error)
    }

    pub async fn release(&mut self) {
        if let Some(lock) = self.lock.take()
            && let Err(error) = lock.release().await
        {
            tracing::warn!("the lock was not released, and lapses by itself: {error}");
        }
    }
}

impl LockHandle<RollLease> {
    /// As [`Self::ensure`]. After a failure, the next attempt has new connections and credentials.
    pub async fn ensure_or_reconnect(&mut self) -> Result<bool, Error> {
        let ensured = self.ensure().await;
        if ensured.is_err() {
            self.store.0.renew().await;
        }
        ensured
    }

    pub async fn save_annotation(&self, key: &str, value: Option<String>) -> Result<(), Error> {
        let mut annotations = self.payload();
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.to_owned(), value)));
        self.save(&annotations).await
    }
}

/// Refuses if a running roll holds a lock that we do not take ourselves.
pub async fn refuse_if_held(store: &impl Store) -> Result<(), Error> {
    if !matches!(tokio::time::timeout(Timing::TEN_SECONDS.retry(), store.read()).await, Ok(Ok(Some(_)))) {
        return Ok(());
    }
    match watch_owner(store, LOCK_TIMEOUT).await {
        Owner::Alive(holder) => Err(Error::Fatal(Reason::Locked { holder })),
        Owner::Dead(_) | Owner::Nobody | Owner::Unknown(_) => Ok(()),
    }
}

/// Runs `write` only while `is_held`. The check comes before every poll, so it also stops a client's own retries, and a
/// process that wakes from a pause.
pub async fn while_held<T>(
    is_held: impl Fn() -> bool,
    write: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut write = std::pin::pin!(write);
    let lost = || std::task::Poll::Ready(Err(lock_lapsed()));
    std::future::poll_fn(|context| if is_held() { write.as_mut().poll(context) } else { lost() }).await
}

pub fn lock_lapsed() -> Error {
    Error::transient("the lock has lapsed, and is taken again first")
}

fn from_lease_error(error: lease::Error) -> Error {
    match error {
        lease::Error::Held { holder, .. } => Error::Fatal(Reason::Locked { holder }),
        error => Error::transient(error),
    }
}
