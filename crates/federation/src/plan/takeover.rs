//! Whether KubeFed's controller still runs, from its leader-election locks.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

/// A lock last renewed longer ago than this, by our clock, is not waited for. If the clocks differ by more, its next
/// renewal stops us.
const MOST_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(2);
const DEFAULT_LEASE_SECONDS: u32 = 15;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lock {
    pub holder_identity: String,
    lease_duration_seconds: Option<u32>,
    renew_time: Option<Timestamp>,
}

#[derive(Default)]
pub struct LegacyController {
    /// The locks as they were last read.
    seen: Option<Vec<Lock>>,
    /// Who leads, unless its lock stays unchanged until then.
    leader: Option<(String, Instant)>,
}

impl LegacyController {
    /// Takes in the locks as they are now, and returns who leads.
    pub fn leader(&mut self, locks: Vec<Lock>, now: Timestamp, instant: Instant) -> Option<String> {
        let is_renewed = |lock: &&Lock| match &self.seen {
            Some(seen) => !seen.contains(lock),
            None => lock.renew_time.is_none_or(|renewed| now.duration_since(renewed) < MOST_CLOCK_SKEW),
        };
        if let Some(lock) = locks.iter().find(is_renewed) {
            let lasts = Duration::from_secs(lock.lease_duration_seconds.unwrap_or(DEFAULT_LEASE_SECONDS).into());
            self.leader = Some((lock.holder_identity.clone(), instant + lasts));
        }
        self.leader.take_if(|(_, expires)| locks.is_empty() || *expires <= instant);
        self.seen = Some(locks);
        self.leader.as_ref().map(|(holder, _)| holder.clone())
    }
}
