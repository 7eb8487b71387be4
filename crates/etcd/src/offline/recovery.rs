//! Makes a new cluster of one on this node, from the best data that can be found.

use std::fmt;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use stanchion_etcd_client::{Alarm, AlarmKind, Client, Tls};

use super::config::NewMember;
use super::{POLL, StaticPodConfig, set_aside};
use crate::api::names::{self, HOST_FOLDER};
use crate::error::fail;
use crate::ids::RequestId;
use crate::observe::{ProbedEndpoints, most_advanced, probe_endpoints};
use crate::picture::Report;
use crate::record::Restored;
use crate::snapshot::data_dir::{Contents, DataDir};
use crate::snapshot::{self, Database, V2_KEYS_ARE_LEFT_OUT, has_v2_keys};
use crate::tls::ClientCredentials;
use crate::{Context, Result};

const RESTORE_TIMEOUT: Duration = Duration::from_mins(10);

/// Where to look for data, and for members that still run.
pub struct DataSources<'a> {
    /// Of the member on this node.
    pub data: Option<&'a DataDir>,
    /// What that says of itself, if it can be read.
    pub contents: Option<&'a Contents>,
    /// Wins over any survivor.
    pub snapshot: Option<&'a Path>,
    /// This node's. By default, the member's own.
    pub address: Option<IpAddr>,
    pub endpoints: &'a [String],
    /// The certificate is by default the one in the TLS folder.
    pub credentials: ClientCredentials,
    /// Go on although keys of etcd's v2 store would be lost.
    pub ignores_v2_keys: bool,
}

/// A recovery that has been found safe, and has changed nothing yet. It displays as what it would do.
pub struct Recovery<'a> {
    config: &'a StaticPodConfig,
    sources: DataSources<'a>,
    new_member: NewMember,
    /// Where the new member will serve.
    url: String,
    probed: ProbedEndpoints,
    origin: Origin<'a>,
}

impl<'a> Recovery<'a> {
    pub async fn plan(config: &'a StaticPodConfig, mut sources: DataSources<'a>) -> Result<Self> {
        let own_address =
            || sources.contents?.own_member()?.peer_urls.iter().find_map(|url| names::host_of(url)?.parse().ok());
        let address = sources.address.or_else(own_address);
        let address = address.context("give --address: this node's address, as the API server dials it")?.to_string();
        let new_member = config.new_member(&address, HOST_FOLDER.as_ref());
        let by_name =
            || Some(Tls { server_name: Some(new_member.dns_name.clone()), ..config.credentials().operator?.tls });
        sources.credentials.tls = sources.credentials.tls.or_else(by_name);
        let url = names::url(new_member.serves_tls(), &address, names::CLIENT_PORT);
        let probed = probe_all_members(&sources, &url).await?;
        let origin = Origin::choose(&sources, &probed).await?;
        if sources.data.is_none() && probed.probes.get(&url).is_some_and(Result::is_ok) {
            fail!("a member runs on this node: give its --data-dir, so that it can be stopped");
        }
        if !sources.ignores_v2_keys && leaves_v2_keys(&sources, &probed).await? {
            fail!("{V2_KEYS_ARE_LEFT_OUT}: to go on without them, add --ignore-v2-keys");
        }
        let quota = config.quota_bytes();
        if !snapshot::fits_quota(origin.bytes, quota) {
            fail!(
                "the {} bytes of {} leave no room for writes under the quota of {quota}: raise it with --env \
                 ETCD_QUOTA_BACKEND_BYTES=BYTES",
                origin.bytes,
                origin.description
            );
        }
        Ok(Self { config, sources, new_member, url, probed, origin })
    }

    /// The old member is stopped only once the new one's data is ready.
    pub async fn run(self, timeout: Duration, report: impl Fn(String)) -> Result<Restored> {
        let Self { config, sources, new_member, probed, .. } = &self;
        let revisions = probed.probes.values().flatten().map(|probe| probe.status.revision);
        let seen = revisions.chain(sources.contents.map(|contents| contents.revision)).max().unwrap_or(0);
        let prepared = async {
            let report = self.origin.fetch(probed, &new_member.snapshot(), seen).await?;
            config.restore(new_member, timeout.min(RESTORE_TIMEOUT)).await.map(|()| report)
        };
        fs::create_dir_all(&new_member.folder)
            .context(format_args!("cannot create {}", new_member.folder.display()))?;
        let Report { revision, bumped_to, origin, .. } =
            prepared.await.inspect_err(|_| drop(fs::remove_dir_all(&new_member.folder)))?;
        if let Some(data) = sources.data {
            report(format!("Stopped the old member. Its data is in {}.", set_aside(data).await?.display()));
        }
        config.start(new_member)?;
        report(format!("Wrote {}.", config.manifest().display()));
        self.wait_until_serving(timeout).await?;
        Ok(Restored { request: RequestId::Offline, origin, revision, seen, bumped_to, is_complete: true })
    }

