//! `Settings::from_env`. Each test runs itself again in a child process, whose whole environment it chooses.

use std::fs;

use stanchion_aws::{Client, Settings};
use stanchion_lab::aws::{ACCESS_KEY_ID, FakeAws, Options, SECRET_ACCESS_KEY};
use tokio::process::Command;

use crate::fixture::{Account, CLUSTERS, unthrottled};

const CHILD: &str = "STANCHION_TEST_CHILD";

fn in_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Reruns the calling test with the stand-in's variables, less `removed` and plus `added`.
async fn rerun(cloud: &FakeAws, removed: &[&str], added: &[(&str, &str)]) {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test]).env_clear().env(CHILD, "1").kill_on_drop(true);
    command.envs(cloud.env().into_iter().filter(|(name, _)| !removed.contains(name))).envs(added.iter().copied());
    let output = tokio::time::timeout(stanchion_lab::wait::DEFAULT_TIMEOUT, command.output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

#[tokio::test]
async fn a_services_own_endpoint_wins_over_the_common_one() {
    if in_child() {
        let client = Client::new(&Settings::from_env(None).await).unwrap();
        client.instances(&[]).await.unwrap();
        client.groups_tagged(CLUSTERS).await.unwrap();
        return;
    }
    let (common, own) = (Account::empty(unthrottled()).cloud, Account::empty(unthrottled()).cloud);
    rerun(&common, &[], &[("AWS_ENDPOINT_URL_AUTO_SCALING", &own.endpoint())]).await;
    assert_eq!(common.calls().into_keys().collect::<Vec<_>>(), ["DescribeInstances"]);
    assert_eq!(own.calls().into_keys().collect::<Vec<_>>(), ["DescribeAutoScalingGroups"]);
}

#[tokio::test]
async fn a_profile_gives_the_region_and_a_credential_process() {
    if in_child() {
        Client::new(&Settings::from_env(None).await).unwrap().instances(&[]).await.unwrap();
        assert_eq!(Settings::from_env(Some("us-west-2")).await.region(), Some("us-west-2"));
        return;
    }
    let cloud = Account::empty(Options { region: "eu-north-1".into(), ..unthrottled() }).cloud;
    let config = tempfile::NamedTempFile::new().unwrap();
    let key = format!(r#"{{"Version":1,"AccessKeyId":"{ACCESS_KEY_ID}","SecretAccessKey":"{SECRET_ACCESS_KEY}"}}"#);
    fs::write(&config, format!("[profile ops]\nregion = eu-north-1\ncredential_process = echo '{key}'\n")).unwrap();
    let removed = ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    rerun(&cloud, &removed, &[("AWS_PROFILE", "ops"), ("AWS_CONFIG_FILE", config.path().to_str().unwrap())]).await;
    assert_eq!(cloud.calls_of("DescribeInstances"), 1);
}

#[tokio::test]
async fn a_missing_region_and_missing_credentials_name_the_remedy() {
    if in_child() {
        let settings = Settings::from_env(None).await;
        assert!(Client::new(&settings).unwrap_err().message.contains("set AWS_REGION"));
        let error = Client::new(&settings.with_region("us-east-1")).unwrap().instances(&[]).await.unwrap_err();
        assert!(error.is_denied() && error.message.contains("set AWS_PROFILE"), "{error}");
        return;
    }
    let cloud = Account::empty(unthrottled()).cloud;
    rerun(&cloud, &["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], &[]).await;
}
