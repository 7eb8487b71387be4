//! Mutated objects of every kind, and damaged copies, through decoding and the planners.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use stanchion_fault_injection::mutation::{documents_in, every_field, every_field_briefly, examples};
use stanchion_federation::api::cluster::{KubeFedCluster, Topology};
use stanchion_federation::api::config::{KubeFedConfig, Settings};
use stanchion_federation::api::crd::Crd;
use stanchion_federation::api::dns::{ClusterDns, Domain, IngressRecord, ServiceRecord};
use stanchion_federation::api::federated::Federated;
use stanchion_federation::api::preference::{Preference, PreferenceSpec};
use stanchion_federation::api::rollout::RolloutPolicy;
use stanchion_federation::api::type_config::{TypeConfig, TypeSpec};
use stanchion_federation::api::{Invalid, Labels, Scope, decode};
use stanchion_federation::plan::copy::{Observation, ObservedCopy};
use stanchion_federation::plan::placement::{Cluster, Deletion, DesiredState, NamespacePlacement, PlanInput};
use stanchion_federation::plan::report::{Policy, report};
use stanchion_federation::plan::schedule::{Candidate, Workload, schedule};
use stanchion_federation::plan::step::{ClusterInput, Step, next_step};
use stanchion_federation::plan::{dns, fields};
use stanchion_lab::requirements;

use crate::{input, object, types, yaml};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
/// The kinds and the fields that `examples/` lacks.
const OTHERS: &str = "
- {kind: KubeFedCluster, spec: {apiEndpoint: a, caBundle: YQ==, secretRef: {name: a}, proxyURL: 'http://b', disabledTLSValidations: ['*']}}
- kind: KubeFedConfig
  spec:
    controllerDuration: {availableDelay: 1s, unavailableDelay: 2s}
    leaderElect: {leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 5s}
    clusterHealthCheck: {period: 1s, failureThreshold: 1}
    featureGates: [{name: PushReconciler, configuration: Enabled}]
- {kind: IngressDNSRecord, spec: {hosts: [a.example.com], recordTTL: 5}}
- kind: ReplicaSchedulingPreference
  spec: {targetKind: FederatedDeployment, totalReplicas: 9, clusters: {'*': {weight: 1, minReplicas: 1, maxReplicas: 5}, cluster2: {weight: 2}}}
  status: {clusters: [{name: cluster2, replicas: 4, state: Scheduled, capacity: 5}]}
- kind: FederatedSecret
  metadata: {name: a, deletionTimestamp: '2026-01-01T00:00:00Z', finalizers: [kubefed.io/sync-controller], annotations: {kubefed.io/deleteoption: '{}'}}
  spec: {placement: {clusters: [{name: cluster2}]}, template: {stringData: {a: b}}}
  status: {observedGeneration: 1, clusters: [{name: cluster2}], receipts: [{cluster: cluster2, digest: '1'}]}
";

fn copy() -> Value {
    let owned = json!({"f:spec": {"f:replicas": {}, "f:ports": {"k:{\"port\":80}": {".": {}, "f:port": {}}}}});
    let owner =
        |manager, operation| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": owned});
    json!({
        "metadata": {
            "name": "a", "uid": "1", "resourceVersion": "2", "labels": {"kubefed.io/managed": "true"},
            "annotations": {"stanchion.dev/origin": "created"},
            "managedFields": [owner("stanchion", "Apply"), owner("controller-manager", "Update")],
        },
        "spec": {"replicas": 2, "ports": [{"port": 80}], "strategy": {"type": "Recreate"}},
        "status": {"readyReplicas": 1},
    })
}

/// The step in a cluster that has `observed`, which is also reported on.
fn propagate(input: &PlanInput, observed: Option<Arc<ObservedCopy>>) -> Step {
    let cluster = Cluster { name: "cluster2", labels: &Labels::from([("region".into(), "eu".into())]) };
    let desired = input.desired(cluster, Deletion::Alone);
    if input.spec().is_err() && !input.object.meta.is_deleting() && !input.is_system_namespace() {
        assert_eq!(desired, DesiredState::Untouched, "an invalid spec is not an empty one");
    }
    let targets = [ClusterInput::new(cluster, desired, Observation::Known(observed))];
    let step = next_step(input, &targets[0], true);
    let status = report(input, &targets, Policy { adopts: true, inlines_status: true }, None, NOW).status;
    assert!(!status.conditions.is_empty());
    step
}

fn divide(spec: &PreferenceSpec, preference: &Preference, settings: &Settings) {
    let candidate = |name| Candidate {
        name,
        workload: (name != "cluster3").then_some(Workload {
            replicas: 3,
            ready: 1,
            running: 2,
            unschedulable: Some(1),
        }),
        since: NOW,
        is_draining: false,
        previous: preference.status.share(name).cloned(),
    };
    let candidates = ["cluster1", "cluster2", "cluster3"].map(candidate);
    let plan = schedule(spec, "a", &candidates, settings.delays, NOW).unwrap();
    assert!(plan.unplaced <= spec.total_replicas.into(), "{plan:?}");
}

