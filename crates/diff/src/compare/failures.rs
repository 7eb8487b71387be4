//! The reasons for which CloudFormation must refuse an update, or roll it back.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::describe::Context;
use super::gaps::may_generate_names;
use super::resource_pair::ResourcePair;
use crate::report::{Action, Failure};
use crate::resolve::{Resolved, Resource};
use crate::schema::keeps;
use crate::value::{Symbol, Text, Value};

pub fn find(context: &Context<'_>) -> Vec<Failure> {
    let mut failures = Vec::new();
    for resource_pair in context.resource_pairs() {
        let reasons = resource_pair.verdict.iter().flat_map(|verdict| &verdict.failures);
        failures.extend(reasons.map(|reason| Failure::of(&resource_pair.address.id, reason.clone())));
    }
    if let Some((old, new)) = context.pair.old.zip(context.pair.new) {
        taken_names(context, &mut failures);
        dangling_references(context, old, new, &mut failures);
    }
    failures
}

/// CloudFormation creates a resource before it deletes the one that it replaces.
fn taken_names(context: &Context<'_>, failures: &mut Vec<Failure>) {
    let deployed: FxHashMap<_, _> =
        context.resource_pairs().filter_map(|it| Some((unique_name(it, it.old.as_ref()?)?, it))).collect();
    for resource_pair in context.resource_pairs() {
        let is_made = resource_pair.verdict.as_ref().is_some_and(|verdict| {
            matches!(verdict.action, Action::Create | Action::Replace) && verdict.failures.is_empty()
        });
        let Some(key @ (_, name)) = resource_pair.new.as_ref().and_then(|new| unique_name(resource_pair, new)) else {
            continue;
        };
        let Some(holder) = deployed.get(&key).filter(|_| is_made) else { continue };
        let (id, holder_id) = (&resource_pair.address.id, holder.renamed_from.as_ref().unwrap_or(&holder.address.id));
        let name = context.pass.presenter.inline(name);
        let is_leaving = holder.new.is_none() || holder.renamed_from.is_some();
        let reason = if holder_id == id {
            format!(
                "it must be replaced, but keeps its name {name}: CloudFormation refuses that until the name changes"
            )
        } else if is_leaving && keeps(holder.bodies().0.get("DeletionPolicy")) {
            format!("its name {name} is taken: {holder_id} is retained, and has it. Import that resource instead")
        } else {
            format!("its name {name} is taken: {holder_id} still has it when {id} is created")
        };
        failures.push(Failure::of(id, reason));
    }
}

/// The type and the name, if the resource surely exists and the name depends on no other resource.
fn unique_name<'a>(resource_pair: &ResourcePair, resource: &'a Resource) -> Option<(&'a Text, &'a Value)> {
    let name = resource.body.at(&["Properties", resource_pair.schema.unique_name?]);
    let is_open = |value: &Value| matches!(value.symbol(), Some(Symbol::Resource(..))) || value.choice().is_some();
    let is_sure = !name.is_null() && !name.is("") && !name.any(&is_open) && resource.body.get("Condition").is_null();
    is_sure.then_some((&resource.kind, name))
}

/// Only references that this change breaks: what is deployed has been accepted.
fn dangling_references(context: &Context<'_>, old: &Resolved<'_>, new: &Resolved<'_>, failures: &mut Vec<Failure>) {
    if !context.resource_pairs().any(|it| it.verdict.is_some()) && old.outputs == new.outputs {
        return;
    }
    let resources = new.resources.iter().map(|(id, it)| ("", id, &it.body));
    let outputs = new.outputs.entries().iter().map(|(id, output)| ("Outputs.", id, output));
    for (section, id, body) in resources.chain(outputs) {
        let mut missing = BTreeSet::new();
        references(body, body.get("Condition").is_null(), &mut |stack, target, is_sure| {
            if stack == context.pair.key && !new.resources.contains_key(target) {
                missing.insert((target, is_sure));
            }
        });
        for (target, is_sure) in missing {
            let is_declared = !new.root.at(&["Resources", target]).is_null();
            let before =
                if section.is_empty() { old.resources.get(id).map(|it| &it.body) } else { Some(old.outputs.get(id)) };
            let is_target = |value: &Value| matches!(value.symbol(), Some(Symbol::Resource(it, _)) if it.id == *target);
            let is_new = || !before.is_some_and(|before| before.any(&is_target));
            let reason = match (old.resources.contains_key(target), is_declared) {
                (_, true) if !is_sure => continue,
                (true, false) => format!("it still refers to {target}, which is deleted"),
                (true, true) => format!("it still refers to {target}, whose condition becomes false"),
                (false, true) if is_new() => format!("it refers to {target}, whose condition is false"),
                (false, false) if is_new() && !may_generate_names(new) => {
                    format!("it refers to {target}, which is not in the template")
                }
                _ => continue,
            };
            let failure = Failure::of(&format!("{section}{id}"), reason);
            failures.push(Failure { about: target.to_string(), is_unconditional: !is_declared, ..failure });
        }
    }
    failures.dedup_by(|a, b| a.id == b.id && a.reason == b.reason);
}

/// Visits the stack and the ID of each resource that `value` refers to, with whether the reference is surely used.
fn references<'a>(value: &'a Value, is_sure: bool, visit: &mut impl FnMut(&'a Text, &'a Text, bool)) {
    match value.symbol() {
        Some(Symbol::Resource(address, _)) => visit(&address.stack, &address.id, is_sure),
        _ => {
            let is_sure = is_sure && value.choice().is_none();
            value.children().filter(|child| child.text().is_none()).for_each(|child| references(child, is_sure, visit));
        }
    }
}
