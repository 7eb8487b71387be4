//! A watch on every key.

use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic_prost::ProstCodec;

use crate::client::{LARGE_REPLY_BYTES, needing_leader};
use crate::keys::range_of;
use crate::{Client, Error, KeyValue, wire};

/// etcd's `mvccpb.Event`. A deletion has only the key and the revision.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_deletion: bool,
    #[prost(message, required, tag = "2")]
    pub entry: KeyValue,
}

impl Event {
    /// About how many bytes it takes.
    pub fn memory(&self) -> usize {
        2 * size_of::<Self>() + self.entry.key.len() + self.entry.value.len()
    }
}

pub struct Watch {
    replies: tonic::Streaming<wire::WatchResponse>,
    /// The events of a revision whose rest has yet to come.
    unfinished: Vec<Event>,
}

impl Client {
    /// From `revision` on. It ends with an error when the member loses its leader.
    pub async fn watch_all(&self, revision: i64) -> Result<Watch, Error> {
        let (key, range_end) = range_of(b"");
        // Without fragments, a watch that is behind gets a thousand revisions in one message.
        let create = wire::WatchCreateRequest { key, range_end, start_revision: revision, fragment: true };
        let begin = |request: tonic::Request<wire::WatchRequest>| async {
            let requests = request.map(|create| stream::iter([create]).chain(stream::pending()));
            let path = PathAndQuery::from_static(wire::WATCH);
            let replies = self
                .for_large_replies()
                .ready()
                .await?
                .streaming(requests, path, ProstCodec::default())
                .await?
                .into_inner();
            let mut watch = Watch { replies, unfinished: Vec::new() };
            // The first reply has no events, and says whether the watch was created.
            watch.next_reply().await?;
            Ok(watch)
        };
        self.send_logged_in(needing_leader(wire::WatchRequest { create: Some(create) }), begin).await
    }
}

impl Watch {
    /// The events of one or more whole revisions, in order. It has no deadline, and loses nothing if it is dropped.
    ///
    /// It fails with [`Error::TooLarge`] at a revision that would take too much memory, such as a deletion of all keys.
    pub async fn next_events(&mut self) -> Result<Vec<Event>, Error> {
        loop {
            let mut reply = self.next_reply().await?;
            self.unfinished.append(&mut reply.events);
            let open = self.unfinished.last().filter(|_| reply.fragment).map(|event| event.entry.mod_revision);
            let whole = self.unfinished.partition_point(|event| Some(event.entry.mod_revision) != open);
            if whole > 0 {
                return Ok(self.unfinished.drain(..whole).collect());
            } else if self.unfinished.iter().map(Event::memory).sum::<usize>() > LARGE_REPLY_BYTES {
                return Err(Error::TooLarge);
            }
        }
    }

    async fn next_reply(&mut self) -> Result<wire::WatchResponse, Error> {
        match self.replies.message().await? {
            Some(reply) if reply.compact_revision > 0 => Err(Error::Compacted),
            Some(reply) if reply.canceled => Err(tonic::Status::cancelled(reply.cancel_reason).into()),
            Some(reply) => Ok(reply),
            None => Err(Error::Unavailable("etcd ended the watch".to_owned())),
        }
    }
}
