//! Chooses the node that an address goes to.

use std::collections::BTreeMap;

use super::endpoints::LASTING_FAILURES;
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
    if reason == Reason::ProbeFailed && holder.is_some_and(|holder| is_cut_off(view, &holder, &others)) {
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
            Ok(server) => match holder.and_then(|holder| serves_worse(view, address, reason, &holder, entry)) {
                Some(rejection) => *rejections.entry(rejection).or_default() += 1,
                None => fit.push((*entry, server)),
            },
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
    let backends = view.backends(address);
    let rank = |(entry, server): &(NodeView<'a>, &Server)| {
        let tried = attempt.filter(|attempt| attempt.intent.to == entry.node.name);
        let answer = backends.answer_of(entry).unwrap_or_default();
        (
            view.is_down(entry),
            are_probes_meaningful && !entry.passes(1),
            (backends.unserved_on(entry), backends.unserved_later_on(entry)),
            // Repeat an attempt that may have worked, and avoid a server where it did not.
            !tried.is_some_and(|attempt| attempt.may_have_succeeded),
            attempt.and_then(|attempt| attempt.failures.get(&entry.node.name)),
            entry.streak.is_some_and(|streak| streak.is_recovering),
            (!answer.has_passed || view.has_stopped(answer), view.has_stopped(answer)),
            // A replica that cannot put the addresses on its node's interface is not ready.
            backends.is_empty() && !view.picture.pod_nodes.ready.contains(&entry.node.name),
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

/// Why the node would serve the address's Services less well than a holder that is alive, or no better where that is
/// the reason for the move.
fn serves_worse(
    view: &ClusterView<'_>,
    address: &Address,
    reason: Reason,
    holder: &NodeView<'_>,
    entry: &NodeView<'_>,
) -> Option<UnfitReason> {
    if view.is_down(holder) || !(reason.is_planned() || reason == Reason::NodePortFailed) {
        return None;
    }
    let backends = view.backends(address);
    let (here, there) = (backends.unserved_on(holder), backends.unserved_on(entry));
    if there > here || (there == here && reason == Reason::EndpointGone) {
        return Some(UnfitReason::NoEndpoint);
    }
    let answer = backends.answer_of(entry).filter(|_| there == here)?;
    let is_worse = match reason {
        Reason::NodePortFailed => answer.passes < LASTING_FAILURES,
        // A node that has just booted is Ready before its kube-proxy is. A firewall may hide all nodes but our own.
        _ => {
            let may_be_hidden = view.is_own(holder) && answer.failures >= LASTING_FAILURES;
            answer.passes == 0 && !may_be_hidden && backends.answer_of(holder).is_some_and(|streak| streak.passes > 0)
        }
    };
    is_worse.then_some(UnfitReason::NoAnswer)
}

/// Whether all the other machines that used to answer stopped together with the holder. A cluster of two has no such
/// machine. There it must be enough that the leader reaches the API server and the cloud.
///
/// A replica that took the Lease from a leader that had fallen silent has shown that the fault is not its own.
fn is_cut_off(view: &ClusterView<'_>, holder: &NodeView<'_>, others: &[NodeView<'_>]) -> bool {
    if holder.target.is_some_and(|target| view.picture.silent_since_takeover.contains(&target)) {
        return false;
    }
    let limit = view.picture.config.probe_failures;
    let failures = |entry: &NodeView<'_>| entry.streak.map_or(0, |streak| streak.failures);
    let was_down_before = |entry: &NodeView<'_>| failures(entry) > failures(holder).saturating_add(limit);
    let is_peer = |it: &&NodeView<'_>| !view.is_own(it) && it.node.is_ready && it.has_passed() && !was_down_before(it);
    let mut peers = others.iter().filter(is_peer).peekable();
    peers.peek().is_some() && !peers.any(|peer| peer.passes(limit))
}

fn explain(rejections: &BTreeMap<UnfitReason, usize>) -> String {
    let counts: Vec<_> = rejections.iter().map(|(rejection, count)| format!("{count} {rejection}")).collect();
    match counts.as_slice() {
        [] => "there is no other node".to_owned(),
        counts => format!("no other node can take it: {}", counts.join(", ")),
    }
}
