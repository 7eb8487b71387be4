//! Which nodes can serve the Services of an address, by their endpoints and their node ports.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::allocation;
use super::input::Picture;
use super::view::NodeView;
use crate::picture::{Address, Answers, PortProbe, Streak};
use crate::service::{EndpointState, Family, Service};

/// How many Services of one address have their node ports probed.
const MOST_PROBED: usize = 8;
/// Rounds after which a node port that keeps failing is the node's fault. Fewer can be bad luck, since each probe goes
/// to any endpoint, and those of a dead node stay ready until Kubernetes notices.
pub const LASTING_FAILURES: u32 = 20;

/// The Services to which this deployment has given an address.
pub struct Backends<'a> {
    backends: Vec<Backend<'a>>,
    family: Family,
    answers: &'a Answers,
}

/// One Service, with the nodes of its endpoints in the address's family.
struct Backend<'a> {
    service: &'a Service,
    /// Those with a ready endpoint or, if there is none, with one that serves while it terminates.
    serving: BTreeSet<&'a str>,
    starting: BTreeSet<&'a str>,
    /// It has an endpoint that serves, or its endpoints have not been read.
    can_answer: bool,
}

impl<'a> Backend<'a> {
    fn of(service: &'a Service, family: Family) -> Self {
        let endpoints =
            |state| service.endpoints.iter().flatten().filter(move |it| it.family == family && it.state == state);
        let nodes = |state| endpoints(state).filter_map(|it| it.node.as_deref()).collect();
        let best =
            [EndpointState::Ready, EndpointState::Terminating].into_iter().find(|&it| endpoints(it).next().is_some());
        Self {
            service,
            serving: best.map(nodes).unwrap_or_default(),
            starting: nodes(EndpointState::NotReady),
            can_answer: best.is_some() || service.endpoints.is_none(),
        }
    }

    /// Its policy is `Local`, and only other nodes can serve it.
    fn is_unserved_on(&self, entry: &NodeView<'_>) -> bool {
        self.service.is_local && !self.serving.is_empty() && !self.serving.contains(entry.node.name.as_str())
    }

    fn is_starting_on(&self, entry: &NodeView<'_>) -> bool {
        self.starting.contains(entry.node.name.as_str())
    }
}

impl<'a> Backends<'a> {
    pub fn of(picture: Picture<'a>, address: &Address) -> Self {
        let is_here = |ip| address.network.contains(ip) && picture.config.service_addresses.contains(ip);
        let (all, family) = (picture.services.unwrap_or_default().iter(), Family::of(address.network.addr()));
        let services = all.filter(|it| it.addresses.iter().any(is_here) && allocation::is_served(picture.config, it));
        Self { backends: services.map(|it| Backend::of(it, family)).collect(), family, answers: picture.answers }
    }

    pub fn none(picture: Picture<'a>) -> Self {
        Self { backends: Vec::new(), family: Family::V4, answers: picture.answers }
    }

    pub fn is_empty(&self) -> bool {
        self.backends.is_empty()
    }

    pub fn services(&self) -> impl Iterator<Item = &'a Service> {
        self.backends.iter().map(|backend| backend.service)
    }

    /// How many of them another node could serve, and this one cannot.
    pub fn unserved_on(&self, entry: &NodeView<'_>) -> usize {
        self.backends.iter().filter(|it| it.is_unserved_on(entry)).count()
    }

    /// The same, once the node's endpoints that are not ready have become so.
    pub fn unserved_later_on(&self, entry: &NodeView<'_>) -> usize {
        self.backends.iter().filter(|it| it.is_unserved_on(entry) && !it.is_starting_on(entry)).count()
    }

    pub fn has_local_endpoint_on(&self, entry: &NodeView<'_>) -> bool {
        let mut local = self.backends.iter().filter(|it| it.service.is_local);
        local.any(|it| it.serving.contains(entry.node.name.as_str()) || it.is_starting_on(entry))
    }

    pub fn without_endpoints(&self) -> Option<&'a Service> {
        self.backends.iter().find(|it| !it.can_answer).map(|it| it.service)
    }

    /// The node ports at which the node should answer. Our own node's kube-proxy would answer at the address itself.
    pub fn node_ports(&self, entry: &NodeView<'_>) -> Vec<PortProbe> {
        let expected = self.backends.iter().take(MOST_PROBED).filter(|it| it.can_answer && !it.is_unserved_on(entry));
        expected.filter_map(|it| node_port(it.service, entry, self.family)).collect()
    }

    /// The family in which the node lists no address, if a node port would have to be probed there.
    pub fn missing_family(&self, entry: &NodeView<'_>) -> Option<Family> {
        let has_node_port = self.services().any(|service| service.node_port.is_some());
        (has_node_port && entry.own_address(self.family).is_none()).then_some(self.family)
    }

    /// How the node's worst node port does. One without a result has neither passed nor failed. `None` if it has none.
    pub fn answer_of(&self, entry: &NodeView<'_>) -> Option<Streak> {
        let streaks = self.node_ports(entry).into_iter().map(|it| self.answers.get(&it).copied().unwrap_or_default());
        streaks.max_by_key(|streak| (streak.failures, std::cmp::Reverse(streak.passes)))
    }
}

/// `None` if the node is not probed, or there is no such port.
pub fn node_port(service: &Service, entry: &NodeView<'_>, family: Family) -> Option<PortProbe> {
    let ip = entry.own_address(family).filter(|_| entry.target.is_some())?;
    Some(PortProbe::NodePort(SocketAddr::new(ip, service.node_port?)))
}