    async fn wait_until_serving(&self, timeout: Duration) -> Result<()> {
        let NewMember { name, dns_name, .. } = &self.new_member;
        let credentials = self.sources.credentials.expecting(dns_name);
        let started = Instant::now();
        loop {
            let probed = probe_endpoints(std::slice::from_ref(&self.url), &credentials).await?;
            let serving = probed.probes.values().flatten().find(|probe| probe.is_healthy && probe.is_named(name));
            if let Some((probe, member)) = serving.zip(probed.connections.values().next())
                && probe.status.is_leader()
                && !probe.has_unread_alarms
            {
                return clear_alarms(name, &member.client, &probe.alarms).await;
            }
            if probed.refusals() > 0 {
                fail!(
                    "{name} runs on the recovered data, but refuses these credentials, so it is unchecked{}",
                    probed.failures()
                );
            }
            if started.elapsed() >= timeout {
                fail!("{name} does not serve yet: see `crictl logs`{}", probed.failures());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl fmt::Display for Recovery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, Origin { description, revision, .. }) = (&self.config.cluster.name, &self.origin);
        write!(f, "Recover {name} on this node from {description}, at revision {revision}.{}", self.probed.failures())
    }
}

/// Asks the given endpoints, this node, and every member that the data directory knows. Fails if they have a quorum.
async fn probe_all_members(sources: &DataSources<'_>, here: &str) -> Result<ProbedEndpoints> {
    let known = sources.contents.iter().flat_map(|contents| &contents.members).flat_map(|member| &member.client_urls);
    let endpoints: Vec<String> = known.chain(sources.endpoints).cloned().chain([here.to_owned()]).collect();
    if sources.credentials.tls.is_none() && endpoints.iter().any(|url| url.starts_with("https:")) {
        fail!(
            "the members must be asked whether they have a quorum: put etcd-client.crt, etcd-client.key and \
             etcd-client-ca.crt into --tls-dir, or give --cacert, --cert and --key"
        );
    }
    let probed = probe_endpoints(&endpoints, &sources.credentials).await?;
    // A refusal names no member, so it cannot be told whether those that refuse are a quorum.
    if probed.refusals() > 0 {
        fail!(
            "a member runs, and may have a quorum, but the certificates or the user do not fit: give others, or first \
             use --stop on every node{}",
            probed.failures()
        );
    }
    if let Some((url, _)) = most_advanced(&probed.probes).filter(|(_, probe)| probe.is_healthy) {
        let remedy = "to go back to a backup, first use --stop on every node";
        fail!("{url} is in a quorum, so there is nothing to recover; {remedy}");
    }
    probed.ensure_one_cluster()?;
    Ok(probed)
}

async fn leaves_v2_keys(sources: &DataSources<'_>, probed: &ProbedEndpoints) -> Result<bool> {
    match most_advanced(&probed.probes).and_then(|(url, probe)| Some((probed.connections.get(url)?, probe))) {
        Some((member, probe)) => has_v2_keys(&member.client, &probe.status).await,
        None => sources.data.filter(|_| sources.contents.is_some()).map_or(Ok(false), DataDir::has_v2_keys),
    }
}

/// A snapshot carries the alarms of its cluster. NOSPACE no longer holds, since the data was found to fit.
async fn clear_alarms(name: &str, member: &Client, alarms: &[Alarm]) -> Result<()> {
    for &alarm in alarms {
        if alarm.kind != AlarmKind::NoSpace {
            fail!(
                "{name} runs, but takes no writes under the alarm {}: run `etcdctl alarm disarm` if you trust its data, \
                 or recover again with --snapshot",
                alarm.kind
            );
        }
        member.disarm(alarm).await.context("cannot disarm NOSPACE")?;
    }
    Ok(())
}

/// The data to recover from.
struct Origin<'a> {
    source: Source<'a>,
    description: String,
    revision: i64,
    bytes: i64,
}

enum Source<'a> {
    File(&'a Path),
    Endpoint(String),
    Directory(&'a DataDir),
}

impl<'a> Origin<'a> {
    async fn choose(sources: &DataSources<'a>, probed: &ProbedEndpoints) -> Result<Self> {
        if let Some(path) = sources.snapshot {
            let description = path.display().to_string();
            snapshot::Verified::new(open(path)?).read_to_end().await.context(&description)?;
            let database = Database::open(path)?;
            if database.has_corrupt_alarm() {
                fail!("{description} was taken under a CORRUPT alarm: choose an earlier backup");
            }
            let bytes = database.bytes().try_into().unwrap_or(i64::MAX);
            return Ok(Self { source: Source::File(path), description, revision: database.revision()?, bytes });
        }
        let is_same = |id| sources.contents.is_none_or(|contents| contents.cluster_id == id);
        let live =
            most_advanced(&probed.probes).filter(|(_, probe)| is_same(probe.cluster_id()) && !probe.withholds_snapshot);
        let live = live.map(|(url, probe)| Self {
            source: Source::Endpoint(url.clone()),
            description: url.clone(),
            revision: probe.status.revision,
            bytes: probe.status.database_bytes,
        });
        let stored = sources.data.zip(sources.contents).map(|(data, contents)| Self {
            source: Source::Directory(data),
            description: data.member.display().to_string(),
            revision: contents.revision,
            bytes: contents.bytes.try_into().unwrap_or(i64::MAX),
        });
        let best = stored.into_iter().chain(live).max_by_key(|origin| origin.revision);
        best.context(format_args!("no member answers: give --data-dir or --snapshot{}", probed.failures()))
    }

    async fn fetch(&self, probed: &ProbedEndpoints, to: &Path, seen: i64) -> Result<Report> {
        match &self.source {
            Source::File(path) => snapshot::save(open(path)?, to).await?,
            Source::Directory(data) => snapshot::save(data.snapshot()?, to).await?,
            Source::Endpoint(url) => {
                let connection = probed.connections.get(url).context("no connection")?;
                snapshot::save(snapshot::from_member(&connection.client).await?, to).await?
            }
        };
        snapshot::bump(to, seen, self.description.clone())
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).context(format_args!("cannot open {}", path.display()))
}
