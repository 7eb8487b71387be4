//! cluster.yaml projected onto what kube-aws itself exported, with its other exports as the oracle.

use std::path::PathBuf;

use stanchion_diff::kube_aws::Project;
use stanchion_diff::{Report, Side, compare, read};
use stanchion_lab::requirements;

use crate::support::*;

struct Cluster {
    exports: PathBuf,
    settings: String,
}

impl Cluster {
    fn sample() -> Option<Self> {
        let exports = requirements::samples("diff/kube-aws-exported")?;
        Some(Self { settings: std::fs::read_to_string(exports.join("v0.14.3/cluster.yaml")).unwrap(), exports })
    }

    fn exported(&self, release: &str) -> Side {
        read::from_path(&self.exports.join(release)).unwrap()
    }

    /// The v0.14.3 cluster after each edit of its settings.
    fn edited(&self, edits: &[(&str, &str)]) -> Report {
        let settings = edits.iter().fold(self.settings.clone(), |settings, (from, to)| replaced(&settings, from, to));
        project(&settings, self.exported("v0.14.3"), None).unwrap()
    }
}

pub fn project(settings: &str, deployed: Side, release: Option<&str>) -> stanchion_diff::Result<Report> {
    let project = Project::read(folder(&[("cluster.yaml", settings)]).path())?;
    let desired = project.projected(&deployed, release.map(|release| release.parse().unwrap()).as_ref())?;
    compare(deployed, &desired, &options())
}

#[test]
fn unchanged_settings_change_nothing_but_that_is_not_called_complete() {
    let Some(cluster) = Cluster::sample() else { return };
    for (release, warning) in [
        ("v0.14.3", "upgrade to v0.15.0 renames the etcd members, Etcd0 to Etcdv3dot3i0"),
        ("v0.15.0", "Etcdv3dot3i0 to Etcdv3dot4i0"),
    ] {
        let report = project(&cluster.settings, cluster.exported(release), None).unwrap();
        assert_equal(&report);
        assert_says(
            &report,
            &["not modelled: apiEndpoints, kmsKeyArn, s3URI.", warning, "the comparison is incomplete"],
        );
        assert!(!in_every_format(&report).to_lowercase().contains("no changes"));
    }
}

#[test]
fn the_projected_upgrade_agrees_with_the_real_one_but_for_iam_and_the_text_of_user_data() {
    let Some(cluster) = Cluster::sample() else { return };
    let real = compare(cluster.exported("v0.14.3"), &cluster.exported("v0.15.0"), &options()).unwrap();
    let projected = project(&cluster.settings, cluster.exported("v0.14.3"), Some("v0.15.0")).unwrap();
    let mut expected = verdicts(&real);
    expected.retain(|line| !line.contains("update IAMManagedPolicy"));
    assert_eq!(verdicts(&projected), expected);
    assert_says(
        &projected,
        &["carries kube-aws's etcd migration", "IAM policies and the text of user data are not modelled"],
    );

    // What is left between the projection and the real export.
    let project = Project::read(&cluster.exports.join("v0.15.0")).unwrap();
    let desired = project.projected(&cluster.exported("v0.14.3"), Some(&"v0.15.0".parse().unwrap())).unwrap();
    let rest = compare(desired, &cluster.exported("v0.15.0"), &options()).unwrap();
    assert!(rest.stacks.iter().all(|stack| stack.template.is_empty()), "{}", text(&rest));
    for change in rest.resources().flat_map(|(_, it)| &it.changes) {
        let is_expected =
            ["UserData", "PolicyDocument", "environment-migration"].iter().any(|part| change.path.contains(part));
        assert!(is_expected || change.summary.as_ref().is_some_and(|why| why.starts_with("refers to")), "{change:?}");
    }
}

