//! Reads a member's write-ahead log.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use prost::Message;

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
/// A bound on what a damaged file can make us read.
const LARGEST_RECORD: u64 = 64 << 20;

#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Identity {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

/// A request in raft's log.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(uint64, tag = "3")]
    pub index: u64,
    #[prost(bytes = "vec", tag = "4")]
    pub data: Vec<u8>,
}

/// Every log file has it among its first records.
pub(super) fn identity(member: &Path) -> Option<Identity> {
    Identity::decode(records(member).find(|record| record.kind == METADATA)?.data.as_slice()).ok()
}

/// Oldest first.
pub(super) fn entries(member: &Path) -> impl Iterator<Item = Entry> {
    records(member).filter(|record| record.kind == ENTRY).filter_map(|it| Entry::decode(it.data.as_slice()).ok())
}

/// The files of a folder that have this extension. etcd names them so that they sort by age.
pub(super) fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    paths.sort();
    paths
}

fn records(member: &Path) -> impl Iterator<Item = Record> {
    let files = files(&member.join("wal"), "wal").into_iter().filter_map(|path| File::open(path).ok());
    files.map(BufReader::new).flat_map(|mut file| std::iter::from_fn(move || next_record(&mut file)))
}

/// `None` where the file's unused part or a torn write begins.
fn next_record(file: &mut impl Read) -> Option<Record> {
    let mut header = [0; 8];
    file.read_exact(&mut header).ok()?;
    // The top byte of a frame's length counts its padding.
    let header = u64::from_le_bytes(header);
    let (length, padding) = (header & (u64::MAX >> 8), (header >> 56) & 7);
    (1..=LARGEST_RECORD).contains(&length).then_some(())?;
    let mut frame = Vec::new();
    file.take(length + padding).read_to_end(&mut frame).ok()?;
    Record::decode(frame.get(..usize::try_from(length).ok()?)?).ok()
}
