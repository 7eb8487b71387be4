//! The controller, an agent and a roll as processes, on an API server whose nodes are only objects.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::federation::Rest;
use stanchion_lab::maintenance::{NAMESPACE, fake_nodes};
use stanchion_lab::program::{self, Ended, Program};
use stanchion_lab::{Cluster, Lab, wait};
use tokio::process::Command;

use crate::support::*;

stanchion_lab::scenarios! {
    mod on_one_api_server;
    async |lab| {
        let site = Site::start(&lab).await?;
        required [a_dry_run_needs_no_crd_and_installs_none(&site)];
        let controller = site.controller().await?;
        in_turn [
            nothing_is_done_while_kured_runs_and_then_the_command_runs_once(&site),
            a_plan_that_the_old_controller_has_finished_reruns_nothing(&site),
            a_gate_that_gives_no_verdict_blocks_and_says_why(&site),
            a_roll_obeys_the_policy_and_takes_the_controllers_verdicts(&site),
        ];
        required [what_a_stopped_controller_has_begun_keeps_rolls_out_until_it_is_released(&site, controller)];
    }
}

struct Site {
    cluster: Cluster,
    rest: Rest,
    home: PathBuf,
    web: Web,
}

impl Site {
    async fn start(lab: &Lab) -> Result<Self> {
        let mut cluster = Cluster::start(lab, "main").await?;
        cluster.stop_controllers()?;
        let rest = Rest::new(&cluster);
        rest.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})).await?;
        tokio::try_join!(fake_nodes::create(&rest, "a"), fake_nodes::create(&rest, "b"))?;
        Ok(Self { cluster, rest, home: lab.folder("home")?, web: Web::start().await? })
    }

    fn command(&self, words: &str) -> Command {
        let mut command = program::command(STANCHION, words, &self.home);
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("PATH", "/usr/bin:/bin");
        command
    }

    async fn run(&self, words: &str) -> Result<Ended> {
        program::run(&mut self.command(words)).await
    }

    /// Both commands get this one list. The reboot command only adds a line to the file `reboots`.
    fn with_kureds_settings(&self, words: &str) -> Result<Program> {
        let mut command = self.command(&format!("maintenance {words} --listen-addr 127.0.0.1:0 --metrics-port 1"));
        command.args([
            "--reboot-command",
            "sh -c 'echo once >>reboots'",
            "--reboot-sentinel=sentinel",
            "--annotate-nodes",
        ]);
        command.env("KURED_PERIOD", "200ms").env("KURED_NOTIFY_URL", format!("{}/hook", self.web.url));
        command.env("KURED_MESSAGE_TEMPLATE_UNCORDON", "%s is done").env("KURED_POST_REBOOT_NODE_LABELS", "kured=done");
        Program::spawn(&mut command)
    }

    async fn controller(&self) -> Result<Program> {
        let controller = self.with_kureds_settings("run")?;
        wait::until("the controller", || self.rest.get("configmaps/kube-system/stanchion-maintenance")).await?;
        Ok(controller)
    }

    /// Waits until `maintenance status` has these words.
    async fn status_says(&self, words: &str) -> Result<String> {
        wait::until(words, || async { self.run("maintenance status").await?.says(words) }).await
    }

    fn reboots(&self) -> usize {
        fs::read_to_string(self.home.join("reboots")).unwrap_or_default().lines().count()
    }

    async fn until_reboots(&self, count: usize) -> Result<()> {
        wait::until("the reboot command", || async {
            (self.reboots() == count).then_some(()).ok_or(anyhow::anyhow!("not yet"))
        })
        .await
    }

    async fn roll(&self, flags: &str) -> Result<Ended> {
        self.run(&format!(
            "rolling-update cluster --replace-with true --done-when command -l kubernetes.io/hostname=b {flags}"
        ))
        .await
    }

    /// One that is meant to have a pod.
    async fn create_workload(&self, kind: &str, namespace: &str, image: &str) -> Result<()> {
        let labels = json!({"app": "old"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "old", "image": image}]}});
        let (metadata, spec) = (
            json!({"name": "old", "namespace": namespace}),
            json!({"selector": {"matchLabels": labels}, "template": template}),
        );
        self.rest.create(&json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})).await?;
        let status = json!({"status": {"desiredNumberScheduled": 1}});
        self.rest.merge(&format!("{}s/{namespace}/old/status", kind.to_lowercase()), &status).await.map(drop)
    }
}

async fn a_dry_run_needs_no_crd_and_installs_none(site: &Site) -> Result<()> {
    site.run("maintenance run --dry-run").await?.says("maintenance: would create NodeReboot a")?;
    site.run("maintenance status").await?.says("No controller is running")?;
    site.run("maintenance agent").await?.fails_with("--node-id")?;
    assert!(site.rest.list("customresourcedefinitions/").await?.is_empty());
    Ok(())
}