#[test]
fn each_setting_reaches_its_resources() {
    let Some(cluster) = Cluster::sample() else { return };
    let etcd_rolls = ["etcd: update Etcd0 rolls", "etcd: replace Etcd0LC"];
    let app_rolls = ["app: update Workers rolls", "app: update WorkersLT"];
    let cases: [(&str, &str, &[&str], &str); 15] = [
        ("m4.large", "m5.large", &etcd_rolls, "InstanceType: m4.large -> m5.large"),
        ("rootVolume:\n    size: 40", "rootVolume:\n    size: 50", &etcd_rolls, "VolumeSize: 40 -> 50"),
        ("dataVolume:\n    size: 40", "dataVolume:\n    size: 50", &["etcd: update Etcd0EBS"], "Size: 40 -> 50"),
        ("dataVolume:\n    size: 40", "dataVolume:\n    size: 20", &["etcd: replace Etcd0EBS loses-data"], "shrinks"),
        ("instanceRole: etcd", "team: data", &["etcd: update Etcd0"], "+ Tags[team]"),
        (
            "snapshot:\n    automated: true",
            "snapshot:\n    automated: false",
            &etcd_rolls,
            "etcd.snapshot.automated becomes false",
        ),
        ("  disasterRecovery:\n    automated: true", "", &etcd_rolls, "etcd.disasterRecovery.automated becomes false"),
        ("  count: 1", "  version: v3.2.28", &etcd_rolls, "+ ETCD_VERSION='v3.2.28'"),
        ("name: app\n", "name: app\n    instanceType: c5.large\n", &app_rolls, "t2.medium -> c5.large"),
        ("name: app\n    amiId: ami-0", "name: app\n    amiId: ami-1", &app_rolls, "-> ami-1"),
        ("name: app\n", "name: app\n    count: 4\n", &["app: update Workers"], "MinInstancesInService: 0 -> 3"),
        (
            "\netcd:",
            "\ncontroller: {autoScalingGroup: {minSize: 2, maxSize: 3}}\netcd:",
            &["control-plane: update Controllers"],
            "MaxSize: 1 -> 3",
        ),
        ("    - name: staging-subnet-3\n", "", &["app: update Workers rolls"], "- VPCZoneIdentifier[]"),
        ("Parallel", "Sequential", &["staging: update Cimaster"], "+ DependsOn[]: ${App}"),
        (
            "subnets:\n  - name: staging-subnet-1\n",
            "subnets:\n",
            &["etcd: update Etcd0 rolls", "etcd: replace Etcd0EBS loses-data"],
            "us-east-1a -> us-east-1b",
        ),
    ];
    for (from, to, expected, phrase) in cases {
        let report = cluster.edited(&[(from, to)]);
        assert_eq!(verdicts(&report), expected, "{to}");
        assert_says(&report, &[phrase]);
    }
}

#[test]
fn cluster_wide_settings_reach_every_stack_that_takes_them() {
    let Some(cluster) = Cluster::sample() else { return };
    let rolling = |from, to| cluster.edited(&[(from, to)]).counts().rolls;
    assert_eq!(rolling("\namiId: ami-0", "\namiId: ami-1"), 2);
    assert_eq!(rolling("keyName: staging", "keyName: other"), 4);
    assert_eq!(rolling("keyName:", "kubernetesVersion: v1.14.10\nkeyName:"), 3);
    assert_eq!(cluster.edited(&[("keyName:", "stackTags: {team: data}\nkeyName:")]).counts().update, 5);
    let zoned = cluster.edited(&[("Parallel", "AvailabilityZone")]);
    assert_eq!(verdicts(&zoned), ["staging: update Cimaster"]);
    assert_says(
        &cluster.edited(&[("    amiId: ami-00000000000000000\n", "")]),
        &["No amiId is set for app, ci-master."],
    );
}

#[test]
fn subnets_come_change_and_go() {
    let Some(cluster) = Cluster::sample() else { return };
    let moved = verdicts(&cluster.edited(&[("10.0.3.0/24", "10.0.9.0/24")]));
    assert!(
        ["network: replace StagingSubnet3", "app: update Workers rolls"]
            .iter()
            .all(|line| moved.contains(&(*line).to_owned())),
        "{moved:?}"
    );
    assert!(!moved.iter().any(|line| line.starts_with("etcd") || line.starts_with("ci-master")), "{moved:?}");
    let added = cluster
        .edited(&[("\n# Fragment", "\n- {name: extra, availabilityZone: us-east-1d, instanceCIDR: 10.0.4.0/24}\n#")]);
    assert_eq!((added.counts().create, added.counts().rolls), (4, 1));
    let removed = cluster.edited(&[("- {name: staging-subnet-3", "# "), ("- name: staging-subnet-3", "")]);
    assert_eq!((removed.counts().delete, removed.counts().rolls), (4, 2));
    assert!(!text(&removed).contains("still imported"));
}

