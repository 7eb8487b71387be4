//! Alarms, defragmentation, compaction, and keeping members apart.

use std::collections::BTreeSet;
use std::time::Duration;

use stanchion_etcd_client::{Alarm, AlarmKind, Status};

use super::{Call, Planner, Quorum, majority};
use crate::picture::Node;
use crate::reason::{Reason, ReasonCode};
use crate::record::Volume;

/// Less than this is not worth blocking a member for.
const LEAST_GAIN: i64 = 64 << 20;
const BETWEEN_DEFRAGMENTATIONS: Duration = Duration::from_hours(1);
/// Under NOSPACE, where etcd's figure for the space in use may be stale or absent.
const BETWEEN_BLIND_ATTEMPTS: Duration = Duration::from_mins(5);

impl<'a> Planner<'a> {
    fn alarms(quorum: Quorum<'a>, kind: AlarmKind) -> Vec<Alarm> {
        quorum.probe.alarms.iter().copied().filter(|alarm| alarm.kind == kind).collect()
    }

    fn disarm(&mut self, quorum: Quorum<'a>, alarms: Vec<Alarm>) -> Reason {
        for alarm in alarms {
            self.call(quorum.via, Call::Disarm(alarm));
        }
        ReasonCode::Maintaining.because("disarming an alarm whose cause is gone")
    }

    /// etcd blames whoever differs from the leader, even if the leader is the corrupt one. So hashes come first.
    pub(super) fn repair_corruption(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (alarms, voters) = (Self::alarms(quorum, AlarmKind::Corrupt), self.voters());
        if alarms.is_empty() {
            return None;
        }
        let hash = |name: &String| self.probe(name)?.hash;
        let sharing =
            |name: &String| voters.iter().filter(|other| hash(name).is_some() && hash(other) == hash(name)).count();
        let (sound, odd): (Vec<_>, Vec<_>) = voters.iter().partition(|name| sharing(name) >= majority(voters.len()));
        let is_blamed =
            |name: &&String| alarms.iter().any(|alarm| self.listed(name).is_some_and(|it| it.id == alarm.member));
        let blamed: Vec<_> = voters.iter().filter(is_blamed).collect();
        let suspect = match (odd.iter().find(|name| hash(name).is_some()), blamed.as_slice()) {
            _ if sound.is_empty() || (voters.len() == 1 && !blamed.is_empty()) => {
                let why = "etcd refuses writes, and no majority of members shows which data is right: restore a backup";
                return Some(ReasonCode::Corrupt.because(why));
            }
            (Some(name), _) => Some((*name).clone()),
            (None, [name]) if voters.len() > 2 => Some((*name).clone()),
            (None, _) => None,
        };
        match suspect {
            Some(name) => {
                self.events.push(("Replacing Corrupt Member", format!("member {name} is corrupt; its volume is kept")));
                self.remove_member(quorum, &name, Volume::Keep)
            }
            None if odd.is_empty() => Some(self.disarm(quorum, alarms)),
            None => Some(ReasonCode::Corrupt.because("etcd refuses writes; waiting for every member's hash")),
        }
    }

    fn may_defragment(&self) -> bool {
        self.picture.spec.defragment.unwrap_or(!self.record.adopted)
    }

    /// Under NOSPACE: compacts if that is on, defragments, and disarms.
    pub(super) fn make_space(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let alarms = Self::alarms(quorum, AlarmKind::NoSpace);
        if alarms.is_empty() {
            return None;
        }
        // With less room than this, the alarm would be back at once.
        let limit = self.picture.spec.quota_bytes() / 10 * 9;
        let is_full = |status: &Status| status.database_bytes > limit;
        let statuses = || self.voters().into_iter().filter_map(|name| Some(&self.probe(&name)?.status));
        // A higher quota in the spec counts only once every member has it.
        if !statuses().any(is_full) && self.next_to_replace().is_none() {
            return Some(self.disarm(quorum, alarms));
        }
        let would_fit = |status: &Status| status.database_bytes_in_use.is_some_and(|in_use| in_use < limit / 10 * 9);
        let pause = |status: &Status| if would_fit(status) { Duration::ZERO } else { BETWEEN_BLIND_ATTEMPTS };
        let remedy = self.compact(quorum).or_else(|| self.defragment(|status| is_full(status).then(|| pause(status))));
        remedy.or_else(|| {
            Some(ReasonCode::NoSpace.because(if self.may_defragment() {
                "etcd refuses writes, and defragmenting does not free enough: delete keys, set \
                 spec.maintenance.keepRevisions, or raise ETCD_QUOTA_BACKEND_BYTES"
            } else {
                "etcd refuses writes: set spec.maintenance.defragment, or raise ETCD_QUOTA_BACKEND_BYTES"
            }))
        })
    }

