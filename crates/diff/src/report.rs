//! The result of a comparison. Secrets have been removed from every text in it.

use serde::{Serialize, Serializer};

use crate::gate::Gate;

/// How the reasons start that repeat a resource's `data_loss` and `roll`.
pub(crate) const DATA_LOSS: &str = "data loss: ";
pub(crate) const ROLL: &str = "instances roll: ";

#[derive(Debug, Default)]
pub struct Report {
    /// Every stack that was compared, changed or not.
    pub stacks: Vec<StackReport>,
    /// What could not be compared. If there is any, the report must not say "no changes".
    pub gaps: Vec<Gap>,
    pub notes: Vec<String>,
    /// Set by [`crate::gate::apply`].
    pub gate: Option<Gate>,
}

#[derive(Clone, Debug, Default)]
pub struct Gap {
    pub text: String,
    /// The names by which it can be waived. Without any, it hides no impact and does not stop a deployment.
    pub causes: Vec<String>,
    pub stack: Option<String>,
    pub resource: Option<String>,
}

/// Why the update must fail.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Failure {
    /// A resource, or `Outputs.ID`.
    pub id: String,
    pub reason: String,
    /// The ID of the resource whose change is the cause.
    #[serde(skip)]
    pub(crate) about: String,
    /// Whether it fails whatever values the parameters have.
    #[serde(skip)]
    pub(crate) is_unconditional: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackReport {
    pub name: String,
    /// The changed sections, as kube-aws names them. Empty for other stacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sections: Vec<String>,
    pub resources: Vec<ResourceReport>,
    /// Changes to parameters, mappings, outputs and the rest.
    pub template: Vec<Detail>,
    #[serde(rename = "iam")]
    pub permissions: Vec<Permission>,
    #[serde(rename = "securityGroups")]
    pub rules: Vec<Rule>,
    pub removed_exports: Vec<Export>,
    pub failures: Vec<Failure>,
    /// For kube-aws's etcd, what becomes of the data when members are renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceReport {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub action: Action,
    /// The parameter values under which the action happens, if it does not under all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// What happens to it under other values.
    #[serde(skip)]
    pub other_actions: Vec<Action>,
    /// The key of the loop that made it.
    #[serde(skip)]
    pub(crate) origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_id: Option<String>,
    /// Whether another pairing of old and new names fits as well.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    /// Why data is lost, if it is or may be.
    #[serde(serialize_with = "is_some")]
    pub data_loss: Option<String>,
    /// Whether that loss is only possible.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub possible_data_loss: bool,
    /// Why a part of the impact is unknown, as a waiver names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_cause: Option<String>,
    /// Why the group's instances are replaced, if they are or may be.
    #[serde(rename = "rollsInstances", serialize_with = "is_some")]
    pub roll: Option<String>,
    pub reasons: Vec<String>,
    /// How many of the first `reasons` say more than `changes` do.
    #[serde(skip)]
    pub leading_reasons: usize,
    pub changes: Vec<Detail>,
}

/// For a resource that stays, a later one outweighs an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    Unknown,
    MayReplace,
    Replace,
    Delete,
}

/// One changed value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Detail {
    pub path: String,
    /// The parameter values under which it changes, if they are not those of its resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// In place of the values, where they cannot be shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Such as "forces replacement".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileDiff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct FileDiff {
    /// Empty for a value that is simply long text.
    pub name: String,
    /// Each starts with `+ `, `- ` or two spaces, or is `...`. None for credentials.
    pub lines: Option<Vec<String>>,
    #[serde(skip)]
    pub is_from_s3: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    Removed,
    Added,
}

#[derive(Debug, Serialize)]
pub struct Permission {
    pub change: Sign,
    pub id: String,
    pub effect: String,
    pub actions: Vec<String>,
    pub resource: String,
    pub principal: String,
    pub condition: String,
}

#[derive(Debug, Serialize)]
pub struct Rule {
    pub change: Sign,
    /// The resource that has the rule.
    #[serde(skip)]
    pub(crate) id: String,
    pub group: String,
    pub direction: &'static str,
    pub ports: String,
    pub peer: String,
    pub condition: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub name: String,
    #[serde(skip)]
    pub(crate) output: String,
    /// The desired stacks that still import it.
    pub imported_by: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub create: usize,
    pub update: usize,
    pub replace: usize,
    pub may_replace: usize,
    pub delete: usize,
    pub unknown: usize,
    /// These three count resources a second time.
    pub renamed: usize,
    pub data_loss: usize,
    pub rolls: usize,
}

impl Report {
    pub fn has_changes(&self) -> bool {
        self.stacks.iter().any(StackReport::has_changes)
    }

    pub fn resources(&self) -> impl Iterator<Item = (&StackReport, &ResourceReport)> {
        self.stacks.iter().flat_map(|stack| stack.resources.iter().map(move |resource| (stack, resource)))
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for (_, resource) in self.resources() {
            *match resource.action {
                Action::Create => &mut counts.create,
                Action::Update => &mut counts.update,
                Action::Replace => &mut counts.replace,
                Action::MayReplace => &mut counts.may_replace,
                Action::Delete => &mut counts.delete,
                Action::Unknown => &mut counts.unknown,
            } += 1;
            counts.renamed += usize::from(resource.previous_id.is_some());
            counts.data_loss += usize::from(resource.data_loss.is_some());
            counts.rolls += usize::from(resource.roll.is_some());
        }
        counts
    }
}

impl StackReport {
    pub fn has_changes(&self) -> bool {
        !self.resources.is_empty() || !self.template.is_empty() || !self.failures.is_empty()
    }
}

impl ResourceReport {
    /// The name under which it is deployed now.
    pub fn deployed_id(&self) -> &str {
        self.previous_id.as_deref().unwrap_or(&self.id)
    }

    /// Adds the first of the leading reasons, but for that of a rename.
    pub(crate) fn remark(&mut self, text: String) {
        self.reasons.insert(usize::from(self.previous_id.is_some()).min(self.reasons.len()), text);
        self.leading_reasons += 1;
    }

    pub(crate) fn add_impacts_to_reasons(&mut self) {
        let impacts = [(DATA_LOSS, &self.data_loss), (ROLL, &self.roll)];
        let reasons = impacts.into_iter().filter_map(|(start, why)| Some(format!("{start}{}", why.as_ref()?)));
        let position = self.leading_reasons.min(self.reasons.len());
        self.reasons.splice(position..position, reasons);
    }
}

impl Gap {
    /// One that may hide any impact.
    pub(crate) fn unknown(cause: String, text: String) -> Self {
        Self { text, causes: vec![cause], ..Self::default() }
    }

    /// One that hides no impact of the change.
    pub(crate) fn of_detail(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Failure {
    pub(crate) fn of(id: &str, reason: String) -> Self {
        Self { id: id.to_owned(), reason, about: id.to_owned(), is_unconditional: false }
    }
}

fn is_some<S: Serializer>(why: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(why.is_some())
}
