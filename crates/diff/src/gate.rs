//! `--fail-on`: which findings of a report stop a deployment, and the waivers that let some pass.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use stanchion_input::Document;
use stanchion_input::tree::{Node, Value};

use crate::report::{Action, ResourceReport};
use crate::{Error, Report, Result};

const WAIVER_KEYS: [&str; 5] = ["resource", "stack", "cause", "impact", "reason"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    DataLoss,
    Replace,
    Roll,
    Delete,
    Failure,
    Unknown,
}

/// One reason to stop.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub impact: Impact,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// Its deployed ID, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// Why the impact is unknown, such as `transform:Count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The reason of the waiver that lets it pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    /// The new ID of a renamed resource, which a waiver may name too.
    #[serde(skip)]
    renamed_to: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Gate {
    pub passes: bool,
    pub findings: Vec<Finding>,
}

pub struct Waiver {
    file: String,
    line: usize,
    resource: Option<String>,
    stack: Option<String>,
    cause: Option<String>,
    /// Empty for all.
    impacts: Vec<Impact>,
    reason: String,
}

impl Impact {
    const ALL: [Self; 6] = [Self::DataLoss, Self::Replace, Self::Roll, Self::Delete, Self::Failure, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::DataLoss => "data-loss",
            Self::Replace => "replace",
            Self::Roll => "roll",
            Self::Delete => "delete",
            Self::Failure => "failure",
            Self::Unknown => "unknown",
        }
    }

    fn is_in(self, resource: &ResourceReport) -> bool {
        let mut actions = resource.other_actions.iter().chain([&resource.action]);
        match self {
            Self::DataLoss => resource.data_loss.is_some(),
            Self::Replace => actions.any(|action| matches!(action, Action::Replace | Action::MayReplace)),
            Self::Roll => resource.roll.is_some(),
            Self::Delete => actions.any(|action| *action == Action::Delete),
            Self::Failure => false,
            Self::Unknown => resource.unknown_cause.is_some(),
        }
    }
}

impl Finding {
    /// Such as `Orders`, `Seed (type:Custom::Seed)` or `transform:Count`.
    pub fn subject(&self) -> String {
        match (&self.resource, &self.cause) {
            (Some(resource), Some(cause)) => format!("{resource} ({cause})"),
            (resource, cause) => resource.clone().or(cause.clone()).unwrap_or_default(),
        }
    }
}

/// Sets the report's `gate`. An unknown impact is always forbidden, since it may be any of the others.
pub fn apply(report: &mut Report, forbidden: &[Impact], waivers: &[Waiver]) -> Result<()> {
    let mut findings = findings(report, &forbidden.iter().copied().chain([Impact::Unknown]).collect());
    for waiver in waivers {
        let covered: Vec<&mut Finding> = findings.iter_mut().filter(|finding| waiver.covers(finding)).collect();
        let stacks: BTreeSet<&str> = covered.iter().filter_map(|finding| finding.stack.as_deref()).collect();
        if let Some(resource) = waiver.resource.as_ref().filter(|_| stacks.len() > 1) {
            let stacks = Vec::from_iter(stacks).join(", ");
            let message = format!("several stacks have a resource {resource}: give `stack` as one of {stacks}");
            return Err(stanchion_input::Error::on_line(&waiver.file, waiver.line, message).into());
        }
        if covered.is_empty() {
            let subject = waiver.resource.as_ref().or(waiver.cause.as_ref()).map_or("", String::as_str);
            report.notes.push(format!("The waiver for {subject} in {} matches nothing.", waiver.file));
        }
        for finding in covered {
            finding.waived.get_or_insert_with(|| waiver.reason.clone());
        }
    }
    report.gate = Some(Gate { passes: findings.iter().all(|finding| finding.waived.is_some()), findings });
    Ok(())
}

