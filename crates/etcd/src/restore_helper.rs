//! What the operator's image does in a pod, on the way to a restored member.
//!
//! A seed has three init containers: ours fetches, checks and bumps a snapshot; etcd's own tool makes a data directory
//! of it; ours moves that into place. The kubelet runs all three again after a reboot, and they then change nothing.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stanchion_etcd_client::{Client, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::api::Location;
use crate::api::names::DATA_DIR;
use crate::api::{Source, Upload};
use crate::error::fail;
use crate::picture::Report;
use crate::snapshot::data_dir::DataDir;
use crate::snapshot::{self, Pieces, Store};
use crate::tls::{Keys, SecretData, Use, read_folder};
use crate::{Context, Result, hex};

/// Where the Secret or claim that the source needs is mounted.
pub const SOURCE_PATH: &str = "/source";
/// Below the volume's root, which may hold `lost+found`.
pub const SNAPSHOT: &str = "/var/etcd/restore/snapshot.db";
pub const DRAFT: &str = "/var/etcd/restore/data";
const REPORT: &str = "/var/etcd/restore/report.json";
/// On loopback, so that only a port-forward reaches it.
pub const UPLOAD_PORT: u16 = 2382;
/// What the seed says when it can take an upload, and again when it has a good one.
pub const UPLOAD_SIGNAL: u8 = b'!';
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);
const STALL: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Fetch {
        source: Source,
        seen: i64,
    },
    Place,
    Survey,
    /// See [`crate::saved_tls`].
    SaveTls {
        hosts: crate::saved_tls::Hosts,
        certificates: String,
    },
}

/// Returns what belongs in the container's termination message.
pub async fn run(command: Command) -> Result<Report> {
    let is_placed = Path::new(DATA_DIR).exists();
    let tidy = || {
        let _ = (fs::remove_file(SNAPSHOT), fs::remove_dir_all(DRAFT));
        fs::create_dir_all(Path::new(SNAPSHOT).with_file_name("")).context("cannot write to the member's volume")
    };
    let recall =
        || serde_json::from_slice(&fs::read(REPORT).unwrap_or_default()).context("cannot read the earlier report");
    match command {
        Command::SaveTls { hosts, certificates } => {
            let folder = crate::api::names::VOLUME_PATH.as_ref();
            crate::saved_tls::save(SOURCE_PATH.as_ref(), folder, &hosts, &certificates).map(|()| Report::default())
        }
        Command::Survey => {
            // Revision 0 says that there is no database, or a ruined one. Not being able to look is an error.
            let path = Path::new(SOURCE_PATH).join("data/member/snap/db");
            if let Some(error) = fs::File::open(&path).err().filter(|it| it.kind() != std::io::ErrorKind::NotFound) {
                fail!("cannot open {}: {error}", path.display());
            }
            let revision = snapshot::Database::open(&path).and_then(|database| database.revision()).unwrap_or(0);
            Ok(Report { revision, ..Report::default() })
        }
        Command::Fetch { .. } if is_placed => {
            // etcd's tool comes next whatever we do, and needs something to work on.
            tidy()?;
            fs::hard_link(DataDir::find(DATA_DIR.as_ref())?.database(), SNAPSHOT)
                .context("cannot link the database")?;
            recall()
        }
        Command::Fetch { source, seen } => {
            tidy()?;
            let origin = fetch(&source, SNAPSHOT.as_ref()).await?;
            let report = snapshot::bump(SNAPSHOT.as_ref(), seen, origin)?;
            fs::write(REPORT, serde_json::json!(report).to_string()).context("cannot write the report")?;
            Ok(report)
        }
        Command::Place => {
            if !is_placed {
                fs::rename(DRAFT, DATA_DIR).context("cannot move the restored data into place")?;
            }
            tidy()?;
            recall()
        }
    }
}

