//! `stanchion etcd status`

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use stanchion_control::condition::{Condition, READY};
use stanchion_etcd::observe::{most_advanced, probe_endpoints};
use stanchion_etcd::picture::{Probe, Role};
use stanchion_etcd::record::ClusterId;
use stanchion_etcd::run::last_backup;
use stanchion_etcd::snapshot::data_dir::DataDir;

use super::mebibytes;
use super::target::{ApiFlags, DirectFlags, Found};
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub struct Arguments {
    /// Default: every cluster of the namespace
    #[arg(conflicts_with_all = ["endpoints", "data_dir", "all_namespaces"])]
    name: Option<String>,
    #[command(flatten)]
    api: ApiFlags,
    /// Show the clusters of all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    direct: DirectFlags,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    name: String,
    #[serde(rename = "clusterID")]
    cluster_id: Option<ClusterId>,
    /// `None` where nobody was asked or nobody answered: the fault may be on the way to the members.
    has_quorum: Option<bool>,
    members: Vec<Row>,
    alarms: Vec<String>,
    last_backup: Option<Value>,
    conditions: Vec<Condition>,
    error: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    id: Option<String>,
    /// Its node or its endpoint.
    place: Option<String>,
    role: Option<&'static str>,
    health: String,
    version: Option<String>,
    revision: Option<i64>,
    /// Log entries that the leader has and this member lacks.
    lag: Option<u64>,
    database_bytes: Option<i64>,
    database_bytes_in_use: Option<i64>,
}

pub async fn run(Arguments { name, api, all_namespaces, output, direct }: Arguments) -> Result<()> {
    let mut reports = Vec::new();
    if !direct.endpoints.is_empty() {
        let asked = probe_endpoints(&direct.endpoints, direct.tls()?.as_ref()).await?;
        asked.ensure_one_cluster()?;
        if asked.probes.values().all(Result::is_err) && direct.data_dir.is_none() {
            bail!(
                "no endpoint answers; a member that restarted without a quorum is silent, so try --data-dir{}",
                asked.failures()
            );
        }
        reports.push(Report { name: "endpoints".into(), ..of_answers(&asked.probes, |url| Some(url.to_owned())) });
    }
    if let Some(path) = &direct.data_dir {
        reports.push(of_data_dir(path)?);
    }
    if !direct.is_given() {
        let clusters = match name {
            Some(name) => vec![api.cluster(&name).await?],
            None => api.clusters(all_namespaces).await?,
        };
        reports = join_all(clusters.iter().map(of_cluster)).await;
    }
    match output {
        Format::Json => terminal::result(format_args!("{:#}", json!({"clusters": reports}))),
        Format::Table if reports.is_empty() => {
            terminal::note("No etcd cluster found. Choose a namespace with -n, or all with -A.")
        }
        Format::Table => terminal::result(reports.iter().map(render).collect::<Vec<_>>().join("\n\n")),
    }
    Ok(())
}

async fn of_cluster(found: &Found) -> Report {
    let mut report = match found.observe().await {
        Err(error) => Report { error: Some(format!("{error:#}")), ..Report::default() },
        Ok(seen) => {
            let mut picture = seen.picture;
            for (name, pod) in picture.pods.iter().filter(|(_, pod)| pod.role != Role::Survey) {
                let why = pod.failure().map(stanchion_etcd::Error::new);
                picture.probes.extend(
                    why.filter(|_| !matches!(picture.probes.get(name), Some(Ok(_))))
                        .map(|why| (name.clone(), Err(why))),
                );
            }
            let members = picture.record.members.iter().filter(|(_, recorded)| recorded.is_active());
            for (name, _) in members {
                picture
                    .probes
                    .entry(name.clone())
                    .or_insert_with(|| Err(stanchion_etcd::Error::new("it has no running pod")));
            }
            let report = of_answers(&picture.probes, |name| picture.pods.get(name)?.node.clone());
            Report { cluster_id: report.cluster_id.or(picture.record.cluster_id), ..report }
        }
    };
    report.name = found.key.to_string();
    let conditions = found.object.data.pointer("/status/conditions").cloned();
    report.conditions = conditions.and_then(|conditions| serde_json::from_value(conditions).ok()).unwrap_or_default();
    report.last_backup = Some(match last_backup(&found.client, &found.key, &found.object).await {
        Ok(Some(status)) => {
            json!({"time": status.get("lastSuccessDate"), "revision": status.get("etcdRevision"), "location": status.get("location")})
        }
        Ok(None) => Value::Null,
        Err(error) => json!({"error": error.to_string()}),
    });
    report
}

