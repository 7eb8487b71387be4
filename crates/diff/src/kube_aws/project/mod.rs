//! Applies `cluster.yaml` to the deployed templates, so that edits made to kube-aws's templates survive.
//!
//! A setting is only written over a literal: where a template computes a value, someone meant it to.

mod etcd;
mod network;
mod nodes;
mod pools;

use super::release::{Defaults, KNOWN};
use super::settings::Settings;
use super::{Release, Role};
use crate::read::export_folder;
use crate::report::Gap;
use crate::value::Value;
use crate::{Error, Result, Side, Stack, Template};

const OUTLINE: &str = include_str!("outline.yaml");
const VERSION_TAG: &str = "kube-aws:version";
const KUBERNETES_TAG: &str = "kube-aws:kubernetes_version";

/// The inputs that every step shares, and the notes and gaps that the steps add.
struct Projection<'a> {
    settings: &'a Settings,
    is_deployed: bool,
    deployed_release: Option<Release>,
    /// Set if it is not the deployed one.
    upgrade: Option<Release>,
    /// Why user data is rendered differently, for all the nodes that are still to be projected.
    renewals: Vec<String>,
    gaps: Vec<Gap>,
    notes: Vec<String>,
}

pub fn project(settings: &Settings, deployed: Option<&Stack>, release: Option<&Release>) -> Result<Side> {
    let outline = outline(&settings.cluster_name)?;
    let mut root = Stack { live_parameters: None, ..deployed.unwrap_or(&outline).clone() };
    if root.children.values().flatten().all(|child| Role::of(child).is_none()) {
        let name = &settings.cluster_name;
        return Err(Error::Request(format!(
            "the stack {name} is not the root stack of a kube-aws cluster: check clusterName"
        )));
    }
    let deployed_release =
        root.template.root.at(&["Outputs", "KubeAwsVersion", "Value"]).text().and_then(|text| text.parse().ok());
    let upgrade = release
        .copied()
        .or(deployed.is_none().then_some(Release::LAST))
        .filter(|release| Some(*release) != deployed_release);
    let (renewals, gaps, notes) = Default::default();
    let mut projection =
        Projection { settings, is_deployed: deployed.is_some(), deployed_release, upgrade, renewals, gaps, notes };
    projection.check_release()?;
    projection.state_limits();

    projection.network(&mut root);
    let members_are_renamed = projection.etcd(&mut root, release.is_some());
    // Only now, since etcd's user data does not name it.
    let kubernetes = projection.kubernetes_version(&root);
    if let Some(stack) = child(&mut root, Role::ControlPlane) {
        let renamed = members_are_renamed.then(|| "the etcd members are renamed".to_owned());
        projection.scaled_group(
            &mut stack.template.root,
            "Controllers",
            &settings.controller,
            settings.ami_id.as_deref(),
            renamed,
        );
    }
    projection.pools(&mut root, &outline);
    projection.tag_stacks(&mut root.template.root, kubernetes);
    Ok(Side { gaps: projection.gaps, notes: projection.notes, ..Side::of(root) })
}

