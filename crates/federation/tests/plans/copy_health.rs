//! The health of copies, and the causes that their pods show.

use jiff::Timestamp;
use serde_json::json;
use stanchion_federation::api::Kind;
use stanchion_federation::api::type_config::TypeSpec;
use stanchion_federation::plan::copy_health::assess;
use stanchion_federation::plan::pod_cause::{PodSummary, cause};
use stanchion_federation::plan::references::needed;

use crate::yaml;

/// Of an object at generation 2.
fn health(group: &'static str, plural: &'static str, rule: Option<&str>, fields: &str) -> String {
    let types = TypeSpec::of(Kind::new(group, "v1", "Any", plural), "types.kubefed.io", "v1beta1");
    let mut object = yaml(&format!("{{{fields}}}"));
    object["metadata"] = json!({"generation": 2});
    format!("{:?}", assess(&TypeSpec { health_rule: rule.map(str::to_owned), ..types }, &object))
}

#[test]
fn each_type_is_healthy_only_on_evidence_for_its_generation() {
    let cases = [
        (
            "deployments",
            "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}",
            "Healthy",
        ),
        (
            "deployments",
            "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}",
            "has not seen",
        ),
        ("deployments", "status: {}", "has not seen"),
        (
            "deployments",
            "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1}",
            "old replicas",
        ),
        ("deployments", "spec: {replicas: 0}, status: {observedGeneration: 2}", "Healthy"),
        (
            "deployments",
            "status: {observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}",
            "Unhealthy",
        ),
        (
            "deployments",
            "status: {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: quota}]}",
            "quota",
        ),
        ("statefulsets", "status: {observedGeneration: 2, readyReplicas: 1}", "0 of 1 replicas are updated"),
        (
            "statefulsets",
            "spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, readyReplicas: 1}",
            "Healthy",
        ),
        (
            "statefulsets",
            "spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {observedGeneration: 2, readyReplicas: 1}",
            "Healthy",
        ),
        (
            "daemonsets",
            "status: {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1}",
            "1 of 2 pods",
        ),
        ("replicasets", "status: {observedGeneration: 2, availableReplicas: 1}", "Healthy"),
        ("jobs", "status: {active: 1}", "not finished"),
        ("jobs", "status: {conditions: [{type: Complete, status: 'True'}]}", "Healthy"),
        ("persistentvolumeclaims", "status: {phase: Pending}", "not bound"),
        ("persistentvolumeclaims", "status: {phase: Bound}", "Healthy"),
        ("services", "spec: {type: LoadBalancer}, status: {loadBalancer: {}}", "no address"),
        ("services", "spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}", "Healthy"),
        ("services", "status: {loadBalancer: {}}", "Healthy"),
        ("widgets", "spec: {}", "Healthy"),
        ("widgets", "status: {observedGeneration: 1}", "has not seen"),
        ("widgets", "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}", "has not seen"),
        (
            "widgets",
            "status: {conditions: [{type: Ready, status: 'False', reason: Issuing}]}",
            "Progressing(\"Ready is False: Issuing",
        ),
        (
            "widgets",
            "status: {conditions: [{type: Ready, status: 'True'}, {type: Stalled, status: 'True'}]}",
            "Unhealthy",
        ),
        ("widgets", "status: {conditions: [1, null, {type: Available, status: 'True'}]}", "Healthy"),
    ];
    for (plural, fields, expected) in cases {
        let group = match plural {
            "jobs" => "batch",
            "services" | "persistentvolumeclaims" => "",
            _ => "apps",
        };
        let found = health(group, plural, None, fields);
        assert!(found.contains(expected), "{plural} {fields}: {found}");
    }
}

#[test]
fn a_rule_decides_for_its_type() {
    for (fields, expected) in [
        ("status: {size: 3}", "Healthy"),
        ("status: {size: 1}", "is false"),
        ("spec: {}", "Progressing(\"it has no field status"),
        ("status: {size: 3, observedGeneration: 1}", "has not seen"),
        ("status: {size: large}", "Unhealthy"),
    ] {
        let found = health("apps", "deployments", Some("object.status.size > 2"), fields);
        assert!(found.contains(expected), "{fields}: {found}");
    }
}

/// Each pod is `NAME TEMPLATE CONTAINER_STATUS`, and is a second younger than the one before.
fn cause_of(pods: &[(&str, &str, &str)]) -> String {
    let summary = |(second, (name, template, container)): (i64, &(&str, &str, &str))| {
        let created = Timestamp::from_second(second).unwrap();
        let metadata = json!({"name": name, "creationTimestamp": created, "labels": {"pod-template-hash": template}});
        let pod = json!({"metadata": metadata, "status": {"containerStatuses": [yaml(&format!("{{name: web, {container}}}"))]}});
        PodSummary::of(&serde_json::from_value(pod).unwrap(), created).unwrap()
    };
    format!("{:?}", cause(&Vec::from_iter((0..).zip(pods).map(summary))))
}

#[test]
fn a_crashing_pod_has_the_same_cause_all_round_its_cycle_and_only_the_newest_template_counts() {
    let ended = "{terminated: {exitCode: 3, reason: Error, message: hunter2}}";
    let cycle = [
        format!("state: {ended}"),
        format!("state: {{waiting: {{reason: CrashLoopBackOff}}}}, lastState: {ended}"),
        format!("state: {{running: {{}}}}, lastState: {ended}"),
    ];
    for container in &cycle {
        let found = cause_of(&[("a", "1", "state: {running: {}}"), ("b", "1", container)]);
        assert_eq!(found, r#"Unhealthy("pod b: container web exits with code 3")"#);
    }
    let found = cause_of(&[("a", "1", &cycle[0]), ("b", "2", "state: {running: {}}")]);
    assert_eq!(found, r#"Progressing("pod b: container web runs, but is not ready")"#);
}

#[test]
fn every_way_of_referring_to_an_object_is_found() {
    let pod = yaml(
        "
        serviceAccountName: account
        imagePullSecrets: [{name: pull}]
        initContainers: [{env: [{valueFrom: {secretKeyRef: {name: key}}}], envFrom: [{configMapRef: {name: all}}]}]
        volumes:
        - secret: {secretName: mounted}
        - projected: {sources: [{configMap: {name: projected}}]}
        - persistentVolumeClaim: {claimName: data}",
    );
    assert_eq!(
        Vec::from_iter(needed(&pod).iter().map(|(plural, name)| format!("{plural}/{name}"))).join(" "),
        "configmaps/all configmaps/projected persistentvolumeclaims/data secrets/key secrets/mounted secrets/pull \
         serviceaccounts/account"
    );
}
