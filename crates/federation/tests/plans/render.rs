//! From a spec to a copy, or to the words that say why there is none.

use proptest::prelude::*;
use serde_json::{Value, json};
use stanchion_federation::api::cluster::KubeFedCluster;
use stanchion_federation::api::federated::Federated;
use stanchion_federation::api::{Key, Labels};
use stanchion_federation::plan::placement::Cluster;
use stanchion_federation::plan::render::{DesiredCopy, render};

use crate::{object, types, yaml};

fn rendered(kind: &str, object: &Federated, scheduled: Option<u64>) -> Result<DesiredCopy, String> {
    let (spec, cluster) =
        (object.spec.as_ref().map_err(ToString::to_string)?, Cluster { name: "eu", labels: &Labels::new() });
    render(&types(kind).target, &Key::new("shop", "a"), spec, cluster, scheduled).map_err(|fault| fault.message)
}

fn with_edits(rest: &str, edits: &str) -> Federated {
    object(&format!("{rest}\noverrides: [{{clusterName: eu, clusterOverrides: [{edits}]}}]"))
}

#[test]
fn a_pasted_object_loses_what_belongs_to_a_server() {
    let pasted = object(
        "template:
          kind: Other
          status: {}
          metadata:
            {name: b, namespace: c, uid: '1', resourceVersion: '2', finalizers: [x],
             annotations: {deployment.kubernetes.io/revision: '3', team: web}}",
    );
    let expected = "{apiVersion: apps/v1, kind: Deployment,
        metadata: {name: a, namespace: shop, annotations: {team: web}, labels: {kubefed.io/managed: 'true'}}}";
    assert_eq!(rendered("Deployment", &pasted, None).unwrap().body, yaml(expected));
    assert_eq!(pasted.warnings().len(), 1);
}

#[test]
fn each_mistake_is_named_with_its_field() {
    let cases = [
        (
            "{path: 'spec.args[0]'}",
            r#"clusterOverrides[0].path: "spec.args[0]" is not a JSON Pointer: write "/spec/args/0""#,
        ),
        ("{path: /kind}", "spec.overrides[0].clusterOverrides[0].path: /kind cannot be overridden"),
        ("{path: /a}, {path: /a}", "spec.overrides[0].clusterOverrides[1].path: /a appears twice"),
        ("{path: /a, op: move}", "spec.overrides[0].clusterOverrides[0].op: expected one of"),
        ("{path: /metadata, value: {name: other}}", "the override of /metadata: it would change the name"),
        ("{path: /apiVersion, value: ../../api/v1}", "apiVersion: write a version"),
        ("{path: /metadata/labels, value: 3}", "metadata.labels: expected a mapping"),
    ];
    for (edits, expected) in cases {
        let message = rendered("ConfigMap", &with_edits("", edits), None).err().unwrap();
        assert!(message.contains(expected), "{message}");
    }
    let twice = object("overrides: [{clusterName: eu}, {clusterName: eu}]");
    assert_eq!(twice.spec.unwrap_err().to_string(), "spec.overrides[1]: eu has two entries: merge them");
    assert_eq!(
        object("retainReplicas: hunter2").spec.unwrap_err().to_string(),
        "spec.retainReplicas: expected a boolean"
    );
}

#[test]
fn a_stored_null_is_an_absent_field() {
    let edited = with_edits("retainReplicas: null", "{op: null, path: /data, value: {a: b}}");
    assert_eq!(rendered("ConfigMap", &edited, None).unwrap().body["data"]["a"], "b");
    let cluster = r#"{"spec": {"apiEndpoint": "a:1", "secretRef": {"name": "b"}, "caBundle": null, "proxyURL": null}}"#;
    assert_eq!(KubeFedCluster::parse(cluster).spec.unwrap().proxy, None);
}

#[test]
fn a_plan_beats_an_override_which_beats_retention() {
    let replicas = |edits, scheduled| {
        let desired = rendered(
            "Deployment",
            &with_edits("retainReplicas: true\ntemplate: {spec: {replicas: 1}}", edits),
            scheduled,
        )
        .unwrap();
        (desired.body["spec"]["replicas"].as_u64().unwrap(), desired.retains_replicas)
    };
    assert_eq!(replicas("", None), (1, true));
    assert_eq!(replicas("{path: /spec/replicas, value: 2}", None), (2, false));
    assert_eq!(replicas("{path: /spec/replicas, value: 2}", Some(3)), (3, false));
}

#[test]
fn a_template_too_deep_for_a_tree_fails_by_itself() {
    let deep = format!(
        r#"{{"metadata": {{"name": "a"}}, "spec": {{"template": {{"x": {}{}}}}}}}"#,
        "[".repeat(500),
        "]".repeat(500)
    );
    let object = Federated::parse(&deep);
    assert_eq!(object.meta.name, "a");
    assert!(rendered("ConfigMap", &object, None).err().unwrap().contains("recursion limit"));
}

fn any_json() -> impl Strategy<Value = Value> {
    let word = || {
        prop::sample::select(
            &["metadata", "labels", "name", "spec", "data", "stringData", "apiVersion", "0", "-1", "-"][..],
        )
    };
    let leaf = prop_oneof![Just(Value::Null), any::<i8>().prop_map(Value::from), word().prop_map(Value::from)];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        let map = prop::collection::vec((word(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 3 => map]
    })
}

proptest! {
    #[test]
    fn whatever_the_spec_a_copy_has_its_name_and_our_label(
        template in any_json(),
        value in any_json(),
        path in "(/(metadata|labels|name|data|spec|0|-1|-)){1,3}",
        op in "add|remove|replace",
    ) {
        let overrides = json!([{"clusterName": "eu", "clusterOverrides": [{"op": op, "path": path, "value": value}]}]);
        let object = Federated::parse(&json!({"spec": {"template": template, "overrides": overrides}}).to_string());
        if let Ok(DesiredCopy { body, .. }) = rendered("Secret", &object, None) {
            let meta = &body["metadata"];
            let identity = [&body["kind"], &meta["name"], &meta["namespace"], &meta["labels"]["kubefed.io/managed"]];
            prop_assert_eq!(identity, ["Secret", "a", "shop", "true"]);
        }
    }
}
