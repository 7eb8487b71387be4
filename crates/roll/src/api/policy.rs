//! The MaintenancePolicy: when nodes may be taken out, how many at once, and what must be healthy first.

use std::fmt;
use std::time::Duration;

use kube::core::Selector;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use stanchion_control::cel;
use stanchion_input::go::parse_duration;
use stanchion_input::{given, is_plain_name};

use super::Amount;
use super::object::{Invalid, LabelSelector, decode, parse_url};
use super::window::{Window, WindowText};

pub const API_VERSION: &str = "stanchion.dev/v1alpha1";
pub const KIND: &str = "MaintenancePolicy";
pub const PLURAL: &str = "maintenancepolicies";

pub const DEFAULT_STABLE_FOR: Duration = Duration::from_secs(30);
const MOST_GATES: usize = 64;
const MOST_WINDOWS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// As messages name it: `policy NAME`, or the flag that it stands for.
    pub title: String,
    pub selector: Selector,
    /// With this, it pauses its nodes.
    pub invalid: Option<Invalid>,
    pub paused: bool,
    pub max_unavailable: Option<Amount>,
    /// Its budget is only for the nodes that no other policy gives one, and does not count the cordons of others.
    pub is_fallback: bool,
    pub windows: Vec<Window>,
    pub gates: Vec<Gate>,
    /// For how long the gates must pass after a node has returned.
    pub stable_for: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gate {
    pub check: Check,
    /// It passes if it cannot be read, matches no object or fails to evaluate.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Objects(ObjectCheck),
    /// Passes when the query's result is empty.
    Query {
        url: Url,
        query: String,
    },
    Alerts {
        url: Url,
        filter: AlertFilter,
    },
}

/// Passes when `cel` is true of every object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectCheck {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// As `kubectl -l` takes it.
    pub selector: String,
    pub cel: String,
}

/// Which alerts block, by kured's flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AlertFilter {
    /// A regular expression of the names to ignore, or with `matches_only` of the only ones that count.
    pub names: Option<String>,
    pub matches_only: bool,
    pub firing_only: bool,
}

impl AlertFilter {
    pub fn new(names: Option<String>, matches_only: bool, firing_only: bool) -> Result<Self, regex::Error> {
        names.as_deref().map(regex::Regex::new).transpose()?;
        Ok(Self { names, matches_only, firing_only })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Objects(ObjectCheck { kind, .. }) => f.write_str(kind),
            Self::Query { .. } | Self::Alerts { .. } => f.write_str("Prometheus"),
        }
    }
}

