//! In a kube-aws project, against the stand-in.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use object_store::ObjectStoreExt;
use serde_json::{Value, json};
use stanchion_lab::aws::{FakeAws, StackSpec};
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::Tool;
use stanchion_lab::{manual, requirements};

use crate::fixture::{Ends, Fixture, cloud};

const SETTINGS: &str =
    "clusterName: demo\nregion: us-east-1\namiId: ami-1\nworker: {nodePools: [{name: web-1, amiId: ami-1}]}\n";

/// The least that is still a kube-aws cluster, by the name of each stack's folder.
fn small_cluster(pool_type: &str) -> [(&'static str, String); 4] {
    let group = |source: Value| {
        let mut group = json!({"Type": "AWS::AutoScaling::AutoScalingGroup", "Properties": source});
        group["UpdatePolicy"] = json!({"AutoScalingRollingUpdate": {}});
        (group["Properties"]["MinSize"], group["Properties"]["MaxSize"]) = (json!(1), json!(1));
        group
    };
    let configured = |id: &str| {
        let launch = json!({"Type": "AWS::AutoScaling::LaunchConfiguration", "Properties": {"ImageId": "ami-1", "InstanceType": "t2.medium"}});
        json!({id: group(json!({"LaunchConfigurationName": {"Ref": format!("{id}LC")}})), format!("{id}LC"): launch})
    };
    let child = |name| {
        let url = format!("https://s3.amazonaws.com/b/exported/stacks/{name}/stack.json");
        json!({"Type": "AWS::CloudFormation::Stack", "Properties": {"TemplateURL": url}})
    };
    let pool = json!({
        "Workers": group(json!({"LaunchTemplate": {"Version": {"Fn::GetAtt": ["WorkersLT", "LatestVersionNumber"]}}})),
        "WorkersLT": {"Type": "AWS::EC2::LaunchTemplate", "Properties": {"LaunchTemplateData": {"ImageId": "ami-1", "InstanceType": pool_type}}},
    });
    let root = json!({"Etcd": child("etcd"), "Controlplane": child("control-plane"), "Web1": child("web-1")});
    let stacks = [
        ("demo", "Kubernetes cluster", root),
        ("etcd", "etcd stack", configured("Etcd0")),
        ("control-plane", "control plane stack", configured("Controllers")),
        ("web-1", "node pool stack", pool),
    ];
    stacks.map(|(name, role, resources)| {
        (name, json!({"Description": format!("kube-aws {role}"), "Resources": resources}).to_string())
    })
}

/// The first is the root.
fn deploy(cloud: &FakeAws, stacks: &[(&str, String)]) {
    let mut root = StackSpec::new(stacks[0].0, &stacks[0].1);
    for (name, template) in &stacks[1..] {
        let (first, rest) = name.split_at(1);
        let id = first.to_uppercase() + &rest.replace('-', "");
        root.resources.insert(id.clone(), cloud.put_stack(StackSpec::new(&format!("{}-{id}-X", root.name), template)));
    }
    cloud.put_stack(root);
}

fn export(fixture: &Fixture, stacks: &[(&str, String)]) {
    stacks.iter().for_each(|(name, template)| fixture.write(format!("exported/stacks/{name}/stack.json"), template));
}

fn project(cloud: &FakeAws) -> Fixture {
    let fixture = Fixture::new(cloud.env());
    fixture.write("cluster.yaml", SETTINGS);
    fixture
}

#[tokio::test]
async fn an_export_is_compared_exactly_pools_included() {
    let cloud = cloud();
    let fixture = project(&cloud);
    deploy(&cloud, &small_cluster("t2.medium"));
    export(&fixture, &small_cluster("t2.medium"));
    fixture.write("exported/stacks/removed-pool/stack.json", &small_cluster("t2.medium")[3].1);
    assert!(fixture.run("diff").await.ends(0, "No changes.").stderr.is_empty());

    export(&fixture, &small_cluster("c5.large"));
    for targets in ["all", "web-1", "etcd,web-1", "etcd --targets web-1"] {
        let run = fixture.run(&format!("diff --targets {targets}")).await;
        assert_eq!(run.ends(2, "t2.medium -> c5.large").stderr, "Detected changes in: worker-web-1-stack\n");
    }
    fixture.run("diff --targets etcd").await.ends(0, "No changes.");
    fixture.run("diff --targets web").await.ends(1, "choose from all, demo, control-plane, etcd, web-1");
    assert!(cloud.calls().keys().eq(["DescribeStacks", "GetTemplate", "ListStackResources"]));
}

#[tokio::test]
async fn an_export_older_than_the_settings_gets_a_warning_and_can_be_passed_over() {
    let cloud = cloud();
    let fixture = project(&cloud);
    deploy(&cloud, &small_cluster("t2.medium"));
    export(&fixture, &small_cluster("t2.medium"));
    fixture.write("cluster.yaml", SETTINGS.replace("name: web-1", "name: web-1, instanceType: c5.large"));
    let root = File::open(fixture.folder.path().join("exported/stacks/demo/stack.json")).unwrap();
    root.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    assert!(fixture.run("diff").await.ends(0, "incomplete").stderr.contains("exported/ is older than cluster.yaml"));
    assert_eq!(fixture.actions("diff --project").await, ["web-1: update Workers", "web-1: update WorkersLT"]);
}

#[tokio::test]
async fn a_cluster_that_is_not_deployed_is_all_creates_with_or_without_an_export() {
    let cloud = cloud();
    let fixture = project(&cloud);
    fixture.run("diff").await.ends(2, "There is no stack demo in us-east-1");
    export(&fixture, &small_cluster("t2.medium"));
    fixture.run("diff").await.ends(2, "9 to create, 0 to update, 0 to replace, 0 to delete.");
}

#[tokio::test]
async fn the_upgrade_that_crashed_kube_aws_is_explained_from_settings_and_from_an_export() {
    let (Some(samples), Some(_)) =
        (requirements::samples("diff/kube-aws-exported"), requirements::tool(Tool::SeaweedFs).unwrap())
    else {
        return;
    };
    let (cloud, s3) = (cloud(), S3Server::start().await.unwrap());
    let bucket = s3.create_bucket("example-kube-aws-bucket").await.unwrap();
    let fixture = Fixture::new([cloud.env(), vec![("AWS_ENDPOINT_URL_S3", s3.endpoint())]].concat());
    let names = ["staging", "network", "etcd", "control-plane", "app", "ci-master"];
    let files = |release: &str| {
        let stacks = samples.join(release).join("exported/stacks");
        let files = names
            .into_iter()
            .flat_map(move |name| stacks.join(name).read_dir().unwrap().map(move |file| (name, file.unwrap())));
        files.map(|(name, file)| {
            (format!("exported/stacks/{name}/{}", file.file_name().display()), fs::read(file.path()).unwrap())
        })
    };
    for (path, content) in files("v0.14.3") {
        bucket.put(&format!("kube-aws/clusters/staging/{path}").into(), content.into()).await.unwrap();
    }
    let template =
        |name| fs::read_to_string(samples.join(format!("v0.14.3/exported/stacks/{name}/stack.json"))).unwrap();
    deploy(&cloud, &names.map(|name| (name, template(name))));
    fixture.write("cluster.yaml", fs::read(samples.join("v0.14.3/cluster.yaml")).unwrap());

    let unchanged = fixture.run("diff").await;
    assert!(!unchanged.ends(0, "An upgrade to v0.15.0 renames the etcd members").stdout.contains("etcd.snapshot"));
    fixture
        .run("diff --color --kube-aws-version v0.15.0")
        .await
        .ends(2, "etcd: Etcd0EBS (AWS::EC2::Volume): it is deleted");
    for (line, status) in manual::lines("from-kube-aws", "Coming from").unwrap().iter().zip([0, 0, 2]) {
        let arguments = line.split('#').next().unwrap().trim().strip_prefix("stanchion ").unwrap();
        fixture.run(arguments).await.ends(status, "etcd");
    }
    files("v0.15.0").for_each(|(path, content)| fixture.write(path, content));
    fixture.run("diff").await.ends(2, "--cloud-provider=external");
    fixture.run("diff --fail-on data-loss").await.ends(1, "matches Etcd0EBS");

    let denied =
        Fixture { env: [fixture.env, s3.env(), vec![("S3_SECRET_ACCESS_KEY", "wrong".into())]].concat(), ..fixture };
    denied.run("diff").await.ends(1, "access is denied");
}

#[tokio::test]
async fn a_gate_does_not_pass_on_what_a_projection_or_an_old_export_leaves_out() {
    let cloud = cloud();
    let fixture = project(&cloud);
    deploy(&cloud, &small_cluster("t2.medium"));
    fixture.write("cluster.yaml", format!("{SETTINGS}kmsKeyArn: other\n"));
    fixture.write("stack-templates/etcd.json.tmpl", "edited");
    fixture.run("diff").await.ends(0, "incomplete");
    let stopped = fixture.run("diff --fail-on data-loss").await;
    stopped.ends(1, "key:kmsKeyArn").ends(1, "file:stack-templates/");
    let causes = stopped.stdout.lines().filter_map(|line| line.strip_suffix(": unknown"));
    fixture.write(
        "waivers.yaml",
        causes.map(|it| format!("- {{cause: '{}', reason: x}}\n", it.trim())).collect::<String>(),
    );
    fixture.run("diff --fail-on data-loss --waivers waivers.yaml").await.ends(0, "Waived");

    export(&fixture, &small_cluster("t2.medium"));
    fixture.run("diff --fail-on data-loss").await.ends(0, "No changes.");
    let set_time = |file: &str, time| File::open(fixture.folder.path().join(file)).unwrap().set_modified(time).unwrap();
    let minute = Duration::from_secs(60);
    set_time("stack-templates/etcd.json.tmpl", SystemTime::now() + minute);
    fixture.run("diff --fail-on data-loss").await.ends(1, "older than stack-templates/").ends(1, "stale-export");

    // As after a checkout, the export looks newer than the settings that have lost their pool.
    fixture.write("cluster.yaml", SETTINGS.replace("worker", "#"));
    set_time("exported/stacks/demo/stack.json", SystemTime::now() + 2 * minute);
    fixture.run("diff --fail-on data-loss").await.ends(1, "other members, pools or volumes");
}
