//! The intrinsic functions. One that cannot be evaluated, malformed ones included, stays as a call.

use super::Scope;
use crate::value::{Address, Symbol, Value};

/// The pseudo parameters that differ from stack to stack.
const PER_STACK: [&str; 3] = ["AWS::StackName", "AWS::StackId", "AWS::NotificationARNs"];

impl Scope<'_, '_> {
    pub(super) fn resolve(&mut self, value: &Value) -> Value {
        self.changed(value).unwrap_or_else(|| value.clone())
    }

    /// None if there is nothing to resolve in `value`. Nulls and `AWS::NoValue` drop out of lists and maps.
    fn changed(&mut self, value: &Value) -> Option<Value> {
        if matches!(value, Value::Null | Value::Text(_)) {
            return None;
        }
        self.deeper(|scope| {
            if let Some((name, argument)) = value.function() {
                return Some(scope.evaluate(name, argument).unwrap_or_else(|| scope.unevaluated(name, argument)));
            }
            let changed = value.with_children(|_, child| scope.changed(child));
            match changed.as_ref().unwrap_or(value) {
                whole if !whole.children().any(Value::is_null) => changed,
                Value::List(items) => Some(Value::list(items.iter().filter(|item| !item.is_null()).cloned())),
                map => Some(map.filtered(|_, child| !child.is_null())),
            }
        })
    }

    fn unevaluated(&mut self, name: &str, argument: &Value) -> Value {
        let argument = match argument {
            Value::List(items) => Value::list(items.iter().map(|item| self.resolve(item))),
            _ => self.resolve(argument),
        };
        Value::call(name, argument)
    }

    /// Returns `None` only before it has resolved anything, so that no value is resolved twice.
    fn evaluate(&mut self, name: &str, argument: &Value) -> Option<Value> {
        Some(match (name, argument.one_or_many()) {
            ("Ref", [Value::Text(target)]) => self.reference(target),
            // The language extensions let a function give the name.
            ("Ref", [computed]) => match self.resolve(computed) {
                Value::Text(target) => self.reference(&target),
                open => Value::call(name, open),
            },
            ("Fn::GetAtt", [computed @ Value::Map(_), attribute]) => {
                match (self.resolve(computed), self.resolve(attribute)) {
                    (Value::Text(id), Value::Text(attribute)) => self.attribute(&id, &attribute),
                    (id, attribute) => Value::call(name, Value::list([id, attribute])),
                }
            }
            ("Fn::Length", _) => match self.resolve(argument) {
                Value::List(items) if items.iter().all(|item| item.choice().is_none()) => {
                    items.len().to_string().into()
                }
                open => Value::call(name, open),
            },
            ("Fn::GetAtt", [Value::Text(dotted)]) => {
                dotted.split_once('.').map(|(id, name)| self.attribute(id, name))?
            }
            ("Fn::GetAtt", [Value::Text(id), rest @ ..]) if !rest.is_empty() => {
                match rest.iter().map(Value::text).collect::<Option<Vec<_>>>() {
                    Some(names) => self.attribute(id, &names.join(".")),
                    None => {
                        Value::call(name, Value::list([self.reference(id), self.resolve(&Value::list(rest.to_vec()))]))
                    }
                }
            }
            ("Fn::Sub", [Value::Text(text)]) => self.substitute(text, &Value::Null),
            ("Fn::Sub", [Value::Text(text), variables @ Value::Map(_)]) => self.substitute(text, variables),
            ("Fn::Join", [Value::Text(separator), items]) => {
                let items = self.resolve(items);
                if self.grow(separator.len() * items.items().len()) { join(separator, &items) } else { self.overflow() }
            }
            ("Fn::Split", [Value::Text(separator), text]) if !separator.is_empty() => {
                let items = split(separator, &self.resolve(text));
                self.filled_in(items)
            }
            ("Fn::Select", [index, items]) => {
                let (index, items) = (self.resolve(index), self.resolve(items));
                let chosen = index.text().and_then(|index| items.items().get(index.parse::<usize>().ok()?)).cloned();
                chosen.unwrap_or_else(|| Value::call(name, Value::list([index, items])))
            }
            ("Fn::If", [Value::Text(condition), yes, no]) => match self.condition(condition) {
                test if test.is("true") => self.resolve(yes),
                test if test.is("false") => self.resolve(no),
                test => match (self.resolve(yes), self.resolve(no)) {
                    (yes, no) if yes == no => yes,
                    (yes, no) => Value::call(name, Value::list([test, yes, no])),
                },
            },
            ("Fn::FindInMap", [map, first, second, fallback @ ..]) => self.look_up([map, first, second], fallback),
            // No region, an empty one and AWS::Region all mean the stack's own.
            ("Fn::GetAZs", _) if argument.is_null() || argument.is("") => {
                Value::call(name, self.reference("AWS::Region"))
            }
            _ => return None,
        })
    }

