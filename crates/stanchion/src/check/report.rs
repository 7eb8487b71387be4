//! The findings of `check`, and their places in the files.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use stanchion_input::tree::{Node, Value};
use stanchion_input::{Document, Error};

use super::File;

/// The limit for one object. Finding a field's line takes time that grows with the object.
pub const MOST_PROBLEMS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// What is wrong in one document.
pub struct Problem {
    pub severity: Severity,
    /// Such as `spec.overrides[0].clusterName`, or empty for the whole.
    pub field: String,
    pub message: String,
    /// If it is not set, it is looked up by the field.
    pub line: Option<usize>,
}

impl Problem {
    pub fn error(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, field: field.into(), message: message.into(), line: None }
    }

    pub fn warning(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(field, message) }
    }

    /// From a controller's message for a condition or an Event, which begins with the field.
    pub fn from_message(severity: Severity, message: &str) -> Self {
        let (first, rest) = message.split_once(' ').unwrap_or_default();
        if !first.starts_with("spec") && !first.starts_with("metadata") {
            return Self { severity, ..Self::error("", message) };
        }
        let subject = if rest.starts_with("is ") || rest.starts_with("has ") { "this " } else { "" };
        Self { severity, ..Self::error(first.trim_end_matches(':'), format!("{subject}{rest}")) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { line: error.line, ..Self::error(error.field, error.message) }
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Finding {
    severity: Severity,
    file: String,
    line: Option<usize>,
    /// Such as `FederatedSecret shop/token`.
    object: Option<String>,
    field: Option<String>,
    message: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    checked: usize,
    skipped: usize,
    errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
    /// A nested stack is read with its parent and by itself.
    #[serde(skip)]
    seen: HashSet<Finding>,
}

impl Report {
    pub fn add(&mut self, file: &File, document: Option<&Document>, problems: Vec<Problem>) {
        self.checked += 1;
        self.locate(file, document, problems);
    }

    pub fn add_skipped(&mut self, file: &File, document: Option<&Document>, why: Option<Problem>) {
        self.skipped += 1;
        self.locate(file, document, Vec::from_iter(why));
    }

    pub fn add_unreadable(&mut self, Error { file, line, field, message }: Error) {
        self.push(Finding { severity: Severity::Error, file, line, object: None, field: unless_empty(field), message });
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    fn locate(&mut self, file: &File, document: Option<&Document>, mut problems: Vec<Problem>) {
        problems.sort_by_key(|problem| problem.severity);
        problems.truncate(MOST_PROBLEMS);
        let finding = |Problem { severity, field, message, line }| Finding {
            severity,
            file: file.name.clone(),
            line: line.or_else(|| Some(line_of(document?.root(), &field))),
            object: document.and_then(describe),
            field: unless_empty(field),
            message,
        };
        let mut findings: Vec<_> = problems.into_iter().map(finding).collect();
        findings.sort_by_key(|finding| finding.line);
        findings.into_iter().for_each(|finding| self.push(finding));
    }

    fn push(&mut self, finding: Finding) {
        if self.seen.insert(finding.clone()) {
            match finding.severity {
                Severity::Error => self.errors += 1,
                Severity::Warning => self.warnings += 1,
            }
            self.findings.push(finding);
        }
    }
}

fn unless_empty(field: String) -> Option<String> {
    Some(field).filter(|field| !field.is_empty())
}

fn describe(document: &Document) -> Option<String> {
    let part = |name| document.root().field("metadata")?.field(name)?.text();
    let name = [part("namespace"), part("name")].into_iter().flatten().collect::<Vec<_>>().join("/");
    Some(format!("{} {name}", document.kind()?).trim_end().to_owned())
}

/// The field's line, or that of its nearest parent that is there.
fn line_of(node: &Node, field: &str) -> usize {
    let field = field.trim_start_matches(['.', '[', ']']);
    let child = match &node.value {
        Value::List(items) => {
            let (index, rest) = field.split_once([']', '.']).unwrap_or((field, ""));
            index.parse().ok().and_then(|index: usize| Some((items.get(index)?, rest)))
        }
        // A key may have dots of its own, so the longest that fits is taken.
        Value::Mapping(entries) => {
            let fitting = entries.iter().filter_map(|entry| {
                let (head, rest) = field.split_at_checked(entry.key.len())?;
                let is_whole = rest.is_empty() || rest.starts_with(['.', '[']);
                (is_whole && !head.is_empty() && head.eq_ignore_ascii_case(&entry.key)).then_some((&entry.node, rest))
            });
            fitting.min_by_key(|(_, rest)| rest.len())
        }
        _ => None,
    };
    child.map_or(node.line, |(child, rest)| line_of(child, rest))
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.line.map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file));
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let parts = [Some(&*place), Some(severity), self.object.as_deref(), self.field.as_deref(), Some(&self.message)];
        let line = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        // Names come from the file, and must not break the line or send control codes to the terminal.
        f.write_str(&line.replace(char::is_control, "\u{fffd}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (errors, warnings) = (counted(self.errors, "error"), counted(self.warnings, "warning"));
        write!(f, "{} checked, {} skipped: {errors}, {warnings}.", self.checked, self.skipped)
    }
}
