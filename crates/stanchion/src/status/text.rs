//! Renders a report as text that fits one screen.

use super::report::{Finding, Report, Section, State};

/// How many of the subjects that share a message are named with it.
const NAMED: usize = 3;
const LINES_A_SECTION: usize = 8;

pub fn render(report: &Report) -> String {
    let urgent = report.sections.iter().filter(|section| section.state.needs_attention());
    let conclusion = match urgent.map(|section| section.name).collect::<Vec<_>>().as_slice() {
        [] => "Nothing needs a person.".to_owned(),
        names => format!("Needs a person: {}.", names.join(", ")),
    };
    let lines = report.sections.iter().flat_map(section).map(|line| line.replace(char::is_control, " "));
    lines.chain([String::new(), conclusion]).collect::<Vec<_>>().join("\n")
}

fn section(Section { name, state, summary, leaders, findings }: &Section) -> Vec<String> {
    let alive = leaders.iter().filter(|leader| leader.alive == Some(true));
    let led = match alive.filter_map(|leader| leader.holder.as_deref()).collect::<Vec<_>>().as_slice() {
        [] => String::new(),
        holders => format!("; led by {}", some_of(holders)),
    };
    let mut lines = vec![format!("{name:<7}{:<11}{summary}{led}", label(*state))];
    let groups = group_by_message(findings);
    for (Finding { state, reason, message, .. }, subjects) in groups.iter().take(LINES_A_SECTION) {
        lines.push(format!("{:<7}{:<11}{}: {message} ({reason})", "", label(*state), some_of(subjects)));
    }
    let unshown: usize = groups.iter().skip(LINES_A_SECTION).map(|(_, subjects)| subjects.len()).sum();
    lines.extend((unshown > 0).then(|| format!("{:<18}and {unshown} more, which `-o json` lists", "")));
    lines
}

/// Each message once, with all its subjects, in the order of the findings.
fn group_by_message(findings: &[Finding]) -> Vec<(&Finding, Vec<&str>)> {
    let (mut groups, mut places) = (Vec::<(&Finding, Vec<&str>)>::new(), std::collections::BTreeMap::new());
    for finding in findings {
        let place = *places.entry((finding.state, &finding.reason, &finding.message)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, subjects)) => subjects.push(&finding.subject),
            None => groups.push((finding, vec![&finding.subject])),
        }
    }
    groups
}

pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let named = names.iter().take(NAMED).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(NAMED) {
        0 => named,
        others => format!("{named} and {others} more"),
    }
}

fn label(state: State) -> &'static str {
    match state {
        State::Note => "note",
        State::Ok => "ok",
        State::Held => "held",
        State::Progress => "progress",
        State::Unknown => "UNKNOWN",
        State::Attention => "ATTENTION",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_findings_fit_one_screen_with_the_most_urgent_first() {
        let alike = (0..2000).map(|n| State::Progress.of(format!("Secret s{n}"), "Pending", "under\nway"));
        let distinct = (0..50).map(|n| State::Note.of("node", "Cordoned", n));
        let findings = distinct.chain(alike).chain([State::Attention.of("cluster a", "Offline", "refused")]).collect();
        let section = Section { name: "fed", summary: "2 clusters".into(), findings, ..Section::default() };
        let text = render(&Report::new(vec![section]));
        let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(
            lines[..3],
            [
                "fed ATTENTION 2 clusters",
                "ATTENTION cluster a: refused (Offline)",
                "progress Secret s0, Secret s1, Secret s2 and 1997 more: under way (Pending)"
            ]
        );
        assert_eq!(lines[9..], ["and 44 more, which `-o json` lists", "", "Needs a person: fed."]);
    }
}
