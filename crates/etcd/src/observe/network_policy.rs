//! The NetworkPolicies that select a cluster's members, and the address from which the operator reaches them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use k8s_openapi::api::networking::v1 as networking;
use kube::ResourceExt;

use super::objects::selects_members;
use crate::api::names::{self, CLIENT_PORT, CLUSTER_LABEL, TEMPLATE_ANNOTATION};
use crate::manifest::network_policy_fingerprint;
use crate::picture::{NetworkPolicy, OperatorPeer, Picture, Uid};

pub(super) fn state(policies: &[networking::NetworkPolicy], picture: &Picture) -> NetworkPolicy {
    let (cluster, name) = (&picture.key.name, names::network_policy(&picture.key.name));
    if let Some(ours) = policies.iter().find(|it| it.name_any() == name && it.labels().contains_key(CLUSTER_LABEL)) {
        let is_current = ours.annotations().get(TEMPLATE_ANNOTATION) == Some(&network_policy_fingerprint(picture));
        return NetworkPolicy::Ours { uid: Uid::of(ours), is_current };
    }
    let guards_members = |spec: &networking::NetworkPolicySpec| {
        spec.policy_types.as_ref().is_none_or(|types| types.iter().any(|it| it == "Ingress"))
            && selects_members(&spec.pod_selector.clone().unwrap_or_default(), cluster, &picture.spec)
    };
    let other = policies.iter().find(|it| it.name_any() == name || it.spec.as_ref().is_some_and(guards_members));
    other.map_or(NetworkPolicy::Missing, |it| NetworkPolicy::Other(it.name_any()))
}

/// The address that this process sends from when it dials a member, or a node while there is no member yet.
pub(super) fn own_address(picture: &Picture) -> Option<OperatorPeer> {
    let members = picture.pods.values().filter_map(|pod| pod.ip.as_ref()?.parse().ok());
    let nodes = picture.nodes.iter().flat_map(|nodes| nodes.values()).filter_map(|node| node.address);
    let target: IpAddr = members.chain(nodes).next()?;
    let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a UDP socket looks up the route, and sends nothing.
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((target, CLIENT_PORT)).ok()?;
    Some(OperatorPeer::Address(socket.local_addr().ok()?.ip()))
}
