//! Makes a Kubernetes client.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use http::HeaderValue;
use kube::config::Kubeconfig;
use kube::{Client, Config};

use crate::error_chain;

/// That file, or the usual ones. The error quotes nothing of them.
pub fn read_kubeconfig(file: Option<&Path>) -> Result<Kubeconfig, String> {
    let read = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    read.map_err(|error| format!("cannot load a kubeconfig: {}", error_chain(&error)))
}

/// kube panics on a token that cannot be a header, as one in a YAML block with its final line break.
pub fn connect(config: Config) -> Result<Client, String> {
    let unusable = || "the token is not one line of text".to_owned();
    let credentials = serde_json::to_value(&config.auth_info).unwrap_or_default();
    if credentials.get("token").and_then(|token| token.as_str()).is_some_and(|it| HeaderValue::from_str(it).is_err()) {
        return Err(unusable());
    }
    // A credential plugin's token is not known until now.
    let made = catch_unwind(AssertUnwindSafe(|| Client::try_from(config))).map_err(|_| unusable())?;
    made.map_err(|error| error_chain(&error))
}
