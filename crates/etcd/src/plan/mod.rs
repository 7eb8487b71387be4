//! Decides what to do about one cluster. No client, clock or randomness: all of that comes in the [`Picture`].
//!
//! What it promises:
//!
//! - The member list changes by one member at a time, and only on a list that a quorum has just confirmed.
//! - No healthy voter is stopped or removed unless the healthy voters that remain are a quorum.
//! - A cluster that has existed is never founded again, and a claim is deleted only once its member is out of the list.
//! - Data is replaced only by a restored member that already answers, and only on request or on proof that the old
//!   quorum cannot be alive.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod fence;
mod join;
mod maintenance;
mod membership;
mod resources;
mod restore;
mod rollout;
mod step;
mod sync_record;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stanchion_etcd_client::Member;

pub use step::{Call, PodRequest, Purpose, Step};

use crate::api::names;
use crate::picture::{Node, Picture, Pod, Probe, State};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Record, Stage};
use crate::version::Version;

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
    /// Independent of each other: one that fails holds nothing up.
    pub independent_steps: Vec<Step>,
    /// In order, until one fails.
    pub steps: Vec<Step>,
    pub state: Reason,
    /// Risks that need no action from the operator.
    pub warnings: Vec<String>,
    /// Why the spec's version is not being rolled out.
    pub upgrade_blocker: Option<String>,
    /// By the request's ID.
    pub restores: BTreeMap<String, Reason>,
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
    let obstacle = planner.sync_record().err().or_else(|| planner.reason_not_to_act());
    let acts = obstacle.is_none();
    let state = obstacle.unwrap_or_else(|| planner.decide());
    let members = planner.members().filter(|(_, recorded)| recorded.is_ours() && recorded.is_active());
    Plan {
        members: members.map(|(name, _)| (name.to_owned(), planner.is_healthy(name))).collect(),
        leader: planner.leader(),
        has_quorum: planner.quorum.is_some(),
        recheck: planner.recheck(&state),
        warnings: planner.warnings(),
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
    restores: BTreeMap<String, Reason>,
}