/// A misspelt field is an error, since ignoring it would lift a limit.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    node_selector: LabelSelector,
    paused: bool,
    max_unavailable: Option<Value>,
    windows: Vec<WindowSpec>,
    gates: Vec<GateSpec>,
    stable_for: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WindowSpec {
    days: Vec<String>,
    start: Option<String>,
    end: Option<String>,
    time_zone: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GateSpec {
    object: Option<ObjectSpec>,
    prometheus: Option<PrometheusSpec>,
    optional: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ObjectSpec {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
    #[serde(default)]
    selector: LabelSelector,
    cel: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PrometheusSpec {
    url: String,
    query: String,
}

impl Policy {
    /// An invalid policy keeps its selector if that can be read, and otherwise selects every node.
    pub fn read(object: &Value) -> Self {
        let name = object.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
        let selector = decode::<LabelSelector>("", object.pointer("/spec/nodeSelector"));
        let selector = selector.and_then(|selector| selector.into_selector("")).unwrap_or_default();
        let policy = decode::<Spec>("spec", object.get("spec")).and_then(Spec::into_policy);
        let policy = policy.unwrap_or_else(|invalid| Self { selector, invalid: Some(invalid), ..Self::default() });
        Self { title: format!("policy {name}"), ..policy }
    }
}

impl Spec {
    fn into_policy(self) -> Result<Policy, Invalid> {
        for (field, count, most) in
            [("spec.gates", self.gates.len(), MOST_GATES), ("spec.windows", self.windows.len(), MOST_WINDOWS)]
        {
            if count > most {
                return Err(Invalid::new(field, format!("a policy may have {most} at most")));
            }
        }
        let amount = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned).parse::<Amount>();
        let window = |(index, WindowSpec { days, start, end, time_zone }): (usize, &WindowSpec)| {
            Window::parse(WindowText { days, start: start.as_deref(), end: end.as_deref(), zone: time_zone.as_deref() })
                .map_err(|error| Invalid::new(format!("spec.windows[{index}]"), error))
        };
        let gate = |(index, gate): (usize, GateSpec)| gate.into_gate(&format!("spec.gates[{index}]"));
        let max_unavailable = self.max_unavailable.map(amount).transpose();
        let stable_for = self.stable_for.as_deref().map_or(Ok(DEFAULT_STABLE_FOR), parse_duration);
        Ok(Policy {
            selector: self.node_selector.into_selector("spec.nodeSelector")?,
            paused: self.paused,
            max_unavailable: max_unavailable.map_err(|error| Invalid::new("spec.maxUnavailable", error))?,
            windows: self.windows.iter().enumerate().map(window).collect::<Result<_, _>>()?,
            gates: self.gates.into_iter().enumerate().map(gate).collect::<Result<_, _>>()?,
            stable_for: stable_for.map_err(|error| Invalid::new("spec.stableFor", error))?,
            ..Policy::default()
        })
    }
}

impl GateSpec {
    fn into_gate(self, field: &str) -> Result<Gate, Invalid> {
        let check = match (self.object, self.prometheus) {
            (Some(object), None) => Check::Objects(object.into_check(&format!("{field}.object"))?),
            (None, Some(PrometheusSpec { url, query })) => Check::Query {
                url: parse_url(&url).map_err(|remedy| Invalid::new(format!("{field}.prometheus.url"), remedy))?,
                query: given(Some(query))
                    .ok_or_else(|| Invalid::new(format!("{field}.prometheus.query"), "write a query"))?,
            },
            _ => return Err(Invalid::new(field, "give either object or prometheus")),
        };
        Ok(Gate { check, optional: self.optional })
    }
}

impl ObjectSpec {
    fn into_check(self, field: &str) -> Result<ObjectCheck, Invalid> {
        let invalid = |name: &str, message: &dyn fmt::Display| Invalid::new(format!("{field}.{name}"), message);
        let namespace = given(self.namespace);
        if !self.api_version.splitn(2, '/').all(is_plain_name) {
            return Err(invalid("apiVersion", &"write it as in the object, such as v1 or longhorn.io/v1beta2"));
        }
        if namespace.as_deref().is_some_and(|namespace| !is_plain_name(namespace)) {
            return Err(invalid("namespace", &"write it in lower-case letters, digits and hyphens"));
        }
        if self.api_version == "v1" && self.kind.eq_ignore_ascii_case("Secret") {
            return Err(invalid("kind", &"a gate cannot read Secrets, since its verdict would tell what they hold"));
        }
        cel::check(&self.cel).map_err(|error| invalid("cel", &error))?;
        Ok(ObjectCheck {
            selector: self.selector.into_selector(&format!("{field}.selector"))?.to_string(),
            api_version: self.api_version,
            kind: self.kind,
            namespace,
            name: given(self.name),
            cel: self.cel,
        })
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use serde_json::json;

    use super::*;

    fn whole() -> Value {
        json!({"metadata": {"name": "a"}, "spec": {
            "nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]},
            "maxUnavailable": "10%",
            "windows": [{"days": ["sat"], "start": "02:00", "end": "05:00", "timeZone": "Europe/Berlin"}],
            "gates": [{"prometheus": {"url": "http://prometheus:9090", "query": "ALERTS"}, "optional": true}],
        }})
    }

    #[test]
    fn a_mistake_names_its_field() {
        assert_eq!(Policy::read(&whole()).invalid, None);
        let gate = |kind, cel| json!({"gates": [{"object": {"apiVersion": "v1", "kind": kind, "cel": cel}}]});
        for (spec, field) in [
            (json!({"window": []}), "spec.window"),
            (json!({"nodeSelector": {"pool": "a"}}), "spec.nodeSelector.pool"),
            (json!({"maxUnavailable": -1}), "spec.maxUnavailable"),
            (json!({"windows": [{"timeZone": "Berlin"}]}), "spec.windows[0]"),
            (json!({"gates": [{}]}), "spec.gates[0]"),
            (
                json!({"gates": [{"prometheus": {"url": "prometheus:9090", "query": "a"}}]}),
                "spec.gates[0].prometheus.url",
            ),
            (gate("Pod", "object.a =="), "spec.gates[0].object.cel"),
            (gate("Secret", "true"), "spec.gates[0].object.kind"),
            (json!({"stableFor": "30"}), "spec.stableFor"),
        ] {
            assert_eq!(Policy::read(&json!({"spec": spec})).invalid.unwrap().field, field);
        }
    }

    #[test]
    fn an_invalid_policy_pauses_its_own_nodes_and_no_others_unless_its_selector_is_damaged() {
        let labels = |pool: &str| [("pool".to_owned(), pool.to_owned())].into();
        stanchion_fault_injection::mutation::every_field(&whole(), |damaged| {
            let policy = Policy::read(&damaged.value);
            let is_intact = damaged.value.pointer("/spec/nodeSelector") == whole().pointer("/spec/nodeSelector");
            assert!(!is_intact || !policy.selector.matches(&labels("b")));
            assert!(policy.invalid.is_none() || policy.selector.matches(&labels("a")));
        });
    }
}
