//! The kops-shaped cluster fails no request when nodes are drained before they are replaced, and fails some otherwise.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{EvictParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;
use stanchion_aws::{TagFilter, Target};
use stanchion_etcd_client::{self as etcd, Tls};
use stanchion_lab::aws::Event;
use stanchion_lab::kops::{
    API_BALANCER, ClusterSpec, Installer, InstanceGroup, KopsCluster, PodKind, Role, WEB_BALANCER,
};
use stanchion_lab::load::Load;
use stanchion_lab::wait::{self, DEFAULT_TIMEOUT};
use stanchion_roll::kops::StateStore;
use tokio::net::TcpListener;

const NAME: &str = "lab.example.com";

mod main_lane {
    use super::*;

    #[test]
    fn a_drained_worker_goes_unnoticed_and_an_undrained_one_does_not() -> Result<()> {
        stanchion_lab::test(async |lab| {
            let spec = ClusterSpec::new(NAME, [InstanceGroup::workers("nodes", 2)]);
            let cluster = KopsCluster::start(&lab, ClusterSpec { installer: Installer::Eks, ..spec }).await?;
            let web = cluster.deploy_workload(2).await?;
            let web_pod = cluster.journal().pods.into_values().find(|pod| pod.kind == PodKind::Workload);
            let drained = web_pod.and_then(|pod| pod.node).context("no node runs the workload")?;
            let undrained =
                cluster.instance_ids("nodes")?.into_iter().find(|id| *id != drained).context("only one node")?;

            let load = Load::start(web, "/", 20, DEFAULT_TIMEOUT)?;
            Api::<Node>::all(cluster.kubernetes().client()).cordon(&drained).await?;
            deregister(&cluster, WEB_BALANCER, &drained).await?;
            evict_all(&cluster, &drained).await?;
            terminate(&cluster, &drained).await?;
            cluster.wait_until_healthy().await?;
            let report = load.stop().await?;
            assert!(report.failed == 0 && report.served > 60, "{report}");

            let journal = cluster.journal();
            let replacement = cluster.instance_ids("nodes")?.pop().context("no replacement")?;
            let evicted =
                journal.pods_on(&drained).find(|pod| pod.kind == PodKind::Workload).context("none evicted")?;
            let pod_events = [evicted.ready, evicted.deletion_started, evicted.gone];
            let node_events = [
                evicted.deletion_started,
                journal.instance_event(&drained, &Event::TerminationRequested),
                journal.instance_event(&replacement, &Event::Launched),
                journal.instance_event(&replacement, &Event::PoweredOn),
                journal.nodes.get(&replacement).and_then(|node| node.ready),
            ];
            for times in [pod_events.as_slice(), &node_events] {
                assert!(times.iter().all(Option::is_some) && times.is_sorted(), "{times:#?}");
            }

            let load = Load::start(web, "/", 20, DEFAULT_TIMEOUT)?;
            terminate(&cluster, &undrained).await?;
            wait::until("a request to fail", || async { load.so_far().first_failures.pop().context("none has") })
                .await?;
            Ok(())
        })
    }

    #[test]
    fn the_api_answers_while_a_master_is_replaced_and_its_etcd_members_return() -> Result<()> {
        stanchion_lab::test(async |lab| {
            let groups = ["us-east-1a", "us-east-1b", "us-east-1c"].map(InstanceGroup::master);
            let spec = ClusterSpec::new(NAME, groups.clone());
            let spec = ClusterSpec { api_deregistration_delay: Some(Duration::from_secs(4)), ..spec };
            let cluster = KopsCluster::start(&lab, spec).await?;

            // Losing the leader stalls reads for an election, which is why a roller moves leadership first.
            let mut follower = None;
            for group in &groups {
                let master = cluster.instance_ids(&group.name)?.pop().context("no master")?;
                let status = etcd_status(&cluster, &master, "main", 4001).await?;
                if status.leader != Some(status.member) {
                    follower = Some((&group.name, master, status));
                }
            }
            let (group, old, main) = follower.context("no member follows")?;
            let events = etcd_status(&cluster, &old, "events", 4002).await?;
            assert_ne!(main.cluster_id, events.cluster_id);

            let replace = async {
                deregister(&cluster, API_BALANCER, &old).await?;
                terminate(&cluster, &old).await?;
                cluster.wait_until_healthy().await
            };
            let ((), answers) = cluster.kubernetes().keeps_answering(Duration::from_millis(200), replace).await?;
            assert!(answers > 10, "only {answers} answers");

            let new = cluster.instance_ids(group)?.pop().context("no replacement")?;
            assert_ne!(new, old);
            for (name, port, before) in [("main", 4001, main), ("events", 4002, events)] {
                let after = etcd_status(&cluster, &new, name, port).await?;
                assert_eq!((after.cluster_id, after.member), (before.cluster_id, before.member));
                assert!(after.revision > before.revision, "{name} has not caught up");
            }
            let journal = cluster.journal();
            assert_eq!(journal.pods_on(&new).filter(|pod| pod.kind == PodKind::Static).count(), 5);
            Ok(())
        })
    }
}

