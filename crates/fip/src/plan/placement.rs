//! Chooses the node that an address goes to.

use std::collections::BTreeMap;

use super::view::{ClusterView, NodeView};
use crate::picture::{Address, Server};
use crate::reason::{Reason, UnfitReason};

/// Why an address that should move stays where it is.
#[derive(Debug, thiserror::Error)]
pub enum NoTarget {
    #[error("the first round of probes has not ended")]
    FirstProbePending,
    #[error("no other node answers the leader either, so the fault may be on its own side")]
    LeaderCutOff,
    /// How many nodes were rejected for each reason.
    #[error("{}", explain(.0))]
    NoCandidate(BTreeMap<UnfitReason, usize>),
}

pub fn choose<'a>(
    view: &ClusterView<'a>,
    address: &Address,
    reason: Reason,
) -> Result<(NodeView<'a>, &'a Server), NoTarget> {
    let holder = view.holder(address);
    let is_holder = |entry: &NodeView<'_>| holder.is_some_and(|holder| holder.node.name == entry.node.name);
    let others: Vec<_> = view.nodes.iter().filter(|entry| !is_holder(entry)).copied().collect();
    if reason == Reason::ProbeFailed && is_cut_off(view, &others) {
        return Err(NoTarget::LeaderCutOff);
    }

    let still_works = reason.is_planned() && holder.is_some_and(|holder| !view.is_down(&holder));
    let (mut fit, mut rejections) = (Vec::new(), BTreeMap::<UnfitReason, usize>::new());
    for entry in &others {
        match view.check_candidate(entry, address) {
            Ok(_) if still_works && view.is_down(entry) => *rejections.entry(UnfitReason::FailsProbe).or_default() += 1,
            Ok(_) if reason == Reason::ProbeFailed && !is_proven(view, entry) => {
                *rejections.entry(UnfitReason::NotProven).or_default() += 1;
            }
            Ok(server) => fit.push((*entry, server)),
            Err(rejection) => *rejections.entry(rejection).or_default() += 1,
        }
    }
    let awaits_first_probe = |entry: &NodeView<'_>| entry.target.is_some() && entry.streak.is_none();
    if fit.iter().any(|(entry, _)| awaits_first_probe(entry)) {
        return Err(NoTarget::FirstProbePending);
    }

    // The leader's own node answers through any firewall, which must not draw every address to it.
    let are_probes_meaningful = view.nodes.iter().any(|entry| !view.is_own(entry) && entry.passes(1));
    let attempt = view.picture.attempts.get(&address.name());
    let rank = |(entry, server): &(NodeView<'a>, &Server)| {
        let tried = attempt.filter(|attempt| attempt.intent.to == entry.node.name);
        (
            view.is_down(entry),
            are_probes_meaningful && !entry.passes(1),
            // Repeat an attempt that may have worked, and avoid a server where it did not.
            !tried.is_some_and(|attempt| attempt.may_have_succeeded),
            attempt.and_then(|attempt| attempt.failures.get(&entry.node.name)),
            entry.streak.is_some_and(|streak| streak.is_recovering),
            // A replica that cannot put the addresses on its node's interface is not ready.
            !view.picture.pod_nodes.ready.contains(&entry.node.name),
            view.others_on(entry, address),
            view.is_own(entry),
            server.locked,
            &entry.node.name,
        )
    };
    fit.into_iter().min_by_key(rank).ok_or(NoTarget::NoCandidate(rejections))
}

/// Whether it passed in the same rounds in which the holder failed, and has not been down lately.
fn is_proven(view: &ClusterView<'_>, entry: &NodeView<'_>) -> bool {
    entry.passes(view.picture.config.probe_failures) && entry.streak.is_some_and(|streak| !streak.is_recovering)
}

/// Whether all the other machines that used to answer stopped together with the holder. A cluster of two has no such
/// machine. There it must be enough that the leader reaches the API server and the cloud.
fn is_cut_off(view: &ClusterView<'_>, others: &[NodeView<'_>]) -> bool {
    let mut peers = others.iter().filter(|it| !view.is_own(it) && it.node.is_ready && it.has_passed()).peekable();
    peers.peek().is_some() && !peers.any(|peer| peer.passes(view.picture.config.probe_failures))
}

fn explain(rejections: &BTreeMap<UnfitReason, usize>) -> String {
    let counts: Vec<_> = rejections.iter().map(|(rejection, count)| format!("{count} {rejection}")).collect();
    match counts.as_slice() {
        [] => "there is no other node".to_owned(),
        counts => format!("no other node can take it: {}", counts.join(", ")),
    }
}
