//! Scenarios that need a real API server and no kubelet. They run side by side, each with a fixture of its own.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_lab::hetzner::{Fault, FloatingIp, READ_ONLY_TOKEN, Server};
use stanchion_lab::program::{command, run};
use stanchion_lab::{Cluster, Lab, aws, wait};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::fixture::{ELECT, Fixture, READ_NODES, READ_PODS, create_node};
use crate::support::*;
use crate::{allocation, election};

stanchion_lab::scenarios! {
    mod without_kubelets;
    async |lab| {
        let cluster = start_cluster(&lab).await?;
        in_turn [election::any_sparse_lease_is_taken(Fixture::new(&cluster, "sparse").await?)];
        // All nodes exist before any replica starts, which would otherwise go looking for the new ones' servers.
        together [
            election::sigterm_releases_the_lease_and_the_successor_moves_nothing(
                Fixture::new(&cluster, "release").await?
            ),
            election::a_skewed_clock_neither_shortens_nor_lengthens_a_lease(Fixture::new(&cluster, "skew").await?),
            election::a_deposed_leader_makes_no_further_call(Fixture::new(&cluster, "deposed").await?),
            election::a_paused_leader_makes_no_further_call(Fixture::new(&cluster, "paused").await?),
            election::the_leader_hands_over_to_a_node_without_an_address(Fixture::new(&cluster, "handover").await?),
            election::the_leader_hands_over_to_a_replica_that_reaches_the_cloud(Fixture::new(&cluster, "relief").await?),
            a_cordon_moves_the_address_and_everything_says_why(Fixture::new(&cluster, "planned").await?),
            the_old_role_is_enough_and_a_pending_pod_is_no_candidate(Fixture::new(&cluster, "old").await?),
            without_pods_no_address_lands_on_a_master(Fixture::new(&cluster, "oldest").await?),
            the_plural_selector_leaves_other_addresses_alone(Fixture::new(&cluster, "selector").await?),
            with_only_a_token_an_address_outside_the_cluster_is_left_alone(Fixture::new(&cluster, "foreign").await?),
            a_bad_token_fails_readiness_and_nothing_else(Fixture::new(&cluster, "token").await?),
            a_move_outlasts_a_failed_action_locks_and_a_spent_quota(Fixture::new(&cluster, "faults").await?),
            a_move_is_sent_to_the_collector_and_one_that_hangs_delays_nothing(Fixture::new(&cluster, "traces").await?),
            a_dry_run_prints_its_writes_and_makes_none(Fixture::new(&cluster, "dry").await?),
        ];
        // Every controller sees every Service, so this one runs alone.
        in_turn [
            allocation::services_get_addresses_and_keep_them_through_a_restart(Fixture::new(&cluster, "pool").await?),
        ];
        together [
            allocation::an_alias_ip_survives_a_kill_in_mid_move_and_other_aliases_stay(
                Fixture::beside(&cluster, "alias").await?
            ),
            elastic_ips_move_by_the_same_rules(Fixture::beside(&cluster, "aws").await?),
        ];
    }
}

async fn start_cluster(lab: &Lab) -> Result<Cluster> {
    let mut cluster = Cluster::start(lab, "shared").await?;
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: fip-controller}}").await?;
    cluster.apply(&manifests("--without workloads")?).await?;
    cluster.stop_controllers()?;
    Ok(cluster)
}

pub async fn status(fixture: &Fixture, flags: &str) -> Result<String> {
    let mut command = command(STANCHION, &format!("fip status --lease-name {} {flags}", fixture.name), "/run".as_ref());
    run(command.env("KUBECONFIG", fixture.cluster.kubeconfig())).await?.succeeded()
}

