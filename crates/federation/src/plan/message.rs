//! A member's error message, shortened for a status and without what it may quote of a Secret.

use crate::api::{Kind, kind};

/// A refusal can quote a whole pod template. It names the field at its start and the fault at its end.
const HEAD: usize = 400;
const TAIL: usize = 300;

/// Where the API server starts to quote what it was sent.
const QUOTATIONS: [&str; 3] = ["Invalid value: ", ", got ", ", error found in "];
/// What follows are the words of the member's own admission policy or webhook, which may quote anything.
const DENIALS: [&str; 2] = [" denied request", " denied the request"];

pub fn presentable(message: &str, target: &Kind) -> String {
    let mut message = without_addresses(message);
    let denial = DENIALS.iter().filter_map(|marker| message.find(marker)).min();
    if let Some(start) = denial.filter(|_| target.is(&kind::SECRET)) {
        message.truncate(start);
        message.push_str(" denied it (its words may quote the Secret)");
    }
    let quotation = QUOTATIONS.iter().filter_map(|marker| message.find(marker)).min();
    if let Some(start) = quotation.filter(|_| target.is(&kind::SECRET)) {
        message.truncate(start);
        message = format!("{}: invalid (the rest may quote the Secret)", message.trim_end_matches([':', ' ']));
    }
    let (head, tail) =
        (message.floor_char_boundary(HEAD), message.ceil_char_boundary(message.len().saturating_sub(TAIL)));
    if head < tail {
        message.replace_range(head..tail, " … ");
    }
    message
}

/// The first few, and how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    const NAMED: usize = 3;
    let named = items.get(..NAMED).unwrap_or(items).join(separator);
    if items.len() > NAMED { format!("{named}{separator}and {} more", items.len() - NAMED) } else { named }
}

/// Go prints pointers, which differ at each attempt and would make each a new status.
fn without_addresses(message: &str) -> String {
    let mut pieces = message.split("(0x");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.trim_start_matches(|character: char| character.is_ascii_hexdigit()));
    std::iter::once(first).chain(rest).collect::<Vec<_>>().join("(…")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_refusal_keeps_both_ends_and_is_the_same_each_time() {
        let refusal = |address| format!("spec.template: (*int64)(0x{address}) {}: field is immutable", "é".repeat(900));
        let message = presentable(&refusal("c000a1"), &kind::POD);
        assert_eq!(message, presentable(&refusal("c000b2"), &kind::POD));
        assert!(message.starts_with("spec.template") && message.ends_with("field is immutable") && message.len() < 720);
    }

    #[test]
    fn a_secret_is_not_quoted() {
        let refusal = r#" "" is invalid: patch: Invalid value: "{\"data\":{\"key\":\"aHVudGVyMg==\"}}": bad"#;
        assert!(!presentable(refusal, &kind::SECRET).contains("aHVudGVyMg"));
        assert_eq!(presentable(refusal, &kind::CONFIG_MAP), refusal);
        let denial = presentable(r#"admission webhook "audit" denied the request: hunter2 is weak"#, &kind::SECRET);
        assert_eq!(denial, r#"admission webhook "audit" denied it (its words may quote the Secret)"#);
    }
}
