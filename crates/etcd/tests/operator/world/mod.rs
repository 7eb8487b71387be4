//! Kubernetes and etcd as far as the planner can tell, with a client that writes every second.

mod apply;
mod events;
mod observe;
mod tick;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_control::write::RequestError;
use stanchion_etcd::Error;
use stanchion_etcd::api::{Defaults, Key, Kind, Spec};
use stanchion_etcd::picture::{self, Budget, ClaimMetadata, NetworkPolicy, Picture, Request, ResourceState};
use stanchion_etcd::plan::{Plan, PodRequest, Step};
use stanchion_etcd::reason::{Reason, ReasonCode};
use stanchion_etcd::record::Record;
use stanchion_etcd::run::{Environment, StepError, reconcile};
use stanchion_etcd_client::{Alarm, Member, MemberId};
use stanchion_fault_injection::{FaultInjector, RESTART_DELAY};

#[derive(Clone)]
pub struct World {
    pub now: Timestamp,
    written: Value,
    pub spec: Spec,
    template: (String, String),
    pub record: Record,
    pub requests: Vec<Request>,
    pub nodes: BTreeMap<String, Node>,
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeMap<String, Claim>,
    /// By the claim or the pod that holds them.
    pub disks: BTreeMap<String, Data>,
    /// The index is the cluster's ID.
    pub clusters: Vec<Raft>,
    services: [ResourceState; 2],
    pub budget: Budget,
    /// The cluster and revision of the last write that a client was told of.
    pub acknowledged: Option<(usize, i64)>,
    pub backup: Option<i64>,
    /// How far a continuous backup has come.
    pub saved_revision: Option<i64>,
    /// The scenario has asked for a step that must stop the cluster.
    pub allows_outage: bool,
    /// The reasons of the Events so far.
    pub events: Vec<String>,
    pub has_default_storage_class: bool,
    pub network_policy: NetworkPolicy,
    pub publishes_unready: bool,
    pub allows_self_hosted: bool,
    /// The members run and serve clients, but the operator's requests fail with this.
    pub probe_error: Option<stanchion_etcd_client::Error>,
    /// The same, for some members only.
    pub unreachable: Vec<String>,
    /// Each compaction: its time and revision.
    pub compactions: Vec<(Timestamp, i64)>,
    /// The reason of each plan so far, without repeats in a row.
    pub reasons: Vec<ReasonCode>,
    /// The members that have ever been in the client Service.
    served: BTreeSet<String>,
    serial: u64,
}

#[derive(Clone, Default)]
pub struct Node {
    pub seen: picture::Node,
    pub is_off: bool,
    /// From the operator and the API server, and with every other node that is.
    pub is_cut_off: bool,
    /// For how many seconds its kubelet has not reported.
    silent_for: u32,
}

#[derive(Clone)]
pub struct Pod {
    /// As the API server has it.
    pub seen: picture::Pod,
    request: Option<PodRequest>,
    pub runs: bool,
    /// It is gone from the API server, and its kubelet does not know.
    pub is_force_deleted: bool,
    has_bad_settings: bool,
    pub next_attempt: Timestamp,
}

#[derive(Clone)]
pub struct Claim {
    pub metadata: ClaimMetadata,
    pub fit: stanchion_etcd::picture::Fit,
    pub node: Option<String>,
}

#[derive(Clone)]
pub struct Data {
    cluster: usize,
    id: MemberId,
    pub revision: i64,
    pub is_corrupt: bool,
    /// etcd exits when it starts on it.
    pub is_unreadable: bool,
    pub garbage: i64,
    /// Bytes of old revisions, which compaction turns into garbage.
    pub history: i64,
}

#[derive(Clone, Default)]
pub struct Raft {
    pub members: Vec<Member>,
    leader: Option<MemberId>,
    revision: i64,
    /// For etcd's rule that all voters must have been connected for five seconds.
    last_start: Timestamp,
    pub alarms: Vec<Alarm>,
}

fn key() -> Key {
    Key::new(Kind::EtcdCluster, "default", "example")
}

