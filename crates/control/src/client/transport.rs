//! A pool of connections to one server, made directly or through a proxy.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::Body;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tower::{BoxError, Service, ServiceExt};

use super::credentials::{Identity, basic};
use super::{ClientError, SkippedChecks, proxy, tls};

/// Finds a watch whose peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(15);
const SOCKS_PORT: u16 = 1080;

#[derive(Clone)]
pub(super) struct Transport {
    pool: Client<TimeoutConnector<HttpsConnector<Dialer>>, Body>,
    /// For a proxy that is handed each request, and not asked for a tunnel.
    proxy_authorization: Option<HeaderValue>,
}

impl Transport {
    pub fn new(
        config: &Config,
        authorities: Option<&[Vec<u8>]>,
        identity: Option<&Identity>,
        skipped: SkippedChecks,
    ) -> Result<Self, ClientError> {
        let proxy = match &config.proxy_url {
            Some(proxy) => Some(proxy::parse(&proxy.to_string(), "proxy-url")?),
            None => proxy::from_environment(&config.cluster_url, |name| std::env::var(name).ok())?,
        };
        let is_https = |url: &Uri| url.scheme_str() == Some("https");
        // Without TLS the system need have no authorities.
        let uses_tls = is_https(&config.cluster_url) || proxy.as_ref().is_some_and(is_https);
        let authorities = if uses_tls { authorities } else { Some([].as_slice()) };
        let tls = tls::config(authorities, identity, config.accept_invalid_certs, skipped)?;
        let name = config.tls_server_name.as_ref().map(|name| name.trim_matches(['[', ']']).to_owned().try_into());
        let name = name.transpose().map_err(|_| ClientError::InvalidServerName)?;

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // It is shared out among a name's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(config.connect_timeout);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE / 3));
        let login = proxy.as_ref().and_then(proxy::login);
        let authorization = login.as_ref().and_then(|(user, password)| basic(user, password));
        let mut proxy_authorization = None;
        let dialer = match proxy.as_ref().map(address_of).transpose()? {
            None => Dialer::Direct(tcp),
            Some(proxy) if proxy.scheme_str() == Some("socks5") => {
                let socks = SocksV5::new(proxy, tcp);
                Dialer::Socks(login.into_iter().fold(socks, |socks, (user, password)| socks.with_auth(user, password)))
            }
            // As in Go, a proxy's certificate is checked with the server's settings.
            Some(proxy) if is_https(&config.cluster_url) => {
                let tunnel = Tunnel::new(proxy, secured(tcp, tls.clone(), name.clone()));
                Dialer::Tunnel(authorization.into_iter().fold(tunnel, Tunnel::with_auth))
            }
            Some(proxy) => {
                proxy_authorization = authorization;
                Dialer::Forward(proxy, secured(tcp, tls.clone(), name.clone()))
            }
        };

        let mut connector = TimeoutConnector::new(secured(dialer, tls, name));
        connector.set_connect_timeout(config.connect_timeout);
        connector.set_read_timeout(config.read_timeout);
        connector.set_write_timeout(config.write_timeout);
        connector.set_reset_reader_on_write(config.reset_reader_on_write);
        let pool = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Ok(Self { pool, proxy_authorization })
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        request.headers_mut().extend(self.proxy_authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        Ok(self.pool.request(request).await?)
    }
}

/// Without its login, which an error could quote.
fn address_of(proxy: &Uri) -> Result<Uri, ClientError> {
    let (scheme, host) = (proxy.scheme_str().unwrap_or_default(), proxy.host().unwrap_or_default());
    let port = proxy.port_u16().or((scheme == "socks5").then_some(SOCKS_PORT));
    let address = format!("{scheme}://{host}{}", port.map(|port| format!(":{port}")).unwrap_or_default());
    address.parse().map_err(|_| ClientError::InvalidProxy("proxy-url"))
}

fn secured<C>(connector: C, tls: ClientConfig, name: Option<ServerName<'static>>) -> HttpsConnector<C> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    builder.enable_http1().wrap_connector(connector)
}

#[derive(Clone)]
enum Dialer {
    Direct(HttpConnector),
    Socks(SocksV5<HttpConnector>),
    Tunnel(Tunnel<HttpsConnector<HttpConnector>>),
    /// Proxies allow `CONNECT` only to the ports of TLS, so plain HTTP is handed to them request by request.
    Forward(Uri, HttpsConnector<HttpConnector>),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot get through the proxy")]
struct ProxyError(#[source] BoxError);

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move {
            let is_forwarded = matches!(dialer, Self::Forward(..));
            let io: Box<dyn Io> = match dialer {
                Self::Direct(tcp) => Box::new(tcp.oneshot(server).await?),
                Self::Socks(socks) => Box::new(socks.oneshot(server).await.map_err(|it| ProxyError(it.into()))?),
                Self::Tunnel(tunnel) => Box::new(tunnel.oneshot(server).await.map_err(|it| ProxyError(it.into()))?),
                Self::Forward(proxy, connector) => Box::new(connector.oneshot(proxy).await.map_err(ProxyError)?),
            };
            Ok(Stream { io, is_forwarded })
        })
    }
}

trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

struct Stream {
    io: Box<dyn Io>,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_shutdown(context)
    }
}
