//! The Services of a [`Simulation`], and what its ports answer.

use std::cell::RefMut;
use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use stanchion_control::write::RequestError;
use stanchion_fip::picture::{PortProbe, ProbeOutcome};
use stanchion_fip::plan::ServiceUpdate;
use stanchion_fip::service::{Endpoint, EndpointState, Family, Port, Service};

use crate::simulation::{Simulation, State};

pub fn ip(number: u8) -> IpAddr {
    [203, 0, 113, number].into()
}

pub fn ports(numbers: &[i32]) -> BTreeSet<Port> {
    numbers.iter().map(|&number| Port { number, protocol: "TCP".into() }).collect()
}

impl Simulation {
    /// Lists these addresses for Services.
    pub fn serving(mut self, numbers: &[u8]) -> Self {
        self.config.service_addresses = numbers.iter().copied().map(ip).collect();
        self
    }

    /// One of our class on port 80, from `NAME` or `NAMESPACE/NAME`.
    pub fn add_service(&self, key: &str) -> RefMut<'_, Service> {
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        let number = self.state().services.len() as u16;
        self.state().services.push(Service {
            namespace: namespace.into(),
            name: name.into(),
            uid: key.into(),
            created: Timestamp::from_second(number.into()).ok(),
            has_class: true,
            families: vec![Family::V4],
            ports: ports(&[80]),
            node_port: Some(30_000 + number),
            ..Service::default()
        });
        self.service(name)
    }

    pub fn service(&self, name: &str) -> RefMut<'_, Service> {
        let mut service = RefMut::map(self.state(), |it| it.services.iter_mut().find(|it| it.name == name).unwrap());
        service.resource_version.push('+');
        service
    }

    /// The nodes of its endpoints, with `?` after one that is not ready and `!` after one that terminates.
    pub fn place(&self, service: &str, nodes: &str) {
        let endpoint = |word: &str| Endpoint {
            node: Some(word.trim_end_matches(['?', '!']).to_owned()),
            family: Family::V4,
            state: match word.chars().last() {
                Some('?') => EndpointState::NotReady,
                Some('!') => EndpointState::Terminating,
                _ => EndpointState::Ready,
            },
        };
        self.service(service).endpoints = Some(nodes.split_whitespace().map(endpoint).collect());
    }

    /// Such as `web:1 shop:NoFreeAddress`: each Service's addresses, and its reason if it lacks one.
    pub fn allocations(&self) -> String {
        let describe = |service: &Service| {
            let addresses = service.addresses.iter().map(|ip| ip.to_string().replace("203.0.113.", ""));
            let reason = service.condition.iter().filter(|it| !it.is_true()).map(|it| it.reason.clone());
            format!("{}:{}", service.name, addresses.chain(reason).collect::<Vec<_>>().join(":"))
        };
        self.state().services.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    pub fn message(&self, service: &str) -> String {
        self.service(service).condition.clone().unwrap().message
    }
}

impl State {
    pub fn update_service(&mut self, update: &ServiceUpdate) -> Result<(), RequestError> {
        let is_current = |it: &Service| it.uid == update.uid && it.resource_version == update.resource_version;
        let conflict = RequestError::Refused { code: 409, message: "changed".into() };
        let index = self.services.iter().position(is_current).ok_or(conflict)?;
        for other in self.services.iter().filter(|it| it.uid != update.uid) {
            let shares = other.addresses.iter().any(|ip| update.addresses.contains(ip));
            assert!(!shares || other.allocated_ports.is_disjoint(&update.ports), "{update}, which {} has", other.name);
        }
        let service = &mut self.services[index];
        service.condition.clone_from(&update.condition);
        if update.condition.is_some() {
            (service.addresses, service.allocated_ports) = (update.addresses.clone(), update.ports.clone());
        }
        service.resource_version.push('+');
        self.service_writes += 1;
        Ok(())
    }

    /// `own_node` is where the prober runs.
    pub fn answer(&self, probe: PortProbe, own_node: Option<&String>) -> ProbeOutcome {
        let is_local = own_node.is_some_and(|node| !self.not_accepting.contains(node));
        let accepts = |node: &String| !self.silent.contains(node) && !self.not_accepting.contains(node);
        let passes = match probe {
            PortProbe::NodePort(at) => self.nodes.iter().any(|it| it.addresses.contains(&at.ip()) && accepts(&it.name)),
            PortProbe::OwnNode(_) => is_local,
            PortProbe::Address(at) => {
                let address = self.cloud.addresses.iter().find(|it| it.network.contains(&at.ip()));
                is_local || address.and_then(|it| it.server.as_ref()).is_some_and(|server| accepts(&server.0))
            }
        };
        if passes { ProbeOutcome::Passed } else { ProbeOutcome::Failed }
    }
}