impl World {
    pub fn new(nodes: usize, spec: Value) -> Self {
        let written = json!({"size": 1, "version": "3.4.16", "recovery": {"replaceAfterInSecond": 20}});
        let mut world = Self {
            now: Timestamp::UNIX_EPOCH,
            spec: Spec::read(&key(), &json!({"spec": written}), &Defaults::default()).unwrap(),
            written,
            template: Default::default(),
            record: Record::default(),
            requests: Vec::new(),
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            claims: BTreeMap::new(),
            disks: BTreeMap::new(),
            clusters: Vec::new(),
            services: [ResourceState::Missing; 2],
            budget: Budget::default(),
            acknowledged: None,
            backup: None,
            saved_revision: None,
            allows_outage: false,
            events: Vec::new(),
            has_default_storage_class: true,
            network_policy: NetworkPolicy::Missing,
            publishes_unready: false,
            allows_self_hosted: true,
            probe_error: None,
            unreachable: Vec::new(),
            compactions: Vec::new(),
            reasons: Vec::new(),
            served: BTreeSet::new(),
            serial: 0,
        };
        (0..nodes).for_each(|_| world.add_node());
        world.change(spec);
        world
    }

    /// The same, once the operator has made it healthy.
    pub fn healthy(nodes: usize, spec: Value) -> Self {
        let world = RefCell::new(Self::new(nodes, spec));
        stanchion_fault_injection::run("the set-up", operate(&world, &FaultInjector::default(), ReasonCode::Healthy));
        world.into_inner()
    }

    pub fn with_backup(self, revision: i64) -> Self {
        Self { backup: Some(revision), ..self }
    }

    pub fn add_node(&mut self) {
        let seen = picture::Node { is_ready: true, ..Default::default() };
        self.nodes.insert(format!("node-{}", self.nodes.len()), Node { seen, ..Node::default() });
    }

