//! The commands that came from kubefedctl.

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::program;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::fixture::*;
use crate::lifecycle::come_and_go;

pub async fn types_are_enabled_and_disabled_while_running(fixture: &Fixture) -> Result<()> {
    let mut crd = loose_crd("example.com", "v1", "Widget", "Cluster");
    let mut second = crd["spec"]["versions"][0].clone();
    (second["name"], second["storage"]) = ("v2".into(), false.into());
    crd["spec"]["versions"].as_array_mut().unwrap().push(second);
    for cluster in fixture.members.iter().chain([&fixture.host]) {
        install(cluster, &crd).await?;
    }
    let config = format!("federatedtypeconfigs/{SYSTEM}/widgets.example.com");
    contains(&fixture.refusal("enable sprockets").await?, "serves no type")?;
    until("discovery", || async {
        contains(&fixture.fed.run("enable widget -o yaml").await?, "kind: FederatedWidget")
    })
    .await?;
    contains(&fixture.fed.run("enable widget --dry-run").await?, "would create FederatedTypeConfig")?;
    assert!(!fixture.host.exists(&config).await?);
    fixture.enable("widgets.example.com --version v1", "Widget").await?;
    come_and_go(fixture, "Widget", "/w", json!({"spec": {"size": 1}})).await?;

    let object = fixture.put("Widget", "/kept", json!({"template": {"spec": {"size": 1}}})).await?;
    fixture.state(&object, EVERYWHERE).await?;
    fixture.edit(&config, json!({"targetType": {"version": "v2"}})).await?;
    fixture.state(&config, "Propagating:").await?;
    fixture.edit(&object, json!({"template": {"spec": {"size": null, "colour": "red"}}})).await?;
    expect(&fixture.members[2], "widgets//kept", "/spec", json!({"colour": "red"})).await?;
    contains(
        &field(&fixture.members[2], "widgets//kept", "/metadata/managedFields").await?.to_string(),
        "example.com/v2",
    )?;

    contains(&fixture.refusal("disable widgets --delete-crd").await?, "has 1 objects")?;
    fixture.host.merge(&object, &json!({"metadata": {"annotations": {"kubefed.io/orphan": "true"}}})).await?;
    fixture.host.delete(&object).await?;
    gone(&fixture.host, &object).await?;
    fixture.fed.run("disable widgets --delete-crd").await?;
    gone(&fixture.host, &config).await?;
    assert!(fixture.members[0].exists("widgets//kept").await?);
    gone(&fixture.host, "customresourcedefinitions//federatedwidgets.types.kubefed.io").await
}

