//! A real Prometheus with one alert, which a test raises and clears.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::Router;
use axum::routing::get;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use crate::tools::{self, Tool};
use crate::{Lab, program, wait};

pub const ALERT: &str = "DiskFull";
const PORT: u16 = 9090;

/// A lab has room for one.
pub struct Prometheus {
    is_raised: Arc<AtomicBool>,
    _running: (Child, JoinSet<std::io::Result<()>>),
}

impl Prometheus {
    /// Install [`Tool::Prometheus`] before the lab starts.
    pub async fn start(lab: &Lab) -> Result<Self> {
        let (is_raised, listener) = (Arc::new(AtomicBool::new(false)), TcpListener::bind((Lab::ADDRESS, 0)).await?);
        let (target, value, mut server) = (listener.local_addr()?, Arc::clone(&is_raised), JoinSet::new());
        let metrics = get(async move || format!("disk_full {}\n", u8::from(value.load(Ordering::Relaxed))));
        server.spawn(axum::serve(listener, Router::new().route("/metrics", metrics)).into_future());

        let folder = lab.folder("prometheus")?;
        let rule = json!({"alert": ALERT, "expr": "disk_full == 1", "labels": {"severity": "critical"}});
        fs::write(folder.join("rules.yaml"), json!({"groups": [{"name": "lab", "rules": [rule]}]}).to_string())?;
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "lab", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(folder.join("prometheus.yaml"), config.to_string())?;
        let mut command = Command::new(tools::path(Tool::Prometheus)?);
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]).current_dir(folder);
        let process = lab.spawn("prometheus", command.arg(format!("--web.listen-address={}:{PORT}", Lab::ADDRESS)))?;
        let prometheus = Self { is_raised, _running: (process, server) };
        prometheus.set_alert(false).await.map(|()| prometheus)
    }

    pub fn url(&self) -> String {
        format!("http://{}:{PORT}", Lab::ADDRESS)
    }

    /// Returns once a query shows it.
    pub async fn set_alert(&self, is_raised: bool) -> Result<()> {
        self.is_raised.store(is_raised, Ordering::Relaxed);
        wait::until("Prometheus", || async {
            let reply = program::get(&format!("{}:{PORT}", Lab::ADDRESS), "/api/v1/query?query=ALERTS").await?;
            program::contains(&reply, if is_raised { ALERT } else { r#""result":[]"# })
        })
        .await
    }
}
