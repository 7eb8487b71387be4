//! Creating, scaling, healing, upgrading and deleting, with and without TLS.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};
use stanchion_lab::etcd_fixture::{EtcdCluster, WriteChecker};
use stanchion_lab::program::contains;
use stanchion_lab::{Lab, wait};

use crate::fixture::*;

pub async fn a_cluster_is_created_paused_scaled_healed_and_deleted(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.create(json!({"size": 1, "version": "v3.5.16", "pod": {"ClusterDomain": "cluster.local", "ephemeral": true}}))
        .await?;
    etcd.until_healthy().await?;
    let write_checker = WriteChecker::start(&etcd, 10).await?;

    etcd.change(json!({"paused": true})).await?;
    fixture.kubectl("scale etcd example --replicas=3").await?.says("scaled")?;
    let paused = etcd.until_reason("Paused", "").await?;
    assert_eq!((&paused["controlPaused"], etcd.pods().await?.len()), (&json!(true), 1));
    etcd.change(json!({"paused": false})).await?;
    let status = etcd.until_healthy().await?;
    for (field, value) in [
        ("phase", json!("Running")),
        ("size", json!(3)),
        ("serviceName", json!("example-client")),
        ("clientPort", json!(2379)),
    ] {
        assert_eq!(status[field], value);
    }
    assert!(message(&status, "Robust").contains("emptyDir"), "{status}");
    // These read again, and may come upon an election.
    wait::until("`kubectl get` and `etcd status` to agree", || async {
        let table = fixture.kubectl("get etcd").await?.says("VERSION")?;
        contains(&table.split_whitespace().collect::<Vec<_>>().join(" "), "example True Healthy 3 3 3.5.16")?;
        let report = fixture.cli("status").await?.says("Quorum:       yes")?;
        ensure!((report.matches("\tleader").count(), report.matches("\tfollower").count()) == (1, 2), "{report}");
        Ok(())
    })
    .await?;

    let pods = etcd.pods().await?;
    let peer_url = format!("http://{}.example.{}.svc.cluster.local:2380", names(&pods)[0], fixture.namespace);
    assert!(etcd.members().await?[0].members().await?.iter().any(|member| member.peer_urls == [peer_url.clone()]));
    assert_eq!(fixture.api::<Service>().get("example").await?.spec.unwrap().cluster_ip.as_deref(), Some("None"));
    let mut nodes: Vec<_> = pods.iter().map(node_of).collect();
    nodes.sort();
    assert_eq!(nodes, ["node-1", "node-2", "node-3"]);
    wait::until("the holds, the budget and the client Service", || async {
        ensure!(fixture.held_nodes("example").await? == nodes);
        let budget = fixture.api::<PodDisruptionBudget>().get("example-members").await?.status.unwrap_or_default();
        ensure!((budget.current_healthy, budget.disruptions_allowed) == (3, 0), "{budget:?}");
        let slices = fixture
            .api::<EndpointSlice>()
            .list(&ListParams::default().labels("kubernetes.io/service-name=example-client"))
            .await?;
        ensure!(json!(slices.items).to_string().matches("\"ready\":true").count() == 3);
        Ok(())
    })
    .await?;

    etcd.delete_pods(&pods[..1]).await?;
    until_renewed(&etcd, &pods[..1]).await?;
    write_checker.verify().await?;
    for reason in ["New Member Added", "Replacing Dead Member", "Member Removed", "Fragile"] {
        until_event(&etcd, reason).await?;
    }

    etcd.delete().await?;
    wait::until("the holds and pods to go", || async {
        ensure!(fixture.held_nodes("example").await?.is_empty() && etcd.pods().await?.is_empty());
        Ok(())
    })
    .await
}

