//! Makes a new cluster of one on this node, from the best data that can be found.

use std::fmt;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use stanchion_etcd_client::Tls;

use super::config::NewMember;
use super::{POLL, StaticPodConfig, set_aside};
use crate::api::names;
use crate::api::names::HOST_FOLDER;
use crate::error::fail;
use crate::observe::{ProbedEndpoints, most_advanced, probe_endpoints};
use crate::picture::Report;
use crate::record::Restored;
use crate::snapshot::data_dir::{Contents, DataDir};
use crate::snapshot::{self, Database};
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
    /// By default, the site's client certificate.
    pub tls: Option<Tls>,
}

/// A recovery that has been found safe, and has changed nothing yet. It displays as what it would do.
pub struct Recovery<'a> {
    config: &'a StaticPodConfig,
    leads: DataSources<'a>,
    newcomer: NewMember,
    /// Where the newcomer will serve.
    url: String,
    asked: ProbedEndpoints,
    origin: Origin<'a>,
}

impl<'a> Recovery<'a> {
    pub async fn plan(config: &'a StaticPodConfig, mut leads: DataSources<'a>) -> Result<Self> {
        let own_address =
            || leads.contents?.own_member()?.peer_urls.iter().find_map(|url| names::host_of(url)?.parse().ok());
        let address = leads.address.or_else(own_address);
        let address = address.context("give --address: this node's address, as the API server dials it")?.to_string();
        let newcomer = config.newcomer(&address, HOST_FOLDER.as_ref());
        let by_name =
            || Some(Tls { server_name: Some(newcomer.dns_name.clone()), ..config.credentials().operator?.tls });
        leads.tls = leads.tls.or_else(by_name);
        let url = names::url(newcomer.serves_tls(), &address, names::CLIENT_PORT);
        let asked = ask_around(&leads, &url).await?;
        let origin = Origin::choose(&leads, &asked).await?;
        if leads.data.is_none() && asked.probes.get(&url).is_some_and(Result::is_ok) {
            fail!("a member runs on this node: give its --data-dir, so that it can be stopped");
        }
        Ok(Self { config, leads, newcomer, url, asked, origin })
    }

    /// The old member is stopped only once the new one's data is ready.
    pub async fn carry_out(self, patience: Duration, say: impl Fn(String)) -> Result<Restored> {
        let Self { config, leads, newcomer, asked, .. } = &self;
        let revisions = asked.probes.values().flatten().map(|probe| probe.status.revision);
        let seen = revisions.chain(leads.contents.map(|contents| contents.revision)).max().unwrap_or(0);
        let prepared = async {
            let report = self.origin.fetch(asked, &newcomer.snapshot(), seen).await?;
            config.restore(newcomer, patience.min(RESTORE_TIMEOUT)).await.map(|()| report)
        };
        fs::create_dir_all(&newcomer.folder).context(format_args!("cannot create {}", newcomer.folder.display()))?;
        let Report { revision, bumped_to, origin } =
            prepared.await.inspect_err(|_| drop(fs::remove_dir_all(&newcomer.folder)))?;
        if let Some(data) = leads.data {
            say(format!("Stopped the old member. Its data is in {}.", set_aside(data).await?.display()));
        }
        config.start(newcomer)?;
        say(format!("Wrote {}.", config.manifest().display()));
        self.wait_until_serving(patience).await?;
        Ok(Restored { request: String::new(), origin, revision, seen, bumped_to, is_complete: true })
    }

    async fn wait_until_serving(&self, patience: Duration) -> Result<()> {
        let NewMember { name, dns_name, .. } = &self.newcomer;
        let tls = self.leads.tls.clone().map(|tls| Tls { server_name: Some(dns_name.clone()), ..tls });
        let started = Instant::now();
        loop {
            let asked = probe_endpoints(std::slice::from_ref(&self.url), tls.as_ref()).await?;
            if asked.probes.values().flatten().any(|probe| probe.is_healthy && probe.is_named(name)) {
                return Ok(());
            }
            if started.elapsed() >= patience {
                fail!("{name} does not serve yet: see `crictl logs`{}", asked.failures());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl fmt::Display for Recovery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, Origin { words, revision, .. }) = (&self.config.cluster.name, &self.origin);
        write!(f, "Recover {name} on this node from {words}, at revision {revision}.{}", self.asked.failures())
    }
}

/// Asks the given endpoints, this node, and every member that the data directory knows. Fails if they have a quorum.
async fn ask_around(leads: &DataSources<'_>, here: &str) -> Result<ProbedEndpoints> {
    let known = leads.contents.iter().flat_map(|contents| &contents.members).flat_map(|member| &member.client_urls);
    let endpoints: Vec<String> = known.chain(leads.endpoints).cloned().chain([here.to_owned()]).collect();
    if leads.tls.is_none() && endpoints.iter().any(|url| url.starts_with("https:")) {
        fail!(
            "the members must be asked whether they have a quorum: put etcd-client.crt, etcd-client.key and \
             etcd-client-ca.crt into --tls-dir, or give --cacert, --cert and --key"
        );
    }
    let asked = probe_endpoints(&endpoints, leads.tls.as_ref()).await?;
    let failures = asked.failures();
    if failures.to_lowercase().contains("certificate") {
        fail!("a member runs, and may have a quorum, but the certificates do not fit:{failures}");
    }
    if let Some((url, _)) = most_advanced(&asked.probes).filter(|(_, probe)| probe.is_healthy) {
        let remedy = "to go back to a backup, first use --stop on every node";
        fail!("{url} is in a quorum, so there is nothing to recover; {remedy}");
    }
    asked.ensure_one_cluster()?;
    Ok(asked)
}

struct Origin<'a> {
    source: Source<'a>,
    words: String,
    revision: i64,
}

enum Source<'a> {
    File(&'a Path),
    Endpoint(String),
    Directory(&'a DataDir),
}

impl<'a> Origin<'a> {
    async fn choose(leads: &DataSources<'a>, asked: &ProbedEndpoints) -> Result<Self> {
        if let Some(path) = leads.snapshot {
            let words = path.display().to_string();
            snapshot::Verified::new(open(path)?).read_to_end().await.context(&words)?;
            return Ok(Self { source: Source::File(path), words, revision: Database::open(path)?.revision()? });
        }
        let is_same = |id| leads.contents.is_none_or(|contents| contents.cluster_id == id);
        let live = most_advanced(&asked.probes).filter(|(_, probe)| is_same(probe.cluster_id()));
        let live = live.map(|(url, probe)| Self {
            source: Source::Endpoint(url.clone()),
            words: url.clone(),
            revision: probe.status.revision,
        });
        let stored = leads.data.zip(leads.contents).map(|(data, contents)| Self {
            source: Source::Directory(data),
            words: data.member.display().to_string(),
            revision: contents.revision,
        });
        let best = stored.into_iter().chain(live).max_by_key(|origin| origin.revision);
        best.context(format_args!("no member answers: give --data-dir or --snapshot{}", asked.failures()))
    }

    async fn fetch(&self, asked: &ProbedEndpoints, to: &Path, seen: i64) -> Result<Report> {
        match &self.source {
            Source::File(path) => snapshot::save(open(path)?, to).await?,
            Source::Directory(data) => snapshot::save(data.snapshot()?, to).await?,
            Source::Endpoint(url) => {
                let connection = asked.connections.get(url).context("no connection")?;
                snapshot::save(snapshot::from_member(&connection.client).await?, to).await?
            }
        };
        snapshot::bump(to, seen, self.words.clone())
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).context(format_args!("cannot open {}", path.display()))
}
