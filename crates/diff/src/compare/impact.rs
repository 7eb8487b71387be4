//! What CloudFormation does to a resource, given what changes in it.

use super::changes::Change;
use super::path::{Overlap, Path};
use super::resource_pair::ResourcePair;
use crate::report::Action;
use crate::resolve::Resource;
use crate::schema::{Schema, keeps, takes_snapshots};
use crate::template::NESTED_STACK;
use crate::value::Value;

const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
const NODE_GROUP: &str = "AWS::EKS::Nodegroup";
const FLEETS: [&str; 4] = [GROUP, NODE_GROUP, "AWS::EC2::SpotFleet", "AWS::EC2::EC2Fleet"];
const VOLUME: &str = "AWS::EC2::Volume";

const GROUP_LAUNCHES_FROM: [&str; 5] = [
    "LaunchConfigurationName",
    "LaunchTemplate",
    "MixedInstancesPolicy/LaunchTemplate",
    "PlacementGroup",
    "VPCZoneIdentifier",
];
const NODE_GROUP_LAUNCHES_FROM: [&str; 3] = ["LaunchTemplate", "ReleaseVersion", "Version"];

/// The attributes that CloudFormation itself defines. Any other is for a macro.
const ATTRIBUTES: [&str; 7] =
    ["Properties", "Metadata", "DependsOn", "CreationPolicy", "UpdatePolicy", "DeletionPolicy", "UpdateReplacePolicy"];

pub struct Verdict {
    pub action: Action,
    /// What the action follows from, such as "ImageId changes".
    pub cause: String,
    /// Explanations that the changed values do not give.
    pub remarks: Vec<String>,
    pub roll: Option<String>,
    /// None if no property changes; otherwise whether one surely does.
    touched: Option<bool>,
}

/// A changed value or a link, which count the same.
struct Difference<'a> {
    path: &'a Path,
    change: Option<&'a Change>,
    is_certain: bool,
    cause: &'a str,
}

impl Verdict {
    fn new(action: Action) -> Self {
        Self { action, cause: String::new(), remarks: Vec::new(), roll: None, touched: None }
    }

    /// The part of the verdict that affects the resources that refer to this one.
    pub fn severity(&self) -> (Action, Option<bool>) {
        (self.action, self.touched)
    }

    fn raise(&mut self, action: Action, cause: String, remark: String) {
        if action > self.action {
            (self.action, self.cause) = (action, cause);
        }
        self.remarks.push(remark);
    }
}

impl Difference<'_> {
    fn reaches(&self, property: &str) -> bool {
        match (self.path.overlap(property), self.change) {
            (Overlap::Apart, _) => false,
            (Overlap::Above(rest), Some(change)) => found_at(&change.old, rest) != found_at(&change.new, rest),
            (Overlap::Within | Overlap::Above(_), _) => true,
        }
    }

    fn action(&self, schema: &Schema) -> Action {
        let is_property = self.path.is_in("Properties");
        let is_for_macro = self.path.keys().any(|key| key == "Fn::Transform")
            || self.change.is_some_and(|change| {
                [&change.old, &change.new].iter().any(|value| value.argument_of("Fn::Transform").is_some())
            });
        if !self.path.keys().next().is_some_and(|key| ATTRIBUTES.contains(&key) || key == "Condition") {
            Action::Unknown
        } else if !is_property {
            Action::Update
        } else if !schema.is_known || is_for_macro {
            Action::Unknown
        } else if schema.create_only().any(|property| self.reaches(property)) {
            if self.is_certain { Action::Replace } else { Action::MayReplace }
        } else if schema.conditionally_create_only().any(|property| self.reaches(property)) {
            Action::MayReplace
        } else {
            Action::Update
        }
    }

    fn clause(&self) -> String {
        format!("{} {}", self.path, self.cause)
    }
}

impl<'a> From<&'a Change> for Difference<'a> {
    fn from(change: &'a Change) -> Self {
        let is_certain = change.is_certain();
        Self {
            path: &change.path,
            change: Some(change),
            is_certain,
            cause: if is_certain { "changes" } else { "may change" },
        }
    }
}

/// The values at the rest of a schema's path. One that is not known may hide anything.
fn found_at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    match (value, first) {
        (Value::Null, _) => Vec::new(),
        (Value::Symbol(_), _) | (_, "") => vec![value],
        (_, "*") => value.children().flat_map(|child| found_at(child, rest)).collect(),
        _ => found_at(value.get(first), rest),
    }
}

pub fn of_change(change: &Change, schema: &Schema) -> Action {
    Difference::from(change).action(schema)
}

pub fn of_link(link: &super::cascade::Link, schema: &Schema) -> Action {
    Difference { path: &link.path, change: None, is_certain: link.is_certain, cause: "" }.action(schema)
}