pub async fn federate_takes_an_object_or_a_whole_namespace(fixture: &Fixture) -> Result<()> {
    let node_port = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let mut reader = workload("reader", 0);
    reader["spec"]["template"]["spec"]["serviceAccountName"] = "reader".into();
    reader["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "configMap": {"name": "a"}}, {"name": "b", "secret": {"secretName": "absent"}}]);
    let originals = [
        plain("Namespace", "/take", json!({})),
        plain("ConfigMap", "take/a", json!({"data": {"a": "1"}})),
        plain("Service", "take/a", json!({"metadata": {"annotations": {"scheme": "internal"}}, "spec": node_port})),
        plain("Deployment", "take/a", workload("a", 0)),
        plain("Job", "take/a", job()),
        plain("Secret", "take/skipped", json!({})),
        plain("LimitRange", "take/a", json!({"spec": {"limits": []}})),
        plain("ServiceAccount", "take/reader", json!({"imagePullSecrets": [{"name": "skipped"}]})),
        plain("Deployment", "take/reader", reader),
    ];
    for original in &originals {
        fixture.host.create(original).await?;
    }
    contains(&fixture.fed.run("federate cm a -n take -o yaml").await?, "kind: FederatedConfigMap")?;
    let printed =
        program::run(&mut fixture.fed.command("federate deploy reader -n take --with-dependencies -o yaml")).await?;
    contains(&printed.stderr, "Secret take/absent, which the host does not have")?;
    let kinds: Vec<_> = printed.stdout.lines().filter_map(|line| line.strip_prefix("kind: Federated")).collect();
    assert_eq!(kinds, ["ServiceAccount", "ConfigMap", "Secret", "Deployment"]);
    let chart = fixture.fed.kubeconfig.with_file_name("chart.yaml");
    std::fs::write(&chart, "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: []}")?;
    std::fs::write(&chart, fixture.fed.run(&format!("federate -n take --enable-type -f {}", chart.display())).await?)?;
    until("kubectl to find the type", || fixture.apply(&chart)).await?;
    assert_eq!(fixture.fed.run("federate configmap a -n take").await?, "FederatedConfigMap take/a created\n");
    // Another scenario is adding that group, which the host cannot describe at first.
    contains(&fixture.refusal("federate ns take --contents -s example.com").await?, "not enabled: limitranges")?;
    assert!(!fixture.host.exists("federatednamespaces/take/take").await?);

    contains(
        &fixture.fed.run("federate ns take -c -t -s secrets,example.com").await?,
        "FederatedConfigMap take/a exists",
    )?;
    for kind in ["configmaps", "services", "deployments", "jobs", "limitranges"] {
        fixture.state(&format!("federated{kind}/take/a"), EVERYWHERE).await?;
    }
    expect(&fixture.members[0], "services/take/a", "/metadata/annotations/scheme", "internal").await?;
    assert_eq!(field(&fixture.host, "federateddeployments/take/a", "/spec/template/metadata").await?, Value::Null);
    for (left_out, count) in [("secrets", 0), ("replicasets", 0), ("configmaps", 1)] {
        assert_eq!(fixture.host.list(&format!("federated{left_out}/take")).await?.len(), count, "{left_out}");
    }
    Ok(())
}

pub async fn a_token_is_rotated(fixture: &Fixture) -> Result<()> {
    let (stored, member) = (format!("secrets/{SYSTEM}/cluster1-credentials"), &fixture.members[0]);
    let old = field(&fixture.host, &stored, "/data/token").await?;
    contains(&fixture.refusal("rotate-token cluster1 --cluster-context cluster2").await?, "has no ServiceAccount")?;
    fixture.fed.run("rotate-token cluster1").await?;
    let new = field(&fixture.host, &stored, "/data/token").await?;
    let valid = member.list(&format!("secrets/{SYSTEM}")).await?;
    assert!(new != old && Vec::from_iter(valid.iter().map(|secret| &secret["data"]["token"])) == [&new]);
    fixture.state(&fixture.put("ConfigMap", "crash/rotated", json!({})).await?, EVERYWHERE).await
}

pub async fn the_host_joins_and_leaves(fixture: &Fixture) -> Result<()> {
    let cluster = format!("kubefedclusters/{SYSTEM}/hub");
    let insecure = fixture.kubeconfig("insecure", |kubeconfig| {
        let server = kubeconfig["clusters"][0]["cluster"]["server"].clone();
        kubeconfig["clusters"][0]["cluster"] = json!({"server": server, "insecure-skip-tls-verify": true});
    })?;
    let join = format!("--kubeconfig {} join hub --cluster-context host --secret-name hub-token", insecure.display());
    contains(&fixture.refusal(&join).await?, "insecure-skip-tls-verify")?;
    assert!(!fixture.host.exists(&format!("serviceaccounts/{SYSTEM}/hub-host")).await?);
    let join = format!("{join} --allow-insecure");
    contains(&fixture.fed.run(&format!("{join} --dry-run")).await?, "hub: would create ServiceAccount")?;
    fixture.fed.run(&join).await?;
    fixture.state(&cluster, "ClusterReady:").await?;
    assert_eq!(field(&fixture.host, &cluster, "/spec/disabledTLSValidations").await?, json!(["*"]));
    contains(&fixture.log(), "cluster hub: its certificate is not fully checked")?;
    contains(&fixture.refusal(&join).await?, "--error-on-existing=false")?;

    fixture.edit(&cluster, json!({"disabledTLSValidations": null})).await?;
    fixture.state(&cluster, "ClusterNotReachable:").await?;
    fixture.fed.run("join hub --cluster-context host --error-on-existing=false").await?;
    fixture.state(&cluster, "ClusterReady:").await?;

    // Only the proxy knows this name, which is not in the certificate either.
    let (proxy, _serving) = proxy_to(fixture.host_cluster.api_address()).await?;
    fixture.edit(&cluster, json!({"apiEndpoint": "https://hub.invalid", "proxyURL": proxy})).await?;
    fixture.says(&cluster, "not valid for name").await?;
    fixture.edit(&cluster, json!({"disabledTLSValidations": ["SubjectName"]})).await?;
    fixture.state(&cluster, "ClusterReady:").await?;

    fixture.host.create(&plain("Namespace", "/home", json!({}))).await?;
    let namespace = fixture.put("Namespace", "home/home", json!({"placement": on(&["hub"])})).await?;
    expect(&fixture.host, "namespaces//home", MANAGED, "true").await?;
    fixture.host.delete(&namespace).await?;
    gone(&fixture.host, &namespace).await?;
    let home = fixture.host.get("namespaces//home").await?;
    assert_eq!((home.pointer(MANAGED), &home["metadata"]["deletionTimestamp"]), (None, &Value::Null));

    contains(&fixture.refusal("unjoin hub").await?, "--cluster-context")?;
    fixture.fed.run("unjoin hub --cluster-context host").await?;
    for object in [
        &cluster,
        &format!("secrets/{SYSTEM}/hub-token"),
        &format!("serviceaccounts/{SYSTEM}/hub-host"),
        "clusterroles//kubefed-controller-manager:hub-host",
    ] {
        assert!(!fixture.host.exists(object).await?, "{object}");
    }

    let shared = field(&fixture.host, &format!("kubefedclusters/{SYSTEM}/cluster1"), "/spec/secretRef").await?;
    let twin = json!({"apiEndpoint": "https://127.0.0.1:1", "secretRef": shared});
    fixture.host.create(&plain("KubeFedCluster", &format!("{SYSTEM}/twin"), json!({"spec": twin}))).await?;
    fixture.fed.run("unjoin twin --force").await?;
    assert!(fixture.host.exists(&format!("secrets/{SYSTEM}/{}", text(&shared["name"]))).await?);

    fixture.relays[2].set(stanchion_lab::federation::LinkState::Cut);
    contains(&fixture.refusal("unjoin cluster3").await?, "--force")?;
    fixture.fed.run("unjoin cluster3 --force").await?;
    fixture.state("federatedconfigmaps/old/settings", "Propagated: cluster1 cluster2").await?;
    assert!(fixture.members[2].exists("configmaps/old/settings").await?);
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