async fn a_cordon_moves_the_address_and_everything_says_why(fixture: Fixture) -> Result<()> {
    let (client, address) = (fixture.cluster.client(), fixture.add_address(10, Some(0)).await?);
    let variables = fixture.variables(Some("system:serviceaccount:fip-controller:stanchion-fip"))?;
    let replica = Replica::start("-hcloud-floating-ip 203.0.113.10,192.0.2.1 --pod-name one", &variables, None)?;
    let both = ["hold.stanchion.dev/fip-203.0.113.10", "fip.stanchion.dev/203.0.113.10"];
    eventually("the marks", async || marks(&client, "planned-0").await == both).await?;
    record_where(&client, fixture.name, "the skipped nodes", |record| record.skipped.contains_key("sparse-0")).await?;

    set_cordoned(&client, "planned-0", true).await?;
    eventually("the hold to go", async || marks(&client, "planned-0").await.is_empty()).await?;
    let holder = fixture.servers.iter().position(|&server| fixture.cloud.holder(address) == Some(server)).unwrap();
    assert_ne!(holder, 0, "the hold went before the address");
    let node = format!("planned-{holder}");
    eventually("the marks to follow", async || marks(&client, &node).await == both).await?;
    let is_told = |event: &String| event.starts_with("FloatingIPMoved: moved 203.0.113.10 from planned-0");
    eventually("the Event", async || events(&client, &node).await.iter().any(is_told)).await?;

    record_where(&client, fixture.name, "the move's record", |record| record.addresses[0].last_move.is_some()).await?;
    let table = status(&fixture, "").await?;
    let rows: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[..2], ["Lease fip-controller/planned, led by one", "ADDRESS NODE HEALTH LAST MOVE"]);
    assert!(rows[2].starts_with(&format!("203.0.113.10 {node} Unprobed")), "{table}");
    assert!(rows[2].ends_with("ago from planned-0: its node was leaving"), "{table}");
    assert_eq!(rows[3], "192.0.2.1 - NotFound -");
    assert!(table.contains("Node sparse-0 is skipped: no server has its address or its name."), "{table}");
    let json: Value = serde_json::from_str(&status(&fixture, "-n fip-controller -o json").await?)?;
    assert_eq!(json[0]["addresses"][0]["lastMove"]["reason"], "NodeLeaving");

    let metrics = replica.serves("/metrics", "\nfip_controller_floating_ip_reassignments_total 1\n").await?;
    for series in [
        "fip_controller_reconciliations_total{result=\"success\"}",
        "fip_controller_reconcile_duration_seconds_count",
        "fip_controller_managed_floating_ips 1\n",
        "fip_controller_leader 1\n",
        "stanchion_fip_moves_total{reason=\"NodeLeaving\"} 1\n",
    ] {
        assert!(metrics.contains(&format!("\n{series}")), "{series} in {metrics}");
    }
    assert!(!replica.log().contains("the role limits"), "the example's role allows everything");
    replica.terminate().await
}

async fn the_old_role_is_enough_and_a_pending_pod_is_no_candidate(fixture: Fixture) -> Result<()> {
    let client = fixture.cluster.client();
    fixture.allow("old", &[READ_NODES, ELECT, READ_PODS]).await?;
    let pods = Api::<Pod>::namespaced(client.clone(), "fip-controller");
    for (name, node, revision) in [("a", Some("old-0"), "1"), ("b", Some("old-2"), "2"), ("pending", None, "1")] {
        let metadata = json!({"name": name, "labels": {"app": "fip", "pod-template-hash": revision}});
        let containers = [json!({"name": "fip", "image": "none"})];
        let spec = json!({"nodeName": node, "serviceAccountName": "stanchion-fip", "containers": containers});
        pods.create(&Default::default(), &serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?).await?;
        let phase = Patch::Merge(json!({"status": {"phase": if node.is_some() { "Running" } else { "Pending" }}}));
        pods.patch_status(name, &PatchParams::default(), &phase).await?;
    }
    let address = fixture.add_address(10, None).await?;
    let file = r#"{"hcloudFloatingIPs": ["203.0.113.10"], "nodeAddressType": "external"}"#;
    let replica = Replica::start("--pod-name a", &fixture.variables(Some("old"))?, Some(file))?;
    fixture.wait_for_address(address, 2).await?;
    record_where(&client, fixture.name, "the pod's node", |it| it.leader_node.as_deref() == Some("old-0")).await?;

    // The node's pod stays Running, as it does for five minutes after a power cut.
    let unknown = Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    Api::<Node>::all(client.clone()).patch_status("old-2", &PatchParams::default(), &unknown).await?;
    fixture.wait_for_address(address, 0).await?;
    replica.says("without `patch` on nodes, they get no label").await?;
    assert_eq!(replica.log().matches("the role limits").count(), 1);
    replica.serves("/readyz", "200 OK").await?;
    replica.terminate().await
}