async fn nothing_is_done_while_kured_runs_and_then_the_command_runs_once(site: &Site) -> Result<()> {
    site.create_workload("DaemonSet", "default", "ghcr.io/kubereboot/kured:1.23.0").await?;
    let agent = site.with_kureds_settings("agent --node-id a")?;
    agent.serves("/metrics", r#"kured_reboot_required{node="a"} 0"#).await?;
    fs::write(site.home.join("sentinel"), "")?;
    agent.serves("/metrics", r#"kured_reboot_required{node="a"} 1"#).await?;
    site.status_says("kured's DaemonSet default/old is running").await?;
    assert_eq!(site.rest.get("nodes//a").await?["spec"]["unschedulable"], Value::Null);

    site.rest.delete("daemonsets/default/old").await?;
    site.until_reboots(1).await?;
    let node = site.rest.get("nodes//a").await?;
    assert!(
        node["spec"]["unschedulable"] == true
            && node["metadata"]["annotations"]["weave.works/kured-reboot-in-progress"].is_string()
    );
    site.roll("--yes").await?.fails_with("is rolling this cluster")?;
    agent.kill().await?;
    let _restarted = site.with_kureds_settings("agent --node-id a")?;
    fake_nodes::reboot(&site.rest, "a").await?;
    site.web.hears("finished", "a is done").await?;
    site.status_says("the sentinel of node a has survived its reboot").await?;
    assert_eq!((site.reboots(), &site.rest.get("nodes//a").await?["metadata"]["labels"]["kured"]), (1, &json!("done")));
    fs::remove_file(site.home.join("sentinel"))?;
    site.status_says("a\tUpToDate").await?;
    assert!(json!(site.rest.list("events/default").await?).to_string().contains("MaintenanceRebooting"));
    assert_unmarked(&site.rest).await
}

async fn a_plan_that_the_old_controller_has_finished_reruns_nothing(site: &Site) -> Result<()> {
    site.create_workload("Deployment", NAMESPACE, "rancher/system-upgrade-controller:v0.16.0").await?;
    let done = json!({"metadata": {"labels": {"plan.upgrade.cattle.io/k3s": "abe372452d389dd6e01c16fa0f44dbcaff680482de72a49b6cbc604e"}}});
    site.rest.merge("nodes//a", &done).await?;
    let spec = json!({
        "concurrency": 1, "nodeSelector": {}, "version": "v1.33.4+k3s1", "serviceAccountName": "system-upgrade",
        "cordon": true, "upgrade": {"image": "rancher/k3s-upgrade"},
    });
    for namespace in [NAMESPACE, "default"] {
        let metadata = json!({"name": "k3s", "namespace": namespace});
        site.rest
            .create(&json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": metadata, "spec": spec}))
            .await?;
    }
    let metadata = json!({"name": "system-upgrade", "namespace": NAMESPACE});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    site.rest.create(&account).await?;
    site.status_says("Deployment system-upgrade/old is running").await?;
    let plan = format!("plans/{NAMESPACE}/k3s");
    assert_eq!(site.rest.get(&plan).await?["status"], Value::Null);

    site.rest.delete(&format!("deployments/{NAMESPACE}/old")).await?;
    site.status_says("is running on node b").await?;
    let [job] = &site.rest.list("jobs/").await?[..] else { anyhow::bail!("there is not just one Job") };
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["image"], "rancher/k3s-upgrade:v1.33.4-k3s1");
    assert_eq!(site.rest.get(&plan).await?["status"]["applying"], json!(["b"]));
    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded", "message": "too often"});
    let status =
        json!({"startTime": "2026-01-01T00:00:00Z", "conditions": [condition("FailureTarget"), condition("Failed")]});
    let name = job["metadata"]["name"].as_str().unwrap();
    site.rest.merge(&format!("jobs/{NAMESPACE}/{name}/status"), &json!({"status": status})).await?;
    site.web.hears("trouble", "Plan k3s has stopped at node b").await?;
    wait::until("the node to be back in service", || assert_unmarked(&site.rest)).await?;
    wait::until("`status` to show it", || async {
        program::contains(&site.run("status").await?.with(1)?, "too often")
    })
    .await?;
    site.rest.delete(&format!("serviceaccounts/{NAMESPACE}/system-upgrade")).await?;
    site.web.hears("trouble", "there is no ServiceAccount system-upgrade").await?;
    site.rest.delete(&plan).await?;
    site.status_says("b\tUpToDate").await.map(drop)
}

fn on_config_maps(cel: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "selector": {"matchLabels": {"gate": "it"}}, "cel": cel})
}

