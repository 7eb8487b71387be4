//! Where copies go, and how they end.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::fixture::*;

pub async fn every_default_type_comes_and_goes(fixture: &Fixture) -> Result<()> {
    fixture.namespace("all").await?;
    let templates = [
        ("ClusterRole", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]})),
        ("ConfigMap", json!({"data": {"a": "1"}})),
        ("CronJob", json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job()}})),
        ("Deployment", workload("a", 0)),
        ("Ingress", json!({"spec": {"rules": [{"host": "a.example.com"}]}})),
        ("Job", job()),
        ("ReplicaSet", workload("b", 0)),
        ("Secret", json!({"stringData": {"a": "1"}})),
        ("Service", json!({"spec": {"ports": [{"port": 80}]}})),
        ("ServiceAccount", json!({})),
    ];
    let lives = templates.map(async |(kind, template)| {
        come_and_go(fixture, kind, if kind == "ClusterRole" { "/each" } else { "all/each" }, template).await
    });
    try_join_all(lives).await?;
    fixture.host.delete("federatednamespaces/all/all").await?;
    gone(&fixture.host, "federatednamespaces/all/all").await?;
    assert!(!fixture.members[0].exists("namespaces//all").await?);
    Ok(())
}

pub async fn come_and_go(fixture: &Fixture, kind: &str, key: &str, template: Value) -> Result<()> {
    let (object, copy) =
        (fixture.put(kind, key, json!({"template": template})).await?, format!("{}/{key}", plural(kind)));
    fixture.state(&object, EVERYWHERE).await?;
    let relabel = json!({"path": "/metadata/labels/edition", "value": "old"});
    let edit = json!({
        "placement": on(&MEMBERS[1..]),
        "template": {"metadata": {"labels": {"edition": "new"}}},
        "overrides": [{"clusterName": "cluster3", "clusterOverrides": [relabel]}],
    });
    fixture.edit(&object, edit).await?;
    fixture.state(&object, "Propagated: cluster2 cluster3").await?;
    ensure!(!fixture.members[0].exists(&copy).await?, "{copy} is still in cluster1");
    for (member, edition) in fixture.members[1..].iter().zip(["new", "old"]) {
        assert_eq!(field(member, &copy, "/metadata/labels/edition").await?, edition, "{copy}");
    }
    fixture.host.delete(&object).await?;
    gone(&fixture.host, &object).await?;
    for member in &fixture.members {
        ensure!(!member.exists(&copy).await?, "{copy} outlived its object");
    }
    Ok(())
}

pub async fn placement_meets_its_namespace(fixture: &Fixture) -> Result<()> {
    fixture.host.create(&plain("Namespace", "/gate", json!({}))).await?;
    let object = fixture
        .put("ConfigMap", "gate/a", json!({"placement": {"clusterSelector": {"matchLabels": {"region": "eu"}}}}))
        .await?;
    fixture.state(&object, "NamespaceNotFederated:").await?;
    fixture.state(&fixture.put("Namespace", "gate/misnamed", json!({})).await?, "InvalidSpec:").await?;
    let namespace = fixture.put("Namespace", "gate/gate", json!({"placement": on(&MEMBERS[..2])})).await?;
    fixture.state(&object, "Propagated: cluster1").await?;

    // An invalid placement is not an empty one.
    fixture.edit(&namespace, json!({"placement": {"clusters": null, "clusterz": []}})).await?;
    fixture.state(&object, "ComputePlacementFailed: cluster1").await?;
    assert!(fixture.members[0].exists("configmaps/gate/a").await?);
    fixture.host.delete(&namespace).await?;
    fixture.state(&object, "NamespaceNotFederated:").await?;
    assert!(!fixture.members[0].exists("configmaps/gate/a").await?);

    let system = fixture.put("Namespace", "kube-public/kube-public", json!({})).await?;
    fixture.state(&fixture.put("ConfigMap", "kube-public/a", json!({})).await?, EVERYWHERE).await?;
    fixture.state(&system, "Propagated:").await?;
    assert_eq!(field(&fixture.members[0], "namespaces//kube-public", MANAGED).await?, Value::Null);
    Ok(())
}

