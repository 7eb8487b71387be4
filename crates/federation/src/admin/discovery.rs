//! Finds a kind by any of the names that kubectl accepts.

use super::{Error, Result};
use crate::api::Kind;
use crate::client::ApiClient;
use crate::observe::discovery::{Discovery, Resource, discover};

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
