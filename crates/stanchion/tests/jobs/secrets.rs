//! Plants a secret of every kind that the controllers handle, makes them use it and trip over it, and looks for it.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stanchion_etcd::api::Kind;
use stanchion_lab::aws::{self, ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use stanchion_lab::hetzner::TOKEN;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::wait::until;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::canary_secrets::CanarySecrets;
use crate::fixture::{Fixture, as_admin};
use crate::support::{contains, stanchion};

const FED: &str = "kube-federation-system";
const ETCD_URL: &str = "https://127.0.0.1:23790";
const RUN: &str = "run etcd fip fed -v 2 --etcd-grant-endpoint default=127.0.0.1:23790";
const SESSION_TOKEN: &str = "planted-session-heron-quartz";
const DELIVERED: &str = "planted-delivered-maple-tundra";
const OVERRIDDEN: &str = "planted-override-cobalt-meadow";
const REFUSED: &str = "planted-refused-falcon-ember";

/// A member's own rule, which quotes what it refuses.
const POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-weak-words}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}
  validations:
    - expression: "!has(object.data) || !('weak' in object.data)"
      messageExpression: "'too weak: ' + string(object.data.weak)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-weak-words}
spec: {policyName: no-weak-words, validationActions: [Deny]}
"#;

pub async fn none_shows_in_logs_dry_runs_events_conditions_metrics_or_status(fixture: &Fixture) -> Result<()> {
    let (mut canaries, mut texts) = (CanarySecrets::default(), vec![("fed join".to_owned(), fixture.joining.clone())]);
    let mut keep = |place: &str, text: String| texts.push((place.to_owned(), text));
    canaries.add("HCLOUD_TOKEN", TOKEN);
    canaries.add("the AWS secret key", SECRET_ACCESS_KEY);
    canaries.add_key("the kubeconfig's key", &decoded(&fixture.kubeconfig()?["users"][0]["user"]["client-key-data"])?);
    // The controllers' kubeconfig has this token too, and nothing else to get in with.
    let token = decoded(&fixture.api.get(&format!("secrets/{FED}/host-credentials")).await?["data"]["token"])?;
    canaries.add("the member's token", token.rsplit('.').next().context("no signature")?);
    let variables = fixture.variables_with("token", |user| *user = json!({"token": token}))?;

    let process = fixture.controller(RUN, &variables)?;
    let (s3, refuser) = (&fixture.s3, Refuser::start().await?);
    tokio::try_join!(s3.create_bucket("backups"), process.serves("/readyz", "200 OK"))?;
    keep("the first log", process.terminate().await?.with(0)?);
    let _etcd = plant_in_etcd(fixture, &mut canaries, &s3.endpoint(), &refuser.endpoint).await?;
    plant_in_federation(fixture, &mut canaries).await?;

    let dry = fixture.controller(&format!("{RUN} --dry-run"), &variables)?;
    for write in ["would issue Secret issued-ca", "would save a snapshot", "would create Secret planted/delivered"] {
        dry.says(write).await?;
    }
    keep("the dry run", dry.terminate().await?.with(0)?);

    let process = fixture.controller(RUN, &variables)?;
    fixture.address_leaves_a_cordoned_node().await?;
    all_were_used(fixture, &mut canaries, &refuser).await.with_context(|| process.log())?;
    process.says("host: create Secret planted/delivered").await?;
    keep("/metrics", process.serves("/metrics", "stanchion_etcd_last_backup_timestamp_seconds{").await?);
    keep("/readyz", process.serves("/readyz", "HTTP/1.0").await?);
    let commands = [
        ("status", 1, "FederatedSecret planted/refused"),
        ("status -o json", 1, "ExpiredToken"),
        ("fed status -v 2", 0, "planted/refused"),
        ("fed status -o json", 0, "no-weak-words"),
        ("etcd status -A -o json", 0, "default/issued"),
        ("fip status -o json", 0, "203.0.113.10"),
    ];
    for (command, code, words) in commands {
        let printed = stanchion(command, &variables).await?.with(code)?;
        contains(&printed, words)?;
        keep(command, printed);
    }
    let events = until("the Events of the failures", || async {
        let events = lines(fixture.api.list("events/").await?);
        ["no-weak-words", "ExpiredToken", "FloatingIPMoved"].iter().try_for_each(|words| contains(&events, words))?;
        Ok(events)
    });
    keep("Events", events.await?);
    keep("the log", process.terminate().await?.with(0)?);
    keep("conditions", statuses(fixture).await?);
    keep("Leases and Nodes", lines([fixture.api.list("leases/").await?, fixture.api.list("nodes/").await?].concat()));
    for (place, text) in
        tokio::try_join!(with_a_bad_token(fixture, &mut canaries), at_aws(fixture)).map(<[_; 2]>::from)?
    {
        keep(place, text);
    }

    ensure!(
        !canaries.found_in(&lines(fixture.api.list("secrets/").await?)).is_empty(),
        "the search finds nothing even in the Secrets"
    );
    canaries.assert_absent(&texts);
    Ok(())
}

