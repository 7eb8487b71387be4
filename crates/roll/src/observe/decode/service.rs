//! Services and Ingresses.

use serde_json::Value;

use super::{Decode, count, list, strings, text};
use crate::picture::{Ingress, Service};

fn addresses(object: &Value) -> Vec<String> {
    let entries = list(object, "/status/loadBalancer/ingress");
    let address = |entry| ["/hostname", "/ip"].iter().map(|field| text(entry, field)).find(|it| !it.is_empty());
    entries.filter_map(address).collect()
}

impl Decode for Service {
    fn decode(service: &Value) -> Self {
        let annotations = strings(service, "/metadata/annotations");
        let says = |key: &str, value: &str| annotations.get(key).is_some_and(|given| given == value);
        let to_pods = says("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "ip")
            || says("service.beta.kubernetes.io/aws-load-balancer-type", "nlb-ip")
            || says("alb.ingress.kubernetes.io/target-type", "ip");
        // fip holds a node for as long as it has the address of such a Service.
        let is_held = text(service, "/spec/loadBalancerClass") == "stanchion.dev/fip";
        let has_node_port = list(service, "/spec/ports").any(|port| count(port, "/nodePort").is_some());
        Self {
            namespace: text(service, "/metadata/namespace"),
            name: text(service, "/metadata/name"),
            selector: strings(service, "/spec/selector"),
            addresses: addresses(service),
            is_reached_through_nodes: has_node_port && !to_pods && !is_held,
        }
    }
}

impl Decode for Ingress {
    fn decode(ingress: &Value) -> Self {
        let to_pods = text(ingress, "/metadata/annotations/alb.ingress.kubernetes.io~1target-type") == "ip";
        let paths = list(ingress, "/spec/rules").flat_map(|rule| list(rule, "/http/paths"));
        // The second of each pair is how the API before Kubernetes 1.19 spells it.
        let defaults = ["/spec/defaultBackend", "/spec/backend"].map(|path| ingress.pointer(path));
        let backends = paths.map(|path| path.get("backend")).chain(defaults).flatten();
        let names = backends.flat_map(|backend| [text(backend, "/service/name"), text(backend, "/serviceName")]);
        Self {
            namespace: text(ingress, "/metadata/namespace"),
            name: text(ingress, "/metadata/name"),
            addresses: addresses(ingress),
            backends: names.filter(|name| !to_pods && !name.is_empty()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::picture::Cluster;

    /// The owners of the balancers that send to nodes, given one Service with a node port and an Ingress for it.
    fn owners(annotations: [Value; 2], addresses: [Option<&str>; 2]) -> Vec<String> {
        let backend = json!({"service": {"name": "service"}});
        let spec = json!({"ports": [{"nodePort": 30000}], "rules": [{"http": {"paths": [{"backend": backend}]}}]});
        let object = |name: &str, index: usize| {
            let status = json!({"loadBalancer": {"ingress": addresses[index].map(|it| [json!({"hostname": it})])}});
            let metadata = json!({"namespace": "a", "name": name, "annotations": annotations[index]});
            json!({"metadata": metadata, "spec": spec, "status": status})
        };
        let cluster = Cluster {
            services: vec![Arc::new(Service::decode(&object("service", 0)))],
            ingresses: vec![Arc::new(Ingress::decode(&object("ingress", 1)))],
            ..Cluster::default()
        };
        cluster.node_balancers().into_iter().map(|balancer| balancer.owner).collect()
    }

    #[test]
    fn only_a_balancer_that_exists_and_sends_to_nodes_counts() {
        let plain = || [json!({}), json!({})];
        assert_eq!(owners(plain(), [Some("x"), Some("y")]), ["a/service", "a/ingress"]);
        assert_eq!(owners(plain(), [None, Some("y")]), ["a/ingress"]);
        assert_eq!(owners(plain(), [Some("x"), Some("x")]), ["a/service"]);
        assert_eq!(owners(plain(), [None, None]), [""; 0]);

        let nlb = json!({"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"});
        assert_eq!(owners([nlb, json!({})], [Some("x"), None]), [""; 0]);
        let alb = json!({"alb.ingress.kubernetes.io/target-type": "ip"});
        assert_eq!(owners([json!({}), alb], [None, Some("y")]), [""; 0]);
    }
}
