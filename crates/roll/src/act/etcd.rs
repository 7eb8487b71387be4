//! The one write to etcd.

use stanchion_etcd_client::MemberId;

use crate::Error;
use crate::observe::Prober;
use crate::picture::Picture;

/// Asks the member on the node `from` to hand over to the member `to`. One that no longer leads has nothing to do.
pub async fn move_leader(prober: &Prober, picture: &Picture, cluster: &str, from: &str, to: u64) -> Result<(), Error> {
    let member = prober.connect(picture, cluster, from).await.map_err(Error::transient)?;
    match member.client.move_leader(MemberId(to)).await {
        Ok(()) | Err(stanchion_etcd_client::Error::NotLeader) => Ok(()),
        Err(error) => Err(Error::Transient(member.cause_of(error))),
    }
}
