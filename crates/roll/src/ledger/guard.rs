//! A roller's hold on one lock: taken at first need, taken again after a lapse, refused while another roller lives.

use std::sync::LazyLock;
use std::time::Duration;

use stanchion_control::lease::{self, Continuity, Lock, Owner, Store, StoreError, Timing, watch_owner};

use crate::reason::Reason;
use crate::run::Fault;

/// Long enough to see a dead roller's lock lapse.
const PATIENCE: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells a person whom to ask, and is short enough for a tag.
static IDENTITY: LazyLock<String> = LazyLock::new(|| {
    let user = std::env::var("USER").unwrap_or_else(|_| "stanchion".to_owned());
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{user:.20}@{:.40}/{}-{:04x}", host.to_string_lossy(), std::process::id(), fastrand::u16(..))
});

pub struct Guard<S: Store> {
    store: S,
    lock: Option<Lock<S>>,
}

impl<S: Store + Clone> Guard<S> {
    pub fn new(store: S) -> Self {
        Self { store, lock: None }
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    pub async fn peek(&self) -> Result<S::Payload, Fault> {
        let read = tokio::time::timeout(READ_TIMEOUT, self.store.read()).await;
        let stored = read.map_err(|_| Fault::Passing(format!("the lock was not read within {READ_TIMEOUT:?}")))?;
        Ok(stored.map_err(|error| Fault::Passing(error.to_string()))?.map(|stored| stored.payload).unwrap_or_default())
    }

    /// Returns whether somebody else may have written since we last held it.
    pub async fn ensure(&mut self) -> Result<bool, Fault> {
        if let Some(lock) = &self.lock {
            return Ok(lock.ensure(PATIENCE).await.map_err(fault)? == Continuity::Interrupted);
        }
        let lock =
            Lock::acquire(self.store.clone(), &IDENTITY, Timing::TEN_SECONDS, PATIENCE).await.map_err(|error| {
                match error {
                    // Nothing has been touched yet, so there is no reason to sit out a missing permission.
                    lease::Error::Store(StoreError::Permanent(error)) => {
                        Fault::Final(Reason::Failed { what: "take the lock".to_owned(), error })
                    }
                    error => fault(error),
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

    pub async fn save(&self, payload: &S::Payload) -> Result<(), Fault> {
        self.lock.as_ref().ok_or_else(super::lock_lapsed)?.save(payload, PATIENCE).await.map_err(fault)
    }

    pub async fn release(&mut self) {
        if let Some(lock) = self.lock.take()
            && let Err(error) = lock.release().await
        {
            tracing::warn!("the lock was not released, and lapses by itself: {error}");
        }
    }
}

/// Refuses if a roller is alive behind a lock that we do not take ourselves.
pub async fn refuse_if_held(store: &impl Store) -> Result<(), Fault> {
    if !matches!(tokio::time::timeout(Timing::TEN_SECONDS.retry(), store.read()).await, Ok(Ok(Some(_)))) {
        return Ok(());
    }
    match watch_owner(store, PATIENCE).await {
        Owner::Alive(holder) => Err(Fault::Final(Reason::Locked { holder })),
        Owner::Dead(_) | Owner::Nobody | Owner::Unknown(_) => Ok(()),
    }
}

fn fault(error: lease::Error) -> Fault {
    match error {
        lease::Error::Held { holder, .. } => Fault::Final(Reason::Locked { holder }),
        error => Fault::Passing(error.to_string()),
    }
}
