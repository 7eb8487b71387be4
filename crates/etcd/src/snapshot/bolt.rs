//! Just enough of bbolt, etcd's file format, to read a database's revision, members, leases and keys, and to raise its revision.
//!
//! `etcdutl` can raise it only from 3.4.27 and 3.5.10. Every version takes its revision to be at least that of its last
//! compaction, so we record a compaction in the future: that also makes every older watch start afresh.
//!
//! A file is a B+tree of buckets, each a B+tree of keys. Pages 0 and 1 each name a root; the later one counts.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use prost::Message;
use stanchion_etcd_client::{Event, KeyValue};

use crate::{Context, Result};

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BUCKET_HEADER: usize = 16;
const META_BYTES: usize = 64;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const FREELIST: u64 = 0x10;
/// In place of the free list's page, where it is rebuilt at each start.
const NO_FREELIST: u64 = u64::MAX;
/// A page's count has 16 bits. With this in it, the true count comes first.
const LONG_COUNT: u64 = 0xFFFF;
/// Bounds on what a damaged file can make us read.
const DEEPEST: usize = 32;
const LARGEST_NODE: u64 = 256 << 20;

const DAMAGED: &str = "it is not an etcd database, or is damaged";

pub struct Database {
    file: File,
    meta: Meta,
}

#[derive(Clone, PartialEq, Eq)]
struct Meta {
    raw: Vec<u8>,
    page_size: u64,
    root: u64,
    freelist: u64,
    /// The first page beyond the end.
    end: u64,
    transaction: u64,
}

