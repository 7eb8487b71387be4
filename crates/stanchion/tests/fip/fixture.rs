//! One scenario's share of an API server: a Lease, a cloud, and Node objects with nothing behind them.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, PostParams};
use serde_json::{Value, json};
use stanchion_lab::Cluster;
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN};

use crate::support::{Replica, eventually};

pub struct Fixture {
    pub cluster: Cluster,
    pub cloud: FakeHetzner,
    /// Of the Lease, and the start of the nodes' names.
    pub name: &'static str,
    /// Those of the nodes `NAME-0`, `NAME-1` and `NAME-2`.
    pub servers: Vec<i64>,
}

/// A Ready node. Its address is on loopback, where no kubelet answers.
pub async fn create_node(cluster: &Cluster, name: &str, spec: Value) -> Result<()> {
    let addresses = [json!({"type": "InternalIP", "address": "127.0.0.2"})];
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "addresses": addresses});
    let node: Node = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status}))?;
    let nodes = Api::<Node>::all(cluster.client());
    // Admission taints a new node as not ready, and there is no controller to lift that.
    let created = Node { spec: node.spec.clone(), ..nodes.create(&PostParams::default(), &node).await? };
    Ok(nodes.replace(name, &PostParams::default(), &created).await.map(drop)?)
}

impl Fixture {
    pub async fn new(cluster: &Cluster, name: &'static str) -> Result<Self> {
        for number in 0..3 {
            create_node(cluster, &format!("{name}-{number}"), json!({})).await?;
        }
        Self::beside(cluster, name).await
    }

    /// Another cloud for the same nodes, to tell one replica's calls from another's.
    pub async fn beside(cluster: &Cluster, name: &'static str) -> Result<Self> {
        let cloud = FakeHetzner::start(Options::default()).await?;
        let servers = (0..3).map(|number| cloud.add_server(Server::new(&format!("{name}-{number}"), number))).collect();
        Ok(Self { cluster: cluster.clone(), cloud, name, servers })
    }

    pub async fn add_address(&self, last_byte: u8, node: Option<usize>) -> Result<i64> {
        let address = FloatingIp::new(Ipv4Addr::new(203, 0, 113, last_byte));
        self.cloud.add_floating_ip(address, node.map(|node| self.servers[node])).await
    }

    /// What a replica needs to work here as this user, or with `None` as an administrator.
    pub fn variables(&self, user: Option<&str>) -> Result<Vec<(&'static str, String)>> {
        let mut kubeconfig = self.cluster.kubeconfig();
        if let Some(user) = user {
            let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&kubeconfig)?)?;
            config["users"][0]["user"]["as"] = user.into();
            kubeconfig.set_file_name(format!("{}-restricted", self.name));
            fs::write(&kubeconfig, config.to_string())?;
        }
        Ok(vec![
            ("KUBECONFIG", kubeconfig.display().to_string()),
            ("HCLOUD_ENDPOINT", self.cloud.endpoint()),
            ("HCLOUD_API_TOKEN", TOKEN.to_owned()),
            ("LEASE_NAME", self.name.to_owned()),
        ])
    }

    pub fn run(&self, arguments: &str) -> Result<Replica> {
        Replica::start(arguments, &self.variables(None)?, None)
    }

    pub async fn wait_for_address(&self, address: i64, node: usize) -> Result<()> {
        let what = format!("an address to reach {}-{node}", self.name);
        eventually(&what, async || self.cloud.holder(address) == Some(self.servers[node])).await
    }

    pub fn assignments(&self) -> usize {
        self.cloud.calls().iter().filter(|call| call.is_assignment()).count()
    }

    /// Gives a user these rules of a ClusterRole, of which one is [`READ_NODES`].
    pub async fn allow(&self, user: &str, rules: &[&str]) -> Result<()> {
        let (group, rules) = ("rbac.authorization.k8s.io", rules.join(", "));
        let head = |kind| format!("apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: {user}}}");
        let binding = format!("roleRef: {{kind: ClusterRole, name: {user}}}\nsubjects: [{{kind: User, name: {user}}}]");
        let role = format!("{}\nrules: [{rules}]\n---\n{}\n{binding}", head("ClusterRole"), head("ClusterRoleBinding"));
        self.cluster.apply(&role).await?;
        // The API server learns of a role through a watch, and a replica asks at once what it may do.
        let spec = json!({"user": user, "resourceAttributes": {"verb": "list", "resource": "nodes"}});
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec}))?;
        eventually("the role to take effect", async || {
            let reply = Api::all(self.cluster.client()).create(&PostParams::default(), &review).await;
            reply.is_ok_and(|reply| reply.status.is_some_and(|status| status.allowed))
        })
        .await
    }
}

/// The rules of hcloud-fip-controller's roles. It has had the last since 0.4.
pub const READ_NODES: &str = "{apiGroups: [''], resources: [nodes], verbs: [get, list]}";
pub const ELECT: &str = "{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}";
pub const READ_PODS: &str = "{apiGroups: [''], resources: [pods], verbs: [get, list]}";
