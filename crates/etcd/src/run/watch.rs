//! Queues a cluster when one of its objects changes, and cleans up after objects that are gone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;
use stanchion_control::error_chain;
use stanchion_control::hold::Hold;
use stanchion_control::nodes::{Nodes, Snapshot};
use stanchion_control::queue::{Action, Priority};
use stanchion_control::write::RequestError;

use super::{Operator, is_cluster_wide};
use crate::act::set_hold;
use crate::api::names::{self, CLUSTER_LABEL, EVIDENCE_FINALIZER, HELPER_LABEL, MEMBER_LABEL};
use crate::api::{Key, Kind};
use crate::observe::{self, list};
use crate::picture::Node;

const FIRST_NODE_LIST_TIMEOUT: Duration = Duration::from_secs(10);
const STALE_HOLD_INTERVAL: Duration = Duration::from_secs(5);

/// What changes when somebody edits an object, and not when we write its record.
pub(super) type Generation = (Option<String>, Option<i64>, bool);

#[derive(Default)]
pub(super) struct Cache {
    /// A kind is here once it has been listed.
    objects: Mutex<BTreeMap<Kind, BTreeMap<Key, Generation>>>,
    nodes: Mutex<Option<Arc<BTreeMap<String, Node>>>>,
}

impl Cache {
    /// False only if a list has shown that there is none.
    pub fn may_have(&self, kind: Kind, namespace: &str) -> bool {
        self.objects.lock().get(&kind).is_none_or(|objects| objects.keys().any(|key| key.namespace == namespace))
    }

    /// `None` if the object is not known.
    pub fn generation(&self, key: &Key) -> Option<Generation> {
        self.objects.lock().get(&key.kind)?.get(key).cloned()
    }

    pub fn nodes(&self) -> Option<Arc<BTreeMap<String, Node>>> {
        self.nodes.lock().clone()
    }

    /// Returns whether that matters to members. Holds do not: every cluster would queue every other.
    pub fn update_node(&self, name: String, node: Option<Node>) -> bool {
        let mut nodes = self.nodes.lock();
        let Some(nodes) = nodes.as_mut().map(Arc::make_mut) else { return false };
        let without_holds = |node: Node| Node { holds: Vec::new(), resource_version: String::new(), ..node };
        let before = nodes.remove(&name);
        nodes.extend(node.clone().map(|node| (name, node)));
        before.map(without_holds) != node.map(without_holds)
    }

    /// Takes over only what differs from `before`, since the reply to a write of ours may be newer than the rest.
    fn update_nodes(&self, before: Option<&Snapshot>, now: &Snapshot) -> bool {
        let Some(before) = before else {
            let all = now.iter().map(|(name, node)| (name.clone(), observe::node(node)));
            *self.nodes.lock() = Some(Arc::new(all.collect()));
            return true;
        };
        let mut matters = false;
        for name in before.keys().filter(|name| !now.contains_key(*name)) {
            matters |= self.update_node(name.clone(), None);
        }
        for (name, node) in now.iter() {
            if before.get(name).is_none_or(|old| old.metadata.resource_version != node.metadata.resource_version) {
                matters |= self.update_node(name.clone(), Some(observe::node(node)));
            }
        }
        matters
    }

    fn keys(&self, kinds: &[Kind]) -> Vec<Key> {
        let objects = self.objects.lock();
        kinds.iter().filter_map(|kind| objects.get(kind)).flat_map(|objects| objects.keys().cloned()).collect()
    }
}

impl Operator {
    pub(super) async fn watch(&self, nodes: &Nodes) {
        if self.permissions.backups_only {
            return self.watch_kind(Kind::EtcdBackup).await;
        }
        let kinds = join_all(self.permissions.kinds.iter().map(|&kind| self.watch_kind(kind)));
        tokio::join!(kinds, self.watch_pods(), self.watch_nodes(nodes), self.remove_stale_holds());
    }

