//! What the cluster alone shows of a roll, for `stanchion status`, which has neither the state store nor the cloud.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::api::keys;
use crate::picture::InstanceId;
use crate::record::{DecodeError, Fragments, Layout, Mark, Record};

/// The record in the Lease's annotations and on the nodes. Where it is kept in tags, the queued targets are missing.
pub fn record<'a>(
    lease: &BTreeMap<String, String>,
    nodes: impl Iterator<Item = &'a Node>,
) -> Result<Record, DecodeError> {
    let notes = lease.get(keys::NODE_NOTES).or(lease.get(keys::INSTANCE_NOTES)).cloned();
    let marks =
        nodes.filter_map(|node| Some((InstanceId::new(node.name_any()), Mark::read(node.annotations())?))).collect();
    Fragments { marks, notes, headers: BTreeMap::new() }.assemble(Layout::Nodes)
}

/// Whether the roll has begun its group, and is to replace it.
pub fn is_due(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == keys::UPDATE_TAINT)
}

pub fn is_draining(node: &Node) -> bool {
    node.annotations().contains_key(keys::DRAINING)
}
