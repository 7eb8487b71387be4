//! A real API server whose nodes are only objects: enough for what the roll asks of the cloud and of etcd.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use stanchion_aws::Target;
use stanchion_lab::aws::{BalancerKind, BalancerSpec, HealthCheck, Source};
use stanchion_lab::federation::Rest;
use stanchion_lab::{Cluster, wait};

use crate::account::Account;
use crate::support::*;

const INGRESS: &str = "
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: default}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: default},
 spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}";

const PAUSED: &str =
    "{apiVersion: stanchion.dev/v1alpha1, kind: MaintenancePolicy, metadata: {name: default}, spec: {paused: true}}";

async fn add_node(cluster: &Cluster, name: &str, labels: Value) -> Result<()> {
    let node = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///us-east-1a/{name}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    Ok(Api::<Node>::all(cluster.client())
        .create(&PostParams::default(), &serde_json::from_value(node)?)
        .await
        .map(drop)?)
}

#[test]
fn the_cloud_is_asked_about_an_ingresss_balancer_and_a_failed_launch() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let mut cluster = Cluster::start(&lab, NAME).await?;
        cluster.stop_controllers()?;
        let account = Account::new()?;
        let (cloud, group) = (&account.cloud, format!("nodes.{NAME}"));
        cloud.create_template("t", "")?;
        account.add_group("nodes", 1, Source::latest("t"), |_| {}).await?;
        let old = all_instances(cloud).remove(0);
        add_node(&cluster, &old, json!({})).await?;

        // More balancers than a page holds. The test plays their controller.
        let create =
            |name| cloud.create_balancer(BalancerSpec::new(name, BalancerKind::TargetGroup, 80, HealthCheck::Running));
        let [_, _, balancer] = ["a", "b", "web"].map(create);
        let (balancer, targets) = (balancer?, [Target::instance(&old)]);
        cloud.client()?.register_targets(&balancer, &targets).await?;
        cluster.apply(INGRESS).await?;
        let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"hostname": "web.elb.invalid"}]}}}));
        Api::<Ingress>::default_namespaced(cluster.client())
            .patch_status("web", &PatchParams::default(), &status)
            .await?;

        let crds =
            run(account.stanchion().args("manifests maintenance --with crds --without rbac,workloads".split(' ')))
                .await?;
        cluster.apply(&crds.succeeded()?).await?;
        wait::until("the CRD", || cluster.apply(PAUSED)).await?;
        let paused = async |flags: &str| {
            run(rolling_update(account.stanchion(), &format!("--force {flags}"))
                .env("KUBECONFIG", cluster.kubeconfig()))
            .await
        };
        paused("--yes --use-kubeconfig").await?.fails_with("policy default is paused")?;
        assert!(!paused("--cloudonly").await?.succeeded()?.contains("paused"));
        cluster.apply(&PAUSED.replace("true", "false")).await?;

        cloud.set_no_capacity(&group, true)?;
        let mut command = rolling_update(account.stanchion(), "--force --use-kubeconfig --service-balancer-delay 1h");
        command.env("KUBECONFIG", cluster.kubeconfig());
        let mut roll = Roll::start(command)?;
        assert_eq!(roll.until("preview").await?["balancedIngress"], "default/web");
        while roll.until("group-short").await?["launchFailure"].is_null() {}
        let lock = Rest::new(&cluster).get("leases/kube-system/stanchion-roll").await?;
        assert!(
            lock["spec"]["holderIdentity"].as_str().unwrap().contains('@'),
            "a kops roll takes the cluster's lock too"
        );
        assert!(roll.events.last().unwrap()["message"].as_str().unwrap().contains("capacity"));
        cloud.set_no_capacity(&group, false)?;
        let new = wait::until("a replacement", || async {
            anyhow::Context::context(all_instances(cloud).into_iter().find(|id| *id != old), "there is none")
        });
        add_node(&cluster, &new.await?, json!({})).await?;

        assert_eq!(roll.until("ingress-balancer").await?["ingress"], "default/web");
        cloud.set_stuck_draining(&old, true);
        cloud.client()?.deregister_targets(&balancer, &targets).await?;
        roll.until("deregistering").await?;
        assert_eq!(terminated(cloud), [""; 0]);
        cloud.set_stuck_draining(&old, false);
        roll.ends("done").await?;
        assert_eq!(terminated(cloud), [old]);

        nodes_labelled_for_etcd_are_a_group_whose_endpoints_are_asked(&cluster, &account).await
    })
}

async fn nodes_labelled_for_etcd_are_a_group_whose_endpoints_are_asked(
    cluster: &Cluster,
    account: &Account,
) -> Result<()> {
    for name in ["k3s-a", "k3s-b", "k3s-c"] {
        add_node(cluster, name, json!({"node-role.kubernetes.io/etcd": "true"})).await?;
    }
    let preview = async |flags: &str| {
        let flags = format!("-l node-role.kubernetes.io/etcd --replace-with true --max-unavailable 2 -o json {flags}");
        json_of(run(rolling_update(account.stanchion(), &flags).env("KUBECONFIG", cluster.kubeconfig())).await?)
    };
    let unasked = preview("").await?;
    assert_eq!((&unasked["groups"][0]["name"], &unasked["groups"][0]["maxUnavailable"]), (&json!("etcd"), &json!(1)));
    assert!(unasked["controlPlaneChecks"][1].as_str().unwrap().ends_with("give --etcd-endpoints to ask it"));

    let member = format!("http://{}:2379", cluster.api_address().ip());
    assert_eq!(preview(&format!("--etcd-endpoints {member}")).await?["blockers"], json!([]));
    let silent = preview(&format!("--etcd-endpoints {member},http://127.0.0.1:1")).await?;
    assert_eq!(silent["blockers"][0]["member"], "http://127.0.0.1:1");
    Ok(())
}
