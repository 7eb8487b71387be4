//! What happens once, at the start: finding out what the role allows, and installing the CRDs.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use stanchion_control::access::can_i;
use stanchion_control::retry_transient;
use stanchion_control::write::{DEADLINE, RequestError, Writer, with_timeout};

use super::Settings;
use crate::api::{Kind, definition};
use crate::manifest::{merged, without_nulls};
use crate::picture::OperatorPeer;
use crate::{Context, Result, fingerprint};

const DEFINITION_ANNOTATION: &str = "etcd.stanchion.dev/definition";
const SUBRESOURCES: &str = "/spec/versions/0/subresources";

/// What the operator's role allows, of the things that the old operator's did not.
#[derive(Clone, Debug)]
pub struct Permissions {
    pub leases: bool,
    pub(super) nodes: bool,
    pub(super) budgets: bool,
    pub(super) network_policies: bool,
    pub(super) status: bool,
    pub(super) kinds: Vec<Kind>,
    pub(super) backups_only: bool,
}

impl Permissions {
    pub async fn ask(client: &Client, settings: &Settings) -> Result<Self> {
        let may = async |verb: &str, group: &str, resource: &str, namespace: Option<&str>| {
            can_i(client, verb, group, resource, namespace).await.context("cannot reach the API server")
        };
        let watched = settings.watched_namespace();
        let mut kinds = Vec::new();
        for kind in Kind::ALL {
            let ApiResource { group, plural, .. } = kind.resource();
            kinds.extend(may("watch", &group, &plural, watched).await?.then_some(kind));
        }
        let remedy = "grant it, or give --namespace if the role is for one namespace";
        let ApiResource { group, plural, .. } =
            kinds.first().context(format_args!("the role may not watch etcdclusters: {remedy}"))?.resource();
        Ok(Self {
            leases: may("update", "coordination.k8s.io", "leases", Some(&settings.namespace)).await?,
            nodes: may("watch", "", "nodes", None).await? && may("patch", "", "nodes", None).await?,
            budgets: may("create", "policy", "poddisruptionbudgets", watched).await?,
            network_policies: may("create", "networking.k8s.io", "networkpolicies", watched).await?,
            status: may("patch", &group, &format!("{plural}/status"), watched).await?,
            kinds,
            backups_only: false,
        })
    }

    /// In etcd-backup-operator's place: it serves only EtcdBackups, under that program's lock, beside either operator.
    pub fn for_backups_only(self) -> Self {
        Self { leases: false, backups_only: true, ..self }
    }

    /// A line for each thing that the role lacks, and what that costs.
    pub fn costs(&self) -> Vec<String> {
        let costs = [
            (self.leases, "Leases: the old operator's Endpoints lock alone elects the leader"),
            (
                self.nodes,
                "Nodes: members are not moved ahead of a drain, nodes are not held, and the out-of-service taint goes unseen",
            ),
            (self.budgets, "PodDisruptionBudgets: nothing stops a drain from evicting several members at once"),
            (self.network_policies, "NetworkPolicies: a new cluster without TLS waits, unless it opts out of one"),
            (
                self.status,
                "the status subresource: status is written with the object, or only logged if the CRD has that subresource",
            ),
        ];
        let unseen = Kind::ALL
            .into_iter()
            .filter(|kind| !self.kinds.contains(kind))
            .map(|kind| format!("{kind} objects: they are not looked after"));
        let costs = costs.into_iter().filter(|(allowed, _)| !allowed).map(|(_, cost)| cost.to_owned());
        costs.chain(unseen).map(|cost| format!("the role does not allow {cost}")).collect()
    }
}

