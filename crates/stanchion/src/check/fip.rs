//! hcloud-fip-controller's `config.json`, by itself or in a ConfigMap or a Secret, and Services that ask for an address.

use stanchion_fip::api::annotations::{parse_request, parse_sharing};
use stanchion_fip::api::config::{Config, Scope, Sources};
use stanchion_fip::api::keys::{ADDRESS_ANNOTATION, LABEL_PREFIX, LOAD_BALANCER_CLASS, SHARE_ANNOTATION};
use stanchion_input::Document;
use stanchion_input::tree::{Entry, Node, Value};

use super::report::Severity;
use super::{File, Problem};

const NAME: &str = "config.json";
/// Prefixes of keys that no other program's config is likely to have.
const DISTINCTIVE_KEYS: [&str; 8] = [
    "hcloudapi",
    "hcloudalias",
    "hcloudfloat",
    "hetznercloud",
    "floatingip",
    "awselasticip",
    "nodeaddresstype",
    "leaserenewdeadline",
];
/// A file with one of these was written for Stanchion, and needs no warnings about what has changed.
const NEW_KEYS: [&str; 5] = ["probe", "hcloudalias", "serviceaddresses", "awselasticip", "configureinterface"];
const DIFFERENCES: [(&str, &str); 2] = [
    ("nodelabelselector", "this now always applies, so an address on a node that does not match will move"),
    ("floatingipslabelselector", "this was ignored and now applies, so other addresses are no longer managed"),
];

pub fn is_config(file: &File, documents: &[Document]) -> bool {
    // The values of its Helm chart have some of the same keys.
    let is_other = |document: &Document| ["kind", "image"].iter().any(|key| document.root().field(key).is_some());
    !documents.iter().any(is_other)
        && !file.base_name().starts_with("values")
        && ((file.is_argument && file.base_name() == NAME) || has_key(documents, &DISTINCTIVE_KEYS))
}

pub fn check_config(documents: &[Document]) -> Vec<Problem> {
    let file = Some((NAME.to_owned(), documents.to_vec()));
    // The token usually comes from a Secret.
    let flags = vec![("hcloud_api_token", "from-a-variable".to_owned())];
    let config = match Config::read(Sources { file, flags, ..Sources::default() }) {
        Ok(config) => config,
        Err(error) => return vec![located(Severity::Error, &error.to_string(), documents)],
    };
    let mut problems: Vec<_> = config.warnings.iter().map(|it| located(Severity::Warning, it, documents)).collect();
    if config.scope == Scope::WholeProject && !has_key(documents, &["floatingipautodiscovery"]) {
        let message = "unless a variable narrows it, every floating IP that is unassigned or on a node is managed: \
                       list them in hcloud_floating_ips, or set floating_ip_autodiscovery to true";
        problems.push(Problem::warning("", message));
    }
    if !has_key(documents, &NEW_KEYS) {
        for entry in entries(documents).filter(|entry| entry.node.text().is_some_and(|text| !text.is_empty())) {
            let difference = DIFFERENCES.iter().find(|(key, _)| *key == normalized(&entry.key));
            problems.extend(difference.map(|(_, message)| Problem::warning(&*entry.key, *message)));
        }
    }
    problems
}

pub fn check_config_map(file: &File, document: &Document) -> Option<Vec<Problem>> {
    let section = match document.kind()? {
        "ConfigMap" => "data",
        "Secret" => "stringData",
        _ => return None,
    };
    let node = document.root().field(section)?.field(NAME)?;
    let name = document.root().field("metadata").and_then(|metadata| metadata.field("name")).and_then(Node::text);
    let (text, name) = (node.text()?, name.unwrap_or_default());
    let has_our_name = name.split('-').any(|word| word == "fip");
    let mut problems = match stanchion_input::parse(NAME, text.as_bytes()) {
        Ok(documents) if has_our_name || has_key(&documents, &DISTINCTIVE_KEYS) => check_config(&documents),
        Err(error) if has_our_name || DISTINCTIVE_KEYS.iter().any(|key| normalized(text).contains(key)) => {
            vec![error.into()]
        }
        _ => return None,
    };
    if problems.is_empty() {
        return Some(problems);
    }
    // Only a literal block has the same lines in the file as in the text.
    let heading = file.text.lines().nth(node.line.saturating_sub(1)).unwrap_or_default();
    let is_literal = heading.split_once(':').is_some_and(|(_, rest)| rest.trim_start().starts_with('|'));
    for problem in &mut problems {
        let inner = problem.line.or_else(|| text.lines().position(|it| it.contains(&problem.field)).map(|it| it + 1));
        problem.line = Some(node.line + inner.filter(|_| is_literal).unwrap_or(0));
        if problem.field.is_empty() {
            problem.field = format!("{section}.{NAME}");
        }
    }
    Some(problems)
}

