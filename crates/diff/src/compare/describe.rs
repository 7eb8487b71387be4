//! Builds one stack's part of the report, with secrets removed.

use std::collections::{BTreeMap, BTreeSet};

use super::cascade::{self, Link};
use super::changes::{self, Change};
use super::data_loss::{self, DataOutcome};
use super::impact::Unknown;
use super::pass::{Pass, Wanted};
use super::path::{Path, Step};
use super::rating::Difference;
use super::resource_pair::ResourcePair;
use super::{StackPair, declarations, failures, gaps, security};
use crate::format::user_data::{self, Parts, TooLarge};
use crate::report::{Action, Detail, Export, Failure, ResourceReport, StackReport};
use crate::resolve::Resolved;
use crate::template::{macro_name, macros};
use crate::value::Value;
use crate::{Error, Report};

type Result<T, E = TooLarge> = std::result::Result<T, E>;

static NO_PARTS: Parts = BTreeMap::new();

/// One stack of a pass.
pub struct Context<'a> {
    pub pass: &'a Pass<'a>,
    pub pair: &'a StackPair<'a>,
    pub index: usize,
}

impl<'a> Context<'a> {
    pub fn resource_pairs(&self) -> impl Iterator<Item = &'a ResourcePair> + use<'a> {
        self.pass.resource_pairs.in_stack(self.index)
    }

    /// Adds the stack's notes and gaps to `report`.
    pub fn describe(&self, is_wanted: Wanted<'_>, report: &mut Report) -> Result<StackReport, Error> {
        let name = &self.pair.name;
        let mut stack = StackReport { name: name.clone(), failures: failures::find(self), ..StackReport::default() };
        for resource_pair in self.resource_pairs().filter(|it| is_wanted(name, it)) {
            let too_much =
                |cause| Error::Request(format!("the user data of {} in {name} {cause}", resource_pair.address.id));
            stack.resources.extend(self.resource(resource_pair).map_err(too_much)?);
        }
        (stack.permissions, stack.rules) = security::changes(self.resource_pairs(), self.pass.presenter);
        self.exports(&mut stack);
        gaps::add_those_of_stack(self, report);
        if let (Some(old), Some(new)) = (self.pair.old, self.pair.new) {
            let read_anew = declarations::read_from_ssm(new).join(", ");
            if !read_anew.is_empty() {
                report.notes.push(format!(
                    "An update of {name} reads {read_anew} from SSM again. A new value there is a change too."
                ));
            }
            stack.template = self.declarations(old, new);
            let changed: BTreeSet<&str> =
                self.resource_pairs().filter(|it| it.verdict.is_some()).map(|it| &*it.address.id).collect();
            let is_reported = |section: &str, id: &str| match section {
                "Resources" => changed.contains(id),
                _ => old.outputs.get(id) != new.outputs.get(id),
            };
            let switched_off = declarations::edits_under_false_conditions(old, new, is_reported).join(", ");
            if !switched_off.is_empty() {
                report.notes.push(format!("In {name}, conditions switch off the edits to {switched_off}. Other --parameter values may switch them on."));
            }
        }
        Ok(stack)
    }

    fn resource(&self, resource_pair: &ResourcePair) -> Result<Option<ResourceReport>> {
        let overwritten = self.overwritten_parts(resource_pair)?;
        let verdict = resource_pair.verdict.as_ref();
        let Some(action) = verdict.map(|verdict| verdict.action).or(overwritten.as_ref().map(|_| Action::Update))
        else {
            return Ok(None);
        };
        let mut reasons = verdict.map(|verdict| verdict.remarks.clone()).unwrap_or_default();
        if resource_pair.ambiguous {
            reasons.push("the pairing is ambiguous: another resource of this type fits as well".to_owned());
        }
        let is_deleted = |address| self.pass.resource_pairs.get(address).is_none_or(|stack| stack.new.is_none());
        let is_retained =
            self.pair.new.is_none() && self.pair.old.is_some_and(|old| old.retained_with.iter().any(is_deleted));
        let (data_loss, possible_data_loss) = match data_loss::outcome(resource_pair, action, is_retained) {
            Some(DataOutcome::Kept(saved)) => {
                reasons.push(saved);
                (None, false)
            }
            Some(DataOutcome::Lost { why, is_certain }) => (Some(why), !is_certain),
            None => (None, false),
        };
        let leading_reasons = reasons.len();

        let mut details = self.details(resource_pair, &mut reasons)?;
        reasons.extend(overwritten.iter().map(|_| "the S3 part of its user data changes".to_owned()));
        details.extend(overwritten);
        if matches!(action, Action::Create | Action::Delete) {
            reasons.push(self.why_created_or_deleted(resource_pair).to_owned());
            let ((old, new), is_listed) = (resource_pair.bodies(), self.pass.options.verbose);
            for change in if is_listed { changes::between(old, new, &resource_pair.schema) } else { Vec::new() } {
                details.push(self.detail(resource_pair, &change)?);
            }
        }
        let latest = resource_pair.new.as_ref().or(resource_pair.old.as_ref());
        let kind = latest.and_then(|it| it.written_kind.as_deref()).unwrap_or(resource_pair.kind());
        let unknown = verdict.and_then(|verdict| verdict.unknown).filter(|_| !is_retained);
        let mut report = ResourceReport {
            id: resource_pair.address.id.to_string(),
            kind: kind.to_owned(),
            action,
            when: None,
            other_actions: Vec::new(),
            origin: resource_pair.origin().map(|key| key.to_string()),
            previous_id: resource_pair.renamed_from.as_deref().map(str::to_owned),
            ambiguous: resource_pair.ambiguous,
            data_loss,
            possible_data_loss,
            unknown_cause: unknown.map(|unknown| self.cause_of(unknown, resource_pair)),
            roll: verdict.and_then(|verdict| verdict.roll.clone()),
            reasons,
            leading_reasons,
            changes: details,
        };
        report.add_impacts_to_reasons();
        Ok(Some(report))
    }

