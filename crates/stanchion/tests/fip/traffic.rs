//! Requests to Services through real kube-proxies, with the chart's default and no address on any interface.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::json;
use stanchion_fip::record::{Health, Record};
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN, boot_web_node, reset_by_moves};
use stanchion_lab::load::Load;
use stanchion_lab::program::{Program, command};
use stanchion_lab::{Cluster, Lab, RemoteControl, image, wait};
use tokio::time::timeout;

use crate::support::*;

const IMAGE: &str = "registry.example.com/stanchion:0.1.0";
const NODES: [&str; 3] = ["a", "b", "c"];
const CLUSTER: &str = "203.0.113.10";
const LOCAL: &str = "203.0.113.11";
/// They are managed and not for Services, and begin on `a` and `b`.
const PLAIN: [&str; 2] = ["203.0.113.12", "203.0.113.13"];
const ALIAS: &str = "10.79.0.100";
const IPV6: &str = "2001:db8:1:2::80";

struct Fixture {
    lab: Lab,
    cluster: Cluster,
    client: Client,
    cloud: FakeHetzner,
    remote: RemoteControl,
    /// Of the node `b`.
    own_ipv6: IpAddr,
}

stanchion_lab::scenarios! {
    mod main_lane;
    async |lab| {
        let fixture = Fixture::start(&lab).await?;
        required [Fixture::only_an_address_with_a_service_is_healthy(&fixture)];
        in_turn [
            Fixture::an_address_that_is_set_up_by_hand_counts_only_on_its_own_node(&fixture),
            Fixture::a_private_address_and_an_ipv6_address_answer(&fixture),
            Fixture::a_rollout_and_a_roll_of_all_nodes_fail_no_request_under_either_policy(&fixture),
            Fixture::without_the_controller_the_same_rollout_fails_requests(&fixture),
        ];
    }
}

fn port_80(ip: &str) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), 80)
}

