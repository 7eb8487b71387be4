//! What is said of each tool's files.

use serde_json::json;
use stanchion_control::cel;
use stanchion_fault_injection::mutation::{documents_in, examples};

use crate::program::*;

#[test]
fn kops_objects() {
    expect(&kops("InstanceGroup", "spec:\n  role: Worker"), &["5 error spec.role: unknown role"]);
    expect(&kops("InstanceGroop", ""), &["2 error kind: expected Cluster or InstanceGroup"]);
    let karpenter = kops("InstanceGroup", "spec:\n  role: Node\n  manager: Karpenter");
    expect(&karpenter, &[]);
    let spotinst = "kind: InstanceGroup\nmetadata: {name: a, labels: {spotinst.io/hybrid: 'true'}}\nspec: {role: Node, manager: CloudGroup}";
    expect(spotinst, &["3 warning spec.manager: this group"]);
    let masters = kops("InstanceGroup", "spec:\n  role: Master\n  rollingUpdate:\n    maxUnavailable: 2");
    expect(&masters, &["7 warning spec.rollingUpdate.maxUnavailable: unlike kops"]);
    expect(&masters.replace("Master", "Node"), &[]);
    expect(&kops("Cluster", "spec:\n  cloudProvider: gce"), &["5 warning spec.cloudProvider: cluster a runs on gce"]);
    expect("kind: Cluster\nmetadata: {name: a}\nspec: {}", &["3 error spec.subnets: no subnet has a zone"]);
}

#[test]
fn etcd_clusters_of_both_apis() {
    for (api_version, kind) in
        [("etcd.database.coreos.com/v1beta2", "EtcdCluster"), ("etcd.coreos.com/v1beta1", "Cluster")]
    {
        let cluster = |rest: &str| object(api_version, kind, &format!("spec:\n  size: 3\n  {rest}"));
        expect(&object(api_version, kind, ""), &["1 error spec: this field is required"]);
        expect(&cluster("version: latest"), &["6 error spec.version: \"latest\" is not a version"]);
        expect(&cluster("version: 3.5.1"), &["6 warning spec.version: 3.5.0 to 3.5.2 can lose writes"]);
        expect(
            &cluster("pod:\n    tolerations:\n    - {}\n    - 7"),
            &["9 error spec.pod.tolerations[1]: expected a mapping"],
        );
        expect(&cluster("service: {}"), &["6 warning spec.service: this is not supported"]);
        expect(
            &cluster("pod: {persistentVolumeClaimSpec: {}}"),
            &["6 warning spec.pod.persistentVolumeClaimSpec: the"],
        );
        expect(&cluster("backup: {pv: {}}"), &["6 warning spec.backup.storageType: PersistentVolume is not supported"]);
        expect(
            &cluster("backup: {storageType: S3, maxBackups: 5}"),
            &["6 warning spec.backup: it names no bucket", "6 warning spec.backup: a lost quorum"],
        );
    }
    let misplaced = object("etcd.coreos.com/v1beta1", "EtcdCluster", "spec: {size: 1}");
    expect(&misplaced, &["1 error apiVersion: this is not served: write etcd.database.coreos.com/v1beta2"]);
}

#[test]
fn etcd_backups_and_restores() {
    expect(&etcd("EtcdBackup", "spec:\n  clusterName: a\n  s3:\n    path: a"), &["7 error spec.s3.path: "]);
    expect(&etcd("EtcdRestore", "spec:\n  s3: {path: a/b}"), &["4 warning spec.confirmClusterID: a healthy"]);
    expect(&etcd("EtcdRestore", "spec:\n  s3: {path: a/b}\n  etcdClustre: {}"), &["6 error spec.etcdClustre: "]);
    let creating = etcd("EtcdRestore", "spec:\n  s3: {path: a/b}\n  clusterSpec:\n    size: 0");
    expect(&creating, &["7 error spec.clusterSpec.size: set it between 1 and 7"]);
}

#[test]
fn federated_objects_of_any_type() {
    for target in ["ConfigMap", "Gadget"] {
        let spec = |rest: &str| federated(target, &format!("spec:\n  {rest}"));
        expect(
            &federated(target, "data: {}"),
            &["1 error spec: it is missing: add it", "4 warning data: this is ignored"],
        );
        expect(&spec("placment: {}"), &["5 error spec.placment: no such field"]);
        expect(&spec("placement:\n    clusters: [a]"), &["6 error spec.placement.clusters[0]: expected a mapping"]);
        expect(&spec("placement: {clusters: [], clusterSelector: {}}"), &["5 warning spec.placement: this has both"]);
        expect(&spec("template: {metadata: {annotations: {a: b}}}"), &["5 warning spec.template.metadata.annotations"]);
        expect(
            &spec("overrides:\n  - {clusterName: a}\n  - {clusterName: b, clusterOverrides: [{path: /data/a}]}"),
            &["7 error spec.overrides[1]: the override of /data/a: the template has no /data"],
        );
        expect(&spec("retainReplicas: yes"), &[]);
    }
    expect(&federated("Namespace", "spec: {}").replace("name: a", "name: b"), &["3 error metadata.name: it must be a"]);
    let in_own_group = object("example.com/v1", "FederatedGadget", "spec: {placement: {clusterNames: [a]}}");
    expect(&in_own_group, &["4 error spec.placement.clusterNames: KubeFed dropped this field"]);
}