pub async fn a_bad_override_fails_in_its_cluster_only(fixture: &Fixture) -> Result<()> {
    fixture.namespace("patch").await?;
    let set = |index: i32, name| json!([{"path": format!("/imagePullSecrets/{index}"), "value": {"name": name}}]);
    let overrides = json!([
        {"clusterName": "cluster2", "clusterOverrides": set(-3, "never")},
        {"clusterName": "cluster3", "clusterOverrides": set(-1, "by-name")},
        {"clusterSelector": {"matchLabels": {"region": "eu"}}, "clusterOverrides": set(-1, "by-selector")},
    ]);
    let template = json!({"imagePullSecrets": [{"name": "first"}, {"name": "last"}]});
    let object =
        fixture.put("ServiceAccount", "patch/a", json!({"template": template, "overrides": overrides})).await?;
    fixture.state(&object, "CheckClusters: cluster1 cluster2=ApplyOverridesFailed cluster3").await?;
    fixture.says(&object, "a list of 2 has no index -3").await?;
    assert_eq!(field(&fixture.members[0], "serviceaccounts/patch/a", "/imagePullSecrets/1/name").await?, "by-selector");
    assert_eq!(field(&fixture.members[2], "serviceaccounts/patch/a", "/imagePullSecrets/1/name").await?, "by-name");
    Ok(())
}

