//! `stanchion etcd restore`: into a cluster, into a new one beside it, or into a file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use stanchion_control::task::termination;
use stanchion_etcd::api::{Location, Moment, Upload};
use stanchion_etcd::history::{self, Programs};
use stanchion_etcd::picture::Report;
use stanchion_etcd::restore_helper::describe_upload;
use stanchion_etcd::snapshot::{self, V2_KEYS_ARE_LEFT_OUT};
use stanchion_input::go::parse_duration;

use super::operator::{self, HOW_TO_START_ONE, NO_OPERATOR};
use super::restore_request::request;
use super::side_cluster;
use super::store::{KeyFlags, MomentFlags, Place, StoreFlags};
use super::target::ApiFlags;
use crate::{logging, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster, which must exist. With --to-file, give only the source
    name: String,
    /// A file or folder, or s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY. Default: its continuous EtcdBackup's
    source: Option<String>,
    #[command(flatten)]
    moment: MomentFlags,
    /// Leave the cluster alone, and restore into a new one of this name
    #[arg(long, value_name = "NEW", conflicts_with = "confirm")]
    into: Option<String>,
    /// Only write a snapshot that etcdutl can restore. This needs no Kubernetes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "into", "confirm"])]
    to_file: Option<PathBuf>,
    /// The ID of the cluster whose data is to be replaced. Needed unless it is empty or most members' data is gone
    #[arg(long, value_name = "CLUSTER_ID")]
    confirm: Option<String>,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    keys: KeyFlags,
    /// Go on although keys of etcd's v2 store, which no snapshot holds, would be lost
    #[arg(long)]
    ignore_v2_keys: bool,
    /// How long to wait for a healthy cluster
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    api: ApiFlags,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    logging::init(0);
    match &arguments.to_file {
        Some(file) => arguments.restore_to_file(file).await,
        None => arguments.restore_in_cluster().await,
    }
}

impl Arguments {
    async fn restore_to_file(&self, file: &Path) -> Result<()> {
        ensure!(file.symlink_metadata().is_err(), "{} exists: choose another name, or delete it", file.display());
        let place = self.store.place(&self.name, &self.keys)?;
        let scratch = snapshot::private_folder(&file.with_file_name("."))?;
        let draft = scratch.path().join("snapshot.db");
        let Report { revision, bumped_to, origin, .. } = match self.prepare(&place, &draft).await? {
            Some(report) => {
                std::fs::rename(&draft, file).with_context(|| format!("cannot write {}", file.display()))?;
                report
            }
            None => {
                let report = snapshot::bump(&draft, 0, self.name.clone())?;
                snapshot::save(snapshot::from_database(&draft)?, file).await?;
                report
            }
        };
        terminal::result(format_args!(
            "Wrote revision {revision} of {origin} to {}. A cluster that starts from it resumes at revision {bumped_to}.",
            file.display()
        ));
        Ok(())
    }

    /// Leaves the data in a file on this machine. Only a replay has a report, and has bumped the revision.
    async fn prepare(&self, place: &Place, file: &Path) -> Result<Option<Report>> {
        let check_v2 = |lacks_keys: bool| {
            ensure!(
                self.ignore_v2_keys || !lacks_keys,
                "{V2_KEYS_ARE_LEFT_OUT}: to go on without them, add --ignore-v2-keys"
            );
            Ok(())
        };
        let preparing = async {
            place.ensure_exists()?;
            let identities = place.identities(&self.keys, &self.api).await?;
            let Some(moment) = self.moment.moment() else {
                return check_v2(place.fetch(&identities, &self.api, file).await?).map(|()| None);
            };
            let (archive, programs) = (place.archive(&self.api).await?, Programs::on_path()?);
            let state = history::load(&archive, moment, &identities, b"", &file.with_file_name(".")).await?;
            check_v2(state.lacks_v2_keys)?;
            Ok(Some(history::replay(&state, &programs, 0, file).await?))
        };
        // So that the temporary files and the private etcd go too.
        tokio::select! {
            prepared = preparing => prepared,
            () = termination().context("cannot listen for signals")? => bail!("interrupted"),
        }
    }

    async fn restore_in_cluster(&self) -> Result<()> {
        let named = self.source.as_deref().map(|source| self.store.place(source, &self.keys)).transpose()?;
        // What is wrong with the source is said before the API server is asked.
        let is_plain_file = self.moment.moment().is_none() && !self.keys.is_given();
        let mut upload = match &named {
            Some(Place::Disk(path)) if is_plain_file && !path.is_dir() => {
                Some((describe_upload(path).await?, path.clone()))
            }
            Some(Place::Bucket(Location { endpoint: Some(_), secret: None, .. })) if self.keys.identity.is_empty() => {
                bail!("the operator uses --store-endpoint only with --secret")
            }
            None if self.moment.moment().is_none() => bail!("give a source, or --to-time or --to-revision"),
            _ => None,
        };
        let cluster = self.api.cluster(&self.name).await?;
        ensure!(operator::is_running(&cluster).await != Some(false), "{NO_OPERATOR}: {HOW_TO_START_ONE}");
        let side = match &self.into {
            Some(name) => Some(side_cluster::beside(&cluster, name).await?),
            None => None,
        };
        let place = match named {
            Some(place) => place,
            None => (self.store.place_of_own_history(&cluster, self.moment.moment(), &self.keys).await?)
                .with_context(|| format!("{} has no continuous EtcdBackup: give a source", cluster.key))?,
        };

        let mut scratch = None;
        let mut spec = match &place {
            Place::Bucket(location) if self.keys.identity.is_empty() => spec_for(location, self.moment.moment()),
            _ => {
                if upload.is_none() {
                    let file =
                        scratch.insert(snapshot::private_folder(&std::env::temp_dir())?).path().join("snapshot.db");
                    let revision = self.prepare(&place, &file).await?.map(|report| report.revision);
                    upload = Some((Upload { revision, ..describe_upload(&file).await? }, file));
                }
                Map::from_iter([("upload".to_owned(), json!(upload.as_ref().map(|(upload, _)| upload)))])
            }
        };
        spec.extend(self.confirm.as_ref().map(|id| ("confirmClusterID".to_owned(), json!(id))));
        spec.extend(side.as_ref().map(|side| ("clusterSpec".to_owned(), side.spec.clone())));
        let (into, file) =
            (side.as_ref().map_or(&cluster, |side| &side.cluster), upload.as_ref().map(|(_, it)| it.as_path()));
        let outcome = request(into, spec.into(), self.ignore_v2_keys, file, self.timeout).await;
        if let Some(side) = side.filter(|_| outcome.is_err()) {
            side.delete_unless_restored().await;
        }
        outcome
    }
}

/// The part of an EtcdRestore's spec that names its source.
fn spec_for(location: &Location, moment: Option<Moment>) -> Map<String, Value> {
    let Location { cloud, bucket, key, secret, endpoint, identity_secret } = location;
    let (block, secret_field) = cloud.fields();
    let store = json!({"path": format!("{bucket}/{key}"), secret_field: secret, "endpoint": endpoint});
    let moment = moment.map(|moment| match moment {
        Moment::Latest => ("toTime", json!("latest")),
        Moment::Time(time) => ("toTime", json!(time)),
        Moment::Revision(revision) => ("toRevision", json!(revision)),
    });
    let fields = [(block, store)]
        .into_iter()
        .chain(moment)
        .chain(identity_secret.as_ref().map(|it| ("identitySecret", json!(it))));
    fields.map(|(name, value)| (name.to_owned(), value)).collect()
}
