//! The Kubernetes objects that the operator makes, as JSON.

mod etcd;
mod helper;
mod network_policy;
mod pod;
mod tls_copy;
mod verification;
mod volumes;

use serde_json::{Value, json};
use stanchion_control::hold::DISPOSABLE;

pub use etcd::{DATA_VOLUME, Launch, Mount, PEER_TLS, POD_IP, SERVER_TLS};
pub use helper::Images;
pub use network_policy::{network_policy, network_policy_fingerprint};
pub use pod::{pod, pod_patch};
pub use verification::Verification;

use crate::api::names::{self, CLIENT_PORT, CLUSTER_LABEL, PEER_PORT, SERVING_LABEL, SPARE_LABEL, VERSION_ANNOTATION};
use crate::picture::{ClaimMetadata, Picture, Uid};
use crate::tls::Credentials;

/// What pods need that the planner does not.
pub struct PodContext<'a> {
    pub credentials: &'a Credentials,
    pub helper_image: &'a str,
}

/// Unlike `nodeName`, this leaves it to the scheduler to bind claims and to refuse a node that is full.
fn on_node(node: &str) -> Value {
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
}

pub fn labels(cluster: &str) -> Value {
    json!({"app": "etcd", CLUSTER_LABEL: cluster})
}

pub fn owner(key: &crate::api::Key, uid: &crate::ids::Uid) -> Value {
    let resource = key.kind.resource();
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": key.name, "uid": uid, "controller": true})
}

/// A self-hosted cluster's Services outlive its object, as its pods do.
fn object_metadata(picture: &Picture, name: &str, is_owned: bool) -> Value {
    let owners = is_owned.then(|| [owner(&picture.key, &picture.record.uid)]);
    json!({"name": name, "labels": labels(&picture.key.name), "ownerReferences": owners})
}

pub fn service(picture: &Picture, for_clients: bool) -> Value {
    let port = |name, port| json!({"name": name, "port": port, "targetPort": port});
    let (name, spec) = if for_clients {
        (names::client_service(&picture.key.name), json!({"ports": [port("client", CLIENT_PORT)]}))
    } else {
        let ports = [port("client", CLIENT_PORT), port("peer", PEER_PORT)];
        (picture.key.name.clone(), json!({"clusterIP": "None", "ports": ports}))
    };
    let object_metadata = object_metadata(picture, &name, picture.spec.self_hosted.is_none());
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": object_metadata, "spec": spec});
    merged(
        merged(service, json!({"spec": {"selector": labels(&picture.key.name)}})),
        service_patch(picture, for_clients),
    )
}

/// All that the old operator's Services lack. Members must find each other before they are Ready, and clients must not
/// find a learner.
pub fn service_patch(picture: &Picture, for_clients: bool) -> Value {
    let spec = if for_clients {
        json!({"selector": {SERVING_LABEL: "true"}})
    } else {
        json!({"publishNotReadyAddresses": true})
    };
    let disown = json!({"metadata": {"ownerReferences": null}});
    merged(json!({"spec": spec}), if picture.spec.self_hosted.is_some() { disown } else { json!({}) })
}

pub fn budget(picture: &Picture, min_available: usize) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": object_metadata(picture, &names::budget(&picture.key.name), true),
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": labels(&picture.key.name)}},
    })
}

pub fn claim(picture: &Picture, member: &str, metadata: &ClaimMetadata) -> Value {
    // A defragmentation needs room for a second database, and the log and snapshots need more.
    let size = format!("{}Gi", picture.spec.quota_bytes().unsigned_abs().div_ceil(1 << 28).max(8));
    let stated = picture.spec.pod.persistent_volume_claim_spec.as_ref();
    let spec = stated.map_or_else(|| json!({"resources": {"requests": {"storage": size}}}), |spec| json!(spec));
    without_nulls(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": merged(object_metadata(picture, member, metadata.owned), claim_metadata(metadata)),
        "spec": merged(json!({"accessModes": ["ReadWriteOnce"]}), spec),
    }))
}

/// A strategic merge patch.
pub fn claim_patch(picture: &Picture, uid: &Uid, metadata: &ClaimMetadata) -> Value {
    let was_owned = picture.claims.values().any(|claim| claim.uid == *uid && claim.metadata.owned);
    merged(
        json!({"metadata": merged(claim_metadata(metadata), json!({"uid": uid}))}),
        owner_patch(picture, was_owned, metadata.owned),
    )
}

pub fn claim_size_patch(picture: &Picture, uid: &Uid) -> Value {
    let resources = picture.spec.pod.persistent_volume_claim_spec.as_ref().and_then(|spec| spec.resources.as_ref());
    json!({"metadata": {"uid": uid}, "spec": {"resources": {"requests": resources.map(|it| &it.requests)}}})
}

fn claim_metadata(ClaimMetadata { spare, version, disposable, .. }: &ClaimMetadata) -> Value {
    let annotations = json!({VERSION_ANNOTATION: version, DISPOSABLE: disposable.then_some("true")});
    json!({"labels": {SPARE_LABEL: spare.then_some("true")}, "annotations": annotations})
}

/// Older API servers refuse to delete an owner that is not there.
fn owner_patch(picture: &Picture, was_owned: bool, is_owned: bool) -> Value {
    let uid = &picture.record.uid;
    let owner = if is_owned { owner(&picture.key, uid) } else { json!({"uid": uid, "$patch": "delete"}) };
    json!((was_owned != is_owned).then(|| json!({"metadata": {"ownerReferences": [owner]}})))
}

/// Mappings are merged, lists are appended, a null changes nothing, and anything else is replaced.
pub(crate) fn merged(base: Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(mut fields), Value::Object(more)) => {
            for (name, value) in more {
                let field = fields.entry(name).or_insert(Value::Null);
                *field = merged(field.take(), value);
            }
            Value::Object(fields)
        }
        (Value::Array(items), Value::Array(more)) => items.into_iter().chain(more).collect(),
        (base, Value::Null) => base,
        (_, more) => more,
    }
}

/// The API server would take a null in a map or list for an empty entry.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect(),
        other => other,
    }
}
