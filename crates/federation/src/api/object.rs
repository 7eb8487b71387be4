//! Reading one object. It cannot fail: a spec that makes no sense becomes a value that says why.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub type Labels = BTreeMap<String, String>;

/// An object's namespace, which may be empty, and its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_start_matches('/'))
    }
}

/// Tells an object from an earlier or later one of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(Box<str>);

impl Uid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// Changes with every write to an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceVersion(Box<str>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: ResourceVersion,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Meta {
    /// Of the object in `json`.
    pub fn of(json: &str) -> Self {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        serde_json::from_str::<Head>(json).map(|head| head.metadata).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|present| present == finalizer)
    }

    pub fn is_marked(&self, annotation: &str) -> bool {
        self.annotations.get(annotation).is_some_and(|value| value == "true")
    }
}

/// What is wrong with a field, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub fn unless(is_valid: bool, field: &str, problem: &str) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::new(field, problem)) }
    }
}

pub trait Spec: Sized {
    /// What a user who left the spec out should write.
    const CONTENTS: &str;

    fn read(json: &str, meta: &Meta) -> Result<Self, Invalid>;
}

#[derive(Debug)]
pub struct Object<S, T> {
    pub meta: Meta,
    pub spec: Result<S, Invalid>,
    /// The default if it is absent or unreadable, since we are about to write it.
    pub status: T,
    /// Top-level fields that mean nothing here.
    pub strays: Vec<String>,
}

impl<S: Spec, T: Default + DeserializeOwned> Object<S, T> {
    pub fn parse(json: &str) -> Self {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        let mut take = |name| fields.remove(name).map(RawValue::get).filter(|json| *json != "null");
        let mut meta: Meta = take("metadata").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        // kubectl keeps a second copy of the whole object among the others.
        meta.annotations.retain(|name, _| name.starts_with("kubefed.io/") || name.starts_with("stanchion.dev/"));
        if meta.annotations.is_empty() {
            meta.annotations = Labels::new();
        }
        let spec = match take("spec") {
            Some(json) => S::read(json, &meta),
            None => Err(Invalid::new("spec", format!("it is missing: add it, with {}", S::CONTENTS))),
        };
        let status = take("status").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let strays = fields.into_keys().filter(|name| name != "apiVersion" && name != "kind").collect();
        Self { meta, spec, status, strays }
    }
}

/// For a spec in which a null is an absent field. CRDs without a schema, such as KubeFed's first, store nulls.
pub fn decode_spec<T: DeserializeOwned>(json: &str) -> Result<T, Invalid> {
    let mut spec = decode("spec", json)?;
    drop_nulls(&mut spec);
    decode("spec", &spec.to_string())
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Reads the JSON of the field `root`. An error has the whole path, and never the value, which may be a secret.
pub fn decode<'a, T: Deserialize<'a>>(root: &str, json: &'a str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let field = format!("{root}.{}", error.path()).trim_matches('.').to_owned();
        let message = error.inner().to_string();
        let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
        let problem = match message.rsplit_once(", expected ") {
            Some((_, expected)) if expected.starts_with("struct ") => "expected a mapping".to_owned(),
            Some((_, "i32" | "i64")) => "expected a whole number".to_owned(),
            Some((_, "u32" | "u64" | "usize")) => "expected a whole number that is not negative".to_owned(),
            Some((_, expected)) => format!("expected {}", expected.replace("a sequence", "a list")),
            None => message.to_owned(),
        };
        Invalid { field, problem }
    })
}
