//! A reply as a tree whose accessors cannot fail.

use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

/// Far deeper than any reply, and shallow enough for the tree's recursive drop.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Element {
    pub name: String,
    text: String,
    children: Vec<Element>,
}

impl Element {
    pub fn parse(document: &[u8]) -> Result<Self, crate::error::Cause> {
        let mut reader = Reader::from_reader(document);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let text = match reader.read_event()? {
                Event::Start(_) if open.len() == MAX_DEPTH => return Err("it is nested too deeply".into()),
                Event::Start(start) => {
                    open.push(Self::opened_by(&start));
                    continue;
                }
                Event::End(_) => {
                    let closed = open.pop().unwrap_or_default();
                    match open.last_mut() {
                        Some(parent) => parent.children.push(closed),
                        None => return Ok(closed),
                    }
                    continue;
                }
                Event::Text(text) => text.decode()?,
                Event::CData(text) => text.decode()?,
                Event::GeneralRef(name) => unescape(&format!("&{};", name.decode()?))?.into_owned().into(),
                Event::Eof => return Err("it ends early".into()),
                _ => continue,
            };
            // Text after a child is only indentation.
            if let Some(element) = open.last_mut().filter(|element| element.children.is_empty()) {
                element.text.push_str(&text);
            }
        }
    }

    fn opened_by(start: &BytesStart<'_>) -> Self {
        Self { name: String::from_utf8_lossy(start.local_name().as_ref()).into_owned(), ..Self::default() }
    }

    /// The descendant at a path like `placement/availabilityZone`. The empty path is the element itself.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split_terminator('/')
            .try_fold(self, |parent, name| parent.children.iter().find(|child| child.name == name))
    }

    /// The entries of the list at `path`; EC2 calls them `item`, the others `member`.
    pub fn list(&self, path: &str) -> impl Iterator<Item = &Self> + use<'_> {
        let children = self.at(path).into_iter().flat_map(|list| &list.children);
        children.filter(|child| child.name == "member" || child.name == "item")
    }

    /// Text exactly as sent, for tag keys and values, where spaces count.
    pub fn verbatim(&self, path: &str) -> String {
        self.at(path).map(|element| element.text.clone()).unwrap_or_default()
    }

    pub fn optional(&self, path: &str) -> Option<String> {
        self.at(path).map(|element| element.text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub fn text(&self, path: &str) -> String {
        self.optional(path).unwrap_or_default()
    }

    pub fn parsed<T: FromStr>(&self, path: &str) -> Option<T> {
        self.at(path)?.text.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_prefixes_and_indentation_are_read_through() {
        let root =
            Element::parse(b"<?xml version='1.0'?>\n<a:R xmlns:a='x'>\n <T> x &amp; &#121;<![CDATA[<]]></T><E/></a:R>");
        let root = root.unwrap();
        assert_eq!(root.name, "R");
        assert_eq!(root.verbatim("T"), " x & y<");
        assert_eq!(root.optional("E"), None);
    }

    #[test]
    fn cut_mismatched_and_bottomless_documents_are_refused() {
        let bottomless = "<a>".repeat(100_000) + &"</a>".repeat(100_000);
        for document in ["", "plain text", "<a><b></b>", "<a></b>", "</a>", &bottomless] {
            assert!(Element::parse(document.as_bytes()).is_err(), "{document:.20}");
        }
    }
}
