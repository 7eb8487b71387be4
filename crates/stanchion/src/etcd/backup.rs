//! `stanchion etcd backup`

use std::path::Path;

use anyhow::{Result, bail};
use stanchion_etcd::api::{Location, Schedule};
use stanchion_etcd::observe::{Connection, ProbedEndpoints, most_advanced, probe_endpoints};
use stanchion_etcd::snapshot::data_dir::DataDir;
use stanchion_etcd::snapshot::{self, Database, Pieces, Provenance, Store, V2_KEYS_ARE_LEFT_OUT, has_v2_keys};
use stanchion_etcd_client::AlarmKind;

use super::mebibytes;
use super::target::{ApiFlags, DirectFlags, REFUSED};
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
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    direct: DirectFlags,
}

pub async fn run(Arguments { name, destination, ignore_v2_keys, api, direct }: Arguments) -> Result<()> {
    let probed = match (name, &direct.data_dir) {
        (Some(name), _) => {
            let observation = api.cluster(&name).await?.observe().await?;
            ProbedEndpoints { connections: observation.connections, probes: observation.picture.probes }
        }
        (None, Some(_)) if !direct.endpoints.is_empty() => bail!("give either --endpoints or --data-dir"),
        (None, Some(path)) => {
            let data = DataDir::find(path)?;
            let revision = Database::open(&data.database())?.revision()?;
            let lacks_v2_keys = !ignore_v2_keys && data.has_v2_keys()?;
            let provenance = Provenance { revision, lacks_v2_keys, ..Provenance::default() };
            return save(data.snapshot()?, &destination, &provenance, &path.display().to_string()).await;
        }
        (None, None) if direct.endpoints.is_empty() => {
            bail!("give the cluster and where to save it: stanchion etcd backup NAME FILE")
        }
        (None, None) => probe_endpoints(&direct.endpoints, &direct.credentials()?).await?,
    };
    probed.ensure_one_cluster()?;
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
    save(snapshot::from_member(client).await?, &destination, &provenance, name).await
}

async fn save(pieces: impl Pieces + Send, destination: &str, provenance: &Provenance, source: &str) -> Result<()> {
    // A scheduled job must not replace a good backup with one of a cluster that has since been created again, empty.
    let ensure_not_ahead = |present: Option<i64>| match present.filter(|&present| present > provenance.revision) {
        Some(present) => bail!(
            "{destination} holds revision {present}, and {source} only {}: choose another name, or delete it",
            provenance.revision
        ),
        None => Ok(()),
    };
    let bytes = if destination.contains("://") {
        let location: Location = destination.parse()?;
        let store = Store::open(&location, None).await?;
        // A role that may not list the bucket gets an error for an object that is not there.
        ensure_not_ahead(store.provenance(&location).await.ok().flatten().map(|present| present.revision))?;
        store.upload(pieces, &location, provenance, Schedule::DEFAULT_TIMEOUT).await?
    } else if Path::new(destination).exists() && !Path::new(destination).is_file() {
        bail!("{destination} is not a file: name one to create");
    } else {
        ensure_not_ahead(Database::open(destination.as_ref()).and_then(|present| present.revision()).ok())?;
        snapshot::save(pieces, destination.as_ref()).await?
    };
    if provenance.lacks_v2_keys {
        bail!("{destination} has only the v3 keys: {V2_KEYS_ARE_LEFT_OUT}; move them to v3, or add --ignore-v2-keys");
    }
    let (revision, size) = (provenance.revision, mebibytes(bytes));
    terminal::result(format_args!("Saved revision {revision} of {source} to {destination} ({size}, verified)."));
    Ok(())
}