pub async fn objects_are_adopted_orphaned_and_left_alone(fixture: &Fixture) -> Result<()> {
    fixture.namespace("adopt").await?;
    let [first, second, third] = &fixture.members;
    let existing = |name: &str, label: Value| {
        plain(
            "ConfigMap",
            &format!("adopt/{name}"),
            json!({"metadata": {"labels": label}, "data": {"same": "1", "local": "2"}}),
        )
    };
    first.create(&existing("a", json!({}))).await?;
    second.create(&existing("a", json!({"kubefed.io/managed": "false"}))).await?;
    third.create(&existing("a", json!({}))).await?;
    first.create(&existing("stray", json!({"kubefed.io/managed": "true"}))).await?;
    expect(first, "configmaps/adopt/stray", MANAGED, Value::Null).await?;

    let (spec, copy) = (
        json!({"placement": on(&MEMBERS[..2]), "template": {"data": {"same": "1", "new": "3"}}}),
        "configmaps/adopt/a",
    );
    let object = fixture.put("ConfigMap", "adopt/a", spec).await?;
    fixture.state(&object, "CheckClusters: cluster1 cluster2=ManagedLabelFalse").await?;
    fixture.edit(&object, json!({"template": {"data": {"same": null}}})).await?;
    expect(first, copy, "/data", json!({"local": "2", "new": "3"})).await?;
    fixture.host.delete(&object).await?;
    gone(&fixture.host, &object).await?;
    assert_eq!(field(first, copy, "/data").await?, json!({"local": "2", "new": "3"}));
    assert_eq!((field(first, copy, MANAGED).await?, field(first, copy, ORIGIN).await?), (Value::Null, Value::Null));
    fixture.event("Normal", ("adopt", "a"), "cluster1: ConfigMap adopt/a is left there").await?;
    for member in [second, third] {
        assert_eq!(field(member, copy, "/data").await?, json!({"same": "1", "local": "2"}));
    }

    let orphan = fixture.put("ConfigMap", "adopt/orphan", json!({})).await?;
    fixture.state(&orphan, EVERYWHERE).await?;
    for (verb, answer) in [
        ("status", "Disabled\n"),
        ("enable", "Enabled\n"),
        ("disable", "Disabled\n"),
        ("enable", "Enabled\n"),
        ("status", "Enabled\n"),
    ] {
        assert_eq!(
            fixture.fed.run(&format!("orphaning-deletion {verb} federatedconfigmap orphan -n adopt")).await?,
            answer
        );
    }
    fixture.host.delete(&orphan).await?;
    gone(&fixture.host, &orphan).await?;
    expect(third, "configmaps/adopt/orphan", MANAGED, Value::Null).await?;

    let parent = fixture
        .put("Deployment", "adopt/parent", json!({"placement": on(&["cluster1"]), "template": workload("p", 0)}))
        .await?;
    expect(first, "deployments/adopt/parent", "/metadata/annotations/deployment.kubernetes.io~1revision", "1").await?;
    let options = |json: &str| json!({"metadata": {"annotations": {"kubefed.io/deleteoption": json}}});
    fixture.host.merge(&parent, &options("{")).await?;
    fixture.host.delete(&parent).await?;
    fixture.says(&parent, "write DeleteOptions in JSON").await?;
    fixture.host.merge(&parent, &options(r#"{"propagationPolicy": "Orphan"}"#)).await?;
    gone(&fixture.host, &parent).await?;
    let children = first.list("replicasets/adopt").await?;
    assert_eq!((children.len(), &children[0]["metadata"]["ownerReferences"]), (1, &Value::Null));
    Ok(())
}

pub async fn statuses_are_collected(fixture: &Fixture) -> Result<()> {
    fixture.namespace("collect").await?;
    // ReplicaSets have no statusType, ConfigMaps have no status, and Services have both.
    for name in ["replicasets.apps", "configmaps", "services"] {
        let config = format!("federatedtypeconfigs/{SYSTEM}/{name}");
        fixture.edit(&config, json!({"statusCollection": "Enabled"})).await?;
        expect(&fixture.host, &config, "/status/statusController", "Running").await?;
    }
    fixture.state(&fixture.put("ConfigMap", "collect/a", json!({})).await?, EVERYWHERE).await?;
    let set = fixture
        .put("ReplicaSet", "collect/a", json!({"placement": on(&["cluster1"]), "template": workload("a", 1)}))
        .await?;
    expect(&fixture.host, &set, "/status/clusters/0/remoteStatus/readyReplicas", 1).await?;
    fixture.host.delete(&set).await?;

    let service = fixture
        .put("Service", "collect/a", json!({"template": {"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}}))
        .await?;
    fixture.state(&service, EVERYWHERE).await?;
    fixture.members[2]
        .merge("services/collect/a/status", &json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}))
        .await?;
    expect(
        &fixture.host,
        "federatedservicestatuses/collect/a",
        "/clusterStatus/2/status/loadBalancer/ingress/0/ip",
        "192.0.2.1",
    )
    .await?;
    assert_eq!(
        field(&fixture.host, "federatedservicestatuses/collect/a", "/clusterStatus/2/clusterName").await?,
        "cluster3"
    );
    Ok(())
}

pub async fn a_job_that_the_member_cleans_up_runs_once(fixture: &Fixture) -> Result<()> {
    fixture.namespace("ttl").await?;
    let mut template = job();
    // With no completions to make, it finishes without a pod.
    (template["spec"]["completions"], template["spec"]["ttlSecondsAfterFinished"]) = (0.into(), 0.into());
    let (member, spec) = (&fixture.members[0], json!({"placement": on(&["cluster1"]), "template": template}));
    let mut events = Box::pin(member.watch("jobs/ttl").await?);
    let object = fixture.put("Job", "ttl/migrate", spec).await?;
    expect(&fixture.host, &object, "/status/jobs/0/finished", true).await?;
    gone(member, "jobs/ttl/migrate").await?;
    fixture.state(&object, "Propagated: cluster1").await?;
    let mut creations = 0;
    let count = events.by_ref().try_for_each(|event| {
        creations += usize::from(event.contains(r#""type":"ADDED""#));
        async { Ok(()) }
    });
    tokio::select! {
        ended = count => ended?,
        () = quiet_period() => {}
    }
    assert_eq!(creations, 1);
    Ok(())
}
