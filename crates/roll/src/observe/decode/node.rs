//! Nodes.

use serde_json::Value;
use stanchion_control::hold::Hold;

use super::{Decode, condition, flag, list, of_type, strings, text};
use crate::api::keys;
use crate::picture::{Node, Readiness, Taint, Uid};

impl Decode for Node {
    fn decode(node: &Value) -> Self {
        let annotations = strings(node, "/metadata/annotations");
        let taint =
            |entry| Taint { key: text(entry, "/key"), value: text(entry, "/value"), effect: text(entry, "/effect") };
        let cordoned = flag(node, "/spec/unschedulable");
        let ours = annotations.get(keys::DRAINING).is_some_and(|set| set.split(',').any(|what| what == "cordon"));
        Self {
            name: text(node, "/metadata/name"),
            uid: Uid::new(text(node, "/metadata/uid")),
            labels: strings(node, "/metadata/labels"),
            taints: list(node, "/spec/taints").map(taint).collect(),
            provider_id: text(node, "/spec/providerID"),
            internal_ip: of_type(node, "/status/addresses", "InternalIP", "/address"),
            external_ip: of_type(node, "/status/addresses", "ExternalIP", "/address"),
            kubelet_version: text(node, "/status/nodeInfo/kubeletVersion"),
            boot_id: text(node, "/status/nodeInfo/bootID"),
            readiness: match condition(node, "Ready").as_str() {
                "True" => Readiness::True,
                "False" => Readiness::False,
                _ => Readiness::Unknown,
            },
            network_unavailable: condition(node, "NetworkUnavailable") == "True",
            cordoned,
            cordoned_by_others: cordoned && !ours,
            scale_down_disabled: annotations.contains_key(keys::SCALE_DOWN_DISABLED),
            needs_update: annotations.contains_key(keys::NEEDS_UPDATE),
            holds: annotations.iter().filter_map(|(key, value)| Hold::from_annotation(key, value)).collect(),
            in_tree_volumes: list(node, "/status/volumesAttached")
                .map(|volume| text(volume, "/name"))
                .filter(|name| !name.starts_with("kubernetes.io/csi/"))
                .map(|name| (name.clone(), list(node, "/status/volumesInUse").any(|mounted| *mounted == name)))
                .collect(),
            draining: annotations.contains_key(keys::DRAINING),
            shielded: annotations.contains_key(keys::SHIELDED),
            has_reboot_marks: annotations.contains_key(crate::api::keys::REBOOT_MARKS),
            revision: annotations.get(keys::REVISION).cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_nodes_csi_volumes_are_left_to_their_attachments() {
        let attached = ["kubernetes.io/csi/a", "kubernetes.io/aws-ebs/b", "kubernetes.io/aws-ebs/c"];
        let status =
            json!({"volumesAttached": attached.map(|name| json!({"name": name})), "volumesInUse": [attached[2]]});
        let expected = [(attached[1].to_owned(), false), (attached[2].to_owned(), true)];
        assert_eq!(Node::decode(&json!({"status": status})).in_tree_volumes, expected);
    }
}
