//! Asks one particular API server whether it is ready. The cluster's own address reaches any of them.

use std::time::Duration;

use http::{Request, StatusCode, Uri};
use kube::client::Body;
use kube::{Client, Config};

use crate::tunnel::{PodPort, Tunnel};
use crate::{ClientError, error_chain};

/// The name by which pods know the API server, and so one that its certificate should carry.
const IN_CLUSTER_NAME: &str = "kubernetes.default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The names of the failing checks, such as `etcd`.
    NotReady(Vec<String>),
    /// It is up, but it refuses our credentials or we refuse its certificate. So it is behind a proxy that ends TLS.
    Untrusted(String),
    /// Why we could not ask. That is no evidence either way.
    Unknown(String),
}

#[derive(Debug, thiserror::Error)]
enum AskError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    #[error("cannot listen on loopback: {0}")]
    Listen(std::io::Error),
    #[error(transparent)]
    Address(#[from] http::uri::InvalidUri),
    /// As [`Tunnel::failure`] words it.
    #[error("{0}")]
    Tunnel(String),
    #[error("{}", error_chain(.0.as_ref()))]
    Request(Box<kube::Error>),
}

/// Reads `/readyz` of the API server in that pod, with the credentials and the CA of `config`.
pub async fn ask_api_server(config: &Config, target: &PodPort, deadline: Duration) -> Readiness {
    match tokio::time::timeout(deadline, ask(config, target)).await.map(|asked| asked.map_err(|why| why.to_string())) {
        Ok(Ok(readiness)) => readiness,
        Ok(Err(why)) if why.contains("invalid peer certificate") => Readiness::Untrusted(why),
        Ok(Err(why)) => Readiness::Unknown(why),
        Err(_) => Readiness::Unknown(format!("no answer within {deadline:?}")),
    }
}

async fn ask(config: &Config, target: &PodPort) -> Result<Readiness, AskError> {
    let client = connect(config.clone()).await?;
    let tunnel = Tunnel::open(client, target).await.map_err(AskError::Listen)?;
    let mut answer = probe(config, &tunnel, IN_CLUSTER_NAME).await;
    let kubeconfig_name = config.tls_server_name.as_deref().or(config.cluster_url.host());
    if let (Err(_), None, Some(name)) = (&answer, tunnel.failure(), kubeconfig_name) {
        answer = probe(config, &tunnel, name.trim_matches(['[', ']'])).await;
    }
    let (status, body) = answer.map_err(|why| tunnel.failure().map_or(why, AskError::Tunnel))?;
    Ok(interpret(status, &body))
}

async fn probe(config: &Config, tunnel: &Tunnel, server_name: &str) -> Result<(StatusCode, String), AskError> {
    let mut config = config.clone();
    config.cluster_url = Uri::try_from(format!("https://{}", tunnel.address()))?;
    config.tls_server_name = Some(server_name.to_owned());
    config.proxy_url = None;
    config.default_retry = false;
    let client = connect(config).await?;
    match get(&client, "/readyz").await {
        // Kubernetes before 1.16.
        Ok((StatusCode::NOT_FOUND, _)) => get(&client, "/healthz").await,
        answer => answer,
    }
    .map_err(|error| AskError::Request(error.into()))
}

/// Making a client runs the kubeconfig's credential plugin, and blocks until it ends.
async fn connect(config: Config) -> Result<Client, AskError> {
    Ok(tokio::task::spawn_blocking(|| crate::connect(config)).await??)
}

async fn get(client: &Client, path: &str) -> Result<(StatusCode, String), kube::Error> {
    let request = Request::get(path).body(Body::empty()).map_err(kube::Error::HttpError)?;
    let (head, body) = client.send(request).await?.into_parts();
    Ok((head.status, String::from_utf8_lossy(&body.collect_bytes().await?).into_owned()))
}

/// A failing server lists its checks as `[+]ping ok` and `[-]etcd failed: reason withheld`.
fn interpret(status: StatusCode, body: &str) -> Readiness {
    let failing: Vec<String> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).map(str::to_owned).collect();
    match status {
        StatusCode::OK => Readiness::Ready,
        _ if !failing.is_empty() => Readiness::NotReady(failing),
        _ if status.is_server_error() => Readiness::NotReady(vec![format!("HTTP {status}")]),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Readiness::Untrusted(format!("it answered HTTP {status}")),
        _ => Readiness::Unknown(format!("its health endpoint answered HTTP {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failing_checks_are_named() {
        let body =
            "[+]ping ok\n[-]etcd failed: reason withheld\n[-]shutdown failed: reason withheld\nreadyz check failed\n";
        let failing = vec!["etcd".to_owned(), "shutdown".to_owned()];
        assert_eq!(interpret(StatusCode::INTERNAL_SERVER_ERROR, body), Readiness::NotReady(failing));
    }

    #[tokio::test]
    async fn a_slow_credential_plugin_does_not_outlast_the_deadline() {
        let mut config = Config::new(Uri::from_static("http://127.0.0.1:1"));
        config.auth_info.exec = serde_json::from_str(r#"{"command": "sleep", "args": ["1"]}"#).unwrap();
        let target = PodPort { namespace: "kube-system".into(), pod: "kube-apiserver".into(), port: 443 };
        let readiness = ask_api_server(&config, &target, Duration::from_millis(50)).await;
        assert_eq!(readiness, Readiness::Unknown("no answer within 50ms".into()));
    }

    #[test]
    fn a_refusal_says_nothing_about_health_but_a_server_error_does() {
        assert!(matches!(interpret(StatusCode::FORBIDDEN, "{}"), Readiness::Untrusted(why) if why.contains("403")));
        assert!(matches!(interpret(StatusCode::SERVICE_UNAVAILABLE, ""), Readiness::NotReady(_)));
    }
}
