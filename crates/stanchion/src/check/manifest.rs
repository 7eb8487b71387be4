//! A document as kubectl would send it to an API server.

use serde::Deserialize;
use serde_json::Value as Json;
use stanchion_input::Document;
use stanchion_input::tree::Node;

use super::Problem;

/// Empty if it has none.
pub fn api_version(document: &Document) -> &str {
    document.root().field("apiVersion").and_then(Node::text).unwrap_or_default()
}

/// In lower case.
pub fn group(document: &Document) -> String {
    api_version(document).split('/').next().unwrap_or_default().to_ascii_lowercase()
}

/// What to write, unless the document has exactly this `apiVersion` and `kind`.
pub fn check_type(document: &Document, served: &str, kind: &str) -> Vec<Problem> {
    let fields = [("apiVersion", api_version(document), served), ("kind", document.kind().unwrap_or_default(), kind)];
    let wrong = fields.into_iter().filter(|(_, written, expected)| written != expected);
    let problem = |(field, written, expected): (&str, &str, &str)| {
        let cause = match written {
            "" => "this field is required",
            _ if written.eq_ignore_ascii_case(expected) => "Kubernetes is case-sensitive",
            _ => "this is not served",
        };
        Problem::error(field, format!("{cause}: write {expected}"))
    };
    wrong.map(problem).collect()
}

/// `node` must be from [`Document::as_kubectl_reads_it`].
pub fn to_json(node: &Node) -> Json {
    Json::deserialize(node).unwrap_or_default()
}

pub fn text<'a>(object: &'a Json, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str()
}

pub fn has(object: &Json, pointer: &str) -> bool {
    object.pointer(pointer).is_some_and(|value| !value.is_null())
}
