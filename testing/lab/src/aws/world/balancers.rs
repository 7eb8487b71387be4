//! Who is registered with a balancer, how healthy they are, and who gets the next connection.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::sync::watch;

use super::{ACCOUNT, Event, Outcome, Refusal, State, Step, World};
use crate::aws::{BalancerKind, BalancerSpec};

/// Health checks alike in a row that change a target's state.
const THRESHOLD: i32 = 2;

pub(in crate::aws) struct Balancer {
    pub spec: BalancerSpec,
    /// What requests call it: a classic balancer's name, or a target group's ARN.
    pub key: String,
    pub targets: BTreeMap<String, Target>,
    connections: usize,
}

pub(in crate::aws) struct Target {
    pub state: TargetState,
    /// Health checks passed (above zero) or failed (below) in a row.
    streak: i32,
    draining: Option<Draining>,
    /// Dropped with the target, which closes its connections.
    presence: watch::Sender<()>,
}

struct Draining {
    sending_until: Option<Instant>,
    ends: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetState {
    Initial,
    Healthy,
    Unhealthy,
    Draining,
    /// Registered, and terminated.
    Unused,
}

pub(in crate::aws) struct Route {
    pub address: SocketAddr,
    /// Closes when the target has drained.
    pub presence: watch::Receiver<()>,
}

impl Target {
    fn takes_connections(&self, now: Instant) -> bool {
        let lagging = self.draining.as_ref().and_then(|draining| draining.sending_until).is_some_and(|end| now < end);
        self.state == TargetState::Healthy || lagging
    }
}

impl World {
    pub fn create_balancer(&mut self, spec: BalancerSpec) -> anyhow::Result<stanchion_aws::Balancer> {
        let name = spec.name.clone();
        ensure!(!self.balancers.contains_key(&name), "balancer {name} exists already");
        let arn = format!("arn:aws:elasticloadbalancing:{}:{ACCOUNT}:targetgroup/{name}/73e2d6bc24d8a067", self.region);
        let (key, handle) = match spec.kind {
            BalancerKind::Classic => (name.clone(), stanchion_aws::Balancer::Classic(name.clone())),
            BalancerKind::TargetGroup => (arn.clone(), stanchion_aws::Balancer::TargetGroup(arn)),
        };
        self.balancers.insert(name, Balancer { spec, key, targets: BTreeMap::new(), connections: 0 });
        Ok(handle)
    }

    pub fn balancer(&self, name: &str) -> Outcome<&Balancer> {
        self.balancers.get(name).ok_or_else(|| unknown_balancer(BalancerKind::Classic, name))
    }

    pub fn balancer_by_key(&self, kind: BalancerKind, key: &str) -> Outcome<&Balancer> {
        let found = self.balancers.values().find(|balancer| balancer.spec.kind == kind && balancer.key == key);
        found.ok_or_else(|| unknown_balancer(kind, key))
    }

    /// Registering a draining target ends its draining and keeps its connections.
    pub fn register(&mut self, name: &str, id: &str) {
        let Some(balancer) = self.balancers.get_mut(name) else { return };
        if balancer.targets.get(id).is_some_and(|target| target.draining.is_none()) {
            return;
        }
        let was_draining = balancer.targets.contains_key(id);
        let presence = balancer.targets.remove(id).map(|target| target.presence).unwrap_or_default();
        let target = Target { state: TargetState::Initial, streak: 0, draining: None, presence };
        balancer.targets.insert(id.to_owned(), target);
        self.record(id, Event::Registered(name.to_owned()));
        if was_draining {
            self.finish_leaving(id);
        }
    }

    pub fn deregister(&mut self, name: &str, id: &str) {
        let Some(balancer) = self.balancers.get_mut(name) else { return };
        let Some(target) = balancer.targets.get_mut(id).filter(|target| target.draining.is_none()) else { return };
        let (now, delay) = (Instant::now(), balancer.spec.deregistration_delay);
        let sending_until = (target.state == TargetState::Healthy).then(|| now + self.delays.deregistration_lag);
        target.draining = Some(Draining { sending_until, ends: now + delay });
        target.state = TargetState::Draining;
        self.record(id, Event::Deregistered(name.to_owned()));
        self.after(delay, Step::FinishDraining { balancer: name.to_owned(), id: id.to_owned() });
    }

