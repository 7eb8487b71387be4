//! The content that text and Markdown share, the most important first.

use crate::Report;
use crate::report::{Action, Counts, Detail, ResourceReport, Sign, StackReport};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Grave,
    Warning,
    Added,
    Removed,
    Faint,
}

pub struct Section {
    pub title: String,
    pub tone: Tone,
    pub body: Body,
}

pub enum Body {
    Sentences(Vec<String>),
    Table {
        header: Vec<&'static str>,
        rows: Vec<(Tone, Vec<String>)>,
    },
    /// Each starts with its sign, as in a diff.
    Listing(Vec<(Tone, String)>),
}

pub fn sections(report: &Report) -> Vec<Section> {
    let changed: Vec<&StackReport> = report.stacks.iter().filter(|stack| stack.has_changes()).collect();
    // With one stack, naming it on every line says nothing.
    let place = |stack: &StackReport, id: &str| {
        if report.stacks.len() > 1 { format!("{}: {id}", stack.name) } else { id.to_owned() }
    };
    let (mut losses, mut failures) = (Vec::new(), Vec::new());
    let (mut rolls, mut permissions, mut rules, mut exports) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for stack in &changed {
        for resource in &stack.resources {
            let name = || place(stack, resource.deployed_id());
            losses.extend(resource.data_loss.iter().map(|why| format!("{} ({}): {why}.", name(), resource.kind)));
            rolls.extend(resource.roll.iter().map(|why| format!("{}: {why}.", place(stack, &resource.id))));
        }
        losses.extend(stack.migration.clone());
        failures.extend(stack.failures.iter().map(|it| format!("{}: {}.", place(stack, &it.id), it.reason)));
        permissions.extend(stack.permissions.iter().map(|it| {
            row(
                it.change,
                [&place(stack, &it.id), &it.effect, &it.actions.join(", "), &it.resource, &it.principal, &it.condition],
            )
        }));
        rules.extend(
            stack
                .rules
                .iter()
                .map(|it| row(it.change, [&place(stack, &it.group), it.direction, &it.ports, &it.peer, &it.condition])),
        );
        exports.extend(stack.removed_exports.iter().map(|export| match export.imported_by.join(", ") {
            importers if importers.is_empty() => place(stack, &export.name),
            importers => {
                format!("{}, still imported by {importers}: the update will fail.", place(stack, &export.name))
            }
        }));
    }
    let section = |title: &str, tone, body| Section { title: title.to_owned(), tone, body };
    let mut sections = vec![
        section("Data loss", Tone::Grave, Body::Sentences(losses)),
        section("The update will fail", Tone::Grave, Body::Sentences(failures)),
        section("Instances that roll", Tone::Warning, Body::Sentences(rolls)),
        section(
            "IAM",
            Tone::Warning,
            table(&["", "In", "Effect", "Action", "Resource", "Principal", "Condition"], permissions),
        ),
        section(
            "Security groups",
            Tone::Warning,
            table(&["", "Group", "Direction", "Ports", "Peer", "Condition"], rules),
        ),
        section("Removed exports", Tone::Warning, Body::Sentences(exports)),
    ];
    sections.extend(changed.into_iter().map(|stack| {
        let names = if stack.sections.is_empty() { stack.name.clone() } else { stack.sections.join(", ") };
        section(&format!("Detected changes in: {names}"), Tone::Plain, Body::Listing(listing(stack)))
    }));
    let gaps = report.gaps.iter().map(|gap| gap.text.clone()).collect();
    sections.push(section("Not compared", Tone::Warning, Body::Sentences(gaps)));
    let (mut stopping, mut waived) = (Vec::new(), Vec::new());
    for finding in report.gate.iter().flat_map(|gate| &gate.findings) {
        let stack = finding.stack.as_ref().filter(|_| report.stacks.len() > 1).map(|name| format!("{name}: "));
        let line = format!("{}{}: {}", stack.unwrap_or_default(), finding.subject(), finding.impact.name());
        match &finding.waived {
            Some(reason) => waived.push(format!("{line}. {}", reason.replace('\n', " "))),
            None => stopping.push(line),
        }
    }
    sections.push(section("Stops the deployment", Tone::Grave, Body::Sentences(stopping)));
    sections.push(section("Waived", Tone::Warning, Body::Sentences(waived)));
    sections.push(section("Notes", Tone::Plain, Body::Sentences(report.notes.clone())));
    sections.retain(|section| match &section.body {
        Body::Sentences(sentences) => !sentences.is_empty(),
        Body::Table { rows, .. } => !rows.is_empty(),
        Body::Listing(_) => true,
    });
    sections
}

