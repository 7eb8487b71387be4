//! KubeFedConfig. Whatever it leaves out has KubeFed's default.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stanchion_control::condition::Condition;
use stanchion_control::lease::Timing;
use stanchion_input::go::parse_duration;

use super::{Invalid, Meta, Object, Scope, Spec, decode, decode_spec};

pub const NAME: &str = "kubefed";

/// Writes in flight for one type in one cluster. KubeFed's webhook wrote 1 into every config, so that is no request.
const FEWEST_WORKERS: usize = 8;
const MOST_WORKERS: usize = 128;

pub type KubeFedConfig = Object<Settings, ReadyStatus>;

/// The status of a kind that has nothing more to say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadyStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub scope: Scope,
    pub delays: Delays,
    pub election: Timing,
    pub health: HealthCheck,
    pub adopts: bool,
    pub workers: usize,
    pub propagates: bool,
    pub schedules: bool,
    pub collects_raw_status: bool,
    pub serves_service_dns: bool,
    pub serves_ingress_dns: bool,
}

/// How long a cluster must be up before replicas return to it, and down before they leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delays {
    pub available: Duration,
    pub unavailable: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub period: Duration,
    pub timeout: Duration,
    pub failure_threshold: u32,
    pub success_threshold: u32,
}

#[derive(Deserialize)]
struct FeatureGate {
    name: String,
    configuration: Switch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Switch {
    Enabled,
    #[default]
    Disabled,
}

impl Settings {
    /// What an absent KubeFedConfig means.
    pub fn defaults(scope: Scope) -> Result<Self, Invalid> {
        Ok(Self { scope, ..Self::read("{}", &Meta::default())? })
    }
}

impl Spec for Settings {
    const CONTENTS: &str = "scope";

    fn read(json: &str, _: &Meta) -> Result<Self, Invalid> {
        let spec = Fields(decode_spec(json)?);
        let gates: Vec<FeatureGate> = spec.get("featureGates")?.unwrap_or_default();
        let gate = |name: &str, default| {
            gates.iter().find(|gate| gate.name == name).map_or(default, |gate| gate.configuration == Switch::Enabled)
        };
        let election = Timing::new(
            spec.duration("leaderElect.leaseDuration", 15)?,
            Some(spec.duration("leaderElect.renewDeadline", 10)?),
            Some(spec.duration("leaderElect.retryPeriod", 5)?),
        );
        let workers = spec.get("syncController.maxConcurrentReconciles")?.unwrap_or(FEWEST_WORKERS);
        Ok(Self {
            scope: spec.get("scope")?.unwrap_or_default(),
            delays: Delays {
                available: spec.duration("controllerDuration.availableDelay", 20)?,
                unavailable: spec.duration("controllerDuration.unavailableDelay", 60)?,
            },
            election: election.map_err(|error| Invalid::new("spec.leaderElect", error.to_string()))?,
            health: HealthCheck {
                period: spec.duration("clusterHealthCheck.period", 10)?,
                timeout: spec.duration("clusterHealthCheck.timeout", 3)?,
                failure_threshold: spec.get("clusterHealthCheck.failureThreshold")?.unwrap_or(3),
                success_threshold: spec.get("clusterHealthCheck.successThreshold")?.unwrap_or(1),
            },
            adopts: spec.get("syncController.adoptResources")? != Some(Switch::Disabled),
            workers: workers.clamp(FEWEST_WORKERS, MOST_WORKERS),
            propagates: gate("PushReconciler", true),
            schedules: gate("SchedulerPreferences", true),
            collects_raw_status: gate("RawResourceStatusCollection", false),
            serves_service_dns: gate("CrossClusterServiceDiscovery", true),
            serves_ingress_dns: gate("FederatedIngress", true),
        })
    }
}

struct Fields(Value);

impl Fields {
    fn get<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Invalid> {
        let value = path.split('.').try_fold(&self.0, |value, name| value.get(name));
        decode(&format!("spec.{path}"), &value.unwrap_or(&Value::Null).to_string())
    }

    fn duration(&self, path: &str, default_seconds: u64) -> Result<Duration, Invalid> {
        let Some(text) = self.get::<String>(path)? else { return Ok(Duration::from_secs(default_seconds)) };
        let field = format!("spec.{path}");
        let duration = parse_duration(&text).map_err(|error| Invalid::new(&field, error.to_string()))?;
        Invalid::unless(!duration.is_zero(), &field, "write a duration above zero")?;
        Ok(duration)
    }
}
