//! A stand-in account whose instances are only records, and a state store in a folder. Neither needs root.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use stanchion_lab::aws::{FakeAws, GroupSpec, NoMachines, Options, Source};
use stanchion_lab::program::command;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

pub struct Account {
    pub cloud: FakeAws,
    pub home: TempDir,
}

impl Account {
    pub fn new() -> Result<Self> {
        let cloud = FakeAws::start(Arc::new(NoMachines::default()), Options { page_limit: 2, ..Options::default() })?;
        let account = Self { cloud, home: tempfile::tempdir()? };
        let cluster = "spec: {cloudProvider: aws, subnets: [{name: a, zone: us-east-1a}]}";
        account.store(
            "config",
            &format!("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {{name: {NAME}}}\n{cluster}"),
        )?;
        Ok(account)
    }

    pub fn stored(&self, file: &str) -> PathBuf {
        self.home.path().join("state").join(NAME).join(file)
    }

    pub fn store(&self, file: &str, text: &str) -> Result<()> {
        fs::create_dir_all(self.stored(file).parent().unwrap())?;
        Ok(fs::write(self.stored(file), text)?)
    }

    /// A worker group in the state store and in the cloud, where it also has the tag of a self-managed one.
    pub async fn add_group(
        &self,
        name: &str,
        size: u32,
        source: Source,
        adjust: impl FnOnce(&mut GroupSpec),
    ) -> Result<()> {
        let manifest = format!(
            "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {{name: {name}}}\nspec: {{role: Node}}"
        );
        self.store(&format!("instancegroup/{name}"), &manifest)?;
        let group = GroupSpec { min: 0, max: size + 2, ..GroupSpec::new(&format!("{name}.{NAME}"), size, source) };
        let mut group =
            group.tagged("KubernetesCluster", NAME).tagged(&format!("kubernetes.io/cluster/{NAME}"), "owned");
        adjust(&mut group);
        self.cloud.create_group(group)?;
        self.cloud.settle(TIMEOUT).await
    }

    pub fn stanchion(&self) -> Command {
        let mut command = command(STANCHION, "", self.home.path());
        command.envs(self.cloud.env());
        command.env("KOPS_STATE_STORE", format!("file://{}/state", self.home.path().display()));
        command
    }

    pub fn roll(&self, flags: &str) -> Command {
        rolling_update(self.stanchion(), &format!("--cloudonly --node-interval 0s {flags}"))
    }

    /// Each outdated instance's group, cause and detail.
    pub async fn outdated(&self) -> Result<Vec<String>> {
        let preview = json_of(run(&mut self.roll("-o json")).await?)?;
        let line =
            |instance: &Value| ["group", "cause", "detail"].map(|field| instance[field].as_str().unwrap()).join(": ");
        Ok(preview["instances"].as_array().unwrap().iter().map(line).collect())
    }
}
