//! Finds the most advanced copy of the data of a cluster that has lost its quorum.

use super::{DELETION_TIMEOUT, SURVIVOR_TIMEOUT};
use crate::api::{Source, names};
use crate::ids::RequestId;
use crate::picture::{Pod, State};
use crate::plan::{Planner, Purpose, delete};
use crate::reason::{Reason, ReasonCode};
use crate::record::{DataLocation, MemberRecord, Restore};

/// Why a volume has not been read.
enum Unread {
    Pending,
    /// No node can mount it.
    OutOfReach,
}

impl Planner<'_> {
    pub(super) fn choose_survivor(&mut self, restore: &Restore) -> Result<Source, Reason> {
        // At one revision, the last of these wins: a live member, then a volume, then a backup.
        let mut found = Vec::new();
        let listing = match &self.picture.newest_backup {
            None => return Err(ReasonCode::Restoring.because("looking for the most advanced copy of the data")),
            Some(listing) => listing.as_ref(),
        };
        let backup = listing.ok().and_then(Option::as_ref);
        found.extend(backup.map(|backup| ((backup.revision, 0), backup.source.clone())));

        // Only a person may decide to go on without a copy that could be the best.
        let is_asked_for = restore.request != RequestId::Automatic;
        let mut unread = listing.err().map(ToString::to_string).filter(|_| !is_asked_for);
        for (name, recorded) in
            self.record.members.clone().into_iter().filter(|(_, recorded)| recorded.is_active() && recorded.is_ours())
        {
            let address = self.pod(&name).and_then(|pod| pod.ip.as_ref());
            // The seed cannot log in to a member that is in no quorum.
            let probe = self.picture.probes.get(&name);
            let needs_login =
                probe.is_some_and(|it| it.as_ref().map_or_else(|it| it.is_access_denied(), |it| it.withholds_snapshot));
            if let Some((probe, ip)) = self.probe(&name).zip(address).filter(|_| !needs_login) {
                let (url, server_name) = (self.picture.client_url(ip), Some(self.picture.dns_name(&name)));
                found.push(((probe.status.revision, 2), Source::Member { name, url, server_name }));
            } else if recorded.data_location == DataLocation::Claim && !self.is_lost(&name, &recorded) {
                let node = self.pod(&name).filter(|pod| pod.is_live()).and_then(|pod| pod.node.clone());
                match self.survey(&name, MemberRecord { node: node.clone(), ..recorded }) {
                    // At revision 1, nothing has been written.
                    Ok(revision) => {
                        found.extend((revision > 1).then_some(((revision, 1), Source::Claim { name, node })))
                    }
                    Err(Unread::OutOfReach) if is_asked_for || self.is_on_fenced_node(&name) => {}
                    Err(_) if is_asked_for && self.has_passed(restore.since, SURVIVOR_TIMEOUT) => {}
                    Err(_) => unread = Some(format!("the volume of {name} has not been read")),
                }
            } else if needs_login && !is_asked_for {
                unread =
                    Some(format!("{name} has no volume, and gives its data only after a login, which needs a quorum"));
            }
        }
        if let Some(unread) = unread {
            return Err(
                ReasonCode::Restoring.because(format!("looking for the most advanced copy of the data: {unread}"))
            );
        }
        let best = found.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, source)| source);
        best.ok_or_else(|| {
            let none = "no backup is known to be of this cluster: name one with `stanchion etcd restore`";
            let backups = listing.err().map_or_else(|| none.to_owned(), ToString::to_string);
            ReasonCode::DataLost.because(format!("no member's data can be read, and {backups}"))
        })
    }

    /// The revision on a member's volume. One that restarts without a quorum serves nobody, so it cannot be asked.
    fn survey(&mut self, name: &str, recorded: MemberRecord) -> Result<i64, Unread> {
        match self.pod(&names::survey(name)) {
            Some(Pod { report: Some(report), .. }) => return Ok(report.revision),
            Some(pod) if !self.has_passed(pod.created, DELETION_TIMEOUT) || pod.deletion.is_some() => {}
            Some(Pod { state: State::Unschedulable(_), .. }) => return Err(Unread::OutOfReach),
            Some(pod) => self.independent_steps.extend((pod.state == State::Ended).then(|| delete(pod))),
            None => self.independent_steps.push(self.create_pod(name, &recorded, Purpose::Survey)),
        }
        Err(Unread::Pending)
    }
}
