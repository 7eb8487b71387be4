//! User data is decoded, and secrets stay out of every format.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::{Compression, write::GzEncoder};
use stanchion_diff::Options;

use crate::support::*;

fn packed(text: impl AsRef<[u8]>) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    STANDARD.encode(encoder.finish().unwrap())
}

fn launch(user_data: &str) -> String {
    one("AWS::EC2::LaunchTemplate", &format!("{{LaunchTemplateData: {{UserData: {user_data}}}}}"))
}

fn cloud_config(word: &str) -> String {
    format!(
        "#cloud-config\nruncmd:\n  - start {word}\nwrite_files:\n  - path: /opt/bin/run\n    encoding: gzip+base64\n    content: {}\n\
         \n  - path: /etc/same\n    content: same\n  - content: |\n      hunter-{word}\n    path: /etc/ssl/node-key.pem\n",
        packed(format!("one\ntwo\nthree\nexec {word}\n"))
    )
}

#[track_caller]
fn assert_decoded(report: &stanchion_diff::Report) {
    assert_says(
        report,
        &["/opt/bin/run: ... three - exec old + exec new", "/etc/ssl/node-key.pem: changed", "+ - start new"],
    );
    let shown = in_every_format(report);
    assert!(!shown.contains("hunter") && !shown.contains("H4sI"), "{shown}");
}

#[test]
fn a_compressed_cloud_config_is_compared_file_by_file() {
    assert_decoded(&diff(&launch(&packed(cloud_config("old"))), &launch(&packed(cloud_config("new")))));
}

#[test]
fn mime_parts_are_opened() {
    let [old, new] = ["old", "new"].map(|word| {
        let part = format!("Content-Transfer-Encoding: base64\n\n{}", STANDARD.encode(cloud_config(word)));
        launch(&STANDARD.encode(format!("Content-Type: multipart/mixed; boundary=\"//\"\n\n--//\n{part}\n--//--\n")))
    });
    assert_decoded(&diff(&old, &new));
}

#[test]
fn the_s3_part_is_followed_from_a_fleet_too() {
    let side = |name: &str, word: &str| {
        let script = format!("!Base64 'aws s3 cp s3://b/pool/userdata-worker-{name} /tmp'");
        let fleet = format!("{{SpotFleetRequestConfigData: {{LaunchSpecifications: [{{UserData: {script}}}]}}}}");
        folder(&[
            ("t.yaml", &one("AWS::EC2::SpotFleet", &fleet)),
            (&format!("userdata-worker-{name}"), &cloud_config(word)),
        ])
    };
    assert_decoded(&diff_paths(side("a", "old").path(), side("b", "new").path()));
    let overwritten = diff_paths(side("a", "old").path(), side("a", "new").path());
    assert_decoded(&overwritten);
    assert_eq!(verdicts(&overwritten), ["update It"]);
    let without = side("b", "new");
    std::fs::remove_file(without.path().join("userdata-worker-b")).unwrap();
    assert_says(
        &diff_paths(side("a", "old").path(), without.path()),
        &["its S3 part changes too, but is not available"],
    );
}

#[test]
fn a_bomb_is_refused() {
    // Gzip members may follow each other, so one small one makes a large whole.
    let member = STANDARD.decode(packed(vec![b'x'; 1 << 20])).unwrap();
    let error = try_diff(&launch("eA=="), &launch(&STANDARD.encode(member.repeat(17))), &options()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the user data of It in t decompresses to more than 16 MiB, or to more than 128 MiB with the rest"
    );
}

#[test]
fn many_small_bombs_are_refused_together() {
    // It is not text, so nothing but decompression takes time.
    let member = STANDARD.decode(packed(vec![0xff; 1 << 20])).unwrap();
    let bomb = STANDARD.encode(member.repeat(15));
    let launches =
        |data: &str| (0..9).map(|n| launch(data).replace("Resources:\n  It", &format!("  L{n}"))).collect::<String>();
    let [old, new] = ["eA==", &bomb].map(|data| format!("Resources:\n{}", launches(data)));
    assert!(try_diff(&old, &new, &options()).unwrap_err().to_string().starts_with("the user data of L8 "));
}

