//! Label selectors as `kubectl -l` takes them.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a label requirement; write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)")]
pub struct InvalidSelector(String);

pub fn parse(text: &str) -> Result<Selector, InvalidSelector> {
    let mut is_in_set = false;
    let terms = text.split(|character| {
        is_in_set = character == '(' || (is_in_set && character != ')');
        character == ',' && !is_in_set
    });
    terms.map(str::trim).map(|term| requirement(term).ok_or_else(|| InvalidSelector(term.to_owned()))).collect()
}

/// Whether this can be a label's value, or the name in its key. An empty text is neither here.
pub fn is_label_word(text: &str) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|character| is_edge(character) || "-_.".contains(character))
}

/// Whether an API server would take this label.
pub fn is_valid_label(key: &str, value: &str) -> bool {
    let is_prefix = |text: &str| {
        text.len() <= 253
            && !text.contains(|it: char| it == '_' || it.is_ascii_uppercase())
            && text.split('.').all(is_label_word)
    };
    let is_key =
        key.split_once('/').map_or(is_label_word(key), |(prefix, name)| is_prefix(prefix) && is_label_word(name));
    is_key && (value.is_empty() || is_label_word(value))
}

fn requirement(term: &str) -> Option<Expression> {
    if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: BTreeSet<String> = values.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().rsplit_once(char::is_whitespace)? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(match (term.split_once("!="), term.split_once("==").or(term.split_once('=')), term.strip_prefix('!')) {
        (Some((name, text)), ..) => Expression::NotEqual(key(name)?, value(text)?),
        (_, Some((name, text)), _) => Expression::Equal(key(name)?, value(text)?),
        (.., Some(name)) => Expression::DoesNotExist(key(name)?),
        _ => Expression::Exists(key(term)?),
    })
}

fn key(text: &str) -> Option<String> {
    value(text).filter(|key| !key.is_empty())
}

/// Colons are for AWS's tags.
fn value(text: &str) -> Option<String> {
    let text = text.trim();
    text.chars().all(|character| character.is_alphanumeric() || "-_./:".contains(character)).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn every_form_selects() {
        let labels = [("role", "edge"), ("example.com/bare", "")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let selects = |text| parse(text).unwrap().matches(&labels);
        for text in ["role=edge", "role == edge", "role in (a, edge),!gpu", "example.com/bare=", "x notin (y), role"] {
            assert!(selects(text), "{text}");
        }
        for text in ["role!=edge", "role in (a,b)", "role,gpu", "!role", "role notin (edge)"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn labels_follow_the_api_servers_rules() {
        assert!(is_valid_label("example.com/Os_1", "v1.33.4-k3s1") && is_valid_label("a", ""));
        for (key, value) in [("a", "v1+k3s1"), ("a", "b:c"), ("a", "-"), ("", "a"), ("A.com/b", "c"), ("a/b/c", "d")] {
            assert!(!is_valid_label(key, value), "{key}={value}");
        }
    }

    #[test]
    fn what_is_malformed_never_selects_everything() {
        for text in ["", ",", "role: edge", "role in (a", "role within (a)", "=edge", "a=b=c", "'role=edge'"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
