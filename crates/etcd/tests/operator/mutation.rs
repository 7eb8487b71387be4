//! Mutated specs, records, pods and nodes, through decoding, the planner and the manifests that it asks for.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use stanchion_etcd::api::{BackupSpec, Defaults, Key, Kind, RestoreSpec, Spec};
use stanchion_etcd::manifest::{self, PodContext};
use stanchion_etcd::observe;
use stanchion_etcd::picture::{Picture, Request};
use stanchion_etcd::plan::{Call, Plan, Step, plan};
use stanchion_etcd::record::Record;
use stanchion_fault_injection::mutation::{documents_in, every_field, examples};
use stanchion_lab::requirements;

use crate::support::request_id;
use crate::world::World;

/// Two plans, since the first may only record an intent.
fn plans(mut picture: Picture) -> [Plan; 2] {
    [(); 2].map(|()| {
        let plan = plan(&picture);
        picture.record = plan.record.clone();
        for step in &plan.steps {
            if let Step::CreatePod(request) = step {
                let context = PodContext { credentials: &Default::default(), helper_image: "stanchion" };
                assert_eq!(manifest::pod(&picture, request, &context)["kind"], "Pod");
            }
        }
        let removes = |step: &&Step| matches!(step, Step::Etcd { call: Call::Remove { .. }, .. });
        assert!(plan.steps.iter().filter(removes).count() <= 1, "{plan:#?}");
        plan
    })
}

fn applied(kind: Kind, object: &Value, mut picture: Picture) -> stanchion_etcd::Result<Picture> {
    let key = Key { kind, ..picture.key.clone() };
    match kind {
        Kind::EtcdBackup => picture.backups.push(BackupSpec::read(&key, object)?.schedule),
        Kind::EtcdRestore => {
            let RestoreSpec { source, confirmation, .. } = RestoreSpec::read(&key, object)?;
            picture.requests.push(Request { id: request_id(), source, confirmation, ignores_v2_keys: false });
        }
        Kind::EtcdCluster | Kind::Cluster => {
            picture.spec = Spec::read(&key, object, &Defaults::default())?;
            (picture.template, picture.storage) = (picture.spec.pod_fingerprint(), picture.spec.storage_fingerprint());
        }
    }
    Ok(picture)
}

fn mutate_specs(objects: &[Value]) {
    let worlds = [World::new(3, json!({})).observe(), World::healthy(3, json!({"size": 3})).observe()];
    let mut planned = 0;
    for object in objects {
        let kind = Kind::ALL.into_iter().find(|kind| object["kind"] == kind.to_string()).unwrap();
        every_field(&json!({"spec": object["spec"]}), |mutated| {
            for world in &worlds {
                match applied(kind, &mutated.value, world.clone()) {
                    Ok(picture) => planned += plans(picture).len(),
                    Err(error) => return assert!(error.to_string().starts_with("spec"), "{error}"),
                }
            }
        });
    }
    assert!(planned > 0);
}

#[test]
fn damage_to_any_field_of_an_example_is_planned_or_located() {
    mutate_specs(&documents_in(&examples("etcd")));
}

#[test]
fn damage_to_any_field_of_a_sample_is_planned_or_located() {
    let Some(folder) = requirements::samples("etcd") else { return };
    let mut objects = documents_in(&folder);
    // Left as they are, these blanks would end every reading before the damage.
    for (blank, filling) in crate::specs::BLANKS {
        let filled = |object: &Value| object.to_string().replace(blank, filling.trim_matches('"')).parse().unwrap();
        objects = objects.iter().map(filled).collect();
    }
    mutate_specs(&objects);
}

#[test]
fn damage_to_a_pod_a_node_or_the_record_never_costs_a_healthy_cluster_a_claim_or_two_members() {
    let healthy = World::healthy(3, json!({"size": 3, "pod": {"persistentVolumeClaimSpec": {}}})).observe();
    let (member, seen) = healthy.pods.first_key_value().unwrap();
    let (node, uid, time) = (seen.node.clone().unwrap(), &healthy.record.uid, "1970-01-01T00:00:00Z");
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let intact = json!({
        "record": healthy.record,
        "node": {
            "metadata": {"name": node, "labels": {"topology.kubernetes.io/zone": "a"}, "annotations": {"hold.stanchion.dev/a": "{}"}},
            "spec": {"unschedulable": false, "taints": [{"key": "a", "effect": "NoSchedule"}]},
            "status": {"conditions": ready},
        },
        "pod": {
            "metadata": {
                "name": member, "uid": seen.uid, "creationTimestamp": time, "labels": {"etcd_cluster": "example"},
                "annotations": {"etcd.version": "3.4.16"}, "ownerReferences": [{"uid": uid, "controller": true}],
            },
            "spec": {
                "nodeName": node, "restartPolicy": "Always",
                "containers": [{
                    "name": "etcd", "command": ["etcd", "--listen-client-urls=http://a:2379"],
                    "volumeMounts": [{"name": "data", "mountPath": "/var/etcd"}],
                }],
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": member}}],
            },
            "status": {
                "phase": "Running", "podIP": seen.ip, "conditions": ready,
                "containerStatuses": [{"name": "etcd", "restartCount": 1, "state": {"running": {"startedAt": time}}}],
            },
        },
    });
    let picture = |objects: &Value| {
        let mut picture =
            Picture { record: Record::deserialize(&objects["record"]).unwrap_or_default(), ..healthy.clone() };
        // An object that does not decode fails its whole list, and there is no picture.
        let pod = observe::pod(&Deserialize::deserialize(&objects["pod"]).ok()?, uid, picture.now);
        let seen = observe::node(&Deserialize::deserialize(&objects["node"]).ok()?);
        picture.pods.remove(member);
        picture.pods.extend(pod);
        Arc::make_mut(picture.nodes.as_mut()?).insert(node.clone(), seen);
        Some(picture)
    };
    assert!(plan(&picture(&intact).unwrap()).members.values().eq(&[true; 3]));
    every_field(&intact, |mutated| {
        for plan in picture(&mutated.value).into_iter().flat_map(plans) {
            let mut steps = plan.steps.iter().chain(&plan.independent_steps);
            assert!(!steps.any(|step| matches!(step, Step::DeleteClaim { .. })), "{plan:#?}");
        }
    });
}
