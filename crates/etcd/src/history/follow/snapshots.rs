//! Takes a history's snapshots, and prunes what they replace.

use std::convert::Infallible;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use parking_lot::MutexGuard;
use stanchion_control::Backoff;
use stanchion_etcd_client::{Client, Users};
use tokio::time::Instant;

use super::member::current_status;
use super::{Access, Follower, Progress, Tail};
use crate::act::backup::ensure_not_corrupt;
use crate::api::Retention;
use crate::error::fail;
use crate::history::names::next_whole_second;
use crate::history::{Archive, Depth, HistoryId, Snapshot, surplus};
use crate::snapshot::{self, Pieces, Verified, has_v2_keys};
use crate::{Context, Result, fingerprint, hex};

const POLL: Duration = Duration::from_millis(200);
const BETWEEN_LOOKS_AT_USERS: Duration = Duration::from_secs(3);
const AFTER_FAILED_SNAPSHOT: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));

/// The last look at the users and roles.
struct Look {
    history: HistoryId,
    at: Instant,
    /// With the log no longer than this, they are the same.
    raft_index: u64,
    users: Users,
}

impl<A: Access> Follower<A> {
    pub(super) async fn keep_snapshots(&self) -> Infallible {
        let (mut look, mut failures) = (None, 0);
        loop {
            tokio::time::sleep(POLL).await;
            let (member, tail) = (self.member.borrow().clone(), self.tail.lock().clone());
            let Some((member, tail)) = member.zip(tail) else { continue };
            let error = self.snapshot_if_due(&member.client, &tail, &mut look).await.err();
            let pause = error.as_ref().map(|_| AFTER_FAILED_SNAPSHOT.pause(failures));
            failures = if error.is_some() { failures.saturating_add(1) } else { 0 };
            self.note(|progress| &mut progress.snapshot_error, error);
            tokio::time::sleep(pause.unwrap_or_default()).await;
        }
    }

    async fn snapshot_if_due(&self, client: &Client, tail: &Tail, look: &mut Option<Look>) -> Result<()> {
        let access = self.look_at_users(client, tail.history, look).await?;
        let is_current = |newest: &Snapshot| {
            let is_early = self.options.cadence.time_left(newest.taken, Timestamp::now()).is_some();
            // Names have whole seconds, and tell by them which of two snapshots of one revision is the later.
            let is_new = newest.taken == next_whole_second(Timestamp::now());
            let is_outdated = newest.access != access
                || (newest.lacks_v2_keys && self.options.ignores_v2_keys)
                || self.wants_snapshot.load(Ordering::Relaxed);
            is_new || (!is_outdated && (is_early || tail.header.last <= newest.revision))
        };
        if self.progress.lock().snapshot.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let archive = self.access.archive().await?;
        let snapshot = self.take_snapshot(client, &archive, tail, access).await?;
        tracing::info!("{}: saved a snapshot of revision {}", self.name, snapshot.revision);
        self.wants_snapshot.store(false, Ordering::Relaxed);
        let is_same_history = |progress: &MutexGuard<'_, Progress>| progress.history == Some(tail.history);
        if let Some(mut progress) = Some(self.progress.lock()).filter(is_same_history) {
            // It counts even if an earlier one is dated later, by a clock that was wrong.
            progress.snapshot = None;
            progress.note_snapshot(Some(snapshot));
        }
        self.update_lag();
        if let Some(retention) =
            self.options.retention.as_ref().filter(|_| !self.is_being_verified.load(Ordering::Relaxed))
        {
            let pruning = self.prune(client, &archive, tail.history, retention).await;
            if let Err(error) = &pruning {
                tracing::warn!("{}: {error}", self.name);
            }
            self.progress.lock().pruning = Some(pruning);
        }
        Ok(())
    }

    /// Every change to users and roles goes through etcd's log, so they are asked for only when that has grown.
    async fn look_at_users(&self, client: &Client, history: HistoryId, look: &mut Option<Look>) -> Result<String> {
        let last = look.take().filter(|last| last.history == history);
        let Look { users, .. } = look.insert(match last {
            Some(last) if last.at.elapsed() < BETWEEN_LOOKS_AT_USERS => last,
            last => match (client.status().await?.raft_index, last) {
                (raft_index, Some(last)) if raft_index <= last.raft_index => Look { at: Instant::now(), ..last },
                (raft_index, last) => {
                    // The member has applied that much once it has answered a linearizable read.
                    client.revision().await?;
                    let asked = client.users(last.as_ref().map(|last| &last.users)).await;
                    let (users, entries) = asked.context("cannot ask for the users and roles")?;
                    Look { history, at: Instant::now(), raft_index: raft_index.saturating_add(entries), users }
                }
            },
        });
        let (description, recipients) = (hex(&users.description), self.options.recipients.joined());
        Ok(fingerprint(&format!("{} {description} {recipients}", users.has_authentication)))
    }

    async fn take_snapshot(&self, client: &Client, archive: &Archive, tail: &Tail, access: String) -> Result<Snapshot> {
        let options = &self.options;
        ensure_not_corrupt(client).await?;
        let lacks_v2_keys = !options.ignores_v2_keys && has_v2_keys(client, &client.status().await?).await?;
        let before = current_status(client).await?;
        let pieces = snapshot::from_member(client).await?;
        let after = current_status(client).await?;
        if !(tail.leads_to(&before) && tail.leads_to(&after) && before.revision <= after.revision) {
            fail!("the cluster no longer continues {}", tail.history);
        }
        let mut snapshot = Snapshot {
            revision: after.revision,
            least_revision: before.revision,
            taken: next_whole_second(Timestamp::now()),
            access,
            nonce: fastrand::u32(..),
            lacks_v2_keys,
            is_encrypted: !options.recipients.is_empty(),
            bytes: 0,
        };
        let gzip = Some(GzEncoder::new(Vec::new(), Compression::fast()));
        let pieces = options.recipients.encrypt_pieces(Compressed { pieces: Verified::new(pieces), gzip })?;
        snapshot.bytes = archive.save_snapshot(tail.history, &snapshot, pieces, options.timeout).await?;
        Ok(snapshot)
    }

    async fn prune(&self, client: &Client, archive: &Archive, id: HistoryId, retention: &Retention) -> Result<String> {
        if self.has_failed_verification.load(Ordering::Relaxed) {
            fail!("{}", crate::act::backup::UNVERIFIED);
        }
        ensure_not_corrupt(client).await?;
        let history = archive.history(id, Depth::All).await?;
        let surplus = surplus(&history, retention, Timestamp::now());
        archive.delete(id, &surplus).await?;
        let kept = format!("{} snapshots are kept", history.snapshots.len() - surplus.snapshots.len());
        Ok(match archive.ids().await?.len().saturating_sub(1) {
            0 => kept,
            others => format!(
                "{kept}, and {others} histories of another cluster or from before a restore: delete those when you no \
                 longer need them"
            ),
        })
    }
}

struct Compressed<P> {
    pieces: P,
    /// `None` at the end.
    gzip: Option<GzEncoder<Vec<u8>>>,
}

impl<P: Pieces + Send> Pieces for Compressed<P> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(gzip) = &mut self.gzip else { return Ok(None) };
        // Segments are written by the same task.
        tokio::task::yield_now().await;
        let compressed = match self.pieces.next_piece().await? {
            Some(piece) => gzip.write_all(&piece).map(|()| Some(std::mem::take(gzip.get_mut()))),
            None => self.gzip.take().map(GzEncoder::finish).transpose(),
        };
        compressed.context("cannot compress the snapshot")
    }
}