async fn without_pods_no_address_lands_on_a_master(fixture: Fixture) -> Result<()> {
    let client = fixture.cluster.client();
    fixture.allow("oldest", &[READ_NODES, ELECT]).await?;
    let taint = json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"});
    let patch = Patch::Merge(json!({"spec": {"taints": [taint]}}));
    Api::<Node>::all(client.clone()).patch("oldest-1", &PatchParams::default(), &patch).await?;
    let address = fixture.add_address(10, Some(0)).await?;
    let replica = Replica::start("--pod-name a", &fixture.variables(Some("oldest"))?, None)?;
    record_where(&client, fixture.name, "a first plan", |record| record.addresses.len() == 1).await?;
    set_cordoned(&client, "oldest-0", true).await?;
    fixture.wait_for_address(address, 2).await?;
    replica.says("without `list` on pods").await
}

async fn the_plural_selector_leaves_other_addresses_alone(fixture: Fixture) -> Result<()> {
    let add = async |byte, label| {
        fixture.cloud.add_floating_ip(FloatingIp::new([203, 0, 113, byte]).labelled(label, ""), None).await
    };
    let (master, worker) = (add(10, "master").await?, add(11, "worker").await?);
    let file = r#"{"floating_ips_label_selector": "worker", "log_levle": "debug"}"#;
    let replica = Replica::start("", &fixture.variables(None)?, Some(file))?;
    fixture.wait_for_address(worker, 0).await?;
    replica.says("config.json:1: log_levle is not a known setting; the nearest is log_level").await?;
    let record = record_where(&fixture.cluster.client(), fixture.name, "a plan", |it| !it.addresses.is_empty()).await?;
    assert_eq!((fixture.cloud.holder(master), record.addresses.len()), (None, 1));
    Ok(())
}

async fn with_only_a_token_an_address_outside_the_cluster_is_left_alone(fixture: Fixture) -> Result<()> {
    let mail = fixture.cloud.add_server(Server::new("mail", 9));
    let foreign = fixture.cloud.add_floating_ip(FloatingIp::new([203, 0, 113, 10]), Some(mail)).await?;
    let free = fixture.add_address(11, None).await?;
    fixture.cloud.inject("/assign", 1, Fault::Refuse(403, "maintenance"));
    let replica = fixture.run("")?;
    fixture.wait_for_address(free, 0).await?;
    record_where(&fixture.cluster.client(), fixture.name, "a plan", |record| !record.foreign.is_empty()).await?;
    let table = status(&fixture, "").await?;
    assert!(table.contains("203.0.113.10 is left alone: its server mail is not a node"), "{table}");
    replica.serves("/metrics", "\nfip_controller_managed_floating_ips 1\n").await?;
    assert_eq!((fixture.cloud.holder(foreign), fixture.assignments()), (Some(mail), 2));
    assert!(!replica.log().contains("HCLOUD_API_TOKEN"), "maintenance is not the token's fault");
    replica.terminate().await
}

async fn a_bad_token_fails_readiness_and_nothing_else(fixture: Fixture) -> Result<()> {
    fixture.add_address(10, None).await?;
    for (token, code) in [("hunter2", "unauthorized"), (READ_ONLY_TOKEN, "token_readonly")] {
        let leader = fixture.run(&format!("--hcloud-api-token {token} --log-level debug"))?;
        assert!(leader.serves("/readyz", code).await?.contains("503"));
        leader.serves("/healthz", "200 OK").await?;
        leader.says("set HCLOUD_API_TOKEN").await?;
        let standby = fixture.run("--hcloud-api-token hunter2")?;
        standby.serves("/readyz", "unauthorized").await?;
        assert!(!(leader.log() + &status(&fixture, "").await.unwrap_or_default()).contains(token));
        standby.terminate().await?;
        leader.terminate().await?;
    }
    Ok(())
}

async fn a_move_outlasts_a_failed_action_locks_and_a_spent_quota(fixture: Fixture) -> Result<()> {
    let (client, address) = (fixture.cluster.client(), fixture.add_address(10, Some(0)).await?);
    let replica = fixture.run("")?;
    record_where(&client, fixture.name, "a first plan", |record| record.addresses.len() == 1).await?;
    fixture.cloud.inject("/assign", 1, Fault::FailAction);
    fixture.cloud.inject("/assign", 2, Fault::Refuse(423, "locked"));
    fixture.cloud.exhaust_quota();
    set_cordoned(&client, "faults-0", true).await?;
    // The quota refills, so it is kept spent until a request has been refused.
    let is_refused = async || {
        fixture.cloud.exhaust_quota();
        fixture.cloud.calls().iter().any(|call| call.status == 429)
    };
    eventually("a request over the quota", is_refused).await?;
    replica.says("action_failed").await?;
    replica.says("moved 203.0.113.10 from faults-0").await?;
    assert_ne!(fixture.cloud.holder(address), Some(fixture.servers[0]));
    replica.serves("/readyz", "200 OK").await.map(drop)
}

