//! The same for the replies of the stand-in AWS.

use std::ops::Range;

use fastrand::Rng;

const OTHER_CONTENTS: [&str; 5] = ["-1", "0", "4294967295", "é", "<member><item/></member>"];

pub struct Element {
    pub name: String,
    pub whole: Range<usize>,
    content: Range<usize>,
}

#[derive(Debug)]
pub struct MutatedXml {
    pub text: String,
    /// The element that was mutated.
    pub name: String,
    /// What is gone of the intact text.
    pub cut: Range<usize>,
    /// Something else is in its place.
    pub is_retyped: bool,
}

/// Each element is deleted, emptied, and given one other content that the seed picks.
pub fn every_element(intact: &str) -> Vec<MutatedXml> {
    let mut rng = Rng::with_seed(super::seed());
    let damage = |Element { name, whole, content }| {
        let other = rng.choice(OTHER_CONTENTS).unwrap();
        [(whole, ""), (content.clone(), ""), (content, other)].map(|(cut, other): (Range<usize>, &str)| {
            let mut text = intact.to_owned();
            text.replace_range(cut.clone(), other);
            MutatedXml { text, name: String::clone(&name), cut, is_retyped: !other.is_empty() }
        })
    };
    elements(intact).into_iter().flat_map(damage).collect()
}

/// Enough of a parser for replies that begin with a declaration, and in which `<` and `>` occur only in tags.
pub fn elements(xml: &str) -> Vec<Element> {
    let (mut open, mut elements) = (Vec::new(), Vec::new());
    for (start, _) in xml.match_indices('<').skip(1) {
        let (tag, _) = xml.split_at(start).1.split_once('>').unwrap();
        let (name, end) = (tag.trim_matches(['<', '/']).to_owned(), start + tag.len() + 1);
        if tag.starts_with("</") {
            let (opened, content) = open.pop().unwrap();
            elements.push(Element { name, whole: opened..end, content: content..start });
        } else if tag.ends_with('/') {
            elements.push(Element { name, whole: start..end, content: end..end });
        } else {
            open.push((start, end));
        }
    }
    elements
}
