//! When to read the cloud, and when to try a move again, within a quota that the whole project shares.

use std::collections::BTreeSet;
use std::time::Duration;

use stanchion_control::Backoff;
use tokio::time::Instant;

use crate::cloud::ErrorKind;
use crate::picture::Node;

/// A listing is two requests for up to 50 servers, which makes 120 an hour. Alias IPs need a third.
const INTERVAL: Duration = Duration::from_mins(1);
const LOW_QUOTA_INTERVAL: Duration = Duration::from_mins(5);
/// Listings are at least this far apart, however many nodes come and go.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// EC2's reads trail its writes.
pub const DELAY_AFTER_MOVE: Duration = Duration::from_secs(5);
/// After this many failed listings in a row, the cause may be this replica's own network or token.
const CUT_OFF_AFTER_FAILURES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
const RATE_LIMIT_BACKOFF: Backoff = Backoff::new(FIRST_PAUSE, INTERVAL);

pub struct PollSchedule {
    started: Instant,
    /// A listing is needed from then on, besides the routine ones.
    wanted: Option<Instant>,
    not_before: Instant,
    /// The latest has not finished. If another is asked for, a move has cancelled it.
    is_unfinished: bool,
    failures: u32,
    is_rate_limited: bool,
    /// Each one's name, and whether it is Ready and leaving.
    nodes: Option<BTreeSet<(String, bool, bool)>>,
}

impl PollSchedule {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            wanted: Some(now),
            not_before: now,
            is_unfinished: false,
            failures: 0,
            is_rate_limited: false,
            nodes: None,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    /// A spent quota is spent for every replica.
    pub fn is_cut_off(&self) -> bool {
        self.failures >= CUT_OFF_AFTER_FAILURES && !self.is_rate_limited
    }

    pub fn start_if_due(&mut self, is_short_of_requests: bool) -> bool {
        let (now, routine) =
            (Instant::now(), self.started + if is_short_of_requests { LOW_QUOTA_INTERVAL } else { INTERVAL });
        let spaced = if self.is_unfinished { self.started + MIN_INTERVAL } else { now };
        let is_due = now >= self.wanted.unwrap_or(routine).max(self.not_before).max(spaced);
        if is_due {
            // It stays wanted until it ends, since a move may cancel it.
            (self.started, self.wanted, self.is_unfinished) = (now, Some(now), true);
        }
        is_due
    }

    /// Returns how long it took.
    pub fn record_listing(&mut self, failure: Option<ErrorKind>) -> Duration {
        self.is_unfinished = false;
        match failure {
            Some(failure) => {
                // Whoever has spent the quota needs its refill more than a listing does.
                self.is_rate_limited = failure == ErrorKind::RateLimited;
                let pause = if self.is_rate_limited {
                    RATE_LIMIT_BACKOFF.pause(self.failures)
                } else {
                    retry_pause(failure, self.failures)
                };
                self.wanted = Some(Instant::now() + pause);
                self.failures = self.failures.saturating_add(1);
            }
            None => (self.wanted, self.failures) = (self.wanted.filter(|&wanted| wanted > self.started), 0),
        }
        self.started.elapsed()
    }

    /// A change of the nodes asks for a listing. A new node's server may be new or may have been off, and a node that
    /// starts to leave may have been given an address by hand.
    pub fn record_nodes(&mut self, nodes: &[Node]) {
        let nodes: BTreeSet<_> = nodes.iter().map(|node| (node.name.clone(), node.is_ready, node.is_leaving)).collect();
        if self.nodes.as_ref().is_some_and(|known| !nodes.is_subset(known)) {
            self.wanted = Some(self.started + MIN_INTERVAL);
        }
        self.nodes = Some(nodes);
    }

    pub fn record_move(&mut self) {
        self.not_before = Instant::now() + DELAY_AFTER_MOVE;
    }

    pub fn record_failed_move(&mut self, failure: ErrorKind, may_have_moved: bool) {
        if may_have_moved {
            self.wanted = Some(Instant::now());
        }
        // The next request that the quota allows belongs to the assignment.
        if failure == ErrorKind::RateLimited {
            self.not_before = Instant::now() + FIRST_PAUSE * 2;
        }
    }
}

/// The pause after a failure that follows `earlier` others.
pub fn retry_pause(failure: ErrorKind, earlier: u32) -> Duration {
    match failure {
        // Neither costs any quota.
        ErrorKind::NotSent => FIRST_PAUSE / 4,
        ErrorKind::RateLimited | ErrorKind::NotPermitted => FIRST_PAUSE,
        ErrorKind::Denied => LONGEST_PAUSE,
        ErrorKind::Failed => BACKOFF.pause(earlier),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_listing_is_not_begun_again_at_once() {
        let mut schedule = PollSchedule::new();
        assert!(schedule.start_if_due(false));
        tokio::time::sleep(FIRST_PAUSE).await;
        assert!(!schedule.start_if_due(false));
        tokio::time::sleep(MIN_INTERVAL).await;
        assert!(schedule.start_if_due(false));
    }

    #[test]
    fn neither_a_single_failure_nor_a_spent_quota_is_being_cut_off() {
        let (failed, rate_limited) = (ErrorKind::Failed, ErrorKind::RateLimited);
        let mut schedule = PollSchedule::new();
        let verdicts = [Some(failed), Some(failed), Some(failed), Some(rate_limited), None, Some(failed)].map(|it| {
            schedule.record_listing(it);
            schedule.is_cut_off()
        });
        assert_eq!(verdicts, [false, false, true, false, false, false]);
    }
}
