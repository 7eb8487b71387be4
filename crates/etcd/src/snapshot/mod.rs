//! etcd's snapshots: a database file followed by its SHA-256. They are streamed, and never held in memory.

mod bolt;
mod clouds;
pub mod data_dir;
mod encryption;
mod object;
mod provenance;
mod series;
mod store;
mod v2_store;
mod wal;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use sha2::{Digest, Sha256};
use stanchion_etcd_client::Client;

pub use bolt::Database;
pub use data_dir::from_database;
pub use encryption::{Identities, KeyError, Recipients, is_encrypted};
pub(crate) use object::Object;
pub use provenance::Provenance;
pub use series::{Backup, Pruned};
pub use store::Store;
pub use v2_store::has_v2_keys;

use crate::error::fail;
use crate::picture::Report;
use crate::{Context, Result};

/// Why a cluster with keys in the v2 store is not backed up or restored whole.
pub const V2_KEYS_ARE_LEFT_OUT: &str = "the cluster has keys in etcd's v2 store, which no snapshot holds";

const DIGEST_BYTES: usize = 32;
/// How far revisions jump at a restore, so that no client can hold one from the future: etcd's own advice.
const REVISION_BUMP: i64 = 1_000_000_000;

/// Anything that gives a snapshot piece by piece.
pub trait Pieces {
    fn next_piece(&mut self) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

impl Pieces for stanchion_etcd_client::Snapshot {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        self.next_piece().await.context("the snapshot was interrupted")
    }
}

impl Pieces for File {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        read_piece(self)
    }
}

impl Pieces for Box<dyn Read + Send + '_> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        read_piece(self)
    }
}

fn read_piece(input: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let mut piece = Vec::new();
    input.take(1 << 20).read_to_end(&mut piece).context("cannot read the snapshot")?;
    Ok(Some(piece).filter(|piece| !piece.is_empty()))
}

pub async fn from_member(client: &Client) -> Result<impl Pieces + use<>> {
    // A busy member pauses for longer than a probe would wait.
    client.with_deadline(std::time::Duration::from_mins(1)).snapshot().await.context("cannot begin a snapshot")
}

/// Checks bytes that end with the SHA-256 of the rest, as they come.
#[derive(Default)]
pub(crate) struct Checksummed {
    hasher: Sha256,
    /// The last bytes so far, which are the digest if no more come.
    tail: Vec<u8>,
}

impl Checksummed {
    pub fn push(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        let digest = self.tail.split_off(self.tail.len().saturating_sub(DIGEST_BYTES));
        self.hasher.update(std::mem::replace(&mut self.tail, digest));
    }

    /// `None` unless the bytes so far end with their digest.
    pub fn digest(&self) -> Option<&[u8]> {
        Some(self.tail.as_slice()).filter(|tail| *self.hasher.clone().finalize() == **tail)
    }
}

/// Passes pieces through, and ends with an error in place of the end unless they were a whole snapshot.
pub struct Verified<P> {
    pieces: P,
    checksummed: Checksummed,
    pub bytes: u64,
}

impl<P: Pieces + Send> Verified<P> {
    pub fn new(pieces: P) -> Self {
        Self { pieces, checksummed: Checksummed::default(), bytes: 0 }
    }

    /// Returns the snapshot's length.
    pub async fn read_to_end(&mut self) -> Result<u64> {
        while self.next_piece().await?.is_some() {}
        Ok(self.bytes)
    }
}

impl<P: Pieces + Send> Pieces for Verified<P> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(piece) = self.pieces.next_piece().await? else {
            if self.bytes < 512 || self.bytes % 512 != DIGEST_BYTES as u64 {
                fail!("it is cut short, or is not an etcd snapshot: its {} bytes end in no checksum", self.bytes);
            }
            if self.checksummed.digest().is_none() {
                fail!("the snapshot is damaged: it does not match its checksum");
            }
            return Ok(None);
        };
        if self.bytes == 0 && piece.starts_with(encryption::AGE_MAGIC) {
            return Err(crate::Error::from_cause(KeyError::Missing));
        }
        self.bytes += piece.len() as u64;
        self.checksummed.push(&piece);
        Ok(Some(piece))
    }
}

/// The file appears only if the snapshot is whole. Returns its length.
pub async fn save(pieces: impl Pieces + Send, path: &Path) -> Result<u64> {
    save_encrypted(pieces, &Recipients::default(), path).await
}

/// The same, for these recipients alone if there are any.
pub async fn save_encrypted(pieces: impl Pieces + Send, recipients: &Recipients, path: &Path) -> Result<u64> {
    let (mut pieces, mut bytes) = (recipients.encrypt_pieces(Verified::new(pieces))?, 0);
    let draft = path.with_added_extension("part");
    let failed = format!("cannot write {}", path.display());
    let mut file = create_private(&draft).context(&failed)?;
    let copy = async {
        while let Some(piece) = pieces.next_piece().await? {
            file.write_all(&piece).context(&failed)?;
            bytes += piece.len() as u64;
        }
        file.sync_all().and_then(|()| std::fs::rename(&draft, path)).context(&failed)?;
        // So that the name survives a power cut too. Not every file system can do it.
        let _ = File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok::<_, crate::Error>(())
    };
    copy.await.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    Ok(bytes)
}

/// As [`save`], for pieces that may be encrypted.
pub async fn save_decrypted(pieces: impl Pieces + Send, identities: &Identities, path: &Path) -> Result<u64> {
    if identities.is_empty() {
        return save(pieces, path).await;
    }
    save(identities.decrypt(to_temporary_file(pieces, path).await?)?, path).await
}

/// The file has no name, is in the folder of `beside`, and is ready to be read.
pub(crate) async fn to_temporary_file(mut pieces: impl Pieces + Send, beside: &Path) -> Result<File> {
    const FAILED: &str = "cannot write a temporary file";
    let mut file = tempfile::tempfile_in(beside.with_file_name(".")).context(FAILED)?;
    while let Some(piece) = pieces.next_piece().await? {
        file.write_all(&piece).context(FAILED)?;
    }
    file.rewind().context(FAILED)?;
    Ok(file)
}

/// A new folder in `parent` that only its owner may enter. It goes when it is dropped.
pub fn private_folder(parent: &Path) -> Result<tempfile::TempDir> {
    let mut folder = tempfile::Builder::new();
    folder.prefix(".stanchion-").permissions(std::fs::Permissions::from_mode(0o700));
    folder.tempdir_in(parent).context(format_args!("cannot write to {}", parent.display()))
}

/// For its owner alone, since a snapshot holds every Secret of a Kubernetes cluster. A file or link that is there
/// already is replaced: it would keep its mode, or lead elsewhere.
pub(crate) fn create_private(path: &Path) -> std::io::Result<File> {
    let _ = std::fs::remove_file(path);
    File::options().mode(0o600).write(true).create_new(true).open(path)
}

/// Whether a database of this size leaves room for writes. etcd refuses one that would take it past its quota.
pub fn fits_quota(database_bytes: i64, quota_bytes: i64) -> bool {
    database_bytes < quota_bytes - quota_bytes / 100
}

/// Makes a saved snapshot fit to start a new cluster from. `seen` is a revision that clients may know.
pub fn bump(path: &Path, seen: i64, origin: String) -> Result<Report> {
    let database = Database::open_to_write(path)?;
    let revision = database.revision()?;
    let bumped_to = revision.max(seen).checked_add(REVISION_BUMP).context("the snapshot's revision is too large")?;
    database.resume_at(bumped_to)?;
    Ok(Report { revision, bumped_to, origin, ..Report::default() })
}
