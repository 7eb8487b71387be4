//! `validate cluster`, with kops's tables, JSON and exit codes.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use stanchion_input::go::parse_duration;
use stanchion_roll::api::Role;
use stanchion_roll::api::options::Selection;
use stanchion_roll::picture::{Group, Manifest, Picture, Readiness};
use stanchion_roll::record::Record;
use stanchion_roll::run::live::{GroupSource, LiveEnvironment, ObserveError, ProbeSettings, Setup};
use stanchion_roll::validate::{Kind, Validation};

use super::cluster_flags::{ClusterFlags, check_groups_exist};
use crate::go_bool::GoBool;
use crate::{logging, terminal};

#[derive(Args)]
pub struct ValidateFlags {
    #[arg(short, long, value_enum, default_value_t = Format::Table, value_name = "FORMAT")]
    output: Format,
    /// How long to wait for the cluster to become healthy
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    wait: Duration,
    /// Validations that must pass in a row; more than 1 needs --wait
    #[arg(long, default_value_t = 0)]
    count: u32,
    /// The time between validations
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_duration)]
    interval: Duration,
    /// Workers that may be absent or not ready
    #[arg(long, default_value_t = 0, value_name = "COUNT")]
    max_unready_nodes: usize,
    /// Check only nodes and pods, for a cluster that is not on AWS
    #[arg(long, go_bool = false)]
    no_cloud: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

pub async fn run(flags: ValidateFlags) -> anyhow::Result<ExitCode> {
    logging::init(flags.cluster.verbosity);
    ensure!(flags.count <= 1 || !flags.wait.is_zero(), "--count above 1 needs --wait");
    let (name, group_source) = if flags.no_cloud {
        let group_source = GroupSource::Nodes { cluster: flags.cluster.given_name()?, selector: None, command: None };
        (flags.cluster.name().unwrap_or_default(), group_source)
    } else {
        (flags.cluster.name()?, flags.cluster.cloud_group_source()?)
    };
    let setup =
        Setup { group_source, access: flags.cluster.access(), cloud_only: false, probes: ProbeSettings::default() };
    let mut environment = LiveEnvironment::open(setup).await?;
    if flags.output == Format::Table {
        terminal::result(format_args!("Validating cluster {name}\n"));
    }

    let (started, mut passes) = (Instant::now(), 0);
    loop {
        let healthy = match environment.picture(&Record::default()).await {
            Ok(picture) => report(&flags, &name, &picture)?,
            Err(error @ ObserveError::PlaceholderDns { .. }) => {
                print(&flags, &name, &[], &Validation::of_placeholder_dns(error.to_string()))?
            }
            Err(error) if flags.wait.is_zero() => return Err(error.into()),
            Err(error) => {
                tracing::warn!("will retry: {error}");
                false
            }
        };
        passes = if healthy { passes + 1 } else { 0 };
        // A run of passes that began in time may finish.
        match (healthy, flags.wait.saturating_sub(started.elapsed())) {
            (true, _) if passes >= flags.count => return Ok(ExitCode::SUCCESS),
            (true, _) => tokio::time::sleep(flags.interval).await,
            (false, _) if flags.wait.is_zero() => bail!("validation failed: cluster not yet healthy"),
            (false, Duration::ZERO) => bail!("validation failed: wait time exceeded during validation"),
            (false, time_left) => tokio::time::sleep(flags.interval.min(time_left)).await,
        }
    }
}

/// Prints one validation, and returns whether it passed.
fn report(flags: &ValidateFlags, name: &str, picture: &Picture) -> anyhow::Result<bool> {
    let selection = flags.cluster.selection();
    check_groups_exist(&selection, picture)?;
    let groups: Vec<_> = picture.groups.iter().filter(|group| is_chosen(&selection, group)).collect();
    ensure!(!groups.is_empty(), "no instance group to validate");
    let mut validation = Validation::of(picture);
    if !selection.is_everything() {
        validation.restrict_to(|group| is_chosen(&selection, group));
    }
    validation.tolerate_unready_workers(flags.max_unready_nodes);
    print(flags, name, &groups, &validation)
}

