//! `stanchion etcd backup`

use std::path::Path;

use anyhow::{Context, Result, bail};
use stanchion_etcd::api::{Location, Schedule};
use stanchion_etcd::observe::{ProbedEndpoints, most_advanced, probe_endpoints};
use stanchion_etcd::snapshot::data_dir::DataDir;
use stanchion_etcd::snapshot::{self, Pieces, Store};

use super::mebibytes;
use super::target::{ApiFlags, DirectFlags};
use crate::terminal;

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Arguments {
    /// The cluster, unless --endpoints or --data-dir is given
    #[arg(conflicts_with_all = ["endpoints", "data_dir"])]
    name: Option<String>,
    /// A file, or s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY
    destination: String,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    direct: DirectFlags,
}

pub async fn run(Arguments { name, destination, api, direct }: Arguments) -> Result<()> {
    let asked = match (name, &direct.data_dir) {
        (Some(name), _) => {
            let seen = api.cluster(&name).await?.observe().await?;
            ProbedEndpoints { connections: seen.connections, probes: seen.picture.probes }
        }
        (None, Some(_)) if !direct.endpoints.is_empty() => bail!("give either --endpoints or --data-dir"),
        (None, Some(path)) => {
            let data = DataDir::find(path)?;
            let revision = snapshot::Database::open(&data.database())?.revision()?;
            return save(data.snapshot()?, &destination, revision, &path.display().to_string()).await;
        }
        (None, None) if direct.endpoints.is_empty() => {
            bail!("give the cluster and where to save it: stanchion etcd backup NAME FILE")
        }
        (None, None) => probe_endpoints(&direct.endpoints, direct.tls()?.as_ref()).await?,
    };
    asked.ensure_one_cluster()?;
    let best = most_advanced(&asked.probes).and_then(|(name, probe)| Some((name, probe, asked.connections.get(name)?)));
    let (name, probe, connection) = best.with_context(|| format!("no member answers{}", asked.failures()))?;
    if !probe.is_healthy {
        terminal::note(format_args!("Warning: {name} is in no quorum, so others may have later revisions."));
    }
    save(snapshot::from_member(&connection.client).await?, &destination, probe.status.revision, name).await
}

async fn save(pieces: impl Pieces + Send, destination: &str, revision: i64, source: &str) -> Result<()> {
    let bytes = if destination.contains("://") {
        let location: Location = destination.parse()?;
        Store::open(&location, None).await?.upload(pieces, &location, Schedule::DEFAULT_TIMEOUT).await?
    } else if Path::new(destination).exists() && !Path::new(destination).is_file() {
        bail!("{destination} is not a file: name one to create");
    } else {
        snapshot::save(pieces, destination.as_ref()).await?
    };
    terminal::result(format_args!(
        "Saved revision {revision} of {source} to {destination} ({}, verified).",
        mebibytes(bytes)
    ));
    Ok(())
}
