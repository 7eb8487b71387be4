//! What CloudFormation would refuse in a template: undefined references, misspelt keys and values that are not allowed.

use stanchion_input::Error;

use super::{Template, is_macro_key, sam, substituted_names, yaml};
use crate::schema::{self, Schema};
use crate::value::Value;

const MOST_FINDINGS: usize = 100;

const SECTIONS: &str = "AWSTemplateFormatVersion Conditions Description Hooks Mappings Metadata Outputs Parameters \
                        Resources Rules Transform";
const RESOURCE_KEYS: &str = "Condition CreationPolicy DeletionPolicy DependsOn Description Metadata Properties Type \
                             UpdatePolicy UpdateReplacePolicy Version";
const PARAMETER_KEYS: &str = "AllowedPattern AllowedValues ConstraintDescription Default Description MaxLength MaxValue \
                              MinLength MinValue NoEcho Type";
const OUTPUT_KEYS: &str = "Condition Description Export Value";
const PSEUDO_PARAMETERS: &str = "AWS::AccountId AWS::NoValue AWS::NotificationARNs AWS::Partition AWS::Region \
                                 AWS::StackId AWS::StackName AWS::URLSuffix";
const POLICIES: [(&str, &str); 2] = [
    ("DeletionPolicy", "Delete Retain RetainExceptOnCreate Snapshot"),
    ("UpdateReplacePolicy", "Delete Retain Snapshot"),
];

pub struct Finding {
    /// False where AWS may have added the name since the table of types was made.
    pub is_certain: bool,
    pub error: Error,
}

struct Linter<'a> {
    root: &'a Value,
    uses_sam: bool,
    /// A macro, a loop or a module may define any name.
    may_generate_names: bool,
    path: Vec<&'a str>,
    found: Vec<(Vec<&'a str>, bool, String)>,
}

pub fn findings(template: &Template) -> Vec<Finding> {
    let root = &template.written;
    // A macro gets the whole template, and may give any key a meaning.
    if super::macros(root).next().is_some() {
        return Vec::new();
    }
    let is_generator = |value: &Value| {
        value.entries().iter().any(|(key, _)| is_macro_key(key))
            || value.get("Type").text().is_some_and(|kind| kind.ends_with("::MODULE"))
    };
    let mut linter = Linter {
        root,
        uses_sam: root.get("Transform").one_or_many().iter().any(|name| name.is(sam::TRANSFORM)),
        may_generate_names: root.any(&is_generator),
        path: Vec::new(),
        found: Vec::new(),
    };
    linter.template();
    let tree = if linter.found.is_empty() { None } else { yaml::tree(&template.file, &template.source) };
    let finding = |(path, is_certain, message): (Vec<&str>, bool, String)| {
        let line = tree.as_ref().map(|tree| yaml::line_of(tree, &path));
        Finding { is_certain, error: Error { line, field: path.join("."), ..Error::in_file(&template.file, message) } }
    };
    linter.found.into_iter().map(finding).collect()
}

impl<'a> Linter<'a> {
    fn template(&mut self) {
        self.keys(self.root, SECTIONS, if self.uses_sam { "Globals" } else { "" });
        self.each("Parameters", Self::parameter);
        self.each("Conditions", Self::references);
        self.each("Globals", Self::references);
        self.each("Resources", Self::resource);
        self.each("Outputs", |linter, output| {
            linter.keys(output, OUTPUT_KEYS, "");
            linter.condition_of(output);
            linter.references(output);
        });
    }

