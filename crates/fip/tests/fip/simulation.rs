//! A cluster and a cloud in memory. Node `N` of `a`, `b`, `c`... is at 10.0.0.N, and its server has its name.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use stanchion_control::hold::LeaseName;
use stanchion_control::write::RequestError;
use stanchion_fault_injection::FaultInjector;
use stanchion_fip::cloud::{CloudError, ErrorKind};
use stanchion_fip::observe::{ClusterState, ProbeHistory, ServiceState};
use stanchion_fip::picture::{
    Address, AddressId, AddressKind, Answers, Inventory, Node, PodNodes, PortProbe, Power, ProbeOutcome, Probes,
    Server, ServerId,
};
use stanchion_fip::plan::{NodePatch, PlanConfig, ServiceUpdate};
use stanchion_fip::record::{AddressStatus, Record};
use stanchion_fip::run::{Environment, Event, Predecessor, reconcile};
use stanchion_fip::service::Service;
use tokio::time::{Instant, sleep};

/// Seconds that cover a restart, or the repeat of a lost write, and the move after it.
pub const AFTER_ONE_FAULT: u64 = 20;
pub const ROUND: Duration = Duration::from_millis(500);
const REQUEST: Duration = Duration::from_millis(50);

pub struct Simulation {
    pub config: PlanConfig,
    pub injector: FaultInjector,
    state: RefCell<State>,
    started: Instant,
}

#[derive(Default)]
pub struct State {
    pub nodes: Vec<Node>,
    pub pod_nodes: PodNodes,
    pub cloud: Inventory,
    /// The nodes that do not answer the leader's probes.
    pub silent: BTreeSet<String>,
    /// The nodes whose kubelet's port refuses connections.
    pub refusing: BTreeSet<String>,
    /// The nodes that answer neither at an address nor at a node port.
    pub not_accepting: BTreeSet<String>,
    pub services: Vec<Service>,
    /// What a watch that lags shows instead.
    pub stale_services: Option<Vec<Service>>,
    pub service_writes: usize,
    /// The servers that have never been nodes.
    outsiders: BTreeSet<String>,
    pub api_is_down: bool,
    /// When an assignment last took effect long after it was sent.
    pub late_arrival: Option<Instant>,
    /// How the next assignments and listings end.
    pub assignment_errors: VecDeque<CloudError>,
    pub listing_failure: Option<CloudError>,
    pub record: Record,
    /// Every call to the cloud: `list`, `read ID`, or `ID to SERVER`.
    pub calls: Vec<String>,
    pub patches: usize,
    targets: BTreeSet<SocketAddr>,
    probes: Probes,
    port_probes: BTreeSet<PortProbe>,
    answers: Answers,
}

pub fn server_id(name: &str) -> ServerId {
    ServerId(name.to_owned())
}

pub async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

impl Simulation {
    /// Address `N` is 203.0.113.N, from 1, and starts on the node that `holders` names, or with `-` on none.
    pub fn new(nodes: &str, holders: &str) -> Self {
        let config = PlanConfig {
            lease: LeaseName { namespace: "ops".into(), name: "fip".into() },
            identity: "leader".into(),
            own_node: None,
            node_selector: Default::default(),
            probe_port: None,
            probe_failures: 3,
            configures_interface: true,
            service_addresses: Vec::new(),
            service_namespaces: Vec::new(),
        };
        let sim =
            Self { config, injector: FaultInjector::default(), state: RefCell::default(), started: Instant::now() };
        nodes.split_whitespace().for_each(|name| sim.add_node(name));
        for (holder, number) in holders.split_whitespace().zip(1..) {
            let ip = IpAddr::from([203, 0, 113, number]);
            sim.state().cloud.addresses.push(Address {
                id: AddressId(number.to_string()),
                kind: AddressKind::Floating,
                network: ip.into(),
                hosts: vec![ip],
                server: (holder != "-").then(|| server_id(holder)),
                zone: Some("eu".into()),
                blocked: false,
            });
        }
        sim
    }

