//! The three formats.

use serde_json::json;
use stanchion_diff::{Options, render};

use crate::support::*;

const EVERYTHING: &str = r#"
Resources:
  Disk: {Type: AWS::EC2::Volume, Properties: {AvailabilityZone: OLD}}
  Group: {Type: AWS::AutoScaling::AutoScalingGroup, UpdatePolicy: {AutoScalingRollingUpdate: {}}, Properties: {VPCZoneIdentifier: [OLD]}}
  Role: {Type: AWS::IAM::Role, Properties: {ManagedPolicyArns: [OLD]}}
  Wall: {Type: AWS::EC2::SecurityGroup, Properties: {SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 1, ToPort: 9, CidrIp: OLD}]}}
Outputs:
  Out: {Value: x, Export: {Name: OLD}}
"#;

#[test]
fn text_has_what_matters_first() {
    let expected = "\
Data loss
  Disk (AWS::EC2::Volume): it is replaced, and its data deleted, because AvailabilityZone changes.

The update will fail
  Disk: AvailabilityZone changes, which takes a new resource, made by hand.

Instances that roll
  Group: VPCZoneIdentifier[] changes.

IAM
     In    Effect  Action
  -  Role  Attach  OLD
  +  Role  Attach  NEW

Security groups
     Group    Direction  Ports    Peer
  -  ${Wall}  in         tcp 1-9  OLD
  +  ${Wall}  in         tcp 1-9  NEW

Removed exports
  OLD

Detected changes in: t
! replace Disk (AWS::EC2::Volume)
    EBS cannot do this to a volume: the update fails, or takes a new, empty volume
    AvailabilityZone: OLD -> NEW  [forces replacement]
~ update Group (AWS::AutoScaling::AutoScalingGroup)
    VPCZoneIdentifier[]: OLD -> NEW
~ update Role (AWS::IAM::Role)
    ManagedPolicyArns[]: OLD -> NEW
~ update Wall (AWS::EC2::SecurityGroup)
    SecurityGroupIngress[].CidrIp: OLD -> NEW
~ template
    Outputs.Out.Export.Name: OLD -> NEW

0 to create, 3 to update, 1 to replace, 0 to delete. Data is lost in 1 resource. Instances roll in 1 group.
";
    assert_eq!(text(&edit(EVERYTHING, "OLD", "NEW")), expected);
}

#[test]
fn json_has_the_promised_fields() {
    let report: serde_json::Value =
        serde_json::from_str(&render::json(&edit(EVERYTHING, "Disk:", "Drive:")).unwrap()).unwrap();
    let expected = json!([{
        "id": "Drive",
        "type": "AWS::EC2::Volume",
        "action": "replace",
        "previousId": "Disk",
        "dataLoss": true,
        "rollsInstances": false,
        "reasons": [
            "renamed from Disk: CloudFormation creates a new resource and destroys the old one",
            "data loss: it is deleted with its data, and Drive is created in its place",
        ],
        "changes": [],
    }]);
    assert_eq!((&report["stacks"][0]["name"], &report["stacks"][0]["resources"]), (&json!("t"), &expected));
    assert_eq!(report["complete"], true);
}

#[test]
fn template_text_cannot_format_a_comment_or_a_terminal() {
    let report = edit(EVERYTHING, "OLD", r#""<img> @team [a](http://b) | ``` \e[2J \n# title""#);
    assert!(!text(&report).contains('\x1b'));
    let markdown = render::markdown(&report);
    assert!(markdown.contains(r"| ```` <img> @team [a](http://b) \| ``` \u{1b}[2J \n# title ```` |"), "{markdown}");
    assert!(markdown.contains("\n````diff\n") && !markdown.contains("\n# title"), "{markdown}");

    let sentence = render::markdown(&edit(EVERYTHING, "Disk:", "'<b>@team *x*':"));
    assert!(sentence.contains("and `<b>@team` `*x*` is created"), "{sentence}");
}

#[test]
fn markdown_fits_a_comment_and_says_what_it_leaves_out() {
    let many: String = (0..3_000).map(|n| format!("  Topic{n}: {{Type: AWS::SNS::Topic}}\n")).collect();
    let markdown = render::markdown(&diff(&one("AWS::S3::Bucket", "{}"), &format!("Resources:\n{many}")));
    assert!(
        markdown.len() < 65_536
            && markdown.contains("### Data loss")
            && markdown.contains("```\n\n**The rest is left out")
    );
}

#[test]
fn a_final_newline_that_comes_or_goes_is_pointed_out() {
    assert_says(&edit(&one("T", r#"{Script: "a\nb"}"#), "b", "b\\n"), &["- b (no final newline) + b"]);
}

#[test]
fn context_sets_how_many_unchanged_lines_show() {
    let script = one("T", r#"{Script: "1\n2\n3\nold\n5\n6\n7\n8\nold\n"}"#);
    let lines = |context| {
        let report = try_diff(&script, &script.replace("old", "new"), &Options { context, ..options() }).unwrap();
        resource(&report, "It").changes[0].files[0].lines.clone().unwrap().join("|")
    };
    assert_eq!(lines(Some(0)), "...|- old|+ new|...|- old|+ new");
    assert_eq!(lines(Some(1)), "...|  3|- old|+ new|  5|...|  8|- old|+ new");
    assert_eq!(lines(None), "  1|  2|  3|- old|+ new|  5|  6|  7|  8|- old|+ new");
}

#[test]
fn differences_that_cannot_be_seen_are_spelled_out() {
    let cases = [
        (r"abc", r"abc\n", r#"abc -> "abc\n""#),
        (r"abc", r"abc ", r#"abc -> "abc ""#),
        (r"abc", r"abc\r", r#"abc -> "abc\r""#),
        (r"a b", r"a\tb", r"a b -> a\tb"),
        (r"a b", r"a\u00a0b", r"a b -> a\u{a0}b"),
        (r"ab", r"a\u200bb", r"ab -> a\u{200b}b"),
        (r"a-b", r"a\u2013b", r"a-b -> a\u{2013}b"),
        (r"\u00e9", r"e\u0301", r"\u{e9} -> e\u{301}"),
        (r"a\nb\n", r"a \nb\n", "- a + a (1 trailing space)"),
    ];
    for (old, new, shown) in cases {
        let [old, new] = [old, new].map(|text| one("T", &format!("{{Key: \"{text}\"}}")));
        assert_says(&diff(&old, &new), &[shown]);
    }
    let template = format!("Parameters: {{K: {{Type: String}}}}\n{}", one("T", "{Material: !Ref K}"));
    let deployed_parameters = [("K".to_owned(), "abc".to_owned())].into();
    let given =
        try_diff(&template, &template, &Options { deployed_parameters, ..with_parameter("K", "abc\n") }).unwrap();
    assert_says(&given, &[r#"Material: abc -> "abc\n""#]);
}
