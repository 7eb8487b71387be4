//! Finds where a history ends, or begins one, and stands by while another writer appends to it.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_etcd_client::{Client, Status};
use tokio::time::Instant;

use super::appender::{Appender, Stop};
use super::member::current_status;
use super::{AFTER_FAILURE, Access, Follower, Tail};
use crate::error::fail;
use crate::history::segment::{self, Body, Damaged, Header};
use crate::history::{Archive, HistoryId, SegmentName, Snapshot};
use crate::record::ClusterId;
use crate::{Context, Result};

/// How long another writer may append nothing before we go on in its place.
const STANDBY_TIME: Duration = Duration::from_secs(3);
const STANDBY_POLL: Duration = Duration::from_secs(1);

impl<A: Access> Follower<A> {
    pub(super) async fn keep_appending(&self) -> Infallible {
        let mut members = self.member.subscribe();
        loop {
            let Some(member) = members.borrow_and_update().clone() else {
                let _ = members.changed().await;
                continue;
            };
            let outcome = tokio::select! {
                outcome = self.append_from(&member.client) => outcome,
                _ = members.changed() => Ok(()),
            };
            *self.tail.lock() = None;
            if let Err(error) = outcome {
                self.note(|progress| &mut progress.segment_error, Some(error));
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }

    /// Returns without an error when the store is to be read again.
    async fn append_from(&self, client: &Client) -> Result<()> {
        let archive = self.access.archive().await?;
        if archive.is_one_history() {
            fail!("{archive} is the folder of one history: name the folder that holds it");
        }
        let (cluster, near) = client.status().await.map(|status| (ClusterId(status.cluster_id), status.revision))?;
        let newest = archive.ids().await?.into_iter().rfind(|id| id.cluster == cluster);
        let tail = match newest {
            Some(history) => self.read_tail(&archive, history, near).await?,
            None => None,
        };
        // After the store, so that what another writer appends meanwhile does not look like a step back.
        let status = current_status(client).await?;
        let Some((tail, snapshot)) = tail.filter(|(tail, _)| tail.leads_to(&status)) else {
            return self.begin_history(&archive, newest, &status).await;
        };
        self.note_stored(&tail, snapshot);

        *self.tail.lock() = Some(tail.clone());
        let history = tail.history;
        let mut appender = Appender::new(self, client, &archive, tail);
        let stop = appender.follow_watch().await?;
        *self.tail.lock() = None;
        match stop {
            Stop::Gap(why) => appender.append_gap(why).await,
            Stop::Diverged => self.begin_history(&archive, newest, &current_status(client).await?).await,
            Stop::OtherWriter => self.stand_by(&archive, history).await,
        }
    }

    /// With the newest snapshot. `None` if there is no last segment to go on from. `near` is a guess at its revision.
    async fn read_tail(&self, archive: &Archive, id: HistoryId, near: i64) -> Result<Option<(Tail, Option<Snapshot>)>> {
        let (name, snapshot) = tokio::try_join!(archive.last_segment(id, near), archive.newest_snapshot(id))?;
        let Some(name) = name else { return Ok(None) };
        let tail = match archive.header(id, name).await {
            Err(error) if Damaged::is_cause_of(&error) => {
                tracing::warn!("{}: {error}", self.name);
                return Ok(None);
            }
            header => Tail { history: id, name, header: header? },
        };
        Ok(Some((tail, snapshot)))
    }

    /// `listed` is the newest snapshot, if the store has just been asked for it.
    pub(super) fn note_stored(&self, tail: &Tail, listed: Option<Snapshot>) {
        let mut progress = self.progress.lock();
        if progress.history != Some(tail.history) {
            progress.leave_history();
        }
        progress.unbroken_since = tail.header.since;
        progress.note_snapshot(listed);
        (progress.history, progress.revision) = (Some(tail.history), tail.header.last);
        progress.written_by = Some(tail.header.time);
        drop(progress);
        self.update_lag();
    }

    /// `newest` is the cluster's latest history, which is not to be continued.
    async fn begin_history(&self, archive: &Archive, newest: Option<HistoryId>, status: &Status) -> Result<()> {
        self.progress.lock().leave_history();
        let cluster = ClusterId(status.cluster_id);
        let number = match newest.filter(|id| id.cluster == cluster) {
            Some(id) if archive.is_empty(id).await? => id.number,
            Some(id) => id.number.checked_add(1).context(format_args!("{id} is the last history that there can be"))?,
            None => 1,
        };
        let (id, name) = (HistoryId { cluster, number }, SegmentName::FIRST);
        let header = Header::gap(id, name.first, status.revision, Timestamp::now(), status.raft_index);
        if archive
            .create_segment(id, name, segment::encode(&header, &Body::default(), &self.options.recipients)?)
            .await?
        {
            let why = if number > 1 { ", since the cluster does not continue the one before" } else { "" };
            tracing::info!("{}: began {} at revision {}{why}", self.name, archive.name_of(id), status.revision);
        }
        tokio::time::sleep(AFTER_FAILURE / 5).await;
        Ok(())
    }

    /// Returns when the other writer has stopped, or has nothing to write.
    async fn stand_by(&self, archive: &Archive, history: HistoryId) -> Result<()> {
        tracing::info!("{}: another writer appends to {}; standing by", self.name, archive.name_of(history));
        let (mut last, mut since) = (None, Instant::now());
        while since.elapsed() < STANDBY_TIME {
            let near = self.progress.lock().revision;
            let Some((tail, snapshot)) = self.read_tail(archive, history, near).await? else { break };
            self.note_stored(&tail, snapshot);
            self.note(|progress| &mut progress.segment_error, None);
            if last.replace(tail.name) != Some(tail.name) {
                since = Instant::now();
            }
            tokio::time::sleep(STANDBY_POLL).await;
        }
        Ok(())
    }
}
