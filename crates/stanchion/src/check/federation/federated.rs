//! A Federated\<Type>, read and then rendered for each cluster that it names.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stanchion_federation::api::federated::{Federated, FederatedSpec, Target};
use stanchion_federation::api::status::{Code, Reason};
use stanchion_federation::api::type_config::TypeSpec;
use stanchion_federation::api::{DEFAULT_NAMESPACE, DELETE_OPTIONS, Labels, drop_nulls};
use stanchion_federation::plan::placement::{Cluster, PlanInput};
use stanchion_federation::plan::render::{SERVERS_ANNOTATIONS, render};

use crate::check::Problem;
use crate::check::manifest::text;
use crate::check::report::Severity;

/// Each takes another reading of the whole object.
const MOST_ERRORS: usize = 20;
const MOST_CLUSTERS: usize = 200;

pub fn read(types: &TypeSpec, written: &Value) -> Vec<Problem> {
    let mut stored = written.clone();
    stored.get_mut("metadata").into_iter().for_each(drop_nulls);
    let mut object = Federated::parse(&stored.to_string());
    // kubectl's flag or context supplies it.
    if object.meta.namespace.is_empty() {
        object.meta.namespace.clone_from(&object.meta.name);
    }
    let stray = |field: &String| Problem::warning(field, format!("this is ignored: move it to spec.template.{field}"));
    let mut problems: Vec<_> = object.strays.iter().map(stray).collect();
    if let Err(invalid) = object.delete_options() {
        problems.push(Problem::error(format!("metadata.annotations.{DELETE_OPTIONS}"), invalid.problem));
    }
    let input = PlanInput::alone(types, &object, DEFAULT_NAMESPACE);
    match input.spec() {
        Ok(spec) => {
            problems.extend(spec.warnings.iter().map(|message| Problem::from_message(Severity::Warning, message)));
            let ambiguity = input.problem().filter(|fault| fault.code == Reason::AmbiguousPlacement);
            problems.extend(ambiguity.map(|fault| Problem::from_message(Severity::Warning, &fault.message)));
            problems.extend(render_copies(types, &object, spec, written));
            problems.extend(propagated_annotations(written));
        }
        Err(invalid) if object.spec.is_ok() => problems.push(invalid.into()),
        Err(_) => problems.extend(spec_errors(stored)),
    }
    problems
}

/// The decoder stops at its first error, and an old manifest has several. So each is patched over to find the next.
fn spec_errors(mut object: Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    while problems.len() < MOST_ERRORS
        && let Err(invalid) = Federated::parse(&object.to_string()).spec
    {
        let patch = if invalid.field.starts_with("spec.placement.") {
            Some(("/spec/placement".to_owned(), json!({})))
        } else {
            let pointer = format!("/{}", invalid.field.replace(['.', '['], "/").replace(']', ""));
            pointer.ends_with("/path").then(|| (pointer.clone(), pointer.into()))
        };
        problems.push(invalid.into());
        match patch.and_then(|(pointer, value)| Some((object.pointer_mut(&pointer)?, value))) {
            Some((field, value)) => *field = value,
            None => break,
        }
    }
    problems
}

fn render_copies(types: &TypeSpec, object: &Federated, spec: &FederatedSpec, written: &Value) -> Vec<Problem> {
    let named = |target: &Target| if let Target::Named(name) = target { Some(name.clone()) } else { None };
    let overridden: Vec<_> = spec.overrides.iter().map(|entry| named(&entry.target)).collect();
    // An override by selector may prepare the ground for another, and the clusters' labels are not known here.
    let severity = if overridden.contains(&None) { Severity::Warning } else { Severity::Error };
    let placed =
        spec.placement.clusters.clone().filter(|names| !names.is_empty()).unwrap_or_else(|| vec![String::new()]);
    let clusters: BTreeSet<String> = overridden.into_iter().flatten().chain(placed).collect();
    let entries = written.pointer("/spec/overrides").and_then(Value::as_array);
    let problem = |name: &String| {
        let cluster = Cluster { name, labels: &Labels::new() };
        let fault = render(&types.target, &object.meta.key(), spec, cluster, None).err()?;
        let entry = entries.and_then(|entries| entries.iter().position(|it| text(it, "/clusterName") == Some(name)));
        let field = match entry {
            _ if fault.code != Code::ApplyOverridesFailed => "spec.template".to_owned(),
            Some(index) => format!("spec.overrides[{index}]"),
            None => "spec.overrides".to_owned(),
        };
        Some(Problem { severity, ..Problem::error(field, fault.message) })
    };
    clusters.iter().take(MOST_CLUSTERS).filter_map(problem).collect()
}

fn propagated_annotations(object: &Value) -> Option<Problem> {
    let annotations = object.pointer("/spec/template/metadata/annotations")?.as_object()?;
    let message = "KubeFed dropped these, and Stanchion propagates them: remove any that must not take effect";
    let is_propagated = annotations.keys().any(|key| !SERVERS_ANNOTATIONS.contains(&key.as_str()));
    is_propagated.then(|| Problem::warning("spec.template.metadata.annotations", message))
}
