//! Remembers the writes to Services until the watch shows them, so that no address is given twice in between.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use stanchion_control::write::RequestError;
use tokio::time::Instant;

use crate::plan::ServiceUpdate;
use crate::service::Service;

/// A write is not repeated for this long, unless the Service changes.
const REPEAT_DELAY: Duration = Duration::from_secs(5);
/// However many Services there are, their writes must not hold up a renewal or a move.
const MOST_A_SECOND: usize = 20;

#[derive(Default)]
pub struct ServiceWrites {
    /// By the Service's UID.
    sent: BTreeMap<String, Sent>,
    /// When each write of the last second was sent, whether or not the watch shows it.
    recent: Vec<Instant>,
}

struct Sent {
    update: ServiceUpdate,
    at: Instant,
    error: Option<String>,
}

impl ServiceWrites {
    /// The addresses that each Service may have by now. Once it shows another version, the write has taken effect or
    /// never will.
    pub fn offered(&mut self, services: &[Service]) -> BTreeMap<String, Vec<IpAddr>> {
        let versions: BTreeMap<_, _> = services.iter().map(|it| (&it.uid, &it.resource_version)).collect();
        self.sent.retain(|uid, sent| versions.get(uid) == Some(&&sent.update.resource_version));
        self.sent.iter().map(|(uid, sent)| (uid.clone(), sent.update.addresses.clone())).collect()
    }

    /// Returns those that are to be sent now.
    pub fn start(&mut self, mut updates: Vec<ServiceUpdate>) -> Vec<ServiceUpdate> {
        self.recent.retain(|at| at.elapsed() < Duration::from_secs(1));
        updates.retain(|update| self.sent.get(&update.uid).is_none_or(|sent| sent.at.elapsed() >= REPEAT_DELAY));
        updates.sort_by_key(|update| self.sent.get(&update.uid).map(|sent| sent.at));
        updates.truncate(MOST_A_SECOND.saturating_sub(self.recent.len()));
        self.recent.extend(updates.iter().map(|_| Instant::now()));
        for update in &updates {
            let error = self.sent.remove(&update.uid).and_then(|sent| sent.error);
            self.sent.insert(update.uid.clone(), Sent { update: update.clone(), at: Instant::now(), error });
        }
        updates
    }

    /// After a 404 or a 409 the changed Service is planned again.
    pub fn finish(&mut self, uid: &str, outcome: Result<(), RequestError>) {
        if let Some(Sent { update: ServiceUpdate { namespace, name, .. }, error, .. }) = self.sent.get_mut(uid) {
            let failure = outcome.err().filter(|error| !matches!(error.code(), Some(404 | 409)));
            *error = failure.map(|why| format!("cannot write the status of the Service {namespace}/{name}: {why}"));
        }
    }

    pub fn first_error(&self) -> Option<String> {
        self.sent.values().find_map(|sent| sent.error.clone())
    }
}
