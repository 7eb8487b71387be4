//! Nested stacks, exports and folders.

use stanchion_diff::{Options, compare, read};

use crate::support::*;

const ROOT: &str = r#"
Resources:
  App:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: !Sub https://${AWS::Region}.example.com/v1/app.yaml
      Parameters: {Vpc: !GetAtt Net.Outputs.Vpc, Size: 10}
  Net: {Type: AWS::CloudFormation::Stack, Properties: {TemplateURL: ./net.yaml}}
"#;
const NET: &str = r#"
Resources:
  Vpc: {Type: AWS::EC2::VPC, Properties: {CidrBlock: 10.0.0.0/16}}
Outputs:
  Vpc: {Value: !Ref Vpc, Export: {Name: shared-vpc}}
"#;
const APP: &str = r#"
Parameters: {Vpc: {Type: String}, Size: {Type: Number, Default: 1}}
Resources:
  Subnet: {Type: AWS::EC2::Subnet, Properties: {VpcId: !Ref Vpc}}
  Disk: {Type: AWS::EC2::Volume, Properties: {Size: !Ref Size}}
"#;
const OTHER: &str = "Resources: {Table: {Type: 'AWS::EC2::RouteTable', Properties: {VpcId: !ImportValue shared-vpc}}}";
const FILES: [(&str, &str); 4] = [("root.yaml", ROOT), ("net.yaml", NET), ("app.yaml", APP), ("other.yaml", OTHER)];

#[test]
fn replacement_crosses_outputs_parameters_and_exports() {
    let report = edit_folder(&FILES, "10.0.0.0/16", "10.1.0.0/16");
    assert_eq!(
        verdicts(&report),
        ["other: replace Table", "root: update App", "root/App: replace Subnet", "root/Net: replace Vpc"]
    );
    assert_says(
        &report,
        &[
            "root/Net: Outputs.Vpc: the export shared-vpc changes, which CloudFormation refuses while it is imported by other",
        ],
    );
}

#[test]
fn a_parents_value_reaches_the_child() {
    assert_eq!(
        verdicts(&edit_folder(&FILES, "Size: 10", "Size: 5")),
        ["root: update App", "root/App: replace Disk loses-data"]
    );
}

#[test]
fn an_export_with_another_value_or_name_reaches_its_importers() {
    assert_eq!(verdicts(&edit_folder(&FILES, "Value: !Ref Vpc", "Value: vpc-1"))[0], "other: replace Table");
    let report = edit_folder(&FILES, "Name: shared-vpc", "Name: own-vpc");
    assert_says(&report, &["Removed exports root/Net: shared-vpc, still imported by other"]);
}

#[test]
fn a_removed_child_loses_what_is_in_it_unless_it_is_retained() {
    let without = |root: &str| {
        let old = folder(&[("root.yaml", root), ("net.yaml", NET), ("app.yaml", APP)]);
        let new = folder(&[("root.yaml", &format!("Resources:\n{}", ROOT.lines().last().unwrap())), ("net.yaml", NET)]);
        verdicts(&diff_paths(old.path(), new.path()))
    };
    assert_eq!(without(ROOT), ["root: delete App", "root/App: delete Disk loses-data", "root/App: delete Subnet"]);
    assert_eq!(
        without(&replaced(ROOT, "  App:\n", "  App:\n    DeletionPolicy: Retain\n"))[1],
        "root/App: delete Disk"
    );
}

#[test]
fn a_child_with_a_new_condition_that_is_not_known_may_lose_its_data() {
    assert_eq!(
        verdicts(&edit_folder(&FILES, "  App:\n", "  App:\n    Condition: Open\n")),
        ["root: unknown App loses-data"]
    );
}

#[test]
fn a_child_that_one_side_lacks_a_copy_of_is_not_taken_for_empty() {
    let (whole, partial) = (folder(&FILES), folder(&FILES[..2]));
    let report = diff_paths(&whole.path().join("root.yaml"), &partial.path().join("root.yaml"));
    assert_equal(&report);
    assert_says(&report, &["The nested stack App of root is not compared", "incomplete"]);
}

#[test]
fn one_copy_does_not_stand_for_a_childs_old_and_new_url() {
    let next = replaced(ROOT, "v1", "v2");
    let compared = |copies: &[(&str, &str)]| {
        let both = folder(&[&[("old.yaml", ROOT), ("new.yaml", &next), ("net.yaml", NET)], copies].concat());
        diff_paths(&both.path().join("old.yaml"), &both.path().join("new.yaml"))
    };
    assert_says(&compared(&[("app.yaml", APP)]), &["The nested stack App of new is not compared"]);
    let two = compared(&[("v1/app.yaml", APP), ("v2/app.yaml", "Resources: {}")]);
    assert_eq!((two.counts().data_loss, two.gaps.len()), (1, 0));
}

#[test]
fn an_export_named_after_its_stack_reaches_those_that_spell_the_name_out() {
    let (net, other) = (replaced(NET, "shared-vpc", "!Sub '${AWS::StackName}-vpc'"), replaced(OTHER, "shared", "net"));
    let report = edit_folder(&[("net.yaml", &net), ("other.yaml", &other)], "10.0.0.0/16", "10.1.0.0/16");
    assert_eq!(verdicts(&report), ["net: replace Vpc", "other: replace Table"]);
    assert_says(&report, &["while it is imported by other"]);
}

#[test]
fn a_cloud_assembly_is_read_by_its_manifest() {
    let manifest = r#"{"artifacts": {
        "Web": {"type": "aws:cloudformation:stack", "properties": {"templateFile": "Web.template.json", "stackName": "web"}},
        "Tree": {"type": "cdk:tree"},
        "Prod": {"type": "cdk:cloud-assembly", "properties": {"directoryName": "assembly-Prod"}}}}"#;
    let stage = r#"{"artifacts": {"Db": {"type": "aws:cloudformation:stack", "properties": {"templateFile": "Db.template.json"}}}}"#;
    let web = r#"{"Resources": {"Inner": {"Type": "AWS::CloudFormation::Stack", "Metadata": {"aws:asset:path": "Inner.nested.template.json"},
        "Properties": {"TemplateURL": {"Fn::Join": ["", ["https://s3.", {"Ref": "AWS::URLSuffix"}, "/abc.json"]]}}}}}"#;
    let table = r#"{"Resources": {"Table": {"Type": "AWS::DynamoDB::Table", "Properties": {"TableName": "first"}}}}"#;
    let files = [
        ("manifest.json", manifest),
        ("Web.template.json", web),
        ("Inner.nested.template.json", table),
        ("Stale.template.json", table),
        ("assembly-Prod/manifest.json", stage),
        ("assembly-Prod/Db.template.json", table),
    ];
    assert_eq!(
        verdicts(&edit_folder(&files, "first", "second")),
        ["Db: replace Table loses-data", "web/Inner: replace Table loses-data"]
    );

    let assembly = folder(&files);
    let against_file = |file: &str| {
        compare(
            read::from_path(&assembly.path().join(file)).unwrap(),
            &read::from_path(assembly.path()).unwrap(),
            &Options::default(),
        )
    };
    assert_equal(&against_file("assembly-Prod/Db.template.json").unwrap());
    assert!(against_file("Stale.template.json").unwrap_err().to_string().contains("no stack called Stale"));
}
