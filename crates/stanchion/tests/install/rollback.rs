//! The commands under "Going back" in each migration page, run as they are written.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use stanchion_lab::{manual, wait};

use crate::fixture::{Fixture, JOBS};
use crate::jobs::{COPY, FEDERATED, Running};

const PAGES: [&str; 3] = ["from-etcd-operator", "from-hcloud-fip-controller", "from-kubefed"];
const USERS_HOLD: &str = "hold.stanchion.dev/fip-mine";
/// Each as the objects and the words by which it shows in them.
const MARKS: [(&str, &str); 10] = [
    ("nodes/", "hold.stanchion.dev/etcd."),
    ("nodes/", "hold.stanchion.dev/fip-203"),
    ("nodes/", "fip.stanchion.dev/"),
    ("services/db", "etcd.stanchion.dev/serving"),
    ("pods/db", "etcd.stanchion.dev/serving"),
    ("pods/db", "cluster-autoscaler.kubernetes.io/safe-to-evict"),
    ("pods/default", "etcd.stanchion.dev/evidence"),
    ("federatedconfigmaps/shop", "kubefed.io/sync-controller"),
    ("federatednamespaces/shop", "kubefed.io/sync-controller"),
    ("federatedtypeconfigs/kube-federation-system", "core.kubefed.io/federated-type-config"),
];

pub async fn follow_the_manual(fixture: &Fixture, running: &Running) -> Result<()> {
    let scripts = PAGES.map(script);
    fixture.run(&format!("kubectl annotate node c {USERS_HOLD}=Friday")).await?;
    running.etcd.put("kept", b"").await?;
    try_join_all(JOBS.map(|(job, _)| is_refused(fixture, job))).await?;
    let before = user_data(fixture, running).await?;

    try_join_all(scripts.iter().map(|(uninstall, _)| fixture.run(uninstall))).await?;
    for (_, namespace) in JOBS {
        assert_eq!(fixture.pods(namespace).await?, []);
    }
    let release = manual::lines("install", "Release")?;
    let preview = fixture.run(&release[0]).await?;
    assert_eq!(marks(fixture).await?, MARKS);
    assert!(preview.contains("etcd: would remove PodDisruptionBudget db/main-members\n"), "{preview}");

    a_running_kubefed_keeps_its_finalizers(fixture).await?;

    let done = try_join_all(scripts.iter().map(|(_, rest)| fixture.run(rest))).await?.concat();
    let after = |text: &str, verb| text.lines().filter_map(|it| Some(it.split_once(verb)?.1.to_owned())).collect();
    let removed: BTreeSet<String> = after(&done, ": removed ");
    assert_eq!(removed, after(&preview, ": would remove "));
    assert_eq!(marks(fixture).await?, []);
    assert_eq!(fixture.run("kubectl get poddisruptionbudgets -A -o name").await?, "");
    // Or each would be watched until it lapses, once more.
    for (_, namespace) in JOBS {
        fixture.run(&format!("kubectl -n {namespace} delete leases --all")).await?;
    }
    assert_eq!(fixture.run(&release[1]).await?.matches(": nothing is left to release\n").count(), 3);

    assert_eq!(user_data(fixture, running).await?, before);
    assert_eq!(fixture.host.get("nodes//c").await?["metadata"]["annotations"][USERS_HOLD], "Friday");
    assert_eq!(running.etcd.keys().await?, ["kept"]);
    wait::until("the client Service to have its members", || async {
        let endpoints = fixture.host.get("endpoints/db/main-client").await?;
        ensure!(endpoints["subsets"][0]["addresses"].as_array().map(Vec::len) == Some(3), "{endpoints}");
        Ok(())
    })
    .await
}

async fn a_running_kubefed_keeps_its_finalizers(fixture: &Fixture) -> Result<()> {
    let deployment = "deployment kubefed-controller-manager";
    fixture.run(&format!("kubectl create {deployment} --image lab.local/pause:1")).await?;
    fixture.run(&format!("kubectl wait {deployment} --for jsonpath={{.status.replicas}}=1")).await?;
    let refusal = fixture.run("stanchion release fed").await.unwrap_err().to_string();
    ensure!(refusal.contains("KubeFed is running, as Deployment default/"), "{refusal}");
    fixture.run(&format!("kubectl delete {deployment}")).await.map(drop)
}

pub async fn is_refused(fixture: &Fixture, job: &str) -> Result<()> {
    let refusal = fixture.run(&format!("stanchion release {job}")).await.unwrap_err().to_string();
    ensure!(refusal.contains(&format!("{job} is still running")), "{refusal}");
    Ok(())
}

/// The line that uninstalls, and the rest.
fn script(page: &str) -> (String, String) {
    let mut lines = manual::lines(page, "Going back").unwrap();
    (lines.remove(0), lines.join("\n"))
}

async fn marks(fixture: &Fixture) -> Result<Vec<(&'static str, &'static str)>> {
    let mut present = Vec::new();
    for (objects, words) in MARKS {
        let mut listed = fixture.host.list(objects).await?;
        listed.iter_mut().for_each(|object| object["metadata"]["managedFields"] = Value::Null);
        present.extend(json!(listed).to_string().contains(words).then_some((objects, words)));
    }
    Ok(present)
}

/// What the user must not lose.
async fn user_data(fixture: &Fixture, running: &Running) -> Result<Value> {
    let mut objects = vec![fixture.host.get(FEDERATED).await?];
    for kind in
        ["customresourcedefinitions/", "namespaces/", "persistentvolumeclaims/default", "secrets/db", "services/db"]
    {
        objects.extend(fixture.host.list(kind).await?);
    }
    let alive = objects.iter().map(|object| &object["metadata"]).filter(|it| it["deletionTimestamp"].is_null());
    Ok(json!({
        "objects": alive.map(|metadata| [&metadata["name"], &metadata["uid"]]).collect::<Vec<_>>(),
        "containers": running.containers().await?,
        "copy": fixture.member.get(COPY).await?,
        "moves": fixture.cloud.moves().len(),
    }))
}