    /// As a waiver names it.
    fn cause_of(&self, unknown: Unknown, resource_pair: &ResourcePair) -> String {
        let (kind, (old, new)) = (resource_pair.kind(), resource_pair.bodies());
        match unknown {
            Unknown::Type => format!("type:{kind}"),
            Unknown::Condition => "condition".to_owned(),
            Unknown::Macro if kind == gaps::UNEXPANDED_LOOP => format!("transform:{kind}"),
            Unknown::Macro => {
                let mut calls = Vec::new();
                for body in [new, old] {
                    calls.extend((kind == "Fn::Transform").then(|| body.get("Properties")));
                    body.walk(&mut |it| calls.push(it.argument_of("Fn::Transform").unwrap_or(it.get("Fn::Transform"))));
                }
                let own = calls.into_iter().flat_map(Value::one_or_many).map(macro_name);
                let whole = self.pair.new.into_iter().chain(self.pair.old).flat_map(|side| macros(&side.root));
                own.chain(whole).next().map_or_else(|| "attribute".to_owned(), |name| format!("transform:{name}"))
            }
        }
    }

    fn why_created_or_deleted(&self, resource_pair: &ResourcePair) -> &'static str {
        let other = if resource_pair.new.is_some() { self.pair.old } else { self.pair.new };
        let is_declared = other.map(|side| !side.root.at(&["Resources", &resource_pair.address.id]).is_null());
        match (resource_pair.new.is_some(), is_declared) {
            (true, None) => "its stack is new",
            (true, Some(false)) => "it is new in the template",
            (true, Some(true)) => "it is declared but does not exist yet",
            (false, None) => "its stack is deleted",
            (false, Some(false)) => "it is no longer in the template",
            (false, Some(true)) => "its condition becomes false",
        }
    }

    /// Adds a reason for each, so that the reasons can be read without the details.
    fn details(&self, resource_pair: &ResourcePair, reasons: &mut Vec<String>) -> Result<Vec<Detail>> {
        let is_renamed = resource_pair.renamed_from.is_some();
        let mut details = Vec::new();
        let mut add = |detail: Detail, what: &str, action: Action| {
            let effect = match action {
                Action::Replace if !is_renamed => Some("forces replacement"),
                Action::MayReplace if !is_renamed => Some("may force replacement"),
                _ => None,
            };
            reasons.push(format!(
                "{} {what}{}",
                detail.path,
                effect.map(|effect| format!(": {effect}")).unwrap_or_default()
            ));
            details.push(Detail { effect, ..detail });
        };
        for change in &resource_pair.changes {
            let what = match (&change.old, &change.new) {
                (Value::Null, _) => "is added",
                (_, Value::Null) => "is removed",
                _ => "changes",
            };
            add(self.detail(resource_pair, change)?, what, Difference::from(change).rate(resource_pair).action);
        }
        for link in &resource_pair.links {
            let action = Difference::from(link).rate(resource_pair).action;
            let covers = |change: &Change| {
                link.path.0.starts_with(&change.path.0) && Difference::from(change).rate(resource_pair).action >= action
            };
            if !resource_pair.changes.iter().any(covers) {
                add(linked(link), &link.cause, action);
            }
        }
        Ok(details)
    }

    fn parts(&self) -> (&Parts, &Parts) {
        fn parts<'a>(side: Option<&'a Resolved<'_>>) -> &'a Parts {
            side.map_or(&NO_PARTS, |side| &side.stack.parts)
        }
        (parts(self.pair.old), parts(self.pair.new))
    }

    fn detail(&self, resource_pair: &ResourcePair, change: &Change) -> Result<Detail> {
        let detail = match change.path.keys().next_back() {
            Some("UserData") => user_data::compare(self.pass.presenter, (&change.old, &change.new), self.parts())?,
            _ if change.is_only_layout => {
                Detail { summary: Some("the same JSON in another layout".to_owned()), ..Detail::default() }
            }
            // As in an SSM parameter, whose name says what its value is.
            _ if change.path.keys().nth(1) == Some("Value") => {
                let (old, new) = resource_pair.bodies();
                let names = [old, new].map(|body| self.pass.presenter.inline(body.at(&["Properties", "Name"])));
                self.plain_detail(change, &names)
            }
            _ => self.plain_detail(change, &[]),
        };
        Ok(Detail { path: change.path.to_string(), ..detail })
    }

    fn plain_detail(&self, change: &Change, owner_names: &[String]) -> Detail {
        let names: Vec<&str> = change.path.names().chain(owner_names.iter().map(String::as_str)).collect();
        let mut detail = self.pass.presenter.change(&names, &change.old, &change.new);
        // Lines are aligned under the new names, but a whole value is quoted as it is deployed.
        let deployed = self.pass.resource_pairs.as_deployed(&change.old);
        if detail.before.is_some() && deployed != change.old {
            detail.before = Some(self.pass.presenter.inline(&deployed));
        }
        Detail { path: change.path.to_string(), ..detail }
    }

    /// A part that differs under the same address changes no template, but the next instance boots from it.
    fn overwritten_parts(&self, resource_pair: &ResourcePair) -> Result<Option<Detail>> {
        let (before, after) = self.parts();
        let differs =
            |address: &String| before.get(address).zip(after.get(address)).is_some_and(|(old, new)| old != new);
        let is_shown = resource_pair.changes.iter().any(|change| change.path.keys().any(|key| key == "UserData"));
        if is_shown || resource_pair.old.is_none() || !before.keys().any(differs) {
            return Ok(None);
        }
        let (_, body) = resource_pair.bodies();
        let mut script = None;
        body.walk(&mut |value| {
            script = script
                .or(Some(value.get("UserData"))
                    .filter(|script| crate::stack::part_addresses(script).iter().any(differs)))
        });
        let Some(script) = script else { return Ok(None) };
        let summary = Some("its S3 part changes under the same name, which only new instances will read".to_owned());
        Ok(Some(Detail {
            path: "UserData".to_owned(),
            summary,
            ..user_data::compare(self.pass.presenter, (script, script), (before, after))?
        }))
    }

    fn declarations(&self, old: &Resolved<'_>, new: &Resolved<'_>) -> Vec<Detail> {
        let changes = declarations::changes(old, new, self.pass.resource_pairs, |name| {
            self.pass.presenter.is_secret_parameter(name)
        });
        let mut details: Vec<Detail> = changes.iter().map(|change| self.plain_detail(change, &[])).collect();
        for (id, output) in new.outputs.entries() {
            if self.pass.resource_pairs.following_renames(old.outputs.get(id)) == *output {
                for link in cascade::links(output, self.pass.resource_pairs, self.pass.exports) {
                    let above = [Step::Key("Outputs".into()), Step::Key(id.clone())];
                    details.push(linked(&Link { path: Path([&above[..], &link.path.0].concat()), ..link }));
                }
            }
        }
        details
    }

    fn exports(&self, stack: &mut StackReport) {
        for (id, output) in self.pair.old.into_iter().flat_map(|old| old.outputs.entries()) {
            let (output, name) = (format!("Outputs.{id}"), output.at(&["Export", "Name"]));
            if name.is_null() {
                continue;
            }
            let imported_by: Vec<String> =
                self.pass.exports.importers.get(name).into_iter().flatten().cloned().collect();
            let shown = self.pass.presenter.inline(name);
            let Some(value) = self.pass.exports.new.get(name) else {
                stack.removed_exports.push(Export { name: shown, output, imported_by });
                continue;
            };
            let is_linked = || {
                !cascade::links(&Value::map([("Value", value.clone())]), self.pass.resource_pairs, self.pass.exports)
                    .is_empty()
            };
            if !imported_by.is_empty() && (self.pass.exports.old.get(name) != Some(value) || is_linked()) {
                let importers = imported_by.join(", ");
                let reason = format!(
                    "the export {shown} changes, which CloudFormation refuses while it is imported by {importers}"
                );
                stack.failures.push(Failure::of(&output, reason));
            }
        }
    }
}

fn linked(link: &Link) -> Detail {
    Detail { path: link.path.to_string(), summary: Some(link.cause.clone()), ..Detail::default() }
}
