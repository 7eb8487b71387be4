//! CloudFormation templates, `diff`'s waivers, and kube-aws's `cluster.yaml`.

use stanchion_diff::gate::Waiver;
use stanchion_diff::{Finding, Options, Side, Stack, Template, compare, kube_aws, read};
use stanchion_input::tree::Value;
use stanchion_input::{Document, Error};

use super::report::Severity;
use super::{File, Problem};

/// In this letter case: a kustomization has `resources`.
const TEMPLATE_KEYS: [&str; 2] = ["AWSTemplateFormatVersion", "Resources"];
/// Many charts' values have a `clusterName`, but none of these beside it.
const KUBE_AWS_KEYS: [&str; 6] = ["amiId", "apiEndpoints", "externalDNSName", "keyName", "kmsKeyArn", "s3URI"];

/// `documents` is `None` if the file does not parse without CloudFormation's tags.
pub fn is_template(file: &File, documents: Option<&[Document]>) -> bool {
    let Some(documents) = documents else {
        let mut keys = file.text.lines().filter_map(|line| line.split_once(':'));
        return keys.any(|(key, _)| TEMPLATE_KEYS.contains(&key.trim_matches(['"', '\'']).trim_end()));
    };
    documents.iter().any(|document| match &document.root().value {
        Value::Mapping(entries) => entries.iter().any(|entry| TEMPLATE_KEYS.contains(&&*entry.key)),
        _ => false,
    })
}

/// Reads it with the stacks that it nests, resolves it by comparing it with itself, and looks for what CloudFormation
/// would refuse.
pub fn check_template(file: &File) -> Result<Vec<Problem>, Error> {
    let side = match &file.path {
        Some(path) => read::from_path(path)?,
        None => Side::of(Stack::new(&file.name, Template::parse(&file.name, file.text.as_bytes())?)),
    };
    compare(side.clone(), &side, &Options::default()).map_err(|error| located(file, error))?;
    let problem = |Finding { is_certain, error }| Problem {
        severity: if is_certain { Severity::Error } else { Severity::Warning },
        ..error.into()
    };
    Ok(side.stacks.iter().flat_map(|stack| stack.template.lint()).map(problem).collect())
}

/// A file for `stanchion diff --waivers`.
pub fn check_waivers(file: &File, document: &Document) -> Option<Vec<Problem>> {
    let is_only_key = matches!(&document.root().value, Value::Mapping(entries) if entries.len() == 1);
    document.root().field("waivers").filter(|_| is_only_key)?;
    Some(Vec::from_iter(Waiver::decode_all(&file.name, document).err().map(|error| located(file, error).into())))
}

pub fn check_cluster_yaml(file: &File, document: &Document) -> Option<Vec<Problem>> {
    let root = document.root();
    let has = |key: &str| root.field(key).is_some();
    let has_pools = root.field("worker").and_then(|worker| worker.field("nodePools")).is_some();
    let signs = [has("clusterName"), file.base_name() == "cluster.yaml", KUBE_AWS_KEYS.into_iter().any(has)];
    if has("kind") || !(has_pools || signs.into_iter().filter(|sign| *sign).count() >= 2) {
        return None;
    }
    let unmodelled = match kube_aws::unmodelled_keys(document) {
        Ok(keys) => Vec::from_iter(keys),
        Err(error) => return Some(vec![located(file, error).into()]),
    };
    let mut problems = Vec::new();
    if !unmodelled.is_empty() {
        let keys = unmodelled.join(", ");
        problems.push(Problem::warning("", format!("without exported/, `stanchion diff` sees no change to {keys}")));
    }
    if root.field("etcd").and_then(|etcd| etcd.field("version")).is_none() {
        let message = "without it, upgrading kube-aws can rename the etcd members and delete their volumes: set it, \
                       and preview an upgrade with `stanchion diff --kube-aws-version`";
        problems.push(Problem::warning("etcd.version", message));
    }
    Some(problems)
}

fn located(file: &File, error: stanchion_diff::Error) -> Error {
    match error {
        stanchion_diff::Error::Input(error) => error,
        other => Error::in_file(&file.name, other.to_string()),
    }
}
