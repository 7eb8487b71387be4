//! Why a kubeconfig cannot be used. No message quotes a value that may be a credential.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use crate::error_chain;

/// A parser's own message quotes its input, so where there is no cause here, it was left out on purpose.
#[derive(thiserror::Error)]
pub enum ClientError {
    #[error("cannot load a kubeconfig: {0}")]
    Kubeconfig(stanchion_input::Error),
    #[error("cannot load a kubeconfig: there is no file {0}")]
    NoKubeconfig(String),
    #[error("the kubeconfig has no current context: give --context")]
    NoCurrentContext,
    #[error("the kubeconfig has no context {name:?}; it has: {}", known.join(", "))]
    UnknownContext { name: String, known: Vec<String> },
    #[error("the kubeconfig has no server for the context's cluster {0:?}")]
    NoServer(String),
    #[error("the server must be a URL such as https://HOST:6443")]
    InvalidServer,
    #[error("{0} must be a proxy's URL that begins with http://, https:// or socks5://")]
    InvalidProxy(&'static str),
    #[error("tls-server-name must be a host name or an address, without a port")]
    InvalidServerName,
    #[error("the cluster has both a certificate-authority and insecure-skip-tls-verify: remove one")]
    AuthorityAndInsecure,
    #[error("cannot read the {field} {}: {cause}", path.display())]
    Unreadable { field: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0}-data is not in base64")]
    NotBase64(&'static str),
    #[error("the {0} holds no certificate in PEM")]
    NoCertificate(&'static str),
    #[error("the client-key holds no private key in PEM, or only an encrypted one")]
    NoKey,
    #[error("the client-key must be RSA of 2048 to 4096 bits, ECDSA on P-256, P-384 or P-521, or Ed25519: {0}")]
    UnsupportedKey(rustls::Error),
    #[error("the client-key does not belong to the client-certificate")]
    ForeignKey,
    #[error("no certificate authority is given, and the system has none: {0}")]
    NoSystemRoots(rustls::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
    #[error("the token is not one line of text")]
    InvalidToken,
    #[error("the credential plugin {command} {failure}")]
    Plugin { command: String, failure: PluginFailure },
    #[error("the auth-provider {0:?} is no longer part of Kubernetes: use that provider's credential plugin (exec)")]
    UnknownProvider(String),
    #[error("cannot refresh the OIDC token, so log in again: {}", error_chain(.0.as_ref()))]
    Refresh(tower::BoxError),
    #[error("{}", error_chain(.0.as_ref()))]
    Config(Box<kube::Error>),
}

#[derive(Debug, thiserror::Error)]
pub enum PluginFailure {
    #[error("cannot be run: {cause}{}", hint.as_ref().map(|hint| format!("\n{}", hint.trim())).unwrap_or_default())]
    NotRun { cause: io::Error, hint: Option<String> },
    #[error("has interactiveMode: Always, and standard input is not a terminal")]
    NoTerminal,
    #[error("did not end within {0:?}")]
    TimedOut(Duration),
    #[error("failed ({0})")]
    Failed(ExitStatus),
    #[error("printed no ExecCredential with a token, or with a certificate and its key")]
    NoCredential,
}

impl From<kube::Error> for ClientError {
    fn from(error: kube::Error) -> Self {
        Self::Config(error.into())
    }
}

impl fmt::Debug for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
