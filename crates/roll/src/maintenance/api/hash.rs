//! The parts of a Plan's hash, as system-upgrade-controller computes them. With any other hash, every node would rerun.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::keys::DIGEST;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The suffix that `kubectl create secret --append-hash` gives.
pub fn secret_hash(secret: &Value) -> String {
    let field = |path| secret.pointer(path).cloned().unwrap_or_default();
    let mut fields = BTreeMap::from([("data", field("/data")), ("kind", json!("Secret"))]);
    fields.extend([("name", field("/metadata/name")), ("type", field("/type"))]);
    fields.extend(secret.get("immutable").map(|immutable| ("immutable", immutable.clone())));
    let consonant =
        |digit| "013ae".chars().zip("ghkmt".chars()).find(|(from, _)| *from == digit).map_or(digit, |it| it.1);
    hex(&Sha256::digest(json!(fields).to_string())).chars().take(10).map(consonant).collect()
}

/// The values of the fields that the Plan's digest annotation names. Of a list, only the first item counts.
pub fn digest_fields(plan: &Value) -> String {
    let paths = plan.pointer("/metadata/annotations").and_then(|it| it.get(DIGEST)?.as_str()).unwrap_or_default();
    let value = |path: &str| {
        let value = path.split('.').try_fold(plan, |value, name| value.get(name))?;
        let first = value.as_array().map_or(Some(value), |items| items.first()).filter(|it| !it.is_null())?;
        Some(as_go_prints(first).trim().to_owned())
    };
    paths.split(',').filter_map(value).collect()
}

fn as_go_prints(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(as_go_prints).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{name}:{}", as_go_prints(value)));
            format!("map[{}]", fields.collect::<Vec<_>>().join(" "))
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of kubectl's own tests.
    #[test]
    fn a_secret_hashes_as_in_kubectl() {
        let of = |data| secret_hash(&json!({"metadata": {"name": ""}, "type": "my-type", "data": data}));
        assert_eq!([of(json!({})), of(json!({"one": ""}))], ["t75bgf6ctb", "74bd68bm66"]);
    }
}