#[test]
fn members_and_pools_come_and_go() {
    let Some(cluster) = Cluster::sample() else { return };
    let grown = cluster.edited(&[("count: 1", "count: 3")]);
    assert_eq!((grown.counts().create, grown.counts().data_loss), (8, 0));
    assert_says(&grown, &["+ create Etcd2EBS", "+ ETCDADM_MEMBER_COUNT='3'", "Parameters.Etcd2FQDN"]);

    let three = Project::read(folder(&[("cluster.yaml", &replaced(&cluster.settings, "count: 1", "count: 3"))]).path())
        .unwrap();
    let shrunk =
        project(&cluster.settings, three.projected(&cluster.exported("v0.14.3"), None).unwrap(), None).unwrap();
    assert_eq!((shrunk.counts().delete, shrunk.counts().data_loss), (8, 2));

    let added = cluster.edited(&[("  - name: ci-master", "  - name: gpu\n  - name: ci-master")]);
    assert!(verdicts(&added).iter().all(|line| line.starts_with("gpu: create") || line == "staging: create Gpu"));
    assert_eq!(added.counts().create, 6);
    let swapped = verdicts(&cluster.edited(&[("name: ci-master", "name: batch")]));
    assert!(
        ["ci-master: delete Workers", "batch: create Workers"].iter().all(|line| swapped.contains(&(*line).to_owned())),
        "{swapped:?}"
    );
}

#[test]
fn the_etcd_version_names_the_members_from_0_15_on() {
    let Some(cluster) = Cluster::sample() else { return };
    for (version, renamed) in [("v3.3.18", None), ("3.3.17", Some("Etcd3dot3i0")), ("v3.4.9", Some("Etcdv3dot4i0"))] {
        let settings = replaced(&cluster.settings, "  count: 1", &format!("  version: {version}"));
        let report = project(&settings, cluster.exported("v0.15.0"), None).unwrap();
        let first = report.resources().map(|(_, it)| it).find(|it| it.previous_id.is_some());
        assert_eq!(first.map(|it| it.id.as_str()), renamed);
    }
}

#[test]
fn old_settings_files_are_read_and_their_keys_listed() {
    let Some(samples) = requirements::samples("diff/cluster-yaml") else { return };
    for file in ["junk-2016.yaml", "citus-2017.yaml"] {
        let report = project(&std::fs::read_to_string(samples.join(file)).unwrap(), Side::default(), None).unwrap();
        assert_says(&report, &["workerCount, workerInstanceType."]);
    }
}

#[test]
fn a_cluster_that_was_never_deployed_is_all_creates() {
    let settings = "clusterName: new\netcd: {count: 3}\nworker: {nodePools: [{name: a-b}]}\nsubnets: [{name: one}]\n";
    let report = project(settings, Side::default(), None).unwrap();
    assert_eq!(report.counts().create, report.resources().count());
    let created = verdicts(&report);
    for line in ["new: create Ab", "a-b: create Workers", "etcd: create Etcdv3dot4i2EBS", "network: create One"] {
        assert!(created.contains(&line.to_owned()), "{created:?}");
    }
}

#[test]
fn settings_that_kube_aws_would_refuse_are_errors() {
    let cases = [
        ("region: x", None, "cluster.yaml:1: clusterName: this field is required"),
        ("clusterName: x\netcd: {count: three}", None, "cluster.yaml:2: etcd.count: expected a whole number"),
        ("clusterName: x\netcd: {count: 0}", None, "cluster.yaml:2: etcd.count: expected from 1"),
        ("clusterName: x\netcd: {version: latest}", None, "cluster.yaml:2: etcd.version"),
        ("clusterName: x\nworker: {nodePools: [{name: a-b}, {name: ab}]}", None, "ab and a-b both become the stack Ab"),
        (
            "clusterName: x\nsubnets: [{name: a}]\netcd: {subnets: [{name: b}]}",
            None,
            "cluster.yaml:3: etcd.subnets: no subnet is called b",
        ),
        ("clusterName: x", Some("v0.9.0"), "the defaults of kube-aws v0.9.0 are not known"),
    ];
    for (settings, release, expected) in cases {
        let error = project(settings, Side::default(), release).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
