//! Refuses a template whose outline is wrong. Read leniently, it would look like a stack that has lost its resources.

use stanchion_input::Error;

use super::{Template, is_macro_key};
use crate::value::Value;

pub fn check(template: &Template) -> Result<(), Error> {
    let root = &template.root;
    // The last key of the path is in `parent`.
    let expect = |parent: &Value, path: &[&str], expected: &str, fits: fn(&Value) -> bool| match path
        .last()
        .map_or(parent, |key| parent.get(key))
    {
        Value::Null if path.last().is_some_and(|key| is_in_another_case(parent, key)) => {
            Err(template.error(path, "it is written in another letter case, which CloudFormation refuses: correct it"))
        }
        value if fits(value) => Ok(()),
        value => Err(template.error(path, format!("expected {expected}, found {}", describe(value)))),
    };
    expect(root, &[], "a template, which is a mapping with Resources", is_map)?;
    expect(root, &["Resources"], "a mapping from logical IDs to resources", is_map)?;
    for section in ["Parameters", "Mappings", "Conditions", "Outputs"] {
        expect(root, &[section], "a mapping", is_map_or_absent)?;
    }
    let entries = |section| root.get(section).entries().iter().filter(|(id, _)| !is_macro_key(id));
    for section in ["Parameters", "Mappings", "Outputs", "Resources"] {
        for (id, _) in entries(section).filter(|(_, entry)| !is_map(entry)) {
            expect(root.get(section), &[section, id], "a mapping", is_map)?;
        }
    }
    for (id, resource) in entries("Resources") {
        let expect = |key: &str, expected: &str, fits: fn(&Value) -> bool| {
            expect(resource, &["Resources", id, key], expected, fits)
        };
        expect("Type", "a type such as AWS::EC2::Volume", |kind| kind.text().is_some())?;
        expect("Properties", "a mapping", is_map_or_absent)?;
        expect("Condition", "a condition's name", |name| name.is_null() || name.text().is_some())?;
        // A transform may compute these.
        if root.get("Transform").is_null() {
            expect("DependsOn", "a logical ID or a list of them", |ids| {
                ids.one_or_many().iter().all(|id| id.text().is_some())
            })?;
        }
    }
    Ok(())
}

fn is_in_another_case(parent: &Value, name: &str) -> bool {
    parent.entries().iter().any(|(key, _)| key.eq_ignore_ascii_case(name) && **key != *name)
}

fn is_map(value: &Value) -> bool {
    matches!(value, Value::Map(_))
}

fn is_map_or_absent(value: &Value) -> bool {
    value.is_null() || is_map(value)
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Text(_) | Value::Symbol(_) => "a single value",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    }
}
