//! A member's data directory, read without etcd.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stanchion_etcd_client::MemberId;

use super::{Database, Pieces, v2_store, wal};
use crate::error::fail;
use crate::record::ClusterId;
use crate::{Context, Result};

/// What a recovery renames `member` to.
pub const SET_ASIDE: &str = "member.before-recovery";

pub struct DataDir {
    /// Its `member` folder.
    pub member: PathBuf,
}

/// What a data directory says of itself.
#[derive(Debug)]
pub struct Contents {
    pub cluster_id: ClusterId,
    pub member_id: MemberId,
    pub revision: i64,
    pub bytes: u64,
    /// Such as `3.5.0`: the patch number is not kept.
    pub cluster_version: Option<String>,
    pub members: Vec<StoredMember>,
}

impl Contents {
    /// `None` if it was removed from its cluster.
    pub fn own_member(&self) -> Option<&StoredMember> {
        self.members.iter().find(|member| member.id == self.member_id.0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredMember {
    pub id: u64,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
}

impl DataDir {
    /// `path` is what etcd has as `--data-dir`, or the volume that holds it.
    pub fn find(path: &Path) -> Result<Self> {
        let member = [path.to_owned(), path.join("data")].map(|dir| [dir.join("member"), dir.join(SET_ASIDE)]);
        let member = member.into_iter().flatten().find(|it| it.join("snap/db").is_file());
        Ok(Self {
            member: member.context(format_args!("{} holds no etcd data: it has no member/snap/db", path.display()))?,
        })
    }

    pub fn database(&self) -> PathBuf {
        self.member.join("snap/db")
    }

    pub fn read(&self) -> Result<Contents> {
        let database = Database::open(&self.database())?;
        let metadata =
            wal::identity(&self.member).context(format_args!("{}/wal is missing or damaged", self.member.display()))?;
        Ok(Contents {
            cluster_id: ClusterId(metadata.cluster),
            member_id: MemberId(metadata.member),
            revision: database.revision()?,
            bytes: database.bytes(),
            cluster_version: database
                .values("cluster")
                .into_iter()
                .next()
                .and_then(|text| String::from_utf8(text).ok()),
            members: database.values("members").iter().filter_map(|json| serde_json::from_slice(json).ok()).collect(),
        })
    }

    /// Whether it has keys in the v2 store, which the database lacks.
    pub fn has_v2_keys(&self) -> Result<bool> {
        v2_store::has_keys_on_disk(&self.member)
    }

    /// The database as a snapshot. It lacks what is only in the log: after a power cut, the last tenth of a second.
    pub fn snapshot(&self) -> Result<impl Pieces + use<>> {
        from_database(&self.database())
    }
}

/// A database file, with the checksum that makes it a snapshot.
pub fn from_database(path: &Path) -> Result<impl Pieces + use<>> {
    let database = Database::open(path)?;
    let file = File::open(path).context("cannot open the database")?.take(database.bytes());
    Ok(DatabaseCopy { database, file, hasher: Some(Sha256::new()) })
}

struct DatabaseCopy {
    database: Database,
    file: std::io::Take<File>,
    hasher: Option<Sha256>,
}

impl Pieces for DatabaseCopy {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let mut piece = Vec::new();
        (&mut self.file).take(1 << 20).read_to_end(&mut piece).context("cannot read the database")?;
        if !piece.is_empty() {
            self.hasher.iter_mut().for_each(|hasher| hasher.update(&piece));
            return Ok(Some(piece));
        }
        if self.database.has_changed() {
            fail!("etcd wrote to the database while it was being copied: ask the running member, or stop it");
        }
        Ok(self.hasher.take().map(|hasher| hasher.finalize().to_vec()))
    }
}
