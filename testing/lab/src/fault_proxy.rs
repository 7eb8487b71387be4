//! An HTTP proxy that injects faults: it drops replies, delays, refuses and cuts watches.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Cluster;

const LONGEST_DELAY_MS: u64 = 2000;
const LONGEST_CUT_WATCH_MS: u64 = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The request takes effect, and its connection breaks.
    LostReply,
    Delay,
    TooManyRequests,
    ServerError,
    /// A watch is told that its resource version has expired.
    Gone,
    /// A watch's connection breaks.
    CutWatch,
}

/// In percent.
const REQUEST_ODDS: [(Fault, u8); 4] =
    [(Fault::LostReply, 2), (Fault::Delay, 4), (Fault::TooManyRequests, 2), (Fault::ServerError, 2)];
const WATCH_ODDS: [(Fault, u8); 4] =
    [(Fault::Gone, 15), (Fault::CutWatch, 50), (Fault::TooManyRequests, 5), (Fault::ServerError, 5)];

/// It takes plain HTTP on loopback, and passes everything on unharmed until [`Self::inject_faults`].
pub struct FaultProxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

struct Shared {
    upstream: Client,
    rng: Mutex<Option<fastrand::Rng>>,
    dealt: Mutex<BTreeMap<Fault, u64>>,
    is_down: watch::Sender<bool>,
    requests: watch::Sender<Vec<String>>,
}

impl FaultProxy {
    /// Every client acts as an administrator. Upgraded connections, such as port-forwards, do not pass.
    pub async fn to_cluster(cluster: &Cluster) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
        Self::start(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?).await
    }

    /// Headers pass as they came, `Host` included, so signatures stay valid.
    pub async fn to_cloud(endpoint: &str) -> Result<Self> {
        Self::start(Config::new(endpoint.parse()?)).await
    }

    async fn start(mut upstream: Config) -> Result<Self> {
        (upstream.default_retry, upstream.read_timeout) = (false, None);
        let (rng, dealt, is_down, requests) = Default::default();
        let shared = Arc::new(Shared { upstream: Client::try_from(upstream)?, rng, dealt, is_down, requests });
        let (listener, mut server) = (TcpListener::bind("127.0.0.1:0").await?, JoinSet::new());
        let (address, routes) = (listener.local_addr()?, Router::new().fallback(receive).with_state(shared.clone()));
        let listener = axum::serve::ListenerExt::tap_io(listener, |connection| drop(connection.set_nodelay(true)));
        server.spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok(Self { address, shared, _server: server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The seed fixes the order of the faults. Which request meets which depends on timing too.
    pub async fn inject_faults(&self, seed: u64) {
        *self.shared.rng.lock().await = Some(fastrand::Rng::with_seed(seed));
    }

    /// Watches that were already chosen to be cut still are.
    pub async fn stop_faults(&self) {
        *self.shared.rng.lock().await = None;
    }

    /// While it is down, every watch breaks and every request is refused.
    pub fn set_down(&self, is_down: bool) {
        self.shared.is_down.send_replace(is_down);
    }

    /// The path of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.borrow().clone()
    }

    pub async fn fault_counts(&self) -> BTreeMap<Fault, u64> {
        self.shared.dealt.lock().await.clone()
    }
}

impl Shared {
    /// A fault, and for those that take time, how long.
    async fn draw(&self, is_watch: bool) -> Option<(Fault, Duration)> {
        let mut rng = self.rng.lock().await;
        let rng = rng.as_mut()?;
        let (odds, longest) =
            if is_watch { (WATCH_ODDS, LONGEST_CUT_WATCH_MS) } else { (REQUEST_ODDS, LONGEST_DELAY_MS) };
        let mut hundred = odds.into_iter().flat_map(|(fault, percent)| std::iter::repeat_n(fault, percent.into()));
        let fault = hundred.nth(rng.usize(..100))?;
        *self.dealt.lock().await.entry(fault).or_default() += 1;
        Some((fault, Duration::from_millis(rng.u64(..longest))))
    }

    async fn forward(&self, head: Parts, body: Bytes, cut_after: Option<Duration>) -> Response {
        let Ok(reply) = self.upstream.send(Request::from_parts(head, body.to_vec().into())).await else {
            return refusal(StatusCode::BAD_GATEWAY);
        };
        let mut is_down = self.is_down.subscribe();
        let cut = async move {
            tokio::select! {
                _ = is_down.wait_for(|is_down| *is_down) => {}
                () = sleep(cut_after.unwrap_or_default()), if cut_after.is_some() => {}
            }
        };
        reply.map(|body| {
            let pieces = Body::new(body).into_data_stream().map(Some).chain(stream::iter([None]));
            let cut = stream::once(cut).map(|()| Some(Err(axum::Error::new("the connection is cut"))));
            let until_end = stream::select(pieces, cut).scan((), |(), piece| std::future::ready(piece));
            Body::from_stream(until_end)
        })
    }
}

async fn receive(State(proxy): State<Arc<Shared>>, head: Parts, body: Bytes) -> Response {
    proxy.requests.send_modify(|paths| paths.push(head.uri.path().to_owned()));
    if *proxy.is_down.borrow() {
        return refusal(StatusCode::SERVICE_UNAVAILABLE);
    }
    let mut parameters = head.uri.query().unwrap_or_default().split('&');
    let is_watch = parameters.any(|parameter| matches!(parameter, "watch=true" | "watch=1"));
    match proxy.draw(is_watch).await {
        None => proxy.forward(head, body, None).await,
        Some((Fault::CutWatch, after)) => proxy.forward(head, body, Some(after)).await,
        Some((Fault::TooManyRequests, _)) => refusal(StatusCode::TOO_MANY_REQUESTS),
        Some((Fault::ServerError, _)) => refusal(StatusCode::INTERNAL_SERVER_ERROR),
        // As from the API server, the error arrives inside a watch that started successfully.
        Some((Fault::Gone, _)) => {
            json_reply(StatusCode::OK, &json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")}))
        }
        Some((Fault::Delay, delay)) => {
            // In a task of its own, the request still arrives when its sender has given up or been killed.
            let late = tokio::spawn(async move {
                sleep(delay).await;
                proxy.forward(head, body, None).await
            });
            late.await.unwrap_or_else(|_| refusal(StatusCode::BAD_GATEWAY))
        }
        Some((Fault::LostReply, _)) => {
            proxy.forward(head, body, None).await;
            Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("the reply is lost"))])).into_response()
        }
    }
}

fn refusal(code: StatusCode) -> Response {
    let reason = if code == StatusCode::TOO_MANY_REQUESTS { "TooManyRequests" } else { "InternalError" };
    json_reply(code, &status(code, reason))
}

fn status(code: StatusCode, reason: &str) -> Value {
    let (message, code) = (format!("{code} from the fault proxy"), code.as_u16());
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": message, "reason": reason, "code": code})
}

fn json_reply(code: StatusCode, body: &Value) -> Response {
    (code, [(header::CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}
