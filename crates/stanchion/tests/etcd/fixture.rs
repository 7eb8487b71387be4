//! A namespace with an operator, and the ways in which a user acts on it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures::{FutureExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use kube::{Api, ResourceExt};
use object_store::ObjectStore;
use serde_json::{Value, json};
use stanchion_lab::aws::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use stanchion_lab::etcd_fixture::{EtcdCluster, EtcdFixture};
pub use stanchion_lab::program::{Ended, run};
use stanchion_lab::s3::S3Server;
use stanchion_lab::tools::{self, Tool};
use stanchion_lab::{Lab, wait};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");
pub const BUCKET: &str = "backups";

/// A real S3 server, at an address that pods reach too.
pub struct Bucket {
    pub endpoint: String,
    pub objects: Arc<dyn ObjectStore>,
    _server: S3Server,
}

impl Bucket {
    pub async fn start() -> Result<Self> {
        let server = S3Server::start().await?;
        let (listener, inner) = (TcpListener::bind((Lab::ADDRESS, 0)).await?, server.endpoint().replace("http://", ""));
        let endpoint = format!("http://{}", listener.local_addr()?);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let inner = inner.clone();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(inner).await?).await
                });
            }
        });
        Ok(Self { endpoint, objects: server.create_bucket(BUCKET).await?, _server: server })
    }
}

pub struct Fixture<'a> {
    pub shared: &'a EtcdFixture,
    pub bucket: Option<&'a Bucket>,
    pub namespace: String,
}

