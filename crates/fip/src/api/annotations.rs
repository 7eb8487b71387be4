//! The annotations that the author of a Service writes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use stanchion_input::is_plain_name;

use super::keys::{ADDRESS_ANNOTATION, SHARE_ANNOTATION};

/// In bytes.
pub const LONGEST_ANNOTATION: usize = 2048;
/// Of the text that is repeated in a message.
const LONGEST_QUOTE: usize = 60;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidAnnotation {
    #[error("{ADDRESS_ANNOTATION} has {0:?}: write an address like 203.0.113.10, or one of each family with a comma")]
    Address(String),
    #[error("{SHARE_ANNOTATION} has {0:?}: write each Service as NAME or NAMESPACE/NAME, where the name may be *")]
    Sharing(String),
    #[error("{0} is longer than {LONGEST_ANNOTATION} bytes")]
    TooLong(&'static str),
}

fn words<'a>(key: &'static str, text: &'a str) -> Result<impl Iterator<Item = &'a str>, InvalidAnnotation> {
    let words = text.split(|letter: char| letter == ',' || letter.is_whitespace()).filter(|word| !word.is_empty());
    (text.len() <= LONGEST_ANNOTATION).then_some(words).ok_or(InvalidAnnotation::TooLong(key))
}

fn quote(text: &str) -> String {
    text.chars().take(LONGEST_QUOTE).collect()
}

/// At most one address of each family.
pub fn parse_request(text: &str) -> Result<Vec<IpAddr>, InvalidAnnotation> {
    let mut addresses = Vec::<IpAddr>::new();
    for word in words(ADDRESS_ANNOTATION, text)? {
        let is_first_of_family = |ip: &IpAddr| addresses.iter().all(|earlier| earlier.is_ipv4() != ip.is_ipv4());
        let ip = word.parse().ok().filter(is_first_of_family);
        addresses.push(ip.ok_or_else(|| InvalidAnnotation::Address(quote(text)))?);
    }
    Ok(addresses)
}

/// Each Service's namespace, if it is given, and its name or `*`.
pub fn parse_sharing(text: &str) -> Result<Vec<(Option<&str>, &str)>, InvalidAnnotation> {
    let services = words(SHARE_ANNOTATION, text)?.map(|word| {
        let (namespace, name) = word.split_once('/').map_or((None, word), |(namespace, name)| (Some(namespace), name));
        let is_valid = namespace.is_none_or(is_plain_name) && (name == "*" || is_plain_name(name));
        is_valid.then_some((namespace, name)).ok_or_else(|| InvalidAnnotation::Sharing(quote(word)))
    });
    services.collect()
}

/// The Services with which one would share an address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sharing {
    /// By namespace, which is empty for the Service's own.
    names: Arc<BTreeMap<String, BTreeSet<String>>>,
    /// With one, it names no Service.
    pub error: Option<InvalidAnnotation>,
}

impl Sharing {
    pub fn includes(&self, own_namespace: &str, namespace: &str, name: &str) -> bool {
        let is_under = |key: &str| self.names.get(key).is_some_and(|it| it.contains("*") || it.contains(name));
        is_under(namespace) || (namespace == own_namespace && is_under(""))
    }
}

impl From<&str> for Sharing {
    fn from(text: &str) -> Self {
        let (parsed, mut names) = (parse_sharing(text), BTreeMap::<String, BTreeSet<String>>::new());
        for &(namespace, name) in parsed.iter().flatten() {
            names.entry(namespace.unwrap_or_default().to_owned()).or_default().insert(name.to_owned());
        }
        Self { names: Arc::new(names), error: parsed.err() }
    }
}
