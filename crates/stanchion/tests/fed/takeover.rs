//! From objects as KubeFed leaves them to a running controller.

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::federation::Rest;
use stanchion_lab::program;

use crate::fixture::*;

const LOCK: &str = "configmaps/kube-federation-system/kubefed-controller-manager";
const WEB: &str = "deployments/old/web";

pub async fn from_kubefed(fixture: &Fixture) -> Result<()> {
    let home = fixture.fed.lab.folder("home")?;
    let mut manifests = program::command(STANCHION, "manifests fed --image stanchion --with namespaces", &home);
    fixture.host_cluster.apply(&program::run(&mut manifests).await?.succeeded()?).await?;
    for kind in ["KubeFedCluster", "FederatedTypeConfig"] {
        install(&fixture.host, &loose_crd("core.kubefed.io", "v1beta1", kind, "Namespaced")).await?;
    }
    let mut without_status =
        loose_crd("scheduling.kubefed.io", "v1alpha1", "ReplicaSchedulingPreference", "Namespaced");
    without_status["spec"]["versions"][0]["subresources"] = Value::Null;
    install(&fixture.host, &without_status).await?;
    join(fixture).await?;
    leave_as_kubefed(fixture).await?;
    let before = pods(fixture).await?;
    let address = field(&fixture.members[2], "services/old/web", "/spec/clusterIP").await?;
    contains(&fixture.fed.run("status").await?, "FederatedSecret old/no-spec: spec: it is missing")?;

    let mut preview = fixture.new_controller("--dry-run")?;
    for line in [
        "host: would upgrade CustomResourceDefinition federatedsecrets",
        "cluster1: would take over the fields of Deployment old/web",
        "cluster2: would create ConfigMap old/new",
    ] {
        until("the dry run", || async { contains(&preview.log(), line) }).await?;
    }
    preview.stop().await?;
    assert!(!fixture.host.exists(&format!("leases/{SYSTEM}/stanchion-fed")).await?);

    let controller = fixture.new_controller("")?;
    for words in [
        "scale deployment kubefed-controller-manager",
        "kubectl delete validatingwebhookconfiguration/validations.core.kubefed.io",
    ] {
        until("/readyz to say what to do", || async { contains(&controller.page("/readyz").await?, words) }).await?;
    }
    fixture.controller.replace(Some(controller));
    quiet_period().await;
    assert!(!fixture.members[1].exists("configmaps/old/new").await?);

    // Propagation starts when KubeFed stops, although its webhook still blocks the clusters' statuses.
    fixture.host.merge(LOCK, &lock(1)).await?;
    fixture.state("federatedconfigmaps/old/new", EVERYWHERE).await?;
    assert_eq!(field(&fixture.host, &format!("kubefedclusters/{SYSTEM}/cluster1"), "/status").await?, Value::Null);
    fixture.host.delete("validatingwebhookconfigurations//validations.core.kubefed.io").await?;
    fixture.state(&format!("kubefedclusters/{SYSTEM}/cluster3"), "ClusterReady:").await?;
    fixture.says(&format!("kubefedclusters/{SYSTEM}/cluster3"), r#""kubernetesVersion":"v1.21"#).await?;

    fixture.state("replicaschedulingpreferences/old/web", "Scheduled: cluster1=2 cluster2=1 cluster3=0").await?;
    fixture.state("federateddeployments/old/web", EVERYWHERE).await?;
    fixture.state("federatedservices/old/web", EVERYWHERE).await?;
    quiet_period().await;
    assert_eq!(pods(fixture).await?, before);
    assert_eq!(fixture.members[0].list("replicasets/old").await?.len(), 1);
    assert_eq!(field(&fixture.members[2], "services/old/web", "/spec/clusterIP").await?, address);
    assert_eq!(field(&fixture.host, "federateddeployments/old/web", "/metadata/generation").await?, 1);

    objects_without_spec(fixture).await?;
    what_kubefed_wrote_can_be_changed(fixture).await?;
    fixture.state(&format!("federatedtypeconfigs/{SYSTEM}/serviceaccounts"), "PropagationDisabled:").await?;
    assert!(!fixture.members[0].exists("serviceaccounts/old/disabled").await?);
    fixture.fed.run("enable serviceaccounts").await?;
    for kind in ["serviceaccounts", "cronjobs.batch"] {
        expect(
            &fixture.host,
            &format!("federatedtypeconfigs/{SYSTEM}/{kind}"),
            "/status/propagationController",
            "Running",
        )
        .await?;
    }
    Ok(())
}

async fn join(fixture: &Fixture) -> Result<()> {
    for (name, labels) in
        MEMBERS.iter().zip([json!({"region": "eu"}), json!({"region": "us", "mylabel": ""}), json!({"region": "eu"})])
    {
        fixture.fed.run(&format!("join {name} --host-cluster-context host")).await?;
        fixture
            .host
            .merge(&format!("kubefedclusters/{SYSTEM}/{name}"), &json!({"metadata": {"labels": labels}}))
            .await?;
    }
    let spec = json!({
        "clusterHealthCheck": {"period": "1s", "timeout": "20s"},
        "controllerDuration": {"availableDelay": "1s", "unavailableDelay": "1s"},
        "leaderElect": {"retryPeriod": "1s"},
        "featureGates": [{"name": "RawResourceStatusCollection", "configuration": "Enabled"}],
    });
    fixture.host.create(&plain("KubeFedConfig", &format!("{SYSTEM}/kubefed"), json!({"spec": spec}))).await.map(drop)
}

async fn leave_as_kubefed(fixture: &Fixture) -> Result<()> {
    for kind in ["Namespace", "ConfigMap", "Secret", "Deployment", "Service"] {
        install(&fixture.host, &loose_crd("types.kubefed.io", "v1beta1", &format!("Federated{kind}"), "Namespaced"))
            .await?;
        fixture.fed.run(&format!("enable {kind}")).await?;
    }
    fixture.host.create(&plain("Namespace", "/old", json!({}))).await?;
    // What `kubefedctl disable` leaves.
    install(&fixture.host, &loose_crd("types.kubefed.io", "v1beta1", "FederatedServiceAccount", "Namespaced")).await?;
    fixture.put("ServiceAccount", "old/disabled", json!({})).await?;
    let labelled = json!({"labels": {"kubefed.io/managed": "true"}});
    let leave = async |kind: &str, name: &str, spec: Option<Value>, template: Value, replicas: [Option<u32>; 3]| {
        let mut object = plain(
            &format!("Federated{kind}"),
            &format!("old/{name}"),
            json!({"metadata": {"finalizers": ["kubefed.io/sync-controller"]}}),
        );
        if let Some(mut spec) = spec {
            spec["template"] = template.clone();
            object["spec"] = spec;
        }
        fixture.host.create(&object).await?;
        let status = json!({
            "observedGeneration": 1,
            "conditions": [{"type": "Propagation", "status": "True"}],
            "clusters": on(&MEMBERS)["clusters"],
        });
        fixture.host.merge(&format!("federated{}/old/{name}/status", plural(kind)), &json!({"status": status})).await?;
        for (member, replicas) in fixture.members.iter().zip(replicas) {
            let mut copy = template.clone();
            copy["metadata"] = labelled.clone();
            if let Some(replicas) = replicas {
                copy["spec"]["replicas"] = replicas.into();
            }
            let key = if kind == "Namespace" { format!("/{name}") } else { format!("old/{name}") };
            member.acting_as("controller-manager").create(&plain(kind, &key, copy)).await?;
        }
        anyhow::Ok(())
    };
    let everywhere = || Some(json!({"placement": on(&MEMBERS)}));
    leave("Namespace", "old", everywhere(), json!({}), [None; 3]).await?;
    leave("ConfigMap", "settings", everywhere(), json!({"data": {"kept": "1", "dropped": "2"}}), [None; 3]).await?;
    leave("Service", "web", everywhere(), json!({"spec": {"ports": [{"port": 80}]}}), [None; 3]).await?;
    leave("Secret", "no-spec", None, json!({"data": {"key": "dmFsdWU="}}), [None; 3]).await?;
    let ambiguous = json!({"placement": {"clusters": [], "clusterSelector": {}}});
    leave("ConfigMap", "ambiguous", Some(ambiguous), json!({"data": {"a": "1"}}), [None; 3]).await?;

    // A fresh division would be one each. Those that run must stay.
    let share = |cluster, count: u32| json!({"clusterName": cluster, "clusterOverrides": [{"path": "/spec/replicas", "value": count}]});
    let overrides = [share("cluster1", 2), share("cluster2", 1), share("cluster3", 0)];
    let spec = json!({"placement": on(&MEMBERS), "overrides": overrides});
    let mut web = workload("web", 1);
    web["spec"]["minReadySeconds"] = 1.into();
    leave("Deployment", "web", Some(spec), web, [Some(2), Some(1), Some(0)]).await?;
    let preference = json!({"spec": {"targetKind": "FederatedDeployment", "totalReplicas": 3}});
    fixture.host.create(&plain("ReplicaSchedulingPreference", "old/web", preference)).await?;
    expect(&fixture.members[0], WEB, "/status/readyReplicas", 2).await?;
    expect(&fixture.members[1], WEB, "/status/readyReplicas", 1).await?;

    fixture.host.create(&plain("FederatedConfigMap", "old/no-spec", json!({"data": {"a": "1"}}))).await?;
    fixture.put("ConfigMap", "old/new", json!({})).await?;
    fixture.host.create(&plain("ConfigMap", &format!("{SYSTEM}/kubefed-controller-manager"), lock(3600))).await?;
    block_with_webhook(&fixture.host).await
}

fn lock(seconds: u32) -> Value {
    let record =
        json!({"holderIdentity": "kubefed-0", "leaseDurationSeconds": seconds, "renewTime": jiff::Timestamp::now()});
    json!({"metadata": {"annotations": {"control-plane.alpha.kubernetes.io/leader": record.to_string()}}})
}

async fn block_with_webhook(host: &Rest) -> Result<()> {
    let webhook = json!({
        "name": "kubefedclusters.core.kubefed.io",
        "admissionReviewVersions": ["v1beta1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": SYSTEM, "name": "kubefed-admission-webhook"}},
        "rules": [{"operations": ["*"], "apiGroups": ["core.kubefed.io"], "apiVersions": ["*"], "resources": ["*/*"]}],
    });
    host.create(&plain(
        "ValidatingWebhookConfiguration",
        "/validations.core.kubefed.io",
        json!({"webhooks": [webhook]}),
    ))
    .await
    .map(drop)
}

