//! The lab's clusters behave as real ones do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::Api;
use kube::api::{ListParams, LogParams};
use stanchion_lab::process::output;
use stanchion_lab::program::contains;
use stanchion_lab::requirements::{self, SKIPPED_FILE_VARIABLE};
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::{Cluster, Lab, Node as LabNode, wait};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const SERVER_AND_CLIENT: &str = r#"
apiVersion: v1
kind: Service
metadata: {name: greeter, namespace: default}
spec: {selector: {app: greeter}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Pod
metadata: {name: greeter, namespace: default, labels: {app: greeter}}
spec:
  nodeSelector: {kubernetes.io/hostname: one}
  containers:
  - {name: main, image: "lab.local/busybox:1", command: [sh, -c, "echo hello >/tmp/index.html; httpd -f -h /tmp"]}
---
apiVersion: v1
kind: Pod
metadata: {name: caller, namespace: default}
spec:
  nodeSelector: {kubernetes.io/hostname: two}
  containers:
  - name: main
    image: lab.local/busybox:1
    command: [sh, -c, "for try in $(seq 180); do timeout 2 wget -qO- greeter.default.svc.cluster.local; sleep 1; done"]
"#;

stanchion_lab::scenarios! {
    mod on_two_nodes;
    async |lab| {
        let cluster = Cluster::start(&lab, "main").await?;
        let (one, two) = tokio::try_join!(cluster.add_node("one"), cluster.add_node("two"))?;
        in_turn [
            a_volume_outlives_its_pod_and_is_erased_with_its_claim(&cluster, [&one, &two]),
            pods_meet_through_a_service_and_a_node_without_power_is_silent(&cluster, one),
        ];
    }
}

async fn pods_meet_through_a_service_and_a_node_without_power_is_silent(cluster: &Cluster, one: LabNode) -> Result<()> {
    cluster.apply(SERVER_AND_CLIENT).await?;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    wait::until("the caller to be greeted", || async {
        let log = pods.logs("caller", &LogParams::default()).await?;
        ensure!(log.contains("hello"), "its log is {log:?}");
        Ok(())
    })
    .await?;

    let greeter = pods.get("greeter").await?.status.and_then(|status| status.pod_ip).context("no pod address")?;
    let mut connection = TcpStream::connect((greeter, 80)).await?;
    one.power_off().await?;
    let goodbye = tokio::time::timeout(Duration::from_secs(1), connection.read_u8()).await;
    assert!(goodbye.is_err(), "the dead node closed its connection: {goodbye:?}");
    Ok(())
}

const WRITER: &str = r#"
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: writer, namespace: default}
spec:
  restartPolicy: Never
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
  - {name: main, image: "lab.local/busybox:1", command: [touch, /data/file], volumeMounts: [{name: data, mountPath: /data}]}
"#;

async fn a_volume_outlives_its_pod_and_is_erased_with_its_claim(cluster: &Cluster, nodes: [&LabNode; 2]) -> Result<()> {
    let _class = LocalVolumes::start(cluster).await?;
    cluster.apply(WRITER).await?;
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(cluster.client());
    let file = wait::until("the pod to write", || async {
        let claim = claims.get("data").await?;
        let file = nodes.iter().find_map(|node| LocalVolumes::folder(node, &claim)).context("no node")?.join("file");
        ensure!(file.exists(), "there is no file");
        Ok(file)
    })
    .await?;

    let pods = Api::<Pod>::default_namespaced(cluster.client());
    pods.delete("writer", &Default::default()).await?;
    wait::until("the pod to go", || async { pods.get_opt("writer").await?.is_none().then_some(()).context("not yet") })
        .await?;
    assert!(file.exists());

    claims.delete("data", &Default::default()).await?;
    wait::until("the volume to go", || async {
        let volumes = Api::<PersistentVolume>::all(cluster.client()).list(&ListParams::default()).await?;
        ensure!(volumes.items.is_empty() && !file.exists(), "{:?}", volumes.items);
        Ok(())
    })
    .await
}

#[test]
fn control_planes_are_separate_and_there_is_no_route_out() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let routes = output(Command::new("ip").arg("route"))?;
        assert!(routes.lines().all(|route| route.starts_with("10.77.0.0/16 dev lab")), "{routes}");

        let (east, west) = tokio::try_join!(Cluster::start(&lab, "east"), Cluster::start(&lab, "west"))?;
        east.apply("{apiVersion: v1, kind: Node, metadata: {name: only-east}}").await?;
        for (cluster, expected) in [(east, 1), (west, 0)] {
            let nodes = Api::<Node>::all(cluster.client()).list(&ListParams::default()).await?;
            assert_eq!(nodes.items.len(), expected, "in {}", cluster.name());
        }
        Ok(())
    })
}