/// Returns where the data came from, in words.
async fn fetch(source: &Source, to: &Path) -> Result<String> {
    let open =
        async |location: &Location| Store::open(location, location.secret.as_ref().map(|_| mounted()).as_ref()).await;
    match source {
        Source::Object(location) => snapshot::save(open(location).await?.download(location).await?, to).await?,
        Source::Newest(series) => {
            let store = open(series).await?;
            let newest = store.series(true).await?.pop().context(format_args!("there is no backup at {series}*"))?;
            snapshot::save(store.download(&newest.location).await?, to).await?;
            return Ok(newest.location.to_string());
        }
        Source::Member { url, server_name, .. } => {
            let keys = url
                .starts_with("https:")
                .then(|| Keys::parse("the operator's", &mounted(), Use::Client))
                .transpose()?;
            let tls = keys.map(|keys| Tls { server_name: server_name.clone(), ..keys.tls });
            let client = Client::new(url, tls.as_ref(), STALL).context("cannot reach the survivor")?;
            snapshot::save(snapshot::from_member(&client).await?, to).await?
        }
        Source::Claim { .. } => snapshot::save(DataDir::find(SOURCE_PATH.as_ref())?.snapshot()?, to).await?,
        Source::Upload(upload) => receive(upload, to).await?,
    };
    Ok(source.to_string())
}

fn mounted() -> SecretData {
    read_folder(SOURCE_PATH.as_ref())
}

async fn receive(expected: &Upload, to: &Path) -> Result<u64> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, UPLOAD_PORT)).await.context("cannot listen for the upload")?;
    let accepted = tokio::time::timeout(UPLOAD_TIMEOUT, listener.accept()).await.ok();
    let (mut socket, _) = accepted
        .context("no file was sent: run `stanchion etcd restore` again")?
        .context("cannot accept the upload")?;
    socket.write_u8(UPLOAD_SIGNAL).await.context("the upload broke off")?;
    let bytes =
        snapshot::save(Incoming { socket: &mut socket, expected, received: 0, hasher: Sha256::new() }, to).await?;
    // The sender may have gone, and the data is good all the same.
    let _ = socket.write_u8(UPLOAD_SIGNAL).await;
    Ok(bytes)
}

struct Incoming<'a> {
    socket: &'a mut TcpStream,
    expected: &'a Upload,
    received: u64,
    hasher: Sha256,
}

impl Pieces for Incoming<'_> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        if self.received >= self.expected.bytes {
            if hex(&self.hasher.clone().finalize()) != self.expected.sha256 {
                fail!("the upload is not the file that the EtcdRestore names");
            }
            return Ok(None);
        }
        let mut piece = Vec::with_capacity(1 << 16);
        let read = tokio::time::timeout(STALL, self.socket.read_buf(&mut piece)).await;
        if !matches!(read, Ok(Ok(1..))) {
            fail!("the upload broke off after {} bytes", self.received);
        }
        self.received += piece.len() as u64;
        self.hasher.update(&piece);
        Ok(Some(piece))
    }
}

/// Checks a local snapshot, and returns what an EtcdRestore says to expect it.
pub async fn describe_upload(path: &Path) -> Result<Upload> {
    let file = fs::File::open(path).context(format_args!("cannot open {}", path.display()))?;
    let (mut pieces, mut hasher) = (snapshot::Verified::new(file), Sha256::new());
    while let Some(piece) = pieces.next_piece().await.context(path.display())? {
        hasher.update(&piece);
    }
    Ok(Upload { bytes: pieces.bytes, sha256: hex(&hasher.finalize()) })
}

/// The other end of [`receive`]. `Ok(false)` means that the seed is not listening yet.
pub async fn send_upload(path: &Path, mut socket: TcpStream) -> Result<bool> {
    let signalled = async |socket: &mut TcpStream| {
        matches!(tokio::time::timeout(STALL, socket.read_u8()).await, Ok(Ok(UPLOAD_SIGNAL)))
    };
    if !signalled(&mut socket).await {
        return Ok(false);
    }
    let mut file = fs::File::open(path).context(format_args!("cannot open {}", path.display()))?;
    while let Some(piece) = file.next_piece().await? {
        tokio::time::timeout(STALL, socket.write_all(&piece))
            .await
            .context("the upload stalled")?
            .context("the upload broke off")?;
    }
    Ok(signalled(&mut socket).await)
}
