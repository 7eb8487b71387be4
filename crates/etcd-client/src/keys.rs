//! Reading ranges of keys, and changing keys in transactions.

use prost::Message;

use crate::client::needing_leader;
use crate::{Client, Error, wire};

/// What a page should come to, going by the sizes in the page before it.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_KEYS: usize = 8;
const MOST_PAGE_KEYS: usize = 4096;

/// etcd's `mvccpb.KeyValue`, which is also how its database stores a revision of a key.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    /// How often it has been put since it was created.
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    /// 0 for none.
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Put { key: Vec<u8>, value: Vec<u8>, lease: i64 },
    Delete { key: Vec<u8> },
    DeletePrefix { prefix: Vec<u8> },
}

/// Holds if the key was last changed at this revision. With 0, it holds if the key does not exist.
#[derive(Clone, Debug)]
pub struct Unchanged {
    pub key: Vec<u8>,
    pub mod_revision: i64,
}

/// The keys under a prefix at one revision, in order.
pub struct Pages {
    client: Client,
    /// `None` after the last page.
    next: Option<wire::RangeRequest>,
}

impl Client {
    /// The cluster's revision, by a linearizable read. That adds nothing to etcd's log.
    pub async fn revision(&self) -> Result<i64, Error> {
        Ok(self.cluster_and_revision().await?.1)
    }

    /// The same, with the cluster's ID.
    pub async fn cluster_and_revision(&self) -> Result<(u64, i64), Error> {
        let request = wire::RangeRequest { key: b"health".to_vec(), keys_only: true, ..Default::default() };
        let reply: wire::RangeResponse = self.call(wire::RANGE, needing_leader(request)).await?;
        let header = reply.header.unwrap_or_default();
        Ok((header.cluster_id, header.revision))
    }

    /// An empty prefix gives every key.
    pub fn pages(&self, prefix: &[u8], revision: i64) -> Pages {
        let (key, range_end) = range_of(prefix);
        let limit = FIRST_PAGE_KEYS as i64;
        Pages {
            client: self.for_large_replies(),
            next: Some(wire::RangeRequest { key, range_end, limit, revision, keys_only: false }),
        }
    }

    /// Makes the changes in one revision, if every condition holds. Returns the cluster's revision then, or `None` if one
    /// did not hold.
    pub async fn transact(&self, conditions: Vec<Unchanged>, operations: Vec<Operation>) -> Result<Option<i64>, Error> {
        let compare = |Unchanged { key, mod_revision }| wire::Compare {
            target: wire::COMPARE_MOD_REVISION,
            key,
            mod_revision: Some(mod_revision),
        };
        let request = wire::TxnRequest {
            compare: conditions.into_iter().map(compare).collect(),
            success: operations.into_iter().map(Operation::into_wire).collect(),
        };
        let reply: wire::TxnResponse = self.call(wire::TXN, needing_leader(request)).await?;
        Ok(reply.succeeded.then(|| reply.header.unwrap_or_default().revision))
    }
}

impl Pages {
    pub async fn next_page(&mut self) -> Result<Option<Vec<KeyValue>>, Error> {
        let Some(mut request) = self.next.clone() else { return Ok(None) };
        let reply: wire::RangeResponse = loop {
            match self.client.call(wire::RANGE, needing_leader(request.clone())).await {
                // Large values have followed small ones.
                Err(Error::TooLarge) if request.limit > 1 => request.limit = (request.limit / 16).max(1),
                reply => break reply?,
            }
        };
        let average = reply.kvs.iter().map(Message::encoded_len).sum::<usize>() / reply.kvs.len().max(1);
        let limit = (PAGE_BYTES / average.max(1)).clamp(1, MOST_PAGE_KEYS.min(4 * reply.kvs.len().max(1))) as i64;
        let after =
            |last: &KeyValue| wire::RangeRequest { key: [last.key.as_slice(), &[0]].concat(), limit, ..request };
        self.next = reply.kvs.last().filter(|_| reply.more).map(after);
        Ok(Some(reply.kvs))
    }
}

impl Operation {
    fn into_wire(self) -> wire::RequestOp {
        let delete =
            |(key, range_end)| wire::RequestOp { put: None, delete: Some(wire::DeleteRequest { key, range_end }) };
        match self {
            Self::Put { key, value, lease } => {
                wire::RequestOp { put: Some(wire::PutRequest { key, value, lease }), delete: None }
            }
            Self::Delete { key } => delete((key, Vec::new())),
            Self::DeletePrefix { prefix } => delete(range_of(&prefix)),
        }
    }
}

/// The first key and the end. To etcd, a zero byte is the lowest key, and as an end means that there is none.
pub(crate) fn range_of(prefix: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    match end.last_mut() {
        Some(last) => *last += 1,
        None => end.push(0),
    }
    (if prefix.is_empty() { vec![0] } else { prefix.to_vec() }, end)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prefix_ends_before_the_first_key_without_it() {
        let cases: [(&[u8], &[u8], &[u8]); 4] =
            [(b"/a/", b"/a/", b"/a0"), (b"a\xff", b"a\xff", b"b"), (b"\xff", b"\xff", b"\0"), (b"", b"\0", b"\0")];
        for (prefix, first, end) in cases {
            assert_eq!(super::range_of(prefix), (first.to_vec(), end.to_vec()));
        }
    }
}
