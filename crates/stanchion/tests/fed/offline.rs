//! What needs no cluster.

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::program::{self, Ended};

fn fed(arguments: &str, stdin: &str) -> Result<Ended> {
    let home = tempfile::tempdir()?;
    let mut command = program::command(env!("CARGO_BIN_EXE_stanchion"), &format!("fed {arguments}"), home.path());
    program::run_blocking(&mut command, stdin.as_bytes())
}

fn federate(arguments: &str, stdin: &str) -> Vec<Value> {
    let printed = fed(&format!("federate {arguments}"), stdin).unwrap().succeeded().unwrap();
    serde_saphyr::from_multiple(&printed).unwrap()
}

fn refusal(arguments: &str, stdin: &str) -> String {
    let ended = fed(arguments, stdin).unwrap();
    assert_eq!(ended.code, Some(1), "{ended:?}");
    ended.stderr
}

#[test]
fn federate_reads_stdin_and_strips_what_one_cluster_assigned() {
    let originals = "
apiVersion: v1
kind: Service
metadata: {name: a, namespace: shop, uid: '1', labels: {tier: web}}
spec: {clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30000}]}
status: {loadBalancer: {}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}, spec: {finalizers: [kubernetes]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data: {word: 'no', number: '010', script: \"one\\ntwo\\n\\n\"}
";
    let printed = federate("-f -", originals);
    let templates: Vec<_> = printed.iter().map(|object| object["spec"]["template"].clone()).collect();
    assert_eq!(
        templates,
        [
            json!({"metadata": {"labels": {"tier": "web"}}, "spec": {"ports": [{"port": 80}]}}),
            json!({"spec": {"clusterIP": "None"}}),
            json!({}),
            json!({"data": {"word": "no", "number": "010", "script": "one\ntwo\n\n"}}),
        ]
    );
    assert_eq!(
        (&printed[2]["kind"], &printed[2]["metadata"]),
        (&json!("FederatedNamespace"), &json!({"name": "shop", "namespace": "shop"}))
    );
    assert_eq!(printed[0]["spec"]["placement"], json!({"clusterSelector": {"matchLabels": {}}}));
}

#[test]
fn federate_keeps_annotations_apart_from_those_that_servers_and_kubectl_set() {
    let kept = json!({
        "service.beta.kubernetes.io/aws-load-balancer-scheme": "internal",
        "kubectl.kubernetes.io/default-container": "web",
        "volume.beta.kubernetes.io/storage-class": "fast",
    });
    let mut annotations = kept.clone();
    for generated in [
        "kubectl.kubernetes.io/last-applied-configuration",
        "deployment.kubernetes.io/revision",
        "pv.kubernetes.io/bind-completed",
        "volume.kubernetes.io/selected-node",
    ] {
        annotations[generated] = "1".into();
    }
    let original =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a", "annotations": annotations}});
    assert_eq!(
        federate("-f -", &original.to_string())[0]["spec"]["template"],
        json!({"metadata": {"annotations": kept}})
    );
}

#[test]
fn federate_leaves_out_the_token_of_a_service_account() {
    let original = "
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: a, annotations: {kubernetes.io/service-account.name: ci, kubernetes.io/service-account.uid: '1'}}
data: {token: aG9zdA==, ca.crt: Y2E=, namespace: YQ==}
";
    let template = &federate("-f -", original)[0]["spec"]["template"];
    assert_eq!(template["data"], json!({}));
    assert_eq!(template["metadata"]["annotations"], json!({"kubernetes.io/service-account.name": "ci"}));
}

#[test]
fn federate_reads_every_file_and_gives_the_namespace_to_objects_that_lack_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{apiVersion: v1, kind: ConfigMap, metadata: {name: first}}").unwrap();
    let stdin = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: placed, namespace: other}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: global}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: own}}
";
    let printed = federate(&format!("-f {} -f - -n shop", file.path().display()), stdin);
    assert_eq!(
        printed.iter().map(|object| object["metadata"].clone()).collect::<Value>(),
        json!([
            {"name": "first", "namespace": "shop"},
            {"name": "placed", "namespace": "other"},
            {"name": "global"},
            {"name": "own", "namespace": "own"},
        ])
    );
}

#[test]
fn join_refuses_a_context_that_would_expose_credentials_unless_asked() {
    let cases = [
        (json!({"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}), "an unverified server"),
        (json!({"server": "http://127.0.0.1:1"}), "in plain text"),
        (json!({"server": "https://127.0.0.1:1", "proxy-url": "http://me:hunter2@127.0.0.1:1"}), "holds credentials"),
    ];
    for (member, words) in cases {
        let kubeconfig = json!({
            "current-context": "host",
            "clusters": [{"name": "host", "cluster": {"server": "http://127.0.0.1:1"}}, {"name": "east", "cluster": member}],
            "contexts": (["host", "east"].map(|name| json!({"name": name, "context": {"cluster": name}}))),
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let join = format!("--kubeconfig {} join east", file.path().display());
        let message = refusal(&join, "");
        assert!(message.contains(words) && message.contains("--allow-insecure"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
        // With the flag it gets as far as its first request.
        let failure = refusal(&format!("{join} --allow-insecure"), "");
        assert!(failure.contains("the host cluster"), "{failure}");
    }
}

#[test]
fn bad_input_is_named() {
    let cases = [
        ("federate -f -", "", "holds no object"),
        ("federate -f -", "kind: Secret", "stdin:1: apiVersion is missing"),
        ("federate -f -", "{apiVersion: v1, kind: Secret}", "metadata.name is missing"),
        ("federate -f -", "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: 1}}", "put it in quotes"),
        ("federate", "", "required"),
        ("enable -f -", "kind: Secret", "stdin:1: kind: expected EnableTypeDirective"),
        (
            "run --kubefed-config -",
            "kind: KubeFedConfig\nspec:\n  leaderElect: {retryPeriod: soon}",
            "stdin:3: spec.leaderElect.retryPeriod",
        ),
        ("run --rest-config-qps=100 --rest-config-burst=200 --v=2", "", "cannot load a kubeconfig"),
        ("confirm shop", "", "namespace/NAME or cluster/NAME"),
        ("status -n ../x", "", "lower-case"),
    ];
    for (arguments, stdin, words) in cases {
        let message = refusal(arguments, stdin);
        assert!(message.contains(words), "{arguments}: {message}");
    }
}

#[test]
fn federate_names_the_types_that_are_not_enabled_by_default() {
    let chart = "
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}
";
    let ended = fed("federate -f -", chart).unwrap();
    let commands: Vec<_> =
        ended.stderr.lines().filter_map(|line| line.strip_prefix("  stanchion fed enable ")).collect();
    assert_eq!((ended.code, commands), (Some(0), vec!["horizontalpodautoscaler.autoscaling", "persistentvolumeclaim"]));
}