    /// Routine work, which leaves the cluster Ready.
    pub(super) fn maintain(&mut self, quorum: Quorum<'a>) {
        let pays = |status: &Status| {
            let gain = status.database_bytes - status.database_bytes_in_use?;
            (gain >= LEAST_GAIN && gain >= status.database_bytes / 2).then_some(BETWEEN_DEFRAGMENTATIONS)
        };
        self.compact(quorum).or_else(|| self.defragment(pays));
    }

    fn compact(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let revision = quorum.probe.compact_to?;
        if !Self::alarms(quorum, AlarmKind::NoSpace).is_empty() {
            self.record.members.values_mut().for_each(|recorded| recorded.defragmented = None);
        }
        self.call(quorum.via, Call::Compact { revision });
        Some(ReasonCode::Maintaining.because("compacting"))
    }

    /// One member, and the leader last. `due` gives the time since the last attempt after which another is worth it.
    fn defragment(&mut self, due: impl Fn(&Status) -> Option<Duration>) -> Option<Reason> {
        let is_due = |name: &String| {
            let pause = self.probe(name).and_then(|probe| due(&probe.status));
            let last = self.record.members.get(name).and_then(|recorded| recorded.defragmented);
            pause.is_some_and(|pause| last.is_none_or(|last| self.has_passed(last, pause)))
        };
        let leader = self.leader();
        let candidates = self.own_members().into_iter().filter(|name| self.may_defragment() && is_due(name));
        let name = candidates.min_by_key(|name| leader.as_ref() == Some(name))?;
        self.transfer_leadership(&name).or_else(|| {
            self.call(self.probe_entry(&name)?.0, Call::Defragment);
            let now = self.picture.now;
            self.record_afterwards(&name, |recorded| recorded.defragmented = Some(now));
            Some(ReasonCode::Maintaining.because(format!("defragmenting {name}")))
        })
    }

    /// Adds a member on a free node, or in a free zone, when two share one. The more crowded then goes as surplus.
    pub(super) fn spread(&mut self, quorum: Quorum<'a>) -> Option<Reason> {
        let (policy, nodes, members) = (&self.picture.spec.pod, self.picture.nodes.as_ref()?, self.own_members());
        self.record.full_nodes.retain(|name| nodes.contains_key(name));
        // Whoever wrote an affinity has chosen the places, and adoption restarts nobody.
        let is_adopted = |name: &String| self.pod(name).is_some_and(|pod| pod.metadata.peers.is_none());
        if policy.affinity.is_some() || members.iter().any(is_adopted) {
            return None;
        }
        let taken: BTreeSet<_> = self.record.members.values().filter_map(|recorded| recorded.node.as_ref()).collect();
        let zones: BTreeSet<_> = members.iter().filter_map(|name| self.node_of(name)?.zone()).collect();
        let is_tolerated =
            |taint: &String| policy.tolerations.iter().any(|it| it.key.as_ref().is_none_or(|key| key == taint));
        let fits = |name: &String, node: &Node| {
            let is_selected = policy.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
            let is_free = !taken.contains(name) && !self.record.full_nodes.contains(name);
            node.is_ready && !node.is_leaving && is_free && is_selected && node.taints.iter().all(is_tolerated)
        };
        let (on_node, in_zone) = members.iter().map(|name| self.colocation(name)).max()?;
        let is_new_zone = |node: &Node| node.zone().is_some_and(|zone| !zones.contains(zone));
        let helps = |node: &Node| on_node > 1 || (in_zone > 1 && is_new_zone(node));
        let free = nodes.iter().filter(|(name, node)| fits(name, node) && helps(node));
        let (node, _) = free.max_by_key(|(_, node)| is_new_zone(node))?;
        Some(self.begin_joining(quorum, Some(node.clone())))
    }
}
