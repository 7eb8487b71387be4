//! Files as people save them give the same result as clean ones, or a message that names the cause.

use std::time::{Duration, Instant};

use stanchion_input::{MAX_BYTES, MAX_DEPTH, MAX_NODES};

use crate::program::*;

/// A file of one tool. Its last line has a mistake, which shows that it was read to the end and understood.
struct Case {
    text: String,
    /// A field with the value 3.
    number: &'static str,
    /// What is said if that is quoted, and if it is capitalised. `None` is "the same as before".
    causes: [Option<&'static str>; 2],
}

fn cases() -> Vec<Case> {
    let case = |text: String, number, causes| Case { text, number, causes };
    let (quotes, letters) = (Some("remove the quotes"), Some("case-sensitive"));
    let fip = "hcloud_floating_ips: [192.0.2.1]\nbackoff_steps: 3\nlog_level: loud\n";
    let in_map = format!("data:\n  config.json: |\n    {}", fip.trim_end().replace('\n', "\n    "));
    vec![
        case(kops("InstanceGroup", "spec:\n  minSize: 3\n  role: Worker"), "minSize", [None, None]),
        // The API server has the last word on what it is sent.
        case(etcd("EtcdCluster", "spec:\n  size: 3\n  version: latest"), "size", [quotes, None]),
        case(
            etcd("EtcdBackup", "spec:\n  backupPolicy:\n    maxBackups: 3\n  s3: {path: a}"),
            "maxBackups",
            [None, None],
        ),
        case(preference("spec:\n  totalReplicas: 3\n  targetKind: Job"), "totalReplicas", [quotes, letters]),
        case(
            federated("Job", "spec:\n  template:\n    parallelism: 3\n  placement: {clusterNames: [a]}"),
            "parallelism",
            [None, None],
        ),
        case(fip.to_owned(), "backoff_steps", [None, None]),
        case(object("v1", "ConfigMap", &in_map), "backoff_steps", [None, None]),
        case("clusterName: a\nkeyName: b\netcd:\n  count: 3\n  version: new\n".to_owned(), "count", [None, None]),
        case(
            "Resources:\n  A:\n    Type: AWS::EC2::Volume\n    Properties:\n      Size: 3\n  B: {}\n".to_owned(),
            "Size",
            [None, None],
        ),
    ]
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn clean_findings(text: &str) -> Vec<String> {
    let found = findings(&report(text));
    assert!(found.len() == 1 && found[0].starts_with(&format!("{} error", text.lines().count())), "{text}{found:?}");
    found
}

#[test]
fn encodings_line_endings_comments_and_empty_documents_change_nothing() {
    for Case { text, .. } in cases() {
        let (clean, windows) = (clean_findings(&text), format!("\u{feff}{}", text.replace('\n', "\r\n")));
        let saved = [
            format!("\u{feff}{text}").into_bytes(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            text.replace('\n', "  # für später\n").into_bytes(),
            format!("{text}---\n# nothing\n---\n...\n").into_bytes(),
            text.trim_end().into(),
        ];
        saved
            .iter()
            .for_each(|bytes| assert_eq!(findings(&report(bytes)), clean, "{}", String::from_utf8_lossy(bytes)));
        let (line, rest) = clean[0].split_once(' ').unwrap();
        let moved = format!("{} {rest}", line.parse::<usize>().unwrap() + 3);
        assert_eq!(findings(&report(format!("---\n# nothing\n---\n{text}"))), [moved]);
    }
}

#[test]
fn quoted_numbers_and_other_letter_case_change_nothing_or_are_named() {
    for Case { text, number, causes } in cases() {
        let clean = clean_findings(&text);
        let written = format!("{number}: 3");
        let respelled = [format!("{number}: \"3\""), format!("{}: 3", number.to_uppercase())];
        for (respelled, cause) in respelled.iter().zip(causes) {
            let found = findings(&report(text.replace(&written, respelled)));
            match cause {
                None => assert_eq!(found, clean, "{respelled}"),
                Some(cause) => assert!(found[0].contains(" error ") && found[0].contains(cause), "{found:?}"),
            }
        }
    }
}

#[test]
fn where_kubernetes_or_cloudformation_is_case_sensitive_the_message_says_so() {
    let job = federated("Job", "spec:\n  placement: {}");
    expect(&job.replace("spec", "Spec"), &["4 error Spec: Kubernetes is case-sensitive: write spec"]);
    expect(&job.replace("placement", "Placement"), &["5 error spec.Placement: Kubernetes is case-sensitive"]);
    expect(&job.replace("FederatedJob", "federatedjob"), &["2 error kind: Kubernetes is case-sensitive"]);
    expect(&etcd("EtcdCluster", "SPEC: {size: 1}"), &["4 error SPEC: Kubernetes is case-sensitive: write spec"]);
    let template = "Resources:\n  A:\n    Type: AWS::EC2::Volume\n    properties: {Size: 3}";
    expect(template, &["2 error Resources.A.Properties: it is written in another letter case"]);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    for Case { text, .. } in cases() {
        let latin_1 = [text.as_bytes(), b"# f\xfcr\n"].concat();
        assert!(findings(&report(latin_1))[0].contains("save the file as UTF-8"), "{text}");
        let unmarked = findings(&report(utf16(&text, u16::to_le_bytes)));
        assert!(unmarked[0].contains("UTF-16 without a byte order mark"), "{text}");
        assert!(findings(&report(text.repeat(2)))[0].contains("is repeated"), "{text}");
        assert!(findings(&report(format!("```yaml\n{text}```\n")))[0].contains("remove Markdown's"), "{text}");
    }
    for commented in ["// ours\n{\n\"hcloud_floating_ips\": []}", "{\n// ours\n\"hcloud_floating_ips\": []}"] {
        assert!(findings(&report(commented))[0].contains("a comment cannot begin with //"), "{commented}");
    }
    let pasted = findings(&report("# Ours\nDescription:\u{a0}a\n\nResources: {}"));
    assert!(pasted[0].starts_with("2 error") && pasted[0].contains("no-break space"), "{pasted:?}");
    expect("", &["null warning : it is empty"]);
    expect(&federated("Job", "spec: {}").replace("name: a", "name: Büro"), &["3 error metadata.name: write it in"]);
}

#[test]
fn input_past_a_limit_is_refused_quickly() {
    let doubling = |level: usize| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    let bomb = |seed: &str| format!("a0: &a0 {seed}\n{}", (1..60).map(doubling).collect::<String>());
    let (too_deep, too_many) = (format!("more than {MAX_DEPTH} levels"), format!("more than {MAX_NODES} values"));
    let cases = [
        ("#".repeat(MAX_BYTES + 1), "larger than 16 MiB"),
        (format!("a: {}{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH)), &*too_deep),
        (format!("a:\n{}b", "- ".repeat(100_000)), &too_deep),
        (bomb("x"), &too_many),
        (bomb(&"x".repeat(1000)), "more than 16 MiB of text"),
    ];
    for (text, cause) in cases {
        for heading in ["kind: Cluster\n", "Resources: {}\n"] {
            let started = Instant::now();
            let found = findings(&report(format!("{heading}{text}")));
            assert!(found.len() == 1 && found[0].contains(cause), "{found:?}");
            // It takes milliseconds. The rest is for a busy machine.
            assert!(started.elapsed() < Duration::from_secs(5), "{cause}");
        }
    }
    let keys: String = (0..1000).map(|key| format!("key{key}: 1\n")).collect();
    expect(&format!("hcloud_floating_ips: []\n{keys}"), &["1 error : more than 1000 keys"]);
    let deepest = format!("kind: Other\na: {}{}", "[".repeat(MAX_DEPTH - 1), "]".repeat(MAX_DEPTH - 1));
    expect(&deepest, &[]);
}
