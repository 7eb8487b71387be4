//! ReplicaSchedulingPreferences.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stanchion_lab::federation::LinkState;

use crate::fixture::*;

const TARGETS: &str = "/spec/endpoints/0/targets";

async fn prefer(fixture: &Fixture, key: &str, mut spec: Value) -> Result<String> {
    spec.as_object_mut().unwrap().entry("targetKind").or_insert("FederatedDeployment".into());
    fixture.host.create(&plain("ReplicaSchedulingPreference", key, json!({"spec": spec}))).await?;
    Ok(format!("replicaschedulingpreferences/{key}"))
}

pub async fn replicas_follow_the_preference(fixture: &Fixture) -> Result<()> {
    fixture.namespace("divide").await?;
    let preference = prefer(
        fixture,
        "divide/a",
        json!({"targetKind": "FederatedReplicaSet", "totalReplicas": 6, "rebalance": true}),
    )
    .await?;
    fixture.state(&preference, "TargetNotFound:").await?;
    let mut template = workload("a", 1);
    template["spec"]["template"]["spec"]["schedulerName"] = "nobody".into();
    let spec = json!({
        "template": template,
        "placement": {"clusters": [{"name": "cluster1"}], "clusterSelector": {"matchLabels": {"region": "eu"}}},
        "overrides": [{"clusterName": "cluster1", "clusterOverrides": [
            {"path": "/spec/replicas", "value": 7},
            {"path": "/spec/minReadySeconds", "value": 4},
        ]}],
    });
    let (target, copy) = (fixture.put("ReplicaSet", "divide/a", spec).await?, "replicasets/divide/a");
    let limits = json!({
        "cluster1": {"minReplicas": 2, "maxReplicas": 6, "weight": 2},
        "cluster2": {"minReplicas": 4, "maxReplicas": 8, "weight": 3},
    });
    let steps = [
        (json!({}), [Some(2), Some(2), Some(2)]),
        (
            json!({"totalReplicas": 4, "clusters": {"*": {"weight": 1}, "cluster3": {"weight": 2}}}),
            [Some(1), Some(1), Some(2)],
        ),
        (json!({"clusters": null, "intersectWithClusterSelector": true}), [Some(2), None, Some(2)]),
        (
            json!({"totalReplicas": 10, "clusters": limits, "intersectWithClusterSelector": false}),
            [Some(3), Some(7), Some(0)],
        ),
    ];
    for (edit, shares) in steps {
        fixture.edit(&preference, edit).await?;
        let plan: String =
            MEMBERS.iter().zip(shares).filter_map(|(name, share)| Some(format!(" {name}={}", share?))).collect();
        fixture.state(&preference, &format!("Scheduled:{plan}")).await?;
        for (member, share) in fixture.members.iter().zip(shares) {
            match share {
                Some(share) => expect(member, copy, "/spec/replicas", share).await?,
                None => gone(member, copy).await?,
            }
        }
    }
    fixture.says(&preference, "4 as its minimum, 3 of what the minimums leave by weight 3").await?;
    assert_eq!(field(&fixture.members[0], copy, "/spec/minReadySeconds").await?, 4);
    assert_eq!(field(&fixture.host, &target, "/metadata/generation").await?, 1);

    fixture.edit(&preference, json!({"targetKind": "FederatedTypo"})).await?;
    fixture.state(&preference, "InvalidSpec: cluster1=3 cluster2=7 cluster3=0").await?;
    fixture.edit(&preference, json!({"targetKind": "FederatedReplicaSet"})).await?;
    let config = format!("federatedtypeconfigs/{SYSTEM}/replicasets.apps");
    fixture.edit(&config, json!({"propagation": "Disabled"})).await?;
    fixture.state(&preference, "TypeNotEnabled: cluster1=3 cluster2=7 cluster3=0").await?;
    fixture.edit(&config, json!({"propagation": "Enabled"})).await?;
    fixture.state(&preference, "Scheduled: cluster1=3 cluster2=7 cluster3=0").await?;

    fixture.host.delete(&preference).await?;
    fixture.state(&target, "Propagated: cluster1").await?;
    expect(&fixture.members[0], copy, "/spec/replicas", 7).await?;
    fixture.host.delete(&target).await
}

