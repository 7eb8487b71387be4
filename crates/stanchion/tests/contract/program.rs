//! The binary, with no variables but those given, and a stand-in AWS account to run it on.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use stanchion_lab::aws::{FakeAws, GroupSpec, NoMachines, Options, Source};
use stanchion_lab::program;
pub use stanchion_lab::program::run;
use stanchion_lab::wait::DEFAULT_TIMEOUT;
use tempfile::TempDir;
use tokio::process::Command;

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");
pub const CLUSTER: &str = "lab.example.com";

pub fn stanchion(arguments: &str, home: &Path) -> Command {
    let mut command = program::command(STANCHION, arguments, home);
    command.current_dir(crate::release::folder().join("inputs"));
    command
}

pub fn json_values(printed: &str) -> Result<Vec<Value>> {
    serde_json::Deserializer::from_str(printed).into_iter().collect::<Result<_, _>>().context(printed.to_owned())
}

/// One group of two outdated workers, which both a state store and the cluster's tag name.
pub struct Account {
    pub cloud: FakeAws,
    pub home: TempDir,
}

impl Account {
    pub async fn start() -> Result<Self> {
        let (cloud, home) =
            (FakeAws::start(Arc::new(NoMachines::default()), Options::default())?, tempfile::tempdir()?);
        let folder = home.path().join(CLUSTER);
        fs::create_dir_all(folder.join("instancegroup"))?;
        for (file, kind, name, spec) in [
            ("config", "Cluster", CLUSTER, "{cloudProvider: aws, subnets: [{name: a, zone: us-east-1a}]}"),
            ("instancegroup/nodes", "InstanceGroup", "nodes", "{role: Node}"),
        ] {
            let manifest = format!("apiVersion: kops.k8s.io/v1alpha2\nkind: {kind}\nmetadata: {{name: {name}}}");
            fs::write(folder.join(file), format!("{manifest}\nspec: {spec}"))?;
        }
        cloud.create_template("nodes", "")?;
        let group =
            GroupSpec { min: 0, max: 4, ..GroupSpec::new(&format!("nodes.{CLUSTER}"), 2, Source::latest("nodes")) };
        let tag = format!("kubernetes.io/cluster/{CLUSTER}");
        cloud.create_group(group.tagged("KubernetesCluster", CLUSTER).tagged(&tag, "owned"))?;
        cloud.settle(DEFAULT_TIMEOUT).await?;
        cloud.create_template_version("nodes", "")?;
        Ok(Self { cloud, home })
    }

    pub fn stanchion(&self, arguments: &str) -> Command {
        let mut command = stanchion(arguments, self.home.path());
        command.envs(self.cloud.env()).env("KOPS_STATE_STORE", format!("file://{}", self.home.path().display()));
        command
    }
}
