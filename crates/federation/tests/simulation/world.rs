//! The clusters, and what must hold after every write of the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use stanchion_federation::api::SYNC_FINALIZER;
use stanchion_federation::api::revision::SECRET_PREFIX;

use crate::store::{Change, Store, is_deleting, parts};

pub const HOST: &str = "host";
pub const MEMBERS: [&str; 2] = ["east", "west"];

pub type Interference = Box<dyn FnOnce(&mut Store) + Send>;

#[derive(Default)]
pub struct World {
    pub stores: BTreeMap<&'static str, Store>,
    /// The UIDs of the objects that the controller or its predecessors created.
    pub ours: BTreeSet<String>,
    /// Prefixes of `CLUSTER:PATH` for the copies that the user has asked to be rid of.
    pub given_up: Vec<String>,
    /// As `CLUSTER:PATH`, in order.
    pub created: Vec<String>,
    pub deleted: Vec<String>,
    /// Requests to write, whatever became of them, and those that took effect and were answered.
    pub attempts: usize,
    pub answered: usize,
    pub injects_faults: bool,
    /// Writes to objects with these names get no faults, because another object stands for them.
    pub spared_names: &'static [&'static str],
    /// Nor do statuses, in a long scenario. A kill at one is a kill between the writes beside it.
    pub spares_statuses: bool,
    pub unreachable: BTreeSet<&'static str>,
    /// Lists of a member's objects whose path begins so are refused.
    pub unlistable: Option<&'static str>,
    pub member_list_delay: Duration,
    /// Somebody else's write, which lands just before the controller's next one to that cluster.
    pub interference: BTreeMap<&'static str, Interference>,
    /// A panic in a request would be caught by the controller's queue, so the fixture reports these.
    pub violations: Vec<String>,
}

impl World {
    pub fn new(members: &[&'static str]) -> Self {
        let stores = [HOST].iter().chain(members).map(|name| (*name, Store::new())).collect();
        Self { stores, ..Self::default() }
    }

    pub fn store(&mut self, cluster: &str) -> &mut Store {
        self.stores.get_mut(cluster).unwrap()
    }

    /// Checks the changes that one write of the controller made, from that index on.
    pub fn check(&mut self, cluster: &str, first_change: usize) {
        let store = &self.stores[cluster];
        for Change { path, old, new, .. } in &store.changes[first_change..] {
            let (name, uid) = (format!("{cluster}:{path}"), |it: &Value| it["metadata"]["uid"].to_string());
            let mut require = |holds: bool, what| self.violations.extend((!holds).then(|| format!("{name}: {what}")));
            if cluster == HOST {
                let is_revision = parts(path)[2].starts_with(SECRET_PREFIX);
                require(is_revision || is_deleting(old) || !new.is_null() && !is_deleting(new), "deleted on the host");
            } else if old.is_null() {
                let object = self.stores[HOST].get(&federated_path(path));
                require(object["metadata"]["finalizers"][0] == SYNC_FINALIZER, "created before the finalizer");
                self.ours.insert(uid(new));
                self.created.push(name);
            } else if !is_deleting(old) && (new.is_null() || is_deleting(new)) && !is_kubernetes_own(path) {
                let is_last = MEMBERS.iter().all(|member| !self.stores[member].objects.contains_key(path));
                let what = if is_last { "the last copy is gone, unasked" } else { "deleted unasked" };
                require(self.ours.contains(&uid(old)), "deleted, but it was not ours");
                require(self.given_up.iter().any(|prefix| name.starts_with(prefix)), what);
                self.deleted.push(name);
            }
        }
    }
}

fn federated_path(path: &str) -> String {
    let [plural, namespace, name] = parts(path);
    format!("federated{plural}/{}/{name}", if plural == "namespaces" { name } else { namespace })
}

fn is_kubernetes_own(path: &str) -> bool {
    matches!(parts(path), ["serviceaccounts", _, "default"] | ["configmaps", _, "kube-root-ca.crt"])
}
