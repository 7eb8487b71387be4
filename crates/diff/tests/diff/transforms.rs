//! Loops, the other language extensions, SAM, snippets and macros.

use stanchion_diff::Options;

use crate::support::*;

const LOOP: &str = r#"
Transform: AWS::LanguageExtensions
Parameters:
  Env: {Type: String, Default: dev}
  Names: {Type: CommaDelimitedList, Default: "Orders, Users"}
  Open: {Type: CommaDelimitedList}
Mappings: {Tables: {dev: {Names: [Orders]}, prod: {Names: [Orders, Audit]}}}
Resources:
  Fn::ForEach::Tables:
    - N
    - COLLECTION
    - Table${N}:
        Type: AWS::DynamoDB::Table
        Properties: {TableName: !Sub "first-${N}", Tags: [{Key: name, Value: !Ref N}]}
"#;

fn sam(rest: &str) -> String {
    format!("Transform: AWS::Serverless-2016-10-31\n{rest}")
}

#[test]
fn an_item_that_leaves_a_loop_is_deleted() {
    let cases = [
        ("[Orders, Users]", "[Orders, Users]", "[Orders]", "delete TableUsers loses-data"),
        ("!Ref Names", "Orders, Users", "Orders", "delete TableUsers loses-data"),
        ("!FindInMap [Tables, !Ref Env, Names]", "Orders, Audit", "Orders", "delete TableAudit loses-data"),
    ];
    for (collection, from, to, expected) in cases {
        assert_eq!(verdicts(&edit(&LOOP.replace("COLLECTION", collection), from, to)), [expected], "{collection}");
    }
    assert_equal(&edit(&LOOP.replace("COLLECTION", "[A, B]"), "[A, B]", "[B, A]"));
}

#[test]
fn a_loop_over_an_unknown_list_stops_only_when_it_changes() {
    let template = LOOP.replace("COLLECTION", "!Ref Open");
    assert_eq!(text(&diff(&template, &template)), "No changes.\n");
    assert_eq!(stops(edit(&template, "first", "second")), ["unknown Fn::ForEach::Tables (transform:Fn::ForEach)"]);
    let given = try_diff(&template, &replaced(&template, "first", "second"), &with_parameter("Open", "A")).unwrap();
    assert_eq!(verdicts(&given), ["replace TableA loses-data"]);
}

#[test]
fn loops_in_every_place_equal_what_they_expand_to() {
    let looped = r#"
Transform: AWS::LanguageExtensions
Conditions:
  Fn::ForEach::C: [Z, [a], {"In${Z}": !Equals [!Ref AWS::Region, !Ref Z]}]
Resources:
  Fn::ForEach::Outer:
    - Z
    - [a]
    - Fn::ForEach::Inner:
        - Cidr
        - [10.0/8]
        - Net${Z}&{Cidr}:
            Type: AWS::EC2::Subnet
            Condition: !Sub In${Z}
            Properties:
              CidrBlock: !Ref Cidr
              VpcId: {Ref: !Sub "Vpc${Z}"}
              Count: {"Fn::Length": [x, y]}
              Fn::ForEach::Keys: [K, [One], {"${K}": !Sub "${K}-${AWS::Region}"}]
Outputs:
  Fn::ForEach::O: [Z, [a], {"Out${Z}": {Value: !GetAtt [!Sub "Net${Z}1008", VpcId]}}]
"#;
    let plain = r#"
Transform: AWS::LanguageExtensions
Conditions: {Ina: !Equals [!Ref AWS::Region, a]}
Resources:
  Neta1008:
    Type: AWS::EC2::Subnet
    Condition: Ina
    Properties: {CidrBlock: 10.0/8, VpcId: !Ref Vpca, Count: 2, One: !Sub "One-${AWS::Region}"}
Outputs: {Outa: {Value: !GetAtt Neta1008.VpcId}}
"#;
    assert_equal(&diff(looped, plain));
}

#[test]
fn loops_that_multiply_past_the_limit_are_refused() {
    let body = (0..12).fold(format!("{{T: {{Type: {}}}}}", "x".repeat(20_000)), |body, n| {
        format!("{{'Fn::ForEach::L{n}': [I{n}, [a, b, c, d], {body}]}}")
    });
    let error = try_diff(&format!("Resources: {body}"), "Resources: {}", &options()).unwrap_err();
    assert!(error.to_string().contains("over 64 MiB"), "{error}");
}

