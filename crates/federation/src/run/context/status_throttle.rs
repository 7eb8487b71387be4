//! Keeps status writes behind the writes that change something. A status costs a server more than a copy does.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A gap this long ends a burst.
const QUIET: Duration = Duration::from_millis(100);
/// The longest wait, so that some statuses are written even during a backlog.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A burst that lasts longer is the normal load, and statuses get their share.
const LONGEST_BURST: Duration = Duration::from_secs(300);

/// When the latest burst began, and when it will be over if nothing more is written.
pub struct StatusThrottle(Mutex<(Instant, Instant)>);

impl StatusThrottle {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), Instant::now())))
    }

    /// Only prompt successes count, so that a member which is slow, fails or hangs holds back no status.
    pub fn note_copy(&self, took: Duration) {
        if took < QUIET {
            self.note_write();
        }
    }

    pub fn note_write(&self) {
        let (mut burst, now) = (self.0.lock(), Instant::now());
        *burst = (if now > burst.1 { now } else { burst.0 }, now + QUIET);
    }

    pub async fn wait_for_gap(&self) {
        let latest = Instant::now() + LONGEST_WAIT;
        loop {
            let (began, ends) = *self.0.lock();
            let until = ends.min(latest).min(began + LONGEST_BURST);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }
}
