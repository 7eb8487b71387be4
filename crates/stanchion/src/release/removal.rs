//! Decides what to remove from each object, and removes it.
//!
//! Left on purpose: the annotations of etcd's pods, which a member reads when it restarts; each cluster's record and
//! the `spare` and `helper-of` labels, which keep stale data from being started; and `kubefed.io/managed` on copies, by
//! which KubeFed knows them.

use std::collections::BTreeSet;
use std::fmt;

use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use stanchion_control::hold::Hold;
use stanchion_etcd::api::names::{
    CLUSTER_LABEL, EVIDENCE_FINALIZER, SAFE_TO_EVICT_ANNOTATION, SERVING_LABEL, budget, client_service,
};
use stanchion_etcd::run::{CLUSTER_WIDE_LEASE, LEASE};
use stanchion_federation::api::{SYNC_FINALIZER, TYPE_FINALIZER};
use stanchion_fip::api::keys::{HOLD_PREFIX, LABEL_PREFIX};

#[derive(Clone)]
pub struct ListedObject {
    pub resource: ApiResource,
    pub object: DynamicObject,
}

pub struct Removal {
    from: ListedObject,
    mark: Mark,
}

enum Mark {
    Annotation(String),
    Label(String),
    SelectorKey(&'static str),
    Finalizer(&'static str),
    WholeObject,
}

pub fn of_etcd(
    services: &[ListedObject],
    pods: &[ListedObject],
    budgets: &[ListedObject],
    nodes: &[ListedObject],
) -> Vec<Removal> {
    let (ours, others): (Vec<_>, Vec<_>) = services
        .iter()
        .filter(|service| service.selects(SERVING_LABEL).is_some())
        .partition(|it| it.is_client_service());
    // A user's own Service would lose its endpoints with the label.
    let still_selected: BTreeSet<_> = others.iter().map(|service| service.object.namespace()).collect();
    let mut removals: Vec<_> = ours.iter().map(|service| service.removal(Mark::SelectorKey(SERVING_LABEL))).collect();

    let is_our_budget = |ListedObject { object, .. }: &&ListedObject| {
        object.labels().get(CLUSTER_LABEL).is_some_and(|cluster| {
            object.name_any() == budget(cluster) && object.owner_references().iter().any(|it| it.name == *cluster)
        })
    };
    removals.extend(budgets.iter().filter(is_our_budget).map(|it| it.removal(Mark::WholeObject)));
    let is_our_hold =
        |hold: &Hold| hold.lease.as_ref().is_some_and(|it| [LEASE, CLUSTER_WIDE_LEASE].contains(&&*it.name));
    removals.extend(nodes.iter().flat_map(|node| node.hold_removals(is_our_hold)));
    for pod in pods {
        removals.extend(pod.finalizer_removal(EVIDENCE_FINALIZER));
        if pod.object.labels().contains_key(SERVING_LABEL) && !still_selected.contains(&pod.object.namespace()) {
            removals.push(pod.removal(Mark::Label(SERVING_LABEL.to_owned())));
        }
    }
    removals
}

/// The operator lets the cluster autoscaler evict members. A cluster's spec may set the same annotation, and then it stays.
pub fn of_safe_to_evict(clusters: &[ListedObject], pods: &[ListedObject]) -> Vec<Removal> {
    let is_set_by_spec = |ListedObject { object: pod, .. }: &ListedObject| {
        clusters.iter().any(|ListedObject { object: cluster, .. }| {
            let annotations = cluster.data.pointer("/spec/pod/annotations");
            cluster.namespace() == pod.namespace()
                && cluster.metadata.name.as_ref() == pod.labels().get(CLUSTER_LABEL)
                && annotations.is_some_and(|annotations| annotations.get(SAFE_TO_EVICT_ANNOTATION).is_some())
        })
    };
    let is_evictable =
        |pod: &&ListedObject| pod.object.annotations().get(SAFE_TO_EVICT_ANNOTATION).is_some_and(|it| it == "true");
    let ours = pods.iter().filter(is_evictable).filter(|pod| !is_set_by_spec(pod));
    ours.map(|pod| pod.removal(Mark::Annotation(SAFE_TO_EVICT_ANNOTATION.to_owned()))).collect()
}

/// A running member that only our key in the client Service's selector keeps out of it.
pub fn excluded_member<'a>(services: &[ListedObject], pods: &'a [ListedObject]) -> Option<&'a ListedObject> {
    let selecting: Vec<_> =
        services.iter().filter(|it| it.is_client_service() && it.selects(SERVING_LABEL).is_some()).collect();
    pods.iter().find(|pod| {
        let (labels, cluster) = (pod.object.labels(), pod.object.labels().get(CLUSTER_LABEL).map(String::as_str));
        let is_running =
            pod.text("/status/phase") == Some("Running") && pod.object.metadata.deletion_timestamp.is_none();
        let is_its_service = |it: &&ListedObject| {
            it.object.namespace() == pod.object.namespace() && it.selects(CLUSTER_LABEL) == cluster
        };
        is_running && !labels.contains_key(SERVING_LABEL) && selecting.iter().any(is_its_service)
    })
}

