//! The manual's pipelines into `kubectl`, and the role that it gives `status`, on an API server without nodes.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::program::Program;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{Cluster, Lab, manual, wait};

use crate::user_machine::UserMachine;
use crate::{STANCHION, checkout};

/// In the namespaces that the controllers run in, where deleting a Namespace would take them along.
const DATA: &str = "
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata: {name: db, namespace: stanchion-system}
spec: {size: 1}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedSecret
metadata: {name: password, namespace: kube-federation-system}
spec: {placement: {clusterSelector: {}}, template: {stringData: {password: hunter2}}}
---
apiVersion: v1
kind: Secret
metadata: {name: stanchion-fip, namespace: fip-controller}
";

stanchion_lab::scenarios! {
    mod api_server;
    install tools::path(Tool::Kubectl);
    async |lab| {
        let cluster = Cluster::start(&lab, "host").await?;
        let machine = user_machine(&lab, &cluster)?;
        required [uninstalling_deletes_no_data(&machine)];
        in_turn [status_works_under_a_role_that_reads_no_secret(&machine), argo_cd_keeps_its_own_settings(&machine)];
    }
}

fn user_machine(lab: &Lab, cluster: &Cluster) -> Result<UserMachine> {
    let folder = lab.folder("home")?;
    std::fs::write(folder.join("data.yaml"), DATA)?;
    std::os::unix::fs::symlink(checkout().join("deploy"), folder.join("deploy"))?;
    let tools = vec![Path::new(STANCHION).with_file_name(""), tools::path(Tool::Kubectl)?.with_file_name("")];
    let variables = vec![("KUBECONFIG", cluster.kubeconfig().display().to_string()), ("IMAGE", "a.b/c:1".to_owned())];
    Ok(UserMachine { folder, tools, variables })
}

async fn uninstalling_deletes_no_data(machine: &UserMachine) -> Result<()> {
    let install = manual::lines("install", "In a cluster")?;
    machine.run(&install.join("\n")).await?;
    // No node runs the controllers, which would create these.
    machine.run("stanchion manifests etcd fed --with crds --without rbac,workloads | kubectl apply -f -").await?;
    wait::until("the CRDs to be served", || machine.run("kubectl apply -f data.yaml")).await?;
    let list = "-o 'jsonpath={range .items[*]}{.metadata.uid} {.metadata.deletionTimestamp}{end}'";
    let list = format!("kubectl get crds,namespaces {list} && kubectl get -f data.yaml {list}");
    let before = machine.run(&list).await?;

    let (apply, uninstall) = (install.last().unwrap(), manual::lines("install", "Uninstalling")?.remove(0));
    assert_eq!(uninstall, apply.replace("kubectl apply", "kubectl delete"), "uninstalling needs no flag of its own");
    let deleted = machine.run(&uninstall).await?;
    assert_eq!(deleted.lines().count(), 18, "{deleted}");
    assert_eq!(machine.run(&list).await?, before);
    Ok(())
}

async fn status_works_under_a_role_that_reads_no_secret(machine: &UserMachine) -> Result<()> {
    machine.run("kubectl delete etcdcluster db -n stanchion-system").await?;
    let _controller = Program::spawn(&mut machine.shell("exec stanchion fed run")?)?;
    machine.run(&manual::lines("operations", "A role for status")?.join("\n")).await?;
    let mut kubeconfig: Value = serde_json::from_str(&machine.run("kubectl config view --raw -o json").await?)?;
    kubeconfig["users"][0]["user"]["as"] = "viewer".into();
    kubeconfig["users"][0]["user"]["as-groups"] = json!(["on-call"]);
    std::fs::write(machine.folder.join("viewer"), kubeconfig.to_string())?;
    let as_viewer = async |command: &str| machine.run(&format!("KUBECONFIG=viewer {command}")).await;

    let report = wait::until("`status` to pass", || async {
        let report = as_viewer("stanchion status").await?;
        ensure!(report.contains("federatedsecrets.types.kubefed.io: not checked"), "{report}");
        Ok(report)
    })
    .await?;
    assert!(report.ends_with("Nothing needs a person.\n"), "{report}");
    assert!(as_viewer("stanchion fed status").await?.contains("federatedsecrets.types.kubefed.io: not checked"));
    for secret in ["federatedsecrets -A", "federatedsecret password -n kube-federation-system", "secrets -A"] {
        let refusal = as_viewer(&format!("kubectl get {secret}")).await.unwrap_err().to_string();
        assert!(refusal.contains("Forbidden"), "{refusal}");
    }

    // Any other type that it cannot see may hide a fault.
    machine.run("stanchion fed enable limitranges").await?;
    for command in ["stanchion status", "stanchion fed status"] {
        let failure = as_viewer(command).await.unwrap_err().to_string();
        assert!(failure.contains("federatedlimitranges.types.kubefed.io: not checked"), "{failure}");
    }
    Ok(())
}

async fn argo_cd_keeps_its_own_settings(machine: &UserMachine) -> Result<()> {
    let own = "--from-literal url=mine --from-literal resource.customizations=mine";
    machine
        .run(&format!("kubectl create namespace argocd && kubectl -n argocd create configmap argocd-cm {own}"))
        .await?;
    machine.run(&manual::lines("monitoring", "Argo CD")?.concat()).await?;
    let printed = machine.run("kubectl -n argocd get configmap argocd-cm -o jsonpath={.data}").await?;
    let settings: Value = serde_json::from_str(&printed)?;
    assert_eq!([&settings["url"], &settings["resource.customizations"]], ["mine"; 2]);
    let check = &settings["resource.customizations.health.types.kubefed.io_FederatedSecret"];
    assert!(check.to_string().contains("return health"), "{settings}");
    Ok(())
}
