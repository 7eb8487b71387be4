//! Makes one report of all passes: each resource's worst outcome, with the values under which it happens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Key, MAX_COMBINATIONS, Subject};
use crate::Report;
use crate::report::{Action, DATA_LOSS, Detail, Failure, ROLL, ResourceReport, StackReport};

/// A value that differs in every combination is shown for this many.
const MOST_VARIANTS: usize = 4;

/// One stack in one pass, by the IDs of subjects.
#[derive(Default)]
struct Outcomes<'a> {
    resources: FxHashMap<&'a str, Vec<&'a ResourceReport>>,
    outputs: FxHashMap<&'a str, Vec<&'a Detail>>,
    failures: FxHashMap<&'a str, Vec<&'a Failure>>,
}

pub fn reports(subjects: &BTreeMap<Key, Subject>, by_default: Report, open: Report, passes: &[Report]) -> Report {
    let mut defaults: BTreeMap<String, StackReport> =
        by_default.stacks.into_iter().map(|it| (it.name.clone(), it)).collect();
    let passes: Vec<FxHashMap<&str, &StackReport>> =
        passes.iter().map(|report| report.stacks.iter().map(|stack| (&*stack.name, stack)).collect()).collect();
    let mut stacks = Vec::new();
    for open in open.stacks {
        let own =
            subjects.range((open.name.clone(), String::new())..).take_while(|((stack, _), _)| *stack == open.name);
        let own: BTreeMap<&str, &Subject> = own.map(|((_, id), subject)| (&**id, subject)).collect();
        let in_passes: Vec<Option<&StackReport>> =
            passes.iter().map(|stacks| stacks.get(&*open.name).copied()).collect();
        let by_default = defaults.remove(&open.name);
        let exists_by_default = by_default.is_some();
        let empty =
            || StackReport { name: open.name.clone(), template: open.template.clone(), ..StackReport::default() };
        let mut stack = by_default.unwrap_or_else(empty);
        merge_stack(&mut stack, &own, open, &in_passes);
        stacks.extend((exists_by_default || stack.has_changes()).then_some(stack));
    }
    stacks.extend(defaults.into_values());
    Report { stacks, gaps: [by_default.gaps, open.gaps].concat(), notes: open.notes, gate: None }
}

