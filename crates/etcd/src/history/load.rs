//! Reads what a cluster held at a moment out of its history.

use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tempfile::TempDir;

use super::catalog::nearest;
use super::changes::Changes;
use super::names::{next_whole_second, whole_second};
use super::segment::{Damaged, Revision, decode_body};
use super::{Archive, Contents, Depth, History, HistoryId, Range, SegmentName, Snapshot};
use crate::api::Moment;
use crate::error::fail;
use crate::snapshot::{self, Database, Identities};
use crate::{Context, Error, Result};

const SEGMENTS_AT_ONCE: usize = 4;
/// The writer looks at the cluster several times in this span. A revision that it cannot place so closely was written
/// while it was away.
const TIME_TOLERANCE_MILLIS: i64 = 2000;

/// A snapshot and the changes since, in a folder that goes when this is dropped.
pub struct State {
    pub revision: i64,
    /// The folder of its history.
    pub origin: String,
    /// The cluster had keys in its v2 store, and nobody had said that they may be lost.
    pub lacks_v2_keys: bool,
    /// What is wrong with a later snapshot, if an earlier one had to be used.
    pub damage: Option<Error>,
    pub(super) snapshot: PathBuf,
    pub(super) changes: Changes,
    pub(super) folder: TempDir,
}

enum Failure {
    Snapshot(Error),
    Segment(SegmentName, Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Only the changes under `prefix` are kept. The files go into a new folder in `scratch`.
///
/// If a snapshot is damaged, an earlier one is tried. A moment that cannot be had is refused with the nearest that can.
pub async fn load(
    archive: &Archive,
    moment: Moment,
    identities: &Identities,
    prefix: &[u8],
    scratch: &Path,
) -> Result<State> {
    let mut depth = if moment == Moment::Latest { Depth::Recent } else { Depth::All };
    let (mut histories, mut damage) = (archive.histories(depth).await?, None::<Error>);
    loop {
        let Some((history, snapshot, range)) = choose(archive, &histories, moment)? else {
            if std::mem::replace(&mut depth, Depth::All) == Depth::Recent {
                histories = archive.histories(depth).await?;
                continue;
            }
            let cause = damage.map(|damage| format!("; {damage}")).unwrap_or_default();
            fail!("{moment} cannot be restored from {archive}: {}{cause}", nearest(&histories, moment));
        };
        let (id, snapshot) = (history.id, snapshot.clone());
        let loader = Loader { archive, history, moment, identities, prefix };
        let (segment, error) = match loader.load(&snapshot, range, scratch).await {
            Ok(state) => {
                damage.iter().for_each(|damage| tracing::warn!("an earlier snapshot was used: {damage}"));
                return Ok(State { damage, ..state });
            }
            Err(Failure::Snapshot(error)) if Damaged::is_cause_of(&error) => (None, error),
            Err(Failure::Segment(name, error)) if Damaged::is_cause_of(&error) => (Some(name), error),
            Err(Failure::Snapshot(error) | Failure::Segment(_, error) | Failure::Other(error)) => return Err(error),
        };
        damage = Some(error);
        leave_out(&mut histories, id, &snapshot, segment);
    }
}

fn leave_out(histories: &mut [History], id: HistoryId, snapshot: &Snapshot, segment: Option<SegmentName>) {
    for history in histories.iter_mut().filter(|history| history.id == id) {
        match history.segments.iter_mut().find(|it| Some(it.name) == segment) {
            Some(segment) => segment.contents = Contents::Damaged,
            None => history.snapshots.retain(|other| other != snapshot),
        }
    }
}

/// The newest history may be that of a cluster which was created again, empty. So only the user chooses among several.
fn choose<'a>(
    archive: &Archive,
    histories: &'a [History],
    moment: Moment,
) -> Result<Option<(&'a History, &'a Snapshot, Range)>> {
    if histories.is_empty() {
        fail!("{archive} has no continuous backup: `stanchion etcd backups` lists what it has");
    }
    let found = |history: &'a History| history.start_for(moment).map(|(snapshot, range)| (history, snapshot, range));
    let has_it = |history: &&'a History| match moment {
        Moment::Latest => !history.snapshots.is_empty(),
        Moment::Revision(_) | Moment::Time(_) => found(history).is_some(),
    };
    match histories.iter().filter(has_it).collect::<Vec<_>>().as_slice() {
        [] => Ok(None),
        [only] => Ok(found(only)),
        several => {
            let words = |history: &&History| {
                let end =
                    history.ranges().pop().map(|it| format!(", up to revision {} at {}", it.last_revision, it.to));
                format!("{}{}", archive.name_of(history.id), end.unwrap_or_default())
            };
            let choices: Vec<_> = several.iter().map(words).collect();
            fail!("several histories have {moment}, so name one as the source: {}", choices.join("; "))
        }
    }
}

