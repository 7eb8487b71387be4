//! Several replicas in one [`Simulation`], with the real election, each on a node that can die, pause or be cut off.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use stanchion_control::lease::{self, Lock, Store, StoreError, Stored, Timing};
use stanchion_control::write::RequestError;
use stanchion_fip::api::keys::STATUS_ANNOTATION;
use stanchion_fip::cloud::{CloudError, ErrorKind};
use stanchion_fip::observe::{ClusterState, ProbeHistory, ServiceState};
use stanchion_fip::picture::{Address, Answers, Inventory, Node, PortProbe, ProbeOutcome, Probes, Server, ServerId};
use stanchion_fip::plan::{NodePatch, PlanConfig, ServiceUpdate};
use stanchion_fip::record::Record;
use stanchion_fip::run::{Annotations, EarlyTakeover, Environment, Event, Predecessor, grace_period, reconcile};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::simulation::{ROUND, Simulation, seconds};

const LATENCY: Duration = Duration::from_millis(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

fn timing() -> Timing {
    Timing::new(Duration::from_secs(15), None, None).unwrap().polling_every(ROUND)
}

/// The Lease, and one replica's way to it.
#[derive(Clone, Default)]
pub struct MemoryLease {
    content: Arc<Mutex<(Option<lease::Record>, Annotations, u64)>>,
    is_unreachable: Arc<Mutex<bool>>,
}

impl MemoryLease {
    pub fn holder(&self) -> String {
        self.content.lock().unwrap().0.clone().unwrap_or_default().holder
    }

    /// As hcloud-fip-controller renews it under the name that the Lease has, keeping the annotations.
    pub fn renew_by_old_rules(&self) {
        let (record, _, version) = &mut *self.content.lock().unwrap();
        let renewed = &mut record.as_mut().unwrap().renewed;
        (*renewed, *version) = (renewed.map(|at| at + Duration::from_secs(2)), *version + 1);
    }

    async fn connect(&self) {
        sleep(LATENCY).await;
        if *self.is_unreachable.lock().unwrap() {
            pending::<()>().await;
        }
    }
}

impl Store for MemoryLease {
    type Payload = Annotations;
    type Version = u64;

    async fn read(&self) -> Result<Option<Stored<Self>>, StoreError> {
        self.connect().await;
        let (record, payload, version) = self.content.lock().unwrap().clone();
        Ok(record.map(|record| Stored { record, payload, version }))
    }

    async fn create(&self, record: &lease::Record, payload: &Annotations) -> Result<u64, StoreError> {
        self.replace(record, payload, &0).await
    }

    async fn replace(&self, record: &lease::Record, payload: &Annotations, old: &u64) -> Result<u64, StoreError> {
        self.connect().await;
        let mut content = self.content.lock().unwrap();
        if content.2 != *old {
            return Err(StoreError::Conflict);
        }
        *content = (Some(record.clone()), payload.clone(), old + 1);
        Ok(old + 1)
    }
}

pub struct Replica<'a> {
    sim: &'a Simulation,
    config: PlanConfig,
    lease: MemoryLease,
    lock: RefCell<Option<Rc<Lock<EarlyTakeover<MemoryLease>>>>>,
    record: RefCell<Record>,
    targets: RefCell<BTreeSet<SocketAddr>>,
    probes: watch::Sender<Probes>,
    is_paused: Cell<bool>,
    /// Its next assignment gets no answer, and does not reach the cloud until [`Self::deliver`].
    pub is_next_request_delayed: Cell<bool>,
    delayed: RefCell<Option<(Address, Server)>>,
}

