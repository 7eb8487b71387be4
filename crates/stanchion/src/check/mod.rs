//! `check`: reads files as each job would, without a cluster or a cloud. `docs/check.md` is the manual.
//!
//! The rules are the jobs' own decoders, planners and CRDs. Each module here recognises one old tool's files, passes
//! them to its job, finds the line for each of the job's errors, and adds the warnings of `docs/from-*.md`.

mod etcd;
mod federation;
mod files;
mod fip;
mod kops;
mod maintenance;
mod manifest;
mod report;
mod schema;
mod stacks;

use std::path::PathBuf;
use std::process::ExitCode;

use stanchion_input::{Document, Error};

use crate::terminal;
use files::File;
use report::{Problem, Report};

#[derive(clap::Args)]
pub struct Flags {
    /// Files or folders; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(flags: &Flags) -> anyhow::Result<ExitCode> {
    let mut report = Report::default();
    for path in &flags.paths {
        files::visit(path, &mut |file| {
            if let Err(error) = file.and_then(|file| check_file(&file, &mut report)) {
                report.add_unreadable(error);
            }
        });
    }
    match flags.output {
        Format::Text => terminal::result(&report),
        Format::Json => terminal::result(serde_json::to_string_pretty(&report)?),
    }
    Ok(if report.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_file(file: &File, report: &mut Report) -> Result<(), Error> {
    let parsed = stanchion_input::parse(&file.name, file.text.as_bytes());
    // A template's tags, such as `!Ref`, are errors in any other file.
    if stacks::is_template(file, parsed.as_deref().ok()) {
        report.add(file, None, stacks::check_template(file)?);
        return Ok(());
    }
    let documents = parsed?;
    if fip::is_config(file, &documents) {
        report.add(file, documents.first(), fip::check_config(&documents));
        return Ok(());
    }
    if file.is_argument && documents.is_empty() {
        report.add_skipped(file, None, Some(Problem::warning("", "it is empty: check the command that wrote it")));
    }
    for document in &documents {
        match check_document(file, document) {
            Some(problems) => report.add(file, Some(document), problems),
            None if file.is_argument && document.kind().is_none() => {
                let message = "this has no kind, and is no config file or template that Stanchion reads: not checked";
                report.add_skipped(file, Some(document), Some(Problem::warning("", message)));
            }
            None => report.add_skipped(file, Some(document), None),
        }
    }
    Ok(())
}

/// `None` if no job reads such a document.
fn check_document(file: &File, document: &Document) -> Option<Vec<Problem>> {
    let check = |document: &Document| {
        federation::check(document)
            .or_else(|| etcd::check(document))
            .or_else(|| maintenance::check(document))
            .or_else(|| kops::check(document))
            .or_else(|| fip::check_config_map(file, document))
            .or_else(|| fip::check_service(document))
            .or_else(|| stacks::check_cluster_yaml(file, document))
            .or_else(|| stacks::check_waivers(file, document))
    };
    if !document.is_kubernetes_object() {
        return check(document);
    }
    match document.as_kubectl_reads_it() {
        Ok(resolved) => check(&resolved),
        Err(error) => check(document).map(|_| vec![error.into()]),
    }
}
