//! The parameters whose deployed value is not known, and the values that are worth trying for each.

use std::collections::{BTreeMap, BTreeSet};

use super::Scenario;
use super::uses::{Use, Uses};
use crate::Stack;
use crate::compare::pass::{Assumed, Comparison};
use crate::format::Presenter;
use crate::resolve::{CHANGED_DEFAULT, SSM_TYPE};
use crate::value::{Address, Symbol, Text, Value, side_by_side};

pub struct FreeParameters(BTreeMap<Address, Parameter>);

struct Parameter {
    /// The deployed and the desired default. Both are null if the deployed stack must have been given a value.
    defaults: (Value, Value),
    /// Those of the deployed template, which are all that the stack can have now. Empty if any value is allowed.
    allowed: BTreeSet<Text>,
    is_deployed: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Assumption {
    /// Each side takes its own default.
    Default,
    Is(Text),
    /// A value that equals none of those that conditions compare it with.
    Other,
}

pub struct Variable {
    pub address: Address,
    /// The default comes first, if there is one.
    pub choices: Vec<Choice>,
    pub has_default: bool,
}

pub struct Choice {
    pub assumption: Assumption,
    /// How the report names it. None if it stands for all the values that no other choice names.
    pub label: Option<String>,
}

impl FreeParameters {
    /// A live stack settles every value, and so does the user for those that are given.
    pub fn of(comparison: &Comparison<'_>) -> Self {
        let is_given = |name: &str| {
            comparison.options.parameters.contains_key(name)
                || comparison.options.deployed_parameters.contains_key(name)
        };
        let mut free = BTreeMap::new();
        for (key, old, new) in comparison.matches {
            if old.iter().chain(new).any(|stack| stack.live_parameters.is_some()) {
                continue;
            }
            let has_choices = old.iter().chain(new).any(|stack| makes_choices(stack));
            let declared = |stack: &Option<&Stack>| stack.map(|it| it.template.root.get("Parameters").clone());
            let (old, new) = (declared(old).unwrap_or_default(), declared(new).unwrap_or_default());
            for (name, old, new) in side_by_side(&old, &new).filter(|(name, ..)| !is_given(name)) {
                let is_from_ssm = |it: &&Value| it.get("Type").text().is_some_and(|kind| kind.starts_with(SSM_TYPE));
                // Without any of these, it is unknown in every pass, and decides nothing.
                let has_values = |it: &&Value| !it.get("Default").is_null() || !it.get("AllowedValues").is_null();
                if (has_choices || [old, new].iter().any(has_values)) && ![old, new].iter().any(is_from_ssm) {
                    free.insert(Address { stack: key.clone(), id: name.clone() }, Parameter::new(old, new));
                }
            }
        }
        Self(free)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: &Address) -> bool {
        self.0.contains_key(address)
    }

    /// Whether the deployed stack has a value for it, which may differ from the default.
    pub fn is_deployed(&self, address: &Address) -> bool {
        self.0.get(address).is_some_and(|parameter| parameter.is_deployed)
    }

    /// Those that the scenario does not name take their defaults.
    pub fn assuming(&self, scenario: &Scenario) -> Assumed {
        let values = self.0.iter().map(|(address, parameter)| match scenario.get(address) {
            None | Some(Assumption::Default) => {
                (address.clone(), parameter.defaults.0.clone(), parameter.defaults.1.clone())
            }
            Some(Assumption::Is(text)) => (address.clone(), Value::Text(text.clone()), Value::Text(text.clone())),
            Some(Assumption::Other) => (address.clone(), Value::Null, Value::Null),
        });
        let others = scenario.iter().filter(|(_, assumption)| **assumption == Assumption::Other);
        Assumed { values: values.collect(), unlike_any: others.map(|(address, _)| address.clone()).collect() }
    }

    /// Every one is unknown. One whose default changes differs between the sides, so that its users count as edited.
    pub fn left_open(&self) -> Assumed {
        let values = self.0.iter().map(|(address, Parameter { defaults: (old, new), .. })| {
            let with_default = |default: &Value| {
                Value::call(CHANGED_DEFAULT, Value::list([Symbol::Input(address.clone()).into(), default.clone()]))
            };
            let [old, new] = [old, new].map(|default| if old == new { Value::Null } else { with_default(default) });
            (address.clone(), old, new)
        });
        Assumed { values: values.collect(), ..Assumed::default() }
    }

    /// Leaves out a parameter for which the pass with the defaults has tried all that there is to try.
    pub fn variables(&self, uses: &Uses, presenter: &Presenter<'_>) -> Vec<Variable> {
        let variable = |(address, usage): (&Address, &Use)| {
            let parameter = self.0.get(address)?;
            let choices = parameter.choices(usage, &|text| presenter.parameter_value(&address.id, text));
            let has_default = !parameter.defaults.0.is_null();
            let is_settled = match &*choices {
                [] => true,
                [only] => has_default || only.assumption == Assumption::Other,
                _ => false,
            };
            (!is_settled).then(|| Variable { address: address.clone(), choices, has_default })
        };
        uses.iter().filter_map(variable).collect()
    }
}

fn makes_choices(stack: &Stack) -> bool {
    ["Conditions", "Mappings"].iter().any(|section| !stack.template.root.get(section).is_null())
        || stack.children.values().flatten().any(makes_choices)
}

impl Parameter {
    fn new(old: &Value, new: &Value) -> Self {
        let earliest = if old.is_null() { new } else { old };
        let (before, after) = (earliest.get("Default"), new.get("Default"));
        let allowed = earliest.get("AllowedValues").items().iter().filter_map(Value::text).map(Text::from);
        Self {
            defaults: (before.clone(), if before.is_null() || after.is_null() { before } else { after }.clone()),
            allowed: allowed.collect(),
            is_deployed: !old.is_null(),
        }
    }

    fn choices(&self, usage: &Use, label: &dyn Fn(&str) -> String) -> Vec<Choice> {
        let is_limited = !self.allowed.is_empty();
        let mut named: BTreeSet<&Text> = usage.compared.iter().chain(usage.rows.iter().flatten()).collect();
        named.retain(|text| !is_limited || self.allowed.contains(*text));
        named.extend(self.allowed.iter().filter(|_| usage.is_value));
        let mut rest = self.allowed.iter().filter(|text| !named.contains(text));
        let is_rest_one_value = rest.clone().count() == 1;
        // A lookup fails for any other value.
        let mut needs_rest = usage.is_value || !usage.compared.is_empty();
        let choice = |text: &Text, is_rest: bool| Choice {
            assumption: Assumption::Is(text.clone()),
            label: (!is_rest || is_rest_one_value).then(|| label(text)),
        };
        let mut choices = Vec::new();
        let mut default = None;
        match &self.defaults {
            (Value::Null, _) => {}
            (Value::Text(old), Value::Text(new)) if old == new => {
                let is_rest = needs_rest && !usage.is_value && !named.contains(old);
                needs_rest &= !is_rest;
                default = Some(old);
                choices.push(choice(old, is_rest));
            }
            _ => choices.push(Choice { assumption: Assumption::Default, label: Some("its default".to_owned()) }),
        }
        choices.extend(named.iter().filter(|text| Some(**text) != default).map(|text| choice(text, false)));
        if needs_rest && is_limited {
            choices.extend(rest.next().map(|text| choice(text, true)));
        } else if needs_rest {
            choices.push(Choice { assumption: Assumption::Other, label: None });
        }
        choices
    }
}
