//! What CloudFormation does to a resource, given what changes in it.

use super::fleet;
use super::path::Overlap;
use super::rating::{Difference, Rating, summary};
use super::resource_pair::ResourcePair;
use crate::report::Action;
use crate::resolve::Resource;
use crate::schema::rules::Effect;
use crate::schema::{is_custom, keeps};
use crate::template::NESTED_STACK;

pub struct Verdict {
    pub action: Action,
    /// What the action follows from, such as "ImageId changes".
    pub cause: String,
    /// Explanations that the changed values do not give.
    pub remarks: Vec<String>,
    pub roll: Option<String>,
    /// Set if any part of the impact is unknown, even where the action is more severe.
    pub unknown: Option<Unknown>,
    /// Why the update must fail.
    pub failures: Vec<String>,
    /// None if no property changes; otherwise whether one surely does.
    pub touched: Option<bool>,
}

/// What keeps an impact from being known.
#[derive(Clone, Copy)]
pub enum Unknown {
    Type,
    Macro,
    Condition,
}

impl Verdict {
    fn new(action: Action) -> Self {
        let (cause, remarks, roll, unknown, failures, touched) = Default::default();
        Self { action, cause, remarks, roll, unknown, failures, touched }
    }

    /// The part of the verdict that affects the resources that refer to this one.
    pub fn severity(&self) -> (Action, Option<bool>) {
        (self.action, self.touched)
    }

    pub fn raise(&mut self, action: Action, cause: String, remark: String) {
        if action > self.action {
            (self.action, self.cause) = (action, cause);
        }
        self.remarks.push(remark);
    }

    fn doubt(&mut self, resource_pair: &ResourcePair) {
        let kind = resource_pair.kind();
        let (unknown, why) = match kind {
            "Fn::ForEach" => (Unknown::Macro, "the loop's collection is not known; give its parameter".to_owned()),
            _ if resource_pair.schema.is_known || kind.starts_with("Fn::") => {
                (Unknown::Macro, "a macro decides what this change does".to_owned())
            }
            _ if is_custom(kind) => (Unknown::Type, "a custom resource's own code decides".to_owned()),
            _ => (Unknown::Type, format!("there is no schema for {kind}")),
        };
        self.unknown = Some(unknown);
        self.remarks.push(format!("its impact is unknown: {why}"));
    }

    /// Whether deleting a resource without a schema destroys data is not known either.
    fn doubt_deletion(&mut self, resource_pair: &ResourcePair, old: &Resource) {
        if !resource_pair.schema.is_known && !keeps(old.body.get("DeletionPolicy")) {
            self.doubt(resource_pair);
        }
    }
}

pub fn judge(resource_pair: &ResourcePair) -> Option<Verdict> {
    // What a transform makes of an added or removed entry is not known.
    let is_macro = resource_pair.kind().starts_with("Fn::");
    let mut verdict = Verdict::new(if is_macro { Action::Unknown } else { Action::Update });
    let (old, new) = match (&resource_pair.old, &resource_pair.new) {
        (Some(old), Some(new)) => (old, new),
        _ if is_macro => {
            verdict.doubt(resource_pair);
            return Some(verdict);
        }
        (None, _) => return Some(Verdict::new(Action::Create)),
        (Some(old), None) => {
            verdict.doubt_deletion(resource_pair, old);
            return Some(Verdict { action: Action::Delete, ..verdict });
        }
    };
    let (changes, links) = (resource_pair.changes.iter(), resource_pair.links.iter());
    let differences: Vec<Difference<'_>> = changes.map(Difference::from).chain(links.map(Difference::from)).collect();
    if differences.is_empty() && resource_pair.renamed_from.is_none() && old.kind == new.kind {
        return None;
    }
    verdict.touched = differences.iter().filter(|it| it.path.is_in("Properties")).map(|it| it.is_certain).max();
    if let Some(before) = &resource_pair.renamed_from {
        let remark = format!("renamed from {before}: CloudFormation creates a new resource and destroys the old one");
        let action = if is_macro { Action::Unknown } else { Action::Replace };
        verdict.raise(action, format!("it is renamed from {before}"), remark);
        verdict.doubt_deletion(resource_pair, old);
    } else if old.kind != new.kind {
        let remark = format!("its type was {}: CloudFormation refuses that under the same logical ID", old.kind);
        verdict.failures.push(remark.clone());
        verdict.raise(Action::Replace, "its type changes".to_owned(), remark);
    } else {
        judge_differences(resource_pair, &differences, &mut verdict);
        if may_vanish(old, new) {
            let remark = "its impact is unknown: it is deleted if its new condition is false; give the parameters or the region to find out";
            verdict.raise(Action::Unknown, "its condition changes".to_owned(), remark.to_owned());
            verdict.unknown.get_or_insert(Unknown::Condition);
        }
    }
    fleet::judge(old, new, &differences, &mut verdict);
    Some(verdict)
}

