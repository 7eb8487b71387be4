//! Decides what to do about one cluster. It has no client, clock or randomness: all of that comes in the [`Picture`].
//!
//! What it promises:
//!
//! - The member list changes by one member at a time, and only on a list that a quorum has just confirmed.
//! - No healthy voter is stopped, released or removed unless the healthy voters that remain are a quorum.
//! - A member that may still have its data is removed only once its replacement has a node, or on request.
//! - A cluster that has existed is never founded again.
//! - A claim with data is deleted only when the cluster is at full size and healthy without it.
//! - Data is replaced only by a restored member that already answers, and only on request or on proof that the old
//!   quorum cannot be alive.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod create;
mod fence;
mod join;
mod maintenance;
mod members;
mod membership;
mod outage;
mod placement;
mod release;
mod replace;
mod resources;
mod restore;
mod rollout;
mod saved_tls;
mod step;
mod sync_record;
mod warnings;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

pub use step::{Call, PodRequest, Purpose, Step};

use crate::api::Storage;
use crate::picture::{Picture, Pod, Probe, RequestId, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Record, Stage};

/// How soon to ask etcd again, since it has no watch for membership or health. Pods and nodes are watched.
const POLL_EAGERLY: Duration = Duration::from_millis(200);
const POLL_IN_PROGRESS: Duration = Duration::from_secs(2);
const POLL_AT_REST: Duration = Duration::from_secs(10);
const EAGER_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Plan {
    /// Saved first. If that fails, nothing else happens.
    pub record: Record,
    /// What the change to the record means, as the reasons and messages of Events.
    pub events: Vec<(&'static str, String)>,
    /// One that fails holds up no other step.
    pub independent_steps: Vec<Step>,
    /// In order, until one fails.
    pub steps: Vec<Step>,
    pub state: Reason,
    /// Risks that the operator cannot remove by itself.
    pub warnings: Vec<String>,
    /// The members are on emptyDir, and the spec does not say that this is wanted.
    pub is_storage_unstated: bool,
    /// Why the spec's version is not being rolled out.
    pub upgrade_blocker: Option<String>,
    pub restores: BTreeMap<RequestId, Reason>,
    pub has_quorum: bool,
    pub leader: Option<String>,
    /// The operator's members, and whether each is healthy.
    pub members: BTreeMap<String, bool>,
    pub recheck: Duration,
}

pub fn plan(picture: &Picture) -> Plan {
    let mut planner = Planner {
        picture,
        record: picture.record.clone(),
        quorum: None,
        events: Vec::new(),
        independent_steps: Vec::new(),
        steps: Vec::new(),
        upgrade_blocker: None,
        restores: BTreeMap::new(),
    };
    let blocker = planner.sync_record().err().or_else(|| planner.reason_not_to_act());
    let acts = blocker.is_none();
    let state = blocker.unwrap_or_else(|| planner.decide());
    let members = planner.members().filter(|(_, recorded)| recorded.is_ours() && recorded.is_active());
    Plan {
        members: members.map(|(name, _)| (name.to_owned(), planner.is_healthy(name))).collect(),
        leader: planner.leader(),
        has_quorum: planner.quorum.is_some(),
        recheck: planner.recheck(&state),
        warnings: planner.warnings(),
        is_storage_unstated: planner.is_storage_unstated(),
        restores: planner.restore_reasons(&state),
        record: if acts { planner.record } else { picture.record.clone() },
        events: if acts { planner.events } else { Vec::new() },
        independent_steps: planner.independent_steps,
        steps: planner.steps,
        upgrade_blocker: planner.upgrade_blocker,
        state,
    }
}

struct Planner<'a> {
    picture: &'a Picture,
    /// The record as it will be.
    record: Record,
    quorum: Option<Quorum<'a>>,
    events: Vec<(&'static str, String)>,
    independent_steps: Vec<Step>,
    steps: Vec<Step>,
    upgrade_blocker: Option<String>,
    restores: BTreeMap<RequestId, Reason>,
}

/// The probe of a member that has just served a linearizable read: the leader's, if the leader has.
#[derive(Clone, Copy)]
struct Quorum<'a> {
    via: &'a str,
    probe: &'a Probe,
}

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl Planner<'_> {
    fn reason_not_to_act(&self) -> Option<Reason> {
        let Picture { spec, pods, key, .. } = self.picture;
        if spec.paused {
            return Some(ReasonCode::Paused.because("spec.paused is set, so nothing is changed"));
        }
        // Whoever may edit the object may edit its record too, so the members' folders are checked as well.
        let is_on_host = |(_, it): (_, &MemberRecord)| it.data_location.storage() == Some(Storage::Host);
        if !self.picture.allows_self_hosted && (spec.self_hosted.is_some() || self.members().any(is_on_host)) {
            return Some(ReasonCode::InvalidSpec.because(format!(
                "spec.selfHosted: such members use the nodes' network and disks, so outside kube-system the operator \
                 must be started with --allow-self-hosted {}",
                key.namespace
            )));
        }
        if let Some(pod) = pods.values().find(|pod| pod.has_other_owner) {
            let why = format!("pod {} belongs to another object of this name; waiting for it to go", pod.name);
            return Some(ReasonCode::Obstructed.because(why));
        }
        let differs = |(name, recorded): &(&str, &MemberRecord)| {
            let peers =
                recorded.peer_url.as_ref().is_some_and(|url| url.starts_with("https:") != spec.tls.peer.is_some());
            let clients = pods.get(*name).and_then(|pod| pod.serves_tls) == Some(spec.tls.server.is_none());
            recorded.is_ours() && recorded.stage == Stage::Member && (peers || clients)
        };
        let remedy = "revert it, or restore a backup into a new cluster";
        let (name, _) = self.members().find(differs)?;
        Some(
            ReasonCode::InvalidSpec.because(format!("spec.TLS cannot be turned on or off for member {name}: {remedy}")),
        )
    }

    fn decide(&mut self) -> Reason {
        self.choose_version();
        self.fence();
        let exclusive = self.wait_before_creating().or_else(|| self.restore());
        let state = exclusive.unwrap_or_else(|| match self.quorum {
            Some(quorum) => self.with_quorum(quorum),
            None => self.without_quorum(),
        });
        self.plan_resources();
        self.finish_restore(&state);
        state
    }

    fn recheck(&self, state: &Reason) -> Duration {
        let is_new = |since: Timestamp| !self.has_passed(since, EAGER_FOR);
        let just_started = |pod: &Pod| matches!(pod.state, State::Running { since } if is_new(since));
        let is_leaving =
            |recorded: &MemberRecord| matches!(recorded.stage, Stage::Leaving(_)) && is_new(recorded.since);
        let is_moving = self.picture.pods.values().any(just_started) || self.record.members.values().any(is_leaving);
        let lost_lately = self.record.quorum_lost.is_some_and(is_new);
        match state.code {
            // A release must be withdrawn soon after another member fails.
            ReasonCode::Healthy if self.released_member().is_some() => POLL_IN_PROGRESS,
            ReasonCode::Healthy | ReasonCode::Paused | ReasonCode::InvalidSpec | ReasonCode::UpgradeBlocked => {
                POLL_AT_REST
            }
            _ if is_moving || !self.steps.is_empty() => POLL_EAGERLY,
            _ if self.quorum.is_some() || lost_lately || self.record.restore.is_some() => POLL_IN_PROGRESS,
            _ => POLL_AT_REST,
        }
    }

    fn has_passed(&self, since: Timestamp, span: Duration) -> bool {
        Duration::try_from(self.picture.now.duration_since(since)).is_ok_and(|age| age >= span)
    }

    fn call(&mut self, via: &str, call: Call) {
        self.steps.push(Step::Etcd { via: via.to_owned(), call });
    }

    fn peers_of(&self, name: &str) -> String {
        let peers = self.members().filter(|(other, recorded)| *other != name && recorded.is_active());
        let peers = peers.filter(|(other, _)| self.quorum.is_none() || self.listed(other).is_some());
        peers.filter_map(|(other, recorded)| Some(format!("{other}={},", recorded.peer_url.as_ref()?))).collect()
    }

    fn create_pod(&self, name: &str, recorded: &MemberRecord, purpose: Purpose) -> Step {
        let is_joining = recorded.stage == Stage::Joining;
        Step::CreatePod(Box::new(PodRequest {
            member: name.to_owned(),
            recorded: recorded.clone(),
            peers: if is_joining { self.peers_of(name) } else { String::new() },
            replaces: is_joining.then(|| self.failed_member().or_else(|| self.next_to_replace())).flatten(),
            avoids: self.nodes_to_avoid(name),
            purpose,
        }))
    }

    /// For a member that has no data yet.
    fn create_claim_and_pod(&self, name: &str, recorded: &MemberRecord, purpose: Purpose) -> Vec<Step> {
        let lacks_claim = recorded.data_location == DataLocation::Claim && !self.picture.claims.contains_key(name);
        let claim =
            lacks_claim.then(|| Step::CreateClaim { member: name.to_owned(), metadata: self.claim_metadata(name) });
        claim.into_iter().chain([self.create_pod(name, recorded, purpose)]).collect()
    }
}

fn delete(pod: &Pod) -> Step {
    Step::DeletePod { pod: pod.name.clone(), uid: pod.uid.clone() }
}
