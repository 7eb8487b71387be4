//! Health and staged rollouts, with real pods in cluster1 and cluster2.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::image::BUSYBOX;
use stanchion_lab::program;
use stanchion_lab::terminal::Terminal;

use crate::fixture::*;

const POLICY: &str = "rolloutpolicies/release/staged";
const WEB: &str = "federateddeployments/release/web";
const SETTINGS: &str = "federatedconfigmaps/release/settings";
const COPY: &str = "deployments/release/web";
const IMAGE: &str = "/spec/template/spec/containers/0/image";
/// It has no shell, so the container ends at once.
const CRASHING: &str = stanchion_lab::image::PAUSE;

/// It exits unless its ConfigMap gives it a mode that begins with `good`.
fn web(image: &str) -> Value {
    let mut template = workload("web", 1);
    template["spec"]["template"]["spec"]["containers"] = json!([{
        "name": "web",
        "image": image,
        "command": ["sh", "-c", "case $mode in good*) touch /up; exec sleep 3600;; esac; exit 3"],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "readinessProbe": {"exec": {"command": ["ls", "/up"]}, "periodSeconds": 1, "timeoutSeconds": 30},
    }]);
    template
}

async fn namespace_with_nodes(fixture: &Fixture, name: &str) -> Result<()> {
    fixture.host.create(&plain("Namespace", &format!("/{name}"), json!({}))).await?;
    fixture.put("Namespace", &format!("{name}/{name}"), json!({"placement": on(&MEMBERS[..2])})).await.map(drop)
}

async fn until_ready_is(fixture: &Fixture, object: &str, reason: &str) -> Result<()> {
    until(&format!("{object} to be {reason}"), || async {
        let stored = fixture.host.get(object).await?;
        let is_current = stored["status"]["observedGeneration"] == stored["metadata"]["generation"];
        ensure!(is_current && ready(&stored)["reason"] == reason, "{}", stored["status"]);
        Ok(())
    })
    .await
}

pub async fn ready_follows_the_pods_and_names_their_cause(fixture: &Fixture) -> Result<()> {
    namespace_with_nodes(fixture, "health").await?;
    fixture.put("ConfigMap", "health/settings", json!({"template": {"data": {"mode": "broken"}}})).await?;
    let object = fixture
        .put("Deployment", "health/web", json!({"template": web(BUSYBOX), "placement": on(&["cluster1"])}))
        .await?;
    fixture.says(&object, "container web exits with code 3").await?;
    fixture.state(&object, "Propagated: cluster1").await?;
    until_ready_is(fixture, &object, "Unhealthy").await?;
    contains(&fixture.fed.run("status -n health --failing").await?, "container web exits with code 3")?;

    fixture.edit(&object, json!({"template": web("lab.local/absent:1")})).await?;
    fixture.says(&object, "container web cannot pull the image lab.local/absent:1").await?;
    fixture.edit(&object, json!({"template": {"spec": {"replicas": 0}}})).await?;
    until_ready_is(fixture, &object, "Propagated").await
}

/// Kills the controller, and frees its Lease so that the next need not wait.
async fn kill_and_restart(fixture: &Fixture) -> Result<()> {
    let mut controller = fixture.controller.take().unwrap();
    controller.child.kill().await?;
    fixture.host.merge(&format!("leases/{SYSTEM}/stanchion-fed"), &json!({"spec": {"holderIdentity": ""}})).await?;
    fixture.resume().await
}

