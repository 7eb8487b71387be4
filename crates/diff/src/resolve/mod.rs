//! Evaluates templates: parameters, mappings and conditions are applied where they are known.
//!
//! A child's parameters are its parent's values, and a parent's `Outputs.X` is its child's value. So a reference names
//! the resource that it ends at, whichever stacks it passes through.

mod functions;
mod parameters;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use stanchion_input::Error;

pub use parameters::{SSM_TYPE, Values, outermost_values};

use crate::template::{NESTED_STACK, is_macro_key};
use crate::value::{Address, Symbol, Text, Value};
use crate::{Stack, Template};

/// How much one side may grow, in values and bytes together, as parameters, conditions and outputs are filled in.
const MAX_GROWTH: usize = 64 << 20;
const MAX_DEPTH: usize = 256;

/// One stack of one side.
pub struct Resolved<'a> {
    pub stack: &'a Stack,
    /// Those that exist, or may: the others have a false condition.
    pub resources: BTreeMap<Text, Resource>,
    pub outputs: Value,
    /// The nested-stack resources that lead here and are retained when deleted.
    pub retained_with: Vec<Address>,
}

#[derive(Clone)]
pub struct Resource {
    pub kind: Text,
    /// `Properties` and the other attributes. It has a `Condition` only if that is not known.
    pub body: Value,
}

/// Resolves the stacks of one side.
#[derive(Default)]
pub struct Resolver<'a> {
    pub region: Option<&'a str>,
    /// The names of `NoEcho` parameters on either side.
    pub no_echo: BTreeSet<Text>,
    /// By key: the logical IDs that lead to the stack.
    pub stacks: BTreeMap<Text, Resolved<'a>>,
    /// The values that `NoEcho` parameters were found to have.
    pub secrets: BTreeSet<Text>,
    growth: usize,
    depth: usize,
    fault: Option<Error>,
}

impl<'a> Resolver<'a> {
    pub fn new(region: Option<&'a str>, no_echo: BTreeSet<Text>) -> Self {
        Self { region, no_echo, ..Self::default() }
    }

    pub fn add(&mut self, key: Text, stack: &'a Stack, values: &Values) -> Result<(), Error> {
        Scope::new(self, key, stack, values).finish();
        self.fault.take().map_or(Ok(()), Err)
    }
}

/// One value of a template, without regard to other stacks.
pub fn alone(template: &Template, parameters: &BTreeMap<String, String>, region: &str, value: &Value) -> Value {
    let stack = Stack::new("", template.clone());
    let values = parameters.iter().map(|(name, value)| (Text::from(&**name), Value::from(&**value))).collect();
    Scope::new(&mut Resolver::new(Some(region), BTreeSet::new()), "".into(), &stack, &values).resolve(value)
}

/// What names mean within one stack.
struct Scope<'a, 'r> {
    resolver: &'r mut Resolver<'a>,
    key: Text,
    stack: &'a Stack,
    retained_with: Vec<Address>,
    parameters: FxHashMap<Text, Value>,
    conditions: FxHashMap<Text, Value>,
    /// The outputs of children. Null while one is being resolved, so that a cycle ends.
    children: FxHashMap<Text, Value>,
}

impl<'a, 'r> Scope<'a, 'r> {
    fn new(resolver: &'r mut Resolver<'a>, key: Text, stack: &'a Stack, values: &Values) -> Self {
        let parameters = parameters::bind(resolver, &key, stack, values);
        let (conditions, children) = Default::default();
        Self { resolver, key, stack, retained_with: Vec::new(), parameters, conditions, children }
    }

