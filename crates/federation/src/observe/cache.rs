//! The objects of one query on one server, each reduced to a `T` as it arrives.
//!
//! kube-runtime's reflector keeps whole objects, cannot take in the reply to a write, and cannot say whether its watch
//! has been established, which is what tells a member that may list but not watch from a healthy one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::Deserialize;
use stanchion_control::write::RequestError;

use crate::api::Key;
use crate::plan::SyncState;

pub enum Change<'a, T> {
    Object {
        key: &'a Key,
        old: Option<&'a T>,
        new: Option<&'a T>,
    },
    /// Anything may have changed, [`SyncState`] included.
    Everything,
}

pub struct Cache<T> {
    read: Box<dyn Fn(&str) -> T + Send + Sync>,
    /// Lets a new version of an object reuse the memory of the one that the cache has.
    share: fn(&mut T, &Self),
    state: RwLock<State<T>>,
}

/// With its resource version.
pub(super) type Objects<T> = BTreeMap<Key, (u64, Arc<T>)>;

struct State<T> {
    objects: Objects<T>,
    /// The resource version up to which the watch has told us everything.
    watched: u64,
    sync: SyncState,
    since: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    namespace: String,
    name: String,
    pub resource_version: String,
}

impl Identity {
    pub fn of(json: &str) -> Self {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        serde_json::from_str::<Head>(json).map(|head| head.metadata).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// A server whose versions are not numbers has them all at 0, and so is known only through its watch.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

impl<T> Cache<T> {
    pub fn new(read: impl Fn(&str) -> T + Send + Sync + 'static) -> Self {
        let state = State { objects: Objects::new(), watched: 0, sync: SyncState::Starting, since: Timestamp::now() };
        Self { read: Box::new(read), share: |_, _| {}, state: RwLock::new(state) }
    }

    pub fn sharing(self, share: fn(&mut T, &Self)) -> Self {
        Self { share, ..self }
    }

    pub fn sync_state(&self) -> SyncState {
        self.state.read().sync.clone()
    }

    pub fn is_live(&self) -> bool {
        self.state.read().sync == SyncState::Live
    }

    /// Whether it is live, or its kind does not exist.
    pub fn is_known(&self) -> bool {
        self.state.read().sync.is_known()
    }

    /// When it last became live, or stopped being so.
    pub fn since(&self) -> Timestamp {
        self.state.read().since
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.state.read().objects.get(key).map(|(_, object)| Arc::clone(object))
    }

    pub fn is_empty(&self) -> bool {
        self.state.read().objects.is_empty()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.state.read().objects.values().map(|(_, object)| Arc::clone(object)).collect()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.state.read().objects.keys().cloned().collect()
    }

    pub fn keys_in(&self, namespace: &str) -> Vec<Key> {
        let state = self.state.read();
        let following = state.objects.range(Key::new(namespace, "")..).map(|(key, _)| key);
        following.take_while(|key| key.namespace() == namespace).cloned().collect()
    }

    pub fn read(&self, json: &str) -> Arc<T> {
        let mut object = (self.read)(json);
        (self.share)(&mut object, self);
        Arc::new(object)
    }

    /// Takes in an object that matches the query, from a reply, so that the next reconcile need not wait for the watch.
    /// Its [`Change`] comes with the watch's event, and then has it as both old and new.
    pub fn offer(&self, json: &str, object: Arc<T>) {
        let identity = Identity::of(json);
        let (key, version, mut state) = (identity.key(), identity.version(), self.state.write());
        // If the watch has got this far, it may since have reported the object's deletion.
        if version > state.watched && state.objects.get(&key).is_none_or(|(known, _)| *known < version) {
            state.objects.insert(key, (version, object));
        }
    }

    /// As [`offer`](Self::offer), for the reply to a write, which a dry run does not get.
    pub fn offer_reply(&self, reply: Option<String>) {
        if let Some(json) = reply {
            self.offer(&json, self.read(&json));
        }
    }

    /// `json` is `None` for a deletion.
    pub(super) fn take_event(&self, identity: &Identity, json: Option<&str>, announce: &impl Fn(Change<T>)) {
        let (key, version) = (identity.key(), identity.version());
        // The reply to our own write has often been read already.
        let offered =
            self.state.read().objects.get(&key).filter(|(known, _)| *known == version && version > 0).cloned();
        let new = json.map(|json| offered.map_or_else(|| self.read(json), |(_, object)| object));
        let mut state = self.state.write();
        state.watched = version;
        let known = state.objects.get(&key).map(|(known, _)| *known);
        if known.is_some_and(|known| known > version) {
            return;
        }
        let old = match &new {
            Some(new) => state.objects.insert(key.clone(), (version, Arc::clone(new))),
            None => state.objects.remove(&key),
        };
        drop(state);
        announce(Change::Object { key: &key, old: old.as_ref().map(|(_, old)| &**old), new: new.as_deref() });
    }

    pub(super) fn take_list(&self, objects: Objects<T>, version: u64) {
        let mut state = self.state.write();
        (state.objects, state.watched) = (objects, version);
        state.set_sync(SyncState::Live);
    }

    /// Returns whether that is a change.
    pub(super) fn fail(&self, error: RequestError) -> bool {
        let (mut state, failed) = (self.state.write(), SyncState::Failed(error));
        let has_changed = state.sync != failed;
        state.set_sync(failed);
        has_changed
    }
}

impl<T> State<T> {
    fn set_sync(&mut self, sync: SyncState) {
        if (self.sync == SyncState::Live) != (sync == SyncState::Live) {
            self.since = Timestamp::now();
        }
        self.sync = sync;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: u64) -> String {
        format!(r#"{{"metadata": {{"name": "a", "resourceVersion": "{version}"}}}}"#)
    }

    #[test]
    fn neither_a_late_event_nor_a_late_reply_turns_time_back() {
        let cache = Cache::new(|json| Identity::of(json).version());
        let event = |version, exists: bool| {
            cache.take_event(&Identity::of(&at(version)), exists.then_some(&at(version)), &|_| {});
        };
        cache.offer_reply(Some(at(5)));
        event(4, true);
        assert_eq!(cache.get(&Key::global("a")).as_deref(), Some(&5));
        event(7, false);
        cache.offer_reply(Some(at(6)));
        assert_eq!(cache.get(&Key::global("a")), None);
    }
}
