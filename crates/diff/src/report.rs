//! The result of a comparison. Secrets have been removed from every text in it.

use serde::{Serialize, Serializer};

#[derive(Debug, Default)]
pub struct Report {
    /// Every stack that was compared, changed or not.
    pub stacks: Vec<StackReport>,
    /// What could not be compared. If there is any, the report must not say "no changes".
    pub gaps: Vec<String>,
    pub notes: Vec<String>,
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
    /// For kube-aws's etcd, what becomes of the data when members are renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceReport {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_id: Option<String>,
    /// Whether another pairing of old and new names fits as well.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    /// Why data is lost, if it is or may be.
    #[serde(serialize_with = "is_some")]
    pub data_loss: Option<String>,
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
#[derive(Debug, Default, Serialize)]
pub struct Detail {
    pub path: String,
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

#[derive(Debug, Serialize)]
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
    pub group: String,
    pub direction: &'static str,
    pub ports: String,
    pub peer: String,
    pub condition: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub name: String,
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
        !self.resources.is_empty() || !self.template.is_empty()
    }
}

impl ResourceReport {
    /// The name under which it is deployed now.
    pub fn deployed_id(&self) -> &str {
        self.previous_id.as_deref().unwrap_or(&self.id)
    }
}

fn is_some<S: Serializer>(why: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(why.is_some())
}