#[test]
fn kubefeds_other_kinds() {
    let core = |kind, rest| object("core.kubefed.io/v1beta1", kind, rest);
    expect(&core("KubeFedCluster", "spec: {apiEndpoint: a}"), &["4 error spec.secretRef: this field is required"]);
    expect(&core("KubeFedClusters", ""), &["2 error kind: write Federated<Type> or one of KubeFedCluster"]);
    let config = |rest| core("KubeFedConfig", rest).replace("name: a", "name: kubefed");
    expect(&config(""), &[]);
    expect(&config("spec:\n  clusterHealthCheck: {period: soon}"), &["5 error spec.clusterHealthCheck.period: "]);
    let gate = config("spec:\n  featureGates:\n  - {name: Teleport, configuration: Enabled}");
    expect(&gate, &["6 error spec.featureGates[0].name: write one of PushReconciler"]);
    expect(
        &preference("spec:\n  targetKind: Deployment\n  totalReplicas: 3\n  rebalence: true"),
        &["5 error spec.targetKind: write FederatedDeployment", "7 warning spec.rebalence: no such field"],
    );
    let dns = |kind, rest| object("multiclusterdns.kubefed.io/v1alpha1", kind, rest);
    expect(&dns("Domain", ""), &["1 error domain: this field is required"]);
    expect(&dns("ServiceDNSRecord", "spec: {domainRef: a, recordTTL: -1}"), &["4 error spec.recordTTL: set it to 0"]);
}

#[test]
fn rollout_policies() {
    let policy =
        |rest: &str| object("stanchion.dev/v1alpha1", "RolloutPolicy", &format!("spec:\n  selector: {{}}\n  {rest}"));
    expect(&policy("stages: [{clusterSelector: {}, soak: 10m}]"), &[]);
    expect(
        &policy("stages:\n  - clusterSelector: {}\n    aproval: true"),
        &["8 error spec.stages[0].aproval: no such field"],
    );
    expect(&policy("stages: [{clusters: [{name: a}], soak: 1d}]"), &["6 error spec.stages[0].soak: write a duration"]);
}

#[test]
fn kubefeds_older_groups_are_told_everything_to_change() {
    let old = "apiVersion: types.federation.k8s.io/v1alpha1
kind: FederatedJob
metadata:
  name: a
  annotations:
    federation.k8s.io/orphan: 'true'
spec:
  placement:
    clusterNames: [east, west]
  overrides:
  - clusterName: west
    clusterOverrides:
    - path: spec.parallelism
    - path: spec.completions";
    expect(
        old,
        &[
            "1 error apiVersion: this is not served: write types.kubefed.io/v1beta1",
            "6 warning metadata.annotations.federation.k8s.io/orphan: this is not read: write kubefed.io/orphan",
            "9 error spec.placement.clusterNames: KubeFed dropped this field: write `clusters: [{name: east}, {name: west}]`",
            "13 error spec.overrides[0].clusterOverrides[0].path: \"spec.parallelism\" is not a JSON Pointer: write \"/spec/parallelism\"",
            "14 error spec.overrides[0].clusterOverrides[1].path: ",
        ],
    );
    expect(
        &object("core.kubefed.k8s.io/v1alpha1", "FederatedCluster", "spec: {apiEndpoint: a, secretRef: {name: a}}"),
        &[
            "1 error apiVersion: this is not served: write core.kubefed.io/v1beta1",
            "2 error kind: this is not served: write KubeFedCluster",
        ],
    );
}

