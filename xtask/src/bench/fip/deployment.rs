//! Replicas on nodes, with a Lease and a cloud of their own, so that several can be measured side by side.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use stanchion_fip::record::Health;
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN, shell};
use stanchion_lab::{Lab, Node, wait};
use tokio::process::{Child, Command};

use super::Fixture;

pub struct Deployment<'a> {
    pub cloud: FakeHetzner,
    /// The first address, on port 80.
    pub address: SocketAddr,
    /// A user to act as, instead of an administrator.
    pub user: Option<&'static str>,
    fixture: &'a Fixture,
    lease: String,
    /// Each is `nsenter`, whose child is the replica.
    replicas: Vec<Child>,
}

impl<'a> Deployment<'a> {
    /// `number` sets it apart. The first `holders` of `nodes` have an address each.
    pub async fn new(fixture: &'a Fixture, number: u8, nodes: &[&Node], holders: u8) -> Result<Self> {
        let cloud = FakeHetzner::start(Options { listen_on: Lab::ADDRESS, ..Options::default() }).await?;
        // From the range that is set aside for benchmarks.
        let ip = |index| Ipv4Addr::new(198, 18, number, index);
        for (node, index) in nodes.iter().zip(1..) {
            let server = cloud.add_server(Server::of(node));
            if index <= holders {
                cloud.add_floating_ip(FloatingIp::new(ip(index)), Some(server)).await?;
            }
        }
        let (address, lease) = (SocketAddr::from((ip(1), 80)), format!("fip-{number}"));
        Ok(Self { cloud, address, user: None, fixture, lease, replicas: Vec::new() })
    }

    /// Starts a replica on each node, at the defaults. The first leads, and has seen the holders pass, on return.
    pub async fn start(&mut self, nodes: &[&Node]) -> Result<()> {
        let kubeconfig = self.fixture.cluster.kubeconfig().with_file_name(&self.lease);
        let admin = fs::read_to_string(self.fixture.cluster.kubeconfig())?;
        let user = self.user.map(|user| format!("as: {user}\n    client-key-data:"));
        fs::write(&kubeconfig, user.map_or(admin.clone(), |user| admin.replace("client-key-data:", &user)))?;
        for node in nodes {
            let mut command = Command::from(node.command(&self.fixture.binary)?);
            command.args(["fip", "run", "--configure-interface=eth0", "--lease-name", &self.lease]);
            command.args(["--node-name", node.name(), "--pod-name", node.name()]).env("KUBECONFIG", &kubeconfig);
            command.env("HCLOUD_ENDPOINT", self.cloud.endpoint()).env("HCLOUD_API_TOKEN", TOKEN);
            self.replicas.push(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn()?);
            self.leader().await?;
        }
        let ip = self.address.ip();
        for node in nodes {
            let script = format!("ip address | busybox grep -F {ip}/32");
            wait::until(&format!("{ip} on {}", node.name()), || shell(node, &script)).await?;
        }
        Ok(())
    }

    /// The leader's node, once all addresses are healthy.
    pub async fn leader(&self) -> Result<String> {
        wait::until(&format!("the addresses of {} to be healthy", self.lease), || async {
            let all = stanchion_fip::observe::status::read(self.fixture.cluster.client(), None).await?;
            let status =
                all.into_iter().find(|it| it.lease.ends_with(&format!("/{}", self.lease))).context("no status")?;
            let addresses = &status.record.addresses;
            ensure!(!addresses.is_empty() && addresses.iter().all(|it| it.health == Health::Healthy), "{status:?}");
            Ok(status.record.leader)
        })
        .await
    }

    /// When the cloud got the first assignment since then. Returns when that has taken effect.
    pub async fn assigned_since(&self, since: Timestamp) -> Result<Timestamp> {
        assigned_since(&self.cloud, since).await
    }

    pub fn process_ids(&self) -> Vec<u32> {
        let child_of = |id| fs::read_to_string(format!("/proc/{id}/task/{id}/children")).ok()?.trim().parse().ok();
        self.replicas.iter().filter_map(|replica| child_of(replica.id()?)).collect()
    }

    pub async fn stop(mut self) -> Result<()> {
        Command::new("busybox").arg("kill").args(self.process_ids().iter().map(u32::to_string)).status().await?;
        for replica in &mut self.replicas {
            tokio::time::timeout(wait::DEFAULT_TIMEOUT, replica.wait()).await??;
        }
        Ok(())
    }
}

pub async fn assigned_since(cloud: &FakeHetzner, since: Timestamp) -> Result<Timestamp> {
    let first = || cloud.moves().iter().map(|it| it.asked_at).find(|at| *at > since);
    wait::until("an assignment", || async { first().context("none yet") }).await
}