#[test]
fn secrets_in_scripts_are_hidden_changed_or_not() {
    let lines = [
        "export DB_PASSWORD=hunterX",
        "API_KEY='two hunterX'",
        "kubeadm join --token hunterX --v=2",
        "kubeadm join abc123.hunterXhunterX00",
        r#"echo '{"clientSecret":"hunterX"}'"#,
        "  token: hunterX",
        "- name: DB_PASSWORD\n  value: hunterX",
        "password: |\n  first\n  hunterX",
        "curl -H 'Authorization: Bearer hunterX'",
        "git clone https://me:hunterX@example.com/x",
        "-----BEGIN RSA PRIVATE KEY-----\nhunterX\n-----END RSA PRIVATE KEY-----",
        "use AKIAhunterX0000000000",
        "echo q7Zk2LmP9xRt4WvB8nYc3HdF6hunterXjS1aGe5U | base64 -d",
        "kind: Secret\ndata:\n  anything: hunterX",
    ];
    let everything = Options { context: None, verbose: true, ..options() };
    for line in lines {
        let script = |secret: &str, rest| launch(&STANDARD.encode(format!("{}\n{rest}\n", line.replace('X', secret))));
        for (old, new) in [
            (script("1", "a"), script("2", "a")),
            (script("1", "a"), script("1", "b")),
            ("Resources: {}".into(), script("1", "a")),
        ] {
            let report = try_diff(&old, &new, &everything).unwrap();
            assert!(report.has_changes() && !in_every_format(&report).contains("hunter"), "{}", text(&report));
        }
    }
}

#[test]
fn names_and_references_are_not_taken_for_secrets() {
    let kept = [
        "arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly",
        "arn:aws:secretsmanager:eu-west-1:111122223333:secret:db-AbCdEf",
        "ClusterDefaultVpcPublicSubnet1RouteTable1DCCDD98",
        "sha256 d62d5a22c1e5ebf84660afcc24b52855fa33ba4cb9d48ed20e3e076d47d49ef6",
        "--tls-private-key=/etc/ssl/key.pem",
    ];
    for value in kept {
        assert_says(&edit(&one("T", "{KeyName: x}"), "x", &format!("'{value}'")), &[value]);
    }
}

#[test]
fn secret_properties_show_only_as_changed() {
    let shapes = [
        "{MasterUserPassword: hunter1}",
        "{Environment: {Variables: {GITHUB_TOKEN: hunter1}}}",
        "{Containers: [{Environment: [{Name: DB_PASSWORD, Value: hunter1}]}]}",
        "{Name: /prod/db/password, Value: hunter1}",
        "{Settings: [{OptionName: DB_PASSWORD, Value: hunter1}]}",
        "{Overrides: [{ParameterKey: DbPassword, ParameterValue: hunter1}]}",
        "{Users: [{Username: a, Password: hunter1}]}",
        "{files: {/root/.ssh/id_rsa: {content: hunter1}}}",
    ];
    for properties in shapes {
        for report in [edit(&one("T", properties), "hunter1", "hunter2"), diff(&one("T", "{}"), &one("T", properties))]
        {
            assert!(report.has_changes() && !in_every_format(&report).contains("hunter"), "{}", text(&report));
        }
    }
    assert_says(&edit(&one("T", shapes[0]), "1", "2"), &["MasterUserPassword: changed"]);
}

#[test]
fn no_echo_values_are_hidden_wherever_they_go() {
    let template = r#"
Parameters: {Word: {Type: String, NoEcho: true, Default: hunt1}}
Resources:
  It:
    Type: AWS::EC2::Instance
    Properties:
      KeyName: !Ref Word
      Tags: [{Key: url, Value: !Sub "db/${Word}/x"}]
      UserData: {Fn::Base64: !Sub "a\nlogin ${Word}\n"}
      Piece: !Select [0, !Split ["-", !Ref Word]]
Outputs: {Out: {Value: !Ref Word}}
"#;
    let deployed_parameters = [("Word".to_owned(), "hunt3".to_owned())].into();
    let reports = [
        edit(template, "hunt1", "hunt2"),
        edit(template, "NoEcho: true, Default: hunt1", "Default: hunt2"),
        diff("Resources: {It: {Type: 'AWS::EC2::Instance'}}", template),
        try_diff(template, template, &Options { deployed_parameters, ..with_parameter("Word", "hunt4") }).unwrap(),
    ];
    for report in &reports {
        assert_eq!(verdicts(report), ["replace It"]);
        assert!(!in_every_format(report).contains("hunt"), "{}", text(report));
    }
    assert_says(&reports[0], &["KeyName: changed", "- login (hidden) + login (hidden)"]);
}
