//! Keeps each self-hosted member's [copy of its certificates](crate::saved_tls) current.

use super::{Planner, Purpose, Step};
use crate::api::{Storage, names};
use crate::fingerprint;
use crate::picture::State;
use crate::saved_tls::Hosts;

impl Planner<'_> {
    /// The addresses to save, and the fingerprint of them and the certificates. `None` if there is nothing to save, or
    /// if an address is not known at the moment.
    fn tls_to_save(&self) -> Option<(Hosts, String)> {
        let certificates = self.picture.certificates.as_ref().filter(|_| self.picture.spec.self_hosted.is_some())?;
        let address = |name: &String| Some((self.picture.dns_name(name), self.pod(name)?.ip.clone()?));
        let hosts: Hosts = self.own_members().iter().map(address).collect::<Option<_>>()?;
        let fingerprint = fingerprint(&format!("{certificates} {hosts:?}"));
        Some((hosts, fingerprint))
    }

    fn members_without_copy(&self, fingerprint: &str) -> Vec<String> {
        let own = self.own_members();
        self.members_where(|name, recorded| {
            own.iter().any(|it| it == name)
                && recorded.data_location.storage() == Some(Storage::Host)
                && recorded.saved_tls.as_deref() != Some(fingerprint)
        })
    }

    pub(super) fn save_certificates_on_nodes(&mut self) {
        let Some((hosts, fingerprint)) = self.tls_to_save().filter(|_| self.picture.can_restore) else { return };
        let unsaved = self.members_without_copy(&fingerprint);
        for (name, copy) in &self.picture.tls_copies {
            let is_wanted = unsaved.contains(name) && copy.fingerprint == fingerprint;
            if is_wanted && copy.has_succeeded {
                self.edit(name, |recorded| recorded.saved_tls = Some(fingerprint.clone()));
            }
            if !copy.is_deleting && (!is_wanted || copy.state == State::Ended) {
                self.independent_steps.push(Step::DeletePod { pod: names::tls_copy(name), uid: copy.uid.clone() });
            }
        }
        for (name, recorded) in self.record.members.iter().filter(|(name, _)| unsaved.contains(name)) {
            if self.is_healthy(name) && !self.picture.tls_copies.contains_key(name) {
                let purpose = Purpose::SaveTls { hosts: hosts.clone(), fingerprint: fingerprint.clone() };
                self.independent_steps.push(self.create_pod(name, recorded, purpose));
            }
        }
    }

    /// A copy that is on its way is no reason to warn.
    pub(super) fn unsaved_certificates_warning(&self) -> Option<String> {
        let unsaved = self.members_without_copy(&self.tls_to_save()?.1);
        let cause = |name: &String| match self.picture.tls_copies.get(name).map(|copy| &copy.state) {
            _ if !self.picture.can_restore => Some("start the operator with --helper-image".to_owned()),
            Some(State::Stuck(why)) => Some(why.clone()),
            _ => None,
        };
        let why = unsaved.iter().find_map(cause)?;
        Some(format!(
            "the certificates are not saved on every node, so members cannot restart without the API server: {why}"
        ))
    }
}
