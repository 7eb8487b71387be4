//! Whether a copy works, as far as its own status shows. A status from before its latest change never counts.

use serde_json::Value;
use stanchion_control::cel;

use crate::api::type_config::TypeSpec;

/// Of a condition's message, in bytes.
const LONGEST_QUOTATION: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CopyHealth {
    #[default]
    Healthy,
    /// It does not work yet, and nothing says that it will not.
    Progressing(Box<str>),
    Unhealthy(Box<str>),
}

/// `Err` is the first reason why the object is not healthy.
type Check = Result<(), CopyHealth>;

pub fn assess(types: &TypeSpec, object: &Value) -> CopyHealth {
    let copy = Copy(object);
    let check = || match (&types.health_rule, &*types.target.group, &*types.target.plural) {
        (Some(rule), ..) => copy.by_rule(rule),
        (_, "apps" | "extensions", "deployments") => copy.deployment(),
        (_, "apps", "statefulsets") => copy.stateful_set(),
        (_, "apps" | "extensions", "daemonsets") => copy.daemon_set(),
        (_, "apps" | "extensions", "replicasets") | (_, "", "replicationcontrollers") => copy.replica_set(),
        (_, "batch", "jobs") => copy.job(),
        (_, "", "persistentvolumeclaims") => copy.claim(),
        (_, "", "services") => copy.service(),
        (_, "", "pods") if copy.text("/status/phase") == "Succeeded" => Ok(()),
        _ => copy.by_conditions(),
    };
    check().err().unwrap_or_default()
}

fn wait_unless(holds: bool, why: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(CopyHealth::Progressing(why().into())) }
}

fn wait_for_count(have: u64, want: u64, what: &str) -> Check {
    wait_unless(have >= want, || format!("{have} of {want} {what}"))
}

fn quote(condition: &Value) -> String {
    let text = |name| condition.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let state = format!("{} is {}", text("type").unwrap_or_default(), text("status").unwrap_or("Unknown"));
    let mut words =
        [Some(state.as_str()), text("reason"), text("message")].into_iter().flatten().collect::<Vec<_>>().join(": ");
    words.truncate(words.floor_char_boundary(LONGEST_QUOTATION));
    words
}

struct Copy<'a>(&'a Value);

