//! What the user asked of the controller.

use std::time::Duration;

use kube::core::Selector;
use reqwest::Url;

use super::keys::PLAN_NAMESPACE;
use crate::api::options::{Action, Options};
use crate::api::policy::{AlertFilter, Check, DEFAULT_STABLE_FOR, Gate, Policy};
use crate::api::window::Window;
use crate::api::{Amount, RollingUpdate};
use crate::picture::{DrainRules, Labels};

pub const IMAGE_PULL_POLICY: &str = "IfNotPresent";

#[derive(Clone, Debug)]
pub struct Settings {
    pub options: Options,
    pub plan_namespace: String,
    /// For the Jobs of Plans.
    pub image_pull_policy: String,
    /// The namespace and the name of the pod that the controller runs in.
    pub own_pod: Option<(String, String)>,
    /// The namespace and the name of kured's DaemonSet. One that runs kured's image is known by that too.
    pub kured: (String, String),
    /// `--concurrency`
    pub max_unavailable: Option<usize>,
    /// `--prometheus-url`
    pub alerts: Option<(Url, AlertFilter)>,
    pub reboots: RebootSettings,
    pub templates: Templates,
}

/// kured's flags that concern reboots alone.
#[derive(Clone, Debug, Default)]
pub struct RebootSettings {
    pub windows: Vec<Window>,
    pub blocking_pods: Vec<Selector>,
    pub drain: DrainRules,
    pub annotates: bool,
    pub labels_before: Labels,
    pub labels_after: Labels,
    /// A PreferNoSchedule taint for the nodes that wait for a reboot.
    pub taint: Option<String>,
}

/// kured's `--message-template-*`, in which `%s` is the node.
#[derive(Clone, Debug, Default)]
pub struct Templates {
    pub started: Option<String>,
    pub rebooting: Option<String>,
    pub finished: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        // The policies' budgets are the only limit.
        let rolling_update = RollingUpdate { max_unavailable: Some(Amount::Percent(100)), ..RollingUpdate::default() };
        Self {
            options: Options { action: Action::Maintain, rolling_update, keeps_disks: true, ..Options::default() },
            plan_namespace: PLAN_NAMESPACE.to_owned(),
            image_pull_policy: IMAGE_PULL_POLICY.to_owned(),
            own_pod: None,
            kured: ("kube-system".to_owned(), "kured".to_owned()),
            max_unavailable: None,
            alerts: None,
            reboots: RebootSettings::default(),
            templates: Templates::default(),
        }
    }
}

impl Settings {
    /// The policies that these stand for, beside those of the cluster.
    pub fn policies(&self) -> Vec<Policy> {
        let budget = Policy {
            title: self.max_unavailable.map_or("the default budget", |_| "--concurrency").to_owned(),
            max_unavailable: Some(Amount::Count(self.max_unavailable.unwrap_or(1))),
            is_fallback: self.max_unavailable.is_none(),
            ..Policy::default()
        };
        let alerts = self.alerts.clone().map(|(url, filter)| Policy {
            title: "--prometheus-url".to_owned(),
            gates: vec![Gate { check: Check::Alerts { url, filter }, optional: false }],
            stable_for: DEFAULT_STABLE_FOR,
            ..Policy::default()
        });
        [budget].into_iter().chain(alerts).collect()
    }

    /// For how long a node may be away, and for how long one that was put back into service is left alone.
    pub fn node_timeout(&self) -> Duration {
        self.options.validation_timeout
    }
}
