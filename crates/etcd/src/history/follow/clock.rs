//! When the cluster had which revision. etcd keeps no times, and a watch that is behind says nothing about them.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::record::ClusterId;

/// Half a day of a cluster that never rests, while the store is down.
const MOST_READINGS: usize = 100_000;

/// Its revisions go up.
#[derive(Default)]
pub(super) struct Clock {
    cluster: Option<ClusterId>,
    readings: VecDeque<Reading>,
}

struct Reading {
    revision: i64,
    first_answered: Timestamp,
    last_asked: Timestamp,
}

impl Clock {
    /// Returns false if the reading does not continue the earlier ones, which are then dropped.
    pub fn note(&mut self, cluster: ClusterId, revision: i64, asked: Timestamp, answered: Timestamp) -> bool {
        let continues = self.cluster.replace(cluster) == Some(cluster)
            && self.readings.back().is_some_and(|it| it.revision <= revision);
        if !continues {
            self.readings.clear();
        }
        match self.readings.back_mut().filter(|last| last.revision == revision) {
            Some(last) => last.last_asked = asked,
            None => self.readings.push_back(Reading { revision, first_answered: answered, last_asked: asked }),
        }
        if self.readings.len() > MOST_READINGS {
            self.readings.pop_front();
        }
        continues
    }

    /// The latest time at which the revision had not been written.
    pub fn written_after(&self, revision: i64) -> Option<Timestamp> {
        Some(self.readings.get(self.first_with(revision).checked_sub(1)?)?.last_asked)
    }

    /// The earliest time at which it had been.
    pub fn written_by(&self, revision: i64) -> Option<Timestamp> {
        Some(self.readings.get(self.first_with(revision))?.first_answered)
    }

    /// Keeps what dates the revisions after this one.
    pub fn forget_before(&mut self, revision: i64) {
        self.readings.drain(..self.first_with(revision + 1).saturating_sub(1));
    }

    fn first_with(&self, revision: i64) -> usize {
        self.readings.partition_point(|reading| reading.revision < revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_lies_between_the_last_reading_without_it_and_the_first_with_it() {
        let (mut clock, at) = (Clock::default(), |second| Timestamp::from_second(second).unwrap());
        for (revision, asked) in [(5, 10), (5, 20), (9, 30), (9, 40), (12, 50)] {
            clock.note(ClusterId(1), revision, at(asked), at(asked + 1));
        }
        let span = |clock: &Clock, revision| [clock.written_after(revision), clock.written_by(revision)];
        assert_eq!(span(&clock, 6), [Some(at(20)), Some(at(31))]);
        clock.forget_before(10);
        assert_eq!(span(&clock, 11), [Some(at(40)), Some(at(51))]);
        assert_eq!(span(&clock, 13), [Some(at(50)), None]);
        assert!(!clock.note(ClusterId(1), 3, at(60), at(61)));
        assert_eq!(span(&clock, 3), [None, Some(at(61))], "the cluster has gone back");
    }
}
