//! The preview as text: kops's table and closing line, and between them what kops does not say.

use stanchion_roll::plan::{Forecast, GroupPreview, InstancePreview, Preview};
use stanchion_roll::reason::Reason;

use crate::terminal::table;

/// `rolls` says that the roll follows.
pub fn render(preview: &Preview, rolls: bool) -> String {
    let mut parts = vec![groups(&preview.groups)];
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            parts.push(format!("{title}\n  {}", lines.join("\n  ")));
        }
    };
    let title =
        if preview.resumes { "Left of the unfinished roll, in this order:" } else { "To replace, in this order:" };
    section(title, instances(preview));
    section("Before each control-plane instance goes:", preview.control_plane_checks.clone());
    let owners = [("Service", &preview.balanced_service), ("Ingress", &preview.balanced_ingress)];
    let leaves = |(kind, owner): (&str, &Option<String>)| {
        let how = "where the cloud cannot be asked, --service-balancer-delay passes";
        owner.as_ref().map(|owner| format!("it leaves the load balancer of {kind} {owner}; {how}"))
    };
    section("Before each worker goes:", owners.into_iter().filter_map(leaves).collect());
    section("Would hold the roll up now:", preview.blockers.iter().map(ToString::to_string).collect());
    section("Left out:", preview.left_out.iter().map(|(group, why)| format!("{group}: {why}")).collect());
    if !preview.is_required() {
        parts.push("No rolling-update required.".to_owned());
    } else if !rolls {
        parts.push("Must specify --yes to rolling-update.".to_owned());
    }
    parts.join("\n\n")
}

fn groups(groups: &[GroupPreview]) -> String {
    let mut header = vec!["NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX"];
    header.extend(groups.iter().any(|group| group.nodes.is_some()).then_some("NODES"));
    let row = |group: &GroupPreview| {
        let counts =
            [group.need_update, group.ready, group.min, group.target, group.max].into_iter().chain(group.nodes);
        [group.name.clone(), group.status.to_owned()].into_iter().chain(counts.map(|count| count.to_string())).collect()
    };
    let mut rows: Vec<Vec<String>> = groups.iter().map(row).collect();
    rows.sort();
    table(&header, &rows)
}

pub fn instances(preview: &Preview) -> Vec<String> {
    let mut lines = Vec::new();
    for run in preview.instances.chunk_by(|a, b| a.group == b.group) {
        let group =
            preview.groups.iter().find(|group| run.first().is_some_and(|instance| instance.group == group.name));
        lines.extend(group.map(heading));
        for instance in run {
            lines.push(format!("  {}", describe(instance)));
            lines.extend(details(instance).into_iter().map(|detail| format!("    {detail}")));
        }
    }
    lines
}

/// The worst comes first.
fn details(instance: &InstancePreview) -> Vec<String> {
    let Forecast { surges, waits_for, downtime, losses, staying } = &instance.forecast;
    let is_data = |reason: &&Reason| matches!(reason, Reason::BarePod { .. } | Reason::LocalVolume { .. });
    let (data, obstacles): (Vec<_>, Vec<_>) = instance.blockers.iter().partition(is_data);
    let mut lines: Vec<_> = data.iter().map(|reason| format!("blocked: {reason}")).collect();
    lines.extend(losses.iter().map(|reason| format!("loses: {reason}")));
    lines.extend(downtime.iter().map(|reason| format!("downtime: {reason}")));
    lines.extend(obstacles.into_iter().chain(waits_for).map(|reason| format!("waits: {reason}")));
    lines.extend(instance.warnings.iter().map(|reason| format!("warning: {reason}")));
    let mut unserved = Vec::new();
    for reason in staying {
        match reason {
            Reason::CannotLeave { pod, service: None, .. } => unserved.push(pod.as_str()),
            _ => lines.push(format!("stays: {reason}")),
        }
    }
    lines.extend((!unserved.is_empty()).then(|| format!("stays: the static pods {}", unserved.join(", "))));
    let surges: Vec<_> = surges.iter().map(ToString::to_string).collect();
    lines.extend((!surges.is_empty()).then(|| format!("surges: {}", surges.join(", "))));
    lines
}

fn heading(group: &GroupPreview) -> String {
    let GroupPreview { name, max_surge, max_unavailable, drain_and_terminate, .. } = group;
    let kept = if *drain_and_terminate { "" } else { "; tainted and detached only, as drainAndTerminate is false" };
    format!("{name} (maxSurge {max_surge}, maxUnavailable {max_unavailable}{kept})")
}

fn describe(instance: &InstancePreview) -> String {
    let node = instance.node.as_ref().filter(|node| *node != instance.id.as_str()).map(|node| format!(" ({node})"));
    let under_way = if instance.in_progress { "; already leaving" } else { "" };
    format!("{}{}: {}{under_way}", instance.id, node.unwrap_or_default(), instance.detail)
}
