//! Services.

use serde_json::Value;

use super::{Decode, count, list, strings, text};
use crate::picture::Service;

impl Decode for Service {
    fn decode(service: &Value) -> Self {
        let annotation = |name: &str| {
            text(service, &format!("/metadata/annotations/service.beta.kubernetes.io~1aws-load-balancer-{name}"))
        };
        let to_pods = annotation("nlb-target-type") == "ip" || annotation("type") == "nlb-ip";
        let has_node_port = list(service, "/spec/ports").any(|port| count(port, "/nodePort").is_some());
        // Only a Service of type LoadBalancer has this, and only once its balancer exists.
        let has_balancer = list(service, "/status/loadBalancer/ingress").next().is_some();
        Self {
            namespace: text(service, "/metadata/namespace"),
            name: text(service, "/metadata/name"),
            selector: strings(service, "/spec/selector"),
            balanced_to_nodes: has_balancer && has_node_port && !to_pods,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_balancer_that_exists_and_sends_to_nodes_counts() {
        let balanced = |target_type, ingress| {
            let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": target_type});
            let metadata = json!({"namespace": "a", "name": "b", "annotations": annotations});
            let (spec, status) =
                (json!({"ports": [{"nodePort": 30000}]}), json!({"loadBalancer": {"ingress": ingress}}));
            Service::decode(&json!({"metadata": metadata, "spec": spec, "status": status})).balanced_to_nodes
        };
        assert!(balanced("instance", json!([{"hostname": "x"}])));
        assert_eq!((balanced("ip", json!([{"hostname": "x"}])), balanced("instance", json!(null))), (false, false));
    }
}