    fn each(&mut self, section: &'a str, check: impl Fn(&mut Self, &'a Value)) {
        for (id, entry) in self.root.get(section).entries().iter().filter(|(id, _)| !is_macro_key(id)) {
            self.path = vec![section, id];
            check(self, entry);
        }
    }

    fn parameter(&mut self, parameter: &'a Value) {
        self.keys(parameter, PARAMETER_KEYS, "");
        if parameter.get("Default").text().is_some_and(|default| !super::allows(parameter, default)) {
            self.report(&["Default"], true, || "this is not one of the AllowedValues".to_owned());
        }
    }

    fn resource(&mut self, resource: &'a Value) {
        self.keys(resource, RESOURCE_KEYS, if self.uses_sam { "Connectors IgnoreGlobals" } else { "" });
        for (key, allowed) in POLICIES {
            if resource.get(key).text().is_some_and(|policy| !has(allowed, policy)) {
                self.report(&[key], true, || format!("expected one of {}", allowed.replace(' ', ", ")));
            }
        }
        self.condition_of(resource);
        self.kind_and_properties(resource);
        self.path.push("DependsOn");
        resource.get("DependsOn").one_or_many().iter().filter_map(Value::text).for_each(|id| self.resource_id(id));
        self.path.pop();
        self.references(resource);
    }

    fn kind_and_properties(&mut self, resource: &'a Value) {
        let kind = resource.get("Type").text().unwrap_or_default();
        if sam::is_type(kind) {
            if !self.uses_sam {
                self.report(&["Type"], true, || format!("this type needs Transform: {}", sam::TRANSFORM));
            }
        } else if Schema::of(kind).is_known {
            let known = schema::properties(kind);
            let keys = resource.get("Properties").entries().iter().map(|(key, _)| &**key);
            for key in keys.filter(|key| !known.contains(key) && !key.starts_with("Fn::") && *key != "Ref") {
                let hint = || suggestion(key, known.iter().copied());
                self.report(&["Properties", key], false, || format!("{kind} has no such property{}", hint()));
            }
        } else if kind.starts_with("AWS::") && !schema::is_custom(kind) && !kind.ends_with("::MODULE") {
            self.report(&["Type"], false, || format!("no such type is known{}", suggestion(kind, schema::types())));
        }
    }

    fn keys(&mut self, map: &'a Value, known: &str, more: &str) {
        for (key, _) in
            map.entries().iter().filter(|(key, _)| !has(known, key) && !has(more, key) && !is_macro_key(key))
        {
            self.report(&[key], true, || {
                format!("CloudFormation has no such key{}", suggestion(key, known.split(' ')))
            });
        }
    }

    fn condition_of(&mut self, entry: &Value) {
        self.path.push("Condition");
        entry.get("Condition").text().into_iter().for_each(|name| self.defined("condition", name, &["Conditions"]));
        self.path.pop();
    }

    fn references(&mut self, value: &'a Value) {
        let function = value.function();
        match function.map(|(name, argument)| (name, argument.one_or_many())) {
            Some(("Ref", [Value::Text(name)])) => self.name(name),
            Some(("Fn::GetAtt", [Value::Text(id), ..])) => self.resource_id(id.split('.').next().unwrap_or_default()),
            Some(("Fn::If", [Value::Text(name), ..])) => self.defined("condition", name, &["Conditions"]),
            Some(("Fn::FindInMap", [Value::Text(name), ..])) => self.defined("mapping", name, &["Mappings"]),
            Some(("Fn::Sub", [Value::Text(text), rest @ ..])) => {
                for name in substituted_names(text).filter(|name| rest.iter().all(|own| own.get(name).is_null())) {
                    match name.split_once('.') {
                        Some((id, _)) => self.resource_id(id),
                        None => self.name(name),
                    }
                }
            }
            None if self.path.first() == Some(&"Conditions") => self.condition_of(value),
            _ => {}
        }
        // The path ends at the outermost function or list.
        let depth = self.path.len();
        for (key, child) in value.entries() {
            self.path.extend(function.is_none().then_some(&**key));
            self.references(child);
            self.path.truncate(depth);
        }
        value.items().iter().for_each(|item| self.references(item));
    }

    fn name(&mut self, name: &str) {
        if !name.starts_with("AWS::") {
            if !self.is_made_by_sam(name) {
                self.defined("parameter or resource", name, &["Parameters", "Resources"]);
            }
        } else if !has(PSEUDO_PARAMETERS, name) {
            let hint = || suggestion(name, PSEUDO_PARAMETERS.split(' '));
            self.report(&[], true, || format!("there is no pseudo parameter {name}{}", hint()));
        }
    }

    fn resource_id(&mut self, id: &str) {
        if !self.is_made_by_sam(id) {
            self.defined("resource", id, &["Resources"]);
        }
    }

    /// SAM names what it makes after the resource that asks for it.
    fn is_made_by_sam(&self, id: &str) -> bool {
        let is_sam = |prefix: &str| self.root.at(&["Resources", prefix, "Type"]).text().is_some_and(sam::is_type);
        self.uses_sam
            && (["Serverless", "ApiGatewayDomainName", "CodeDeployServiceRole"]
                .iter()
                .any(|start| id.starts_with(start))
                || (1..id.len()).filter_map(|end| id.get(..end)).any(is_sam))
    }

    fn defined(&mut self, what: &str, name: &str, sections: &[&str]) {
        let root = self.root;
        if !self.may_generate_names && sections.iter().all(|section| root.at(&[section, name]).is_null()) {
            let known = sections.iter().flat_map(|section| root.get(section).entries()).map(|(id, _)| &**id);
            self.report(&[], true, || format!("there is no {what} {name}{}", suggestion(name, known)));
        }
    }

    fn report(&mut self, below: &[&'a str], is_certain: bool, message: impl FnOnce() -> String) {
        if self.found.len() < MOST_FINDINGS {
            self.found.push(([&self.path, below].concat(), is_certain, message()));
        }
    }
}

fn has(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    let similar = known.filter(|other| other.len().abs_diff(name.len()) <= 2 && other.len() <= 255);
    let nearest =
        similar.map(|other| (distance(other), other)).min().filter(|(edits, _)| *edits <= name.len().min(8) / 4);
    nearest.map(|(_, other)| format!(": did you mean {other}?")).unwrap_or_default()
}
