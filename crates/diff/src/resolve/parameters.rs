//! Which value each parameter has.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Resolver;
use crate::Stack;
use crate::template::is_list_type;
use crate::value::{Address, Symbol, Text, Value};

/// Values that win over defaults. A null says that the value is not known, whatever the default.
pub type Values = BTreeMap<Text, Value>;

/// How the type of a parameter starts whose value is a name in SSM.
pub const SSM_TYPE: &str = "AWS::SSM::Parameter::Value";

/// The name of a call that holds a parameter and one side's default for it, where the two defaults differ.
pub const CHANGED_DEFAULT: &str = "Default";

/// What CloudFormation answers for a `NoEcho` parameter.
const MASKED: &str = "****";

/// The values for the deployed and the desired stack, if they are not nested.
///
/// A deployed stack keeps its values, unless they are a default that changes. A deployed *file* has none of its own,
/// so it takes `given`, and over that `given_deployed`.
pub fn outermost_values(
    (deployed, desired): (Option<&Stack>, Option<&Stack>),
    given: &BTreeMap<String, String>,
    given_deployed: &BTreeMap<String, String>,
    notes: &mut Vec<String>,
) -> (Values, Values) {
    let live = |stack: Option<&Stack>| stack.and_then(|stack| stack.live_parameters.as_ref()).map(values);
    let mut old = live(deployed).unwrap_or_else(|| values(given));
    old.extend(values(given_deployed));
    let mut new = live(desired).or(live(deployed).map(|_| old.clone())).unwrap_or_default();
    if let (Some(deployed), Some(desired)) = (deployed, desired.filter(|stack| stack.live_parameters.is_none())) {
        new.retain(|name, value| {
            let default = |stack: &Stack| stack.template.root.at(&["Parameters", name, "Default"]).clone();
            let (before, after) = (default(deployed), default(desired));
            let follows = *value == before && before != after && !after.is_null() && !given.contains_key(&**name);
            notes.extend(follows.then(|| {
                format!("The parameter {name} is taken to follow its new default. If your deployment keeps previous values, give the old one with --parameter.")
            }));
            !follows
        });
    }
    new.extend(values(given));
    (old, new)
}

fn values(texts: &BTreeMap<String, String>) -> Values {
    let value = |text: &str| if text == MASKED { Value::Null } else { text.into() };
    texts.iter().map(|(name, text)| (Text::from(&**name), value(text))).collect()
}

pub(super) fn bind(resolver: &mut Resolver<'_>, key: &Text, stack: &Stack, values: &Values) -> FxHashMap<Text, Value> {
    let mut bound = FxHashMap::default();
    for (name, declaration) in stack.template.root.get("Parameters").entries() {
        let given = values.get(name).unwrap_or(declaration.get("Default"));
        let mut value = match given {
            Value::Null => Symbol::Input(Address { stack: key.clone(), id: name.clone() }).into(),
            _ => typed(declaration.get("Type").text().unwrap_or_default(), given),
        };
        if resolver.no_echo.contains(name) {
            resolver.secrets.extend(
                [given.revealed(), declaration.get("Default")].into_iter().filter_map(Value::text).map(Text::from),
            );
            value = Symbol::Secret(value.revealed().clone()).into();
        }
        bound.insert(name.clone(), value);
    }
    bound
}

fn typed(kind: &str, value: &Value) -> Value {
    let is_list = is_list_type(kind);
    match value {
        _ if kind.starts_with(SSM_TYPE) => Value::call("SSM", value.clone()),
        Value::Text(text) if is_list => Value::list(text.split(',').map(|item| item.trim().into())),
        Value::Symbol(_) if is_list => super::functions::split(",", value),
        _ => value.clone(),
    }
}
