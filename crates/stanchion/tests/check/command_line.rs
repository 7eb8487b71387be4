//! Paths, output, exit codes and secrets.

use serde_json::json;
use stanchion_fault_injection::mutation::examples;

use crate::program::*;

#[test]
fn every_example_passes_without_a_warning() {
    let report = report_on(&examples(""), ".", b"");
    assert_eq!(findings(&report), [""; 0]);
    assert!(report["checked"].as_u64().unwrap() >= 14, "{report}");
}

#[test]
fn a_finding_has_file_line_object_field_and_remedy_in_both_formats() {
    let folder = folder(&[("a.yaml", &etcd("EtcdCluster", "spec:\n  size: 9"))]);
    let text = "a.yaml:5: error: EtcdCluster a/a: spec.size: set it between 1 and 7\n\
                1 checked, 0 skipped: 1 error, 0 warnings.\n";
    assert_eq!(run(folder.path(), &["a.yaml"], b""), (1, text.to_owned()));
    let finding = json!({
        "severity": "error", "file": "a.yaml", "line": 5, "object": "EtcdCluster a/a", "field": "spec.size",
        "message": "set it between 1 and 7",
    });
    let expected = json!({"checked": 1, "skipped": 0, "errors": 1, "warnings": 0, "findings": [finding]});
    assert_eq!(report_on(folder.path(), "a.yaml", b""), expected);
}

#[test]
fn warnings_alone_exit_with_0_and_an_unreadable_file_stops_no_other() {
    let folder = folder(&[("a.yaml", &etcd("EtcdCluster", "spec: {size: 3, colour: blue}")), ("b.yaml", "a: [")]);
    assert_eq!(run(folder.path(), &["a.yaml"], b"").0, 0);
    let (code, printed) = run(folder.path(), &["absent.yaml", "b.yaml", "a.yaml"], b"");
    assert!(printed.starts_with("absent.yaml: error: cannot read it"), "{printed}");
    assert!(code == 1 && printed.ends_with("1 checked, 0 skipped: 2 errors, 1 warning.\n"), "{printed}");
    assert_eq!(run(folder.path(), &[], b"").0, 1);
}

#[test]
fn a_folder_is_searched_but_not_its_hidden_files_or_unrendered_charts() {
    let group = kops("InstanceGroup", "spec: {role: Node}");
    let cluster = kops("Cluster", "spec: {subnets: [{zone: eu-west-1a}]}");
    let folder = folder(&[
        ("deep/er/a.YML", &group),
        ("state/a/config", &cluster),
        ("state/a/instancegroup/a", &group),
        ("chart/Chart.yaml", "name: chart"),
        ("chart/values.yaml", "hcloudApiToken: ''\nclusterName: a"),
        ("chart/templates/a.yaml", "{{ if }}: ["),
        (".git/a.yaml", "["),
        ("kustomization.yaml", "resources: [deep]"),
        ("other/config.json", r#"{"namespace": "Other", "colour": "blue"}"#),
        ("notes.txt", "["),
    ]);
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", folder.path().join("deep/circle")).unwrap();
    assert_eq!(run(folder.path(), &["."], b""), (0, "3 checked, 4 skipped: 0 errors, 0 warnings.\n".to_owned()));
}

#[test]
fn documents_and_lists_are_checked_one_by_one_and_foreign_kinds_skipped() {
    let foreign = [
        object("cluster.x-k8s.io/v1beta1", "Cluster", "spec: 7"),
        object("etcd.example.com/v1", "EtcdCluster", ""),
        object("policy.example.com/v1", "FederatedQuota", ""),
        object("v1", "ConfigMap", "data: {config.json: '{oops'}"),
    ];
    let report = report(foreign.join("---\n"));
    assert_eq!((findings(&report), &report["skipped"]), (vec![], &json!(4)));

    let item =
        |name| format!("- {{apiVersion: types.kubefed.io/v1beta1, kind: FederatedJob, metadata: {{name: {name}}}}}");
    for list in ["List", "FederatedJobList"] {
        let text = format!("{}---\nkind: {list}\nitems:\n{}\n{}\n", foreign[0], item("a"), item("b"));
        expect(&text, &["8 error spec: it is missing", "9 error spec: it is missing"]);
    }
    expect("colour: blue", &["1 warning : this has no kind"]);
}

#[test]
fn no_secret_of_a_file_is_printed() {
    let secret = |rest: &str| federated("Secret", &format!("spec:\n  template: {rest}"));
    let files = [
        secret("{data: {password: hunter2!}}"),
        secret("{data: hunter2}"),
        secret("{stringData: {password: [hunter2]}}"),
        secret("\n    stringData:\n      password: !hunter2"),
        secret("\n    stringData:\n      password: *hunter2"),
        secret("\n    stringData:\n      password: \"hunter2\\q\""),
        secret("\n    stringData:\n      password: hunter2\n      password: hunter2"),
        secret("{}\n  overrides: [{clusterName: a, clusterOverrides: [{path: /data/a, value: hunter2}]}]"),
        federated("Secret", "stringData: {password: hunter2}"),
        object(
            "core.kubefed.io/v1beta1",
            "KubeFedCluster",
            "spec: {apiEndpoint: a, secretRef: {name: a}, proxyURL: 'ftp://me:hunter2@proxy'}",
        ),
        etcd("EtcdBackup", "spec: {clusterName: a, s3: {path: a/b, awsSecret: AKIA/hunter2}}"),
        etcd("EtcdBackup", "spec: {etcdEndpoints: ['https://root:hunter2@a'], s3: {path: a/b}}"),
        etcd("EtcdCluster", "spec: {size: 1, selfHosted: {bootMemberClientEndpoint: 'root:hunter2@a'}}"),
        etcd("EtcdCluster", "spec: {size: 1, pod: {etcdEnv: [{name: ETCD_NAME, value: hunter2}]}}"),
        r#"{"hcloud_api_token": ["hunter2"]}"#.to_owned(),
        r#"{"hcloud_api_tokn": "hunter2"}"#.to_owned(),
        r#"{"hcloud_api_token": "hunter2" "lease_name": "a"}"#.to_owned(),
        "Resources: {A: {Type: AWS::RDS::DBInstance, Properties: hunter2}}".to_owned(),
        "Resources:\n  A: !hunter2".to_owned(),
        "clusterName: a\nkeyName: b\nkubelet: {token: hunter2}".to_owned(),
    ];
    for file in files {
        assert!(!findings(&report(&file)).is_empty(), "{file}");
        for format in ["text", "json"] {
            let (_, printed) = run(".".as_ref(), &["-o", format, "-"], file.as_bytes());
            assert!(!printed.contains("hunter2"), "{printed}");
        }
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let (_, printed) = run(".".as_ref(), &["-"], federated("Job", "spec: {}\n\"\\e[2J\\n\": 1").as_bytes());
    assert!(printed.lines().count() == 2 && !printed.contains('\x1b'), "{printed:?}");
}

#[test]
fn the_manuals_json_is_what_is_printed() {
    let cluster = std::fs::read_to_string(examples("etcd/cluster.yaml")).unwrap().replace("size: 3", "size: 9");
    let (_, printed) = run(folder(&[("cluster.yaml", &cluster)]).path(), &["-o", "json", "cluster.yaml"], b"");
    let shown = format!("$ stanchion check -o json cluster.yaml\n{printed}```");
    assert!(stanchion_lab::manual::section("check", "JSON").unwrap().contains(&shown), "{printed}");
}
