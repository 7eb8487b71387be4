//! The three ways to an etcd: through the API server, at its endpoints, or in a data directory.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kube::Client;
use kube::api::{DynamicObject, ListParams};
use stanchion_control::write::{DEADLINE, RequestError, with_timeout};
use stanchion_etcd::api::{Defaults, Key, Kind, Spec};
use stanchion_etcd::observe::{
    Connection, DialMode, Observation, ObserveContext, ProbedEndpoints, members_in_quorum, observe, probe_endpoints,
};
use stanchion_etcd::picture::Probe;
use stanchion_etcd::tls::ClientCredentials;
use stanchion_etcd_client::{Login, Tls};

use crate::controller::KubeFlags;

pub const REFUSED: &str = "the members run, but refuse the certificate or the user: check the certificates, and give \
                           a root user in spec.authentication.secret, or with --endpoints as --user";

#[derive(clap::Args)]
pub struct ApiFlags {
    #[command(flatten)]
    kube: KubeFlags,
    /// Default: the context's
    #[arg(short, long)]
    pub namespace: Option<String>,
}

/// A cluster's object.
pub struct Found {
    pub client: Client,
    pub key: Key,
    pub object: DynamicObject,
}

/// Empty without the CRD. Few roles cover the oldest kind, so a refusal to list that counts as none.
pub async fn list(client: &Client, kind: Kind, namespace: Option<&str>) -> Result<Vec<DynamicObject>, RequestError> {
    match with_timeout(DEADLINE, kind.api(client, namespace).list(&ListParams::default())).await {
        Err(error) if error.code() == Some(404) || (error.code() == Some(403) && kind == Kind::Cluster) => {
            Ok(Vec::new())
        }
        listed => Ok(listed?.items),
    }
}

impl ApiFlags {
    pub async fn client_and_namespace(&self) -> Result<(Client, String)> {
        let client = self.kube.client().await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned();
        Ok((client, namespace))
    }

    /// Those of the namespace, or of all.
    pub async fn clusters(&self, everywhere: bool) -> Result<Vec<Found>> {
        let (client, namespace) = self.client_and_namespace().await?;
        let mut found = Vec::new();
        for kind in Kind::CLUSTERS {
            let objects = match list(&client, kind, Some(namespace.as_str()).filter(|_| !everywhere)).await {
                Ok(objects) => objects,
                Err(error) if error.code().is_some_and(|code| code < 500) => {
                    bail!("cannot list {kind} objects: {error}")
                }
                Err(error) => {
                    bail!("cannot list {kind} objects: {error}; without an API server, use --endpoints or --data-dir")
                }
            };
            found.extend(objects.into_iter().map(|object| Found {
                client: client.clone(),
                key: Key::of(kind, &object),
                object,
            }));
        }
        Ok(found)
    }

    pub async fn cluster(&self, name: &str) -> Result<Found> {
        let all = self.clusters(false).await?;
        let names: Vec<_> = all.iter().map(|found| found.key.name.clone()).collect();
        let others = if names.is_empty() {
            "choose another with -n".to_owned()
        } else {
            format!("it has: {}", names.join(", "))
        };
        all.into_iter()
            .find(|found| found.key.name == name)
            .with_context(|| format!("the namespace has no etcd cluster {name:?}; {others}"))
    }
}

impl Found {
    /// Without `backup` and `restore`.
    pub fn spec(&self) -> Result<Spec> {
        let mut data = self.object.data.clone();
        // They may rest on the operator's flags, and have no bearing on how to reach the members.
        if let Some(spec) = data.get_mut("spec").and_then(|spec| spec.as_object_mut()) {
            spec.retain(|field, _| !["backup", "restore"].contains(&field.to_lowercase().as_str()));
        }
        Spec::read(&self.key, &data, &Defaults::default()).with_context(|| self.key.to_string())
    }