struct Loader<'a> {
    archive: &'a Archive,
    history: &'a History,
    moment: Moment,
    identities: &'a Identities,
    prefix: &'a [u8],
}

impl Loader<'_> {
    async fn load(&self, snapshot: &Snapshot, range: Range, scratch: &Path) -> std::result::Result<State, Failure> {
        let (archive, id) = (self.archive, self.history.id);
        let folder = snapshot::private_folder(scratch)?;
        let path = folder.path().join("snapshot.db");
        let base = self.fetch_snapshot(snapshot, &path).await.map_err(Failure::Snapshot)?;
        let mut state = State {
            revision: base,
            origin: archive.name_of(id),
            lacks_v2_keys: snapshot.lacks_v2_keys,
            damage: None,
            snapshot: path,
            changes: Changes::new(base, folder.path())?,
            folder,
        };

        let last = if let Moment::Revision(revision) = self.moment { revision } else { range.last_revision };
        let needed = self.history.segments.iter().filter(|it| it.last > base && it.name.first <= last);
        let names: Vec<_> = needed.map(|segment| segment.name).collect();
        let read = |name| async move { (name, archive.read_segment(id, name).await) };
        let (mut segments, mut written_by) = (stream::iter(names).map(read).buffered(SEGMENTS_AT_ONCE), snapshot.taken);
        'segments: while let Some((name, read)) = segments.next().await {
            let decode = |(header, stored): (_, Vec<u8>)| {
                decode_body(&header, &stored, self.identities).context(format_args!("segment {name}"))
            };
            let body = read.and_then(decode).map_err(|error| Failure::Segment(name, error))?;
            for revision in body.revisions.into_iter().filter(|it| (base + 1..=last).contains(&it.revision)) {
                if revision.revision != state.revision + 1 {
                    let why = format!("segment {name} does not follow revision {}", state.revision);
                    return Err(Failure::Segment(name, Damaged::error(why)));
                }
                if revision.revision > snapshot.revision && self.is_too_late(&revision, written_by)? {
                    break 'segments;
                }
                (state.revision, written_by) = (revision.revision, from_millis(revision.written_by));
                for event in revision.events.into_iter().filter(|event| event.entry.key.starts_with(self.prefix)) {
                    state.changes.apply(event, &body.leases)?;
                }
            }
        }
        if state.revision != last && !matches!(self.moment, Moment::Time(_)) {
            let why = format!("the segments after {snapshot} end at revision {}", state.revision);
            return Err(Failure::Snapshot(Damaged::error(why)));
        }
        state.changes.finish()?;
        Ok(state)
    }

    /// Returns its revision.
    async fn fetch_snapshot(&self, snapshot: &Snapshot, to: &Path) -> Result<i64> {
        let object = self.archive.snapshot(self.history.id, snapshot);
        let stored = snapshot::to_temporary_file(object.download().await?, to).await?;
        let decode = async {
            let plain: Box<dyn std::io::Read + Send> = Box::new(GzDecoder::new(self.identities.decrypt(stored)?));
            snapshot::save(plain, to).await?;
            let revision = Database::open(to)?.revision()?;
            if !(snapshot.least_revision..=snapshot.revision).contains(&revision) {
                fail!("it has revision {revision}, which its name does not say");
            }
            Ok(revision)
        };
        let is_ours = |error: &Error| {
            let kind = error.cause_of_type::<std::io::Error>().map(std::io::Error::kind);
            matches!(kind, Some(std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded))
        };
        let classify = |error| if is_ours(&error) { error } else { Damaged::unless_key_is_wrong(error) };
        decode.await.map_err(classify).context(&object.shown)
    }

    /// `earlier` is by when the revision before it had been written.
    fn is_too_late(&self, revision: &Revision, earlier: Timestamp) -> Result<bool> {
        let Moment::Time(time) = self.moment else { return Ok(false) };
        let &Revision { revision, written_after, written_by, .. } = revision;
        if written_by <= time.as_millisecond() {
            return Ok(false);
        }
        let after = from_millis(written_after).max(earlier);
        if after.as_millisecond() < time.as_millisecond() - TIME_TOLERANCE_MILLIS {
            let (after, by) = (whole_second(after), next_whole_second(from_millis(written_by)));
            fail!(
                "no backup was running at {time}, so it is not known which revision was current: the nearest times that \
                 can be restored are {after} (revision {}) and {by}, and each revision between them can be named",
                revision - 1
            );
        }
        Ok(true)
    }
}

fn from_millis(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}