    /// A condition's definition: `true`, `false`, or what is left of it.
    pub(super) fn test(&mut self, definition: &Value) -> Value {
        let [(name, argument)] = definition.entries() else { return self.resolve(definition) };
        let truth = |holds: bool| Value::from(if holds { "true" } else { "false" });
        let value = self.deeper(|scope| {
            Some(match (&**name, argument.one_or_many()) {
                ("Condition", [Value::Text(other)]) => scope.condition(other),
                ("Fn::Not", [inner]) => match scope.test(inner) {
                    known @ Value::Text(_) => truth(known.is("false")),
                    open => Value::call(name, open),
                },
                ("Fn::Equals", [a, b]) => {
                    let (a, b) = (scope.resolve(a), scope.resolve(b));
                    match (a.revealed(), b.revealed()) {
                        (Value::Text(a), Value::Text(b)) => truth(a == b),
                        (Value::Text(_), open) | (open, Value::Text(_)) if scope.is_unlike_any(open) => truth(false),
                        _ => Value::call(name, Value::list([a, b])),
                    }
                }
                ("Fn::And" | "Fn::Or", terms) => {
                    let (decisive, neutral) = (truth(&**name == "Fn::Or"), truth(&**name == "Fn::And"));
                    let open: Vec<_> =
                        terms.iter().map(|term| scope.test(term)).filter(|term| *term != neutral).collect();
                    match open.as_slice() {
                        _ if open.contains(&decisive) => decisive,
                        [] => neutral,
                        [only] => only.clone(),
                        _ => Value::call(name, Value::list(open)),
                    }
                }
                _ => scope.resolve(definition),
            })
        });
        value.unwrap_or_default()
    }

    fn is_unlike_any(&self, value: &Value) -> bool {
        matches!(value.symbol(), Some(Symbol::Input(address)) if self.resolver.unlike_any.contains(address))
    }

    fn reference(&mut self, name: &str) -> Value {
        if let Some(value) = self.parameters.get(name) {
            return self.filled_in(value.clone());
        }
        match (name, self.resolver.region) {
            ("AWS::NoValue", _) => Value::Null,
            ("AWS::Region", Some(region)) => region.into(),
            ("AWS::Partition" | "AWS::URLSuffix", Some(region))
                if let Some((partition, suffix)) = partition_of(region) =>
            {
                Value::from(if name == "AWS::Partition" { partition } else { suffix })
            }
            _ if PER_STACK.contains(&name) => Symbol::Input(self.address(name)).into(),
            _ if name.starts_with("AWS::") => Symbol::Input(Address { stack: "".into(), id: name.into() }).into(),
            _ => Symbol::Resource(self.address(name), None).into(),
        }
    }

    fn attribute(&mut self, id: &str, name: &str) -> Value {
        if let Some(output) = name.strip_prefix("Outputs.") {
            let value = self.outputs_of(id).at(&[output, "Value"]).clone();
            if !value.is_null() {
                return self.filled_in(value);
            }
        }
        Symbol::Resource(self.address(id), Some(name.into())).into()
    }

