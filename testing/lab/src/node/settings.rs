//! The files that configure a node's containerd, network plugin, kubelet and kube-proxy.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::NodeSpec;
use crate::{Cluster, image, tools};

pub(super) fn write(folder: &Path, cluster: &Cluster, spec: &NodeSpec, address: Ipv4Addr, pods: &str) -> Result<()> {
    for subfolder in ["cni", "manifests"] {
        fs::create_dir(folder.join(subfolder))?;
    }
    // Making a certificate of its own is much of a kubelet's start-up.
    cluster.authority().issue(&spec.name, None, &[&address.to_string()])?.write(folder, "kubelet")?;
    fs::write(folder.join("containerd.toml"), containerd(folder)?)?;
    fs::write(folder.join("cni/lab.conflist"), network_plugin(pods).to_string())?;
    fs::write(folder.join("kubelet.yaml"), kubelet(folder, cluster, spec).to_string())?;
    fs::write(folder.join("kube-proxy.yaml"), kube_proxy(cluster).to_string())?;
    for (index, pod) in spec.static_pods.iter().enumerate() {
        fs::write(folder.join(format!("manifests/{index}.json")), serde_json::to_vec(pod)?)?;
    }
    Ok(())
}

fn containerd(folder: &Path) -> Result<String> {
    let (plugins, networks) = (tools::system_root()?.join("usr/lib/cni"), folder.join("cni"));
    let pause = image::PAUSE;
    Ok(format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = {plugins:?}, conf_dir = {networks:?} }}
"#
    ))
}

fn network_plugin(pods: &str) -> Value {
    let addresses = json!({"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]});
    json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]})
}

fn kubelet(folder: &Path, cluster: &Cluster, spec: &NodeSpec) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": spec.provider_id,
        "registerWithTaints": spec.taints,
        "staticPodPath": folder.join("manifests"),
        "tlsCertFile": folder.join("kubelet.crt"),
        "tlsPrivateKeyFile": folder.join("kubelet.key"),
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [cluster.plane.address],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // Left to double, the pause between a container's restarts would outlast a test's time limit.
        "featureGates": {"KubeletCrashLoopBackOffMax": true},
        "crashLoopBackOff": {"maxContainerRestartPeriod": "10s"},
        // The machine's memory, swap and disks are not this node's to manage.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
    })
}

fn kube_proxy(cluster: &Cluster) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": cluster.kubeconfig()},
        "clusterCIDR": "10.78.0.0/16",
        "mode": "nftables",
        // Zero leaves the machine-wide values alone.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
}