    /// Replaces these fields of the spec.
    pub fn change(&mut self, fields: Value) {
        self.written.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.spec = Spec::read(&key(), &json!({"spec": self.written}), &Defaults::default()).unwrap();
        self.template = (self.spec.pod_fingerprint(), self.spec.storage_fingerprint());
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn after(&self, seconds: u64) -> Timestamp {
        self.now + Duration::from_secs(seconds)
    }

    pub fn current(&self) -> usize {
        self.record.cluster_id.unwrap().0 as usize
    }

    /// The leader first.
    pub fn members(&self) -> Vec<String> {
        let raft = &self.clusters[self.current()];
        let mut members = raft.members.clone();
        members.sort_by_key(|member| Some(member.id) != raft.leader);
        members.into_iter().map(|member| member.name).collect()
    }

    pub fn node_of(&mut self, member: &str) -> &mut Node {
        self.nodes.get_mut(self.pods[member].seen.node.as_ref().unwrap()).unwrap()
    }

    pub fn held_nodes(&self) -> Vec<String> {
        self.nodes.iter().filter(|(_, node)| !node.seen.holds.is_empty()).map(|(name, _)| name.clone()).collect()
    }

    /// The running voters that are a majority on one side of the partition. With `lasting`, only of those that stay.
    fn quorum(&self, cluster: usize, lasting: bool) -> Option<Vec<String>> {
        let voters: Vec<_> = self.clusters[cluster].members.iter().filter(|member| !member.is_learner).collect();
        [false, true].into_iter().find_map(|side| {
            let is_up = |(name, pod): &(&String, &Pod)| {
                let votes = |data: &Data| data.cluster == cluster && voters.iter().any(|voter| voter.id == data.id);
                pod.runs
                    && self.side_of(pod) == side
                    && self.disks.get(*name).is_some_and(votes)
                    && !(lasting && pod.seen.deletion.is_some())
            };
            let up: Vec<_> = self.pods.iter().filter(is_up).map(|(name, _)| name.clone()).collect();
            (up.len() > voters.len() / 2).then_some(up)
        })
    }

    fn side_of(&self, pod: &Pod) -> bool {
        pod.seen.node.as_ref().is_some_and(|node| self.nodes[node].is_cut_off)
    }

    /// Every member has the last acknowledged write, and nothing is left over.
    pub fn assert_whole(&self) {
        let (cluster, revision) = self.acknowledged.unwrap();
        let members = self.members();
        assert_eq!((members.len(), cluster), (self.spec.size, self.current()));
        assert!(
            members.iter().all(|name| self.disks[name].revision >= revision && self.pods[name].seen.metadata.serving)
        );
        let live = self.pods.values().filter(|pod| pod.seen.deletion.is_none() && !pod.is_force_deleted);
        assert_eq!((live.count(), self.record.members.len()), (members.len(), members.len()));
        assert!(self.claims.iter().all(|(name, claim)| claim.metadata.spare != members.contains(name)));
        let released = self.record.members.values().filter(|member| member.is_released()).count();
        assert!(released <= 1);
        assert_eq!(self.budget.ours.as_ref().unwrap().1, members.len() - released);
    }
}

/// Runs the operator until it has had nothing to do, for this reason, for a few reconciles. Returns its last plan.
pub async fn operate(world: &RefCell<World>, injector: &FaultInjector, until: ReasonCode) -> Plan {
    let (mut calm, mut has_started) = (0, false);
    let deadline = world.borrow().after(3600);
    injector
        .supervise(async || {
            if std::mem::replace(&mut has_started, true) {
                (0..RESTART_DELAY.as_secs()).for_each(|_| world.borrow_mut().tick());
            }
            loop {
                let (plan, has_acted) = reconcile_once(world, injector).await;
                calm = if has_acted || plan.state.code != until { 0 } else { calm + 1 };
                if calm == 3 {
                    return plan;
                }
                assert!(world.borrow().now < deadline, "it never got to {until}: {plan:#?}");
                world.borrow_mut().tick();
            }
        })
        .await
}

/// Runs the operator for a while, whatever it does.
pub async fn operate_for(world: &RefCell<World>, seconds: u32) -> Plan {
    for _ in 1..seconds {
        reconcile_once(world, &FaultInjector::default()).await;
        world.borrow_mut().tick();
    }
    reconcile_once(world, &FaultInjector::default()).await.0
}

/// One reconcile of the operator's own loop. Returns its plan, and whether it wrote anything.
async fn reconcile_once(world: &RefCell<World>, injector: &FaultInjector) -> (Plan, bool) {
    loop {
        let mut environment = Simulated { world, injector, reported: None, has_written: false };
        let _ = reconcile(&mut environment).await;
        // After a conflict on the record, the operator starts again at once.
        if let Some(plan) = environment.reported {
            return (plan, environment.has_written);
        }
    }
}

struct Simulated<'a> {
    world: &'a RefCell<World>,
    injector: &'a FaultInjector,
    reported: Option<Plan>,
    has_written: bool,
}

impl Environment for Simulated<'_> {
    type Observation = Picture;

    async fn observe(&mut self) -> Result<Picture, Reason> {
        Ok(self.world.borrow_mut().observe())
    }

    async fn perform(&mut self, _: &Picture, step: &Step) -> Result<(), StepError> {
        self.has_written = true;
        match self.injector.write(|| self.world.borrow_mut().apply(step)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(StepError::Expected(Error::new("refused"))),
            Err(_) => Err(StepError::Failed(Error::new("no answer"))),
        }
    }

    async fn emit_event(&mut self, reason: &str, _: &str) {
        self.world.borrow_mut().events.push(reason.to_owned());
    }

    async fn report(&mut self, _: &Picture, plan: Plan) -> Result<(), RequestError> {
        let reasons = &mut self.world.borrow_mut().reasons;
        reasons.extend((reasons.last() != Some(&plan.state.code)).then_some(plan.state.code));
        self.reported = Some(plan);
        Ok(())
    }

    async fn report_failure(&mut self, reason: &Reason) -> Result<(), RequestError> {
        panic!("{reason}")
    }
}
