//! Updates that CloudFormation must refuse.

use stanchion_diff::Report;

use crate::support::*;

fn failures(report: &Report) -> Vec<String> {
    report.stacks.iter().flat_map(|stack| &stack.failures).map(|it| format!("{}: {}", it.id, it.reason)).collect()
}

#[test]
fn a_name_cannot_be_taken_twice() {
    for (kind, name) in [("S3::Bucket", "BucketName"), ("SQS::Queue", "QueueName"), ("IAM::Role", "RoleName")] {
        let named = one(&format!("AWS::{kind}"), &format!("{{{name}: orders}}"));
        let renamed = |template: &str| failures(&edit(template, "It:", "New:"));
        assert_eq!(renamed(&named), ["New: its name orders is taken: It still has it when New is created"]);
        assert!(renamed(&format!("{named}    DeletionPolicy: Retain"))[0].contains("It is retained, and has it"));
        assert_eq!(renamed(&one(&format!("AWS::{kind}"), "{}")), NOTHING);
        assert_eq!(failures(&edit(&named, "orders", "sales")), NOTHING);
    }
    let replaced = edit(&one("AWS::DynamoDB::Table", "{TableName: orders, KeySchema: a1}"), "a1", "a2");
    assert_says(&replaced, &["The update will fail It: it must be replaced, but keeps its name orders"]);
}

#[test]
fn a_reference_to_what_is_deleted_fails() {
    let topic = "  Q: {Type: AWS::SNS::Topic}\n";
    for user in ["Properties: {Value: !Ref Q}", "Properties: {Value: !Sub '${Q.Arn}'}", "DependsOn: Q"] {
        let template = format!("Resources:\n{topic}  S: {{Type: AWS::SSM::Parameter, {user}}}\n");
        assert_eq!(failures(&edit(&template, topic, "")), ["S: it still refers to Q, which is deleted"]);
        assert_eq!(failures(&edit(&template, "  Q:", "  R:")), ["S: it still refers to Q, which is deleted"]);
    }
    let output = format!("Outputs: {{Out: {{Value: !Ref Q}}}}\nResources:\n  A: {{Type: T}}\n{topic}");
    assert_eq!(failures(&edit(&output, topic, "")), ["Outputs.Out: it still refers to Q, which is deleted"]);
    assert_eq!(
        failures(&edit(&output, "Ref Q", "Ref Qq")),
        ["Outputs.Out: it refers to Qq, which is not in the template"]
    );
}

#[test]
fn a_reference_under_the_same_condition_as_its_target_does_not() {
    let template = r#"
Parameters: {On: {Type: String, Default: a}}
Conditions: {C: !Equals [!Ref On, a]}
Resources:
  Q: {Type: AWS::SNS::Topic, Condition: C}
  S: {Type: AWS::SSM::Parameter, Properties: {Value: !If [C, !Ref Q, none]}}
"#;
    assert_eq!(failures(&edit(template, "Default: a", "Default: b")), NOTHING);
    let unguarded = replaced(template, "!If [C, !Ref Q, none]", "!Ref Q");
    assert!(failures(&edit(&unguarded, "Default: a", "Default: b"))[0].ends_with("Q, whose condition becomes false"));
}
