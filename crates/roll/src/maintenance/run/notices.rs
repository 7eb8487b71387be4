//! Which notices to send: one as a node is begun, rebooted and finished, and one for each new trouble.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::maintenance::api::settings::Templates;
use crate::maintenance::change::Change;
use crate::maintenance::report::{Explanation, Notice, NoticeKind};
use crate::record::{Record, Stage};
use crate::step::Step;

/// The troubles that often pass by themselves, such as while a drain moves Prometheus.
const PASSING: [&str; 5] = ["gate-unknown", "failed", "channel-fails", "sentinel-survived", "roll-unfinished"];
const PASSES_WITHIN: Duration = Duration::from_mins(2);

fn notice(kind: NoticeKind, node: &str, template: Option<&String>, otherwise: String) -> Notice {
    Notice { kind, node: Some(node.to_owned()), message: template.map_or(otherwise, |it| it.replace("%s", node)) }
}

pub fn of_records(before: &Record, after: &Record, templates: &Templates) -> Vec<Notice> {
    let has = |record: &Record, node| record.targets().any(|(other, _)| other == node);
    let begun = after.targets().filter(|(node, target)| target.stage == Stage::Leaving && !has(before, *node));
    let started = begun.map(|(node, target)| {
        let tasks = Vec::from_iter(target.tasks.keys().map(String::as_str)).join(" and ");
        notice(
            NoticeKind::Started,
            node.as_str(),
            templates.started.as_ref(),
            format!("Node {node} is begun, for its {tasks}"),
        )
    });
    let finished = before.targets().filter(|(node, _)| !has(after, *node)).map(|(node, target)| match target.stage {
        Stage::Returning => {
            notice(NoticeKind::Finished, node.as_str(), None, format!("Node {node} is put back into service unchanged"))
        }
        _ if !target.finished => {
            notice(NoticeKind::Finished, node.as_str(), None, format!("Node {node} has been deleted"))
        }
        _ => notice(
            NoticeKind::Finished,
            node.as_str(),
            templates.finished.as_ref(),
            format!("Node {node} is back in service"),
        ),
    });
    finished.chain(started).collect()
}

pub fn of_step(step: &Step, templates: &Templates) -> Option<Notice> {
    let Step::Maintain { change: Change::ConfirmReboot { node, .. } } = step else { return None };
    Some(notice(NoticeKind::Rebooting, node, templates.rebooting.as_ref(), format!("Node {node} is rebooting")))
}

/// Since when each trouble has lasted, until it has been announced. Its words may change meanwhile.
#[derive(Default)]
pub struct Troubles(BTreeMap<(String, Option<String>), Option<Instant>>);

impl Troubles {
    pub fn news(&mut self, troubles: &[Explanation]) -> Vec<Notice> {
        let (before, mut news) = (std::mem::take(&mut self.0), Vec::new());
        for Explanation { code, message, node } in troubles {
            let key = (code.clone(), node.clone());
            let since = before.get(&key).copied().unwrap_or_else(|| Some(Instant::now()));
            let since = self.0.entry(key).or_insert(since);
            if since.take_if(|since| !PASSING.contains(&code.as_str()) || since.elapsed() >= PASSES_WITHIN).is_some() {
                news.push(Notice { kind: NoticeKind::Trouble, node: node.clone(), message: message.clone() });
            }
        }
        news
    }
}
