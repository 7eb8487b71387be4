//! Which objects of a history no kept moment needs.

use jiff::Timestamp;

use super::{History, SegmentName, Snapshot};
use crate::api::Retention;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Surplus {
    pub snapshots: Vec<Snapshot>,
    pub segments: Vec<SegmentName>,
}

/// Every revision in the retention's window stays restorable, and so does the revision of each snapshot in a tier.
pub fn surplus(history: &History, retention: &Retention, now: Timestamp) -> Surplus {
    let starts = history.starts();
    let window_start = now.saturating_sub(retention.window()).unwrap_or(Timestamp::MIN);
    let Some((base, _)) = starts.iter().rfind(|(snapshot, _)| snapshot.taken <= window_start).or(starts.first()) else {
        return Surplus::default();
    };

    let in_tiers = retention.keeps(starts.iter().rev().map(|(snapshot, _)| snapshot.taken)).into_iter().rev();
    let (mut kept, mut previous) = (Vec::new(), None);
    for (&(snapshot, range), is_in_tier) in starts.iter().zip(in_tiers) {
        // Segments cannot stand in for a snapshot after a gap, or after a change to the users or the recipients.
        let stands_for = (range.last_revision, &snapshot.access);
        let is_needed = previous.replace(stands_for) != Some(stands_for);
        kept.extend((is_in_tier || snapshot == *base || (snapshot > *base && is_needed)).then_some(snapshot));
    }
    // The segments may yet reach one that is newer than all of those.
    let is_surplus = |snapshot: &&Snapshot| !kept.contains(snapshot) && kept.last().is_some_and(|last| snapshot < last);

    // The last segment is where a writer goes on from.
    let earlier = history.segments.split_last().map_or(&[][..], |(_, earlier)| earlier);
    let segments = earlier.iter().filter(|segment| {
        let leads_to = |it: &&Snapshot| segment.last > it.least_revision && segment.name.first <= it.revision;
        segment.last <= base.least_revision && !kept.iter().any(leads_to)
    });
    Surplus {
        snapshots: history.snapshots.iter().filter(is_surplus).cloned().collect(),
        segments: segments.map(|segment| segment.name).collect(),
    }
}
