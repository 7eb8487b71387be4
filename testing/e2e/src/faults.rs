//! The five failures, each of which once crashed the tool that a job replaces.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::aws::StackSpec;
use stanchion_lab::etcd_fixture::EtcdCluster;
use stanchion_lab::wait;

use crate::Fixture;

const ETCD: &str = "etcdclusters/default/store";
const FIP_LEASE: &str = "leases/fip-controller/fip";
const WITHOUT_SPEC: &str = "federatedconfigmaps/shop/without-spec";
const NEIGHBOUR: &str = "federatedconfigmaps/shop/neighbour";

impl Fixture {
    /// Deploys a stack, and writes `desired.yaml`: the same with another image, and one resource renamed.
    pub(crate) fn change_the_stack(&self) -> Result<()> {
        let deployed = include_str!("../fixtures/stack.yaml");
        self.east.cloud().put_stack(StackSpec::new("east", deployed));
        let desired = deployed.replace("ami-2026a", "ami-2026b").replace("Alerts:", "PagerAlerts:");
        Ok(fs::write(self.folder.join("desired.yaml"), desired)?)
    }

    /// A roller reads its kubeconfig again only after a failure, so the API server goes away until it has.
    pub(crate) async fn break_the_kubeconfig(&self, rollers_log: &str) -> Result<()> {
        fs::write(self.east.kubeconfig(), "clusters: [{half a file")?;
        self.proxies.east_for_roller.set_down(true);
        let noticed = wait::until("the roller to find its kubeconfig broken", || async {
            self.lab
                .log(rollers_log)
                .contains("keeping the credentials that are in use")
                .then_some(())
                .context("it has not")
        });
        noticed.await.map(|()| self.proxies.east_for_roller.set_down(false))
    }

    /// Leaves the controllers a cluster marked `Failed` and then edited, a Lease without times, and a federated object
    /// without a spec beside a good one.
    pub(crate) async fn store_bad_objects(&self) -> Result<()> {
        let api = &self.east_api;
        let unused_before = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() % 100_000 + 60;
        api.merge(&format!("{ETCD}/status"), &json!({"status": {"phase": "Failed"}})).await?;
        api.merge(ETCD, &json!({"spec": {"recovery": {"automaticAfterInSecond": unused_before}}})).await?;
        api.merge(FIP_LEASE, &json!({"spec": {"acquireTime": null, "renewTime": null}})).await?;

        // Our CRD refuses such an object. KubeFed's, which this is like, does not.
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let lenient = json!({"spec": {"versions": [version]}});
        let head = |name| format!("apiVersion: types.kubefed.io/v1beta1\nkind: FederatedConfigMap\nmetadata: {name}");
        let bad = head("{name: without-spec, namespace: shop}");
        wait::until("an object without a spec to be stored", || async {
            api.merge("customresourcedefinitions//federatedconfigmaps.types.kubefed.io", &lenient).await?;
            api.create_all(&bad).await
        })
        .await?;
        let spec = "spec: {placement: {clusterSelector: {}}, template: {data: {colour: green}}}";
        api.create_all(&format!("{}\n{spec}", head("{name: neighbour, namespace: shop}"))).await.map(drop)
    }

    /// Waits until the controllers have dealt with each of those, and takes the federated objects away again.
    pub(crate) async fn until_bad_objects_are_dealt_with(&self) -> Result<()> {
        self.etcd.until("to be Running again", |status| status.get("phase") == Some(&json!("Running"))).await?;
        let api = &self.east_api;
        wait::until("the bad objects to be dealt with", || async {
            ensure!(api.get(FIP_LEASE).await?.pointer("/spec/renewTime").is_some(), "nobody renews {FIP_LEASE}");
            ensure!(self.west_api.exists("configmaps/shop/neighbour").await?, "{NEIGHBOUR} has not been propagated");
            let status = api.get(WITHOUT_SPEC).await?.get("status").cloned().unwrap_or_default();
            let ready = EtcdCluster::condition(&status, "Ready");
            ensure!(ready.get("reason").and_then(Value::as_str) == Some("InvalidSpec"), "{WITHOUT_SPEC} has {status}");
            Ok(())
        })
        .await?;
        for object in [WITHOUT_SPEC, NEIGHBOUR] {
            api.delete(object).await?;
        }
        wait::until("them to go", || async {
            ensure!(!api.exists(WITHOUT_SPEC).await? && !api.exists(NEIGHBOUR).await?, "one is still there");
            Ok(())
        })
        .await
    }
}
