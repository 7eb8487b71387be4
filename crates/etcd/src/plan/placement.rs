//! Which nodes a member may go to, and keeping members apart.

use std::collections::BTreeSet;

use super::{Planner, Quorum};
use crate::picture::Node;
use crate::reason::Reason;
use crate::record::Stage;

impl<'a> Planner<'a> {
    /// The nodes that this member's next pod must not be scheduled to.
    pub(super) fn nodes_to_avoid(&self, name: &str) -> BTreeSet<String> {
        let Some(recorded) = self.record.members.get(name) else { return BTreeSet::new() };
        let can_move = self.quorum.is_some() && self.picture.claims.get(name).is_some_and(|claim| claim.can_move);
        let is_new = matches!(recorded.stage, Stage::Founding | Stage::Joining);
        // A voter that the quorum is waiting for goes wherever it can.
        if self.is_awaited(recorded) || !(is_new || recorded.is_released() || can_move) {
            return BTreeSet::new();
        }
        let is_avoided = |node: &Node| node.is_leaving || (is_new && self.would_expose_plain_text(node));
        let nodes = self.nodes().filter(|(_, node)| is_avoided(node)).map(|(name, _)| name.clone());
        // The member that is being replaced may yet return, and then needs its node.
        let failed = self.failed_member().filter(|_| is_new).and_then(|failed| self.record.members.get(&failed));
        let reserved = failed.filter(|it| it.stopped_for_replacement.is_none()).and_then(|it| it.node.clone());
        nodes.chain(reserved).collect()
    }

    /// Whether a self-hosted member on this node would serve without TLS on a public address, without the opt-in.
    pub(super) fn would_expose_plain_text(&self, node: &Node) -> bool {
        node.has_public_address() && self.refuses_public_addresses()
    }

    pub(super) fn refuses_public_addresses(&self) -> bool {
        let spec = &self.picture.spec;
        spec.has_plain_text() && spec.self_hosted.as_ref().is_some_and(|hosted| !hosted.allow_public_plain_text)
    }

    /// What to add to the scheduler's message, where the operator's own choices may be the cause.
    pub(super) fn scheduling_hint(&self) -> &'static str {
        if self.nodes().any(|(_, node)| self.would_expose_plain_text(node)) {
            " Nodes with a public address need spec.TLS, or spec.selfHosted.allowPublicPlainText."
        } else if self.members().any(|(name, it)| !it.is_active() && self.picture.claims.contains_key(name)) {
            " The claim of a removed member is kept until this one has joined: delete it if its volume is needed."
        } else {
            ""
        }
    }

    fn nodes(&self) -> impl Iterator<Item = (&'a String, &'a Node)> + use<'a> {
        self.picture.nodes.iter().flat_map(|nodes| nodes.iter())
    }

    fn has_member(&self, node: &String) -> bool {
        self.members().any(|(_, recorded)| recorded.is_active() && recorded.node.as_ref() == Some(node))
    }

    /// The nodes that could take another member, as far as can be told without the scheduler.
    pub(super) fn free_nodes(&self) -> impl Iterator<Item = (&'a String, &'a Node)> {
        let (spec, policy) = (&self.picture.spec, &self.picture.spec.pod);
        let is_tolerated = |taint: &String| {
            policy.tolerations.iter().any(|it| it.key.as_ref().is_none_or(|key| key == taint || key.is_empty()))
        };
        self.nodes().filter(move |(name, node)| {
            node.is_ready
                && !node.is_leaving
                && policy.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                && node.taints.iter().all(is_tolerated)
                && !self.would_expose_plain_text(node)
                && !(spec.needs_separate_nodes() && self.has_member(name))
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.free_nodes().next().is_some()
    }

    /// Adds a member on a free node, or in a free zone, when two share one. One of those two then goes as surplus.
    pub(super) fn spread(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (nodes, members) = (self.picture.nodes.as_ref()?, self.own_members());
        self.record.full_nodes.retain(|name| nodes.contains_key(name));
        // Whoever wrote an affinity has chosen the places, and adoption restarts nobody.
        let is_adopted = |name: &String| self.pod(name).is_some_and(|pod| pod.metadata.peers.is_none());
        if self.picture.spec.pod.affinity.is_some()
            || members.iter().any(is_adopted)
            || self.released_member().is_some()
        {
            return None;
        }
        let zones: BTreeSet<_> = members.iter().filter_map(|name| self.node_of(name)?.zone()).collect();
        let (on_node, in_zone) = members.iter().map(|name| self.colocation(name)).max()?;
        let is_new_zone = |node: &Node| node.zone().is_some_and(|zone| !zones.contains(zone));
        let helps = |node: &Node| on_node > 1 || (in_zone > 1 && is_new_zone(node));
        let is_empty = |name: &String| !self.has_member(name) && !self.record.full_nodes.contains(name);
        let better = self.free_nodes().filter(|(name, node)| is_empty(name) && helps(node));
        let (node, _) = better.max_by_key(|(_, node)| is_new_zone(node))?;
        Some(self.begin_joining(quorum, Some(node.clone())))
    }

    /// How many members share this one's node, and how many its zone.
    pub(super) fn colocation(&self, name: &str) -> (usize, usize) {
        let node = |name: &str| self.record.members.get(name).and_then(|recorded| recorded.node.clone());
        let zone = |name: &str| self.node_of(name).and_then(Node::zone).cloned();
        let sharing = |place: &dyn Fn(&str) -> Option<String>| {
            self.own_members().iter().filter(|other| place(name).is_some() && place(other) == place(name)).count()
        };
        (sharing(&node), sharing(&zone))
    }
}
