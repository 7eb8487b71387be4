//! What the operator's image does in a pod, on the way to a restored member.
//!
//! A seed, the first member of a restored cluster, has three init containers: ours fetches, checks and bumps a snapshot; etcd's own tool makes a data directory
//! of it; ours moves that into place. The kubelet runs all three again after a reboot, and they then change nothing.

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
use crate::picture::Report;
use crate::snapshot::data_dir::DataDir;
use crate::snapshot::{self, Store, V2_KEYS_ARE_LEFT_OUT, has_v2_keys};
use crate::tls::{Keys, Use, read_folder};
use crate::{Context, Result};

/// Where the Secret or claim that the source needs is mounted.
pub const SOURCE_PATH: &str = "/source";
/// Below the volume's root, which may hold `lost+found`.
pub const SNAPSHOT: &str = "/var/etcd/restore/snapshot.db";
pub const DRAFT: &str = "/var/etcd/restore/data";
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
    /// See [`crate::saved_tls`].
    SaveTls {
        hosts: crate::saved_tls::Hosts,
        certificates: String,
    },
}

/// Returns what belongs in the container's termination message.
pub async fn run(command: Command) -> Result<Report> {
    let is_placed = Path::new(DATA_DIR).exists();
    let clean_up = || {
        let _ = (fs::remove_file(SNAPSHOT), fs::remove_dir_all(DRAFT));
        fs::create_dir_all(Path::new(SNAPSHOT).with_file_name("")).context("cannot write to the member's volume")
    };
    let earlier_report =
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
            clean_up()?;
            fs::hard_link(DataDir::find(DATA_DIR.as_ref())?.database(), SNAPSHOT)
                .context("cannot link the database")?;
            earlier_report()
        }
        Command::Fetch { source, seen, ignores_v2_keys } => {
            clean_up()?;
            let origin = fetch(&source, SOURCE_PATH.as_ref(), ignores_v2_keys, SNAPSHOT.as_ref()).await?;
            let report = snapshot::bump(SNAPSHOT.as_ref(), seen, origin)?;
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
    }
}

/// `mounted` is the folder with the source's Secret or claim. Returns where the data came from, in words.
pub async fn fetch(source: &Source, mounted: &Path, ignores_v2_keys: bool, to: &Path) -> Result<String> {
    let check_v2 = |has_keys: bool| match has_keys {
        true => fail!("{V2_KEYS_ARE_LEFT_OUT}: to go on without them, ask again with ignoreV2Keys or --ignore-v2-keys"),
        false => Ok(()),
    };
    match source {
        Source::Object(location) | Source::Newest(location) => {
            let store = Store::open(location, location.secret.as_ref().map(|_| read_folder(mounted)).as_ref()).await?;
            let object =
                if matches!(source, Source::Newest(_)) { newest(&store, location).await? } else { location.clone() };
            check_v2(!ignores_v2_keys && store.provenance(&object).await?.is_some_and(|it| it.lacks_v2_keys))?;
            snapshot::save(store.download(&object).await?, to).await?;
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