#[test]
fn sams_types_are_judged_as_what_they_become() {
    let cases = [
        ("SimpleTable", "{TableName: a1}", "replace It loses-data"),
        ("SimpleTable", "{PrimaryKey: {Name: a1, Type: String}}", "replace It loses-data"),
        ("SimpleTable", "{ProvisionedThroughput: {ReadCapacityUnits: 1}}", "update It"),
        ("Function", "{Timeout: 1}", "update It"),
        ("Function", "{FunctionName: a1}", "replace It"),
        ("StateMachine", "{Name: a1}", "replace It"),
        ("LayerVersion", "{ContentUri: a1}", "replace It"),
        ("Api", "{StageName: a1}", "update It"),
        ("HttpApi", "{StageName: a1}", "update It"),
    ];
    for (name, properties, expected) in cases {
        let template = |properties: &str| sam(&one(&format!("AWS::Serverless::{name}"), properties));
        let report = diff(&template(properties), &template(&properties.replace('1', "2")));
        assert_eq!((verdicts(&report), report.gaps.len()), (vec![expected.to_owned()], 0), "{name} {properties}");
    }
    let table = sam(&one("AWS::Serverless::SimpleTable", "{}"));
    assert_says(
        &diff(&table, &sam("Resources: {}")),
        &["It (AWS::Serverless::SimpleTable): it is deleted with its data"],
    );
    let keys = "KeySchema: [{AttributeName: id, KeyType: HASH}], AttributeDefinitions: [{AttributeName: id, AttributeType: S}]";
    assert_equal(&diff(
        &table,
        &sam(&one("AWS::DynamoDB::Table", &format!("{{BillingMode: PAY_PER_REQUEST, {keys}}}"))),
    ));
}

#[test]
fn globals_reach_each_resource_that_takes_them() {
    let template = sam(r#"
Parameters: {M: {Type: Number}}
Globals: {Function: {Runtime: python3.11, MemorySize: !Ref M, Environment: {Variables: {A: first}}}}
Resources:
  F: {Type: AWS::Serverless::Function}
  Own: {Type: AWS::Serverless::Function, Properties: {Runtime: go, MemorySize: 1, Environment: {Variables: {B: b}}}}
  Ignoring: {Type: AWS::Serverless::Function, IgnoreGlobals: "*"}
"#);
    assert_eq!(verdicts(&edit(&template, "3.11", "3.12")), ["update F"]);
    assert_eq!(verdicts(&edit(&template, "first", "second")), ["update F", "update Own"]);
    let deployed_parameters = [("M".to_owned(), "128".to_owned())].into();
    let resized =
        try_diff(&template, &template, &Options { deployed_parameters, ..with_parameter("M", "256") }).unwrap();
    assert_says(&resized, &["~ update F (AWS::Serverless::Function) MemorySize: 128 -> 256"]);
}

#[test]
fn a_queue_that_sam_makes_goes_with_its_event() {
    let function =
        sam(&one("AWS::Serverless::Function", "{Events: {News: {Type: SNS, Properties: {SqsSubscription: true}}}}"));
    assert_eq!(stops(edit(&function, "true", "false")), ["data-loss ItNewsQueue"]);
}

#[test]
fn a_sam_application_and_a_local_snippet_are_read() {
    let parent = sam(&one("AWS::Serverless::Application", "{Location: app/template.yaml}"));
    let child = "Resources: {Fn::Transform: {Name: AWS::Include, Parameters: {Location: ./table.snippet}}}";
    let snippet = "Table: {Type: AWS::DynamoDB::Table, Properties: {TableName: first}}";
    let report = edit_folder(
        &[("root.yaml", &parent), ("app/template.yaml", child), ("app/table.snippet", snippet)],
        "first",
        "second",
    );
    assert_eq!(stops(report), ["data-loss Table"]);
}

#[test]
fn a_macro_stops_a_change_that_it_gets_to_see() {
    let whole = format!(
        "Transform: Count\nParameters: {{P: {{Type: String}}}}\n{}",
        one("AWS::SNS::Topic", "{DisplayName: first}")
    );
    assert_eq!(text(&diff(&whole, &whole)), "No changes.\n");
    assert_eq!(stops(edit(&whole, "first", "second")), ["unknown transform:Count"]);
    let counted = edit(&format!("{whole}    Count: 1"), "1", "2");
    assert_eq!(verdicts(&counted), ["unknown It"]);
    assert_says(&counted, &["not expanded: t uses Count."]);
    assert_eq!(stops(edit(&whole, "Transform: Count", "")), ["unknown transform:Count"]);
    let deployed_parameters = [("P".to_owned(), "a".to_owned())].into();
    let by_parameter = try_diff(&whole, &whole, &Options { deployed_parameters, ..with_parameter("P", "b") }).unwrap();
    assert_eq!(stops(by_parameter), ["unknown transform:Count"]);

    let snippets = r#"
Mappings: {Fn::Transform: {Name: AWS::Include, Parameters: {Location: "s3://b/one"}}}
Resources:
  A: {Type: AWS::S3::Bucket, Properties: {Fn::Transform: {Name: Defaults}, Tags: two}}
  B: {Type: AWS::SNS::Topic, Properties: {DisplayName: three}}
"#;
    assert_eq!(stops(edit(snippets, "one", "x")), ["unknown transform:AWS::Include"]);
    assert_eq!(stops(edit(snippets, "two", "x")), ["unknown A (transform:Defaults)"]);
    assert_eq!(stops(edit(snippets, "three", "x")), NOTHING);
}
