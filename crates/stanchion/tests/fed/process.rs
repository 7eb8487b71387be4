//! Restarts, replicas and scope.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};
use stanchion_lab::federation::Controller;

use crate::fixture::*;

/// With everything that the earlier scenarios have left, failing objects included.
pub async fn a_restart_writes_nothing(fixture: &Fixture) -> Result<()> {
    let old = fixture.controller.take().unwrap();
    settle(&old).await?;
    fixture.controller.replace(Some(old));
    fixture.stop().await?;
    let controller = fixture.new_controller("-v 2")?;
    controller.ready().await?;
    let writes = settle(&controller).await;
    let log = controller.log();
    fixture.controller.replace(Some(controller));
    ensure!(writes? == 0.0, "{log}");

    // A member whose Secret is lost while no controller runs was last seen Ready.
    fixture.stop().await?;
    let (name, cluster) =
        (format!("secrets/{SYSTEM}/cluster2-credentials"), format!("kubefedclusters/{SYSTEM}/cluster2"));
    let data = field(&fixture.host, &name, "/data").await?;
    fixture.host.delete(&name).await?;
    fixture.fed.run("disable cronjobs").await?;
    fixture.resume().await?;
    fixture.says(&cluster, r#""status":"True","type":"ConfigMalformed""#).await?;
    let object = fixture.put("ConfigMap", "old/meanwhile", json!({})).await?;
    fixture.state(&object, "CheckClusters: cluster1 cluster2=ClusterNotReady cluster3").await?;
    fixture.says(&object, "cluster2-credentials does not exist").await?;
    fixture.host.create(&plain("Secret", name.trim_start_matches("secrets/"), json!({"data": data}))).await?;
    fixture.state(&object, EVERYWHERE).await?;
    assert!(!fixture.host.exists(&format!("federatedtypeconfigs/{SYSTEM}/cronjobs.batch")).await?);
    Ok(())
}

/// Waits until all members are up and nothing has been queued or written for a while. Returns the count of writes.
async fn settle(controller: &Controller) -> Result<f64> {
    until("the controller to settle", || async {
        let before = controller.metric("stanchion_writes_total").await?;
        for _ in 0..2 {
            ensure!(
                controller.metric("stanchion_fed_cluster_ready").await? == 3.0
                    && controller.metric("stanchion_fed_queued").await? == 0.0
            );
            quiet_period().await;
        }
        ensure!(controller.metric("stanchion_writes_total").await? == before, "it still writes");
        Ok(before)
    })
    .await
}

pub async fn a_standby_finishes_what_a_killed_leader_began(fixture: &Fixture) -> Result<()> {
    const OBJECTS: usize = 200;
    fixture.namespace("crash").await?;
    fixture.stop().await?;
    for index in 0..OBJECTS {
        fixture.put("ConfigMap", &format!("crash/c{index}"), json!({"template": {"data": {"a": "1"}}})).await?;
    }
    let mut events = Box::pin(fixture.members[0].watch("configmaps/crash").await?);
    let mut leader = fixture.new_controller("")?;
    while !events.try_next().await?.is_none_or(|event| event.contains("kubefed.io/managed")) {}
    leader.child.kill().await?;

    let replicas = [fixture.new_controller("")?, fixture.new_controller("")?];
    until("every object to be propagated", || async {
        let objects = fixture.host.list("federatedconfigmaps/crash").await?;
        ensure!(
            objects
                .iter()
                .all(|object| ready(object)["status"] == "True" && items(&object["status"]["clusters"]).len() == 3)
        );
        Ok(())
    })
    .await?;
    for member in &fixture.members {
        assert_eq!(
            member.list("configmaps/crash").await?.iter().filter(|copy| copy["data"]["a"] == "1").count(),
            OBJECTS
        );
    }
    let [mut leader, mut standby] = replicas;
    if standby.metric("stanchion_leader").await? == 1.0 {
        (leader, standby) = (standby, leader);
    }
    standby.ready().await?;
    assert_eq!(
        (standby.metric("stanchion_writes_total").await?, standby.page("/healthz").await?),
        (0.0, "ok\n".into())
    );
    leader.stop().await?;
    fixture.controller.replace(Some(standby));
    fixture.state(&fixture.put("ConfigMap", "crash/after", json!({})).await?, EVERYWHERE).await
}

pub async fn a_namespaced_installation_keeps_to_its_namespace(fixture: &Fixture) -> Result<()> {
    fixture.stop().await?;
    let member = &fixture.members[0];
    fixture.host.create(&plain("Namespace", "/solo", json!({}))).await?;
    let spec = json!({"scope": "Namespaced", "syncController": {"adoptResources": "Disabled"}});
    fixture.host.create(&plain("KubeFedConfig", "solo/kubefed", json!({"spec": spec}))).await?;
    fixture.fed.run("join cluster1 --kubefed-namespace solo --host-cluster-name solo").await?;
    assert!(member.exists("roles/solo/kubefed-controller-manager:cluster1-solo").await?);
    member.create(&plain("ConfigMap", "solo/taken", json!({}))).await?;
    fixture.controller.replace(Some(fixture.fed.start("solo", "--kubefed-namespace solo")?));

    let outside = fixture.put("ConfigMap", "old/outside", json!({})).await?;
    let (free, taken) = (
        fixture.put("ConfigMap", "solo/free", json!({})).await?,
        fixture.put("ConfigMap", "solo/taken", json!({})).await?,
    );
    fixture.state(&free, "Propagated: cluster1").await?;
    fixture.state(&taken, "CheckClusters: cluster1=AlreadyExists").await?;
    fixture.edit("kubefedconfigs/solo/kubefed", json!({"syncController": {"adoptResources": "Enabled"}})).await?;
    fixture.state(&taken, "Propagated: cluster1").await?;

    // Without the raw gate, a Service's statuses go only into the object of its statusType.
    let service = fixture.put("Service", "solo/a", json!({"template": {"spec": {"ports": [{"port": 80}]}}})).await?;
    fixture.state(&service, "Propagated: cluster1").await?;
    fixture.edit("federatedtypeconfigs/solo/services", json!({"statusCollection": "Enabled"})).await?;
    expect(&fixture.host, "federatedservicestatuses/solo/a", "/clusterStatus/0/clusterName", "cluster1").await?;
    assert_eq!(field(&fixture.host, &service, "/status/clusters").await?, json!([{"name": "cluster1"}]));

    fixture.put("Namespace", "solo/solo", json!({"placement": on(&[])})).await?;
    gone(member, "configmaps/solo/free").await?;
    assert_eq!(field(&fixture.host, &outside, "/status").await?, Value::Null);
    assert!(!fixture.host.exists("federatedtypeconfigs/solo/clusterroles.rbac.authorization.k8s.io").await?);
    Ok(())
}
