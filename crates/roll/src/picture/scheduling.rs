//! Whether a pod may be placed on a node. A DaemonSet's controller says so only by creating the pod, and a roll must
//! not take "not created yet" for "not needed".

use super::node::{Labels, Node, Taint};

/// What a pod template asks of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub node_selector: Labels,
    /// Required node affinity: any one term must match. Empty means no affinity.
    pub affinity: Vec<NodeTerm>,
    pub tolerations: Vec<Toleration>,
}

impl Placement {
    pub fn allows(&self, node: &Node) -> bool {
        let repelled = node.taints.iter().any(|taint| {
            taint.effect != "PreferNoSchedule"
                && !taint.is_temporary()
                && !self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
        });
        !repelled
            && self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (self.affinity.is_empty() || self.affinity.iter().any(|term| term.matches(node)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toleration {
    /// Empty matches every key, as does an empty effect every effect.
    pub key: String,
    /// `None` is the operator `Exists`.
    pub value: Option<String>,
    pub effect: String,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// Requirements on `metadata.name`, the only field that a term can name.
    pub names: Vec<Requirement>,
}

impl NodeTerm {
    pub fn matches(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.names.is_empty())
            && self.labels.iter().all(|requirement| requirement.holds_for(node.labels.get(&requirement.key)))
            && self.names.iter().all(|requirement| requirement.holds_for(Some(&node.name)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    fn holds_for(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(taint: Option<(&str, &str)>) -> Node {
        Node {
            name: "a".into(),
            labels: [("pool".into(), "gpu".into()), ("cores".into(), "8".into())].into(),
            taints: Vec::from_iter(taint.map(|(key, effect)| Taint {
                key: key.into(),
                value: "x".into(),
                effect: effect.into(),
            })),
            ..Node::default()
        }
    }

    #[test]
    fn only_a_lasting_untolerated_taint_keeps_a_daemon_away() {
        let plain = Placement::default();
        assert!(!plain.allows(&node(Some(("dedicated", "NoSchedule")))));
        assert!(plain.allows(&node(Some(("dedicated", "PreferNoSchedule")))));
        assert!(plain.allows(&node(Some(("node.kubernetes.io/not-ready", "NoSchedule")))));

        for (key, value, effect, tolerated) in [
            ("", None, "", true),
            ("dedicated", Some("x"), "NoSchedule", true),
            ("dedicated", Some("y"), "", false),
            ("dedicated", None, "NoExecute", false),
        ] {
            let toleration = Toleration { key: key.into(), value: value.map(Into::into), effect: effect.into() };
            let daemon = Placement { tolerations: vec![toleration], ..Placement::default() };
            assert_eq!(daemon.allows(&node(Some(("dedicated", "NoSchedule")))), tolerated, "{daemon:?}");
        }
    }

    #[test]
    fn selector_and_affinity_choose_the_nodes() {
        let selecting =
            |pool: &str| Placement { node_selector: [("pool".into(), pool.into())].into(), ..Placement::default() };
        assert!(selecting("gpu").allows(&node(None)));
        assert!(!selecting("web").allows(&node(None)));

        for (key, operator, value, matches) in [
            ("pool", "In", "gpu", true),
            ("pool", "NotIn", "gpu", false),
            ("absent", "NotIn", "gpu", true),
            ("absent", "Exists", "", false),
            ("absent", "DoesNotExist", "", true),
            ("cores", "Gt", "4", true),
            ("cores", "Lt", "4", false),
        ] {
            let requirement = Requirement { key: key.into(), operator: operator.into(), values: vec![value.into()] };
            let affinity = vec![NodeTerm::default(), NodeTerm { labels: vec![requirement], names: vec![] }];
            assert_eq!(Placement { affinity, ..Placement::default() }.allows(&node(None)), matches, "{key} {operator}");
        }
    }
}
