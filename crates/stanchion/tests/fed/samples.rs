//! Manifests from the field, applied with kubectl as they are.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use stanchion_lab::requirements;

use crate::fixture::*;

const BOTH: &str = "Propagated: cluster1 cluster2";

pub async fn our_example_runs(fixture: &Fixture) -> Result<()> {
    fixture.apply(&example("storefront.yaml")).await?;
    fixture.state("replicaschedulingpreferences/storefront/web", "Scheduled: cluster1=2 cluster2=2 cluster3=2").await?;
    fixture.state("servicednsrecords/storefront/web", "Published:").await?;
    fixture.state("federatedservices/storefront/web", EVERYWHERE).await?;
    expect(&fixture.members[0], "configmaps/storefront/web", "/data/currency", "EUR").await?;
    expect(&fixture.members[1], "configmaps/storefront/web", "/data/currency", "USD").await?;
    fixture.host.delete("federateddeployments/storefront/web").await?;
    gone(&fixture.host, "federateddeployments/storefront/web").await?;
    fixture.apply(&example("staged-rollout.yaml")).await?;
    fixture.state("rolloutpolicies/storefront/staged", "Complete: east cluster1 cluster2 cluster3").await
}

pub async fn all_of_them_run(fixture: &Fixture) -> Result<()> {
    let Some(folder) = requirements::samples("federation") else { return Ok(()) };
    let mut unused = BTreeSet::new();
    for file in std::fs::read_dir(&folder)? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "yaml")
            && std::fs::read_to_string(&path)?.contains(".kubefed.io/v1")
        {
            unused.insert(path);
        }
    }
    let mut sample = |name: &str| {
        let path = folder.join(format!("{name}.yaml"));
        unused.remove(&path);
        path
    };
    for name in ["test-namespace", "test-ns", "kubesphere-monitoring-federated"] {
        fixture.host.create(&plain("Namespace", &format!("/{name}"), json!({}))).await?;
    }
    fixture.enable("clusterrolebindings", "ClusterRoleBinding").await?;
    fixture.fed.run(&format!("enable -f {}", sample("kubefed-enabletypedirective").display())).await?;

    let refusal = fixture.apply(&sample("no-spec")).await.unwrap_err().to_string();
    assert_eq!(refusal.matches("spec is required").count(), 2, "{refusal}");
    fixture.state("federatedconfigmaps/shop/settings", EVERYWHERE).await?;
    fixture.state("federatedsecrets/default/pull-secret", "NamespaceNotFederated:").await?;
    fixture.warned("default", "pull-secret", "the top-level field type").await?;
    fixture.put("Namespace", "default/default", json!({})).await?;

    // waofed's templates have no containers, which the members refuse: the refusal shows where they were sent.
    let outcomes = [
        ("kubefed-federatednamespace", "federatednamespaces/test-namespace/test-namespace", BOTH),
        ("kubefed-federatedclusterrole", "federatedclusterroles//test-clusterrole", BOTH),
        ("kubefed-federatedclusterrolebinding", "federatedclusterrolebindings//test-clusterrolebinding", BOTH),
        ("kubefed-federatedconfigmap", "federatedconfigmaps/test-namespace/test-configmap", BOTH),
        ("kubefed-federateddeployment", "federateddeployments/test-namespace/test-deployment", BOTH),
        ("kubefed-federatedjob", "federatedjobs/test-namespace/test-job", BOTH),
        ("kubefed-federatedsecret", "federatedsecrets/test-namespace/test-secret", BOTH),
        ("kubefed-federatedservice", "federatedservices/test-namespace/test-service", BOTH),
        ("kubefed-federatedserviceaccount", "federatedserviceaccounts/test-namespace/test-serviceaccount", BOTH),
        // It is written for networking.k8s.io/v1beta1, which these two members no longer serve.
        (
            "kubefed-federatedingress",
            "federatedingresses/test-namespace/test-ingress",
            "CheckClusters: cluster1=CreationFailed cluster2=CreationFailed",
        ),
        (
            "kubefed-rsp",
            "replicaschedulingpreferences/test-namespace/test-deployment",
            "Scheduled: cluster1=4 cluster2=6",
        ),
        ("kubefed-doc-rsp-no-clusters", "replicaschedulingpreferences/test-ns/test-deployment", "TargetNotFound:"),
        ("kubefed-doc-domain-servicedns", "servicednsrecords/test-namespace/test-service", "Published:"),
        ("kubefed-doc-ingressdns", "ingressdnsrecords/test-namespace/test-ingress", "Published:"),
        (
            "kubesphere-federatednamespace",
            "federatednamespaces/kubesphere-monitoring-federated/kubesphere-monitoring-federated",
            EVERYWHERE,
        ),
        ("waofed-duplicate-clusters", "federateddeployments/default/fdeploy-sample7", "Propagated:"),
        (
            "waofed-matchexpressions",
            "federateddeployments/default/fdeploy-sample8",
            "CheckClusters: cluster2=CreationFailed",
        ),
        ("waofed-no-placement", "federateddeployments/default/fdeploy-sample10", "Propagated:"),
        ("waofed-null-clusters", "federateddeployments/default/fdeploy-sample11", "Propagated:"),
        ("waofed-null-selector", "federateddeployments/default/fdeploy-sample12", "Propagated:"),
        ("waofed-empty-clusters-and-selector", "federateddeployments/default/fdeploy-sample14", "AmbiguousPlacement:"),
    ];
    for (name, object, state) in outcomes {
        fixture.apply(&sample(name)).await?;
        fixture.state(object, state).await?;
    }
    let second = &fixture.members[1];
    assert_eq!(field(second, "configmaps/test-namespace/test-configmap", "/data").await?, json!({"foo": "bar"}));
    assert_eq!(field(second, "jobs/test-namespace/test-job", "/spec/parallelism").await?, 2);
    expect(second, "deployments/test-namespace/test-deployment", "/spec/replicas", 6).await?;
    for object in ["federateddeployments/test-namespace/test-deployment", "federatedjobs/test-namespace/test-job"] {
        fixture.host.delete(object).await?;
    }

    // The same Ingress runs where its version is served.
    fixture.edit("federatednamespaces/test-namespace/test-namespace", json!({"placement": on(&MEMBERS)})).await?;
    let ingress = "federatedingresses/test-namespace/test-ingress";
    fixture
        .edit(ingress, json!({"placement": on(&["cluster3"]), "template": {"apiVersion": "networking.k8s.io/v1beta1"}}))
        .await?;
    fixture.state(ingress, "Propagated: cluster3").await?;

    let mut template = workload("a", 0);
    template["spec"]["paused"] = true.into();
    fixture.put("Namespace", "test-ns/test-ns", json!({})).await?;
    fixture.put("Deployment", "test-ns/test-deployment", json!({"template": template})).await?;
    let preference = "replicaschedulingpreferences/test-ns/test-deployment";
    fixture.state(preference, "Scheduled: cluster1=3 cluster2=3 cluster3=3").await?;
    fixture.apply(&sample("kubefed-doc-rsp-minmax")).await?;
    fixture.state(preference, "ReplicasUnplaced: cluster1=0 cluster2=0 cluster3=0").await?;
    fixture.apply(&sample("kubefed-doc-rsp-wildcard")).await?;
    fixture.says(preference, r#""replicas":16"#).await?;

    for name in ["kubefed-rc5-kubefedconfig", "kubefed-kubefedconfig"] {
        fixture.apply(&sample(name)).await?;
        fixture.state(&format!("kubefedconfigs/{SYSTEM}/kubefed"), "InUse:").await?;
    }
    // These name no namespace for their configs, and bring KubeFed's CRDs.
    for (name, config) in [
        ("namespaces", "namespaces"),
        ("statefulsets", "statefulsets.apps"),
        ("workspaces", "workspaces.tenant.kubesphere.io"),
    ] {
        fixture.apply_in(SYSTEM, &sample(&format!("kubesphere-ftc-{name}"))).await?;
        fixture.state(&format!("federatedtypeconfigs/{SYSTEM}/{config}"), "Propagating:").await?;
    }
    let mut stateful = workload("b", 0);
    stateful["spec"]["serviceName"] = "b".into();
    fixture.state(&fixture.put("StatefulSet", "test-ns/b", json!({"template": stateful})).await?, EVERYWHERE).await?;
    fixture.namespace("after-old-crd").await?;
    let schema = "/spec/versions/0/schema/openAPIV3Schema/x-kubernetes-preserve-unknown-fields";
    expect(&fixture.host, "customresourcedefinitions//federatednamespaces.types.kubefed.io", schema, true).await?;
    assert_eq!(unused, BTreeSet::new());
    Ok(())
}
