//! The mutator behind "no input crashes it": deletes, nulls and retypes the fields of a JSON value.
//!
//! ```
//! let pod = serde_json::json!({"spec": {"nodeName": "a"}});
//! stanchion_fault_injection::mutation::every_field(&pod, |mutated| {
//!     assert_ne!(mutated.value["spec"]["nodeName"], "a");
//! });
//! ```
//!
//! What is random in it follows `STANCHION_SEED`, which is 0 unless set. A panic is followed by the mutations and the seed.

mod xml;

use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

pub use xml::{Element, MutatedXml, elements, every_element};

use crate::PanicNote;

/// How many values with several mutations follow those with one.
const COMBINATIONS: usize = 20;

#[derive(Clone, Debug)]
pub struct Mutated {
    pub value: Value,
    /// The JSON pointer of each field that was deleted or replaced.
    pub pointers: Vec<String>,
}

impl Mutated {
    /// Whether the field at `pointer`, a parent of it or a part of it was mutated.
    pub fn touches(&self, pointer: &str) -> bool {
        let is_within = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        self.pointers.iter().any(|own| is_within(own, pointer) || is_within(pointer, own))
    }
}

/// What takes a field's place. `None` deletes it.
pub fn mutations() -> Vec<Option<Value>> {
    let others = json!([null, true, -1, 0, 1.5, i32::MAX, u64::MAX, "", "é${", [], [[null]], {}, {"é": true}]);
    [None].into_iter().chain(others.as_array().unwrap().iter().cloned().map(Some)).collect()
}

/// Shows `check` every mutation in every field, and then seeded combinations of them.
pub fn every_field(intact: &Value, mut check: impl FnMut(&Mutated)) {
    let (pointers, mutations) = (pointers(intact), mutations());
    for pointer in &pointers {
        mutations.iter().for_each(|mutation| show(intact, &[(pointer, mutation)], &mut check));
    }
    let mut rng = Rng::with_seed(seed());
    for _ in 0..COMBINATIONS {
        let several: Vec<_> = (0..3).filter_map(|_| rng.choice(&pointers).zip(rng.choice(&mutations))).collect();
        show(intact, &several, &mut check);
    }
}

/// Where that would take too long: each field is deleted, nulled, and given one other value that the seed picks.
pub fn every_field_briefly(intact: &Value, mut check: impl FnMut(&Mutated)) {
    let (mutations, mut rng) = (mutations(), Rng::with_seed(seed()));
    let (always, others) = mutations.split_at(2);
    for pointer in &pointers(intact) {
        always.iter().chain(rng.choice(others)).for_each(|mutation| show(intact, &[(pointer, mutation)], &mut check));
    }
}

fn show(intact: &Value, mutations: &[(&String, &Option<Value>)], check: &mut impl FnMut(&Mutated)) {
    let _note = PanicNote(format!("after the mutations {mutations:?}, with STANCHION_SEED={}", seed()));
    let mut value = intact.clone();
    mutations.iter().for_each(|&(pointer, mutation)| apply(&mut value, pointer, mutation.clone()));
    check(&Mutated { value, pointers: mutations.iter().map(|&(pointer, _)| pointer.clone()).collect() });
}

fn seed() -> u64 {
    crate::seed::or(0)
}

/// The JSON pointer of every value but the root.
pub fn pointers(value: &Value) -> Vec<String> {
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    let fields = value.as_object().into_iter().flatten().map(|(key, child)| (escaped(key), child));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, child)| (index.to_string(), child));
    let below = |(step, child): (String, &Value)| {
        [String::new()].into_iter().chain(pointers(child)).map(move |rest| format!("/{step}{rest}"))
    };
    fields.chain(items).flat_map(below).collect()
}

pub fn mutated(intact: &Value, pointer: &str, mutation: Option<Value>) -> Value {
    let mut value = intact.clone();
    apply(&mut value, pointer, mutation);
    value
}

/// Does nothing where an earlier mutation has taken the field away.
fn apply(value: &mut Value, pointer: &str, mutation: Option<Value>) {
    let Some(field) = value.pointer_mut(pointer) else { return };
    if let Some(other) = mutation {
        *field = other;
        return;
    }
    let (parent, step) = pointer.rsplit_once('/').unwrap();
    match value.pointer_mut(parent).unwrap() {
        Value::Array(items) => drop(items.remove(step.parse().unwrap())),
        parent => drop(parent.as_object_mut().unwrap().remove(&step.replace("~1", "/").replace("~0", "~"))),
    }
}

/// A folder of the project's `examples/`.
pub fn examples(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(folder)
}

/// The documents of the YAML and JSON files in a folder. Files that do not parse have no fields to mutate.
pub fn documents_in(folder: &Path) -> Vec<Value> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "yaml" || it == "json"));
    files.sort();
    let documents = files.iter().flat_map(|file| stanchion_input::read_file(file).unwrap_or_default());
    let documents: Vec<Value> = documents.map(|document| document.decode().unwrap()).collect();
    assert!(!documents.is_empty(), "{} has no documents", folder.display());
    documents
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_deleted_nulled_and_retyped() {
        let (intact, mut seen) = (json!({"a/b": [7], "c": "d"}), Vec::new());
        every_field(&intact, |mutated| seen.push(mutated.value.clone()));
        assert_eq!(seen.len(), 3 * mutations().len() + COMBINATIONS);
        for expected in [json!({"c": "d"}), json!({"a/b": [], "c": "d"}), json!({"a/b": [null], "c": "d"})] {
            assert!(seen.contains(&expected), "{expected}");
        }
        assert!(seen.contains(&json!({"a/b": [7], "c": {}})));
    }
}