impl Copy<'_> {
    fn number(&self, pointer: &str) -> Option<u64> {
        // Some controllers write a generation as text.
        self.0.pointer(pointer).and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok()))
    }

    fn count(&self, name: &str) -> u64 {
        self.0.get("status").and_then(|status| status.get(name)?.as_u64()).unwrap_or(0)
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn replicas(&self) -> u64 {
        self.number("/spec/replicas").unwrap_or(1)
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self.0.pointer("/status/conditions")?.as_array()?.iter().find(|condition| condition["type"] == kind)
    }

    fn true_condition(&self, kind: &str) -> Option<&Value> {
        self.condition(kind).filter(|condition| condition["status"] == "True")
    }

    fn fail_on(&self, kind: &str) -> Check {
        self.true_condition(kind).map_or(Ok(()), |condition| Err(CopyHealth::Unhealthy(quote(condition).into())))
    }

    /// `observed` is `None` for a status that does not say.
    fn wait_for_generation(&self, observed: Option<u64>) -> Check {
        let is_current = observed.zip(self.number("/metadata/generation")).is_none_or(|(seen, latest)| seen >= latest);
        wait_unless(is_current, || "its controller has not seen the latest change".into())
    }

    fn wait_for_controller(&self) -> Check {
        self.wait_for_generation(Some(self.count("observedGeneration")))
    }

    fn deployment(&self) -> Check {
        self.wait_for_controller()?;
        let (wanted, updated) = (self.replicas(), self.count("updatedReplicas"));
        let progress = wait_for_count(updated, wanted, "replicas are updated")
            .and_then(|()| wait_unless(self.count("replicas") <= updated, || "old replicas still run".into()))
            .and_then(|()| wait_for_count(self.count("availableReplicas"), wanted, "replicas are available"));
        if progress.is_err() {
            self.fail_on("ReplicaFailure")?;
            if let Some(stuck) = self.condition("Progressing").filter(|it| it["reason"] == "ProgressDeadlineExceeded") {
                return Err(CopyHealth::Unhealthy(quote(stuck).into()));
            }
        }
        progress
    }

    fn stateful_set(&self) -> Check {
        self.wait_for_controller()?;
        if self.text("/spec/updateStrategy/type") != "OnDelete" {
            let partition = self.number("/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0);
            let due = self.replicas().saturating_sub(partition);
            wait_for_count(self.count("updatedReplicas"), due, "replicas are updated")?;
        }
        // Before Kubernetes 1.22 there is neither minReadySeconds nor a count of available replicas.
        let has_delay = self.number("/spec/minReadySeconds").is_some_and(|seconds| seconds > 0);
        let ready = self.count(if has_delay { "availableReplicas" } else { "readyReplicas" });
        wait_for_count(ready, self.replicas(), "replicas are ready")
    }

    fn daemon_set(&self) -> Check {
        self.wait_for_controller()?;
        let wanted = self.count("desiredNumberScheduled");
        if self.text("/spec/updateStrategy/type") != "OnDelete" {
            wait_for_count(self.count("updatedNumberScheduled"), wanted, "pods are updated")?;
        }
        wait_for_count(self.count("numberAvailable"), wanted, "pods are available")
    }

    fn replica_set(&self) -> Check {
        self.wait_for_controller()?;
        self.fail_on("ReplicaFailure")?;
        wait_for_count(self.count("availableReplicas"), self.replicas(), "replicas are available")
    }

    fn job(&self) -> Check {
        self.fail_on("Failed")?;
        self.fail_on("FailureTarget")?;
        let is_done = ["Complete", "SuccessCriteriaMet"].iter().any(|kind| self.true_condition(kind).is_some());
        let is_suspended = self.0.pointer("/spec/suspend") == Some(&Value::Bool(true));
        wait_unless(is_done || is_suspended, || "the Job has not finished".into())
    }

    fn claim(&self) -> Check {
        match self.text("/status/phase") {
            "Lost" => Err(CopyHealth::Unhealthy("the claim has lost its volume".into())),
            phase => wait_unless(phase == "Bound", || "the claim is not bound to a volume".into()),
        }
    }

    fn service(&self) -> Check {
        let has_address = self.0.pointer("/status/loadBalancer/ingress/0").is_some();
        wait_unless(has_address || self.text("/spec/type") != "LoadBalancer", || {
            "its load balancer has no address".into()
        })
    }

    fn by_conditions(&self) -> Check {
        self.wait_for_generation(self.number("/status/observedGeneration"))?;
        let (bad, good) = (["Stalled", "Failed", "Degraded"], ["Ready", "Available", "Established"]);
        for condition in bad.iter().chain(&good).filter_map(|kind| self.condition(kind)) {
            self.wait_for_generation(condition.get("observedGeneration").and_then(Value::as_u64))?;
        }
        bad.into_iter().try_for_each(|kind| self.fail_on(kind))?;
        let unmet = good.iter().find_map(|kind| self.condition(kind)).filter(|it| it["status"] != "True");
        let pending = unmet.or_else(|| self.true_condition("Reconciling"));
        pending.map_or(Ok(()), |condition| Err(CopyHealth::Progressing(quote(condition).into())))
    }

    fn by_rule(&self, rule: &str) -> Check {
        self.wait_for_generation(self.number("/status/observedGeneration"))?;
        let results = cel::evaluate(rule, "object", std::slice::from_ref(self.0));
        match results.and_then(|results| results.into_iter().next().unwrap_or(Err(cel::Error::Interpreter))) {
            Ok(holds) => wait_unless(holds, || "the healthRule of its type is false".into()),
            // The copy's controller may be about to write it.
            Err(cel::Error::NoSuchField(field)) => Err(CopyHealth::Progressing(
                format!("it has no field {field}, which its type's healthRule reads").into(),
            )),
            Err(error) => Err(CopyHealth::Unhealthy(format!("the healthRule of its type fails: {error}").into())),
        }
    }
}