    /// Only members of this very cluster count as answering.
    pub async fn observe(&self) -> Result<Observation> {
        let spec = self.spec()?;
        let mut observation =
            observe(&self.client, DialMode::PortForward, &self.key, &self.object, spec, ObserveContext::default())
                .await?;
        let id = observation.picture.record.cluster_id;
        for probe in observation.picture.probes.values_mut() {
            if let Some(other) =
                probe.as_ref().ok().map(Probe::cluster_id).filter(|other| id.is_some_and(|id| id != *other))
            {
                *probe = Err(stanchion_etcd::Error::new(format_args!("it belongs to cluster {other}")));
            }
        }
        Ok(observation)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Without an API server")]
pub struct DirectFlags {
    /// Members' client URLs, separated by commas
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    pub endpoints: Vec<String>,
    /// The authority of the members' certificates
    #[arg(long, value_name = "FILE", requires_all = ["cert", "key"])]
    cacert: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "cacert")]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cacert")]
    key: Option<PathBuf>,
    /// The name to expect in the members' certificates, if not the endpoint's host
    #[arg(long, value_name = "NAME", requires = "cacert")]
    server_name: Option<String>,
    /// A user of etcd's authentication, for --endpoints. A cluster that is named has it in spec.authentication
    #[arg(long, value_name = "NAME[:PASSWORD]", env = "ETCDCTL_USER", hide_env_values = true)]
    user: Option<String>,
    /// Its password. Other users of this machine can read a flag, so prefer the variable
    #[arg(long, env = "ETCDCTL_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// A member's data directory on this machine
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl DirectFlags {
    pub fn is_given(&self) -> bool {
        !self.endpoints.is_empty() || self.data_dir.is_some()
    }

    pub fn credentials(&self) -> Result<ClientCredentials> {
        let login = match (self.user.as_deref().filter(|user| !user.is_empty()), &self.password) {
            (None, _) => None,
            (Some(user), Some(password)) => Some(Login::new(user, password)),
            (Some(both), None) => {
                let (user, password) = both.split_once(':').context("--user needs a password: set ETCDCTL_PASSWORD")?;
                Some(Login::new(user, password))
            }
        };
        Ok(ClientCredentials { tls: self.tls()?, login })
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let (Some(ca), Some(certificate), Some(key)) = (&self.cacert, &self.cert, &self.key) else { return Ok(None) };
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Some(Tls {
            ca: read(ca)?,
            certificate: read(certificate)?,
            key: read(key)?,
            server_name: self.server_name.clone(),
        }))
    }
}

/// A running cluster, by its name or else by its endpoints.
pub struct Target<'a> {
    pub name: Option<&'a str>,
    pub api: &'a ApiFlags,
    pub direct: &'a DirectFlags,
}

impl Target<'_> {
    pub async fn probe(&self) -> Result<ProbedEndpoints> {
        let probed = match self.name {
            Some(name) => {
                let observation = self.api.cluster(name).await?.observe().await?;
                ProbedEndpoints { connections: observation.connections, probes: observation.picture.probes }
            }
            None => probe_endpoints(&self.direct.endpoints, &self.direct.credentials()?).await?,
        };
        probed.ensure_one_cluster()?;
        Ok(probed)
    }

    /// The most advanced comes first.
    pub async fn members_in_quorum(&self) -> Result<Vec<Connection>> {
        let probed = self.probe().await?;
        let denial =
            probed.probes.iter().find_map(|(name, probe)| Some((name, probe.as_ref().ok()?.access_denied.as_ref()?)));
        if let Some((name, denial)) = denial {
            bail!("{REFUSED}\n  {name}: {denial}");
        } else if probed.refusals() > 0 && probed.probes.values().all(Result::is_err) {
            bail!("{REFUSED}{}", probed.failures());
        }
        Ok(members_in_quorum(probed)?)
    }
}

impl std::fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name.unwrap_or("etcd"))
    }
}