#[test]
fn the_floating_ip_config_by_itself_and_in_its_config_map() {
    let config = |rest: &str| format!("{{\n  \"hcloud_floating_ips\": [\"192.0.2.1\"],\n  {rest}\n}}");
    let in_map = |text: &str| {
        object("v1", "ConfigMap", &format!("data:\n  config.json: |\n    {}", text.replace('\n', "\n    ")))
    };
    for (rest, finding) in [
        (r#""lease_duration": "soon""#, "error lease_duration: write a number of seconds"),
        (r#""lease_nmae": "a""#, "warning lease_nmae: this is not a known setting; the nearest is lease_name"),
        (r#""node_label_selector": "edge""#, "warning node_label_selector: this now always applies"),
        (r#""lease_name": {}"#, "error lease_name: expected text or a number"),
    ] {
        expect(&config(rest), &[&format!("3 {finding}")]);
        expect(&in_map(&config(rest)), &[&format!("8 {finding}")]);
    }
    expect(&in_map(&config("\"a\": \"\\q\"")), &["8 error data.config.json: not valid YAML or JSON"]);
    let quoted = object("v1", "ConfigMap", r#"data: {config.json: "{\n\"hcloudFloatingIPs\": [\"a\"]}"}"#);
    expect(&quoted, &["4 error hcloudFloatingIPs: \"a\" is not an address"]);
    expect(r#"{"hcloud_floating_pis": ["192.0.2.1"]}"#, &["1 error hcloud_floating_pis: this is not a known setting"]);
    expect(r#"{"node_address_type": "external"}"#, &["1 warning : unless a variable narrows it"]);
    let (code, printed) = run(folder(&[("config.json", "")]).path(), &["config.json"], b"");
    assert!(code == 1 && printed.contains("config.json is empty"), "{printed}");
}

#[test]
fn templates_and_cluster_yaml() {
    expect("Resources:\n  A:\n    Type: AWS::SQS::Queue\n    Properties: {QueueName: !Ref AWS::StackName}", &[]);
    expect("Resources:\n  A:\n    Properties: !Ref B", &["2 error Resources.A.Type: expected a type"]);
    let parent = "Resources:\n  A:\n    Type: AWS::CloudFormation::Stack\n    Properties: {TemplateURL: child.yaml}";
    let alone = findings(&report_on(folder(&[("a.yaml", parent)]).path(), ".", b""));
    assert!(
        alone[0].starts_with("4 error Resources.A.Properties.TemplateURL: the nested stack's template"),
        "{alone:?}"
    );
    let both = folder(&[("a.yaml", parent), ("child.yaml", "Resources: 7")]);
    assert_eq!(report_on(both.path(), ".", b"")["errors"], 1);

    let cluster = |rest: &str| format!("clusterName: a\nkeyName: b\netcd:\n  {rest}");
    expect(&cluster("version: v3.3.17"), &[]);
    expect(&cluster("count: 0"), &["4 error etcd.count: expected from 1 to 99"]);
    expect(
        &cluster("tenancy: dedicated"),
        &["1 warning : without exported/, `stanchion diff` sees no change to etcd.tenancy", "3 warning etcd.version: "],
    );
}

#[test]
fn undefined_references_and_misspelt_keys_in_a_template() {
    let broken = "\
Parameters: {Env: {Type: String, Default: qa, AllowedValues: [dev, prod]}}
Resources:
  A: {Type: AWS::S3::Bucket, DeletionPolicy: retain, DependsOn: Nope, Properties: {BucketName: !Ref Missing}}
  B: {Type: AWS::S3::Bukcet, Properties: {BucketName: !Sub '${Gone.Arn}'}}
  C: {Type: AWS::S3::Bucket, Propertes: {BucketName: x}}";
    expect(
        broken,
        &[
            "1 error Parameters.Env.Default: this is not one of the AllowedValues",
            "3 error Resources.A.DeletionPolicy: expected one of Delete, Retain",
            "3 error Resources.A.DependsOn: there is no resource Nope",
            "3 error Resources.A.Properties.BucketName: there is no parameter or resource Missing",
            "4 error Resources.B.Properties.BucketName: there is no resource Gone",
            "4 warning Resources.B.Type: no such type is known: did you mean AWS::S3::Bucket?",
            "5 error Resources.C.Propertes: CloudFormation has no such key: did you mean Properties?",
        ],
    );
    let bucket = |rest: &str| format!("Resources: {{A: {{Type: AWS::S3::Bucket, {rest}}}}}");
    let cases = [
        ("Condition: Prod", "1 error Resources.A.Condition: there is no condition Prod"),
        ("Metadata: !If [Prod, a, b]", "1 error Resources.A.Metadata: there is no condition Prod"),
        ("Metadata: !FindInMap [M, a, b]", "1 error Resources.A.Metadata: there is no mapping M"),
        (
            "Metadata: !Ref AWS::Regoin",
            "1 error Resources.A.Metadata: there is no pseudo parameter AWS::Regoin: did you",
        ),
        (
            "Properties: {BuketName: a}",
            "1 warning Resources.A.Properties.BuketName: AWS::S3::Bucket has no such property: did",
        ),
    ];
    cases.iter().for_each(|(rest, finding)| expect(&bucket(rest), &[finding]));
    expect(
        &format!("{}\nOuputs: {{}}", bucket("")),
        &["2 error Ouputs: CloudFormation has no such key: did you mean Outputs?"],
    );
    expect(&bucket("Metadata: !Sub ['${!Shell} ${Own} ${A.Arn}', {Own: a}]"), &[]);
    expect(&format!("Transform: Count\n{}", bucket("Count: 2")), &[]);
    let sam = "Transform: AWS::Serverless-2016-10-31\nResources: {F: {Type: AWS::Serverless::Function}}\nOutputs: {O: {Value: ";
    expect(&format!("{sam}!Sub '${{FRole.Arn}} ${{ServerlessRestApi}}'}}}}"), &[]);
    expect(&format!("{sam}!Ref Other}}}}"), &["3 error Outputs.O.Value: there is no parameter or resource Other"]);
}

#[test]
fn waivers_for_diff() {
    expect("waivers:\n  - {resource: A, reason: b}", &[]);
    expect("waivers:\n  - {resource: A}", &["2 error : this waiver has no reason"]);
}

#[test]
fn maintenance_policies_and_plans() {
    let policy = |rest: &str| object("stanchion.dev/v1alpha1", "MaintenancePolicy", &format!("spec:\n  {rest}"));
    expect(&policy("maxUnavailable: 10%"), &[]);
    expect(&policy("maxunavailable: 1"), &["5 error spec.maxunavailable: Kubernetes is case-sensitive"]);
    expect(&policy("windows:\n  - {}\n  - {days: [mon-fri]}"), &["7 error spec.windows[1]: \"mon-fri\" is not a day"]);
    let gate = "gates:\n  - object:\n      {apiVersion: v1, kind: Pod, cel: 'object.a = 1'}";
    expect(&policy(gate), &["7 error spec.gates[0].object.cel: the expression is not valid CEL"]);

    let plan =
        |rest: &str| object("upgrade.cattle.io/v1", "Plan", &format!("spec:\n  upgrade: {{image: a}}\n  {rest}"));
    expect(&plan("version: 1.30"), &["6 error spec.version: expected text: put it in quotes"]);
    expect(&plan("version: v1\n  concurrency: 1"), &["4 warning spec.nodeSelector: without one"]);
    let labels = "version: v1\n  postCompleteLabels: {k3s: v1.33.4+k3s1}";
    expect(&plan(labels), &["7 error spec.postCompleteLabels: \"k3s\" gives no valid label"]);
    expect(&plan("version: v1\n  drain: {froce: true}"), &["7 error spec.drain.froce: unknown field"]);
}

#[test]
fn the_cel_rules_of_the_crds() {
    let spec = "spec:\n  apiEndpoint: https://a\n  secretRef: {name: a}\n  disabledTLSValidations: ['*', SubjectName]";
    let cluster = object("core.kubefed.io/v1beta1", "KubeFedCluster", spec);
    expect(&cluster, &["7 error spec.disabledTLSValidations: * must stand alone"]);
    // A rule and the controller both refuse this, and it is said once.
    let config = object("core.kubefed.io/v1beta1", "KubeFedConfig", "spec:\n  leaderElect: {leaseDuration: 5s}");
    expect(&config, &["3 warning metadata.name: only the config", "5 error spec.leaderElect: the renew deadline"]);
}

#[test]
fn the_example_gates_tell_a_healthy_object_from_a_degraded_one() {
    let examples = documents_in(&examples("maintenance"));
    let postgres = |ready, target| json!({"spec": {"instances": 2}, "status": {"readyInstances": ready, "currentPrimary": "a", "targetPrimary": target}});
    let volume = |state, robustness| json!({"status": {"state": state, "robustness": robustness}});
    let ceph = |health| json!({"status": {"ceph": {"health": health}}});
    for (name, healthy, degraded) in [
        ("longhorn", volume("detached", "unknown"), volume("attached", "degraded")),
        ("rook", ceph("HEALTH_OK"), ceph("HEALTH_WARN")),
        ("cloudnative-pg", postgres(2, "a"), postgres(1, "a")),
        ("cloudnative-pg", postgres(2, "a"), postgres(2, "b")),
    ] {
        let policy = examples.iter().find(|policy| policy["metadata"]["name"] == name).unwrap();
        let expression = policy["spec"]["gates"][0]["object"]["cel"].as_str().unwrap();
        assert_eq!(cel::evaluate(expression, "object", &[healthy, degraded]), Ok(vec![Ok(true), Ok(false)]), "{name}");
    }
    examples.iter().for_each(|example| expect(&example.to_string(), &[]));
}
