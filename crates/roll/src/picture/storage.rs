//! Claims, their volumes, and where those are attached.

use super::scheduling::NodeTerm;

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// `NAMESPACE/NAME`.
    pub path: String,
    pub volume: String,
    /// Whether pods on several nodes can use it at once.
    pub shared: bool,
    /// It belongs to one pod, and is deleted with it.
    pub ephemeral: bool,
    /// Its owner lets a drain destroy its data.
    pub disposable: bool,
}

/// A PersistentVolume. Nothing is kept of one that is not both bound and on a node's own disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// `NAMESPACE/NAME`.
    pub local_claim: Option<String>,
    /// Any one term must match its node. Without terms, it is on the node of the pod that uses it.
    pub affinity: Vec<NodeTerm>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: String,
}
