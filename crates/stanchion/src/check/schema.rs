//! What an API server would refuse or drop, according to the schema of one of our own CRDs. Patterns, and the CEL rules
//! that compare an object with its former self, are left to the server.

use serde_json::{Map, Value, json};
use stanchion_control::cel;
use stanchion_input::is_plain_name;

use super::Problem;
use super::manifest::{has, text};
use super::report::{MOST_PROBLEMS, Severity};

const KEEPS_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";
const REQUIRED: &str = "this field is required: add it";

/// Whether the controller reads the spec's fields in any letter case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpecCase {
    Exact,
    Any,
}

/// The schema's problems, and those of `controller` that are about other fields.
pub fn validate(crd: &Value, object: &Value, case: SpecCase, controller: Vec<Problem>) -> Vec<Problem> {
    let mut schema = crd.pointer("/spec/versions/0/schema/openAPIV3Schema").cloned().unwrap_or_default();
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        let texts = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let text = json!({"type": "string"});
        let metadata = json!({"name": text, "namespace": text, "labels": texts, "annotations": texts});
        properties
            .insert("metadata".into(), json!({"type": "object", KEEPS_UNKNOWN_FIELDS: true, "properties": metadata}));
        properties.extend(["apiVersion", "kind", "status"].map(|name| (name.to_owned(), json!({}))));
    }
    let mut validator = Validator { case, problems: Vec::new(), rule_failures: Vec::new() };
    validator.value(&schema, object, "");
    let mut problems = validator.problems;
    problems.truncate(MOST_PROBLEMS);
    let remedy = match text(object, "/metadata/name").unwrap_or_default() {
        "" => (!has(object, "/metadata/generateName")).then_some(REQUIRED),
        name => (!is_plain_name(name)).then_some("write it in lower-case letters, digits, hyphens and dots"),
    };
    let remedy = remedy.filter(|_| !is_refused(&problems, "metadata.name"));
    problems.extend(remedy.map(|remedy| Problem::error("metadata.name", remedy)));
    let others: Vec<_> = controller.into_iter().filter(|problem| !is_refused(&problems, &problem.field)).collect();
    problems.extend(others);
    // Where the controller finds the same fault, it names the field more exactly.
    let is_new = |failure: &Problem| match failure.field.as_str() {
        "" => problems.iter().all(|problem| problem.severity != Severity::Error),
        field => !is_refused(&problems, field),
    };
    let failures: Vec<_> = validator.rule_failures.into_iter().filter(is_new).take(MOST_PROBLEMS).collect();
    problems.extend(failures);
    problems
}

/// Whether there is an error in that field, around it or inside it.
fn is_refused(problems: &[Problem], field: &str) -> bool {
    let steps = |field: &str| field.to_ascii_lowercase().replace('[', ".").replace(']', "") + ".";
    let field = steps(field);
    let mut errors = problems.iter().filter(|it| it.severity == Severity::Error).map(|it| steps(&it.field));
    errors.any(|refused| refused.starts_with(&field) || field.starts_with(&refused))
}

struct Validator {
    case: SpecCase,
    problems: Vec<Problem>,
    rule_failures: Vec<Problem>,
}