pub fn judge(resource_pair: &ResourcePair) -> Option<Verdict> {
    // What a transform makes of an added or removed entry is not known.
    let is_macro = resource_pair.kind().starts_with("Fn::");
    let (old, new) = match (&resource_pair.old, &resource_pair.new) {
        (Some(old), Some(new)) => (old, new),
        _ if is_macro => {
            return Some(Verdict { remarks: vec![no_schema(resource_pair.kind())], ..Verdict::new(Action::Unknown) });
        }
        (None, _) => return Some(Verdict::new(Action::Create)),
        (_, None) => return Some(Verdict::new(Action::Delete)),
    };
    let links = resource_pair.links.iter().map(|link| Difference {
        path: &link.path,
        change: None,
        is_certain: link.is_certain,
        cause: &link.cause,
    });
    let differences: Vec<Difference<'_>> = resource_pair.changes.iter().map(Difference::from).chain(links).collect();
    if differences.is_empty() && resource_pair.renamed_from.is_none() && old.kind == new.kind {
        return None;
    }
    let mut verdict = Verdict::new(Action::Update);
    verdict.touched = differences.iter().filter(|it| it.path.is_in("Properties")).map(|it| it.is_certain).max();
    if let Some(before) = &resource_pair.renamed_from {
        let remark = format!("renamed from {before}: CloudFormation creates a new resource and destroys the old one");
        verdict.raise(
            if is_macro { Action::Unknown } else { Action::Replace },
            format!("it is renamed from {before}"),
            remark,
        );
    } else if old.kind != new.kind {
        let remark = format!("its type was {}: CloudFormation refuses that under the same logical ID", old.kind);
        verdict.raise(Action::Replace, "its type changes".to_owned(), remark);
    } else {
        judge_differences(resource_pair, &differences, &mut verdict);
        judge_volume(old, new, &mut verdict);
        judge_condition(old, new, &mut verdict);
    }
    judge_fleet(new, &differences, &mut verdict);
    Some(verdict)
}

fn judge_differences(resource_pair: &ResourcePair, differences: &[Difference<'_>], verdict: &mut Verdict) {
    let rated: Vec<_> =
        differences.iter().map(|difference| (difference.action(&resource_pair.schema), difference)).collect();
    verdict.action = rated.iter().map(|(action, _)| *action).max().unwrap_or(Action::Update);
    let most_severe = rated.iter().filter(|(action, _)| *action == verdict.action).map(|(_, difference)| *difference);
    verdict.cause = summary(most_severe, false);
    if verdict.action == Action::Unknown {
        let for_macro = || "its impact is unknown: a macro decides what this change does".to_owned();
        verdict.remarks.push(if resource_pair.schema.is_known { for_macro() } else { no_schema(resource_pair.kind()) });
    }
}

fn no_schema(kind: &str) -> String {
    if kind.starts_with("Custom::") || kind == "AWS::CloudFormation::CustomResource" {
        "its impact is unknown: a custom resource's own code decides".to_owned()
    } else {
        format!("its impact is unknown: there is no schema for {kind}")
    }
}

/// The first few differences as a clause. Without `in_full` a link's own cause is left out, so chains stay short.
fn summary<'a>(differences: impl Iterator<Item = &'a Difference<'a>>, in_full: bool) -> String {
    const SHOWN: usize = 3;
    let clause = |difference: &Difference<'_>| match difference.change {
        None if !in_full => format!("{} {}", difference.path, difference.cause.split(',').next().unwrap_or_default()),
        _ => difference.clause(),
    };
    let mut clauses: Vec<String> = differences.take(SHOWN + 1).map(clause).collect();
    if let Some(rest) = clauses.get_mut(SHOWN) {
        *rest = "more".to_owned();
    }
    let last = clauses.pop().unwrap_or_default();
    if clauses.is_empty() { last } else { format!("{} and {last}", clauses.join(", ")) }
}

fn judge_volume(old: &Resource, new: &Resource, verdict: &mut Verdict) {
    if *new.kind != *VOLUME {
        return;
    }
    let size = |volume: &Resource| volume.body.at(&["Properties", "Size"]).text()?.parse::<u64>().ok();
    if let Some((before, after)) = size(old).zip(size(new)).filter(|(before, after)| after < before) {
        let cause = format!("Size shrinks from {before} to {after} GiB");
        verdict.raise(Action::Replace, cause.clone(), cause);
    }
    if verdict.action >= Action::MayReplace {
        verdict
            .remarks
            .push("EBS cannot do this to a volume: the update fails, or takes a new, empty volume".to_owned());
    }
}

fn judge_condition(old: &Resource, new: &Resource, verdict: &mut Verdict) {
    if may_vanish(old, new) {
        let remark =
            "its impact is unknown: it is deleted if its new condition is false; give the parameters to find out";
        verdict.raise(Action::Unknown, "its condition changes".to_owned(), remark.to_owned());
    }
}

fn may_vanish(old: &Resource, new: &Resource) -> bool {
    !new.body.get("Condition").is_null() && new.body.get("Condition") != old.body.get("Condition")
}

