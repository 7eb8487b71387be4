//! What makes an instance outdated, and what the cloud can do to a roll.

use std::fs;

use anyhow::Result;
use stanchion_aws::TagFilter;
use stanchion_lab::aws::{Fault, GroupSpec, Override, Source, TemplateSpec};
use stanchion_lab::program::{Ended, run_with_input};

use crate::account::Account;
use crate::support::*;

const RECORD: &str = "backups/stanchion/roll.json";

async fn with_workers(count: u32) -> Result<Account> {
    let account = Account::new()?;
    account.cloud.create_template("t", "")?;
    account.add_group("nodes", count, Source::latest("t"), |_| {}).await?;
    Ok(account)
}

fn of_type(instance_type: &str, template: Option<TemplateSpec>) -> Override {
    Override { instance_type: instance_type.into(), template, weight: None }
}

/// kops 6796
#[tokio::test]
async fn a_mixed_policys_version_is_resolved_and_a_second_roll_does_nothing() -> Result<()> {
    let account = Account::new()?;
    account.cloud.create_template("t", "")?;
    for (name, version) in [("default", "$Default"), ("empty", ""), ("latest", "$Latest"), ("pinned", "1")] {
        let source = Source::Mixed(TemplateSpec::new("t", version), vec![of_type("m5.large", None)]);
        account.add_group(name, 1, source, |_| {}).await?;
    }
    account.cloud.create_template_version("t", "")?;
    assert_eq!(account.outdated().await?, ["latest: template-version: has template version 1, the group has 2"]);
    account.cloud.create_template_version("t", "")?;
    account.cloud.set_default_version("t", 2)?;
    let expected = [("default", 2), ("empty", 2), ("latest", 3)]
        .map(|(name, version)| format!("{name}: template-version: has template version 1, the group has {version}"));
    assert_eq!(account.outdated().await?, expected);

    run(&mut account.roll("--yes")).await?.succeeded()?;
    assert!(run(&mut account.roll("--yes")).await?.succeeded()?.ends_with("No rolling-update required.\n"));
    assert_eq!(terminated(&account.cloud).len(), 3);
    Ok(())
}

