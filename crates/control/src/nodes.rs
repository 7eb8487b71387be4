//! One cache of the Nodes for all the jobs of a process. It watches them only while somebody subscribes, so a standby
//! costs the API server nothing.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use kube::api::{Api, ObjectMeta};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::task::Task;
use crate::watch::ListWatcher;
use crate::write::RequestError;

const AFTER_PANIC: Duration = Duration::from_secs(1);

/// By name, each with only the fields that [`slim`] keeps.
pub type Snapshot = Arc<BTreeMap<String, Arc<Node>>>;

type Latest = Option<Result<Snapshot, RequestError>>;
type MayWatch = dyn Fn() -> bool + Send + Sync;

/// Clones share the cache.
#[derive(Clone)]
pub struct Nodes {
    client: kube::Client,
    source: Arc<Mutex<Weak<Source>>>,
}

struct Source {
    latest: watch::Sender<Latest>,
    permissions: Arc<Mutex<Vec<Weak<MayWatch>>>>,
    _task: Task,
}

pub struct Subscription {
    latest: watch::Receiver<Latest>,
    _may_watch: Arc<MayWatch>,
    _feed: Arc<Source>,
}

impl Nodes {
    pub fn new(client: kube::Client) -> Self {
        Self { client, source: Arc::default() }
    }

    /// The Nodes are polled while no subscriber knows that the role allows a watch.
    pub fn subscribe(&self, may_watch: impl Fn() -> bool + Send + Sync + 'static) -> Subscription {
        let (may_watch, mut shared): (Arc<MayWatch>, _) = (Arc::new(may_watch), self.source.lock());
        let source = shared.upgrade().unwrap_or_else(|| Arc::new(Source::start(self.client.clone())));
        *shared = Arc::downgrade(&source);
        source.permissions.lock().retain(|permission| permission.strong_count() > 0);
        source.permissions.lock().push(Arc::downgrade(&may_watch));
        let mut latest = source.latest.subscribe();
        latest.mark_changed();
        Subscription { latest, _may_watch: may_watch, _feed: source }
    }

    /// Lists them once, without the cache.
    pub async fn list(&self) -> Result<Snapshot, RequestError> {
        follower(self.client.clone()).list().await.map(Arc::new)
    }
}

impl Source {
    fn start(client: kube::Client) -> Self {
        let (latest, permissions) = (watch::Sender::<Latest>::default(), Arc::<Mutex<Vec<Weak<MayWatch>>>>::default());
        let (sender, asked) = (latest.clone(), Arc::clone(&permissions));
        let follow = async move {
            let may_watch = || asked.lock().iter().filter_map(Weak::upgrade).any(|may_watch| may_watch());
            let report = |nodes: Result<&BTreeMap<String, Arc<Node>>, RequestError>| {
                sender.send_replace(Some(nodes.cloned().map(Arc::new)));
            };
            while AssertUnwindSafe(follower(client.clone()).run(&may_watch, &report)).catch_unwind().await.is_err() {
                report(Err(RequestError::Failed("the client panicked".to_owned())));
                tokio::time::sleep(AFTER_PANIC).await;
            }
        };
        Self { latest, permissions, _task: Task::spawn(follow) }
    }
}

impl Subscription {
    /// The Nodes as soon as they are known, and on later calls after they have changed.
    pub async fn next(&mut self) -> Result<Snapshot, RequestError> {
        loop {
            // The sender lives as long as the source that we hold.
            let _ = self.latest.changed().await;
            if let Some(latest) = self.latest.borrow_and_update().clone() {
                return latest;
            }
        }
    }
}

fn follower(client: kube::Client) -> ListWatcher<Node, Arc<Node>> {
    ListWatcher { api: Api::all(client), labels: None, keep: |node| Arc::new(slim(node)) }
}

/// Most of a Node is its images and managed fields.
fn slim(Node { metadata, spec, status }: &Node) -> Node {
    let ours = metadata.annotations.iter().flatten().filter(|(key, _)| key.contains("stanchion.dev/"));
    Node {
        metadata: ObjectMeta {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            deletion_timestamp: metadata.deletion_timestamp.clone(),
            labels: metadata.labels.clone(),
            annotations: Some(ours.map(|(key, value)| (key.clone(), value.clone())).collect()),
            ..ObjectMeta::default()
        },
        spec: spec.clone(),
        status: status.as_ref().map(|status| NodeStatus {
            addresses: status.addresses.clone(),
            conditions: status.conditions.clone(),
            daemon_endpoints: status.daemon_endpoints.clone(),
            ..NodeStatus::default()
        }),
    }
}
