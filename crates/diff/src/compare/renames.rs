//! Pairs removed resources with added ones, by type and similarity.
//!
//! A resource is a bag of hashed features: each value with its place, and each neighbour that is known to be the same on
//! both sides. Every pairing makes more neighbours known, which tells apart resources that look alike, such as three
//! Elastic IPs. Rounds and candidates are bounded, so the time is linear in the number of resources.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::parallel;
use crate::resolve::Resource;
use crate::value::{Symbol, Text, Value};

/// In thousandths of the features.
const MIN_SIMILARITY: usize = 500;
const ROUNDS: usize = 8;
/// Up to this many of a type, each is measured against all. Beyond, only against those that share rare features.
const FEW: usize = 32;
const RARE: usize = 8;
const MAX_CANDIDATES: usize = 4;
/// Of one resource in a template.
const USUAL_BYTES: usize = 500;

pub struct Rename {
    pub from: Text,
    pub to: Text,
    pub ambiguous: bool,
}

type Resources = BTreeMap<Text, Resource>;

struct Candidate<'a> {
    id: &'a Text,
    kind: &'a str,
    features: Vec<u64>,
    /// Those it refers to and those that refer to it, each with the place of the reference.
    neighbours: Vec<(u64, &'a str)>,
}

struct Side<'a> {
    unpaired: Vec<Candidate<'a>>,
    /// By ID, a number that is the same on both sides.
    identities: FxHashMap<&'a str, u64>,
}

/// Indices into both sides' candidates, and whether others fit as well.
type Found = (usize, usize, bool);
type Profiles = Vec<(usize, Vec<u64>)>;

pub fn find(stack: &str, old: &Resources, new: &Resources) -> Vec<Rename> {
    if old.keys().all(|id| new.contains_key(id)) || new.keys().all(|id| old.contains_key(id)) {
        return Vec::new();
    }
    let (mut old, mut new) =
        parallel::both(old.len() * USUAL_BYTES, || Side::new(stack, old, new), || Side::new(stack, new, old));
    let mut renames = Vec::new();
    let mut round = |method: fn(&Profiles, &Profiles) -> Vec<Found>| {
        let (before, after) = (old.profiles(), new.profiles());
        let groups = before.iter().filter_map(|(kind, before)| Some((before, after.get(kind)?)));
        let found: Vec<Found> = groups.flat_map(|(before, after)| method(before, after)).collect();
        for &(from, to, ambiguous) in &found {
            let Some((from, to)) = old.unpaired.get(from).zip(new.unpaired.get(to)) else { continue };
            old.identities.insert(from.id, hash(&**to.id));
            new.identities.insert(to.id, hash(&**to.id));
            renames.push(Rename { from: from.id.clone(), to: to.id.clone(), ambiguous });
        }
        for side in [&mut old, &mut new] {
            side.unpaired.retain(|candidate| !side.identities.contains_key(&**candidate.id));
        }
        !found.is_empty()
    };
    for _ in 0..ROUNDS {
        if !round(|old, new| identical(old, new, false)) && !round(|old, new| alike(old, new, false)) {
            break;
        }
    }
    round(|old, new| identical(old, new, true));
    round(|old, new| alike(old, new, true));
    renames
}

impl<'a> Side<'a> {
    fn new(stack: &str, own: &'a Resources, other: &Resources) -> Self {
        let mut referrers: FxHashMap<&str, Vec<(u64, &str)>> = FxHashMap::default();
        let mut side = Self { unpaired: Vec::new(), identities: FxHashMap::default() };
        for (id, resource) in own {
            let mut candidate = Candidate { id, kind: &resource.kind, features: Vec::new(), neighbours: Vec::new() };
            candidate.collect(stack, &resource.body, 0);
            for &(place, target) in &candidate.neighbours {
                referrers.entry(target).or_default().push((!place, id));
            }
            if other.contains_key(id) {
                side.identities.insert(id, hash(&**id));
            } else {
                side.unpaired.push(candidate);
            }
        }
        for candidate in &mut side.unpaired {
            candidate.neighbours.extend(referrers.remove(&**candidate.id).unwrap_or_default());
        }
        // Where nothing else decides, the first goes with the first, and Node2 comes before Node10.
        side.unpaired.sort_by_key(|candidate| (candidate.id.len(), candidate.id));
        side
    }

    /// By type, the sorted features of each unpaired resource.
    fn profiles(&self) -> BTreeMap<&'a str, Profiles> {
        let mut by_kind: BTreeMap<&str, Profiles> = BTreeMap::new();
        for (index, candidate) in self.unpaired.iter().enumerate() {
            let known =
                candidate.neighbours.iter().filter_map(|(place, id)| Some(hash((place, self.identities.get(id)?))));
            let mut features: Vec<u64> = candidate.features.iter().copied().chain(known).collect();
            features.sort_unstable();
            by_kind.entry(candidate.kind).or_default().push((index, features));
        }
        by_kind
    }
}

