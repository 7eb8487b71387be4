//! The commands that came from kubefedctl.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::bed::*;
use crate::lifecycle::come_and_go;

pub async fn types_are_enabled_and_disabled_while_running(bed: &Bed) -> Result<()> {
    let mut crd = loose_crd("example.com", "v1", "Widget", "Cluster");
    let mut second = crd["spec"]["versions"][0].clone();
    (second["name"], second["storage"]) = ("v2".into(), false.into());
    crd["spec"]["versions"].as_array_mut().unwrap().push(second);
    for cluster in bed.members.iter().chain([&bed.host]) {
        install(cluster, &crd).await?;
    }
    let config = format!("federatedtypeconfigs/{SYSTEM}/widgets.example.com");
    contains(&bed.refusal("enable sprockets").await?, "serves no type")?;
    until("discovery", || async { contains(&bed.fed.run("enable widget -o yaml").await?, "kind: FederatedWidget") })
        .await?;
    contains(&bed.fed.run("enable widget --dry-run").await?, "would create FederatedTypeConfig")?;
    assert!(!bed.host.exists(&config).await?);
    bed.fed.run("enable widgets.example.com --version v1").await?;
    come_and_go(bed, "Widget", "/w", json!({"spec": {"size": 1}})).await?;

    let object = bed.put("Widget", "/kept", json!({"template": {"spec": {"size": 1}}})).await?;
    bed.state(&object, EVERYWHERE).await?;
    bed.edit(&config, json!({"targetType": {"version": "v2"}})).await?;
    bed.state(&config, "Propagating:").await?;
    bed.edit(&object, json!({"template": {"spec": {"size": null, "colour": "red"}}})).await?;
    expect(&bed.members[2], "widgets//kept", "/spec", json!({"colour": "red"})).await?;
    contains(&field(&bed.members[2], "widgets//kept", "/metadata/managedFields").await?.to_string(), "example.com/v2")?;

    contains(&bed.refusal("disable widgets --delete-crd").await?, "has 1 objects")?;
    bed.host.merge(&object, &json!({"metadata": {"annotations": {"kubefed.io/orphan": "true"}}})).await?;
    bed.host.delete(&object).await?;
    gone(&bed.host, &object).await?;
    bed.fed.run("disable widgets --delete-crd").await?;
    gone(&bed.host, &config).await?;
    assert!(bed.members[0].exists("widgets//kept").await?);
    gone(&bed.host, "customresourcedefinitions//federatedwidgets.types.kubefed.io").await
}

pub async fn federate_takes_an_object_or_a_whole_namespace(bed: &Bed) -> Result<()> {
    let node_port = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let originals = [
        plain("Namespace", "/take", json!({})),
        plain("ConfigMap", "take/a", json!({"data": {"a": "1"}})),
        plain("Service", "take/a", json!({"metadata": {"annotations": {"scheme": "internal"}}, "spec": node_port})),
        plain("Deployment", "take/a", workload("a", 0)),
        plain("Job", "take/a", job()),
        plain("Secret", "take/skipped", json!({})),
        plain("LimitRange", "take/a", json!({"spec": {"limits": []}})),
    ];
    for original in &originals {
        bed.host.create(original).await?;
    }
    contains(&bed.fed.run("federate cm a -n take -o yaml").await?, "kind: FederatedConfigMap")?;
    assert_eq!(bed.fed.run("federate configmap a -n take").await?, "FederatedConfigMap take/a created\n");
    // Another scenario is adding that group, which the host cannot describe at first.
    contains(&bed.refusal("federate ns take --contents -s example.com").await?, "not enabled: limitranges")?;
    assert!(!bed.host.exists("federatednamespaces/take/take").await?);

    contains(&bed.fed.run("federate ns take -c -t -s secrets,example.com").await?, "FederatedConfigMap take/a exists")?;
    for kind in ["configmaps", "services", "deployments", "jobs", "limitranges"] {
        bed.state(&format!("federated{kind}/take/a"), EVERYWHERE).await?;
    }
    expect(&bed.members[0], "services/take/a", "/metadata/annotations/scheme", "internal").await?;
    assert_eq!(field(&bed.host, "federateddeployments/take/a", "/spec/template/metadata").await?, Value::Null);
    for (left_out, count) in [("secrets", 0), ("replicasets", 0), ("configmaps", 1)] {
        assert_eq!(bed.host.list(&format!("federated{left_out}/take")).await?.len(), count, "{left_out}");
    }
    Ok(())
}

