//! A request's parameters: scalars, numbered lists, filters and pages.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::aws::world::{Outcome, Refusal};

pub(in crate::aws) struct Request(BTreeMap<String, String>);

pub(super) struct Filter<'a> {
    pub name: &'a str,
    values: Vec<&'a str>,
}

/// How a listing is paged.
pub(super) struct Paging {
    pub parameter: &'static str,
    pub allowed: RangeInclusive<usize>,
    pub default: usize,
}

impl Request {
    pub fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn action(&self) -> &str {
        self.get("Action").unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn required<T: FromStr>(&self, name: &str) -> Outcome<T> {
        let value = self.get(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| Refusal::invalid(format!("The parameter {name} is missing or malformed")))
    }

    /// The values of `pattern` with `#` as 1, 2 and so on.
    pub(super) fn list(&self, pattern: &str) -> Vec<&str> {
        (1..=self.0.len()).map_while(|n| self.get(&pattern.replace('#', &n.to_string()))).collect()
    }

    pub(super) fn bounded_list(&self, pattern: &str, allowed: RangeInclusive<usize>) -> Outcome<Vec<&str>> {
        let list = self.list(pattern);
        if !allowed.contains(&list.len()) {
            return Err(Refusal::invalid(format!("{pattern} takes {allowed:?} values, not {}", list.len())));
        }
        Ok(list)
    }

    /// Filters are `PREFIX.N.Name`, with values `PREFIX.N.VALUES.M`.
    pub(super) fn filters(&self, prefix: &str, values: &str, most_values: usize) -> Outcome<Vec<Filter<'_>>> {
        let filter = |(name, n): (_, usize)| {
            Ok(Filter { name, values: self.bounded_list(&format!("{prefix}.{n}.{values}.#"), 1..=most_values)? })
        };
        self.list(&format!("{prefix}.#.Name")).into_iter().zip(1..).map(filter).collect()
    }

    /// One page of entries sorted by key, and the token of the next. Tokens hold a key, so churn skips no entry.
    pub(super) fn page<K: AsRef<str>, T>(
        &self,
        paging: &Paging,
        limit: usize,
        entries: impl IntoIterator<Item = (K, T)>,
    ) -> Outcome<(Vec<T>, Option<String>)> {
        let size = match self.get(paging.parameter) {
            None => paging.default,
            Some(size) => size.parse().ok().filter(|size| paging.allowed.contains(size)).ok_or_else(|| {
                Refusal::invalid(format!("{} must be in {:?}, not {size}", paging.parameter, paging.allowed))
            })?,
        };
        let bad_token = || Refusal::new("InvalidNextToken", "The token is invalid.");
        let token = self.get(if paging.parameter == "PageSize" { "Marker" } else { "NextToken" });
        let first = token.map_or(Ok(""), |token| token.strip_prefix("from+/=").ok_or_else(bad_token))?;
        let mut rest = entries.into_iter().skip_while(|(key, _)| key.as_ref() < first);
        let page = rest.by_ref().take(size.min(limit)).map(|(_, entry)| entry).collect();
        Ok((page, rest.next().map(|(key, _)| format!("from+/={}", key.as_ref()))))
    }
}

impl Filter<'_> {
    pub fn accepts(&self, value: &str) -> bool {
        self.values.contains(&value)
    }

    /// None if this is not a filter on tags.
    pub fn accepts_tags(&self, tags: &BTreeMap<String, String>) -> Option<bool> {
        match self.name {
            "tag-key" => Some(tags.keys().any(|key| self.accepts(key))),
            "tag-value" => Some(tags.values().any(|value| self.accepts(value))),
            name => Some(tags.get(name.strip_prefix("tag:")?).is_some_and(|value| self.accepts(value))),
        }
    }
}

/// The entries that pass every filter. `test` returns None for a filter that it does not know.
pub(super) fn filtered<T>(
    entries: impl IntoIterator<Item = T>,
    filters: &[Filter<'_>],
    test: impl Fn(&Filter<'_>, &T) -> Option<bool>,
) -> Outcome<Vec<T>> {
    let mut passed = Vec::new();
    for entry in entries {
        let mut passes = true;
        for filter in filters {
            let unknown = || Refusal::new("InvalidParameterValue", format!("The filter '{}' is invalid", filter.name));
            passes &= test(filter, &entry).ok_or_else(unknown)?;
        }
        passed.extend(passes.then_some(entry));
    }
    Ok(passed)
}
