//! kops's checks and their messages, which scripts match.

use std::sync::Arc;

use stanchion_roll::picture::{Phase, Picture, Pod, Priority};
use stanchion_roll::plan::Preview;
use stanchion_roll::record::Record;
use stanchion_roll::validate::Validation;

use crate::support::*;

/// The master `i-01` and the workers `i-02` and `i-03`, all healthy.
fn healthy() -> Picture {
    kops().masters(1).workers("nodes", 2).running().picture(false)
}

fn failures(validation: &Validation<'_>) -> Vec<String> {
    validation
        .failures
        .iter()
        .map(|failure| format!("{} {}: {}", failure.kind, failure.name, failure.message))
        .collect()
}

fn cluster(picture: &mut Picture) -> &mut stanchion_roll::picture::Cluster {
    picture.cluster.as_mut().unwrap()
}

fn cut_off(picture: &mut Picture, node: &str) {
    Arc::make_mut(cluster(picture).nodes.get_mut(node).unwrap()).network_unavailable = true;
}

fn add_pod(picture: &mut Picture, priority: Priority, phase: Phase, node: &str) {
    let (namespace, name, unready_containers) = ("ns".into(), "p".into(), vec!["a".into(), "b".into()]);
    let pod = Pod { namespace, name, priority, phase, node: node.into(), unready_containers, ..Pod::default() };
    cluster(picture).pods.push(Arc::new(pod));
}

#[test]
fn each_fault_gives_its_one_failure() {
    type Error = fn(&mut Picture);
    let faults: [(Error, &str); 11] = [
        (
            |picture| picture.groups[1].exists = false,
            r#"InstanceGroup nodes: InstanceGroup "nodes" is missing from the cloud provider"#,
        ),
        (
            |picture| picture.groups[1].desired = 3,
            r#"InstanceGroup nodes: InstanceGroup "nodes" did not have enough nodes 2 vs 3"#,
        ),
        (
            |picture| _ = cluster(picture).nodes.remove("i-02"),
            r#"Machine i-02: machine "i-02" has not yet joined cluster"#,
        ),
        (|picture| cut_off(picture, "i-02"), r#"Node i-02: node "i-02" of role "node" is not ready"#),
        (
            |picture| cluster(picture).pods.retain(|pod| pod.component() != Some("kube-scheduler")),
            r#"Node i-01: control-plane node "i-01" is missing kube-scheduler pod"#,
        ),
        (
            |picture| add_pod(picture, Priority::ClusterCritical, Phase::Pending, ""),
            r#"Pod ns/p: system-cluster-critical pod "p" is pending"#,
        ),
        (
            |picture| add_pod(picture, Priority::NodeCritical, Phase::Unknown, "i-02"),
            r#"Pod ns/p: system-node-critical pod "p" is unknown phase"#,
        ),
        (
            |picture| add_pod(picture, Priority::NodeCritical, Phase::Running, "i-02"),
            r#"Pod ns/p: system-node-critical pod "p" is not ready (a,b)"#,
        ),
        (|picture| add_pod(picture, Priority::NodeCritical, Phase::Succeeded, "i-02"), ""),
        (|picture| add_pod(picture, Priority::NodeCritical, Phase::Pending, "deleted-node"), ""),
        (|picture| add_pod(picture, Priority::Ordinary, Phase::Pending, ""), ""),
    ];
    for (error, expected) in faults {
        let mut picture = healthy();
        error(&mut picture);
        assert_eq!(failures(&Validation::of(&picture)).join("\n"), expected);
    }
}

#[test]
fn max_unready_nodes_excuses_that_many_workers_and_no_master() {
    for (unready, limit, left) in [(&["i-02"][..], 1, 0), (&["i-02", "i-03"], 1, 2), (&["i-01", "i-02"], 5, 1)] {
        let mut picture = healthy();
        unready.iter().for_each(|node| cut_off(&mut picture, node));
        let mut validation = Validation::of(&picture);
        validation.tolerate_unready_workers(limit);
        assert_eq!(validation.failures.len(), left, "{:?}", failures(&validation));
    }
}

#[test]
fn on_a_node_of_no_group_only_a_cluster_critical_pod_blocks_a_roll() {
    for (priority, blockers) in [(Priority::NodeCritical, 0), (Priority::ClusterCritical, 1)] {
        let mut picture = healthy();
        picture.groups[1].instances.pop();
        picture.groups[1].desired = 1;
        add_pod(&mut picture, priority, Phase::Pending, "i-03");
        assert_eq!(Preview::of(&picture, &Record::default(), &forced()).unwrap().blockers.len(), blockers);
    }
}
