//! No cloud: the user's command replaces each drained node.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::json;
use stanchion_lab::program::command;
use stanchion_lab::{Cluster, NodeSpec};

use crate::support::*;

/// A kubelet chooses its own provider ID.
const HOSTILE_ID: &str = "metal://$(touch pwned); `touch pwned`";
const BUSYBOX: &str =
    r#"{name: a, image: "lab.local/busybox:1", command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]}"#;
const BUDGET: &str = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: NAME, namespace: default},
    spec: {maxUnavailable: 1, selector: {matchLabels: {app: covered}}}}";

#[test]
fn the_selected_node_is_drained_and_handed_to_the_command_as_data() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let cluster = Cluster::start(&lab, NAME).await?;
        let static_pod = format!("{{metadata: {{name: static}}, spec: {{containers: [{BUSYBOX}]}}}}");
        let (provider_id, static_pods) = (Some(HOSTILE_ID.into()), vec![serde_saphyr::from_str(&static_pod)?]);
        let spec = NodeSpec { name: "old".into(), provider_id, static_pods, ..NodeSpec::default() };
        let old = stanchion_lab::Node::power_on(&cluster, spec).await?;
        cluster.wait_for_node("old").await?;
        cluster.apply(&include_str!("residents.yaml").replace("BUSYBOX", BUSYBOX)).await?;
        tokio::try_join!(cluster.wait_for_deployment("covered-twice"), cluster.wait_for_deployment("boomerang"))?;
        // Only now: when a pod turns ready, Kubernetes recounts just one of its budgets, and the other stays at zero.
        for name in ["one", "two"] {
            cluster.apply(&BUDGET.replace("NAME", name)).await?;
        }
        let _other = cluster.add_node("other").await?;
        let nodes = Api::<Node>::all(cluster.client());
        nodes
            .patch("old", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"labels": {"os": "old"}}})))
            .await?;

        let folder = lab.folder("operator")?;
        let stanchion = || {
            let mut command = command(STANCHION, "", &folder);
            command.env("KUBECONFIG", cluster.kubeconfig()).env("PATH", std::env::var_os("PATH").unwrap_or_default());
            command
        };
        let roll_command = |line: &str| {
            let mut command = rolling_update(stanchion(), "-l os=old --allow-data-loss=default/unowned-with-data");
            command.args(["--replace-with", line]);
            command
        };
        run(stanchion().args(["rolling-update", "cluster", "-l", "os=odl", "--replace-with", "true"]))
            .await?
            .fails_with(r#"no node matches the selector "os=odl""#)?;
        run(stanchion().args(["rolling-update", "cluster", "-v", "-l", "os=old", "--replace-with", "true"]))
            .await?
            .says("blocked: pod default/unowned-with-data on node old has no controller")?;
        run(stanchion().args(["rolling-update", "cluster", "-l", "os=old", "--replace-with", "true", "--yes"]))
            .await?
            .fails_with("--allow-data-loss=default/unowned-with-data accepts that")?;
        run(stanchion().args(["rolling-update", "cluster", "--abort"])).await?.says("The roll is aborted")?;
        assert_eq!(marks_left(&cluster).await?, [""; 0]);

        let mut roll = Roll::start(roll_command("exit 7"))?;
        assert_eq!(roll.until("overlapping-budgets").await?["budgets"], json!(["default/one", "default/two"]));
        Api::<PodDisruptionBudget>::default_namespaced(cluster.client()).delete("two", &Default::default()).await?;
        let events = roll.ends("stopped").await?;
        assert_eq!(events[events.len() - 1]["reasons"][0]["error"], "it ended with exit status: 7");
        let evicted =
            events.iter().filter(|event| event["action"] == "evict").map(|event| event["pod"].as_str().unwrap());
        let evicted: BTreeSet<_> = evicted.collect();
        assert_eq!(first_words(evicted), ["boomerang", "covered", "unowned"]);
        let left = Api::<Pod>::all(cluster.client()).list(&ListParams::default().fields("spec.nodeName=old")).await?;
        // An evicted pod that has ended is not waited for, and may be listed a moment longer.
        let left = left.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let left = left.filter_map(|pod| pod.metadata.name.as_deref());
        assert_eq!(first_words(left), ["boomerang", "daemon", "finished", "static"]);
        run(roll_command("sleep 600").args(["--yes", "--replace-timeout=1s"]))
            .await?
            .fails_with("it was killed after 1s")?;

        let line = r#"echo "$STANCHION_NODE_NAME $STANCHION_NODE_INTERNAL_IP $STANCHION_NODE_PROVIDER_ID" >> calls"#;
        let mut roll = Roll::start(roll_command(line))?;
        roll.until("not-restarted").await?;
        let expected = format!("old {} {HOSTILE_ID}\n", old.address());
        old.power_off().await?;
        nodes.delete("old", &Default::default()).await?;
        roll.until("group-short").await?;
        roll.kill().await?;

        let mut roll = Roll::start(roll_command(line))?;
        roll.until("group-short").await?;
        let _new = cluster.add_node("new").await?;
        roll.ends("done").await?;
        assert_eq!(fs::read_to_string(folder.join("calls"))?, expected);
        assert!(!folder.join("pwned").exists());
        assert_eq!(marks_left(&cluster).await?, [""; 0]);

        let valid = json_of(run(stanchion().args(["validate", "cluster", "--no-cloud", "-o", "json"])).await?)?;
        let names = valid["nodes"].as_array().context("no nodes")?.iter().map(|node| &node["name"]);
        assert_eq!(names.collect::<Vec<_>>(), ["new", "other"]);
        Ok(())
    })
}

fn first_words<'a>(pods: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    pods.into_iter().filter_map(|name| name.split('-').next()).collect()
}
