//! etcd's leases, which delete their keys when they run out.

use http::uri::PathAndQuery;
use tonic_prost::ProstCodec;

use crate::client::needing_leader;
use crate::{Client, Error, wire};

impl Client {
    /// A lease of this ID that exists already is left as it is.
    pub async fn grant_lease(&self, id: i64, seconds: i64) -> Result<(), Error> {
        match self.execute(wire::LEASE_GRANT, wire::LeaseGrantRequest { ttl: seconds, id }).await {
            Err(error) if error.says("lease already exists") => Ok(()),
            result => result,
        }
    }

    pub async fn revoke_lease(&self, id: i64) -> Result<(), Error> {
        self.execute(wire::LEASE_REVOKE, wire::LeaseRequest { id }).await
    }

    /// The seconds that it was granted with. `None` if it has ended.
    pub async fn lease_ttl(&self, id: i64) -> Result<Option<i64>, Error> {
        match self.call(wire::LEASE_TIME_TO_LIVE, needing_leader(wire::LeaseRequest { id })).await {
            Ok(wire::LeaseTimeToLiveResponse { granted_ttl }) => Ok((granted_ttl > 0).then_some(granted_ttl)),
            Err(error) if error.is_lease_gone() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gives each of these leases its whole TTL again, unless it has ended.
    pub async fn renew_leases(&self, ids: Vec<i64>) -> Result<(), Error> {
        let renew = |request: tonic::Request<Vec<wire::LeaseRequest>>| async {
            let (requests, path) =
                (request.map(futures::stream::iter), PathAndQuery::from_static(wire::LEASE_KEEP_ALIVE));
            let mut replies = self.ready().await?.streaming(requests, path, ProstCodec::default()).await?.into_inner();
            while let Some(wire::Empty {}) = replies.message().await? {}
            Ok(())
        };
        let requests = ids.into_iter().map(|id| wire::LeaseRequest { id }).collect();
        self.send_logged_in(tonic::Request::new(requests), renew).await
    }
}
