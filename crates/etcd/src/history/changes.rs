//! What the revisions since a snapshot come to: for each key that they touch, how it ends up.
//!
//! Values are kept in a file. So memory grows with the keys that are left, and not with the length of the history.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use stanchion_etcd_client::{Event, KeyValue};

use crate::{Context, Result};

const FAILED: &str = "cannot use a temporary file";

pub(super) struct Changes {
    /// The snapshot's revision.
    base: i64,
    pub keys: HashMap<Box<[u8]>, Change>,
    values: BufWriter<File>,
    written: u64,
}

pub(super) struct Change {
    /// The snapshot has this key, and it has been deleted since. It may have been created again.
    pub was_deleted: bool,
    /// `None` if it no longer exists.
    pub put: Option<Put>,
}

#[derive(Clone, Copy)]
pub(super) struct Put {
    pub create_revision: i64,
    pub mod_revision: i64,
    pub lease: i64,
    /// `None` if it has no lease, or if its lease had ended by the time that the backup asked.
    pub ttl: Option<i64>,
    pub bytes: usize,
    offset: u64,
}

impl Changes {
    pub fn new(base: i64, folder: &Path) -> Result<Self> {
        let values = BufWriter::new(tempfile::tempfile_in(folder).context(FAILED)?);
        Ok(Self { base, keys: HashMap::new(), values, written: 0 })
    }

    pub fn apply(&mut self, Event { is_deletion, entry }: Event, ttls: &BTreeMap<i64, i64>) -> Result<()> {
        let KeyValue { key, create_revision, mod_revision, value, lease, .. } = entry;
        let (key, earlier) = (key.as_slice().into(), self.keys.remove(key.as_slice()));
        let (was_deleted, earlier) = earlier.map_or((false, None), |change| (change.was_deleted, change.put));
        if is_deletion {
            if was_deleted || earlier.is_none_or(|put| !self.is_new(&put)) {
                self.keys.insert(key, Change { was_deleted: true, put: None });
            }
            return Ok(());
        }
        let ttl = ttls.get(&lease).copied().or(earlier.filter(|put| put.lease == lease).and_then(|put| put.ttl));
        let put = Put { create_revision, mod_revision, lease, ttl, bytes: value.len(), offset: self.written };
        self.values.write_all(&value).context(FAILED)?;
        self.written += value.len() as u64;
        self.keys.insert(key, Change { was_deleted, put: Some(put) });
        Ok(())
    }

    /// Whether the key was created after the snapshot.
    pub fn is_new(&self, put: &Put) -> bool {
        put.create_revision > self.base
    }

    /// To call before a value is read.
    pub fn finish(&mut self) -> Result<()> {
        self.values.flush().context(FAILED)
    }

    pub fn value(&self, put: &Put) -> Result<Vec<u8>> {
        let mut value = vec![0; put.bytes];
        self.values.get_ref().read_exact_at(&mut value, put.offset).context(FAILED)?;
        Ok(value)
    }
}
