//! Deployments, DaemonSets and PodDisruptionBudgets.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Decode, count, flag, list, node_terms, strings, text, tolerations};
use crate::api::Amount;
use crate::picture::{Budget, DaemonSet, Deployment, Placement, Program, Strategy};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn label_selector(object: &Value, path: &str) -> Option<LabelSelector> {
    LabelSelector::deserialize(object.pointer(path).filter(|selector| selector.is_object())?).ok()
}

fn placement(workload: &Value) -> Placement {
    let pod = workload.pointer("/spec/template/spec").unwrap_or(&Value::Null);
    Placement {
        node_selector: strings(pod, "/nodeSelector"),
        affinity: node_terms(pod, &format!("/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms")),
        tolerations: tolerations(pod, "/tolerations"),
    }
}

impl Decode for Budget {
    fn decode(budget: &Value) -> Self {
        let selector = label_selector(budget, "/spec/selector");
        // An empty selector covers no pod in the old API, and every pod in the new.
        let old = text(budget, "/apiVersion") == "policy/v1beta1";
        let selector = selector.filter(|selector| !(old && *selector == LabelSelector::default()));
        let healthy = count(budget, "/status/currentHealthy").unwrap_or(0);
        let is_met = count(budget, "/status/desiredHealthy").is_some_and(|desired| desired > 0 && healthy >= desired);
        Self {
            namespace: text(budget, "/metadata/namespace"),
            name: text(budget, "/metadata/name"),
            selector: selector.and_then(|selector| selector.try_into().ok()),
            disruptions_allowed: count(budget, "/status/disruptionsAllowed").unwrap_or(0),
            allows_unready: is_met || text(budget, "/spec/unhealthyPodEvictionPolicy") == "AlwaysAllow",
        }
    }
}

impl Decode for DaemonSet {
    fn decode(set: &Value) -> Self {
        Self {
            namespace: text(set, "/metadata/namespace"),
            name: text(set, "/metadata/name"),
            placement: placement(set),
            program: program(set, ["/status/desiredNumberScheduled", "/status/currentNumberScheduled"]),
        }
    }
}

impl Decode for Deployment {
    fn decode(deployment: &Value) -> Self {
        let min_ready = deployment.pointer("/spec/minReadySeconds").and_then(Value::as_u64);
        Self {
            namespace: text(deployment, "/metadata/namespace"),
            name: text(deployment, "/metadata/name"),
            strategy: strategy(deployment),
            min_ready: Duration::from_secs(min_ready.unwrap_or(0)),
            placement: placement(deployment),
            one_per_node: is_one_per_node(deployment.pointer("/spec/template").unwrap_or(&Value::Null)),
            program: program(deployment, ["/spec/replicas", "/status/replicas"]),
        }
    }
}

fn program(workload: &Value, pod_counts: [&str; 2]) -> Program {
    let container = workload.pointer("/spec/template/spec/containers/0").unwrap_or(&Value::Null);
    let is_ours = list(container, "/command").chain(list(container, "/args")).any(|word| word == "maintenance");
    let image = text(container, "/image");
    let name = image.rsplit('/').next().and_then(|name| name.split([':', '@']).next());
    Program {
        name: name.filter(|_| !is_ours).map(str::to_owned),
        is_running: pod_counts.iter().any(|path| count(workload, path).is_some_and(|pods| pods > 0)),
    }
}

/// The API server fills in the defaults, so what is absent here is damaged, and does not surge.
fn strategy(deployment: &Value) -> Strategy {
    const MAX_SURGE: &str = "/spec/strategy/rollingUpdate/maxSurge";
    if text(deployment, "/spec/strategy/type") != "RollingUpdate" {
        return Strategy::Recreate;
    }
    let max_surge = match text(deployment, MAX_SURGE).parse() {
        Ok(Amount::Percent(percent)) => {
            count(deployment, "/spec/replicas").unwrap_or(1).saturating_mul(percent).div_ceil(100)
        }
        Ok(Amount::Count(count)) => count,
        Err(_) => count(deployment, MAX_SURGE).unwrap_or(0),
    };
    Strategy::RollingUpdate { max_surge }
}

fn is_one_per_node(template: &Value) -> bool {
    let port = if flag(template, "/spec/hostNetwork") { "/containerPort" } else { "/hostPort" };
    let mut ports = list(template, "/spec/containers").flat_map(|container| list(container, "/ports"));
    let labels = strings(template, "/metadata/labels");
    let repels_itself = |term: &Value| {
        let selector = label_selector(term, "/labelSelector").and_then(|selector| Selector::try_from(selector).ok());
        text(term, "/topologyKey") == "kubernetes.io/hostname" && selector.is_some_and(|it| it.matches(&labels))
    };
    ports.any(|entry| count(entry, port).is_some_and(|number| number > 0))
        || list(template, &format!("/spec/affinity/podAntiAffinity/{REQUIRED}")).any(repels_itself)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_selector_covers_every_pod_only_in_the_new_api() {
        let covers = |version, selector| {
            Budget::decode(&json!({"apiVersion": version, "spec": {"selector": selector}}))
                .covers(&crate::picture::Pod::default())
        };
        assert!(covers("policy/v1", json!({})));
        assert!(!covers("policy/v1beta1", json!({})) && !covers("policy/v1", json!(null)));
    }

    #[test]
    fn a_deployment_surges_as_its_own_rollout_would() {
        let strategy = |replicas, kind, max_surge| {
            let strategy = json!({"type": kind, "rollingUpdate": {"maxSurge": max_surge}});
            Deployment::decode(&json!({"spec": {"replicas": replicas, "strategy": strategy}})).strategy
        };
        for (replicas, max_surge, pods) in
            [(1, json!("25%"), 1), (9, json!("25%"), 3), (9, json!(2), 2), (3, json!("0%"), 0)]
        {
            assert_eq!(strategy(replicas, "RollingUpdate", max_surge), Strategy::RollingUpdate { max_surge: pods });
        }
        assert_eq!(strategy(3, "Recreate", json!(1)), Strategy::Recreate);
    }

    #[test]
    fn a_host_port_or_an_anti_affinity_to_its_own_pods_keeps_them_apart() {
        let apart = |spec| is_one_per_node(&json!({"metadata": {"labels": {"app": "web"}}, "spec": spec}));
        let against = |app| {
            let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
            json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
        };
        assert!(apart(against("web")) && !apart(against("db")));
        assert!(apart(json!({"containers": [{"ports": [{"hostPort": 80}]}]})));
        assert!(!apart(json!({"containers": [{"ports": [{"containerPort": 80}]}]})));
    }
}