/// `None` for a Service that does not mention this job.
pub fn check_service(document: &Document) -> Option<Vec<Problem>> {
    let root = Some(document.root()).filter(|_| document.kind() == Some("Service"))?;
    let spec = |name| root.field("spec")?.field(name)?.text();
    let annotations = match root.field("metadata").and_then(|it| it.field("annotations")).map(|it| &it.value) {
        Some(Value::Mapping(entries)) => &**entries,
        _ => &[],
    };
    let ours: Vec<_> = annotations.iter().filter(|entry| entry.key.starts_with(LABEL_PREFIX)).collect();
    let class = spec("loadBalancerClass");
    if ours.is_empty() && !class.is_some_and(|class| class.contains("stanchion")) {
        return None;
    }
    let mut problems = Vec::new();
    for (field, found, needed) in
        [("type", spec("type"), "LoadBalancer"), ("loadBalancerClass", class, LOAD_BALANCER_CLASS)]
    {
        let message = format!("write {needed}, or the Service gets no floating IP");
        problems.extend((found != Some(needed)).then(|| Problem::error(format!("spec.{field}"), message)));
    }
    for Entry { key, node, .. } in ours {
        let fault = match (&**key, node.text()) {
            (ADDRESS_ANNOTATION, Some(text)) => parse_request(text).err().map(|error| error.to_string()),
            (SHARE_ANNOTATION, Some(text)) => parse_sharing(text).err().map(|error| error.to_string()),
            (ADDRESS_ANNOTATION | SHARE_ANNOTATION, None) if node.is_null() => None,
            (ADDRESS_ANNOTATION | SHARE_ANNOTATION, None) => Some(format!("{key} must be text, with commas in a list")),
            _ => Some(format!("{key} is not known: write {ADDRESS_ANNOTATION} or {SHARE_ANNOTATION}")),
        };
        problems.extend(
            fault.map(|fault| Problem { line: Some(node.line), ..Problem::error("metadata.annotations", fault) }),
        );
    }
    Some(problems)
}

/// The controller's message begins with the file, the line and the key, if it is about one key.
fn located(severity: Severity, text: &str, documents: &[Document]) -> Problem {
    let file = documents.first().map(|document| document.error("", "").file).unwrap_or_default();
    let place = || {
        let (line, rest) = text.strip_prefix(&file)?.strip_prefix(':')?.split_once(": ")?;
        let keys = entries(documents).filter_map(|entry| Some((entry, rest.strip_prefix(&*entry.key)?)));
        let (key, message) = match keys.min_by_key(|(_, message)| message.len()) {
            Some((entry, message)) if message.starts_with(" is ") => (&*entry.key, format!("this{message}")),
            Some((entry, message)) => (&*entry.key, message.trim_start_matches([':', ' ']).to_owned()),
            None => ("", rest.to_owned()),
        };
        Some(Problem { line: Some(line.parse().ok()?), ..Problem::error(key, message) })
    };
    Problem { severity, ..place().unwrap_or_else(|| Problem::error("", text)) }
}

fn entries(documents: &[Document]) -> impl Iterator<Item = &Entry> {
    documents.iter().flat_map(|document| match &document.root().value {
        Value::Mapping(entries) => &**entries,
        _ => &[],
    })
}

fn has_key(documents: &[Document], prefixes: &[&str]) -> bool {
    entries(documents).map(|entry| normalized(&entry.key)).any(|key| prefixes.iter().any(|it| key.starts_with(it)))
}

fn normalized(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
}