    pub(super) fn is_draining(&self, name: &str, id: &str) -> bool {
        self.balancers.get(name).and_then(|it| it.targets.get(id)).is_some_and(|target| target.draining.is_some())
    }

    pub(super) fn finish_draining(&mut self, name: &str, id: &str) {
        let Some(balancer) = self.balancers.get_mut(name) else { return };
        let draining = balancer.targets.get(id).and_then(|target| target.draining.as_ref());
        if draining.is_some_and(|draining| draining.ends <= Instant::now()) && !self.stuck_draining.contains(id) {
            balancer.targets.remove(id);
            self.record(id, Event::Drained(name.to_owned()));
            self.finish_leaving(id);
        }
    }

    pub fn set_stuck_draining(&mut self, id: &str, stuck: bool) {
        if stuck {
            self.stuck_draining.insert(id.to_owned());
            return;
        }
        self.stuck_draining.remove(id);
        for balancer in self.balancers.keys().cloned().collect::<Vec<_>>() {
            self.after(Duration::ZERO, Step::FinishDraining { balancer, id: id.to_owned() });
        }
    }

    pub(super) fn mark_unused(&mut self, id: &str) {
        let targets = self.balancers.values_mut().filter_map(|balancer| balancer.targets.get_mut(id));
        targets.filter(|target| target.draining.is_none()).for_each(|target| target.state = TargetState::Unused);
    }

    /// The targets that are health-checked, each with its address and whether EC2 calls it running.
    pub fn checked_targets(&self, name: &str) -> Vec<(String, SocketAddr, bool)> {
        let Some(balancer) = self.balancers.get(name) else { return Vec::new() };
        let checked = balancer.targets.iter().filter(|(_, target)| is_checked(target.state));
        let describe = |id: &String| {
            let running = self.instances.get(id)?.state == State::Running;
            Some((id.clone(), self.target_address(balancer, id)?, running))
        };
        checked.filter_map(|(id, _)| describe(id)).collect()
    }

    pub fn note_health(&mut self, name: &str, id: &str, passed: bool) {
        let target = self.balancers.get_mut(name).and_then(|balancer| balancer.targets.get_mut(id));
        let Some(target) = target.filter(|target| is_checked(target.state)) else { return };
        target.streak = if passed { target.streak.max(0) + 1 } else { target.streak.min(0) - 1 };
        let (state, event): (_, fn(String) -> Event) =
            if passed { (TargetState::Healthy, Event::Healthy) } else { (TargetState::Unhealthy, Event::Unhealthy) };
        if target.streak.abs() >= THRESHOLD && target.state != state {
            target.state = state;
            self.record(id, event(name.to_owned()));
        }
    }

    /// Where the next connection goes: round-robin over the targets that take connections.
    pub fn route(&mut self, name: &str) -> Option<Route> {
        self.balancers.get_mut(name)?.connections += 1;
        let (balancer, now) = (self.balancers.get(name)?, Instant::now());
        let open: Vec<_> = balancer.targets.iter().filter(|(_, target)| target.takes_connections(now)).collect();
        let (id, target) = open.get(balancer.connections.checked_rem(open.len())?)?;
        Some(Route { address: self.target_address(balancer, id)?, presence: target.presence.subscribe() })
    }

    fn target_address(&self, balancer: &Balancer, id: &str) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.instances.get(id)?.address.as_ref()?.ip, balancer.spec.port))
    }
}

fn is_checked(state: TargetState) -> bool {
    !matches!(state, TargetState::Draining | TargetState::Unused)
}

fn unknown_balancer(kind: BalancerKind, key: &str) -> Refusal {
    match kind {
        BalancerKind::Classic => {
            Refusal::new("LoadBalancerNotFound", format!("There is no ACTIVE Load Balancer named '{key}'"))
        }
        BalancerKind::TargetGroup => Refusal::new("TargetGroupNotFound", format!("Target groups '{key}' not found")),
    }
}
