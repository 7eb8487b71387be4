//! Which moments of a history can be restored, going by the listing of its objects.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::MOST_LAG;
use super::names::{HistoryId, SegmentName, Snapshot};
use crate::api::Moment;

#[derive(Clone, Debug)]
pub struct History {
    pub id: HistoryId,
    /// Oldest first, as are the segments.
    pub snapshots: Vec<Snapshot>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub name: SegmentName,
    /// Of a damaged one, this may be only its first.
    pub last: i64,
    pub ended: Timestamp,
    pub contents: Contents,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Revisions,
    Gap,
    Damaged,
}

/// Revisions that can all be restored, and the time in which they were current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub first_revision: i64,
    pub last_revision: i64,
    pub from: Timestamp,
    pub to: Timestamp,
}

/// Revisions after a range that cannot be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub first_revision: i64,
    pub last_revision: i64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cause {
    Unsaved,
    Damaged,
    Deleted,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unsaved => "etcd compacted them before they were saved, or one was too large",
            Self::Damaged => "a segment is damaged",
            Self::Deleted => "their segments were pruned or deleted",
        })
    }
}

/// Segments without a break: they lead from revision `base` to `last`.
#[derive(Clone, Copy)]
struct Chain {
    base: i64,
    last: i64,
    ended: Timestamp,
}

impl History {
    fn chains(&self) -> Vec<Chain> {
        let mut chains: Vec<Chain> = Vec::new();
        for &Segment { name, last, ended, .. } in self.segments.iter().filter(|it| it.contents == Contents::Revisions) {
            match chains.last_mut().filter(|chain| chain.last + 1 == name.first) {
                Some(chain) => (chain.last, chain.ended) = (last, ended),
                None => chains.push(Chain { base: name.first - 1, last, ended }),
            }
        }
        chains
    }

    /// The snapshots that can be restored from, oldest first, each with what can be reached from it.
    pub fn starts(&self) -> Vec<(&Snapshot, Range)> {
        let chains = self.chains();
        let reach = |&Snapshot { revision, least_revision, taken, .. }: &Snapshot| {
            let chain = chains.iter().find(|chain| (chain.base..=chain.last).contains(&least_revision));
            let (last, ended) = chain.map_or((least_revision, taken), |chain| (chain.last, chain.ended));
            (last >= revision).then(|| Range {
                first_revision: revision,
                last_revision: last,
                from: taken,
                to: ended.max(taken),
            })
        };
        self.snapshots.iter().filter_map(|snapshot| Some((snapshot, reach(snapshot)?))).collect()
    }

    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges: Vec<Range> = Vec::new();
        for (_, range) in self.starts() {
            match ranges.last_mut().filter(|earlier| earlier.last_revision >= range.first_revision) {
                Some(earlier) => {
                    earlier.last_revision = earlier.last_revision.max(range.last_revision);
                    earlier.to = earlier.to.max(range.to);
                }
                None => ranges.push(range),
            }
        }
        ranges
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let ranges = self.ranges();
        let ends = ranges.iter().skip(1).map(|next| next.first_revision - 1).chain([self.latest_revision()]);
        let gap = |(range, last_revision): (&Range, i64)| {
            let first_revision = range.last_revision + 1;
            let next = self.segments.iter().find(|it| (it.name.first..=it.last).contains(&first_revision));
            let cause = match next.map(|segment| segment.contents) {
                Some(Contents::Gap) => Cause::Unsaved,
                Some(Contents::Damaged) => Cause::Damaged,
                Some(Contents::Revisions) | None => Cause::Deleted,
            };
            (first_revision <= last_revision).then_some(Gap { first_revision, last_revision, cause })
        };
        ranges.iter().zip(ends).filter_map(gap).collect()
    }

    /// The highest revision that it knows of, unless that is only a snapshot's which the segments have yet to reach.
    pub fn latest_revision(&self) -> i64 {
        let of_snapshots = self.starts().last().map(|(_, range)| range.last_revision);
        self.segments.last().map(|segment| segment.last).max(of_snapshots).unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.snapshots.iter().map(|it| it.bytes).chain(self.segments.iter().map(|it| it.bytes)).sum()
    }

    /// The newest snapshot from which the moment can be reached.
    pub(super) fn start_for(&self, moment: Moment) -> Option<(&Snapshot, Range)> {
        let latest = self.latest_revision();
        let reaches = |range: &Range| match moment {
            Moment::Latest => range.last_revision == latest,
            Moment::Revision(revision) => (range.first_revision..=range.last_revision).contains(&revision),
            Moment::Time(time) => {
                // An idle cluster and a writer that has stopped leave the same objects, so the end is not open.
                let slack = if range.last_revision == latest { MOST_LAG } else { Duration::ZERO };
                range.from <= time && time <= range.to.saturating_add(slack).unwrap_or(range.to)
            }
        };
        let whole = self.ranges().into_iter().find(reaches)?;
        self.starts().into_iter().rfind(|(_, range)| {
            range.last_revision == whole.last_revision && reaches(&Range { to: whole.to, ..*range })
        })
    }
}

/// In words, the moments before and after this one that can be restored.
pub(super) fn nearest(histories: &[History], moment: Moment) -> String {
    let ranges: Vec<_> = histories.iter().flat_map(History::ranges).collect();
    let ends = ranges.iter().flat_map(|range| [(range.first_revision, range.from), (range.last_revision, range.to)]);
    let (place, wanted) = match moment {
        Moment::Revision(revision) => (ends.map(|end| (end.0, end)).collect::<Vec<_>>(), revision),
        Moment::Time(time) => (ends.map(|end| (end.1.as_millisecond(), end)).collect(), time.as_millisecond()),
        Moment::Latest => (ends.map(|end| (end.1.as_millisecond(), end)).collect(), i64::MAX),
    };
    let before = place.iter().filter(|(at, _)| *at <= wanted).max();
    let after = place.iter().filter(|(at, _)| *at > wanted).min();
    let words = |(_, (revision, time)): &(i64, (i64, Timestamp))| format!("revision {revision} ({time})");
    match (before.map(words), after.map(words)) {
        (Some(before), Some(after)) => format!("the nearest that can be restored are {before} and {after}"),
        (Some(only), None) | (None, Some(only)) => format!("the nearest that can be restored is {only}"),
        (None, None) => "nothing there can be restored, since no snapshot is complete".to_owned(),
    }
}
