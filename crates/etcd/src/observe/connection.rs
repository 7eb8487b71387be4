//! Connections to members.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stanchion_control::tunnel::{PodPort, Tunnel};
use stanchion_etcd_client::{Client, Login};

use crate::api::names::{self, CLIENT_PORT};
use crate::picture::{Pod, Uid};
use crate::tls::ClientCredentials;
use crate::{Context, Error, Result};

const DIRECT_DEADLINE: Duration = Duration::from_secs(3);
const TUNNEL_DEADLINE: Duration = Duration::from_secs(10);
/// By default, etcd forgets a token that has not been used for this long.
const TOKEN_LIFETIME: Duration = Duration::from_mins(5);

/// By the UID of a member's pod, with the time of the last use. Without it, each reconcile would log in again.
static LOGINS: Mutex<BTreeMap<Uid, (Login, Instant)>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialMode {
    /// By the pod's address, so that the operator needs no cluster DNS.
    Direct,
    PortForward,
}

pub struct Connection {
    pub client: Client,
    /// What was dialled.
    pub url: String,
    /// Whether etcd may take us for some user. If not, any read that it allows shows that authentication is off.
    pub(super) has_identity: bool,
    tunnel: Option<Tunnel>,
}

impl Connection {
    /// The certificate is used if the URL asks for it.
    pub fn to_url(url: &str, ClientCredentials { tls, login }: &ClientCredentials) -> Result<Self> {
        let tls = tls.as_ref().filter(|_| url.starts_with("https:"));
        let client = Client::new(url, tls, DIRECT_DEADLINE)?.with_login(login.as_ref().map(Login::without_token));
        Ok(Self { client, url: url.to_owned(), has_identity: tls.is_some() || login.is_some(), tunnel: None })
    }

    pub(super) async fn to_pod(
        kube: &kube::Client,
        dial_mode: DialMode,
        namespace: &str,
        pod: &Pod,
        credentials: &ClientCredentials,
    ) -> Result<Self> {
        let to = |host: &str, port| Self::to_url(&names::url(credentials.tls.is_some(), host, port), credentials);
        if dial_mode == DialMode::Direct {
            let connection = to(pod.ip.as_ref().context("its pod has no address")?, CLIENT_PORT)?;
            let login = credentials.login.as_ref().map(|login| with_last_token(&pod.uid, login));
            return Ok(Self { client: connection.client.with_login(login), ..connection });
        }
        let target = PodPort { namespace: namespace.to_owned(), pod: pod.name.clone(), port: CLIENT_PORT };
        let tunnel = Tunnel::open(kube.clone(), &target).await.context("cannot listen on loopback")?;
        let connection = to("127.0.0.1", tunnel.address().port())?;
        Ok(Self { client: connection.client.with_deadline(TUNNEL_DEADLINE), tunnel: Some(tunnel), ..connection })
    }

    /// Where the port-forward failed, its error says more than the client's.
    pub(super) fn explain(&self, error: stanchion_etcd_client::Error) -> Error {
        match self.tunnel.as_ref().and_then(Tunnel::failure) {
            Some(failure) if !error.is_access_denied() => Error::caused_by(failure, error),
            _ => error.into(),
        }
    }
}

fn with_last_token(pod_uid: &Uid, login: &Login) -> Login {
    let mut logins = LOGINS.lock();
    logins.retain(|_, (_, used)| used.elapsed() < TOKEN_LIFETIME);
    let known = logins.remove(pod_uid).map(|(known, _)| known).filter(|known| known == login);
    let login = known.unwrap_or_else(|| login.without_token());
    logins.insert(pod_uid.clone(), (login.clone(), Instant::now()));
    login
}
