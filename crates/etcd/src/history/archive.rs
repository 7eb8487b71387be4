//! The folder, on a disk or in a bucket, that holds histories.

use std::fmt;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Attributes, ObjectStore, PutMode};

use super::segment::{Damaged, Header, Reader};
use super::{Contents, History, HistoryId, Segment, SegmentName, Snapshot, Surplus};
use crate::snapshot::{Object, Pieces, Store};
use crate::{Context, Result};

const SNAPSHOTS: &str = "snapshots";
const SEGMENTS: &str = "segments";
const REQUESTS_AT_ONCE: usize = 8;
/// With [`Depth::Recent`], in case the newest is not complete.
const RECENT_SNAPSHOTS: usize = 2;
/// How far before the cluster's revision the last segment is looked for first.
const FIRST_LOOK_BACK: i64 = 256;
/// A file that is being written is touched far more often.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Archive {
    objects: Arc<dyn ObjectStore>,
    root: Path,
    /// The root as its user wrote it.
    shown: String,
    /// The root, if it is on a disk.
    folder: Option<PathBuf>,
    /// Set if the user named the folder of one history.
    only: Option<HistoryId>,
}

/// How much of a history to list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    All,
    /// Its latest snapshots, and what follows them.
    Recent,
}

impl Archive {
    /// The store's key is the folder.
    pub fn in_store(store: &Store) -> Result<Self> {
        let Object { objects, path, shown } = store.folder()?;
        Ok(Self::new(objects, path, shown, None))
    }

