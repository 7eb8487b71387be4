//! One kind of object, kept up to date by a watch. A cache is current or it is an error: it never serves what it had.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::decode::{Decode, Interner, text};
use super::error::ApiError;

/// The server ends each watch after this long. A connection that stays silent longer has lost its API server.
const WATCH_SECONDS: u32 = 5;
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// A cache counts as current through this many refusals in quick succession.
const MOST_REFUSALS: u32 = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(200);

pub struct Cache<T> {
    state: watch::Receiver<State<T>>,
    task: JoinHandle<()>,
}

enum State<T> {
    Listing,
    Current(BTreeMap<Box<str>, Arc<T>>),
    Failed { plural: String, cause: Arc<dyn std::error::Error + Send + Sync> },
}

impl<T: Decode> Cache<T> {
    /// `changed` is notified only of changes to the fields that `T` keeps.
    pub fn watch(client: kube::Client, resource: ApiResource, labels: Option<&str>, changed: Arc<Notify>) -> Self {
        Self::watch_in(client, resource, None, labels, changed)
    }

    /// The same for one namespace, or else for all.
    pub fn watch_in(
        client: kube::Client,
        resource: ApiResource,
        namespace: Option<&str>,
        labels: Option<&str>,
        changed: Arc<Notify>,
    ) -> Self {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let config = watcher::Config { label_selector: labels.map(str::to_owned), ..watcher::Config::default() }
            .timeout(WATCH_SECONDS);
        let (sender, state) = watch::channel(State::Listing);
        let task = tokio::spawn(async move {
            let error = follow(api, config, &sender, &changed).await;
            sender.send_replace(State::Failed { plural: resource.plural, cause: error.into() });
            changed.notify_one();
        });
        Self { state, task }
    }

    /// Waits for the first list, or for one that the server has asked for.
    pub async fn objects(&mut self) -> Result<Vec<Arc<T>>, ApiError> {
        match self.state.wait_for(|state| !matches!(state, State::Listing)).await.as_deref() {
            Ok(State::Current(objects)) => Ok(objects.values().cloned().collect()),
            Ok(State::Failed { plural, cause }) => {
                Err(ApiError::Watch { plural: plural.clone(), cause: Arc::clone(cause) })
            }
            Ok(State::Listing) | Err(_) => Err(ApiError::WatchEnded),
        }
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns the error that ended the watch.
async fn follow<T: Decode>(
    api: Api<Slim<T>>,
    config: watcher::Config,
    state: &watch::Sender<State<T>>,
    changed: &Notify,
) -> Box<dyn std::error::Error + Send + Sync> {
    let mut events = watcher::watcher(api, config).boxed();
    let (mut listed, mut interner, mut refusals) = (BTreeMap::new(), Interner::default(), Refusals::default());
    while let Some(event) = events.next().await {
        let edit = |key: Box<str>, object: Option<Arc<T>>| {
            state.send_if_modified(|state| match (state, object) {
                (State::Current(objects), Some(object)) => objects.insert(key, Arc::clone(&object)) != Some(object),
                (State::Current(objects), None) => objects.remove(&key).is_some(),
                _ => false,
            })
        };
        let differs = match event {
            // Too far behind: the watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => state.send_if_modified(|state| {
                *state = State::Listing;
                true
            }),
            // Starting over would list everything again, from a server that is overloaded already.
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if matches!(status.code, 429 | 500..) && refusals.tolerates_another() => {
                sleep(REFUSAL_PAUSE).await;
                false
            }
            Err(
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error),
            ) => {
                return error.into();
            }
            Err(error) => return error.into(),
            Ok(Event::Init) => {
                (listed, interner) = (BTreeMap::new(), Interner::default());
                false
            }
            Ok(Event::InitApply(object)) => {
                listed.insert(object.key(), object.into_shared(&mut interner));
                false
            }
            Ok(Event::InitDone) => {
                state.send_replace(State::Current(std::mem::take(&mut listed)));
                true
            }
            Ok(Event::Apply(object)) => edit(object.key(), Some(object.into_shared(&mut interner))),
            Ok(Event::Delete(object)) => edit(object.key(), None),
        };
        if differs {
            changed.notify_one();
        }
    }
    "the watch ended".into()
}

/// When the last one came, and how many there have been in quick succession.
#[derive(Default)]
struct Refusals(Option<(Instant, u32)>);

impl Refusals {
    fn tolerates_another(&mut self) -> bool {
        // A refusal that takes this long to come has timed out first, which is not tolerated.
        let recent = self.0.filter(|(last, _)| last.elapsed() < SILENCE_TIMEOUT + REFUSAL_PAUSE);
        let count = recent.map_or(1, |(_, count)| count + 1);
        self.0 = Some((Instant::now(), count));
        count <= MOST_REFUSALS
    }
}

/// An object that is cut down to `T` as it is read, so that a large cluster never stands in memory whole.
#[derive(Clone, Debug)]
struct Slim<T> {
    metadata: ObjectMeta,
    kept: T,
}

impl<T: Decode> Slim<T> {
    fn key(&self) -> Box<str> {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        format!("{}/{}", namespace.as_deref().unwrap_or(""), name.as_deref().unwrap_or("")).into()
    }

    fn into_shared(mut self, interner: &mut Interner) -> Arc<T> {
        self.kept.intern(interner);
        Arc::new(self.kept)
    }
}

impl<'de, T: Decode> Deserialize<'de> for Slim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            namespace: Some(text(&object, "/metadata/namespace")),
            name: Some(text(&object, "/metadata/name")),
            resource_version: Some(text(&object, "/metadata/resourceVersion")),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, kept: T::decode(&object) })
    }
}

impl<T> kube::Resource for Slim<T> {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
