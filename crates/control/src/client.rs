//! Makes a Kubernetes client.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use http::HeaderValue;
use kube::config::{Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::error_chain;

/// The causes may quote credentials, so they are shown only through [`error_chain`], and are not offered as `source`.
#[derive(thiserror::Error)]
pub enum ClientError {
    #[error("cannot load a kubeconfig: {}", error_chain(.0.as_ref()))]
    Kubeconfig(Box<KubeconfigError>),
    #[error("the token is not one line of text")]
    InvalidToken,
    #[error("{}", error_chain(.0.as_ref()))]
    Config(Box<kube::Error>),
}

impl fmt::Debug for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads that file, or the usual ones.
pub fn read_kubeconfig(file: Option<&Path>) -> Result<Kubeconfig, ClientError> {
    let read = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    read.map_err(|error| ClientError::Kubeconfig(error.into()))
}

/// Checks the token first, because kube panics on one that cannot be a header, such as one in a YAML block with its final line break.
pub fn connect(config: Config) -> Result<Client, ClientError> {
    let credentials = serde_json::to_value(&config.auth_info).unwrap_or_default();
    if credentials.get("token").and_then(|token| token.as_str()).is_some_and(|it| HeaderValue::from_str(it).is_err()) {
        return Err(ClientError::InvalidToken);
    }
    // A credential plugin's token is not known until now.
    let made = catch_unwind(AssertUnwindSafe(|| Client::try_from(config))).map_err(|_| ClientError::InvalidToken)?;
    made.map_err(|error| ClientError::Config(error.into()))
}
