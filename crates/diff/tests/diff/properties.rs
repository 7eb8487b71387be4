//! What holds for any template.

use proptest::prelude::*;
use serde_json::{Map, Value, json};
use stanchion_diff::{Options, Side, Stack, Template, compare};
use stanchion_fault_injection::mutation::{mutated, mutations, pointers};

use crate::support::*;

const KINDS: [&str; 6] = [
    "AWS::EC2::Volume",
    "AWS::AutoScaling::AutoScalingGroup",
    "AWS::IAM::Role",
    "AWS::EC2::SecurityGroup",
    "AWS::EC2::LaunchTemplate",
    "Custom::Thing",
];
const KEYS: [&str; 10] = [
    "Size",
    "Tags",
    "Key",
    "Name",
    "UserData",
    "Statement",
    "Action",
    "SecurityGroupIngress",
    "LaunchTemplate",
    "Password",
];

fn value() -> impl Strategy<Value = Value> {
    let id = || (0..4).prop_map(|n| format!("R{n}"));
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (0..100).prop_map(Value::from),
        "[a-z0-9 .:#>é\n-]{0,8}".prop_map(Value::from),
        id().prop_map(|id| json!({"Ref": id})),
        id().prop_map(|id| json!({"Fn::GetAtt": [id, "Arn"]})),
        id().prop_map(|id| json!({"Fn::Sub": format!("a${{{id}}}${{Given}}")})),
        Just(json!({"Fn::FindInMap": ["Map", {"Ref": "AWS::Region"}, "k"]})),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..4).prop_map(Value::from),
            map_of(inner.clone()),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| json!({"Fn::If": ["Open", a, b]})),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| json!({"Fn::Join": ["/", [a, b]]})),
            inner.prop_map(|inner| json!({"Fn::Base64": inner})),
        ]
    })
}

fn map_of(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let key = prop::sample::select(&KEYS[..]).prop_map(str::to_owned);
    prop::collection::btree_map(key, value, 1..4).prop_map(|map| Value::Object(map.into_iter().collect()))
}

fn template() -> impl Strategy<Value = Value> {
    let resource = (prop::sample::select(&KINDS[..]), map_of(value()));
    (prop::collection::vec(resource, 4), value()).prop_map(|(resources, output)| {
        let resources = resources.into_iter().enumerate().map(|(n, (kind, properties))| {
            (
                format!("R{n}"),
                json!({"Type": kind, "Properties": properties, "DependsOn": ["A", "B"], "DeletionPolicy": "Delete"}),
            )
        });
        json!({
            "Description": "any",
            "Parameters": {"Given": {"Type": "String", "Default": "x"}},
            "Mappings": {"Map": {"eu": {"k": "v"}}},
            "Conditions": {"Open": {"Fn::Equals": [{"Ref": "AWS::Region"}, "eu"]}},
            "Resources": resources.collect::<Map<_, _>>(),
            "Outputs": {"Out": {"Value": output, "Export": {"Name": "out"}}},
        })
    })
}

/// As YAML, with a coin deciding each order, quote and tag.
fn respelled(value: &Value, coin: &mut impl FnMut() -> bool) -> String {
    match value {
        Value::Object(map)
            if let Some(Value::Array(parts)) = map.get("Fn::GetAtt")
                && coin() =>
        {
            format!("!GetAtt {}.{}", parts[0].as_str().unwrap(), parts[1].as_str().unwrap())
        }
        Value::Object(map) => {
            let mut entries = Vec::new();
            for (key, value) in map {
                let text = if key == "DependsOn" && coin() { "[B, A]".to_owned() } else { respelled(value, coin) };
                if (key == "Ref" || key.starts_with("Fn::")) && !text.starts_with('!') && coin() {
                    return format!("!{} {text}", key.trim_start_matches("Fn::"));
                }
                entries.insert(if coin() { 0 } else { entries.len() }, format!("\"{key}\": {text}"));
            }
            format!("{{{}}}", entries.join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| respelled(item, coin)).collect::<Vec<_>>().join(", "))
        }
        Value::String(text) if coin() => {
            format!("\"{}\"", text.chars().map(|c| format!("\\u{:04x}", c as u32)).collect::<String>())
        }
        Value::Bool(_) | Value::Number(_) if coin() => format!("'{value}'"),
        _ => value.to_string(),
    }
}

