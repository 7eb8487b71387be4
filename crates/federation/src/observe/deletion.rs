//! Asks the host what is being deleted together with a federated object.
//!
//! These are direct reads, since a watch could report the object's deletion before that of its CRD or namespace.
//! Neither can disappear while the object has our finalizer.

use stanchion_control::write::RequestError;

use super::discovery::resources_of;
use crate::api::{Key, Kind, Meta, kind};
use crate::client::{ApiClient, FORBIDDEN};
use crate::plan::placement::Deletion;

pub async fn check(host: &ApiClient, federated: &Kind, namespace: &str) -> Result<Deletion, RequestError> {
    if is_crd_deleting(host, federated).await? {
        return Ok(Deletion::WithCrd);
    }
    if namespace.is_empty() {
        return Ok(Deletion::Alone);
    }
    match is_deleting(host, &kind::NAMESPACE, namespace).await {
        Ok(true) => Ok(Deletion::WithNamespace),
        // An account that may not read the namespace runs inside it, and is deleted with it.
        Err(error) if error.code() != FORBIDDEN => Err(error),
        _ => Ok(Deletion::Alone),
    }
}

pub async fn is_crd_deleting(host: &ApiClient, federated: &Kind) -> Result<bool, RequestError> {
    match is_deleting(host, &kind::CRD, &federated.qualified()).await {
        // Every account may read discovery, where a CRD that is being deleted loses the verb `create`.
        Err(error) if error.code() == FORBIDDEN => {
            let resources = resources_of(host, &federated.api_version()).await?;
            Ok(!resources.iter().any(|resource| resource.kind.is(federated) && resource.allows("create")))
        }
        answer => answer,
    }
}

async fn is_deleting(host: &ApiClient, kind: &Kind, name: &str) -> Result<bool, RequestError> {
    Ok(host.get(kind, &Key::global(name)).await?.is_none_or(|json| Meta::of(&json).is_deleting()))
}
