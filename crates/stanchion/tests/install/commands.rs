//! The commands that need no controller, as they are installed.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use stanchion_lab::aws::{Event, FakeAws, GroupSpec, NoMachines, Options, Source};
use stanchion_lab::{program, wait};

use crate::user_machine::UserMachine;

pub async fn diff_and_roll(machine: &UserMachine) -> Result<()> {
    let report =
        machine.run("stanchion diff examples/diff/deployed.yaml examples/diff/desired.yaml || [ $? = 2 ]").await?;
    assert!(report.contains("Data is lost in 1 resource"), "{report}");

    let cloud = FakeAws::start(Arc::new(NoMachines::default()), Options::default())?;
    cloud.create_template("t", "")?;
    let group = GroupSpec { max: 4, ..GroupSpec::new("nodes.shipped", 2, Source::latest("t")) };
    cloud.create_group(group.tagged("KubernetesCluster", "shipped"))?;
    cloud.settle(wait::DEFAULT_TIMEOUT).await?;
    cloud.create_template_version("t", "")?;
    let (store, head) = (tempfile::tempdir()?, "apiVersion: kops.k8s.io/v1alpha2\nkind:");
    fs::create_dir_all(store.path().join("shipped/instancegroup"))?;
    for (file, manifest) in [
        (
            "config",
            "Cluster\nmetadata: {name: shipped}\nspec: {cloudProvider: aws, subnets: [{name: a, zone: us-east-1a}]}",
        ),
        ("instancegroup/nodes", "InstanceGroup\nmetadata: {name: nodes}\nspec: {role: Node}"),
    ] {
        fs::write(store.path().join("shipped").join(file), format!("{head} {manifest}"))?;
    }
    let mut roll = machine.shell("stanchion rolling-update cluster shipped --cloudonly --node-interval 0s --yes")?;
    roll.env_remove("KUBECONFIG").env("KOPS_STATE_STORE", format!("file://{}", store.path().display()));
    program::run(roll.envs(cloud.env())).await?.succeeded()?;
    assert!(program::run(&mut roll).await?.succeeded()?.ends_with("No rolling-update required.\n"));
    assert_eq!(cloud.journal().iter().filter(|entry| entry.event == Event::TerminationRequested).count(), 2);
    Ok(())
}
