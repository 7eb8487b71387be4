//! What happens to a resource, to its data, and to whatever refers to it.

use crate::support::*;

#[test]
fn the_schema_and_its_corrections_decide_the_action() {
    let cases = [
        ("AWS::SQS::Queue", "{DelaySeconds: 1}", "update It"),
        ("AWS::SQS::Queue", "{QueueName: q1}", "replace It loses-data"),
        ("AWS::EC2::Instance", "{InstanceType: m1.large}", "may-replace It"),
        ("AWS::RDS::DBInstance", "{AvailabilityZone: z1}", "replace It loses-data"),
        ("AWS::RDS::DBCluster", "{MasterUsername: u1}", "may-replace It loses-data"),
        ("AWS::EC2::SpotFleet", "{SpotFleetRequestConfigData: {TargetCapacity: 1}}", "update It"),
        (
            "AWS::EC2::SpotFleet",
            "{SpotFleetRequestConfigData: {LaunchSpecifications: [{ImageId: i1}]}}",
            "replace It rolls",
        ),
        ("AWS::EC2::Volume", "{Size: 10}", "update It"),
        ("AWS::EC2::Volume", "{AvailabilityZone: z1}", "replace It loses-data"),
        ("AWS::EC2::EIP", "{Domain: d1}", "may-replace It"),
        ("AWS::AutoScaling::LaunchConfiguration", "{NotInTheSchema: 1}", "replace It"),
        ("AWS::EKS::Nodegroup", "{ReleaseVersion: r1}", "update It rolls"),
        ("AWS::EKS::Nodegroup", "{ScalingConfig: {MaxSize: 1}}", "update It"),
        ("Acme::Thing::Widget", "{Size: 1}", "unknown It"),
        ("Custom::Widget", "{Size: 1}", "unknown It"),
    ];
    for (kind, properties, expected) in cases {
        let report = diff(&one(kind, properties), &one(kind, &properties.replace('1', "2")));
        assert_eq!(verdicts(&report), [expected], "{kind} {properties}");
    }
}

#[test]
fn reasons_name_the_cause() {
    let shrunk = edit(&one("AWS::EC2::Volume", "{Size: 100}"), "100", "20");
    assert_eq!(verdicts(&shrunk), ["replace It loses-data"]);
    assert_says(&shrunk, &["Size shrinks from 100 to 20 GiB"]);
    let unknown = edit(&one("Acme::Thing::Widget", "{Size: 1}"), "1", "2");
    assert_says(&unknown, &["its impact is unknown: there is no schema for Acme::Thing::Widget"]);
    let retyped = edit(&one("AWS::SQS::Queue", "{}"), "SQS::Queue", "SNS::Topic");
    assert_eq!(verdicts(&retyped), ["replace It loses-data"]);
    let renamed = edit(&one("AWS::SQS::Queue", "{QueueName: a, DelaySeconds: a}"), ": a", ": b");
    assert_eq!(
        resource(&renamed, "It").reasons[1..],
        ["DelaySeconds changes", "QueueName changes: forces replacement"]
    );
}

#[test]
fn each_policy_saves_data_only_from_its_own_event() {
    let volume = |policy: &str, zone: &str| {
        one("AWS::EC2::Volume", &format!("{{AvailabilityZone: {zone}, Size: 1, Iops: 1}}\n    {policy}"))
    };
    let loses = |old: &str, new: &str| diff(old, new).counts().data_loss == 1;
    for saving in ["Retain", "Snapshot"] {
        let (on_delete, on_replace) = (format!("DeletionPolicy: {saving}"), format!("UpdateReplacePolicy: {saving}"));
        assert!(!loses(&volume(&on_delete, "a"), "Resources: {}"));
        assert!(loses(&volume(&on_replace, "a"), "Resources: {}"));
        assert!(!loses(&volume("", "a"), &volume(&on_replace, "b")));
        assert!(loses(&volume(&on_replace, "a"), &volume("", "b")));
        assert!(loses(&volume(&on_delete, "a"), &volume(&on_delete, "b")));
        // A policy that comes with the new name does not protect the old one.
        assert!(loses(&volume("", "a"), &volume(&on_delete, "a").replace("It:", "New:")));
        assert!(!loses(&volume(&on_delete, "a"), &volume("", "a").replace("It:", "New:")));
    }
}

#[test]
fn a_snapshot_saves_only_a_type_that_can_take_one() {
    let table = one("AWS::DynamoDB::Table", "{TableName: first}\n    UpdateReplacePolicy: Snapshot");
    assert_eq!(verdicts(&edit(&table, "first", "second")), ["replace It loses-data"]);
}

#[test]
fn a_reason_stays_short_at_the_end_of_a_long_chain() {
    let group = |n: usize| {
        format!(
            "  G{n}: {{Type: AWS::AutoScaling::AutoScalingGroup, UpdatePolicy: {{AutoScalingReplacingUpdate: {{WillReplace: true}}}}, \
             Properties: {{VPCZoneIdentifier: [!Ref G{0}, !Ref G{0}, !Ref G{0}]}}}}\n",
            n - 1
        )
    };
    let report = edit(&format!("Resources:\n{}", (1..10).map(group).collect::<String>()), "G0", "Other");
    assert!(resource(&report, "G9").roll.as_ref().unwrap().len() < 200);
}