    /// The folder need not exist until something is written.
    pub fn on_disk(folder: &std::path::Path) -> Result<Self> {
        let failed = format!("cannot use {} as a folder", folder.display());
        let whole = folder.canonicalize().or_else(|_| std::path::absolute(folder)).context(&failed)?;
        let root = Path::from_absolute_path(&whole).context(&failed)?;
        let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self::new(objects, root, folder.display().to_string(), Some(whole)))
    }

    fn new(objects: Arc<dyn ObjectStore>, root: Path, shown: String, folder: Option<PathBuf>) -> Self {
        let only = root.filename().and_then(HistoryId::parse);
        Self { objects, root, shown: shown.trim_end_matches('/').to_owned(), folder, only }
    }

    /// Whether it was opened at the folder of one history, where no other can begin.
    pub(super) fn is_one_history(&self) -> bool {
        self.only.is_some()
    }

    /// The folder of one history, as a user would name it.
    pub fn name_of(&self, id: HistoryId) -> String {
        if self.is_one_history() { self.shown.clone() } else { format!("{}/{id}", self.shown) }
    }

    fn path(&self, id: HistoryId, kind: &str) -> Path {
        let history = if self.is_one_history() { self.root.clone() } else { self.root.clone().join(id.to_string()) };
        history.join(kind)
    }

    fn object(&self, id: HistoryId, kind: &str, name: impl fmt::Display) -> Object {
        let (path, shown) = (self.path(id, kind).join(name.to_string()), format!("{}/{kind}/{name}", self.name_of(id)));
        Object { objects: Arc::clone(&self.objects), path, shown }
    }

    pub(super) fn snapshot(&self, id: HistoryId, snapshot: &Snapshot) -> Object {
        self.object(id, SNAPSHOTS, snapshot)
    }

    /// In order.
    pub async fn ids(&self) -> Result<Vec<HistoryId>> {
        if let Some(only) = self.only {
            return Ok(vec![only]);
        }
        let listing = self.objects.list_with_delimiter(Some(&self.root)).await;
        let folders = listing.context(format_args!("cannot list {self}"))?.common_prefixes;
        let mut ids: Vec<_> = folders.iter().filter_map(|folder| HistoryId::parse(folder.filename()?)).collect();
        ids.sort();
        Ok(ids)
    }

    pub async fn histories(&self, depth: Depth) -> Result<Vec<History>> {
        let mut histories = Vec::new();
        for id in self.ids().await? {
            histories.push(self.history(id, depth).await?);
        }
        Ok(histories)
    }

    pub async fn history(&self, id: HistoryId, depth: Depth) -> Result<History> {
        let mut snapshots = self.list(id, SNAPSHOTS, None, Snapshot::parse).await?;
        let older = snapshots.len().saturating_sub(RECENT_SNAPSHOTS);
        let segment = |name: &str, bytes| Some((SegmentName::parse(name)?, bytes));
        if let (Depth::Recent, Some(oldest), Some(newest)) = (depth, snapshots.get(older), snapshots.last()) {
            let names = self.list(id, SEGMENTS, Some(SegmentName::beyond(oldest.least_revision)), segment).await?;
            if names.first().is_some_and(|(name, _)| name.first <= newest.least_revision + 1) {
                return Ok(History {
                    id,
                    snapshots: snapshots.split_off(older),
                    segments: self.describe(id, &names).await?,
                });
            }
        }
        let names = self.list(id, SEGMENTS, None, segment).await?;
        Ok(History { id, snapshots, segments: self.describe(id, &names).await? })
    }

    /// Whether nothing of it is left, as after a kill before its first segment.
    pub(super) async fn is_empty(&self, id: HistoryId) -> Result<bool> {
        let history = self.history(id, Depth::Recent).await?;
        Ok(history.segments.is_empty() && history.snapshots.is_empty())
    }

    pub(super) async fn newest_snapshot(&self, id: HistoryId) -> Result<Option<Snapshot>> {
        Ok(self.list(id, SNAPSHOTS, None, Snapshot::parse).await?.pop())
    }

    /// It looks back from the revision `near` in growing steps, since a store lists only forwards.
    pub(super) async fn last_segment(&self, id: HistoryId, near: i64) -> Result<Option<SegmentName>> {
        let mut look_back = FIRST_LOOK_BACK;
        loop {
            let after = (near > look_back).then(|| SegmentName::beyond(near - look_back));
            let last = self.list(id, SEGMENTS, after, |name, _| SegmentName::parse(name)).await?.pop();
            if last.is_some() || near <= look_back {
                return Ok(last);
            }
            look_back = look_back.saturating_mul(8);
        }
    }

    /// In order, and without the objects that are not ours.
    async fn list<T: Ord>(
        &self,
        id: HistoryId,
        kind: &str,
        after: Option<String>,
        parse: fn(&str, u64) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (folder, mut found) = (self.path(id, kind), Vec::new());
        let mut objects = match after {
            Some(after) => self.objects.list_with_offset(Some(&folder), &folder.clone().join(after)),
            None => self.objects.list(Some(&folder)),
        };
        let failed = format!("cannot list {}/{kind}", self.name_of(id));
        while let Some(object) = objects.try_next().await.context(&failed)? {
            found.extend(object.location.filename().and_then(|name| parse(name, object.size)));
        }
        found.sort();
        Ok(found)
    }

    /// The next name says how a segment ends, so only those without a successor are read.
    async fn describe(&self, id: HistoryId, names: &[(SegmentName, u64)]) -> Result<Vec<Segment>> {
        let mut segments = Vec::with_capacity(names.len());
        for (index, &(name, bytes)) in names.iter().enumerate() {
            let next = names.get(index + 1).filter(|(next, _)| next.number.checked_sub(name.number) == Some(1));
            let (last, ended, contents) = match next {
                Some((next, _)) => (next.first - 1, next.after, Contents::Revisions),
                None => match self.header(id, name).await {
                    Ok(header) => {
                        let contents = if header.is_gap { Contents::Gap } else { Contents::Revisions };
                        (header.last, header.next_name(name).after, contents)
                    }
                    Err(error) if Damaged::is_cause_of(&error) => (name.first, name.after, Contents::Damaged),
                    Err(error) => return Err(error),
                },
            };
            segments.push(Segment { name, last, ended, contents, bytes });
        }
        Ok(segments)
    }

    /// Reads every segment, and marks those that do not match their checksums. That needs no key.
    pub async fn check_segments(&self, history: &mut History) -> Result<()> {
        let id = history.id;
        let check = |segment| self.check_segment(id, segment);
        stream::iter(&mut history.segments).map(check).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    async fn check_segment(&self, id: HistoryId, segment: &mut Segment) -> Result<()> {
        match self.header(id, segment.name).await {
            Err(error) if Damaged::is_cause_of(&error) => segment.contents = Contents::Damaged,
            read => drop(read?),
        }
        Ok(())
    }

    pub(super) async fn header(&self, id: HistoryId, name: SegmentName) -> Result<Header> {
        Ok(self.read_with(Reader::for_header(), id, name).await?.0)
    }

    /// With its body as it is stored.
    pub(super) async fn read_segment(&self, id: HistoryId, name: SegmentName) -> Result<(Header, Vec<u8>)> {
        self.read_with(Reader::for_body(), id, name).await
    }

    async fn read_with(&self, mut reader: Reader, id: HistoryId, name: SegmentName) -> Result<(Header, Vec<u8>)> {
        let object = self.object(id, SEGMENTS, name);
        object.read(|piece| reader.push(piece)).await?;
        reader.finish(id, name).context(&object.shown)
    }

    /// Returns false if another writer has created it.
    pub(super) async fn create_segment(&self, id: HistoryId, name: SegmentName, bytes: Vec<u8>) -> Result<bool> {
        self.make_folder(id)?;
        let (object, mut reader) = (self.object(id, SEGMENTS, name), Reader::for_header());
        match self.objects.put_opts(&object.path, bytes.clone().into(), PutMode::Create.into()).await {
            // If a reply was lost, the request was repeated, and found what it had written itself.
            Err(object_store::Error::AlreadyExists { .. }) => {
                object.read(|piece| reader.push(piece)).await.map(|()| reader.has_read(&bytes))
            }
            written => written.map(|_| true).context(format_args!("cannot write {}", object.shown)),
        }
    }

    /// Returns its length.
    pub(super) async fn save_snapshot(
        &self,
        id: HistoryId,
        snapshot: &Snapshot,
        pieces: impl Pieces + Send,
        timeout: Duration,
    ) -> Result<u64> {
        self.make_folder(id)?;
        self.remove_abandoned_files(id);
        self.snapshot(id, snapshot).upload(pieces, Attributes::new(), timeout).await
    }

    /// Snapshots go first, so that none is ever listed without its segments.
    pub async fn delete(&self, id: HistoryId, surplus: &Surplus) -> Result<()> {
        for snapshot in &surplus.snapshots {
            self.snapshot(id, snapshot).delete().await?;
        }
        for names in surplus.segments.chunks(REQUESTS_AT_ONCE) {
            let objects: Vec<_> = names.iter().map(|name| self.object(id, SEGMENTS, name)).collect();
            futures::future::try_join_all(objects.iter().map(Object::delete)).await?;
        }
        Ok(())
    }

    /// For its owner alone, since the files in it get the usual mode.
    fn make_folder(&self, id: HistoryId) -> Result<()> {
        let Some(folder) = self.folder.as_ref().map(|root| root.join(id.to_string())) else { return Ok(()) };
        DirBuilder::new().recursive(true).mode(0o700).create(folder).context(format_args!("cannot write to {self}"))
    }

    /// On a disk, a writer that is killed leaves its unfinished file as `NAME#NUMBER`.
    fn remove_abandoned_files(&self, id: HistoryId) {
        let folders =
            self.folder.iter().flat_map(|root| [SNAPSHOTS, SEGMENTS].map(|kind| root.join(id.to_string()).join(kind)));
        for file in folders.flat_map(std::fs::read_dir).flatten().flatten() {
            let age = || file.metadata().and_then(|it| it.modified()).ok()?.elapsed().ok();
            if file.file_name().to_string_lossy().contains('#') && age().is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}

impl fmt::Display for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
