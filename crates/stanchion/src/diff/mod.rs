//! `diff`. Two files need no runtime, TLS or AWS settings, and get none.

mod flags;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use stanchion_aws::Settings;
use stanchion_diff::gate::{self, Impact, Waiver};
use stanchion_diff::kube_aws::Project;
use stanchion_diff::read::{self, Account};
use stanchion_diff::{Options, Report, Side, compare, render};

pub use flags::DiffFlags;
use flags::{Format, Source};

use crate::{logging, terminal};

const CHANGES: u8 = 2;
const MOST_NAMED: usize = 5;

pub fn run(flags: &DiffFlags) -> Result<ExitCode> {
    let mut options = flags.options()?;
    let waivers = flags.waivers.iter().map(|file| Waiver::read_all(file)).collect::<Result<Vec<_>, _>>()?;
    let (mut deployed, mut desired) = match flags.deployed.as_ref().zip(flags.desired.as_ref()) {
        Some((Source::Path(deployed), Source::Path(desired))) => read_both(deployed, desired)?,
        Some((deployed, desired)) => crate::block_on(with_live_side(flags, deployed, desired, &mut options))?,
        None => crate::block_on(in_project(flags, &mut options))?,
    };
    for (side, files) in [(&mut deployed, &flags.deployed_parameter_file), (&mut desired, &flags.parameter_file)] {
        files.iter().flat_map(|file| file.canonicalize()).for_each(|file| side.count_as_read(&file));
    }
    // The program is about to end, and freeing large templates would take a tenth of its time.
    let (deployed, desired) = (ManuallyDrop::new(deployed), ManuallyDrop::new(desired));
    let mut report = compare(Side::clone(&deployed), &desired, &options)?;
    if !flags.fail_on.is_empty() {
        let forbidden: Vec<Impact> = flags.fail_on.iter().map(|impact| (*impact).into()).collect();
        gate::apply(&mut report, &forbidden, &waivers.into_iter().flatten().collect::<Vec<_>>())?;
    }
    print(&report, flags)?;
    check_gate(&report)?;
    Ok(ExitCode::from(if report.has_changes() { CHANGES } else { 0 }))
}

fn read_both(deployed: &Path, desired: &Path) -> Result<(Side, Side)> {
    ensure!(deployed != desired || deployed != Path::new("-"), "only one side can be standard input");
    let sides = read::both(deployed, desired)?;
    ensure!(!(sides.0.stacks.is_empty() && sides.1.stacks.is_empty()), "both sides are empty: give a template");
    Ok(sides)
}

async fn connect(flags: &DiffFlags, region: Option<&str>, options: &mut Options) -> Result<Account> {
    if flags.aws_debug {
        logging::init(2);
    }
    let account =
        Account::new(Settings::from_profile(flags.profile.as_deref(), flags.region.as_deref().or(region)).await)?;
    options.region = Some(account.region().to_owned());
    Ok(account)
}

async fn with_live_side(
    flags: &DiffFlags,
    deployed: &Source,
    desired: &Source,
    options: &mut Options,
) -> Result<(Side, Side)> {
    // An ARN says where its stack is.
    let region = [deployed, desired].into_iter().find_map(|source| match source {
        Source::Stack(name) => name.strip_prefix("arn:")?.split(':').nth(2),
        Source::Path(_) => None,
    });
    let account = connect(flags, region, options).await?;
    let load = async |source: &Source| -> Result<Side> {
        let mut side = match source {
            Source::Path(path) => read::from_path(path)?,
            Source::Stack(name) => {
                ensure!(!name.is_empty(), "write a stack as stack:NAME");
                account.stack(name).await?
            }
        };
        account.complete(&mut side, &options.parameters).await?;
        Ok(side)
    };
    let sides = tokio::try_join!(load(deployed), load(desired))?;
    if let Source::Stack(name) = desired {
        ensure!(!sides.1.stacks.is_empty(), "the desired stack {name} does not exist in {}", account.region());
    }
    Ok(sides)
}

async fn in_project(flags: &DiffFlags, options: &mut Options) -> Result<(Side, Side)> {
    ensure!(
        Path::new("cluster.yaml").exists(),
        "there is no cluster.yaml here: run this in a kube-aws project, or give DEPLOYED and DESIRED"
    );
    let project = Project::read(Path::new(""))?;
    let exported = if flags.project || flags.kube_aws_version.is_some() { None } else { project.exported()? };
    let account = connect(flags, project.region(), options).await?;
    let mut deployed = account.stack(project.cluster_name()).await?;
    account.complete(&mut deployed, &options.parameters).await?;
    let desired = match exported {
        Some(exported) => exported,
        None => project.projected(&deployed, flags.kube_aws_version.as_ref())?,
    };
    Ok((deployed, desired))
}

fn print(report: &Report, flags: &DiffFlags) -> Result<()> {
    let coloured = flags.color.unwrap_or_else(|| std::io::stdout().is_terminal() && terminal::allows_colour());
    let text = match flags.output {
        Format::Text => render::text(report, coloured),
        Format::Json => render::json(report)?,
        Format::Markdown => render::markdown(report),
    };
    // A pipeline must not act on a report that was cut short. `| head` is no fault.
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error).context("cannot write the report"),
        _ => {}
    }
    let sections: Vec<&str> = report.stacks.iter().flat_map(|stack| &stack.sections).map(String::as_str).collect();
    if !flags.silent && flags.deployed.is_none() && !sections.is_empty() {
        terminal::note(render::printable(&format!("Detected changes in: {}", sections.join(", "))));
    }
    // Whoever reads only stderr must still learn that the comparison was partial.
    if !flags.silent && !std::io::stdout().is_terminal() {
        report.gaps.iter().for_each(|gap| terminal::note(format_args!("Warning: {}", render::printable(&gap.text))));
    }
    Ok(())
}

fn check_gate(report: &Report) -> Result<()> {
    let mut by_impact: BTreeMap<Impact, Vec<String>> = BTreeMap::new();
    for finding in report.gate.iter().flat_map(|gate| &gate.findings).filter(|finding| finding.waived.is_none()) {
        by_impact.entry(finding.impact).or_default().push(finding.subject());
    }
    let sentence = |(impact, subjects): (&Impact, &Vec<String>)| {
        let more = subjects.len().saturating_sub(MOST_NAMED);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let named = subjects.get(..MOST_NAMED).unwrap_or(subjects).join(", ");
        match impact {
            Impact::Unknown => format!("--fail-on unknown matches {named}{more}, whose effect cannot be judged"),
            _ => format!("--fail-on {} matches {named}{more}", impact.name()),
        }
    };
    let sentences: Vec<String> = by_impact.iter().map(sentence).collect();
    ensure!(
        sentences.is_empty(),
        "{}. To accept one, name its resource or cause in a file for --waivers",
        render::printable(&sentences.join("; "))
    );
    Ok(())
}

/// kube-aws takes its global flags anywhere, as in `kube-aws --color diff`. This moves `diff` in front of them.
pub fn with_command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_global =
        |flag: &&OsString| matches!(flag.to_str(), Some("--color" | "-s" | "--silent" | "-v" | "--verbose"));
    let command = 1 + arguments.iter().skip(1).take_while(is_global).count();
    if arguments.get(command).is_some_and(|word| word == "diff") {
        arguments.swap(1, command);
    }
    arguments
}
