//! Mutated objects and cloud replies, through decoding, validation, the preview and the planner.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use stanchion_fault_injection::mutation::{every_element, every_field};
use stanchion_lab::aws::{
    BalancerKind, BalancerSpec, FakeAws, Fault, GroupSpec, HealthCheck, NoMachines, Source as Launch, Throttle,
};

use super::decode::Decode;
use super::{Catalog, Cloud, NodeIndex, join};
use crate::api::Role;
use crate::api::options::Options;
use crate::picture::{
    Cause, Claim, Cluster, Group, Instance, InstanceId, InstanceState, Node, Outdated, Picture, Source,
};
use crate::plan::{Preview, RunState, Verdict, plan};
use crate::record::Record;
use crate::step::Step;
use crate::validate::Validation;

/// Plans for a while in a cluster that does not change. Returns every step, and the last record.
fn roll(picture: &Picture, mut record: Record) -> (Vec<Step>, Record) {
    let (options, mut run_state, mut steps) = (Options::default(), RunState::default(), Vec::new());
    Validation::of(picture);
    drop(Preview::of(picture, &record, &options));
    for second in 0..5 {
        let next = plan(picture, &record, &options, &mut run_state, Duration::from_secs(second * 2));
        let is_explained = !next.steps.is_empty() || !next.waits.is_empty() || next.record != record;
        assert!(is_explained || next.verdict != Verdict::Continue, "it would hang without a word: {next:?}");
        steps.extend(next.steps.into_iter().map(|step| step.what));
        record = next.record;
    }
    (steps, record)
}