impl<'a> Candidate<'a> {
    fn collect(&mut self, stack: &str, value: &'a Value, place: u64) {
        match (value, value.symbol()) {
            (Value::Text(text), _) => self.features.push(hash((place, text))),
            (Value::Map(entries), _) => {
                entries.iter().for_each(|(key, value)| self.collect(stack, value, hash((place, key))))
            }
            (_, Some(Symbol::Resource(target, attribute))) if *target.stack == *stack => {
                self.features.push(hash((place, attribute)));
                self.neighbours.push((place, &target.id));
            }
            (_, Some(symbol @ (Symbol::Resource(..) | Symbol::Input(_)))) => self.features.push(hash((place, symbol))),
            _ => value.children().for_each(|child| self.collect(stack, child, place)),
        }
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn identical(old: &Profiles, new: &Profiles, guess: bool) -> Vec<Found> {
    let mut twins: FxHashMap<&[u64], (Vec<usize>, Vec<usize>)> = FxHashMap::default();
    old.iter().for_each(|(index, features)| twins.entry(features).or_default().0.push(*index));
    new.iter().for_each(|(index, features)| twins.entry(features).or_default().1.push(*index));
    let mut found = Vec::new();
    for (old, new) in twins.into_values() {
        let ambiguous = old.len() > 1 || new.len() > 1;
        found.extend(old.into_iter().zip(new).map(|(old, new)| (old, new, ambiguous)).filter(|_| guess || !ambiguous));
    }
    found
}

/// Pairs those that are each other's one best match. When guessing, pairs the rest too, the most alike first.
fn alike(old: &Profiles, new: &Profiles, guess: bool) -> Vec<Found> {
    let is_exhaustive = old.len().max(new.len()) <= FEW;
    let mut holders: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
    for (rank, (_, features)) in new.iter().enumerate().filter(|_| !is_exhaustive) {
        features.iter().for_each(|feature| holders.entry(*feature).or_default().push(rank));
    }
    let mut scored = Vec::new();
    for (rank, (from, features)) in old.iter().enumerate() {
        let to_score = if is_exhaustive { (0..new.len()).collect() } else { likely_matches(features, &holders) };
        // With nothing rare in common, only the order of the names is left to go by.
        let to_score = if to_score.is_empty() && guess { vec![rank] } else { to_score };
        for (to, others) in to_score.into_iter().filter_map(|index| new.get(index)) {
            scored.push((similarity(features, others), *from, *to));
        }
    }
    scored.retain(|(score, ..)| *score >= MIN_SIMILARITY);
    scored.sort_by_key(|&(score, from, to)| (std::cmp::Reverse(score), from, to));

    // For each candidate of either side: its best score, and how many reach it.
    let mut best: FxHashMap<(bool, usize), (usize, usize)> = FxHashMap::default();
    for &(score, from, to) in &scored {
        for end in [(false, from), (true, to)] {
            let (top, count) = best.entry(end).or_insert((score, 0));
            *count += usize::from(*top == score);
        }
    }
    let mut found = Vec::new();
    for (score, from, to) in scored {
        let ends = [(false, from), (true, to)];
        let is_clear = ends.iter().all(|end| best.get(end) == Some(&(score, 1)));
        if (is_clear || guess) && ends.iter().all(|end| best.contains_key(end)) {
            found.push((from, to, !is_clear || (guess && !is_exhaustive)));
            ends.iter().for_each(|end| _ = best.remove(end));
        }
    }
    found
}

fn likely_matches(features: &[u64], holders: &FxHashMap<u64, Vec<usize>>) -> Vec<usize> {
    let rare = features.iter().filter_map(|feature| holders.get(feature)).filter(|holders| holders.len() <= RARE);
    let mut votes: Vec<usize> = rare.flatten().copied().collect();
    votes.sort_unstable();
    let mut tallies: Vec<&[usize]> = votes.chunk_by(|a, b| a == b).collect();
    tallies.sort_by_key(|votes| std::cmp::Reverse(votes.len()));
    tallies.into_iter().take(MAX_CANDIDATES).filter_map(|votes| votes.first().copied()).collect()
}

/// Dice's coefficient of two sorted bags, in thousandths.
fn similarity(a: &[u64], b: &[u64]) -> usize {
    let mut rest = b.iter().peekable();
    let mut shared = 0;
    for feature in a {
        while rest.next_if(|other| *other < feature).is_some() {}
        shared += usize::from(rest.next_if_eq(&feature).is_some());
    }
    (2_000 * shared).checked_div(a.len() + b.len()).unwrap_or(1_000)
}