pub async fn members_return_on_their_volumes_and_upgrade_behind_gates(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    let s3 = json!({"s3Bucket": BUCKET, "prefix": fixture.namespace, "awsSecret": "aws", "endpoint": fixture.bucket.unwrap().endpoint});
    let mut spec =
        json!({"size": 3, "version": "3.4.16", "pod": on_volumes(), "backup": {"storageType": "S3", "s3": s3}});
    // A member that joins slowly on a busy machine must keep its name.
    spec["recovery"] = json!({"replaceAfterInSecond": 600});
    etcd.create(spec.clone()).await?;
    let id = etcd.until_healthy().await?["clusterID"].clone();
    let (write_checker, pods) = (WriteChecker::start(&etcd, 10).await?, etcd.pods().await?);
    etcd.delete_pods(&pods[..2]).await?;
    until_renewed(&etcd, &pods[..2]).await?;

    let before = etcd.pods().await?;
    etcd.change(json!({"version": "3.6.0"})).await?;
    etcd.until_reason("UpgradeBlocked", "go to 3.5 first").await?;
    assert_eq!(uids(&etcd.pods().await?), uids(&before));
    etcd.until("to have a backup", |status| status["backupServiceStatus"]["succeeded"] == true).await?;
    let backups = fixture.objects().await?.len();
    etcd.change(json!({"version": "3.4.99"})).await?;
    let stalled = etcd.until_reason("RolloutStalled", "cannot pull image").await?;
    assert_eq!(stalled["members"]["ready"].as_array().unwrap().len(), 2);
    assert_eq!(fixture.objects().await?.len(), backups + 1, "no snapshot came before the upgrade");
    etcd.change(json!({"version": "3.4.16"})).await?;
    etcd.until_healthy().await?;
    assert_eq!(uids(&etcd.pods().await?).iter().filter(|uid| uids(&before).contains(uid)).count(), 2);

    // A backup that asked a new member for something that old ones do not know would crash those.
    let (history, policy) =
        (etcd.sibling("EtcdBackup", "history"), json!({"continuous": true, "verifySchedule": "never"}));
    history.create(json!({"clusterName": "example", "backupPolicy": policy, "s3": fixture.s3("history")})).await?;
    history.until_reason("Succeeded", "").await?;
    etcd.change(json!({"version": "3.5.16", "pod": {"labels": {"team": "a"}}})).await?;
    assert_eq!(until_renewed(&etcd, &before).await?["currentVersion"], "3.5.16");
    for member in etcd.members().await? {
        assert_eq!(member.status().await?.version, "3.5.16");
    }
    assert_eq!(etcd.pod_api().list(&ListParams::default().labels("team=a")).await?.items.len(), 3);
    until_event(&etcd, "Member Upgraded").await?;
    let upgraded = etcd.members().await?[0].status().await?.revision;
    let status = history.until("to pass the upgrade", |now| now["etcdRevision"].as_i64() >= Some(upgraded)).await?;
    assert!(status["location"].as_str().unwrap().ends_with("-1"), "{status}");
    history.delete().await?;

    etcd.delete().await?;
    spec["version"] = json!("3.5.16");
    etcd.create(spec.clone()).await?;
    assert_eq!(etcd.until_healthy().await?["clusterID"], id);
    assert_eq!(names(&etcd.pods().await?), names(&pods));
    write_checker.verify().await?;

    // The old operator's early way to restore under another name.
    (spec["size"], spec["pod"], spec["restore"]) = (json!(1), json!({}), json!({"backupClusterName": "example"}));
    let copy = fixture.etcd("copy");
    copy.create(spec).await?;
    assert!(message(&copy.until_healthy().await?, "Recovering").contains("/example/etcd.backup_v"));
    assert!(!copy.members().await?[0].keys("_ledger/", "_ledger0").await?.is_empty());
    Ok(())
}

