//! Mutated settings, objects and cloud replies, through decoding and the planner.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use stanchion_control::hold::LeaseName;
use stanchion_fault_injection::mutation::{documents_in, every_element, every_field, every_field_briefly, examples};
use stanchion_hetzner::Backoff;
use stanchion_lab::{aws, hetzner, requirements};

use crate::api::config::{Aliases, Config, Provider, Scope, Sources};
use crate::api::keys::STATUS_ANNOTATION;
use crate::cloud::Cloud;
use crate::observe::cluster::{node, running_on};
use crate::observe::services::{service, slice};
use crate::picture::{Address, AddressId, AddressKind, Inventory, Node, PodNodes, Power, Probes, Server, ServerId};
use crate::plan::{Picture, Plan, PlanConfig, plan};
use crate::record::Record;
use crate::service::Service;

fn plan_config() -> PlanConfig {
    PlanConfig {
        lease: LeaseName { namespace: "a".into(), name: "fip".into() },
        identity: "a".into(),
        own_node: None,
        node_selector: Default::default(),
        probe_port: None,
        probe_failures: 0,
        configures_interface: false,
        service_addresses: Vec::new(),
        service_namespaces: Vec::new(),
    }
}

/// Whatever it is given, it accounts for every address and moves none to a node that is unfit.
fn planned(config: &PlanConfig, inventory: &Inventory, nodes: &[Node], pod_nodes: &PodNodes, record: &Record) -> Plan {
    planned_with(config, inventory, nodes, pod_nodes, record, &[])
}

fn planned_with(
    config: &PlanConfig,
    inventory: &Inventory,
    nodes: &[Node],
    pod_nodes: &PodNodes,
    record: &Record,
    services: &[Service],
) -> Plan {
    let plan = plan(Picture {
        now: Timestamp::UNIX_EPOCH,
        config,
        inventory,
        nodes,
        pod_nodes,
        probes: &Probes::new(),
        answers: &BTreeMap::new(),
        silent_since_takeover: &Default::default(),
        services: Some(services),
        offered: &BTreeMap::new(),
        record,
        attempts: &BTreeMap::new(),
    });
    assert_eq!(
        plan.record.addresses.len() + plan.record.foreign.len(),
        inventory.addresses.len() + inventory.missing.len()
    );
    for step in &plan.moves {
        assert!(
            nodes.iter().any(|node| node.name == step.to && node.can_carry_traffic() && !node.is_leaving),
            "{step:?}"
        );
    }
    plan
}

fn ready_node(name: &str, provider_id: String) -> Node {
    Node { name: name.into(), provider_id: Some(provider_id), is_ready: true, ..Node::default() }
}

/// An address that is nowhere, and the servers 1 and 2.
fn inventory() -> Inventory {
    let ip = [203, 0, 113, 10].into();
    let address = Address {
        id: AddressId("7".into()),
        kind: AddressKind::Floating,
        network: std::net::IpAddr::into(ip),
        hosts: vec![ip],
        server: None,
        zone: None,
        blocked: false,
    };
    let server =
        |id: &str| Server { id: ServerId(id.into()), power: Power::Running, takes_ipv4: true, ..Server::default() };
    Inventory { addresses: vec![address], servers: vec![server("1"), server("2")], ..Inventory::default() }
}

#[test]
fn no_damage_to_a_node_a_pod_or_the_record_crashes_the_planner() {
    let last_move =
        json!({"at": "1970-01-01T00:00:00Z", "from": "two", "reason": crate::reason::Reason::Unassigned, "flaps": 1});
    let intact = json!({
        "node": {
            "metadata": {"name": "one", "uid": "1", "labels": {"a": "b"}, "annotations": {"hold.stanchion.dev/fip-a": "{}"}},
            "spec": {"providerID": "hcloud://1", "unschedulable": false, "taints": [{"key": "a", "effect": "PreferNoSchedule"}]},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            },
        },
        "pod": {"metadata": {"name": "a"}, "spec": {"nodeName": "one"}, "status": {"phase": "Running"}},
        "record": {"leader": "b", "addresses": [{"address": "203.0.113.10", "node": "two", "lastMove": last_move}]},
    });
    let moves = |objects: &Value| {
        let nodes = Vec::from_iter(Deserialize::deserialize(&objects["node"]).ok().map(|object| node(&object)));
        let host = Deserialize::deserialize(&objects["pod"]).ok().and_then(|pod| running_on(&pod));
        let pod_nodes = PodNodes {
            running: host.map(|pod| pod.node).into_iter().collect(),
            are_followed: true,
            ..PodNodes::default()
        };
        let record = Record::from_annotations(&[(STATUS_ANNOTATION.to_owned(), objects["record"].to_string())].into());
        planned(&plan_config(), &inventory(), &nodes, &pod_nodes, &record.unwrap_or_default()).moves.len()
    };
    assert!(Record::deserialize(&intact["record"]).is_ok());
    assert_eq!(moves(&intact), 1);
    every_field(&intact, |damaged| {
        let moves = moves(&damaged.value);
        assert!(moves == 1 || damaged.touches("/node") || damaged.touches("/pod"));
    });
}