/// The template with the node deleted, with each other type in its place, and with a choice between two.
pub fn damaged(template: &Value, pointer: &str) -> Vec<Value> {
    let choice = Some(json!({"Fn::If": ["Open", [], {}]}));
    mutations().into_iter().chain([choice]).map(|mutation| mutated(template, pointer, mutation)).collect()
}

pub fn with(template: &Value, pointer: &str, value: Value) -> Value {
    mutated(template, pointer, Some(value))
}

/// Either a report that renders or an error with a place, in both directions.
pub fn survives(whole: &Value, damaged: &Value) {
    let (whole, damaged) = (whole.to_string(), damaged.to_string());
    for (old, new) in [(&whole, &damaged), (&damaged, &whole)] {
        match try_diff(old, new, &Options { verbose: true, ..options() }) {
            Ok(report) => assert!(in_every_format(&report).contains("## Stack diff")),
            Err(error) => assert!(error.to_string().starts_with("t.yaml:1: "), "{error}"),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(15), ..ProptestConfig::default() })]

    #[test]
    fn a_template_equals_itself_in_any_spelling(template in template(), coins in prop::collection::vec(any::<bool>(), 61)) {
        let mut coins = coins.into_iter().cycle();
        let other = respelled(&template, &mut || coins.next().unwrap());
        assert_equal(&diff(&template.to_string(), &other));
    }

    #[test]
    fn deleting_or_retyping_any_node_never_panics(template in template(), [node, damage] in any::<[prop::sample::Index; 2]>()) {
        let pointers = pointers(&template);
        survives(&template, damage.get(&damaged(&template, node.get::<String>(&pointers))));
    }

    #[test]
    fn any_single_changed_value_is_reported(template in template(), node in any::<prop::sample::Index>()) {
        let is_scalar = |pointer: &String| template.pointer(pointer).is_some_and(|node| !node.is_object() && !node.is_array());
        let scalars: Vec<String> = pointers(&template).into_iter().filter(is_scalar).collect();
        let pointer = node.get(&scalars);
        let report = diff(&template.to_string(), &with(&template, pointer, json!("Other")).to_string());
        // Between two equal branches the condition decides nothing, and a note says so.
        if pointer.ends_with("Fn::If/0") && !report.has_changes() {
            assert_says(&report, &["conditions switch off the edits"]);
        } else if let Some(id) = pointer.strip_prefix("/Resources/").and_then(|rest| rest.split('/').next()) {
            prop_assert!(report.resources().any(|(_, it)| it.id == id), "{pointer}");
        } else {
            prop_assert!(!report.stacks[0].template.is_empty(), "{pointer}");
        }
    }
}

/// Most YAML has a fast reader of its own, and a directive sends the same text to the general one.
#[test]
fn both_readers_of_yaml_agree_on_any_small_edit() {
    const TEMPLATE: &str = "\
# a comment
Resources:
  It:   # another
    Type: a::b
    Properties:
      A: !Sub |
        x ${B}

          y
      B: >-
        one
        two
      C:
      - |+

      - >+

        z

      - on
      - - 'it''s'
        - \"a\\n\\\"\"
      - K: !Ref On
        L: ~
      D: !If [C, {k: -1, 'q': [a b, !GetAtt A.b]},
        null]
      E:
        !Base64
        F: u://h#i
";
    let mut compared = 0;
    for position in 0..TEMPLATE.len() {
        let (before, after) = TEMPLATE.split_at(position);
        for inserted in ["", " ", "\n", "- ", ": ", " #", "'", ","].into_iter().skip(position % 2).step_by(2) {
            let edited = [before, inserted, after.get(usize::from(inserted.is_empty())..).unwrap()].concat();
            let parse = |text: &str| Template::parse("t", text.as_bytes()).ok().map(|it| Side::of(Stack::new("t", it)));
            match (parse(&edited), parse(&format!("%YAML 1.2\n---\n{edited}"))) {
                (Some(fast), Some(general)) => {
                    assert!(!compare(fast, &general, &options()).unwrap().has_changes(), "{edited}");
                    compared += 1;
                }
                (fast, general) => assert!(fast.is_none() && general.is_none(), "{edited}"),
            }
        }
    }
    assert!(compared > 250);
}