impl Projection<'_> {
    /// Adds a gap that stops a deployment, unless nothing is deployed that could be harmed.
    fn leave_out(&mut self, cause: &str, text: String) {
        self.gaps.push(if self.is_deployed { Gap::unknown(cause.to_owned(), text) } else { Gap::of_detail(text) });
    }

    fn release(&self) -> Option<Release> {
        self.upgrade.or(self.deployed_release)
    }

    /// Without an upgrade, only a release that is known exactly may overrule what is deployed.
    fn defaults(&self) -> Option<&'static Defaults> {
        let release = self.release()?;
        release.defaults().filter(|known| self.upgrade.is_some() || known.release == release)
    }

    fn check_release(&mut self) -> Result<()> {
        let Some(upgrade) = self.upgrade else { return Ok(()) };
        let Some(defaults) = upgrade.defaults() else {
            let known = KNOWN.map(|known| known.release.to_string()).join(", ");
            return Err(Error::Request(format!(
                "the defaults of kube-aws {upgrade} are not known, only those of {known}: export with it instead"
            )));
        };
        if let Some(deployed) = self.deployed_release.filter(|deployed| *deployed > upgrade) {
            return Err(Error::Request(format!(
                "kube-aws {upgrade} is older than the deployed {deployed}: export with it instead"
            )));
        }
        if defaults.release != upgrade {
            self.leave_out(
                "kube-aws-version",
                format!("The defaults of kube-aws {} stand in for those of {upgrade}.", defaults.release),
            );
        }
        if self.is_deployed {
            self.leave_out("kube-aws-version", format!("Of what kube-aws {upgrade} changes in its templates, IAM policies and the text of user data are not modelled."));
            self.renewals.push(format!("kube-aws becomes {upgrade}"));
        }
        Ok(())
    }

    fn state_limits(&mut self) {
        let basis = if self.is_deployed { "the deployed templates" } else { "an outline of kube-aws's main resources" };
        self.gaps.insert(0, Gap::of_detail(format!(
            "This is a projection of cluster.yaml onto {basis}. Edits to stack-templates/, userdata/, credentials/ and plugins/ are not seen; exported/ gives an exact comparison."
        )));
        if !self.settings.unmodelled.is_empty() {
            let keys: Vec<&str> = self.settings.unmodelled.iter().map(String::as_str).collect();
            let gap = Gap::of_detail(format!("These keys of cluster.yaml are not modelled: {}.", keys.join(", ")));
            let causes = keys.iter().filter(|_| self.is_deployed).map(|key| format!("key:{key}")).collect();
            self.gaps.insert(1, Gap { causes, ..gap });
        }
        // A pool without its own does not take the top-level one.
        let pools = self.settings.worker.node_pools.iter().filter(|pool| pool.ami_id.is_none()).map(|pool| &*pool.name);
        let unpinned: Vec<&str> =
            self.settings.ami_id.is_none().then_some("the cluster").into_iter().chain(pools).collect();
        if self.is_deployed && !unpinned.is_empty() {
            let unpinned = unpinned.join(", ");
            self.gaps.push(Gap::of_detail(format!(
                "No amiId is set for {unpinned}. kube-aws takes the latest image, and rolls the nodes if that is newer."
            )));
        }
    }

    /// The version, if it is not the deployed one.
    fn kubernetes_version(&mut self, root: &Stack) -> Option<String> {
        let mut stacks = root.template.nested_stacks();
        let deployed = stacks.find_map(|(_, stack)| tag(stack, KUBERNETES_TAG).text());
        let default = self.defaults().and_then(|defaults| defaults.kubernetes);
        let wanted = self.settings.kubernetes_version.as_deref().or(default)?;
        if deployed.is_none() && self.is_deployed {
            let text = "kubernetesVersion is not compared: the deployed stacks have no tag that gives theirs.";
            self.leave_out("key:kubernetesVersion", text.to_owned());
        }
        deployed.filter(|deployed| *deployed != wanted)?;
        self.renewals.push(format!("Kubernetes becomes {wanted}"));
        Some(wanted.to_owned())
    }

    fn tag_stacks(&self, root: &mut Value, kubernetes: Option<String>) {
        let release = self.upgrade.map(|release| release.to_string());
        let nested = root.get("Resources").filtered(|_, resource| export_folder(resource).is_some());
        for (id, stack) in nested.entries() {
            let mut stack = stack.clone();
            nodes::set_own_tags(&mut stack, &self.settings.stack_tags, &[]);
            for (key, value) in [(VERSION_TAG, &release), (KUBERNETES_TAG, &kubernetes)] {
                value.iter().for_each(|value| retag(&mut stack, key, value));
            }
            root.set(&["Resources", id], stack);
        }
        if let Some(release) = release.filter(|_| self.deployed_release.is_some()) {
            root.set(&["Outputs", "KubeAwsVersion", "Value"], release.into());
        }
    }
}

fn outline(name: &str) -> Result<Stack> {
    let mut root = Stack::new(name, Template::parse("kube-aws's outline", OUTLINE.as_bytes())?);
    let whole = root.template.clone();
    for (id, resource) in whole.nested_stacks() {
        let mut child = Stack::new(export_folder(resource).unwrap_or_default(), whole.clone());
        child.template.root = whole.root.at(&["Metadata", &child.name]).clone();
        root.children.insert(id.clone(), Some(child));
    }
    root.template.root.set(&["Metadata"], Value::Null);
    Ok(root)
}

fn child(root: &mut Stack, role: Role) -> Option<&mut Stack> {
    root.children.values_mut().flatten().find(|child| Role::of(child) == Some(role))
}

fn tag<'a>(resource: &'a Value, key: &str) -> &'a Value {
    let found = resource.at(&["Properties", "Tags"]).items().iter().find(|tag| tag.get("Key").is(key));
    found.unwrap_or(resource).get("Value")
}

/// Changes a tag's value, if the resource has the tag.
fn retag(resource: &mut Value, key: &str, value: &str) {
    *resource = resource.rewritten(&mut |tag| {
        let mut tag = tag.get("Key").is(key).then(|| tag.clone())?;
        tag.set(&["Value"], value.into());
        Some(tag)
    });
}

/// None removes the value.
fn set_literal(parent: &mut Value, path: &[&str], value: Option<impl ToString>) {
    if matches!(parent.at(path), Value::Null | Value::Text(_)) {
        parent.set(path, value.map(|value| Value::from(value.to_string())).unwrap_or_default());
    }
}

/// Edits a resource, if the template has it.
fn edit(template: &mut Value, id: &str, change: impl FnOnce(&mut Value)) {
    let mut resource = template.at(&["Resources", id]).clone();
    if !resource.is_null() {
        change(&mut resource);
        template.set(&["Resources", id], resource);
    }
}

/// The entries of `map` that `belongs` picks are copied under the names and with the texts that `replace_text` makes.
fn copy_entries(
    template: &mut Value,
    path: &[&str],
    from: &Value,
    belongs: impl Fn(&str) -> bool,
    replace_text: &impl Fn(&str) -> String,
) {
    let copies = from.at(path).filtered(|key, _| belongs(key)).with_texts_replaced(replace_text);
    if !copies.entries().is_empty() {
        let merged = Value::map(template.at(path).entries().iter().chain(copies.entries()).cloned());
        template.set(path, merged);
    }
}

fn remove_entries(template: &mut Value, path: &[&str], belongs: impl Fn(&str) -> bool) {
    if !template.at(path).is_null() {
        let kept = template.at(path).filtered(|key, _| !belongs(key));
        template.set(path, kept);
    }
}