#[test]
fn no_damage_to_a_service_or_its_endpoints_gets_it_an_address_that_is_not_listed() {
    let mut services = documents_in(&examples("fip/services"));
    services.retain(|document| document["kind"] == "Service");
    let listed = std::net::IpAddr::from([203, 0, 113, 10]);
    let config = PlanConfig { service_addresses: vec![listed], ..plan_config() };
    let nodes = [ready_node("one", "hcloud://1".into())];
    let mut intact = json!({
        "service": services[0],
        "slice": {
            "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["10.1.0.1"], "nodeName": "one", "conditions": {"ready": true}}],
        },
    });
    let given = |objects: &Value| {
        let endpoints = Deserialize::deserialize(&objects["slice"]).ok().and_then(|it| slice(&it));
        let endpoints = endpoints.map(|(_, endpoints)| Vec::from_iter(endpoints));
        let decoded = Deserialize::deserialize(&objects["service"]).ok().and_then(|it| service(&it));
        let services = Vec::from_iter(decoded.map(|service| Service { endpoints, ..service }));
        let plan = planned_with(&config, &inventory(), &nodes, &PodNodes::default(), &Record::default(), &services);
        plan.services.into_iter().flat_map(|update| update.addresses).collect::<Vec<_>>()
    };
    intact["service"]["status"] = json!({"loadBalancer": {"ingress": [{"ip": "203.0.113.10"}, {"ip": "192.0.2.1"}]}});
    assert_eq!(given(&intact), [listed]);
    every_field(&intact, |damaged| assert!(given(&damaged.value).iter().all(|&ip| ip == listed)));
}

fn damage_config(intact: &Value) {
    let nodes = [ready_node("one", "hcloud://1".into())];
    every_field(intact, |damaged| {
        let documents = stanchion_input::parse("config.json", damaged.value.to_string().as_bytes()).unwrap();
        let flags = vec![("hcloud_api_token", "unused".to_owned())];
        match Config::read(Sources { file: Some(("config.json".into(), documents)), flags, ..Sources::default() }) {
            Ok(Config { node_selector, probe, .. }) => {
                let config = PlanConfig {
                    node_selector,
                    probe_port: probe.port,
                    probe_failures: probe.failures,
                    ..plan_config()
                };
                planned(&config, &inventory(), &nodes, &PodNodes::default(), &Record::default());
            }
            Err(error) => assert!(
                error.to_string().starts_with("config.json:1: ") || error.to_string().starts_with("lease_"),
                "{error}"
            ),
        }
    });
}

#[test]
fn damage_to_any_setting_is_tolerated_or_located() {
    let mut configs = ["fip", "fip/services"].map(|folder| documents_in(&examples(folder))).concat();
    configs.retain(|document| document.get("kind").is_none());
    assert_eq!(configs.len(), 2);
    configs.push(json!({
        "floating_ip_label_selector": "a=b", "pod_label_selector": "c", "lease_name": "a", "namespace": "b",
        "lease_duration": 15, "lease_renew_deadline": 10, "probe_interval": "1s", "probe_failures": 2,
        "backoff_duration": 1000, "backoff_factor": 1.5, "backoff_steps": 2, "log_level": "info",
    }));
    configs.iter().for_each(damage_config);
}

#[test]
fn damage_to_any_setting_of_a_sample_is_tolerated_or_located() {
    let Some(folder) = requirements::samples("fip") else { return };
    let documents = [documents_in(&folder), documents_in(&folder.join("config"))].concat();
    documents.iter().filter(|document| document.get("kind").is_none()).for_each(damage_config);
}