impl<'a> Fixture<'a> {
    pub async fn new(shared: &'a EtcdFixture, bucket: Option<&'a Bucket>, namespace: &str) -> Result<Self> {
        let fixture = Self { shared, bucket, namespace: namespace.to_owned() };
        shared
            .cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}).to_string())
            .await?;
        let credentials =
            format!("[default]\naws_access_key_id = {ACCESS_KEY_ID}\naws_secret_access_key = {SECRET_ACCESS_KEY}\n");
        fixture.secret("aws", json!({"credentials": credentials, "config": "[default]\nregion = us-east-1\n"})).await?;
        // Without a request, a member gets next to no processor time on a busy machine.
        let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "150m"}}]});
        fixture
            .apply(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": limits}))
            .await?;
        wait::until("the service account", || async { Ok(fixture.api::<ServiceAccount>().get("default").await?) })
            .await?;
        Ok(fixture)
    }

    /// Turns a panic into an error, and adds the end of the operator's log to either.
    pub async fn guard(&self, scenario: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = AssertUnwindSafe(scenario).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        let log = self.log();
        let outcome = outcome
            .and_then(|()| if log.contains("panicked") { Err(anyhow!("the operator panicked")) } else { Ok(()) });
        let lines: Vec<_> =
            log.lines().filter(|line| !line.contains("Event on") && !line.contains("the status")).collect();
        outcome.map_err(|error| anyhow!("{error:#}\n{}", lines[lines.len().saturating_sub(25)..].join("\n")))
    }

    /// Leaves the processors to the scenarios that follow.
    pub async fn clear(&self) -> Result<()> {
        Ok(self.api::<Pod>().delete_collection(&Default::default(), &Default::default()).await.map(drop)?)
    }

    /// For this namespace only.
    pub fn operator(&self) -> Result<Child> {
        self.shared.operator(&self.namespace, &format!("-n {}", self.namespace))
    }

    pub fn log(&self) -> String {
        self.shared.log(&self.namespace)
    }

    pub async fn until_logged(&self, words: &str) -> Result<()> {
        wait::until(&format!("the operator to log {words:?}"), || async {
            self.log().find(words).context("it has not")
        })
        .await
        .map(drop)
    }

    pub fn etcd(&self, name: &str) -> EtcdCluster {
        EtcdCluster::new(self.shared.cluster.client(), &self.namespace, name)
    }

    pub fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.shared.cluster.client(), &self.namespace)
    }

    pub async fn apply(&self, mut object: Value) -> Result<()> {
        object["metadata"]["namespace"] = json!(self.namespace);
        self.shared.cluster.apply(&object.to_string()).await
    }

    pub async fn secret(&self, name: &str, files: Value) -> Result<()> {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files})).await
    }

    /// `stanchion etcd WORDS -n NAMESPACE`
    pub async fn cli(&self, words: &str) -> Result<Ended> {
        run(self.shared.command(words).args(["-n", &self.namespace])).await
    }

    pub async fn kubectl(&self, words: &str) -> Result<Ended> {
        let mut kubectl = Command::new(tools::path(Tool::Kubectl)?);
        kubectl.env("KUBECONFIG", self.shared.cluster.kubeconfig()).env("HOME", self.shared.lab.folder("home")?);
        run(kubectl.args(["-n", &self.namespace]).args(words.split_whitespace())).await
    }

    /// The `s3` block of a spec, for a key in this fixture's folder.
    pub fn s3(&self, key: &str) -> Value {
        json!({"path": format!("{BUCKET}/{}/{key}", self.namespace), "awsSecret": "aws", "endpoint": self.bucket.unwrap().endpoint})
    }

    /// The keys in this fixture's folder.
    pub async fn objects(&self) -> Result<Vec<String>> {
        let objects: Vec<_> =
            self.bucket.unwrap().objects.list(Some(&self.namespace.as_str().into())).try_collect().await?;
        Ok(objects
            .iter()
            .map(|object| object.location.to_string().replacen(&format!("{}/", self.namespace), "", 1))
            .collect())
    }

    /// The nodes that this cluster holds.
    pub async fn held_nodes(&self, cluster: &str) -> Result<Vec<String>> {
        let nodes = Api::<Node>::all(self.shared.cluster.client()).list(&Default::default()).await?;
        let key = format!("hold.stanchion.dev/etcd.{}.{cluster}", self.namespace);
        Ok(nodes.iter().filter(|node| node.annotations().contains_key(&key)).map(ResourceExt::name_any).collect())
    }

    /// Runs a line of the runbook in `shell`, which may be a node's.
    pub async fn follow(&self, shell: impl Into<Command>, line: &str, variables: &[(&str, &str)]) -> Result<Ended> {
        let (mut shell, kubectl) = (shell.into(), tools::path(Tool::Kubectl)?);
        let folders = [std::path::Path::new(STANCHION).with_file_name(""), kubectl.with_file_name("")];
        let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&std::env::var("PATH")?)))?;
        shell
            .args(["-euc", &format!("cd {}; {line}", self.shared.lab.folder(&self.namespace)?.display())])
            .envs(variables.iter().copied());
        shell
            .env("PATH", path)
            .env("KUBECONFIG", self.shared.cluster.kubeconfig())
            .env("HOME", self.shared.lab.folder("home")?);
        run(shell.env("NS", &self.namespace).env("AWS_EC2_METADATA_DISABLED", "true")).await
    }
}

/// A `pod` policy with claims.
pub fn on_volumes() -> Value {
    json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "1Gi"}}}})
}

pub fn names<K: ResourceExt>(objects: &[K]) -> Vec<String> {
    objects.iter().map(K::name_any).collect()
}

pub fn uids(pods: &[Pod]) -> Vec<Option<String>> {
    pods.iter().map(ResourceExt::uid).collect()
}

pub fn node_of(pod: &Pod) -> String {
    pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default()
}

pub fn message(status: &Value, kind: &str) -> String {
    EtcdCluster::condition(status, kind)["message"].as_str().unwrap_or_default().to_owned()
}

pub async fn until_event(object: &EtcdCluster, reason: &str) -> Result<()> {
    wait::until(&format!("an Event {reason:?} on {}", object.name), || async {
        let events = object.events().await?;
        ensure!(events.iter().any(|event| event == reason), "it has {events:?}");
        Ok(())
    })
    .await
}

/// Waits until none of these pods is left, and the cluster is healthy again.
pub async fn until_renewed(etcd: &EtcdCluster, old: &[Pod]) -> Result<Value> {
    wait::until("the pods to be replaced", || async {
        let left = uids(&etcd.pods().await?).into_iter().filter(|uid| uids(old).contains(uid)).count();
        ensure!(left == 0, "{left} are left, and the status is {}", etcd.status().await?);
        Ok(())
    })
    .await?;
    etcd.until_healthy().await
}
