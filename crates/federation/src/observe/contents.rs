//! Lists what a Namespace or a CRD in a member holds. A list that fails is an error, and never an empty one.

use serde_json::Value;
use stanchion_control::write::RequestError;

use super::Query;
use super::discovery::discover;
use crate::api::{Key, Kind, Meta, Uid, kind};
use crate::client::ApiClient;
use crate::plan::contents::{Contents, Kinds, judge};

#[derive(Debug, thiserror::Error)]
#[error("it is not deleted until its contents are known: cannot list {what}")]
pub struct ContentsError {
    what: String,
    source: RequestError,
}

fn failed(what: impl ToString) -> impl FnOnce(RequestError) -> ContentsError {
    move |source| ContentsError { what: what.to_string(), source }
}

/// `propagated` are the kinds whose copies we remove from that member.
pub async fn of_namespace(
    (host, member): (&ApiClient, &ApiClient),
    (key, uid): (&Key, &Uid),
    propagated: Vec<Kind>,
) -> Result<Contents, ContentsError> {
    // Where the host is a member too, the FederatedNamespace would wait for itself.
    let on_host = host.get(&kind::NAMESPACE, key).await.map_err(failed("the host's namespace"))?;
    if on_host.is_some_and(|json| Meta::of(&json).uid == *uid) {
        return Ok(Contents::Foreign("the federated objects in it".into()));
    }
    let discovery = discover(member, None).await.map_err(failed("the API groups"))?;
    let resources = discovery.resources.into_iter();
    // The namespace controller deletes the same kinds. Others, such as PodMetrics, are not stored.
    let stored = resources.filter(|it| it.kind.is_namespaced() && it.allows("list") && it.allows("delete"));
    let kinds = Kinds { propagated, listed: stored.map(|resource| resource.kind).collect() };
    let mut contents = Contents::Empty;
    for kind in &kinds.listed {
        contents = contents.max(list(member, kind, key.name(), &kinds).await?);
        if matches!(contents, Contents::Foreign(_)) {
            return Ok(contents);
        }
    }
    discovery.unanswered.into_iter().next().map_or(Ok(contents), |(api_version, error)| Err(failed(api_version)(error)))
}

pub async fn of_crd(member: &ApiClient, key: &Key, propagated: Vec<Kind>) -> Result<Contents, ContentsError> {
    let Some(crd) = member.get_value(&kind::CRD, key).await.map_err(failed(key))? else { return Ok(Contents::Empty) };
    let Some(kind) = served_kind(&crd) else {
        return Ok(Contents::Foreign("any objects that it stores, which no served version lets us list".into()));
    };
    list(member, &kind, "", &Kinds { propagated, listed: Vec::new() }).await
}

fn served_kind(crd: &Value) -> Option<Kind> {
    let text = |pointer| Some(crd.pointer(pointer)?.as_str()?.to_owned().into());
    let version = crd.pointer("/spec/versions")?.as_array()?.iter().find(|version| version["served"] == true)?;
    Some(Kind {
        group: text("/spec/group")?,
        version: version.get("name")?.as_str()?.to_owned().into(),
        name: text("/spec/names/kind")?,
        plural: text("/spec/names/plural")?,
        scope: serde_json::from_value(crd.pointer("/spec/scope")?.clone()).ok()?,
    })
}

async fn list(member: &ApiClient, kind: &Kind, namespace: &str, kinds: &Kinds) -> Result<Contents, ContentsError> {
    let (query, mut contents) = (Query { metadata_only: true, ..Query::new(kind, namespace) }, Contents::Empty);
    let note = |json: &str| contents = judge(kind, json, kinds).max(contents.clone());
    member.visit(&query, note).await.map_err(failed(kind.qualified()))?;
    Ok(contents)
}
