//! Waits that end, and say what they waited for.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

/// Long enough for anything in the lab on a busy two-core machine. Only a failing test waits it out.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

const POLL: Duration = Duration::from_millis(200);
const ATTEMPT: Duration = Duration::from_secs(10);
const LOCK_TIMEOUT: Duration = Duration::from_secs(3600);

/// Repeats `attempt` until it succeeds, for at most [`DEFAULT_TIMEOUT`]. The error names `what` and the last failure.
pub async fn until<T, F: Future<Output = Result<T>>>(what: &str, mut attempt: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + DEFAULT_TIMEOUT;
    loop {
        let error = match tokio::time::timeout(ATTEMPT, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("no answer within {ATTEMPT:?}"),
        };
        if Instant::now() > deadline {
            return Err(error.context(format!("waited {DEFAULT_TIMEOUT:?} for {what}")));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Takes the lock on a file, waiting at most an hour.
pub fn for_lock(file: &File, holder: &str) -> Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(POLL),
            Err(TryLockError::WouldBlock) => bail!("waited {LOCK_TIMEOUT:?} for {holder} to end"),
        }
    }
}
