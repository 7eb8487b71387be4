//! etcd's users and roles, whose changes no watch shows.

use crate::client::needing_leader;
use crate::{Client, Error, wire};

pub struct Users {
    /// Bytes that differ when users or roles do. Before etcd 3.5, they stay the same when a password changes.
    pub description: Vec<u8>,
    /// How many entries the asking has added to etcd's log.
    pub log_entries: u64,
}

impl Client {
    pub async fn users(&self) -> Result<Users, Error> {
        match self.call(wire::AUTH_STATUS, needing_leader(wire::Empty {})).await {
            Ok(status @ wire::AuthStatusResponse { .. }) => {
                Ok(Users { description: prost::Message::encode_to_vec(&status), log_entries: 1 })
            }
            Err(Error::Unsupported) => self.list_users().await,
            Err(error) => Err(error),
        }
    }

    async fn list_users(&self) -> Result<Users, Error> {
        let mut users = Users { description: vec![self.has_authentication().await?.into()], log_entries: 0 };
        let mut ask = async |path, name| {
            let reply: wire::AuthListing = self.call(path, needing_leader(wire::AuthRequest { name })).await?;
            users.description.extend(prost::Message::encode_length_delimited_to_vec(&reply));
            users.log_entries += 1;
            Ok::<_, Error>(reply.entries)
        };
        for (list, get) in [(wire::USER_LIST, wire::USER_GET), (wire::ROLE_LIST, wire::ROLE_GET)] {
            for name in ask(list, Vec::new()).await? {
                ask(get, name).await?;
            }
        }
        Ok(users)
    }
}