fn objects() -> Value {
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "app", "operator": "Exists"}]});
    let terms = json!([{"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["1"]}]}]);
    json!({
        "node": {
            "metadata": {"name": "old", "uid": "1", "labels": {"size": "2"}, "annotations": {"a": "b"}},
            "spec": {"providerID": "aws:///a/i-old", "unschedulable": true, "taints": [{"key": "a", "effect": "NoSchedule"}]},
            "status": {
                "conditions": ready, "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
                "nodeInfo": {"kubeletVersion": "v1.33.2", "bootID": "1"},
                "volumesAttached": [{"name": "a"}], "volumesInUse": ["a"],
            },
        },
        "pod": {
            "metadata": {
                "namespace": "shop", "name": "web", "uid": "2", "labels": {"app": "web"},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true}],
                "deletionTimestamp": null, "deletionGracePeriodSeconds": u64::MAX,
            },
            "spec": {"nodeName": "old", "volumes": [{"persistentVolumeClaim": {"claimName": "a"}}]},
            "status": {"phase": "Running", "conditions": ready, "containerStatuses": [{"name": "web", "ready": true}]},
        },
        "budget": {"metadata": {"namespace": "shop"}, "spec": {"selector": selector}, "status": {"disruptionsAllowed": 1}},
        "set": {"spec": {"template": {"spec": {
            "nodeSelector": {"size": "2"}, "tolerations": [{"operator": "Exists"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        }}}},
        "deployment": {"metadata": {"namespace": "shop", "name": "web"}, "spec": {
            "replicas": 3, "minReadySeconds": 5, "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}},
        }},
        "claim": {"metadata": {"namespace": "shop", "name": "data"}, "spec": {"accessModes": ["ReadWriteMany"]}},
        "volume": {"spec": {"claimRef": {"namespace": "shop", "name": "data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}},
        "attachment": {"spec": {"nodeName": "old", "source": {"persistentVolumeName": "a"}}},
        "service": {"spec": {"ports": [{"nodePort": 30000}]}, "status": {"loadBalancer": {"ingress": [{"ip": "a"}]}}},
        "ingress": {"spec": {"defaultBackend": {"service": {"name": "a"}}}, "status": {"loadBalancer": {"ingress": [{"ip": "b"}]}}},
    })
}

/// An outdated instance with those objects, beside a sound one.
fn picture(objects: &Value) -> Picture {
    fn one<T: Decode>(object: &Value) -> Vec<Arc<T>> {
        vec![Arc::new(T::decode(object))]
    }
    let sound = json!({
        "metadata": {"name": "new"}, "spec": {"providerID": "aws:///a/i-new"},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let nodes = [&objects["node"], &sound].map(Node::decode).map(|node| (node.name.clone(), Arc::new(node)));
    let cluster = Cluster {
        nodes: nodes.into(),
        pods: one(&objects["pod"]),
        budgets: one(&objects["budget"]),
        daemon_sets: one(&objects["set"]),
        deployments: one(&objects["deployment"]),
        claims: one::<Claim>(&objects["claim"]).into_iter().map(|claim| (claim.path.clone(), claim)).collect(),
        volumes: one(&objects["volume"]),
        attachments: one(&objects["attachment"]),
        ingresses: one(&objects["ingress"]),
        services: one(&objects["service"]),
        ..Cluster::default()
    };
    let instance = |id: &str| Instance {
        id: InstanceId::new(id),
        state: InstanceState::InService,
        weight: 1,
        drift: (id == "i-old").then(|| Outdated { cause: Cause::TemplateVersion, detail: String::new() }),
        detach_tag: false,
        node: None,
    };
    let instances = vec![instance("i-new"), instance("i-old")];
    let mut group = Group { desired: 2, max: 3, instances, ..Group::new("nodes", Role::Node) };
    group.settings.max_surge = "0".parse().ok();
    let mut picture = Picture { source: Source::Tags, groups: vec![group], ..Picture::default() };
    join(&mut picture, &NodeIndex::new(&cluster, &HashMap::new()), &Record::default());
    Picture { cluster: Some(cluster), ..picture }
}

#[test]
fn no_damage_to_a_node_a_pod_or_their_like_crashes_a_roll_or_touches_a_sound_instance() {
    let (steps, under_way) = roll(&picture(&objects()), Record::default());
    assert!(under_way.targets().any(|(_, target)| target.is_in_progress()), "{steps:?}");
    every_field(&objects(), |damaged| {
        for record in [Record::default(), under_way.clone()] {
            let (_, record) = roll(&picture(&damaged.value), record);
            assert!(record.targets().all(|(id, _)| id.as_str() == "i-old"));
        }
    });
}

#[test]
fn a_damaged_record_is_refused_or_planned_from() {
    let picture = picture(&objects());
    let stored = roll(&picture, Record::default()).1.encode().unwrap().unwrap();
    let mut planned = 0;
    every_field(&serde_json::from_str(&stored).unwrap(), |damaged| {
        if let Ok(record) = Record::decode(Some(&damaged.value.to_string())) {
            assert!(roll(&picture, record).1.targets().all(|(id, _)| id.as_str() == "i-old"));
            planned += 1;
        }
    });
    assert!(planned > 0);
}

async fn account_with_an_outdated_instance() -> FakeAws {
    let options =
        stanchion_lab::aws::Options { throttle: Throttle { burst: u32::MAX, per_second: 0 }, ..Default::default() };
    let account = FakeAws::start(Arc::new(NoMachines::default()), options).unwrap();
    account.create_template("nodes", "old").unwrap();
    account.create_balancer(BalancerSpec::new("web", BalancerKind::TargetGroup, 80, HealthCheck::Running)).unwrap();
    let group = GroupSpec { balancers: vec!["web".into()], ..GroupSpec::new("nodes", 1, Launch::latest("nodes")) };
    account.create_group(group.tagged("kubernetes.io/cluster/shop", "owned")).unwrap();
    account.settle(stanchion_lab::wait::DEFAULT_TIMEOUT).await.unwrap();
    account.create_template_version("nodes", "new").unwrap();
    account
}

#[tokio::test]
async fn no_damage_to_a_reply_of_aws_crashes_a_roll() {
    let account = account_with_an_outdated_instance().await;
    let once = stanchion_aws::RetryPolicy { attempts: 1, ..Default::default() };
    let client = stanchion_aws::Client::new(&account.settings().with_retry_policy(once)).unwrap();
    let cloud = Cloud { client, catalog: Catalog::Tagged("shop".to_owned()) };
    for action in ["DescribeAutoScalingGroups", "DescribeInstances", "DescribeLaunchTemplates", "DescribeTargetHealth"]
    {
        let longest = Arc::new(Mutex::new(String::new()));
        let recording = Arc::clone(&longest);
        let record = move |reply: String| {
            let mut longest = recording.lock().unwrap();
            *longest = std::cmp::max_by_key(longest.clone(), reply.clone(), String::len);
            reply
        };
        account.inject(action, u32::MAX, Fault::Rewrite(Arc::new(record)));
        let (intact, _) = cloud.read(&Record::default()).await.unwrap();
        assert_eq!(roll(&intact, Record::default()).1.targets().count(), 1);
        let damages = every_element(&longest.lock().unwrap());
        let mut planned = 0;
        for damaged in damages {
            account.clear_faults();
            account.inject(action, u32::MAX, Fault::Rewrite(Arc::new(move |_| damaged.text.clone())));
            if let Ok((picture, _)) = cloud.read(&Record::default()).await {
                assert!(roll(&picture, Record::default()).1.targets().count() <= 1);
                planned += 1;
            }
        }
        account.clear_faults();
        assert!(planned > 0, "{action}");
    }
}
