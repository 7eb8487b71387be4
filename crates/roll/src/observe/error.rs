//! Why the cloud or the cluster could not be read.
//!
//! Each message holds its cause's already. Those of kube go through `error_chain`, which hides quoted credentials.

use std::sync::Arc;
use std::time::Duration;

use stanchion_control::error_chain;
use stanchion_control::write::RequestError;

use crate::kops;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Aws(#[from] stanchion_aws::Error),
    #[error(transparent)]
    StateStore(kops::Error),
    #[error(
        "no Auto Scaling group in {region} has the tag kubernetes.io/cluster/{cluster}: check the name and the region, \
         give --state for a kops cluster, or --replace-with outside AWS"
    )]
    NoTaggedGroup { region: String, cluster: String },
    #[error("Auto Scaling gave no desired capacity for {group}")]
    NoDesiredCapacity { group: String },
    #[error("Kubernetes at {server}: {cause}")]
    Kubernetes { server: String, cause: ApiError },
    #[error("cannot check our own permissions: {0}")]
    AccessReview(RequestError),
    #[error(
        "the API's name {host} still resolves to kops's placeholder address {address}; \
         dns-controller replaces it some minutes after the control plane has started"
    )]
    PlaceholderDns { host: String, address: std::net::IpAddr },
}

/// A request to the Kubernetes API, or a watch, that failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", error_chain(&**.0))]
    Request(Box<kube::Error>),
    #[error(transparent)]
    InvalidRequest(#[from] http::Error),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the reply is not {0}")]
    UnexpectedReply(&'static str),
    #[error("its objects were not listed within {0:?}")]
    ListTimedOut(Duration),
    #[error("cannot watch {plural}: {}", error_chain(&**cause))]
    Watch { plural: String, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error("a watch ended unexpectedly")]
    WatchEnded,
}

impl ApiError {
    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<u16> {
        let Self::Request(error) = self else { return None };
        if let kube::Error::Api(status) = &**error { Some(status.code) } else { None }
    }
}

/// Why there is no usable address or no credentials for the Kubernetes API.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Kubeconfig(Cause),
    #[error("the kubeconfig has no context for this cluster and no current one: give --context")]
    NoContext,
    #[error("cannot use the kubeconfig's context {context}: {}", error_chain(&**cause))]
    Context { context: String, cause: Cause },
    #[error("cannot use the service account: {}", error_chain(&**.0))]
    ServiceAccount(Cause),
    #[error("this cluster's API has neither a DNS name nor a load balancer: give its address with --api-server")]
    NoAddress,
    #[error("cannot look up the API's load balancer: {0}")]
    ApiBalancer(stanchion_aws::Error),
    #[error("cannot mint credentials from the state store: {0}")]
    Mint(Cause),
    #[error("{server:?} is not an API server's address: {cause}")]
    InvalidServer { server: String, cause: http::uri::InvalidUri },
    #[error("cannot use the cluster's credentials: {0}")]
    Credentials(Cause),
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        Self::transient(error)
    }
}

impl From<ApiError> for crate::Error {
    fn from(error: ApiError) -> Self {
        Self::transient(error)
    }
}
