//! Claims, their volumes, and where those are attached.

use super::node::Node;
use super::pod::Pod;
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

impl Volume {
    /// `pods` are the node's.
    pub fn is_on(&self, node: &Node, pods: &[Pod]) -> bool {
        if self.affinity.is_empty() {
            pods.iter().flat_map(Pod::claim_paths).any(|path| self.local_claim.as_ref() == Some(&path))
        } else {
            self.affinity.iter().any(|term| term.matches(node))
        }
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_path_without_affinity_is_on_the_node_of_its_pod() {
        let volume = Volume { local_claim: Some("shop/data".into()), affinity: Vec::new() };
        let pod = |namespace: &str| Pod { namespace: namespace.into(), claims: vec!["data".into()], ..Pod::default() };
        assert!(volume.is_on(&Node::default(), &[pod("blog"), pod("shop")]));
        assert!(!volume.is_on(&Node::default(), &[pod("blog")]));
    }
}
