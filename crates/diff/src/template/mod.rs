//! One template, read and checked for shape.

mod builder;
mod common_yaml;
mod json;
mod lint;
pub(crate) mod sam;
mod shape;
mod yaml;

use std::sync::Arc;

use stanchion_input::Error;

use crate::value::{Text, Value};

pub use lint::Finding;
pub(crate) use yaml::parse as parse_yaml;

pub(crate) const NESTED_STACK: &str = "AWS::CloudFormation::Stack";

/// How the key of a loop starts.
pub(crate) const LOOP: &str = "Fn::ForEach::";
pub(crate) const INCLUDE: &str = "AWS::Include";

#[derive(Clone)]
pub struct Template {
    /// With SAM's transform applied.
    pub(crate) root: Value,
    written: Value,
    has_snippets: bool,
    file: Text,
    /// Kept to find a line when there is an error, so that values need not carry theirs.
    source: Arc<String>,
}

impl Template {
    /// Reads JSON or YAML, or either inside the output of `aws cloudformation get-template`. `file` is for messages; if
    /// it ends in `.json`, the syntax must be JSON's.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Error> {
        let mut source = stanchion_input::to_text(file, bytes)?;
        let mut root = parse_value(file, &source)?;
        let mut file = Text::from(file);
        let body = if root.get("TemplateBody").is_null() { &root } else { root.get("TemplateBody") };
        root = match body.text().filter(|text| text.contains("Resources") && text.contains(':')) {
            Some(text) => {
                file = format!("{file} (TemplateBody)").into();
                source = stanchion_input::to_text(&file, text.as_bytes())?;
                parse_value(&file, &source)?
            }
            None => body.clone(),
        };
        let mut template = Self { written: root.clone(), root, has_snippets: false, file, source: Arc::new(source) };
        shape::check(&template)?;
        sam::expand(&mut template.root);
        Ok(template)
    }

    /// What CloudFormation would refuse, beyond what keeps the template from being read.
    pub fn lint(&self) -> Vec<Finding> {
        lint::findings(self)
    }

    /// Replaces each `AWS::Include` for whose location `load` returns a snippet. Snippets may use any function.
    pub(crate) fn include(&mut self, mut load: impl FnMut(&str) -> Result<Option<Value>, Error>) -> Result<(), Error> {
        fn included(value: &Value, load: &mut dyn FnMut(&str) -> Option<Value>) -> Option<Value> {
            let inner = value.with_children(|_, child| included(child, load));
            let call = value.get("Fn::Transform");
            let location = call.at(&["Parameters", "Location"]).text().filter(|_| call.get("Name").is(INCLUDE));
            let Some(snippet) = location.and_then(load) else { return inner };
            let own = inner.as_ref().unwrap_or(value).filtered(|key, _| key != "Fn::Transform");
            let is_map = matches!(snippet, Value::Map(_));
            Some(if is_map { Value::map(own.entries().iter().chain(snippet.entries()).cloned()) } else { snippet })
        }
        if !self.mentions(INCLUDE) {
            return Ok(());
        }
        let mut fault = None;
        let mut load = |location: &str| load(location).map_err(|error| fault = Some(error)).ok().flatten();
        if let Some(root) = included(&self.written, &mut load) {
            self.root = root;
            self.has_snippets = true;
            shape::check(self)?;
            sam::expand(&mut self.root);
        }
        fault.map_or(Ok(()), Err)
    }

    pub(crate) fn error(&self, path: &[&str], message: impl Into<String>) -> Error {
        let line = yaml::tree(&self.file, &self.source).map(|tree| yaml::line_of(&tree, path));
        Error { line, field: path.join("."), ..Error::in_file(&self.file, message) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.source.len()
    }

    /// False only if the text is nowhere in the template.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.has_snippets || self.source.contains(text)
    }

    pub(crate) fn resources(&self) -> &[(Text, Value)] {
        self.root.get("Resources").entries()
    }

    pub(crate) fn nested_stacks(&self) -> impl Iterator<Item = &(Text, Value)> {
        self.resources().iter().filter(|(_, resource)| resource.get("Type").is(NESTED_STACK))
    }
}

/// Whether this key stands for entries that a transform has yet to generate.
pub(crate) fn is_macro_key(key: &str) -> bool {
    key == "Fn::Transform" || key.starts_with(LOOP)
}

fn parse_value(file: &str, source: &str) -> Result<Value, Error> {
    match json::parse(source) {
        Ok(root) => Ok(root),
        Err(json::Declined::Syntax { line, cause }) if file.to_ascii_lowercase().ends_with(".json") => {
            Err(Error::on_line(file, line, format!("not valid JSON: {cause}")))
        }
        Err(_) => yaml::parse(file, source),
    }
}

/// The transforms of the whole template that are not expanded here.
pub(crate) fn macros(root: &Value) -> impl Iterator<Item = &str> {
    // That of Secrets Manager only adds a function that rotates a secret.
    let is_understood = |name: &str| {
        [sam::TRANSFORM, "AWS::LanguageExtensions"].contains(&name) || name.starts_with("AWS::SecretsManager-")
    };
    root.get("Transform").one_or_many().iter().map(macro_name).filter(move |name| !is_understood(name))
}

pub(crate) fn macro_name(call: &Value) -> &str {
    call.text().or(call.get("Name").text()).unwrap_or("Fn::Transform")
}

/// The names of the variables in the text of an `Fn::Sub`.
pub(crate) fn substituted_names(text: &str) -> impl Iterator<Item = &str> {
    text.split("${")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0.trim()))
        .filter(|name| !name.starts_with('!'))
}

pub(crate) fn is_list_type(kind: &str) -> bool {
    kind == "CommaDelimitedList" || kind.starts_with("List<")
}

/// Whether the `AllowedValues` of a parameter, if it has any, include the value or each item of it.
pub(crate) fn allows(parameter: &Value, value: &str) -> bool {
    let (kind, allowed) = (parameter.get("Type").text().unwrap_or_default(), parameter.get("AllowedValues").items());
    let number = |text: &str| text.parse::<f64>().ok().filter(|_| kind == "Number");
    let equals = |one: &str, other: &str| one == other || number(one).is_some_and(|one| number(other) == Some(one));
    let is_allowed = |item: &str| allowed.iter().any(|it| it.text().is_some_and(|it| equals(it, item)));
    allowed.is_empty() || is_allowed(value) || (is_list_type(kind) && value.split(',').map(str::trim).all(is_allowed))
}