impl Replica<'_> {
    pub fn name(&self) -> &str {
        &self.config.identity
    }

    /// Its process stands still. The machine answers as before.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        self.set_reaching_lease(!is_paused);
    }

    pub fn set_reaching_lease(&self, is_reaching: bool) {
        *self.lease.is_unreachable.lock().unwrap() = !is_reaching;
    }

    /// Its whole machine stands still, as after a power cut.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.set_paused(is_frozen);
        let silent = &mut self.sim.state().silent;
        silent.retain(|node| node != self.name());
        silent.extend(is_frozen.then(|| self.name().to_owned()));
    }

    pub fn has_delayed_request(&self) -> bool {
        self.delayed.borrow().is_some()
    }

    pub fn deliver(&self) {
        let (address, server) = self.delayed.take().unwrap();
        self.sim.state().assign(&address, &server);
        self.sim.state().late_arrival = Some(Instant::now());
    }

    async fn run(&self, delay: u64) {
        let mut work = pin!(async {
            seconds(delay).await;
            tokio::join!(self.probe_in_rounds(), self.run_elections());
        });
        loop {
            let unless_paused = poll_fn(|cx| if self.is_paused.get() { Poll::Pending } else { work.as_mut().poll(cx) });
            let _ = tokio::time::timeout(ROUND / 5, unless_paused).await;
        }
    }

    /// A node that is silent hears no other. Each round is reported when its slowest probe would have timed out.
    async fn probe_in_rounds(&self) {
        let (mut history, mut rounds) = (ProbeHistory::new(self.config.probe_failures), Vec::new());
        loop {
            sleep(ROUND).await;
            let state = self.sim.state();
            let outcome = |target: &SocketAddr| {
                let node = &state.nodes.iter().find(|it| it.addresses.contains(&target.ip())).unwrap().name;
                let is_silent =
                    node != self.name() && (state.silent.contains(node) || state.silent.contains(self.name()));
                (*target, if is_silent { ProbeOutcome::Failed } else { ProbeOutcome::Passed })
            };
            let round: Vec<_> = self.targets.borrow().iter().map(outcome).collect();
            let has_failure = round.iter().any(|(_, outcome)| *outcome == ProbeOutcome::Failed);
            rounds.push((Instant::now() + if has_failure { PROBE_TIMEOUT } else { Duration::ZERO }, round));
            while rounds.first().is_some_and(|(end, _)| *end <= Instant::now()) {
                self.probes.send_replace(history.add(rounds.remove(0).1, Instant::now()));
            }
        }
    }

    async fn run_elections(&self) {
        loop {
            let (probes, failures) = (self.probes.subscribe(), self.config.probe_failures);
            let lease = EarlyTakeover::new(self.lease.clone(), self.name(), timing(), probes, failures);
            let acquire = async {
                loop {
                    if let Ok(lock) = Lock::acquire(lease.clone(), self.name(), timing(), timing().duration() * 2).await
                    {
                        return Rc::new(lock);
                    }
                }
            };
            let follow = async {
                loop {
                    let record = Record::from_annotations(&self.lease.content.lock().unwrap().1).unwrap_or_default();
                    self.targets.replace(record.probed.into_iter().collect());
                    sleep(ROUND).await;
                }
            };
            let lock = tokio::select! { lock = acquire => lock, never = follow => never };
            let record = Record::from_annotations(&lock.payload()).unwrap_or_default();
            self.record.replace(record.clone());
            self.lock.replace(Some(Rc::clone(&lock)));
            let keep_storing = async {
                while lock.is_held() {
                    if Record::from_annotations(&lock.payload()).as_ref() != Some(&*self.record.borrow()) {
                        let _ = self.confirm_lease().await;
                    }
                    sleep(ROUND / 5).await;
                }
            };
            let predecessor = Predecessor { record, fell_silent: lease.has_replaced_a_holder() };
            tokio::select! {
                biased;
                () = reconcile(self, &self.config, predecessor, pending()) => {}
                () = keep_storing => {}
            }
            self.lock.replace(None);
        }
    }

    fn may_write(&self) -> bool {
        self.lock.borrow().as_ref().is_some_and(|lock| lock.is_renewed_within(grace_period(timing())))
    }
}

