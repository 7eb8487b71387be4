//! The steps of one move: the Lease, the hold on the new node, and the assignment.

use std::time::Duration;

use stanchion_control::write::RequestError;
use tokio::time::timeout;

use super::environment::Environment;
use crate::cloud::{CloudError, ErrorKind};
use crate::picture::ServerId;
use crate::plan::{Move, NodePatch};

const CLAIM_ATTEMPTS: usize = 3;
const CLAIM_TIMEOUT: Duration = Duration::from_secs(2);

pub enum MoveOutcome {
    Assigned,
    /// Somebody moved the address since the last listing, to this server or to none. It was left there.
    FoundOn(Option<ServerId>),
}

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("cannot confirm the Lease: {0}")]
    Lease(RequestError),
    #[error("cannot read the node: {0}")]
    Read(RequestError),
    #[error("the node is no longer fit for it")]
    Unfit,
    #[error("the node keeps changing")]
    Conflicts,
    #[error("the API server gave no answer within {CLAIM_TIMEOUT:?}")]
    TimedOut,
}

/// The listing can be a minute old, and since then a discovered address may have been given to a server outside the
/// cluster. So such an address is read again just before it is moved.
pub async fn perform(
    environment: &impl Environment,
    planned: &Move,
    is_discovered: bool,
) -> Result<MoveOutcome, CloudError> {
    let confirm = async { environment.confirm_lease().await.map_err(ClaimError::Lease) };
    let claimed = timeout(CLAIM_TIMEOUT, futures::future::try_join(confirm, claim(environment, planned))).await;
    claimed.unwrap_or(Err(ClaimError::TimedOut)).map_err(|why| CloudError::new(ErrorKind::NotSent, why))?;
    if is_discovered {
        let holder = environment.holder(&planned.address).await?;
        if holder != planned.address.server {
            return Ok(MoveOutcome::FoundOn(holder));
        }
    }
    environment.assign(&planned.address, &planned.server).await.map(|()| MoveOutcome::Assigned)
}

/// Makes sure, on a fresh reading, that the target is not leaving, and puts the hold on it. Since this needs the API
/// server, nothing moves during its outage.
async fn claim(environment: &impl Environment, planned: &Move) -> Result<(), ClaimError> {
    let patch = &planned.claim;
    for _ in 0..CLAIM_ATTEMPTS {
        let read = environment.node(&patch.node).await.map_err(ClaimError::Read)?;
        if !read.can_carry_traffic() || read.is_leaving {
            return Err(ClaimError::Unfit);
        }
        match environment.patch_node(&NodePatch { resource_version: read.resource_version, ..patch.clone() }).await {
            // An address that is down does not queue behind the other claims on the node that it goes to.
            Err(RequestError::Refused { code: 409, .. }) if planned.reason.is_planned() => {}
            // The move matters more than the hold, which a later plan writes.
            _ => return Ok(()),
        }
    }
    Err(ClaimError::Conflicts)
}
