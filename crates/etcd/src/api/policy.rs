//! When backups are taken, and which of them are kept.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{Context, Error, Result};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// 1970 began on a Thursday, and weeks begin on Monday.
const WEEK_OFFSET: i64 = 3 * DAY;
const LONGEST_CRON: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cadence {
    Every(Duration),
    /// An expression that has been checked. Its times are in UTC.
    Cron(String),
}

impl Cadence {
    pub fn next_after(&self, last: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => last.checked_add(*interval).ok(),
            Self::Cron(expression) => {
                let last = chrono::DateTime::from_timestamp(last.as_second(), 0)?;
                let next = expression.parse::<croner::Cron>().ok()?.find_next_occurrence(&last, false).ok()?;
                Timestamp::from_second(next.timestamp()).ok()
            }
        }
    }

    /// How long until the first turn after `last`. `None` if that has come.
    pub fn time_left(&self, last: Timestamp, now: Timestamp) -> Option<Duration> {
        // A time ahead of the clock would put every turn off until then.
        let next = self.next_after(last.min(now))?;
        Duration::try_from(next.duration_since(now)).ok().filter(|left| !left.is_zero())
    }
}

impl FromStr for Cadence {
    type Err = Error;

    fn from_str(expression: &str) -> Result<Self> {
        let cadence = Self::Cron(expression.trim().to_owned());
        let has_turn = expression.len() <= LONGEST_CRON && cadence.next_after(Timestamp::UNIX_EPOCH).is_some();
        let form = "write a cron schedule in UTC that names a day which exists, such as \"0 */6 * * *\" or @daily";
        has_turn.then_some(cadence).context(form)
    }
}

/// A backup is kept if any of these keeps it. The newest always is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// The newest so many.
    #[serde(skip)]
    pub last: usize,
    /// The newest of each of the latest so many hours that have one.
    pub hourly: usize,
    pub daily: usize,
    pub weekly: usize,
    /// How far back a history keeps every revision. 0 is the default.
    pub every_revision_in_second: u32,
}

impl Retention {
    const DEFAULT_WINDOW: Duration = Duration::from_hours(24);

    /// `None` if it sets no limit, so that everything is kept.
    pub fn if_set(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    pub fn window(&self) -> Duration {
        super::storage::seconds(Some(self.every_revision_in_second)).unwrap_or(Self::DEFAULT_WINDOW)
    }

    /// Whether to keep each of the backups that were taken at these times, newest first.
    pub fn keeps(&self, times: impl IntoIterator<Item = Timestamp>) -> Vec<bool> {
        let mut tiers = [(self.hourly, HOUR), (self.daily, DAY), (self.weekly, 7 * DAY)]
            .map(|(count, length)| (count, length, BTreeSet::new()));
        let is_kept = |(index, time): (usize, Timestamp)| {
            let mut is_kept = index < self.last.max(1);
            for (count, length, periods) in &mut tiers {
                is_kept |=
                    periods.len() < *count && periods.insert((time.as_second() + WEEK_OFFSET).div_euclid(*length));
            }
            is_kept
        };
        times.into_iter().enumerate().map(is_kept).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2026-{time}:00Z").parse().unwrap()
    }

    #[test]
    fn each_tier_keeps_the_newest_of_its_latest_periods_that_have_one() {
        // The 9th of March is a Monday.
        let expected = [
            ("03-10T10:30", true),
            ("03-10T10:00", false),
            ("03-10T07:59", true),
            ("03-10T06:00", false),
            ("03-09T00:00", true),
            ("03-08T23:59", true),
            ("03-02T00:00", false),
            ("01-01T00:00", true),
            ("01-01T00:00", false),
        ];
        let retention = Retention { hourly: 2, daily: 2, weekly: 3, ..Retention::default() };
        assert_eq!(retention.keeps(expected.map(|(time, _)| at(time))), expected.map(|(_, is_kept)| is_kept));
        assert_eq!(Retention { last: 2, ..Retention::default() }.keeps([at("01-01T00:00"); 3]), [true, true, false]);
    }

    #[test]
    fn a_schedule_is_read_as_cron_reads_it() {
        let next = |text: &str| text.parse::<Cadence>().ok().map(|it| it.next_after(at("03-10T06:00")).unwrap());
        assert_eq!(next(" 0 */6 * * *\n"), Some(at("03-10T12:00")));
        assert_eq!(next("30 2 * * 0"), Some(at("03-15T02:30")));
        assert_eq!(next("@daily"), Some(at("03-11T00:00")));
        for text in ["", "daily", "* * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", "é * * * *"] {
            assert_eq!(next(text), None, "{text}");
        }
    }
}