/// The old operator's Secrets, with the names that its documents asked for.
async fn static_tls(fixture: &Fixture<'_>, etcd: &mut EtcdCluster) -> Result<Value> {
    let (authority, EtcdCluster { name, namespace, .. }) = (fixture.shared.cluster.authority(), &*etcd);
    let (members, clients) = (format!("*.{name}.{namespace}.svc"), format!("{name}-client.{namespace}.svc"));
    let in_full = format!("{members}.cluster.local");
    let hosts: [(_, &[&str]); 3] =
        [("peer", &[&members, &in_full]), ("server", &[&members, &clients, "localhost"]), ("etcd-client", &[])];
    for (stem, hosts) in hosts {
        let identity = authority.issue(stem, None, hosts)?;
        let ca = &authority.identity.certificate;
        fixture.secret(stem, json!({format!("{stem}.crt"): identity.certificate, format!("{stem}.key"): identity.key, format!("{stem}-ca.crt"): ca})).await?;
    }
    etcd.client_secret = Some("etcd-client".into());
    Ok(json!({"static": {"member": {"peerSecret": "peer", "serverSecret": "server"}, "operatorSecret": "etcd-client"}}))
}

pub async fn etcd_without_learners_grows_restores_and_shrinks_over_tls(fixture: &Fixture<'_>) -> Result<()> {
    let (_operator, mut etcd) = (fixture.operator()?, fixture.etcd("example").sibling("Cluster", "example"));
    let tls = static_tls(fixture, &mut etcd).await?;
    etcd.create(json!({"size": 1, "version": "3.1.16", "TLS": tls})).await?;
    etcd.until_healthy().await?;
    let write_checker = WriteChecker::start(&etcd, 10).await?;
    etcd.change(json!({"size": 3})).await?;
    etcd.until_healthy().await?;
    etcd.change(json!({"size": 1})).await?;
    etcd.until_healthy().await?;
    write_checker.verify().await?;

    let file = fixture.shared.lab.folder(&fixture.namespace)?.join("saved.db").display().to_string();
    etcd.put("before", b"").await?;
    fixture.cli(&format!("backup example {file}")).await?.says("verified")?;
    etcd.put("after", b"").await?;
    let id = etcd.until_healthy().await?["clusterID"].as_str().unwrap().to_owned();
    fixture.cli(&format!("restore example {file} --confirm {id}")).await?.says("is healthy")?;
    assert_eq!(etcd.keys().await?, ["before"]);
    assert!(etcd.members().await?[0].status().await?.revision > 1_000_000_000);
    Ok(())
}

pub async fn issued_certificates_work_on_the_hosts_network_and_are_renewed(fixture: &Fixture<'_>) -> Result<()> {
    let flags = format!("-n {0} --allow-self-hosted {0}", fixture.namespace);
    let (_operator, mut etcd) = (fixture.shared.operator(&fixture.namespace, &flags)?, fixture.etcd("example"));
    etcd.client_secret = Some("example-client-tls".into());
    etcd.create(
        json!({"size": 2, "version": "3.5.16", "selfHosted": {}, "TLS": {"issued": {"validityInSecond": 3600}}}),
    )
    .await?;
    etcd.until_healthy().await?;
    let (pods, first) = (etcd.pods().await?, etcd.tls().await?.unwrap());
    let served = async || Ok::<_, anyhow::Error>(fixture.api::<Secret>().get("example-server-tls").await?.data);
    let served_first = served().await?;

    // An hour is now less than a third of the validity.
    etcd.change(json!({"TLS": {"issued": {"validityInSecond": 36000}}})).await?;
    etcd.until_healthy().await?;
    let second = etcd.tls().await?.unwrap();
    assert!(second.certificate != first.certificate && second.ca == first.ca && served().await? != served_first);
    etcd.put("renewed", b"").await?;
    fixture.cli("status example").await?.says("Quorum:       yes")?;

    etcd.change(json!({"TLS": null})).await?;
    etcd.until_reason("InvalidSpec", "spec.TLS cannot be turned on or off").await?;
    assert_eq!(uids(&etcd.pods().await?), uids(&pods));
    etcd.change(json!({"TLS": {"issued": {"validityInSecond": 36000}}})).await?;
    // The member that joined later does not even have its name in its database.
    restart_from_saved_certificates(fixture, &etcd, pods.iter().max_by_key(|pod| pod.creation_timestamp()).unwrap())
        .await
}

