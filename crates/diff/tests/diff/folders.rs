//! Everything that is given is read, or named as skipped.

use serde_json::json;
use stanchion_diff::{Side, Stack, Template, compare, read};

use crate::support::*;

fn bucket() -> String {
    one("AWS::S3::Bucket", "{BucketName: first}")
}

#[test]
fn templates_are_found_at_any_depth_and_in_any_letter_case() {
    let as_json = r#"{"Resources": {"It": {"Type": "AWS::S3::Bucket", "Properties": {"BucketName": "first"}}}}"#;
    let files = [
        ("db/template.json", as_json),
        ("db/old/template.YAML", &bucket()),
        ("web/stack.json", as_json),
        ("Top.Yml", &bucket()),
        ("node_modules/x/a.yaml", &bucket()),
        (".git/a.yaml", &bucket()),
        ("chart/pod.yaml", "{{ if }}: first ["),
        ("k8s/all.yaml", "kind: first\n---\nkind: B"),
        ("manifest.json", r#"{"name": "first"}"#),
        ("README.md", &bucket()),
    ];
    let report = edit_folder(&files, "first", "second");
    let names = ["Top", "db/old/template", "db/template", "web"];
    assert_eq!(verdicts(&report), names.map(|name| format!("{name}: replace It loses-data")));
    assert!(report.gaps.is_empty());
}

#[test]
fn a_file_is_matched_with_its_namesake_in_a_subfolder() {
    let all = folder(&[("a/db.yaml", &bucket()), ("b/web.yaml", "Resources: {}")]);
    assert_equal(&diff_paths(&all.path().join("a/db.yaml"), all.path()));
}

#[test]
fn a_skipped_file_stops_a_gate_only_if_it_differs() {
    let values = r#"[{"ParameterKey": "Name", "ParameterValue": "third"}]"#;
    let files = [("a.yaml", "Resources: {}\nDescription: other"), ("db.yaml.j2", &bucket()), ("prod.json", values)];
    assert_eq!(stops(edit_folder(&files, "first", "second")), ["unknown file:db.yaml.j2"]);
    assert_eq!(stops(edit_folder(&files, "third", "fourth")), ["unknown file:prod.json"]);
    assert_eq!(stops(edit_folder(&files, "other", "another")), NOTHING);
}

#[test]
fn the_output_of_get_template_is_the_template() {
    let yaml = one("AWS::EC2::Volume", "{Size: 40}");
    let as_object = json!({"Resources": {"It": {"Type": "AWS::EC2::Volume", "Properties": {"Size": 40}}}});
    let stages = ["Original", "Processed"];
    for saved in [
        json!({"TemplateBody": yaml, "StagesAvailable": stages}),
        json!({"TemplateBody": as_object, "StagesAvailable": stages}),
        json!({"TemplateBody": as_object.to_string()}),
        json!(yaml),
    ] {
        let side = |name, text: &str| Side::of(Stack::new("t", Template::parse(name, text.as_bytes()).unwrap()));
        assert_equal(&compare(side("t.json", &saved.to_string()), &side("t.yaml", &yaml), &options()).unwrap());
    }
}

#[test]
fn an_empty_side_adds_or_removes_the_whole_template() {
    let files = folder(&[("empty.yaml", "\n"), ("t.yaml", &bucket())]);
    let [empty, whole] = ["empty.yaml", "t.yaml"].map(|name| files.path().join(name));
    assert_eq!(verdicts(&diff_paths(&empty, &whole)), ["create It"]);
    assert_eq!(verdicts(&diff_paths(&whole, &empty)), ["delete It loses-data"]);
    assert!(read::from_path(&files.path().join("absent.yaml")).is_err());
}

#[test]
fn a_cdk_stacks_own_settings_are_compared() {
    let manifest = r#"{"artifacts": {"Data": {"type": "aws:cloudformation:stack", "environment": "aws://111/us-east-1",
        "properties": {"templateFile": "Data.template.json", "tags": {"team": "blue"}, "terminationProtection": true}}}}"#;
    let files = [("manifest.json", manifest), ("Data.template.json", r#"{"Resources": {}}"#)];
    let cases: [(&str, &str, &str, &[&str]); 5] = [
        ("blue", "red", "Stack.Tags.team: blue -> red", &[]),
        ("true", "false", "Stack.TerminationProtection: true -> false", &[]),
        (r#", "terminationProtection": true"#, "", "Stack.TerminationProtection: true -> false", &[]),
        ("111", "222", "Stack.Account: 111 -> 222", &["unknown environment"]),
        ("us-east-1", "eu-west-1", "Stack.Region: us-east-1 -> eu-west-1", &["unknown environment"]),
    ];
    for (from, to, shown, stopping) in cases {
        let report = edit_folder(&files, from, to);
        assert_says(&report, &[shown]);
        assert_eq!(stops(report), stopping);
    }
}
