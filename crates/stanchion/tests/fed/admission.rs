//! What the API server refuses, with no webhook.

use anyhow::Result;
use serde_json::{Value, json};

use crate::fixture::*;

pub async fn the_api_server_has_kubefeds_rules(fixture: &Fixture) -> Result<()> {
    fixture.namespace("rules").await?;
    let refuses = async |object: Value, words: &str| match fixture.host.create(&object).await {
        Ok(_) => anyhow::bail!("{object} was accepted"),
        Err(error) => contains(&format!("{error:#}"), words),
    };
    for kind in [
        "FederatedConfigMap",
        "FederatedSecret",
        "KubeFedCluster",
        "FederatedTypeConfig",
        "ReplicaSchedulingPreference",
    ] {
        refuses(plain(kind, "rules/bare", json!({})), "spec is required").await?;
    }

    let cluster = json!({"apiEndpoint": "https://example.com:6443", "secretRef": {"name": "token"}});
    let target = json!({"group": "apps", "version": "v1", "kind": "Thing", "pluralName": "things", "scope": "Cluster"});
    let mut federated = target.clone();
    federated["group"] = "types.kubefed.io".into();
    let type_config = json!({"targetType": target, "federatedType": federated, "propagation": "Enabled"});
    let gate = |name| json!({"name": name, "configuration": "Enabled"});
    let cases = [
        (
            "KubeFedCluster",
            cluster,
            vec![
                ("/apiEndpoint", json!("ftp://example.com"), "http or https"),
                ("/apiEndpoint", json!("https://example.com:65536"), "65535"),
                ("/secretRef/name", json!(""), "secretRef.name"),
                ("/disabledTLSValidations", json!(["*", "SubjectName"]), "stand alone"),
                ("/proxyURL", json!("ftp://proxy"), "proxyURL"),
            ],
        ),
        (
            "FederatedTypeConfig",
            type_config,
            vec![
                ("/targetType/pluralName", json!("others"), "metadata.name must be"),
                ("/federatedType/group", json!("dotless"), "at least one dot"),
                ("/targetType/version", Value::Null, "version"),
                ("/propagation", json!("On"), "propagation"),
            ],
        ),
        (
            "KubeFedConfig",
            json!({}),
            vec![
                ("/scope", json!("Galaxy"), "scope"),
                ("/clusterHealthCheck/period", json!("0s"), "above zero"),
                ("/clusterHealthCheck/failureThreshold", json!(0), "failureThreshold"),
                ("/leaderElect/leaseDuration", json!("10s"), "longer than renewDeadline"),
                ("/leaderElect/retryPeriod", json!("9s"), "1.2 times"),
                ("/leaderElect/resourceLock", json!("doors"), "resourceLock"),
                ("/featureGates", json!([gate("Teleport")]), "Teleport"),
                ("/featureGates", json!([gate("PushReconciler"), gate("PushReconciler")]), "Duplicate"),
            ],
        ),
    ];
    for (kind, valid, faults) in cases {
        for (pointer, value, words) in faults {
            let mut spec = valid.clone();
            *pointer.split('/').skip(1).fold(&mut spec, |parent, name| &mut parent[name]) = value;
            refuses(plain(kind, "rules/things.apps", json!({"spec": spec})), words).await?;
        }
        fixture.host.create(&plain(kind, "rules/things.apps", json!({"spec": valid}))).await?;
    }
    let config = "kubefedconfigs/rules/things.apps";
    assert_eq!(field(&fixture.host, config, "/spec/clusterHealthCheck/period").await?, "10s");
    contains(&format!("{:#}", fixture.edit(config, json!({"scope": "Namespaced"})).await.unwrap_err()), "immutable")?;

    let stray = json!({"type": "kubernetes.io/tls", "spec": {"placement": on(&MEMBERS)}});
    fixture.host.create(&plain("FederatedSecret", "rules/stray", stray)).await?;
    fixture.state("federatedsecrets/rules/stray", EVERYWHERE).await?;
    fixture.warned("rules", "stray", "move it to spec.template.type").await?;
    let without_spec = fixture.host.merge("federatedsecrets/rules/stray", &json!({"spec": null})).await;
    contains(&format!("{:#}", without_spec.unwrap_err()), "spec is required")?;

    let old = fixture.put("ConfigMap", "rules/old", json!({"placement": {"clusterNames": ["cluster1"]}})).await?;
    fixture.says(&old, "write `clusters: [{name: cluster1}]`").await?;
    let dotted = json!([{"clusterName": "cluster1", "clusterOverrides": [{"path": "data.key", "value": "1"}]}]);
    fixture.edit(&old, json!({"placement": on(&["cluster1"]), "overrides": dotted})).await?;
    fixture.says(&old, r#"write \"/data/key\""#).await?;
    fixture.state(&old, "InvalidSpec:").await?;
    fixture.edit(&old, json!({"overrides": null})).await?;
    fixture.state(&old, "Propagated: cluster1").await
}
