//! Short ways to compare templates and to state what is expected.

use std::path::Path;

use stanchion_diff::gate::{self, Impact};
use stanchion_diff::report::ResourceReport;
use stanchion_diff::{Options, Report, Side, Stack, Template, compare, read, render};
use tempfile::TempDir;

pub const ETCD_RENAMED: [&str; 4] = [
    "replace Etcd0>Etcdv3dot3i0 rolls",
    "replace Etcd0EBS>Etcdv3dot3i0EBS loses-data",
    "replace Etcd0EIP>Etcdv3dot3i0EIP",
    "replace Etcd0LC>Etcdv3dot3i0LC",
];

pub fn options() -> Options {
    Options { context: Some(1), ..Options::default() }
}

pub fn with_parameter(name: &str, value: &str) -> Options {
    Options { parameters: [(name.to_owned(), value.to_owned())].into(), ..options() }
}

pub fn try_diff(old: &str, new: &str, options: &Options) -> stanchion_diff::Result<Report> {
    let side = |text: &str| Template::parse("t.yaml", text.as_bytes()).map(|it| Side::of(Stack::new("t", it)));
    compare(side(old)?, &side(new)?, options)
}

pub fn diff(old: &str, new: &str) -> Report {
    try_diff(old, new, &options()).unwrap()
}

pub fn replaced(template: &str, from: &str, to: &str) -> String {
    assert!(template.contains(from), "the template has no {from:?}");
    template.replace(from, to)
}

/// The template against itself with one edit.
pub fn edit(template: &str, from: &str, to: &str) -> Report {
    diff(template, &replaced(template, from, to))
}

/// A template with one resource, called `It`.
pub fn one(kind: &str, properties: &str) -> String {
    format!("Resources:\n  It:\n    Type: {kind}\n    Properties: {properties}\n")
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    stanchion_lab::program::folder_with(files).unwrap()
}

pub fn diff_paths(old: &Path, new: &Path) -> Report {
    compare(read::from_path(old).unwrap(), &read::from_path(new).unwrap(), &options()).unwrap()
}

/// Two folders with the same files, but for one edit wherever it applies.
pub fn edit_folder(files: &[(&str, &str)], from: &str, to: &str) -> Report {
    let edited: Vec<_> = files.iter().map(|(name, text)| (*name, text.replace(from, to))).collect();
    let edited: Vec<_> = edited.iter().map(|(name, text)| (*name, text.as_str())).collect();
    assert_ne!(files, edited);
    diff_paths(folder(files).path(), folder(&edited).path())
}

/// One line for each changed resource: `[stack:] action [old>]id [loses-data] [rolls] [ambiguous]`.
pub fn verdicts(report: &Report) -> Vec<String> {
    let lines = report.resources().map(|(stack, it)| {
        let stack = if report.stacks.len() > 1 { format!("{}: ", stack.name) } else { String::new() };
        let action = serde_json::to_value(it.action).unwrap();
        let before = it.previous_id.as_ref().map(|id| format!("{id}>")).unwrap_or_default();
        let flags =
            [(it.data_loss.is_some(), " loses-data"), (it.roll.is_some(), " rolls"), (it.ambiguous, " ambiguous")];
        let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word).collect();
        format!("{stack}{} {before}{}{flags}", action.as_str().unwrap(), it.id)
    });
    lines.collect()
}

pub fn resource<'a>(report: &'a Report, id: &str) -> &'a ResourceReport {
    report.resources().find(|(_, resource)| resource.id == id).unwrap().1
}

pub fn text(report: &Report) -> String {
    render::text(report, false)
}

pub fn in_every_format(report: &Report) -> String {
    [text(report), render::markdown(report), render::json(report).unwrap()].concat()
}

#[track_caller]
pub fn assert_equal(report: &Report) {
    assert!(!report.has_changes(), "{}", text(report));
}

/// Runs of white space count as one space.
#[track_caller]
pub fn assert_says(report: &Report, phrases: &[&str]) {
    let text = text(report);
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(squeezed.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

/// What stops a deployment under `--fail-on data-loss`, as `impact subject`.
pub fn stops(mut report: Report) -> Vec<String> {
    gate::apply(&mut report, &[Impact::DataLoss], &[]).unwrap();
    report.gate.unwrap().findings.iter().map(|it| format!("{} {}", it.impact.name(), it.subject())).collect()
}

pub const NOTHING: [&str; 0] = [];