fn judge_fleet(new: &Resource, differences: &[Difference<'_>], verdict: &mut Verdict) {
    let launches_from: &[&str] = match &*new.kind {
        GROUP => &GROUP_LAUNCHES_FROM,
        NODE_GROUP => &NODE_GROUP_LAUNCHES_FROM,
        kind if FLEETS.contains(&kind) => &[],
        _ => return,
    };
    let triggers: Vec<_> =
        differences.iter().filter(|it| launches_from.iter().any(|property| it.reaches(property))).collect();
    let is_certain = triggers.iter().any(|trigger| trigger.is_certain);
    let why = || summary(triggers.iter().copied(), true);
    let policy = new.body.get("UpdatePolicy");
    let will_replace = |policy: &Value| {
        !matches!(policy.get("WillReplace").text(), Some("false")) && !policy.get("WillReplace").is_null()
    };
    let rolls = |policy: &Value| {
        ["AutoScalingRollingUpdate", "AutoScalingInstanceRefresh"].iter().any(|key| !policy.get(key).is_null())
    };
    if !triggers.is_empty() && verdict.action < Action::Replace && policy.any(&will_replace) {
        let surely = is_certain && policy.at(&["AutoScalingReplacingUpdate", "WillReplace"]).is("true");
        let remark = "its UpdatePolicy replaces the whole group".to_owned();
        verdict.raise(
            if surely { Action::Replace } else { Action::MayReplace },
            summary(triggers.iter().copied(), false),
            remark,
        );
    }
    verdict.roll = match verdict.action {
        Action::Replace => Some(format!("the group is replaced because {}", verdict.cause)),
        Action::MayReplace => Some(format!("the group may be replaced because {}", verdict.cause)),
        _ if triggers.is_empty() => None,
        _ if *new.kind == *NODE_GROUP || policy.any(&rolls) => {
            Some(if is_certain { why() } else { format!("possibly: {}", why()) })
        }
        _ => {
            verdict
                .remarks
                .push("running instances stay as they are: the group has no rolling UpdatePolicy".to_owned());
            None
        }
    };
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

/// What happens to a stateful resource's data, with the explanation for the report.
pub enum DataOutcome {
    Kept(String),
    Lost(String),
}

/// None if the resource holds no data, or stays in place.
pub fn data_outcome(resource_pair: &ResourcePair, action: Action, is_retained_with_stack: bool) -> Option<DataOutcome> {
    let old = resource_pair.old.as_ref()?;
    // A nested stack's resources are reported one by one, unless it is not known whether the stack stays.
    let is_in_doubt = resource_pair.new.as_ref().is_some_and(|new| may_vanish(old, new));
    if !Schema::of(&old.kind).holds_data || (resource_pair.is_followed && !is_in_doubt) {
        return None;
    }
    // A resource that leaves the template goes by the policy that it was deployed with.
    let (policy, holder, loss) = match (&resource_pair.new, action) {
        (None, _) => ("DeletionPolicy", old, "it is deleted with its data".to_owned()),
        (Some(_), _) if resource_pair.renamed_from.is_some() => (
            "DeletionPolicy",
            old,
            format!("it is deleted with its data, and {} is created in its place", resource_pair.address.id),
        ),
        (Some(new), Action::Replace | Action::MayReplace) => {
            let (cause, is) =
                (&resource_pair.verdict.as_ref()?.cause, if action == Action::Replace { "is" } else { "may be" });
            ("UpdateReplacePolicy", new, format!("it {is} replaced, and its data deleted, because {cause}"))
        }
        _ if is_in_doubt => ("DeletionPolicy", old, "it may be deleted with its data, by its new condition".to_owned()),
        _ => return None,
    };
    let setting = holder.body.get(policy);
    let snapshots_by_default = *old.kind == *"AWS::RDS::DBCluster"
        || (*old.kind == *"AWS::RDS::DBInstance" && old.body.at(&["Properties", "DBClusterIdentifier"]).is_null());
    Some(match setting {
        _ if is_retained_with_stack => {
            DataOutcome::Kept("its data stays: the stack that it is in is retained".to_owned())
        }
        _ if keeps(setting) => {
            DataOutcome::Kept(format!("its data stays: {policy} retains the old resource, outside the stack"))
        }
        _ if setting.is("Snapshot") && !takes_snapshots(&old.kind) => {
            DataOutcome::Lost(format!("{loss}; its {policy} asks for a snapshot, which this type cannot take"))
        }
        _ if setting.is("Snapshot") => DataOutcome::Kept(format!("its data stays in a snapshot, which {policy} takes")),
        Value::Symbol(_) => DataOutcome::Lost(format!("{loss}, unless its {policy}, which is not known, retains it")),
        Value::Null if policy == "DeletionPolicy" && snapshots_by_default => {
            DataOutcome::Lost(format!("{loss}; only RDS's default final snapshot remains"))
        }
        _ => DataOutcome::Lost(loss),
    })
}
