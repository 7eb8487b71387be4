//! What is particular to kube-aws: its project folder, its sections, and its way of upgrading etcd.

mod project;
mod release;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use release::Release;

use crate::report::{Action, FileDiff, Gap, ResourceReport, StackReport};
use crate::value::Value;
use crate::{Options, Result, Side, Stack, compare, read};
use settings::Settings;

/// What kube-aws renders the stacks from, besides `cluster.yaml`.
const SOURCE_FOLDERS: [&str; 4] = ["credentials/", "plugins/", "stack-templates/", "userdata/"];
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
        let export = last_edit(&folder.join("stacks").join(name).join("stack.json"), 0);
        let is_newer = |source: &&str| last_edit(&self.folder.join(source), 0) > export;
        let newer: Vec<&str> = ["cluster.yaml"].into_iter().chain(SOURCE_FOLDERS).filter(is_newer).collect();
        let fault = if !newer.is_empty() {
            Some(format!("is older than {}", newer.join(", ")))
        } else {
            self.is_contradicted(&side).then(|| "has other members, pools or volumes than cluster.yaml".to_owned())
        };
        side.gaps.extend(fault.map(|fault| {
            let text = format!("exported/ {fault}, so later edits are missing. Export again, or give --project.");
            Gap::unknown("stale-export".to_owned(), text)
        }));
        Ok(Some(side))
    }

    /// A checkout gives every file the same time, so the export is also checked against the settings themselves.
    fn is_contradicted(&self, exported: &Side) -> bool {
        let projected = project::project(&self.settings, exported.stacks.first(), None);
        let report = projected.and_then(|projected| compare(exported.clone(), &projected, &Options::default()));
        let is_structural =
            |it: &ResourceReport| it.data_loss.is_some() || matches!(it.action, Action::Create | Action::Delete);
        report.is_ok_and(|report| report.resources().any(|(_, resource)| is_structural(resource)))
    }

    /// The deployed stacks with the settings of `cluster.yaml` applied, as `release` would render them.
    pub fn projected(&self, deployed: &Side, release: Option<&Release>) -> Result<Side> {
        let mut side = project::project(&self.settings, deployed.stacks.first(), release)?;
        let unread = SOURCE_FOLDERS.into_iter().filter(|name| last_edit(&self.folder.join(name), 0).is_some());
        let unread: Vec<&str> = unread.filter(|_| !deployed.stacks.is_empty()).collect();
        if !unread.is_empty() {
            let text = format!("The files in {} are not read, and may have been edited.", unread.join(", "));
            side.gaps.push(Gap {
                causes: unread.iter().map(|name| format!("file:{name}")).collect(),
                ..Gap::of_detail(text)
            });
        }
        Ok(side)
    }
}

/// Of a file, or of the newest file in a folder.
fn last_edit(path: &Path, depth: usize) -> Option<SystemTime> {
    match path.read_dir() {
        Ok(_) if depth > read::MAX_NESTING => None,
        Ok(entries) => entries.flatten().filter_map(|entry| last_edit(&entry.path(), depth + 1)).max(),
        Err(_) => path.metadata().and_then(|file| file.modified()).ok(),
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
