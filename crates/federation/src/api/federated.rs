//! Federated\<Type>: a template, where it goes, and how it differs there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use stanchion_control::condition::{Condition, find};

use super::status::{Code, PROPAGATION, Status};
use super::{ABANDON, DELETE_OPTIONS, Digest, Invalid, Meta, ORPHAN, Object, SYNC_FINALIZER, Spec, decode};

pub type Federated = Object<FederatedSpec, Status>;

const IDENTITY: [&str; 4] = ["/metadata/name", "/metadata/namespace", "/metadata/generateName", "/kind"];

#[derive(Clone, Debug)]
pub struct FederatedSpec {
    /// Kept as text, which takes a fraction of the memory of a tree.
    pub template: Arc<str>,
    pub placement: Placement,
    /// In the order in which they apply: those by selector, then those by name.
    pub overrides: Arc<[Override]>,
    pub retain_replicas: bool,
    /// Of its JSON, in bytes.
    pub size: usize,
    /// What is ignored, and why.
    pub warnings: Vec<String>,
    source: Arc<Source>,
}

/// What a revision needs to store a spec.
#[derive(Debug)]
struct Source {
    /// The JSON of the fields other than the template, each with a comma after it.
    fields: Box<str>,
    digest: OnceLock<Digest>,
}

impl FederatedSpec {
    pub fn to_json(&self) -> String {
        format!(r#"{{{}"template":{}}}"#, self.source.fields, self.template)
    }

    pub fn digest(&self) -> Digest {
        *self.source.digest.get_or_init(|| Digest::of(&(&self.source.fields, &*self.template)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub clusters: Option<Vec<String>>,
    pub selector: Option<Selector>,
}

#[derive(Debug)]
pub struct Override {
    pub target: Target,
    pub edits: Vec<Edit>,
}

#[derive(Debug)]
pub enum Target {
    Named(String),
    Selected(Selector),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Selected(selector) => write!(f, "{{{selector}}}"),
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Edit {
    #[serde(default, deserialize_with = "null_as_default")]
    pub op: Operation,
    pub path: String,
    #[serde(default)]
    pub value: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Add,
    Remove,
    #[default]
    #[serde(alias = "")]
    Replace,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawSpec<'a> {
    #[serde(borrow)]
    template: Option<&'a RawValue>,
    placement: Option<RawPlacement>,
    overrides: Option<Vec<RawOverride>>,
    retain_replicas: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawPlacement {
    clusters: Option<Vec<Named>>,
    cluster_selector: Option<LabelSelector>,
    #[serde(flatten)]
    unknown: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawOverride {
    cluster_name: Option<String>,
    cluster_selector: Option<LabelSelector>,
    cluster_overrides: Option<Vec<Edit>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateHead {
    metadata: Option<TemplateMeta>,
}

#[derive(Deserialize)]
struct TemplateMeta {
    finalizers: Option<Vec<IgnoredAny>>,
}

impl Spec for FederatedSpec {
    const CONTENTS: &str = "the object under spec.template and its clusters under spec.placement";

    fn read(json: &str, _: &Meta) -> Result<Self, Invalid> {
        let raw: RawSpec = decode("spec", json)?;
        let (mut warnings, mut fields) = (Vec::new(), String::new());
        for (field, value) in decode::<BTreeMap<String, &RawValue>>("spec", json)? {
            if ["placement", "overrides", "retainReplicas"].contains(&field.as_str()) {
                fields.push_str(&format!(r#""{field}":{value},"#));
            } else if field != "template" {
                // Read as "no clusters", a misspelt `placement` would delete every copy.
                let problem = "no such field, and spec.placement is missing: correct the spelling or add a placement";
                Invalid::unless(raw.placement.is_some(), &format!("spec.{field}"), problem)?;
                warnings.push(format!("spec.{field} is ignored: there is no such field"));
            }
        }
        let template = raw.template.map_or("{}", RawValue::get);
        Invalid::unless(template.starts_with('{'), "spec.template", "expected a mapping")?;
        let head: TemplateHead = decode("spec.template", template)?;
        if head.metadata.and_then(|metadata| metadata.finalizers).is_some_and(|finalizers| !finalizers.is_empty()) {
            warnings.push("spec.template.metadata.finalizers is ignored: finalizers belong to each member".into());
        }
        Ok(Self {
            template: template.into(),
            placement: raw.placement.map(read_placement).transpose()?.unwrap_or_default(),
            overrides: read_overrides(raw.overrides.unwrap_or_default(), &mut warnings)?.into(),
            retain_replicas: raw.retain_replicas.unwrap_or(false),
            size: json.len(),
            warnings,
            source: Arc::new(Source { fields: fields.into(), digest: OnceLock::new() }),
        })
    }
}

fn null_as_default<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Operation, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn read_placement(raw: RawPlacement) -> Result<Placement, Invalid> {
    let decides = raw.clusters.is_some() || raw.cluster_selector.is_some();
    for (field, value) in &raw.unknown {
        let path = format!("spec.placement.{field}");
        if field == "clusterNames" && raw.clusters.is_none() {
            let names = value.as_array().into_iter().flatten().filter_map(Value::as_str);
            let entries = names.map(|name| format!("{{name: {name}}}")).collect::<Vec<_>>().join(", ");
            return Err(Invalid::new(path, format!("KubeFed dropped this field: write `clusters: [{entries}]`")));
        }
        Invalid::unless(decides, &path, "no such field: write clusters or clusterSelector")?;
    }
    Ok(Placement {
        clusters: raw.clusters.map(|clusters| clusters.into_iter().map(|cluster| cluster.name).collect()),
        selector: raw
            .cluster_selector
            .map(|selector| read_selector("spec.placement.clusterSelector", selector))
            .transpose()?,
    })
}

pub(super) fn read_selector(field: &str, selector: LabelSelector) -> Result<Selector, Invalid> {
    let problem = "each operator must be In or NotIn, with values, or Exists or DoesNotExist";
    let invalid = || Invalid::new(format!("{field}.matchExpressions"), problem);
    let lacks_values =
        selector.match_expressions.iter().flatten().any(|expression| {
            expression.operator.ends_with("In") && expression.values.as_ref().is_none_or(Vec::is_empty)
        });
    if lacks_values { Err(invalid()) } else { selector.try_into().map_err(|_| invalid()) }
}

fn read_overrides(raw: Vec<RawOverride>, warnings: &mut Vec<String>) -> Result<Vec<Override>, Invalid> {
    let (mut overrides, mut names) = (Vec::new(), BTreeSet::new());
    for (index, entry) in raw.into_iter().enumerate() {
        let field = format!("spec.overrides[{index}]");
        let edits = entry.cluster_overrides.unwrap_or_default();
        check_paths(&field, &edits)?;
        let target = match (entry.cluster_name.filter(|name| !name.is_empty()), entry.cluster_selector) {
            (Some(name), None) if names.insert(name.clone()) => Target::Named(name),
            (Some(name), None) => return Err(Invalid::new(field, format!("{name} has two entries: merge them"))),
            (None, Some(selector)) => Target::Selected(read_selector(&format!("{field}.clusterSelector"), selector)?),
            (Some(_), Some(_)) => return Err(Invalid::new(field, "write clusterName or clusterSelector, not both")),
            (None, None) => {
                warnings.push(format!("{field} is ignored: it has neither clusterName nor clusterSelector"));
                continue;
            }
        };
        overrides.push(Override { target, edits });
    }
    overrides.sort_by_key(|entry| matches!(entry.target, Target::Named(_)));
    Ok(overrides)
}

fn check_paths(parent: &str, edits: &[Edit]) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    for (index, Edit { path, .. }) in edits.iter().enumerate() {
        let problem = if !path.starts_with('/') {
            let pointer =
                if path.contains('/') { path.clone() } else { path.replace(['.', '['], "/").replace(']', "") };
            format!("{path:?} is not a JSON Pointer: write \"/{pointer}\"")
        } else if IDENTITY.contains(&path.as_str()) {
            format!("{path} cannot be overridden: remove this entry")
        } else if !seen.insert(path) {
            format!("{path} appears twice: keep one entry")
        } else {
            continue;
        };
        return Err(Invalid::new(format!("{parent}.clusterOverrides[{index}].path"), problem));
    }
    Ok(())
}

impl Federated {
    /// Points to the large parts of `earlier` if the spec is the same, so that memory has them once.
    pub fn share_spec_with(&mut self, earlier: &Self) {
        let is_same = (&self.meta.uid, self.meta.generation) == (&earlier.meta.uid, earlier.meta.generation);
        if let (true, Ok(spec), Ok(earlier)) = (is_same, &mut self.spec, &earlier.spec) {
            (spec.template, spec.overrides) = (Arc::clone(&earlier.template), Arc::clone(&earlier.overrides));
            spec.source = Arc::clone(&earlier.source);
        }
    }

    /// Roughly how many bytes a copy has.
    pub fn size(&self) -> usize {
        self.spec.as_ref().map_or(0, |spec| spec.size)
    }

    /// Whether its status shows that its present spec was sent to all its clusters, whatever they made of it.
    pub fn is_propagated(&self) -> bool {
        let (status, waits) = (&self.status, |code: &str| Code::Pending.is(code) || Code::is_about_rollout(code));
        status.observed_generation == self.meta.generation
            && !status.clusters.iter().any(|entry| waits(&entry.status))
            && (!status.applied.is_empty() || find(&status.conditions, PROPAGATION).is_some_and(Condition::is_true))
    }

    pub fn has_sync_finalizer(&self) -> bool {
        self.meta.has_finalizer(SYNC_FINALIZER)
    }

    pub fn orphans(&self) -> bool {
        self.meta.is_marked(ORPHAN)
    }

    pub fn abandoned(&self) -> impl Iterator<Item = &str> {
        let list = self.meta.annotations.get(ABANDON).map_or("", String::as_str);
        list.split(',').map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn delete_options(&self) -> Result<Map<String, Value>, Invalid> {
        let Some(json) = self.meta.annotations.get(DELETE_OPTIONS) else { return Ok(Map::new()) };
        let problem = r#"write DeleteOptions in JSON, such as {"propagationPolicy": "Orphan"}"#;
        serde_json::from_str(json).map_err(|_| Invalid::new(format!("the annotation {DELETE_OPTIONS}"), problem))
    }

    pub fn warnings(&self) -> Vec<String> {
        let stray = |field| format!("the top-level field {field} is ignored: move it to spec.template.{field}");
        let in_spec = self.spec.iter().flat_map(|spec| spec.warnings.iter().cloned());
        self.strays.iter().map(stray).chain(in_spec).collect()
    }
}
