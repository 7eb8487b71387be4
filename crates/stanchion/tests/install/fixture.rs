//! A user's machine with the unpacked tarball, and a cluster whose nodes have the image.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams};
use stanchion_lab::federation::{Federation, Rest};
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, boot_web_node, shell};
use stanchion_lab::process::output;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::volumes::LocalVolumes;
use stanchion_lab::{Cluster, Lab, Node, etcd_fixture};
use tokio::task::spawn_blocking;

use crate::user_machine::UserMachine;
use crate::{STANCHION, checkout, packages};

pub const IMAGE: &str = "lab.local/stanchion:1";
/// The same image under another name, to upgrade to.
pub const NEXT_IMAGE: &str = "lab.local/stanchion:2";
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
/// Each with its namespace.
pub const JOBS: [(&str, &str); 3] =
    [("etcd", "stanchion-system"), ("fip", "fip-controller"), ("fed", "kube-federation-system")];

pub struct Fixture {
    pub cluster: Cluster,
    pub host: Rest,
    pub member: Rest,
    pub cloud: FakeHetzner,
    /// Where the tarball is unpacked.
    pub machine: UserMachine,
    _running: (Cluster, Vec<Node>, LocalVolumes),
}

impl Fixture {
    /// The nodes are `a`, `b` and `c`, and `a` has the address. The member is the context `east`.
    pub async fn start(lab: &Lab) -> Result<Self> {
        let (out, empty, for_etcd) = (lab.folder("dist")?, lab.folder("unpacked")?, lab.clone());
        let packaging = spawn_blocking(move || package(&out, &empty));
        let etcd_image = spawn_blocking(move || etcd_fixture::etcd_image(&for_etcd, Tool::NewEtcd));
        let with_nodes = async {
            let cluster = Cluster::start(lab, "host").await?;
            anyhow::Ok((try_join_all(["a", "b", "c"].map(|name| boot_web_node(&cluster, name))).await?, cluster))
        };
        let ((nodes, cluster), member) = tokio::try_join!(with_nodes, Cluster::start(lab, "east"))?;
        let ((folder, image), etcd_image) = (packaging.await??, etcd_image.await??);
        let prepare = async |node: &Node| {
            tokio::try_join!(node.load_image(&image), node.load_image(&etcd_image))?;
            let tag = format!("ctr --namespace k8s.io images tag {IMAGE} {NEXT_IMAGE}");
            shell(node, &format!("{tag} && ip address add {ADDRESS}/32 dev lo")).await
        };
        try_join_all(nodes.iter().map(prepare)).await?;

        let cloud = FakeHetzner::start(Options { listen_on: Lab::ADDRESS, ..Options::default() }).await?;
        let servers: Vec<_> = nodes.iter().map(|node| cloud.add_server(Server::of(node))).collect();
        cloud.add_floating_ip(FloatingIp::new(ADDRESS), Some(servers[0])).await?;
        let members = [fs::read_to_string(member.kubeconfig())?];
        let kubeconfig = Federation::new(lab, &folder.join("stanchion"), &cluster, &members)?.kubeconfig;
        let tools = [Tool::Helm, Tool::Kubectl].map(|tool| tools::path(tool).unwrap().with_file_name(""));
        let variables = vec![("KUBECONFIG", kubeconfig.display().to_string()), ("IMAGE", IMAGE.to_owned())];
        Ok(Self {
            machine: UserMachine { folder, tools: tools.into(), variables },
            host: Rest::new(&cluster),
            member: Rest::new(&member),
            _running: (member, nodes, LocalVolumes::start(&cluster).await?),
            cluster,
            cloud,
        })
    }

    pub async fn run(&self, script: &str) -> Result<String> {
        self.machine.run(script).await
    }

    /// With those that are being deleted.
    pub async fn pods(&self, namespace: &str) -> Result<Vec<Pod>> {
        Ok(Api::namespaced(self.cluster.client(), namespace).list(&ListParams::default()).await?.items)
    }
}

/// Returns the unpacked folder and the image's archive.
fn package(out: &Path, empty: &Path) -> Result<(PathBuf, PathBuf)> {
    // As a release build is. Symbols are half of what there would be to compress, hash and import.
    let binary = out.join("stripped");
    output(Command::new("strip").arg("-o").arg(&binary).arg(STANCHION))?;
    let tarball = packages::tarball(&checkout(), &binary, out)?;
    output(Command::new("tar").arg("-xf").arg(tarball).current_dir(empty))?;
    Ok((fs::read_dir(empty)?.next().unwrap()?.path(), packages::image(&checkout(), &binary, out, IMAGE)?))
}
