//! The objects that a workload's pods refer to.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::{Kind, kind};

/// A field, the field in it that has a name, and the kind of what it names.
static FIELDS: [(&str, &str, &Kind); 8] = [
    ("configMap", "name", &kind::CONFIG_MAP),
    ("configMapKeyRef", "name", &kind::CONFIG_MAP),
    ("configMapRef", "name", &kind::CONFIG_MAP),
    ("secret", "name", &kind::SECRET),
    ("secret", "secretName", &kind::SECRET),
    ("secretKeyRef", "name", &kind::SECRET),
    ("secretRef", "name", &kind::SECRET),
    ("persistentVolumeClaim", "claimName", &kind::CLAIM),
];

/// The plural of a core kind, and a name.
pub type References = BTreeSet<(String, String)>;

/// What containers read or mount. `value` is an object, or any part of one.
pub fn mounted(value: &Value) -> References {
    let mut found = References::new();
    visit(value, &mut |field, child| {
        for (_, name, kind) in FIELDS.iter().filter(|(known, ..)| *known == field) {
            found.extend(reference(kind, child.get(name)));
        }
    });
    found
}

/// As [`mounted`], with the pods' account and the Secrets for pulling their images.
pub fn needed(value: &Value) -> References {
    let mut found = mounted(value);
    visit(value, &mut |field, child| match field {
        "serviceAccountName" if child != "default" => found.extend(reference(&kind::SERVICE_ACCOUNT, Some(child))),
        "nodePublishSecretRef" => found.extend(reference(&kind::SECRET, child.get("name"))),
        "imagePullSecrets" => {
            found.extend(
                child.as_array().into_iter().flatten().filter_map(|it| reference(&kind::SECRET, it.get("name"))),
            );
        }
        _ => {}
    });
    found
}

fn reference(kind: &Kind, name: Option<&Value>) -> Option<(String, String)> {
    Some((kind.qualified(), name?.as_str().filter(|name| !name.is_empty())?.to_owned()))
}

fn visit(root: &Value, see: &mut impl FnMut(&str, &Value)) {
    let mut pending = vec![root];
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        for (field, child) in value.as_object().into_iter().flatten() {
            see(field, child);
            pending.push(child);
        }
    }
}
