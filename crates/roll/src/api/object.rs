//! What reading the specs of custom resources has in common.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Why a spec cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, message: impl ToString) -> Self {
        Self { field: field.into(), message: message.to_string() }
    }
}

/// Reads the part of an object that is at `field`. As on an API server, what is null is absent.
pub(crate) fn decode<T: DeserializeOwned + Default>(field: &str, value: Option<&Value>) -> Result<T, Invalid> {
    let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(T::default()) };
    serde_path_to_error::deserialize(without_nulls(value)).map_err(|error| {
        let inner = error.path().to_string();
        Invalid::new(if inner == "." { field.to_owned() } else { format!("{field}.{inner}") }, error.inner())
    })
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// A label selector. Any other field is an error, since ignoring it would select everything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn into_selector(self, field: &str) -> Result<Selector, Invalid> {
        let requirement = |(index, Requirement { key, operator, values })| match (operator, values.is_empty()) {
            (Operator::In, false) => Ok(Expression::In(key, values)),
            (Operator::NotIn, false) => Ok(Expression::NotIn(key, values)),
            (Operator::Exists, true) => Ok(Expression::Exists(key)),
            (Operator::DoesNotExist, true) => Ok(Expression::DoesNotExist(key)),
            _ => Err(Invalid::new(
                format!("{field}.matchExpressions[{index}].values"),
                "In and NotIn need values, and Exists and DoesNotExist take none",
            )),
        };
        let labels = self.match_labels.into_iter().map(|(key, value)| Ok(Expression::Equal(key, value)));
        labels.chain(self.match_expressions.into_iter().enumerate().map(requirement)).collect()
    }
}

/// An `http` or `https` URL. It may hold a password, so the error does not quote it.
pub fn parse_url(text: &str) -> Result<reqwest::Url, &'static str> {
    let url = reqwest::Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write a URL that starts with http:// or https://")
}