    fn substitute(&mut self, text: &str, variables: &Value) -> Value {
        let variables = Value::map(variables.entries().iter().map(|(name, value)| (name.clone(), self.resolve(value))));
        let (mut joined, mut rest) = (Concatenation::default(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, after_name)) = after.split_once('}')
        {
            joined.text.push_str(before);
            if let Some(literal) = after.strip_prefix('!') {
                joined.text.push_str("${");
                rest = literal;
                continue;
            }
            let name = name.trim();
            joined.push(&match (variables.get(name), name.split_once('.')) {
                (Value::Null, Some((id, attribute))) => self.attribute(id, attribute),
                (Value::Null, None) => self.reference(name),
                (value, _) => self.filled_in(value.clone()),
            });
            rest = after_name;
        }
        joined.text.push_str(rest);
        joined.finish()
    }

    /// With a key unknown, the call keeps the entries that it could still find, so a change to one of them shows.
    fn look_up(&mut self, keys: [&Value; 3], fallback: &[Value]) -> Value {
        let keys = keys.map(|key| self.resolve(key));
        let fallback = fallback.first().map(|options| self.resolve(options.get("DefaultValue"))).unwrap_or_default();
        let reachable = narrowed(self.root.get("Mappings"), &keys);
        let found = self.filled_in(reachable);
        match (keys.iter().all(|key| key.revealed().text().is_some()), found.revealed()) {
            (true, Value::Null) if !fallback.is_null() => fallback,
            (true, Value::Text(_) | Value::List(_)) => found,
            _ => Value::call("Fn::FindInMap", Value::list(keys.into_iter().chain([fallback, found]))),
        }
    }
}

fn narrowed(table: &Value, keys: &[Value]) -> Value {
    match keys.split_first() {
        None => table.clone(),
        Some((key, rest)) if let Some(key) = key.revealed().text() => narrowed(table.get(key), rest),
        Some((_, rest)) => {
            let rows = table.entries().iter().map(|(key, row)| (key.clone(), narrowed(row, rest)));
            Value::map(rows.filter(|(_, row)| !row.is_null()))
        }
    }
}

fn partition_of(region: &str) -> Option<(&'static str, &'static str)> {
    match region {
        _ if region.contains("-iso") || region.starts_with("eusc-") => None,
        _ if region.starts_with("cn-") => Some(("aws-cn", "amazonaws.com.cn")),
        _ if region.starts_with("us-gov-") => Some(("aws-us-gov", "amazonaws.com")),
        _ => Some(("aws", "amazonaws.com")),
    }
}

fn join(separator: &str, items: &Value) -> Value {
    // An item that may drop out takes its separator with it.
    let may_vanish = |item: &Value| item.choice().is_some_and(|branches| branches.iter().any(Value::is_null));
    if !matches!(items, Value::List(_)) || (!separator.is_empty() && items.items().iter().any(may_vanish)) {
        return Value::call("Fn::Join", Value::list([separator.into(), items.clone()]));
    }
    let mut joined = Concatenation::default();
    for (index, item) in items.items().iter().enumerate() {
        joined.text.push_str(if index == 0 { "" } else { separator });
        joined.push(item);
    }
    joined.finish()
}

pub(super) fn split(separator: &str, text: &Value) -> Value {
    match text {
        Value::Text(text) => Value::list(text.split(separator).map(Value::from)),
        _ => Value::call("Fn::Split", Value::list([separator.into(), text.clone()])),
    }
}

#[derive(Default)]
struct Concatenation {
    parts: Vec<Value>,
    text: String,
}

impl Concatenation {
    fn push(&mut self, part: &Value) {
        match (part, part.symbol()) {
            (Value::Text(text), _) => self.text.push_str(text),
            (_, Some(Symbol::Concat(parts))) => parts.iter().for_each(|part| self.push(part)),
            _ => {
                self.end_text();
                self.parts.push(part.clone());
            }
        }
    }

    fn end_text(&mut self) {
        if !self.text.is_empty() {
            self.parts.push(self.text.as_str().into());
            self.text.clear();
        }
    }

    fn finish(mut self) -> Value {
        self.end_text();
        match self.parts.as_slice() {
            [] => "".into(),
            [only] => only.clone(),
            _ => Symbol::Concat(self.parts).into(),
        }
    }
}