#[tokio::test]
async fn no_damage_to_a_reply_of_hetzner_crashes_the_planner() {
    /// The stand-in's rewrites can capture nothing.
    static REPLY: Mutex<Value> = Mutex::new(Value::Null);
    let project =
        hetzner::FakeHetzner::start(hetzner::Options { latency: Duration::ZERO, ..Default::default() }).await.unwrap();
    let server = hetzner::Server { private_ip: Some([10, 0, 0, 1].into()), ..hetzner::Server::new("one", 1) };
    let server = project.add_server(server);
    project.add_floating_ip(hetzner::FloatingIp::new([203, 0, 113, 10]), None).await.unwrap();
    let backoff = Backoff { attempts: 1, ..Backoff::default() };
    let provider = Provider::Hetzner { endpoint: project.endpoint(), token: hetzner::TOKEN.into(), backoff };
    let (cloud, nodes) = (Cloud::new(&provider).await.unwrap(), [ready_node("one", format!("hcloud://{server}"))]);
    let aliases = Aliases { ips: vec![[10, 0, 0, 100].into()], network: None };
    let moves = async || {
        let inventory = cloud.inventory(&Scope::WholeProject, &aliases).await.ok()?;
        Some(planned(&plan_config(), &inventory, &nodes, &PodNodes::default(), &Record::default()).moves.len())
    };
    for (request, list) in
        [("GET /servers", "/servers"), ("GET /floating_ips", "/floating_ips"), ("GET /networks", "/networks")]
    {
        project.inject(request, 1, hetzner::Fault::Rewrite(|reply| REPLY.lock().unwrap().clone_from(reply)));
        assert_eq!(moves().await, Some(2));
        let mut damages = Vec::new();
        every_field_briefly(&REPLY.lock().unwrap(), |damaged| damages.push(damaged.clone()));
        for damaged in damages {
            *REPLY.lock().unwrap() = damaged.value.clone();
            project.inject(request, 1, hetzner::Fault::Rewrite(|reply| reply.clone_from(&REPLY.lock().unwrap())));
            let moves = moves().await;
            let has_list = damaged.value.pointer(list).is_some_and(Value::is_array);
            assert!(moves.is_some() == has_list || damaged.touches("/meta"), "{:?}", damaged.pointers);
        }
    }
}

#[tokio::test]
async fn no_damage_to_a_reply_of_aws_crashes_the_planner() {
    let options = aws::Options { throttle: aws::Throttle { burst: u32::MAX, per_second: 0 }, ..Default::default() };
    let account = aws::FakeAws::start(Arc::new(aws::NoMachines::default()), options).unwrap();
    account.create_template("nodes", "").unwrap();
    account.create_group(aws::GroupSpec::new("nodes", 1, aws::Source::latest("nodes"))).unwrap();
    account.settle(stanchion_lab::wait::DEFAULT_TIMEOUT).await.unwrap();
    account.allocate_address([203, 0, 113, 10].into(), &[("role", "web")], None);
    let once = stanchion_aws::RetryPolicy { attempts: 1, ..Default::default() };
    let cloud =
        Cloud::Aws(stanchion_aws::Client::new(&account.settings().with_retry_policy(once)).unwrap(), Arc::new(|| true));
    let nodes = [ready_node("one", format!("aws:///us-east-1a/{}", account.instances()[0].id()))];
    let moves = async || {
        let inventory = cloud.inventory(&Scope::Selected("role=web".into()), &Aliases::default()).await.ok()?;
        Some(planned(&plan_config(), &inventory, &nodes, &PodNodes::default(), &Record::default()).moves.len())
    };
    for action in ["DescribeAddresses", "DescribeInstances"] {
        let intact = Arc::new(Mutex::new(String::new()));
        let recording = Arc::clone(&intact);
        let record = move |reply: String| {
            recording.lock().unwrap().clone_from(&reply);
            reply
        };
        account.inject(action, 1, aws::Fault::Rewrite(Arc::new(record)));
        assert_eq!(moves().await, Some(1));
        let damages = every_element(&intact.lock().unwrap());
        let mut refused = 0;
        for damaged in damages {
            account.inject(action, 1, aws::Fault::Rewrite(Arc::new(move |_| damaged.text.clone())));
            refused += usize::from(moves().await.is_none());
        }
        assert!(refused > 0, "the loss of the list of {action} must be an error");
    }
}