/// A key's flags, which tell a bucket from a value, and its value.
type Entry = (u64, Vec<u8>);
type Entries = BTreeMap<Vec<u8>, Entry>;

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(File::open(path), path)
    }

    pub(super) fn open_to_write(path: &Path) -> Result<Self> {
        Self::from_file(File::options().read(true).write(true).open(path), path)
    }

    fn from_file(file: std::io::Result<File>, path: &Path) -> Result<Self> {
        let file = file.context(format_args!("cannot open {}", path.display()))?;
        let meta = Meta::latest(&file).context(format_args!("{}: {DAMAGED}", path.display()))?;
        Ok(Self { file, meta })
    }

    /// The bytes in use. etcd's own file is longer.
    pub fn bytes(&self) -> u64 {
        self.meta.end.saturating_mul(self.meta.page_size)
    }

    /// Whether anybody has committed to the file since it was opened.
    pub fn has_changed(&self) -> bool {
        Meta::latest(&self.file).as_ref() != Some(&self.meta)
    }

    pub fn revision(&self) -> Result<i64> {
        let read = || {
            let compacted = self.bucket("meta")?.remove(b"finishedCompactRev".as_slice()).map(|(_, value)| value);
            let newest = self.last_key(self.bucket_root("key")?)?;
            let main = |key: Vec<u8>| Some(i64::from_be_bytes(*key.first_chunk()?));
            [compacted, newest].into_iter().flatten().try_fold(1, |most, key| Some(main(key)?.max(most)))
        };
        read().context(DAMAGED)
    }

    /// The values of a small bucket, such as `members`.
    pub fn values(&self, bucket: &str) -> Vec<Vec<u8>> {
        self.bucket(bucket).unwrap_or_default().into_values().map(|(_, value)| value).collect()
    }

    /// Their IDs and TTLs.
    pub fn leases(&self) -> Result<Vec<(i64, i64)>> {
        #[derive(Message)]
        struct Lease {
            #[prost(int64, tag = "1")]
            id: i64,
            #[prost(int64, tag = "2")]
            ttl: i64,
        }

        let mut leases = Vec::new();
        self.walk("lease", |_, value| Lease::decode(value).ok().map(|it| leases.push((it.id, it.ttl))))?;
        Ok(leases)
    }

    /// Every put and deletion that compaction has left, oldest first.
    pub fn for_each_revision(&self, mut visit: impl FnMut(Event)) -> Result<()> {
        self.walk("key", |revision, value| {
            // A deletion has a letter after its main revision, separator and sub-revision.
            KeyValue::decode(value).ok().map(|entry| visit(Event { is_deletion: revision.len() > 17, entry }))
        })
    }

    /// Visits the keys and values of a bucket of any size, in order. `None` from `visit` means damage.
    fn walk(&self, bucket: &str, mut visit: impl FnMut(&[u8], &[u8]) -> Option<()>) -> Result<()> {
        let mut walk = || {
            let (mut node, mut pending, mut seen) = (self.bucket_root(bucket)?, Vec::new(), HashSet::new());
            loop {
                match number(&node, 8, 2)? {
                    BRANCH => pending.extend(elements(&node)?.into_iter().rev().map(|element| number(element, 8, 8))),
                    LEAF => elements(&node)?.into_iter().try_for_each(|element| {
                        leaf_entry(element).and_then(|(key, (_, value))| visit(&key, &value))
                    })?,
                    _ => return None,
                }
                let Some(page) = pending.pop() else { return Some(()) };
                node = self.node(page.filter(|page| seen.insert(*page))?, &mut Vec::new())?;
            }
        };
        walk().context(DAMAGED)
    }

    /// Whether a cluster that starts from it has a CORRUPT alarm.
    pub fn has_corrupt_alarm(&self) -> bool {
        // Each key is an alarm as protobuf, and ends with its kind: field 2, where CORRUPT is 2.
        self.bucket("alarm").unwrap_or_default().keys().any(|alarm| alarm.ends_with(&[2 << 3, 2]))
    }

    /// Commits as bbolt would: new pages go at the end, and the old ones become free.
    pub(super) fn resume_at(self, revision: i64) -> Result<()> {
        let Meta { page_size, end, transaction, .. } = self.meta;
        let (root, mut free) = self.root_compacted_at(revision).context(DAMAGED)?;
        let mut appended = paged(root, end, page_size);
        let mut freelist = NO_FREELIST;
        if self.meta.freelist != NO_FREELIST {
            let listed = self.node(self.meta.freelist, &mut free).and_then(|page| free_pages(&page));
            free.extend(listed.context(DAMAGED)?);
            free.sort_unstable();
            freelist = end + appended.len() as u64 / page_size;
            appended.extend(paged(freelist_page(&free), freelist, page_size));
        }
        let new_end = end + appended.len() as u64 / page_size;

        let old = |range: std::ops::Range<usize>| self.meta.raw.get(range).unwrap_or_default();
        let numbers = [freelist, new_end, transaction.wrapping_add(1)].map(u64::to_le_bytes).concat();
        let mut meta = [old(0..16), &end.to_le_bytes(), old(24..32), &numbers].concat();
        meta.extend(checksum(&meta).to_le_bytes());
        let write =
            |at: u64, bytes: &[u8]| (&self.file).seek(SeekFrom::Start(at)).and_then(|_| (&self.file).write_all(bytes));
        let commit = || {
            self.file.set_len(end * page_size)?;
            write(end * page_size, &appended)?;
            [0, page_size].into_iter().try_for_each(|page| write(page + PAGE_HEADER as u64, &meta))?;
            self.file.sync_all()
        };
        commit().context("cannot write the snapshot")
    }

    /// The root as one leaf, with the `meta` bucket changed and inline, and the pages that both had before.
    fn root_compacted_at(&self, revision: i64) -> Option<(Vec<u8>, Vec<u64>)> {
        let (mut buckets, mut meta, mut pages) = (Entries::new(), Entries::new(), Vec::new());
        self.collect(&self.node(self.meta.root, &mut pages)?, DEEPEST, &mut buckets, &mut pages)?;
        let (_, value) = buckets.get_mut(b"meta".as_slice())?;
        self.collect(&self.root_of(value, &mut pages)?, DEEPEST, &mut meta, &mut pages)?;
        // A main revision, a separator and a sub-revision.
        let mark = [revision.to_be_bytes().as_slice(), b"_", &[0; 8]].concat();
        meta.extend(["scheduledCompactRev", "finishedCompactRev"].map(|key| (key.into(), (0, mark.clone()))));
        *value = [vec![0; BUCKET_HEADER], leaf(&meta)?].concat();
        Some((leaf(&buckets)?, pages))
    }

    /// A page with those that it overflows into. Their numbers are added to `pages`.
    fn node(&self, page: u64, pages: &mut Vec<u64>) -> Option<Vec<u8>> {
        let (size, end) = (self.meta.page_size, self.meta.end);
        let start = page.checked_mul(size)?;
        let header = read_at(&self.file, start, PAGE_HEADER as u64)?;
        let count = number(&header, 12, 4)? + 1;
        let is_sound = number(&header, 0, 8)? == page && page + count <= end && count * size <= LARGEST_NODE;
        // No page is in a tree twice.
        (is_sound && !pages.contains(&page)).then_some(())?;
        pages.extend(page..page + count);
        read_at(&self.file, start, count * size)
    }

    /// A small bucket has no page of its own.
    fn root_of(&self, bucket: &[u8], pages: &mut Vec<u64>) -> Option<Vec<u8>> {
        match number(bucket, 0, 8)? {
            0 => bucket.get(BUCKET_HEADER..).map(<[u8]>::to_vec),
            page => self.node(page, pages),
        }
    }

    fn bucket_root(&self, name: &str) -> Option<Vec<u8>> {
        let (mut buckets, mut pages) = (Entries::new(), Vec::new());
        self.collect(&self.node(self.meta.root, &mut pages)?, DEEPEST, &mut buckets, &mut pages)?;
        self.root_of(&buckets.get(name.as_bytes())?.1, &mut pages)
    }

    fn bucket(&self, name: &str) -> Option<Entries> {
        let mut entries = Entries::new();
        self.collect(&self.bucket_root(name)?, DEEPEST, &mut entries, &mut Vec::new())?;
        Some(entries)
    }

    fn collect(&self, node: &[u8], depth: usize, entries: &mut Entries, pages: &mut Vec<u64>) -> Option<()> {
        for element in elements(node)? {
            match number(node, 8, 2)? {
                BRANCH => {
                    self.collect(&self.node(number(element, 8, 8)?, pages)?, depth.checked_sub(1)?, entries, pages)?
                }
                LEAF => entries.extend([leaf_entry(element)?]),
                _ => return None,
            }
        }
        Some(())
    }

    /// The inner `None` is an empty bucket.
    fn last_key(&self, mut node: Vec<u8>) -> Option<Option<Vec<u8>>> {
        for _ in 0..DEEPEST {
            match (number(&node, 8, 2)?, elements(&node)?.pop()) {
                (BRANCH, Some(last)) => node = self.node(number(last, 8, 8)?, &mut Vec::new())?,
                (LEAF, Some(last)) => return Some(Some(leaf_entry(last)?.0)),
                (LEAF, None) => return Some(None),
                _ => return None,
            }
        }
        None
    }
}