    pub fn led_from(mut self, node: &str) -> Self {
        self.config.own_node = Some(node.to_owned());
        self
    }

    pub fn add_node(&self, name: &str) {
        let mut state = self.state();
        let ip = IpAddr::from([10, 0, 0, state.nodes.len() as u8 + 1]);
        state.cloud.servers.push(Server {
            id: server_id(name),
            name: Some(name.to_owned()),
            power: Power::Running,
            zone: Some("eu".into()),
            networks: vec![ip.into()],
            takes_ipv4: true,
            ..Server::default()
        });
        let (name, resource_version) = (name.to_owned(), "v".to_owned());
        state.nodes.push(Node { name, resource_version, addresses: vec![ip], is_ready: true, ..Node::default() });
    }

    /// Makes it a project in which nobody listed or selected an address, with these servers outside the cluster.
    pub fn discovering_beside(self, outsiders: &str) -> Self {
        let mut state = self.state();
        state.cloud.is_discovered = true;
        for name in outsiders.split_whitespace().map(str::to_owned) {
            state.outsiders.insert(name.clone());
            let (id, name) = (server_id(&name), Some(name));
            state.cloud.servers.push(Server { id, name, power: Power::Running, takes_ipv4: true, ..Server::default() });
        }
        drop(state);
        self
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub fn edit(&self, name: &str) -> RefMut<'_, Node> {
        let mut node = RefMut::map(self.state(), |state| state.nodes.iter_mut().find(|it| it.name == name).unwrap());
        node.resource_version.push('+');
        node
    }

    pub fn server(&self, id: &str) -> RefMut<'_, Server> {
        RefMut::map(self.state(), |state| state.cloud.servers.iter_mut().find(|server| server.id.0 == id).unwrap())
    }

    pub fn silence(&self, nodes: &str) {
        self.state().silent = nodes.split_whitespace().map(str::to_owned).collect();
    }

    pub fn refuse(&self, nodes: &str) {
        self.state().refusing = nodes.split_whitespace().map(str::to_owned).collect();
    }

    /// At first all nodes accept the addresses.
    pub fn accept_on(&self, nodes: &str) {
        let mut state = self.state();
        let others =
            state.nodes.iter().map(|node| node.name.clone()).filter(|name| !nodes.split(' ').any(|it| it == name));
        state.not_accepting = others.collect();
    }

    pub fn run_pods_on(&self, nodes: &str) {
        self.state().pod_nodes.running = nodes.split_whitespace().map(str::to_owned).collect();
        self.ready_pods_on(nodes);
    }

    pub fn ready_pods_on(&self, nodes: &str) {
        self.state().pod_nodes.ready = nodes.split_whitespace().map(str::to_owned).collect();
    }

    /// Where the addresses are, in the form that [`Self::new`] takes.
    pub fn holders(&self) -> String {
        let state = self.state();
        state.cloud.addresses.iter().map(|it| it.server.as_ref().map_or("-", |id| &id.0)).collect::<Vec<_>>().join(" ")
    }

    pub fn assignments(&self) -> Vec<String> {
        self.state().calls.iter().filter(|call| call.contains(" to ")).cloned().collect()
    }

    /// Such as `a:1 c:2`, by the addresses' numbers, with `!` after a permanent hold.
    pub fn holds(&self) -> String {
        let state = self.state();
        let all = state.nodes.iter().flat_map(|node| node.holds.iter().map(move |hold| (node, hold)));
        let words = all.map(|(node, hold)| {
            let name = hold.name.trim_start_matches("fip-203.0.113.");
            format!("{}:{name}{}", node.name, if hold.permanent { "!" } else { "" })
        });
        words.collect::<Vec<_>>().join(" ")
    }

    pub fn labels(&self) -> String {
        let state = self.state();
        let all = state.nodes.iter().flat_map(|node| node.labels.keys().map(move |key| (&node.name, key)));
        let words = all.map(|(node, key)| format!("{node}:{}", key.trim_start_matches("fip.stanchion.dev/203.0.113.")));
        words.collect::<Vec<_>>().join(" ")
    }

    pub fn first(&self) -> AddressStatus {
        self.state().record.addresses[0].clone()
    }

    /// Runs a leader, restarted whenever it is killed, until `script` ends.
    pub async fn lead(&self, script: impl AsyncFnOnce()) {
        let probe = async {
            let mut history = ProbeHistory::new(self.config.probe_failures);
            let mut port_history = ProbeHistory::new(self.config.probe_failures);
            loop {
                sleep(ROUND).await;
                let mut state = self.state();
                let answers =
                    |target: &SocketAddr| match state.nodes.iter().find(|it| it.addresses.contains(&target.ip())) {
                        Some(node) if state.refusing.contains(&node.name) => ProbeOutcome::Refused,
                        Some(node) if !state.silent.contains(&node.name) => ProbeOutcome::Passed,
                        _ => ProbeOutcome::Failed,
                    };
                let round: Vec<_> = state.targets.iter().map(|target| (*target, answers(target))).collect();
                state.probes = history.add(round, Instant::now());
                let round = state.port_probes.iter().map(|&it| (it, state.answer(it, self.config.own_node.as_ref())));
                state.answers = port_history.add(round, Instant::now());
            }
        };
        let leader = self.injector.supervise(async || {
            let record = self.state().record.clone();
            reconcile(self, &self.config, Predecessor { record, fell_silent: false }, std::future::pending()).await;
        });
        tokio::select! {
            biased;
            () = script() => {}
            () = probe => {}
            () = leader => panic!("the leader ended"),
        }
    }

    /// Lets a leader settle in, and then runs `script` beside it.
    pub fn run_scenario(&self, script: impl AsyncFnOnce()) {
        stanchion_fault_injection::run(
            "the scenario",
            self.lead(async || {
                seconds(5).await;
                script().await;
            }),
        );
    }

    /// Where the addresses are when a leader has settled in.
    pub fn settled(&self) -> String {
        self.run_scenario(async || seconds(5).await);
        self.holders()
    }
}

