//! etcd's users and roles, whose changes no watch shows.
//!
//! etcd 3.5 has a call for this, `AuthStatus`. It is never made: it goes into the log, and a member that still runs 3.4
//! crashes on that entry.

use crate::client::{needing_leader, with_timeout};
use crate::{Client, Error, wire};

const REVISION_METRIC: &str = "etcd_debugging_auth_revision ";
const LONGEST_METRICS: u64 = 1 << 20;

/// Two of these differ when users or roles do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Users {
    pub has_authentication: bool,
    /// The revision of users and roles. Where the member does not tell that, a listing, which misses a new password.
    pub description: Vec<u8>,
}

impl Client {
    /// With how many entries the asking has added to etcd's log. `earlier` is this cluster's last answer.
    pub async fn users(&self, earlier: Option<&Users>) -> Result<(Users, u64), Error> {
        let metrics = match with_timeout(self.deadline, self.socket.get("/metrics", LONGEST_METRICS)).await {
            Err(Error::Unsupported) => String::new(),
            reply => reply?.1,
        };
        let revision = metrics.lines().find(|line| line.starts_with(REVISION_METRIC));
        let (description, entries) = match revision {
            Some(revision) => (revision.into(), 0),
            None => self.list_users().await?,
        };
        // Turning authentication off raises the revision. While it is on, asking puts a warning into etcd's output.
        let is_still_on = earlier.is_some_and(|it| it.has_authentication && it.description == description);
        let has_authentication = (is_still_on && revision.is_some()) || self.has_authentication().await?;
        Ok((Users { has_authentication, description }, entries))
    }

    async fn list_users(&self) -> Result<(Vec<u8>, u64), Error> {
        let (mut description, mut entries) = (Vec::new(), 0);
        for (list, get) in [(wire::USER_LIST, wire::USER_GET), (wire::ROLE_LIST, wire::ROLE_GET)] {
            let names = self.ask_about_users(list, Vec::new(), &mut description).await?;
            entries += 1 + names.len() as u64;
            for name in names {
                self.ask_about_users(get, name, &mut description).await?;
            }
        }
        Ok((description, entries))
    }

    async fn ask_about_users(
        &self,
        path: &'static str,
        name: Vec<u8>,
        replies: &mut Vec<u8>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let reply: wire::AuthListing = self.call(path, needing_leader(wire::AuthRequest { name })).await?;
        replies.extend(prost::Message::encode_length_delimited_to_vec(&reply));
        if replies.len() > crate::client::USUAL_REPLY_BYTES {
            return Err(Error::TooLarge);
        }
        Ok(reply.entries)
    }
}
