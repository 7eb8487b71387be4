//! Builds one stack's part of the report, with secrets removed.

use std::collections::BTreeMap;

use super::cascade::{self, Exports, Link};
use super::changes::{self, Change};
use super::impact::DataOutcome;
use super::path::{Path, Step};
use super::resource_pair::{ResourcePair, ResourcePairs};
use super::{StackPair, declarations, impact, security};
use crate::format::Presenter;
use crate::format::user_data::{self, Parts};
use crate::report::{Action, Detail, Export, ResourceReport, StackReport};
use crate::resolve::Resolved;
use crate::value::Value;
use crate::{Error, Report, Result};

static NO_PARTS: Parts = BTreeMap::new();

pub struct Context<'a> {
    pub pair: &'a StackPair<'a>,
    pub resource_pairs: &'a ResourcePairs,
    pub exports: &'a Exports,
    pub presenter: &'a Presenter<'a>,
}

impl Context<'_> {
    /// Adds the stack's notes and gaps to `report`.
    pub fn describe(&self, index: usize, verbose: bool, report: &mut Report) -> Result<StackReport> {
        let name = &self.pair.name;
        let mut stack = StackReport { name: name.clone(), ..StackReport::default() };
        for resource_pair in self.resource_pairs.in_stack(index) {
            let too_much =
                |cause| Error::Request(format!("the user data of {} in {name} {cause}", resource_pair.address.id));
            stack.resources.extend(self.resource(resource_pair, verbose).map_err(too_much)?);
        }
        (stack.permissions, stack.rules) = security::changes(self.resource_pairs.in_stack(index), self.presenter);
        self.exports(&mut stack, report);
        let transforms = self.pair.new.or(self.pair.old).map(declarations::transforms).unwrap_or_default();
        if !transforms.is_empty() {
            report.gaps.push(format!("Transforms and macros are not expanded: {name} uses {}.", transforms.join(", ")));
        }
        if let (Some(old), Some(new)) = (self.pair.old, self.pair.new) {
            let read_anew = declarations::read_from_ssm(new).join(", ");
            if !read_anew.is_empty() {
                report.gaps.push(format!(
                    "An update of {name} reads {read_anew} from SSM again. A new value there is a change too."
                ));
            }
            stack.template = self.declarations(old, new);
            let is_reported = |section: &str, id: &str| match section {
                "Resources" => stack.resources.binary_search_by(|resource| (*resource.id).cmp(id)).is_ok(),
                _ => old.outputs.get(id) != new.outputs.get(id),
            };
            let switched_off = declarations::edits_under_false_conditions(old, new, is_reported).join(", ");
            if !switched_off.is_empty() {
                report.notes.push(format!("In {name}, conditions switch off the edits to {switched_off}. Other --parameter values may switch them on."));
            }
        }
        Ok(stack)
    }

    fn resource(
        &self,
        resource_pair: &ResourcePair,
        verbose: bool,
    ) -> std::result::Result<Option<ResourceReport>, user_data::TooLarge> {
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
        let is_deleted = |address| self.resource_pairs.get(address).is_none_or(|stack| stack.new.is_none());
        let is_retained =
            self.pair.new.is_none() && self.pair.old.is_some_and(|old| old.retained_with.iter().any(is_deleted));
        let data_loss = match impact::data_outcome(resource_pair, action, is_retained) {
            Some(DataOutcome::Kept(saved)) => {
                reasons.push(saved);
                None
            }
            Some(DataOutcome::Lost(lost)) => Some(lost),
            None => None,
        };
        let roll = verdict.and_then(|verdict| verdict.roll.clone());
        let leading_reasons = reasons.len();
        reasons.extend(data_loss.iter().map(|why| format!("data loss: {why}")));
        reasons.extend(roll.iter().map(|why| format!("instances roll: {why}")));

        let mut details = self.details(resource_pair, &mut reasons)?;
        reasons.extend(overwritten.iter().map(|_| "the S3 part of its user data changes".to_owned()));
        details.extend(overwritten);
        if matches!(action, Action::Create | Action::Delete) {
            reasons.push(self.why_created_or_deleted(resource_pair).to_owned());
            let (old, new) = resource_pair.bodies();
            for change in if verbose { changes::between(&old, &new, &resource_pair.schema) } else { Vec::new() } {
                details.push(self.detail(resource_pair, &change)?);
            }
        }
        Ok(Some(ResourceReport {
            id: resource_pair.address.id.to_string(),
            kind: resource_pair.kind().to_owned(),
            action,
            previous_id: resource_pair.renamed_from.as_deref().map(str::to_owned),
            ambiguous: resource_pair.ambiguous,
            data_loss,
            roll,
            reasons,
            leading_reasons,
            changes: details,
        }))
    }

    fn why_created_or_deleted(&self, resource_pair: &ResourcePair) -> &'static str {
        let other = if resource_pair.new.is_some() { self.pair.old } else { self.pair.new };
        let is_declared =
            other.map(|side| !side.stack.template.root.at(&["Resources", &resource_pair.address.id]).is_null());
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
    fn details(
        &self,
        resource_pair: &ResourcePair,
        reasons: &mut Vec<String>,
    ) -> std::result::Result<Vec<Detail>, user_data::TooLarge> {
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
            add(self.detail(resource_pair, change)?, what, impact::of_change(change, &resource_pair.schema));
        }
        // A renamed resource is new anyway, so what it refers to explains nothing.
        for link in resource_pair.links.iter().filter(|_| !is_renamed) {
            let action = impact::of_link(link, &resource_pair.schema);
            let covers = |change: &Change| {
                link.path.0.starts_with(&change.path.0) && impact::of_change(change, &resource_pair.schema) >= action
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

    fn detail(
        &self,
        resource_pair: &ResourcePair,
        change: &Change,
    ) -> std::result::Result<Detail, user_data::TooLarge> {
        let detail = match change.path.keys().next_back() {
            Some("UserData") => user_data::compare(self.presenter, (&change.old, &change.new), self.parts())?,
            // As in an SSM parameter, whose name says what its value is.
            Some("Value") => {
                let (old, new) = resource_pair.bodies();
                let names = [old, new].map(|body| self.presenter.inline(body.at(&["Properties", "Name"])));
                self.plain_detail(change, &names)
            }
            _ => self.plain_detail(change, &[]),
        };
        Ok(Detail { path: change.path.to_string(), ..detail })
    }

    fn plain_detail(&self, change: &Change, owner_names: &[String]) -> Detail {
        let names: Vec<&str> = change.path.names().chain(owner_names.iter().map(String::as_str)).collect();
        let mut detail = self.presenter.change(&names, &change.old, &change.new);
        // Lines are aligned under the new names, but a whole value is quoted as it is deployed.
        if detail.before.is_some() {
            detail.before = Some(self.presenter.inline(&self.resource_pairs.as_deployed(&change.old)));
        }
        Detail { path: change.path.to_string(), ..detail }
    }

    /// A part that differs under the same address changes no template, but the next instance boots from it.
    fn overwritten_parts(
        &self,
        resource_pair: &ResourcePair,
    ) -> std::result::Result<Option<Detail>, user_data::TooLarge> {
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
            ..user_data::compare(self.presenter, (script, script), (before, after))?
        }))
    }

    fn declarations(&self, old: &Resolved<'_>, new: &Resolved<'_>) -> Vec<Detail> {
        let changes =
            declarations::changes(old, new, self.resource_pairs, |name| self.presenter.is_secret_parameter(name));
        let mut details: Vec<Detail> = changes.iter().map(|change| self.plain_detail(change, &[])).collect();
        for (id, output) in new.outputs.entries() {
            if self.resource_pairs.following_renames(old.outputs.get(id)) == *output {
                for link in cascade::links(output, self.resource_pairs, self.exports) {
                    let above = [Step::Key("Outputs".into()), Step::Key(id.clone())];
                    details.push(linked(&Link { path: Path([&above[..], &link.path.0].concat()), ..link }));
                }
            }
        }
        details
    }

    fn exports(&self, stack: &mut StackReport, report: &mut Report) {
        for (name, _) in cascade::exported(self.pair.old) {
            let imported_by: Vec<String> = self.exports.importers.get(name).into_iter().flatten().cloned().collect();
            let shown = self.presenter.inline(name);
            let Some(value) = self.exports.new.get(name) else {
                stack.removed_exports.push(Export { name: shown, imported_by });
                continue;
            };
            let is_linked = || {
                !cascade::links(&Value::map([("Value", value.clone())]), self.resource_pairs, self.exports).is_empty()
            };
            if !imported_by.is_empty() && (self.exports.old.get(name) != Some(value) || is_linked()) {
                let (stack, importers) = (&stack.name, imported_by.join(", "));
                report.notes.push(format!("The export {shown} of {stack} changes, which CloudFormation refuses while it is imported by {importers}."));
            }
        }
    }
}

fn linked(link: &Link) -> Detail {
    Detail { path: link.path.to_string(), summary: Some(link.cause.clone()), ..Detail::default() }
}
