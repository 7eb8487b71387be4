//! The clusters, and words for what scenarios do to them. Objects are named `PLURAL/NAMESPACE/NAME`.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use stanchion_lab::federation::{Controller, Federation, Relay, Rest};
pub use stanchion_lab::program::contains;
use stanchion_lab::tools::{self, Tool};
pub use stanchion_lab::wait::until;
use stanchion_lab::{Cluster, Lab, Node, program};

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");
pub const SYSTEM: &str = "kube-federation-system";
pub const MEMBERS: [&str; 3] = ["cluster1", "cluster2", "cluster3"];
pub const EVERYWHERE: &str = "Propagated: cluster1 cluster2 cluster3";
pub const MANAGED: &str = "/metadata/labels/kubefed.io~1managed";
pub const ORIGIN: &str = "/metadata/annotations/stanchion.dev~1origin";

pub struct Fixture {
    pub fed: Federation,
    pub host: Rest,
    /// The first two have a node each. The third is at Kubernetes 1.21.
    pub members: [Rest; 3],
    pub relays: [Relay; 3],
    pub host_cluster: Cluster,
    pub controller: RefCell<Option<Controller>>,
    starts: Cell<u32>,
    _running: ([Cluster; 3], [Node; 2]),
}

impl Fixture {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let with_node = async |name| {
            let cluster = Cluster::start(lab, name).await?;
            anyhow::Ok((cluster.add_node(name).await?, cluster))
        };
        let (host, (one, first), (two, second), third) = tokio::try_join!(
            Cluster::start(lab, "host"),
            with_node(MEMBERS[0]),
            with_node(MEMBERS[1]),
            Cluster::start_old(lab, MEMBERS[2])
        )?;
        let clusters = [first, second, third];
        let relays = try_join_all(clusters.iter().map(|cluster| Relay::to(cluster.api_address()))).await?;
        let kubeconfigs =
            clusters.iter().zip(&relays).map(|(cluster, relay)| cluster.kubeconfig_through(relay.address));
        Ok(Self {
            fed: Federation::new(lab, Path::new(STANCHION), &host, &kubeconfigs.collect::<Result<Vec<_>>>()?)?,
            host: Rest::new(&host),
            members: clusters.each_ref().map(Rest::new),
            relays: relays.try_into().ok().unwrap(),
            host_cluster: host,
            controller: RefCell::new(None),
            starts: Cell::new(0),
            _running: (clusters, [one, two]),
        })
    }

    /// A copy of the kubeconfig in which the host's entries are changed.
    pub fn kubeconfig(&self, name: &str, edit: impl FnOnce(&mut Value)) -> Result<PathBuf> {
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&self.fed.kubeconfig)?)?;
        edit(&mut kubeconfig);
        let path = self.fed.kubeconfig.with_file_name(name);
        std::fs::write(&path, kubeconfig.to_string())?;
        Ok(path)
    }

    /// With no more rights than `stanchion manifests fed` gives it.
    pub fn new_controller(&self, flags: &str) -> Result<Controller> {
        let name = format!("controller-{}", self.starts.replace(self.starts.get() + 1));
        let account = format!("system:serviceaccount:{SYSTEM}:stanchion-fed");
        let kubeconfig = self.kubeconfig(&name, |kubeconfig| kubeconfig["users"][0]["user"]["as"] = account.into())?;
        self.fed.start(&name, &format!("--kubeconfig {} {flags}", kubeconfig.display()))
    }

    pub async fn stop(&self) -> Result<()> {
        let controller = self.controller.take();
        controller.context("no controller runs")?.stop().await
    }

    pub async fn resume(&self) -> Result<()> {
        let controller = self.new_controller("")?;
        let ready = controller.ready().await;
        self.controller.replace(Some(controller));
        ready
    }

    pub fn log(&self) -> String {
        self.controller.borrow().as_ref().map(Controller::log).unwrap_or_default()
    }

    /// The stderr of a command that must fail.
    pub async fn refusal(&self, arguments: &str) -> Result<String> {
        let ended = program::run(&mut self.fed.command(arguments)).await?;
        ended.with(1)?;
        Ok(ended.stderr)
    }

    /// `kubectl apply` on the host. An error has its stderr.
    pub async fn apply(&self, file: &Path) -> Result<()> {
        self.apply_in("", file).await
    }

    pub async fn apply_in(&self, namespace: &str, file: &Path) -> Result<()> {
        let mut kubectl = program::command(tools::path(Tool::Kubectl)?, "apply", &self.fed.lab.folder("home")?);
        kubectl.env("KUBECONFIG", &self.fed.kubeconfig).args(["--namespace", namespace, "-f"]).arg(file);
        program::run(&mut kubectl).await?.succeeded().map(drop).map_err(|error| anyhow!("{}: {error}", file.display()))
    }

    /// Makes a namespace on the host, and through a FederatedNamespace in the three members.
    pub async fn namespace(&self, name: &str) -> Result<()> {
        self.host.create(&plain("Namespace", &format!("/{name}"), json!({}))).await?;
        let object = self.put("Namespace", &format!("{name}/{name}"), json!({})).await?;
        self.state(&object, EVERYWHERE).await
    }

    /// Creates a federated object, placed in the three members unless `spec` says otherwise, and returns its name.
    pub async fn put(&self, kind: &str, key: &str, mut spec: Value) -> Result<String> {
        spec.as_object_mut().unwrap().entry("placement").or_insert(on(&MEMBERS));
        self.host.create(&plain(&format!("Federated{kind}"), key, json!({"spec": spec}))).await?;
        Ok(format!("federated{}/{key}", plural(kind)))
    }

    /// Runs `fed enable`, and waits until the host serves the federated type.
    pub async fn enable(&self, arguments: &str, kind: &str) -> Result<()> {
        self.fed.run(&format!("enable {arguments}")).await?;
        let objects = format!("federated{}/", plural(kind));
        until("the type", || self.host.list(&objects)).await.map(drop)
    }

    /// Merges into the spec of an object on the host.
    pub async fn edit(&self, object: &str, spec: Value) -> Result<()> {
        self.host.merge(object, &json!({"spec": spec})).await.map(drop)
    }

    /// Waits for an up-to-date status such as `CheckClusters: cluster1 cluster2=UpdateFailed`. A federated object
    /// counts as `Propagated` whatever its health, since few scenarios run pods.
    pub async fn state(&self, object: &str, expected: &str) -> Result<()> {
        let summary = |stored: &Value| {
            let (status, is_current) =
                (&stored["status"], stored["status"]["observedGeneration"] == stored["metadata"]["generation"]);
            let entry = |entry: &Value| {
                let detail = entry["status"]
                    .as_str()
                    .map(str::to_owned)
                    .or(entry["replicas"].as_u64().map(|count| count.to_string()));
                format!(" {}{}", text(&entry["name"]), detail.map(|detail| format!("={detail}")).unwrap_or_default())
            };
            let entries: String = items(&status["clusters"]).iter().map(entry).collect();
            let is_propagation = |it: &Value| it["type"] == "Propagation" && it["status"] == "True";
            let is_propagated = items(&status["conditions"]).iter().any(is_propagation) && !ready(stored).is_null();
            let reason = if is_propagated { "Propagated" } else { text(&ready(stored)["reason"]) };
            format!("{}{reason}:{entries}", if is_current { "" } else { "outdated " })
        };
        until(&format!("{object} to be {expected:?}"), || async {
            let stored = self.host.get(object).await?;
            ensure!(summary(&stored) == expected, "it is {:?}: {}", summary(&stored), stored["status"]);
            Ok(())
        })
        .await
    }

    /// Waits until the object's status has those words.
    pub async fn says(&self, object: &str, words: &str) -> Result<()> {
        until(&format!("{object} to say {words:?}"), || async {
            contains(&self.host.get(object).await?["status"].to_string(), words)
        })
        .await
    }

    /// Waits for a Warning with those words on the object of that name.
    pub async fn warned(&self, namespace: &str, name: &str, words: &str) -> Result<()> {
        self.event("Warning", (namespace, name), words).await
    }

    pub async fn event(&self, kind: &str, (namespace, name): (&str, &str), words: &str) -> Result<()> {
        until(&format!("an Event on {name}"), || async {
            let events = self.host.list(&format!("events/{namespace}")).await?;
            let on_it = events.iter().filter(|event| event["involvedObject"]["name"] == name && event["type"] == kind);
            contains(&on_it.map(|event| text(&event["message"])).collect::<String>(), words)
        })
        .await
    }
}

