//! YAML as CloudFormation reads it: with short tags, and with YAML 1.1's booleans.

use stanchion_input::tree::{self, Node};
use stanchion_input::{Error, parse_tagged};

use crate::value::Value;

const FUNCTIONS: [&str; 17] = [
    "And",
    "Base64",
    "Cidr",
    "Equals",
    "FindInMap",
    "GetAZs",
    "GetAtt",
    "If",
    "ImportValue",
    "Join",
    "Length",
    "Not",
    "Or",
    "Select",
    "Split",
    "Sub",
    "Transform",
];
const RULE_FUNCTIONS: [&str; 6] = ["Contains", "EachMemberEquals", "EachMemberIn", "RefAll", "ValueOf", "ValueOfAll"];

pub fn parse(file: &str, text: &str) -> Result<Value, Error> {
    super::common_yaml::parse(text).map_or_else(|| parse_any(file, text), Ok)
}

fn parse_any(file: &str, text: &str) -> Result<Value, Error> {
    match parse_tagged(file, text, long_name).map_err(|error| naming_rain(error, text))?.as_slice() {
        [] => Err(Error::on_line(file, 1, "the file is empty")),
        [root] => Ok(to_value(root)),
        [_, second, ..] => {
            Err(Error::on_line(file, second.line, "a second document starts here: give each its own file"))
        }
    }
}

/// The reader quotes no unknown tag, since it may be a password. One of Rain's is safe to name.
fn naming_rain(error: Error, text: &str) -> Error {
    let line =
        error.line.and_then(|line| text.lines().skip(line.saturating_sub(2)).take(2).find(|it| it.contains("!Rain::")));
    let directive =
        line.and_then(|line| line.split_once("!Rain::")?.1.split(|c: char| !c.is_ascii_alphanumeric()).next());
    match directive.filter(|_| error.message.contains("tag")) {
        Some(name) => {
            let message = format!("!Rain::{name} is a directive of Rain: run `rain pkg`, and give its output instead");
            Error { message, ..error }
        }
        None => error,
    }
}

/// The template with its lines.
pub fn tree(file: &str, text: &str) -> Option<Node> {
    parse_tagged(file, text, long_name).ok()?.into_iter().next()
}

/// The line of what `path` leads to, or of its nearest parent that is there.
pub fn line_of(tree: &Node, path: &[&str]) -> usize {
    let nearest = path.iter().try_fold(tree, |node, key| match &node.value {
        tree::Value::Mapping(entries) => entries.iter().find(|entry| *entry.key == **key).map(|e| &e.node).ok_or(node),
        _ => Err(node),
    });
    let (Ok(node) | Err(node)) = nearest;
    node.line
}

pub(super) fn long_name(tag: &str) -> Option<String> {
    match tag {
        "Ref" | "Condition" => Some(tag.to_owned()),
        "ToJsonString" | "GetStackOutput" => Some(format!("Fn::{tag}")),
        _ => (FUNCTIONS.contains(&tag) || RULE_FUNCTIONS.contains(&tag)).then(|| format!("Fn::{tag}")),
    }
}

/// The text that an unquoted scalar stands for.
pub(super) fn plain_text(text: &str) -> &str {
    match text {
        "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => "true",
        "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => "false",
        _ => text,
    }
}

/// `!Ref On` means the parameter called On.
pub(super) fn takes_name(key: &str) -> bool {
    matches!(key, "Ref" | "Condition")
}

fn to_value(node: &Node) -> Value {
    match &node.value {
        tree::Value::Null => Value::Null,
        tree::Value::Plain(text) if plain_text(text) != &**text => plain_text(text).into(),
        tree::Value::Plain(text) | tree::Value::Quoted(text) => Value::Text(text.clone()),
        tree::Value::List(items) => Value::list(items.iter().map(to_value)),
        tree::Value::Mapping(entries) => Value::map(entries.iter().map(|entry| {
            let name = entry.node.text().filter(|_| takes_name(&entry.key));
            (entry.key.clone(), name.map_or_else(|| to_value(&entry.node), Value::from))
        })),
    }
}
