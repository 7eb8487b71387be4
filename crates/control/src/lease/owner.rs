//! Whether the holder of somebody else's lock is alive.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::election::{Observer, Verdict};
use super::store::with_timeout;
use super::{Store, StoreError};

const POLL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A standby takes a free lock within this.
const HAND_OVER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// This holder renewed the record while we watched.
    Alive(String),
    /// This holder left the record unchanged for its whole duration.
    Dead(String),
    /// The record is absent or released.
    Nobody,
    /// Why we could not tell.
    Unknown(String),
}

/// Watches a lock, without writing, for up to its duration and no longer than `time_limit`.
pub async fn watch_owner(store: &impl Store, time_limit: Duration) -> Owner {
    let mut observer = Observer::default();
    let mut doubt = "no answer in time".to_owned();
    let watching = async {
        loop {
            let mut pause = POLL;
            match with_timeout(REQUEST_TIMEOUT, store.read()).await {
                Ok(stored) => {
                    let record = stored.map(|stored| stored.record);
                    let verdict = observer.observe(record.as_ref(), Instant::now().into_std());
                    let holder = record.unwrap_or_default().holder;
                    match verdict {
                        Verdict::Free => return Owner::Nobody,
                        Verdict::Alive => return Owner::Alive(holder),
                        Verdict::Lapsed => return Owner::Dead(holder),
                        Verdict::Undecided { lapses_in } => {
                            doubt = format!("{holder} has not renewed yet, and has {}s left to", lapses_in.as_secs());
                            pause = pause.min(lapses_in);
                        }
                    }
                }
                Err(StoreError::Permanent(why)) => return Owner::Unknown(why),
                Err(error) => doubt = error.to_string(),
            }
            sleep(pause).await;
        }
    };
    timeout(time_limit, watching).await.unwrap_or(Owner::Unknown(doubt))
}

/// The same, but a lock counts as free only if no standby then takes it.
pub async fn watch_owner_or_standby(store: &impl Store, time_limit: Duration) -> Owner {
    let owner = watch_owner(store, time_limit).await;
    if matches!(owner, Owner::Alive(_) | Owner::Unknown(_)) {
        return owner;
    }
    sleep(HAND_OVER).await;
    match with_timeout(REQUEST_TIMEOUT, store.read()).await.map(|stored| stored.map(|stored| stored.record.holder)) {
        Ok(Some(holder)) if matches!(&owner, Owner::Dead(dead) if *dead == holder) => owner,
        _ => watch_owner(store, time_limit).await,
    }
}
