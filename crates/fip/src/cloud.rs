//! The client for Hetzner or AWS, and its errors. Its reads are in `observe`, and its one write is in `act`.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use stanchion_aws as aws;
use stanchion_hetzner as hetzner;

use crate::api::config::Provider;

/// Asked before each request. It returns false once this replica is no longer the leader.
pub(crate) type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

const AWS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum Cloud {
    Hetzner(hetzner::Client),
    Aws(aws::Client, Permit),
}

impl Cloud {
    /// Makes no request to the cloud's API.
    pub async fn new(provider: &Provider) -> Result<Self, CloudError> {
        Ok(match provider {
            Provider::Hetzner { endpoint, token, backoff } => {
                Self::Hetzner(hetzner::Client::new(endpoint, token, *backoff)?)
            }
            Provider::Aws => {
                // The client's own retries would not ask the permit.
                let once =
                    aws::RetryPolicy { attempts: 1, request_timeout: AWS_TIMEOUT, ..aws::RetryPolicy::default() };
                let settings = aws::Settings::from_env(None).await.with_retry_policy(once);
                Self::Aws(aws::Client::new(&settings)?, Arc::new(|| true))
            }
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Hetzner(_) => "hetzner",
            Self::Aws(..) => "aws",
        }
    }

    #[must_use]
    pub fn permitted_while(&self, permit: Permit) -> Self {
        match self {
            Self::Hetzner(client) => Self::Hetzner(client.permitted_while(permit)),
            Self::Aws(client, _) => Self::Aws(client.clone(), permit),
        }
    }

    /// A move begins only while `permit` holds. One of several requests then ends under the ordinary permit.
    #[must_use]
    pub fn moving_while(&self, permit: Permit) -> Self {
        match self {
            Self::Hetzner(client) => Self::Hetzner(client.moving_while(permit)),
            Self::Aws(..) => self.permitted_while(permit),
        }
    }

    pub fn is_short_of_requests(&self) -> bool {
        matches!(self, Self::Hetzner(client) if client.is_short_of_requests())
    }
}

pub(crate) async fn permitted<T>(permit: &Permit, call: impl Future<Output = aws::Result<T>>) -> Result<T, CloudError> {
    if permit() { Ok(call.await?) } else { Err(CloudError::new(ErrorKind::NotSent, "no longer the leader")) }
}

pub(crate) fn hetzner_id<Id: From<i64>>(text: &str) -> Result<Id, CloudError> {
    let invalid = |_| CloudError::new(ErrorKind::NotSent, format!("{text:?} is not a Hetzner ID"));
    text.parse::<i64>().map(Id::from).map_err(invalid)
}

/// A read of the cloud, or a move, that did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub cause: Arc<dyn Error + Send + Sync>,
}

/// It decides how soon the call is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The cloud was not asked.
    NotSent,
    RateLimited,
    /// The credentials are wrong or lack a permission, which only a person can correct.
    Denied,
    /// The Lease was not renewed in time, so the call was given up. An earlier request of it may have taken effect.
    NotPermitted,
    /// Any other error. A write may have taken effect all the same.
    Failed,
}

impl CloudError {
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into().into() }
    }
}

impl From<hetzner::Error> for CloudError {
    fn from(error: hetzner::Error) -> Self {
        match error.kind() {
            hetzner::ErrorKind::Denied => Self::new(ErrorKind::Denied, error),
            hetzner::ErrorKind::RateLimited => Self::new(ErrorKind::RateLimited, error),
            hetzner::ErrorKind::NotPermitted => Self::new(ErrorKind::NotPermitted, error),
            _ => Self::new(ErrorKind::Failed, error),
        }
    }
}

impl From<aws::Error> for CloudError {
    fn from(error: aws::Error) -> Self {
        match error {
            error if error.is_denied() => Self::new(ErrorKind::Denied, error),
            error if error.is_throttled() => Self::new(ErrorKind::RateLimited, error),
            error => Self::new(ErrorKind::Failed, error),
        }
    }
}