#[test]
fn a_failure_inside_the_lab_fails_the_test() -> Result<()> {
    if !stanchion_lab::is_inside() && !requirements::lab_is_usable()? {
        return Ok(());
    }
    let outcome = stanchion_lab::test(async |_| anyhow::bail!("on purpose"));
    assert_eq!(outcome.unwrap_err().to_string(), "the run in the lab failed (exit status: 1)");
    Ok(())
}

#[test]
fn where_no_lab_can_run_a_test_is_listed_as_skipped_or_fails_in_ci() -> Result<()> {
    let lab_test = "control_planes_are_separate_and_there_is_no_route_out";
    let skipped = tempfile::NamedTempFile::new()?;
    let run_without_programs = |ci| {
        let mut command = Command::new(std::env::current_exe()?);
        command.env_remove(requirements::FAST_VARIABLE);
        output(
            command.arg(lab_test).env("PATH", "/nonexistent").env("CI", ci).env(SKIPPED_FILE_VARIABLE, skipped.path()),
        )
    };
    let failure = run_without_programs("true").unwrap_err().to_string();
    assert!(failure.contains("CI=true forbids skipping"), "{failure}");

    run_without_programs("false")?;
    let listed = std::fs::read_to_string(skipped.path())?;
    assert!(listed.starts_with(&format!("{lab_test}: the lab needs ")), "{listed}");
    Ok(())
}

/// Makes two of the scenarios below go wrong.
const BREAK_SCENARIOS: &str = "STANCHION_TEST_BREAK_SCENARIOS";

stanchion_lab::scenarios! {
    mod sharing_a_lab;
    async |lab| {
        let mut folder = lab.folder("first")?;
        required [a_required_one_changes_the_fixture(&lab, &mut folder)];
        together [a_later_one_sees_the_change(&folder), another_sees_it_too(&folder)];
        at_most(2) through with_new_folder(&lab) [a_wrapped_one_gets_its_own_fixture];
    }
}

async fn a_required_one_changes_the_fixture(lab: &Lab, folder: &mut PathBuf) -> Result<()> {
    ensure!(folder.ends_with("first"));
    *folder = lab.folder("second")?;
    Ok(())
}

async fn a_later_one_sees_the_change(folder: &Path) -> Result<()> {
    ensure!(folder.ends_with("second") && std::env::var_os(BREAK_SCENARIOS).is_none(), "an error on request");
    Ok(())
}

async fn another_sees_it_too(folder: &Path) -> Result<()> {
    assert!(folder.ends_with("second") && std::env::var_os(BREAK_SCENARIOS).is_none(), "a panic on request");
    Ok(())
}

async fn with_new_folder(lab: &Lab, scenario: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
    scenario(&lab.folder("new")?).await
}

async fn a_wrapped_one_gets_its_own_fixture(folder: &Path) -> Result<()> {
    ensure!(folder.ends_with("new"));
    Ok(())
}

#[test]
fn scenarios_are_filtered_and_reported_by_name_and_a_failure_hides_no_other() -> Result<()> {
    if !requirements::lab_is_usable()? {
        return Ok(());
    }
    let run = |arguments: &[&str]| {
        let output = Command::new(std::env::current_exe()?).args(arguments).env(BREAK_SCENARIOS, "true").output()?;
        anyhow::Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    };

    let all = run(&["sharing_a_lab::"])?;
    contains(&all, "test sharing_a_lab::a_later_one_sees_the_change ... FAILED")?;
    contains(&all, "Error: an error on request")?;
    contains(&all, "test sharing_a_lab::another_sees_it_too ... FAILED")?;
    contains(&all, "Error: it panicked: a panic on request")?;
    contains(&all, "test sharing_a_lab::a_wrapped_one_gets_its_own_fixture ... ok")?;
    contains(&all, "2 passed; 2 failed")?;
    assert_eq!(all.matches("a_required_one_changes_the_fixture after ").count(), 1, "{all}");

    let one = run(&["sharing_a_lab::", "--skip", "sees", "--skip", "required", "--nocapture"])?;
    contains(&one, "1 passed; 0 failed")?;
    contains(&one, "a_required_one_changes_the_fixture after ")?;
    assert!(!one.contains("on request"), "{one}");
    Ok(())
}
