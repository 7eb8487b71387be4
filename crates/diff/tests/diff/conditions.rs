//! Offline, an edit is judged under every value that its parameters can have.

use proptest::prelude::*;
use stanchion_diff::gate::{self, Impact};
use stanchion_diff::{Options, Report};

use crate::support::*;

const HEAD: &str = r#"
Parameters:
  Env: {Type: String, Default: dev, AllowedValues: [dev, test, prod]}
  Backups: {Type: String, Default: ''}
  Name: {Type: String, Default: orders}
  Policy: {Type: String, Default: Retain, AllowedValues: [Retain, Delete]}
Mappings:
  Names: {dev: {Table: d}, test: {Table: t}, prod: {Table: p1}}
Conditions:
  IsProd: !Equals [!Ref Env, prod]
  HasBackups: !Not [!Equals [!Ref Backups, '']]
  Both: !And [!Condition IsProd, !Condition HasBackups]
Resources:
  Topic: {Type: AWS::SNS::Topic}
"#;

fn with(resources: &[&str]) -> String {
    resources.iter().fold(HEAD.to_owned(), |template, resource| format!("{template}  {resource}\n"))
}

fn table(name: &str) -> String {
    format!("Table: {{Type: AWS::DynamoDB::Table, Properties: {{TableName: {name}}}}}")
}

#[test]
fn a_resource_that_the_defaults_switch_off_is_still_deleted() {
    for (condition, when) in [
        ("IsProd", "Env is prod"),
        ("HasBackups", "Backups is not \"\""),
        ("Both", "Backups is not \"\" and Env is prod"),
    ] {
        let report = diff(&with(&[&format!("Table: {{Type: AWS::DynamoDB::Table, Condition: {condition}}}")]), HEAD);
        assert_eq!(verdicts(&report), ["delete Table loses-data"]);
        assert_eq!(resource(&report, "Table").when.as_deref(), Some(when));
        assert_says(&report, &[&format!("deleted if {when}"), "Data may be lost in 1 resource."]);
    }
}

#[test]
fn a_given_value_settles_it() {
    let old = with(&["Table: {Type: AWS::DynamoDB::Table, Condition: IsProd}"]);
    assert_equal(&try_diff(&old, HEAD, &with_parameter("Env", "test")).unwrap());
    let in_production = try_diff(&old, HEAD, &with_parameter("Env", "prod")).unwrap();
    assert_says(&in_production, &["it is deleted with its data.", "Data is lost in 1 resource."]);
}

#[test]
fn a_given_value_must_be_allowed() {
    let refusal = |old: &str, options: &Options| try_diff(old, HEAD, options).unwrap_err().to_string();
    assert_eq!(
        refusal(HEAD, &with_parameter("Env", "Prod")),
        "t.yaml:3: Parameters.Env: the given value is not in AllowedValues: choose from dev, test, prod"
    );
    let deployed_parameters = [("Env".to_owned(), "live".to_owned())].into();
    assert!(refusal(HEAD, &Options { deployed_parameters, ..options() }).contains("not in AllowedValues"));
    assert!(refusal(&replaced(HEAD, "test, ", ""), &with_parameter("Env", "test")).contains("--deployed-parameter"));
    let list = "Parameters: {L: {Type: CommaDelimitedList, AllowedValues: [a, b]}}\nResources: {}";
    assert!(try_diff(list, list, &with_parameter("L", "b, a")).is_ok());
    assert!(try_diff(list, list, &with_parameter("L", "b,c")).is_err());
}

#[test]
fn every_way_of_depending_on_a_parameter_is_tried() {
    let cases = [
        (table("!If [IsProd, p1, d]"), "p1, d", "p2, d", "replaced if Env is prod"),
        (table("!FindInMap [Names, !Ref Env, Table]"), "Table: p1", "Table: p2", "replaced if Env is prod"),
        (table("!If [IsProd, p, d]"), "!Ref Env, prod", "!Ref Env, test", "replaced if Env is prod or test"),
        (table("!Ref Env"), "TableName: !Ref Env", "TableName: dev", "replaced if Env is prod or test"),
        (table("!Sub '${Name}${Backups}'"), "${Name}${Backups}", "${Backups}${Name}", "replaced if Backups is not"),
        (table("!Ref Name"), "!Ref Name", "orders", "possibly replaced if Name is not orders"),
        (table("!Sub ['a-${S}', {S: !If [Both, p1, d]}]"), "p1, d", "p2, d", "if Backups is not \"\" and Env is prod"),
        (
            table("!Ref Name").replace("{Type", "{Condition: IsProd, Type"),
            "orders",
            "sales",
            "Env is prod and Name is its default",
        ),
    ];
    for (resource, from, to, when) in cases {
        let report = edit(&with(&[&resource]), from, to);
        assert_eq!(verdicts(&report), ["may-replace Table loses-data"], "{resource}");
        assert_says(&report, &[when]);
    }
}

