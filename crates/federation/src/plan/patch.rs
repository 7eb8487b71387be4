//! JSON Patch as KubeFed's library applied it. An RFC 6902 library would refuse what working manifests rely on:
//! `replace` adds a key that is missing, and a negative index counts from the end.

use serde_json::Value;

use crate::api::federated::{Edit, Operation};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    #[error("the template has no {0}: add it there, or override it whole")]
    NoParent(String),
    #[error("there is no such field to remove")]
    NoField,
    #[error("a list of {length} has no index {index}")]
    NoIndex { length: usize, index: String },
    #[error("{0} is neither a mapping nor a list")]
    Scalar(String),
}

pub fn apply(document: &mut Value, edit: &Edit) -> Result<(), PatchError> {
    let (parents, last) = edit.path.rsplit_once('/').unwrap_or(("", &edit.path));
    let (mut parent, mut walked) = (document, String::new());
    for token in parents.split('/').skip(1) {
        walked = format!("{walked}/{token}");
        let child = match parent {
            Value::Object(map) => map.get_mut(&unescape(token)),
            Value::Array(list) => position(token, list.len()).and_then(|index| list.get_mut(index)),
            _ => None,
        };
        parent = child.ok_or_else(|| PatchError::NoParent(walked.clone()))?;
    }
    match (parent, edit.op) {
        (Value::Object(map), Operation::Remove) => {
            map.remove(&unescape(last)).ok_or(PatchError::NoField)?;
        }
        (Value::Object(map), _) => drop(map.insert(unescape(last), edit.value.clone())),
        (Value::Array(list), Operation::Add) if last == "-" => list.push(edit.value.clone()),
        (Value::Array(list), op) => {
            let places = list.len() + usize::from(op == Operation::Add);
            let index = position(last, places)
                .ok_or_else(|| PatchError::NoIndex { length: list.len(), index: last.to_owned() })?;
            if op != Operation::Add {
                list.remove(index);
            }
            if op != Operation::Remove {
                list.insert(index, edit.value.clone());
            }
        }
        _ => return Err(PatchError::Scalar(walked)),
    }
    Ok(())
}

fn position(token: &str, places: usize) -> Option<usize> {
    let index: isize = token.parse().ok()?;
    let start = if index < 0 { places } else { 0 };
    start.checked_add_signed(index).filter(|index| *index < places)
}

fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Operation::*;
    use super::*;

    fn patched(op: Operation, path: &str) -> Result<Value, String> {
        let mut document = json!({"list": [1, 2], "map": {"a/b": 1}});
        apply(&mut document, &Edit { op, path: path.into(), value: 9.into() })
            .map(|()| document)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn replace_adds_a_missing_key_but_not_a_missing_parent() {
        assert_eq!(patched(Replace, "/map/new").unwrap()["map"], json!({"a/b": 1, "new": 9}));
        assert_eq!(patched(Replace, "/map/a~1b").unwrap()["map"], json!({"a/b": 9}));
        assert!(patched(Replace, "/absent/new").unwrap_err().starts_with("the template has no /absent"));
        assert!(patched(Remove, "/map/new").is_err());
        assert!(patched(Add, "/list/0/deeper").is_err());
    }

    #[test]
    fn indexes_count_from_either_end_and_stay_in_range() {
        let list = |op, index| patched(op, &format!("/list/{index}")).map(|document| document["list"].clone());
        assert_eq!(list(Replace, "-1"), Ok(json!([1, 9])));
        assert_eq!(list(Remove, "-2"), Ok(json!([2])));
        assert_eq!(list(Add, "0"), Ok(json!([9, 1, 2])));
        for end in ["-", "-1", "2"] {
            assert_eq!(list(Add, end), Ok(json!([1, 2, 9])));
        }
        for outside in ["2", "-3", "-", "x", "-99999999999999999999"] {
            assert_eq!(list(Replace, outside), Err(format!("a list of 2 has no index {outside}")));
        }
    }
}
