//! `stanchion manifests`: the chart in `deploy/chart`, rendered without Helm.
//!
//! People uninstall by piping the same output into `kubectl delete`. Deleting a CRD or a Namespace deletes everything in
//! it, so those are printed only on request.

mod template;
mod values;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_etcd::api::{Kind, definition};
use stanchion_federation::api::crd::Crd;
use stanchion_federation::api::drop_nulls;
use stanchion_federation::api::type_config::TypeSpec;

use crate::job::Job;
use crate::{fed, terminal};

const RBAC: &str = include_str!("../../../../deploy/chart/templates/rbac.yaml");
const WORKLOADS: &str = include_str!("../../../../deploy/chart/templates/workloads.yaml");
const AGENT_RBAC: &str = include_str!("../../../../deploy/chart/templates/agent-rbac.yaml");
const AGENT: &str = include_str!("../../../../deploy/chart/templates/agent.yaml");
const DEFAULT_PARTS: [Part; 2] = [Part::Rbac, Part::Workloads];
const WARNING: &str =
    "# Do not pass this to `kubectl delete`: deleting a CRD or a Namespace deletes all that it holds.\n";

#[derive(clap::Args)]
pub struct Flags {
    /// The controllers to install
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<Job>,
    /// Your build of the image: none is published
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// For every job. Default: stanchion-system for etcd, fip-controller for fip, kube-federation-system for fed,
    /// system-upgrade for maintenance
    #[arg(short, long, value_name = "NAME", value_parser = fed::parse_namespace)]
    namespace: Option<String>,
    /// Have fip put the addresses on this interface of the nodes, from a DaemonSet that runs as root
    #[arg(long, value_name = "NAME")]
    fip_interface: Option<String>,
    /// Values for the Helm chart, whose templates this renders. May be repeated, and the last file wins
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Print these too. Never pipe namespaces or crds into `kubectl delete`: that deletes all that they hold
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    with: Vec<Part>,
    /// Leave these out. By default, rbac and workloads are printed
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    without: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Namespaces,
    Crds,
    Rbac,
    Workloads,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let (jobs, values) = (BTreeSet::from_iter(flags.jobs.iter().copied()), flags.values()?);
    let mut text = String::new();
    if flags.wants(Part::Namespaces) || flags.wants(Part::Crds) {
        text.push_str(WARNING);
    }
    let namespaces: BTreeSet<_> = jobs.iter().map(|&job| flags.namespace_of(job)).collect();
    let namespaces = namespaces.into_iter().filter(|_| flags.wants(Part::Namespaces));
    let namespaces =
        namespaces.map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    for mut object in namespaces.chain(jobs.iter().filter(|_| flags.wants(Part::Crds)).flat_map(|&job| crds(job))) {
        values::merge(&mut object, json!({"metadata": {"annotations": prune_protection()}}));
        text.extend(["---\n", &serde_saphyr::to_string(&object)?]);
    }
    for job in jobs {
        let own = values.get("jobs").and_then(|jobs| jobs.get(job.name()));
        let mut own = own.with_context(|| format!("the values remove jobs.{}", job.name()))?.clone();
        values::merge(&mut own, json!({"enabled": true}));
        // Each job has a namespace of its own, so it is a release with no other job in it.
        let mut root = json!({"Values": values, "Release": {"Namespace": flags.namespace_of(job)}});
        values::merge(&mut root, json!({"Values": {"jobs": null}}));
        values::merge(&mut root, json!({"Values": {"jobs": {job.name(): own}}}));
        for (part, template) in
            [(Part::Rbac, RBAC), (Part::Rbac, AGENT_RBAC), (Part::Workloads, WORKLOADS), (Part::Workloads, AGENT)]
        {
            if flags.wants(part) {
                text.push_str(&template::render(template, &root)?);
            }
        }
    }
    terminal::result(text.trim_end());
    Ok(ExitCode::SUCCESS)
}

impl Flags {
    fn wants(&self, part: Part) -> bool {
        (DEFAULT_PARTS.contains(&part) || self.with.contains(&part)) && !self.without.contains(&part)
    }

    fn namespace_of(&self, job: Job) -> &str {
        self.namespace.as_deref().unwrap_or(job.default_namespace())
    }

    fn values(&self) -> Result<Value> {
        let mut values = values::read(&self.values)?;
        if let Some(image) = &self.image {
            values::merge(&mut values, json!({"image": image}));
        }
        if let Some(interface) = &self.fip_interface {
            ensure!(self.jobs.contains(&Job::Fip), "--fip-interface is for the job fip");
            values::merge(&mut values, json!({"jobs": {"fip": {"interface": interface}}}));
        }
        let image = values.get("image").and_then(Value::as_str).unwrap_or_default();
        ensure!(
            !self.wants(Part::Workloads) || !(image.is_empty() || image.contains(char::is_whitespace)),
            "name your build of the image with --image: none is published, and `cargo xtask dist` makes one"
        );
        Ok(values)
    }
}

/// Keeps Argo CD, Flux and Helm from deleting an object when it leaves their manifests.
fn prune_protection() -> Value {
    json!({
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "helm.sh/resource-policy": "keep",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    })
}

/// The CRDs that the job would install at its start.
fn crds(job: Job) -> Vec<Value> {
    match job {
        Job::Etcd => {
            let mut crds = Kind::ALL.map(|kind| definition(kind, true));
            crds.iter_mut().for_each(drop_nulls);
            crds.into()
        }
        Job::Fip => Vec::new(),
        Job::Maintenance => stanchion_roll::maintenance::api::crds::all(),
        Job::Fed => {
            let of_types = TypeSpec::defaults().flat_map(|spec| Crd::of_type(&spec));
            Crd::core().into_iter().chain(of_types).map(|crd| crd.manifest()).collect()
        }
    }
}
