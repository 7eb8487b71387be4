//! What gRPC cannot tell about a member: why its TLS handshake fails, and what its v2 API holds.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Cause, Error};

/// A server that rejects a certificate does so one round trip after the handshake.
const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Certificates and key, as PEM.
#[derive(Clone)]
pub struct Tls {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    /// The name to expect in the member's certificate, when it is dialled by address or through a tunnel.
    pub server_name: Option<String>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

impl Tls {
    fn connector(&self) -> Option<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(self.ca.as_bytes()).flatten());
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok()?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
        Some(Arc::new(config.with_root_certificates(roots).with_client_auth_cert(chain, key).ok()?).into())
    }
}

/// A member's client port.
pub(crate) struct Socket {
    host: String,
    port: u16,
    tls: Option<Tls>,
}

impl Socket {
    pub fn new(uri: &Uri, tls: Option<&Tls>) -> Self {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        Self { host, port: uri.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 }), tls: tls.cloned() }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect((self.host.as_str(), self.port)).await
    }

    async fn connect_with(&self, tls: &Tls) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(tls.server_name.as_ref().unwrap_or(&self.host).clone());
        let connector = tls.connector().ok_or_else(|| io::Error::other("the certificates cannot be used"))?;
        connector.connect(name.map_err(io::Error::other)?, self.connect().await?).await
    }

    /// Why either end rejects the other's certificate, if one does.
    ///
    /// In TLS 1.3 the server objects after the handshake, and a gRPC call often sees only a closed connection. This
    /// connection sends nothing more, and so reads the server's alert.
    pub async fn rejected_certificate(&self) -> Option<rustls::Error> {
        let error = match self.connect_with(self.tls.as_ref()?).await {
            Ok(mut stream) => tokio::time::timeout(REJECTION_TIMEOUT, stream.read_u8()).await.ok()?.err()?,
            Err(error) => error,
        };
        let error = error.get_ref()?.downcast_ref()?;
        matches!(error, rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)).then(|| error.clone())
    }

    /// The status and the start of the reply to a GET. Fails with [`Error::Unsupported`] if the port serves no HTTP/1.
    pub async fn get(&self, path: &str, longest: u64) -> Result<(u16, String), Error> {
        let unreachable = |error: io::Error| Error::Unreachable(Cause::new(error));
        let reply = match &self.tls {
            Some(tls) => exchange(self.connect_with(tls).await.map_err(unreachable)?, path, longest).await,
            None => exchange(self.connect().await.map_err(unreachable)?, path, longest).await,
        };
        let status = reply.strip_prefix("HTTP/1.").and_then(|rest| rest.split(' ').nth(1)?.parse().ok());
        Ok((status.ok_or(Error::Unsupported)?, reply))
    }
}

/// In HTTP/1.0 the reply is not chunked, and ends with the connection.
async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str, longest: u64) -> String {
    let (request, mut reply) = (format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"), Vec::new());
    if stream.write_all(request.as_bytes()).await.is_ok() && stream.flush().await.is_ok() {
        // Some versions close without ending the TLS session. The caller judges what has arrived.
        let _ = stream.take(longest).read_to_end(&mut reply).await;
    }
    String::from_utf8_lossy(&reply).into_owned()
}
