//! Appends what a watch shows to the history's chain of segments.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use stanchion_etcd_client::{Client, Error as EtcdError, Event};
use tokio::time::{Instant, timeout, timeout_at};

use super::member::current_status;
use super::{Access, Follower, Tail};
use crate::error::fail;
use crate::history::Archive;
use crate::history::segment::{self, Body, Header, Revision, puts_digest};
use crate::{Context, Result};

/// How long a revision waits for others to share its segment. Each segment is one request to the store.
const GATHERING_TIME: Duration = Duration::from_secs(2);
const SEGMENT_BYTES: usize = 2 << 20;
const WRITE_DEADLINE: Duration = Duration::from_secs(30);
/// A name that another writer took longer ago than this may have been pruned, and so be free again.
const TAIL_TRUSTED_FOR: Duration = Duration::from_mins(1);
const LEASES_AT_ONCE: usize = 16;

/// Why a watch was given up.
pub(super) enum Stop {
    /// The next revision cannot be had, for this reason.
    Gap(&'static str),
    /// The cluster has the tail's revision, with other contents.
    Diverged,
    OtherWriter,
}

/// The revisions that have come since the last segment.
#[derive(Default)]
struct Gathered {
    revisions: Vec<Revision>,
    bytes: usize,
    due: Option<Instant>,
}

/// One stretch of appending, with one member and one store.
pub(super) struct Appender<'a, A> {
    follower: &'a Follower<A>,
    client: &'a Client,
    archive: &'a Archive,
    tail: Tail,
    /// When the store last showed that `tail` is the last segment.
    confirmed: Timestamp,
    /// Those of the last segment.
    ttls: BTreeMap<i64, i64>,
}

impl<'a, A: Access> Appender<'a, A> {
    pub fn new(follower: &'a Follower<A>, client: &'a Client, archive: &'a Archive, tail: Tail) -> Self {
        Self { follower, client, archive, tail, confirmed: Timestamp::now(), ttls: BTreeMap::new() }
    }

    pub async fn follow_watch(&mut self) -> Result<Stop> {
        match self.follow_watch_until_compacted().await {
            Err(error) if error.cause_of_type() == Some(&EtcdError::Compacted) => {
                Ok(Stop::Gap("etcd has compacted them"))
            }
            stopped => stopped,
        }
    }

    /// The watch begins with the tail's own revision. That shows whether the cluster is the one that had it, and that no
    /// compaction has touched a later one.
    async fn follow_watch_until_compacted(&mut self) -> Result<Stop> {
        const FAILED: &str = "cannot watch the keys";
        // A gap's last revision has nothing to compare, and may be the one that was too large.
        let first = self.tail.header.last
            + i64::from(self.tail.header.is_gap && self.client.has_revision(self.tail.header.last).await?);
        let mut watch = self.client.watch_all(first).await.context(FAILED)?;
        let (mut gathered, mut unchecked) = (Gathered::default(), self.tail.header.last_puts.clone());
        if self.client.revision().await? == self.tail.header.last {
            self.follower.note(|progress| &mut progress.segment_error, None);
        }
        loop {
            let events = match gathered.due {
                Some(due) => timeout_at(due, watch.next_events()).await.unwrap_or(Ok(Vec::new())),
                None => watch.next_events().await,
            };
            let is_too_large = matches!(events, Err(EtcdError::TooLarge));
            let mut events = if is_too_large { Vec::new() } else { events.context(FAILED)? };
            let known: Vec<_> = events.extract_if(.., |it| it.entry.mod_revision <= self.tail.header.last).collect();
            if unchecked
                .take()
                .filter(|_| !is_too_large)
                .is_some_and(|digest| digest != puts_digest(&known, self.tail.header.is_encrypted))
            {
                return Ok(Stop::Diverged);
            }
            let is_unbroken = self.gather(&mut gathered, events) && !is_too_large;
            let is_due = gathered.due.is_some_and(|due| due <= Instant::now() || !is_unbroken);
            if (is_due || gathered.bytes >= SEGMENT_BYTES)
                && !self.append_revisions(std::mem::take(&mut gathered).revisions).await?
            {
                return Ok(Stop::OtherWriter);
            }
            if !is_unbroken {
                return Ok(Stop::Gap(if is_too_large { "one is too large" } else { "the watch has skipped some" }));
            }
        }
    }

