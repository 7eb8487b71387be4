//! One comparison of both sides, with one value for each parameter.

use std::collections::BTreeSet;

use super::cascade::{self, Exports};
use super::matching::{self, Match};
use super::resource_pair::{ResourcePair, ResourcePairs};
use super::{Options, StackPair, describe};
use crate::format::Presenter;
use crate::format::sources::Secrets;
use crate::resolve::{Resolver, Values, outermost_values};
use crate::value::{Address, Text, Value};
use crate::{Error, Report, Result, Stack, kube_aws, parallel};

/// What all passes share.
pub struct Comparison<'a> {
    pub matches: &'a [Match<'a>],
    pub options: &'a Options,
    secrets: &'a Secrets,
    /// For each match, the given or live values of the deployed and the desired stack.
    values: Vec<(Values, Values)>,
}

/// What one pass assumes of the parameters that have no given value.
#[derive(Default)]
pub struct Assumed {
    /// The deployed and the desired value, sorted by address. A null is a value that is not known.
    pub values: Vec<(Address, Value, Value)>,
    pub unlike_any: BTreeSet<Address>,
}

/// Every resource with its verdict.
pub struct Pass<'a> {
    pub options: &'a Options,
    pub pairs: &'a [StackPair<'a>],
    pub resource_pairs: &'a ResourcePairs,
    pub exports: &'a Exports,
    pub presenter: &'a Presenter<'a>,
}

/// Whether to describe a resource of the stack with this name.
pub type Wanted<'a> = &'a dyn Fn(&str, &ResourcePair) -> bool;

impl<'a> Comparison<'a> {
    pub fn new(matches: &'a [Match<'a>], options: &'a Options, secrets: &'a Secrets, notes: &mut Vec<String>) -> Self {
        let (given, given_deployed) = (&options.parameters, &options.deployed_parameters);
        let values = matches.iter().map(|(_, old, new)| outermost_values((*old, *new), given, given_deployed, notes));
        Self { matches, options, secrets, values: values.collect() }
    }

    pub fn run<T>(&self, assumed: &Assumed, then: impl FnOnce(&Pass<'_>) -> Result<T>) -> Result<T> {
        let bytes = self.matches.iter().filter_map(|(_, old, _)| *old).map(|stack| stack.template.bytes()).sum();
        let (old, new) = parallel::both(bytes, || self.resolve(assumed, true), || self.resolve(assumed, false));
        let (old, new) = (old?, new?);
        let pairs = matching::all(&old.stacks, &new.stacks);
        let mut resource_pairs = ResourcePairs::new(&pairs);
        let exports = Exports::new(&pairs, &resource_pairs);
        cascade::propagate(&mut resource_pairs, &exports);
        let secrets = self.secrets.literals.iter().chain(&old.secrets).chain(&new.secrets);
        let presenter = Presenter::new(secrets, &self.secrets.parameters, self.options.context)?;
        let (options, resource_pairs) = (self.options, &resource_pairs);
        then(&Pass { options, pairs: &pairs, resource_pairs, exports: &exports, presenter: &presenter })
    }

    fn resolve(&self, assumed: &Assumed, is_deployed: bool) -> Result<Resolver<'a>> {
        let mut resolver = Resolver::new(self.secrets.parameters.clone(), assumed.unlike_any.clone());
        for ((key, old, new), (old_values, new_values)) in self.matches.iter().zip(&self.values) {
            let (stack, mut values) = if is_deployed { (old, old_values.clone()) } else { (new, new_values.clone()) };
            let first = assumed.values.partition_point(|(address, ..)| address.stack < *key);
            for (address, old, new) in assumed.values.iter().skip(first).take_while(|it| it.0.stack == *key) {
                values.insert(address.id.clone(), if is_deployed { old } else { new }.clone());
            }
            resolver.region = self.region([*old, *new]);
            stack.map(|stack| resolver.add(key.clone(), stack, &values)).transpose()?;
        }
        Ok(resolver)
    }

    /// A cloud assembly knows each stack's region better than the options do, but a live stack is where it was read.
    fn region(&self, stacks: [Option<&'a Stack>; 2]) -> Option<&'a str> {
        let is_live = stacks.iter().flatten().any(|stack| stack.live_parameters.is_some());
        let own = stacks.into_iter().flatten().find_map(|stack| stack.settings.get("Region").text());
        own.filter(|_| !is_live).or(self.options.region.as_deref())
    }
}

impl Pass<'_> {
    pub fn report(&self, wanted: Wanted<'_>) -> Result<Report> {
        let (mut report, selected) = (Report::default(), self.selected());
        for (index, pair) in self.pairs.iter().enumerate().filter(|(_, pair)| selected.contains(pair.key)) {
            let mut stack = describe::Context { pass: self, pair, index }.describe(wanted, &mut report)?;
            kube_aws::annotate(&mut stack, pair.old.map(|old| old.stack), pair.new.map(|new| new.stack));
            report.stacks.push(stack);
        }
        Ok(report)
    }

    pub fn check_targets(&self) -> Result<()> {
        let names = || self.pairs.iter().map(|pair| pair.name.as_str());
        match self.options.targets.iter().find(|target| *target != "all" && !names().any(|name| name == *target)) {
            Some(unknown) => {
                let known = names().collect::<Vec<_>>().join(", ");
                Err(Error::Request(format!("there is no target {unknown:?}: choose from all, {known}")))
            }
            None => Ok(()),
        }
    }

    /// As in kube-aws, the root is reported only if all its children are.
    fn selected(&self) -> BTreeSet<&Text> {
        let (pairs, targets) = (self.pairs, &self.options.targets);
        let is_named = |pair: &&StackPair<'_>| targets.contains(&pair.name);
        let nested: Vec<_> = pairs.iter().filter(|pair| pair.key.contains('/')).collect();
        let outermost = pairs.len() - nested.len();
        let every_child = outermost == 1 && !nested.is_empty() && nested.iter().all(is_named);
        let everything = targets.is_empty() || targets.iter().any(|target| target == "all") || every_child;
        pairs.iter().filter(|pair| everything || is_named(pair)).map(|pair| pair.key).collect()
    }
}
