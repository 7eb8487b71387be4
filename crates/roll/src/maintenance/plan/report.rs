//! The survey and the planner's waits, put together for each node.

use std::collections::BTreeMap;

use super::{Own, Survey, target_of};
use crate::maintenance::report::{Entry, Explanation, NodeState, NodeStatus, Report};
use crate::picture::Picture;
use crate::reason::Reason;
use crate::record::{Record, Stage};

const MOST_WAITS: usize = 5;
const MOST_TROUBLES: usize = 100;

impl Survey {
    /// `waits` are those of the planner's latest plan.
    pub fn report(&self, picture: &Picture, record: &Record, waits: &[Reason]) -> Report {
        let waits: Vec<_> = waits.iter().map(Explanation::from).collect();
        let is_busy = record.targets().any(|(_, target)| target.stage != Stage::Queued);
        let of_queue = if is_busy { vec![(&Reason::from(Own::OtherNodesFirst)).into()] } else { waits.clone() };
        // Many nodes wait for the same reason.
        let mut explained: Vec<(&Reason, Explanation)> = Vec::new();
        let mut explain = |reason| match explained.iter().rev().take(MOST_WAITS).find(|(known, _)| *known == reason) {
            Some((_, explanation)) => explanation.clone(),
            None => explained.push_mut((reason, reason.into())).1.clone(),
        };
        let mut entries: BTreeMap<NodeStatus, Vec<String>> = BTreeMap::new();
        for node in picture.cluster.iter().flat_map(|cluster| cluster.nodes.keys()) {
            let due = self.due.get(node).map_or(&[][..], Vec::as_slice);
            let state = match target_of(record, node).filter(|target| target.stage != Stage::Queued) {
                Some(target) if target.finished => NodeState::Recovering,
                Some(_) => NodeState::InProgress,
                None if due.is_empty() => NodeState::UpToDate,
                None => NodeState::Waiting,
            };
            let mut waits_for: Vec<Explanation> = match (state, self.postponed.get(node)) {
                (NodeState::InProgress | NodeState::Recovering, _) => {
                    let is_about_it = |wait: &&Explanation| wait.node.as_ref().is_none_or(|other| other == node);
                    let own = waits.iter().filter(|wait| state == NodeState::Recovering || is_about_it(wait));
                    own.cloned().collect()
                }
                _ if !picture.work.contains_key(node) => Vec::new(),
                (_, Some(reasons)) => reasons.iter().map(Explanation::from).collect(),
                (_, None) => of_queue.clone(),
            };
            if state == NodeState::Waiting {
                waits_for.extend(due.iter().filter_map(|due| due.obstacle()).map(&mut explain));
            }
            waits_for.dedup();
            waits_for.truncate(MOST_WAITS);
            let due = due.iter().map(|due| due.task.name.clone()).collect();
            let status = NodeStatus { state, due, waits_for, next_window: self.next_windows.get(node).copied() };
            entries.entry(status).or_default().push(node.clone());
        }
        Report {
            entries: entries.into_iter().map(|(status, nodes)| Entry { nodes, status }).collect(),
            troubles: self.troubles.iter().take(MOST_TROUBLES).map(Explanation::from).collect(),
        }
    }
}