async fn a_gate_that_gives_no_verdict_blocks_and_says_why(site: &Site) -> Result<()> {
    create_policy(&site.rest, json!({"paused": true})).await?;
    let (_agent, before) = (site.with_kureds_settings("agent --node-id a")?, site.reboots());
    fs::write(site.home.join("sentinel"), "")?;
    site.status_says("policy default is paused").await?;
    let with_gate = |gate: Value| change_policy(&site.rest, json!({"paused": false, "gates": [gate]}));
    for (gate, words) in [
        (
            json!({"object": {"apiVersion": "longhorn.io/v1beta2", "kind": "Volume", "cel": "true"}}),
            "the cluster serves no Volume",
        ),
        (
            json!({"prometheus": {"url": "http://user:hunter2@127.0.0.1:1", "query": "up"}}),
            "Prometheus cannot be asked",
        ),
        (json!({"object": on_config_maps("true"), "optinal": true}), "spec.gates[0].optinal: unknown field"),
        (json!({"object": on_config_maps("object.data.state == 'healthy'")}), "no object matches"),
    ] {
        with_gate(gate).await?;
        assert!(!site.status_says(words).await?.contains("hunter2"));
    }
    let metadata = json!({"name": "gate", "namespace": "default", "labels": {"gate": "it"}});
    site.rest.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
    site.status_says("default/gate: it has no field data").await?;
    site.rest.merge("configmaps/default/gate", &json!({"data": {"state": "degraded"}})).await?;
    site.status_says("the expression is false for default/gate").await?;
    site.run("maintenance run --dry-run").await?.says("the expression is false for default/gate")?;
    assert_eq!(site.reboots(), before);
    fs::remove_file(site.home.join("sentinel"))?;
    site.status_says("a\tUpToDate").await?;
    site.rest.delete(POLICY).await
}

/// The roll's account may not read the Namespaces that the gate is about.
async fn a_roll_obeys_the_policy_and_takes_the_controllers_verdicts(site: &Site) -> Result<()> {
    let gate = json!({"object": {"apiVersion": "v1", "kind": "Namespace", "cel": "true"}});
    create_policy(&site.rest, json!({"windows": closed_window(), "gates": [gate], "stableFor": "1s"})).await?;
    site.roll("").await?.says("the window of policy default is closed until")?;
    site.roll("--yes").await?.fails_with("--now goes ahead")?;
    assert_unmarked(&site.rest).await?;

    let resources = [
        "nodes",
        "pods",
        "services",
        "persistentvolumes",
        "persistentvolumeclaims",
        "daemonsets",
        "deployments",
        "ingresses",
        "poddisruptionbudgets",
        "volumeattachments",
        "leases",
        "maintenancepolicies",
    ];
    let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "laptop"}));
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    site.rest.create(&json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await?;
    let (role, subjects) =
        (json!({"kind": "ClusterRole", "name": "laptop"}), json!([{"kind": "User", "name": "laptop"}]));
    site.rest.create(&json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects})).await?;
    let mut kubeconfig: Value = serde_saphyr::from_str(&fs::read_to_string(site.cluster.kubeconfig())?)?;
    kubeconfig["users"][0]["user"]["as"] = "laptop".into();
    fs::write(site.home.join("laptop"), kubeconfig.to_string())?;
    let printed = site.roll("--yes --now --kubeconfig laptop").await?.with(0)?;
    ensure!(printed.contains("have yet to pass") || printed.contains("gives no verdict"), "{printed}");
    site.rest.delete(POLICY).await
}

async fn what_a_stopped_controller_has_begun_keeps_rolls_out_until_it_is_released(
    site: &Site,
    controller: Program,
) -> Result<()> {
    let (_agent, before) = (site.with_kureds_settings("agent --node-id a")?, site.reboots());
    fs::write(site.home.join("sentinel"), "")?;
    site.until_reboots(before + 1).await?;
    site.run("release maintenance").await?.fails_with("maintenance is still running")?;
    controller.serves("/metrics", r#"stanchion_maintenance_nodes{state="InProgress"} 1"#).await?;
    controller.terminate().await?.with(0)?;
    assert_eq!(
        site.rest.get("leases/kube-system/stanchion-roll").await?["spec"]["holderIdentity"].as_str().unwrap_or(""),
        ""
    );
    site.roll("--yes").await?.fails_with("the maintenance controller is working on node a")?;
    site.run("release maintenance").await?.says("put node a back into service")?;
    assert_unmarked(&site.rest).await
}