impl State {
    /// Every assignment is checked: it takes nothing that is not ours, and goes to a node that can carry traffic.
    pub fn assign(&mut self, address: &Address, to: &Server) {
        let address = self.cloud.addresses.iter_mut().find(|it| it.id == address.id).unwrap();
        if let Some(from) = address.server.as_ref().filter(|_| self.cloud.is_discovered) {
            let is_node = self.nodes.iter().any(|node| node.name == from.0);
            let is_off = self.cloud.servers.iter().any(|server| server.id == *from && server.power == Power::Off);
            assert!(
                is_node || (is_off && !self.outsiders.contains(&from.0)),
                "{} was taken from {from}",
                address.name()
            );
        }
        let is_unfit = |node: &Node| node.name == to.id.0 && !node.can_carry_traffic();
        assert!(
            !self.outsiders.contains(&to.id.0) && !self.nodes.iter().any(is_unfit),
            "{} went to {}",
            address.name(),
            to.id
        );
        address.server = Some(to.id.clone());
    }

    fn patch_node(&mut self, patch: &NodePatch) -> Result<(), RequestError> {
        let node = self.nodes.iter_mut().find(|node| node.name == patch.node).unwrap();
        if node.resource_version != patch.resource_version {
            return Err(RequestError::Refused { code: 409, message: "changed".into() });
        }
        for (name, hold) in &patch.holds {
            let is_there = node.holds.iter().any(|present| present.name == *name);
            let is_here =
                |it: &Address| *name == format!("fip-{}", it.slug()) && it.server == Some(server_id(&node.name));
            // The drain that a Service's only local endpoint needs in order to move.
            let may_drain = node.is_leaving && self.services.iter().any(|service| service.is_local);
            let is_unnoticed = self.late_arrival.is_some_and(|at| at.elapsed() < Duration::from_secs(6));
            assert!(
                hold.is_some() || may_drain || is_unnoticed || !self.cloud.addresses.iter().any(is_here),
                "{patch}, which has the address"
            );
            assert!(hold.is_none() || is_there || may_drain || !node.is_leaving, "{patch}, which is leaving");
            node.holds.retain(|present| present.name != *name);
            node.holds.extend(hold.clone());
        }
        node.holds.sort_by(|a, b| a.name.cmp(&b.name));
        node.labels.retain(|key, _| !patch.labels.contains_key(key));
        node.labels
            .extend(patch.labels.iter().filter(|(_, is_set)| **is_set).map(|(key, _)| (key.clone(), "true".into())));
        node.resource_version.push('+');
        self.patches += 1;
        Ok(())
    }
}

