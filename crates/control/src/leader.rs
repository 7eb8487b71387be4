//! Runs a controller in one replica at a time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::sleep;

use crate::lease::{Error, Lock, Store, Timing};
use crate::telemetry::Telemetry;
use crate::write::Writer;

const HOLD_CHECK: Duration = Duration::from_millis(250);

/// A name for this process that no other replica has: the pod's name, and a random part.
pub fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "stanchion".to_owned());
    format!("{host}_{:08x}", fastrand::u32(..))
}

/// Waits for the lock and runs `work` while holding it. If the lock is lost, drops the work and waits again. When
/// `stop` resolves or the work returns, frees the lock, so that a standby need not wait for it to lapse.
pub async fn lead<S: Store + Clone, F: Future<Output = ()>>(
    job: &str,
    store: S,
    timing: Timing,
    telemetry: &Telemetry,
    stop: impl Future<Output = ()>,
    work: impl Fn(Writer) -> F,
) {
    let (identity, mut stop) = (identity(), pin!(stop));
    let report = |is_leading| telemetry.set_leading(job, is_leading);
    loop {
        report(false);
        let lock = tokio::select! {
            lock = stand_by(job, &store, &identity, timing, telemetry) => Arc::new(RwLock::new(Some(lock))),
            () = &mut stop => return,
        };
        tracing::info!("leading as {identity}");
        report(true);
        let shared = Arc::clone(&lock);
        let is_held = move || shared.read().as_ref().is_some_and(Lock::is_held);
        let lost = async {
            while is_held() {
                sleep(HOLD_CHECK).await;
            }
        };
        let finished = tokio::select! {
            () = work(Writer::live(telemetry.clone(), is_held.clone())) => true,
            () = &mut stop => true,
            () = lost => false,
        };
        // From here on, tasks that have yet to notice their cancellation cannot write.
        let lock = lock.write().take();
        if !finished {
            tracing::warn!("could not renew the Lease in time: stopped, and standing by");
            continue;
        }
        if let Some(lock) = lock
            && let Err(error) = lock.release().await
        {
            tracing::warn!("the Lease is left to lapse: {error}");
        }
        return report(false);
    }
}

async fn stand_by<S: Store + Clone>(
    job: &str,
    store: &S,
    identity: &str,
    timing: Timing,
    telemetry: &Telemetry,
) -> Lock<S> {
    let mut leader = None;
    loop {
        let attempt = Lock::acquire(store.clone(), identity, timing, timing.duration() * 2).await;
        let obstacle = attempt.as_ref().err().filter(|error| matches!(error, Error::Store(_)));
        telemetry.set_not_ready("lease", obstacle.map(Error::to_string));
        match attempt {
            Ok(lock) => return lock,
            Err(Error::Held { holder, .. } | Error::NotLapsed { holder, .. }) => {
                telemetry.set_starting(job, false);
                if leader.replace(holder.clone()).as_ref() != Some(&holder) {
                    tracing::info!("standing by: {holder} leads");
                }
            }
            Err(_) => sleep(timing.retry()).await,
        }
    }
}
