//! Parameter files, as each deployment tool takes them.

use stanchion_diff::read;

use crate::support::*;

const TWO_ENVIRONMENTS: &str = r#"
version = 0.1
[default.deploy.parameters]
parameter_overrides = "Env=dev"
[prod.deploy.parameters]
parameter_overrides = "Env=\"prod\" Note=\"a b=c\" Size=\"010\""
"#;

fn values(name: &str, text: &str, environment: Option<&str>) -> Result<String, String> {
    let read = read::parameter_file(&folder(&[(name, text)]).path().join(name), environment);
    read.map(|values| format!("{values:?}")).map_err(|error| error.to_string())
}

#[test]
fn every_form_gives_the_same_values() {
    let listed = r#"[{"ParameterKey": "Env", "ParameterValue": "prod"}, {"ParameterKey": "Note", "ParameterValue": "a b=c"},
        {"ParameterKey": "Size", "ParameterValue": "010"}, {"ParameterKey": "Kept", "UsePreviousValue": true}]"#;
    let forms = [
        ("p.json", listed),
        ("p.json", &format!(r#"{{"StackName": "a", "Parameters": {listed}}}"#)),
        ("p.json", r#"["Env=prod", "Note=a b=c", "Size=010"]"#),
        ("p.json", r#"{"Parameters": {"Env": "prod", "Note": "a b=c", "Size": "010"}, "Tags": {"a": "b"}}"#),
        ("p.yaml", "Env: prod\nNote: a b=c\nSize: 010"),
        ("samconfig.toml", TWO_ENVIRONMENTS),
        (
            "samconfig.toml",
            "[prod.global.parameters]\nparameter_overrides = ['Env=prod', 'Note=\"a b=c\"', 'ParameterKey=Size,ParameterValue=010']",
        ),
        (
            "samconfig.yaml",
            "version: 0.1\nprod: {deploy: {parameters: {parameter_overrides: Env=prod Note='a b=c' Size=010}}}",
        ),
    ];
    for (name, text) in forms {
        assert_eq!(
            values(name, text, Some("prod")).unwrap(),
            r#"{"Env": "prod", "Note": "a b=c", "Size": "010"}"#,
            "{text}"
        );
    }
}

#[test]
fn what_is_unclear_is_refused_without_quoting_a_value() {
    let cases = [
        ("s.toml", TWO_ENVIRONMENTS, "choose one of its environments with --config-env: default, prod"),
        ("s.toml", "a = 1\nb = hunter2", "s.toml:2: not valid TOML"),
        ("s.toml", "[a.deploy.parameters]\nparameter_overrides = 'A=\"hunter2'", "a quote in parameter_overrides"),
        ("p.json", r#"[{"ParameterKey": "A", "Value": "hunter2"}]"#, "A has no ParameterValue"),
        ("p.json", r#"[{"Key": "A", "Value": "hunter2"}]"#, "has no ParameterKey"),
        ("p.json", r#"["A=hunter2", "A=b"]"#, "A has two values"),
        ("p.json", r#"["hunter2"]"#, "NAME=VALUE"),
        ("p.yaml", "Parameters: {A: {Type: String, Default: hunter2}}", "expected the AWS CLI's list"),
    ];
    for (name, text, expected) in cases {
        let error = values(name, text, None).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
