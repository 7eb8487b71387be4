//! What can go wrong with a state store.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the state store {0:?} is of a kind that Stanchion cannot read: use s3://BUCKET or file:///PATH, \
         or roll without a state store, with --replace-with COMMAND"
    )]
    UnsupportedStore(String),
    #[error(
        "cluster {cluster} runs on {cloud}, and Stanchion replaces instances by itself only on AWS: \
         use --replace-with COMMAND to say how to replace a drained node"
    )]
    UnsupportedCloud { cluster: String, cloud: String },
    #[error("{0:?} cannot be a name in a state store: check it for slashes, dots and control characters")]
    InvalidName(String),
    #[error("there is no cluster {name} in {store}: {}", other_clusters(known))]
    UnknownCluster { name: String, store: String, known: Vec<String> },
    /// A conditional write found another version. That may be our own, if an earlier attempt lost its reply.
    #[error("{0} was changed by somebody else")]
    Conflict(String),
    /// After a transient failure a write may have taken effect.
    #[error("cannot {action} {url}: {cause}")]
    Access { action: &'static str, url: String, cause: String, transient: bool },
    #[error(transparent)]
    Invalid(#[from] stanchion_input::Error),
}

impl Error {
    /// Whether the same call may succeed later without anybody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Access { transient: true, .. })
    }
}

fn other_clusters(known: &[String]) -> String {
    match known {
        [] => "it holds no cluster at all, so check --state".to_owned(),
        _ => format!("it holds {}", known.join(", ")),
    }
}

/// A backend's failure, before the store adds what it was doing and where.
pub(super) enum BackendError {
    Conflict,
    Transient(String),
    Permanent(String),
}

impl BackendError {
    pub(super) fn during(self, action: &'static str, url: String) -> Error {
        match self {
            Self::Conflict => Error::Conflict(url),
            Self::Transient(cause) => Error::Access { action, url, cause, transient: true },
            Self::Permanent(cause) => Error::Access { action, url, cause, transient: false },
        }
    }
}
