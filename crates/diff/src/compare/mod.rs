//! From two sides to a [`Report`]. This is pure: no I/O, no clock, and the same order every time.
//!
//! Both sides are resolved and their stacks matched. In each, resources are paired (`renames`) and their values
//! compared (`changes`). Replacements are then propagated to whatever refers to them (`cascade`), each resource gets its
//! verdict (`impact`), and `describe` puts it into words.

mod canonical;
mod cascade;
mod changes;
mod declarations;
mod describe;
mod impact;
mod matching;
mod non_ascii;
mod path;
mod renames;
mod resource_pair;
mod security;

use std::collections::{BTreeMap, BTreeSet};

use crate::format::Presenter;
use crate::resolve::{Resolved, Resolver, outermost_values};
use crate::value::{Text, Value};
use crate::{Error, Report, Result, Side, Stack, kube_aws};

#[derive(Clone, Default)]
pub struct Options {
    /// For the outermost stacks: the desired ones, and deployed ones that are files.
    pub parameters: BTreeMap<String, String>,
    pub deployed_parameters: BTreeMap<String, String>,
    /// The value of `AWS::Region`.
    pub region: Option<String>,
    /// The names of the stacks to report on. None, or `all`, means every one.
    pub targets: Vec<String>,
    /// How many unchanged lines to keep around changed ones. None keeps all.
    pub context: Option<usize>,
    /// Compare a `?` in a deployed template literally, not as a lost non-ASCII character.
    pub strict: bool,
    /// List the properties of created and deleted resources too.
    pub verbose: bool,
}

/// One stack on both sides.
struct StackPair<'a> {
    key: &'a Text,
    name: String,
    old: Option<&'a Resolved<'a>>,
    new: Option<&'a Resolved<'a>>,
}

pub fn compare(mut deployed: Side, desired: &Side, options: &Options) -> Result<Report> {
    let mut report = Report {
        notes: [&deployed.notes[..], &desired.notes].concat(),
        gaps: [&deployed.gaps[..], &desired.gaps].concat(),
        ..Report::default()
    };
    let mut desired = desired.clone();
    let matches = matching::outermost(&mut deployed, &mut desired, options.strict, &mut report.notes)?;
    check_parameters(&matches, options)?;

    let mut no_echo = BTreeSet::new();
    matches
        .iter()
        .flat_map(|(_, old, new)| [old, new])
        .flatten()
        .for_each(|stack| collect_no_echo(stack, &mut no_echo));
    let region = options.region.as_deref();
    let (mut old, mut new) = (Resolver::new(region, no_echo.clone()), Resolver::new(region, no_echo));
    for (key, before, after) in &matches {
        let (given, given_deployed) = (&options.parameters, &options.deployed_parameters);
        let values = outermost_values((*before, *after), given, given_deployed, &mut report.notes);
        before.map(|stack| old.add(key.clone(), stack, &values.0)).transpose()?;
        after.map(|stack| new.add(key.clone(), stack, &values.1)).transpose()?;
    }

    let pairs = matching::all(&old.stacks, &new.stacks, &mut report.gaps);
    let selected = select(&pairs, &options.targets)?;
    let mut resource_pairs = resource_pair::ResourcePairs::new(&pairs);
    let exports = cascade::Exports::new(&pairs, &resource_pairs);
    cascade::propagate(&mut resource_pairs, &exports);

    let presenter = Presenter::new(old.secrets.union(&new.secrets), &new.no_echo, options.context);
    for (index, pair) in pairs.iter().enumerate().filter(|(_, pair)| selected.contains(pair.key)) {
        let context =
            describe::Context { pair, resource_pairs: &resource_pairs, exports: &exports, presenter: &presenter };
        let mut stack = context.describe(index, options.verbose, &mut report)?;
        kube_aws::annotate(&mut stack, pair.old.map(|old| old.stack), pair.new.map(|new| new.stack));
        report.stacks.push(stack);
    }
    let mut seen = BTreeSet::new();
    report.gaps.retain(|gap| seen.insert(gap.clone()));
    report.notes.retain(|note| seen.insert(note.clone()));
    Ok(report)
}

/// A misspelled name would otherwise leave the default in force, unnoticed.
fn check_parameters(matches: &[matching::Match<'_>], options: &Options) -> Result<()> {
    let stacks = || matches.iter().flat_map(|(_, old, new)| [old, new]).flatten();
    let is_declared = |name: &str| stacks().any(|stack| !stack.template.root.at(&["Parameters", name]).is_null());
    match options.parameters.keys().chain(options.deployed_parameters.keys()).find(|name| !is_declared(name)) {
        Some(name) => Err(Error::Request(format!("neither side has a parameter {name}: check its spelling"))),
        None => Ok(()),
    }
}

fn collect_no_echo(stack: &Stack, names: &mut BTreeSet<Text>) {
    let is_set = |flag: &Value| flag.text().is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let declared = stack.template.root.get("Parameters").entries().iter();
    names.extend(declared.filter(|(_, parameter)| is_set(parameter.get("NoEcho"))).map(|(name, _)| name.clone()));
    for (id, child) in stack.children.iter().filter_map(|(id, child)| Some((id, child.as_ref()?))) {
        collect_no_echo(child, names);
        // What a parent passes to a secret is a secret too.
        for (name, value) in stack.template.root.at(&["Resources", id, "Properties", "Parameters"]).entries() {
            names.extend(value.get("Ref").text().filter(|_| names.contains(name)).map(Text::from));
        }
    }
}

/// As in kube-aws, the root is reported only if all its children are.
fn select<'a>(pairs: &[StackPair<'a>], targets: &[String]) -> Result<BTreeSet<&'a Text>> {
    let names = || pairs.iter().map(|pair| pair.name.as_str());
    if let Some(unknown) = targets.iter().find(|target| *target != "all" && !names().any(|name| name == *target)) {
        let known = names().collect::<Vec<_>>().join(", ");
        return Err(Error::Request(format!("there is no target {unknown:?}: choose from all, {known}")));
    }
    let is_named = |pair: &&StackPair<'_>| targets.contains(&pair.name);
    let nested: Vec<_> = pairs.iter().filter(|pair| pair.key.contains('/')).collect();
    let outermost = pairs.len() - nested.len();
    let every_child = outermost == 1 && !nested.is_empty() && nested.iter().all(is_named);
    let everything = targets.is_empty() || targets.iter().any(|target| target == "all") || every_child;
    Ok(pairs.iter().filter(|pair| everything || is_named(pair)).map(|pair| pair.key).collect())
}