/// The word of a member that has just served a linearizable read: the leader, if it has.
#[derive(Clone, Copy)]
struct Quorum<'a> {
    via: &'a str,
    probe: &'a Probe,
}

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl<'a> Planner<'a> {
    fn reason_not_to_act(&self) -> Option<Reason> {
        let (spec, pods) = (&self.picture.spec, &self.picture.pods);
        if spec.paused {
            return Some(ReasonCode::Paused.because("spec.paused is set, so nothing is changed"));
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
        let restoring = self.restore();
        let state = restoring.unwrap_or_else(|| match self.quorum {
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

    fn members(&self) -> impl Iterator<Item = (&str, &MemberRecord)> {
        self.record.members.iter().map(|(name, recorded)| (name.as_str(), recorded))
    }

    fn members_where(&self, wanted: impl Fn(&str, &MemberRecord) -> bool) -> Vec<String> {
        self.members().filter(|(name, recorded)| wanted(name, recorded)).map(|(name, _)| name.to_owned()).collect()
    }

    fn member_where(&self, wanted: impl Fn(&str, &MemberRecord) -> bool) -> Option<(String, MemberRecord)> {
        self.members()
            .find(|(name, recorded)| wanted(name, recorded))
            .map(|(name, recorded)| (name.to_owned(), recorded.clone()))
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut MemberRecord)) {
        self.record.members.get_mut(name).map(change);
    }

    /// A change that is recorded only if the steps so far succeed.
    fn record_afterwards(&mut self, name: &str, change: impl FnOnce(&mut MemberRecord)) {
        let mut after = self.record.clone();
        after.members.get_mut(name).map(change);
        self.steps.push(Step::Record(Box::new(after)));
    }

    fn set_stage(&mut self, name: &str, stage: Stage) {
        let now = self.picture.now;
        self.edit(name, |recorded| (recorded.stage, recorded.since) = (stage, now));
    }

    fn version(&self) -> Version {
        self.record.version.clone().unwrap_or_else(|| self.picture.spec.version.clone())
    }

    fn new_member_record(&self, stage: Stage, data_location: DataLocation, peer_url: Option<String>) -> MemberRecord {
        MemberRecord {
            stage,
            since: self.picture.now,
            data_location,
            peer_url,
            version: self.version(),
            storage: self.picture.storage.clone(),
            node: None,
            may_run_on: [].into(),
            spreads: false,
            down_since: None,
            defragmented: None,
        }
    }

    /// Records a member that does not exist yet, where the spec wants its data.
    fn add_member_record(&mut self, stage: Stage) -> (String, MemberRecord) {
        let picture = self.picture;
        let name = names::member(&picture.key.name, picture.nonce.wrapping_add(self.record.members.len() as u64));
        let data_location = match (&picture.spec.self_hosted, &picture.spec.pod.persistent_volume_claim_spec) {
            (Some(_), _) => DataLocation::on_host(&picture.key.namespace, &name),
            (None, Some(_)) => DataLocation::Claim,
            (None, None) => DataLocation::Pod,
        };
        let recorded = self.new_member_record(
            stage,
            data_location,
            (!picture.peers_by_address()).then(|| picture.peer_url(&picture.dns_name(&name))),
        );
        self.record.members.insert(name.clone(), recorded.clone());
        (name, recorded)
    }

    fn pod(&self, name: &str) -> Option<&'a Pod> {
        self.picture.pods.get(name)
    }

    fn node_of(&self, name: &str) -> Option<&'a Node> {
        self.picture.nodes.as_ref()?.get(self.record.members.get(name)?.node.as_ref()?)
    }

    fn is_on_leaving_node(&self, name: &str) -> bool {
        self.node_of(name).is_some_and(|node| node.is_leaving)
    }

    /// Its entry in etcd's member list. A member that has never started has no name there.
    fn listed(&self, name: &str) -> Option<&'a Member> {
        let recorded = self.record.members.get(name).filter(|recorded| recorded.is_active())?;
        self.quorum?.probe.members.iter().find(|member| match &recorded.peer_url {
            _ if recorded.is_ours() && !member.name.is_empty() => member.name == name,
            Some(url) => member.peer_urls.contains(url),
            None => false,
        })
    }

    /// What the member said of itself, and the key of the probe that heard it.
    fn probe_entry(&self, name: &str) -> Option<(&'a str, &'a Probe)> {
        let id = self.listed(name).map(|member| member.id);
        self.probes().find(|(_, probe)| {
            self.record.cluster_id.is_none_or(|cluster| cluster == probe.cluster_id())
                && id.map_or_else(|| self.quorum.is_none() && probe.is_named(name), |id| id == probe.status.member)
        })
    }

    fn probes(&self) -> impl Iterator<Item = (&'a str, &'a Probe)> + use<'a> {
        self.picture.probes.iter().filter_map(|(via, probe)| Some((via.as_str(), probe.as_ref().ok()?)))
    }

    fn probe(&self, name: &str) -> Option<&'a Probe> {
        self.probe_entry(name).map(|(_, probe)| probe)
    }

    /// A member whose pod is being deleted cannot be counted on.
    fn is_healthy(&self, name: &str) -> bool {
        self.probe(name).is_some_and(|probe| probe.is_healthy)
            && self.pod(name).is_none_or(|pod| pod.deletion.is_none())
    }

    fn is_voter(&self, name: &str) -> bool {
        self.listed(name).is_some_and(|member| !member.is_learner)
    }

    fn voters(&self) -> Vec<String> {
        self.members_where(|name, _| self.is_voter(name))
    }

    fn leader(&self) -> Option<String> {
        let leader = self.quorum?.probe.status.leader?;
        self.voters().into_iter().find(|name| self.listed(name).is_some_and(|member| member.id == leader))
    }

    fn healthy_besides(&self, name: &str) -> usize {
        self.voters().iter().filter(|voter| *voter != name && self.is_healthy(voter)).count()
    }

    /// Whether the others keep the quorum while this member is stopped.
    fn can_stop(&self, name: &str) -> bool {
        self.healthy_besides(name) >= majority(self.voters().len())
    }

    /// Whether the others are a quorum of the cluster without this member.
    fn can_remove(&self, name: &str) -> bool {
        !self.is_voter(name) || self.healthy_besides(name) >= majority(self.voters().len().saturating_sub(1))
    }

    /// Whether every voter runs an etcd that can do something.
    fn all_voters(&self, can: fn(&Version) -> bool) -> bool {
        self.voters().iter().all(|name| {
            let reported = self.probe(name).and_then(Probe::version);
            reported.as_ref().or(self.record.members.get(name).map(|recorded| &recorded.version)).is_some_and(can)
        })
    }

    /// Why a member does not answer, as far as anybody has said.
    fn unhealthy_reason(&self, name: &str) -> String {
        let silence = match self.picture.probes.get(name) {
            Some(Ok(_)) if self.probe(name).is_none() => "another member answers at its address".to_owned(),
            Some(Ok(_)) => "it answers, but is not in a quorum".to_owned(),
            Some(Err(error)) => error.to_string(),
            None => "it has no pod".to_owned(),
        };
        let Some(pod) = self.pod(name) else { return silence };
        match &pod.state {
            _ if pod.deletion.is_some() => "its pod is being deleted".to_owned(),
            State::Unschedulable(why) | State::Stuck(why) => why.clone(),
            State::Starting => "its pod is starting".to_owned(),
            State::Ended => "its pod has ended".to_owned(),
            State::Running { .. } => silence,
        }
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
        let replaces = (recorded.stage == Stage::Joining).then(|| self.next_to_replace()).flatten();
        let peers = if recorded.stage == Stage::Joining { self.peers_of(name) } else { String::new() };
        Step::CreatePod(Box::new(PodRequest {
            member: name.to_owned(),
            recorded: recorded.clone(),
            purpose,
            peers,
            replaces,
        }))
    }

    /// The claim and pod of a member that has no data yet.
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
