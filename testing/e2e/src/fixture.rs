//! The clusters, the cloud and the workloads that a maintenance starts from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{self, EtcdCluster};
use stanchion_lab::fault_proxy::{Fault, FaultProxy};
use stanchion_lab::federation::Rest;
use stanchion_lab::kops::{ClusterSpec, InstanceGroup, KopsCluster, RoutedAddress};
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::{Cluster, Lab, Node, wait};
use tokio::sync::Mutex;

use crate::programs::Running;

/// Of the cluster that is rolled. In the federation, which it hosts, it is `east`.
pub const NAME: &str = "east.example.com";
/// Its floating IP.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
/// At that address, of the service with three replicas and of the one with a single replica.
pub(crate) const WEB_PORT: u16 = 80;
pub(crate) const SOLO_PORT: u16 = 81;
pub(crate) const WORKERS: &str = "deployments/shop/worker";

pub struct Fixture {
    pub east: KopsCluster,
    pub etcd: EtcdCluster,
    pub(crate) lab: Lab,
    pub(crate) binary: PathBuf,
    pub(crate) folder: PathBuf,
    pub(crate) east_api: Rest,
    pub(crate) west_api: Rest,
    pub(crate) address: RoutedAddress,
    pub(crate) proxies: Proxies,
    pub(crate) controllers: Mutex<Option<Running>>,
    _kept: (LocalVolumes, Node),
}

/// The product goes through these. The story itself goes straight to the servers.
pub(crate) struct Proxies {
    pub east: FaultProxy,
    pub east_for_roller: FaultProxy,
    pub west: FaultProxy,
    pub cloud: FaultProxy,
}

/// Call it before entering the lab, which has no network.
pub fn install() -> Result<()> {
    if stanchion_lab::unavailable().is_some() {
        return Ok(());
    }
    [Tool::NewEtcd, Tool::Kubectl].into_iter().try_for_each(|tool| tools::path(tool).map(drop))
}

impl Fixture {
    /// Returns when the address answers, etcd has three members, and both clusters run their share of the workers.
    pub async fn start(lab: &Lab, binary: &Path) -> Result<Self> {
        let mut spec = ClusterSpec::new(NAME, [InstanceGroup::workers("nodes", 3).between(3, 4)]);
        spec.images.push(etcd_fixture::etcd_image(lab, Tool::NewEtcd)?);
        let start_west = async {
            let west = Cluster::start(lab, "west").await?;
            west.add_node("west-1").await.map(|node| (west, node))
        };
        let (east, (west, west_node)) = tokio::try_join!(KopsCluster::start(lab, spec), start_west)?;
        let fixture = Self {
            etcd: EtcdCluster::new(east.kubernetes().client(), "default", "store"),
            lab: lab.clone(),
            binary: binary.to_owned(),
            folder: lab.folder("story")?,
            east_api: Rest::new(east.kubernetes()),
            west_api: Rest::new(&west),
            address: east.allocate_routed_address(ADDRESS),
            proxies: Proxies {
                east: FaultProxy::to_cluster(east.kubernetes()).await?,
                east_for_roller: FaultProxy::to_cluster(east.kubernetes()).await?,
                west: FaultProxy::to_cluster(&west).await?,
                cloud: FaultProxy::to_cloud(&east.cloud().endpoint()).await?,
            },
            controllers: Mutex::default(),
            _kept: (LocalVolumes::start(east.kubernetes()).await?, west_node),
            east,
        };
        fixture.write_kubeconfigs()?;
        fixture.start_controllers().await?;
        fixture
            .with_controllers_log(async {
                tokio::try_join!(fixture.serve_web(), fixture.create_etcd(), fixture.federate())
            })
            .await?;
        Ok(fixture)
    }

    /// The roller has a file of its own, which the story damages.
    pub(crate) fn write_kubeconfigs(&self) -> Result<()> {
        let Proxies { east, east_for_roller, west, .. } = &self.proxies;
        fs::write(self.kubeconfig(), kubeconfig(&[("east", east), ("west", west)]))?;
        Ok(fs::write(self.east.kubeconfig(), kubeconfig(&[(NAME, east_for_roller)]))?)
    }

