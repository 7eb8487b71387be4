//! The flags that `rolling-update` and `maintenance run` share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use stanchion_roll::api::options::AllowedLosses;
use stanchion_roll::run::live::{EtcdTls, ProbeSettings};

use crate::go_bool::GoBool;

#[derive(Args)]
pub struct OverrideFlags {
    /// Destroy these pods without a controller, and the local volumes of these claims; with no names, all of them
    #[arg(long, num_args = 0..=1, require_equals = true, value_delimiter = ',', value_name = "NAMESPACE/NAME", value_parser = parse_path)]
    allow_data_loss: Option<Vec<String>>,
    /// Drain nodes in spite of the annotation hold.stanchion.dev/NAME
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_hold: Vec<String>,
}

#[derive(Args)]
pub struct ControlPlaneFlags {
    /// With false, trust the readiness of API server and etcd pods; for APIs that cannot port-forward
    #[arg(long, go_bool = true)]
    ask_control_plane: bool,
    /// The client URLs of an etcd that runs outside pods, as in k3s; without them its nodes must be ready
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = parse_endpoint)]
    etcd_endpoints: Vec<String>,
    /// The CA of etcd's server certificates [default: from the state store]
    #[arg(long, value_name = "FILE", requires_all = ["etcd_cert", "etcd_key"])]
    etcd_cacert: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", requires = "etcd_cacert")]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "etcd_cacert")]
    etcd_key: Option<PathBuf>,
}

fn parse_path(text: &str) -> anyhow::Result<String> {
    let (namespace, name) = text.trim().split_once('/').unwrap_or_default();
    ensure!(
        !namespace.is_empty() && !name.is_empty() && !name.contains('/'),
        "name a pod or a claim with its namespace, as in default/data"
    );
    Ok(text.trim().to_owned())
}

fn parse_endpoint(text: &str) -> anyhow::Result<String> {
    let has_scheme = ["http://", "https://"].iter().any(|scheme| text.trim().starts_with(scheme));
    ensure!(has_scheme, "write it as https://HOST:PORT");
    Ok(text.trim().to_owned())
}

impl OverrideFlags {
    pub fn allowed_losses(&self) -> AllowedLosses {
        match &self.allow_data_loss {
            Some(paths) if paths.is_empty() => AllowedLosses::All,
            paths => AllowedLosses::Only(paths.iter().flatten().cloned().collect()),
        }
    }

    pub fn ignored_holds(&self) -> BTreeSet<String> {
        let name = |hold: &String| hold.trim_start_matches(stanchion_control::hold::ANNOTATION_PREFIX).to_owned();
        self.ignore_hold.iter().map(name).collect()
    }
}

impl ControlPlaneFlags {
    pub fn probe_settings(&self) -> anyhow::Result<ProbeSettings> {
        let read =
            |path: &Path| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let etcd_tls = match (&self.etcd_cacert, &self.etcd_cert, &self.etcd_key) {
            (Some(ca), Some(certificate), Some(key)) => {
                Some(EtcdTls { ca: read(ca)?, certificate: read(certificate)?, key: read(key)?, server_name: None })
            }
            _ => None,
        };
        let is_fitting = |url: &String| url.starts_with("https://") == etcd_tls.is_some();
        ensure!(
            self.etcd_endpoints.iter().all(is_fitting),
            "--etcd-endpoints on https:// need --etcd-cacert, --etcd-cert and --etcd-key, and those on http:// take none"
        );
        Ok(ProbeSettings { enabled: self.ask_control_plane, etcd_tls, etcd_endpoints: self.etcd_endpoints.clone() })
    }
}
