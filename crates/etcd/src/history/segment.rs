//! A segment's bytes: a line of JSON, the revisions, and the SHA-256 of both.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stanchion_etcd_client::{Event, KeyValue};

use super::names::{HIGHEST_REVISION, HistoryId, SegmentName, whole_second};
use crate::error::fail;
use crate::snapshot::{Checksummed, Identities, KeyError, Recipients};
use crate::{Context, Error, Result, hex};

const FORMAT: u32 = 1;
/// Far more than a writer gathers.
const LARGEST_BODY: u64 = 256 << 20;
const LONGEST_HEADER: usize = 4096;

/// The cause of an error that the same object will give again, and another object may not.
#[derive(Debug, thiserror::Error)]
#[error("it is damaged: {0}")]
pub(super) struct Damaged(pub String);

impl Damaged {
    pub fn error(why: impl ToString) -> Error {
        Error::from_cause(Self(why.to_string()))
    }

    /// For an error in decoding what has been fetched whole.
    pub fn unless_key_is_wrong(error: Error) -> Error {
        if error.cause_of_type::<KeyError>().is_some() { error } else { Self::error(error) }
    }

    pub fn is_cause_of(error: &Error) -> bool {
        error.cause_of_type::<Self>().is_some()
    }
}

/// It is never encrypted, so that a writer without a key can go on from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub format: u32,
    pub history: String,
    pub first: i64,
    pub last: i64,
    /// The segments are unbroken after this revision, up to this one.
    pub since: i64,
    /// By when `last` had been written.
    pub time: Timestamp,
    /// Its revisions were not saved. A history begins with such a segment.
    pub is_gap: bool,
    pub is_encrypted: bool,
    /// The cluster's log had come this far.
    pub raft_index: u64,
    /// See [`puts_digest`].
    pub last_puts: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Body {
    #[prost(message, repeated, tag = "1")]
    pub revisions: Vec<Revision>,
    /// The TTLs of the leases that its puts use, unless they had ended by the time that they were asked for.
    #[prost(btree_map = "int64, int64", tag = "2")]
    pub leases: BTreeMap<i64, i64>,
}

/// etcd keeps no times. These two are what the writer saw, in milliseconds since 1970.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Revision {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    #[prost(int64, tag = "2")]
    pub written_after: i64,
    #[prost(int64, tag = "3")]
    pub written_by: i64,
    #[prost(message, repeated, tag = "4")]
    pub events: Vec<Event>,
}

impl Header {
    pub fn gap(history: HistoryId, first: i64, last: i64, time: Timestamp, raft_index: u64) -> Self {
        let history = history.to_string();
        Self {
            format: FORMAT,
            history,
            first,
            last,
            since: last,
            time,
            is_gap: true,
            is_encrypted: false,
            raft_index,
            last_puts: None,
        }
    }

    /// `own` is the name of this header's segment.
    pub fn next_name(&self, own: SegmentName) -> SegmentName {
        let number = own.number.saturating_add(if self.is_gap { 2 } else { 1 });
        SegmentName { first: self.last + 1, number, after: whole_second(self.time) }
    }
}

/// Tells a cluster that still has a revision from one that has reached the same number another way.
///
/// Deletions are left out, since a compaction to that revision may drop them. So are values that are to be encrypted.
pub(super) fn puts_digest(events: &[Event], is_encrypted: bool) -> String {
    let mut hasher = Sha256::new();
    for Event { entry, .. } in events.iter().filter(|event| !event.is_deletion) {
        let value = if is_encrypted { entry.value.len().to_be_bytes().to_vec() } else { entry.value.clone() };
        hasher.update(KeyValue { value, ..entry.clone() }.encode_length_delimited_to_vec());
    }
    hex(&hasher.finalize()).chars().take(16).collect()
}

pub(super) fn encode(header: &Header, body: &Body, recipients: &Recipients) -> Result<Vec<u8>> {
    let mut bytes = format!("{}\n", serde_json::json!(header)).into_bytes();
    if !header.is_gap {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let compressed = gzip.write_all(&body.encode_to_vec()).and_then(|()| gzip.finish());
        bytes.extend(recipients.encrypt(compressed.context("cannot compress a segment")?)?);
    }
    bytes.extend(Sha256::digest(&bytes));
    Ok(bytes)
}

/// Takes a segment piece by piece. An object may be anything, so what is kept of it has a limit.
pub(super) struct Reader {
    checksummed: Checksummed,
    start: Vec<u8>,
    kept_bytes: usize,
}

impl Reader {
    pub fn for_header() -> Self {
        Self { checksummed: Checksummed::default(), start: Vec::new(), kept_bytes: LONGEST_HEADER }
    }

    pub fn for_body() -> Self {
        Self { kept_bytes: LARGEST_BODY as usize, ..Self::for_header() }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.checksummed.push(piece);
        self.start.extend_from_slice(piece.get(..self.kept_bytes - self.start.len()).unwrap_or(piece));
    }

    /// Whether it has read these very bytes.
    pub fn has_read(&self, segment: &[u8]) -> bool {
        self.checksummed.digest().is_some_and(|digest| segment.ends_with(digest))
    }

    /// The header, and what was kept of the body as it is stored.
    pub fn finish(mut self, history: HistoryId, name: SegmentName) -> Result<(Header, Vec<u8>)> {
        let digest = self.checksummed.digest().ok_or_else(|| Damaged::error("it does not match its checksum"))?;
        let line =
            self.start.iter().position(|byte| *byte == b'\n').ok_or_else(|| Damaged::error("it has no header"))?;
        let mut body = self.start.split_off(line + 1);
        body.truncate(body.len().saturating_sub(digest.len()));
        Ok((decode_header(&self.start, history, name)?, body))
    }
}

fn decode_header(line: &[u8], history: HistoryId, name: SegmentName) -> Result<Header> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let Version { format } = serde_json::from_slice(line).map_err(Damaged::error)?;
    if format != FORMAT {
        fail!("it has format {format}, and this release of Stanchion knows only {FORMAT}: use a later one");
    }
    let header: Header = serde_json::from_slice(line).map_err(Damaged::error)?;
    let is_in_place = header.history == history.to_string() && header.first == name.first;
    if !(is_in_place && (header.first..=HIGHEST_REVISION).contains(&header.last)) {
        return Err(Damaged::error("it is not the segment that its name says"));
    }
    Ok(header)
}

pub(super) fn decode_body(header: &Header, stored: &[u8], identities: &Identities) -> Result<Body> {
    let (compressed, mut bytes) = (identities.decrypt(stored).map_err(Damaged::unless_key_is_wrong)?, Vec::new());
    GzDecoder::new(compressed).take(LARGEST_BODY).read_to_end(&mut bytes).map_err(Damaged::error)?;
    let body = Body::decode(bytes.as_slice()).map_err(Damaged::error)?;
    if !body.revisions.iter().map(|it| it.revision).eq(header.first..=header.last) {
        return Err(Damaged::error("it does not have the revisions that its header names"));
    }
    Ok(body)
}
