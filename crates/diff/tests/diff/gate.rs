//! What cannot be judged stops a deployment, unless it is waived by name.

use stanchion_diff::Report;
use stanchion_diff::gate::{self, Impact, Waiver};

use crate::support::*;

const CHILD: &str = "{TemplateURL: 'https://b.s3.amazonaws.com/v1/db.yaml', Parameters: {Name: first}}";

fn waived(mut report: Report, waivers: &str) -> Result<Report, String> {
    let folder = folder(&[("waivers.yaml", waivers)]);
    let applied = Waiver::read_all(&folder.path().join("waivers.yaml"))
        .and_then(|waivers| gate::apply(&mut report, &[Impact::DataLoss, Impact::Replace], &waivers));
    applied.map(|()| report).map_err(|error| error.to_string())
}

fn passes(report: Report, waivers: &str) -> bool {
    waived(report, waivers).unwrap().gate.unwrap().passes
}

#[test]
fn a_child_that_is_not_read_stops_only_when_it_changes() {
    let parent = one("AWS::CloudFormation::Stack", CHILD);
    for (from, to) in [("v1", "v2"), ("first", "second")] {
        assert_eq!(stops(edit(&parent, from, to)), ["unknown It (nested-stack:It)"]);
    }
    let beside = diff(&parent, &format!("{parent}  Topic: {{Type: AWS::SNS::Topic}}"));
    assert!(beside.gaps.is_empty());
    assert_says(&diff(&parent, &parent), &["The nested stack It of t is not read", "No changes."]);
}

#[test]
fn a_resource_without_a_schema_stops_when_it_changes_or_goes() {
    for kind in ["Custom::Seed", "MongoDB::Atlas::Cluster", "Acme::Data::Store::MODULE"] {
        let (template, expected) = (one(kind, "{Size: 1}"), [format!("unknown It (type:{kind})")]);
        assert_eq!(stops(edit(&template, "1", "2")), expected);
        assert_eq!(stops(edit(&template, "It:", "Other:")), expected);
        assert_eq!(stops(diff(&template, "Resources: {}")), expected);
        assert_eq!(stops(diff(&format!("{template}    DeletionPolicy: Retain"), "Resources: {}")), NOTHING);
        assert_eq!(stops(diff("Resources: {}", &template)), NOTHING);
    }
}

#[test]
fn an_untouched_cdk_app_is_complete() {
    let template = r#"
Parameters: {BootstrapVersion: {Type: "AWS::SSM::Parameter::Value<String>", Default: /cdk-bootstrap/hnb659fds/version}}
Rules: {Check: {Assertions: [{Assert: {"Fn::Not": [{"Fn::Contains": [["1"], {Ref: BootstrapVersion}]}]}}]}}
Resources:
  Files: {Type: AWS::S3::Bucket}
  Empty: {Type: Custom::S3AutoDeleteObjects, Properties: {BucketName: !Ref Files}}
  CDKMetadata: {Type: AWS::CDK::Metadata, Properties: {Analytics: v2:first}}
"#;
    assert_eq!(text(&diff(template, template)), "No changes.\n");
    assert_eq!(stops(edit(template, "first", "second")), NOTHING);
}

#[test]
fn a_waiver_lets_pass_only_what_it_names() {
    let old = "Resources: {A: {Type: AWS::S3::Bucket, Properties: {BucketName: a1}}, B: {Type: Custom::Seed, Properties: {N: a1}}}";
    let report = || edit(old, "a1", "a2");
    let seed = "- {cause: 'type:Custom::Seed', reason: It only inserts rows.}\n";
    assert!(!passes(report(), ""));
    assert!(!passes(report(), seed));
    assert!(!passes(report(), "- {resource: A, reason: It is empty.}"));
    assert!(!passes(report(), &format!("{seed}- {{resource: A, impact: replace, reason: x}}")));
    assert!(!passes(report(), &format!("{seed}- {{resource: A, stack: other, reason: x}}")));
    assert!(passes(report(), &format!("{seed}- {{resource: A, impact: [replace, data-loss], reason: x}}")));
    let both = format!("waivers:\n{seed}- {{resource: A, reason: It is empty.}}\n- {{resource: Gone, reason: x}}");
    let shown = waived(report(), &both).unwrap();
    assert_says(&shown, &["Waived A: data-loss. It is empty.", "The waiver for Gone in", "Data is lost in 1 resource"]);
}

#[test]
fn a_renamed_resource_is_waived_by_either_name() {
    for id in ["It", "New"] {
        assert!(passes(
            edit(&one("AWS::S3::Bucket", "{}"), "It:", "New:"),
            &format!("- {{resource: {id}, reason: x}}")
        ));
    }
}

#[test]
fn a_waiver_that_is_vague_or_misspelt_is_refused() {
    let bucket = one("AWS::S3::Bucket", "{BucketName: first}");
    let report = || edit_folder(&[("a.yaml", &bucket), ("b.yaml", &bucket)], "first", "second");
    let cases = [
        ("- {resource: It}", "waivers.yaml:1: this waiver has no reason"),
        ("- {resource: It, reason: ' '}", "has no reason"),
        ("- {stack: a, reason: x}", "names no resource and no cause"),
        ("- resource: It\n  imapct: roll\n  reason: x", "waivers.yaml:2: a waiver has no key imapct"),
        ("- {resource: It, impact: dataloss, reason: x}", "expected an impact: data-loss, "),
        ("- {resource: [It, Other], reason: x}", "give one resource"),
        ("waiver: []", "expected only `waivers`"),
        ("- {resource: It, reason: x}", "several stacks have a resource It: give `stack` as one of a, b"),
    ];
    for (waivers, expected) in cases {
        let error = waived(report(), waivers).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
