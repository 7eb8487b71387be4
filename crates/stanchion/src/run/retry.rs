//! Starts a job again after an error or a panic.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use stanchion_control::telemetry::Telemetry;
use stanchion_control::{Backoff, error_chain};
use tokio::time::{Instant, sleep};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// The backoff starts over for a job that ran for this long.
const RESET_AFTER: Duration = Duration::from_mins(5);

/// Returns once `stop` has resolved. The job must watch for the signal itself, since it has a Lease to release.
pub async fn keep_running<F: Future<Output = Result<()>>>(
    telemetry: &Telemetry,
    stop: impl Future<Output = ()>,
    job: impl Fn() -> F,
) {
    let (mut stop, mut failures) = (pin!(stop), 0_u32);
    loop {
        let started = Instant::now();
        let why = match AssertUnwindSafe(async { job().await }).catch_unwind().await {
            Ok(Ok(())) if stop.as_mut().now_or_never().is_some() => return,
            Ok(Ok(())) => "it ended unexpectedly".to_owned(),
            Ok(Err(error)) => error_chain(error.as_ref()),
            Err(panic) => format!("it panicked: {}", panic_message(&*panic)),
        };
        if started.elapsed() > RESET_AFTER {
            failures = 0;
        }
        let pause = BACKOFF.pause(failures);
        tracing::error!("failed, and starts again in {pause:?}: {why}");
        telemetry.set_failed(why);
        tokio::select! {
            () = sleep(pause) => failures = failures.saturating_add(1),
            () = &mut stop => return,
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn errors_and_panics_are_shown_and_retried_with_growing_pauses() {
        let (telemetry, begun, starts) = (Telemetry::default().for_job("fip"), Instant::now(), RefCell::new(vec![]));
        let job = || async {
            starts.borrow_mut().push((begun.elapsed().as_secs(), telemetry.not_ready_reasons().join("")));
            let attempt = starts.borrow().len();
            match attempt {
                1 => panic!("at {attempt}"),
                2 => Ok(()),
                _ => anyhow::bail!("no token"),
            }
        };
        keep_running(&telemetry, sleep(Duration::from_secs(100)), job).await;

        let (times, shown): (Vec<_>, Vec<_>) = starts.take().into_iter().unzip();
        assert_eq!(times, [0, 1, 3, 7, 15, 31, 61, 91]);
        assert_eq!(
            shown[..4],
            ["fip is starting", "fip: it panicked: at 1", "fip: it ended unexpectedly", "fip: no token"]
        );
        assert_eq!(begun.elapsed().as_secs(), 100);
        assert!(telemetry.metrics().contains(r#"stanchion_job_failures_total{controller="fip"} 8"#));
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_is_left_to_finish_after_the_signal() {
        let (telemetry, begun) = (Telemetry::default().for_job("fip"), Instant::now());
        keep_running(&telemetry, async {}, || sleep(Duration::from_secs(3)).map(Ok)).await;
        assert_eq!(begun.elapsed().as_secs(), 3);
        assert!(telemetry.metrics().contains(r#"stanchion_job_failures_total{controller="fip"} 0"#));
    }
}
