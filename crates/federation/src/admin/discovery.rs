//! Finds a kind by any of the names that kubectl accepts.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::{Error, Federation, Result};
use crate::api::cluster::KubeFedCluster;
use crate::api::{Kind, kind};
use crate::client::ApiClient;
use crate::observe::discovery::{Discovery, Resource, discover};
use crate::observe::{Query, connect, member};

const MEMBER_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Catalog {
    /// Each at its most preferred version.
    pub resources: Vec<Resource>,
    /// Group versions whose server did not answer.
    pub unavailable: Vec<String>,
    version: Option<String>,
}

impl Catalog {
    pub async fn read(client: &ApiClient, version: Option<&str>) -> Result<Self> {
        let Discovery { resources, unanswered } = discover(client, version).await?;
        let unavailable = unanswered.into_iter().map(|(api_version, _)| api_version).collect();
        Ok(Self { resources, unavailable, version: version.map(str::to_owned) })
    }

    pub fn find(&self, name: &str) -> Result<&Kind> {
        let matches: Vec<_> = self.resources.iter().filter(|resource| resource.has_name(name)).collect();
        match matches.as_slice() {
            // A bare name means the core group, since that group has no name to add.
            [first, rest @ ..] if rest.is_empty() || first.kind.group.is_empty() => Ok(&first.kind),
            [] => Err(Error::UnknownType { name: name.to_owned(), version: self.version.clone() }),
            several => {
                let candidates = several.iter().map(|resource| resource.kind.qualified()).collect();
                Err(Error::AmbiguousType { name: name.to_owned(), candidates })
            }
        }
    }
}

impl Federation {
    /// The members are reached as the controller reaches them.
    pub(super) async fn find_in_members(&self, name: &str, version: Option<&str>) -> Result<Kind> {
        let clusters = self.list(&Query::new(&kind::CLUSTER, &self.namespace), KubeFedCluster::parse).await?;
        let read = async |cluster: &KubeFedCluster| {
            let spec = cluster.spec.as_ref().ok()?;
            let token = member::token(&self.host, &self.key(&spec.secret)).await.ok()?;
            let member = ApiClient::new(&cluster.meta.name, connect(spec, &token).ok()?, self.host.writer().clone());
            timeout(MEMBER_TIMEOUT, Catalog::read(&member, version)).await.ok()?.ok()
        };
        let mut silent = Vec::new();
        for (cluster, catalog) in clusters.iter().zip(join_all(clusters.iter().map(read)).await) {
            match catalog.as_ref().map(|catalog| catalog.find(name)) {
                None => silent.push(cluster.meta.name.clone()),
                Some(Err(Error::UnknownType { .. })) => {}
                Some(found) => return found.cloned(),
            }
        }
        let name = version.map_or_else(|| name.to_owned(), |version| format!("{name} at version {version}"));
        Err(Error::UnknownEverywhere { name, silent })
    }
}
