//! Puts a set of combinations into words, such as "Env is prod and Backups is not off".

use std::collections::BTreeSet;

use super::parameters::Variable;
use super::{Subject, choices_in};

const MOST_CASES: usize = 3;

/// For each variable, the indices of some of its choices. It stands for all their combinations.
type Case = Vec<BTreeSet<usize>>;

impl Subject {
    /// `combinations` has a bit for each. None if it is all of them.
    pub(super) fn when(&self, combinations: u64) -> Option<String> {
        let is_chosen = |combination: usize| combinations >> combination & 1 == 1;
        if (0..self.passes.len()).all(is_chosen) {
            return None;
        }
        let mut cases: Vec<Case> = Vec::new();
        for combination in (0..self.passes.len()).filter(|it| is_chosen(*it)) {
            if !cases.iter().any(|case| self.has(case, combination)) {
                cases.push(self.widest_case(combination, &is_chosen));
            }
        }
        let clauses = |case: &Case| {
            self.variables
                .iter()
                .zip(case)
                .filter_map(|(variable, chosen)| clause(variable, chosen))
                .collect::<Vec<_>>()
        };
        let shown: Vec<String> = cases.iter().take(MOST_CASES).map(|case| clauses(case).join(" and ")).collect();
        Some(shown.join(", or if ") + if cases.len() > MOST_CASES { ", and in other cases" } else { "" })
    }

    fn has(&self, case: &Case, combination: usize) -> bool {
        case.iter().zip(choices_in(combination, &self.variables)).all(|(chosen, choice)| chosen.contains(&choice))
    }

    /// Starts with one combination, and adds every choice with which all combinations are still chosen.
    fn widest_case(&self, combination: usize, is_chosen: &impl Fn(usize) -> bool) -> Case {
        let mut case: Case = choices_in(combination, &self.variables).map(|choice| [choice].into()).collect();
        for (index, variable) in self.variables.iter().enumerate() {
            for choice in 0..variable.choices.len() {
                let mut wider = case.clone();
                wider.get_mut(index).into_iter().for_each(|chosen| _ = chosen.insert(choice));
                if (0..self.passes.len()).all(|other| is_chosen(other) || !self.has(&wider, other)) {
                    case = wider;
                }
            }
        }
        case
    }
}

/// None if any value will do.
fn clause(variable: &Variable, chosen: &BTreeSet<usize>) -> Option<String> {
    let labels = |inside: bool| -> Option<Vec<&str>> {
        let choices = variable.choices.iter().enumerate().filter(|(index, _)| chosen.contains(index) == inside);
        choices.map(|(_, choice)| choice.label.as_deref()).collect()
    };
    let name = &variable.address.id;
    match labels(true) {
        _ if chosen.len() == variable.choices.len() => None,
        Some(values) => Some(format!("{name} is {}", values.join(" or "))),
        None => Some(format!("{name} is not {}", labels(false)?.join(" or "))),
    }
}
