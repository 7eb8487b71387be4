//! One spelling for values that mean the same: sets in order, policies with lists throughout, user data decoded.

use crate::format::user_data::decode_base64;
use crate::schema::Schema;
use crate::value::Value;

/// In a policy's statement, each of these is a set, and one item may stand for it.
const POLICY_SETS: [&str; 8] =
    ["Action", "NotAction", "Resource", "NotResource", "AWS", "Service", "Federated", "CanonicalUser"];

/// A list is called by the key that it is under.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    schema: &'a Schema,
    pub key: &'a str,
    in_policy: bool,
}

impl<'a> Place<'a> {
    pub fn top(schema: &'a Schema) -> Self {
        Self { schema, key: "", in_policy: false }
    }

    pub fn below(self, key: Option<&'a str>) -> Self {
        Self { key: key.unwrap_or_default(), in_policy: self.in_policy || key == Some("Statement"), ..self }
    }

    pub fn is_unordered(self) -> bool {
        !self.key.is_empty() && (self.in_policy || self.schema.is_unordered(self.key))
    }
}

pub fn canonical(value: &Value, schema: &Schema) -> Value {
    canonical_at(value, Place::top(schema))
}

pub fn canonical_at(value: &Value, place: Place<'_>) -> Value {
    changed(value, place).unwrap_or_else(|| value.clone())
}

fn changed(value: &Value, place: Place<'_>) -> Option<Value> {
    if let Some([test, yes, no]) = value.choice() {
        let branch = |value: &Value| canonical_at(value, place);
        return Some(Value::call("Fn::If", Value::list([test.clone(), branch(yes), branch(no)])));
    }
    let is_set = place.in_policy && (place.key == "Statement" || POLICY_SETS.contains(&place.key));
    match value {
        Value::Null => None,
        Value::Text(_) | Value::Map(_) | Value::Symbol(_) if is_set => {
            changed(&Value::list([value.clone()]), place).or_else(|| Some(Value::list([value.clone()])))
        }
        Value::Text(text) if place.key == "UserData" => {
            Some(Value::call("Fn::Base64", String::from_utf8(decode_base64(text)?).ok()?.into()))
        }
        Value::Text(_) | Value::Symbol(_) => None,
        Value::List(_) | Value::Map(_) => {
            let inner = value.with_children(|key, child| changed(child, place.below(key.map(|key| &**key))));
            let items = inner.as_ref().unwrap_or(value).items();
            if items.is_sorted() || !place.is_unordered() {
                return inner;
            }
            let mut items = items.to_vec();
            items.sort();
            Some(Value::list(items))
        }
    }
}
