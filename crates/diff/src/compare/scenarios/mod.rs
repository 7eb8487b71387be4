//! Judges each edit under every value that the parameters it depends on can take.
//!
//! One pass takes the defaults. A second leaves every free parameter unknown, and so shows each resource that an edit can
//! reach and the parameters that decide what happens to it (`uses`). Each combination of their values needs a pass, but
//! one pass serves all the resources whose combinations agree. So the number of passes does not grow with the template.

mod merge;
mod parameters;
mod uses;
mod wording;

use std::collections::{BTreeMap, BTreeSet};

use super::pass::{Comparison, Pass};
use super::resource_pair::ResourcePair;
use crate::value::Address;
use crate::{Report, Result};
use parameters::{Assumption, FreeParameters, Variable};

/// For one resource. A set of combinations is the bits of a `u64`.
const MAX_COMBINATIONS: usize = 64;
const MAX_PASSES: usize = 128;

/// The stack's name, and a resource's ID, a loop's key or `Outputs.ID`.
type Key = (String, String);
type Scenario = BTreeMap<Address, Assumption>;

/// A resource or an output whose change depends on free parameters.
struct Subject {
    variables: Vec<Variable>,
    /// The pass of each combination, with the first variable changing fastest. Empty if there are too many.
    passes: Vec<usize>,
}

#[derive(Default)]
struct Plan {
    subjects: BTreeMap<Key, Subject>,
    scenarios: Vec<Scenario>,
}

pub fn judge(comparison: &Comparison<'_>) -> Result<Report> {
    let free = FreeParameters::of(comparison);
    let by_default = comparison.run(&free.assuming(&Scenario::new()), |pass| {
        if free.is_empty() {
            pass.check_targets()?;
        }
        pass.report(&|_, _| true)
    })?;
    if free.is_empty() {
        return Ok(by_default);
    }
    let (plan, open) = comparison.run(&free.left_open(), |pass| {
        pass.check_targets()?;
        let plan = Plan::new(pass, &free, &by_default);
        let open = pass.report(&|stack, resource_pair| plan.subjects_of(stack, resource_pair).next().is_some())?;
        Ok((plan, open))
    })?;
    let mut reports = Vec::new();
    for (index, scenario) in plan.scenarios.iter().enumerate() {
        let is_wanted =
            |stack: &str, it: &ResourcePair| plan.subjects_of(stack, it).any(|it| it.passes.contains(&index));
        reports.push(comparison.run(&free.assuming(scenario), |pass| pass.report(&is_wanted))?);
    }
    Ok(merge::reports(&plan.subjects, by_default, open, &reports))
}

impl Plan {
    fn new(pass: &Pass<'_>, free: &FreeParameters, by_default: &Report) -> Self {
        let mut plan = Self::default();
        for (key, uses) in uses::of_edits(pass, free, by_default) {
            let variables = uses.map(|uses| free.variables(&uses, pass.presenter));
            let subject = match variables {
                Some(variables) if variables.is_empty() => continue,
                Some(variables) => Subject { passes: plan.place(&variables).unwrap_or_default(), variables },
                None => Subject { variables: Vec::new(), passes: Vec::new() },
            };
            plan.subjects.insert(key, subject);
        }
        // A subject that found no room may have opened passes that nothing needs.
        let used: BTreeSet<usize> = plan.subjects.values().flat_map(|subject| subject.passes.clone()).collect();
        plan.scenarios.truncate(used.last().map_or(0, |last| last + 1));
        plan
    }

    /// Puts each combination into the first pass that assumes nothing else of its variables.
    fn place(&mut self, variables: &[Variable]) -> Option<Vec<usize>> {
        let count = variables.iter().try_fold(1, |count: usize, variable| count.checked_mul(variable.choices.len()));
        let place = |combination| {
            let chosen = variables.iter().zip(choices_in(combination, variables));
            let wanted: Vec<_> =
                chosen.filter_map(|(it, choice)| Some((&it.address, &it.choices.get(choice)?.assumption))).collect();
            let agrees = |scenario: &Scenario| {
                wanted.iter().all(|(address, assumption)| scenario.get(address).is_none_or(|it| it == *assumption))
            };
            let index = self.scenarios.iter().position(agrees).unwrap_or(self.scenarios.len());
            if index == self.scenarios.len() && index < MAX_PASSES {
                self.scenarios.push(Scenario::new());
            }
            self.scenarios.get_mut(index)?.extend(wanted.into_iter().map(|(key, value)| (key.clone(), value.clone())));
            Some(index)
        };
        (0..count.filter(|count| *count <= MAX_COMBINATIONS)?).map(place).collect()
    }

    fn subjects_of<'a>(&'a self, stack: &'a str, resource_pair: &'a ResourcePair) -> impl Iterator<Item = &'a Subject> {
        let ids = [Some(&resource_pair.address.id), resource_pair.renamed_from.as_ref(), resource_pair.origin()];
        ids.into_iter().flatten().filter_map(|id| self.subjects.get(&(stack.to_owned(), id.to_string())))
    }
}

/// The index of each variable's choice.
fn choices_in(combination: usize, variables: &[Variable]) -> impl Iterator<Item = usize> {
    variables.iter().scan(combination, |rest, variable| {
        let choice = rest.checked_rem(variable.choices.len())?;
        *rest /= variable.choices.len();
        Some(choice)
    })
}