async fn pods(fixture: &Fixture) -> Result<Vec<(Value, Value)>> {
    let pods = [fixture.members[0].list("pods/old").await?, fixture.members[1].list("pods/old").await?].concat();
    assert_eq!(pods.len(), 3);
    Ok(pods
        .iter()
        .map(|pod| (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["containerID"].clone()))
        .collect())
}

async fn objects_without_spec(fixture: &Fixture) -> Result<()> {
    fixture.state("federatedsecrets/old/no-spec", "InvalidSpec: cluster1 cluster2 cluster3").await?;
    fixture.state("federatedconfigmaps/old/no-spec", "InvalidSpec:").await?;
    fixture.warned("old", "no-spec", "spec: it is missing").await?;
    fixture.warned("old", "no-spec", "move it to spec.template.data").await?;
    let copy = fixture.members[0].get("secrets/old/no-spec").await?;
    assert_eq!((text(&copy["data"]["key"]), items(&copy["metadata"]["managedFields"]).len()), ("dmFsdWU=", 1));
    for object in ["federatedsecrets/old/no-spec", "federatedconfigmaps/old/no-spec"] {
        fixture.host.delete(object).await?;
        gone(&fixture.host, object).await?;
    }
    Ok(())
}

async fn what_kubefed_wrote_can_be_changed(fixture: &Fixture) -> Result<()> {
    fixture.state("federatedconfigmaps/old/ambiguous", "AmbiguousPlacement: cluster1 cluster2 cluster3").await?;
    assert!(fixture.members[0].exists("configmaps/old/ambiguous").await?);
    fixture.edit("federatedconfigmaps/old/ambiguous", json!({"placement": {"clusterSelector": null}})).await?;
    gone(&fixture.members[0], "configmaps/old/ambiguous").await?;

    fixture.edit("federatedconfigmaps/old/settings", json!({"template": {"data": {"dropped": null}}})).await?;
    fixture.edit("federateddeployments/old/web", json!({"template": {"spec": {"minReadySeconds": null}}})).await?;
    for member in &fixture.members {
        expect(member, "configmaps/old/settings", "/data", json!({"kept": "1"})).await?;
        expect(member, WEB, "/spec/minReadySeconds", Value::Null).await?;
    }
    // The plan supersedes the overrides that KubeFed wrote.
    fixture.edit("replicaschedulingpreferences/old/web", json!({"totalReplicas": 0})).await?;
    expect(&fixture.members[0], WEB, "/spec/replicas", 0).await
}
