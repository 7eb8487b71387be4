//! Spellings that are equal, and parameters, mappings and conditions that reach resources.

use stanchion_diff::Options;

use crate::support::*;

const TEMPLATE: &str = r#"
Parameters:
  Env: {Type: String, Default: dev}
  Kind: {Type: String, Default: t3.small}
Mappings:
  Images:
    eu-west-1: {Id: ami-1}
    us-east-1: {Id: ami-2}
Conditions:
  IsProd: !Equals [!Ref Env, prod]
  IsNotProd: !Not [!Condition IsProd]
Resources:
  Launch:
    Type: AWS::AutoScaling::LaunchConfiguration
    Properties:
      InstanceType: !Ref Kind
      ImageId: !FindInMap [Images, !Ref AWS::Region, Id]
      KeyName: !If [IsProd, vault, !Ref AWS::NoValue]
  Scratch:
    Type: AWS::S3::Bucket
    Condition: IsNotProd
"#;

#[test]
fn spellings_of_one_value_are_equal() {
    let pairs = [
        ("{DelaySeconds: 40, FifoQueue: true}", "{FifoQueue: 'true', DelaySeconds: '40'}"),
        ("{FifoQueue: yes}", "{FifoQueue: True}"),
        ("{A: !GetAtt B.C.D}", "{A: {'Fn::GetAtt': [B, C.D]}}"),
        ("{A: !Sub 'x-${B}-${B.Arn}-${!C}'}", "{A: !Join ['-', [x, !Ref B, !GetAtt B.Arn, '${C}']]}"),
        ("{A: !Sub ['${V}/y', {V: !Ref B}]}", "{A: !Sub '${B}/y'}"),
        ("{A: !Select [1, !Split [',', 'x,y']]}", "{A: y}"),
        ("{A: !GetAZs ''}", "{A: {'Fn::GetAZs': !Ref AWS::Region}}"),
        ("{A: !Ref AWS::NoValue, B: null}", "{}"),
        ("{Tags: [{Key: a, Value: 1}, {Key: b, Value: 2}]}", "{Tags: [{Key: b, Value: 2}, {Key: a, Value: 1}]}"),
        ("{P: {Statement: {Action: a, Resource: [x, y]}}}", "{P: {Statement: [{Action: [a], Resource: [y, x]}]}}"),
        ("{UserData: aGk=}", "{UserData: !Base64 hi}"),
        ("{A: &shared {X: 1}, B: {<<: *shared, Y: 2}}", "{A: {X: 1}, B: {X: 1, Y: 2}}"),
    ];
    for (old, new) in pairs {
        assert_equal(&diff(&one("AWS::SQS::Queue", old), &one("AWS::SQS::Queue", new)));
    }
}

#[test]
fn order_counts_unless_the_schema_says_otherwise() {
    let launch = one("AWS::AutoScaling::LaunchConfiguration", "{SecurityGroups: [a, b]}");
    assert_equal(&edit(&launch, "[a, b]", "[b, a]"));
    let group = one("AWS::AutoScaling::AutoScalingGroup", "{TerminationPolicies: [a, b]}");
    assert_eq!(verdicts(&edit(&group, "[a, b]", "[b, a]")), ["update It"]);
}

#[test]
fn a_changed_default_marks_its_users_unless_a_value_is_given() {
    let report = edit(TEMPLATE, "t3.small", "t3.large");
    assert_eq!(verdicts(&report), ["replace Launch"]);
    assert_says(&report, &["InstanceType: t3.small -> t3.large [forces replacement]", "Parameters.Kind.Default"]);
    let pinned =
        try_diff(TEMPLATE, &replaced(TEMPLATE, "t3.small", "t3.large"), &with_parameter("Kind", "m5.large")).unwrap();
    assert!(pinned.has_changes() && verdicts(&pinned).is_empty());
}