pub async fn bad_releases_are_taken_back_and_a_good_one_goes_through(fixture: &Fixture) -> Result<()> {
    let [canary, rest, _] = &fixture.members;
    let rollout = async |arguments: &str| {
        program::run(&mut fixture.fed.command(&format!("rollout {arguments} -n release"))).await
    };
    namespace_with_nodes(fixture, "release").await?;
    fixture.put("ConfigMap", "release/settings", json!({"template": {"data": {"mode": "good"}}})).await?;
    fixture.put("Deployment", "release/web", json!({"template": web(BUSYBOX)})).await?;
    until_ready_is(fixture, WEB, "Propagated").await?;
    let stages = json!([{"clusters": [{"name": "cluster1"}], "soak": "1s"}, {"clusterSelector": {}, "approval": true}]);
    let spec = json!({"selector": {}, "stages": stages, "progressDeadline": "8s", "onFailure": "Rollback"});
    fixture.host.create(&plain("RolloutPolicy", "release/staged", json!({"spec": spec}))).await?;
    contains(&rollout("status").await?.succeeded()?, "revision 1 is rolled out")?;
    let generation = field(rest, COPY, "/metadata/generation").await?;
    assert_eq!((&generation, &field(canary, COPY, "/metadata/generation").await?), (&json!(1), &json!(1)));
    let settings = field(rest, "configmaps/release/settings", "/metadata/resourceVersion").await?;

    // The second edit takes the first back, as a user would.
    let releases = [
        (CRASHING, "good", COPY, IMAGE, CRASHING, BUSYBOX),
        (BUSYBOX, "broken", "configmaps/release/settings", "/data/mode", "broken", "good"),
    ];
    for (image, mode, copy, pointer, bad, good) in releases {
        fixture.stop().await?;
        fixture.edit(WEB, json!({"template": web(image)})).await?;
        fixture.edit(SETTINGS, json!({"template": {"data": {"mode": mode}}})).await?;
        fixture.resume().await?;
        let kill = async {
            expect(canary, copy, pointer, bad).await?;
            kill_and_restart(fixture).await
        };
        tokio::try_join!(rollout("status"), kill)?
            .0
            .fails_with("is rolled back to 1: cluster1: not healthy within 8s")?;
        kill_and_restart(fixture).await?;
        expect(canary, copy, pointer, good).await?;
        until_ready_is(fixture, WEB, "RolloutFailed").await?;
    }
    assert_eq!(canary.list("replicasets/release").await?.len(), 3);
    assert_eq!(field(rest, COPY, "/metadata/generation").await?, generation);
    assert_eq!(field(rest, "configmaps/release/settings", "/metadata/resourceVersion").await?, settings);
    fixture.warned("release", "staged", "revision 3 is rolled back").await?;
    rollout("approve").await?.fails_with("no stage waits for approval")?;

    fixture.edit(POLICY, json!({"progressDeadline": "10m"})).await?;
    rollout("pause staged").await?.succeeded()?;
    until_ready_is(fixture, POLICY, "RolledBack").await?;
    fixture.edit(SETTINGS, json!({"template": {"data": {"mode": "good-again"}}})).await?;
    until_ready_is(fixture, POLICY, "Paused").await?;
    rollout("resume rolloutpolicy/staged").await?.succeeded()?;
    until_ready_is(fixture, POLICY, "WaitingForApproval").await?;
    rollout("status --watch=false").await?.fails_with("stage 2: waits for `stanchion fed rollout approve staged")?;
    assert_eq!(field(rest, COPY, "/metadata/generation").await?, generation);
    let mut live = Terminal::command(STANCHION, &fixture.fed.lab.folder("home")?);
    live.args(["fed", "rollout", "status", "-n", "release"]).env("KUBECONFIG", &fixture.fed.kubeconfig);
    let terminal = Terminal::start(live)?;
    terminal.shows("1 cluster1 4 Done 2 cluster2 1 Waiting").await?;
    contains(&rollout("approve").await?.succeeded()?, "Stage 2 of revision 4 is approved")?;
    assert!(!terminal.shows("revision 4 is rolled out").await?.contains("Waiting"));
    let table = rollout("status").await?.succeeded()?;
    contains(&table.split_whitespace().collect::<Vec<_>>().join(" "), "1 cluster1 4 Done 2 cluster2 4 Done")?;
    assert_eq!(rest.list("replicasets/release").await?.len(), 2);
    until_ready_is(fixture, WEB, "Propagated").await?;
    contains(&rollout("history").await?.succeeded()?, "ConfigMap settings edited")?;

    contains(&rollout("undo").await?.succeeded()?, "returns to revision 1")?;
    expect(rest, "configmaps/release/settings", "/data/mode", "good").await?;
    rollout("retry").await?.succeeded()?;
    fixture.host.delete(POLICY).await?;
    expect(rest, "configmaps/release/settings", "/data/mode", "good-again").await?;
    fixture.host.delete(WEB).await?;
    until("the revisions to be deleted", || async {
        let secrets = fixture.host.list(&format!("secrets/{SYSTEM}")).await?;
        ensure!(!secrets.iter().any(|secret| text(&secret["metadata"]["name"]).starts_with("stanchion-rollout-")));
        Ok(())
    })
    .await
}