fn merge_stack(
    stack: &mut StackReport,
    subjects: &BTreeMap<&str, &Subject>,
    open: StackReport,
    passes: &[Option<&StackReport>],
) {
    let is_varied = |id: &str| subjects.contains_key(id);
    let is_tried = |id: &str| subjects.get(id).is_some_and(|subject| !subject.passes.is_empty());
    let outcomes: Vec<Outcomes<'_>> = passes.iter().map(|stack| stack.map(Outcomes::of).unwrap_or_default()).collect();
    stack.resources.retain(|it| {
        !(it.origin.as_deref().is_some_and(is_tried) || (is_varied(&it.id) && is_varied(it.deployed_id())))
    });
    stack.failures.retain(|failure| !is_tried(&failure.id) && !is_tried(&failure.about));
    stack.failures.splice(..0, open.failures.into_iter().filter(|failure| failure.is_unconditional));
    stack.template.retain(|detail| !is_tried(output_of(detail)));
    for (id, subject) in subjects {
        let mut by_resource: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (bit, resource) in in_each_combination(subject, &outcomes, |it| it.resources.get(id)) {
            by_resource.entry((&resource.id, &resource.previous_id)).or_default().push((bit, resource));
        }
        stack.resources.extend(by_resource.values().filter_map(|outcomes| worst(subject, outcomes)));
        stack.template.extend(details(subject, in_each_combination(subject, &outcomes, |it| it.outputs.get(id)), 0));
        for (bits, failure) in distinct(in_each_combination(subject, &outcomes, |it| it.failures.get(id))) {
            let reason = subject.when(bits).map(|when| format!("if {when}, {}", failure.reason));
            let is_known =
                |it: &Failure| it.id == failure.id && it.about == failure.about && it.reason.ends_with(&failure.reason);
            if !stack.failures.iter().any(is_known) {
                stack
                    .failures
                    .push(Failure { reason: reason.unwrap_or_else(|| failure.reason.clone()), ..failure.clone() });
            }
        }
    }
    for mut resource in open.resources.into_iter().filter(|it| is_varied(&it.id) && !is_tried(&it.id)) {
        resource.remark(format!(
            "this is the worst case: it depends on too many parameter values to try each (the limit is {MAX_COMBINATIONS}); give some to narrow it"
        ));
        stack.resources.push(resource);
    }
    stack.resources.sort_by(|a, b| (&a.id, &a.previous_id, severity(b)).cmp(&(&b.id, &b.previous_id, severity(a))));
    stack.resources.dedup_by(|a, b| a.id == b.id && a.previous_id == b.previous_id);

    // With the parameters unknown, each row says under which condition it applies.
    let changed: BTreeSet<&str> = stack.resources.iter().map(|it| &*it.id).filter(|id| is_varied(id)).collect();
    stack.permissions.retain(|row| !is_varied(&row.id));
    stack.permissions.extend(open.permissions.into_iter().filter(|row| changed.contains(&*row.id)));
    stack.permissions.sort_by(|a, b| a.id.cmp(&b.id));
    stack.rules.retain(|row| !is_varied(&row.id));
    stack.rules.extend(open.rules.into_iter().filter(|row| changed.contains(&*row.id)));
    stack.rules.sort_by(|a, b| a.group.cmp(&b.group));
    let mut outputs: BTreeSet<String> = stack.removed_exports.iter().map(|export| export.output.clone()).collect();
    let removed = passes.iter().flatten().flat_map(|stack| &stack.removed_exports);
    stack.removed_exports.extend(removed.filter(|export| outputs.insert(export.output.clone())).cloned());
}

impl<'a> Outcomes<'a> {
    fn of(stack: &'a StackReport) -> Self {
        let mut outcomes = Self::default();
        for resource in &stack.resources {
            for id in
                [Some(&resource.id), resource.previous_id.as_ref(), resource.origin.as_ref()].into_iter().flatten()
            {
                outcomes.resources.entry(id).or_default().push(resource);
            }
        }
        stack.template.iter().for_each(|detail| outcomes.outputs.entry(output_of(detail)).or_default().push(detail));
        for failure in &stack.failures {
            for id in BTreeSet::from([&failure.id, &failure.about]) {
                outcomes.failures.entry(id).or_default().push(failure);
            }
        }
        outcomes
    }
}

/// `Outputs.ID`, for a change within an output.
fn output_of(detail: &Detail) -> &str {
    let end = detail.path.match_indices(['.', '[', '(']).nth(1).map_or(detail.path.len(), |(index, _)| index);
    detail.path.get(..end).filter(|start| start.starts_with("Outputs.")).unwrap_or_default()
}

/// Each with the bit of its combination.
fn in_each_combination<'a, 'o, T>(
    subject: &Subject,
    outcomes: &'o [Outcomes<'a>],
    select: impl Fn(&'o Outcomes<'a>) -> Option<&'o Vec<&'a T>>,
) -> Vec<(u64, &'a T)> {
    let found = |pass: &usize| outcomes.get(*pass).and_then(&select).into_iter().flatten().copied();
    subject.passes.iter().enumerate().flat_map(|(index, pass)| found(pass).map(move |it| (1 << index, it))).collect()
}

/// Each once, with the bits of all the combinations that have it.
fn distinct<T: Eq + std::hash::Hash>(items: Vec<(u64, &T)>) -> Vec<(u64, &T)> {
    let mut bits: FxHashMap<&T, u64> = FxHashMap::default();
    items.iter().for_each(|(bit, item)| *bits.entry(item).or_default() |= bit);
    items.into_iter().filter_map(|(_, item)| Some((bits.remove(item)?, item))).collect()
}