/// Creates the namespace of the Lease, and with `crds` creates or upgrades those. What the role forbids is skipped.
pub async fn install(
    client: &Client,
    settings: &Settings,
    permissions: &Permissions,
    crds: bool,
    writer: &Writer,
) -> Result<()> {
    let (namespaces, name) = (Api::<Namespace>::all(client.clone()), &settings.namespace);
    if with_timeout(DEADLINE, namespaces.get_opt(name)).await == Ok(None) {
        let namespace =
            Namespace { metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() }, ..Default::default() };
        match writer
            .write("etcd", "create", format!("namespace {name}"), namespaces.create(&PostParams::default(), &namespace))
            .await
        {
            Err(error) if error.code() != Some(409) => {
                return Err(error).context(format_args!("cannot create namespace {name}"));
            }
            _ => {}
        }
    }
    let is_wanted = |kind: &&Kind| crds && (!permissions.backups_only || **kind == Kind::EtcdBackup);
    let installing = permissions.kinds.iter().filter(is_wanted).map(async |&kind| {
        match install_crd(client, kind, settings, permissions, writer).await {
            Err(error) if error.code() == Some(403) => {
                tracing::warn!(
                    "the role does not allow installing the CRD of {kind}: it is used as it is, if it is there"
                );
                Ok(())
            }
            result => result.context(format_args!("cannot install the CRD of {kind}")),
        }
    });
    join_all(installing).await.into_iter().collect()
}

async fn install_crd(
    client: &Client,
    kind: Kind,
    settings: &Settings,
    permissions: &Permissions,
    writer: &Writer,
) -> std::result::Result<(), RequestError> {
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition"));
    let (crds, ApiResource { plural, group, .. }) =
        (Api::<DynamicObject>::all_with(client.clone(), &resource), kind.resource());
    let name = format!("{plural}.{group}");
    let present = with_timeout(DEADLINE, crds.get_opt(&name)).await?;
    let has_status = present.as_ref().is_some_and(|crd| crd.data.pointer(&format!("{SUBRESOURCES}/status")).is_some());
    let wanted = without_nulls(definition(kind, permissions.status || has_status));
    let version = fingerprint(&wanted.to_string());
    // Going back to the old operator takes the subresources off, and leaves the annotation.
    let is_current = |crd: DynamicObject| {
        crd.annotations().get(DEFINITION_ANNOTATION) == Some(&version)
            && crd.data.pointer(SUBRESOURCES) == wanted.pointer(SUBRESOURCES)
    };
    if present.is_some_and(is_current) {
        return Ok(());
    }
    // A CRD from before Kubernetes 1.16 keeps unknown fields in a way that allows no schema.
    let more = json!({"metadata": {"annotations": {DEFINITION_ANNOTATION: version}}, "spec": {"preserveUnknownFields": false}});
    let (options, patch) = (PatchParams::apply("stanchion").force(), Patch::Apply(merged(wanted, more)));
    if writer.write("etcd", "apply", format!("CRD {name}"), crds.patch(&name, &options, &patch)).await?.is_none() {
        return Ok(());
    }
    // A watch that began too early would back off for longer than this takes.
    let (objects, one) = (kind.api(client, settings.watched_namespace()), ListParams::default().limit(1));
    let established = async {
        while objects.list(&one).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok::<_, RequestError>(())
    };
    with_timeout(DEADLINE, established).await
}

/// What the operator needs to know of the pod that it runs in. Outside a pod it is empty.
#[derive(Default)]
pub struct OwnPod {
    pub image: Option<String>,
    /// Selects this pod and its successors. `None` on the node's network, where no selector matches.
    pub selector: Option<OperatorPeer>,
}

impl OwnPod {
    pub async fn read(client: &Client) -> Self {
        let Some(pod) = read_own_pod(client).await else { return Self::default() };
        let Some(spec) = &pod.spec else { return Self::default() };
        let is_stable =
            |key: &str| ["app.kubernetes.io/name", "app.kubernetes.io/component", "app", "name"].contains(&key);
        let labels = pod.labels().clone().into_iter().filter(|(key, _)| is_stable(key)).collect();
        let namespace = pod.namespace().filter(|_| spec.host_network != Some(true));
        Self {
            image: spec.containers.first().and_then(|container| container.image.clone()),
            selector: namespace.map(|namespace| OperatorPeer::Pod { namespace, labels }),
        }
    }
}

async fn read_own_pod(client: &Client) -> Option<Pod> {
    std::env::var_os("KUBERNETES_SERVICE_HOST")?;
    let name = ["MY_POD_NAME", "HOSTNAME"].into_iter().find_map(|variable| std::env::var(variable).ok())?;
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let is_transient = |error: &RequestError| error.code().is_none_or(|code| code == 429 || code >= 500);
    retry_transient(|| with_timeout(DEADLINE, pods.get(&name)), is_transient).await.ok()
}
