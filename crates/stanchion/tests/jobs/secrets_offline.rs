//! The secrets that need no cluster: those in templates, and credentials that cannot be used.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use stanchion_lab::aws::{FakeAws, NoMachines, Options, SECRET_ACCESS_KEY, StackSpec};
use stanchion_lab::pki::Authority;

use crate::canary_secrets::CanarySecrets;
use crate::support::{contains, stanchion};

/// Each resource changes by one secret alone, so a diff that names it has compared that secret.
fn template(word: &str, token: &str, key: &str) -> String {
    let launch = |user_data: String| {
        let properties = json!({"LaunchTemplateData": {"UserData": BASE64_STANDARD.encode(user_data)}});
        json!({"Type": "AWS::EC2::LaunchTemplate", "Properties": properties})
    };
    let script = json!({"Fn::Base64": {"Fn::Sub": "#!/bin/sh\njoin ${Word}\n"}});
    json!({
        "Parameters": {"Word": {"Type": "String", "NoEcho": true, "Default": word}},
        "Resources": {
            "ByReference": {"Type": "AWS::SNS::Topic", "Properties": {"DisplayName": {"Ref": "Word"}}},
            "InScript": {"Type": "AWS::EC2::LaunchTemplate", "Properties": {"LaunchTemplateData": {"UserData": script}}},
            "WithToken": launch(format!("#!/bin/sh\nexport JOIN_TOKEN={token}\n")),
            "WithKey": launch(format!("#!/bin/sh\ncat > /etc/a <<END\n{key}END\n")),
        },
    })
    .to_string()
}

#[tokio::test]
async fn no_diff_shows_a_noecho_parameter_a_key_in_user_data_or_the_aws_key() -> Result<()> {
    let (mut canaries, mut texts, folder) = (CanarySecrets::default(), Vec::new(), tempfile::tempdir()?);
    let authority = Authority::new("test")?;
    let [old, new] = ["old", "new"].map(|age| {
        let (word, token) = (format!("plum orchard {age} lantern"), format!("quiet-river-{age}-stone"));
        let key = authority.issue(age, None, &[]).unwrap().key;
        canaries.add_key("a key in user data", &key);
        let text = template(canaries.add("a NoEcho value", &word), canaries.add("a token in user data", &token), &key);
        let path = folder.path().join(format!("{age}.json"));
        fs::write(&path, text).unwrap();
        path.display().to_string()
    });
    let given = canaries.add("a NoEcho value in a flag", "velvet-harbour-given");
    canaries.add("the AWS secret key", SECRET_ACCESS_KEY);
    // It checks signatures, so the stack is read only with the key.
    let cloud = FakeAws::start(Arc::new(NoMachines::default()), Options::default())?;
    let parameters = [("Word".into(), "****".into())].into();
    cloud.put_stack(StackSpec { parameters, ..StackSpec::new("prod", &fs::read_to_string(&old)?) });

    for sides in [format!("{old} {new}"), format!("stack:prod {new} --aws-debug --parameter Word={given}")] {
        for format in ["text", "json", "markdown"] {
            let command = format!("diff {sides} -o {format}");
            let printed = stanchion(&command, &cloud.env()).await?.with(2)?;
            ["ByReference", "InScript", "WithToken", "WithKey"].iter().try_for_each(|id| contains(&printed, id))?;
            texts.push((command, printed));
        }
    }
    assert!(canaries.found_in(&fs::read_to_string(&new)?).len() >= 3, "the search finds nothing even in the Secrets");
    canaries.assert_absent(&texts);
    Ok(())
}

#[tokio::test]
async fn no_error_quotes_the_credentials_of_a_kubeconfig_that_cannot_be_used() -> Result<()> {
    let (mut canaries, mut texts, folder) = (CanarySecrets::default(), Vec::new(), tempfile::tempdir()?);
    let token = canaries.add("the kubeconfig's token", "planted-kube-lynx-juniper");
    let identity = Authority::new("test")?.issue("user", None, &[])?;
    canaries.add_key("the kubeconfig's key", &identity.key);
    let plugin = |script: String| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}});
    let certificate = BASE64_STANDARD.encode(&identity.certificate);
    let with_key = |key: String| json!({"client-certificate-data": certificate, "client-key-data": key});
    let cases = [
        (plugin(format!("echo {token}; echo the session has expired >&2; exit 1")), None, "the session has expired"),
        (plugin(format!(r#"echo '{{"status": {{"token": "{token}"'"#)), None, "credential plugin"),
        (json!({"token": format!("{token}\nmore")}), None, "not one line"),
        (plugin(format!(r#"printf %s '{{"status": {{"token": "{token}\n"}}}}'"#)), None, "not one line"),
        (json!({"token": [token]}), None, "malformed"),
        (with_key(BASE64_STANDARD.encode(identity.key.replacen('\n', "", 1))), None, "PEM"),
        (with_key(identity.key.clone()), None, "key"),
        (json!({}), Some(format!("ftp://user:{token}@127.0.0.1:1")), "proxy"),
    ];
    for (user, proxy, cause) in cases {
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1", "proxy-url": proxy}}],
            "users": [{"name": "a", "user": user}],
        });
        let path = folder.path().join("kubeconfig");
        fs::write(&path, kubeconfig.to_string())?;
        let roll = "rolling-update cluster --replace-with true -l a=b -v 2";
        for command in ["status", "run etcd -v 2", roll] {
            let ended = stanchion(command, &vec![("KUBECONFIG", path.display().to_string())]).await?;
            contains(&ended.with(1)?, cause)?;
            texts.push((format!("{command} ({cause})"), ended.with(1)?));
        }
    }
    canaries.assert_absent(&texts);
    Ok(())
}