    /// With the contexts `east`, which is the current one, and `west`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    async fn serve_web(&self) -> Result<()> {
        let solo = include_str!("../fixtures/solo.yaml").replace("ADDRESS", &ADDRESS.to_string());
        self.east.kubernetes().apply(&solo).await?;
        self.east.deploy_workload(3).await?;
        self.east.kubernetes().wait_for_deployment("solo").await?;
        self.east_api.merge("services/default/web", &json!({"spec": {"externalIPs": [ADDRESS]}})).await?;
        wait::until("the address to be routed", || async {
            ensure!(!self.address.reroutes().await.is_empty(), "no instance has it");
            for port in [WEB_PORT, SOLO_PORT] {
                tokio::net::TcpStream::connect((ADDRESS, port)).await?;
            }
            Ok(())
        })
        .await
    }

    async fn create_etcd(&self) -> Result<()> {
        let claim = json!({"resources": {"requests": {"storage": "1Gi"}}});
        let pod = json!({"antiAffinity": true, "persistentVolumeClaimSpec": claim});
        self.etcd.create(json!({"size": 3, "version": Tool::NewEtcd.version(), "pod": pod})).await?;
        self.etcd.until_healthy().await.map(drop)
    }

    async fn federate(&self) -> Result<()> {
        for member in ["east", "west"] {
            // The fault proxies speak plain HTTP on loopback.
            self.run(&format!("fed join {member} --allow-insecure")).await?;
        }
        let manifests = include_str!("../fixtures/federated.yaml");
        wait::until("the federation's CRDs", || self.east.kubernetes().apply(manifests)).await?;
        self.until_workers([2, 2]).await
    }

    /// Waits until east and west have that many ready workers.
    pub(crate) async fn until_workers(&self, wanted: [u64; 2]) -> Result<()> {
        wait::until(&format!("east and west to run {wanted:?} workers"), || async {
            let ready = [ready_workers(&self.east_api).await?, ready_workers(&self.west_api).await?];
            ensure!(ready == wanted, "they run {ready:?}");
            Ok(())
        })
        .await
    }

    /// Those from which a web server is being evicted.
    pub(crate) fn draining_nodes(&self) -> BTreeSet<String> {
        let web = self.east.journal().pods.into_values().filter(|pod| pod.name.starts_with("web-"));
        web.filter(|pod| pod.deletion_started.is_some() && pod.gone.is_none()).filter_map(|pod| pod.node).collect()
    }

    fn all_proxies(&self) -> [&FaultProxy; 4] {
        let Proxies { east, east_for_roller, west, cloud } = &self.proxies;
        [east, east_for_roller, west, cloud]
    }

    /// From now on, faults are injected into the product's requests to the API servers and the cloud.
    pub async fn inject_faults(&self, rng: &mut fastrand::Rng) {
        for proxy in self.all_proxies() {
            proxy.inject_faults(rng.u64(..)).await;
        }
    }

    pub async fn stop_faults(&self) {
        for proxy in self.all_proxies() {
            proxy.stop_faults().await;
        }
    }

    pub async fn fault_counts(&self) -> BTreeMap<Fault, u64> {
        let mut all = BTreeMap::new();
        for proxy in self.all_proxies() {
            for (fault, count) in proxy.fault_counts().await {
                *all.entry(fault).or_default() += count;
            }
        }
        all
    }
}

pub(crate) async fn ready_workers(member: &Rest) -> Result<u64> {
    Ok(member.get(WORKERS).await?.pointer("/status/readyReplicas").and_then(Value::as_u64).unwrap_or(0))
}

/// The first context is the current one.
fn kubeconfig(contexts: &[(&str, &FaultProxy)]) -> String {
    let each = |entry: fn(&str, String) -> Value| -> Vec<_> {
        contexts.iter().map(|(name, proxy)| entry(name, proxy.url())).collect()
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.first().map(|(name, _)| name),
        "contexts": each(|name, _| json!({"name": name, "context": {"cluster": name, "user": name}})),
        "clusters": each(|name, url| json!({"name": name, "cluster": {"server": url}})),
        "users": each(|name, _| json!({"name": name, "user": {}})),
    });
    config.to_string()
}
