//! Pods on real nodes, with addresses that carry a client's requests.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, ListParams};
use kube::{Client, ResourceExt};
use stanchion_fip::reason::Reason;
use stanchion_fip::record::{Health, Record};
use stanchion_lab::hetzner::{FakeHetzner, FloatingIp, Options, Server, TOKEN, boot_web_node, reset_by_moves, shell};
use stanchion_lab::load::Load;
use stanchion_lab::{Cluster, Lab, Node, image, pod_is_ready, requirements, wait};

use crate::support::*;

const IMAGE: &str = "registry.example.com/stanchion:0.1.0";
const IPV4: &str = "203.0.113.10:80";
const IPV6: &str = "[2001:db8:1:2::1]:80";

struct Fixture {
    cluster: Cluster,
    client: Client,
    cloud: FakeHetzner,
    nodes: BTreeMap<String, Node>,
}

stanchion_lab::scenarios! {
    mod main_lane;
    async |lab| {
        let mut fixture = Fixture::start(&lab).await?;
        in_turn [Fixture::the_old_manifests_need_only_our_image(&fixture)];
        fixture.cluster.apply(&manifests(&format!("--image {IMAGE} --fip-interface eth0"))?).await?;
        required [Fixture::the_nodes_come_to_answer_at_both_addresses(&fixture)];
        in_turn [
            Fixture::a_leader_that_is_cut_off_from_the_nodes_moves_nothing(&fixture),
            Fixture::an_outage_of_the_api_server_moves_nothing(&fixture),
            Fixture::a_cordon_fails_no_request(&fixture),
            Fixture::a_power_cut_is_over_before_kubernetes_notices(&mut fixture),
            Fixture::the_last_node_takes_over_when_the_leaders_loses_power_too(&mut fixture),
        ];
    }
}

/// Drops the packets that match, on a node or in the lab, until the table is deleted.
fn firewall(hook: &str, rule: &str) -> String {
    let chain = format!("add chain inet cut c {{ type filter hook {hook} priority 0; }}");
    format!("nft 'add table inet cut; {chain}; add rule inet cut c {rule} drop'")
}

const OPEN: &str = "nft delete table inet cut";

