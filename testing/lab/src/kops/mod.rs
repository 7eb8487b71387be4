//! A cluster as kops builds it on AWS: Auto Scaling groups in the stand-in, whose instances are lab nodes.

mod elastic_ip;
mod health;
mod journal;
mod machines;
mod master;
mod spec;
mod store;

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

pub use elastic_ip::RoutedAddress;
pub use journal::{Journal, NodeTimes, PodKind, PodTimes};
pub use machines::NODE_DELETION_DELAY;
pub use master::MASTER_PODS;
pub use spec::{ClusterSpec, Installer, InstanceGroup, Role};

use crate::aws::{self, BalancerKind, BalancerSpec, FakeAws, GroupSpec, HealthCheck, Lifecycle, Source};
use crate::control_plane::ControlPlane;
use crate::pki::Authority;
use crate::{Cluster, Lab};
use journal::Recorder;
use machines::LabMachines;
use master::Masters;

/// The stand-in's balancer in front of the masters.
pub const API_BALANCER: &str = "api";
/// The stand-in's target group in front of the workers.
pub const WEB_BALANCER: &str = "web";

const WEB_NODE_PORT: u16 = 30080;
const MACHINE_TYPE: &str = "t3.medium";

pub struct KopsCluster {
    spec: ClusterSpec,
    cluster: Cluster,
    cloud: FakeAws,
    etcd_authority: Authority,
    recorder: Recorder,
    home: PathBuf,
}

impl KopsCluster {
    /// Returns when the cluster is [healthy](Self::wait_until_healthy), with every instance up to date.
    pub async fn start(lab: &Lab, spec: ClusterSpec) -> Result<Self> {
        ensure!(spec.masters().all(|group| group.size == 1), "a control-plane group has one etcd member, so size 1");
        let has_masters = spec.masters().next().is_some();
        let cluster = if has_masters {
            let plane = ControlPlane::new(lab, &spec.name).await?;
            Cluster::around(lab, plane, Vec::new()).await?
        } else {
            Cluster::start(lab, &spec.name).await?
        };
        let etcd_authority = Authority::new("etcd-clients-ca")?;
        let masters = Masters::new(cluster.plane.clone(), &spec, &etcd_authority)?;
        let machines = LabMachines::new(cluster.clone(), spec.clone(), masters);
        let this = Self {
            cloud: FakeAws::start(Arc::new(machines), spec.cloud.clone())?,
            recorder: Recorder::start(cluster.client()),
            home: lab.folder(&format!("homes/{}", spec.name))?,
            spec,
            cluster,
            etcd_authority,
        };
        this.write_operators_files()?;

        if has_masters {
            let api = BalancerSpec::new(API_BALANCER, this.spec.api_balancer, 443, HealthCheck::Tcp);
            let deregistration_delay = this.spec.api_deregistration_delay.unwrap_or(api.deregistration_delay);
            this.cloud.create_balancer(BalancerSpec { deregistration_delay, ..api })?;
            this.cloud.serve_balancer_on(API_BALANCER, TcpListener::bind(this.cluster.api_address())?)?;
            this.spec.masters().try_for_each(|group| this.create_group(group))?;
            this.cluster.wait_until_serving().await?;
        }
        let check = HealthCheck::Http("/".into());
        this.cloud.create_balancer(BalancerSpec::new(WEB_BALANCER, BalancerKind::TargetGroup, WEB_NODE_PORT, check))?;
        let mut others = this.spec.groups.iter().filter(|group| group.role != Role::ControlPlane);
        others.try_for_each(|group| this.create_group(group))?;
        this.wait_until_healthy().await?;
        Ok(this)
    }

    fn write_operators_files(&self) -> Result<()> {
        fs::copy(self.cluster.kubeconfig(), self.kubeconfig())?;
        if self.spec.installer != Installer::Kops {
            return Ok(());
        }
        let authorities = [("kubernetes-ca", self.cluster.authority()), ("etcd-clients-ca", &self.etcd_authority)];
        store::write(&self.state_store(), &self.spec, self.cluster.api_address().ip(), &authorities)
    }

