//! Which nodes can serve the Services of an address, by their endpoints and their node ports.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::allocation;
use super::input::Picture;
use super::view::NodeView;
use crate::picture::{Address, Answers, PortProbe, Streak};
use crate::service::{Endpoint, EndpointState, Family, Service};

/// How many Services of one address have their node ports probed.
const MOST_PROBED: usize = 8;
/// Rounds after which a node port that keeps failing is the node's fault. Fewer can be bad luck, since each probe goes
/// to any endpoint, and those of a dead node stay ready until Kubernetes notices.
pub const LASTING_FAILURES: u32 = 20;

/// The Services to which this deployment has given an address.
pub struct Backends<'a> {
    pub services: Vec<&'a Service>,
    family: Family,
    answers: &'a Answers,
}

impl<'a> Backends<'a> {
    pub fn of(picture: Picture<'a>, address: &Address) -> Self {
        let is_here = |ip| address.network.contains(ip) && picture.config.service_addresses.contains(ip);
        let all = picture.services.unwrap_or_default().iter();
        let services = all.filter(|it| it.addresses.iter().any(is_here) && allocation::is_served(picture.config, it));
        Self { services: services.collect(), family: Family::of(address.network.addr()), answers: picture.answers }
    }

    pub fn none(picture: Picture<'a>) -> Self {
        Self { services: Vec::new(), family: Family::V4, answers: picture.answers }
    }

    fn endpoints(&self, service: &'a Service, state: EndpointState) -> impl Iterator<Item = &'a Endpoint> + use<'a> {
        let family = self.family;
        service.endpoints.iter().flatten().filter(move |it| it.family == family && it.state == state)
    }

    /// The nodes with a ready endpoint or, if there is none, with one that serves while it terminates.
    fn serving_nodes(&self, service: &'a Service) -> BTreeSet<&'a str> {
        let nodes = |state| -> BTreeSet<_> { self.endpoints(service, state).filter_map(|it| it.node.as_deref()).collect() };
        Some(nodes(EndpointState::Ready)).filter(|it| !it.is_empty()).unwrap_or_else(|| nodes(EndpointState::Terminating))
    }

    /// The Services with the policy `Local` that another node could serve, and this one cannot.
    fn unserved(&self, node: &str) -> impl Iterator<Item = &'a Service> {
        self.services.iter().copied().filter(move |service| {
            let nodes = if service.is_local { self.serving_nodes(service) } else { BTreeSet::new() };
            !nodes.is_empty() && !nodes.contains(node)
        })
    }

    pub fn unserved_on(&self, entry: &NodeView<'_>) -> usize {
        self.unserved(&entry.node.name).count()
    }

    /// The same, once the node's endpoints that are not ready have become so.
    pub fn unserved_later_on(&self, entry: &NodeView<'_>) -> usize {
        let is_starting = |service: &&'a Service| {
            self.endpoints(service, EndpointState::NotReady).any(|it| it.node.as_ref() == Some(&entry.node.name))
        };
        self.unserved(&entry.node.name).filter(|service| !is_starting(service)).count()
    }

    pub fn has_local_endpoint_on(&self, entry: &NodeView<'_>) -> bool {
        let endpoints = self.services.iter().filter(|it| it.is_local).flat_map(|it| it.endpoints.iter().flatten());
        endpoints.into_iter().any(|endpoint| endpoint.node.as_ref() == Some(&entry.node.name))
    }

    fn can_answer(&self, service: &'a Service) -> bool {
        let has = |state| self.endpoints(service, state).next().is_some();
        service.endpoints.is_none() || has(EndpointState::Ready) || has(EndpointState::Terminating)
    }

    pub fn without_endpoints(&self) -> Option<&'a Service> {
        self.services.iter().copied().find(|service| !self.can_answer(service))
    }

    /// The node ports at which the node should answer. Our own node's kube-proxy would answer at the address itself.
    pub fn node_ports(&self, entry: &NodeView<'_>) -> Vec<PortProbe> {
        let is_unserved = |service: &Service| self.unserved(&entry.node.name).any(|it| it.uid == service.uid);
        let expected = self.services.iter().take(MOST_PROBED).filter(|it| self.can_answer(it) && !is_unserved(it));
        let ip = entry.own_address(self.family).filter(|_| entry.target.is_some());
        expected.filter_map(|service| Some(PortProbe::NodePort(SocketAddr::new(ip?, service.node_port?)))).collect()
    }

    /// How the node's worst node port does. One without a result has neither passed nor failed. `None` if it has none.
    pub fn answer_of(&self, entry: &NodeView<'_>) -> Option<Streak> {
        let streaks = self.node_ports(entry).into_iter().map(|it| self.answers.get(&it).copied().unwrap_or_default());
        streaks.max_by_key(|streak| (streak.failures, std::cmp::Reverse(streak.passes)))
    }
}