fn findings(report: &Report, forbidden: &BTreeSet<Impact>) -> Vec<Finding> {
    let finding = |impact, stack: Option<&str>, resource: Option<&str>| Finding {
        impact,
        stack: stack.map(str::to_owned),
        resource: resource.map(str::to_owned),
        cause: None,
        waived: None,
        renamed_to: None,
    };
    let mut findings = Vec::new();
    for &impact in forbidden {
        findings.extend(report.resources().filter(|(_, it)| impact.is_in(it)).map(|(stack, it)| Finding {
            cause: it.unknown_cause.clone().filter(|_| impact == Impact::Unknown),
            renamed_to: it.previous_id.as_ref().map(|_| it.id.clone()),
            ..finding(impact, Some(&stack.name), Some(it.deployed_id()))
        }));
        for stack in report.stacks.iter().filter(|_| impact == Impact::Failure) {
            let in_use = stack.removed_exports.iter().filter(|export| !export.imported_by.is_empty());
            let ids = stack.failures.iter().map(|failure| &*failure.id).chain(in_use.map(|export| &*export.name));
            findings
                .extend(BTreeSet::from_iter(ids).into_iter().map(|id| finding(impact, Some(&stack.name), Some(id))));
        }
    }
    for gap in &report.gaps {
        findings.extend(gap.causes.iter().map(|cause| Finding {
            cause: Some(cause.clone()),
            ..finding(Impact::Unknown, gap.stack.as_deref(), gap.resource.as_deref())
        }));
    }
    let mut seen = BTreeSet::new();
    findings.retain(|it| seen.insert((it.impact, it.stack.clone(), it.resource.clone(), it.cause.clone())));
    findings
}

impl Waiver {
    /// A list of waivers, by itself or under `waivers`.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let file = path.display().to_string();
        let documents = stanchion_input::read_file(path)?;
        let lists = documents.iter().map(|document| Self::decode_all(&file, document));
        Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub fn decode_all(file: &str, document: &Document) -> Result<Vec<Self>> {
        let root = document.root();
        let list = match &root.value {
            Value::Mapping(entries) if entries.iter().all(|entry| entry.key.eq_ignore_ascii_case("waivers")) => {
                root.field("waivers")
            }
            _ => Some(root),
        };
        match list.map(|list| &list.value) {
            None => Ok(Vec::new()),
            Some(Value::List(items)) => items.iter().map(|item| Self::decode(file, item)).collect(),
            Some(_) => Err(refusal(file, root, "expected only `waivers`, with a list under it".to_owned())),
        }
    }

    /// An unknown key is refused: a misspelt `impact` would waive more than was meant.
    fn decode(file: &str, node: &Node) -> Result<Self> {
        let Value::Mapping(entries) = &node.value else {
            return Err(refusal(file, node, "expected a mapping with a resource or a cause, and a reason".to_owned()));
        };
        if let Some(odd) = entries.iter().find(|it| !WAIVER_KEYS.iter().any(|key| it.key.eq_ignore_ascii_case(key))) {
            let message = format!("a waiver has no key {}: choose from {}", odd.key, WAIVER_KEYS.join(", "));
            return Err(refusal(file, &odd.node, message));
        }
        let text = |key| match node.field(key) {
            Some(field) if field.text().is_none() => Err(refusal(file, field, format!("give one {key}, as text"))),
            field => Ok(stanchion_input::given(field.and_then(Node::text))),
        };
        let impacts = match node.field("impact") {
            Some(Node { value: Value::List(items), .. }) => items.iter().collect(),
            single => Vec::from_iter(single),
        };
        let impact = |node: &Node| {
            let names = || Impact::ALL.map(Impact::name).join(", ");
            let found = Impact::ALL.into_iter().find(|it| node.text().is_some_and(|text| text.trim() == it.name()));
            found.ok_or_else(|| refusal(file, node, format!("expected an impact: {}", names())))
        };
        let (resource, cause) = (text("resource")?, text("cause")?);
        if resource.is_none() && cause.is_none() {
            return Err(refusal(file, node, "this waiver names no resource and no cause: add one".to_owned()));
        }
        Ok(Self {
            file: file.to_owned(),
            line: node.line,
            resource,
            stack: text("stack")?,
            cause,
            impacts: impacts.into_iter().map(impact).collect::<Result<_>>()?,
            reason: text("reason")?
                .ok_or_else(|| refusal(file, node, "this waiver has no reason: add one".to_owned()))?,
        })
    }

    fn covers(&self, finding: &Finding) -> bool {
        let fits = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        (fits(&self.resource, &finding.resource) || self.resource == finding.renamed_to)
            && fits(&self.stack, &finding.stack)
            && fits(&self.cause, &finding.cause)
            && (self.impacts.is_empty() || self.impacts.contains(&finding.impact))
    }
}

fn refusal(file: &str, node: &Node, message: String) -> Error {
    stanchion_input::Error::on_line(file, node.line, message).into()
}
