//! Retries for commands, which have no work queue to do that for them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Backoff;

const TRIES: u32 = 10;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
const TIMEOUT: Duration = Duration::from_secs(15);

/// Repeats an idempotent request while its error is transient. One lost reply should not end a command, and a wrong address
/// should not take long to show.
pub async fn retry_transient<T, E>(
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
    is_transient: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let started = Instant::now();
    for failures in 0..TRIES - 1 {
        match attempt().await {
            Err(error) if is_transient(&error) && started.elapsed() < TIMEOUT => sleep(BACKOFF.pause(failures)).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outcome is the number of the last attempt.
    async fn after(failures: u32, each_takes: Duration, is_transient: bool) -> Result<u32, u32> {
        let mut attempts = 0;
        let attempt = async || {
            sleep(each_takes).await;
            attempts += 1;
            if attempts > failures { Ok(attempts) } else { Err(attempts) }
        };
        retry_transient(attempt, |_| is_transient).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_transient_error_is_retried_and_not_for_long() {
        assert_eq!(after(3, Duration::ZERO, true).await, Ok(4));
        assert_eq!(after(3, Duration::ZERO, false).await, Err(1));
        assert_eq!(after(u32::MAX, Duration::ZERO, true).await, Err(10));
        assert_eq!(after(u32::MAX, Duration::from_secs(10), true).await, Err(2));
    }
}