impl Meta {
    fn latest(file: &File) -> Option<Self> {
        let first = Self::read(file, 0);
        let second = Self::read(file, first.as_ref().map_or(4096, |first| first.page_size));
        let length = file.metadata().ok()?.len();
        let latest = first.into_iter().chain(second).max_by_key(|meta| meta.transaction)?;
        (latest.end.checked_mul(latest.page_size)? <= length).then_some(latest)
    }

    fn read(file: &File, start: u64) -> Option<Self> {
        let raw = read_at(file, start + PAGE_HEADER as u64, META_BYTES as u64)?;
        let (page_size, word) = (number(&raw, 8, 4)?, |at| number(&raw, at, 8));
        let is_sound = number(&raw, 0, 4)? == MAGIC && word(56)? == checksum(raw.get(..56)?);
        (is_sound && (512..=1 << 16).contains(&page_size)).then_some(())?;
        Some(Self { page_size, root: word(16)?, freelist: word(32)?, end: word(40)?, transaction: word(48)?, raw })
    }
}

fn read_at(mut file: &File, start: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start)).and_then(|_| file.take(length).read_to_end(&mut bytes)).ok()?;
    (bytes.len() as u64 == length).then_some(bytes)
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Each runs on to the end of the node, since it counts its key's position from itself.
fn elements(node: &[u8]) -> Option<Vec<&[u8]>> {
    (0..number(node, 10, 2)? as usize).map(|index| node.get(PAGE_HEADER + index * ELEMENT..)).collect()
}

fn leaf_entry(element: &[u8]) -> Option<(Vec<u8>, Entry)> {
    let field = |index: usize| number(element, 4 * index, 4).map(|field| field as usize);
    let (key, rest) = element.get(field(1)?..)?.split_at_checked(field(2)?)?;
    Some((key.to_vec(), (field(0)? as u64, rest.get(..field(3)?)?.to_vec())))
}

fn header(flags: u64, count: u64) -> Vec<u8> {
    [0, flags | count << 16].map(u64::to_le_bytes).concat()
}

fn leaf(entries: &Entries) -> Option<Vec<u8>> {
    let (mut node, mut data) = (header(LEAF, u16::try_from(entries.len()).ok()?.into()), Vec::new());
    for (index, (key, (flags, value))) in entries.iter().enumerate() {
        let position = (entries.len() - index) * ELEMENT + data.len();
        for field in [*flags as usize, position, key.len(), value.len()] {
            node.extend(u32::try_from(field).ok()?.to_le_bytes());
        }
        data.extend(key.iter().chain(value));
    }
    Some([node, data].concat())
}

fn free_pages(node: &[u8]) -> Option<Vec<u64>> {
    let word = |index: u64| number(node, PAGE_HEADER + 8 * usize::try_from(index).ok()?, 8);
    match number(node, 10, 2)? {
        LONG_COUNT => (1..=word(0)?).map(word).collect(),
        count => (0..count).map(word).collect(),
    }
}

fn freelist_page(pages: &[u64]) -> Vec<u8> {
    let count = pages.len() as u64;
    let words = (count >= LONG_COUNT).then_some(&count).into_iter().chain(pages);
    header(FREELIST, count.min(LONG_COUNT)).into_iter().chain(words.flat_map(|word| word.to_le_bytes())).collect()
}

/// Gives a node its page number, and pads it to whole pages.
fn paged(mut node: Vec<u8>, page: u64, page_size: u64) -> Vec<u8> {
    let count = (node.len() as u64).div_ceil(page_size);
    node.resize((count * page_size) as usize, 0);
    node.splice(0..8, page.to_le_bytes());
    node.splice(12..16, (count as u32 - 1).to_le_bytes());
    node
}

/// FNV-1a.
fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