fn plan(kind: &str, json: &str, observed: &Arc<ObservedCopy>) -> Result<(), Invalid> {
    let topology = Topology { zones: vec!["a".into()], region: "eu".into() };
    let load_balancer = decode("", r#"{"ingress": [{"ip": "192.0.2.1"}]}"#)?;
    let (entries, resolved) = ([ClusterDns { cluster: "a".into(), load_balancer, topology }], dns::Resolved::new());
    let even = r#"{"spec": {"targetKind": "FederatedDeployment", "totalReplicas": 5}}"#;
    let placed = || object("placement: {clusterSelector: {}}");
    match kind {
        "KubeFedCluster" => drop(KubeFedCluster::parse(json).spec?),
        "KubeFedConfig" => {
            let preference = Preference::parse(even);
            divide(&preference.spec.clone()?, &preference, &KubeFedConfig::parse(json).spec?);
        }
        "ReplicaSchedulingPreference" => {
            let preference = Preference::parse(json);
            divide(&preference.spec.clone()?, &preference, &Settings::defaults(Scope::Cluster)?);
        }
        "FederatedTypeConfig" => {
            let types = TypeConfig::parse(json).spec?;
            assert!(Crd::of_type(&types).iter().all(|crd| crd.manifest()["spec"].is_object()));
            propagate(&input(&types, &placed()), None);
        }
        "RolloutPolicy" => crate::rollout::run_to_the_end(RolloutPolicy::parse(json).strategy().map_err(Clone::clone)?),
        "Domain" => {
            let Domain { domain } = decode("domain", json)?;
            dns::service_endpoints(&placed().meta.key(), &Default::default(), &domain, &entries, &resolved);
        }
        "ServiceDNSRecord" => {
            let record = ServiceRecord::parse(json);
            dns::service_endpoints(&record.meta.key(), &record.spec?, "example.com", &entries, &resolved);
        }
        "IngressDNSRecord" => drop(dns::ingress_endpoints(&IngressRecord::parse(json).spec?, &entries, &resolved)),
        _ => {
            let own = TypeSpec::defaults().find(|types| types.federated.name == kind);
            let (types, object) = (own.unwrap_or_else(|| types("ConfigMap")), Federated::parse(json));
            propagate(&input(&types, &object), Some(Arc::clone(observed)));
            if types.is_namespace() {
                propagate(
                    &PlanInput {
                        namespace: NamespacePlacement::Found(&object),
                        ..input(&crate::types("Job"), &placed())
                    },
                    None,
                );
            }
            object.spec?;
        }
    }
    Ok(())
}

type Mutator = fn(&Value, &mut dyn FnMut(&Value));

fn damage(objects: Vec<Value>, mutate: Mutator) {
    let (observed, mut planned) = (Arc::new(ObservedCopy::parse(&copy().to_string(), &types("Deployment"))), 0);
    for object in &objects {
        let is_ours = object
            .get("apiVersion")
            .is_none_or(|it| ["fed", "stanchion"].iter().any(|word| it.as_str().unwrap().contains(word)));
        let Some(kind) = object["kind"].as_str().filter(|_| is_ours) else { continue };
        mutate(object, &mut |damaged| match plan(kind, &damaged.to_string(), &observed) {
            Ok(()) => planned += 1,
            Err(Invalid { field, problem }) => assert!(!field.is_empty() && !problem.is_empty()),
        });
    }
    assert!(planned > 0);
}

#[test]
fn damage_to_any_field_of_our_own_objects_is_planned_or_located() {
    let mut objects = documents_in(&examples("federation"));
    objects.extend(yaml(OTHERS).as_array().unwrap().iter().cloned());
    objects.push(types("Service").manifest("system"));
    damage(objects, |intact, check| every_field(intact, |damaged| check(&damaged.value)));
}

#[test]
fn damage_to_any_field_of_a_sample_is_planned_or_located() {
    let Some(folder) = requirements::samples("federation") else { return };
    damage(documents_in(&folder), |intact, check| every_field_briefly(intact, |damaged| check(&damaged.value)));
}

#[test]
fn no_damage_to_a_copy_in_a_member_gets_it_deleted() {
    let (types, object) = (types("Deployment"), object("{placement: {clusterSelector: {}}, retainReplicas: true}"));
    every_field(&copy(), |damaged| {
        let observed = ObservedCopy::parse(&damaged.value.to_string(), &types);
        assert!(!matches!(propagate(&input(&types, &object), Some(Arc::new(observed))), Step::Delete));
        assert!(fields::claim(&damaged.value).is_object());
        assert!(fields::as_merge_patch(&damaged.value, json!({"spec": {}})).is_object());
    });
}
