//! Asks members at their URLs, with no API server.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{Connection, probe_member};
use crate::error::fail;
use crate::picture::Probe;
use crate::tls::ClientCredentials;
use crate::{Error, Result};

/// By endpoint.
pub struct ProbedEndpoints {
    pub connections: BTreeMap<String, Connection>,
    pub probes: BTreeMap<String, Result<Probe>>,
}

pub async fn probe_endpoints(endpoints: &[String], credentials: &ClientCredentials) -> Result<ProbedEndpoints> {
    let scheme = if credentials.tls.is_some() { "https" } else { "http" };
    let mut connections = BTreeMap::new();
    for endpoint in endpoints.iter().map(|endpoint| endpoint.trim()).filter(|endpoint| !endpoint.is_empty()) {
        let url = if endpoint.contains("://") { endpoint.to_owned() } else { format!("{scheme}://{endpoint}") };
        connections.insert(url.clone(), Connection::to_url(&url, credentials)?);
    }
    Ok(ProbedEndpoints::probe(connections).await)
}

impl ProbedEndpoints {
    pub async fn probe(connections: BTreeMap<String, Connection>) -> Self {
        let probes = connections.keys().cloned().zip(join_all(connections.values().map(probe_member)).await).collect();
        Self { connections, probes }
    }

    /// The endpoints that answered only to refuse our credentials. Their members run.
    pub fn refusals(&self) -> usize {
        self.probes.values().filter(|probe| probe.as_ref().is_err_and(Error::is_access_denied)).count()
    }

    /// What went wrong at each endpoint, on a line of its own.
    pub fn failures(&self) -> String {
        self.probes.iter().filter_map(|(name, probe)| Some(format!("\n  {name}: {}", probe.as_ref().err()?))).collect()
    }

    /// A copy of "the most advanced" means nothing across clusters.
    pub fn ensure_one_cluster(&self) -> Result<()> {
        let mut ids = self.probes.values().flatten().map(Probe::cluster_id);
        match ids.next().and_then(|first| Some((first, ids.find(|id| *id != first)?))) {
            Some((one, other)) => {
                fail!("the endpoints belong to different clusters, {one} and {other}: name those of one")
            }
            None => Ok(()),
        }
    }
}
