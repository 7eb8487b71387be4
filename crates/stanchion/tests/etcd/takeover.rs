//! Replacing a running coreos/etcd-operator, in its Deployment and under its role.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Endpoints, Service};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{EtcdCluster, WriteChecker};
use stanchion_lab::wait;

use crate::fixture::*;

const LOCK: &str = "control-plane.alpha.kubernetes.io/leader";
const MEMBERS: [&str; 3] = ["example-aaaaaaaaaa", "example-bbbbbbbbbb", "example-cccccccccc"];

/// A kubeconfig with the rights that the old operator's documents asked for.
async fn old_role(fixture: &Fixture<'_>) -> Result<std::path::PathBuf> {
    let rule = |group, resources: &[&str], verb| json!({"apiGroups": [group], "resources": resources, "verbs": [verb]});
    let rules = [
        rule("etcd.database.coreos.com", &["etcdclusters", "etcdbackups", "etcdrestores"], "*"),
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], "*"),
        rule("", &["pods", "services", "endpoints", "persistentvolumeclaims", "events"], "*"),
        rule("", &["secrets"], "get"),
    ];
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "etcd-operator"}));
    let binding = json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": "etcd-operator"}, "subjects": [{"kind": "User", "name": "etcd-operator"}],
    });
    let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    fixture.shared.cluster.apply(&format!("{role}\n---\n{binding}")).await?;

    let folder = fixture.shared.lab.folder(&fixture.namespace)?;
    fixture.shared.cluster.authority().issue("etcd-operator", None, &[])?.write(&folder, "user")?;
    let mut kubeconfig = json!(Kubeconfig::read_from(fixture.shared.cluster.kubeconfig())?);
    kubeconfig["users"][0]["user"] =
        json!({"client-certificate": folder.join("user.crt"), "client-key": folder.join("user.key")});
    std::fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
    Ok(folder.join("kubeconfig"))
}

/// The Services and pods that it made: on emptyDir, and never restarted.
async fn old_cluster(fixture: &Fixture<'_>, etcd: &EtcdCluster) -> Result<()> {
    let uid = etcd.api().get("example").await?.uid();
    let owner = json!([{"apiVersion": "etcd.database.coreos.com/v1beta2", "kind": "EtcdCluster", "name": "example", "uid": uid, "controller": true}]);
    let labels = json!({"app": "etcd", "etcd_cluster": "example"});
    for (name, ip) in [("example", "None"), ("example-client", "")] {
        let spec = json!({"clusterIP": ip, "selector": labels, "ports": [{"name": "client", "port": 2379}]});
        fixture.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "ownerReferences": owner}, "spec": spec})).await?;
    }
    let url = |name, port| format!("http://{name}.example.{}.svc:{port}", fixture.namespace);
    let peers = MEMBERS.map(|name| format!("{name}={}", url(name, 2380))).join(",");
    for name in MEMBERS {
        let command = format!(
            "/usr/local/bin/etcd --data-dir=/var/etcd/data --name={name} --initial-advertise-peer-urls={} \
             --listen-peer-urls=http://0.0.0.0:2380 --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls={} \
             --initial-cluster={peers} --initial-cluster-state=new",
            url(name, 2380),
            url(name, 2379)
        );
        let mut metadata = json!({"name": name, "labels": labels, "annotations": {"etcd.version": "3.5.16"}, "ownerReferences": owner});
        metadata["labels"]["etcd_node"] = json!(name);
        let container = json!({
            "name": "etcd", "image": "quay.io/coreos/etcd:v3.5.16", "command": command.split(' ').collect::<Vec<_>>(),
            "volumeMounts": [{"name": "etcd-data", "mountPath": "/var/etcd"}],
        });
        let spec = json!({
            "hostname": name, "subdomain": "example", "restartPolicy": "Never", "containers": [container],
            "volumes": [{"name": "etcd-data", "emptyDir": {}}],
        });
        fixture.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
    }
    Ok(())
}

