//! A report as text.

use stanchion_control::condition::{Condition, READY};

use super::{Report, Row};
use crate::etcd::mebibytes;
use crate::etcd::operator::HOW_TO_START_ONE;
use crate::terminal;

pub(super) fn render(report: &Report) -> String {
    let mut text = report.name.clone();
    let mut line = |label: &str, value: &str| text.push_str(&format!("\n{:<14}{value}", format!("{label}:")));
    report.error.iter().for_each(|error| line("Error", error));
    if report.has_operator == Some(false) {
        line("Operator", &format!("none runs: {HOW_TO_START_ONE}"));
    }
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
