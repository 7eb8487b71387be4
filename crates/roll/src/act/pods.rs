//! The writes to Pods. Each carries the pod's UID, so that none can reach a successor of the same name.

use http::Method;
use serde_json::{Value, json};

use super::kubernetes::{patch_current, unless_gone};
use crate::api::keys::{POD_TEMPLATE_HASH, SURGED};
use crate::observe::{ApiError, Connection, api_version};
use crate::picture::{Eviction, Minor, Uid};

/// A refusal, by a budget or a namespace that is being deleted, is retried by the next plan while the pod is there.
pub async fn evict(
    connection: &Connection,
    version: Option<Minor>,
    namespace: &str,
    pod: &str,
    uid: &Uid,
    Eviction { grace_period, ignores_budgets }: Eviction,
) -> Result<(), ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}");
    let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_period.map(|it| it.as_secs())});
    if ignores_budgets {
        return unless_gone(connection.request(Method::DELETE, &path, Some(&options)).await, &[404, 409]);
    }
    let eviction = json!({
        "apiVersion": format!("policy/{}", api_version(version, Minor(1, 22))),
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": pod},
        "deleteOptions": options,
    });
    unless_gone(connection.request(Method::POST, &format!("{path}/eviction"), Some(&eviction)).await, &[404, 409])
}

/// Takes the pod out of its ReplicaSet, or puts it back.
pub async fn set_surged(
    connection: &Connection,
    namespace: &str,
    pod: &str,
    uid: &Uid,
    surged: bool,
) -> Result<(), ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}");
    patch_current(connection, &path, uid, |pod| surge_patch(pod, surged)).await
}

/// One write moves the ReplicaSet's label into our annotation and gives up its control, or does the reverse. The
/// ReplicaSet stays an owner, so that the pod is deleted with its Deployment even if no roll ever comes back for it.
fn surge_patch(pod: &Value, surged: bool) -> Option<Value> {
    let metadata = pod.get("metadata")?;
    let (label, annotation) = if surged {
        (None, Some(metadata.get("labels")?.get(POD_TEMPLATE_HASH)?))
    } else {
        (Some(metadata.get("annotations")?.get(SURGED)?), None)
    };
    let mut owners = metadata.get("ownerReferences")?.as_array()?.clone();
    let replica_set = owners.iter_mut().find(|owner| owner.get("kind") == Some(&json!("ReplicaSet")))?;
    replica_set.as_object_mut()?.insert("controller".to_owned(), json!(!surged));
    Some(json!({"metadata": {
        "resourceVersion": metadata.get("resourceVersion"),
        "labels": {POD_TEMPLATE_HASH: label},
        "annotations": {SURGED: annotation},
        "ownerReferences": owners,
    }}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::Decode;
    use crate::picture::Pod;

    #[test]
    fn a_surged_pod_keeps_its_replica_set_as_an_owner_and_can_be_returned() {
        let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "controller": true}]);
        let pod = json!({"metadata": {"labels": {POD_TEMPLATE_HASH: "5d"}, "ownerReferences": owners}});
        assert_eq!(surge_patch(&pod, false), None);

        let surged = surge_patch(&pod, true).unwrap();
        assert_eq!(surged["metadata"]["labels"], json!({POD_TEMPLATE_HASH: null}));
        let decoded = Pod::decode(&surged);
        assert!(decoded.surged && decoded.controller == Pod::decode(&pod).controller);

        let returned = surge_patch(&surged, false).unwrap();
        assert_eq!(returned["metadata"]["labels"], pod["metadata"]["labels"]);
        assert_eq!(returned["metadata"]["ownerReferences"], owners);
        assert_eq!(returned["metadata"]["annotations"], json!({SURGED: null}));
    }
}