pub fn of_fip(nodes: &[ListedObject]) -> Vec<Removal> {
    let mut removals = Vec::new();
    for node in nodes {
        // The name of its Lease is a setting. A user's hold names none.
        removals.extend(node.hold_removals(|hold| hold.name.starts_with(HOLD_PREFIX) && hold.lease.is_some()));
        let labels = node.object.labels().keys().filter(|key| key.starts_with(LABEL_PREFIX));
        removals.extend(labels.map(|key| node.removal(Mark::Label(key.clone()))));
    }
    removals
}

pub fn of_fed(objects: &[ListedObject]) -> Vec<Removal> {
    let finalizers = |found: &ListedObject| [SYNC_FINALIZER, TYPE_FINALIZER].map(|name| found.finalizer_removal(name));
    objects.iter().flat_map(finalizers).flatten().collect()
}

impl ListedObject {
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.object.data.pointer(pointer)?.as_str()
    }

    fn selects(&self, label: &str) -> Option<&str> {
        self.object.data.pointer("/spec/selector")?.get(label)?.as_str()
    }

    fn is_client_service(&self) -> bool {
        self.selects(CLUSTER_LABEL).is_some_and(|cluster| self.object.name_any() == client_service(cluster))
    }

    fn removal(&self, mark: Mark) -> Removal {
        let object = DynamicObject { types: None, metadata: self.object.metadata.clone(), data: Value::Null };
        Removal { from: Self { resource: self.resource.clone(), object }, mark }
    }

    fn finalizer_removal(&self, name: &'static str) -> Option<Removal> {
        self.object.finalizers().iter().any(|it| it == name).then(|| self.removal(Mark::Finalizer(name)))
    }

    fn hold_removals(&self, is_ours: impl Fn(&Hold) -> bool) -> Vec<Removal> {
        let annotations = self.object.annotations().iter();
        let ours = annotations.filter(|(key, value)| Hold::from_annotation(key, value).is_some_and(|it| is_ours(&it)));
        ours.map(|(key, _)| self.removal(Mark::Annotation(key.clone()))).collect()
    }
}