    /// A plan that is made before the nodes have been listed cannot keep members off those that are leaving.
    pub(super) async fn wait_for_nodes(&self) {
        let listed = async {
            while self.permissions.nodes && !self.permissions.backups_only && self.cache.nodes().is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        // If they cannot be listed, the clusters are looked after without them.
        let _ = tokio::time::timeout(FIRST_NODE_LIST_TIMEOUT, listed).await;
    }

    async fn watch_kind(&self, kind: Kind) {
        let mut listed = BTreeMap::new();
        let enqueue = |key: &Key, priority| {
            if kind != Kind::EtcdBackup {
                self.queue.push(key.clone(), priority);
            }
            if kind != Kind::EtcdRestore {
                self.backups.push(key.clone(), priority);
            }
        };
        let generation =
            |object: &kube::api::DynamicObject| (object.uid(), object.metadata.generation, is_cluster_wide(object));
        let api = kind.api(&self.client, self.settings.watched_namespace());
        watch_for_ever(&format!("{kind} objects"), api, watcher::Config::default(), |event| {
            let mut cache = self.cache.objects.lock();
            match event {
                // No CRD, and so no objects.
                None => drop(cache.entry(kind).or_default()),
                Some(Event::Init) => listed.clear(),
                Some(Event::InitApply(object)) => drop(listed.insert(Key::of(kind, &object), generation(&object))),
                Some(Event::InitDone) => {
                    let before = cache.insert(kind, listed.clone()).unwrap_or_default();
                    before.keys().chain(listed.keys()).for_each(|key| enqueue(key, Priority::Resync));
                }
                Some(Event::Apply(object)) => {
                    let key = Key::of(kind, &object);
                    if cache.entry(kind).or_default().insert(key.clone(), generation(&object))
                        != Some(generation(&object))
                    {
                        enqueue(&key, Priority::Edited);
                    }
                }
                Some(Event::Delete(object)) => {
                    cache.entry(kind).or_default().remove(&Key::of(kind, &object));
                    enqueue(&Key::of(kind, &object), Priority::Edited);
                }
            }
        })
        .await;
    }

    async fn watch_pods(&self) {
        let api: Api<PartialObjectMeta<Pod>> = match self.settings.watched_namespace() {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        watch_for_ever("pods", api, watcher::Config::default().labels(MEMBER_LABEL), |event| {
            let Some(Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod)) = event else { return };
            let Some(cluster) = pod.labels().get(CLUSTER_LABEL).or(pod.labels().get(HELPER_LABEL)) else { return };
            let is_held = pod.finalizers().iter().any(|it| it == EVIDENCE_FINALIZER);
            for kind in Kind::CLUSTERS.into_iter().filter(|kind| self.permissions.kinds.contains(kind)) {
                let key = Key::new(kind, &pod.namespace().unwrap_or_default(), cluster);
                let is_known = self.cache.objects.lock().get(&kind).is_some_and(|objects| objects.contains_key(&key));
                if is_known || (is_held && pod.metadata.deletion_timestamp.is_some()) {
                    self.queue.push(key, Priority::New);
                }
            }
        })
        .await;
    }

    async fn watch_nodes(&self, nodes: &Nodes) {
        if !self.permissions.nodes {
            return;
        }
        let (mut subscription, mut before, mut last_error) = (nodes.subscribe(|| true), None, None);
        loop {
            match subscription.next().await {
                Ok(now) => {
                    if self.cache.update_nodes(before.as_ref(), &now) {
                        self.queue_clusters(|_| true);
                    }
                    (before, last_error) = (Some(now), None);
                }
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!("cannot watch nodes, and will keep trying: {error}");
                    last_error = Some(error);
                }
            }
        }
    }

    pub(super) fn queue_clusters(&self, wanted: impl Fn(&Key) -> bool) {
        self.cache.keys(&Kind::CLUSTERS).into_iter().filter(wanted).for_each(|key| self.queue.push(key, Priority::New));
    }

