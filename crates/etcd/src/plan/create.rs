//! The first member of a new cluster, and what must be there before it.

use super::{Planner, Purpose};
use crate::api::Storage;
use crate::picture::{BOOT, NetworkPolicy, Pod, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{Stage, Volume};

const STORAGE_REMEDIES: &str = "mark a StorageClass as the default or name one in spec.pod.persistentVolumeClaimSpec; \
                                or set spec.pod.ephemeral to true, if the data may be lost with the pods";

impl Planner<'_> {
    /// Why a cluster that has no member yet gets none, whether it is to start empty or from a backup.
    pub(super) fn wait_before_creating(&self) -> Option<Reason> {
        let picture = self.picture;
        if !self.record.members.is_empty() || self.record.cluster_id.is_some() || picture.spec.boot_endpoint().is_some()
        {
            return None;
        }
        if picture.new_member_storage == Storage::Claim && !picture.has_default_storage_class {
            return Some(
                ReasonCode::NoStorageClass.because(format!("there is no default storage class: {STORAGE_REMEDIES}")),
            );
        }
        if self.refuses_public_addresses() && picture.nodes.is_none() {
            return Some(ReasonCode::Obstructed.because(
                "the nodes have not been read, so members might serve plain text on a public address: let the operator \
                 read Nodes, or set spec.TLS or spec.selfHosted.allowPublicPlainText",
            ));
        }
        match picture.network_policy {
            _ if !picture.wants_network_policy(&self.record) => None,
            NetworkPolicy::Unread => Some(ReasonCode::Obstructed.because(
                "without TLS, every pod could read the data, and the operator's role may not create NetworkPolicies: \
                 grant that, set spec.TLS, or set spec.networkPolicy.enabled to false",
            )),
            NetworkPolicy::Missing => Some(ReasonCode::Creating.because("creating the NetworkPolicy")),
            NetworkPolicy::Ours { .. } | NetworkPolicy::Other(_) => None,
        }
    }

    pub(super) fn create_cluster(&mut self) -> Reason {
        let Some(endpoint) = self.picture.spec.boot_endpoint() else { return self.start_first_member() };
        let why = match self.picture.probes.get(BOOT) {
            Some(Err(error)) => error.to_string(),
            _ => "it is not in a quorum".to_owned(),
        };
        ReasonCode::BootMemberUnreachable.because(format!("waiting for the boot member at {endpoint}: {why}"))
    }

    /// It is in no Service until it has answered, so until then it can be thrown away.
    fn start_first_member(&mut self) -> Reason {
        let founder = self.member_where(|_, recorded| recorded.stage == Stage::Founding);
        let (name, recorded) = founder.unwrap_or_else(|| self.add_member_record(Stage::Founding));
        let pod = self.pod(&name);
        if self.is_outdated(&name) && self.record.cluster_id.is_none() {
            let has_run = pod.is_some_and(|pod| pod.is_prepared);
            self.set_stage(&name, Stage::Gone(if has_run { Volume::Keep } else { Volume::Unused }));
        } else if pod.is_none() {
            self.steps.extend(self.create_claim_and_pod(&name, &recorded, Purpose::Member));
        }
        if pod.and_then(Pod::failure).is_none() && !self.has_passed(recorded.since, self.picture.spec.start_timeout) {
            return ReasonCode::Creating.because(format!("starting the first member, {name}"));
        }
        let hint = match pod.map(|pod| &pod.state) {
            Some(State::Unschedulable(why))
                if why.contains("unbound") && self.picture.spec.stated_storage().is_none() =>
            {
                format!(" If there is no default storage class, {STORAGE_REMEDIES}.")
            }
            Some(State::Unschedulable(_)) => self.scheduling_hint().to_owned(),
            _ => String::new(),
        };
        ReasonCode::MemberStuck
            .because(format!("the first member, {name}, is not up: {}{hint}", self.unhealthy_reason(&name)))
    }
}