impl Removal {
    /// The UID is a precondition, so that a later object of the same name is left alone.
    pub async fn send(&self, client: &Client) -> kube::Result<()> {
        let ListedObject { resource, object } = &self.from;
        let api: Api<DynamicObject> = match object.namespace() {
            Some(namespace) => Api::namespaced_with(client.clone(), &namespace, resource),
            None => Api::all_with(client.clone(), resource),
        };
        let (name, uid) = (object.name_any(), object.uid());
        let patch = match &self.mark {
            Mark::Annotation(key) => json!({"metadata": {"uid": uid, "annotations": {key: null}}}),
            Mark::Label(key) => json!({"metadata": {"uid": uid, "labels": {key: null}}}),
            Mark::SelectorKey(key) => json!({"metadata": {"uid": uid}, "spec": {"selector": {*key: null}}}),
            Mark::Finalizer(ours) => {
                // The whole list is written, so it must be the present one.
                let now = api.get(&name).await?;
                let others: Vec<_> = now.finalizers().iter().filter(|it| it != ours).collect();
                json!({"metadata": {"uid": uid, "resourceVersion": now.resource_version(), "finalizers": others}})
            }
            Mark::WholeObject => {
                let options = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
                return api.delete(&name, &options).await.map(drop);
            }
        };
        api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ListedObject { resource, object } = &self.from;
        match &self.mark {
            Mark::Annotation(key) => write!(f, "the annotation {key} from ")?,
            Mark::Label(key) => write!(f, "the label {key} from ")?,
            Mark::SelectorKey(key) => write!(f, "the selector key {key} from ")?,
            Mark::Finalizer(name) => write!(f, "the finalizer {name} from ")?,
            Mark::WholeObject => {}
        }
        let namespace = object.namespace().map(|namespace| namespace + "/").unwrap_or_default();
        write!(f, "{} {namespace}{}", resource.kind, object.name_any())?;
        let ends_deletion = matches!(self.mark, Mark::Finalizer(_)) && object.metadata.deletion_timestamp.is_some();
        f.write_str(if ends_deletion { ", which is being deleted" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(kind: &str, object: Value) -> ListedObject {
        let resource = ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "v1", kind));
        ListedObject { resource, object: serde_json::from_value(object).unwrap() }
    }

    fn lines(removals: &[Removal]) -> Vec<String> {
        removals.iter().map(Removal::to_string).collect()
    }

    #[test]
    fn a_job_removes_only_its_own_holds() {
        let hold = |lease| json!({"reason": "", "lease": lease}).to_string();
        let annotations = json!({
            "hold.stanchion.dev/etcd.a.b": hold("a/stanchion-etcd"),
            "hold.stanchion.dev/etcd.mine": hold("a/mine"),
            "hold.stanchion.dev/fip-1": hold("a/any"),
            "hold.stanchion.dev/fip-mine": "until Friday",
        });
        let nodes = [found("Node", json!({"metadata": {"name": "n", "annotations": annotations}}))];
        assert_eq!(lines(&of_fip(&nodes)), ["the annotation hold.stanchion.dev/fip-1 from Node n"]);
        assert_eq!(lines(&of_etcd(&[], &[], &[], &nodes)), ["the annotation hold.stanchion.dev/etcd.a.b from Node n"]);
    }

    #[test]
    fn members_stop_being_safe_to_evict_unless_their_spec_says_so() {
        let annotations = json!({SAFE_TO_EVICT_ANNOTATION: "true"});
        let pod = |cluster| {
            found(
                "Pod",
                json!({"metadata": {"name": cluster, "labels": {CLUSTER_LABEL: cluster}, "annotations": annotations}}),
            )
        };
        let clusters = [
            found("EtcdCluster", json!({"metadata": {"name": "plain"}, "spec": {}})),
            found("EtcdCluster", json!({"metadata": {"name": "own"}, "spec": {"pod": {"annotations": annotations}}})),
        ];
        assert_eq!(
            lines(&of_safe_to_evict(&clusters, &[pod("plain"), pod("own")])),
            ["the annotation cluster-autoscaler.kubernetes.io/safe-to-evict from Pod plain"]
        );
    }

    #[test]
    fn a_running_learner_is_not_handed_to_clients() {
        let serving = json!({CLUSTER_LABEL: "db", SERVING_LABEL: "true"});
        let services = [found("Service", json!({"metadata": {"name": "db-client"}, "spec": {"selector": serving}}))];
        let is_kept = |labels: &Value, phase| {
            let pods = [found("Pod", json!({"metadata": {"labels": labels}, "status": {"phase": phase}}))];
            excluded_member(&services, &pods).is_some()
        };
        let (learner, foreign) = (json!({CLUSTER_LABEL: "db"}), json!({CLUSTER_LABEL: "other"}));
        assert!(is_kept(&learner, "Running"));
        assert!(!is_kept(&learner, "Pending") && !is_kept(&serving, "Running") && !is_kept(&foreign, "Running"));
    }

    #[test]
    fn a_users_service_keeps_its_endpoints_and_a_users_budget_stays() {
        let labels = json!({CLUSTER_LABEL: "db", SERVING_LABEL: "true"});
        let object = |kind, name| {
            let metadata = json!({"name": name, "namespace": "a", "labels": labels});
            found(kind, json!({"metadata": metadata, "spec": {"selector": labels}}))
        };
        let services = [object("Service", "db-client"), object("Service", "mine")];
        let removals =
            of_etcd(&services, &[object("Pod", "db-1")], &[object("PodDisruptionBudget", "db-members")], &[]);
        assert_eq!(lines(&removals), ["the selector key etcd.stanchion.dev/serving from Service a/db-client"]);
    }
}
