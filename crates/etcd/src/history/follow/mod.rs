//! Writes a cluster's history for as long as it runs.
//!
//! Three loops share one member: one reads the cluster's revision to know the lag, one appends segments, and one takes
//! and prunes snapshots. After any failure, a loop goes on from what the store has. There is no lock to take over, and
//! nothing to write while the cluster is idle.

mod appender;
mod clock;
mod member;
mod segments;
mod snapshots;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use stanchion_etcd_client::Status;
use tokio::sync::watch;

use super::segment::Header;
use super::{Archive, HistoryId, SegmentName, Snapshot};
use crate::api::{Cadence, Retention, Schedule};
use crate::observe::Connection;
use crate::snapshot::Recipients;
use crate::{Error, Result};
use clock::Clock;

/// How far a history may be behind its cluster.
pub const MOST_LAG: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Each is asked again after a failure, since members move and credentials are renewed.
pub trait Access {
    /// Some may be down.
    fn members(&self) -> impl Future<Output = Result<Vec<Connection>>>;
    fn archive(&self) -> impl Future<Output = Result<Archive>>;
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Of snapshots.
    pub cadence: Cadence,
    pub retention: Option<Retention>,
    pub recipients: Recipients,
    /// For one snapshot.
    pub timeout: Duration,
    pub ignores_v2_keys: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cadence: Cadence::Every(Duration::from_hours(1)),
            retention: None,
            recipients: Recipients::default(),
            timeout: Schedule::DEFAULT_TIMEOUT,
            ignores_v2_keys: false,
        }
    }
}

impl From<&Schedule> for Options {
    fn from(schedule: &Schedule) -> Self {
        let Schedule { cadence, retention, recipients, timeout, ignores_v2_keys, .. } = schedule.clone();
        Self { cadence: cadence.unwrap_or(Self::default().cadence), retention, recipients, timeout, ignores_v2_keys }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub history: Option<HistoryId>,
    /// The last that the store has, and by when it had been written.
    pub revision: i64,
    pub written_by: Option<Timestamp>,
    /// The store has every write from before this time.
    pub complete_until: Option<Timestamp>,
    /// The segments are unbroken after this revision.
    unbroken_since: i64,
    /// The newest, if the segments lead on from it.
    pub snapshot: Option<Snapshot>,
    pub etcd_version: String,
    /// What each loop last failed with, until it next succeeds.
    pub member_error: Option<Error>,
    pub segment_error: Option<Error>,
    pub snapshot_error: Option<Error>,
    /// How the last pruning went, in words.
    pub pruning: Option<Result<String>>,
}

impl Progress {
    /// Whether the store's last revision can be restored.
    pub fn is_restorable(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.revision <= self.revision)
    }

    /// Keeps the newer of this and the one that is known, unless a gap has come since.
    fn note_snapshot(&mut self, snapshot: Option<Snapshot>) {
        self.snapshot = self.snapshot.take().max(snapshot).filter(|it| it.least_revision >= self.unbroken_since);
    }

    fn leave_history(&mut self) {
        (self.history, self.snapshot, self.complete_until) = (None, None, None);
    }

    /// Why no segments are being written, if that is known.
    pub fn obstacle(&self) -> Option<&Error> {
        self.member_error.as_ref().or(self.segment_error.as_ref())
    }
}

pub struct Follower<A> {
    /// What the log calls it.
    name: String,
    access: A,
    options: Options,
    started: Timestamp,
    /// One that is in a quorum.
    member: watch::Sender<Option<Arc<Connection>>>,
    /// `None` while we are not appending to the history.
    tail: Mutex<Option<Tail>>,
    clock: Mutex<Clock>,
    progress: Mutex<Progress>,
    has_failed_verification: AtomicBool,
    is_being_verified: AtomicBool,
    /// A snapshot is to be taken, whether or not one is due.
    wants_snapshot: AtomicBool,
}

/// The last segment of a history.
#[derive(Clone)]
struct Tail {
    history: HistoryId,
    name: SegmentName,
    header: Header,
}

impl Tail {
    /// Whether the cluster can have got here from this segment by ordinary writes. One that is created again or restored
    /// with the same flags has the same ID, but its log and usually its revision go back.
    fn leads_to(&self, status: &Status) -> bool {
        status.cluster_id == self.history.cluster.0
            && status.revision >= self.header.last
            && status.raft_index >= self.header.raft_index
    }
}

impl<A: Access> Follower<A> {
    pub fn new(name: String, access: A, options: Options) -> Self {
        Self {
            name,
            access,
            options,
            started: Timestamp::now(),
            member: watch::Sender::default(),
            tail: Mutex::default(),
            clock: Mutex::default(),
            progress: Mutex::default(),
            has_failed_verification: AtomicBool::default(),
            is_being_verified: AtomicBool::default(),
            wants_snapshot: AtomicBool::default(),
        }
    }

    /// It may be dropped at any point.
    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = Box::pin(self.keep_member()) => never,
            never = Box::pin(self.keep_appending()) => never,
            never = Box::pin(self.keep_snapshots()) => never,
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    /// How long ago the latest moment is that the store is known to have whole.
    pub fn lag(&self) -> Duration {
        let since = self.progress.lock().complete_until.unwrap_or(self.started);
        Timestamp::now().duration_since(since).try_into().unwrap_or_default()
    }

    /// Returns when the store has every write from before this call, or after `limit`. [`Self::run`] must be running.
    pub async fn until_caught_up(&self, limit: Duration) {
        let called = Timestamp::now();
        let waiting = async {
            while self.progress().complete_until.is_none_or(|until| until < called) {
                tokio::time::sleep(AFTER_FAILURE / 10).await;
            }
        };
        let _ = tokio::time::timeout(limit, waiting).await;
    }

    /// A failure stops pruning. It also calls for a snapshot, which needs no earlier object that may be damaged.
    /// One that is under way only puts pruning off, since it may be reading what would go.
    pub fn note_verification(&self, is_under_way: bool, has_failed: bool) {
        self.is_being_verified.store(is_under_way, Ordering::Relaxed);
        let had_failed = self.has_failed_verification.swap(has_failed, Ordering::Relaxed);
        self.wants_snapshot.fetch_or(has_failed && !had_failed, Ordering::Relaxed);
    }

    /// Logs an error when it is new.
    fn note(&self, slot: fn(&mut Progress) -> &mut Option<Error>, error: Option<Error>) {
        let earlier = std::mem::replace(slot(&mut self.progress.lock()), error.clone());
        if let Some(error) = error.filter(|_| earlier.is_none()) {
            tracing::warn!("{}: {error}; it will be tried again", self.name);
        }
    }

    /// To call when the store or the clock has moved on.
    fn update_lag(&self) {
        let (mut progress, mut clock) = (self.progress.lock(), self.clock.lock());
        if progress.history.is_some() {
            clock.forget_before(progress.revision);
            let known = clock.written_after(progress.revision + 1).filter(|_| progress.is_restorable());
            progress.complete_until = known.or(progress.complete_until);
        }
    }
}
