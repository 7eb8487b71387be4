//! Known secrets that a test gives the program, and the search for them in its output.

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Default)]
pub struct CanarySecrets {
    /// What each is, and one of the forms in which it could show.
    forms: Vec<(String, String)>,
}

impl CanarySecrets {
    /// Returns the secret.
    pub fn add<'a>(&mut self, what: &str, secret: &'a str) -> &'a str {
        assert!(secret.len() >= 12, "{what} is too short to look for");
        // Within a longer text, base64 depends on the offset, and the characters at both ends on the neighbours.
        let in_base64 = (0..3).map(|skip| {
            let bytes = &secret.as_bytes()[skip..];
            BASE64_STANDARD.encode(&bytes[..bytes.len() / 3 * 3])
        });
        let as_debug_bytes = format!("{:?}", secret.as_bytes()).replace(['[', ']'], "");
        let forms = in_base64.chain([secret.to_owned(), as_debug_bytes]);
        self.forms.extend(forms.map(|form| (what.to_owned(), form)));
        secret
    }

    /// The private part of an elliptic key ends within its second line.
    pub fn add_key(&mut self, what: &str, pem: &str) {
        assert!(pem.contains("PRIVATE KEY"), "{what} is no key");
        for line in pem.lines().skip(1).take(2) {
            self.add(what, line);
        }
    }

    pub fn found_in(&self, text: &str) -> Vec<String> {
        let leak = |(what, form): &(String, String)| {
            let line = text.lines().find(|line| line.contains(form))?;
            Some(format!("{what} in: {line:.900}"))
        };
        self.forms.iter().filter_map(leak).collect()
    }

    /// Each text comes with where it is from.
    #[track_caller]
    pub fn assert_absent(&self, texts: &[(String, String)]) {
        let leaks = |(place, text): &(String, String)| {
            assert!(!text.is_empty(), "{place} is empty, and so proves nothing");
            self.found_in(text).into_iter().map(|leak| format!("{place}: {leak}")).collect::<Vec<_>>()
        };
        let leaks: Vec<_> = texts.iter().flat_map(leaks).collect();
        assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    }
}

#[test]
fn the_search_finds_a_secret_in_plain_text_in_base64_at_any_offset_and_as_bytes() {
    let mut canaries = CanarySecrets::default();
    let secret = canaries.add("the word", "plum-orchard-lantern");
    let encoded = ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{secret}!")));
    for text in encoded.into_iter().chain([format!("({secret})"), format!("{:?}", format!("-{secret}-").as_bytes())]) {
        assert!(!canaries.found_in(&text).is_empty(), "{text}");
    }
    assert!(canaries.found_in("plum-orchard").is_empty());
}
