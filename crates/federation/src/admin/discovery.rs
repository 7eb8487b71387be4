//! Finds a kind by any of the names that kubectl accepts.

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};

use super::{Error, Result};
use crate::api::{Kind, Scope};
use crate::server::{Server, parse};

pub struct Resource {
    pub kind: Kind,
    /// In lower case.
    names: Vec<String>,
    /// Whether its objects can be listed and created.
    pub is_copyable: bool,
}

impl Resource {
    pub fn has_name(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let (name, group) = name.split_once('.').map_or((name.as_str(), None), |(name, group)| (name, Some(group)));
        self.names.iter().any(|own| own == name) && group.is_none_or(|group| group == self.kind.group)
    }
}

pub struct Catalog {
    /// Each at its most preferred version.
    pub resources: Vec<Resource>,
    /// Group versions whose server did not answer.
    pub unavailable: Vec<String>,
    version: Option<String>,
}

impl Catalog {
    pub async fn read(server: &Server, version: Option<&str>) -> Result<Self> {
        let groups: APIGroupList = parse(&server.get_path("/apis").await?)?;
        let mut api_versions = vec!["v1".to_owned()];
        for group in groups.groups {
            let preferred = group.preferred_version.map(|preferred| preferred.group_version);
            let mut versions: Vec<_> = group.versions.into_iter().map(|version| version.group_version).collect();
            versions.sort_by_key(|version| Some(version) != preferred.as_ref());
            api_versions.extend(versions);
        }
        api_versions
            .retain(|api_version| version.is_none_or(|version| api_version.rsplit('/').next() == Some(version)));
        let read = async |api_version: &String| {
            let root = if api_version.contains('/') { "apis" } else { "api" };
            parse::<APIResourceList>(&server.get_path(&format!("/{root}/{api_version}")).await?)
        };
        let lists = join_all(api_versions.iter().map(read)).await;

        let mut catalog = Self { resources: Vec::new(), unavailable: Vec::new(), version: version.map(str::to_owned) };
        for (api_version, list) in api_versions.into_iter().zip(lists) {
            match list {
                Ok(list) => catalog.add(&api_version, list),
                Err(_) => catalog.unavailable.push(api_version),
            }
        }
        Ok(catalog)
    }

    fn add(&mut self, api_version: &str, list: APIResourceList) {
        for resource in list.resources.into_iter().filter(|resource| !resource.name.contains('/')) {
            let mut names = vec![resource.name.clone(), resource.singular_name, resource.kind.to_lowercase()];
            names.extend(resource.short_names.unwrap_or_default());
            let scope = if resource.namespaced { Scope::Namespaced } else { Scope::Cluster };
            let kind =
                Kind { name: resource.kind.into(), plural: resource.name.into(), scope, ..Kind::new("", "", "", "") };
            let kind = kind.at(api_version);
            let is_copyable = ["list", "create"].iter().all(|verb| resource.verbs.iter().any(|own| own == verb));
            if !self.resources.iter().any(|known| known.kind.is(&kind)) {
                self.resources.push(Resource { kind, names, is_copyable });
            }
        }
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