fn of_answers(
    probes: &BTreeMap<String, stanchion_etcd::Result<Probe>>,
    place: impl Fn(&str) -> Option<String>,
) -> Report {
    let best = most_advanced(probes).map(|(_, probe)| probe);
    let listed = best.map(|best| best.members.as_slice()).unwrap_or_default();
    let name_of =
        |id| listed.iter().find(|member| member.id == id && !member.name.is_empty()).map(|member| member.name.clone());
    let leader = probes.values().flatten().find(|probe| probe.is_healthy && probe.status.is_leader());
    let row = |(asked, probe): (&String, &stanchion_etcd::Result<Probe>)| match probe {
        Err(error) => Row {
            name: asked.clone(),
            place: place(asked).filter(|place| place != asked),
            health: error.to_string(),
            ..Row::default()
        },
        Ok(Probe { status, is_healthy, .. }) => Row {
            name: name_of(status.member).unwrap_or_else(|| asked.clone()),
            id: Some(status.member.to_string()),
            place: place(asked),
            role: Some(if status.is_learner {
                "learner"
            } else if status.is_leader() {
                "leader"
            } else {
                "follower"
            }),
            health: if *is_healthy {
                "healthy"
            } else if status.is_learner {
                "catching up"
            } else {
                "no quorum"
            }
            .into(),
            version: Some(status.version.clone()),
            revision: Some(status.revision),
            lag: leader.map(|leader| leader.status.raft_index.saturating_sub(status.raft_index)),
            database_bytes: Some(status.database_bytes),
            database_bytes_in_use: status.database_bytes_in_use,
        },
    };
    let mut members: Vec<Row> = probes.iter().map(row).collect();
    for member in listed {
        let is_shown = |row: &Row| {
            row.name == member.name || member.client_urls.contains(&row.name) || row.id == Some(member.id.to_string())
        };
        if !members.iter().any(is_shown) {
            let health = if member.name.is_empty() { "not started" } else { "not asked" }.to_owned();
            let (id, place) =
                (Some(member.id.to_string()), member.client_urls.iter().chain(&member.peer_urls).next().cloned());
            members.push(Row { name: member.name.clone(), id, place, health, ..Row::default() });
        }
    }
    let alarms = probes.values().flatten().flat_map(|probe| &probe.alarms);
    let alarms = alarms.map(|alarm| {
        format!("{} on {}", alarm.kind, name_of(alarm.member).unwrap_or_else(|| alarm.member.to_string()))
    });
    let mut alarms: Vec<_> = alarms.collect();
    if leader.is_none() {
        // Only the leader is asked for alarms, but from 3.4 every status has them.
        alarms
            .extend(best.iter().flat_map(|best| &best.status.errors).filter(|error| error.contains("alarm")).cloned());
    }
    Report {
        cluster_id: best.map(Probe::cluster_id),
        has_quorum: best.map(|best| best.is_healthy),
        members,
        alarms,
        ..Report::default()
    }
}

fn of_data_dir(path: &Path) -> Result<Report> {
    let data = DataDir::find(path)?;
    let contents = data.read()?;
    let members = contents.members.iter().map(|member| {
        let place = member.client_urls.iter().chain(&member.peer_urls).next().cloned();
        let row = Row {
            name: member.name.clone(),
            id: Some(format!("{:x}", member.id)),
            place,
            health: "not asked".into(),
            ..Row::default()
        };
        if member.id != contents.member_id.0 {
            return row;
        }
        let version =
            contents.cluster_version.as_deref().and_then(|version| Some(format!("{}.x", version.rsplit_once('.')?.0)));
        Row {
            health: "this directory".into(),
            version,
            revision: Some(contents.revision),
            database_bytes: contents.bytes.try_into().ok(),
            ..row
        }
    });
    Ok(Report {
        name: data.member.display().to_string(),
        cluster_id: Some(contents.cluster_id),
        members: members.collect(),
        ..Report::default()
    })
}

fn render(report: &Report) -> String {
    let mut text = report.name.clone();
    let mut line = |label: &str, value: &str| text.push_str(&format!("\n{:<14}{value}", format!("{label}:")));
    report.error.iter().for_each(|error| line("Error", error));
    report.cluster_id.iter().for_each(|id| line("Cluster ID", &id.to_string()));
    report.has_quorum.iter().for_each(|has| line("Quorum", if *has { "yes" } else { "no" }));
    for Condition { kind, status, reason, message, .. } in &report.conditions {
        let is_routine = matches!(
            (kind.as_str(), status.as_str()),
            ("Available", _) | ("SpecSupported" | "Robust" | "BackedUp", "True") | (_, "")
        );
        if kind == READY || !is_routine {
            line(kind, &format!("{status} ({reason}): {message}"));
        }
    }
    if report.has_quorum == Some(true) || !report.alarms.is_empty() {
        line("Alarms", &if report.alarms.is_empty() { "none".to_owned() } else { report.alarms.join(", ") });
    }
    if let Some(backup) = &report.last_backup {
        let field = |name| {
            backup
                .get(name)
                .filter(|value| !value.is_null())
                .map(|value| value.to_string().trim_matches('"').to_owned())
        };
        let parts = [
            field("error"),
            field("time"),
            field("revision").map(|revision| format!("revision {revision}")),
            field("location"),
        ];
        line(
            "Last backup",
            &if backup.is_null() {
                "none".to_owned()
            } else {
                parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
            },
        );
    }
    let cells = |row: &Row| {
        let size = row.database_bytes.map(mebibytes);
        let cells = [
            Some(row.name.clone()).filter(|name| !name.is_empty()),
            row.place.clone(),
            row.role.map(str::to_owned),
            row.version.clone(),
            row.revision.map(|revision| revision.to_string()),
            row.lag.map(|lag| lag.to_string()),
            size,
            row.database_bytes_in_use.map(mebibytes),
            Some(row.health.clone()),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec()
    };
    if report.members.is_empty() {
        return text;
    }
    let header = ["MEMBER", "AT", "ROLE", "VERSION", "REVISION", "LAG", "DB SIZE", "IN USE", "HEALTH"];
    format!("{text}\n\n{}", terminal::table(&header, &report.members.iter().map(cells).collect::<Vec<_>>()))
}
