//! Which request for a restore goes ahead, and why the others do not.

use crate::api::Source;
use crate::picture::{Request, RequestId, V2Keys};
use crate::plan::Planner;
use crate::reason::{Reason, ReasonCode};
use crate::record::{MemberRecord, Stage};
use crate::snapshot::V2_KEYS_ARE_LEFT_OUT;

/// What a confirmation must say when no member has ever answered.
const UNKNOWN_ID: &str = "unknown";

impl Planner<'_> {
    fn is_new_cluster(&self) -> bool {
        self.record.cluster_id.is_none() && !self.members().any(|(_, recorded)| recorded.stage == Stage::Member)
    }

    pub(super) fn choose_request(&mut self) -> Option<Request> {
        let unfinished = self.record.restored.clone().filter(|restored| !restored.is_complete);
        let has_data =
            self.members().any(|(name, recorded)| recorded.stage == Stage::Member && !self.is_lost(name, recorded));
        // A seed without a volume may be lost before any other member has its data.
        let interrupted = unfinished.as_ref().filter(|_| !has_data).map(|restored| &restored.request);

        let mut chosen = None;
        for request in &self.picture.requests {
            let is_interrupted = interrupted == Some(&request.id);
            if self.record.fulfilled.contains(&request.id) && !is_interrupted {
                continue;
            }
            match self.refusal(request).filter(|_| !is_interrupted) {
                Some(refusal) => drop(self.restores.insert(request.id.clone(), refusal)),
                None => chosen = chosen.or(Some(request.clone())),
            }
        }
        let own = |id, source| Request { id, source, confirmation: None, ignores_v2_keys: false };
        let in_spec = self
            .picture
            .spec
            .restore
            .clone()
            .filter(|_| self.is_new_cluster() || interrupted == Some(&RequestId::InSpec));
        chosen
            .or_else(|| in_spec.map(|series| own(RequestId::InSpec, Some(Source::Newest(series)))))
            .or_else(|| (self.may_recover() && !self.is_refused_by_quorum()).then(|| own(RequestId::Automatic, None)))
    }

    fn is_refused_by_quorum(&self) -> bool {
        self.quorum.is_none() && self.may_have_quorum_that_denies_us()
    }

    fn v2_keys_are(&self, wanted: V2Keys) -> bool {
        self.members().any(|(name, _)| self.probe(name).is_some_and(|probe| probe.v2_keys == wanted))
    }

    fn refusal(&mut self, request: &Request) -> Option<Reason> {
        if self.picture.spec.self_hosted.is_some() {
            return Some(ReasonCode::RestoreRefused.because(
                "this etcd stores the Kubernetes API itself, so restore it on its nodes: see the sections on \
                 self-hosted clusters in docs/etcd-recovery.md",
            ));
        }
        let is_under_way = self.record.restore.as_ref().is_some_and(|restore| restore.request == request.id);
        let is_unchecked = !is_under_way && !request.ignores_v2_keys && self.v2_keys_are(V2Keys::Unknown);
        self.refusal_to_replace_data(request).or_else(|| {
            if !request.ignores_v2_keys && self.v2_keys_are(V2Keys::Present) {
                let remedy = "move them to v3, or set spec.ignoreV2Keys to true to go on without them";
                return Some(ReasonCode::RestoreRefused.because(format!("{V2_KEYS_ARE_LEFT_OUT}: {remedy}")));
            }
            let waiting = "waiting for the members to say whether they have keys in the v2 store";
            is_unchecked.then(|| ReasonCode::Restoring.because(waiting))
        })
    }

    /// A recovery needs a lost quorum. Any restore needs a confirmation, unless there is no data to lose.
    fn refusal_to_replace_data(&mut self, request: &Request) -> Option<Reason> {
        let id = self.record.cluster_id.map_or_else(|| UNKNOWN_ID.to_owned(), |id| id.to_string());
        let is_confirmed = request.confirmation.as_ref() == Some(&id);
        let is_recovery = request.source.is_none();
        // Neither v2 keys nor users raise the revision.
        let is_in_use = self.is_refused_by_quorum()
            || self.quorum.is_some_and(|quorum| {
                let is_empty = quorum.probe.status.revision <= 1 && quorum.probe.access_denied.is_none();
                is_recovery || !is_empty || self.v2_keys_are(V2Keys::Present)
            });
        if is_in_use {
            self.record.refused.insert(request.id.clone());
        }
        let was_refused = self.record.refused.contains(&request.id);
        if is_recovery && (was_refused || self.is_new_cluster()) {
            return Some(ReasonCode::RestoreRefused.because("the cluster had not lost its quorum: delete this object"));
        }
        let has_data = |name: &str, member: &MemberRecord| !self.is_lost(name, member) && !self.is_on_fenced_node(name);
        let could_return = self.quorum.is_none() && self.could_form_quorum(has_data);
        let risk = match request.confirmation {
            _ if is_confirmed || self.is_new_cluster() => return None,
            Some(_) => "the confirmation names another cluster",
            None if was_refused || could_return => "a quorum of members had their data when this was asked for",
            None => return None,
        };
        self.record.refused.extend((!is_recovery).then(|| request.id.clone()));
        let remedy = format!("to replace its data, set spec.confirmClusterID to \"{id}\"");
        Some(ReasonCode::ConfirmationRequired.because(format!("{risk}: {remedy}")))
    }
}