impl Environment for Replica<'_> {
    fn now(&self) -> Timestamp {
        self.sim.now()
    }

    fn cluster(&self) -> Option<ClusterState> {
        self.sim.cluster()
    }

    fn services(&self) -> ServiceState {
        self.sim.services()
    }

    fn probes(&self) -> Probes {
        self.probes.borrow().clone()
    }

    fn answers(&self) -> Answers {
        Answers::new()
    }

    async fn changed(&self) {
        pending().await
    }

    async fn node(&self, name: &str) -> Result<Node, RequestError> {
        self.sim.node(name).await
    }

    async fn inventory(&self) -> Result<Inventory, CloudError> {
        self.sim.inventory().await
    }

    async fn holder(&self, address: &Address) -> Result<Option<ServerId>, CloudError> {
        self.sim.holder(address).await
    }

    fn is_short_of_requests(&self) -> bool {
        false
    }

    async fn confirm_lease(&self) -> Result<(), RequestError> {
        let lock = self.lock.borrow().clone().unwrap();
        let annotations = [(STATUS_ANNOTATION.to_owned(), serde_json::to_string(&*self.record.borrow()).unwrap())];
        lock.save_once(&annotations.into()).await.map_err(|error| RequestError::Failed(error.to_string()))
    }

    async fn assign(&self, address: &Address, server: &Server) -> Result<(), CloudError> {
        if !self.may_write() {
            return Err(CloudError::new(ErrorKind::Failed, "no longer the leader"));
        }
        assert_eq!(self.lease.holder(), self.name(), "a deposed leader sent an assignment");
        if self.is_next_request_delayed.take() {
            self.delayed.replace(Some((address.clone(), server.clone())));
            seconds(5).await;
            return Err(CloudError::new(ErrorKind::Failed, "no answer"));
        }
        // A pause in the middle makes it late too.
        let (sent, outcome) = (Instant::now(), self.sim.assign(address, server).await);
        if sent.elapsed() > PROBE_TIMEOUT {
            self.sim.state().late_arrival = Some(Instant::now());
        }
        outcome
    }

    async fn patch_node(&self, patch: &NodePatch) -> Result<(), RequestError> {
        if self.may_write() { self.sim.patch_node(patch).await } else { Err(RequestError::Failed("deposed".into())) }
    }

    async fn update_service(&self, update: &ServiceUpdate) -> Result<(), RequestError> {
        self.sim.update_service(update).await
    }

    fn probe(&self, nodes: BTreeSet<SocketAddr>, _: BTreeSet<PortProbe>) {
        self.targets.replace(nodes);
    }

    fn publish(&self, record: &Record) {
        self.record.replace(record.clone());
        self.sim.publish(record);
    }

    fn emit(&self, _: Event<'_>) {}
}

/// Runs `script` beside a replica on each of `nodes`, once the first of them leads and the others have settled in.
pub fn run_replicas(sim: &Simulation, nodes: &str, script: impl AsyncFnOnce(&[Replica<'_>], &MemoryLease)) {
    let lease = MemoryLease::default();
    let replica = |node: &str| Replica {
        sim,
        config: PlanConfig { identity: node.to_owned(), own_node: Some(node.to_owned()), ..sim.config.clone() },
        lease: MemoryLease { is_unreachable: Arc::default(), ..lease.clone() },
        lock: RefCell::default(),
        record: RefCell::default(),
        targets: RefCell::default(),
        probes: watch::Sender::default(),
        is_paused: Cell::new(false),
        is_next_request_delayed: Cell::new(false),
        delayed: RefCell::default(),
    };
    let replicas: Vec<_> = nodes.split(' ').map(replica).collect();
    stanchion_fault_injection::run("the replicas", async {
        let script = async {
            seconds(15).await;
            assert_eq!(lease.holder(), replicas[0].name());
            script(&replicas, &lease).await;
        };
        tokio::select! {
            biased;
            () = script => {}
            _ = join_all(replicas.iter().zip(0..).map(|(replica, place)| replica.run(place))) => {}
        }
    });
}
