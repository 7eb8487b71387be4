//! The NetworkPolicy that keeps other namespaces away from a cluster without TLS.

use serde_json::{Value, json};

use super::{merged, object_metadata, without_nulls};
use crate::api::names::{
    self, CLIENT_PORT, CLUSTER_LABEL, MEMBER_OF_LABEL, METRICS_PORT, PEER_PORT, TEMPLATE_ANNOTATION,
};
use crate::fingerprint;
use crate::picture::{OperatorPeer, Picture};

pub fn network_policy(picture: &Picture) -> Value {
    let metadata = object_metadata(picture, &names::network_policy(&picture.key.name), true);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": merged(metadata, json!({"annotations": {TEMPLATE_ANNOTATION: network_policy_fingerprint(picture)}})),
        "spec": spec(picture),
    })
}

pub fn network_policy_fingerprint(picture: &Picture) -> String {
    fingerprint(&spec(picture).to_string())
}

fn spec(picture: &Picture) -> Value {
    let cluster = &picture.key.name;
    let operator = picture.operator.as_ref().map(|operator| match operator {
        OperatorPeer::Pod { namespace, labels } => json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "podSelector": {"matchLabels": labels},
        }),
        OperatorPeer::Address(address) => {
            json!({"ipBlock": {"cidr": format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 })}})
        }
    });
    let clients = merged(json!([{"podSelector": {}}, operator]), json!(picture.spec.network_policy.clients));
    let port = |port| json!([{"protocol": "TCP", "port": port}]);
    without_nulls(json!({
        "podSelector": {"matchLabels": {MEMBER_OF_LABEL: cluster}},
        "policyTypes": ["Ingress"],
        "ingress": [
            {"ports": port(CLIENT_PORT), "from": clients},
            {"ports": port(PEER_PORT), "from": [{"podSelector": {"matchLabels": {CLUSTER_LABEL: cluster}}}]},
            // It serves only health and metrics, and monitoring is usually in another namespace.
            {"ports": port(METRICS_PORT)},
        ],
    }))
}
