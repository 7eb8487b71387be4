//! Where a lock is kept.

use std::time::Duration;

use super::Record;

/// One record with compare-and-swap. Callers bound and retry each request.
pub trait Store: Send + Sync + 'static {
    /// Kept beside the record and written with it, so only the holder can change it. It outlives its holder.
    type Payload: Clone + Default + Send + Sync;
    /// Whatever [`replace`](Self::replace) needs to tell that nobody wrote in between.
    type Version: Send + Sync;

    /// `None` only on positive evidence that there is no record.
    fn read(&self) -> impl Future<Output = Result<Option<Stored<Self>>, StoreError>> + Send;

    /// Fails with [`StoreError::Conflict`] if a record exists.
    fn create(
        &self,
        record: &Record,
        payload: &Self::Payload,
    ) -> impl Future<Output = Result<Self::Version, StoreError>> + Send;

    /// Fails with [`StoreError::Conflict`] if the record has changed since `version`, or is gone.
    fn replace(
        &self,
        record: &Record,
        payload: &Self::Payload,
        version: &Self::Version,
    ) -> impl Future<Output = Result<Self::Version, StoreError>> + Send;

    /// How long this record must stand still before it lapses, if its holder has agreed to less than its duration.
    /// Such a holder must ask [`Lock::is_renewed_within`](super::Lock::is_renewed_within) before it acts.
    fn early_lapse(&self, _: &Record, _: &Self::Payload) -> Option<Duration> {
        None
    }
}

pub struct Stored<S: Store + ?Sized> {
    pub record: Record,
    pub payload: S::Payload,
    pub version: S::Version,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("somebody else wrote the record first")]
    Conflict,
    /// Trying again may help. A write may have taken effect.
    #[error("{0}")]
    Transient(String),
    /// Somebody has to fix something, such as a permission.
    #[error("{0}")]
    Permanent(String),
}

pub(super) async fn with_timeout<T>(
    timeout: Duration,
    request: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let timed_out = |_| Err(StoreError::Transient(format!("no answer within {timeout:.1?}")));
    tokio::time::timeout(timeout, request).await.unwrap_or_else(timed_out)
}
