//! An HTTP, HTTPS or SOCKS5 proxy on loopback that notes what it is asked for.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stanchion_lab::pki::Identity;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// It takes every host name for loopback, so that a name which only the proxy can resolve needs no DNS.
pub struct Proxy {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

pub fn acceptor(identity: &Identity) -> Result<TlsAcceptor> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls =
        tls.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
    Ok(Arc::new(tls).into())
}

impl Proxy {
    pub async fn start(scheme: &'static str, identity: &Identity) -> Result<Self> {
        let (listener, tls) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, acceptor(identity)?);
        let proxy = Self { address: listener.local_addr()?, requests: Arc::default() };
        let requests = Arc::clone(&proxy.requests);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, requests) = (tls.clone(), Arc::clone(&requests));
                tokio::spawn(async move {
                    let mut client: Box<dyn Stream> =
                        if scheme == "https" { Box::new(tls.accept(client).await?) } else { Box::new(client) };
                    let (request, mut server) =
                        if scheme == "socks5" { socks(&mut client).await? } else { http(&mut client).await? };
                    requests.lock().push(format!("{scheme} {request}").trim().to_owned());
                    anyhow::Ok(copy_bidirectional(&mut client, &mut server).await?)
                });
            }
        });
        Ok(proxy)
    }

    /// Each as `SCHEME METHOD HOST [LOGIN]`, and `with credentials` if the proxy could read the user's.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

async fn dial(host: &str, port: u16) -> Result<TcpStream> {
    Ok(TcpStream::connect((host.parse().unwrap_or(Ipv4Addr::LOCALHOST), port)).await?)
}

async fn http(client: &mut dyn Stream) -> Result<(String, TcpStream)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let words: Vec<_> = head.split(' ').collect();
    let (method, target) = (words[0], words[1].parse::<http::Uri>()?);
    let header = |name: &str| {
        head.lines().filter_map(|line| line.split_once(": ")).find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
    };
    let login = header("proxy-authorization").and_then(|value| value.strip_prefix("Basic ")).unwrap_or_default();
    let login = String::from_utf8(BASE64_STANDARD.decode(login)?)?;
    let host = target.host().context("no host")?;
    let mut server = dial(host, target.port_u16().context("no port")?).await?;
    if method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    let exposed = if header("authorization").is_some() { " with credentials" } else { "" };
    Ok((format!("{method} {host} {login}{exposed}"), server))
}

async fn socks(client: &mut dyn Stream) -> Result<(String, TcpStream)> {
    const WITH_LOGIN: u8 = 2;
    const IPV4: u8 = 1;
    client.read_u8().await?;
    let has_login = counted(client).await?.contains(char::from(WITH_LOGIN));
    client.write_all(&[5, if has_login { WITH_LOGIN } else { 0 }]).await?;
    let mut login = String::new();
    if has_login {
        client.read_u8().await?;
        login = format!("{}:{}", counted(client).await?, counted(client).await?);
        client.write_all(&[1, 0]).await?;
    }
    let host = match client.read_u32().await?.to_be_bytes() {
        [.., IPV4] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => counted(client).await?,
    };
    let server = dial(&host, client.read_u16().await?).await?;
    client.write_all(&[5, 0, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
    Ok((format!("CONNECT {host} {login}"), server))
}

async fn counted(client: &mut dyn Stream) -> Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes)?)
}