fn decoded(value: &Value) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(value.as_str().context("it is absent")?)?)?)
}

fn lines(objects: Vec<Value>) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

async fn put(fixture: &Fixture, api_version: &str, kind: &str, key: &str, mut object: Value) -> Result<()> {
    let (namespace, name) = key.split_once('/').unwrap();
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    object["metadata"] = json!({"namespace": namespace, "name": name});
    fixture.api.create(&object).await.map(drop)
}

/// Backups of an etcd that asks for a certificate: one that works, and one for each way to fail over a secret.
async fn plant_in_etcd(fixture: &Fixture, canaries: &mut CanarySecrets, s3: &str, refuser: &str) -> Result<Child> {
    let (authority, folder) = (fixture.cluster.authority(), fixture.lab.folder("guarded-etcd")?);
    authority.issue("etcd", None, &["127.0.0.1"])?.write(&folder, "server")?;
    std::fs::write(folder.join("ca.crt"), &authority.identity.certificate)?;
    let flags = format!(
        "--listen-client-urls={ETCD_URL} --advertise-client-urls={ETCD_URL} --listen-peer-urls=http://127.0.0.1:23800 \
         --client-cert-auth --trusted-ca-file=ca.crt --cert-file=server.crt --key-file=server.key"
    );
    let mut command = Command::new(tools::path(Tool::Etcd)?);
    let etcd = fixture.lab.spawn("guarded-etcd", command.args(flags.split(' ')).current_dir(folder))?;

    let client = authority.issue("backup", None, &[])?;
    canaries.add_key("etcd's client key", &client.key);
    let tls =
        |key: &str| json!({"tls.crt": client.certificate, "tls.key": key, "ca.crt": authority.identity.certificate});
    let keys = format!("[default]\naws_access_key_id={ACCESS_KEY_ID}\naws_secret_access_key={SECRET_ACCESS_KEY}\n");
    let session = canaries.add("a backup's session token", SESSION_TOKEN);
    for (name, data) in [
        ("tls", tls(&client.key)),
        ("tls-damaged", tls(&client.key.replacen('\n', "", 1))),
        ("aws", json!({"credentials": keys})),
        ("aws-expired", json!({"credentials": format!("{keys}aws_session_token={session}\n")})),
        ("aws-without-profile", json!({"credentials": keys.replace("[default]", "")})),
    ] {
        put(fixture, "v1", "Secret", &format!("default/{name}"), json!({"stringData": data})).await?;
    }
    let group = "etcd.database.coreos.com/v1beta2";
    for (name, tls, aws, endpoint) in [
        ("saved", "tls", "aws", s3),
        ("damaged-key", "tls-damaged", "aws", s3),
        ("expired", "tls", "aws-expired", refuser),
        ("no-profile", "tls", "aws-without-profile", s3),
    ] {
        let s3 = json!({"path": format!("backups/{name}"), "awsSecret": aws, "endpoint": endpoint});
        let spec = json!({"etcdEndpoints": [ETCD_URL], "clientTLSSecret": tls, "s3": s3});
        put(fixture, group, "EtcdBackup", &format!("default/{name}"), json!({"spec": spec})).await?;
    }
    let spec = json!({"size": 1, "version": "3.5.16", "TLS": {"issued": {}}});
    put(fixture, group, "EtcdCluster", "default/issued", json!({"spec": spec})).await?;
    Ok(etcd)
}

