//! The command line as a list of facts. Those that a release has recorded must stay true, unless
//! `tests/contract/breaks.yaml` records the break. More may be added.

#[path = "../tests/contract/breaks.rs"]
mod breaks;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use clap::{Arg, ArgAction, Command, CommandFactory};

use crate::Cli;

const FILE: &str = "command-line.txt";
const REQUIRED: &str = " is required";

fn facts(mut command: Command) -> BTreeSet<String> {
    command.build();
    facts_of(&command, "stanchion").into_iter().collect()
}

fn facts_of(command: &Command, path: &str) -> Vec<String> {
    let mut facts = vec![path.to_owned()];
    facts.extend(command.get_all_aliases().map(|alias| format!("{path} is also {alias}")));
    for argument in command.get_arguments().filter(|argument| argument.get_id() != "help") {
        let long = argument.get_long().map(|long| format!("--{long}"));
        let name = long.or(argument.get_short().map(|short| format!("-{short}")));
        let name = name.unwrap_or_else(|| format!("<{}>", argument.get_index().unwrap()));
        facts.extend(properties(argument).into_iter().map(|it| format!("{path} {name} {it}")));
    }
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        facts.extend(facts_of(inner, &format!("{path} {}", inner.get_name())));
    }
    facts
}

fn properties(argument: &Arg) -> Vec<String> {
    let count = argument.get_num_args().unwrap();
    let is_list = matches!(argument.get_action(), ArgAction::Append);
    let plain = [
        (count.takes_values(), "takes a value"),
        (count.min_values() == 0, "stands alone"),
        (is_list, "adds up"),
        (argument.is_required_set(), REQUIRED.trim_start()),
    ];
    let mut properties: Vec<_> =
        plain.iter().filter(|(holds, _)| *holds).map(|(_, words)| (*words).to_owned()).collect();
    let shorts = argument.get_short().into_iter().chain(argument.get_all_short_aliases().unwrap_or_default());
    properties.extend(shorts.map(|short| format!("is also -{short}")));
    properties.extend(argument.get_all_aliases().unwrap_or_default().iter().map(|alias| format!("is also --{alias}")));
    properties.extend(argument.get_value_delimiter().map(|delimiter| format!("splits at {delimiter}")));
    properties.extend(argument.get_env().map(|variable| format!("reads {}", variable.display())));
    if count.takes_values() {
        properties.extend(argument.get_default_values().iter().map(|default| format!("defaults to {default:?}")));
        let values = argument.get_possible_values();
        properties
            .extend(values.iter().flat_map(|it| it.get_name_and_aliases()).map(|value| format!("accepts {value}")));
    }
    properties
}

/// Requirements work the other way round: one may be dropped, and an old command may not get a new one.
fn differences(old: &BTreeSet<String>, new: &BTreeSet<String>) -> Vec<String> {
    let is_requirement = |fact: &&String| fact.ends_with(REQUIRED);
    let binds_old_command = |fact: &&String| old.contains(fact.rsplitn(4, ' ').last().unwrap());
    let lost = old.difference(new).filter(|fact| !is_requirement(fact)).map(|fact| format!("no longer: {fact}"));
    let imposed = new.difference(old).filter(is_requirement).filter(binds_old_command);
    lost.chain(imposed.map(|fact| format!("now: {fact}"))).collect()
}

fn releases() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/contract/releases")
}

fn read(release: &Path) -> std::io::Result<BTreeSet<String>> {
    Ok(fs::read_to_string(release.join(FILE))?.lines().map(str::to_owned).collect())
}

#[test]
fn every_releases_command_line_still_works() {
    for release in fs::read_dir(releases()).unwrap().map(|entry| entry.unwrap().path()) {
        breaks::assert_recorded(&release.join(FILE), differences(&read(&release).unwrap(), &facts(Cli::command())));
    }
}

#[test]
#[ignore = "it writes a fixture"]
fn record_the_command_line() {
    let release = releases().join(env!("CARGO_PKG_VERSION"));
    assert!(!release.join(FILE).exists(), "this version is recorded already, and its fixtures must not change");
    fs::create_dir_all(&release).unwrap();
    fs::write(release.join(FILE), facts(Cli::command()).into_iter().map(|fact| fact + "\n").collect::<String>())
        .unwrap();
}

#[test]
fn an_addition_passes_and_any_other_change_fails() {
    let flag = || Arg::new("out").long("out").short('o').alias("put").env("OUT").default_value("a");
    let with = |flag: Arg| Command::new("it").subcommand(Command::new("run").arg(flag));
    let changed = |new: Command| differences(&facts(with(flag())), &facts(new)).join("; ");
    let needed = || Arg::new("in").long("in").required(true);

    assert_eq!(changed(with(flag().alias("more")).subcommand(Command::new("new").arg(needed()))), "");
    assert_eq!(changed(with(flag().default_value("b"))), "no longer: stanchion run --out defaults to \"a\"");
    assert_eq!(changed(with(flag().env("OTHER"))), "no longer: stanchion run --out reads OUT");
    assert_eq!(changed(with(flag().alias(None))), "no longer: stanchion run --out is also --put");
    assert!(changed(with(flag().long("renamed"))).contains("no longer: stanchion run --out takes a value"));
    assert!(changed(Command::new("it")).starts_with("no longer: stanchion run;"));
    let stricter = with(flag()).mut_subcommand("run", |run| run.arg(needed()));
    assert_eq!(changed(stricter), "now: stanchion run --in is required");
}
