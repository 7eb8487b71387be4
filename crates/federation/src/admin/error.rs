//! Why a command failed. Each message says what to do instead.

use stanchion_control::write::RequestError;

use super::membership::InsecureConnection;
use crate::act::install::CrdError;
use crate::api::state::Cause;
use crate::api::{Invalid, Key};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this cluster hosts no federation: start `stanchion fed run`, or choose another context")]
    NotInstalled,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the host cluster: {0}")]
    Host(#[from] RequestError),
    #[error("the member cluster: {0}")]
    Member(RequestError),
    #[error(transparent)]
    InstallCrds(#[from] CrdError),
    #[error("there is no {object}")]
    NoSuchObject { object: String },
    #[error("there is no KubeFedCluster {0}; `stanchion fed status` lists them")]
    NoSuchCluster(Key),

    #[error(
        "the cluster serves no type {name:?}{}; `kubectl api-resources` lists those that it does",
        version.as_ref().map(|version| format!(" at version {version}")).unwrap_or_default()
    )]
    UnknownType { name: String, version: Option<String> },
    #[error(
        "the host serves no type {name:?}, and nor does any member that answered{}: install its CRD in a member, \
         or name a context that has it with --cluster-context",
        if silent.is_empty() { String::new() } else { format!(" ({} did not)", silent.join(", ")) }
    )]
    UnknownEverywhere { name: String, silent: Vec<String> },
    #[error("{name:?} is ambiguous: write {}", candidates.join(" or "))]
    AmbiguousType { name: String, candidates: Vec<String> },
    #[error("{type_name} is not enabled")]
    TypeNotEnabled { type_name: String },
    #[error("{federated} is already the federated type of {target}: choose another --federated-group")]
    FederatedTypeInUse { federated: String, target: String },
    #[error("{federated} has {count} objects: delete them first, or keep the CRD")]
    CrdHasObjects { federated: String, count: usize },

    #[error("{field} is missing: add it")]
    MissingField { field: &'static str },
    #[error("this {kind} is federated already")]
    AlreadyFederated { kind: String },
    #[error("only a namespace has --contents")]
    ContentsOfNonNamespace,
    #[error("the host cannot list the types of {api_version}: name its group in --skip-api-resources")]
    DiscoveryFailed { api_version: String },
    #[error("not enabled: {}. Add --enable-type, or run `stanchion fed enable`", type_names.join(", "))]
    TypesToEnable { type_names: Vec<String> },

    #[error("{0:?} cannot name a cluster: use lower-case letters, digits and hyphens")]
    InvalidClusterName(String),
    #[error("{0:?} cannot be part of an account's name: set --host-cluster-name")]
    InvalidHostName(String),
    #[error("{0}. To join all the same, add --allow-insecure")]
    Insecure(InsecureConnection),
    #[error("{object} already exists; to use it, add --error-on-existing=false")]
    AlreadyJoined { object: String },
    #[error(
        "the Secret {0} already exists: choose another --secret-name, \
         or overwrite its token with --error-on-existing=false"
    )]
    SecretExists(Key),
    #[error("cannot clean up the member: {0}; to leave its account behind and unjoin anyway, add --force")]
    MemberCleanup(RequestError),

    #[error("no removal waits for {0}; `stanchion fed status` shows those that wait")]
    NothingToConfirm(Cause),
    #[error("the member has no ServiceAccount {0}: give the --cluster-context and --host-cluster-name of the join")]
    NoAccount(Key),

    #[error("the namespace has several RolloutPolicies: name one of {}", names.join(", "))]
    SeveralPolicies { names: Vec<String> },
    #[error("{what}: {state}")]
    RolloutRefused { what: String, state: String },
    #[error("only an earlier revision that was complete can be returned to, and {}", match complete.as_slice() {
        [] => "there is none".to_owned(),
        numbers => format!("those are {}", numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")),
    })]
    NoRevisionToReturnTo { complete: Vec<u64> },
    #[error(
        "no controller has taken the request yet. It stands until one does: `stanchion status` shows whether one runs"
    )]
    RequestNotTaken,
}

impl Error {
    /// Whether a retry might succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Host(error) if matches!(error.code(), None | Some(410 | 429 | 500..)))
    }
}
