//! Two files: exit codes, formats and flags.

use stanchion_lab::manual;

use crate::fixture::{Ends, Fixture};

fn examples() -> Fixture {
    let fixture = Fixture::new(Vec::new());
    fixture.write("old.yaml", include_str!("../../../../examples/diff/deployed.yaml"));
    fixture.write("new.yaml", include_str!("../../../../examples/diff/desired.yaml"));
    fixture
}

#[tokio::test]
async fn the_exit_status_is_0_for_equal_2_for_changes_and_1_for_every_error() {
    let fixture = examples();
    fixture.write("broken.yaml", "Resources:\n  A: 1\n");
    fixture.run("diff old.yaml old.yaml").await.ends(0, "No changes.");
    fixture.run("diff old.yaml new.yaml").await.ends(2, "4 to replace (4 renamed)");
    let errors = [
        ("diff old.yaml broken.yaml", "broken.yaml:2: Resources.A: expected a mapping"),
        ("diff absent.yaml new.yaml", "absent.yaml: cannot read it"),
        ("diff old.yaml", "<DESIRED>"),
        ("diff old.yaml new.yaml --fail-on nonsense", "data-loss"),
        ("diff old.yaml new.yaml --parameter hunter2", "NAME=VALUE"),
        ("diff", "there is no cluster.yaml here"),
    ];
    for (arguments, cause) in errors {
        let run = fixture.run(arguments).await;
        assert!(run.ends(1, cause).stdout.is_empty() && !run.stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn fail_on_turns_an_impact_into_an_error_and_still_prints_the_report() {
    let fixture = examples();
    for (impact, resource) in [("data-loss", "Etcd0EBS"), ("replace", "Etcd0, Etcd0EBS"), ("roll", "Etcd0")] {
        let run = fixture.run(&format!("diff old.yaml new.yaml -o markdown --fail-on {impact}")).await;
        assert!(run.ends(1, &format!("--fail-on {impact} matches {resource}")).stdout.starts_with("## Stack diff"));
    }
    fixture.run("diff old.yaml new.yaml --fail-on delete,unknown").await.ends(2, "Data loss");
    fixture
        .write("larger.yaml", include_str!("../../../../examples/diff/deployed.yaml").replace("Size: 50", "Size: 60"));
    fixture.run("diff old.yaml larger.yaml --fail-on data-loss,replace --fail-on roll").await.ends(2, "Size: 50 -> 60");
}

#[tokio::test]
async fn a_pipe_gets_colour_only_when_asked_as_kube_aws_is_asked() {
    let fixture = examples();
    for (arguments, coloured) in
        [("diff", false), ("diff --color", true), ("--color -s diff -C -1", true), ("diff --color=false", false)]
    {
        let run = fixture.run(&format!("{arguments} old.yaml new.yaml")).await;
        assert_eq!(run.ends(2, "Data loss").stdout.contains("\x1b[31m"), coloured, "{arguments}");
    }
}

#[tokio::test]
async fn the_manual_shows_what_the_example_prints() {
    let fixture = Fixture::new(Vec::new());
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/diff");
    for file in ["deployed.yaml", "desired.yaml"] {
        fixture.write(file, std::fs::read(format!("{examples}/{file}")).unwrap());
    }
    let run = fixture.run("diff deployed.yaml desired.yaml").await;
    assert!(include_str!("../../../../docs/diff.md").contains(&run.ends(2, "Data loss").stdout), "{}", run.stdout);
}

#[test]
fn the_manuals_pipeline_step_comments_and_stops_data_loss() {
    let section = manual::section("diff", "In a pipeline").unwrap();
    let step = section.split_once("run: |\n").unwrap().1.split("```").next().unwrap();
    let step = step.replace("${{ github.event.number }}", "7").replace("stack:prod", "old.yaml");
    let script =
        format!(r#"stanchion() {{ "$0" "$@"; }}; gh() {{ cat "$5"; }}; GITHUB_OUTPUT=out; : > out; {step} cat out"#);
    let fixture = examples();
    let read = |file| std::fs::read_to_string(fixture.folder.path().join(file)).unwrap();
    for (template, code, words) in [
        (read("old.yaml"), 0, "changed=false"),
        (read("old.yaml").replace("Size: 50", "Size: 60"), 0, "changed=true"),
        (read("new.yaml"), 1, "Data loss"),
        ("Resources: 7".to_owned(), 1, ""),
    ] {
        fixture.write("template.yaml", template);
        let mut shell = std::process::Command::new("/bin/sh");
        let ended = shell
            .args(["-ec", &script, env!("CARGO_BIN_EXE_stanchion")])
            .current_dir(&fixture.folder)
            .output()
            .unwrap();
        let printed = String::from_utf8(ended.stdout).unwrap();
        assert!(ended.status.code() == Some(code) && printed.contains(words), "{}: {printed}", ended.status);
    }
}

const PROD_TABLE: &str = "Parameters: {Env: {Type: String, Default: dev, AllowedValues: [dev, prod]}}
Conditions: {P: !Equals [!Ref Env, prod]}
Resources:
  Topic: {Type: AWS::SNS::Topic}
  Orders: {Type: AWS::DynamoDB::Table, Condition: P}
";

#[tokio::test]
async fn values_from_flags_and_files_settle_a_gate() {
    let fixture = Fixture::new(Vec::new());
    fixture.write("old.yaml", PROD_TABLE);
    fixture.write("new.yaml", PROD_TABLE.replace("  Orders", "# Orders"));
    fixture.write("dev.json", r#"{"Parameters": {"Env": "dev", "ForAnotherStack": "x"}}"#);
    fixture.write("samconfig.toml", "[a.deploy.parameters]\nparameter_overrides = 'Env=dev'\n[b.deploy.parameters]\nparameter_overrides = 'Env=prod'");
    let cases = [
        ("", 1, "matches Orders"),
        ("--parameter Env=Prod", 1, "not in AllowedValues: choose from dev, prod"),
        ("--parameter-file dev.json", 0, "Neither side has a parameter ForAnotherStack"),
        ("--parameter-file dev.json --parameter Env=prod", 1, "matches Orders"),
        ("--parameter-file samconfig.toml --config-env a", 0, "No changes."),
        ("--parameter Env=dev --deployed-parameter-file samconfig.toml --config-env b", 1, "matches Orders"),
    ];
    for (flags, code, phrase) in cases {
        fixture.run(&format!("diff old.yaml new.yaml --fail-on data-loss {flags}")).await.ends(code, phrase);
    }
}

#[tokio::test]
async fn any_gate_stops_what_cannot_be_judged_until_the_manuals_waivers_name_it() {
    let fixture = Fixture::new(Vec::new());
    let template = "Resources: {Seed: {Type: Custom::Seed, Properties: {N: 1}}, Scratch: {Type: AWS::S3::Bucket, Properties: {BucketName: a1}}}";
    fixture.write("old.yaml", template);
    fixture.write("new.yaml", template.replace('1', "2"));
    fixture.write("waivers.yaml", include_str!("../../../../examples/diff/waivers.yaml"));
    for impact in ["data-loss", "replace", "roll", "delete", "failure", "unknown"] {
        let gate = format!("diff old.yaml new.yaml --fail-on {impact}");
        fixture.run(&gate).await.ends(1, "Seed (type:Custom::Seed), whose effect cannot be judged");
        fixture
            .run(&format!("{gate} --waivers waivers.yaml"))
            .await
            .ends(if impact == "replace" { 1 } else { 2 }, "Scratch");
    }
    let report =
        fixture.run("diff old.yaml new.yaml --fail-on data-loss --waivers waivers.yaml -o json").await.json().unwrap();
    assert!(report["gate"]["passes"] == true && report["gate"]["findings"][0]["waived"].is_string(), "{report}");
    fixture.run("diff old.yaml new.yaml --waivers waivers.yaml").await.ends(1, "--fail-on");
    assert!(
        include_str!("../../../../docs/diff-gate.md").contains(include_str!("../../../../examples/diff/waivers.yaml"))
    );
}

#[tokio::test]
async fn a_side_can_be_standard_input_or_empty() {
    let fixture = examples();
    fixture.write("empty.yaml", "");
    let mut program = std::process::Command::new(env!("CARGO_BIN_EXE_stanchion"));
    let input = std::fs::File::open(fixture.folder.path().join("old.yaml")).unwrap();
    let piped = program.args(["diff", "-", "new.yaml"]).current_dir(&fixture.folder).stdin(input).output().unwrap();
    assert!(String::from_utf8(piped.stdout).unwrap().contains("4 renamed"));
    fixture.run("diff /dev/null new.yaml --fail-on data-loss").await.ends(2, "4 to create");
    fixture.run("diff empty.yaml new.yaml").await.ends(2, "4 to create");
    fixture.run("diff empty.yaml new.yaml --fail-on data-loss").await.ends(1, "empty-side");
    fixture.run("diff old.yaml empty.yaml --fail-on data-loss").await.ends(1, "matches Etcd0EBS");
    fixture.run("diff empty.yaml empty.yaml").await.ends(1, "both sides are empty");
    fixture.run("diff - -").await.ends(1, "only one side");
}
