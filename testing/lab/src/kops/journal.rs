//! When things happened to instances, nodes and pods, by the lab's own clock.
//!
//! Kubernetes stamps its objects in whole seconds, so the journal notes when a watch reported each change instead.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::{aws, node_is_ready, pod_is_ready};

const RECONNECT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Launch, power, termination and balancer events, oldest first.
    pub instances: Vec<aws::Entry>,
    /// By name, which is the instance's id.
    pub nodes: BTreeMap<String, NodeTimes>,
    /// By UID.
    pub pods: BTreeMap<String, PodTimes>,
}

/// Each time is the first at which the state was seen.
#[derive(Clone, Debug)]
pub struct NodeTimes {
    pub registered: Timestamp,
    pub ready: Option<Timestamp>,
    pub cordoned: Option<Timestamp>,
    pub gone: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct PodTimes {
    pub namespace: String,
    pub name: String,
    pub kind: PodKind,
    pub node: Option<String>,
    pub created: Timestamp,
    pub ready: Option<Timestamp>,
    pub deletion_started: Option<Timestamp>,
    /// When its containers had ended. Its object stays for a moment longer.
    pub stopped: Option<Timestamp>,
    pub gone: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodKind {
    Static,
    DaemonSet,
    /// One that a drain evicts.
    Workload,
}

impl Journal {
    pub fn instance_event(&self, instance_id: &str, event: &aws::Event) -> Option<Timestamp> {
        let entry = self.instances.iter().find(|entry| entry.instance_id == instance_id && entry.event == *event);
        entry.map(|entry| entry.at)
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a PodTimes> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    /// When the node and the last of its static and DaemonSet pods had become ready.
    pub fn node_in_service(&self, node: &str) -> Option<Timestamp> {
        let mut system_pods = self.pods_on(node).filter(|pod| pod.kind != PodKind::Workload);
        system_pods.try_fold(self.nodes.get(node)?.ready?, |latest, pod| Some(latest.max(pod.ready?)))
    }
}

/// Watches a cluster until it is dropped.
pub(super) struct Recorder {
    journal: Arc<Mutex<Journal>>,
    _watches: JoinSet<()>,
}

impl Recorder {
    pub fn start(client: Client) -> Self {
        let (journal, mut watches) = (Arc::<Mutex<Journal>>::default(), JoinSet::new());
        watches.spawn(record::<Node>(Api::all(client.clone()), journal.clone()));
        watches.spawn(record::<Pod>(Api::all(client), journal.clone()));
        Self { journal, _watches: watches }
    }

    pub fn read(&self, instances: Vec<aws::Entry>) -> Journal {
        Journal { instances, ..lock(&self.journal).clone() }
    }
}

trait Recorded: Resource + Clone + Debug + DeserializeOwned + Send + 'static {
    fn key(&self) -> String;
    fn note(&self, journal: &mut Journal, now: Timestamp);
    fn gone<'a>(journal: &'a mut Journal, key: &str) -> Option<&'a mut Option<Timestamp>>;
}

impl Recorded for Node {
    fn key(&self) -> String {
        self.name_any()
    }

    fn note(&self, journal: &mut Journal, now: Timestamp) {
        let new = NodeTimes { registered: now, ready: None, cordoned: None, gone: None };
        let times = journal.nodes.entry(self.key()).or_insert(new);
        let is_cordoned = self.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        times.ready = times.ready.or(node_is_ready(self).then_some(now));
        times.cordoned = times.cordoned.or(is_cordoned.then_some(now));
    }

    fn gone<'a>(journal: &'a mut Journal, key: &str) -> Option<&'a mut Option<Timestamp>> {
        Some(&mut journal.nodes.get_mut(key)?.gone)
    }
}

impl Recorded for Pod {
    fn key(&self) -> String {
        self.uid().unwrap_or_default()
    }

    fn note(&self, journal: &mut Journal, now: Timestamp) {
        let times = journal.pods.entry(self.key()).or_insert_with(|| PodTimes {
            namespace: self.namespace().unwrap_or_default(),
            name: self.name_any(),
            kind: match self.owner_references().first().map(|owner| owner.kind.as_str()) {
                Some("Node") => PodKind::Static,
                Some("DaemonSet") => PodKind::DaemonSet,
                _ => PodKind::Workload,
            },
            node: None,
            created: now,
            ready: None,
            deletion_started: None,
            stopped: None,
            gone: None,
        });
        times.node = self.spec.as_ref().and_then(|spec| spec.node_name.clone());
        times.ready = times.ready.or(pod_is_ready(self).then_some(now));
        times.deletion_started = times.deletion_started.or(self.metadata.deletion_timestamp.is_some().then_some(now));
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref());
        times.stopped = times.stopped.or(matches!(phase, Some("Succeeded" | "Failed")).then_some(now));
    }

    fn gone<'a>(journal: &'a mut Journal, key: &str) -> Option<&'a mut Option<Timestamp>> {
        Some(&mut journal.pods.get_mut(key)?.gone)
    }
}

async fn record<K: Recorded>(api: Api<K>, journal: Arc<Mutex<Journal>>) {
    let mut events = watcher(api, watcher::Config::default()).boxed();
    // What a fresh listing lacks was deleted while the watch was broken.
    let (mut present, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
    while let Some(event) = events.next().await {
        let Ok(event) = event else {
            tokio::time::sleep(RECONNECT).await;
            continue;
        };
        let (mut journal, now) = (lock(&journal), Timestamp::now());
        let mut gone = BTreeSet::new();
        match event {
            watcher::Event::Init => unlisted.clone_from(&present),
            watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
                unlisted.remove(&object.key());
                present.insert(object.key());
                object.note(&mut journal, now);
            }
            watcher::Event::InitDone => gone.append(&mut unlisted),
            watcher::Event::Delete(object) => gone.extend([object.key()]),
        }
        for key in gone {
            present.remove(&key);
            K::gone(&mut journal, &key).map(|time| time.get_or_insert(now));
        }
    }
}

fn lock(journal: &Mutex<Journal>) -> MutexGuard<'_, Journal> {
    journal.lock().unwrap_or_else(PoisonError::into_inner)
}
