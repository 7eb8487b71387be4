//! Services and Ingresses, and which of their load balancers send to nodes.

use std::collections::HashSet;

use super::cluster::Cluster;
use super::node::Labels;
use super::pod::Pod;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// Empty selects no pod.
    pub selector: Labels,
    /// The host names or IP addresses of its load balancer, once that exists.
    pub addresses: Vec<String>,
    /// It has a node port, and does not tell load balancers to send to its pods instead.
    pub is_reached_through_nodes: bool,
}

impl Service {
    /// `NAMESPACE/NAME`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && !self.selector.is_empty()
            && self.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ingress {
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<String>,
    /// The names of the Services that it sends to. None is kept if it says that it sends to their pods.
    pub backends: Vec<String>,
}

/// A load balancer that a controller in the cluster keeps, and that sends to nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeBalancer<'a> {
    pub is_of_ingress: bool,
    /// `NAMESPACE/NAME` of its Service or Ingress.
    pub owner: String,
    pub addresses: &'a [String],
}

impl Cluster {
    pub fn node_balancers(&self) -> Vec<NodeBalancer<'_>> {
        let through_nodes = || self.services.iter().filter(|service| service.is_reached_through_nodes);
        let mut balancers: Vec<_> = through_nodes()
            .filter(|service| !service.addresses.is_empty())
            .map(|service| NodeBalancer { is_of_ingress: false, owner: service.path(), addresses: &service.addresses })
            .collect();
        if self.ingresses.is_empty() {
            return balancers;
        }
        // A controller that is itself the proxy publishes the address of its own Service, or those of its nodes.
        let of_nodes = self.nodes.values().flat_map(|node| [&node.internal_ip, &node.external_ip]);
        let mut known: HashSet<&String> = self.services.iter().flat_map(|it| &it.addresses).chain(of_nodes).collect();
        let with_node_port: HashSet<_> = through_nodes().map(|service| (&service.namespace, &service.name)).collect();
        for ingress in &self.ingresses {
            let sends_to_nodes =
                ingress.backends.iter().any(|name| with_node_port.contains(&(&ingress.namespace, name)));
            if sends_to_nodes && ingress.addresses.iter().any(|address| known.insert(address)) {
                let owner = format!("{}/{}", ingress.namespace, ingress.name);
                balancers.push(NodeBalancer { is_of_ingress: true, owner, addresses: &ingress.addresses });
            }
        }
        balancers
    }
}
