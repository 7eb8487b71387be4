//! CloudFormation templates and user data, through to the report. A NUL separates the deployed from the desired.

#![no_main]

use base64::prelude::{BASE64_STANDARD, Engine};
use stanchion_diff::{Options, Report, Side, Stack, Template, compare, render};

fn diff(old: &[u8], new: &[u8]) -> Option<Report> {
    let side = |bytes| Template::parse("t", bytes).ok().map(|template| Side::of(Stack::new("t", template)));
    let report = compare(side(old)?, &side(new)?, &Options { verbose: true, ..Options::default() }).ok()?;
    render::text(&report, true);
    render::markdown(&report);
    render::json(&report).unwrap();
    Some(report)
}

fn booting_with(user_data: &[u8]) -> Vec<u8> {
    let properties = serde_json::json!({"UserData": BASE64_STANDARD.encode(user_data)});
    let resource = serde_json::json!({"Type": "AWS::EC2::Instance", "Properties": properties});
    serde_json::json!({"Resources": {"A": resource}}).to_string().into()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes.iter().position(|byte| *byte == 0) {
        Some(middle) => drop(diff(&bytes[..middle], &bytes[middle + 1..])),
        None => assert!(diff(bytes, bytes).is_none_or(|report| !report.has_changes())),
    }
    // A directive sends the same YAML to the general reader.
    if bytes.starts_with(b"Resources:") && !bytes.contains(&0) {
        let general = [b"%YAML 1.2\n---\n", bytes].concat();
        assert_eq!(Template::parse("t", bytes).is_ok(), Template::parse("t", &general).is_ok());
        assert!(diff(bytes, &general).is_none_or(|report| !report.has_changes()));
    }
    if let Ok(template) = Template::parse("t", bytes) {
        template.lint();
    }
    diff(&booting_with(b"#!/bin/sh\n"), &booting_with(bytes));
});