/// Waits until the object has that value, where null stands for none.
pub async fn expect(cluster: &Rest, object: &str, pointer: &str, value: impl Into<Value>) -> Result<()> {
    let value = value.into();
    until(&format!("{pointer} of {object} to be {value}"), || async {
        let found = field(cluster, object, pointer).await?;
        ensure!(found == value, "it is {found}");
        Ok(())
    })
    .await
}

pub async fn field(cluster: &Rest, object: &str, pointer: &str) -> Result<Value> {
    Ok(cluster.get(object).await?.pointer(pointer).cloned().unwrap_or_default())
}

pub async fn gone(cluster: &Rest, object: &str) -> Result<()> {
    until(&format!("{object} to go"), || async {
        ensure!(!cluster.exists(object).await?, "it is still there");
        Ok(())
    })
    .await
}

/// Gives a wrong write the time to happen. On a slow machine this can miss a fault, but cannot invent one.
pub async fn quiet_period() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn ready(object: &Value) -> &Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null)
}

pub fn on(clusters: &[&str]) -> Value {
    json!({"clusters": clusters.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
}

pub fn plural(kind: &str) -> String {
    format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" })
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/federation").join(name)
}

/// `fields` as an object of that kind, at `NAMESPACE/NAME`.
pub fn plain(kind: &str, key: &str, mut fields: Value) -> Value {
    let api_version = match kind {
        "KubeFedCluster" | "KubeFedConfig" | "FederatedTypeConfig" => "core.kubefed.io/v1beta1",
        _ if kind.starts_with("Federated") => "types.kubefed.io/v1beta1",
        "ReplicaSchedulingPreference" => "scheduling.kubefed.io/v1alpha1",
        "Domain" | "ServiceDNSRecord" | "IngressDNSRecord" => "multiclusterdns.kubefed.io/v1alpha1",
        "RolloutPolicy" => "stanchion.dev/v1alpha1",
        "Deployment" => "apps/v1",
        "Job" => "batch/v1",
        "StorageClass" => "storage.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        _ => "v1",
    };
    let (namespace, name) = key.split_once('/').unwrap();
    (fields["apiVersion"], fields["kind"], fields["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

/// A CRD that accepts anything, as KubeFed's first ones did.
pub fn loose_crd(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec =
        json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural(kind)}, "versions": [version]});
    plain("CustomResourceDefinition", &format!("/{}.{group}", plural(kind)), json!({"spec": spec}))
}

pub async fn install(cluster: &Rest, crd: &Value) -> Result<()> {
    cluster.create(crd).await?;
    let objects = format!("{}/", text(&crd["spec"]["names"]["plural"]));
    until("a CRD to be served", || cluster.list(&objects)).await.map(drop)
}

pub fn pod_template(app: &str) -> Value {
    let container = json!({"name": "main", "image": "lab.local/pause:1"});
    let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [container]});
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

pub fn workload(app: &str, replicas: u32) -> Value {
    json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": pod_template(app)}})
}

pub fn job() -> Value {
    let mut template = pod_template("job");
    template["spec"]["restartPolicy"] = "Never".into();
    json!({"spec": {"parallelism": 0, "template": template}})
}
