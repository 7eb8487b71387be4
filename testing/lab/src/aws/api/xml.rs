//! Builds the XML of a reply.

use std::fmt::Display;

use quick_xml::escape::escape;

/// A run of sibling elements.
#[derive(Default)]
pub(super) struct Xml(String);

impl Xml {
    pub fn new() -> Self {
        Self::default()
    }

    /// Bare text, for lists of strings.
    pub fn value(value: impl Display) -> Self {
        Self(escape(value.to_string()).into_owned())
    }

    pub fn then(mut self, siblings: Self) -> Self {
        self.0.push_str(&siblings.0);
        self
    }

    pub fn child(mut self, name: &str, content: Self) -> Self {
        match content.0.as_str() {
            "" => self.0.extend(["<", name, "/>"]),
            content => self.0.extend(["<", name, ">", content, "</", name, ">"]),
        }
        self
    }

    pub fn text(self, name: &str, value: impl Display) -> Self {
        self.child(name, Self::value(value))
    }

    pub fn optional_child(self, name: &str, content: Option<Self>) -> Self {
        content.into_iter().fold(self, |xml, content| xml.child(name, content))
    }

    pub fn optional(self, name: &str, value: Option<impl Display>) -> Self {
        self.optional_child(name, value.map(Self::value))
    }

    /// A list as EC2 writes it.
    pub fn items(self, name: &str, entries: impl IntoIterator<Item = Self>) -> Self {
        self.child(name, entries.into_iter().fold(Self::new(), |list, entry| list.child("item", entry)))
    }

    /// A list as the other services write it.
    pub fn members(self, name: &str, entries: impl IntoIterator<Item = Self>) -> Self {
        self.child(name, entries.into_iter().fold(Self::new(), |list, entry| list.child("member", entry)))
    }

    pub fn into_document(self, root: &str, namespace: Option<&str>) -> String {
        let namespace = namespace.map(|namespace| format!(r#" xmlns="{namespace}""#)).unwrap_or_default();
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}{namespace}>{}</{root}>", self.0)
    }
}