/// Renews the lock as the old operator does, for ever.
async fn old_operator(fixture: &Fixture<'_>) -> Result<()> {
    loop {
        let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let record = json!({"holderIdentity": "etcd-operator-7d9", "leaseDurationSeconds": 15, "acquireTime": null, "renewTime": now});
        let metadata = json!({"name": "etcd-operator", "annotations": {LOCK: record.to_string()}});
        fixture.apply(json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata})).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

pub async fn the_old_operators_cluster_is_adopted_under_its_role(fixture: &Fixture<'_>) -> Result<()> {
    let (etcd, kubeconfig) = (fixture.etcd("example"), old_role(fixture).await?);
    let lock = async || {
        let endpoints = fixture.api::<Endpoints>().get("etcd-operator").await?;
        anyhow::Ok(serde_json::from_str::<Value>(&endpoints.annotations()[LOCK])?)
    };
    let beside_the_old_one = async {
        wait::until("the old operator's lock", lock).await?;
        // An administrator's operator installs the CRDs, and keeps off the cluster while the old one has its lock.
        let _as_administrator = fixture.operator()?;
        etcd.create(json!({"size": 3, "version": "3.5.16"})).await?;
        old_cluster(fixture, &etcd).await?;
        let failed = Patch::Merge(
            json!({"status": {"phase": "Failed", "reason": "cluster failed to be created", "conditions": null}}),
        );
        etcd.api().patch_status("example", &PatchParams::default(), &failed).await?;
        fixture.until_logged("held by etcd-operator-7d9, which is still running").await?;
        etcd.put("old", b"").await?;
        let preview = fixture.shared.operator(&fixture.namespace, &format!("-n {} --dry-run", fixture.namespace))?;
        fixture.until_logged("would update the metadata of pod example-cccccccccc").await?;
        drop(preview);
        ensure!(
            etcd.api().get("example").await?.annotations().is_empty(),
            "something was written beside the old operator"
        );

        let mut command = fixture.shared.command("run -create-crd=false -listen-addr 127.0.0.1:0 -gc-interval=10m");
        let operator = fixture.shared.lab.spawn(
            &fixture.namespace,
            command.env("KUBECONFIG", &kubeconfig).env("MY_POD_NAMESPACE", &fixture.namespace),
        )?;
        fixture.until_logged("standing by: etcd-operator-7d9 leads").await?;
        Ok(operator)
    };
    let _operator = tokio::select! {
        operator = beside_the_old_one => operator?,
        ended = old_operator(fixture) => return ended,
    };

    let (write_checker, pods) = (WriteChecker::start(&etcd, 10).await?, etcd.pods().await?);
    until_event(&etcd, "StorageUnstated").await?;
    for warning in ["emptyDir", "never restart"] {
        fixture.until_logged(warning).await?;
    }
    for lacking in ["Leases", "NetworkPolicies", "Nodes", "PodDisruptionBudgets", "the status subresource"] {
        assert_eq!(fixture.log().matches(&format!("the role does not allow {lacking}")).count(), 1);
    }
    let taken = lock().await?;
    wait::until("the lock to be renewed, and the client Service to be narrowed", || async {
        let renewed = lock().await?;
        ensure!(renewed["holderIdentity"] != "etcd-operator-7d9" && renewed["renewTime"] != taken["renewTime"]);
        ensure!(fixture.api::<Service>().get("example-client").await?.spec.unwrap().selector.unwrap().len() == 3);
        Ok(())
    })
    .await?;
    let adopted = etcd.pods().await?;
    assert_eq!(uids(&adopted), uids(&pods));
    assert!(adopted.iter().all(|pod| json!(pod.status)["containerStatuses"][0]["restartCount"] == 0));

    // It heals and resizes what the old operator built.
    etcd.delete_pods(&pods[..1]).await?;
    until_event(&etcd, "New Member Added").await?;
    etcd.change(json!({"size": 2})).await?;
    wait::until("two members", || async {
        let members = etcd.members().await?;
        ensure!(members.len() == 2 && members[0].members().await?.len() == 2);
        Ok(())
    })
    .await?;
    write_checker.verify().await?;
    assert_eq!(
        etcd.events().await?.iter().filter(|reason| *reason == "Unsupported" || *reason == "StepFailed").count(),
        0
    );
    Ok(())
}