impl Fixture {
    /// Three nodes, of which `a` has an IPv4 address and `b` an IPv6 network.
    async fn start(lab: &Lab) -> Result<Self> {
        let cluster = Cluster::start(lab, "edge").await?;
        let archive = lab.folder("images")?.join("stanchion.tar");
        image::of_stanchion(&archive, IMAGE, STANCHION.as_ref(), &[])?;
        let boot = async |name: &str| {
            let node = boot_web_node(&cluster, name).await?;
            node.load_image(&archive).await.map(|()| (name.to_owned(), node))
        };
        let nodes: BTreeMap<_, _> = try_join_all(["a", "b", "c"].map(boot)).await?.into_iter().collect();

        let cloud = FakeHetzner::start(Options { listen_on: Lab::ADDRESS, ..Options::default() }).await?;
        let servers: Vec<_> = nodes.values().map(|node| cloud.add_server(Server::of(node))).collect();
        for (ip, server) in ["203.0.113.10", "2001:db8:1:2::"].into_iter().zip(servers) {
            cloud.add_floating_ip(FloatingIp::new(ip.parse::<IpAddr>()?), Some(server)).await?;
        }
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: fip-controller}}").await?;
        // Ours lasts longer than any wait here, so only an early takeover explains a successor to a silent leader.
        for (name, lease_seconds) in [("stanchion-fip", 3600), ("fip-controller-secrets", 15)] {
            let head = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}, namespace: fip-controller}}");
            let data = serde_json::json!({
                "HCLOUD_API_TOKEN": TOKEN,
                "HCLOUD_ENDPOINT": cloud.endpoint(),
                "LEASE_DURATION": lease_seconds.to_string(),
            });
            cluster.apply(&format!("{head}\nstringData: {data}")).await?;
        }
        Ok(Self { client: cluster.client(), cluster, cloud, nodes })
    }

    async fn pods(&self) -> Vec<Pod> {
        Api::namespaced(self.client.clone(), "fip-controller").list(&ListParams::default()).await.unwrap().items
    }

    async fn ready_pods(&self, count: usize) -> Result<()> {
        wait::until(&format!("{count} ready pods"), || async {
            let pods = self.pods().await;
            let ready = pods.iter().filter(|pod| pod_is_ready(pod)).count();
            ensure!(ready == count, "{:?}", pods.iter().map(|pod| (pod.name_any(), &pod.status)).collect::<Vec<_>>());
            Ok(())
        })
        .await
    }

    /// Waits until the leader is on the node without an address, and has seen every holder pass.
    async fn wait_until_stable(&self) -> Result<Record> {
        record_where(&self.client, "fip", "calm", |record| {
            let is_healthy =
                !record.addresses.is_empty() && record.addresses.iter().all(|it| it.health == Health::Healthy);
            is_healthy && record.problems.is_empty() && !record.is_holder(record.leader_node.as_deref())
        })
        .await
    }

    async fn answers(&self, address: &str, node: &str) -> Result<()> {
        let is_from_node = |reply: String| reply.ends_with(&format!("\r\n\r\n{node}\n"));
        eventually(&format!("{node} to answer at {address}"), async || get(address, "/").await.is_ok_and(is_from_node))
            .await
    }

    fn assignments(&self) -> usize {
        self.cloud.calls().iter().filter(|call| call.is_assignment()).count()
    }

    async fn the_old_manifests_need_only_our_image(&self) -> Result<()> {
        let Some(samples) = requirements::samples("fip") else { return Ok(()) };
        let sample = |name| std::fs::read_to_string(samples.join(name));
        let file = serde_json::json!({"config.json": sample("config.json")?});
        let head =
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: fip-controller-config, namespace: fip-controller}";
        self.cluster.apply(&format!("{head}\ndata: {file}")).await?;
        self.cluster.apply(&sample("sparse-lease.yaml")?).await?;
        self.cluster.apply(&sample("upstream-v0.3.2/rbac.yaml")?).await?;
        let daemon_set = sample("upstream-v0.3.2/daemonset.yaml")?;
        self.cluster.apply(&daemon_set.replace("cbeneke/hcloud-fip-controller:v0.3.2", IMAGE)).await?;

        // The sample also lists an address that this project lacks, and not the IPv6 network. No node is set up yet.
        let is_guarded =
            |record: &Record| record.addresses.iter().map(|it| it.health).eq([Health::Unconfirmed, Health::NotFound]);
        record_where(&self.client, "fip", "the old DaemonSet to guard the address", is_guarded).await?;
        let daemon_sets = Api::<DaemonSet>::namespaced(self.client.clone(), "fip-controller");
        daemon_sets.delete("fip-controller", &DeleteParams::background()).await?;
        eventually("its pods to go", async || self.pods().await.is_empty()).await
    }

    async fn the_nodes_come_to_answer_at_both_addresses(&self) -> Result<()> {
        self.ready_pods(3).await?;
        self.wait_until_stable().await?;
        self.answers(IPV4, "a").await?;
        shell(&self.nodes["a"], "ip address delete 203.0.113.10/32 dev eth0").await?;
        self.answers(IPV4, "a").await?;
        self.answers(IPV6, "b").await?;

        let route = shell(&self.nodes["b"], "ip route get 2001:db8:9::9").await?;
        assert!(route.contains("src fd77:"), "a node must not send from a floating address: {route}");
        // A replica that stalls for 200 ms lets one probe through. If all got through, there would be over 20 by then.
        quiet_period().await;
        let log = shell(&self.nodes["a"], "cat /var/log/kubelet.log").await?;
        assert!(log.matches("TLS handshake error").count() < 8, "probes fill the kubelet's log");
        assert_eq!(self.assignments(), 0);
        Ok(())
    }

    async fn a_leader_that_is_cut_off_from_the_nodes_moves_nothing(&self) -> Result<()> {
        let leaders_node = &self.nodes["c"];
        shell(leaders_node, &firewall("output", "oifname eth0 ip daddr 10.77.1.0/24")).await?;
        let suspects_its_own_network = |record: &Record| {
            record.addresses.iter().all(|it| it.waiting.as_ref().is_some_and(|why| why.contains("its own side")))
        };
        record_where(&self.client, "fip", "the leader to doubt itself", suspects_its_own_network).await?;
        shell(leaders_node, OPEN).await?;
        self.wait_until_stable().await?;

        leaders_node.set_connected(false).await?;
        let is_elsewhere = |record: &Record| record.leader_node.as_deref() != Some("c");
        record_where(&self.client, "fip", "a successor", is_elsewhere).await?;
        leaders_node.set_connected(true).await?;
        self.wait_until_stable().await?;
        assert_eq!(self.assignments(), 0);
        Ok(())
    }

    async fn an_outage_of_the_api_server_moves_nothing(&self) -> Result<()> {
        let load = Load::start(IPV4.parse()?, "/", 10, wait::DEFAULT_TIMEOUT * 3)?;
        let in_the_lab = async |script: &str| {
            ensure!(tokio::process::Command::new("sh").args(["-c", script]).status().await?.success(), "{script}");
            Ok(())
        };
        in_the_lab(&firewall("input", "iifname lab tcp dport 443")).await?;
        let leaders_metrics = async || shell(&self.nodes["c"], "busybox wget -qO- http://127.0.0.1:9746/metrics").await;
        let has_stopped = async || leaders_metrics().await.is_ok_and(|it| it.contains("fip_controller_leader 0"));
        eventually("the leader to stop", has_stopped).await?;
        in_the_lab(OPEN).await?;
        let leads = async || leaders_metrics().await.is_ok_and(|it| it.contains("\nfip_controller_leader 1"));
        eventually("it to lead again", leads).await?;
        self.wait_until_stable().await?;

        let report = load.stop().await?;
        assert!(report.served > 0 && report.failed == 0 && self.assignments() == 0, "{report}");
        let restarts = |pod: Pod| pod.status.unwrap().container_statuses.unwrap()[0].restart_count;
        assert_eq!(self.pods().await.into_iter().map(restarts).sum::<i32>(), 0);
        Ok(())
    }

    async fn a_cordon_fails_no_request(&self) -> Result<()> {
        // What a drain does to the pods that answer there.
        let drain = firewall("input", "tcp dport 80").replace("drop", "reject");
        let control = Load::start(IPV4.parse()?, "/", 20, wait::DEFAULT_TIMEOUT)?;
        shell(&self.nodes["a"], &drain).await?;
        eventually("a drain that does not wait to fail requests", async || control.so_far().failed > 0).await?;
        shell(&self.nodes["a"], OPEN).await?;
        control.stop().await?;

        let load = Load::start(IPV4.parse()?, "/", 20, wait::DEFAULT_TIMEOUT * 2)?;
        set_cordoned(&self.client, "a", true).await?;
        eventually("the hold to go", async || marks(&self.client, "a").await.is_empty()).await?;
        shell(&self.nodes["a"], &drain).await?;
        let served = load.so_far().served;
        eventually("more requests", async || load.so_far().served > served + 20).await?;
        let report = load.stop().await?;
        assert_eq!(report.failed, reset_by_moves(&report, &self.cloud.moves()), "{report}");
        assert_eq!(self.assignments(), 1);
        shell(&self.nodes["a"], OPEN).await?;
        set_cordoned(&self.client, "a", false).await
    }

    async fn a_power_cut_is_over_before_kubernetes_notices(&mut self) -> Result<()> {
        // The record is stored after the move, so it can still show the calm before the cordon.
        let moves = self.assignments();
        let is_current = |record: &Record| moves == 0 || record.addresses[0].last_move.is_some();
        record_where(&self.client, "fip", "the record of the last move", is_current).await?;
        let holder = self.wait_until_stable().await?.addresses[0].node.clone().unwrap();
        // The new leader trusts a node after three passes.
        quiet_period().await;
        let load = Load::start(IPV4.parse::<SocketAddr>()?, "/", 20, wait::DEFAULT_TIMEOUT * 2)?;
        self.nodes.remove(&holder).unwrap().power_off().await?;

        let has_moved = |record: &Record| record.addresses[0].node.as_ref().is_some_and(|node| *node != holder);
        let status = record_where(&self.client, "fip", "the failover", has_moved).await?.addresses.remove(0);
        self.answers(IPV4, &status.node.unwrap()).await?;
        assert_eq!(status.last_move.unwrap().reason, Reason::ProbeFailed);
        let served = load.so_far().served;
        eventually("the client to be served again", async || load.so_far().served > served + 20).await
    }

    async fn the_last_node_takes_over_when_the_leaders_loses_power_too(&mut self) -> Result<()> {
        // Once both nodes have an address, the leader has nobody to hand over to.
        let is_settled = |record: &Record| {
            let is_holder = |node: &String| record.is_holder(Some(node));
            record.addresses.iter().all(|it| it.health == Health::Healthy)
                && (self.nodes.keys().filter(|node| is_holder(node)).count() > 1
                    || !record.is_holder(record.leader_node.as_deref()))
        };
        record_where(&self.client, "fip", "calm", is_settled).await?;
        quiet_period().await;
        let leader = record_where(&self.client, "fip", "calm", is_settled).await?.leader_node.unwrap();
        self.nodes.remove(&leader).unwrap().power_off().await?;

        let has_taken_over = |record: &Record| {
            let is_safe = |node: &Option<String>| node.as_ref().is_some_and(|node| self.nodes.contains_key(node));
            is_safe(&record.leader_node) && record.addresses.iter().all(|it| is_safe(&it.node))
        };
        for status in record_where(&self.client, "fip", "the takeover", has_taken_over).await?.addresses {
            assert_ne!(
                status.last_move.map(|last| last.reason),
                Some(Reason::NodeNotReady),
                "it waited for Kubernetes"
            );
            self.answers(&SocketAddr::new(status.hosts[0], 80).to_string(), &status.node.unwrap()).await?;
        }
        Ok(())
    }
}
