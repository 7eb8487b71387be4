//! Who owns which field of a copy, from its `metadata.managedFields`.
//!
//! Server-side apply removes a field that we stop sending only if our Apply entry is its one owner. Three kinds of
//! field are ours and yet not held like that, and are called loose here: those that KubeFed wrote, those of a copy that
//! we made with POST, and those that already had our value when we adopted the object. Before an apply that is to
//! remove a loose field, [`claim`] moves them all into our Apply entry.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::api::{FIELD_MANAGER, MANAGED, digest};

/// Such as `["f:spec", "f:ports", "k:{\"port\":80}"]`.
type Path<'a> = Vec<&'a str>;
type Set<'a> = BTreeSet<Path<'a>>;

const REPLICAS: &[&str] = &["f:spec", "f:replicas"];

/// Never claimed, whoever wrote them first: removing one would undo what a member has decided.
const MEMBERS_OWN: [&[&str]; 8] = [
    REPLICAS,
    &["f:spec", "f:clusterIP"],
    &["f:spec", "f:clusterIPs"],
    &["f:spec", "f:healthCheckNodePort"],
    &["f:spec", "f:volumeName"],
    &["f:spec", "f:claimRef"],
    &["f:metadata", "f:finalizers"],
    &["f:secrets"],
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    OurApply,
    OurUpdate,
    KubeFed,
    /// Somebody who wrote without declaring an interest, as an Apply would.
    OtherUpdate,
    Other,
}

struct Entry<'a> {
    writer: Writer,
    fields: Set<'a>,
    stored: &'a Value,
}

struct Owners<'a>(Vec<Entry<'a>>);

impl<'a> Owners<'a> {
    fn of(object: &'a Value) -> Self {
        let entries = object.pointer("/metadata/managedFields").and_then(Value::as_array).into_iter().flatten();
        Self(entries.map(Entry::read).collect())
    }

    fn fields_of(&self, writers: &[Writer]) -> Set<'a> {
        self.0.iter().filter(|entry| writers.contains(&entry.writer)).flat_map(|entry| entry.fields.clone()).collect()
    }

    fn loose(&self) -> Set<'a> {
        let mut loose = self.fields_of(&[Writer::OurUpdate, Writer::KubeFed]);
        loose.extend(&self.fields_of(&[Writer::OurApply]) & &self.fields_of(&[Writer::OtherUpdate]));
        loose.retain(|path| !is_members_own(path));
        loose
    }
}

impl<'a> Entry<'a> {
    fn read(stored: &'a Value) -> Self {
        let text = |name| stored.get(name).and_then(Value::as_str).unwrap_or_default();
        let fields = flatten(stored.get("fieldsV1").unwrap_or(&Value::Null));
        // KubeFed's entry is named after its binary. Other programs have that name, but do not write its label.
        let is_kubefed =
            |manager: &str| (manager == "controller-manager" || manager.contains("fed")) && has_label(&fields);
        let writer = match (text("manager"), text("operation"), text("subresource")) {
            (FIELD_MANAGER, "Apply", "") => Writer::OurApply,
            (FIELD_MANAGER, "Update", "") => Writer::OurUpdate,
            (manager, "Update", "") if is_kubefed(manager) => Writer::KubeFed,
            (_, "Update", "") => Writer::OtherUpdate,
            _ => Writer::Other,
        };
        Self { writer, fields, stored }
    }
}

/// All that needs remembering of a copy's fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// Of our fields and their values. It changes when somebody edits one of them, and not when a member fills in its
    /// own. The replica count is left out, since an autoscaler may own it.
    pub digest: u64,
    /// In the FieldsV1 format.
    loose: Option<Box<str>>,
}

impl Ownership {
    pub fn of(object: &Value) -> Self {
        let owners = Owners::of(object);
        let (ours, loose) = (owners.fields_of(&[Writer::OurApply, Writer::OurUpdate]), owners.loose());
        let values: Vec<_> =
            leaves(&ours).filter(|path| *path != REPLICAS).map(|path| (path, find(object, path))).collect();
        Self { digest: digest(&values), loose: (!loose.is_empty()).then(|| unflatten(&loose).to_string().into()) }
    }

    /// Whether applying `desired` would leave behind a field that it no longer has.
    pub fn needs_claim(&self, desired: &Value) -> bool {
        let loose: Option<Value> = self.loose.as_deref().and_then(|loose| serde_json::from_str(loose).ok());
        loose.is_some_and(|loose| flatten(&loose).iter().any(|path| find(desired, path).is_none()))
    }
}

