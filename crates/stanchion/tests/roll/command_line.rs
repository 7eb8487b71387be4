//! kops's flags in all their spellings, and what bad ones are told.

use std::fs;

use anyhow::Result;
use stanchion_lab::aws::Source;

use crate::account::Account;
use crate::support::*;

async fn account() -> Result<Account> {
    let account = Account::new()?;
    account.cloud.create_template("t", "")?;
    account.add_group("a", 1, Source::latest("t"), |_| {}).await?;
    account.add_group("b", 1, Source::latest("t"), |_| {}).await?;
    Ok(account)
}

#[tokio::test]
async fn the_preview_is_kopss_table_with_the_reasons_below() -> Result<()> {
    let account = account().await?;
    let id = &account.cloud.members(&format!("b.{NAME}"))[0].launch.instance_id;
    let expected = format!(
        "NAME\tSTATUS\t\tNEEDUPDATE\tREADY\tMIN\tTARGET\tMAX\nb\tNeedsUpdate\t1\t\t0\t0\t1\t3\n\n\
         To replace, in this order:\n  b (maxSurge 0, maxUnavailable 1)\n    {id}: --force\n\n\
         Must specify --yes to rolling-update.\n"
    );
    let state = format!("file://{}/state", account.home.path().display());
    fs::write(account.home.path().join(".kops.yaml"), format!("kops_state_store: {state}\n"))?;
    for line in [
        "rolling-update cluster NAME --cloudonly --force --instance-group b".to_owned(),
        format!("--state {state} --name NAME -v 2 rolling-update cluster --cloudonly=true --force --ig=b --yes=false"),
        "rolling-update --name=NAME cluster --cloudonly --force --instance-groups b,b --instance-group-roles Nodes"
            .into(),
        "rolling-update cluster NAME --cloudonly --force --ig b --role master --role node --master-interval=5m \
         --control-plane-interval 1m30s --node-interval 4m --bastion-interval 0 --post-drain-delay 90s \
         --validation-timeout 1h --validate-count 0 --drain-timeout 0s --fail-on-drain-error=false \
         --fail-on-validate-error -i --admin=1h --api-server= --use-kubeconfig --logtostderr"
            .into(),
    ] {
        let mut command = account.stanchion();
        command.env_remove("KOPS_STATE_STORE").args(line.replace("NAME", NAME).split_whitespace());
        assert_eq!(run(&mut command).await?.succeeded()?, expected, "{line}");
    }
    let mut by_variable = account.stanchion();
    by_variable.env("KOPS_CLUSTER_NAME", NAME).args("rolling-update cluster --cloudonly --force --ig b".split(' '));
    assert_eq!(run(&mut by_variable).await?.succeeded()?, expected);
    assert!(account.cloud.calls().keys().all(|action| action.starts_with("Describe")));
    Ok(())
}

#[tokio::test]
async fn mistakes_exit_with_1_and_say_what_to_do() -> Result<()> {
    let account = account().await?;
    for (flags, expected_error) in [
        ("--ig c", "InstanceGroup \"c\" not found; the cluster has a, b"),
        ("--role bastion", "no group with the chosen names and roles"),
        ("--allow-data-loss=data", "with its namespace"),
        ("--revision a", "--replace-with"),
        ("--etcd-endpoints 192.0.2.1:2379", "write it as https://HOST:PORT"),
        ("--etcd-endpoints https://192.0.2.1:2379", "need --etcd-cacert"),
        ("--role worker", "unknown role \"worker\""),
        ("--node-interval 15", "--node-interval"),
        ("--max-surge lots", "is not an amount"),
        ("--max-surge 0 --max-unavailable 0%", "cannot both be 0"),
        ("--name other", "named twice"),
        ("--state gs://bucket", "gs://"),
        ("--state file:///nonexistent", "nonexistent"),
        ("--replace-with true", "--selector"),
        ("--replace-with true -l a=b", "cannot be --cloudonly"),
        ("--etcd-cert a", "--etcd-cacert"),
        ("--cloudonly=false", "cannot load a kubeconfig"),
        ("--no-such-flag", "unexpected argument"),
    ] {
        run(&mut account.roll(&format!("--force --yes {flags}"))).await?.fails_with(expected_error)?;
    }
    run(account.stanchion().args(["rolling-update", "cluster"])).await?.fails_with("no cluster is named")?;
    run(account.stanchion().args(["validate", "cluster", NAME, "--count=3"])).await?.fails_with("needs --wait")?;
    let untagged = ["rolling-update", "cluster", "other", "--state=", "--cloudonly"];
    run(account.stanchion().args(untagged)).await?.fails_with("has the tag kubernetes.io/cluster/other")?;

    run(account.stanchion().args(untagged).env_remove("AWS_REGION")).await?.fails_with("no state store is given")?;

    account.store("config", &fs::read_to_string(account.stored("config"))?.replace("aws", "gce"))?;
    run(&mut account.roll("--yes")).await?.fails_with("--replace-with")?;
    assert_eq!(terminated(&account.cloud), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_broken_kubeconfig_is_reported_without_its_content() -> Result<()> {
    let account = account().await?;
    let path = account.home.path().join("kubeconfig");
    fs::write(&path, "users:\n- name: a\n  user: {token: hunter2, [\n")?;
    let ended = run(&mut rolling_update(account.stanchion(), &format!("--kubeconfig {}", path.display()))).await?;
    ended.fails_with("cannot load a kubeconfig")?;
    assert!(!ended.stderr.contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn completions_know_the_commands() -> Result<()> {
    let script = run(tokio::process::Command::new(STANCHION).args(["completions", "bash"])).await?.succeeded()?;
    assert!(script.contains("rolling-update") && script.contains("--drain-timeout"));
    Ok(())
}
