//! What runs on a master: the control plane and two etcd members, as the static pods that kops makes.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Taint};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::ClusterSpec;
use crate::control_plane::ControlPlane;
use crate::pki::Authority;
use crate::tools::{self, Tool};
use crate::{NodeSpec, image};

/// The `k8s-app` labels of a master's pods.
pub const MASTER_PODS: [&str; 5] =
    ["etcd-manager-events", "etcd-manager-main", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

struct Etcd {
    name: &'static str,
    client_port: u16,
    peer_port: u16,
    health_port: u16,
}

const MAIN: Etcd = Etcd { name: "main", client_port: 4001, peer_port: 2380, health_port: 8081 };
const EVENTS: Etcd = Etcd { name: "events", client_port: 4002, peer_port: 2381, health_port: 8082 };

/// One group's etcd data, and the address that its peers know it by. Like an EBS volume, one machine has it at a time.
struct Volume {
    folder: PathBuf,
    address: Ipv4Addr,
    attachment: Arc<Mutex<()>>,
}

/// Dropping it frees the volume for the group's next machine.
pub(super) type Attachment = OwnedMutexGuard<()>;

pub(super) struct Masters {
    plane: Arc<ControlPlane>,
    volumes: BTreeMap<String, Volume>,
}

impl Masters {
    pub fn new(plane: Arc<ControlPlane>, spec: &ClusterSpec, etcd_authority: &Authority) -> Result<Self> {
        let mut volumes = BTreeMap::new();
        // Numbered within the cluster's own address, so that two clusters' volumes differ.
        let [.., cluster] = plane.address.octets();
        for (group, number) in spec.masters().zip(1..) {
            let (folder, address) =
                (plane.folder.join("volumes").join(&group.name), Ipv4Addr::new(10, 77, cluster, number));
            fs::create_dir_all(&folder)?;
            etcd_authority.issue(&group.name, None, &["127.0.0.1", &address.to_string()])?.write(&folder, "server")?;
            volumes.insert(group.name.clone(), Volume { folder, address, attachment: Arc::default() });
        }
        fs::write(plane.file("etcd-ca.crt"), &etcd_authority.identity.certificate)?;
        etcd_authority.issue("kube-apiserver", None, &[])?.write(&plane.folder, "etcd-client")?;
        fs::write(plane.file("local-kubeconfig"), plane.kubeconfig(SocketAddr::from((Ipv4Addr::LOCALHOST, 443)))?)?;
        Ok(Self { plane, volumes })
    }

    /// Makes `node` a master of this group, once the group's previous machine has let go of the volume.
    pub async fn equip(&self, group: &str, node: &mut NodeSpec) -> Result<Attachment> {
        let volume = self.volumes.get(group).with_context(|| format!("{group} has no etcd volume"))?;
        let attachment = volume.attachment.clone().lock_owned().await;
        let key = "node-role.kubernetes.io/control-plane".into();
        node.taints = vec![Taint { key, effect: "NoSchedule".into(), ..Taint::default() }];
        node.second_address = Some(volume.address);
        let controller_manager = [self.elected_flags(), self.plane.controller_manager_flags()].concat();
        node.static_pods = vec![
            self.etcd(&MAIN, group, volume)?,
            self.etcd(&EVENTS, group, volume)?,
            self.pod("kube-apiserver", Tool::KubeApiserver, self.apiserver_flags(), https(443, "/readyz"))?,
            self.pod(
                "kube-controller-manager",
                Tool::KubeControllerManager,
                controller_manager,
                https(10257, "/healthz"),
            )?,
            self.pod("kube-scheduler", Tool::KubeScheduler, self.elected_flags(), https(10259, "/healthz"))?,
        ];
        Ok(attachment)
    }

    fn etcd(&self, etcd: &Etcd, group: &str, volume: &Volume) -> Result<Pod> {
        let Etcd { name, client_port, peer_port, health_port } = etcd;
        let member = |group: &str| format!("etcd-{name}-{group}");
        let peer_url = |volume: &Volume| format!("http://{}:{peer_port}", volume.address);
        let peers: Vec<_> =
            self.volumes.iter().map(|(group, it)| format!("{}={}", member(group), peer_url(it))).collect();
        let folder = volume.folder.display();
        let flags = vec![
            format!("--name={}", member(group)),
            format!("--data-dir={folder}/{name}"),
            format!("--initial-cluster={}", peers.join(",")),
            format!("--initial-cluster-token={name}"),
            format!("--initial-advertise-peer-urls={}", peer_url(volume)),
            format!("--listen-peer-urls={}", peer_url(volume)),
            format!("--advertise-client-urls=https://{}:{client_port}", volume.address),
            format!("--listen-client-urls=https://0.0.0.0:{client_port}"),
            format!("--listen-metrics-urls=http://127.0.0.1:{health_port}"),
            format!("--cert-file={folder}/server.crt"),
            format!("--key-file={folder}/server.key"),
            format!("--trusted-ca-file={}", self.plane.file("etcd-ca.crt")),
            "--client-cert-auth".into(),
            // A returning member must not force an election.
            "--pre-vote".into(),
        ];
        let probe = json!({"host": "127.0.0.1", "port": health_port, "path": "/health"});
        self.pod(&format!("etcd-manager-{name}"), Tool::Etcd, flags, probe)
    }

    fn apiserver_flags(&self) -> Vec<String> {
        let mut flags = self.plane.apiserver_flags();
        flags.extend([
            format!("--etcd-servers=https://127.0.0.1:{}", MAIN.client_port),
            format!("--etcd-servers-overrides=/events#https://127.0.0.1:{}", EVENTS.client_port),
            format!("--etcd-cafile={}", self.plane.file("etcd-ca.crt")),
            format!("--etcd-certfile={}", self.plane.file("etcd-client.crt")),
            format!("--etcd-keyfile={}", self.plane.file("etcd-client.key")),
        ]);
        flags
    }

    fn elected_flags(&self) -> Vec<String> {
        vec![
            format!("--kubeconfig={}", self.plane.file("local-kubeconfig")),
            format!("--tls-cert-file={}", self.plane.file("apiserver.crt")),
            format!("--tls-private-key-file={}", self.plane.file("apiserver.key")),
        ]
    }

    fn pod(&self, name: &str, tool: Tool, flags: Vec<String>, probe: Value) -> Result<Pod> {
        let (program, folder) = (tools::path(tool)?, &self.plane.folder);
        let mounted_program = format!("/usr/local/bin/{}", program.file_name().unwrap_or_default().display());
        Ok(serde_json::from_value(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "kube-system", "labels": {"k8s-app": name}},
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-cluster-critical",
                "priority": 2_000_000_000,
                "volumes": [
                    {"name": "program", "hostPath": {"path": program}},
                    {"name": "cluster", "hostPath": {"path": folder}},
                ],
                "containers": [{
                    "name": if tool == Tool::Etcd { "etcd-manager" } else { name },
                    "image": image::BUSYBOX,
                    "command": [mounted_program],
                    "args": flags,
                    "volumeMounts": [
                        {"name": "program", "mountPath": mounted_program, "readOnly": true},
                        {"name": "cluster", "mountPath": folder},
                    ],
                    "readinessProbe": {"httpGet": probe, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 5},
                }],
            },
        }))?)
    }
}

fn https(port: u16, path: &str) -> Value {
    json!({"scheme": "HTTPS", "host": "127.0.0.1", "port": port, "path": path})
}
