//! Alarms, defragmentation and compaction.

use std::time::Duration;

use stanchion_etcd_client::{Alarm, AlarmKind, Status};

use super::{Call, Planner, Quorum, Step, majority};
use crate::reason::{Reason, ReasonCode};
use crate::record::{Checkpoint, Volume};
use crate::version::Version;

/// Less than this is not worth blocking a member for.
const LEAST_GAIN: i64 = 64 << 20;
const BETWEEN_DEFRAGMENTATIONS: Duration = Duration::from_hours(1);
/// Under NOSPACE, where etcd's figure for the space in use may be stale or absent.
const BETWEEN_ATTEMPTS_WHEN_FULL: Duration = Duration::from_mins(5);

impl<'a> Planner<'a> {
    fn alarms(quorum: Quorum<'a>, kind: AlarmKind) -> Vec<Alarm> {
        quorum.probe.alarms.iter().copied().filter(|alarm| alarm.kind == kind).collect()
    }

    pub(super) fn is_corrupt(&self) -> bool {
        self.quorum.is_some_and(|quorum| !Self::alarms(quorum, AlarmKind::Corrupt).is_empty())
    }

    /// Before 3.4.16, the readiness probe fails under NOSPACE. Clients must still reach the members to delete keys.
    pub(super) fn keep_clients_connected_when_full(&mut self) {
        // Only the leader is asked for the alarms.
        let Some(quorum) = self.quorum.filter(|quorum| quorum.probe.status.is_leader()) else { return };
        let is_full = !Self::alarms(quorum, AlarmKind::NoSpace).is_empty();
        let is_published = self.picture.client_service_publishes_unready;
        let is_unready = |name: &String| self.is_healthy(name) && self.pod(name).is_some_and(|pod| !pod.is_ready);
        if is_full && !is_published && self.own_members().iter().any(is_unready) {
            self.record.publishes_unready = true;
            self.independent_steps.push(Step::PublishUnready(true));
        } else if !is_full && self.record.publishes_unready && !self.own_members().iter().any(is_unready) {
            self.record.publishes_unready = is_published;
            self.independent_steps.extend(is_published.then_some(Step::PublishUnready(false)));
        }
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
        let (agreeing, differing): (Vec<_>, Vec<_>) =
            voters.iter().partition(|name| sharing(name) >= majority(voters.len()));
        let is_blamed =
            |name: &&String| alarms.iter().any(|alarm| self.listed(name).is_some_and(|it| it.id == alarm.member));
        let blamed: Vec<_> = voters.iter().filter(is_blamed).collect();
        let suspect = match (differing.iter().find(|name| hash(name).is_some()), blamed.as_slice()) {
            _ if agreeing.is_empty() || (voters.len() == 1 && !blamed.is_empty()) => {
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
            None if differing.is_empty() => Some(self.disarm(quorum, alarms)),
            None => Some(ReasonCode::Corrupt.because("etcd refuses writes; waiting for every member's hash")),
        }
    }

    fn may_defragment(&self) -> bool {
        self.picture.spec.defragment.unwrap_or(!self.record.adopted) && self.all_voters(Version::defragments_safely)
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
        let pause = |status: &Status| if would_fit(status) { Duration::ZERO } else { BETWEEN_ATTEMPTS_WHEN_FULL };
        let remedy = self.compact(quorum).or_else(|| self.defragment(|status| is_full(status).then(|| pause(status))));
        remedy.or_else(|| {
            let what_to_do = if !self.all_voters(Version::defragments_safely) {
                "this version can corrupt its data when it defragments: upgrade to 3.4.4 or 3.5.6 at least"
            } else if !self.may_defragment() {
                "defragmenting is off: set spec.maintenance.defragment"
            } else if !self.picture.compacts(&self.record) {
                "defragmenting does not free enough: set spec.maintenance.compact"
            } else if self.picture.spec.keep_revisions.is_some() {
                "compacting does not free enough: delete keys, lower spec.maintenance.keepRevisions"
            } else {
                "the live data does not fit: delete keys"
            };
            Some(
                ReasonCode::NoSpace
                    .because(format!("etcd refuses writes, and {what_to_do}, or raise ETCD_QUOTA_BACKEND_BYTES")),
            )
        })
    }

    /// Routine work, which leaves the cluster Ready.
    pub(super) fn maintain(&mut self, quorum: Quorum<'a>) {
        let pays = |status: &Status| {
            let gain = status.database_bytes - status.database_bytes_in_use?;
            (gain >= LEAST_GAIN && gain >= status.database_bytes / 2).then_some(BETWEEN_DEFRAGMENTATIONS)
        };
        if self.compact(quorum).is_none() && !self.compact_by_age(quorum) && self.released_member().is_none() {
            // A member serves nobody while it is defragmented, and a released one may go at any moment.
            self.defragment(pays);
        }
    }

    /// Compacts up to the checkpoint once that is old enough, and sets the next. Returns whether it compacts.
    ///
    /// So the history that is kept is between one and two times `keep_history` long, and an idle cluster gets no writes.
    fn compact_by_age(&mut self, quorum: Quorum<'a>) -> bool {
        let (spec, revision) = (&self.picture.spec, quorum.probe.status.revision);
        if !self.picture.compacts(&self.record) || spec.keep_revisions.is_some() {
            self.record.compaction = None;
            return false;
        }
        let next = Checkpoint { time: self.picture.now, revision, is_compacted: false };
        let due = match self.record.compaction {
            Some(last) if !last.is_compacted && last.revision <= revision => last,
            last => {
                // Revision 1 is that of an empty cluster.
                if revision > 1 && last.is_none_or(|last| last.revision != revision) {
                    self.record.compaction = Some(next);
                }
                return false;
            }
        };
        if !self.has_passed(due.time, spec.keep_history) || due.revision > self.picture.compaction_limit() {
            return false;
        }
        // If the call is lost, the next checkpoint makes up for it.
        self.record.compaction = Some(Checkpoint { is_compacted: due.revision == revision, ..next });
        self.call(quorum.via, Call::Compact { revision: due.revision });
        true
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
}
