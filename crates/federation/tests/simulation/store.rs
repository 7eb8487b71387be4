//! One cluster's objects, with versions, finalizers, field owners and watches. Objects are named
//! `PLURAL/NAMESPACE/NAME`, with an empty namespace for those outside any.

use std::collections::BTreeMap;

use futures::channel::mpsc::UnboundedSender;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

/// The objects of a list or a watch.
#[derive(Clone)]
pub struct Selection {
    /// Such as `secrets/` or `secrets/shop/`.
    pub prefix: String,
    pub name: Option<String>,
    pub label: Option<(String, String)>,
}

impl Selection {
    pub fn matches(&self, path: &str, object: &Value) -> bool {
        let metadata = &object["metadata"];
        path.starts_with(&self.prefix)
            && metadata.is_object()
            && self.name.as_ref().is_none_or(|name| metadata["name"] == *name)
            && self.label.as_ref().is_none_or(|(label, value)| metadata["labels"][label] == *value)
    }

    fn event(&self, Change { path, old, new, version }: &Change) -> Option<String> {
        let (kind, mut object) = match (self.matches(path, old), self.matches(path, new)) {
            (false, false) => return None,
            (false, true) => ("ADDED", new.clone()),
            (true, true) => ("MODIFIED", new.clone()),
            (true, false) => ("DELETED", old.clone()),
        };
        object["metadata"]["resourceVersion"] = version.to_string().into();
        Some(format!("{}\n", json!({"type": kind, "object": object})))
    }
}

/// Null stands for no object.
pub struct Change {
    pub path: String,
    pub old: Value,
    pub new: Value,
    version: usize,
}

pub struct Store {
    pub objects: BTreeMap<String, Value>,
    pub changes: Vec<Change>,
    pub watches: Vec<(Selection, UnboundedSender<String>)>,
    started: Instant,
}

impl Store {
    pub fn new() -> Self {
        Self { objects: BTreeMap::new(), changes: Vec::new(), watches: Vec::new(), started: Instant::now() }
    }

    pub fn get(&self, path: &str) -> Value {
        self.objects.get(path).cloned().unwrap_or_default()
    }

    pub fn paths(&self, prefix: &str) -> Vec<String> {
        self.objects.keys().filter(|path| path.starts_with(prefix)).cloned().collect()
    }

    pub fn watch(&mut self, selection: Selection, after_version: usize, events: UnboundedSender<String>) {
        for event in self.changes[after_version..].iter().filter_map(|change| selection.event(change)) {
            events.unbounded_send(event).unwrap();
        }
        self.watches.push((selection, events));
    }

    pub fn create(&mut self, path: &str, mut object: Value, manager: &str) -> Value {
        let entry = self.owner_entry(manager, "Update", &object);
        let [plural, namespace, name] = parts(path);
        let metadata = &mut object["metadata"];
        metadata["name"] = name.into();
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        metadata["uid"] = format!("uid-{:?}-{path}-{}", self.started.elapsed(), self.changes.len()).into();
        (metadata["generation"], metadata["creationTimestamp"]) = (1.into(), self.now());
        metadata["managedFields"] = json!([entry]);
        if plural == "customresourcedefinitions" {
            object["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
        }
        self.put(path, object)
    }

    pub fn merge(&mut self, path: &str, patch: &Value) -> Value {
        let mut object = self.objects[path].clone();
        merge(&mut object, patch);
        self.put(path, object)
    }

    /// A forced server-side apply, in which lists are atomic.
    pub fn apply(&mut self, path: &str, body: &Value, manager: &str) -> Value {
        let mut object = self.objects[path].clone();
        let entries = object["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
        let (own, mut others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry["manager"] == manager && entry["operation"] == "Apply");
        others.push(self.owner_entry(manager, "Apply", body));
        for entry in own {
            remove_unowned(&mut object, &entry["fieldsV1"], others.iter().map(|it| &it["fieldsV1"]).collect());
        }
        merge(&mut object, body);
        object["metadata"]["managedFields"] = others.into();
        self.put(path, object)
    }

    pub fn delete(&mut self, path: &str) {
        let mut object = self.objects[path].clone();
        object["metadata"]["deletionTimestamp"] = self.now();
        self.put(path, object);
    }

    pub fn put(&mut self, path: &str, mut object: Value) -> Value {
        let (old, version) = (self.get(path), self.changes.len() + 1);
        let request = |object: &Value| (object["spec"].clone(), is_deleting(object));
        if !old.is_null() && request(&old) != request(&object) {
            object["metadata"]["generation"] = (old["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let is_gone = is_deleting(&object) && object["metadata"]["finalizers"][0].is_null();
        let change =
            Change { path: path.into(), old, new: if is_gone { Value::Null } else { object.clone() }, version };
        self.watches
            .retain(|(selection, events)| selection.event(&change).is_none_or(|it| events.unbounded_send(it).is_ok()));
        self.changes.push(change);
        if is_gone {
            self.objects.remove(path);
            self.delete_contents(path);
        } else {
            self.objects.insert(path.into(), object.clone());
        }
        object
    }

    /// Of a Namespace or a CRD that has gone.
    fn delete_contents(&mut self, container: &str) {
        let [plural, _, name] = parts(container);
        let defined = name.split('.').next().filter(|_| plural == "customresourcedefinitions");
        for path in self.paths("") {
            if plural == "namespaces" && parts(&path)[1] == name || defined == Some(parts(&path)[0]) {
                self.delete(&path);
            }
        }
        self.watches.retain(|(selection, _)| selection.prefix.split('/').next() != defined);
    }

    fn now(&self) -> Value {
        json!(jiff::Timestamp::from_second(self.started.elapsed().as_secs().try_into().unwrap()).unwrap())
    }

    fn owner_entry(&self, manager: &str, operation: &str, body: &Value) -> Value {
        let mut fields = field_set(body);
        let server_fields = json!({"f:name": null, "f:namespace": null, "f:uid": null, "f:resourceVersion": null});
        merge(&mut fields, &json!({"f:apiVersion": null, "f:kind": null, "f:metadata": server_fields}));
        json!({"manager": manager, "operation": operation, "time": self.now(), "fieldsV1": fields})
    }
}

pub fn parts(path: &str) -> [&str; 3] {
    Vec::from_iter(path.split('/')).try_into().unwrap()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut target[name], value),
        }
    }
}

fn field_set(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    fields.map(|(name, value)| (format!("f:{name}"), field_set(value))).collect::<Map<_, _>>().into()
}

fn remove_unowned(object: &mut Value, withdrawn: &Value, owners: Vec<&Value>) {
    for (step, children) in withdrawn.as_object().into_iter().flatten().filter(|(step, _)| *step != ".") {
        let (name, owners) =
            (step.trim_start_matches("f:"), Vec::from_iter(owners.iter().filter_map(|owner| owner.get(step))));
        match object.get_mut(name) {
            Some(child) if child.is_object() => remove_unowned(child, children, owners),
            Some(_) if owners.is_empty() => drop(object.as_object_mut().unwrap().remove(name)),
            _ => {}
        }
    }
}