#[test]
fn a_changed_mapping_is_as_certain_as_its_key() {
    let in_region = |region: Option<&str>| {
        let options = Options { region: region.map(str::to_owned), ..options() };
        verdicts(&try_diff(TEMPLATE, &replaced(TEMPLATE, "ami-1", "ami-9"), &options).unwrap())
    };
    assert_eq!(in_region(Some("eu-west-1")), ["replace Launch"]);
    assert_eq!(in_region(Some("us-east-1")), [""; 0]);
    assert_eq!(in_region(None), ["may-replace Launch"]);
}

#[test]
fn a_condition_that_turns_false_deletes() {
    let report = edit(TEMPLATE, "Default: dev", "Default: prod");
    assert_eq!(verdicts(&report), ["replace Launch", "delete Scratch loses-data"]);
    let deployed_parameters = [("Env".to_owned(), "dev".to_owned())].into();
    let by_flags =
        try_diff(TEMPLATE, TEMPLATE, &Options { deployed_parameters, ..with_parameter("Env", "prod") }).unwrap();
    assert_eq!(verdicts(&by_flags), verdicts(&report));
}

#[test]
fn a_new_condition_that_is_not_known_may_delete() {
    let open = replaced(TEMPLATE, "!Ref Env", "!Ref AWS::AccountId");
    let report = diff(&replaced(&open, "    Condition: IsNotProd\n", ""), &open);
    assert_eq!(verdicts(&report), ["unknown Scratch loses-data"]);
}

#[test]
fn an_edit_in_a_branch_counts_as_far_as_the_branch_may_be_taken() {
    let dormant = try_diff(TEMPLATE, &replaced(TEMPLATE, "vault", "safe"), &with_parameter("Env", "dev")).unwrap();
    assert_equal(&dormant);
    assert_says(&dormant, &["conditions switch off the edits to Launch"]);
    let taken = try_diff(TEMPLATE, &replaced(TEMPLATE, "vault", "safe"), &with_parameter("Env", "prod")).unwrap();
    assert_eq!(verdicts(&taken), ["replace Launch"]);
    assert_eq!(verdicts(&edit(&replaced(TEMPLATE, ", Default: dev", ""), "vault", "safe")), ["may-replace Launch"]);
}

#[test]
fn values_that_are_read_from_ssm_get_a_note() {
    let template = r#"
Parameters: {Image: {Type: "AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>", Default: /eks/recommended}}
Resources:
  It: {Type: T, Properties: {A: !Ref Image, B: "{{resolve:ssm:/latest}}", C: "{{resolve:ssm:/pinned:3}}"}}
"#;
    assert_says(&diff(template, template), &["reads /latest, Image from SSM again", "No changes."]);
}

#[test]
fn a_misspelled_parameter_is_an_error() {
    let error = try_diff(TEMPLATE, TEMPLATE, &with_parameter("env", "prod")).unwrap_err();
    assert_eq!(error.to_string(), "neither side has a parameter env: check its spelling");
}

#[test]
fn json_in_a_string_is_compared_by_structure() {
    let dashboard = |body: &str| one("AWS::CloudWatch::Dashboard", &format!("{{DashboardBody: !Sub '{body}'}}"));
    let old = dashboard(r#"{"widgets": [{"x": 1, "title": "in ${AWS::Region}"}]}"#);
    assert_equal(&diff(&old, &dashboard(r#" { "widgets":[ {"title":"in ${AWS::Region}","x":1} ] }"#)));
    assert_says(&edit(&old, ": 1", ": 2"), &["DashboardBody.widgets[0].x: 1 -> 2"]);
    assert_says(&edit(&old, "in ", "at "), &["title: in ${AWS::Region} -> at ${AWS::Region}"]);
    assert!(edit(&old, ": 1", r#": "1""#).has_changes());
    let fixed = edit(&one("AWS::EMR::Cluster", r#"{AdditionalInfo: '{"a": 1}'}"#), ": 1", ":1");
    assert_says(&fixed, &["the same JSON in another layout [forces replacement]"]);
}
