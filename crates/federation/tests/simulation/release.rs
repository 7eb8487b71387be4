//! A Deployment with its ConfigMap under a policy, and members that run it.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stanchion_fault_injection::FaultInjector;
use stanchion_federation::admin::Error;
use stanchion_federation::api::rollout::{Command, RolloutPolicy};
use stanchion_federation::api::{Kind, kind};
use tokio::time::sleep;

use crate::fixture::*;
use crate::world::{HOST, MEMBERS};

pub static DEPLOYMENT: Kind = Kind::new("apps", "v1", "Deployment", "deployments");
pub const POLICY: &str = "rolloutpolicies/shop/staged";
pub const WEB: &str = "federateddeployments/shop/web";
pub const SETTINGS: &str = "federatedconfigmaps/shop/settings";
pub const WEB_COPY: &str = "deployments/shop/web";
pub const SETTINGS_COPY: &str = "configmaps/shop/settings";
pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub const DIGEST: &str = "/spec/template/metadata/annotations/stanchion.dev~1config-digest";

pub fn everywhere() -> Value {
    json!({"clusterSelector": {}})
}

pub fn web(image: &str) -> Value {
    let sources = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "token"}}]);
    let pod = json!({"spec": {"containers": [{"name": "web", "image": image, "envFrom": sources}]}});
    json!({"spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": pod}})
}

/// East first, and then the rest.
pub fn policy(on_failure: &str) -> Value {
    let stages = json!([{"clusters": [{"name": "east"}], "soak": "20s"}, {"clusterSelector": {}}]);
    json!({"selector": {}, "stages": stages, "progressDeadline": "30s", "onFailure": on_failure})
}

/// Runs `scenario` with the release `v1` healthy in every member, and no policy yet.
pub async fn with_release(
    members: &[&'static str],
    injector: FaultInjector,
    more_kinds: &[&Kind],
    scenario: impl AsyncFnOnce(&Fixture),
) {
    let kinds = [&[&kind::CONFIG_MAP, &DEPLOYMENT], more_kinds].concat();
    simulate_with(members, injector, &kinds, async |fixture| {
        let user = async {
            fixture.federate(SHOP, everywhere(), json!({}));
            fixture.federate(SETTINGS, everywhere(), json!({"data": {"mode": "first"}}));
            fixture.federate(WEB, everywhere(), web("v1"));
            fixture.settle().await;
            scenario(fixture).await;
            assert_eq!(fixture.world().violations, [""; 0]);
        };
        tokio::select! { () = run_pods(fixture) => {} () = user => {} }
    })
    .await;
}

/// One run in two members, with the policy in place.
pub fn staged(spec: Value, more_kinds: &[&Kind], scenario: impl AsyncFnOnce(&Fixture)) {
    let run = with_release(&MEMBERS, FaultInjector::default(), more_kinds, async |fixture| {
        fixture.create_policy(spec).await;
        scenario(fixture).await;
    });
    stanchion_fault_injection::run("a run without faults", run);
}

/// Pods read the ConfigMap when their template changes. They crash with the image `bad` or the mode `broken`.
async fn run_pods(fixture: &Fixture) {
    let mut seen = BTreeMap::<&str, (usize, Value, bool)>::new();
    loop {
        sleep(Duration::from_secs(2)).await;
        for member in &fixture.members {
            let mut store = fixture.cluster(member);
            let (next, mode, works) = seen.entry(member).or_default();
            for change in &store.changes[*next..] {
                if change.path == SETTINGS_COPY {
                    *mode = change.new["data"]["mode"].clone();
                } else if change.path == WEB_COPY && change.old["spec"]["template"] != change.new["spec"]["template"] {
                    *works = change.new.pointer(IMAGE).is_some_and(|image| image != "bad") && mode != "broken";
                }
            }
            *next = store.changes.len();
            let Some(copy) = store.objects.get(WEB_COPY) else { continue };
            let (generation, count) = (&copy["metadata"]["generation"], &copy["spec"]["replicas"]);
            let available = if *works { count } else { &json!(0) };
            let status = json!({"observedGeneration": generation, "replicas": count, "updatedReplicas": count, "availableReplicas": available, "readyReplicas": available});
            if copy["status"] != status {
                store.merge(WEB_COPY, &json!({"status": status}));
            }
        }
    }
}

impl Fixture {
    pub async fn create_policy(&self, spec: Value) {
        self.cluster(HOST).create(POLICY, json!({"spec": spec}), "kubectl");
        self.settle().await;
    }

    pub fn set_image(&self, image: &str) {
        self.edit(WEB, json!({"template": web(image)}));
    }

    pub fn set_mode(&self, mode: &str) {
        self.edit(SETTINGS, json!({"template": {"data": {"mode": mode}}}));
    }

    /// Such as `2 Complete`.
    pub fn phase(&self) -> String {
        let status = self.field(HOST, POLICY, "/status");
        format!("{} {}", status["revision"], status["conditions"][0]["reason"].as_str().unwrap_or_default())
    }

    pub fn phase_message(&self) -> String {
        self.field(HOST, POLICY, "/status/conditions/0/message").to_string()
    }

    /// Waits for the phase, and then for the writes that follow from it.
    pub async fn reach(&self, phase: &str) {
        for _ in 0..600 {
            if self.phase() == phase {
                return self.settle().await;
            }
            sleep(Duration::from_secs(1)).await;
        }
        panic!("not {phase}: {}", self.field(HOST, POLICY, "/status"));
    }

    /// The values that a field has had in a member, in order, such as `v1 bad v1`. A dash stands for none.
    pub fn values(&self, member: &str, path: &str, pointer: &str) -> String {
        let store = self.cluster(member);
        let changes = store.changes.iter().filter(|change| change.path == path);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut values: Vec<_> = changes.map(|change| change.new.pointer(pointer).map_or("-".into(), text)).collect();
        values.dedup();
        values.join(" ")
    }

    pub fn images(&self) -> [String; 2] {
        MEMBERS.map(|member| self.values(member, WEB_COPY, IMAGE))
    }

    pub fn modes(&self) -> [String; 2] {
        MEMBERS.map(|member| self.values(member, SETTINGS_COPY, "/data/mode"))
    }

    /// `stanchion fed rollout …`
    pub async fn command(&self, command: impl FnOnce(&RolloutPolicy) -> Result<Command, Error>) {
        let federation = self.federation();
        let policy = federation.rollout_policy("shop", None).await.unwrap();
        federation.request(&policy, command(&policy).unwrap()).await.unwrap();
    }

    /// What the Secrets in the controller's namespace hold of revisions.
    pub fn stored_revisions(&self) -> Vec<String> {
        let host = self.cluster(HOST);
        let content =
            |path: &String| BASE64_STANDARD.decode(host.get(path)["data"]["content"].as_str().unwrap()).unwrap();
        let paths = host.paths(&format!("secrets/{SYSTEM}/stanchion-rollout-"));
        paths.iter().map(|path| String::from_utf8_lossy(&content(path)).into_owned()).collect()
    }
}