/// Whether the request that created the object also wrote our label, as only a POST by us or by KubeFed does.
///
/// An entry has the time of its manager's last change, so the evidence is lost when KubeFed updates a copy.
pub fn shows_our_creation(object: &Value) -> bool {
    // These times are in UTC and whole seconds, so their text sorts as they do.
    let Some(created) = object.pointer("/metadata/creationTimestamp").and_then(Value::as_str) else { return false };
    let mut first = Owners::of(object).0;
    first.retain(|entry| entry.stored.get("time").and_then(Value::as_str).is_some_and(|time| time <= created));
    first.iter().any(|entry| matches!(entry.writer, Writer::OurUpdate | Writer::KubeFed) && has_label(&entry.fields))
        && first.iter().all(|entry| entry.writer != Writer::OtherUpdate || is_control_planes(entry))
}

/// Kubernetes' controllers write to a new Deployment or ServiceAccount within the second.
fn is_control_planes(entry: &Entry) -> bool {
    entry.stored.get("manager").is_some_and(|manager| manager == "kube-controller-manager")
}

fn has_label(fields: &Set) -> bool {
    let label = format!("f:{MANAGED}");
    fields.iter().any(|path| *path == ["f:metadata", "f:labels", &label])
}

/// The merge patch that makes our Apply entry the one owner of every loose field. It changes no value.
pub fn claim(object: &Value) -> Value {
    let owners = Owners::of(object);
    let loose = owners.loose();
    let absorbed = [Writer::OurApply, Writer::OurUpdate, Writer::KubeFed];
    // Paths mean something only at the version at which they were recorded.
    let recorded = absorbed.iter().find_map(|writer| owners.0.iter().find(|entry| entry.writer == *writer));
    let mut entries = vec![json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": recorded.map_or(object, |entry| entry.stored).get("apiVersion"),
        "fieldsType": "FieldsV1",
        "fieldsV1": unflatten(&(&owners.fields_of(&[Writer::OurApply]) | &loose)),
    })];
    for entry in owners.0.iter().filter(|entry| !absorbed.contains(&entry.writer)) {
        let mut stored = entry.stored.clone();
        if let (Writer::OtherUpdate, Some(fields)) = (entry.writer, stored.get_mut("fieldsV1")) {
            *fields = unflatten(&(&entry.fields - &loose));
        }
        entries.push(stored);
    }
    json!({"metadata": {"resourceVersion": object.pointer("/metadata/resourceVersion"), "managedFields": entries}})
}

/// `desired` as a merge patch that also removes what we own and no longer want, for a member that cannot apply it.
pub fn as_merge_patch(object: &Value, mut desired: Value) -> Value {
    let ours = Owners::of(object).fields_of(&[Writer::OurApply, Writer::OurUpdate, Writer::KubeFed]);
    for path in leaves(&ours).filter(|path| !is_members_own(path)) {
        // A merge patch replaces a list whole, so the path ends at the first one.
        set_null(&mut desired, path.iter().map_while(|step| step.strip_prefix("f:")));
    }
    for pointer in ["/spec/strategy", "/spec/updateStrategy"] {
        if let Some(strategy) = desired.pointer_mut(pointer).and_then(Value::as_object_mut)
            && matches!(strategy.get("type").and_then(Value::as_str), Some("Recreate" | "OnDelete"))
        {
            strategy.insert("rollingUpdate".into(), Value::Null);
        }
    }
    desired
}

/// Unless the field has a value.
fn set_null<'a>(mut value: &mut Value, names: impl Iterator<Item = &'a str>) {
    for name in names {
        if value.is_null() {
            *value = json!({});
        }
        let Some(map) = value.as_object_mut() else { return };
        value = map.entry(name).or_insert(Value::Null);
    }
}

fn is_members_own(path: &Path) -> bool {
    MEMBERS_OWN.iter().any(|own| path.starts_with(own))
}

fn flatten(tree: &Value) -> Set<'_> {
    let (mut set, mut pending) = (Set::new(), vec![(Path::new(), tree)]);
    while let Some((path, node)) = pending.pop() {
        let Some(children) = node.as_object() else { continue };
        for (step, child) in children.iter().filter(|(step, _)| *step != ".") {
            pending.push(([path.as_slice(), &[step]].concat(), child));
        }
        if !path.is_empty() && (children.is_empty() || children.contains_key(".")) {
            set.insert(path);
        }
    }
    set
}

