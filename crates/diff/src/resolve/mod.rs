//! Evaluates templates: parameters, mappings and conditions are applied where they are known.
//!
//! A child's parameters are its parent's values, and a parent's `Outputs.X` is its child's value. So a reference names
//! the resource that it ends at, whichever stacks it passes through.

mod functions;
mod loops;
mod parameters;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use stanchion_input::Error;

pub use parameters::{CHANGED_DEFAULT, SSM_TYPE, Values, outermost_values};

use crate::template::{LOOP, NESTED_STACK, is_macro_key, sam};
use crate::value::{Address, Symbol, Text, Value};
use crate::{Stack, Template};

/// How much one side may grow, in values and bytes together, as parameters, conditions and outputs are filled in.
const MAX_GROWTH: usize = 64 << 20;
const MAX_DEPTH: usize = 256;

/// One stack of one side.
pub struct Resolved<'a> {
    pub stack: &'a Stack,
    /// The template with its loops expanded.
    pub root: Value,
    pub parameters: FxHashMap<Text, Value>,
    /// Those that exist, or may: the others have a false condition.
    pub resources: BTreeMap<Text, Resource>,
    pub outputs: Value,
    /// The nested-stack resources that lead here and are retained when deleted.
    pub retained_with: Vec<Address>,
    /// The attributes of those resources that decide whether this stack stays, where they are not known.
    pub depends_on: Vec<Value>,
}

#[derive(Clone)]
pub struct Resource {
    pub kind: Text,
    /// Its SAM type, if `kind` is what that becomes.
    pub written_kind: Option<Text>,
    /// The key of the loop that made it.
    pub origin: Option<Text>,
    /// `Properties` and the other attributes. It has a `Condition` only if that is not known.
    pub body: Value,
}

/// Resolves the stacks of one side.
#[derive(Default)]
pub struct Resolver<'a> {
    pub region: Option<&'a str>,
    /// The names of the parameters of either side that are `NoEcho`, or feed a secret.
    pub no_echo: BTreeSet<Text>,
    /// By key: the logical IDs that lead to the stack.
    pub stacks: BTreeMap<Text, Resolved<'a>>,
    /// The values that `NoEcho` parameters were found to have.
    pub secrets: BTreeSet<Text>,
    /// Parameters without a value that are assumed to equal no text that a condition compares them with.
    pub unlike_any: BTreeSet<Address>,
    growth: usize,
    depth: usize,
    fault: Option<Error>,
}

impl<'a> Resolver<'a> {
    pub fn new(no_echo: BTreeSet<Text>, unlike_any: BTreeSet<Address>) -> Self {
        Self { no_echo, unlike_any, ..Self::default() }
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
    Scope::new(&mut Resolver { region: Some(region), ..Resolver::default() }, "".into(), &stack, &values).resolve(value)
}

/// What names mean within one stack.
struct Scope<'a, 'r> {
    resolver: &'r mut Resolver<'a>,
    key: Text,
    stack: &'a Stack,
    root: Value,
    retained_with: Vec<Address>,
    depends_on: Vec<Value>,
    parameters: FxHashMap<Text, Value>,
    conditions: FxHashMap<Text, Value>,
    /// The outputs of children. Null while one is being resolved, so that a cycle ends.
    children: FxHashMap<Text, Value>,
}

impl<'a, 'r> Scope<'a, 'r> {
    fn new(resolver: &'r mut Resolver<'a>, key: Text, stack: &'a Stack, values: &Values) -> Self {
        let parameters = parameters::bind(resolver, &key, stack, values);
        let (root, (retained_with, depends_on, conditions, children)) =
            (stack.template.root.clone(), Default::default());
        Self { resolver, key, stack, root, retained_with, depends_on, parameters, conditions, children }
    }

    fn address(&self, id: &str) -> Address {
        Address { stack: self.key.clone(), id: id.into() }
    }

    /// Adds the stack to the resolver, and returns its outputs.
    fn finish(mut self) -> Value {
        let mut origins = FxHashMap::default();
        if self.stack.template.mentions(LOOP) {
            origins = self.expand_loops();
            sam::expand(&mut self.root);
        }
        let root = self.root.clone();
        let resource = |(id, raw): &(Text, Value)| {
            Some((id.clone(), Resource { origin: origins.get(id).cloned(), ..self.resource(id, raw)? }))
        };
        let resources = root.get("Resources").entries().iter().filter_map(resource).collect();
        let declared = root.get("Outputs").entries().iter();
        let outputs = Value::map(declared.filter_map(|(id, raw)| Some((id.clone(), self.if_enabled(raw)?))));
        let Self { stack, parameters, retained_with, depends_on, .. } = self;
        let resolved =
            Resolved { stack, root, parameters, resources, outputs: outputs.clone(), retained_with, depends_on };
        self.resolver.stacks.insert(self.key, resolved);
        outputs
    }

    fn resource(&mut self, id: &Text, raw: &Value) -> Option<Resource> {
        if is_macro_key(id) {
            let kind = if &**id == "Fn::Transform" { id.clone() } else { "Fn::ForEach".into() };
            let mut named = Vec::new();
            raw.walk(&mut |value| named.extend(value.get("Condition").text()));
            let conditions = Value::map(named.into_iter().map(|name| (name, self.condition(name))));
            let body = Value::map([("Properties", self.resolve(raw)), ("Conditions", conditions)]);
            return Some(Resource { kind, written_kind: None, origin: None, body });
        }
        let Value::Text(kind) = raw.get("Type") else { return None };
        let mut body = self.if_enabled(raw)?.filtered(|key, value| match key {
            "Type" | "DependsOn" | sam::WRITTEN_TYPE => false,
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
        let written_kind = raw.get(sam::WRITTEN_TYPE).text().map(Text::from);
        Some(Resource { kind: kind.clone(), written_kind, origin: None, body })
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
            let definition = self.root.at(&["Conditions", name]).clone();
            let value = if definition.is_null() { undefined } else { self.test(&definition) };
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
        let Some(resource) = self.if_enabled(&self.root.at(&["Resources", id]).clone()) else { return Value::Null };
        let values = resource.at(&["Properties", "Parameters"]).entries().iter().cloned().collect();
        let retained = super::schema::keeps(resource.get("DeletionPolicy")).then(|| self.address(id));
        let mut scope = Scope::new(self.resolver, format!("{}/{id}", self.key).into(), child, &values);
        scope.retained_with = self.retained_with.iter().cloned().chain(retained).collect();
        let unknown =
            ["Condition", "DeletionPolicy"].map(|key| resource.get(key)).into_iter().filter(|it| it.symbol().is_some());
        scope.depends_on = self.depends_on.iter().chain(unknown).cloned().collect();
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