#[test]
fn the_state_store_names_the_groups_and_yields_credentials_for_the_api() -> Result<()> {
    stanchion_lab::test(async |lab| {
        let bastions = InstanceGroup { role: Role::Bastion, ..InstanceGroup::workers("bastions", 1) };
        let groups = [bastions, InstanceGroup::workers("nodes", 0).rolling_update("maxSurge: 50%")];
        let cluster = KopsCluster::start(&lab, ClusterSpec::new(NAME, groups)).await?;
        let location = cluster.command("printenv").arg("KOPS_STATE_STORE").output().await?.stdout;
        let location = String::from_utf8(location)?.trim().parse()?;
        let folder = StateStore::open(&location, &cluster.cloud().settings()).await?.folder(NAME)?;

        let stored = folder.load().await?;
        let in_cloud = cluster.cloud().client()?.groups_tagged(TagFilter::KeyValue("KubernetesCluster", NAME)).await?;
        let stored_names: Vec<_> = stored.groups.iter().map(|group| &group.auto_scaling_group).collect();
        assert_eq!(stored_names, ["bastions.lab.example.com", "nodes.lab.example.com"]);
        assert_eq!(stored_names, in_cloud.iter().map(|group| &group.name).collect::<Vec<_>>());

        let minted = folder.admin_credentials(DEFAULT_TIMEOUT).await?.context("the store has no CA")?;
        let kubeconfig = Kubeconfig::from_yaml(
            &json!({
                "current-context": NAME,
                "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
                "clusters": [{"name": NAME, "cluster": {
                    "server": format!("https://{}", stored.api_host),
                    "certificate-authority-data": BASE64_STANDARD.encode(minted.ca),
                }}],
                "users": [{"name": NAME, "user": {
                    "client-certificate-data": BASE64_STANDARD.encode(minted.certificate),
                    "client-key-data": BASE64_STANDARD.encode(minted.key),
                }}],
            })
            .to_string(),
        )?;
        let client =
            Client::try_from(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)?;
        assert_eq!(Api::<Node>::all(client).list(&ListParams::default()).await?.items, []);
        Ok(())
    })
}

/// Asks a member through a port-forward to its pod, as the roller does.
async fn etcd_status(cluster: &KopsCluster, node: &str, name: &str, port: u16) -> Result<etcd::Status> {
    let pods = Api::<Pod>::namespaced(cluster.kubernetes().client(), "kube-system");
    let mut forwarder = pods.portforward(&format!("etcd-manager-{name}-{node}"), &[port]).await?;
    let mut tunnel = forwarder.take_stream(port).context("no stream")?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut listener.accept().await?.0, &mut tunnel).await });

    let authority = cluster.etcd_authority();
    let identity = authority.issue("test", None, &[])?;
    let ca = authority.identity.certificate.clone();
    let tls = Tls { ca, certificate: identity.certificate, key: identity.key, server_name: None };
    Ok(etcd::Client::new(&url, Some(&tls), Duration::from_secs(30))?.status().await?)
}

/// Takes an instance out of its group's balancer, and waits until it has drained.
async fn deregister(cluster: &KopsCluster, balancer: &str, id: &str) -> Result<()> {
    let aws = cluster.cloud().client()?;
    let groups = aws.groups_tagged(TagFilter::Key(&format!("kubernetes.io/cluster/{NAME}"))).await?;
    let handle = groups.iter().flat_map(|group| group.balancers()).next().context("no group has a balancer")?;
    aws.deregister_targets(&handle, &[Target { id: id.to_owned(), port: None }]).await?;
    wait::until("the target to drain", || async {
        ensure!(!cluster.cloud().targets(balancer)?.contains_key(id), "{id} is still listed");
        Ok(())
    })
    .await
}

async fn evict_all(cluster: &KopsCluster, node: &str) -> Result<()> {
    let pods = Api::<Pod>::default_namespaced(cluster.kubernetes().client());
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    wait::until("the node's pods to go", || async {
        let Some(name) = pods.list(&on_node).await?.items.pop().and_then(|pod| pod.metadata.name) else {
            return Ok(());
        };
        pods.evict(&name, &EvictParams::default()).await?;
        anyhow::bail!("{name} is still there")
    })
    .await
}

async fn terminate(cluster: &KopsCluster, id: &str) -> Result<()> {
    Ok(cluster.cloud().client()?.terminate_instances(&[id]).await?)
}