fn unflatten(set: &Set) -> Value {
    let mut tree = Value::from(Map::new());
    for path in set {
        let itself = has_children(set, path).then_some(".");
        path.iter().copied().chain(itself).try_fold(&mut tree, |node, step| {
            Some(node.as_object_mut()?.entry(step).or_insert_with(|| Map::new().into()))
        });
    }
    tree
}

fn has_children<'a>(set: &Set<'a>, path: &Path<'a>) -> bool {
    set.range::<Path, _>(path..).nth(1).is_some_and(|next| next.starts_with(path))
}

fn leaves<'s, 'a>(set: &'s Set<'a>) -> impl Iterator<Item = &'s Path<'a>> {
    set.iter().filter(|path| !has_children(set, path))
}

fn find<'a>(object: &'a Value, path: &Path) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, step| match step.split_once(':')? {
        ("f", name) => value.get(name),
        ("k", key) => {
            let key: Map<String, Value> = serde_json::from_str(key).ok()?;
            // A template may leave part of a key, such as a port's protocol, to its default.
            let has_key = |item: &&Value| key.iter().all(|(name, part)| item.get(name).is_none_or(|own| own == part));
            value.as_array()?.iter().find(has_key)
        }
        ("v", item) => {
            let item: Value = serde_json::from_str(item).ok()?;
            value.as_array()?.iter().find(|other| **other == item)
        }
        (_, index) => value.get(index.parse::<usize>().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    fn service(entries: &[Value]) -> Value {
        json!({
            "metadata": {"labels": {MANAGED: "true"}, "managedFields": entries},
            "spec": {
                "clusterIP": "10.0.0.1",
                "type": "NodePort",
                "ports": [{"port": 80, "protocol": "TCP", "nodePort": 1}],
            },
        })
    }

    fn written() -> Value {
        json!({
            "f:metadata": {"f:labels": {".": {}, "f:kubefed.io/managed": {}}},
            "f:spec": {"f:type": {}, "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}}},
        })
    }

    #[test]
    fn only_a_change_to_our_own_fields_changes_the_digest() {
        let object = service(&[entry(FIELD_MANAGER, "Apply", written())]);
        let after = |pointer, value: Value| {
            let mut edited = object.clone();
            *edited.pointer_mut(pointer).unwrap() = value;
            Ownership::of(&edited).digest == Ownership::of(&object).digest
        };
        assert!(after("/spec/ports/0/nodePort", 2.into()) && after("/spec/clusterIP", "".into()));
        assert!(!after("/spec/type", "ClusterIP".into()) && !after("/spec/ports", json!([])));
    }

    #[test]
    fn a_claim_absorbs_kubefeds_entry_without_what_the_member_assigned() {
        let mut fields = written();
        fields["f:spec"]["f:clusterIP"] = json!({});
        let namesake = entry("controller-manager", "Update", json!({"f:status": {}}));
        let object = service(&[entry("controller-manager", "Update", fields), namesake.clone()]);

        let mut desired =
            json!({"metadata": object["metadata"], "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
        assert!(!Ownership::of(&object).needs_claim(&desired));
        desired["spec"]["ports"][0]["port"] = 81.into();
        assert!(Ownership::of(&object).needs_claim(&desired));

        let claimed = claim(&object);
        let entries = claimed["metadata"]["managedFields"].as_array().unwrap();
        assert_eq!((&entries[0]["fieldsV1"], &entries[1..]), (&written(), &[namesake][..]));
        assert!(!Ownership::of(&service(entries)).needs_claim(&desired));
    }

    #[test]
    fn a_claim_takes_shared_fields_from_an_update_but_not_from_an_apply() {
        let shared = json!({"f:spec": {"f:type": {}, "f:sessionAffinity": {}}});
        let others = [entry("kubectl", "Update", shared.clone()), entry("flux", "Apply", shared.clone())];
        let claimed = claim(&service(&[&[entry(FIELD_MANAGER, "Apply", written())], &others[..]].concat()));
        let entries = &claimed["metadata"]["managedFields"];
        assert_eq!(entries[1]["fieldsV1"], json!({"f:spec": {"f:sessionAffinity": {}}}));
        assert_eq!(entries[2]["fieldsV1"], shared);
    }

    #[test]
    fn a_merge_patch_removes_what_was_withdrawn() {
        let object = service(&[entry(FIELD_MANAGER, "Update", written())]);
        let patch = as_merge_patch(&object, json!({"metadata": {"labels": {MANAGED: "true"}}, "spec": {"type": "x"}}));
        assert_eq!(patch["spec"], json!({"type": "x", "ports": null}));
    }
}