async fn a_move_is_sent_to_the_collector_and_one_that_hangs_delays_nothing(fixture: Fixture) -> Result<()> {
    let (collector, address) = (TcpListener::bind("127.0.0.1:0").await?, fixture.add_address(10, None).await?);
    let _replica = fixture.run(&format!("--otel-exporter-otlp-endpoint {}", collector.local_addr()?))?;
    fixture.wait_for_address(address, 0).await?;
    let read = async {
        let (mut stream, mut received) = (collector.accept().await?.0, Vec::new());
        while !["UpdateFloatingIPs", "203.0.113.10"].iter().all(|it| String::from_utf8_lossy(&received).contains(it)) {
            if stream.read_buf(&mut received).await? == 0 {
                stream = collector.accept().await?.0;
            }
        }
        ensure!(received.starts_with(b"PRI * HTTP/2.0"), "gRPC needs HTTP/2");
        Ok(())
    };
    tokio::time::timeout(wait::DEFAULT_TIMEOUT, read).await?
}

async fn a_dry_run_prints_its_writes_and_makes_none(fixture: Fixture) -> Result<()> {
    let client = fixture.cluster.client();
    fixture.add_address(10, None).await?;
    let replica = fixture.run("--dry-run --configure-interface lab")?;
    for line in [
        "hetzner: would assign 203.0.113.10 to server dry-0",
        "kubernetes: would patch node dry-0: set the hold fip-203.0.113.10",
        "node: would add 203.0.113.10 to lab",
    ] {
        eventually(line, async || replica.stdout().contains(line)).await?;
    }
    quiet_period().await;
    assert_eq!(replica.stdout().matches("would assign").count(), 1);
    replica.terminate().await?;
    assert_eq!((fixture.assignments(), marks(&client, "dry-0").await), (0, vec![]));
    assert!(leases(&client).get_opt("dry").await?.is_none());
    Ok(())
}

async fn elastic_ips_move_by_the_same_rules(fixture: Fixture) -> Result<()> {
    let cloud = aws::FakeAws::start(Arc::new(aws::NoMachines::default()), aws::Options::default())?;
    cloud.create_template("nodes", "")?;
    cloud.create_group(aws::GroupSpec::new("nodes", 3, aws::Source::latest("nodes")))?;
    cloud.settle(wait::DEFAULT_TIMEOUT).await?;
    let instances: Vec<_> = cloud.instances().iter().map(|instance| instance.id().to_owned()).collect();
    for (number, id) in instances.iter().enumerate() {
        let spec = json!({"providerID": format!("aws:///us-east-1a/{id}")});
        create_node(&fixture.cluster, &format!("aws-{number}"), spec).await?;
    }
    let (ours, foreign) = ([203, 0, 113, 10].into(), [203, 0, 113, 11].into());
    cloud.allocate_address(ours, &[("role", "web")], None);
    cloud.allocate_address(foreign, &[("role", "bastion")], Some(&instances[1]));
    cloud.inject("AssociateAddress", 1, aws::Fault::LoseReply);

    // It also makes its namespace, as on a first run with an administrator's kubeconfig.
    let variables = [fixture.variables(None)?, cloud.env()].concat();
    let replica = Replica::start("--aws-elastic-ip-tag-selector role=web --namespace new", &variables, None)?;
    let is_on = |number: usize| cloud.address_holder(ours).as_ref() == Some(&instances[number]);
    eventually("the first placement", async || is_on(0)).await?;
    set_cordoned(&fixture.cluster.client(), "aws-0", true).await?;
    eventually("the move past the bastion", async || is_on(2)).await?;
    assert_eq!((cloud.address_holder(foreign).as_ref(), fixture.cloud.calls().len()), (Some(&instances[1]), 0));
    replica.terminate().await
}
