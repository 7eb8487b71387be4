//! Three real nodes that each need a Plan and a reboot, under traffic and an etcd writer.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{EtcdCluster, WriteChecker, etcd_image};
use stanchion_lab::maintenance::journal::Journal;
use stanchion_lab::maintenance::{MaintainedCluster, NAMESPACE, POOL};
use stanchion_lab::program::{self, Program};
use stanchion_lab::prometheus::{ALERT, Prometheus};
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::{Lab, image, wait};

use crate::support::*;

stanchion_lab::scenarios! {
    mod main_lane;
    install tools::path(Tool::Prometheus);
    install tools::path(Tool::NewEtcd);
    install tools::path(Tool::Kubectl);
    async |lab| {
        let site = MaintainedCluster::start(&lab, STANCHION.as_ref(), 3, &[etcd_image(&lab, Tool::NewEtcd)?]).await?;
        let web = Web::start().await?;
        site.install(&[format!("--notify-url={}/hook", web.url)]).await?;
        in_turn [
            an_agents_token_can_report_on_its_own_node_and_do_nothing_else(&site),
            each_node_is_drained_once_for_its_upgrade_and_its_reboot_and_nothing_fails(&lab, &site, &web),
        ];
    }
}

async fn pod_on(site: &MaintainedCluster, component: &str, node: &str) -> Result<String> {
    let query = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
    let pods = site.pods().list(&query.fields(&format!("spec.nodeName={node}"))).await?;
    Ok(pods.items.first().context("no such pod")?.name_any())
}

async fn an_agents_token_can_report_on_its_own_node_and_do_nothing_else(site: &MaintainedCluster) -> Result<()> {
    let home = tempfile::tempdir()?;
    let kubectl = async |words: String| {
        program::run(&mut program::command(tools::path(Tool::Kubectl)?, &words, home.path())).await
    };
    let pod = pod_on(site, "maintenance-agent", "node-1").await?;
    let admin = format!("--kubeconfig {} -n {NAMESPACE}", site.cluster.kubeconfig().display());
    let bound = format!("--bound-object-kind Pod --bound-object-name {pod}");
    let token = kubectl(format!("{admin} create token stanchion-maintenance-agent {bound}")).await?.succeeded()?;
    let agent =
        format!("--server https://{} --insecure-skip-tls-verify --token {}", site.cluster.api_address(), token.trim());
    // kubectl reads an object before it patches it, which an agent may not.
    let patch = async |path: &str, body: Value| {
        let url = format!("https://{}/{path}?dryRun=All", site.cluster.api_address());
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
        let request =
            client.patch(url).bearer_auth(token.trim()).header("content-type", "application/merge-patch+json");
        anyhow::Ok(request.body(body.to_string()).send().await?.status().as_u16())
    };
    let (reboots, request) = ("apis/stanchion.dev/v1alpha1/nodereboots", json!({"status": {"request": "a"}}));
    assert_eq!(patch(&format!("{reboots}/node-1/status"), request.clone()).await?, 200);
    assert_eq!(patch(&format!("{reboots}/node-2/status"), request).await?, 403);
    assert_eq!(patch(&format!("{reboots}/node-1"), json!({"spec": {}})).await?, 403);
    assert_eq!(patch("api/v1/nodes/node-1", json!({"spec": {}})).await?, 403);
    for words in ["get pods -A", "get nodes", "get secrets -n system-upgrade"] {
        kubectl(format!("{agent} {words}")).await?.fails_with("Forbidden")?;
    }
    Ok(())
}

/// Its steps note their node, the version and the Secret in a folder of the lab.
async fn create_plan(lab: &Lab, site: &MaintainedCluster, web: &Web) -> Result<()> {
    let metadata = |name| json!({"name": name, "namespace": NAMESPACE});
    site.rest.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("word"), "stringData": {"it": "secret"}})).await?;
    let step = |name: &str| {
        let note =
            "$SYSTEM_UPGRADE_NODE_NAME $SYSTEM_UPGRADE_PLAN_LATEST_VERSION $(cat /run/system-upgrade/secrets/word/it)";
        let script = format!("test -e /host/run/kubelet.pid && echo {name} {note} >>/notes/steps");
        let volume = json!({"name": "notes", "source": lab.folder("notes").unwrap(), "destination": "/notes"});
        json!({"image": image::BUSYBOX, "command": ["sh", "-c", script], "volumes": [volume]})
    };
    let spec = json!({
        "concurrency": 1,
        "nodeSelector": {"matchLabels": {POOL.0: POOL.1}},
        "channel": format!("{}/stable", web.url),
        "secrets": [{"name": "word"}],
        "drain": {},
        "prepare": step("prepare"),
        "upgrade": step("upgrade"),
    });
    let plan = json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": metadata("os"), "spec": spec});
    site.rest.create(&plan).await.map(drop)
}