/// The groups and the roles add up, where a roll takes only what is in both.
fn is_chosen(selection: &Selection, group: &Group) -> bool {
    selection.is_everything() || selection.groups.contains(&group.name) || selection.roles.contains(&group.role)
}

fn print(flags: &ValidateFlags, name: &str, groups: &[&Group], validation: &Validation<'_>) -> anyhow::Result<bool> {
    let report = Report::of(validation);
    terminal::result(match flags.output {
        Format::Table => report.tables(name, groups),
        Format::Json => serde_json::to_string(&report)?,
        Format::Yaml => serde_saphyr::to_string(&report)?.trim_end().to_owned(),
    });
    Ok(report.failures.is_empty())
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failures: Vec<FailureReport<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<NodeReport<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FailureReport<'a> {
    r#type: Kind,
    name: &'a str,
    message: &'a str,
    /// In the shape of an InstanceGroup, as kops prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_group: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    zone: &'a str,
    role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<&'a String>,
    status: Readiness,
}

impl<'a> Report<'a> {
    fn of(validation: &'a Validation<'_>) -> Self {
        #[derive(Serialize)]
        struct Spec<'a> {
            role: Role,
            #[serde(flatten)]
            manifest: &'a Manifest,
        }
        let instance_group = |group: &Group| serde_json::json!({"metadata": {"name": group.name}, "spec": Spec { role: group.role, manifest: &group.manifest }});
        let failures = validation.failures.iter().map(|failure| FailureReport {
            r#type: failure.kind,
            name: &failure.name,
            message: &failure.message,
            instance_group: failure.group.filter(|_| !failure.cluster_wide).map(instance_group),
        });
        let nodes = validation.nodes.iter().map(|joined| NodeReport {
            name: &joined.node.name,
            zone: joined.node.zone(),
            role: joined.group.role.node_label(),
            hostname: joined.node.labels.get("kubernetes.io/hostname"),
            status: joined.node.readiness,
        });
        Self { failures: failures.collect(), nodes: nodes.collect() }
    }

    fn tables(&self, cluster: &str, groups: &[&Group]) -> String {
        let section = |title: &str, header: &[&str], mut rows: Vec<Vec<String>>| {
            rows.sort();
            format!("{title}\n{}", terminal::table(header, &rows))
        };
        let size = |size: Option<usize>| size.map_or_else(|| "-".to_owned(), |size| size.to_string());
        let groups = groups.iter().map(|Group { name, role, manifest, .. }| {
            let Manifest { machine_type, min_size, max_size, subnets } = manifest;
            vec![
                name.clone(),
                role.to_string(),
                machine_type.clone(),
                size(*min_size),
                size(*max_size),
                subnets.join(","),
            ]
        });
        let nodes =
            self.nodes.iter().map(|node| vec![node.name.to_owned(), node.role.clone(), format!("{:?}", node.status)]);
        let failures = self
            .failures
            .iter()
            .map(|failure| vec![failure.r#type.to_string(), failure.name.to_owned(), failure.message.to_owned()]);

        let mut parts = vec![
            section("INSTANCE GROUPS", &["NAME", "ROLE", "MACHINETYPE", "MIN", "MAX", "SUBNETS"], groups.collect()),
            section("NODE STATUS", &["NAME", "ROLE", "READY"], nodes.collect()),
        ];
        if self.failures.is_empty() {
            parts.push(format!("Your cluster {cluster} is ready"));
        } else {
            parts.extend([
                section("VALIDATION ERRORS", &["KIND", "NAME", "MESSAGE"], failures.collect()),
                "Validation Failed".to_owned(),
            ]);
        }
        parts.join("\n\n")
    }
}