fn judge_differences(resource_pair: &ResourcePair, differences: &[Difference<'_>], verdict: &mut Verdict) {
    let rated: Vec<(Rating, _)> = differences.iter().map(|it| (it.rate(resource_pair), it)).collect();
    let action = rated.iter().map(|(rating, _)| rating.action).max().unwrap_or(Action::Update);
    let most_severe = rated.iter().filter(|(rating, _)| rating.action == action);
    verdict.action = action;
    verdict.cause = summary(most_severe.clone().map(|(_, difference)| *difference), false);
    if rated.iter().any(|(rating, _)| rating.action == Action::Unknown && rating.rule.is_none()) {
        verdict.doubt(resource_pair);
    }
    for (rating, difference) in &rated {
        let Some(rule) = rating.rule.filter(|rule| !rule.explanation.is_empty()) else { continue };
        let shrinkage = difference.change.and_then(|change| rule.shrinkage(&change.old, &change.new));
        let cause = shrinkage.map(|how| format!("{} {how}", difference.path));
        if let Some(cause) = cause.as_ref().filter(|_| most_severe.clone().count() == 1) {
            verdict.cause.clone_from(cause);
        }
        match rule.effect {
            Effect::Unknown => verdict.unknown = Some(Unknown::Type),
            Effect::ByHand if rating.action == Action::Replace => {
                let cause = cause.unwrap_or_else(|| summary([*difference].into_iter(), false));
                verdict.failures.push(format!("{cause}, which takes a new resource, made by hand"));
            }
            _ => {}
        }
        if !verdict.remarks.iter().any(|remark| remark == rule.explanation) {
            verdict.remarks.push(rule.explanation.to_owned());
        }
    }
}

pub fn may_vanish(old: &Resource, new: &Resource) -> bool {
    !new.body.get("Condition").is_null() && new.body.get("Condition") != old.body.get("Condition")
}

/// Whether a `Ref` or `GetAtt` to `target` gets another value, whether that is certain, and why.
pub fn on_referrers(target: &ResourcePair, attribute: Option<&str>) -> Option<(bool, String)> {
    let verdict = target.verdict.as_ref()?;
    let refers = |what: &str| format!("refers to {}, which {what}", target.address.id);
    let because = |what: &str| refers(&format!("{what} because {}", verdict.cause));
    match (verdict.action, target.kind(), attribute) {
        (Action::Replace, ..) if let Some(before) = &target.renamed_from => {
            Some((true, refers(&format!("replaces {before}"))))
        }
        (Action::Replace, ..) => Some((true, because("is replaced"))),
        (Action::MayReplace, ..) => Some((false, because("may be replaced"))),
        (Action::Unknown, ..) => verdict.touched.map(|_| (false, refers("changes with unknown impact"))),
        (Action::Update, "AWS::EC2::LaunchTemplate", Some("LatestVersionNumber")) => {
            Some((verdict.touched?, because("gets a new version")))
        }
        (Action::Update, "AWS::SSM::Parameter", Some("Value")) => {
            let changed =
                target.changes.iter().map(|change| &change.path).chain(target.links.iter().map(|link| &link.path));
            let mut changed = changed.filter(|path| matches!(path.overlap("Value"), Overlap::Within));
            changed.next().and(verdict.touched).map(|is_certain| (is_certain, refers("gets a new value")))
        }
        (Action::Update, NESTED_STACK, Some(_)) if !target.is_followed => {
            verdict.touched.map(|_| (false, refers("changes and is not compared")))
        }
        _ => None,
    }
}
