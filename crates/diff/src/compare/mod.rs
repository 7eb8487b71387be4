//! From two sides to a [`Report`]. This is pure: no I/O, no clock, and the same order every time.
//!
//! In one `pass`, both sides are resolved and their stacks matched. In each stack, resources are paired (`renames`) and
//! their values compared (`changes`). Replacements are then propagated to whatever refers to them (`cascade`), each
//! resource gets its verdict (`impact`), and `describe` puts it into words. Where an edit's effect depends on parameters
//! that have no given value, `scenarios` makes further passes.

mod canonical;
mod cascade;
mod changes;
mod data_loss;
mod declarations;
mod describe;
mod failures;
mod fleet;
mod gaps;
mod grants;
mod impact;
mod json_text;
mod matching;
mod non_ascii;
mod pass;
mod path;
mod rating;
mod renames;
mod resource_pair;
mod scenarios;
mod security;

use std::collections::{BTreeMap, BTreeSet};

use crate::format::sources::Secrets;
use crate::resolve::Resolved;
use crate::template::allows;
use crate::value::{Text, Value};
use crate::{Error, Report, Result, Side};

#[derive(Clone, Default)]
pub struct Options {
    /// For the outermost stacks: the desired ones, and deployed ones that are files.
    pub parameters: BTreeMap<String, String>,
    pub deployed_parameters: BTreeMap<String, String>,
    /// The names among those that no template needs to declare, since their file may serve other stacks too.
    pub optional_parameters: BTreeSet<String>,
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
    let mut notes = [&deployed.notes[..], &desired.notes].concat();
    let mut gaps = [&deployed.gaps[..], &desired.gaps, &gaps::skipped_files(&deployed, desired)].concat();
    gaps.extend(gaps::blank_side(&deployed));
    let mut desired = desired.clone();
    let secrets = Secrets::follow(deployed.stacks.iter_mut().chain(&mut desired.stacks).collect());
    let matches = matching::outermost(&mut deployed, &mut desired, options.strict, &mut notes)?;
    check_names(&matches, options, &mut notes)?;
    check_allowed_values(&matches, options)?;

    let mut report = scenarios::judge(&pass::Comparison::new(&matches, options, &secrets, &mut notes))?;
    report.gaps.splice(..0, gaps);
    report.notes.splice(..0, notes);
    let mut seen = BTreeSet::new();
    report.gaps.retain(|gap| seen.insert(gap.text.clone()));
    report.notes.retain(|note| seen.insert(note.clone()));
    Ok(report)
}

/// A misspelled name would otherwise go unnoticed.
fn check_names(matches: &[matching::Match<'_>], options: &Options, notes: &mut Vec<String>) -> Result<()> {
    let stacks = || matches.iter().flat_map(|(_, old, new)| [old, new]).flatten();
    let is_declared = |name: &str| stacks().any(|stack| !stack.template.root.at(&["Parameters", name]).is_null());
    for name in options.parameters.keys().chain(options.deployed_parameters.keys()).filter(|name| !is_declared(name)) {
        if !options.optional_parameters.contains(name) {
            return Err(Error::Request(format!("neither side has a parameter {name}: check its spelling")));
        }
        notes.push(format!("Neither side has a parameter {name}, so its value is not used."));
    }
    Ok(())
}

fn check_allowed_values(matches: &[matching::Match<'_>], options: &Options) -> Result<()> {
    let (given, given_deployed) = (&options.parameters, &options.deployed_parameters);
    for (_, old, new) in matches {
        let is_file = old.is_some_and(|stack| stack.live_parameters.is_none());
        let shared = given.iter().filter(|(name, _)| is_file && !given_deployed.contains_key(*name));
        let checks = (given.iter().map(|it| (new, it, "")))
            .chain(given_deployed.iter().map(|it| (old, it, "")))
            .chain(shared.map(|it| (old, it, ". Give the deployed stack's own value with --deployed-parameter")));
        for (stack, (name, value), remedy) in checks {
            let Some(template) = stack.map(|stack| &stack.template) else { continue };
            let parameter = template.root.at(&["Parameters", name]);
            if !allows(parameter, value) {
                let allowed: Vec<&str> =
                    parameter.get("AllowedValues").items().iter().filter_map(Value::text).collect();
                let choices =
                    if parameter.get("NoEcho").is("true") { "one of them".into() } else { allowed.join(", ") };
                let message = format!("the given value is not in AllowedValues: choose from {choices}{remedy}");
                return Err(template.error(&["Parameters", name], message).into());
            }
        }
    }
    Ok(())
}