/// aws-eks-asg-rolling-update-handler 22
#[tokio::test]
async fn an_instance_is_compared_with_its_own_overrides_template() -> Result<()> {
    let account = Account::new()?;
    account.cloud.create_template("intel", "")?;
    account.cloud.create_template("arm", "")?;
    let overrides = vec![of_type("m5.large", None), of_type("m6g.large", Some(TemplateSpec::new("arm", "$Latest")))];
    account.add_group("nodes", 2, Source::Mixed(TemplateSpec::new("intel", "$Latest"), overrides), |_| {}).await?;
    assert_eq!(account.outdated().await?, [""; 0]);

    account.cloud.create_template_version("arm", "")?;
    let expected = "nodes: policy-override: has template version 1, the override for m6g.large has 2";
    assert_eq!(account.outdated().await?, [expected]);
    run(&mut account.roll("--yes")).await?.succeeded()?;
    assert_eq!((account.outdated().await?.len(), terminated(&account.cloud).len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn launch_configurations_and_the_move_to_a_template_are_told_apart() -> Result<()> {
    let account = Account::new()?;
    ["one", "two"].iter().for_each(|name| account.cloud.create_launch_configuration(name, ""));
    account.cloud.create_template("t", "")?;
    account.add_group("nodes", 1, Source::Configuration("one".into()), |_| {}).await?;
    assert_eq!(account.outdated().await?, [""; 0]);
    for (source, now) in [(Source::Configuration("two".into()), "two"), (Source::latest("t"), "template t version 1")] {
        account.cloud.update_group(&format!("nodes.{NAME}"), |group| group.source = source)?;
        let expected = format!("nodes: launch-configuration: has launch configuration one, the group has {now}");
        assert_eq!(account.outdated().await?, [expected]);
    }
    Ok(())
}

/// kops 13758
#[tokio::test]
async fn a_stale_warm_pool_is_emptied_before_it_can_supply_a_replacement() -> Result<()> {
    let account = Account::new()?;
    account.cloud.create_template("t", "")?;
    account.add_group("idle", 0, Source::latest("t"), |group| group.warm_pool = Some(3)).await?;
    account.add_group("nodes", 1, Source::latest("t"), |group| group.warm_pool = Some(1)).await?;
    let old = all_instances(&account.cloud);
    account.cloud.create_template_version("t", "")?;
    run(&mut account.roll("--yes --max-surge 60%")).await?.succeeded()?;
    assert_eq!((old.len(), account.cloud.calls_of("DetachInstances")), (5, 0));
    assert_eq!(terminated(&account.cloud), old);
    Ok(())
}

#[tokio::test]
async fn cloud_errors_and_lost_replies_cost_only_time() -> Result<()> {
    let account = with_workers(2).await?;
    let old = all_instances(&account.cloud);
    let mut roll = Roll::start(account.roll("--force"))?;
    roll.until("preview").await?;
    for action in ["DescribeAutoScalingGroups", "DescribeInstances", "TerminateInstances"] {
        account.cloud.inject(action, 2, Fault::LoseReply);
        account.cloud.inject(action, 1, Fault::Fail("AccessDenied"));
        account.cloud.inject(action, 1, Fault::Fail("Throttling"));
    }
    let events = roll.ends("done").await?;
    assert!(events.iter().any(|event| event["error"].as_str().is_some_and(|error| error.contains("AccessDenied"))));
    assert_eq!(terminated(&account.cloud), old);
    Ok(())
}

#[tokio::test]
async fn a_forced_roll_resumes_after_a_kill_with_or_without_a_state_store() -> Result<()> {
    let resume = async |state: &str| {
        let account = with_workers(3).await?;
        let old = all_instances(&account.cloud);
        let mut roll = Roll::start(account.roll(&format!("--force {state} --node-interval 1h")))?;
        roll.until("interval").await?;
        run(&mut account.roll(&format!("--yes {state}"))).await?.fails_with("is rolling this cluster")?;
        roll.kill().await?;

        Roll::start(account.roll(&format!("--force {state}")))?.ends("done").await?;
        assert_eq!(terminated(&account.cloud), old);
        let groups = account.cloud.client()?.groups_tagged(TagFilter::Key("KubernetesCluster")).await?;
        assert_eq!((groups[0].tags.len(), tags_left(&account.cloud)), (2, vec![]));
        assert!(!account.stored(RECORD).exists());
        anyhow::Ok(())
    };
    tokio::try_join!(resume(""), resume("--state=")).map(drop)
}

#[tokio::test]
async fn like_kops_it_neither_surges_nor_waits_for_replacements() -> Result<()> {
    let account = with_workers(2).await?;
    let old = all_instances(&account.cloud);
    account.cloud.set_no_capacity(&format!("nodes.{NAME}"), true)?;
    run(&mut account.roll("--force --yes")).await?.succeeded()?;
    assert_eq!((terminated(&account.cloud), account.cloud.calls_of("DetachInstances")), (old, 0));
    Ok(())
}

#[tokio::test]
async fn finding_no_group_or_no_instance_is_an_error() -> Result<()> {
    let account = with_workers(0).await?;
    run(&mut account.roll("--yes")).await?.fails_with("the cluster's groups have no instances")?;
    account.cloud.update_group(&format!("nodes.{NAME}"), |group| group.tags.clear())?;
    for flags in ["", "--force --yes"] {
        run(&mut account.roll(flags)).await?.fails_with("the cloud has no Auto Scaling group for nodes")?;
    }
    account.add_group("other", 1, Source::latest("t"), |_| {}).await?;
    run(&mut account.roll("")).await?.says("nodes\tMissing")?;
    Ok(())
}

#[tokio::test]
async fn an_overrides_own_image_is_compared() -> Result<()> {
    let account = Account::new()?;
    account.cloud.create_template("t", "")?;
    let source =
        Source::Mixed(TemplateSpec::new("t", "$Latest"), vec![of_type("m5.large", None), of_type("m6g.large", None)]);
    let image = |id: &str| [("m6g.large".to_owned(), id.to_owned())].into();
    account.add_group("nodes", 2, source, |group| group.images = image("ami-1")).await?;
    assert_eq!(account.outdated().await?, [""; 0]);
    account.cloud.update_group(&format!("nodes.{NAME}"), |group| group.images = image("ami-2"))?;
    let expected = "nodes: policy-override: has image ami-1, the override for m6g.large has ami-2";
    assert_eq!(account.outdated().await?, [expected]);
    Ok(())
}

#[tokio::test]
async fn karpenters_instances_are_rolled_by_kopss_template_if_there_is_one() -> Result<()> {
    let account = with_workers(1).await?;
    let manifest = "{kind: InstanceGroup, metadata: {name: spot}, spec: {role: Node, manager: Karpenter}}";
    account.store("instancegroup/spot", manifest)?;
    run(&mut account.roll("")).await?.says("spot: kops made no launch template for it")?;

    // Groups that kops does not know stand in for Karpenter, once with kops's template and once with its own.
    let template = format!("spot.{NAME}");
    account.cloud.create_template(&template, "")?;
    for (name, template) in [("of-kops", template.as_str()), ("of-karpenter", "t")] {
        let group = GroupSpec::new(name, 1, Source::latest(template)).tagged("KubernetesCluster", NAME);
        account.cloud.create_group(group.tagged("kops.k8s.io/instancegroup", "spot"))?;
    }
    account.cloud.settle(TIMEOUT).await?;
    let old = account.cloud.members("of-kops")[0].id().to_owned();
    account.cloud.create_template_version(&template, "")?;
    assert_eq!(account.outdated().await?, ["spot: template-version: has template version 1, the group has 2"]);
    run(&mut account.roll("--yes")).await?.succeeded()?;
    assert_eq!(terminated(&account.cloud), [old]);
    Ok(())
}

#[tokio::test]
async fn a_group_that_cannot_launch_is_not_touched() -> Result<()> {
    let account = with_workers(1).await?;
    for process in ["Launch", "ReplaceUnhealthy"] {
        account.cloud.update_group(&format!("nodes.{NAME}"), |group| {
            group.suspended = vec!["AZRebalance".into(), process.into()]
        })?;
        let flags = "--force --yes --validation-timeout 1s";
        run(&mut account.roll(flags)).await?.fails_with(&format!("its {process} process is suspended"))?;
    }
    assert_eq!(account.cloud.calls_of("DetachInstances") + account.cloud.calls_of("TerminateInstances"), 0);
    Ok(())
}

/// kops 12383
#[tokio::test]
async fn no_at_the_prompt_exits_with_3_and_offers_the_abort() -> Result<()> {
    let account = with_workers(3).await?;
    let Ended { code, stderr, .. } = run_with_input(&mut account.roll("--force --yes -i"), b"maybe\ny\nN\n").await?;
    assert_eq!((code, stderr.matches("Continue?").count()), (Some(3), 3), "{stderr}");
    assert!(stderr.contains("Instances still to replace: 1.") && stderr.contains("--abort"), "{stderr}");

    run(&mut account.roll("--abort")).await?.succeeded()?;
    assert_eq!((terminated(&account.cloud).len(), tags_left(&account.cloud)), (2, vec![]));
    assert_eq!(account.outdated().await?, [""; 0]);
    Ok(())
}

/// Released formats stay here as they were written.
#[tokio::test]
async fn a_record_of_format_1_is_resumed() -> Result<()> {
    let account = with_workers(2).await?;
    let old = all_instances(&account.cloud);
    account.store(RECORD, &include_str!("record-1.json").replace("i-target", &old[1]))?;
    Roll::start(account.roll("--force"))?.ends("done").await?;
    assert_eq!(terminated(&account.cloud), [old[1].as_str()]);
    Ok(())
}

#[tokio::test]
async fn a_record_that_cannot_be_read_is_left_as_it_is() -> Result<()> {
    let account = with_workers(1).await?;
    for (text, expected_error) in [
        (r#"{"record": {"format": 2}}"#, "format 2, which a newer Stanchion wrote"),
        (r#"{"record": {"format": 1, "groups": {"nodes": 7}}}"#, "it is damaged"),
        ("", "roll.json is damaged"),
    ] {
        account.store(RECORD, text)?;
        run(&mut account.roll("--force --yes")).await?.fails_with(expected_error)?;
        assert_eq!(fs::read_to_string(account.stored(RECORD))?, text);
    }
    assert_eq!(terminated(&account.cloud), [""; 0]);
    Ok(())
}
