//! DNS records.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::fixture::*;

pub async fn records_follow_addresses(fixture: &Fixture) -> Result<()> {
    fixture.namespace("dns").await?;
    let [first, _, third] = &fixture.members;
    let current = json!({"topology.kubernetes.io/region": "west", "topology.kubernetes.io/zone": "a"});
    first.merge("nodes//cluster1", &json!({"metadata": {"labels": current}})).await?;
    let legacy =
        json!({"failure-domain.beta.kubernetes.io/region": "east", "failure-domain.beta.kubernetes.io/zone": "b"});
    third.create(&plain("Node", "/old", json!({"metadata": {"labels": legacy}}))).await?;

    let service = fixture
        .put("Service", "dns/web", json!({"template": {"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}}))
        .await?;
    let ingress = fixture
        .put("Ingress", "dns/web", json!({"template": {"spec": {"rules": [{"host": "web.example.com"}]}}}))
        .await?;
    fixture.state(&service, EVERYWHERE).await?;
    fixture.state(&ingress, EVERYWHERE).await?;
    let expose = |address: Value| json!({"status": {"loadBalancer": {"ingress": [address]}}});
    for (member, ip) in fixture.members.iter().zip(["192.0.2.1", "192.0.2.2", "2001:db8::3"]) {
        for plural in ["services", "ingresses"] {
            member.merge(&format!("{plural}/dns/web/status"), &expose(json!({"ip": ip}))).await?;
        }
    }
    let endpoints = plain(
        "Endpoints",
        "dns/web",
        json!({"subsets": [{"addresses": [{"ip": "10.1.1.1"}], "ports": [{"port": 80}]}]}),
    );
    first.create(&endpoints).await?;

    fixture
        .host
        .create(&plain("ServiceDNSRecord", "dns/web", json!({"spec": {"domainRef": "d", "dnsPrefix": "www"}})))
        .await?;
    fixture
        .host
        .create(&plain("IngressDNSRecord", "dns/web", json!({"spec": {"hosts": ["web.example.com"], "recordTTL": 60}})))
        .await?;
    fixture.state("servicednsrecords/dns/web", "DomainNotFound:").await?;
    fixture.host.create(&plain("Domain", &format!("{SYSTEM}/d"), json!({"domain": "test"}))).await?;
    zone(
        fixture,
        "service-web",
        &[
            "P.a.west.test 180 A 192.0.2.1",
            "P.b.east.test 180 CNAME P.east.test",
            "P.east.test 180 CNAME P.test",
            "P.test 180 A 192.0.2.1",
            "P.west.test 180 A 192.0.2.1",
            "www.test 180 CNAME P.test",
        ],
    )
    .await?;
    // cluster2 has no zone or region, and so is only in the global name.
    fixture.edit("servicednsrecords/dns/web", json!({"allowServiceWithoutEndpoints": true, "dnsPrefix": null})).await?;
    zone(
        fixture,
        "service-web",
        &[
            "P.a.west.test 180 A 192.0.2.1",
            "P.b.east.test 180 AAAA 2001:db8::3",
            "P.east.test 180 AAAA 2001:db8::3",
            "P.test 180 A 192.0.2.1,192.0.2.2",
            "P.test 180 AAAA 2001:db8::3",
            "P.west.test 180 A 192.0.2.1",
        ],
    )
    .await?;
    zone(fixture, "ingress-web", &["web.example.com 60 A 192.0.2.1,192.0.2.2", "web.example.com 60 AAAA 2001:db8::3"])
        .await?;

    fixture.members[1].merge("ingresses/dns/web/status", &expose(json!({"hostname": "localhost"}))).await?;
    until("a host name to be resolved", || async {
        contains(&fixture.host.get("dnsendpoints/dns/ingress-web").await?.to_string(), "127.0.0.1")
    })
    .await?;
    fixture.host.delete("ingressdnsrecords/dns/web").await?;
    gone(&fixture.host, "dnsendpoints/dns/ingress-web").await
}

/// Waits for these records, with `P` for the Service's part of each name.
async fn zone(fixture: &Fixture, name: &str, expected: &[&str]) -> Result<()> {
    let line = |record: &Value| {
        let targets: Vec<_> = items(&record["targets"]).iter().map(text).collect();
        let line = format!(
            "{} {} {} {}",
            text(&record["dnsName"]),
            record["recordTTL"],
            text(&record["recordType"]),
            targets.join(",")
        );
        line.replace("web.dns.d.svc", "P")
    };
    until(&format!("the records of {name}"), || async {
        let records = field(&fixture.host, &format!("dnsendpoints/dns/{name}"), "/spec/endpoints").await?;
        let lines: Vec<_> = items(&records).iter().map(line).collect();
        ensure!(lines == expected, "they are {lines:#?}");
        Ok(())
    })
    .await
}