impl Fixture {
    async fn start(lab: &Lab) -> Result<Self> {
        let cluster = Cluster::start_dual_stack(lab, "services").await?;
        let archive = lab.folder("images")?.join("stanchion.tar");
        image::of_stanchion(&archive, IMAGE, STANCHION.as_ref(), &[])?;
        let boot = async |name: &str| {
            let node = boot_web_node(&cluster, name).await?;
            node.load_image(&archive).await.map(|()| node)
        };
        let nodes = try_join_all(NODES.map(boot)).await?;

        let cloud = FakeHetzner::start(Options { listen_on: Lab::ADDRESS, ..Options::default() }).await?;
        let servers: Vec<_> = nodes.iter().map(|node| cloud.add_server(Server::of(node))).collect();
        for (ip, node) in [(CLUSTER, 0), (LOCAL, 0), (PLAIN[0], 0), (PLAIN[1], 1), ("2001:db8:1:2::", 0)] {
            cloud.add_floating_ip(FloatingIp::new(ip.parse::<IpAddr>()?), Some(servers[node])).await?;
        }
        let settings = json!({
            "HCLOUD_API_TOKEN": TOKEN,
            "HCLOUD_ENDPOINT": cloud.endpoint(),
            "HCLOUD_FLOATING_IPS": format!("{CLUSTER},{LOCAL},{IPV6},{}", PLAIN.join(",")),
            "HCLOUD_ALIAS_IPS": ALIAS,
            "SERVICE_ADDRESSES": format!("{CLUSTER},{LOCAL},{ALIAS},{IPV6}"),
        });
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: fip-controller}}").await?;
        let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: stanchion-fip, namespace: fip-controller}";
        cluster.apply(&format!("{head}\nstringData: {settings}")).await?;
        cluster.apply(&manifests(&format!("--image {IMAGE}"))?).await?;
        for (name, replicas, policy, address) in [("pair", "2", "Cluster", CLUSTER), ("solo", "1", "Local", LOCAL)] {
            let text = include_str!("services.yaml").replace("NAME", name).replace("REPLICAS", replicas);
            cluster.apply(&text.replace("POLICY", policy).replace("ADDRESS", address)).await?;
        }
        let (own_ipv6, client) = (Server::of(&nodes[1]).gateways[1], cluster.client());
        Ok(Self { lab: lab.clone(), client, cluster, cloud, own_ipv6, remote: RemoteControl::of(nodes).await? })
    }

    async fn has_health(&self, expected: &[(&str, Health)]) -> Result<Record> {
        record_where(&self.client, "fip", &format!("{expected:?}"), |record| {
            expected.iter().all(|(address, health)| record.status_of(address).is_some_and(|it| it.health == *health))
        })
        .await
    }

    async fn answers(&self, ip: &str, words: &str) -> Result<()> {
        // A connection that began before kube-proxy knew the address would hang.
        let is_answered = async || {
            let reply = timeout(Duration::from_secs(2), get(&port_80(ip).to_string(), "/")).await;
            matches!(reply, Ok(Ok(reply)) if reply.contains(words))
        };
        eventually(&format!("an answer at {ip}"), is_answered).await
    }

    async fn only_an_address_with_a_service_is_healthy(&self) -> Result<()> {
        for name in ["pair", "solo"] {
            self.cluster.wait_for_deployment(name).await?;
        }
        let (healthy, unconfirmed) = (Health::Healthy, Health::Unconfirmed);
        self.has_health(&[(CLUSTER, healthy), (LOCAL, healthy), (PLAIN[0], unconfirmed), (ALIAS, Health::Unused)])
            .await?;
        self.answers(CLUSTER, "pair-").await?;
        self.answers(LOCAL, "solo-").await
    }

    async fn an_address_that_is_set_up_by_hand_counts_only_on_its_own_node(&self) -> Result<()> {
        let change =
            async |verb, ip, node| self.remote.shell(node, &format!("ip address {verb} {ip}/32 dev eth0")).await;
        for (ip, holder) in PLAIN.into_iter().zip(NODES) {
            change("add", ip, holder).await?;
        }
        self.has_health(&PLAIN.map(|ip| (ip, Health::Healthy))).await?;
        for (ip, holder) in PLAIN.into_iter().zip(NODES) {
            for node in NODES {
                change(if node == holder { "delete" } else { "add" }, ip, node).await?;
            }
        }
        // Wherever the leader runs, its node now has an address that is assigned to another.
        let is_seen_through = |record: &Record| {
            let statuses = PLAIN.map(|ip| record.status_of(ip).cloned().unwrap_or_default());
            statuses.iter().all(|it| it.health != Health::Healthy)
                && statuses.iter().any(|it| it.detail.as_ref().is_some_and(|why| why.contains("the leader's own node")))
        };
        record_where(&self.client, "fip", "the leader to doubt its own node's answer", is_seen_through).await.map(drop)
    }

    /// The lab's pods have no IPv6, so the endpoint is the web server of a node.
    async fn a_private_address_and_an_ipv6_address_answer(&self) -> Result<()> {
        let service = |name: &str, more: &str| {
            let spec = format!("type: LoadBalancer, loadBalancerClass: stanchion.dev/fip, {more}");
            format!(
                "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: default}}, spec: {{{spec}}}}}"
            )
        };
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "six", "namespace": "default", "labels": {"kubernetes.io/service-name": "six"}},
            "addressType": "IPv6",
            "ports": [{"port": 80}],
            "endpoints": [{"addresses": [self.own_ipv6], "nodeName": "b"}],
        });
        for object in [
            service("private", "selector: {app: pair}, ports: [{port: 80}]"),
            service("six", "ipFamilies: [IPv6], externalTrafficPolicy: Local, ports: [{port: 80}]"),
            slice.to_string(),
        ] {
            self.cluster.apply(&object).await?;
        }
        self.answers(ALIAS, "pair-").await?;
        self.answers(IPV6, "\r\n\r\nb\n").await?;
        // A reboot loses that web server.
        let services = Api::<Service>::default_namespaced(self.client.clone());
        Ok(services.delete("six", &DeleteParams::default()).await.map(drop)?)
    }

    /// Rolls `solo` out to a node that does not have its address, and waits until the old pod has gone.
    async fn roll_out(&self) -> Result<()> {
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        let listed = async || pods.list(&ListParams::default().labels("app=solo")).await.map(|list| list.items);
        let old = listed().await?.pop().context("solo has no pod")?;
        let term = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [old.spec.as_ref().unwrap().node_name]});
        let preferred = json!([{"weight": 100, "preference": {"matchExpressions": [term]}}]);
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
        let patch = Patch::Merge(json!({"spec": {"template": {"spec": {"affinity": affinity}}}}));
        let deployments = Api::<Deployment>::default_namespaced(self.client.clone());
        deployments.patch("solo", &PatchParams::default(), &patch).await?;
        wait::until("the rollout", || async {
            let now = listed().await?;
            ensure!(now.len() == 1 && now[0].name_any() != old.name_any(), "the old pod is still there");
            Ok(())
        })
        .await
    }

    async fn a_rollout_and_a_roll_of_all_nodes_fail_no_request_under_either_policy(&self) -> Result<()> {
        let loads = [CLUSTER, LOCAL].map(|ip| Load::start(port_80(ip), "/", 20, wait::DEFAULT_TIMEOUT * 5));
        self.roll_out().await?;
        let flags = "rolling-update cluster services -l kubernetes.io/os=linux --yes --service-balancer-delay 0s";
        let mut roll = command(STANCHION, flags, &self.lab.folder("operator")?);
        roll.env("KUBECONFIG", self.cluster.kubeconfig()).env("PATH", std::env::var_os("PATH").unwrap_or_default());
        let mut roll = Program::spawn(roll.args(["-o", "json", "--replace-with", &self.remote.reboot_command()]))?;
        while roll.next_line().await?.is_some() {}
        roll.end().await?.succeeded()?;
        assert_eq!(self.remote.reboots().borrow().len(), NODES.len());

        for load in loads {
            let report = load?.stop().await?;
            let apart = reset_by_moves(&report, &self.cloud.moves());
            eprintln!("{report}, of which {apart} were open at a move");
            ensure!(report.served > 100 && !report.ran_out && report.failed == apart, "{report}");
        }
        self.has_health(&[CLUSTER, LOCAL, ALIAS].map(|address| (address, Health::Healthy))).await?;
        self.answers(ALIAS, "pair-").await
    }

    async fn without_the_controller_the_same_rollout_fails_requests(&self) -> Result<()> {
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), "fip-controller");
        deployments.delete("stanchion-fip", &DeleteParams::background()).await?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), "fip-controller");
        eventually("its pods to go", async || {
            pods.list(&ListParams::default()).await.is_ok_and(|it| it.items.is_empty())
        })
        .await?;
        let load = Load::start(port_80(LOCAL), "/", 20, wait::DEFAULT_TIMEOUT * 2)?;
        self.roll_out().await?;
        eventually("requests to fail", async || load.so_far().failed > 0).await
    }
}
