//! `GetTemplate` answers `?` for every character outside ASCII, which would look like a change for ever.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Stack;
use crate::value::Value;

/// Restores each deployed text that equals a desired text with `?` for its non-ASCII characters, stack by stack.
pub fn undo(deployed: &mut Stack, desired: &Stack, notes: &mut Vec<String>) {
    if deployed.template.mentions("?") {
        let wanted = texts(&desired.template.root);
        let mut originals = FxHashMap::default();
        for text in wanted.iter().filter(|text| !text.is_ascii()) {
            originals.extend([
                (with_question_marks(text, |_| 1), *text),
                (with_question_marks(text, char::len_utf16), *text),
            ]);
        }
        originals.retain(|returned, _| !wanted.contains(&**returned));
        let present = texts(&deployed.template.root);
        // A template with one such character intact has not been through GetTemplate.
        if present.iter().any(|text| originals.contains_key(*text)) && present.iter().all(|text| text.is_ascii()) {
            let restore = |text: &str| originals.get(text).copied().unwrap_or(text).to_owned();
            deployed.template.root = deployed.template.root.with_texts_replaced(&restore);
            notes.push(format!(
                "{} has ? where the desired template has non-ASCII characters, as CloudFormation returns them. They are taken as equal; --strict compares them.",
                deployed.name
            ));
        }
    }
    for (id, child) in &mut deployed.children {
        if let (Some(child), Some(Some(desired))) = (child, desired.children.get(id)) {
            undo(child, desired, notes);
        }
    }
}

fn texts(root: &Value) -> FxHashSet<&str> {
    let mut texts = FxHashSet::default();
    root.walk(&mut |value| texts.extend(value.text().into_iter().chain(value.entries().iter().map(|(key, _)| &**key))));
    texts
}

fn with_question_marks(text: &str, marks: fn(char) -> usize) -> String {
    let replace = |c: char| if c.is_ascii() { std::iter::repeat_n(c, 1) } else { std::iter::repeat_n('?', marks(c)) };
    text.chars().flat_map(replace).collect()
}