/// A detail says when it applies, unless that is just when its resource's action does.
fn details(subject: &Subject, found: Vec<(u64, &Detail)>, action_bits: u64) -> Vec<Detail> {
    let mut variants: FxHashMap<&str, usize> = FxHashMap::default();
    let shown = distinct(found).into_iter().filter(|(_, detail)| {
        let count = variants.entry(&detail.path).or_default();
        *count += 1;
        *count <= MOST_VARIANTS || detail.path.contains("[]")
    });
    let when = |bits| if bits == action_bits { None } else { subject.when(bits) };
    shown.map(|(bits, detail)| Detail { when: when(bits), ..detail.clone() }).collect()
}

fn severity(resource: &ResourceReport) -> (bool, Action, bool) {
    (resource.data_loss.is_some(), resource.action, resource.roll.is_some())
}

/// The most severe outcome, with everything from the others that a gate must see.
fn worst(subject: &Subject, outcomes: &[(u64, &ResourceReport)]) -> Option<ResourceReport> {
    let mut ranked = outcomes.to_vec();
    ranked.sort_by_key(|(bit, resource)| (Reverse(severity(resource)), *bit));
    let mut merged = ranked.first()?.1.clone();
    let bits =
        |test: &dyn Fn(&ResourceReport) -> bool| ranked.iter().filter(|it| test(it.1)).fold(0, |bits, it| bits | it.0);

    let actions: BTreeSet<Action> = ranked.iter().map(|(_, resource)| resource.action).collect();
    merged.other_actions = actions.into_iter().filter(|action| *action != merged.action).collect();
    for action in merged.other_actions.clone().into_iter().chain([merged.action]) {
        if let Some(when) = subject.when(bits(&|it| it.action == action)) {
            merged.remark(format!("{} if {when}", participle(action)));
        }
    }
    let action_bits = bits(&|it| it.action == merged.action);
    merged.when = subject.when(action_bits);
    let is_by_default = action_bits & 1 == 1 && subject.variables.iter().all(|variable| variable.has_default);
    if merged.action == Action::Replace && merged.when.is_some() && !is_by_default && merged.previous_id.is_none() {
        merged.action = Action::MayReplace;
    }

    let loss_when = subject.when(bits(&|it| it.data_loss.is_some()));
    merged.possible_data_loss |= merged.data_loss.is_some() && loss_when.is_some();
    merged.data_loss = merged.data_loss.map(|why| qualified(&why, loss_when));
    let roll = ranked.iter().find_map(|(_, it)| it.roll.clone());
    merged.roll = roll
        .map(|why| subject.when(bits(&|it| it.roll.is_some())).map_or(why.clone(), |when| format!("if {when}, {why}")));
    merged.reasons.retain(|reason| !reason.starts_with(DATA_LOSS) && !reason.starts_with(ROLL));
    merged.add_impacts_to_reasons();
    merged.unknown_cause = ranked.iter().find_map(|(_, it)| it.unknown_cause.clone());
    let changes = ranked.iter().flat_map(|(bit, it)| it.changes.iter().map(|detail| (*bit, detail)));
    merged.changes = details(subject, changes.collect(), action_bits);
    Some(merged)
}

/// Puts the condition at the end of the first clause.
fn qualified(why: &str, when: Option<String>) -> String {
    let Some(when) = when else { return why.to_owned() };
    let (event, rest) = why.split_at(why.find([',', ';']).unwrap_or(why.len()));
    format!("{event} if {when}{rest}")
}

fn participle(action: Action) -> &'static str {
    match action {
        Action::Create => "created",
        Action::Update => "updated",
        Action::Unknown => "changed with unknown impact",
        Action::MayReplace => "possibly replaced",
        Action::Replace => "replaced",
        Action::Delete => "deleted",
    }
}