    fn create_group(&self, group: &InstanceGroup) -> Result<()> {
        let name = self.spec.cloud_name(group);
        let balancer = match group.role {
            Role::ControlPlane => Some(API_BALANCER),
            Role::Node => Some(WEB_BALANCER),
            Role::Bastion => None,
        };
        self.cloud.create_template(&name, "")?;
        self.cloud.create_group(GroupSpec {
            min: group.min,
            max: group.max,
            zones: group.zones.clone(),
            instance_type: MACHINE_TYPE.into(),
            tags: self.spec.tags(group),
            balancers: balancer.into_iter().map(String::from).collect(),
            ..GroupSpec::new(&name, group.size, Source::latest(&name))
        })
    }

    /// Deploys `web`, which survives a drain, and the DaemonSet `node-agent`. Returns the address of the workers'
    /// balancer, once every worker passes its health check.
    pub async fn deploy_workload(&self, replicas: u32) -> Result<SocketAddr> {
        let manifests = include_str!("workload.yaml").replace("REPLICAS", &replicas.to_string());
        self.cluster.apply(&manifests.replace("NODE_PORT", &WEB_NODE_PORT.to_string())).await?;
        self.cluster.wait_for_deployment("web").await?;
        self.wait_until_healthy().await?;
        self.wait_for_healthy_targets(WEB_BALANCER).await?;
        self.cloud.serve_balancer(WEB_BALANCER)
    }

    /// Gives the group a new launch template version, as `kops update cluster` would.
    pub fn outdate(&self, group: &str) -> Result<()> {
        self.cloud.create_template_version(&self.auto_scaling_group(group)?, "").map(drop)
    }

    pub fn outdate_all(&self) -> Result<()> {
        self.spec.groups.iter().try_for_each(|group| self.outdate(&group.name))
    }

    /// A program in the environment of this cluster's operator, and no other. It is killed when its child is dropped.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let inherited = ["PATH", "LD_LIBRARY_PATH", "TERM", "LANG", "NO_COLOR"];
        command.env_clear().envs(inherited.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(self.cloud.env()).env("HOME", &self.home).env("KUBECONFIG", self.kubeconfig());
        if self.spec.installer == Installer::Kops {
            command.env("KOPS_STATE_STORE", format!("file://{}", self.state_store().display()));
        }
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// The operator's kubeconfig. The lab does not read it, so a test may damage it.
    pub fn kubeconfig(&self) -> PathBuf {
        self.home.join("kubeconfig")
    }

    pub fn state_store(&self) -> PathBuf {
        self.home.join("state")
    }

    pub fn spec(&self) -> &ClusterSpec {
        &self.spec
    }

    pub fn kubernetes(&self) -> &Cluster {
        &self.cluster
    }

    pub fn cloud(&self) -> &FakeAws {
        &self.cloud
    }

    /// The masters' etcd members accept the client certificates that this issues.
    pub fn etcd_authority(&self) -> &Authority {
        &self.etcd_authority
    }

    pub fn journal(&self) -> Journal {
        self.recorder.read(self.cloud.journal())
    }

    /// The stand-in's name for an instance group.
    pub fn auto_scaling_group(&self, group: &str) -> Result<String> {
        let found = self.spec.groups.iter().find(|candidate| candidate.name == group);
        Ok(self.spec.cloud_name(found.with_context(|| format!("there is no instance group {group}"))?))
    }

    /// The ids, which are also the node names, of the group's running instances in service. Oldest first.
    pub fn instance_ids(&self, group: &str) -> Result<Vec<String>> {
        let in_service = |instance: &aws::Instance| {
            instance.state == aws::State::Running && matches!(instance.membership, Some((_, Lifecycle::InService)))
        };
        let members = self.cloud.members(&self.auto_scaling_group(group)?);
        Ok(members.into_iter().filter(in_service).map(|instance| instance.launch.instance_id).collect())
    }
}
