//! The kinds that a server serves.

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use stanchion_control::write::RequestError;

use crate::api::{Kind, Scope};
use crate::client::{ApiClient, parse};

pub struct Resource {
    pub kind: Kind,
    /// Those that kubectl accepts, in lower case.
    names: Vec<String>,
    verbs: Vec<String>,
}

impl Resource {
    pub fn has_name(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let (name, group) = name.split_once('.').map_or((name.as_str(), None), |(name, group)| (name, Some(group)));
        self.names.iter().any(|own| own == name) && group.is_none_or(|group| group == self.kind.group)
    }

    pub fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().any(|own| own == verb)
    }
}

#[derive(Default)]
pub struct Discovery {
    /// Each at its most preferred version.
    pub resources: Vec<Resource>,
    /// Group versions whose server did not answer.
    pub unanswered: Vec<(String, RequestError)>,
}

/// Of all versions, or of those with that name.
pub async fn discover(client: &ApiClient, version: Option<&str>) -> Result<Discovery, RequestError> {
    let groups: APIGroupList = parse(&client.get_path("/apis").await?)?;
    let mut api_versions = vec!["v1".to_owned()];
    for group in groups.groups {
        let preferred = group.preferred_version.map(|preferred| preferred.group_version);
        let mut versions: Vec<_> = group.versions.into_iter().map(|version| version.group_version).collect();
        versions.sort_by_key(|version| Some(version) != preferred.as_ref());
        api_versions.extend(versions);
    }
    api_versions.retain(|api_version| version.is_none_or(|version| api_version.rsplit('/').next() == Some(version)));
    let reads: Vec<_> = api_versions.iter().map(|api_version| resources_of(client, api_version)).collect();
    let lists = join_all(reads).await;

    let mut discovery = Discovery::default();
    for (api_version, list) in api_versions.into_iter().zip(lists) {
        match list {
            Ok(mut resources) => {
                resources.retain(|new| !discovery.resources.iter().any(|known| known.kind.is(&new.kind)));
                discovery.resources.extend(resources);
            }
            Err(error) => discovery.unanswered.push((api_version, error)),
        }
    }
    Ok(discovery)
}

/// Without subresources.
pub async fn resources_of(client: &ApiClient, api_version: &str) -> Result<Vec<Resource>, RequestError> {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let list: APIResourceList = parse(&client.get_path(&format!("/{root}/{api_version}")).await?)?;
    let resources = list.resources.into_iter().filter(|resource| !resource.name.contains('/')).map(|resource| {
        let mut names = vec![resource.name.clone(), resource.singular_name, resource.kind.to_lowercase()];
        names.extend(resource.short_names.unwrap_or_default());
        let scope = if resource.namespaced { Scope::Namespaced } else { Scope::Cluster };
        let kind =
            Kind { name: resource.kind.into(), plural: resource.name.into(), scope, ..Kind::new("", "", "", "") };
        Resource { kind: kind.at(api_version), names, verbs: resource.verbs }
    });
    Ok(resources.collect())
}
