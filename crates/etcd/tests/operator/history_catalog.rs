//! What a history's listing says can be restored, and what pruning leaves of that.

use jiff::Timestamp;
use stanchion_etcd::api::Retention;
use stanchion_etcd::history::{Contents, History, HistoryId, Segment, SegmentName, Snapshot, surplus};
use stanchion_etcd::record::ClusterId;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + 60 * minute).unwrap()
}

/// Weeks of a cluster with busy and idle stretches, gaps, and snapshots that are taken while it is written to.
fn random_history(rng: &mut fastrand::Rng) -> (History, Timestamp) {
    let mut history =
        History { id: HistoryId { cluster: ClusterId(1), number: 1 }, snapshots: vec![], segments: vec![] };
    let (mut revision, mut minute, mut access) = (1, 0, 0);
    for number in 0..rng.u64(1..300) {
        let contents = if number == 0 || rng.u8(..40) == 0 { Contents::Gap } else { Contents::Revisions };
        let name = SegmentName { first: revision + 1, number, after: at(minute) };
        revision += rng.i64(1..20);
        minute += if rng.u8(..10) == 0 { rng.i64(1..3000) } else { rng.i64(1..30) };
        history.segments.push(Segment { name, last: revision, ended: at(minute), contents, bytes: 1 });
        if contents == Contents::Gap || rng.u8(..5) == 0 {
            access += usize::from(rng.u8(..10) == 0);
            history.snapshots.push(Snapshot {
                revision: revision + rng.i64(0..2),
                least_revision: if contents == Contents::Gap { revision } else { rng.i64(name.first - 1..=revision) },
                taken: at(minute),
                access: access.to_string(),
                nonce: 0,
                lacks_v2_keys: false,
                is_encrypted: false,
                bytes: 1,
            });
        }
    }
    (history, at(minute + rng.i64(0..2000)))
}

/// Found the slow way: by following single revisions from each snapshot.
fn can_restore(history: &History, revision: i64) -> bool {
    let has = |revision| {
        history
            .segments
            .iter()
            .any(|it| it.contents == Contents::Revisions && (it.name.first..=it.last).contains(&revision))
    };
    let newest = history.snapshots.iter().rev().filter(|snapshot| snapshot.revision <= revision);
    newest.take(3).any(|snapshot| (snapshot.least_revision + 1..=revision).all(has))
}

#[test]
fn pruning_never_breaks_a_chain_that_a_kept_moment_needs() {
    let (mut rng, mut pruned_segments) = (stanchion_fault_injection::seed::rng(), 0);
    for _ in 0..60 {
        let (whole, now) = random_history(&mut rng);
        let window = rng.u32(1..3 * 86_400);
        let retention = Retention {
            last: 0,
            hourly: rng.usize(..5),
            daily: rng.usize(..4),
            weekly: rng.usize(..3),
            every_revision_in_second: window,
        };
        let gone = surplus(&whole, &retention, now);
        let mut left = whole.clone();
        left.snapshots.retain(|snapshot| !gone.snapshots.contains(snapshot));
        left.segments.retain(|segment| !gone.segments.contains(&segment.name));
        pruned_segments += gone.segments.len();

        let starts = whole.starts();
        let in_tiers = retention.keeps(starts.iter().rev().map(|(snapshot, _)| snapshot.taken));
        let of_tiers =
            starts.iter().rev().zip(in_tiers).filter(|(_, is_kept)| *is_kept).map(|((it, _), _)| it.revision);
        let in_window = whole.segments.iter().filter(|it| it.ended >= now - retention.window()).map(|it| it.last);
        for revision in of_tiers.chain(in_window).chain([whole.latest_revision()]) {
            let is_listed =
                |it: &History| it.ranges().iter().any(|it| (it.first_revision..=it.last_revision).contains(&revision));
            assert_eq!(is_listed(&left), is_listed(&whole), "revision {revision} under {retention:?}");
            assert!(!can_restore(&left, revision) || is_listed(&left), "revision {revision} is not listed");
            assert!(!can_restore(&whole, revision) || is_listed(&left), "revision {revision} under {retention:?}");
        }
        assert_eq!(left.segments.last(), whole.segments.last(), "a writer goes on from the last segment");
        assert_eq!(surplus(&left, &retention, now).segments, [], "pruning again finds more");
    }
    assert!(pruned_segments > 1000, "only {pruned_segments} segments were pruned");
}