#[test]
fn replacement_is_carried_through_every_function() {
    let cases = [
        ("!Ref Topic", "replace"),
        ("!GetAtt Topic.TopicName", "replace"),
        ("!Sub 'for-${Topic.TopicName}'", "replace"),
        ("!Sub ['for-${T}', {T: !Ref Topic}]", "replace"),
        ("!Join ['-', [for, !Select [5, !Split [':', !Ref Topic]]]]", "replace"),
        ("!If [Known, !Ref Topic, other]", "replace"),
        ("!If [Open, !Ref Topic, other]", "may-replace"),
        ("!If [Known, other, !Ref Topic]", ""),
        ("!Sub '${!Topic}'", ""),
    ];
    for (value, action) in cases {
        let template = format!(
            r#"
Conditions:
  Known: !Equals [a, a]
  Open: !Equals [!Ref AWS::Region, a]
Resources:
  A: {{Type: AWS::IAM::Group, Properties: {{GroupName: !Ref B}}}}
  B: {{Type: AWS::IAM::User, Properties: {{UserName: {value}}}}}
  Topic: {{Type: AWS::SNS::Topic, Properties: {{TopicName: first}}}}
  Waiter: {{Type: AWS::SNS::Topic, DependsOn: Topic}}
"#
        );
        let knock_on = ["A", "B"].iter().filter(|_| !action.is_empty()).map(|id| format!("{action} {id}"));
        let expected: Vec<_> = knock_on.chain(["replace Topic".to_owned()]).collect();
        assert_eq!(verdicts(&edit(&template, "first", "second")), expected, "{value}");
    }
}

#[test]
fn references_in_a_cycle_end() {
    let template = r#"
Resources:
  A: {Type: AWS::IAM::Group, Properties: {GroupName: !Sub "first${B}"}}
  B: {Type: AWS::IAM::Group, Properties: {GroupName: !Ref A}}
"#;
    assert_eq!(verdicts(&edit(template, "first", "second")), ["replace A", "replace B"]);
}

const GROUP: &str = r#"
Resources:
  Launch: {Type: AWS::EC2::LaunchTemplate, Properties: {LaunchTemplateData: {ImageId: ami-1}}}
  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    UpdatePolicy: {AutoScalingRollingUpdate: {}}
    Properties:
      MaxSize: 3
      VPCZoneIdentifier: [subnet-a]
      LaunchTemplate: {LaunchTemplateId: !Ref Launch, Version: !GetAtt Launch.LatestVersionNumber}
"#;

#[test]
fn a_group_rolls_as_its_update_policy_says() {
    let new_image = |template: &str| verdicts(&edit(template, "ami-1", "ami-2"));
    assert_eq!(new_image(GROUP), ["update Group rolls", "update Launch"]);
    assert_says(
        &edit(GROUP, "ami-1", "ami-2"),
        &["Launch, which gets a new version because LaunchTemplateData.ImageId changes"],
    );
    let with_policy = |policy| replaced(GROUP, "AutoScalingRollingUpdate: {}", policy);
    assert_eq!(new_image(&with_policy("")), ["update Group", "update Launch"]);
    assert_eq!(
        new_image(&with_policy("AutoScalingReplacingUpdate: {WillReplace: true}")),
        ["replace Group rolls", "update Launch"]
    );
    assert_eq!(
        new_image(&with_policy("AutoScalingReplacingUpdate: {WillReplace: false}")),
        ["update Group", "update Launch"]
    );
    assert_eq!(new_image(&replaced(GROUP, "!GetAtt Launch.LatestVersionNumber", "1")), ["update Launch"]);
    assert_eq!(verdicts(&edit(GROUP, "subnet-a", "subnet-b")), ["update Group rolls"]);
    assert_eq!(verdicts(&edit(GROUP, "MaxSize: 3", "MaxSize: 4")), ["update Group"]);
}

#[test]
fn the_tables_list_only_what_is_granted_or_taken_away() {
    let template = r#"
Resources:
  Policy:
    Type: AWS::IAM::Policy
    Properties:
      Roles: [nodes]
      PolicyDocument: {Statement: [{Effect: Allow, Action: [s3:List, s3:OLD], Resource: bucket}]}
  Role: {Type: AWS::IAM::Role, Properties: {ManagedPolicyArns: [OLD]}}
  Key: {Type: AWS::KMS::Key, Properties: {KeyPolicy: '{"Statement": {"Effect": "Deny", "NotAction": "OLD", "Principal": {"AWS": "x"}}}'}}
  Rule: {Type: AWS::EC2::SecurityGroupEgress, Properties: {GroupId: sg-1, IpProtocol: -1, CidrIp: OLD}}
"#;
    let report = edit(template, "OLD", "NEW");
    assert_eq!(report.stacks[0].permissions.len(), 6);
    let rows = [
        "- Policy Allow s3:OLD bucket nodes + Policy Allow s3:NEW bucket nodes",
        "+ Role Attach NEW",
        "+ Key Deny all but NEW x",
    ];
    assert_says(&report, &rows);
    assert_says(&report, &["- sg-1 out all OLD + sg-1 out all NEW"]);
}
