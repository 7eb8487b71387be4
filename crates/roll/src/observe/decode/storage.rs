//! Claims, volumes and attachments.

use serde_json::Value;

use super::{Decode, is_true, list, node_terms, strings, text};
use crate::api::keys;
use crate::picture::{Attachment, Claim, Volume};

/// How the topology keys of drivers for local disks end, such as TopoLVM's and OpenEBS's. Other keys name zones.
const NODE_KEYS: [&str; 5] = ["hostname", "/node", "nodename", "nodeid", "metadata.name"];

impl Decode for Claim {
    fn decode(claim: &Value) -> Self {
        Self {
            path: format!("{}/{}", text(claim, "/metadata/namespace"), text(claim, "/metadata/name")),
            volume: text(claim, "/spec/volumeName"),
            shared: list(claim, "/spec/accessModes").any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany"),
            // A StatefulSet makes a pod the owner of its claim too, when it is scaled down and the claim is to go.
            ephemeral: list(claim, "/metadata/ownerReferences").any(|owner| text(owner, "/kind") == "Pod"),
            disposable: is_true(&strings(claim, "/metadata/annotations"), keys::DISPOSABLE),
        }
    }
}

impl Decode for Volume {
    fn decode(volume: &Value) -> Self {
        let affinity = node_terms(volume, "/spec/nodeAffinity/required/nodeSelectorTerms");
        let mut keys = affinity.iter().flat_map(|term| term.labels.iter().chain(&term.names)).map(|it| &it.key);
        let is_local = ["/spec/local", "/spec/hostPath"].iter().any(|source| volume.pointer(source).is_some())
            || keys.any(|key| NODE_KEYS.iter().any(|end| key.to_lowercase().ends_with(end)));
        let (namespace, claim) = (text(volume, "/spec/claimRef/namespace"), text(volume, "/spec/claimRef/name"));
        let is_unbound = ["Available", "Released", "Failed"].contains(&text(volume, "/status/phase").as_str());
        if !is_local || is_unbound || claim.is_empty() {
            return Self::default();
        }
        Self { local_claim: Some(format!("{namespace}/{claim}")), affinity }
    }
}

impl Decode for Attachment {
    fn decode(attachment: &Value) -> Self {
        let volume = Some(text(attachment, "/spec/source/persistentVolumeName")).filter(|volume| !volume.is_empty());
        Self {
            node: text(attachment, "/spec/nodeName"),
            volume: volume.unwrap_or_else(|| text(attachment, "/metadata/name")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_is_local_if_it_is_tied_to_a_node_and_not_to_a_zone() {
        let is_local = |source: &str, key: &str, phase: &str| {
            let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": ["a"]}]}]);
            let spec = json!({
                source: {},
                "claimRef": {"namespace": "default", "name": "data"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            });
            Volume::decode(&json!({"spec": spec, "status": {"phase": phase}})).local_claim.is_some()
        };
        assert!(is_local("local", "rack", "Bound") && is_local("hostPath", "kubernetes.io/hostname", "Bound"));
        assert!(is_local("csi", "topology.topolvm.io/node", "Bound") && is_local("csi", "openebs.io/nodeid", "Bound"));
        assert!(!is_local("csi", "topology.kubernetes.io/zone", "Bound"));
        assert!(!is_local("local", "kubernetes.io/hostname", "Released"));
    }
}