/// Returns its node.
async fn kill_the_leader(site: &MaintainedCluster) -> Result<String> {
    let lease = site.rest.get("leases/kube-system/stanchion-maintenance").await?;
    let (pod, _) = lease["spec"]["holderIdentity"].as_str().and_then(|it| it.split_once('_')).context("no leader")?;
    let pod = site.pods().get(pod).await?;
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).context("no node")?;
    site.remote.kill_container(&node, &pod).await.map(|()| node)
}

async fn each_node_is_drained_once_for_its_upgrade_and_its_reboot_and_nothing_fails(
    lab: &Lab,
    site: &MaintainedCluster,
    web: &Web,
) -> Result<()> {
    let (_volumes, prometheus) = (LocalVolumes::start(&site.cluster).await?, Prometheus::start(lab).await?);
    let _operator = Program::spawn(&mut site.command("etcd run"))?;
    let etcd = EtcdCluster::new(site.cluster.client(), "default", "db");
    let claim = json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "1Gi"}}}});
    wait::until("the etcd operator's CRDs", || etcd.create(json!({"size": 3, "version": "3.5.16", "pod": claim})))
        .await?;
    let (services, _, ()) =
        tokio::try_join!(site.deploy_services(3), etcd.until_healthy(), prometheus.set_alert(true))?;
    let (journal, steps) = (Journal::start(&site.cluster, &site.remote).await?, lab.folder("notes")?.join("steps"));
    let (loads, writer) = (services.start_loads(Duration::from_mins(15))?, WriteChecker::start(&etcd, 10).await?);

    let gates = json!([
        {"prometheus": {"url": prometheus.url(), "query": r#"ALERTS{severity="critical"}"#}},
        {"object": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "cel": "object.status.readyReplicas > 0"}},
    ]);
    create_policy(
        &site.rest,
        json!({"maxUnavailable": 1, "windows": closed_window(), "gates": gates, "stableFor": "2s"}),
    )
    .await?;
    create_plan(lab, site, web).await?;
    for node in &site.nodes {
        site.remote.create_sentinel(node).await?;
    }
    let is_held =
        |node: &Value| node["due"] == json!(["upgrade by Plan os", "reboot"]) && node["nextWindow"].is_string();
    site.until_each_node("the closed window", |node| is_held(node) && waits_for(node, "outside-window")).await?;
    change_policy(&site.rest, json!({"windows": null})).await?;
    site.until_each_node("the failing gate", |node| node["waitsFor"].to_string().contains(ALERT)).await?;
    tokio::time::sleep(Duration::from_secs(4)).await;
    ensure!(journal.entries().cordons.is_empty() && !steps.exists(), "something was begun");

    prometheus.set_alert(false).await?;
    let after = async |what: &str, has_come: &dyn Fn() -> bool| {
        wait::until(what, || async { has_come().then_some(()).with_context(|| format!("{:?}", journal.entries())) })
            .await
    };
    after("the first reboot", &|| !site.remote.reboots().borrow().is_empty()).await?;
    let leaders_node = wait::until("a leader to kill", || kill_the_leader(site)).await?;
    for count in [2, 3] {
        after("the next node", &|| journal.entries().cordons.len() >= count).await?;
    }
    let status = site.until_each_node("the end", |node| node["state"] == "UpToDate").await?;

    for load in loads {
        let report = load.stop().await?;
        eprintln!("{report}");
        assert!(report.failed == 0 && report.served > 100 && !report.ran_out, "{report}");
    }
    eprintln!("{} acknowledged writes are all there", writer.verify().await?.acknowledged);
    let (entries, mut reboots) = (journal.entries(), site.remote.reboots().borrow().clone());
    assert_eq!((&entries.cordons, entries.most_out), (&reboots, 1));
    let expected =
        reboots.iter().flat_map(|node| ["prepare", "upgrade"].map(|step| format!("{step} {node} v2-lab secret")));
    assert_eq!(fs::read_to_string(steps)?.lines().collect::<Vec<_>>(), Vec::from_iter(expected));
    reboots.sort();
    assert!(reboots == site.nodes && reboots.contains(&leaders_node), "{reboots:?}");
    assert_eq!(status["troubles"], json!([]));
    let plan = site.rest.get(&format!("plans/{NAMESPACE}/os")).await?;
    assert_eq!(
        (&plan["status"]["applying"], &plan["status"]["conditions"][2]["status"]),
        (&Value::Null, &json!("True"))
    );
    assert_unmarked(&site.rest).await?;
    web.hears("finished", &format!("Node {} is back in service", entries.cordons[2])).await?;
    program::run(&mut site.command("status")).await?.says("no node waits").map(drop)
}
