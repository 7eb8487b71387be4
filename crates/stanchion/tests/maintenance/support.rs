use anyhow::{Result, ensure};
use axum::Router;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde_json::{Value, json};
use stanchion_lab::federation::Rest;
use stanchion_lab::{Lab, wait};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub const STANCHION: &str = env!("CARGO_BIN_EXE_stanchion");
pub const POLICY: &str = "maintenancepolicies//default";

/// A webhook at `/hook`, and a channel at `/stable` whose version is `v2+lab`.
pub struct Web {
    pub url: String,
    notices: watch::Receiver<Vec<Value>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Web {
    pub async fn start() -> Result<Self> {
        let (listener, (sender, notices)) =
            (tokio::net::TcpListener::bind((Lab::ADDRESS, 0)).await?, watch::channel(Vec::new()));
        let hook =
            post(async move |body: String| sender.send_modify(|all| all.push(serde_json::from_str(&body).unwrap())));
        let channel = get(async || (axum::http::StatusCode::FOUND, [("location", "/releases/v2+lab")]).into_response());
        let (url, mut server) = (format!("http://{}", listener.local_addr()?), JoinSet::new());
        server.spawn(axum::serve(listener, Router::new().route("/hook", hook).route("/stable", channel)).into_future());
        Ok(Self { url, notices, _server: server })
    }

    /// Waits for a notice with these words.
    pub async fn hears(&self, event: &str, words: &str) -> Result<()> {
        wait::until(&format!("the notice {words:?}"), || async {
            let notices = self.notices.borrow();
            let is_it =
                |notice: &Value| notice["event"] == event && notice["message"].as_str().unwrap().contains(words);
            ensure!(notices.iter().any(is_it), "{notices:#?}");
            Ok(())
        })
        .await
    }
}

pub async fn create_policy(rest: &Rest, spec: Value) -> Result<()> {
    let metadata = json!({"name": "default"});
    let policy = json!({"apiVersion": "stanchion.dev/v1alpha1", "kind": "MaintenancePolicy", "metadata": metadata, "spec": spec});
    rest.create(&policy).await.map(drop)
}

pub async fn change_policy(rest: &Rest, spec: Value) -> Result<()> {
    rest.merge(POLICY, &json!({"spec": spec})).await.map(drop)
}

/// One hour, which begins in two.
pub fn closed_window() -> Value {
    let at = |hours| (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    json!([{"start": at(2), "end": at(3)}])
}

pub fn waits_for(node: &Value, code: &str) -> bool {
    node["waitsFor"].as_array().unwrap().iter().any(|wait| wait["code"] == code)
}

/// Requires that no node has a mark of ours, and that the lock has no record.
pub async fn assert_unmarked(rest: &Rest) -> Result<()> {
    for node in rest.list("nodes/").await? {
        let text = json!([node["metadata"]["annotations"], node["metadata"]["labels"], node["spec"]]).to_string();
        ensure!(
            !["roll.stanchion.dev", "maintenance.stanchion.dev", "unschedulable\":true", "exclude-from"]
                .iter()
                .any(|mark| text.contains(mark)),
            "{text}"
        );
    }
    let lease = rest.get("leases/kube-system/stanchion-roll").await?;
    ensure!(!lease["metadata"]["annotations"].to_string().contains("stanchion.dev"), "{lease}");
    Ok(())
}