pub async fn replicas_leave_a_full_cluster_and_return(fixture: &Fixture) -> Result<()> {
    fixture.namespace("full").await?;
    let full = &fixture.members[1];
    full.merge("nodes//cluster2", &json!({"spec": {"unschedulable": true}})).await?;
    let preference = prefer(fixture, "full/a", json!({"totalReplicas": 9, "rebalance": true})).await?;
    let target = fixture.put("Deployment", "full/a", json!({"template": workload("a", 0)})).await?;
    // Instead of waiting for a minute, make it a minute ago.
    until("three pods to be stuck", || async {
        let pods = full.list("pods/full").await?;
        ensure!(pods.len() == 3 && pods.iter().all(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable"));
        for mut pod in pods {
            pod["status"]["conditions"][0]["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
            full.merge(
                &format!("pods/full/{}/status", text(&pod["metadata"]["name"])),
                &json!({"status": pod["status"]}),
            )
            .await?;
        }
        Ok(())
    })
    .await?;
    until("the other clusters to take all the replicas", || async {
        let status = field(&fixture.host, &preference, "/status").await?;
        contains(&status.to_string(), "3 more in case it finds room")?;
        let share = |index: usize| status["clusters"][index]["replicas"].as_u64().unwrap();
        ensure!(share(0) + share(2) == 9, "{status}");
        Ok(())
    })
    .await?;

    full.merge("nodes//cluster2", &json!({"spec": {"unschedulable": false}})).await?;
    fixture.state(&preference, "Scheduled: cluster1=3 cluster2=3 cluster3=3").await?;
    fixture.host.delete(&target).await
}

pub async fn real_pods_fail_over_return_and_drain(fixture: &Fixture) -> Result<()> {
    let ([first, second, _], copy) = (&fixture.members, "deployments/fail/a");
    fixture.host.create(&plain("Namespace", "/fail", json!({}))).await?;
    fixture.put("Namespace", "fail/fail", json!({"placement": on(&MEMBERS[..2])})).await?;
    let preference = prefer(fixture, "fail/a", json!({"totalReplicas": 4, "rebalance": true})).await?;
    let target = fixture.put("Deployment", "fail/a", json!({"template": workload("a", 0)})).await?;
    let run = async |here: u32, there: u32| {
        expect(first, copy, "/status/readyReplicas", here).await?;
        expect(second, copy, "/status/readyReplicas", Some(there).filter(|count| *count > 0)).await
    };
    run(2, 2).await?;
    let pods = async || {
        anyhow::Ok(second.list("pods/fail").await?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>())
    };
    let before = pods().await?;

    fixture.relays[1].set(LinkState::Cut);
    run(4, 2).await?;
    fixture.state(&format!("kubefedclusters/{SYSTEM}/cluster2"), "ClusterNotReachable:").await?;
    fixture.state(&target, "Propagated: cluster1 cluster2").await?;
    fixture.relays[1].set(LinkState::Open);
    run(2, 2).await?;
    assert_eq!(pods().await?, before, "pods that survived the outage were replaced");

    let addresses = publish(fixture).await?;
    expect(&fixture.host, addresses, TARGETS, json!(["192.0.2.1", "192.0.2.2"])).await?;

    // The replacements cannot start, so nothing may be taken away.
    first.merge("nodes//cluster1", &json!({"spec": {"unschedulable": true}})).await?;
    fixture.fed.run("drain cluster2 --wait=false").await?;
    expect(first, copy, "/spec/replicas", 4).await?;
    contains(
        &fixture.refusal("drain cluster2 --timeout 2s").await?,
        "fail/a: 2 stay until their replacements are ready",
    )?;
    assert_eq!(pods().await?, before);
    first.merge("nodes//cluster1", &json!({"spec": {"unschedulable": false}})).await?;
    contains(&fixture.fed.run("drain cluster2").await?, "cluster2 is drained")?;
    assert_eq!(field(first, copy, "/status/readyReplicas").await?, 4);
    assert_eq!(field(&fixture.host, addresses, TARGETS).await?, json!(["192.0.2.1"]));
    run(4, 0).await?;
    fixture.fed.run("undrain cluster2").await?;
    expect(&fixture.host, addresses, TARGETS, json!(["192.0.2.1", "192.0.2.2"])).await?;
    fixture.state(&preference, "Scheduled: cluster1=2 cluster2=2").await?;
    fixture.host.delete(&target).await?;
    gone(&fixture.host, &target).await
}

/// Gives the first two members an address each, and returns the DNSEndpoint that lists them.
async fn publish(fixture: &Fixture) -> Result<&'static str> {
    let ingress =
        fixture.put("Ingress", "fail/a", json!({"template": {"spec": {"rules": [{"host": "a.test"}]}}})).await?;
    fixture.state(&ingress, "Propagated: cluster1 cluster2").await?;
    for (member, ip) in fixture.members.iter().zip(["192.0.2.1", "192.0.2.2"]) {
        member
            .merge("ingresses/fail/a/status", &json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}))
            .await?;
    }
    fixture.host.create(&plain("IngressDNSRecord", "fail/a", json!({"spec": {"hosts": ["a.test"]}}))).await?;
    Ok("dnsendpoints/fail/ingress-a")
}