    /// Takes off the holds of clusters that are gone.
    async fn remove_stale_holds(&self) {
        loop {
            tokio::time::sleep(STALE_HOLD_INTERVAL).await;
            if self.cache.objects.lock().len() < self.permissions.kinds.len() {
                continue;
            }
            // Nodes first: a hold is written only for a cluster that is already known.
            let (nodes, keys) = (self.cache.nodes().unwrap_or_default(), self.cache.keys(&Kind::ALL));
            let any_cluster_wide =
                self.cache.objects.lock().values().flat_map(BTreeMap::values).any(|generation| generation.2);
            self.endpoints_locks
                .retain(|namespace| any_cluster_wide || keys.iter().any(|key| key.namespace == namespace));

            let clusters = keys.iter().filter(|key| Kind::CLUSTERS.contains(&key.kind));
            let wanted: BTreeSet<_> = clusters.map(|key| names::hold(&key.namespace, &key.name)).collect();
            let prefix =
                format!("etcd.{}", self.settings.watched_namespace().map(|it| format!("{it}.")).unwrap_or_default());
            let is_stale =
                |hold: &&Hold| hold.lease.is_some() && hold.name.starts_with(&prefix) && !wanted.contains(&hold.name);
            for (node, hold) in
                nodes.iter().flat_map(|(name, node)| node.holds.iter().filter(is_stale).map(move |hold| (name, hold)))
            {
                let what = format!("hold {} on node {node}, whose cluster is gone", hold.name);
                match self.writer.write("etcd", "release", &what, set_hold(&self.client, node, &hold.name, None)).await
                {
                    Ok(patched) => patched.iter().for_each(|node| self.note_patched_node(node)),
                    Err(error) => tracing::warn!("cannot release {what}: {error}"),
                }
            }
        }
    }

    /// Takes in the reply to a write of ours, which may be newer than the watch.
    pub(super) fn note_patched_node(&self, patched: &core::Node) {
        if self.cache.update_node(patched.name_any(), Some(observe::node(patched))) {
            self.queue_clusters(|_| true);
        }
    }

    /// After an object has gone. A cluster's pods go with it, once our finalizer is off them.
    pub(super) async fn forget(&self, key: &Key) -> Action {
        self.drop_gauges(key);
        if !Kind::CLUSTERS.contains(&key.kind) {
            self.queue_clusters(|cluster| cluster.namespace == key.namespace && key.kind == Kind::EtcdRestore);
            return Action::AwaitChange;
        }
        let release = async {
            for kind in
                Kind::CLUSTERS.into_iter().filter(|kind| *kind != key.kind && self.permissions.kinds.contains(kind))
            {
                if kind.api(&self.client, Some(&key.namespace)).get_opt(&key.name).await?.is_some() {
                    return Ok(());
                }
            }
            let pods = Api::<Pod>::namespaced(self.client.clone(), &key.namespace);
            for label in [CLUSTER_LABEL, HELPER_LABEL] {
                let found = list(&pods, &format!("{label}={}", key.name)).await?;
                for pod in found.iter().filter(|pod| pod.finalizers().iter().any(|it| it == EVIDENCE_FINALIZER)) {
                    let patch = Patch::Strategic(
                        json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [EVIDENCE_FINALIZER]}}),
                    );
                    let (name, options) = (pod.name_any(), PatchParams::default());
                    self.writer
                        .write("etcd", "release", format!("pod {name} ({key})"), pods.patch(&name, &options, &patch))
                        .await?;
                }
            }
            Ok::<_, RequestError>(())
        };
        match release.await {
            // A name that is too long for a label has no pods.
            Err(error) if error.code() != Some(400) => Action::RETRY,
            _ => Action::AwaitChange,
        }
    }
}

/// Passes on each event for ever, and `None` while the API server does not know the kind.
async fn watch_for_ever<K>(what: &str, api: Api<K>, config: watcher::Config, mut handle: impl FnMut(Option<Event<K>>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut events, mut last_error) = (pin!(watcher(api, config).default_backoff()), None);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => handle(Some(event)),
            Err(error) => {
                if matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404) {
                    handle(None);
                }
                let why = Some(error_chain(&error));
                if std::mem::replace(&mut last_error, why.clone()) != why {
                    tracing::warn!("cannot watch {what}, and will keep trying: {}", error_chain(&error));
                }
            }
        }
    }
}
