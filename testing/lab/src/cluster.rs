//! A Kubernetes cluster in a lab.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, ServiceAccount};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, Client, Config, ResourceExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::control_plane::ControlPlane;
use crate::node::{Node, NodeSpec};
use crate::pki::Authority;
use crate::tools::{self, Tool};
use crate::{Lab, wait};

/// Its servers stop when the last clone, and the last of its nodes, is dropped.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) lab: Lab,
    pub(crate) plane: Arc<ControlPlane>,
    client: Client,
    /// The API server, and then its controllers. Empty where they run on the nodes.
    components: Arc<Mutex<Vec<Component>>>,
    _servers: Arc<Vec<Child>>,
}

struct Component {
    tool: Tool,
    flags: Vec<String>,
    process: Child,
}

/// An API server, and the controllers beside it.
type Programs = (Tool, &'static [Tool]);

const CURRENT: Programs = (Tool::KubeApiserver, &[Tool::KubeControllerManager, Tool::KubeScheduler]);
const OLD: Programs = (Tool::OldKubeApiserver, &[Tool::OldKubeControllerManager]);

impl Cluster {
    /// Starts etcd, an API server, a controller manager, a scheduler and CoreDNS, outside any node. A lab holds any
    /// number of clusters, each under a name of its own.
    pub async fn start(lab: &Lab, name: &str) -> Result<Self> {
        Self::start_from(lab, name, CURRENT).await
    }

    /// A cluster whose Services may also have IPv6. Its pods have none.
    pub async fn start_dual_stack(lab: &Lab, name: &str) -> Result<Self> {
        let mut plane = ControlPlane::new(lab, name).await?;
        plane.service_ranges = "10.96.0.0/16,fd96::/108";
        Self::start_with_etcd(lab, plane, CURRENT).await
    }

    /// A control plane at Kubernetes 1.21, which runs no pods. Install [`Tool::OldKubeApiserver`] before the lab starts.
    pub async fn start_old(lab: &Lab, name: &str) -> Result<Self> {
        Self::start_from(lab, name, OLD).await
    }

    async fn start_from(lab: &Lab, name: &str, programs: Programs) -> Result<Self> {
        Self::start_with_etcd(lab, ControlPlane::new(lab, name).await?, programs).await
    }

    async fn start_with_etcd(lab: &Lab, plane: ControlPlane, programs: Programs) -> Result<Self> {
        let address = plane.address;
        let etcd = [
            format!("--data-dir={}", plane.file("etcd")),
            format!("--listen-peer-urls=http://{address}:2380"),
            format!("--listen-client-urls=http://{address}:2379"),
            format!("--advertise-client-urls=http://{address}:2379"),
        ];
        let store = spawn(lab, &plane, Tool::Etcd, &etcd)?;
        Self::start_plane(lab, plane, programs, vec![store], &format!("http://{address}:2379")).await
    }

    /// A cluster whose API server keeps its state in an etcd that the caller runs, at these comma-separated URLs.
    pub async fn start_on_etcd(lab: &Lab, name: &str, etcd_servers: &str) -> Result<Self> {
        Self::start_plane(lab, ControlPlane::new(lab, name).await?, CURRENT, Vec::new(), etcd_servers).await
    }

    async fn start_plane(
        lab: &Lab,
        plane: ControlPlane,
        (server, controllers): Programs,
        servers: Vec<Child>,
        etcd_servers: &str,
    ) -> Result<Self> {
        let address = plane.address;
        let mut flags = plane.apiserver_flags();
        flags.extend([
            format!("--advertise-address={address}"),
            format!("--bind-address={address}"),
            format!("--etcd-servers={etcd_servers}"),
        ]);
        let mut components = vec![Component { process: spawn(lab, &plane, server, &flags)?, tool: server, flags }];

        wait_for_api_server(&plane, address.into()).await?;
        let kubeconfig = format!("--kubeconfig={}", plane.file("kubeconfig"));
        let common = vec![kubeconfig, "--leader-elect=false".into(), "--secure-port=0".into()];
        for &controller in controllers {
            let own = match controller {
                Tool::KubeScheduler => Vec::new(),
                Tool::OldKubeControllerManager => [plane.controller_manager_flags(), vec!["--port=0".into()]].concat(),
                _ => plane.controller_manager_flags(),
            };
            let flags = [common.clone(), own].concat();
            components.push(Component { process: spawn(lab, &plane, controller, &flags)?, tool: controller, flags });
        }

        let cluster = Self { components: Arc::new(components.into()), ..Self::around(lab, plane, servers).await? };
        cluster.wait_until_serving().await?;
        Ok(cluster)
    }

    /// A cluster whose API is, or will be, served by others at the plane's address.
    pub(crate) async fn around(lab: &Lab, plane: ControlPlane, mut servers: Vec<Child>) -> Result<Self> {
        let client = connect(&plane, plane.address.into()).await?;
        let (address, kubeconfig, context) = (plane.address, plane.file("kubeconfig"), &plane.name);
        let kubernetes = format!("kubernetes cluster.local in-addr.arpa {{\nkubeconfig {kubeconfig} {context}\n}}");
        fs::write(plane.file("Corefile"), format!(". {{\nbind {address}\n{kubernetes}\n}}\n"))?;
        servers.push(spawn(lab, &plane, Tool::CoreDns, &[format!("-conf={}", plane.file("Corefile"))])?);
        Ok(Self {
            lab: lab.clone(),
            plane: Arc::new(plane),
            client,
            components: Arc::default(),
            _servers: Arc::new(servers),
        })
    }

    /// Pods are refused until the controller manager has made their service account.
    pub(crate) async fn wait_until_serving(&self) -> Result<()> {
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client());
        let what = format!("the controller manager of {}", self.name());
        wait::until(&what, || async { Ok(accounts.get("default").await?) }).await.map(drop)
    }

    pub(crate) async fn wait_for_api_server(&self, ip: IpAddr) -> Result<()> {
        wait_for_api_server(&self.plane, ip).await
    }

    /// Ends all but etcd and the API server, so that objects with nothing behind them stay as they were written.
    pub fn stop_controllers(&mut self) -> Result<()> {
        Arc::get_mut(&mut self.components).context("the cluster is shared")?.get_mut().truncate(1);
        Arc::get_mut(&mut self._servers).context("the cluster is shared")?.truncate(1);
        Ok(())
    }

    /// Stops the API server and its controllers for the time of `work`. Controllers that kept running would back off,
    /// and act on their old caches for up to a minute afterwards.
    pub async fn without_control_plane<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut components = self.components.lock().await;
        ensure!(!components.is_empty(), "the control plane runs on the nodes");
        for component in components.iter_mut() {
            component.process.kill().await?;
        }
        let outcome = work.await?;
        for Component { tool, flags, process } in components.iter_mut() {
            *process = spawn(&self.lab, &self.plane, *tool, flags)?;
            self.wait_for_api_server(self.plane.address.into()).await?;
        }
        Ok(outcome)
    }

    pub fn name(&self) -> &str {
        &self.plane.name
    }

    /// An administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn api_address(&self) -> SocketAddr {
        self.plane.api_address()
    }

    /// The API server accepts the client certificates that this issues.
    pub fn authority(&self) -> &Authority {
        &self.plane.authority
    }

    /// An administrator's kubeconfig. The cluster's own servers read it too, so damage only a copy.
    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.folder.join("kubeconfig")
    }

    /// The text of an administrator's kubeconfig for a relay to the API server.
    pub fn kubeconfig_through(&self, relay: SocketAddr) -> Result<String> {
        self.plane.kubeconfig(relay)
    }

    /// Powers a node on and waits until it is Ready.
    pub async fn add_node(&self, name: &str) -> Result<Node> {
        let node = Node::power_on(self, NodeSpec { name: name.to_owned(), ..NodeSpec::default() }).await?;
        self.wait_for_node(name).await?;
        Ok(node)
    }

    pub async fn wait_for_node(&self, name: &str) -> Result<()> {
        let nodes = Api::<core::Node>::all(self.client());
        wait::until(&format!("node {name} to be Ready"), || async {
            let node = nodes.get(name).await?;
            ensure!(node_is_ready(&node), "its conditions are {:?}", node.status.and_then(|status| status.conditions));
            Ok(())
        })
        .await
    }

    /// Waits until a Deployment in the default namespace has all its replicas available.
    pub async fn wait_for_deployment(&self, name: &str) -> Result<()> {
        let deployments = Api::<Deployment>::default_namespaced(self.client());
        wait::until(&format!("Deployment {name} to be available"), || async {
            let Deployment { spec, status, .. } = deployments.get(name).await?;
            let available = status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0);
            ensure!(spec.and_then(|spec| spec.replicas) == Some(available), "its status is {status:?}");
            Ok(())
        })
        .await
    }

    /// Applies YAML documents. Those of a namespaced kind must name their namespace.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        for object in serde_saphyr::from_multiple::<DynamicObject>(yaml)? {
            let name = object.name_any();
            let kind =
                GroupVersionKind::try_from(object.types.as_ref().with_context(|| format!("{name} has no kind"))?)?;
            let resource = ApiResource::from_gvk(&kind);
            let api: Api<DynamicObject> = match object.namespace() {
                Some(namespace) => Api::namespaced_with(self.client(), &namespace, &resource),
                None => Api::all_with(self.client(), &resource),
            };
            let applied = api.patch(&name, &PatchParams::apply("lab").force(), &Patch::Apply(&object)).await;
            applied.with_context(|| format!("applying {} {name}", kind.kind))?;
        }
        Ok(())
    }
}

pub fn node_is_ready(node: &core::Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn pod_is_ready(pod: &core::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn spawn(lab: &Lab, plane: &ControlPlane, tool: Tool, flags: &[String]) -> Result<Child> {
    lab.spawn(&format!("{}-{tool:?}", plane.name), Command::new(tools::path(tool)?).args(flags))
}

async fn connect(plane: &ControlPlane, ip: IpAddr) -> Result<Client> {
    let kubeconfig = Kubeconfig::from_yaml(&plane.kubeconfig(SocketAddr::new(ip, 443))?)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // A master's own address is not in the certificate.
    config.tls_server_name = Some("kubernetes.default".into());
    Ok(Client::try_from(config)?)
}

async fn wait_for_api_server(plane: &ControlPlane, ip: IpAddr) -> Result<()> {
    let client = connect(plane, ip).await?;
    let readyz = || async { Ok(client.request_text(axum::http::Request::get("/readyz").body(Vec::new())?).await?) };
    wait::until(&format!("the API server of {} at {ip}", plane.name), readyz).await.map(drop)
}
