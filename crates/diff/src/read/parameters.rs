//! Parameter values from the files that deployment tools take.

use std::collections::BTreeMap;
use std::path::Path;

use stanchion_input::{Error, read_bytes, to_text};

use crate::template::parse_yaml;
use crate::value::Value;

const FORMS: &str = "expected the AWS CLI's list of parameters, CodePipeline's Parameters, or a samconfig file";

type Parameters = BTreeMap<String, String>;

/// `environment` chooses among those of a samconfig file. No message quotes a value.
pub fn parameter_file(path: &Path, environment: Option<&str>) -> Result<Parameters, Error> {
    let file = path.display().to_string();
    let text = to_text(&file, &read_bytes(path)?)?;
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let root = if is_toml { parse_toml(&file, &text)? } else { parse_yaml(&file, &text)? };
    let is_samconfig = root.entries().iter().any(|(_, commands)| !commands.at(&["deploy", "parameters"]).is_null())
        || root.entries().iter().any(|(_, commands)| !overrides(commands).is_null());
    let parameters = match [root.get("Parameters"), root.get("parameters")] {
        _ if is_toml || is_samconfig => from_samconfig(&root, environment),
        [Value::Null, Value::Null] => from_entries(&root),
        [Value::Null, listed] | [listed, _] => from_entries(listed),
    };
    parameters.map_err(|message| Error::in_file(&file, message))
}

fn parse_toml(file: &str, text: &str) -> Result<Value, Error> {
    fn convert(value: &toml::Value) -> Value {
        match value {
            toml::Value::String(text) => text.as_str().into(),
            toml::Value::Array(items) => Value::list(items.iter().map(convert)),
            toml::Value::Table(table) => Value::map(table.iter().map(|(key, value)| (key.as_str(), convert(value)))),
            toml::Value::Integer(number) => number.to_string().into(),
            toml::Value::Float(number) => number.to_string().into(),
            toml::Value::Boolean(flag) => flag.to_string().into(),
            toml::Value::Datetime(time) => time.to_string().into(),
        }
    }
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Error::on_line(file, 1 + before.matches('\n').count(), format!("not valid TOML: {}", error.message()))
    })?;
    Ok(convert(&toml::Value::Table(table)))
}

fn overrides(commands: &Value) -> &Value {
    let of = |command| commands.at(&[command, "parameters", "parameter_overrides"]);
    if of("deploy").is_null() { of("global") } else { of("deploy") }
}

fn from_samconfig(root: &Value, environment: Option<&str>) -> Result<Parameters, String> {
    let environments = root.entries().iter().filter(|(_, commands)| matches!(commands, Value::Map(_)));
    let names: Vec<&str> = environments.map(|(name, _)| &**name).collect();
    let name = match (environment, &*names) {
        (_, []) => return Err(FORMS.to_owned()),
        (Some(name), _) if names.contains(&name) => name,
        (None, [only]) => only,
        _ => return Err(format!("choose one of its environments with --config-env: {}", names.join(", "))),
    };
    let mut parameters = Parameters::new();
    for entry in overrides(root.get(name)).one_or_many() {
        let Some(text) = entry.text() else {
            parameters.extend(from_entries(entry)?);
            continue;
        };
        let mut words = shlex::split(text).ok_or("a quote in parameter_overrides is not closed")?;
        // An item of a list may be one parameter whose value has spaces.
        if words.iter().any(|word| !word.contains('=')) && matches!(overrides(root.get(name)), Value::List(_)) {
            words = vec![text.to_owned()];
        }
        words.iter().try_for_each(|word| insert(&mut parameters, assignment(word)?))?;
    }
    Ok(parameters)
}

fn from_entries(entries: &Value) -> Result<Parameters, String> {
    if !matches!(entries, Value::List(_) | Value::Map(_)) {
        return Err(FORMS.to_owned());
    }
    let mut parameters = Parameters::new();
    for (name, value) in entries.entries() {
        insert(&mut parameters, (name, &text_of(value).ok_or(FORMS)?))?;
    }
    for item in entries.items() {
        match (item.text(), item.get("ParameterKey").text()) {
            (Some(word), _) => insert(&mut parameters, assignment(word)?)?,
            (_, Some(_)) if item.get("UsePreviousValue").is("true") => {}
            (_, Some(name)) => {
                let value =
                    text_of(item.get("ParameterValue")).ok_or_else(|| format!("{name} has no ParameterValue"))?;
                insert(&mut parameters, (name, &value))?;
            }
            _ => return Err("an item of the list has no ParameterKey".to_owned()),
        }
    }
    Ok(parameters)
}

/// A list stands for its items with commas between them.
fn text_of(value: &Value) -> Option<String> {
    let items: Option<Vec<&str>> = value.one_or_many().iter().map(Value::text).collect();
    items.filter(|_| !value.is_null()).map(|items| items.join(","))
}

/// `Name=value`, or `ParameterKey=Name,ParameterValue=value`.
fn assignment(word: &str) -> Result<(&str, &str), String> {
    let long = word.strip_prefix("ParameterKey=").and_then(|rest| rest.split_once(",ParameterValue="));
    long.or(word.split_once('=')).ok_or_else(|| "write each parameter as NAME=VALUE".to_owned())
}

fn insert(parameters: &mut Parameters, (name, value): (&str, &str)) -> Result<(), String> {
    match parameters.insert(name.to_owned(), value.to_owned()) {
        Some(earlier) if earlier != value => Err(format!("{name} has two values: remove one")),
        _ => Ok(()),
    }
}
