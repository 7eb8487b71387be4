//! What the operator's image does in a pod, on the way to a restored member.
//!
//! A seed, the first member of a restored cluster, has three init containers. Ours fetches, checks and bumps a snapshot.
//! etcd's own tool makes a data directory of it. Ours moves that into place. The kubelet runs all three again after a
//! reboot, and they then change nothing. To replay a history, the first runs in etcd's image, after [`install`].

pub mod install;
mod upload;

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stanchion_etcd_client::{Client, Tls};

pub use upload::{UPLOAD_PORT, describe_upload, send_upload};

use crate::api::names::DATA_DIR;
use crate::api::{Location, Source};
use crate::error::fail;
use crate::history::{self, Archive, PrivateEtcd, Programs};
use crate::picture::Report;
use crate::snapshot::data_dir::DataDir;
use crate::snapshot::{self, Database, Identities, Store, V2_KEYS_ARE_LEFT_OUT, has_v2_keys};
use crate::tls::{Keys, Use, read_folder};
use crate::{Context, Result};

/// Where the Secret or claim that the source needs is mounted.
pub const SOURCE_PATH: &str = "/source";
/// Where the Secret with the keys that decrypt it is mounted.
pub const IDENTITY_PATH: &str = "/identity";
/// Where etcd's image has its programs.
const ETCD_FOLDER: &str = "/usr/local/bin";
/// Below the volume's root, which may hold `lost+found`.
pub const SNAPSHOT: &str = "/var/etcd/restore/snapshot.db";
pub const DRAFT: &str = "/var/etcd/restore/data";
const SCRATCH: &str = "/var/etcd/restore/scratch";
const REPORT: &str = "/var/etcd/restore/report.json";
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Fetch {
        source: Source,
        seen: i64,
        #[serde(default)]
        ignores_v2_keys: bool,
    },
    Place,
    Survey,
    Install,
    /// Restores a backup, and reports the digest of what it holds.
    Verify {
        source: Source,
    },
    /// See [`crate::saved_tls`].
    SaveTls {
        hosts: crate::saved_tls::Hosts,
        certificates: String,
    },
}

/// Returns what belongs in the container's termination message.
pub async fn run(command: Command) -> Result<Option<Report>> {
    let is_placed = Path::new(DATA_DIR).exists();
    let clean_up = || {
        let _ = (fs::remove_file(SNAPSHOT), fs::remove_dir_all(DRAFT), fs::remove_dir_all(SCRATCH));
        fs::create_dir_all(SCRATCH).context("cannot write to the member's volume")
    };
    let earlier_report =
        || serde_json::from_slice(&fs::read(REPORT).unwrap_or_default()).context("cannot read the earlier report");
    let report = match command {
        // The operator takes the first report among a pod's containers.
        Command::Install => return install::install().map(|()| None),
        Command::Verify { source } => {
            clean_up()?;
            let (report, damage) = prepare(&source, 0, true).await?;
            if let Some(damage) = damage {
                fail!("only an earlier snapshot could be used: {damage}");
            }
            // A lease may run out from now on, which changes no earlier revision.
            let revision = Database::open(SNAPSHOT.as_ref())?.revision()?;
            let etcd = PrivateEtcd::start(&programs()?, SNAPSHOT.as_ref()).await?;
            Ok(Report { digest: history::digest(&etcd.client, revision).await?, ..report })
        }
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
            let revision = Database::open(&path).and_then(|database| database.revision()).unwrap_or(0);
            Ok(Report { revision, ..Report::default() })
        }
        Command::Fetch { .. } if is_placed => {
            // etcd's tool comes next whatever we do, and needs something to work on.
            clean_up()?;
            fs::hard_link(DataDir::find(DATA_DIR.as_ref())?.database(), SNAPSHOT)
                .context("cannot link the database")?;
            earlier_report()
        }
        Command::Fetch { source, seen, ignores_v2_keys } => {
            clean_up()?;
            let (report, _) = prepare(&source, seen, ignores_v2_keys).await?;
            fs::write(REPORT, serde_json::json!(report).to_string()).context("cannot write the report")?;
            Ok(report)
        }
        Command::Place => {
            if !is_placed {
                fs::rename(DRAFT, DATA_DIR).context("cannot move the restored data into place")?;
            }
            clean_up()?;
            earlier_report()
        }
    };
    report.map(Some)
}