pub fn closing(report: &Report) -> String {
    if !report.has_changes() {
        let partly = "Nothing differs in what could be compared, but the comparison is incomplete.";
        return if report.gaps.is_empty() { "No changes." } else { partly }.to_owned();
    }
    let Counts { create, update, replace, may_replace, delete, unknown, renamed, data_loss, rolls } = report.counts();
    let renamed = if renamed > 0 { format!(" ({renamed} renamed)") } else { String::new() };
    let mut line = format!("{create} to create, {update} to update, {replace} to replace{renamed}, {delete} to delete");
    for (count, what) in [(may_replace, "that may be replaced"), (unknown, "with unknown impact")] {
        line.extend((count > 0).then(|| format!(", {count} {what}")));
    }
    line.push('.');
    let possible = report.resources().filter(|(_, it)| it.possible_data_loss).count();
    for (count, what, unit) in [
        (data_loss.saturating_sub(possible), "Data is lost", "resource"),
        (possible, "Data may be lost", "resource"),
        (rolls, "Instances roll", "group"),
    ] {
        line.extend((count > 0).then(|| format!(" {what} in {count} {unit}{}.", if count == 1 { "" } else { "s" })));
    }
    line.extend(report.resources().next().is_none().then_some(" The changes are outside the resources."));
    line.extend((!report.gaps.is_empty()).then_some(" The comparison is incomplete."));
    line
}

fn row<const N: usize>(sign: Sign, cells: [&str; N]) -> (Tone, Vec<String>) {
    let (tone, sign) = if sign == Sign::Added { (Tone::Added, "+") } else { (Tone::Removed, "-") };
    (tone, [sign].into_iter().chain(cells).map(str::to_owned).collect())
}

/// Without the columns that are empty throughout.
fn table(header: &[&'static str], mut rows: Vec<(Tone, Vec<String>)>) -> Body {
    let is_used =
        |column| rows.iter().any(|(_, cells)| cells.get(column).is_some_and(|cell: &String| !cell.is_empty()));
    let used: Vec<bool> = (0..header.len()).map(is_used).collect();
    for (_, cells) in &mut rows {
        let mut used = used.iter();
        cells.retain(|_| used.next() == Some(&true));
    }
    Body::Table {
        header: header.iter().zip(used).filter(|(_, is_used)| *is_used).map(|(title, _)| *title).collect(),
        rows,
    }
}

fn listing(stack: &StackReport) -> Vec<(Tone, String)> {
    let mut lines = Vec::new();
    let mut resources: Vec<&ResourceReport> = stack.resources.iter().collect();
    resources.sort_by_key(|resource| std::cmp::Reverse(resource.action));
    for resource in resources {
        let (tone, action) = match resource.action {
            Action::Create => (Tone::Added, "+ create"),
            Action::Update => (Tone::Warning, "~ update"),
            Action::Unknown => (Tone::Warning, "? unknown"),
            Action::MayReplace => (Tone::Warning, "! may-replace"),
            Action::Replace => (Tone::Grave, "! replace"),
            Action::Delete => (Tone::Grave, "- delete"),
        };
        let (id, kind) = (&resource.id, &resource.kind);
        lines.push(match &resource.previous_id {
            Some(before) => (tone, format!("{action} {before} -> {id} ({kind}): renamed, so destroy and create")),
            None => (tone, format!("{action} {id} ({kind})")),
        });
        let remarks =
            resource.reasons.iter().take(resource.leading_reasons).skip(usize::from(resource.previous_id.is_some()));
        lines.extend(remarks.map(|remark| (Tone::Plain, format!("    {remark}"))));
        resource.changes.iter().for_each(|detail| push_detail(&mut lines, detail));
    }
    if !stack.template.is_empty() {
        lines.push((Tone::Warning, "~ template".to_owned()));
        stack.template.iter().for_each(|detail| push_detail(&mut lines, detail));
    }
    lines
}

fn push_detail(lines: &mut Vec<(Tone, String)>, detail: &Detail) {
    const WIDEST_PAIR: usize = 80;
    let path = &detail.path;
    let effect = detail.effect.map(|effect| format!("  [{effect}]")).unwrap_or_default();
    let effect = detail.when.iter().fold(effect, |effect, when| format!("{effect}  (if {when})"));
    match (&detail.before, &detail.after, &detail.summary) {
        (Some(before), Some(after), _) if before.len() + after.len() > WIDEST_PAIR => lines.extend([
            (Tone::Plain, format!("    {path}:{effect}")),
            (Tone::Removed, format!("-     {before}")),
            (Tone::Added, format!("+     {after}")),
        ]),
        (Some(before), Some(after), _) => lines.push((Tone::Plain, format!("    {path}: {before} -> {after}{effect}"))),
        (Some(before), None, _) => lines.push((Tone::Removed, format!("-   {path}: {before}{effect}"))),
        (None, Some(after), _) => lines.push((Tone::Added, format!("+   {path}: {after}{effect}"))),
        (None, None, Some(summary)) => lines.push((Tone::Plain, format!("    {path}: {summary}{effect}"))),
        (None, None, None) => lines.push((Tone::Plain, format!("    {path}:{effect}"))),
    }
    for file in &detail.files {
        if !file.name.is_empty() {
            lines.push((
                Tone::Plain,
                format!("      {}:{}", file.name, if file.lines.is_none() { " changed" } else { "" }),
            ));
        }
        lines.extend(file.lines.iter().flatten().map(|line| match line.split_at_checked(2) {
            Some(("+ ", text)) => (Tone::Added, format!("+       {text}")),
            Some(("- ", text)) => (Tone::Removed, format!("-       {text}")),
            _ => (Tone::Faint, format!("        {}", line.strip_prefix("  ").unwrap_or(line))),
        }));
    }
}
