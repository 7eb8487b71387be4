//! Reaching a kops cluster with no kubeconfig, or with one that does not work.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::aws::{BalancerKind, BalancerSpec, GroupSpec, HealthCheck, Source};
use stanchion_lab::kops::{ClusterSpec, InstanceGroup, KopsCluster};

use crate::support::*;

#[test]
fn credentials_are_minted_whatever_the_kubeconfig_and_without_a_dns_name() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let cluster = KopsCluster::start(&lab, ClusterSpec::new(NAME, [InstanceGroup::workers("nodes", 0)])).await?;
        let validate = async |flags: &str| {
            run(cluster.command(STANCHION).args(["validate", "cluster", NAME]).args(flags.split_whitespace())).await
        };
        let working: Value = serde_saphyr::from_str(&fs::read_to_string(cluster.kubeconfig())?)?;
        let plugin =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"});
        for (field, broken) in [
            ("/users/0/user", json!({"exec": plugin})),
            ("/users/0/user", json!({"token": "expired"})),
            ("/clusters/0/cluster/server", json!("https://127.0.0.1:1")),
        ] {
            let mut kubeconfig = working.clone();
            *kubeconfig.pointer_mut(field).unwrap() = broken;
            fs::write(cluster.kubeconfig(), kubeconfig.to_string())?;
            validate("--use-kubeconfig").await?.with(1)?;
            for flags in ["", "--admin"] {
                validate(flags).await?.says("is ready")?;
            }
        }

        fs::remove_file(cluster.kubeconfig())?;
        let stored = cluster.state_store().join(NAME);
        let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(stored.join("config"))?)?;
        config["spec"]["topology"] = json!({"dns": {"type": "None"}});
        fs::write(stored.join("config"), config.to_string())?;
        validate("--admin").await?.fails_with("neither a DNS name nor a load balancer")?;

        fs::write(stored.join("instancegroup/api"), "{kind: InstanceGroup, spec: {role: APIServer}}")?;
        let cloud = cluster.cloud();
        let balancer = |name| BalancerSpec::new(name, BalancerKind::TargetGroup, 443, HealthCheck::Tcp);
        let dns_name = cluster.kubernetes().api_address().ip().to_string();
        for name in ["a-users-own", "another", "api-of-another-cluster"] {
            cloud.create_balancer(balancer(name))?;
        }
        cloud.create_balancer(BalancerSpec { dns_name, ..balancer("api-of-this-cluster") })?;
        let group = GroupSpec::new(&format!("api.apiservers.{NAME}"), 0, Source::latest(&format!("nodes.{NAME}")));
        let balancers = ["a-users-own", "api-of-this-cluster"].map(String::from).into();
        cloud.create_group(GroupSpec { balancers, ..group }.tagged("KubernetesCluster", NAME))?;
        validate("").await?.says("is ready").map(drop)
    })
}
