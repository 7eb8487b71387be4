//! Why a call failed, in the classes that callers act on.

use std::time::Duration;

use tonic::Code;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{url:?} is not an etcd endpoint: {remedy}")]
    InvalidEndpoint { url: String, remedy: &'static str },
    #[error("cannot use the etcd certificates: {0}")]
    InvalidTls(String),
    /// The connection or the TLS handshake failed, or broke.
    #[error("cannot reach etcd: {0}")]
    Unreachable(String),
    /// A change may still take effect.
    #[error("etcd did not answer within {0:?}")]
    TimedOut(Duration),
    /// The member answered, but cannot serve for now: it has no leader, say.
    #[error("{0}")]
    Unavailable(String),
    #[error("this etcd member is not the leader")]
    NotLeader,
    #[error("etcd denied the request: {0}")]
    Denied(String),
    #[error("this version of etcd does not have that call")]
    Unsupported,
    #[error("etcd refused the request: {0}")]
    Refused(String),
}

impl Error {
    /// Whether the same call to the same member may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::TimedOut(_) | Self::Unavailable(_))
    }

    /// Whether a read was turned down only after the member had confirmed its place in a quorum: for want of a user,
    /// or under a CORRUPT alarm.
    pub fn follows_consensus(&self) -> bool {
        matches!(self, Self::Denied(_)) || self.says("user name is empty") || self.says("corrupt cluster")
    }

    /// Whether the member answered, and refused our credentials.
    pub fn is_access_denied(&self) -> bool {
        matches!(self, Self::Denied(_)) || self.says("user name is empty")
    }

    /// etcd gives most refusals the same code, so only their words tell them apart.
    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused(message) | Self::Unavailable(message) if message.contains(words))
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        // Only a status that tonic made up for a transport error has a cause.
        if let Some(cause) = std::error::Error::source(&status) {
            return Self::Unreachable(root_cause(cause));
        }
        let message = status.message().to_owned();
        match status.code() {
            _ if message == "etcdserver: not leader" => Self::NotLeader,
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => Self::Unavailable(message),
            Code::PermissionDenied | Code::Unauthenticated => Self::Denied(message),
            Code::Unimplemented => Self::Unsupported,
            _ => Self::Refused(message),
        }
    }
}

/// The outer layers say only "transport error".
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
