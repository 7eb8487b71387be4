//! `stanchion etcd status`

mod table;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use stanchion_control::condition::{Condition, READY};
use stanchion_etcd::observe::{most_advanced, probe_endpoints};
use stanchion_etcd::picture::{Probe, Role};
use stanchion_etcd::record::ClusterId;
use stanchion_etcd::run::last_backup;
use stanchion_etcd::snapshot::data_dir::DataDir;

use super::operator::{self, NO_OPERATOR};
use super::target::{ApiFlags, DirectFlags, Found, REFUSED};
use super::with_progress;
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
    /// `None` where that was not asked, or cannot be told.
    has_operator: Option<bool>,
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
        let probed = probe_endpoints(&direct.endpoints, &direct.credentials()?).await?;
        probed.ensure_one_cluster()?;
        if probed.probes.values().all(Result::is_err) && direct.data_dir.is_none() {
            ensure!(probed.refusals() == 0, "{REFUSED}{}", probed.failures());
            bail!(
                "no endpoint answers; a member that restarted without a quorum is silent, so try --data-dir{}",
                probed.failures()
            );
        }
        reports.push(Report { name: "endpoints".into(), ..of_probes(&probed.probes, |url| Some(url.to_owned())) });
    }
    if let Some(path) = &direct.data_dir {
        reports.push(of_data_dir(path)?);
    }
    if !direct.is_given() {
        let clusters = match name {
            Some(name) => vec![api.cluster(&name).await?],
            None => api.clusters(all_namespaces).await?,
        };
        reports = with_progress(join_all(clusters.iter().map(of_cluster))).await;
    }
    match output {
        Format::Json => terminal::result(format_args!("{:#}", json!({"clusters": reports}))),
        Format::Table if reports.is_empty() => {
            terminal::note("No etcd cluster found. Choose a namespace with -n, or all with -A.")
        }
        Format::Table => terminal::result(reports.iter().map(table::render).collect::<Vec<_>>().join("\n\n")),
    }
    Ok(())
}

async fn of_cluster(found: &Found) -> Report {
    let (observation, has_operator) = tokio::join!(found.observe(), operator::is_running(found));
    let mut report = match observation {
        Err(error) => Report { error: Some(format!("{error:#}")), ..Report::default() },
        Ok(observation) => {
            let mut picture = observation.picture;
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
            let report = of_probes(&picture.probes, |name| picture.pods.get(name)?.node.clone());
            Report { cluster_id: report.cluster_id.or(picture.record.cluster_id), ..report }
        }
    };
    report.name = found.key.to_string();
    let conditions = found.object.data.pointer("/status/conditions").cloned();
    report.conditions = conditions.and_then(|conditions| serde_json::from_value(conditions).ok()).unwrap_or_default();
    report.has_operator = has_operator;
    let generation = found.object.metadata.generation;
    let is_behind = found.object.data.pointer("/status/observedGeneration").and_then(Value::as_i64) != generation;
    mark_stale_conditions(&mut report, is_behind);
    report.last_backup = Some(match last_backup(&found.client, &found.key, &found.object).await {
        Ok(Some(status)) => {
            json!({"time": status.get("lastSuccessDate"), "revision": status.get("etcdRevision"), "location": status.get("location")})
        }
        Ok(None) => Value::Null,
        Err(error) => json!({"error": error.to_string()}),
    });
    report
}

/// The conditions are the operator's last word. Where that may no longer hold, `Ready` and `Available` become unknown.
fn mark_stale_conditions(report: &mut Report, is_behind_spec: bool) {
    for condition in report.conditions.iter_mut().filter(|it| [READY, "Available"].contains(&it.kind.as_str())) {
        let (reason, why) = match (report.has_operator, report.has_quorum) {
            (Some(false), _) => ("NoOperator", NO_OPERATOR),
            (_, Some(false)) if condition.is_true() => ("Stale", "the operator has not reported the lost quorum yet"),
            _ if is_behind_spec && condition.is_true() && condition.kind == READY => {
                ("Stale", "the operator has not reported on the latest spec yet")
            }
            _ => continue,
        };
        condition.message = format!("{why}; its last report was {}: {}", condition.reason, condition.message);
        (condition.status, condition.reason) = ("Unknown".to_owned(), reason.to_owned());
    }
}

fn of_probes(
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
        Ok(Probe { status, is_healthy, access_denied, .. }) => Row {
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
            health: match access_denied {
                Some(denial) => format!("in a quorum, but {denial}"),
                None if *is_healthy => "healthy".into(),
                None if status.is_learner => "catching up".into(),
                None => "no quorum".into(),
            },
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
        error: probes
            .values()
            .any(|it| it.as_ref().map_or_else(|it| it.is_access_denied(), |it| it.access_denied.is_some()))
            .then(|| REFUSED.to_owned()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_ready_is_never_shown_as_true() {
        let shown = |has_operator, has_quorum, is_behind| {
            let conditions = vec![Condition::new(READY, true, "Healthy", "3 of 3 members are healthy")];
            let mut report = Report { has_operator, has_quorum, conditions, ..Report::default() };
            mark_stale_conditions(&mut report, is_behind);
            table::render(&report)
        };
        assert!(shown(Some(true), Some(true), false).contains("True (Healthy)"));
        assert!(shown(None, None, false).contains("True (Healthy)"));
        assert!(shown(Some(false), Some(true), false).contains("Unknown (NoOperator)"));
        assert!(shown(None, Some(false), false).contains("Unknown (Stale)"));
        assert!(shown(Some(true), Some(true), true).contains("Unknown (Stale)"));
    }
}