#[test]
fn a_policy_that_retains_only_by_default_may_lose_data() {
    for (policy, when) in [("!Ref Policy", "Policy is Delete"), ("!If [IsProd, Delete, Retain]", "Env is prod")] {
        let report = diff(&with(&[&format!("Files: {{Type: AWS::S3::Bucket, DeletionPolicy: {policy}}}")]), HEAD);
        assert_says(&report, &[&format!("it is deleted with its data if {when}.")]);
    }
}

#[test]
fn a_replacement_reaches_its_referrers_under_the_same_values() {
    let template = with(&[
        "Key: {Type: AWS::IAM::Group, Properties: {GroupName: !If [IsProd, p1, d]}}",
        &table("!If [HasBackups, !Ref Key, plain]"),
    ]);
    let report = edit(&template, "p1, d", "p2, d");
    assert_eq!(resource(&report, "Table").when.as_deref(), Some("Backups is not \"\" and Env is prod"));
    assert_eq!(stops(report), ["data-loss Table"]);
}

#[test]
fn edits_that_change_no_value_pass() {
    let looked_up = with(&[&table("!FindInMap [Names, !Ref Env, Table]")]);
    let by_region = looked_up.replace("!Ref Env, Table", "!Ref AWS::Region, Table");
    let without_default = looked_up.replace("Default: dev, ", "");
    for old in [&looked_up, &by_region, &without_default] {
        let new = replaced(&replaced(old, "{dev: {", "{qa: {Table: q}, dev: {"), "[dev, ", "[qa, dev, ");
        assert_eq!(verdicts(&diff(old, &new)), NOTHING);
    }
    let rewritten =
        diff(&with(&[&table("!If [IsProd, p1, !If [IsProd, x, d]]")]), &with(&[&table("!If [IsProd, p1, d]")]));
    assert_equal(&rewritten);
    let extracted =
        replaced(&with(&[&table("!Ref New")]), "Parameters:", "Parameters:\n  New: {Type: String, Default: sales}");
    assert_eq!(verdicts(&diff(&with(&[&table("sales")]), &extracted)), NOTHING);
    let named = with(&[&table("!Ref Name")]);
    assert_eq!(verdicts(&diff(&replaced(&named, ", Default: orders", ""), &named)), NOTHING);
}

#[test]
fn a_new_row_counts_where_a_lookup_had_a_default() {
    let old = with(&[&table("!FindInMap [Names, !Ref Name, Table, {DefaultValue: x}]")]);
    assert_says(&edit(&old, "{dev: {", "{qa: {Table: q}, dev: {"), &["replaced if Name is qa"]);
}

#[test]
fn a_gate_sees_each_outcome_of_one_resource() {
    let old = with(&[&table("a").replace("{Type", "{DeletionPolicy: Retain, Type")]);
    let mut report = diff(&old, &with(&[&table("b").replace("{Type", "{Condition: IsProd, Type")]));
    assert_says(&report, &["replaced if Env is prod", "deleted if Env is not prod"]);
    gate::apply(&mut report, &[Impact::DataLoss, Impact::Replace, Impact::Delete], &[]).unwrap();
    assert_eq!(report.gate.unwrap().findings.len(), 3);
}

#[test]
fn grants_outputs_and_failures_are_found_under_any_value() {
    let role = "Role: {Type: AWS::IAM::Role, Condition: IsProd, Properties: {ManagedPolicyArns: [Reader]}}";
    assert_says(&edit(&with(&[role]), "Reader", "Admin"), &["+ Role Attach Admin if Equals(${Env}, prod)"]);
    let exported = format!("{HEAD}Outputs: {{Out: {{Condition: IsProd, Value: x, Export: {{Name: shared}}}}}}");
    assert_says(&diff(&exported, HEAD), &["Removed exports shared", "(if Env is prod)"]);
    let named = with(&["Q: {Type: AWS::SQS::Queue, Condition: IsProd, Properties: {QueueName: q, FifoQueue: 1}}"]);
    assert_says(
        &edit(&named, "FifoQueue: 1", "FifoQueue: 2"),
        &["Q: if Env is prod, it must be replaced, but keeps its name"],
    );
}

