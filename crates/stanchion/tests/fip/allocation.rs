//! Services and alias IPs, on a real API server. [`crate::api_server`] runs these.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use stanchion_lab::hetzner::{Fault, Server};
use stanchion_lab::wait;

use crate::api_server::status;
use crate::fixture::{Fixture, create_node};
use crate::support::*;

/// Waits until the Service has these addresses, and our condition this reason.
async fn has(services: &Api<Service>, name: &str, addresses: &[&str], reason: Option<&str>) -> Result<()> {
    wait::until(&format!("{name} to have {addresses:?} and {reason:?}"), || async {
        let status = json!(services.get(name).await?.status);
        let list = |pointer| status.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let ours = list("/conditions").find(|it| it["type"] == "fip.stanchion.dev/Allocated");
        let given: Vec<_> = list("/loadBalancer/ingress").filter_map(|it| it["ip"].as_str()).collect();
        ensure!(given == addresses && ours.and_then(|it| it["reason"].as_str()) == reason, "{status}");
        Ok(())
    })
    .await
}

pub async fn services_get_addresses_and_keep_them_through_a_restart(fixture: Fixture) -> Result<()> {
    let client = fixture.cluster.client();
    let (services, options) = (Api::<Service>::default_namespaced(client.clone()), PatchParams::default());
    for last_byte in [10, 11] {
        fixture.add_address(last_byte, Some(0)).await?;
    }
    fixture.cluster.apply(include_str!("../../../../examples/fip/services/services.yaml")).await?;
    for (name, class) in [("third", "stanchion.dev/fip"), ("foreign", "example.com/other")] {
        let spec = json!({"type": "LoadBalancer", "loadBalancerClass": class, "ports": [{"port": 80}]});
        services
            .create(&Default::default(), &serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))?)
            .await?;
    }
    let theirs = json!({"type": "Theirs", "status": "True", "reason": "A", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    services.patch_status("third", &options, &Patch::Merge(json!({"status": {"conditions": [theirs]}}))).await?;
    let versions = async || {
        let listed = services.list(&Default::default()).await.unwrap();
        listed.iter().map(|it| (it.name_any(), it.resource_version())).collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = versions().await;

    let variables = fixture.variables(Some("system:serviceaccount:fip-controller:stanchion-fip"))?;
    let preview = Replica::start("--service-addresses 203.0.113.10 --dry-run", &variables, None)?;
    eventually("the preview", async || {
        preview.stdout().contains("would patch Service default/web: it has 203.0.113.10")
    })
    .await?;
    preview.terminate().await?;
    assert_eq!(versions().await, before);

    let start = |name| Replica::start(&format!("--service-addresses 203.0.113.10 --pod-name {name}"), &variables, None);
    let first = start("first")?;
    for name in ["web", "dns"] {
        has(&services, name, &["203.0.113.10"], Some("AddressAllocated")).await?;
    }
    has(&services, "third", &[], Some("NoFreeAddress")).await?;
    let is_told = |event: &String| event.starts_with("NoFreeAddress: no IPv4 address of the setting service_addresses");
    eventually("the Event", async || events(&client, "third").await.iter().any(is_told)).await?;
    record_where(&client, fixture.name, "the record", |it| {
        !it.refused_services.is_empty() && it.addresses[0].services.len() == 2
    })
    .await?;
    let table = status(&fixture, "").await?;
    assert!(table.contains("203.0.113.10 serves default/dns, default/web.\n"), "{table}");
    assert!(table.contains("Service default/third waits: no IPv4 address"), "{table}");
    first.terminate().await?;

    let (settled, second) = (versions().await, start("second")?);
    record_where(&client, fixture.name, "the successor's plan", |record| record.leader == "second").await?;
    quiet_period().await;
    assert_eq!((versions().await, &settled["foreign"]), (settled.clone(), &before["foreign"]));

    let internal = json!({"spec": {"type": "ClusterIP", "loadBalancerClass": null, "externalTrafficPolicy": null}});
    services.patch("dns", &options, &Patch::Merge(internal)).await?;
    services.delete("web", &DeleteParams::default()).await?;
    has(&services, "dns", &[], None).await?;
    has(&services, "third", &["203.0.113.10"], Some("AddressAllocated")).await?;
    assert_eq!(services.get("third").await?.status.unwrap().conditions.unwrap().len(), 2);
    second.terminate().await
}

pub async fn an_alias_ip_survives_a_kill_in_mid_move_and_other_aliases_stay(fixture: Fixture) -> Result<()> {
    let (client, ip) = (fixture.cluster.client(), |last| Ipv4Addr::new(10, 0, 0, last));
    let mut servers = Vec::new();
    for (name, number, alias_ips) in [("member-0", 5, vec![ip(50), ip(100)]), ("member-1", 6, vec![ip(60)])] {
        servers.push(fixture.cloud.add_server(Server {
            private_ip: Some(ip(number)),
            alias_ips,
            ..Server::new(name, number)
        }));
        create_node(&fixture.cluster, name, json!({})).await?;
    }
    let untouched = fixture.add_address(10, None).await?;
    let flags = "--hcloud-alias-ips 10.0.0.100,10.0.0.5,192.168.0.1 --lease-duration 3";
    let first = fixture.run(flags)?;
    first.says("10.0.0.5 is listed, but it is the own address of the server member-0").await?;
    first.says("192.168.0.1 is listed, but no network of the project has a subnet with it").await?;

    let second_write = format!("POST /servers/{}", servers[1]).leak();
    fixture.cloud.inject(second_write, 3, Fault::Refuse(423, "locked"));
    set_cordoned(&client, "member-0", true).await?;
    eventually("the first write", async || fixture.cloud.aliases(servers[0]) == [ip(50)]).await?;
    first.signal(nix::sys::signal::Signal::SIGKILL)?;

    let second = fixture.run(flags)?;
    eventually("the second", async || fixture.cloud.aliases(servers[1]) == [ip(60), ip(100)]).await?;
    assert_eq!((fixture.cloud.aliases(servers[0]), fixture.cloud.holder(untouched)), (vec![ip(50)], None));
    second.terminate().await
}
