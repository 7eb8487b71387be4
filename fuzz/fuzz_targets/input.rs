//! Encodings, the YAML tree and its decoder, Go durations and label selectors.

#![no_main]

// By path, since its crate would take minutes to build.
#[path = "../../crates/fip/src/api/selector.rs"]
mod selector;

use k8s_openapi::api::core::v1::Toleration;
use stanchion_input::go::{format_duration, parse_duration};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match stanchion_input::parse("file", bytes) {
        Ok(documents) => documents.iter().for_each(|document| {
            let _ = document.decode::<serde_json::Value>();
            let _ = document.decode::<Vec<Toleration>>();
            let _ = document.decode::<(bool, f64, u8)>();
        }),
        Err(error) => assert!(error.line.is_some_and(|line| line > 0), "{error}"),
    }
    let text = String::from_utf8_lossy(bytes);
    if let Ok(duration) = parse_duration(&text) {
        assert_eq!(parse_duration(&format_duration(duration)).ok(), Some(duration));
    }
    if let Ok(selector) = selector::parse(&text) {
        assert!(!selector.selects_all());
        assert_eq!(selector::parse(&selector.to_string()), Ok(selector));
    }
});