impl Validator {
    fn value(&mut self, schema: &Value, value: &Value, field: &str) {
        if let Some(message) = wrong_type(schema, value).or_else(|| out_of_range(schema, value)) {
            return self.problems.push(Problem::error(field, message));
        }
        let before = self.problems.len();
        match (value, schema.get("items")) {
            (Value::Object(fields), _) if schema.get("type").is_some() => self.fields(schema, fields, field),
            (Value::Array(items), Some(schema)) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(schema, item, &format!("{field}[{index}]"));
                }
            }
            _ => {}
        }
        if self.problems.iter().skip(before).all(|problem| problem.severity != Severity::Error) {
            self.rules(schema, value, field);
        }
    }

    /// A rule that fails to evaluate decides nothing here, since the server has more functions.
    fn rules(&mut self, schema: &Value, value: &Value, field: &str) {
        for rule in schema.get("x-kubernetes-validations").and_then(Value::as_array).into_iter().flatten() {
            let Some(expression) = text(rule, "/rule").filter(|expression| !expression.contains("oldSelf")) else {
                continue;
            };
            if cel::evaluate(expression, "self", &[as_stored(schema, value)])
                .is_ok_and(|results| results == [Ok(false)])
            {
                self.rule_failures.push(Problem::error(field, text(rule, "/message").unwrap_or(expression)));
            }
        }
    }

    /// The server drops nulls before it validates.
    fn fields(&mut self, schema: &Value, fields: &Map<String, Value>, parent: &str) {
        let path = |name: &str| if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
        let properties = schema.get("properties").and_then(Value::as_object);
        let present = || fields.iter().filter(|(_, value)| !value.is_null());
        for (name, value) in present() {
            let respelled = properties.and_then(|known| known.keys().find(|known| known.eq_ignore_ascii_case(name)));
            match (properties.and_then(|known| known.get(name)).or(schema.get("additionalProperties")), respelled) {
                (Some(schema), _) => self.value(schema, value, &path(name)),
                (None, Some(_)) if self.case == SpecCase::Any && parent.starts_with("spec") => {}
                (None, Some(known)) => {
                    let message = format!("Kubernetes is case-sensitive: write {known}");
                    self.problems.push(Problem::error(path(name), message));
                }
                (None, None) if schema.get(KEEPS_UNKNOWN_FIELDS).is_some() => {}
                // Warnings must leave room for errors.
                (None, None) if self.problems.len() >= MOST_PROBLEMS / 2 => {}
                (None, None) => {
                    let message = "no such field, so kubectl refuses it or the server drops it: correct or remove it";
                    self.problems.push(Problem::warning(path(name), message));
                }
            }
        }
        let required = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let absent = required.filter(|name| !present().any(|(written, _)| written.eq_ignore_ascii_case(name)));
        self.problems.extend(absent.map(|name| Problem::error(path(name), REQUIRED)));
    }
}

/// With its defaults and without its nulls, which is how the rules see it.
fn as_stored(schema: &Value, value: &Value) -> Value {
    let Some(written) = value.as_object() else { return value.clone() };
    let properties = schema.get("properties").and_then(Value::as_object);
    let of = |name: &str| properties.and_then(|properties| properties.get(name)).unwrap_or(&Value::Null);
    let defaults = properties.into_iter().flatten().filter_map(|(name, schema)| Some((name, schema.get("default")?)));
    let fields = defaults.chain(written.iter().filter(|(_, value)| !value.is_null()));
    fields.map(|(name, value)| (name.clone(), as_stored(of(name), value))).collect()
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let (fits, expected) = match text(schema, "/type")? {
        "object" => (value.is_object(), "a mapping"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text"),
        "boolean" => (value.is_boolean(), "true or false"),
        "integer" => (value.is_i64(), "a whole number"),
        _ => return None,
    };
    if fits {
        return None;
    }
    let unquoted = value.as_str().and_then(|text| serde_json::from_str(text.trim()).ok());
    let remedy = match unquoted {
        Some(unquoted @ (Value::Bool(_) | Value::Number(_))) if wrong_type(schema, &unquoted).is_none() => {
            ": remove the quotes"
        }
        _ if expected == "text" && (value.is_number() || value.is_boolean()) => ": put it in quotes",
        _ => "",
    };
    Some(format!("expected {expected}{remedy}"))
}

fn out_of_range(schema: &Value, value: &Value) -> Option<String> {
    let bound = |name| schema.get(name).and_then(Value::as_i64);
    let choices = schema.get("enum").and_then(Value::as_array).filter(|choices| !choices.contains(value));
    match (value.as_i64(), bound("minimum"), bound("maximum"), choices) {
        (.., Some(choices)) => {
            Some(format!("write one of {}", choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")))
        }
        (Some(number), Some(least), Some(most), _) if !(least..=most).contains(&number) => {
            Some(format!("set it between {least} and {most}"))
        }
        (Some(number), Some(least), ..) if number < least => Some(format!("set it to {least} or more")),
        _ => None,
    }
}