    /// Returns false at a revision that does not follow the one before. Every revision has an event.
    fn gather(&self, gathered: &mut Gathered, events: Vec<Event>) -> bool {
        let (clock, now) = (self.follower.clock.lock(), Timestamp::now());
        for event in events {
            let (revision, stored) = (event.entry.mod_revision, &self.tail.header);
            let last = gathered.revisions.last().map(|last| (last.revision, last.written_by));
            let (previous, earliest) = last.unwrap_or((stored.last, stored.time.as_millisecond()));
            if revision == previous + 1 {
                let written_after = clock.written_after(revision).map_or(0, Timestamp::as_millisecond);
                // Times never go back, whatever the machine's clock does.
                let written_by = clock.written_by(revision).unwrap_or(now).as_millisecond().max(earliest);
                gathered.revisions.push(Revision { revision, written_after, written_by, events: Vec::new() });
                gathered.due.get_or_insert_with(|| Instant::now() + GATHERING_TIME);
            }
            let Some(last) = gathered.revisions.last_mut().filter(|last| last.revision == revision) else {
                return false;
            };
            gathered.bytes += event.memory();
            last.events.push(event);
        }
        true
    }

    async fn append_revisions(&mut self, revisions: Vec<Revision>) -> Result<bool> {
        let Some(last) = revisions.last() else { return Ok(true) };
        let is_encrypted = !self.follower.options.recipients.is_empty();
        let time = Timestamp::from_millisecond(last.written_by).unwrap_or_default();
        let raft_index = self.client.status().await?.raft_index;
        let header = Header {
            is_gap: false,
            since: self.tail.header.since,
            is_encrypted,
            last_puts: Some(puts_digest(&last.events, is_encrypted)),
            ..Header::gap(self.tail.history, self.tail.header.last + 1, last.revision, time, raft_index)
        };
        self.ttls = self.ttls_in(&revisions).await?;
        self.append(header, &Body { revisions, leases: self.ttls.clone() }).await
    }

    async fn ttls_in(&self, revisions: &[Revision]) -> Result<BTreeMap<i64, i64>> {
        let events = revisions.iter().flat_map(|revision| &revision.events);
        let ids: BTreeSet<_> = events.map(|event| event.entry.lease).filter(|id| *id != 0).collect();
        let (client, known) = (self.client, &self.ttls);
        let ask = |id| async move {
            let ttl = if let Some(ttl) = known.get(&id) { Some(*ttl) } else { client.lease_ttl(id).await? };
            Ok::<_, EtcdError>(ttl.map(|ttl| (id, ttl)))
        };
        let asked = stream::iter(ids).map(ask).buffer_unordered(LEASES_AT_ONCE).try_collect::<Vec<_>>().await;
        Ok(asked.context("cannot ask for the TTL of a lease")?.into_iter().flatten().collect())
    }

    pub async fn append_gap(&mut self, why: &str) -> Result<()> {
        let (status, first) = (current_status(self.client).await?, self.tail.header.last + 1);
        if status.revision < first || !self.tail.leads_to(&status) {
            fail!("the watch does not go on from revision {}", first - 1);
        }
        let header = Header::gap(self.tail.history, first, status.revision, Timestamp::now(), status.raft_index);
        if self.append(header, &Body::default()).await? {
            let (name, last) = (&self.follower.name, status.revision);
            tracing::warn!(
                "{name}: revisions {first} to {last} are not saved, since {why}; a snapshot follows the gap"
            );
        }
        Ok(())
    }

    /// Returns false if another writer has got ahead.
    async fn append(&mut self, header: Header, body: &Body) -> Result<bool> {
        let (follower, history) = (self.follower, self.tail.history);
        if Timestamp::now().duration_since(self.confirmed).unsigned_abs() > TAIL_TRUSTED_FOR
            && self.archive.last_segment(history, self.tail.name.first).await? != Some(self.tail.name)
        {
            return Ok(false);
        }
        let name = self.tail.header.next_name(self.tail.name);
        let creating =
            self.archive.create_segment(history, name, segment::encode(&header, body, &follower.options.recipients)?);
        if !timeout(WRITE_DEADLINE, creating).await.context(format_args!("cannot write to {}", self.archive))?? {
            return Ok(false);
        }
        (self.tail, self.confirmed) = (Tail { history, name, header }, Timestamp::now());
        *follower.tail.lock() = Some(self.tail.clone());
        follower.note_stored(&self.tail, None);
        follower.note(|progress| &mut progress.segment_error, None);
        Ok(true)
    }
}