    fn root(&self) -> &'a Value {
        &self.stack.template.root
    }

    fn address(&self, id: &str) -> Address {
        Address { stack: self.key.clone(), id: id.into() }
    }

    /// Adds the stack to the resolver, and returns its outputs.
    fn finish(mut self) -> Value {
        let declared = self.stack.template.resources().iter();
        let resources = declared.filter_map(|(id, raw)| Some((id.clone(), self.resource(id, raw)?))).collect();
        let declared = self.root().get("Outputs").entries().iter();
        let outputs = Value::map(declared.filter_map(|(id, raw)| Some((id.clone(), self.if_enabled(raw)?))));
        let Self { stack, retained_with, .. } = self;
        let resolved = Resolved { stack, resources, outputs: outputs.clone(), retained_with };
        self.resolver.stacks.insert(self.key, resolved);
        outputs
    }

    fn resource(&mut self, id: &Text, raw: &Value) -> Option<Resource> {
        if is_macro_key(id) {
            let kind = if &**id == "Fn::Transform" { id.clone() } else { "Fn::ForEach".into() };
            return Some(Resource { kind, body: Value::map([("Properties", self.resolve(raw))]) });
        }
        let Value::Text(kind) = raw.get("Type") else { return None };
        let mut body = self.if_enabled(raw)?.filtered(|key, value| match key {
            "Type" | "DependsOn" => false,
            "Properties" => value.symbol().is_some() || !value.entries().is_empty(),
            _ => true,
        });
        let needed = raw.get("DependsOn").one_or_many().iter().map(|id| match id.text() {
            Some(id) => Symbol::Resource(self.address(id), None).into(),
            None => id.clone(),
        });
        let needed: BTreeSet<Value> = needed.collect();
        if !needed.is_empty() {
            body.set(&["DependsOn"], Value::list(needed));
        }
        if **kind == *NESTED_STACK {
            if matches!(self.stack.children.get(id), Some(None)) {
                return None;
            }
            self.outputs_of(id);
        }
        Some(Resource { kind: kind.clone(), body })
    }

    /// A resource or an output, unless its condition is false.
    fn if_enabled(&mut self, raw: &Value) -> Option<Value> {
        let Some(name) = raw.get("Condition").text() else { return Some(self.resolve(raw)) };
        let condition = self.condition(name);
        if condition.is("false") {
            return None;
        }
        let mut resolved = self.resolve(&raw.filtered(|key, _| key != "Condition"));
        if !condition.is("true") {
            resolved.set(&["Condition"], condition);
        }
        Some(resolved)
    }

    fn condition(&mut self, name: &str) -> Value {
        if !self.conditions.contains_key(name) {
            let undefined = Value::call("Condition", name.into());
            self.conditions.insert(name.into(), undefined.clone());
            let definition = self.root().at(&["Conditions", name]);
            let value = if definition.is_null() { undefined } else { self.test(definition) };
            self.conditions.insert(name.into(), value);
        }
        let value = self.conditions.get(name).cloned().unwrap_or_default();
        self.filled_in(value)
    }

    /// Null if the child was not followed.
    fn outputs_of(&mut self, id: &str) -> Value {
        if let Some(outputs) = self.children.get(id) {
            return outputs.clone();
        }
        let Some(Some(child)) = self.stack.children.get(id) else { return Value::Null };
        self.children.insert(id.into(), Value::Null);
        let Some(resource) = self.if_enabled(self.root().at(&["Resources", id])) else { return Value::Null };
        let values = resource.at(&["Properties", "Parameters"]).entries().iter().cloned().collect();
        let retained = super::schema::keeps(resource.get("DeletionPolicy")).then(|| self.address(id));
        let mut scope = Scope::new(self.resolver, format!("{}/{id}", self.key).into(), child, &values);
        scope.retained_with = self.retained_with.iter().cloned().chain(retained).collect();
        let outputs = scope.finish();
        self.children.insert(id.into(), outputs.clone());
        outputs
    }

    /// Accounts for a value that is used once more. Values that double at each use would otherwise never be compared.
    fn filled_in(&mut self, value: Value) -> Value {
        if self.resolver.fault.is_none() && fits(&value, self.resolver.depth, &mut self.resolver.growth) {
            value
        } else {
            self.overflow()
        }
    }

    fn grow(&mut self, bytes: usize) -> bool {
        self.resolver.growth = self.resolver.growth.saturating_add(bytes);
        self.resolver.growth <= MAX_GROWTH
    }

    fn overflow(&mut self) -> Value {
        let message = || {
            let size = MAX_GROWTH >> 20;
            format!(
                "with its parameters, conditions and outputs filled in, it is over {size} MiB or {MAX_DEPTH} levels deep"
            )
        };
        self.resolver.fault.get_or_insert_with(|| self.stack.template.error(&[], message()));
        Value::Null
    }

    /// Runs `step` one level deeper, if there is room.
    fn deeper(&mut self, step: impl FnOnce(&mut Self) -> Option<Value>) -> Option<Value> {
        if self.resolver.depth >= MAX_DEPTH || self.resolver.fault.is_some() {
            return Some(self.overflow());
        }
        self.resolver.depth += 1;
        let value = step(self);
        self.resolver.depth -= 1;
        value
    }
}

fn fits(value: &Value, depth: usize, growth: &mut usize) -> bool {
    *growth = growth.saturating_add(size_of::<Value>() + value.text().map_or(0, str::len));
    *growth <= MAX_GROWTH && depth <= MAX_DEPTH && value.children().all(|child| fits(child, depth + 1, growth))
}