impl Environment for Simulation {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.started.elapsed()
    }

    /// An outage does not show here, as with a watch that has gone silent.
    fn cluster(&self) -> Option<ClusterState> {
        let state = self.state();
        Some(Ok((state.nodes.clone().into(), state.pod_nodes.clone())))
    }

    fn probes(&self) -> Probes {
        self.state().probes.clone()
    }

    fn services(&self) -> ServiceState {
        let state = self.state();
        ServiceState {
            services: Some(state.stale_services.as_ref().unwrap_or(&state.services).as_slice().into()),
            error: None,
        }
    }

    fn answers(&self) -> Answers {
        self.state().answers.clone()
    }

    async fn changed(&self) {
        std::future::pending().await
    }

    async fn node(&self, name: &str) -> Result<Node, RequestError> {
        sleep(REQUEST).await;
        let state = self.state();
        let node = state.nodes.iter().find(|node| node.name == name && !state.api_is_down);
        node.cloned().ok_or_else(|| RequestError::Failed("no answer".into()))
    }

    async fn inventory(&self) -> Result<Inventory, CloudError> {
        self.state().calls.push("list".into());
        let (listed, failure) = {
            let state = self.state();
            (state.cloud.clone(), state.listing_failure.clone())
        };
        sleep(REQUEST).await;
        failure.map_or(Ok(listed), Err)
    }

    async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError> {
        self.state().calls.push(format!("read {}", address.id.0));
        sleep(REQUEST).await;
        Ok(self.state().cloud.addresses.iter().find(|it| it.id == address.id).unwrap().server.clone())
    }

    fn is_short_of_requests(&self) -> bool {
        false
    }

    async fn confirm_lease(&self) -> Result<(), RequestError> {
        sleep(REQUEST).await;
        if self.state().api_is_down { Err(RequestError::Failed("no answer".into())) } else { Ok(()) }
    }

    async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError> {
        self.state().calls.push(format!("{} to {}", address.id.0, server.id));
        sleep(REQUEST * 10).await;
        if let Some(failure) = self.state().assignment_errors.pop_front() {
            return Err(failure);
        }
        if address.kind != AddressKind::Floating {
            let take_off = || {
                self.state().cloud.addresses.iter_mut().filter(|it| it.id == address.id).for_each(|it| it.server = None)
            };
            self.injector.write(take_off).await.map_err(|_| CloudError::new(ErrorKind::Failed, "no answer"))?;
        }
        let apply = || self.state().assign(address, server);
        self.injector.write(apply).await.map_err(|_| CloudError::new(ErrorKind::Failed, "no answer"))
    }

    async fn patch_node(&self, patch: &NodePatch) -> Result<(), RequestError> {
        sleep(REQUEST).await;
        self.injector
            .write(|| self.state().patch_node(patch))
            .await
            .map_err(|_| RequestError::Failed("no answer".into()))?
    }

    async fn update_service(&self, update: &ServiceUpdate) -> Result<(), RequestError> {
        sleep(REQUEST).await;
        let written = self.injector.write(|| self.state().update_service(update)).await;
        written.map_err(|_| RequestError::Failed("no answer".into()))?
    }

    fn probe(&self, nodes: BTreeSet<SocketAddr>, ports: BTreeSet<PortProbe>) {
        let mut state = self.state();
        (state.targets, state.port_probes) = (nodes, ports);
    }

    fn publish(&self, record: &Record) {
        self.state().record = record.clone();
    }

    fn emit(&self, _: Event<'_>) {}
}