pub async fn the_host_joins_and_leaves(bed: &Bed) -> Result<()> {
    let cluster = format!("kubefedclusters/{SYSTEM}/hub");
    let insecure = bed.kubeconfig("insecure", |kubeconfig| {
        let server = kubeconfig["clusters"][0]["cluster"]["server"].clone();
        kubeconfig["clusters"][0]["cluster"] = json!({"server": server, "insecure-skip-tls-verify": true});
    })?;
    let join = format!("--kubeconfig {} join hub --cluster-context host --secret-name hub-token", insecure.display());
    contains(&bed.refusal(&join).await?, "insecure-skip-tls-verify")?;
    assert!(!bed.host.exists(&format!("serviceaccounts/{SYSTEM}/hub-host")).await?);
    let join = format!("{join} --allow-insecure");
    contains(&bed.fed.run(&format!("{join} --dry-run")).await?, "hub: would create ServiceAccount")?;
    bed.fed.run(&join).await?;
    bed.state(&cluster, "ClusterReady:").await?;
    assert_eq!(field(&bed.host, &cluster, "/spec/disabledTLSValidations").await?, json!(["*"]));
    contains(&bed.log(), "cluster hub: its certificate is not fully checked")?;
    contains(&bed.refusal(&join).await?, "--error-on-existing=false")?;

    bed.edit(&cluster, json!({"disabledTLSValidations": null})).await?;
    bed.state(&cluster, "ClusterNotReachable:").await?;
    bed.fed.run("join hub --cluster-context host --error-on-existing=false").await?;
    bed.state(&cluster, "ClusterReady:").await?;

    // Only the proxy knows this name, which is not in the certificate either.
    let (proxy, _serving) = proxy_to(bed.host_cluster.api_address()).await?;
    bed.edit(&cluster, json!({"apiEndpoint": "https://hub.invalid", "proxyURL": proxy})).await?;
    bed.says(&cluster, "not valid for name").await?;
    bed.edit(&cluster, json!({"disabledTLSValidations": ["SubjectName"]})).await?;
    bed.state(&cluster, "ClusterReady:").await?;

    bed.host.create(&plain("Namespace", "/home", json!({}))).await?;
    let namespace = bed.put("Namespace", "home/home", json!({"placement": on(&["hub"])})).await?;
    expect(&bed.host, "namespaces//home", MANAGED, "true").await?;
    bed.host.delete(&namespace).await?;
    gone(&bed.host, &namespace).await?;
    let home = bed.host.get("namespaces//home").await?;
    assert_eq!((home.pointer(MANAGED), &home["metadata"]["deletionTimestamp"]), (None, &Value::Null));

    contains(&bed.refusal("unjoin hub").await?, "--cluster-context")?;
    bed.fed.run("unjoin hub --cluster-context host").await?;
    for object in [
        &cluster,
        &format!("secrets/{SYSTEM}/hub-token"),
        &format!("serviceaccounts/{SYSTEM}/hub-host"),
        "clusterroles//kubefed-controller-manager:hub-host",
    ] {
        assert!(!bed.host.exists(object).await?, "{object}");
    }

    let shared = field(&bed.host, &format!("kubefedclusters/{SYSTEM}/cluster1"), "/spec/secretRef").await?;
    let twin = json!({"apiEndpoint": "https://127.0.0.1:1", "secretRef": shared});
    bed.host.create(&plain("KubeFedCluster", &format!("{SYSTEM}/twin"), json!({"spec": twin}))).await?;
    bed.fed.run("unjoin twin --force").await?;
    assert!(bed.host.exists(&format!("secrets/{SYSTEM}/{}", text(&shared["name"]))).await?);

    bed.relays[2].set(stanchion_lab::federation::Passage::Cut);
    contains(&bed.refusal("unjoin cluster3").await?, "--force")?;
    bed.fed.run("unjoin cluster3 --force").await?;
    bed.state("federatedconfigmaps/old/settings", "Propagated: cluster1 cluster2").await?;
    assert!(bed.members[2].exists("configmaps/old/settings").await?);
    Ok(())
}

/// An HTTP proxy that takes every CONNECT to one server.
async fn proxy_to(server: std::net::SocketAddr) -> Result<(String, tokio::task::JoinSet<Result<()>>)> {
    let (listener, mut serving) = (TcpListener::bind("127.0.0.1:0").await?, tokio::task::JoinSet::new());
    let url = format!("http://{}", listener.local_addr()?);
    let tunnel = async move |client: TcpStream| {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
    };
    serving.spawn(async move {
        loop {
            let client = listener.accept().await?.0;
            tokio::spawn(async move { tunnel(client).await });
        }
    });
    Ok((url, serving))
}
