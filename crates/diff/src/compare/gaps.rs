//! The changes whose effect cannot be judged. What is the same on both sides is not among them.

use std::collections::BTreeSet;

use super::describe::Context;
use super::resource_pair::ResourcePair;
use crate::report::{Action, Gap};
use crate::resolve::Resolved;
use crate::schema::keeps;
use crate::template::{INCLUDE, LOOP, NESTED_STACK, is_macro_key, macro_name, macros};
use crate::value::{Value, side_by_side};
use crate::{Report, Side};

pub const UNEXPANDED_LOOP: &str = "Fn::ForEach";

pub fn blank_side(deployed: &Side) -> Option<Gap> {
    let text = "The deployed side is empty, as after a failed export. If the template is new, give /dev/null instead.";
    deployed.is_blank.then(|| Gap::unknown("empty-side".to_owned(), text.to_owned()))
}

pub fn skipped_files(deployed: &Side, desired: &Side) -> Vec<Gap> {
    let names: BTreeSet<&String> = deployed.skipped.keys().chain(desired.skipped.keys()).collect();
    let is_unjudged = |name: &&String| {
        let (old, new) = (deployed.skipped.get(*name), desired.skipped.get(*name));
        old.map(|it| it.digest) != new.map(|it| it.digest) && old.into_iter().chain(new).any(|it| !it.is_read)
    };
    let gap = |name: &String| {
        let text = format!("The file {name} differs and names resources or parameters, but is not read as a template.");
        Gap::unknown(format!("file:{name}"), text)
    };
    names.into_iter().filter(|_| deployed.is_folder && desired.is_folder).filter(is_unjudged).map(gap).collect()
}

pub fn add_those_of_stack(context: &Context<'_>, report: &mut Report) {
    let name = &context.pair.name;
    let mut gaps = unexpanded(context);
    gaps.extend(moved(context));
    for nested in context.resource_pairs().filter(|it| it.kind() == NESTED_STACK && !it.is_followed) {
        let id = &nested.address.id;
        let is_one_sided = context.pair.new.is_some_and(|new| new.stack.one_sided.contains(id));
        if is_one_sided || reaches_child(nested) {
            let text = format!(
                "The nested stack {id} of {name} is not compared: its template is not available. For each side, put a copy beside its parent, named as the end of its URL."
            );
            gaps.push(Gap { resource: Some(id.to_string()), ..Gap::unknown(format!("nested-stack:{id}"), text) });
        } else if nested.new.is_some() {
            report
                .notes
                .push(format!("The nested stack {id} of {name} is not read. Its URL and parameters stay the same."));
        }
    }
    report.gaps.extend(gaps.into_iter().map(|gap| Gap { stack: Some(name.clone()), ..gap }));
}

fn reaches_child(nested: &ResourcePair) -> bool {
    nested.verdict.as_ref().is_some_and(|verdict| match verdict.action {
        Action::Update => verdict.touched.is_some(),
        Action::Delete => !keeps(nested.bodies().0.get("DeletionPolicy")),
        _ => true,
    })
}

/// A stack in another account or region is another stack.
fn moved(context: &Context<'_>) -> Option<Gap> {
    let (old, new) = (context.pair.old?.stack, context.pair.new?.stack);
    let differs = |key| old.settings.get(key) != new.settings.get(key);
    let has_moved = if old.live_parameters.is_some() {
        new.settings.get("Region").text().is_some_and(|region| Some(region) != context.pass.options.region.as_deref())
    } else {
        !old.settings.is_null() && !new.settings.is_null() && (differs("Account") || differs("Region"))
    };
    let name = &context.pair.name;
    let text = || format!("{name} goes to another account or region. What is deployed there is not compared.");
    has_moved.then(|| Gap::unknown("environment".to_owned(), text()))
}

fn unexpanded(context: &Context<'_>) -> Vec<Gap> {
    let (old, new) = (context.pair.old, context.pair.new);
    let roots = [old, new].map(|side| side.map_or(&Value::Null, |side| &side.root));
    let mut found: BTreeSet<(Option<&str>, &str)> = BTreeSet::new();
    // Such a macro gets the whole template and its parameters.
    let whole: Vec<&str> = roots.into_iter().flat_map(macros).collect();
    let is_same = |(old, new): (&Resolved<'_>, &Resolved<'_>)| old.root == new.root && old.parameters == new.parameters;
    if !whole.is_empty()
        && (!old.zip(new).is_some_and(is_same) || context.resource_pairs().any(|it| it.verdict.is_some()))
    {
        found.extend(whole.into_iter().map(|name| (None, name)));
    }
    if [old, new].into_iter().flatten().any(has_snippet_macros) {
        let [old, new] = roots;
        changed_snippets(old, new, &mut Vec::new(), &mut found);
    }
    let gap = |(resource, name): (Option<&str>, &str)| {
        let place = resource.map_or_else(String::new, |id| format!(" in {id}"));
        let text = format!("Transforms and macros are not expanded: {} uses {name}{place}.", context.pair.name);
        Gap { resource: resource.map(str::to_owned), ..Gap::unknown(format!("transform:{name}"), text) }
    };
    found.into_iter().map(gap).collect()
}

fn has_snippet_macros(side: &Resolved<'_>) -> bool {
    let template = &side.stack.template;
    ["Fn::Transform", "!Transform", LOOP].iter().any(|word| template.mentions(word))
}

/// A macro gets the map that calls it. `AWS::Include` and a loop get only their own arguments.
fn changed_snippets<'a>(
    old: &'a Value,
    new: &'a Value,
    path: &mut Vec<&'a str>,
    found: &mut BTreeSet<(Option<&'a str>, &'a str)>,
) {
    if old == new {
        return;
    }
    for (key, before, after) in side_by_side(old, new) {
        path.push(key);
        let resource = path.get(1).copied().filter(|_| path.first() == Some(&"Resources"));
        if key.starts_with(LOOP) {
            // One that makes resources is judged as a resource.
            found.extend((before != after && resource != Some(&**key)).then_some((resource, UNEXPANDED_LOOP)));
        } else if is_macro_key(key) {
            let names = before.one_or_many().iter().chain(after.one_or_many()).map(macro_name);
            found.extend(names.filter(|name| *name != INCLUDE || before != after).map(|name| (resource, name)));
        } else {
            changed_snippets(before, after, path, found);
        }
        path.pop();
    }
    for index in 0..old.items().len().max(new.items().len()) {
        let [old, new] = [old, new].map(|list| list.items().get(index).unwrap_or(&Value::Null));
        changed_snippets(old, new, path, found);
    }
}

/// Whether the template may have resources that it does not declare.
pub fn may_generate_names(side: &Resolved<'_>) -> bool {
    let is_module = |kind: &str| kind.ends_with("::MODULE");
    !side.root.get("Transform").is_null()
        || has_snippet_macros(side)
        || side.resources.values().any(|it| is_module(&it.kind))
}
