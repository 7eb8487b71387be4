//! `stanchion etcd backup`

use anyhow::{Context, Result, bail};
use stanchion_etcd::api::Schedule;
use stanchion_etcd::history::Options;
use stanchion_etcd::observe::{Connection, most_advanced};
use stanchion_etcd::snapshot::data_dir::DataDir;
use stanchion_etcd::snapshot::{self, Database, Pieces, Provenance, Recipients, V2_KEYS_ARE_LEFT_OUT, has_v2_keys};
use stanchion_etcd_client::AlarmKind;

use super::follow::{self, FollowFlags};
use super::mebibytes;
use super::store::{self, KeyFlags, Place, StoreFlags};
use super::target::{ApiFlags, DirectFlags, REFUSED, Target};
use crate::terminal;

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Arguments {
    /// The cluster, unless --endpoints or --data-dir is given
    #[arg(conflicts_with_all = ["endpoints", "data_dir"])]
    name: Option<String>,
    /// A file, or s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY
    destination: String,
    /// Succeed although the cluster has keys in etcd's v2 store, which no snapshot holds
    #[arg(long)]
    ignore_v2_keys: bool,
    /// Encrypt to this age public key. It may be repeated
    #[arg(long, value_name = "KEY")]
    recipient: Vec<String>,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    follow: FollowFlags,
    #[command(flatten)]
    direct: DirectFlags,
}

/// Where one snapshot goes.
struct Destination<'a> {
    shown: &'a str,
    place: Place,
    recipients: Recipients,
    api: &'a ApiFlags,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { name, destination, ignore_v2_keys, recipient, store, api, follow, direct } = arguments;
    let (place, recipients) =
        (store.place(&destination, &KeyFlags::default())?, Recipients::parse(&recipient).context("--recipient")?);
    let target = Target { name: name.as_deref(), api: &api, direct: &direct };
    if name.is_none() && !direct.is_given() {
        bail!("give the cluster and where to save it: stanchion etcd backup NAME FILE");
    } else if follow.follow {
        let options = Options { recipients, ignores_v2_keys: ignore_v2_keys, ..Options::default() };
        return follow::run(&target, &place, follow, options).await;
    } else if destination.ends_with('/') {
        bail!("{destination} is not a file: name one to create, or add --follow");
    }
    let destination = Destination { shown: &destination, place, recipients, api: &api };
    match &direct.data_dir {
        Some(_) if !direct.endpoints.is_empty() => bail!("give either --endpoints or --data-dir"),
        Some(path) => {
            let data = DataDir::find(path)?;
            let revision = Database::open(&data.database())?.revision()?;
            let lacks_v2_keys = !ignore_v2_keys && data.has_v2_keys()?;
            let provenance = Provenance { revision, lacks_v2_keys, ..Provenance::default() };
            destination.save(data.snapshot()?, &provenance, &path.display().to_string()).await
        }
        None => from_member(&target, ignore_v2_keys, &destination).await,
    }
}

async fn from_member(target: &Target<'_>, ignore_v2_keys: bool, destination: &Destination<'_>) -> Result<()> {
    let probed = target.probe().await?;
    let best =
        most_advanced(&probed.probes).and_then(|(name, probe)| Some((name, probe, probed.connections.get(name)?)));
    let Some((name, probe, Connection { client, .. })) = best else {
        let summary = if probed.refusals() > 0 { REFUSED } else { "no member answers" };
        bail!("{summary}{}", probed.failures());
    };
    if let Some(denial) = &probe.access_denied {
        bail!("{REFUSED}\n  {name}: {denial}");
    }
    if !probe.is_healthy {
        terminal::note(format_args!("Warning: {name} is in no quorum, so others may have later revisions."));
    }
    if probed.probes.values().flatten().flat_map(|probe| &probe.alarms).any(|alarm| alarm.kind == AlarmKind::Corrupt) {
        terminal::note("Warning: the cluster has a CORRUPT alarm, so this data may be wrong.");
    }
    let lacks_v2_keys = !ignore_v2_keys && has_v2_keys(client, &probe.status).await?;
    let provenance = Provenance { lacks_v2_keys, ..Provenance::of(&probe.status) };
    destination.save(snapshot::from_member(client).await?, &provenance, name).await
}

impl Destination<'_> {
    async fn save(&self, pieces: impl Pieces + Send, provenance: &Provenance, source: &str) -> Result<()> {
        let Self { shown: destination, recipients, .. } = self;
        // A scheduled job must not replace a good backup with one of a cluster that has since been created again, empty.
        let ensure_not_ahead = |present: Option<i64>| match present.filter(|&present| present > provenance.revision) {
            Some(present) => bail!(
                "{destination} holds revision {present}, and {source} only {}: choose another name, or delete it",
                provenance.revision
            ),
            None => Ok(()),
        };
        let bytes = match &self.place {
            Place::Bucket(location) => {
                let store = store::open(location, self.api).await?;
                // A role that may not list the bucket gets an error for an object that is not there.
                ensure_not_ahead(store.provenance(location).await.ok().flatten().map(|present| present.revision))?;
                store.upload(pieces, location, provenance, recipients, Schedule::DEFAULT_TIMEOUT).await?
            }
            Place::Disk(path) if path.exists() && !path.is_file() => {
                bail!("{destination} is not a file: name one to create")
            }
            Place::Disk(path) if snapshot::is_encrypted(path) => {
                bail!(
                    "{destination} is encrypted, so it cannot be told to be an earlier backup: choose another name, or delete it"
                )
            }
            Place::Disk(path) => {
                ensure_not_ahead(Database::open(path).and_then(|present| present.revision()).ok())?;
                snapshot::save_encrypted(pieces, recipients, path).await?
            }
        };
        if provenance.lacks_v2_keys {
            bail!(
                "{destination} has only the v3 keys: {V2_KEYS_ARE_LEFT_OUT}; move them to v3, or add --ignore-v2-keys"
            );
        }
        let (revision, size) = (provenance.revision, mebibytes(bytes));
        terminal::result(format_args!("Saved revision {revision} of {source} to {destination} ({size}, verified)."));
        Ok(())
    }
}