#[test]
fn a_nested_stack_is_judged_under_its_parents_values() {
    let root = with(&["Db: {Type: AWS::CloudFormation::Stack, Condition: IsProd, Properties: {TemplateURL: db.yaml}}"]);
    let child = one("AWS::DynamoDB::Table", "{TableName: first}");
    let files = [("root.yaml", &*root), ("db.yaml", &child)];
    assert_says(
        &edit_folder(&files, "first", "second"),
        &["root/Db: It (AWS::DynamoDB::Table): it is replaced if Env is prod"],
    );
    let narrowed = edit_folder(&files, "Condition: IsProd, P", "Condition: Both, P");
    assert_eq!(verdicts(&narrowed), ["root: delete Db", "root/Db: delete It loses-data"]);
}

/// `count` flags, each with a condition of its own.
fn flags(count: usize) -> String {
    let each = |line: &str| (0..count).map(|n| line.replace('#', &n.to_string())).collect::<String>();
    let parameters = each("  F#: {Type: String, Default: a, AllowedValues: [a, b]}\n");
    format!("Parameters:\n{parameters}Conditions:\n{}", each("  C#: !Equals [!Ref F#, b]\n"))
}

#[test]
fn only_the_conditions_that_an_edit_touches_count_against_the_bound() {
    let resources = (0..200).map(|n| format!("  T{n}: {{Type: AWS::S3::Bucket, Condition: C{n}}}\n"));
    let old = format!("{}Resources:\n{}", flags(200), resources.collect::<String>());
    let report = diff(&old, &format!("{}Resources: {{}}", flags(200)));
    assert_eq!(report.counts().data_loss, 200);
    assert!(report.resources().all(|(_, it)| it.when == Some(format!("F{} is b", it.id.trim_start_matches('T')))));

    let tags: Vec<_> = (0..20).map(|n| format!("!If [C{n}, tag{n}, other]")).collect();
    let tagged = flags(20) + &one("AWS::S3::Bucket", &format!("{{Tags: [{}]}}", tags.join(", ")));
    assert_says(&edit(&tagged, "tag13", "changed"), &["updated if F13 is b"]);
}

#[test]
fn past_the_bound_the_worst_case_counts() {
    let all: Vec<_> = (0..7).map(|n| format!("!Condition C{n}")).collect();
    let head = format!("{}  All: !And [{}]\n", flags(7), all.join(", "));
    let bucket =
        |property: &str| format!("{head}{}", one("AWS::S3::Bucket", &format!("{{{property}: !If [All, first, x]}}")));
    let report = edit(&bucket("BucketName"), "first", "second");
    assert_eq!(verdicts(&report), ["may-replace It loses-data"]);
    assert_says(&report, &["the limit is 64"]);
    assert_eq!(verdicts(&edit(&bucket("Tags"), "first", "second")), ["update It"]);
}

fn random_table(id: usize) -> impl Strategy<Value = String> {
    let pick = |choices: &'static [&'static str]| prop::sample::select(choices);
    let condition = pick(&["", "", "Condition: IsProd, ", "Condition: HasBackups, ", "Condition: Both, "]);
    let policy = pick(&["Delete", "Delete", "Retain", "!Ref Policy", "!If [IsProd, Retain, Delete]"]);
    let name = pick(&[
        "d",
        "!If [IsProd, p1, d]",
        "!If [Both, p1, d]",
        "!FindInMap [Names, !Ref Env, Table]",
        "!Ref Env",
        "!Ref T0",
    ]);
    (condition, policy, name).prop_map(move |(condition, policy, name)| {
        let name = if id == 0 && name == "!Ref T0" { "d" } else { name };
        format!("T{id}: {{{condition}DeletionPolicy: {policy}, Type: AWS::DynamoDB::Table, Properties: {{TableName: {name}}}}}")
    })
}

fn losses(report: &Report) -> std::collections::BTreeSet<String> {
    report.resources().filter(|(_, it)| it.data_loss.is_some()).map(|(_, it)| it.deployed_id().to_owned()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(15), ..ProptestConfig::default() })]

    #[test]
    fn the_losses_are_those_of_all_settled_comparisons_together(
        old in (random_table(0), random_table(1)),
        new in (random_table(0), random_table(1)),
    ) {
        let (old, new) = (with(&[&old.0, &old.1]), with(&[&new.0, &new.1]));
        let mut expected = std::collections::BTreeSet::new();
        for n in 0..12 {
            let values = [("Env", ["dev", "test", "prod"][n % 3]), ("Backups", ["", "on"][n / 3 % 2]), ("Policy", ["Retain", "Delete"][n / 6]), ("Name", "x")];
            let parameters = values.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            expected.extend(losses(&try_diff(&old, &new, &Options { parameters, ..options() }).unwrap()));
        }
        prop_assert_eq!(losses(&diff(&old, &new)), expected);
    }
}
