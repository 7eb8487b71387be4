//! A stand-in for one S3 bucket, with the policies and the gaps of servers that cannot be run here.
//!
//! It checks no signature, only that the headers which AWS wants signed are. [`crate::s3::S3Server`] is a real server.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::lock;

/// What the server does with `If-Match` and `If-None-Match` on a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Conditions {
    #[default]
    Enforced,
    /// An ETag in quotes matches nothing, as is reported of Ceph and DigitalOcean Spaces.
    UnquotedOnly,
    /// `If-Match` is ignored.
    CreateOnly,
    Ignored,
    Refused,
}

#[derive(Clone, Debug, Default)]
pub struct BucketSpec {
    pub conditions: Conditions,
    /// The status of `GetBucketEncryption`, if not 200.
    pub encryption_status: Option<u16>,
    /// A write is denied unless each of these headers has its value. `""` stands for its absence.
    pub policy: Vec<(&'static str, &'static str)>,
}

/// It answers to any bucket's name, needs a checksum as under Object Lock, and stops when it is dropped.
pub struct FakeBucket {
    address: SocketAddr,
    content: Arc<Mutex<Content>>,
    _server: JoinSet<std::io::Result<()>>,
}

#[derive(Default)]
struct Content {
    spec: BucketSpec,
    objects: BTreeMap<String, Bytes>,
    writes: usize,
}

impl FakeBucket {
    pub async fn start(spec: BucketSpec) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, content) = (listener.local_addr()?, Arc::new(Mutex::new(Content { spec, ..Content::default() })));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().fallback(receive).with_state(content.clone())).into_future());
        Ok(Self { address, content, _server: server })
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        lock(&self.content).objects.insert(key.to_owned(), bytes.into().into());
    }

    /// The objects whose keys begin with `prefix`, as text.
    pub fn objects(&self, prefix: &str) -> BTreeMap<String, String> {
        let content = lock(&self.content);
        let objects = content.objects.iter().filter(|(key, _)| key.starts_with(prefix));
        objects.map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(bytes).into_owned())).collect()
    }

    pub fn set_conditions(&self, conditions: Conditions) {
        lock(&self.content).spec.conditions = conditions;
    }

    /// How many puts it has received, refused ones included.
    pub fn writes(&self) -> usize {
        lock(&self.content).writes
    }
}

async fn receive(State(content): State<Arc<Mutex<Content>>>, head: Parts, body: Bytes) -> Response {
    let mut content = lock(&content);
    let key = head.uri.path().splitn(3, '/').nth(2).unwrap_or_default();
    let query: BTreeMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    match (&head.method, content.objects.get(key).cloned()) {
        (&Method::HEAD, _) => StatusCode::OK.into_response(),
        (&Method::GET, _) if query.contains_key("encryption") => {
            refusal(content.spec.encryption_status.unwrap_or(200), "Encryption")
        }
        (&Method::GET, _) if key.is_empty() => content.list(query.get("prefix").map_or("", |prefix| prefix)),
        (&Method::GET, Some(bytes)) => {
            ([("etag", e_tag(&bytes)), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT".into())], bytes)
                .into_response()
        }
        (&Method::PUT, _) => content.write(key, &head, body),
        (&Method::DELETE, _) => {
            content.objects.remove(key);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => refusal(404, "NoSuchKey"),
    }
}

impl Content {
    fn list(&self, prefix: &str) -> Response {
        let entry = |name: &str| match name.split_once('/') {
            Some((folder, _)) => format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"),
            None => format!(
                "<Contents><Key>{prefix}{name}</Key><Size>1</Size>\
                 <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            ),
        };
        let entries: BTreeSet<_> = self.objects.keys().filter_map(|key| key.strip_prefix(prefix)).map(entry).collect();
        format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(entries)).into_response()
    }

    fn write(&mut self, key: &str, head: &Parts, body: Bytes) -> Response {
        self.writes += 1;
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let is_signed = |name: &str| header("authorization").is_some_and(|signature| signature.contains(name));
        if head.headers.keys().any(|name| name.as_str().starts_with("x-amz-") && !is_signed(name.as_str()))
            || self.spec.policy.iter().any(|(name, value)| header(name).unwrap_or_default() != *value)
        {
            return refusal(403, "AccessDenied");
        }
        if header("content-md5") != Some(&BASE64_STANDARD.encode(Md5::digest(&body))) {
            return refusal(400, "InvalidRequest");
        }
        let current = self.objects.get(key).map(|bytes| e_tag(bytes));
        let may_create = header("if-none-match").is_none() || current.is_none();
        let matches = |tag: &str| current.as_ref().is_some_and(|current| current.trim_matches('"') == tag);
        let is_met = match self.spec.conditions {
            Conditions::Enforced => may_create && header("if-match").is_none_or(|tag| matches(tag.trim_matches('"'))),
            Conditions::UnquotedOnly => may_create && header("if-match").is_none_or(matches),
            Conditions::CreateOnly => may_create,
            Conditions::Refused if header("if-match").or(header("if-none-match")).is_some() => {
                return refusal(501, "NotImplemented");
            }
            Conditions::Ignored | Conditions::Refused => true,
        };
        if !is_met {
            return refusal(412, "PreconditionFailed");
        }
        let reply = [("etag", e_tag(&body))].into_response();
        self.objects.insert(key.to_owned(), body);
        reply
    }
}

fn e_tag(bytes: &[u8]) -> String {
    format!("\"{}\"", Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn refusal(status: u16, code: &str) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, format!("<Error><Code>{code}</Code><Message>Refused by the stand-in</Message></Error>")).into_response()
}
