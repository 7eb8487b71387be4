//! Why a call failed, in the classes that callers act on.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tonic::Code;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{url:?} is not an etcd endpoint: {remedy}")]
    InvalidEndpoint { url: String, remedy: &'static str },
    #[error("cannot use the etcd certificates: {0}")]
    InvalidTls(Cause),
    /// The connection failed, or broke.
    #[error("cannot reach etcd: {0}")]
    Unreachable(Cause),
    /// The member runs, and either end rejects the other's certificate.
    #[error("the TLS handshake with etcd failed: {0}")]
    CertificateRejected(Cause),
    /// A change may still take effect.
    #[error("etcd did not answer within {0:?}")]
    TimedOut(Duration),
    /// The member answered, but cannot serve for now: it has no leader, say.
    #[error("{0}")]
    Unavailable(String),
    #[error("this etcd member is not the leader")]
    NotLeader,
    /// etcd's authentication does not know the caller, or does not allow it this call.
    #[error("etcd denied the request: {0}")]
    Denied(String),
    #[error("that revision has been compacted")]
    Compacted,
    #[error("etcd's reply is too large")]
    TooLarge,
    #[error("this version of etcd does not have that call")]
    Unsupported,
    #[error("etcd refused the request: {0}")]
    Refused(String),
}

impl Error {
    /// Whether the same call to the same member may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::CertificateRejected(_) | Self::TimedOut(_) | Self::Unavailable(_))
    }

    /// Whether a read was turned down only after the member had confirmed its place in a quorum: for want of a user,
    /// or under a CORRUPT alarm.
    pub fn follows_consensus(&self) -> bool {
        matches!(self, Self::Denied(_)) || self.says("corrupt cluster")
    }

    /// Whether the member answered, and refused our credentials.
    pub fn is_access_denied(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::CertificateRejected(_))
    }

    /// Whether a write was refused because its lease has ended.
    pub fn is_lease_gone(&self) -> bool {
        self.says("lease not found")
    }

    /// etcd gives most refusals the same code, so only their words tell them apart.
    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused(message) | Self::Unavailable(message) | Self::Denied(message) if message.contains(words))
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        // Only a status that tonic made up for a transport error has a cause.
        if std::error::Error::source(&status).is_some() {
            return Self::Unreachable(Cause::new(status));
        }
        let message = status.message().to_owned();
        match status.code() {
            _ if message == "etcdserver: not leader" => Self::NotLeader,
            _ if message.ends_with("required revision has been compacted") => Self::Compacted,
            Code::OutOfRange if message.contains("message length too large") => Self::TooLarge,
            _ if is_denial(&message) => Self::Denied(message),
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => Self::Unavailable(message),
            Code::PermissionDenied | Code::Unauthenticated => Self::Denied(message),
            Code::Unimplemented => Self::Unsupported,
            _ => Self::Refused(message),
        }
    }
}

/// The code of a denial varies with the call and the version, and is often `Unknown`.
fn is_denial(message: &str) -> bool {
    const DENIALS: [&str; 8] = [
        "user name is empty",
        "user name not found",
        "user not found",
        "authentication failed",
        "permission denied",
        "invalid auth token",
        "revision of auth store is old",
        "revision in header is old",
    ];
    let cause = message.strip_prefix("etcdserver: ").or_else(|| message.strip_prefix("auth: "));
    cause.is_some_and(|cause| DENIALS.iter().any(|denial| cause.starts_with(denial)))
}

/// An error of the network or of TLS. It is shown and compared by its innermost cause, since the outer ones say only
/// "transport error".
#[derive(Clone)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    pub fn new(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(error.into().into())
    }

    pub fn innermost(&self) -> &(dyn std::error::Error + 'static) {
        let outermost: &(dyn std::error::Error + 'static) = &*self.0;
        std::iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.innermost(), f)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Cause {}