fn programs() -> Result<Programs> {
    Programs::in_folders(&[ETCD_FOLDER.into()]).context(format_args!("the image has no etcd in {ETCD_FOLDER}"))
}

fn check_v2(has_keys: bool) -> Result<()> {
    if has_keys {
        fail!("{V2_KEYS_ARE_LEFT_OUT}: to go on without them, ask again with ignoreV2Keys or --ignore-v2-keys");
    }
    Ok(())
}

/// With its keys, from the Secrets that are mounted.
async fn open_store(location: &Location, mounted: &Path) -> Result<(Store, Identities)> {
    let store = Store::open(location, location.secret.as_ref().map(|_| read_folder(mounted)).as_ref()).await?;
    Ok((store, Identities::parse(&read_folder(IDENTITY_PATH.as_ref())).context("the identitySecret")?))
}

/// Leaves the source's data at [`SNAPSHOT`], with its revision bumped. Also returns any damage that was got around.
async fn prepare(source: &Source, seen: i64, ignores_v2_keys: bool) -> Result<(Report, Option<crate::Error>)> {
    if let Source::History { location, moment } = source {
        let (store, identities) = open_store(location, SOURCE_PATH.as_ref()).await?;
        let state = history::load(&Archive::in_store(&store)?, *moment, &identities, b"", SCRATCH.as_ref()).await?;
        check_v2(!ignores_v2_keys && state.lacks_v2_keys)?;
        return Ok((history::replay(&state, &programs()?, seen, SNAPSHOT.as_ref()).await?, state.damage));
    }
    let origin = fetch(source, SOURCE_PATH.as_ref(), ignores_v2_keys, SNAPSHOT.as_ref()).await?;
    let report = snapshot::bump(SNAPSHOT.as_ref(), seen, origin)?;
    let replayed = if let Source::Upload(upload) = source { upload.revision } else { None };
    Ok((Report { revision: replayed.unwrap_or(report.revision), ..report }, None))
}

/// For a source that is one snapshot. `mounted` is the folder with its Secret or claim. Returns where the data came from,
/// in words.
pub async fn fetch(source: &Source, mounted: &Path, ignores_v2_keys: bool, to: &Path) -> Result<String> {
    match source {
        Source::History { .. } => fail!("{source} is no snapshot"),
        Source::Object(location) | Source::Newest(location) => {
            let (store, identities) = open_store(location, mounted).await?;
            let object =
                if matches!(source, Source::Newest(_)) { newest(&store, location).await? } else { location.clone() };
            let provenance = store.provenance(&object).await?;
            if provenance.is_none() && Archive::in_store(&store)?.ids().await.is_ok_and(|ids| !ids.is_empty()) {
                fail!(
                    "{object} is a continuous backup: give the time or the revision to go back to, or the time `latest`"
                );
            }
            check_v2(!ignores_v2_keys && provenance.is_some_and(|it| it.lacks_v2_keys))?;
            snapshot::save_decrypted(store.download(&object).await?, &identities, to).await?;
            return Ok(object.to_string());
        }
        Source::Member { url, server_name, .. } => {
            let keys =
                url.starts_with("https:").then(|| Keys::parse("the operator's", &read_folder(mounted), Use::Client));
            let tls = keys.transpose()?.map(|keys| Tls { server_name: server_name.clone(), ..keys.tls });
            let client = Client::new(url, tls.as_ref(), STALL_TIMEOUT)?;
            let status = client.status().await.context("cannot reach the survivor")?;
            check_v2(!ignores_v2_keys && has_v2_keys(&client, &status).await?)?;
            snapshot::save(snapshot::from_member(&client).await?, to).await?
        }
        Source::Claim { .. } => {
            let data = DataDir::find(mounted)?;
            check_v2(!ignores_v2_keys && data.has_v2_keys()?)?;
            snapshot::save(data.snapshot()?, to).await?
        }
        Source::Upload(expected) => upload::receive(expected, to).await?,
    };
    Ok(source.to_string())
}

async fn newest(store: &Store, series: &Location) -> Result<Location> {
    Ok(store.series(true).await?.pop().context(format_args!("there is no backup at {series}*"))?.location)
}
