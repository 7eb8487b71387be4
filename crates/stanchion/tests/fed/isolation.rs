//! A member in trouble.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stanchion_lab::federation::LinkState;

use crate::fixture::*;

pub async fn a_member_without_the_type_catches_up(fixture: &Fixture) -> Result<()> {
    fixture.namespace("lack").await?;
    let crd = loose_crd("example.com", "v1", "Gadget", "Namespaced");
    // The host does not have the type either.
    install(&fixture.members[0], &crd).await?;
    until("discovery", || fixture.fed.run("enable gadgets -o yaml")).await?;
    fixture.enable("gadgets", "Gadget").await?;
    let object = fixture.put("Gadget", "lack/a", json!({"placement": on(&["cluster1", "cluster3"])})).await?;
    fixture.state(&object, "CheckClusters: cluster1 cluster3=CachedRetrievalFailed").await?;
    fixture.says(&object, "gadgets.example.com is not served there").await?;
    install(&fixture.members[2], &crd).await?;
    fixture.state(&object, "Propagated: cluster1 cluster3").await
}

/// cluster3 has the trouble, and cluster1 shows that nothing else does.
pub async fn a_troubled_member_affects_only_itself(fixture: &Fixture) -> Result<()> {
    let (both, relay, member) = (on(&["cluster1", "cluster3"]), &fixture.relays[2], &fixture.members[2]);
    fixture.host.create(&plain("Namespace", "/trouble", json!({}))).await?;
    fixture.put("Namespace", "trouble/trouble", json!({"placement": both})).await?;
    let object = fixture.put("ConfigMap", "trouble/a", json!({"placement": both})).await?;
    let heals = async || fixture.state(&object, "Propagated: cluster1 cluster3").await;
    let goes_on = async |trouble: &str| {
        fixture.edit(&object, json!({"template": {"data": {"trouble": trouble}}})).await?;
        expect(&fixture.members[0], "configmaps/trouble/a", "/data/trouble", trouble).await
    };
    heals().await?;

    for (name, link_state) in [("slow", LinkState::Slow(Duration::from_secs(6))), ("silent", LinkState::Silent)] {
        relay.set(link_state);
        goes_on(name).await?;
        if link_state == LinkState::Silent {
            fixture.says(&object, r#""name":"cluster3","status":"#).await?;
            assert_ne!(field(member, "configmaps/trouble/a", "/data/trouble").await?, name);
        }
    }
    relay.set(LinkState::Open);
    heals().await?;

    let role = "clusterroles//kubefed-controller-manager:cluster3-host";
    let rules = field(member, role, "/rules").await?;
    let mut without_watch = rules.clone();
    without_watch[0]["verbs"] = json!(["get", "list", "create", "patch", "delete"]);
    member.merge(role, &json!({"rules": without_watch})).await?;

    // Cutting it off also ends the watches that were allowed.
    let deletions = ["here", "there"].map(|name| format!("federatedconfigmaps/trouble/{name}"));
    fixture.put("ConfigMap", "trouble/here", json!({"placement": on(&["cluster1"])})).await?;
    fixture.put("ConfigMap", "trouble/there", json!({"placement": both})).await?;
    fixture.state(&deletions[0], "Propagated: cluster1").await?;
    fixture.state(&deletions[1], "Propagated: cluster1 cluster3").await?;
    relay.set(LinkState::Cut);
    goes_on("dead").await?;
    fixture.state(&object, "CheckClusters: cluster1 cluster3=ClusterNotReady").await?;
    fixture.says(&format!("kubefedclusters/{SYSTEM}/cluster3"), r#""status":"True","type":"Offline""#).await?;
    for object in &deletions {
        fixture.host.delete(object).await?;
    }
    gone(&fixture.host, &deletions[0]).await?;
    fixture.state(&deletions[1], "CheckClusters: cluster3=ClusterNotReady").await?;
    fixture.says(&deletions[1], "stanchion fed abandon cluster3").await?;
    assert!(!fixture.members[0].exists("configmaps/trouble/there").await?);
    contains(
        &fixture.fed.run("abandon cluster3 -n trouble").await?,
        "FederatedConfigMap trouble/there no longer waits",
    )?;
    gone(&fixture.host, &deletions[1]).await?;

    relay.set(LinkState::Open);
    fixture.state(&object, "CheckClusters: cluster1 cluster3=CachedRetrievalFailed").await?;
    fixture.says(&object, r#"cannot watch resource \"configmaps\""#).await?;
    goes_on("no watch").await?;
    member.merge(role, &json!({"rules": rules})).await?;
    heals().await?;
    expect(member, "configmaps/trouble/there", MANAGED, serde_json::Value::Null).await
}