async fn plant_in_federation(fixture: &Fixture, canaries: &mut CanarySecrets) -> Result<()> {
    for (what, secret) in [("delivered data", DELIVERED), ("overridden data", OVERRIDDEN), ("refused data", REFUSED)] {
        canaries.add(what, secret);
    }
    fixture.cluster.apply(POLICY).await?;
    fixture.api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "planted"}})).await?;
    until("the member to quote what it refuses", || async {
        let probe = format!("planted/probe-{}", fastrand::u32(..));
        let refusal = put(fixture, "v1", "Secret", &probe, json!({"stringData": {"weak": REFUSED}})).await.err();
        ensure!(!canaries.found_in(&format!("{:#}", refusal.context("it was accepted")?)).is_empty());
        Ok(())
    })
    .await?;

    let (group, placement) = ("types.kubefed.io/v1beta1", json!({"clusters": [{"name": "host"}]}));
    put(fixture, group, "FederatedNamespace", "planted/planted", json!({"spec": {"placement": placement}})).await?;
    let overrides = |path| json!([{"clusterName": "host", "clusterOverrides": [{"path": path, "value": OVERRIDDEN}]}]);
    for (name, mut spec) in [
        (
            "delivered",
            json!({"template": {"stringData": {"a": DELIVERED, "b": ""}}, "overrides": overrides("/stringData/b")}),
        ),
        ("refused", json!({"template": {"stringData": {"weak": REFUSED}}})),
        (
            "invalid",
            json!({"template": {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": REFUSED}}}),
        ),
        ("not-base64", json!({"template": {"data": {"a": REFUSED}}})),
        ("mistyped", json!({"template": {"data": REFUSED}})),
        ("bad-override", json!({"template": {}, "overrides": overrides("/absent/b")})),
    ] {
        spec["placement"] = placement.clone();
        put(fixture, group, "FederatedSecret", &format!("planted/{name}"), json!({"spec": spec})).await?;
    }
    let bad_token = canaries.add("a member's bad token", "planted-member-otter-saffron");
    put(
        fixture,
        "v1",
        "Secret",
        &format!("{FED}/two-lines"),
        json!({"stringData": {"token": format!("{bad_token}\nx")}}),
    )
    .await?;
    let mut spec = fixture.api.get(&format!("kubefedclusters/{FED}/host")).await?["spec"].take();
    spec["secretRef"]["name"] = "two-lines".into();
    put(fixture, "core.kubefed.io/v1beta1", "KubeFedCluster", &format!("{FED}/malformed"), json!({"spec": spec})).await
}

/// Waits for the proof that each secret was read, and adds the keys that the operator has made.
async fn all_were_used(fixture: &Fixture, canaries: &mut CanarySecrets, refuser: &Refuser) -> Result<()> {
    let outcomes = [
        ("EtcdBackup saved", "\"succeeded\":true"),
        ("EtcdBackup damaged-key", "TLS"),
        ("EtcdBackup expired", "ExpiredToken"),
        ("EtcdBackup no-profile", "under [default]"),
        ("EtcdCluster issued", "\"Robust\""),
        ("FederatedSecret delivered", "Propagated"),
        ("FederatedSecret refused", "no-weak-words"),
        ("FederatedSecret invalid", "CreationFailed"),
        ("FederatedSecret not-base64", "write it in base64"),
        ("FederatedSecret mistyped", "expected a mapping"),
        ("FederatedSecret bad-override", "ApplyOverridesFailed"),
        ("KubeFedCluster malformed", "not one line"),
    ];
    until("every object to have its outcome", || async {
        let statuses = statuses(fixture).await?;
        let of = |object: &str| statuses.lines().find_map(|line| line.strip_prefix(object)).unwrap_or_default();
        outcomes.iter().try_for_each(|(object, words)| contains(of(object), words).context(*object))
    })
    .await?;
    let copy = fixture.api.get("secrets/planted/delivered").await?;
    assert_eq!([decoded(&copy["data"]["a"])?, decoded(&copy["data"]["b"])?], [DELIVERED, OVERRIDDEN]);
    contains(&refuser.received.lock().unwrap(), SESSION_TOKEN)?;

    let mut keys = 0;
    let secrets = fixture.api.list("secrets/default").await?;
    for secret in secrets.iter().filter(|secret| secret["metadata"]["labels"]["etcd_cluster"] == "issued") {
        for (name, key) in secret["data"].as_object().unwrap().iter().filter(|(name, _)| name.ends_with(".key")) {
            canaries.add_key(&format!("the issued {name}"), &decoded(key)?);
            keys += 1;
        }
    }
    ensure!(keys >= 4, "only {keys} keys were issued");
    Ok(())
}

/// A line for each object, with its kind, its name, its status and the annotations that controllers keep records in.
async fn statuses(fixture: &Fixture) -> Result<String> {
    let mut objects = Vec::new();
    for plural in ["federatedsecrets/", "federatednamespaces/", "kubefedclusters/"] {
        objects.extend(fixture.api.list(plural).await?);
    }
    for kind in [Kind::EtcdCluster, Kind::EtcdBackup] {
        objects.extend(
            kind.api(&fixture.cluster.client(), None).list(&Default::default()).await?.iter().map(|it| json!(it)),
        );
    }
    let line = |object: &Value| {
        let (kind, name) = (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        format!("{kind} {name} {} {}\n", object["status"], object["metadata"]["annotations"])
    };
    Ok(objects.iter().map(line).collect())
}

async fn with_a_bad_token(fixture: &Fixture, canaries: &mut CanarySecrets) -> Result<(&'static str, String)> {
    let token = canaries.add("a revoked HCLOUD_TOKEN", "planted-revoked-walnut-glacier").to_owned();
    let process = fixture.controller("run fip -v 2", &[fixture.variables(), vec![("HCLOUD_TOKEN", token)]].concat())?;
    let pages = process.serves("/readyz", "unauthorized").await? + &process.serves("/metrics", "# EOF").await?;
    let status = until("the refusal to be published", || async {
        let status = stanchion("status", &as_admin(&fixture.cluster)).await?.with(1)?;
        contains(&status, "unauthorized").map(|()| status)
    });
    Ok(("fip with a revoked token", pages + &status.await? + &process.terminate().await?.with(0)?))
}

/// The stand-in checks signatures, so it lists the address only for the holder of the key.
async fn at_aws(fixture: &Fixture) -> Result<(&'static str, String)> {
    let cloud = aws::FakeAws::start(Arc::new(aws::NoMachines::default()), aws::Options::default())?;
    cloud.allocate_address([203, 0, 113, 77].into(), &[("role", "web")], None);
    let own = vec![("AWS_ELASTIC_IP_TAG_SELECTOR", "role=web".to_owned()), ("LEASE_NAME", "aws".to_owned())];
    let process = fixture.controller("run fip -v 2", &[as_admin(&fixture.cluster), cloud.env(), own].concat())?;
    let metrics = process.serves("/metrics", "stanchion_fip_address{address=\"203.0.113.77\"").await?;
    Ok(("fip at AWS", metrics + &process.terminate().await?.with(0)?))
}

/// An S3 server that refuses every request, and repeats the session token in its refusal.
struct Refuser {
    endpoint: String,
    received: Arc<Mutex<String>>,
}

impl Refuser {
    async fn start() -> Result<Self> {
        let (listener, received) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<String>>::default());
        let this = Self { endpoint: format!("http://{}", listener.local_addr()?), received: Arc::clone(&received) };
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await.is_ok_and(|read| read > 0) {}
                let head = String::from_utf8_lossy(&head);
                received.lock().unwrap().push_str(&head);
                let token = head.lines().find_map(|line| line.strip_prefix("x-amz-security-token: "));
                let body = token.map(|token| {
                    format!("<Error><Code>ExpiredToken</Code><Message>It has expired.</Message><Token-0>{token}</Token-0></Error>")
                });
                let body = body.unwrap_or_default();
                let reply = format!(
                    "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                let _ = stream.write_all(reply.as_bytes()).await;
            }
        });
        Ok(this)
    }
}
