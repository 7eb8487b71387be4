//! What keeps a deletion on the host from destroying more than was meant. The federation crate's simulation has
//! every route. These show that real servers behave as it assumes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::fixture::*;

pub async fn a_namespace_goes_only_with_nothing_of_the_members_in_it(fixture: &Fixture) -> Result<()> {
    let [created, used, adopted] = &fixture.members;
    adopted.create(&plain("Namespace", "/shop-own", json!({}))).await?;
    fixture.namespace("shop-own").await?;
    used.create(&plain("Secret", "shop-own/own", json!({}))).await?;
    // Kubernetes adds a ReplicaSet, a pod, Endpoints and Events to these.
    let service = json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}});
    fixture.enable("persistentvolumeclaims", "PersistentVolumeClaim").await?;
    for (kind, template) in [("Deployment", workload("web", 1)), ("Service", service), ("PersistentVolumeClaim", claim)]
    {
        let spec = json!({"placement": on(&["cluster1"]), "template": template});
        fixture.state(&fixture.put(kind, "shop-own/web", spec).await?, "Propagated: cluster1").await?;
    }

    let namespace = "federatednamespaces/shop-own/shop-own";
    fixture.host.delete(namespace).await?;
    fixture.state(namespace, "CheckClusters: cluster1=WaitingForRemoval").await?;
    fixture.says("federatedpersistentvolumeclaims/shop-own/web", "would delete a claim").await?;
    assert_eq!(
        field(created, "persistentvolumeclaims/shop-own/web", "/metadata/deletionTimestamp").await?,
        Value::Null
    );
    contains(&fixture.fed.run("confirm namespace/shop-own").await?, "FederatedPersistentVolumeClaim shop-own/web")?;
    gone(&fixture.host, namespace).await?;
    assert!(!created.exists("namespaces//shop-own").await? && used.exists("secrets/shop-own/own").await?);
    for member in [used, adopted] {
        assert_eq!(field(member, "namespaces//shop-own", MANAGED).await?, Value::Null);
        assert_eq!(field(member, "namespaces//shop-own", "/status/phase").await?, "Active");
    }
    fixture.event("Normal", ("shop-own", "shop-own"), "would delete Secret shop-own/own").await
}

pub async fn deleting_a_federated_crd_releases_the_copies(fixture: &Fixture) -> Result<()> {
    fixture.namespace("uninstall").await?;
    fixture.enable("podtemplates", "PodTemplate").await?;
    let object =
        fixture.put("PodTemplate", "uninstall/a", json!({"template": {"template": pod_template("a")}})).await?;
    fixture.state(&object, EVERYWHERE).await?;
    fixture.host.delete("customresourcedefinitions//federatedpodtemplates.types.kubefed.io").await?;
    gone(&fixture.host, &object).await?;
    for member in &fixture.members {
        assert_eq!(field(member, "podtemplates/uninstall/a", MANAGED).await?, Value::Null);
    }
    fixture.fed.run("disable podtemplates").await.map(drop)
}

pub async fn a_mass_removal_waits_for_confirmation(fixture: &Fixture) -> Result<()> {
    fixture.namespace("mass").await?;
    let (cluster, placement) =
        (format!("kubefedclusters/{SYSTEM}/cluster1"), json!({"clusterSelector": {"matchLabels": {"mass": "yes"}}}));
    let label =
        async |value: Value| fixture.host.merge(&cluster, &json!({"metadata": {"labels": {"mass": value}}})).await;
    label("yes".into()).await?;
    for index in 0..101 {
        fixture.put("Secret", &format!("mass/s{index}"), json!({"placement": placement})).await?;
    }
    let count = async || anyhow::Ok(fixture.members[0].list("secrets/mass").await?.len());
    let counts = async |expected| {
        until(&format!("{expected} copies"), || async {
            let count = count().await?;
            ensure!(count == expected, "there are {count}");
            Ok(())
        })
        .await
    };
    counts(101).await?;
    contains(&fixture.refusal("confirm cluster/cluster1").await?, "no removal waits")?;

    label(Value::Null).await?;
    fixture.says("federatedsecrets/mass/s99", "fed confirm cluster/cluster1").await?;
    assert_eq!(count().await?, 101);
    label("yes".into()).await?;
    fixture.state("federatedsecrets/mass/s99", "Propagated: cluster1").await?;

    fixture.edit("federatednamespaces/mass/mass", json!({"placement": on(&[])})).await?;
    fixture.says("federatedsecrets/mass/s99", "fed confirm namespace/mass").await?;
    fixture.edit("federatednamespaces/mass/mass", json!({"placement": on(&MEMBERS)})).await?;
    fixture.state("federatedsecrets/mass/s99", "Propagated: cluster1").await?;

    // The namespace controller deletes the objects and their FederatedNamespace in no fixed order.
    fixture.host.delete("namespaces//mass").await?;
    expect(&fixture.host, "federatedsecrets/mass/s99", "/metadata/generation", 2).await?;
    fixture.state("federatedsecrets/mass/s99", "CheckClusters: cluster1=RemovalPaused").await?;
    fixture
        .state(
            "federatednamespaces/mass/mass",
            "CheckClusters: cluster1=RemovalPaused cluster2=RemovalPaused cluster3=RemovalPaused",
        )
        .await?;
    assert_eq!(count().await?, 101);
    fixture.fed.run("confirm namespace/mass").await?;
    counts(0).await?;
    expect(&fixture.host, &format!("configmaps/{SYSTEM}/stanchion-fed"), "/data/confirmed.namespace.mass", Value::Null)
        .await?;
    gone(&fixture.host, "federatednamespaces/mass/mass").await
}
