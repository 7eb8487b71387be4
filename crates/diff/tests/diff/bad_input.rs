//! What is refused, with its place and cause, and what reads like a clean file.

use stanchion_diff::{Side, Stack, Template, compare, read};

use crate::support::*;

fn refusal(file: &str, text: &str) -> String {
    Template::parse(file, text.as_bytes()).err().unwrap().to_string()
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let cases = [
        ("a.yaml", "", "a.yaml:1: the file is empty"),
        ("a.yaml", "Resources:\n  A: [\n  B: 1\n", "not valid YAML or JSON"),
        ("a.json", "{\"Resources\": {\n\"A\": {\"Type\": \"T\",}}}", "a.json:2: not valid JSON: trailing comma"),
        ("a.json", "{\"Resources\": {\"A\": {},\n\"A\": {}}}", "a.json:2: the key \"A\" is repeated"),
        ("a.yaml", "Resources:\n  A: {}\n  A: {}\n", "a.yaml:3: the key \"A\" is repeated"),
        ("a.yaml", "Resources:\n  A: !Rfe x\n", "a.yaml:2: the tag after ! means nothing"),
        (
            "a.yaml",
            "Resources:\n  A: !Rain::Embed h.py\n",
            "a.yaml:2: !Rain::Embed is a directive of Rain: run `rain pkg`",
        ),
        ("a.yaml", "Resources:\n  A: !Rain::Module\n    B: 1\n", "!Rain::Module is a directive"),
        ("a.yaml", "Resources: {}\n---\nResources: {}\n", "a.yaml:3: a second document"),
        ("a.json", "[1]", "a.json:1: expected a template"),
        (
            "a.yaml",
            "kind: Pod\n",
            "a.yaml:1: Resources: expected a mapping from logical IDs to resources, found nothing",
        ),
        (
            "a.json",
            "{\n\"Resources\": []}",
            "a.json:2: Resources: expected a mapping from logical IDs to resources, found a list",
        ),
        ("a.yaml", "Resources:\n  A:\n", "a.yaml:2: Resources.A: expected a mapping, found nothing"),
        (
            "a.yaml",
            "Resources:\n  A:\n    type: T\n",
            "a.yaml:2: Resources.A.Type: it is written in another letter case",
        ),
        (
            "a.yaml",
            "Resources:\n  A:\n    Type: T\n    Properties: x\n",
            "a.yaml:4: Resources.A.Properties: expected a mapping",
        ),
        ("a.yaml", "Resources: {}\nOutputs: [x]\n", "a.yaml:2: Outputs: expected a mapping, found a list"),
    ];
    for (file, text, expected) in cases {
        let message = refusal(file, text);
        assert!(message.starts_with(&format!("{file}:")) && message.contains(expected), "{message}");
    }
}

#[test]
fn a_missing_or_circular_child_names_the_line_that_asks_for_it() {
    let parent =
        "Resources:\n  Child:\n    Type: AWS::CloudFormation::Stack\n    Properties:\n      TemplateURL: child.yaml\n";
    let refusal =
        |files: &[(&str, &str)]| read::from_path(&folder(files).path().join("root.yaml")).err().unwrap().to_string();
    let missing = refusal(&[("root.yaml", parent)]);
    assert!(
        missing.contains("root.yaml:5: Resources.Child.Properties.TemplateURL")
            && missing.ends_with("child.yaml is missing"),
        "{missing}"
    );
    let circular = refusal(&[("root.yaml", parent), ("child.yaml", parent)]);
    assert!(circular.contains("child.yaml:5") && circular.ends_with("is nested inside itself"), "{circular}");
}

#[test]
fn a_folder_that_is_empty_or_has_a_broken_file_is_no_deletion() {
    assert!(read::from_path(folder(&[]).path()).err().unwrap().message.contains("no stack is in this folder"));
    let broken = folder(&[("a.yaml", "Resources: {}"), ("b.yaml", "Resources: {")]);
    assert!(read::from_path(broken.path()).err().unwrap().file.ends_with("b.yaml"));
}

#[test]
fn encodings_read_like_a_clean_file() {
    let yaml = include_str!("../../../../examples/diff/deployed.yaml");
    let json = "{\n\t\"Resources\": {\n\t\t\"A\": {\"Type\": \"é\", \"Weight\": 0.5}\n\t}\n}\n";
    for (file, clean) in [("a.yaml", yaml), ("a.json", json)] {
        let side = |bytes: &[u8]| Side::of(Stack::new("a", Template::parse(file, bytes).unwrap()));
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        for saved in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_equal(&compare(side(clean.as_bytes()), &side(&saved), &options()).unwrap());
        }
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(refusal("a.json", &" ".repeat((16 << 20) + 1)).contains("larger than 16 MiB"));
    let deep = format!("{{\"Resources\": {}1{}}}", "[".repeat(200), "]".repeat(200));
    assert!(refusal("a.json", &deep).contains("nested more than 64 levels"));
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(refusal("a.yaml", &format!("a0: &a0 x\n{aliases}")).contains("with aliases expanded"));
}

#[test]
fn conditions_that_double_or_never_end_are_refused() {
    for (count, definition) in
        [(60, "!And [!Condition PREVIOUS, !Not [!Condition PREVIOUS]]"), (2_000, "!Not [!Condition PREVIOUS]")]
    {
        let chain: String = (1..=count)
            .map(|n| format!("  C{n}: {}\n", definition.replace("PREVIOUS", &format!("C{}", n - 1))))
            .collect();
        let template = format!(
            "Conditions:\n  C0: !Equals [!Ref AWS::Region, x]\n{chain}Resources: {{A: {{Type: T, Condition: C{count}}}}}"
        );
        let error = try_diff(&template, "Resources: {}", &options()).unwrap_err().to_string();
        assert!(error.contains("over 64 MiB or 256 levels deep"), "{error}");
    }
}
