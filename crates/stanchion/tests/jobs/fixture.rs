//! The cluster that the scenarios share: three Nodes with nothing behind them, a floating IP, and itself as a member.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::federation::Rest;
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN};
use stanchion_lab::s3::S3Server;
use stanchion_lab::wait::until;
use stanchion_lab::{Cluster, Lab};

use crate::support::{self, Program, Variables, stanchion};

pub const LEASES: [&str; 3] =
    ["stanchion-system/stanchion-etcd", "fip-controller/fip", "kube-federation-system/stanchion-fed"];
pub const HOLD: &str = "hold.stanchion.dev/fip-203.0.113.10";

/// By default a standby of `fed` looks at the Lease every 5 to 11 s.
const QUICK_ELECTIONS: &str = "
apiVersion: core.kubefed.io/v1beta1
kind: KubeFedConfig
metadata: {name: kubefed, namespace: kube-federation-system}
spec: {scope: Cluster, leaderElect: {leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 1s}}
";

pub struct Fixture {
    pub lab: Lab,
    pub cluster: Cluster,
    pub api: Rest,
    pub cloud: FakeHetzner,
    pub s3: S3Server,
    /// All that `fed join` printed.
    pub joining: String,
    address: i64,
    servers: Vec<i64>,
}

impl Fixture {
    pub async fn start(lab: Lab, mut cluster: Cluster, s3: S3Server) -> Result<Self> {
        let join = "fed join host --host-cluster-context host -v 2";
        let joining = stanchion(join, &as_admin(&cluster)).await?.with(0)?;
        cluster.stop_controllers()?;
        cluster.apply(QUICK_ELECTIONS).await?;
        let (api, cloud, mut servers) =
            (Rest::new(&cluster), FakeHetzner::start(Options::default()).await?, Vec::new());
        for number in 0..3 {
            let name = format!("node-{number}");
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}))
                .await?;
            // Admission taints a new node as not ready, and there is no controller to lift that.
            api.merge(&format!("nodes//{name}"), &json!({"spec": {"taints": null}})).await?;
            servers.push(cloud.add_server(Server::new(&name, number)));
        }
        let address = cloud.add_floating_ip(FloatingIp::new([203, 0, 113, 10]), Some(servers[0])).await?;
        Ok(Self { lab, cluster, api, cloud, s3, joining, address, servers })
    }

    /// An administrator's KUBECONFIG, and what `fip run` needs.
    pub fn variables(&self) -> Variables {
        let fip = [
            ("HCLOUD_ENDPOINT", self.cloud.endpoint()),
            ("HCLOUD_TOKEN", TOKEN.to_owned()),
            ("HCLOUD_FLOATING_IPS", "203.0.113.10".to_owned()),
        ];
        [as_admin(&self.cluster), fip.into()].concat()
    }

    pub fn kubeconfig(&self) -> Result<Value> {
        Ok(serde_saphyr::from_str(&fs::read_to_string(self.cluster.kubeconfig())?)?)
    }

    /// The same variables, with a kubeconfig whose user is changed.
    pub fn variables_with(&self, name: &str, edit: impl FnOnce(&mut Value)) -> Result<Variables> {
        let (mut kubeconfig, path) = (self.kubeconfig()?, self.lab.folder("users")?.join(name));
        edit(&mut kubeconfig["users"][0]["user"]);
        fs::write(&path, kubeconfig.to_string())?;
        Ok([self.variables(), vec![("KUBECONFIG", path.display().to_string())]].concat())
    }

    /// The variables of a user with just these rules of a ClusterRole. A second call replaces them.
    pub async fn user(&self, user: &str, rules: &[&str]) -> Result<Variables> {
        let head = |kind| format!("apiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\nmetadata: {{name: {user}}}");
        let binding = format!("roleRef: {{kind: ClusterRole, name: {user}}}\nsubjects: [{{kind: User, name: {user}}}]");
        let (role, rules) = (head("ClusterRole"), rules.join(", "));
        self.cluster
            .apply(&format!("{role}\nrules: [{rules}]\n---\n{}\n{binding}", head("ClusterRoleBinding")))
            .await?;
        self.variables_with(user, |it| it["as"] = user.into())
    }

    /// Starts a controller that listens on a port of its own.
    pub fn controller(&self, command: &str, variables: &Variables) -> Result<Program> {
        support::start(&format!("{command} --listen-addr 127.0.0.1:0"), variables)
    }

    pub async fn holder_of(&self, lease: &str) -> Result<String> {
        let lease = self.api.get(&format!("leases/{lease}")).await?;
        Ok(lease["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned())
    }

    pub fn node_of_address(&self) -> Result<String> {
        let number = self.servers.iter().position(|&server| self.cloud.holder(self.address) == Some(server));
        Ok(format!("node-{}", number.context("the address has no server")?))
    }

    pub async fn cordon(&self, node: &str, is_cordoned: bool) -> Result<()> {
        self.api.merge(&format!("nodes//{node}"), &json!({"spec": {"unschedulable": is_cordoned}})).await.map(drop)
    }

    pub async fn annotate(&self, node: &str, key: &str, value: Option<&str>) -> Result<()> {
        self.api.merge(&format!("nodes//{node}"), &json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
    }

    pub async fn until_held(&self, node: &str, hold: &str, is_held: bool) -> Result<()> {
        until(&format!("{hold} on {node} to be there: {is_held}"), || async {
            let annotations = self.api.get(&format!("nodes//{node}")).await?["metadata"]["annotations"].take();
            ensure!(annotations.get(hold).is_some() == is_held, "it has {annotations}");
            Ok(())
        })
        .await
    }

    /// Shows that a fip controller is at work.
    pub async fn address_leaves_a_cordoned_node(&self) -> Result<()> {
        let node = self.node_of_address()?;
        self.cordon(&node, true).await?;
        until("the address to move", || async {
            ensure!(self.node_of_address()? != node, "it is on {node}");
            Ok(())
        })
        .await?;
        self.cordon(&node, false).await
    }
}

pub fn as_admin(cluster: &Cluster) -> Variables {
    vec![("KUBECONFIG", cluster.kubeconfig().display().to_string())]
}
