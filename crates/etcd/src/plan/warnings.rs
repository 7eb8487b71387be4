//! The risks that the `Robust` condition names.

use std::collections::BTreeMap;

use super::{Planner, majority};
use crate::api::{Storage, names};
use crate::picture::{NetworkPolicy, ResourceState, Role, is_public};
use crate::record::{DataLocation, Stage};

impl Planner<'_> {
    pub(super) fn is_storage_unstated(&self) -> bool {
        self.picture.spec.stated_storage().is_none() && self.picture.new_member_storage == Storage::EmptyDir
    }

    fn exposure_warnings(&self) -> Vec<String> {
        let (picture, mut warnings) = (self.picture, Vec::new());
        for name in self.own_members().iter().filter(|_| self.refuses_public_addresses()) {
            let Some(pod) = self.pod(name) else { continue };
            if pod.listens_on_all_interfaces {
                warnings.push(format!("{name} serves plain text on all of its node's addresses: delete its pod"));
            } else if pod.ip.as_ref().and_then(|ip| ip.parse().ok()).is_some_and(is_public) {
                warnings.push(format!("{name} serves plain text on a public address"));
            }
        }
        if picture.wants_network_policy(&self.record) && picture.network_policy == NetworkPolicy::Unread {
            warnings.push("the operator's role may not create the NetworkPolicy".to_owned());
        }
        warnings
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let (picture, members) = (self.picture, self.own_members());
        let mut warnings = self.exposure_warnings();
        warnings.extend(self.unsaved_certificates_warning());
        if self
            .members()
            .any(|(_, recorded)| recorded.stage == Stage::Member && recorded.data_location == DataLocation::Pod)
        {
            let remedy = match picture.spec.stated_storage() {
                None => {
                    "set spec.pod.persistentVolumeClaimSpec to move them to volumes, or spec.pod.ephemeral to stay so"
                }
                Some(Storage::EmptyDir) => "the spec asks for that",
                Some(Storage::Claim | Storage::Host) => {
                    "those that are not being replaced move if you delete their pods one at a time"
                }
            };
            warnings.push(format!("members keep their data in emptyDir, and lose it with their pods: {remedy}"));
        }
        if members.iter().any(|name| self.pod(name).is_some_and(|pod| pod.never_restarts)) {
            warnings.push("the old operator's pods never restart: any change to spec.pod renews them".to_owned());
        }
        let mut members_by_node = BTreeMap::<_, usize>::new();
        for node in members.iter().filter_map(|name| self.record.members.get(name)?.node.as_ref()) {
            *members_by_node.entry(node).or_default() += 1;
        }
        let is_fatal = |count: usize| {
            members.len() == picture.spec.size && count > 1 && members.len() - count < majority(members.len())
        };
        warnings.extend(
            members_by_node
                .iter()
                .filter(|(_, count)| is_fatal(**count))
                .map(|(node, _)| format!("losing node {node} would lose the quorum")),
        );
        for name in members.iter().filter(|name| picture.claims.get(*name).is_some_and(|claim| claim.awaits_restart)) {
            warnings.push(format!("the volume of {name} grows only when it is mounted again: delete its pod"));
        }
        if self.version().can_lose_writes() {
            warnings.push(format!("etcd {} can lose writes: go to a later 3.5", self.version()));
        }
        for (service, state) in [
            (picture.key.name.clone(), picture.peer_service),
            (names::client_service(&picture.key.name), picture.client_service),
        ] {
            warnings.extend(
                (state == ResourceState::Taken)
                    .then(|| format!("Service {service} selects other pods, and is left alone")),
            );
        }
        if let Some(other) = picture.budget.as_ref().and_then(|budget| budget.other.as_ref()) {
            warnings
                .push(format!("PodDisruptionBudget {other} covers the members, so it alone decides about evictions"));
        }
        for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role == Role::Static) {
            if self.quorum.is_some() && !self.is_voter(name) {
                let node = pod.node.as_deref().unwrap_or_default();
                warnings.push(format!("static pod {name} is no longer a member: remove its manifest from node {node}"));
            }
        }
        warnings
    }
}
