//! The health checks, run by a real Lua on statuses that the real controllers wrote.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stanchion_etcd::reason::ReasonCode;
use stanchion_lab::requirements;
use stanchion_lab::tools::Tool;

use crate::release::Release;
use crate::source;

/// Argo CD gives a script no `string`, `math` or `io` unless it is told to.
const SANDBOX: &str =
    "local hs = setfenv(check, {obj = obj, ipairs = ipairs})(); io.write(hs.status, ': ', hs.message)";

fn in_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("[====[{text}]====]"),
        Value::Array(items) => table(items.iter().map(in_lua).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, it)| format!("[{key:?}] = {}", in_lua(it))).collect()),
        other => other.to_string(),
    }
}

struct Checks {
    lua: std::path::PathBuf,
    settings: Value,
}

impl Checks {
    fn load() -> Result<Option<Self>> {
        let patch: Value = serde_saphyr::from_str(&source::read("deploy/argocd/argocd-cm.yaml"))?;
        Ok(requirements::tool(Tool::Lua)?.map(|lua| Self { lua, settings: patch["data"].clone() }))
    }

    fn script(&self, object: &Value) -> Option<&str> {
        let (group, kind) = (object["apiVersion"].as_str()?.split('/').next()?, object["kind"].as_str()?);
        self.settings[format!("resource.customizations.health.{group}_{kind}")].as_str()
    }

    /// `STATUS: MESSAGE`
    fn health(&self, object: &Value) -> Result<String> {
        let script = self.script(object).with_context(|| format!("no check for {}", object["kind"]))?;
        let program = format!("local obj = {}\nlocal function check()\n{script}\nend\n{SANDBOX}", in_lua(object));
        let output = Command::new(&self.lua).args(["-e", &program]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    fn status(&self, object: &Value) -> Result<String> {
        Ok(self.health(object)?.split(':').next().unwrap().to_owned())
    }
}

fn ready(object: &Value) -> Option<&Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

fn recorded(kind: &str, name: &str) -> Value {
    let objects = Release::current().values("cluster.jsonl");
    objects.into_iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

#[test]
fn every_kind_with_a_ready_condition_has_a_check_that_follows_it() -> Result<()> {
    let Some(checks) = Checks::load()? else { return Ok(()) };
    for mut object in Release::current().values("cluster.jsonl") {
        let Some(is_ready) = ready(&object).map(|ready| ready["status"] == "True") else {
            // A check would leave it Progressing for ever.
            assert_eq!(checks.script(&object), None, "{object}");
            continue;
        };
        if object["apiVersion"] == "v1" {
            continue;
        }
        assert_eq!(checks.status(&object)?, if is_ready { "Healthy" } else { "Degraded" }, "{object}");
        object["metadata"]["generation"] = 1000.into();
        let is_final = object["kind"] == "EtcdRestore";
        assert_eq!(checks.status(&object)?, if is_final { "Healthy" } else { "Progressing" }, "{object}");
        object["status"] = Value::Null;
        assert_eq!(checks.status(&object)?, "Progressing");
    }
    Ok(())
}

#[test]
fn every_default_federated_type_has_a_check() -> Result<()> {
    let Some(checks) = Checks::load()? else { return Ok(()) };
    for kind in stanchion_federation::api::type_config::TypeSpec::defaults().map(|spec| spec.federated) {
        let object = json!({"apiVersion": kind.api_version(), "kind": kind.name});
        assert!(checks.script(&object).is_some(), "{}", kind.name);
    }
    Ok(())
}

#[test]
fn each_of_etcds_reasons_has_the_health_that_the_operator_gives_it() -> Result<()> {
    let Some(checks) = Checks::load()? else { return Ok(()) };
    let code = source::read("crates/etcd/src/reason.rs");
    let reasons: Vec<_> = code.lines().filter_map(|line| ReasonCode::named(line.trim().strip_suffix(',')?)).collect();
    assert!(reasons.contains(&ReasonCode::Healthy) && reasons.contains(&ReasonCode::RestoreFailing));
    let mut cluster = recorded("EtcdCluster", "example");
    for why in reasons {
        let reason = why.because("the cause");
        cluster["status"]["conditions"] = json!([reason.condition("Ready", reason.is_good())]);
        let expected = match why {
            ReasonCode::Paused => "Suspended",
            _ if reason.is_good() => "Healthy",
            _ if why.is_trouble() => "Degraded",
            _ => "Progressing",
        };
        assert_eq!(checks.health(&cluster)?, format!("{expected}: {why}: the cause"));
        // The alert must not fire for work in progress either.
        let spared = source::read("deploy/monitoring/alerts.yaml").split(['|', '"']).any(|it| it == why.to_string());
        assert!(spared || why.is_trouble(), "{why}");
    }
    Ok(())
}

#[test]
fn a_federated_object_is_progressing_only_while_no_cluster_fails() -> Result<()> {
    use stanchion_federation::api::status::Code;
    let Some(checks) = Checks::load()? else { return Ok(()) };
    let mut object = recorded("FederatedConfigMap", "misfit");
    assert_eq!(checks.health(&object)?, "Degraded: CheckClusters: host: CreationFailed");
    for (codes, expected) in [
        ([Code::Pending, Code::WaitingForRemoval], "Progressing"),
        ([Code::Pending, Code::RemovalPaused], "Degraded"),
        ([Code::ClusterNotReady, Code::Pending], "Degraded"),
    ] {
        let [one, two] = codes.map(|code| json!({"name": "a", "status": code.to_string()}));
        object["status"]["clusters"] = json!([one, {"name": "fine"}, two]);
        assert_eq!(checks.status(&object)?, expected, "{codes:?}");
    }
    Ok(())
}

#[test]
fn health_and_rollouts_are_degraded_only_when_they_need_a_person() -> Result<()> {
    let Some(checks) = Checks::load()? else { return Ok(()) };
    let (policy, web) =
        (("stanchion.dev/v1alpha1", "RolloutPolicy"), ("types.kubefed.io/v1beta1", "FederatedDeployment"));
    let (waiting, crashing) = (json!({"status": "WaitingForRollout"}), json!({"health": "Unhealthy"}));
    for ((api_version, kind), reason, entry, expected) in [
        (policy, "Progressing", &waiting, "Progressing"),
        (policy, "WaitingForApproval", &waiting, "Suspended"),
        (policy, "RolledBack", &waiting, "Degraded"),
        (web, "Progressing", &waiting, "Progressing"),
        (web, "WaitingForRollout", &waiting, "Progressing"),
        (web, "CheckClusters", &waiting, "Progressing"),
        (web, "CheckClusters", &crashing, "Degraded"),
        (web, "Unhealthy", &crashing, "Degraded"),
        (web, "RolloutFailed", &waiting, "Degraded"),
    ] {
        let conditions = json!([{"type": "Ready", "status": "False", "reason": reason, "message": "the cause"}]);
        let status =
            json!({"observedGeneration": 1, "conditions": conditions, "clusters": [{"status": "Pending"}, entry]});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 1}, "status": status});
        assert_eq!(checks.health(&object)?, format!("{expected}: {reason}: the cause"));
    }
    Ok(())
}
