//! The names of a history's objects. They say enough to choose and to prune without reading, or decrypting, anything.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::record::ClusterId;

const TIME: &str = "%Y%m%dT%H%M%SZ";
const LACKS_V2_KEYS: &str = "-lacksv2";
/// Far beyond any cluster's, and low enough to add to.
pub(super) const HIGHEST_REVISION: i64 = i64::MAX / 4;

/// The name of its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryId {
    pub cluster: ClusterId,
    /// From 1. It goes up when the cluster's revisions go back.
    pub number: u32,
}

impl HistoryId {
    pub fn parse(name: &str) -> Option<Self> {
        let (cluster, number) = name.strip_prefix("history-")?.split_once('-')?;
        let id = Self { cluster: cluster.to_owned().try_into().ok()?, number: number.parse().ok()? };
        (id.to_string() == name).then_some(id)
    }
}

impl fmt::Display for HistoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "history-{}-{}", self.cluster, self.number)
    }
}

/// It follows from the segment before, and from nothing else. So two writers choose the same name, and the store lets
/// only one of them create it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub first: i64,
    /// One more than the segment before, or two more after a gap. So a listing shows where the chain is broken.
    pub number: u64,
    /// When the segment before ended.
    pub after: Timestamp,
}

impl SegmentName {
    pub(super) const FIRST: Self = Self { first: 1, number: 0, after: Timestamp::UNIX_EPOCH };

    pub(super) fn parse(name: &str) -> Option<Self> {
        let [first, number, after] = fields(name)?;
        let parsed = Self { first: revision(first)?, number: number.parse().ok()?, after: time(after)? };
        (parsed.to_string() == name).then_some(parsed)
    }

    /// It sorts after the segments that begin by this revision, and before the others.
    pub(super) fn beyond(revision: i64) -> String {
        format!("{revision:019}.")
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:019}-{}-{}", self.first, self.number, self.after.strftime(TIME))
    }
}

/// etcd does not say which revision a snapshot has, so the revision is read before and after the snapshot begins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Snapshot {
    /// It has no later one.
    pub revision: i64,
    /// Rounded up to a second.
    pub taken: Timestamp,
    /// It has at least this one.
    pub least_revision: i64,
    /// A fingerprint of the users, the roles and the recipients.
    pub access: String,
    /// Random, so that two writers never choose the same name.
    pub nonce: u32,
    pub lacks_v2_keys: bool,
    pub is_encrypted: bool,
    /// No part of the name.
    pub bytes: u64,
}

impl Snapshot {
    pub(super) fn parse(name: &str, bytes: u64) -> Option<Self> {
        let (stem, _) = name.split_once(".db.gz")?;
        let [newest, least, taken, access, nonce] = fields(stem.trim_end_matches(LACKS_V2_KEYS))?;
        let parsed = Self {
            revision: revision(newest)?,
            least_revision: revision(least)?,
            taken: time(taken)?,
            access: access.to_owned(),
            nonce: u32::from_str_radix(nonce, 16).ok()?,
            lacks_v2_keys: stem.ends_with(LACKS_V2_KEYS),
            is_encrypted: name.ends_with(".age"),
            bytes,
        };
        (parsed.to_string() == name && parsed.least_revision <= parsed.revision).then_some(parsed)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { revision, least_revision, taken, access, nonce, .. } = self;
        let v2 = if self.lacks_v2_keys { LACKS_V2_KEYS } else { "" };
        let age = if self.is_encrypted { ".age" } else { "" };
        write!(f, "{revision:019}-{least_revision}-{}-{access}-{nonce:08x}{v2}.db.gz{age}", taken.strftime(TIME))
    }
}

fn fields<const COUNT: usize>(name: &str) -> Option<[&str; COUNT]> {
    name.split('-').collect::<Vec<_>>().try_into().ok()
}

fn revision(text: &str) -> Option<i64> {
    text.parse().ok().filter(|revision| (1..=HIGHEST_REVISION).contains(revision))
}

fn time(text: &str) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, text).ok()?).ok()
}

pub(super) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub(super) fn next_whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + 1).unwrap_or(time)
}
