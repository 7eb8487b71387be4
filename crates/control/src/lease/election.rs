//! The rules of the election. No I/O and no clock: time comes in as a value.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Who holds a lock. Any field may be absent from a store, and then reads as empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Empty when the lock is free.
    pub holder: String,
    pub duration_seconds: u32,
    pub acquired: Option<Timestamp>,
    pub renewed: Option<Timestamp>,
    pub transitions: u32,
}

impl Record {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration_seconds.into())
    }

    /// What `identity` writes over `current` to create, renew or take over the lock.
    pub(super) fn claimed(current: Option<&Self>, identity: &str, duration: Duration, now: Timestamp) -> Self {
        let now = distinct_time(now, current.and_then(|record| record.renewed));
        let (acquired, transitions) = match current {
            None => (now, 0),
            Some(ours) if ours.holder == identity => (ours.acquired.unwrap_or(now), ours.transitions),
            Some(theirs) => (now, theirs.transitions.saturating_add(1)),
        };
        Self {
            holder: identity.to_owned(),
            duration_seconds: u32::try_from(duration.as_millis().div_ceil(1000)).unwrap_or(u32::MAX),
            acquired: Some(acquired),
            renewed: Some(now),
            transitions,
        }
    }

    /// The API server rejects a duration of 0, and old clients crash on an absent time.
    pub(super) fn released(&self, now: Timestamp) -> Self {
        let now = Some(distinct_time(now, self.renewed));
        Self { holder: String::new(), duration_seconds: 1, acquired: now, renewed: now, transitions: self.transitions }
    }
}

/// `now` in the microseconds that a Lease keeps. It never equals `previous`, since only a change shows life.
fn distinct_time(now: Timestamp, previous: Option<Timestamp>) -> Timestamp {
    let now = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
    if previous == Some(now) { now.checked_add(SignedDuration::from_micros(1)).unwrap_or(now) } else { now }
}

/// What successive reads of a record say about its holder.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Free,
    /// The record changed between two reads.
    Alive,
    /// The record has stood still for its own duration.
    Lapsed,
    Undecided {
        lapses_in: Duration,
    },
}

/// Remembers when a record last changed, by the local clock.
#[derive(Default)]
pub(super) struct Observer {
    last: Option<(Option<Record>, Instant)>,
}

impl Observer {
    /// `now` is when the reply arrived: an earlier time would cut the holder's term short.
    pub(super) fn observe(&mut self, record: Option<&Record>, now: Instant) -> Verdict {
        self.observe_within(record, None, now)
    }

    /// The same for a record that lapses after `early_lapse`, if that is less than its duration.
    pub(super) fn observe_within(
        &mut self,
        record: Option<&Record>,
        early_lapse: Option<Duration>,
        now: Instant,
    ) -> Verdict {
        let (changed, since) = match &self.last {
            Some((last, since)) if last.as_ref() == record => (false, *since),
            last => (last.is_some(), now),
        };
        self.last = Some((record.cloned(), since));
        let Some(record) = record.filter(|record| !record.holder.is_empty()) else { return Verdict::Free };
        let duration = record.duration().min(early_lapse.unwrap_or(Duration::MAX));
        match duration.saturating_sub(now.saturating_duration_since(since)) {
            _ if changed => Verdict::Alive,
            Duration::ZERO => Verdict::Lapsed,
            lapses_in => Verdict::Undecided { lapses_in },
        }
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) monotonic: Instant,
    pub(super) wall: Timestamp,
}

impl Moment {
    /// The monotonic clock stands still while a laptop sleeps and the wall clock can be set back, so believe
    /// whichever says that more time has passed.
    pub(super) fn since(self, earlier: Self) -> Duration {
        let wall = Duration::try_from(self.wall.duration_since(earlier.wall)).unwrap_or_default();
        self.monotonic.saturating_duration_since(earlier.monotonic).max(wall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN: Duration = Duration::from_secs(10);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn renewal_keeps_the_term_and_takeover_starts_a_new_one() {
        let created = Record::claimed(None, "a", Duration::from_millis(9500), at(1));
        assert_eq!((created.acquired, created.transitions, created.duration_seconds), (Some(at(1)), 0, 10));
        let renewed = Record::claimed(Some(&created), "a", TEN, at(2));
        assert_eq!(renewed, Record { renewed: Some(at(2)), ..created });
        let taken = Record::claimed(Some(&renewed), "b", TEN, at(3));
        assert_eq!((taken.holder.as_str(), taken.acquired, taken.transitions), ("b", Some(at(3)), 1));
        let now = Some(at(4));
        let free = Record { holder: String::new(), duration_seconds: 1, acquired: now, renewed: now, transitions: 1 };
        assert_eq!(taken.released(at(4)), free);
    }

    #[test]
    fn a_renewal_changes_the_record_even_if_the_clock_has_not_moved() {
        let first = Record::claimed(None, "a", TEN, at(1));
        assert_ne!(Record::claimed(Some(&first), "a", TEN, at(1)), first);
    }

    #[test]
    fn a_newcomer_waits_the_records_own_duration_whatever_its_timestamps_say() {
        for written in [Timestamp::UNIX_EPOCH, at(100_000_000_000)] {
            let record = Record::claimed(None, "a", TEN * 3, written);
            let (start, mut observer) = (Instant::now(), Observer::default());
            assert_eq!(observer.observe(Some(&record), start), Verdict::Undecided { lapses_in: TEN * 3 });
            assert_eq!(observer.observe(Some(&record), start + TEN * 2), Verdict::Undecided { lapses_in: TEN });
            assert_eq!(observer.observe(Some(&record), start + TEN * 3), Verdict::Lapsed);
        }
    }

    #[test]
    fn a_change_shows_life_and_restarts_the_wait() {
        let (start, mut observer) = (Instant::now(), Observer::default());
        let record = Record::claimed(None, "a", TEN, at(1));
        assert_eq!(observer.observe(None, start), Verdict::Free);
        assert_eq!(observer.observe(Some(&record), start + TEN), Verdict::Alive);
        assert_eq!(observer.observe(Some(&record), start + TEN), Verdict::Undecided { lapses_in: TEN });
        assert_eq!(observer.observe(Some(&record.released(at(2))), start + TEN), Verdict::Free);
    }

    #[test]
    fn time_passes_if_either_clock_says_so() {
        let start = Moment { monotonic: Instant::now(), wall: at(100) };
        let after_sleep = Moment { wall: at(110), ..start };
        let after_clock_set_back = Moment { monotonic: start.monotonic + TEN, wall: at(0) };
        assert_eq!(after_sleep.since(start), TEN);
        assert_eq!(after_clock_set_back.since(start), TEN);
    }
}
