//! The volumes that pods mount.

use serde_json::{Value, json};

use super::Mount;
use crate::tls::Keys;

pub(super) fn claim_volume(name: &str, claim: &str) -> Value {
    json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})
}

/// Whatever the Secret calls its keys, the files have the same names.
pub(super) fn tls_volume(keys: &Option<Keys>, Mount { volume: name, stem, .. }: Mount) -> Value {
    let Some(Keys { secret, names: [certificate, key, authority], .. }) = keys else { return Value::Null };
    let item = |key, ending| json!({"key": key, "path": format!("{stem}{ending}")});
    let items = [item(certificate, ".crt"), item(key, ".key"), item(authority, "-ca.crt")];
    json!({"name": name, "secret": {"secretName": secret, "items": items}})
}