/// The static pod gets no Secret and no flag, and without it the other member has no quorum.
async fn restart_from_saved_certificates(fixture: &Fixture<'_>, etcd: &EtcdCluster, pod: &Pod) -> Result<()> {
    let (node, folder) = (
        fixture.shared.node(&node_of(pod)).unwrap(),
        format!("stanchion/etcd/{}-{}", fixture.namespace, pod.name_any()),
    );
    let renewed = fixture.api::<Secret>().get("example-server-tls").await?.data.unwrap().remove("server.crt").unwrap();
    wait::until("the renewed certificate to be saved on the node", || async {
        ensure!(std::fs::read(node.var_lib().join(&folder).join("tls/server.crt"))? == renewed.0);
        Ok(())
    })
    .await?;
    etcd.change(json!({"paused": true})).await?;
    etcd.until_reason("Paused", "").await?;
    etcd.delete_pods(std::slice::from_ref(pod)).await?;
    wait::until("the pod to go", || async {
        ensure!(etcd.pod_api().get_opt(&pod.name_any()).await?.is_none());
        Ok(())
    })
    .await?;
    let restart = format!(
        "stanchion etcd recover -n $NS example --data-dir /var/lib/{folder} --image quay.io/coreos/etcd:v3.5.16 \
         --manifest-dir {} --restart --yes",
        node.manifests().display()
    );
    fixture.follow(node.command("sh")?, &restart, &[]).await?.says("Wrote")?;
    etcd.put("restarted", b"").await?;
    let listed = etcd.members().await?[0].members().await?;
    assert!(listed.iter().any(|member| member.name == pod.name_any()), "{listed:?}");
    Ok(std::fs::remove_file(node.manifests().join(format!("stanchion-{}-example.json", fixture.namespace)))?)
}

pub async fn a_spec_with_only_a_size_gets_a_volume_a_current_etcd_and_a_network_policy(
    fixture: &Fixture<'_>,
) -> Result<()> {
    let (_operator, etcd) = (fixture.operator()?, fixture.etcd("example"));
    etcd.create(json!({"size": 1})).await?;
    let status = etcd.until_healthy().await?;
    assert_eq!(
        (&status["currentVersion"], &EtcdCluster::condition(&status, "Robust")["status"]),
        (&json!("3.5.16"), &json!("True"))
    );
    assert_eq!(json!(etcd.claims().await?)[0]["spec"]["resources"]["requests"]["storage"], "8Gi");

    // The lab enforces no policy, so this shows only what the API server stores.
    let shop = json!({"namespaceSelector": {"matchLabels": {"team": "shop"}}});
    etcd.change(json!({"networkPolicy": {"clients": [shop]}})).await?;
    etcd.until_healthy().await?;
    let policy = json!(fixture.api::<NetworkPolicy>().get("example-members").await?.spec);
    let operator = json!({"ipBlock": {"cidr": format!("{}/32", Lab::ADDRESS)}});
    assert_eq!(policy["ingress"][0]["from"], json!([{"podSelector": {}}, operator, shop]));
    let pods = etcd.pods().await?;
    assert_eq!(policy["podSelector"]["matchLabels"], json!({"etcd.stanchion.dev/member-of": "example"}));
    assert_eq!(pods[0].labels()["etcd.stanchion.dev/member-of"], "example");
    assert_eq!(pods[0].annotations()["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");

    etcd.put("kept", b"").await?;
    etcd.delete().await?;
    etcd.create(json!({"size": 1})).await?;
    assert_eq!(etcd.until_healthy().await?["clusterID"], status["clusterID"]);
    assert_eq!(etcd.keys().await?, ["kept"]);
    assert!(!fixture.log().contains("etcd recover"), "a resume on kept claims advised a recovery");

    etcd.change(json!({"backup": {"storageType": "PersistentVolume"}})).await?;
    etcd.until_reason("BackupFailed", "PersistentVolume is not supported").await?;
    etcd.change(json!({"selfHosted": {}})).await?;
    etcd.until_reason("InvalidSpec", "--allow-self-hosted").await.map(drop)
}
