//! What is particular to kube-aws: its project folder, its sections, and its way of upgrading etcd.

mod project;
mod release;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use release::Release;

use crate::report::{Action, FileDiff, StackReport};
use crate::value::Value;
use crate::{Result, Side, Stack, read};
use settings::Settings;

const MIGRATION_FILE: &str = "/var/run/coreos/etcdadm-environment-migration";

/// Reads a `cluster.yaml` as a projection does, and returns the keys that a projection does not model.
pub fn unmodelled_keys(document: &stanchion_input::Document) -> Result<BTreeSet<String>> {
    Ok(Settings::decode(document)?.unmodelled)
}

/// A folder with a `cluster.yaml`.
pub struct Project {
    folder: PathBuf,
    settings: Settings,
}

impl Project {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.to_owned(), settings: Settings::read(&folder.join("cluster.yaml"))? })
    }

    /// The name of the root stack.
    pub fn cluster_name(&self) -> &str {
        &self.settings.cluster_name
    }

    pub fn region(&self) -> Option<&str> {
        self.settings.region.as_deref()
    }

    /// The stacks in `exported/`, if there is such a folder.
    pub fn exported(&self) -> Result<Option<Side>> {
        let folder = self.folder.join("exported");
        if !folder.is_dir() {
            return Ok(None);
        }
        let mut side = read::from_path(&folder)?;
        let name = self.cluster_name();
        side.stacks.retain(|stack| stack.name == name);
        if side.stacks.is_empty() {
            let message = format!("there is no stack {name} here: export the cluster again, or remove the folder");
            return Err(stanchion_input::Error::in_file(&folder.display().to_string(), message).into());
        }
        let modified = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        let export = modified(folder.join("stacks").join(name).join("stack.json"));
        if export.zip(modified(self.folder.join("cluster.yaml"))).is_some_and(|(export, settings)| export < settings) {
            side.gaps.push(
                "exported/ is older than cluster.yaml, so later edits are missing. Export again, or give --project."
                    .to_owned(),
            );
        }
        Ok(Some(side))
    }

    /// The deployed stacks with the settings of `cluster.yaml` applied, as `release` would render them.
    pub fn projected(&self, deployed: &Side, release: Option<&Release>) -> Result<Side> {
        project::project(&self.settings, deployed.stacks.first(), release)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Root,
    Network,
    Etcd,
    ControlPlane,
    Pool,
}

impl Role {
    /// Stacks can be given other names, and descriptions can be edited, so either will do.
    fn of(stack: &Stack) -> Option<Self> {
        let root = &stack.template.root;
        let description = root.get("Description").text().and_then(|text| text.strip_prefix("kube-aws "));
        let says = |start| description.is_some_and(|text| text.starts_with(start));
        let has = |id| !root.at(&["Resources", id]).is_null();
        let is_child = !root.at(&["Outputs", "StackName"]).is_null();
        match &*stack.name {
            _ if says("Kubernetes cluster") || !root.at(&["Outputs", "KubeAwsVersion"]).is_null() => Some(Self::Root),
            _ if says("node pool") || (is_child && has("Workers")) => Some(Self::Pool),
            name if says("network") || (is_child && name == "network") => Some(Self::Network),
            name if says("etcd") || (is_child && name == "etcd") => Some(Self::Etcd),
            _ if says("control plane") || (is_child && has("Controllers")) => Some(Self::ControlPlane),
            _ => None,
        }
    }
}

/// Adds kube-aws's section names, and what happens to etcd's data.
pub(crate) fn annotate(report: &mut StackReport, old: Option<&Stack>, new: Option<&Stack>) {
    if let Some(new) = new {
        explain_migration(report, &new.template.root);
    }
    let Some(role) = new.or(old).and_then(Role::of).filter(|_| report.has_changes()) else { return };
    let prefix = match role {
        Role::Root => "root".to_owned(),
        Role::Network => "network".to_owned(),
        Role::Etcd => "etcd".to_owned(),
        Role::ControlPlane => "controller".to_owned(),
        Role::Pool => format!("worker-{}", report.name),
    };
    let details = report.resources.iter().flat_map(|resource| &resource.changes);
    let files: Vec<&FileDiff> =
        details.filter(|detail| detail.path.ends_with("UserData")).flat_map(|detail| &detail.files).collect();
    let is_script_line = |line: &String| line.starts_with(['+', '-']) && !line.contains("s3-part-fingerprint");
    let inline = || files.iter().filter(|file| !file.is_from_s3);
    let sections = [
        ("stack", true),
        ("userdata-instance-script", inline().any(|file| file.lines.iter().flatten().any(is_script_line))),
        ("userdata-instance", inline().next().is_some()),
        ("userdata-s3", files.iter().any(|file| file.is_from_s3)),
    ];
    report.sections =
        sections.iter().filter(|(_, changed)| *changed).map(|(name, _)| format!("{prefix}-{name}")).collect();
}

fn explain_migration(report: &mut StackReport, desired: &Value) {
    let is_data_volume = |id: &str| id.starts_with("Etcd") && id.ends_with("EBS");
    let is_created = report.resources.iter().any(|it| it.action == Action::Create && is_data_volume(&it.id));
    let mut abandoned = report.resources.iter_mut().filter(|it| is_data_volume(it.deployed_id()));
    let Some(volume) = abandoned.find(|it| it.previous_id.is_some() || (it.action == Action::Delete && is_created))
    else {
        return;
    };
    let explanation = if desired.any(&|value| !value.get(MIGRATION_FILE).is_null()) {
        "The desired stack carries kube-aws's etcd migration, which copies /registry to the new members. Keys outside /registry, and writes after the copy, are left behind."
    } else {
        "The desired stack does not carry kube-aws's etcd migration (etcdadm-environment-migration), so the new members start empty."
    };
    volume.reasons.push(explanation.to_owned());
    report.migration = Some(explanation.to_owned());
}
