//! `fed status`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use stanchion_control::retry_transient;
use stanchion_federation::admin::{ClusterRow, Error, ObjectRow, Overview};
use stanchion_federation::api::status::Reason;

use super::{HostFlags, parse_namespace};
use crate::terminal::{self, Format};

/// How many of the objects that share a message are named with it.
const NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Status {
    /// Only the objects of this namespace
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Only the objects that are not ready
    #[arg(long)]
    failing: bool,
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// That is the default.
    #[arg(short = 'A', long = "all-namespaces", hide = true, conflicts_with = "namespace")]
    _all_namespaces: bool,
}

impl Status {
    pub async fn run(self, host: &HostFlags) -> Result<()> {
        let (federation, namespace) = (host.federation().await?, self.namespace.as_deref());
        let mut overview = retry_transient(async || federation.overview(namespace).await, Error::is_transient).await?;
        let (ready, all) = (overview.objects.iter().filter(|object| object.ready).count(), overview.objects.len());
        overview.objects.retain(|object| !self.failing || !object.ready);
        terminal::result(match self.output {
            Format::Json => serde_json::to_string_pretty(&overview)?,
            Format::Table => format!("{}\n\n{ready} of {all} objects are ready", text(&overview)),
        });
        let missing = overview.forbidden_types.iter().filter(|forbidden| !forbidden.holds_secrets);
        let missing: Vec<_> = missing.map(|forbidden| forbidden.name.as_str()).collect();
        ensure!(missing.is_empty(), "the status is incomplete: this account may not list {}", missing.join(", "));
        Ok(())
    }
}

fn text(overview: &Overview) -> String {
    let cluster_row = |cluster: &ClusterRow| {
        let state = if cluster.ready { "Ready" } else { &cluster.reason };
        vec![
            cluster.name.clone(),
            format!("{state}{}", if cluster.draining { ", draining" } else { "" }),
            cluster.version.clone(),
        ]
    };
    let clusters: Vec<_> = overview.clusters.iter().map(cluster_row).collect();
    let mut parts = vec![terminal::table(&["CLUSTER", "STATE", "VERSION"], &clusters)];

    let names = || overview.clusters.iter().map(|cluster| cluster.name.as_str());
    let object_row = |object: &ObjectRow| {
        let cell = |cluster| match object.clusters.iter().find(|entry| entry.name == cluster) {
            Some(entry) if entry.status.is_empty() && overview.is_down(cluster) => "unknown".to_owned(),
            Some(entry) => entry.state().unwrap_or_else(|| "ok".to_owned()),
            None => "-".to_owned(),
        };
        let state = if object.ready { "Ready" } else { &object.reason };
        [object.title(), state.to_owned()].into_iter().chain(names().map(cell)).collect()
    };
    if !overview.objects.is_empty() {
        let header: Vec<_> = ["OBJECT", "STATE"].into_iter().chain(names()).collect();
        parts.push(terminal::table(&header, &overview.objects.iter().map(object_row).collect::<Vec<_>>()));
    }
    parts.extend(Some(explanations(overview).join("\n")).filter(|lines| !lines.is_empty()));
    parts.join("\n\n")
}

/// Each message once, however many objects have it.
fn explanations(overview: &Overview) -> Vec<String> {
    let mut subjects: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
    for object in overview.objects.iter().filter(|object| !object.ready) {
        if object.is_policy() || !Reason::sums_up_entries(&object.reason) {
            subjects.entry(("", &object.message)).or_default().push(object.title());
        }
        for entry in
            object.clusters.iter().filter(|entry| !entry.message.is_empty() && !overview.explains(object, entry))
        {
            subjects.entry((&entry.name, &entry.message)).or_default().push(object.title());
        }
    }
    let unready = overview.clusters.iter().filter(|cluster| !cluster.ready);
    let clusters = unready.map(|cluster| format!("Cluster {}: {}", cluster.name, cluster.message));
    let objects = subjects.into_iter().map(|((cluster, message), mut objects)| {
        let others = if objects.len() > NAMED { format!(" and {} more", objects.len() - NAMED) } else { String::new() };
        objects.truncate(NAMED);
        let place = if cluster.is_empty() { String::new() } else { format!(" in {cluster}") };
        format!("{}{others}{place}: {message}", objects.join(", "))
    });
    let forbidden = overview.forbidden_types.iter().map(|it| format!("{}: {}", it.name, it.message()));
    clusters.chain(objects).chain(forbidden).collect()
}
